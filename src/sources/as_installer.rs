//! What an installer would make of a list of requirements.

use super::index::Index;
use super::open::Listed;
use super::releases::{IndexReleases, Publisher, Sdists};
use crate::Options;
use crate::catalog::family::Family;
use crate::error::{ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::requirement::{Requirement, title};
use crate::model::wheel_tags::Want;
use crate::plan::solver::Solver;
use crate::plan::{Goal, NoPlan, Pool};

/// The inner error is a note on why the catalog has to answer instead. It may be empty.
pub(crate) fn installation(
    list: &Listed,
    options: &Options,
    want: &Want,
) -> Result<Result<Installation, String>> {
    // The catalog knows a family's builds and all that they need.
    let is_catalogued = |root: &Requirement| Family::of(root.name.as_ref()).is_some();
    if options.no_deps || list.roots.iter().all(is_catalogued) {
        return Ok(Err(String::new()));
    }
    let mut index = Index::new(options)?;
    let variants = index.drop_unreachable();
    let mut releases = IndexReleases::new(&index, &[], &[list.roots, list.constraints].concat());
    releases.publisher = Publisher::Named(variants);
    releases.sdists = Sdists::AsAnyOther;
    let pool = Pool::new(&releases, want.clone(), None);
    let mut solver = Solver::new(pool, Goal::AsInstaller, list.roots.to_vec(), &[]);
    solver.constraints = list.constraints.to_vec();
    solver.overridden = list.overridden.clone();
    solver.reads_all_roots = list.are_named || options.measure;

    let is_listed = |root: &Requirement| {
        solver
            .pool
            .offers(root.name.as_ref())
            .is_ok_and(|offers| !offers.is_empty())
    };
    let solution = match solver.solve() {
        Ok(solution) => solution,
        Err(NoPlan::Failed(error)) if error.kind() != ErrorKind::Offline => {
            return Ok(Err(format!(
                "Dependencies were not solved, so each package was chosen by itself: {error}."
            )));
        }
        Err(NoPlan::Conflict(reason))
            if list.roots.len() > 1 && list.roots.iter().all(is_listed) =>
        {
            return Ok(Err(format!(
                "No installer would find a set ({reason}), so each package was chosen by itself."
            )));
        }
        Err(_) => return Ok(Err(String::new())),
    };
    let mut installation = solution.installation;
    if !list.are_named {
        installation.named = 0;
    }
    installation.name = list.roots.iter().map(title).collect::<Vec<_>>().join(" ");
    Ok(Ok(installation))
}
