//! A scratch machine to run kernelfit on: no GPU, no settings, no network but the test's own server.

pub mod server;
pub mod toolchain;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub fn fixture_path(name: &str) -> String {
    format!("{}/tests/fixtures/bin/{name}", env!("CARGO_MANIFEST_DIR"))
}

pub fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(fixture_path(name)).unwrap()
}

/// The compiler for libraries that the program itself loads.
pub fn c_compiler() -> String {
    std::env::var("KERNELFIT_TEST_CC").unwrap_or("cc".to_owned())
}

pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}

pub struct Sandbox {
    folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn new() -> Self {
        let mut sandbox = Self {
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        for (name, value) in [
            ("HOME", "home"),
            ("USERPROFILE", "home"),
            ("APPDATA", "home"),
            ("PATH", "bin"),
            ("KERNELFIT_CACHE_DIR", "cache"),
            ("PIP_INDEX_URL", "no-index"),
        ] {
            sandbox.set(name, &sandbox.text_path(value));
        }
        sandbox.set("KERNELFIT_IGNORE_SYSTEM_CUDA", "1");
        // Publishers' own addresses are out of reach.
        sandbox.set("https_proxy", "http://127.0.0.1:1");
        // The fixtures are for this platform, wherever the tests run.
        sandbox.set("KERNELFIT_PLATFORM", "linux-x86_64");
        // For a script that starts the program again.
        sandbox.set(
            "RUNNER",
            &std::env::var("KERNELFIT_TEST_RUNNER").unwrap_or_default(),
        );
        // Windows finds its own parts, and an emulator the other processor's libraries, by these.
        for name in ["SystemRoot", "QEMU_LD_PREFIX"] {
            sandbox.set(name, &std::env::var(name).unwrap_or_default());
        }
        sandbox
    }

    /// An empty value removes the variable.
    pub fn set(&mut self, name: &str, value: &str) {
        self.variables.retain(|(other, _)| other != name);
        self.variables
            .extend((!value.is_empty()).then(|| (name.to_owned(), value.to_owned())));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn text_path(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// The members of a zip file, each checked against its checksum.
    pub fn unzip(&self, name: &str) -> std::collections::BTreeMap<String, Vec<u8>> {
        let bytes =
            std::fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        let archive = rawzip::ZipArchive::from_slice(&bytes).unwrap();
        let members = archive.entries().map(|entry| {
            let (header, mut content) = (entry.unwrap(), Vec::new());
            let entry = archive.get_entry(header.wayfinder()).unwrap();
            std::io::copy(
                &mut entry.verifying_reader(flate2::read::DeflateDecoder::new(entry.data())),
                &mut content,
            )
            .unwrap();
            (
                String::from_utf8_lossy(header.file_path().as_ref()).into_owned(),
                content,
            )
        });
        members.collect()
    }

    /// The members of a wheel whose RECORD lists each of them with its hash and size.
    pub fn sound_wheel(&self, name: &str) -> std::collections::BTreeMap<String, Vec<u8>> {
        use base64::Engine;
        use sha2::Digest;
        let members = self.unzip(name);
        let (record_path, record) = members
            .iter()
            .find(|(path, _)| path.ends_with("/RECORD"))
            .unwrap();
        let line = |(path, bytes): (&String, &Vec<u8>)| match path == record_path {
            true => format!("{path},,"),
            false => {
                let hash = base64::engine::general_purpose::URL_SAFE_NO_PAD
                    .encode(sha2::Sha256::digest(bytes));
                format!("{path},sha256={hash},{}", bytes.len())
            }
        };
        let lines = |text: &str| {
            text.lines()
                .map(str::to_owned)
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(
            lines(std::str::from_utf8(record).unwrap()),
            members.iter().map(line).collect()
        );
        members
    }

    /// Compiles a C file of tests/fixtures/src.
    pub fn cc(&self, source: &str, output: &str, flags: &str) {
        let source = format!("{}/tests/fixtures/src/{source}", env!("CARGO_MANIFEST_DIR"));
        std::fs::create_dir_all(self.path(output).parent().unwrap()).unwrap();
        assert!(
            Command::new(c_compiler())
                .arg(source)
                .arg("-o")
                .arg(self.path(output))
                .args(flags.split(' '))
                .status()
                .unwrap()
                .success()
        );
    }

    /// Written by a child process: a file that this one held open for writing could not be run yet by another test.
    pub fn script(&self, name: &str, body: &str) {
        self.write("script", format!("#!/bin/sh\n{body}\n"));
        assert!(
            Command::new("install")
                .args(["-D", "-m755"])
                .args([self.path("script"), self.path(name)])
                .status()
                .unwrap()
                .success()
        );
    }

    /// The program, in this folder and with these variables alone.
    pub fn command(&self) -> Command {
        // The path of an emulator, if the program is for another processor.
        let mut words = std::env::var("KERNELFIT_TEST_RUNNER")
            .into_iter()
            .chain([env!("CARGO_BIN_EXE_kernelfit").to_owned()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words);
        command
            .current_dir(self.folder.path())
            .env_clear()
            .envs(self.variables.clone());
        command
    }

    /// `line` is split as a shell would, `@name` stands for a fixture, and it may end in `< FILE`.
    pub fn run(&self, line: &str) -> Outcome {
        let (line, input) = line
            .split_once(" < ")
            .map_or((line, None), |(line, file)| (line, Some(file)));
        let stdin = input.map_or(std::process::Stdio::null(), |file| {
            std::fs::File::open(self.path(file)).unwrap().into()
        });
        let words = shlex::split(line)
            .unwrap()
            .into_iter()
            .map(|word| word.strip_prefix('@').map_or(word.clone(), fixture_path));
        let output = self.command().args(words).stdin(stdin).output().unwrap();
        let text = |bytes| {
            let (text, folder) = (String::from_utf8(bytes).unwrap(), self.text_path(""));
            // JSON doubles the backslashes of Windows.
            text.replace(&fixture_path(""), "")
                .replace(&folder, "")
                .replace(&folder.replace('\\', r"\\"), "")
        };
        Outcome {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    pub fn json(&self, line: &str) -> Value {
        let outcome = self.run(&format!("{line} --json"));
        let document: Value = serde_json::from_str(&outcome.stdout)
            .unwrap_or_else(|_| panic!("{line}: {}", outcome.stderr));
        assert_eq!(document["schema"], 1);
        document
    }

    /// The verdict and the codes of the findings, as in "fails gpu-too-old".
    pub fn summary(&self, line: &str) -> String {
        let report = self.json(line);
        let verdict = report["verdict"]
            .as_str()
            .unwrap_or_else(|| panic!("{line}: {report}"));
        let codes = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["code"].as_str().unwrap());
        [verdict]
            .into_iter()
            .chain(codes)
            .collect::<Vec<_>>()
            .join(" ")
    }

    #[track_caller]
    pub fn assert_error(&self, line: &str, phrases: &[&str]) {
        let outcome = self.run(line);
        assert_eq!(
            outcome.code, 2,
            "{line}: {}{}",
            outcome.stdout, outcome.stderr
        );
        phrases.iter().for_each(|phrase| {
            assert!(
                outcome.stderr.contains(phrase),
                "no \"{phrase}\" in: {}",
                outcome.stderr
            )
        });
    }
}

/// A package that can be zipped into a wheel or installed into a folder.
pub struct Package {
    name: String,
    version: String,
    requires: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl Package {
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            requires: Vec::new(),
            files: Vec::new(),
        }
    }

    pub fn torch(version: &str, cuda: &str, library: &str) -> Self {
        let version_py = format!("__version__ = '{version}'\ncuda = {cuda}\n");
        Self::new("torch", version)
            .file("torch/__init__.py", "raise SystemExit('imported')")
            .file("torch/version.py", version_py)
            .code("torch/lib/libtorch_cuda.so", library)
    }

    pub fn file(mut self, path: &str, bytes: impl AsRef<[u8]>) -> Self {
        self.files.push((path.into(), bytes.as_ref().to_vec()));
        self
    }

    pub fn code(self, path: &str, fixture_name: &str) -> Self {
        self.file(path, fixture(fixture_name))
    }

    pub fn requires(mut self, requirement: &str) -> Self {
        self.requires.push(requirement.into());
        self
    }

    fn stem(&self) -> String {
        format!("{}-{}", self.name.replace('-', "_"), self.version)
    }

    pub fn wheel_name(&self, tags: &str) -> String {
        format!("{}-{tags}.whl", self.stem())
    }

    pub fn all_files(&self) -> Vec<(String, Vec<u8>)> {
        let requires: String = self
            .requires
            .iter()
            .map(|text| format!("Requires-Dist: {text}\n"))
            .collect();
        let record: String = self
            .files
            .iter()
            .map(|(path, bytes)| format!("{path},,{}\n", bytes.len()))
            .collect();
        let info = [
            (
                "METADATA",
                format!(
                    "Metadata-Version: 2.1\nName: {}\nVersion: {}\n{requires}",
                    self.name, self.version
                ),
            ),
            (
                "WHEEL",
                "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-manylinux1_x86_64\n"
                    .to_owned(),
            ),
            ("RECORD", record),
        ];
        let info = info.map(|(name, text)| {
            (
                format!("{}.dist-info/{name}", self.stem()),
                text.into_bytes(),
            )
        });
        self.files.iter().cloned().chain(info).collect()
    }

    pub fn install(&self, sandbox: &Sandbox, site: &str) {
        self.all_files().iter().for_each(|(path, bytes)| {
            sandbox.write(&Path::new(site).join(path).to_string_lossy(), bytes)
        });
    }

    pub fn wheel(&self) -> Vec<u8> {
        zip(&self.all_files())
    }
}

pub fn zip(files: &[(String, Vec<u8>)]) -> Vec<u8> {
    let mut archive = rawzip::ZipArchiveWriter::new(Vec::new());
    for (path, bytes) in files {
        let (mut entry, config) = archive
            .new_file(path.as_str())
            .compression_method(rawzip::CompressionMethod::DEFLATE)
            .start()
            .unwrap();
        let mut writer = config.wrap(flate2::write::DeflateEncoder::new(
            &mut entry,
            flate2::Compression::fast(),
        ));
        writer.write_all(bytes).unwrap();
        let (encoder, descriptor) = writer.finish().unwrap();
        encoder.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    archive.finish().unwrap()
}

/// Bytes that do not compress.
pub fn noise(len: usize) -> Vec<u8> {
    let states = std::iter::successors(Some(1u64), |state| {
        Some(
            state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407),
        )
    });
    states.map(|state| (state >> 56) as u8).take(len).collect()
}
