//! Another release of any package, from the catalog alone. It holds the releases at which support changes.

use pep440_rs::{Version, VersionSpecifiers};

use crate::Machine;
use crate::catalog::dependencies::{Dependencies, nothing_else};
use crate::catalog::lookup::{Indexes, find, measured_releases};
use crate::model::installation::Installation;
use crate::model::requirement::{self, Requirement};
use crate::model::wheel_tags::Want;
use crate::rules::installation::Judge;

/// The newest measured release within `bounds` that runs, as it would be installed.
pub(crate) fn newest_that_runs(
    name: &str,
    bounds: &VersionSpecifiers,
    destination: &Installation,
    machines: &[Machine],
) -> Option<(&'static Version, Installation)> {
    let want = Want::of(&destination.interpreter, machines);
    let targets: Vec<_> = machines.iter().map(Machine::as_target).collect();
    let read = |need: &Requirement| match find(
        need.name.as_ref(),
        &requirement::bounds(need),
        &want,
        &Indexes::DEFAULT,
    ) {
        Some(package) => Ok(package),
        None => nothing_else(need),
    };
    for (version, package) in measured_releases(name, &want) {
        if !bounds.contains(version) {
            continue;
        }
        let mut installation = Installation {
            named: 1,
            packages: vec![package],
            ..destination.clone()
        };
        Dependencies {
            want: &want,
            pins: &[],
            read: &read,
        }
        .add_to(&mut installation, Vec::new());
        if Judge::new(&installation).verdict(&targets).runs() {
            return Some((version, installation));
        }
    }
    None
}
