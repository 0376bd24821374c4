//! What an installer would make of a list of requirements.

use pep508_rs::VersionOrUrl;

use super::{Goal, Pick, Sdists, Shelf, Solver, Source};
use crate::Options;
use crate::catalog::family::Family;
use crate::error::{ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::requirement::{Requirement, title};
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::Want;
use crate::sources::index::{Candidate, Index};
use crate::sources::open::Listed;
use crate::sources::remote::Link;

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
    let mut shelf = Shelf::new(&index, want.clone(), None);
    (shelf.variants, shelf.sdists, shelf.prefers_variants) =
        (Some(variants), Sdists::AsAnyOther, true);
    add_addresses(&mut shelf, list.roots.iter().chain(list.constraints));
    let mut solver = Solver::new(shelf, Goal::AsInstaller, list.roots.to_vec(), &[]);
    solver.constraints = list.constraints.to_vec();
    solver.overridden = list.overridden.clone();
    solver.reads_all_roots = list.are_named || options.measure;

    let is_listed = |root: &Requirement| {
        solver
            .shelf
            .offers(root.name.as_ref())
            .is_ok_and(|offers| !offers.is_empty())
    };
    let solution = match solver.solve() {
        Ok(Ok(solution)) => solution,
        Ok(Err(reason)) if list.roots.len() > 1 && list.roots.iter().all(is_listed) => {
            return Ok(Err(format!(
                "No installer would find a set ({reason}), so each package was chosen by itself."
            )));
        }
        Ok(Err(_)) => return Ok(Err(String::new())),
        Err(error) if error.kind() == ErrorKind::Offline => return Ok(Err(String::new())),
        Err(error) => {
            return Ok(Err(format!(
                "Dependencies were not solved, so each package was chosen by itself: {error}."
            )));
        }
    };
    let mut installation = solution.installation;
    let is_source =
        |pick: &Pick| matches!(pick.offer.source, Source::Sdist(_)) && solver.is_root(&pick.name);
    if list.are_named && solution.picks.iter().any(is_source) {
        return Ok(Err(String::new()));
    }
    if !list.are_named {
        installation.named = 0;
    }
    installation.name = list.roots.iter().map(title).collect::<Vec<_>>().join(" ");
    Ok(Ok(installation))
}

/// Makes each wheel that is named by its address the only release of its package.
pub(crate) fn add_addresses<'r>(
    shelf: &mut Shelf,
    requirements: impl Iterator<Item = &'r Requirement>,
) {
    for requirement in requirements {
        let Some(VersionOrUrl::Url(url)) = &requirement.version_or_url else {
            continue;
        };
        let link = Link::new(url.clone());
        if let Some(name) = WheelName::parse(&link.file_name()) {
            let file = Candidate {
                name,
                link,
                requires_python: None,
                yanked: false,
                has_metadata: false,
                uploaded: None,
            };
            shelf.addresses.insert(requirement.name.to_string(), file);
        }
    }
}
