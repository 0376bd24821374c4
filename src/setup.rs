//! `setup`: from a cloned repository to an environment that works on these GPUs.
//!
//! 1. [`plan_setup`] reads the project (`project::needs`), fetches the repositories that it names (`parts`), and has
//!    the planner choose the releases and the Python (`choose`). It runs nothing of the project's.
//! 2. [`SetupPlan::apply`] makes the environment (`install`), builds what comes as source (`compile`), adds the hooks
//!    (`hooks`, `bridges`), and proves the result by importing it (`prove`).
//!
//! Nothing is written into the project but its environment. `state` lets a second run go on where the first stopped.

mod bridges;
mod checkout;
mod choose;
mod compile;
mod describe;
mod hooks;
mod install;
mod interpreter;
mod lock;
mod parts;
mod prove;
mod roots;
mod run;
mod state;

use std::path::PathBuf;

use jiff::Timestamp;
use serde::Serialize;

use self::choose::{Chooser, Chosen};
use self::parts::Parts;
use self::state::State;
use crate::apply::Repair;
use crate::error::{Context, Error, Result};
use crate::model::known::normalise;
use crate::model::wheel_tags::Want;
use crate::project::needs::Needs;
use crate::report::action::Action;
use crate::report::command::quote;
use crate::sources::index::cutoff;
use crate::{Fix, JudgedGpu, Machine, Options, Platform, Release, Verdict};

/// What [`plan_setup`] is asked.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SetupRequest {
    /// The project's folder.
    pub folder: PathBuf,
    /// The day whose releases are taken, in place of the project's own date.
    pub date: Option<String>,
    /// Packages and sources to do without.
    pub ignore: Vec<String>,
}

/// The answer of `setup`, before or after it is applied.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ProjectSetup {
    /// What `fix` would say. The reason of each change is where its requirement stands.
    #[serde(flatten)]
    pub repair: Repair,
    /// The environment's Python. `None` where there is no plan.
    pub python: Option<Release>,
    /// Why that one, and where it comes from.
    pub python_reason: String,
    /// The day whose releases are taken where the project pins none.
    pub date: String,
    /// Where that day comes from.
    pub date_reason: String,
    /// What is built from source, which runs its setup.py.
    pub builds: Vec<Remark>,
    /// The most that compiling CUDA code should take, in minutes.
    pub minutes: u64,
    /// The removed names that the environment puts back, each with a line that uses it.
    pub bridges: Vec<Remark>,
    /// The releases that are not those of the project's authors.
    pub differences: Vec<Remark>,
    /// What the project mentions and is not installed.
    pub left_out: Vec<Remark>,
    /// The modules that were imported as the proof.
    pub imported: Vec<String>,
    /// A command to start with, in the project's folder.
    pub next: Option<String>,
    /// The packages that the project names itself. The rest come along with them.
    #[serde(skip)]
    pub asked_for: Vec<String>,
    /// The notes that no longer hold once it is applied.
    #[serde(skip)]
    forecasts: Vec<String>,
}

/// A line about one package or name.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Remark {
    /// What it is about.
    pub name: String,
    /// The file and the line that it comes from.
    pub place: String,
    /// What there is to say.
    pub text: String,
}

impl Remark {
    fn new(name: impl ToString, place: impl ToString, text: impl ToString) -> Self {
        Self {
            name: name.to_string(),
            place: place.to_string(),
            text: text.to_string(),
        }
    }
}

/// A setup that has not been applied.
pub struct SetupPlan<'a> {
    /// What would be done.
    pub answer: ProjectSetup,
    work: Option<Work<'a>>,
}

/// All that a plan has decided.
struct Work<'a> {
    needs: Needs,
    parts: Parts,
    chosen: Chosen,
    date: Timestamp,
    ignored: Vec<String>,
    environment: PathBuf,
    machines: &'a [Machine],
    /// They name no environment, so that the settings of whichever is active do not count.
    options: Options,
}

/// Chooses a Python, and a release of each package that the project needs.
pub fn plan_setup<'a>(
    machines: &'a [Machine],
    options: &Options,
    request: &SetupRequest,
) -> Result<SetupPlan<'a>> {
    JudgedGpu::all_known(machines)?;
    let want = Want::new(options, machines, None);
    let needs = Needs::read(&request.folder, &want)?;
    let environment = match &options.env {
        Some(path) => crate::files::without_dots(&std::path::absolute(path).about(path.display())?),
        None => needs.root.join(".venv"),
    };
    let options = Options {
        env: None,
        platform: Some(want.platform),
        ..options.clone()
    };
    let (date, date_reason) = match &request.date {
        Some(text) => (end_of_day(text)?, "as --date says"),
        None => needs.date(),
    };
    let mut answer = ProjectSetup {
        repair: Repair::at(&environment, machines),
        python: None,
        python_reason: String::new(),
        date: date.strftime("%Y-%m-%d").to_string(),
        date_reason: date_reason.to_owned(),
        builds: Vec::new(),
        minutes: 0,
        bridges: Vec::new(),
        differences: Vec::new(),
        left_out: Vec::new(),
        imported: Vec::new(),
        next: None,
        asked_for: Vec::new(),
        forecasts: Vec::new(),
    };
    let refuse = |mut answer: ProjectSetup, obstacles: Vec<String>| {
        answer.repair.obstacles.extend(obstacles);
        answer.repair.verdict = Some(Verdict::Fails);
        Ok(SetupPlan { answer, work: None })
    };
    if needs.packages.is_empty() && needs.sources.is_empty() && needs.code.files.is_empty() {
        let error = Error::new(format!(
            "{}: it has no Python code, and names no package",
            request.folder.display()
        ));
        return Err(error.with_hint("name the folder of a cloned repository"));
    }
    let earlier = State::read(&environment, &needs.root)?;
    if earlier.is_none() && !State::is_free(&environment) {
        let shown = environment.display().to_string();
        let command = format!("kernelfit fix --env {}", quote(&shown));
        answer
            .repair
            .steps
            .push(Fix::new(Action::Advice, "Mend that environment", command));
        answer.repair.steps.push(Fix::new(
            Action::Advice,
            "Or name a new one with --env",
            None,
        ));
        return refuse(
            answer,
            vec![format!(
                "{shown} is there already, and `setup` has not made it for this project."
            )],
        );
    }

    let ignored: Vec<_> = request.ignore.iter().map(|name| normalise(name)).collect();
    let mut parts = Parts::gather(&needs, date, &ignored, &want, &options)?;
    let index = roots::index_for(&mut parts, &options, &mut answer.repair.notes)?;
    let mut chooser = Chooser::new(&needs, date, machines, &index)?;
    // An environment keeps the Python that it was made with, if that serves.
    chooser.preferred = earlier.as_ref().map(|state| state.python);
    let chosen = match chooser.choose_for(&mut parts)? {
        Ok(chosen) => chosen,
        Err(reasons) => return refuse(answer, reasons),
    };
    if let Some(state) = earlier.filter(|state| state.python != chosen.python) {
        let reason = format!(
            "{} has Python {}, and the plan needs {}. Delete that folder, or name a new one with --env.",
            environment.display(),
            state.python,
            chosen.python
        );
        return refuse(answer, vec![reason]);
    }
    let work = Work {
        needs,
        parts,
        chosen,
        date,
        ignored,
        environment,
        machines,
        options: options.clone(),
    };
    work.describe(&mut answer, &index);
    Ok(SetupPlan {
        answer,
        work: Some(work),
    })
}

fn end_of_day(text: &str) -> Result<Timestamp> {
    let next_day = text
        .parse::<jiff::civil::Date>()
        .ok()
        .and_then(|_| cutoff::parse(text).ok()?);
    let end = next_day.and_then(|time| Timestamp::from_second(time.as_second() - 1).ok());
    end.ok_or_else(|| Error::new(format!("--date {text}: not a day such as 2021-06-30")))
}

impl SetupPlan<'_> {
    /// Whether there is a way at all.
    pub fn has_work(&self) -> bool {
        self.work.is_some()
    }

    /// Makes the environment, and proves it. After an error, a second run goes on from there.
    pub fn apply(mut self) -> Result<ProjectSetup> {
        if let Some(work) = &mut self.work {
            if work.options.platform != Some(Platform::host()) {
                return Err(
                    Error::new("an environment for another platform cannot be made here")
                        .with_hint("--dry-run shows its plan"),
                );
            }
            work.run(&mut self.answer)?;
        }
        Ok(self.answer)
    }
}

impl ProjectSetup {
    fn forecast(&mut self, note: String) {
        if !self.forecasts.contains(&note) {
            self.forecasts.push(note.clone());
            self.repair.notes.push(note);
        }
    }

    /// Whether it is proved, or as a plan, whether nothing is known to be left.
    pub fn is_sound(&self) -> bool {
        self.repair.obstacles.is_empty()
    }
}
