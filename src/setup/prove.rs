//! Proves an environment by importing: the extensions, what the project imports, and its own library modules.
//!
//! None of its scripts is run. The imports start in a folder of links, so a file that one of them makes there does not
//! land in the project.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::Deserialize;
use serde_json::json;

use super::install::Site;
use super::parts::Part;
use super::{ProjectSetup, Work};
use crate::apply::link;
use crate::error::{Context, Result};
use crate::files::{self, children};
use crate::model::address::without_secrets;
use crate::model::known::normalise;
use crate::project::needs::tables;
use crate::words::list;

/// The first import of a framework compiles all its Python files, and one of the project's may compile kernels.
const SECONDS: u32 = 240;
const SECONDS_WITH_A_COMPILER: u32 = 1800;
/// A note names this many modules.
const NAMED: usize = 4;

#[derive(Clone)]
struct Job {
    name: String,
    /// A program to run in place of the import.
    code: String,
    /// Whether the project does not work without it.
    is_main: bool,
}

#[derive(Deserialize)]
struct Outcome {
    kind: Kind,
    error: String,
    /// The module that was not found.
    missing: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Imported,
    /// It uses the GPU as it is imported, and this machine has none.
    Gpu,
    Data,
    Failed,
}

fn import(name: &str, is_main: bool) -> Job {
    Job {
        name: name.to_owned(),
        code: String::new(),
        is_main,
    }
}

fn some_of(mut names: Vec<String>) -> String {
    if names.len() > NAMED {
        let more = names.split_off(NAMED).len();
        names.push(format!("{more} more"));
    }
    list(names, "and")
}

impl Work<'_> {
    /// The jobs, by the folder that a script would have first on its search path.
    fn jobs(&self, compiled: &[String]) -> BTreeMap<Option<&Path>, Vec<Job>> {
        let mut outside = Vec::new();
        if let Some((framework, _)) = self.needs.framework() {
            outside.push(Job {
                code: framework.trial.clone().unwrap_or_default(),
                ..import(&framework.name, true)
            });
        }
        outside.extend(compiled.iter().map(|name| import(name, true)));
        for (module, used) in &self.needs.code.outside {
            if !used.is_main && self.seems_supplied(module) {
                outside.push(import(module, false));
            }
            outside.extend(used.names.iter().map(|name| import(name, true)));
        }
        let mut jobs = BTreeMap::from([(None, outside)]);
        for module in &self.needs.code.library {
            let own: &mut Vec<_> = jobs.entry(Some(module.base.as_path())).or_default();
            own.push(import(&module.name, module.is_main));
        }
        jobs
    }

    /// `compiled` are the modules of the extensions that were built.
    pub(super) fn prove(
        &self,
        site: &Site,
        compiled: &[String],
        answer: &mut ProjectSetup,
    ) -> Result<()> {
        self.options
            .report_step("Importing the project's modules", 0, 0);
        let (folder, _held) = files::temporary_folder().about(std::env::temp_dir().display())?;
        let start = folder.path().join("start");
        std::fs::create_dir(&start).about(start.display())?;
        for path in children(&self.needs.root) {
            link(&path, &start.join(path.file_name().unwrap_or_default()));
        }
        let mut results = Vec::new();
        for (base, jobs) in self.jobs(compiled) {
            let mut path = Vec::from_iter(base.map(Path::to_owned));
            path.extend(base.into_iter().flat_map(|_| self.needs.code.bases.clone()));
            let mut rest = &jobs[..];
            while !rest.is_empty() {
                let outcomes = self.try_out(site, &path, rest, folder.path())?;
                let (tried, later) = rest.split_at(outcomes.len().min(rest.len()));
                results.extend(tried.iter().cloned().zip(outcomes));
                rest = later;
            }
        }
        self.report(results, answer);
        Ok(())
    }

    /// One process. If it dies, its last outcome is that of the job that it died in.
    fn try_out(
        &self,
        site: &Site,
        path: &[PathBuf],
        jobs: &[Job],
        folder: &Path,
    ) -> Result<Vec<Outcome>> {
        let [script, order, results] =
            ["prove.py", "order.json", "results"].map(|name| folder.join(name));
        let listed: Vec<_> = jobs.iter().map(|job| [&job.name, &job.code]).collect();
        let path: Vec<_> = path.iter().map(|own| own.to_string_lossy()).collect();
        let texts = [
            include_str!("prove.py").to_owned(),
            json!({"path": path, "jobs": listed}).to_string(),
            String::new(),
        ];
        for (file, text) in [&script, &order, &results].into_iter().zip(texts) {
            std::fs::write(file, text).about(file.display())?;
        }
        let seconds = if self.run_time_compiler().is_some() {
            SECONDS_WITH_A_COMPILER
        } else {
            SECONDS
        };
        let mut command = site.python();
        // No __pycache__ may land in the project.
        command.args((self.chosen.python < crate::Release::new(3, 8)).then_some("-B"));
        command
            .env("PYTHONPYCACHEPREFIX", folder.join("compiled"))
            .env("NUMBA_CACHE_DIR", folder.join("numba"));
        command
            .args([&script, &order, &results])
            .arg(seconds.to_string())
            .current_dir(folder.join("start"));
        let status = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .about(site.python.display())?;
        let text = files::read_text(&results).about(results.display())?;
        let mut outcomes: Vec<Outcome> = text
            .lines()
            .map_while(|line| serde_json::from_str(line).ok())
            .collect();
        if outcomes.len() < jobs.len() {
            outcomes.push(Outcome {
                kind: Kind::Failed,
                error: format!("Python crashed, or was stopped after {seconds} seconds ({status})"),
                missing: String::new(),
            });
        }
        Ok(outcomes)
    }

    fn report(&self, results: Vec<(Job, Outcome)>, answer: &mut ProjectSetup) {
        let installed: Vec<_> = answer
            .repair
            .changes
            .iter()
            .map(|own| own.name.clone())
            .collect();
        let is_lacking = |part: &Part| !installed.contains(&part.package.name);
        let mut causes = Vec::new();
        let mut side = Vec::new();
        let mut untried = Vec::new();
        for (job, outcome) in results {
            let missing = outcome.missing.split('.').next().unwrap_or_default();
            let is_ignored = self
                .ignored
                .iter()
                .any(|name| *name == normalise(missing) || tables::supplies(name, missing));
            let error = without_secrets(&outcome.error)
                .replace(&format!("{}/", self.needs.root.display()), "");
            match outcome.kind {
                Kind::Imported if answer.imported.contains(&job.name) => {}
                Kind::Imported => answer.imported.push(job.name),
                Kind::Gpu | Kind::Data => untried.push((job.name, error)),
                // Many modules fail for one cause.
                Kind::Failed if causes.contains(&error) || causes.contains(&outcome.missing) => {}
                // A package that was left out is named already.
                Kind::Failed
                    if self.chosen.dropped.iter().any(|(root, _)| {
                        !root.need.is_optional && tables::supplies(root.name(), missing)
                    }) => {}
                // A build that has failed is named already.
                Kind::Failed
                    if self.parts.all.iter().any(|part| {
                        is_lacking(part) && part.package.modules.iter().any(|own| own == missing)
                    }) => {}
                Kind::Failed if !job.is_main || is_ignored => side.push((job.name, error)),
                Kind::Failed => {
                    let mut words = format!("`import {}` fails with {error}.", job.name);
                    if let Some(used) = self.needs.code.outside.get(&outcome.missing) {
                        words = format!(
                            "{} imports {missing}, and nothing that is installed has that module. Install the package that the project means by it.",
                            used.place
                        );
                    }
                    answer.repair.obstacles.push(words);
                    causes.extend(
                        [error, outcome.missing]
                            .into_iter()
                            .filter(|own| !own.is_empty()),
                    );
                }
            }
        }
        let openings = [
            "Not proved, as they want a GPU or a data file when they are imported",
            "Off the project's main path, these do not import",
        ];
        for (opening, modules) in openings.into_iter().zip([untried, side]) {
            if let Some((_, error)) = modules.first() {
                let names = some_of(modules.iter().map(|(name, _)| name.clone()).collect());
                answer
                    .repair
                    .notes
                    .push(format!("{opening}: {names}. The first error is {error}."));
            }
        }
    }
}
