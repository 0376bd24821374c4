//! Writes plans down for another machine. The result does not need kernelfit there.

mod batch;

use askama::Template;

use super::provision::HELPER;
use super::step::{Action, Step, render, words};
use super::{BuildPlan, Setup};
use crate::error::{Error, Result};
use crate::model::platform::Os;
use crate::report::command::Command;
use crate::report::command::quote;

/// It has conda, from which the script gets its compiler and Python.
const IMAGE: &str = "condaforge/miniforge3";
const SYSTEM_PACKAGES: &str = "apt-get update && apt-get install -y --no-install-recommends curl git libxml2 make unzip xz-utils";

/// What is wrapped around the shell functions that build.
#[derive(Template)]
#[template(path = "build.txt")]
struct Wrapping {
    form: Script,
    /// The builds in words.
    builds: String,
    numbers: Vec<usize>,
    /// It defines `build_0`, `build_1` and so on.
    body: String,
    has_local_source: bool,
    memory_gb: u64,
}

/// The forms that [`emit_builds`] writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Script {
    /// A shell script, or a batch file for Windows.
    Shell,
    /// A Dockerfile.
    Dockerfile,
    /// A Slurm job, which is an array for several plans.
    Slurm,
    /// A GitHub Actions workflow, with a matrix for several plans.
    Github,
}

/// Writes down `plans`, which were made with [`BuildRequest::elsewhere`](super::BuildRequest::elsewhere).
pub fn emit_builds(plans: &[BuildPlan], form: Script) -> Result<String> {
    let setup = |plan: &'_ BuildPlan| {
        plan.setup
            .clone()
            .filter(|setup| setup.folder != setup.inner.work)
    };
    let setups: Option<Vec<_>> = plans.iter().map(setup).collect();
    let setups = setups
        .filter(|setups| !setups.is_empty())
        .ok_or_else(|| Error::new("only plans for another machine can be written down"))?;
    let titles: Vec<_> = setups
        .iter()
        .map(|setup| format!("{}+{}", setup.inner.project.title(), setup.label))
        .collect();
    if setups[0].inner.platform.os() == Os::Windows {
        return match (form, &setups[..]) {
            (Script::Shell, [setup]) => batch::file(setup, &titles[0]),
            _ => Err(Error::new(
                "for Windows, only one build at a time can be written down, and only as a script",
            )),
        };
    }
    let body = body(&setups, &titles);
    if form == Script::Github && body.contains("${{") {
        return Err(Error::new(
            "a source or setting holds ${{, which GitHub would evaluate",
        ));
    }
    let wrapping = Wrapping {
        form,
        builds: crate::words::list(&titles, "and"),
        numbers: (0..setups.len()).collect(),
        body,
        has_local_source: setups
            .iter()
            .any(|setup| setup.inner.source_folder.is_some()),
        memory_gb: 8 * setups
            .iter()
            .map(|setup| setup.inner.gb_per_job)
            .max()
            .unwrap_or(1),
    };
    Ok(wrapping.to_string())
}

fn word(word: &str) -> String {
    render(word, quote, |name| format!("\"${{{name}}}\""))
}

fn line(words: &[String]) -> String {
    words
        .iter()
        .map(|text| word(text))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Jobs of an array share the cache, so a file gets its name only when it is whole. One that is the same keeps
/// its date, as a header with a new one would have everything compiled again.
fn write(path: &str, text: &str) -> String {
    let path = word(path);
    format!(
        r#"mkdir -p "$(dirname {path})"
part=$(mktemp {path}.XXXXXX)
cat >"$part" <<'KERNELFIT_FILE'
{text}KERNELFIT_FILE
if cmp -s "$part" {path}; then rm "$part"; else mv "$part" {path}; fi
"#
    )
}

const START: &str = r#"set -eu
cache=${KERNELFIT_CACHE_DIR:-$HOME/.cache/kernelfit}
output=${KERNELFIT_OUTPUT:-$PWD/dist}
mkdir -p "$cache" "$output"
cache=$(cd "$cache" && pwd) output=$(cd "$output" && pwd)
"#;

fn body(setups: &[Setup], titles: &[String]) -> String {
    let mut text = format!("{START}\n{}", write(&setups[0].inner.helper, HELPER));
    for (number, (setup, title)) in setups.iter().zip(titles).enumerate() {
        text += &format!("\nbuild_{number}() (\n{})\n", setup.commands(title));
    }
    text
}

impl Setup {
    fn helper(&self, arguments: &[&str]) -> Vec<String> {
        words(
            ["sh", &self.inner.helper]
                .into_iter()
                .chain(arguments.iter().copied()),
        )
    }

    fn command(&self, step: &Step) -> String {
        match &step.action {
            Action::Write { path, text } => write(path, text),
            Action::Run { ways, folder } => {
                let once = step
                    .marker
                    .as_ref()
                    .map(|marker| line(&self.helper(&["once", marker])) + " ")
                    .unwrap_or_default();
                let ways = ways
                    .iter()
                    .map(|way| format!("{once}{}", line(way)))
                    .chain(step.optional.then(|| "true".into()));
                let enter = folder
                    .as_ref()
                    .map(|folder| format!("mkdir -p {0}\ncd {0}\n", word(folder)))
                    .unwrap_or_default();
                format!("{enter}{}\n", ways.collect::<Vec<_>>().join(" ||\n  "))
            }
            Action::PackCmake => {
                let project = &self.inner.project;
                let version = project
                    .version
                    .as_ref()
                    .map_or("0".to_owned(), ToString::to_string);
                line(&self.helper(&[
                    "pack_cmake",
                    &self.inner.work,
                    &project.name.replace('-', "_"),
                    &version,
                ])) + "\n"
            }
            Action::Copy { .. } | Action::Lint { .. } => String::new(),
        }
    }

    fn commands(&self, title: &str) -> String {
        let inner = &self.inner;
        let work = &self.inner.work;
        let done = format!(
            "\"$output\"/.built-{}",
            inner.record["build"]["key"].as_str().unwrap_or_default()
        );
        let mut text = format!(
            "if [ -e {done} ]; then echo {} && exit; fi\n",
            quote(&format!("{title} is built already."))
        );
        if let Some(folder) = &inner.source_folder {
            text += &format!(
                "source=${{KERNELFIT_SOURCE:-{}}}\n",
                quote(&folder.to_string_lossy())
            );
        }
        if self.jobs.is_none() {
            text += &format!(
                "jobs=$({})\n",
                line(&self.helper(&["jobs_for", &inner.gb_per_job.to_string()]))
            );
        }
        text += &format!("rm -rf {}\n", word(&format!("{work}/dist")));
        let mut has_variables = false;
        for steps in self.steps.chunk_by(|a, b| a.title == b.title) {
            if steps[0].stage > super::Stage::Provision
                && !std::mem::replace(&mut has_variables, true)
            {
                text.extend(
                    self.variables
                        .iter()
                        .map(|(name, value)| format!("export {name}={}\n", word(value))),
                );
            }
            text += &format!("echo {}\n", quote(&format!("== {}", steps[0].title)));
            text.extend(steps.iter().map(|step| self.command(step)));
        }
        text += &write(
            &format!("{work}/kernelfit.json"),
            &format!("{:#}\n", inner.record),
        );
        text += &line(&self.helper(&["label", work, &self.label]));
        let check = Command::run("kernelfit check").with_gpus(self.capabilities.clone());
        let wheel = format!("{}/*.whl", word(&format!("{work}/wheel")));
        text + &format!(
            r#"
if command -v kernelfit >/dev/null; then {check} {wheel}; else
  echo "Not checked yet. Run: {check} $output"
fi
cp {wheel} {done}.part
mv {done}.part "$output/$(basename {wheel})"
: >{done}
"#
        )
    }
}
