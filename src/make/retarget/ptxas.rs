//! Finds or fetches ptxas, and assembles PTX with it. Each result is cached, so an interrupted run resumes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernelfit_fatbin::Arch;
use sha2::{Digest, Sha256};

use crate::error::{Context, Error, Result};
use crate::files::{self, children, name_of};
use crate::machine::{command, toolkits};
use crate::make::build::TOOLCHAINS;
use crate::model::facts;
use crate::model::requirement;
use crate::model::wheel_tags::Want;
use crate::sources::cache::{Cache, hex};
use crate::sources::index::Index;
use crate::sources::wheel::Wheel;
use crate::{CudaVersion, Options};

/// Options that shape the code, with or without a value. The file under inspection names them, so no other
/// gets through.
const WITH_VALUE: &str = "O opt-level maxrregcount maxntid minnctapersm dlcm def-load-cache dscm \
                          def-store-cache flcm force-load-cache fscm force-store-cache fmad abi abi-compile \
                          allow-expensive-optimizations register-usage-level regUsageLevel";
const WITHOUT_VALUE: &str = "O0 O1 O2 O3 g device-debug lineinfo generate-line-info dont-merge-basicblocks \
                             return-at-end disable-optimizer-constants sp-bounds-check sp-bound-check \
                             preserve-relocs";
/// Options that only choose what ptxas prints.
const IGNORED: &str = "v verbose w disable-warnings Werror warning-as-error warn-spills warn-on-spills \
                       warn-lmem-usage warn-on-local-memory-usage warn-double-usage \
                       warn-on-double-precision-use suppress-stack-size-warning \
                       suppress-double-demote-warning";

fn program_in(root: &Path) -> PathBuf {
    root.join("bin")
        .join(format!("ptxas{}", std::env::consts::EXE_SUFFIX))
}

/// The toolkits of this machine, and those that `build` has fetched.
pub(super) fn installed(options: &Options) -> Vec<(CudaVersion, PathBuf)> {
    let fetched = Cache::new(options)
        .room(TOOLCHAINS)
        .map(|room| children(&room))
        .unwrap_or_default()
        .into_iter()
        .filter_map(|marker| {
            let version = name_of(&marker)
                .strip_prefix("cuda-")?
                .strip_suffix(".done")?
                .trim_end_matches("-libraries")
                .parse()
                .ok()?;
            Some((version, marker.with_extension("")))
        });
    let all = toolkits::installed()
        .into_iter()
        .chain(fetched)
        .filter_map(|(version, root)| Some((facts::toolkit(version)?.version, program_in(&root))));
    all.filter(|(_, program)| program.is_file()).collect()
}

/// ptxas alone comes in NVIDIA's wheels, for every system.
fn fetch(cuda: CudaVersion, options: &Options) -> Result<PathBuf> {
    let program = program_in(
        &Cache::new(options)
            .room(TOOLCHAINS)?
            .join(format!("ptxas-{cuda}")),
    );
    // A program cannot start while the run that fetched it still has it open.
    let _lock = files::lock(&program.with_extension("lock"));
    if program.is_file() {
        return Ok(program);
    }
    options.report_step(&format!("Fetch ptxas {cuda}"), 0, 0);
    let name = if cuda.major >= 13 {
        "nvidia-cuda-nvcc".to_owned()
    } else {
        format!("nvidia-cuda-nvcc-cu{}", cuda.major)
    };
    let index = Index::new(options)?;
    let want = Want::new(&Options::default(), &[], None);
    let chosen = index.choose(
        &name,
        &requirement::bounds(&requirement::parse(&format!("{name}=={cuda}.*"))?),
        &want,
    )?;
    let wheel = Wheel::at(&index.fetcher.keep(&chosen.wheel.link)?)?;
    let member = wheel.members.iter().find(|member| {
        member
            .path
            .ends_with(&format!("/bin/{}", name_of(&program)))
    });
    let member = member.ok_or_else(|| {
        Error::new(format!(
            "{}: it has no ptxas",
            chosen.wheel.link.file_name()
        ))
    })?;
    let unpacked = files::temporary_beside(&program).and_then(|mut file| {
        std::io::copy(&mut member.open(&*wheel.blob)?, file.as_file_mut())?;
        #[cfg(unix)]
        file.as_file()
            .set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o755))?;
        files::keep_as(file, &program)
    });
    unpacked.about(program.display()).map(|()| program)
}

fn arguments(options: &str) -> Result<Vec<String>, String> {
    let mut words = options.split_whitespace();
    let mut arguments = Vec::new();
    while let Some(word) = words.next() {
        let (option, value) = word
            .split_once('=')
            .map_or((word, None), |(option, value)| (option, Some(value)));
        let is_in = |list: &str| {
            option.starts_with('-')
                && list
                    .split_whitespace()
                    .any(|known| known == option.trim_start_matches('-'))
        };
        let is_plain = |value: &&str| value.chars().all(|c| c.is_ascii_alphanumeric() || c == ',');
        if is_in(IGNORED) {
            continue;
        }
        if is_in(WITHOUT_VALUE) && value.is_none() {
            arguments.push(word.to_owned());
        } else if is_in(WITH_VALUE)
            && let Some(value) = value.or_else(|| words.next()).filter(is_plain)
        {
            arguments.push(format!("{option}={value}"));
        } else {
            return Err(format!(
                "its PTX asks for the option {word}, whose effect is not known"
            ));
        }
    }
    Ok(arguments)
}

pub(super) struct Assembler {
    /// Each program, with the text that tells it from every other.
    programs: BTreeMap<CudaVersion, (PathBuf, String)>,
    results: PathBuf,
}

impl Assembler {
    pub fn new(wanted: impl Iterator<Item = CudaVersion>, options: &Options) -> Result<Self> {
        let at_hand = installed(options);
        let mut programs = BTreeMap::new();
        for cuda in wanted.collect::<std::collections::BTreeSet<_>>() {
            let found = at_hand
                .iter()
                .find(|(version, _)| *version == cuda)
                .map(|(_, program)| Ok(program.clone()));
            let program = found.unwrap_or_else(|| {
                fetch(cuda, options).about(format_args!("ptxas {cuda} is needed"))
            })?;
            let identity = command::run(Command::new(&program).arg("--version"))
                .about(program.display())?
                .text;
            programs.insert(
                cuda,
                (
                    std::path::absolute(&program).about(program.display())?,
                    identity,
                ),
            );
        }
        Ok(Self {
            programs,
            results: Cache::new(options).room("cubins-v1")?,
        })
    }

    /// The inner `Err` says why this PTX cannot be assembled. The outer one is a failure of this machine.
    pub fn assemble(
        &self,
        ptx: &[u8],
        options: &str,
        cuda: CudaVersion,
        arch: Arch,
    ) -> Result<Result<Vec<u8>, String>> {
        let (program, identity) = self
            .programs
            .get(&cuda)
            .ok_or_else(|| Error::new(format!("ptxas {cuda} was not planned for")))?;
        let arguments = match arguments(options) {
            Ok(arguments) => [
                vec![format!("-arch=sm_{arch}"), "-m64".to_owned()],
                arguments,
            ]
            .concat(),
            Err(why) => return Ok(Err(why)),
        };
        let key = hex(&Sha256::new()
            .chain_update(identity)
            .chain_update(arguments.join(" ") + "\0")
            .chain_update(ptx)
            .finalize());
        let path = self.results.join(&key[..2]).join(format!("{key}.zst"));
        if let Some(cubin) = std::fs::File::open(&path)
            .ok()
            .and_then(|file| zstd::decode_all(file).ok())
            .filter(|cubin| !cubin.is_empty())
        {
            return Ok(Ok(cubin));
        }
        let run = || {
            // Fixed names keep the folder's own out of the result.
            let (folder, _lock) = files::temporary_folder()?;
            std::fs::write(folder.path().join("module.ptx"), ptx)?;
            let mut command = Command::new(program);
            let output = command
                .args(&arguments)
                .args(["module.ptx", "-o", "module.cubin"])
                .current_dir(&folder)
                .stdin(Stdio::null())
                .output()?;
            let complaints = crate::decode::text(&output.stderr);
            let complaint = complaints
                .lines()
                .find(|line| line.contains("error") || line.contains("fatal"))
                .unwrap_or_default();
            match output.status.code() {
                Some(0) => std::fs::read(folder.path().join("module.cubin")).map(Ok),
                Some(_)
                    if !complaint.contains("file") && !complaint.contains("emory allocation") =>
                {
                    Ok(Err(format!("ptxas {cuda} refuses its PTX: {complaint}")))
                }
                _ => Err(std::io::Error::other(format!(
                    "{} {complaint}",
                    output.status
                ))),
            }
        };
        let result = run().about(format_args!(
            "{}, working in {}",
            program.display(),
            std::env::temp_dir().display()
        ))?;
        if let Ok(cubin) = &result {
            // The checksum makes a damaged entry a missing one. A cache that cannot be written costs only
            // time.
            let packed = zstd::bulk::Compressor::new(1).and_then(|mut packer| {
                packer
                    .include_checksum(true)
                    .and_then(|()| packer.compress(cubin))
            });
            let _ = packed.and_then(|packed| files::write_atomically(&path, &packed));
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::arguments;

    #[test]
    fn only_known_options_reach_ptxas() {
        let passed =
            arguments(" -dlcm=ca -v --fmad false -maxrregcount=40 --generate-line-info -O3 ")
                .unwrap();
        assert_eq!(
            passed,
            [
                "-dlcm=ca",
                "--fmad=false",
                "-maxrregcount=40",
                "--generate-line-info",
                "-O3"
            ]
        );
        for options in [
            "-o /tmp/x",
            "--options-file x",
            "--compile-only",
            "--fmad ../x",
            "other.ptx",
            "-g=1",
        ] {
            assert!(arguments(options).is_err(), "{options}");
        }
    }
}
