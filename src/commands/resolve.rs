//! `resolve`: the newest published build that runs on the given machines.

mod any;
mod catalogued;
mod fresh;
mod listed;
mod prebuilt;
#[cfg(test)]
mod tests;

use crate::catalog::family::{FAMILIES, Family};
use crate::choose::Chooser;
use crate::error::{ErrorKind, Result};
use crate::model::installation::Installation;
use crate::model::{known, requirement};
use crate::report::action::Action;
use crate::sources::env::Environment;
use crate::sources::open::Sources;
use crate::{Machine, Options, Resolution, ResolveRequest, Severity};

/// Finds the newest matching set of `packages` that runs on every GPU of `machines`.
///
/// `packages` are requirements, such as `torch<2` or `jax[cuda12]`, or the paths of files that list them: a
/// requirements file, a `pyproject.toml` or a project's folder. With none, the first package of the catalog is meant.
pub fn resolve(
    packages: &[impl AsRef<str>],
    machines: &[Machine],
    options: &Options,
    request: &ResolveRequest,
) -> Result<Resolution> {
    let listed::Asked {
        roots,
        options,
        constraints,
        overridden,
        unread,
    } = listed::read(packages, machines, options)?;
    let options = &options;
    crate::JudgedGpu::all_known(machines)?;
    let sources = Sources::new(options, machines);
    let (mut destination, expander) = (Installation::of(Vec::new()), sources.expander()?);
    sources.set_destination(&mut destination, sources.environment()?);

    // The catalog knows every build of a family, conda's and the community's too, and needs no index.
    let first = roots
        .first()
        .map_or(FAMILIES.first(), |root| Family::of(root.name.as_ref()));
    let is_member = |family: &Family, root: &requirement::Requirement| {
        Family::of(root.name.as_ref()).is_some_and(|own| own.lead() == family.lead())
    };
    let is_plain = constraints.is_empty() && unread.is_empty();
    let Some(family) =
        first.filter(|family| is_plain && roots.iter().all(|root| is_member(family, root)))
    else {
        let installed = sources
            .environment()?
            .map(Environment::installed)
            .unwrap_or_default();
        let question = any::Question {
            machines,
            options,
            destination: &destination,
            format: request.format,
            installed: installed.into_iter().map(|(package, _)| package).collect(),
            constraints,
            overridden,
            unread,
        };
        if cfg!(target_family = "wasm") {
            return question.answer_from_the_catalog(&roots);
        }
        return match question.answer(&roots) {
            Err(error) if error.kind() == ErrorKind::Offline && request.format.is_none() => {
                question.answer_from_the_catalog(&roots).or(Err(error))
            }
            answer => answer,
        };
    };
    let wanted = roots
        .iter()
        .map(|root| {
            (
                known::canonical(root.name.as_ref()),
                requirement::bounds(root),
            )
        })
        .collect();
    let read = |need: &requirement::Requirement| expander.read_dependency(need);
    let mut chooser = Chooser::new(family, wanted, &destination, machines, &read)?;
    if let Some(format) = request.format {
        chooser.insist_on(format);
    }
    chooser
        .notes
        .extend(fresh::add_newer_release(&mut chooser.search, &expander));
    chooser.search.check_bounds()?;
    let mut resolution = chooser.resolution(request.all);
    if let Some(Action::Install(packages)) = resolution.choice.as_ref().map(|choice| &choice.action)
    {
        let installation = Installation {
            named: 1,
            ..Installation::of(packages.to_vec())
        };
        resolution
            .notes
            .extend(notes_of_check(&installation, machines));
    }
    Ok(resolution)
}

/// What `check` would note about an installation that runs.
fn notes_of_check(installation: &Installation, machines: &[Machine]) -> Vec<String> {
    let targets: Vec<_> = machines.iter().map(Machine::as_target).collect();
    let report = crate::fixes::advise(std::slice::from_ref(installation), &targets);
    let mut notes = Vec::new();
    for finding in report
        .findings
        .into_iter()
        .filter(|finding| finding.severity != Severity::Error)
    {
        if !notes.contains(&finding.message) && !installation.notes.contains(&finding.message) {
            notes.push(finding.message);
        }
    }
    notes
}
