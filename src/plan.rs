//! The one planner. Every command that advises a change gets it from here, and `fix` runs the same plan.
//!
//! ```text
//! Request + Releases → Result<Plan, NoPlan>
//! ```
//!
//! A [`Request`] says what is installed, what is wanted, what must stay, and which machines it has to run on.
//! [`Releases`] are what there is to choose from: the catalog, or an index. A [`Plan`] is a list of steps, with the
//! installation that they lead to and the rules' verdict on it. Nothing here does I/O.
//!
//! `demands` turns what is wrong into constraints, `solver` finds a set that meets them and runs, and `steps` lists
//! what has to change for it. `print` turns a plan into a command. Where there is no plan, `ways` says what another
//! Python, driver or source would gain. `advice` puts all of that into a report.

pub(crate) mod advice;
mod blockers;
pub(crate) mod catalog;
mod conda;
pub(crate) mod demands;
mod limits;
mod pool;
pub(crate) mod print;
pub(crate) mod releases;
mod request;
pub(crate) mod solver;
mod steps;
pub(crate) mod survey;
#[cfg(test)]
mod tests;
pub(crate) mod ways;

use std::fmt;

use self::demands::Demands;
pub(crate) use self::pool::Pool;
use self::releases::{Refusal, Releases};
pub(crate) use self::request::{Era, Goal, ProjectLimits, Request};
pub(crate) use self::steps::{Put, Step};
use crate::error::Error;
use crate::model::installation::Installation;
use crate::report::command::Install;
use crate::rules::installation::Judge;
use crate::{Barrier, TargetKind, Verdict};

#[derive(Clone)]
pub(crate) struct Plan {
    pub steps: Vec<Step>,
    /// What they lead to. Ordinary packages that are new are left out.
    pub after: Installation,
    /// The rules' verdict on `after`.
    pub verdict: Verdict,
    /// Why each package that matters is not newer.
    pub held_back: Vec<(Barrier, String)>,
    /// Packages that will not work afterwards, each with the reason.
    pub casualties: Vec<(String, String)>,
    /// The packages that get a hook, which loads their libraries for them.
    pub hooks: Vec<String>,
    /// Whether something is left that no installer can do.
    pub needs_the_user: bool,
    pub notes: Vec<String>,
    pub is_from_the_catalog: bool,
    /// The index options without which an installer would not find the wheels.
    indexes: Install,
}

/// Why there is no plan.
pub(crate) enum NoPlan {
    /// The constraints that collide, in words.
    Conflict(String),
    /// The same, where packages in the way may not be replaced.
    Refused(String, Vec<Refusal>),
    /// What is wanted holds no GPU code, or this package of it comes as source alone.
    NoGpuCode(Option<String>),
    /// The releases could not be read.
    Failed(Error),
}

pub(crate) type Outcome = Result<Plan, NoPlan>;

/// The planner, bound to the releases that it may choose from.
pub(crate) type Planner<'a> = dyn Fn(&Request) -> Outcome + 'a;

/// The gentlest changes after which all that is installed or wanted runs on all the machines.
pub(crate) fn plan(request: &Request, releases: &dyn Releases) -> Outcome {
    let outcome = for_all(request, releases);
    if matches!(outcome, Err(NoPlan::Conflict(_) | NoPlan::Refused(..)))
        && request.may_leave_some
        && request.base.kind == TargetKind::Environment
        && let Some(plan) = blockers::plan_around(request, releases)
    {
        return Ok(plan);
    }
    outcome
}

/// A plan that leaves no package behind.
fn for_all(request: &Request, releases: &dyn Releases) -> Outcome {
    let judge = Judge::new(&request.base);
    let demands = Demands::of(&judge, &request.machines);
    if request.may_use_conda
        && let Some(plan) = conda::plan(request, &judge, &demands)
    {
        return Ok(plan);
    }
    limits::gentlest(request, releases, &judge, &demands)
}

impl Plan {
    pub fn judge_again(&mut self, request: &Request) {
        self.verdict = Judge::new(&self.after).verdict(&request.targets());
    }

    /// The rules judge what the steps lead to. Nothing else sets a plan's verdict.
    fn judged(steps: Vec<Step>, after: Installation, request: &Request) -> Self {
        Self {
            verdict: Judge::new(&after).verdict(&request.targets()),
            steps,
            after,
            held_back: Vec::new(),
            casualties: Vec::new(),
            hooks: Vec::new(),
            needs_the_user: false,
            notes: Vec::new(),
            is_from_the_catalog: true,
            indexes: Install::default(),
        }
    }
}

impl From<Error> for NoPlan {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl fmt::Display for NoPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict(reason) | Self::Refused(reason, _) => f.write_str(reason),
            Self::NoGpuCode(None) => f.write_str("No package of this set holds GPU code"),
            Self::NoGpuCode(Some(name)) => write!(
                f,
                "{name} comes as source alone. `kernelfit build {name}` compiles it for this GPU"
            ),
            Self::Failed(error) => error.fmt(f),
        }
    }
}
