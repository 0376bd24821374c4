//! Which packages of an installation get a verdict, and which only a note.

use std::collections::{HashMap, HashSet};

use super::blame::Blame;
use super::loading::{Kind, Obstacle, Weight};
use super::loads::is_library_package;
use super::package::{CodeKind, Subject};
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;

/// What a package is to its installation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It gets a verdict.
    Reported,
    /// It serves one feature of another package, so its troubles are notes.
    Side,
    /// A CPU build of a GPU package, which others may want just so.
    CpuTwin,
    /// An ordinary package, a run-time compiler, or a library that counts through those that load it.
    Other,
}

/// One for each subject. The first `named` were asked for by name.
pub(crate) fn of_all(subjects: &[Subject], obstacles: &[Vec<Obstacle>], named: usize) -> Vec<Role> {
    let of_applications = needed_by_applications(subjects);
    let mut roles = Vec::new();
    for (place, subject) in subjects.iter().enumerate() {
        let package = subject.package;
        let known = known::package(&subject.package.name);
        let is_side = match known {
            Some(known) => known.serves.is_some(),
            None => of_applications.contains(&place) || subject.has_only_loose_images(),
        };
        let fails_for_certain = obstacles[place].iter().any(is_certain);
        // An application may ask for a release that never loads, and do without it.
        let is_damaged = !package.unreadable.is_empty() || obstacles[place].iter().any(is_damage);
        roles.push(if place >= named && is_library_package(package) {
            Role::Other
        } else if subject.is_cpu_twin() {
            twin_role(package, subjects)
        } else if overwritten_by_twin(package).is_some() {
            Role::Other
        } else if is_side && subject.has_verdict() && !is_damaged {
            Role::Side
        } else if subject.has_verdict() || fails_for_certain && !is_side {
            Role::Reported
        } else {
            Role::Other
        });
    }

    // Where nothing gets a verdict, the next best thing does.
    let is_user = |place: usize| !is_library_package(subjects[place].package);
    let fallbacks: [&dyn Fn(usize, Role) -> bool; 4] = [
        &|_, role| matches!(role, Role::Side | Role::CpuTwin),
        &|place, _| place < named,
        &|place, _| is_user(place) && subjects[place].code_kind() == CodeKind::NoImages,
        &|place, _| subjects[place].has_verdict(),
    ];
    for is_next_best in fallbacks {
        if roles.contains(&Role::Reported) {
            break;
        }
        for (place, role) in roles.iter_mut().enumerate() {
            if is_next_best(place, *role) {
                *role = Role::Reported;
            }
        }
    }
    roles
}

fn is_damage(obstacle: &Obstacle) -> bool {
    obstacle.weight == Weight::Fatal
        && matches!(
            obstacle.kind,
            Kind::Loader {
                blame: Blame::Damaged(_),
                ..
            }
        )
}

fn is_certain(obstacle: &Obstacle) -> bool {
    obstacle.weight == Weight::Fatal
        && match &obstacle.kind {
            Kind::Loader { blame, .. } => blame.is_certain(),
            Kind::Partner { .. } | Kind::OldCudnn { .. } => true,
            Kind::HostFails(_) => false,
        }
}

fn twin_role(package: &Package, subjects: &[Subject]) -> Role {
    let twins = known::package(&package.name).map_or(&[][..], |known| &known.gpu_twins);
    let mut installed = subjects
        .iter()
        .filter(|other| twins.contains(&known::canonical(&other.package.name)));
    match installed.next() {
        None => Role::CpuTwin,
        Some(twin) if overwritten_by_twin(twin.package).is_some() => Role::Reported,
        Some(_) => Role::Other,
    }
}

/// The CPU twin whose files have replaced this package's.
fn overwritten_by_twin(package: &Package) -> Option<&str> {
    let name = known::canonical(&package.name);
    let mut others = package.overwritten.iter().map(|file| file.by.as_str());
    others.find(|other| known::package(other).is_some_and(|known| known.gpu_twins.contains(&name)))
}

/// The places of all that an application such as vLLM requires, directly or not.
fn needed_by_applications(subjects: &[Subject]) -> HashSet<usize> {
    let is_application = |place: &usize| {
        known::package(&subjects[*place].package.name).is_some_and(|known| known.is_application)
    };
    let mut pending: Vec<_> = (0..subjects.len()).filter(is_application).collect();
    let mut needed = HashSet::new();
    if pending.is_empty() {
        return needed;
    }
    let places: HashMap<_, _> = subjects
        .iter()
        .enumerate()
        .map(|(place, own)| (known::normalise(&own.package.name), place))
        .collect();
    while let Some(next) = pending.pop() {
        let package = subjects[next].package;
        // An application's extras are the user's own choice. Those of its dependencies mostly are not.
        for need in package
            .requires
            .iter()
            .filter(|need| !need.is_optional() || !is_application(&next))
        {
            pending.extend(
                places
                    .get(&known::normalise(need.name()))
                    .filter(|place| needed.insert(**place)),
            );
        }
    }
    needed
}

/// The GPU package whose files this CPU twin has replaced.
pub(crate) fn overwritten_twin<'a>(
    installation: &'a Installation,
    package: &Package,
) -> Option<&'a Package> {
    installation
        .packages
        .iter()
        .find(|other| overwritten_by_twin(other) == Some(&package.name))
}
