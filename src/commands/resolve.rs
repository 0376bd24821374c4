//! `resolve`: the newest published set that runs on the given machines, and what stops anything newer.
//!
//! The planner chooses. For a family alone the catalog has every build, and for other packages the index is asked.

mod any;
mod family;
mod listed;
#[cfg(test)]
mod tests;

use crate::catalog::family::FAMILIES;
use crate::error::Result;
use crate::model::installation::{Installation, Installer};
use crate::model::{known, requirement};
use crate::plan::Request;
use crate::report::findings::driver;
use crate::report::{SCHEMA, assemble};
use crate::sources::open::Sources;
use crate::words::list;
use crate::{InstallFormat, JudgedGpu, Machine, Options, Resolution, ResolveRequest, Severity};

/// Finds the newest matching set of `packages` that runs on every GPU of `machines`.
///
/// `packages` are requirements, such as `torch<2` or `jax[cuda12]`, or the paths of files that list them: a
/// requirements file, a `pyproject.toml` or a project's folder. With none, the first package of the catalog is meant.
pub fn resolve(
    packages: &[impl AsRef<str>],
    machines: &[Machine],
    options: &Options,
    form: &ResolveRequest,
) -> Result<Resolution> {
    let asked = listed::read(packages, machines, options)?;
    let gpus = JudgedGpu::all_known(machines)?;
    let sources = Sources::new(&asked.options, machines);
    let mut destination = Installation::of(Vec::new());
    sources.set_destination(&mut destination, sources.environment()?);
    destination.installer = match form.format {
        None => destination.installer,
        Some(InstallFormat::Uv) => Installer::Uv,
        Some(InstallFormat::Conda) if destination.installer.is_conda() => destination.installer,
        Some(InstallFormat::Conda) => Installer::Conda,
        Some(_) => Installer::Pip,
    };
    let mut request = Request::to_install(asked.roots, &destination, machines);
    request.project.constraints = asked.constraints;
    request.project.overridden = asked.overridden;
    request.base.unread = asked.unread;
    for root in &mut request.wanted {
        // conda's name for a family's lead means the same package.
        if let Some(family) = FAMILIES
            .iter()
            .find(|family| family.lead() == known::canonical(root.name.as_ref()))
        {
            root.name = requirement::parse(family.lead())?.name;
        }
    }
    if request.wanted.is_empty() {
        request = request.with_lead(&FAMILIES[0]);
    }

    let want = request.want();
    let mut resolution = Resolution {
        schema: SCHEMA,
        choice: None,
        python: want.python,
        platform: want.platform,
        glibc: want.glibc,
        environment: destination.interpreter.root,
        limits: Vec::new(),
        elsewhere: Vec::new(),
        by_retargeting: None,
        from_source: None,
        notes: assumptions(&gpus, machines),
        builds: None,
        gpus,
    };
    match request
        .family()
        .filter(|_| request.project.constraints.is_empty())
    {
        Some(family) => family::answer(
            &request.with_lead(family),
            family,
            form,
            &sources,
            &mut resolution,
        )?,
        None => any::answer(&request, form, &sources, &mut resolution)?,
    }
    Ok(resolution)
}

/// What the answer takes for granted about the machines.
fn assumptions(gpus: &[JudgedGpu], machines: &[Machine]) -> Vec<String> {
    let mut notes = Vec::new();
    for gpu in gpus {
        if let [others @ .., usual] = &gpu.cc[..]
            && !others.is_empty()
        {
            notes.push(format!(
                "The {} was sold with different chips. This answer is for the usual one, of compute capability \
                 {usual}, and not for {}. To tell them apart, run `kernelfit gpus` or `lspci | grep -i nvidia` on \
                 that machine.",
                gpu.name,
                list(others, "or")
            ));
        }
    }
    for machine in machines {
        // A driver that serves no build at all has to be replaced whatever is installed.
        if let Some(trouble) = machine
            .gpus
            .iter()
            .find_map(|gpu| driver::trouble(machine, gpu))
        {
            notes.push(format!(
                "{} {}. The answer assumes the newest driver for it.",
                trouble.message, trouble.fixes[0].summary
            ));
        }
    }
    notes.dedup();
    notes
}

/// The plan's own notes, and what `check` would note about its result.
fn notes_on(plan: &crate::plan::Plan, request: &Request) -> Vec<String> {
    let mut notes = plan.notes.clone();
    if !plan.after.unread.is_empty() {
        let names = list(&plan.after.unread, "and");
        notes.push(format!(
            "There may be GPU code in what was not read: {names}."
        ));
    }
    let mut after = plan.after.clone();
    // A declared build brings its own run-time compiler, whose version is not known.
    if plan
        .lead_build()
        .is_some_and(|build| build.channel != crate::Channel::Default)
        && !plan.is_from_the_catalog
    {
        after
            .packages
            .retain(|package| !crate::catalog::dependencies::only_compiles(&package.name));
    }
    for finding in assemble::judge(&[after], &request.targets()).findings {
        if finding.severity != Severity::Error && !notes.contains(&finding.message) {
            notes.push(finding.message);
        }
    }
    notes
}
