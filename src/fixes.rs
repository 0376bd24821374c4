//! The one pass that turns causes into fixes. It does no I/O.
//!
//! `propose` and `published` name actions. `predict` applies each on paper and has the result judged. One
//! that does not help is dropped, and one that would break another package is dropped or flagged. The rest go
//! by effort.

pub(crate) mod loading;
pub(crate) mod measured;
mod predict;
mod propose;
mod published;

use std::collections::HashMap;

pub(crate) use self::published::{for_name, without_a_pick};
use crate::catalog::family::Family;
use crate::model::installation::Installation;
use crate::model::package::Package;
use crate::report::action::{Action, Cause, CodeObstacle, Fault};
use crate::report::assemble;
use crate::rules::installation::Judge;
use crate::{Fix, Machine, Report};

/// The report on these installations, with its fixes.
pub(crate) fn advise(installations: &[Installation], machines: &[Machine]) -> Report {
    let judges: Vec<_> = installations.iter().map(Judge::new).collect();
    let mut report = assemble::draft(&judges, machines);
    // GPUs of one kind share their causes, and all causes in a family share its other builds.
    let mut by_cause: HashMap<Cause, Vec<Fix>> = HashMap::new();
    let mut by_family: HashMap<(usize, &str), published::Offer> = HashMap::new();
    for finding in &mut report.findings {
        let Some(cause) = &finding.cause else {
            continue;
        };
        let judge = &judges[cause.target];
        let own = by_cause
            .entry(cause.clone())
            .or_insert_with(|| propose::for_cause(judge, cause, machines));
        let mut fixes = own.clone();
        if another_build_helps(&cause.fault)
            && let Some(family) = Family::of(&judge.subjects[cause.package].package.name)
        {
            let offer = by_family
                .entry((cause.target, family.lead()))
                .or_insert_with(|| published::for_installation(judge, family, machines));
            // Nobody should build for hours what can be installed.
            if offer.keeps_the_release {
                fixes.retain(|fix| !matches!(fix.action, Action::Build));
            }
            let mut offered = offer.fixes.clone();
            offered.retain(|fix| {
                fix.command.is_none() || fixes.iter().all(|own| own.command != fix.command)
            });
            fixes.splice(0..0, offered);
        }
        finding.fixes.splice(0..0, fixes);
        rank(&mut finding.fixes);
    }
    report.tidy();
    report
}

/// The same for one package, without the libraries that it loads.
pub(crate) fn advise_alone(package: Package, machines: &[Machine]) -> Report {
    advise(&[Installation::of(vec![package])], machines)
}

fn another_build_helps(fault: &Fault) -> bool {
    !matches!(
        fault,
        Fault::Damaged
            | Fault::Load(_)
            | Fault::Code {
                obstacle: CodeObstacle::Setting(_),
                ..
            }
    )
}

/// What breaks nothing comes first, and then what takes the least effort.
fn rank(fixes: &mut [Fix]) {
    fixes.sort_by_key(|fix| (!fix.breaks.is_empty(), fix.action.effort()));
}
