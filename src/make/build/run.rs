//! Carries a plan out on this machine, with a log, progress, and resumption.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use super::cause::with_ways_on;
use super::copy::copy_tree;
use super::estimate::Pace;
use super::provision::HELPER;
use super::step::{Action, Stage, Step, render};
use super::watch::Watch;
use super::{BuildPlan, Built, Setup, leftovers};
use crate::error::{Context, Error, Result};
use crate::{Code, Finding, Machine, Options, Severity, files};

/// These would send flags past the plan.
const UNSET: [&str; 4] = [
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "NVCC_CCBIN",
    "CUDAFLAGS",
];
const FULL: &str = "No space left on device";
const MAX_ERROR_LINES: usize = 8;
const MAX_LINE_LEN: u64 = 1 << 16;

/// Runs steps, with their output in one log.
pub(super) struct Runner<'a> {
    pub options: &'a Options,
    machines: &'a [Machine],
    variables: BTreeMap<String, String>,
    log: File,
    pub log_path: PathBuf,
    /// Where in the log the latest command began.
    since: u64,
    lock: File,
    /// The plan's estimate for compiling.
    minutes: Option<u64>,
}

/// A step either works, or fails with its reason in the log.
type Worked = bool;

fn expand(word: &str) -> String {
    render(word, str::to_owned, |name| {
        std::env::var(name).unwrap_or_default()
    })
}

impl<'a> Runner<'a> {
    /// Waits for any other run in `folder`.
    pub fn new(
        folder: &Path,
        helper: &str,
        machines: &'a [Machine],
        options: &'a Options,
    ) -> Result<Self> {
        let lock = files::lock(&folder.join("lock")).about(folder.display())?;
        // Where the file system has no locks, they may belong to a run that is alive.
        if files::is_held(&lock) {
            leftovers::kill_orphans(folder);
            leftovers::unlock_git(&folder.join("source"));
        }
        if !Path::new(helper).exists() {
            files::write_atomically(helper.as_ref(), HELPER.as_bytes()).about(helper)?;
        }
        let log_path = folder.join("build.log");
        let log = File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(true)
            .open(&log_path)
            .about(log_path.display())?;
        let variables = [
            // A setting for the user's own installs would be refused inside the build's environment.
            ("PIP_USER", Some("0".into())),
            ("PIP_REQUIRE_VIRTUALENV", Some("0".into())),
            ("PIP_DISABLE_PIP_VERSION_CHECK", Some("1".into())),
            ("GIT_TERMINAL_PROMPT", Some("0".into())),
            (
                leftovers::FOLDER_VARIABLE,
                Some(folder.display().to_string()),
            ),
        ];
        let variables = variables
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .chain(options.for_pip())
            .collect();
        Ok(Self {
            options,
            machines,
            variables,
            log,
            log_path,
            since: 0,
            lock,
            minutes: None,
        })
    }

    pub fn step(&mut self, step: &Step, watch: Option<&Watch>) -> Result<Worked> {
        let marker = step.marker.as_deref().map(Path::new);
        let lock = marker
            .map(|marker| files::lock(&marker.with_extension("done.lock")).about(marker.display()))
            .transpose()?;
        // A toolchain's marker outlives its folder if the user removes that to make room.
        let is_whole =
            |marker: &Path| step.stage != Stage::Provision || marker.with_extension("").is_dir();
        if marker.is_some_and(|marker| marker.exists() && is_whole(marker)) {
            return Ok(true);
        }
        if self.options.offline && step.stage == Stage::Provision {
            return match step.optional {
                true => Ok(true),
                false => Err(Error::new(format!(
                    "{}: not in the cache, and --offline forbids the network",
                    step.title
                ))),
            };
        }
        marker
            .into_iter()
            .for_each(|marker| drop(std::fs::remove_file(marker)));
        self.options.report_step(&step.title, 0, 0);
        self.since = self.log.stream_position().about(self.log_path.display())?;
        let worked = match &step.action {
            // A header with a new date would have everything compiled again.
            Action::Write { path, text }
                if std::fs::read(path).is_ok_and(|old| old == text.as_bytes()) =>
            {
                true
            }
            Action::Write { path, text } => files::write_atomically(path.as_ref(), text.as_bytes())
                .about(path)
                .map(|()| true)?,
            Action::Copy { from, to, guard } => {
                let _held = guard
                    .as_deref()
                    .map(files::lock)
                    .transpose()
                    .about(from.display())?;
                copy_tree(from, to.as_ref()).map(|()| true)?
            }
            Action::PackCmake => unreachable!("`Setup::carry_out` does it"),
            Action::Lint { folder, cuda } => {
                let compiler = crate::make::flags::Compiler {
                    cuda: Some(*cuda),
                    ..Default::default()
                };
                crate::make::lint::lint(folder.as_ref(), self.machines, &compiler)?
                    .apply()
                    .map(|()| true)?
            }
            Action::Run { ways, folder } => {
                let lock = lock.as_ref().unwrap_or(&self.lock);
                let mut results = ways
                    .iter()
                    .map(|way| self.command(&step.title, way, folder.as_deref(), lock, watch));
                results
                    .find(|result| !matches!(result, Ok(false)))
                    .unwrap_or(Ok(false))
                    .about(self.log_path.display())?
            }
        };
        if let Some(marker) = marker.filter(|_| worked) {
            File::create(marker).about(marker.display())?;
        }
        Ok(worked || step.optional)
    }

    fn command(
        &self,
        title: &str,
        words: &[String],
        folder: Option<&str>,
        lock: &File,
        watch: Option<&Watch>,
    ) -> io::Result<Worked> {
        let mut log = &self.log;
        writeln!(
            log,
            "$ {}",
            words
                .iter()
                .map(|word| crate::report::command::quote(word))
                .collect::<Vec<_>>()
                .join(" ")
        )?;
        let (output, input) = io::pipe()?;
        let mut command = Command::new(&words[0]);
        UNSET
            .iter()
            .fold(&mut command, |command, name| command.env_remove(name));
        let stdin = leftovers::holding(lock)?;
        command
            .args(&words[1..])
            .envs(&self.variables)
            .stdin(stdin)
            .stdout(input.try_clone()?)
            .stderr(input);
        if let Some(folder) = folder {
            std::fs::create_dir_all(folder)?;
            command.current_dir(folder);
        }
        let spawned = command.spawn();
        drop(command);
        let mut child = match spawned {
            Ok(child) => child,
            Err(error) => return writeln!(log, "error: {}: {error}", words[0]).map(|()| false),
        };
        let id = child.id();
        let finished = AtomicBool::new(false);
        let copied = std::thread::scope(|scope| {
            watch.map(|watch| scope.spawn(|| watch.until(&finished, id)));
            let copied = self.copy_output(title, output);
            finished.store(true, Ordering::Relaxed);
            copied
        });
        let status = child.wait()?;
        copied.map(|()| status.success())
    }

    fn copy_output(&self, title: &str, output: impl Read) -> io::Result<()> {
        let mut output = BufReader::new(output);
        let mut line = Vec::new();
        let began = Instant::now();
        let mut pace = Pace::new(self.minutes);
        let mut shown = title.to_owned();
        while (&mut output)
            .take(MAX_LINE_LEN)
            .read_until(b'\n', &mut line)?
            > 0
        {
            (&self.log).write_all(&line)?;
            if let Some((done, total)) = progress(&line) {
                if let Some(news) = pace.news(done, total, began.elapsed()) {
                    shown = format!("{title}: {news}");
                }
                self.options.report_step(&shown, done, total);
            }
            line.clear();
        }
        Ok(())
    }

    /// The output of the latest step.
    fn output(&self) -> io::Result<impl BufRead> {
        let mut log = File::open(&self.log_path)?;
        log.seek(io::SeekFrom::Start(self.since))?;
        Ok(BufReader::new(log))
    }

    /// The lines of the latest step, with the project's files named as in its own folder.
    fn lines(&self) -> impl Iterator<Item = String> {
        let copy = format!("{}/", self.log_path.with_file_name("source").display());
        self.output()
            .into_iter()
            .flat_map(|output| output.split(b'\n'))
            .map_while(Result::ok)
            .map(move |line| String::from_utf8_lossy(&line).trim().replace(&copy, ""))
    }

    /// The first lines of the latest step that report an error, or else its last ones.
    pub fn errors(&self) -> Vec<String> {
        let mut errors = Vec::new();
        let mut last = std::collections::VecDeque::new();
        for line in self.lines() {
            let line: String = line.chars().take(240).collect();
            let signs = [
                "error:",
                "Error:",
                "ERROR:",
                " error ",
                "fatal",
                "CMake Error",
                "curl: (",
                "critical ",
            ];
            if errors.len() < MAX_ERROR_LINES
                && signs.iter().any(|sign| line.contains(sign))
                && !line.starts_with("$ ")
                && !errors.contains(&line)
            {
                errors.push(line.clone());
            }
            last.extend(Some(line).filter(|line| !line.is_empty()));
            last.drain(..last.len().saturating_sub(MAX_ERROR_LINES));
        }
        if errors.is_empty() {
            last.into()
        } else {
            errors
        }
    }

    fn failure(&self, step: &Step, setup: &Setup) -> Built {
        let output = self.lines().collect::<Vec<_>>().join("\n");
        let (mut findings, failure) = crate::explain::failed_build(&output, self.machines.first());
        if let Some(failure) = failure {
            findings.clear();
            if matches!(step.stage, Stage::Configure | Stage::Compile) {
                findings.push(with_ways_on(&failure, setup.jobs));
            }
        }
        if step.stage == Stage::Provision {
            let finding = Finding::new(
                Code::BuildTool,
                Severity::Error,
                "network",
                "None of the places that have it delivered it.",
            );
            findings = vec![finding.fix(
                "Run it again, which resumes. Or name your own with --cuda-home or --host-compiler",
                None,
            )];
        }
        // Few tools say so when the disk is full, and the log may have had no room for their words.
        let errors = self.errors();
        let mut blames_compiler = step.tests_compiler;
        let probe = files::temporary_beside(&self.log_path)
            .and_then(|mut file| file.write_all(&vec![0; 1 << 20]));
        if probe.is_err_and(|error| {
            matches!(
                error.kind(),
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
            )
        }) || errors.iter().any(|line| line.contains(FULL))
        {
            blames_compiler = false;
            let message = format!("{}: {FULL}.", self.log_path.with_file_name("").display());
            findings = vec![
                Finding::new(Code::BuildTool, Severity::Error, "disk", message).fix(
                    "Make room, or point KERNELFIT_CACHE_DIR at a larger disk, and run it again",
                    None,
                ),
            ];
        }
        Built {
            failed: Some(step.title.clone()),
            errors,
            findings,
            blames_compiler,
            ..Built::default()
        }
    }
}

/// Ninja's `[12/340]` or Make's `[ 45%]`.
fn progress(line: &[u8]) -> Option<(u64, u64)> {
    let inside = line
        .trim_ascii_start()
        .strip_prefix(b"[")?
        .split(|&byte| byte == b']')
        .next()?;
    let inside = std::str::from_utf8(inside).ok()?.trim();
    let (done, total) = inside
        .split_once('/')
        .or_else(|| Some((inside.strip_suffix('%')?, "100")))?;
    Some((done.parse().ok()?, total.parse().ok()?))
}

impl BuildPlan {
    /// Builds the wheel into `output`, or stops after the stage `until`. A second run resumes the first.
    ///
    /// A step that fails is no `Err`: the answer then names it, with the diagnosis.
    pub fn run(&self, output: &Path, until: Option<Stage>, options: &Options) -> Result<Built> {
        let setup = self
            .setup
            .as_ref()
            .ok_or_else(|| Error::new(format!("{} cannot be built", self.project)))?;
        if setup.folder != setup.inner.work {
            return Err(Error::new(format!(
                "a build for {} does not run on this machine",
                setup.inner.platform
            ))
            .with_hint("--emit script writes it down for another one"));
        }
        if until.is_none() {
            // Hours later would be a bad time to learn that the wheel cannot be written.
            files::temporary_beside(&output.join("wheel")).about(output.display())?;
        }
        let mut runner = Runner::new(
            setup.folder.as_ref(),
            &setup.inner.helper,
            &setup.inner.machines,
            options,
        )?;
        let built = setup.carry_out(&mut runner, output, until)?;
        Ok(Built {
            log: Some(runner.log_path),
            ..built
        })
    }
}

impl Setup {
    fn carry_out(&self, runner: &mut Runner, output: &Path, until: Option<Stage>) -> Result<Built> {
        let folder = Path::new(&self.folder);
        let _ = std::fs::remove_dir_all(folder.join("dist"));
        let _ = std::fs::remove_file(folder.join(super::finish::TRIAL_OUTCOME));
        runner.minutes = self.minutes;
        for stage in self
            .steps
            .chunk_by(|a, b| a.stage == b.stage)
            .take_while(|steps| until.is_none_or(|last| steps[0].stage <= last))
        {
            if stage[0].stage > Stage::Provision {
                runner.variables.extend(
                    self.variables
                        .iter()
                        .map(|(name, value)| (name.clone(), expand(value))),
                );
            }
            let watch = Watch::new(folder, &self.inner.machines);
            for step in stage {
                if matches!(step.action, Action::PackCmake) {
                    self.pack_cmake(runner)?;
                } else if !runner
                    .step(step, Some(&watch).filter(|_| step.stage == Stage::Compile))?
                {
                    return Ok(watch
                        .verdict()
                        .unwrap_or_else(|| runner.failure(step, self)));
                }
            }
            if let Some(wrong) = (stage[0].stage == Stage::Preflight)
                .then(|| watch.judge_probe(&folder.join("probe.exe")))
                .flatten()
            {
                return Ok(wrong);
            }
        }
        if until.is_some() {
            Ok(Built::default())
        } else {
            self.finish(runner, output)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn progress_is_read_from_ninja_and_make() {
        assert_eq!(
            super::progress(b"  [12/340] Building CUDA object"),
            Some((12, 340))
        );
        assert_eq!(super::progress(b"[ 45%] Linking"), Some((45, 100)));
        assert_eq!(super::progress(b"[notice] a/b"), None);
    }
}
