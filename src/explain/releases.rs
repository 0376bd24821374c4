//! What to install. The text gives the packages and their releases, and the planner chooses from the catalog.

use super::case::Case;
use super::facts::{Fact, Place};
use crate::catalog::family::Family;
use crate::catalog::lookup::measured_releases;
use crate::model::installation::Installation;
use crate::model::requirement;
use crate::model::wheel_tags::Want;
use crate::plan::{NoPlan, Request, advice, catalog};
use crate::report::action::Action;
use crate::report::command::{Command, Install};
use crate::rules::installation::Judge;
use crate::{Code, ComputeCapability, Finding, Fix, Gpu, Machine, Platform, Verdict};

/// Where the text names no GPU, a build is chosen for the first of these that keeps the release, or else has any.
const USUAL_GPUS: [(&str, &[u16]); 3] = [
    ("an RTX 20, 30, 40 or 50", &[75, 86, 89, 120]),
    ("an RTX 20, 30 or 40", &[75, 86, 89]),
    ("an RTX 20 or 30", &[75, 86]),
];

/// Puts first the ways to install a build of this family that runs, with its companions in step.
pub(super) fn add_install_fixes(mut finding: Finding, name: &str, case: &Case) -> Finding {
    let Some(family) = Family::of(name) else {
        return finding;
    };
    // The builds for the oldest GPUs seldom have all their companions.
    let is_old = case.capabilities().iter().any(|cc| cc.major < 5);
    let mut names = family.members.clone();
    let knows_some = family
        .companions()
        .iter()
        .any(|name| case.version_of(name).is_some());
    if is_old || knows_some {
        names.retain(|own| *own == family.lead() || *own == name || case.version_of(own).is_some());
    }
    let wanted = names
        .iter()
        .filter_map(|name| requirement::parse(name).ok())
        .collect();
    let mut request = Request::to_install(wanted, &case.destination(), &[case.machine()]);
    // The catalog would take the release whose own compiler has just failed for one that runs.
    if let Some(release) = case
        .host_release()
        .filter(|_| finding.code != Code::ToolkitLacksArch)
    {
        request = request.staying_near([(family.lead().to_owned(), release)]);
    }
    let mut condition = String::new();
    if case.capabilities().is_empty() {
        let for_gpus = |numbers: &[u16]| {
            let gpu = |number: &u16| Gpu {
                name: format!("sm_{number}"),
                cc: vec![ComputeCapability::new(number / 10, number % 10)],
            };
            let mut request = request.clone();
            request.machines[0].gpus = numbers.iter().map(gpu).collect();
            request
        };
        let best = USUAL_GPUS.into_iter().min_by_key(|(_, numbers)| {
            let build = catalog::plan(&for_gpus(numbers))
                .ok()
                .and_then(|plan| plan.lead_build());
            let release = build.map(|build| &build.version);
            (build.is_none(), release != request.near.get(family.lead()))
        });
        let (words, numbers) = best.unwrap_or(USUAL_GPUS[0]);
        request = for_gpus(numbers);
        condition = format!(", if the GPU is {words} or their like");
    }
    let mut fixes = advice::for_family(&request, family);
    for fix in &mut fixes {
        fix.summary += &condition;
    }
    if case.is_a_jetson() {
        let summary = format!(
            "Install the {name} that NVIDIA publishes for this JetPack, as up to JetPack 6 no other has CUDA for a Jetson"
        );
        fixes.retain(|fix| fix.command.is_some());
        fixes.insert(0, Fix::new(Action::InstallElsewhere, summary, None));
    }
    if case.has(&Fact::Place(Place::Kaggle)) {
        finding = finding.fix("Or choose the T4 accelerator", None);
    }
    finding.fixes.retain(|own| {
        !matches!(own.action, Action::Install | Action::InstallElsewhere)
            && fixes.iter().all(|fix| fix.command != own.command)
    });
    finding.fixes.splice(0..0, fixes);
    finding
}

/// The fix that installs a requirement in a release that runs on the reporter's GPUs. Where the catalog cannot judge
/// that, the installer is left to choose. `has_failed` rules out the release that the text names.
pub(super) fn install(summary: &str, text: &str, has_failed: bool, case: &Case) -> Fix {
    let unjudged = Command::Install(Install {
        upgrade: !text.contains('<'),
        ..Install::of(text)
    });
    let unjudged = Fix::new(Action::Advice, summary, case.print(&unjudged));
    let (Ok(root), false) = (requirement::parse(text), case.capabilities().is_empty()) else {
        return unjudged;
    };
    let name = root.name.to_string();
    let mut request = Request::to_install(vec![root], &case.destination(), &[case.machine()]);
    if let Some(version) = case.version_of(&name) {
        if has_failed {
            request
                .project
                .constraints
                .extend(requirement::parse(&format!("{name}!={version}")).ok());
        }
        request = request.staying_near([(name, version)]);
    }
    let look = Command::run("kernelfit resolve")
        .with_package(text)
        .with_gpus(case.capabilities());
    match catalog::among_wheels(&request) {
        // PTX alone is what may have just failed.
        Ok(plan) if plan.verdict == Verdict::Runs || plan.verdict.runs() && !has_failed => {
            let choice = plan.choice(&request, None);
            Fix {
                summary: format!(
                    "{summary}: {choice} runs on this GPU (planned from the catalog alone)"
                ),
                ..plan.fix(&request)
            }
        }
        Err(NoPlan::Conflict(reason)) => {
            let summary = format!(
                "No {text} in the catalog runs on this GPU: {reason}. To weigh every release"
            );
            Fix::new(Action::Advice, summary, case.print(&look))
        }
        _ => unjudged,
    }
}

/// Makes a finding about a package's kernels certain where its very release is measured and fails, and adds the
/// nearest release that runs.
pub(super) fn with_measurements(mut finding: Finding, case: &Case) -> Finding {
    let name = finding.culprit.clone();
    let destination = case.destination();
    let machines = [case.machine()];
    let installed = case.version_of(&name);
    let releases = measured_releases(&name, &Want::of(&destination.interpreter, &machines));
    if releases.is_empty() {
        return finding;
    }
    for (_, package) in releases
        .into_iter()
        .filter(|(version, _)| installed.as_ref() == Some(version))
    {
        let installation = Installation {
            named: 1,
            packages: vec![package],
            ..destination.clone()
        };
        finding.likely &= !Judge::new(&installation).verdict(&machines).is_no();
    }
    let fix = install("Install another release", &name, true, case);
    if matches!(fix.action, Action::Install)
        && finding.fixes.iter().all(|own| own.command != fix.command)
    {
        // Another release of an extension would bring another host along, so there it comes second.
        let place = usize::from(case.is_extension(&name)).min(finding.fixes.len());
        finding.fixes.insert(place, fix);
    }
    finding
}

/// The CUDA that a package with GPU code of its own is built for: that of the nearest measured release.
pub(super) fn cuda_of_the_suspect(case: &Case) -> Option<crate::CudaVersion> {
    let name = case.suspect().filter(|name| !case.is_extension(name))?;
    let installed = case.version_of(name);
    let want = Want::of(
        &Default::default(),
        &[Machine {
            platform: Some(Platform::LinuxX86_64),
            ..Machine::default()
        }],
    );
    let mut releases = measured_releases(name, &want);
    releases.retain(|(version, _)| {
        installed
            .as_ref()
            .is_none_or(|installed| *version <= installed)
    });
    // Without a version, only what all recent releases agree on is known.
    let cudas: Vec<_> = releases
        .iter()
        .filter_map(|(_, package)| crate::rules::package::cuda_of(package))
        .collect();
    cudas.first().copied().filter(|first| {
        installed.is_some() || cudas.iter().take(3).all(|other| other.major == first.major)
    })
}
