//! Really imports packages, and with a GPU has each framework do one small operation on it.
//!
//! Each import and each operation is a process of its own, under a time limit. So a package that no longer imports
//! is told from one whose operation fails, and one that hangs holds nothing up.

use std::collections::BTreeMap;
use std::io::Seek;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rayon::prelude::*;
use wait_timeout::ChildExt;

use super::PackageChange;
use crate::error::{Context, Result};
use crate::files;
use crate::model::address::without_secrets;
use crate::model::known::{self, normalise};
use crate::model::package::{Package, Provenance};
use crate::rules::installation::Judge;
use crate::sources::env::Environment;
use crate::{Machine, Verdict};

const LIMIT_VARIABLE: &str = "KERNELFIT_TRIAL_SECONDS";
const IMPORT_LIMIT: Duration = Duration::from_secs(90);
/// The driver may have to compile PTX first.
const OPERATION_FACTOR: u32 = 10;
/// New files are not yet compiled or cached, so an import may take this many times as long as before.
const SLOWDOWN: u32 = 5;
/// A framework takes much memory.
const AT_ONCE: usize = 4;

#[derive(Clone, PartialEq)]
pub(super) enum Outcome {
    Worked,
    /// It wants the driver, which this machine does not have.
    NeedsTheDriver,
    Failed(String),
}

/// How one module fared.
pub(super) struct Trial {
    pub import: Outcome,
    /// `None` where no operation was tried.
    pub operation: Option<Outcome>,
    /// False for a package that is tried only because it changes, or uses one that does.
    pub has_gpu_code: bool,
    took: Duration,
}

/// By module.
pub(super) type Trials = BTreeMap<String, Trial>;

pub(super) struct Prover<'a> {
    environment: &'a Environment,
    changes: &'a [PackageChange],
    /// The machines, if they are this one and were found, not named.
    gpus: Option<&'a [Machine]>,
    limit: Duration,
}

struct Subject<'a> {
    host: Option<String>,
    operation: Option<&'a str>,
    has_gpu_code: bool,
}

impl<'a> Prover<'a> {
    pub fn new(
        environment: &'a Environment,
        changes: &'a [PackageChange],
        gpus: Option<&'a [Machine]>,
    ) -> Result<Self> {
        let limit = match files::variable(LIMIT_VARIABLE) {
            Some(text) => {
                Duration::from_secs(text.trim().parse::<u32>().about(LIMIT_VARIABLE)?.into())
            }
            None => IMPORT_LIMIT,
        };
        Ok(Self {
            environment,
            changes,
            gpus,
            limit,
        })
    }

    /// Tries the GPU packages, but for those that are known not to load, and the packages that change or use one
    /// that does. `earlier` are the trials before the changes, if they have been made.
    pub fn try_all(&self, judge: &Judge, earlier: Option<&Trials>) -> Trials {
        let mut subjects = BTreeMap::new();
        for (place, package) in judge.installation.packages.iter().enumerate() {
            let has_gpu_code = judge.reported.contains(&place);
            let may_load = !judge.load_verdict(place).is_no();
            let is_wanted = if has_gpu_code {
                may_load
            } else {
                // Some import although their library does not load. Those did not work, so nothing is lost.
                self.is_touched(package) && (may_load || earlier.is_some())
            };
            let Some(module) = self.module_of(package).filter(|_| is_wanted) else {
                continue;
            };
            // An ordinary package is of interest only if it has worked.
            let has_worked = |trials: &Trials| {
                trials
                    .get(&module)
                    .is_some_and(|trial| trial.import == Outcome::Worked)
            };
            if !has_gpu_code && !earlier.is_none_or(has_worked) {
                continue;
            }
            let runs = self.gpus.is_some_and(|gpus| {
                has_gpu_code && judge.verdict_of(place, gpus).is_some_and(Verdict::runs)
            });
            let subject = Subject {
                host: package
                    .loading
                    .as_ref()
                    .and_then(|loading| loading.host.as_deref())
                    .map(known::canonical),
                operation: known::package(&package.name)
                    .and_then(|known| known.operation.as_deref())
                    .filter(|_| runs),
                has_gpu_code,
            };
            if has_gpu_code || !subjects.contains_key(&module) {
                subjects.insert(module, subject);
            }
        }

        let subjects: Vec<_> = subjects.into_iter().collect();
        let mut trials = Trials::new();
        for group in subjects.chunks(AT_ONCE) {
            let import = |(module, subject): &(String, Subject)| {
                let before = earlier
                    .and_then(|trials| trials.get(module))
                    .filter(|trial| trial.import == Outcome::Worked);
                let limit = self
                    .limit
                    .max(before.map_or(Duration::ZERO, |trial| trial.took * SLOWDOWN));
                let start = Instant::now();
                let import = self.run(subject.host.as_deref(), module, "", limit);
                (
                    module.clone(),
                    Trial {
                        import,
                        operation: None,
                        has_gpu_code: subject.has_gpu_code,
                        took: start.elapsed(),
                    },
                )
            };
            trials.extend(group.par_iter().map(import).collect::<Vec<_>>());
        }
        // One at a time, as a framework may take all of the GPU's memory.
        for (module, subject) in &subjects {
            if let (Some(operation), Some(trial)) = (subject.operation, trials.get_mut(module))
                && trial.import == Outcome::Worked
            {
                trial.operation = Some(self.run(
                    subject.host.as_deref(),
                    module,
                    operation,
                    self.limit * OPERATION_FACTOR,
                ));
            }
        }
        trials
    }

    /// The user's own code is left out: importing it may start anything.
    fn is_touched(&self, package: &Package) -> bool {
        let changes = |name: &str| {
            self.changes
                .iter()
                .any(|change| change.name == normalise(name) && change.from != change.to)
        };
        let is_published = matches!(
            package.provenance,
            Provenance::Index | Provenance::Archive { .. }
        );
        is_published && (changes(&package.name) || package.needs().any(|need| changes(need.name())))
    }

    fn module_of(&self, package: &Package) -> Option<String> {
        if let Some(module) = known::package(&package.name).and_then(|known| known.module.clone()) {
            return Some(module);
        }
        let own = normalise(&package.name).replace('-', "_");
        let tops = package
            .libraries
            .iter()
            .filter_map(|library| library.path.split('/').next());
        let is_importable = |top: &&str| {
            let is_in = |site: &std::path::PathBuf| {
                site.join(top).join("__init__.py").is_file()
                    || site.join(format!("{top}.py")).is_file()
            };
            self.environment.sites.iter().any(is_in)
        };
        tops.chain([own.as_str()])
            .find(is_importable)
            .map(str::to_owned)
    }

    fn run(&self, host: Option<&str>, module: &str, operation: &str, limit: Duration) -> Outcome {
        match self.error_of(host, module, operation, limit) {
            Ok(None) => Outcome::Worked,
            Ok(Some(text)) if self.gpus.is_none() && names_the_driver(&text) => {
                Outcome::NeedsTheDriver
            }
            Ok(Some(text)) => Outcome::Failed(without_secrets(complaint(&text))),
            Err(error) => Outcome::Failed(error.to_string()),
        }
    }

    /// What Python has complained about, if it has failed.
    fn error_of(
        &self,
        host: Option<&str>,
        module: &str,
        operation: &str,
        limit: Duration,
    ) -> std::io::Result<Option<String>> {
        let python = self
            .environment
            .program()
            .ok_or_else(|| std::io::Error::other("there is no Python"))?;
        // The names are arguments, so that they stay text. The current folder may hold a namesake.
        let script = format!(
            "import sys\nsys.path[:] = filter(None, sys.path)\nfor name in sys.argv[1:]: __import__(name)\n{operation}"
        );
        // A pipe would stay open for as long as any process that the import has started.
        let mut errors = tempfile::tempfile()?;
        let mut command = Command::new(python);
        command.args(["-B", "-c", &script]).args(host).arg(module);
        let mut child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(errors.try_clone()?)
            .spawn()?;
        let Some(status) = child.wait_timeout(limit)? else {
            child.kill()?;
            child.wait()?;
            return Ok(Some(format!(
                "it did not end within {} seconds, a limit that {LIMIT_VARIABLE} sets",
                limit.as_secs()
            )));
        };
        if status.success() {
            return Ok(None);
        }
        errors.rewind()?;
        Ok(Some(format!(
            "{status}\n{}",
            crate::decode::text(&files::read_limited(errors)?)
        )))
    }
}

fn names_the_driver(text: &str) -> bool {
    text.split([' ', '\n', ':', '\'', '"', '(', ')', ','])
        .filter(|word| word.contains(".so") || word.contains(".dll"))
        .any(|word| known::is_driver_library(known::file_name(word)))
}

/// The last exception in Python's output, whose message may go on for lines. Without one, the last line.
fn complaint(text: &str) -> &str {
    let is_an_exception = |line: &&str| {
        line.split_once(": ")
            .is_some_and(|(name, _)| !name.contains(' ') && name.ends_with("Error"))
    };
    let last = text.lines().rfind(|line| !line.trim().is_empty());
    text.lines()
        .rfind(is_an_exception)
        .or(last)
        .unwrap_or_default()
        .trim()
}

/// What worked before and no longer does, in words.
pub(super) fn first_loss(before: &Trials, after: &Trials) -> Option<String> {
    for (module, trial) in after {
        let Some(earlier) = before.get(module) else {
            continue;
        };
        if let (Outcome::Worked, Outcome::Failed(error)) = (&earlier.import, &trial.import) {
            return Some(format!("`import {module}` then failed: {error}"));
        }
        if let (Some(Outcome::Worked), Some(Outcome::Failed(error))) =
            (&earlier.operation, &trial.operation)
        {
            return Some(format!(
                "{module}'s operation on the GPU then failed: {error}"
            ));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_library_of_the_driver_counts() {
        assert!(names_the_driver(
            "Failed to load NVENC library: libnvidia-encode.so.1: cannot open"
        ));
        assert!(names_the_driver(
            "Could not find module 'nvcuda.dll' (or one of its dependencies)"
        ));
        assert!(names_the_driver(
            "ImportError: libcuda.so.1: cannot open shared object file"
        ));
        assert!(!names_the_driver(
            "cuda: libcudart.so.12: cannot open shared object file"
        ));
    }

    #[test]
    fn the_complaint_is_the_last_exception() {
        let nested = "RuntimeError: Could not load it.\nOSError: libavutil.so.56: not found\n[end of traceback].\n";
        assert_eq!(complaint(nested), "OSError: libavutil.so.56: not found");
        assert_eq!(complaint("signal: 11\n\n"), "signal: 11");
    }
}
