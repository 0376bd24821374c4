//! Sets the solver up for a request, with the gentlest limits under which it finds a set.
//!
//! At first every bound holds and every extension stays alive. Then the project's own bounds may be edited, then
//! those of extras that may never have been asked for may break, and last the extensions.

use std::collections::HashSet;

use super::demands::Demands;
use super::releases::Releases;
use super::solver::Solver;
use super::{NoPlan, Outcome, Pool, Request, steps};
use crate::Verdict;
use crate::catalog::dependencies::only_compiles;
use crate::catalog::family::Family;
use crate::model::installation::TargetKind;
use crate::model::known::{self, normalise};
use crate::model::package::{Package, Provenance};
use crate::model::requirement::{self, Requirement, TOOLKIT_METAPACKAGE};
use crate::rules::installation::Judge;
use crate::words::list;

/// What one attempt has to respect, beyond what every plan does.
#[derive(Clone, Copy)]
struct Limits<'a> {
    bounds: &'a [Requirement],
    /// Installed packages with extras whose bounds have to hold, as `user[gpu]`.
    extras: &'a [Requirement],
    /// Extensions, each with the host that has to stay within its minor release.
    extensions: &'a [(&'a Package, &'a Package)],
    /// Whether a family's build has to have machine code for every GPU.
    is_native: bool,
    /// Whether releases that are reported to crash on a GPU are ruled out.
    avoids_troubles: bool,
    /// Whether the bounds of the packages that are ignored hold.
    heeds_the_ignored: bool,
}

pub(super) fn gentlest(
    request: &Request,
    releases: &dyn Releases,
    judge: &Judge,
    demands: &Demands,
) -> Outcome {
    let extras = extras_in_use(request);
    let extensions = unpinned_extensions(judge);
    let mut limits = Limits {
        bounds: &request.project.bounds,
        extras: &extras,
        extensions: &extensions,
        is_native: false,
        avoids_troubles: true,
        heeds_the_ignored: true,
    };
    let attempt = |limits| attempt(request, releases, demands, limits);
    let is_stuck =
        |outcome: &Outcome| matches!(outcome, Err(NoPlan::Conflict(_) | NoPlan::Refused(..)));
    let mut outcome = attempt(limits);
    if is_stuck(&outcome) && !limits.bounds.is_empty() {
        limits.bounds = &[];
        outcome = attempt(limits);
    }
    if is_stuck(&outcome) && !limits.extras.is_empty() {
        limits.extras = &[];
        outcome = attempt(limits);
    }
    if is_stuck(&outcome) && !limits.extensions.is_empty() {
        limits.extensions = &[];
        outcome = attempt(limits);
    }
    if is_stuck(&outcome) && !request.base.ignored.is_empty() && request.era.is_none() {
        limits.heeds_the_ignored = false;
        outcome = attempt(limits);
    }
    // A release that was asked for is given with its note. Nothing else leads to one that is known to crash.
    if is_stuck(&outcome)
        && request.era.is_none()
        && request
            .wanted
            .iter()
            .any(|root| !requirement::bounds(root).is_empty())
    {
        limits.avoids_troubles = false;
        outcome = attempt(limits);
    }
    let mut plan = outcome?;

    // Machine code beats JIT, whatever the version.
    if plan.verdict == Verdict::RunsJit && plan.puts().any(|put| Family::of(&put.name).is_some()) {
        limits.is_native = true;
        plan = attempt(limits).unwrap_or(plan);
    }
    if limits.extras.len() < extras.len() {
        plan.notes.push(format!(
            "No plan keeps all that {} asks for. That matters only if you use that extra.",
            list(&extras, "or")
        ));
    }
    for (package, host) in extensions {
        let new = |old: &Package| plan.puts().find(|put| put.name == normalise(&old.name));
        let leaves_its_minor = new(host).is_some_and(|put| {
            Some(put.offer.version.release().get(..2))
                != host.release().as_ref().map(|old| old.release().get(..2))
        });
        if leaves_its_minor && new(package).is_none() {
            let reason = format!(
                "{} is compiled against {}, and has to be built again, which `fix --build` does.",
                package.title(),
                host.title()
            );
            plan.casualties.push((package.name.clone(), reason));
        }
    }
    Ok(plan)
}

fn attempt(
    request: &Request,
    releases: &dyn Releases,
    demands: &Demands,
    limits: Limits,
) -> Outcome {
    let base = &request.base;
    let is_installed = !base.packages.is_empty() || base.kind == TargetKind::Environment;
    let mut pool = Pool::new(releases, request.want(), is_installed.then_some(base));
    pool.withheld.clone_from(&request.project.withheld);
    let mut roots = demands.roots()?;
    for root in &request.wanted {
        pool.open(root.name.as_ref());
        roots.push(root.clone());
    }
    for package in base
        .packages
        .iter()
        .filter(|own| own.parsed_version().is_some())
    {
        let name = normalise(&package.name);
        // pip must not replace what conda has installed.
        if request.keeps(package)
            || base.ignored.contains(&name)
            || base.installer_of(package).is_conda()
        {
            pool.kept.insert(name.clone());
        }
        if pool.kept.contains(&name) || !is_only_a_dependency(package, request) {
            roots.extend(requirement::parse(&name).ok());
        }
    }
    roots.extend_from_slice(limits.extras);
    for name in &demands.reinstalls {
        if !pool.kept.contains(name) {
            pool.judge_as_published(name)?;
        }
    }

    let mut solver = Solver::new(pool, request.goal, roots, &request.machines);
    solver.constraints = [&request.project.constraints, limits.bounds].concat();
    solver.overridden.clone_from(&request.project.overridden);
    solver
        .editable_bounds
        .clone_from(&request.project.own_bounds);
    solver.near.clone_from(&request.near);
    solver.fits = request.fits.clone();
    if request.era.is_some() {
        solver.era.clone_from(&request.era);
        solver.ignored.clone_from(&base.ignored);
        solver.reads_all_roots = false;
    }
    if !limits.heeds_the_ignored {
        for package in base
            .packages
            .iter()
            .filter(|own| base.ignored.contains(&normalise(&own.name)))
        {
            let pairs = package
                .requires
                .iter()
                .map(|need| (normalise(&package.name), normalise(need.name())));
            solver.editable_bounds.extend(pairs);
        }
    }
    solver.avoids_troubles = limits.avoids_troubles;
    solver.is_native = limits.is_native;
    demands.impose_on(&solver)?;
    for (package, host) in limits.extensions {
        if let (Some(version), Some(release)) = (package.parsed_version(), host.release()) {
            let minor = release.release().get(1).unwrap_or(&0);
            let need = format!("{}=={}.{minor}.*", host.name, release.release()[0]);
            solver.require(
                &normalise(&package.name),
                &version,
                requirement::parse(&need)?,
            );
        }
    }
    let outcome = solver
        .solve()
        .and_then(|solution| steps::plan(request, &solver, solution, demands));
    match (outcome, solver.pool.refusals()) {
        (Err(NoPlan::Conflict(reason)), refusals) if !refusals.is_empty() => {
            Err(NoPlan::Refused(reason, refusals))
        }
        (outcome, _) => outcome,
    }
}

/// NVIDIA's libraries came with the packages that require them, and go with them: those of two CUDA releases would
/// overwrite each other.
pub(super) fn is_only_a_dependency(package: &Package, request: &Request) -> bool {
    let name = normalise(&package.name);
    let holds_libraries =
        package.native || known::vendor_of_wheel(&name).is_some() || name.contains("-cu1");
    let is_nvidia_s = name.starts_with("nvidia-") && holds_libraries || name == TOOLKIT_METAPACKAGE;
    let is_from_an_index = matches!(
        package.provenance,
        Provenance::Index | Provenance::Archive { .. }
    );
    is_nvidia_s
        && is_from_an_index
        && !only_compiles(&name)
        && !request.project.direct.contains(&name)
        && !request.base.pins_on(&name).is_empty()
}

/// Requirements such as `user[gpu]`, for the installed extras. A project says which it asks for. Elsewhere an extra
/// counts if all of it is installed and it bounds a package with GPU code.
fn extras_in_use(request: &Request) -> Vec<Requirement> {
    let base = &request.base;
    let with_gpu_code = base.packages.iter().filter(|own| !own.libraries.is_empty());
    let with_gpu_code: HashSet<_> = with_gpu_code.map(|own| normalise(&own.name)).collect();
    let bounds_gpu_code = |need: &Requirement| {
        with_gpu_code.contains(need.name.as_ref()) && !requirement::bounds(need).is_empty()
    };
    let mut roots = Vec::new();
    for package in &base.packages {
        let name = normalise(&package.name);
        let mut optional = package.requires.iter().filter(|need| need.is_optional());
        let is_in_question = match &request.project.extras {
            Some(asked) => asked.iter().any(|(own, _)| *own == name),
            // The extras of NVIDIA's toolkit came with the package that asks for them, and go with it.
            None if is_only_a_dependency(package, request) => false,
            None => optional.any(|need| with_gpu_code.contains(&normalise(need.name()))),
        };
        if !is_in_question {
            continue;
        }
        for (extra, needs) in base.met_extras(package) {
            let counts = match &request.project.extras {
                Some(asked) => asked.contains(&(name.clone(), extra.to_string())),
                None => needs.iter().any(bounds_gpu_code),
            };
            if counts {
                roots.extend(requirement::parse(&format!("{name}[{extra}]")).ok());
            }
        }
    }
    roots
}

/// The extensions that are compiled against their host's minor release and do not say so, each with that host.
fn unpinned_extensions<'a>(judge: &Judge<'a>) -> Vec<(&'a Package, &'a Package)> {
    let base = judge.installation;
    let mut unpinned = Vec::new();
    for &place in &judge.reported {
        let package = &base.packages[place];
        let host = package
            .loading
            .as_ref()
            .and_then(|loading| loading.host.as_ref());
        let Some(host) = host.and_then(|name| base.named(name)) else {
            continue;
        };
        let is_linked =
            known::package(&package.name).is_none() && judge.subjects[place].builds.len() == 1;
        let pins_it = package
            .dependency_on(&host.name)
            .is_some_and(|need| requirement::is_pinned(&need.bounds()));
        if is_linked && judge.load_verdict(place).runs() && !pins_it {
            unpinned.push((package, host));
        }
    }
    unpinned
}
