//! What to install. The text gives the packages and their releases, and the planner chooses from the catalog.

use std::collections::BTreeSet;

use kernelfit_fatbin::ImageKind;

use super::case::Case;
use super::facts::{Place, Symptom};
use crate::catalog::builds::{self, Build};
use crate::catalog::family::Family;
use crate::catalog::lookup::measured_releases;
use crate::model::installation::Installation;
use crate::model::requirement;
use crate::model::wheel_tags::Want;
use crate::plan::{Era, NoPlan, Plan, Request, advice, catalog};
use crate::report::action::Action;
use crate::report::command::{Command, Install};
use crate::rules::guess;
use crate::rules::installation::Judge;
use crate::rules::toolkit::knowing;
use crate::{
    Channel, Code, ComputeCapability, CudaVersion, Finding, Fix, Gpu, Machine, Platform, Verdict,
};

/// Where the text names no GPU, a build is chosen for the first of these that keeps the release, or else has any.
const USUAL_GPUS: [(&str, &[u16]); 3] = [
    ("an RTX 20, 30, 40 or 50", &[75, 86, 89, 120]),
    ("an RTX 20, 30 or 40", &[75, 86, 89]),
    ("an RTX 20 or 30", &[75, 86]),
];

/// Where the text names no driver, it may well be too old for a newer CUDA than this.
const USUAL_CUDA: CudaVersion = CudaVersion::new(12, 9);

/// The fix that asks for the one fact that its command depends on.
pub(super) fn ask_for_version(action: &str, name: &str, case: &Case) -> Fix {
    let summary = format!(
        "{action}. The command depends on which {name} is installed, so add the output of this to the text"
    );
    Fix::new(Action::Advice, summary, case.print(&Command::List))
}

/// Puts first the ways to install a build of this family that runs, with its companions in step.
pub(super) fn add_install_fixes(finding: Finding, name: &str, case: &Case) -> Finding {
    add_narrowed_fixes(finding, name, case, |_| {})
}

/// The same, once `narrow` has added to what the planner is asked.
pub(super) fn add_narrowed_fixes(
    mut finding: Finding,
    name: &str,
    case: &Case,
    narrow: impl FnOnce(&mut Request),
) -> Finding {
    let Some(family) = Family::of(name) else {
        return finding;
    };
    let (mut request, mut condition) = request_for(family, name, finding.code, case);
    narrow(&mut request);
    if case.capabilities().is_empty() {
        let (words, usual) = for_usual_gpus(&request, family, case.runtime());
        request = usual;
        condition += &format!(", if the GPU is {words} or their like");
    }
    let machine = &request.machines[0];
    if request.near.is_empty() && machine.driver.is_none() && machine.driver_cuda.is_none() {
        let mut careful = request.clone();
        careful.machines[0].driver_cuda = Some(USUAL_CUDA);
        if catalog::plan(&careful).is_ok() {
            request = careful;
        }
    }
    let mut fixes = advice::for_family(&request, family);
    if case.known_platform().is_none() {
        add_the_way_for_windows(&mut fixes, &request, finding.code, case);
    }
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
    if case.host_release().is_none()
        && fixes
            .iter()
            .any(|fix| matches!(fix.action, Action::Install))
    {
        fixes.insert(
            1,
            ask_for_version(
                "To keep the release that your program was written for, ask again",
                family.lead(),
                case,
            ),
        );
    }
    if case.is_in(Place::Kaggle) {
        finding = finding.fix("Or choose the T4 accelerator", None);
    }
    finding.fixes.retain(|own| {
        !matches!(own.action, Action::Install | Action::InstallElsewhere)
            && fixes.iter().all(|fix| fix.command != own.command)
    });
    finding.fixes.splice(0..0, fixes);
    finding
}

/// What to ask the planner, with what that assumes in words.
fn request_for(family: &Family, name: &str, code: Code, case: &Case) -> (Request, String) {
    let lead = family.lead();
    // The builds for the oldest GPUs seldom have all their companions.
    let is_old = case.capabilities().iter().any(|cc| cc.major < 5);
    let mut names = family.members.clone();
    let knows_some = family
        .companions()
        .iter()
        .any(|name| case.version_of(name).is_some());
    if is_old || knows_some {
        names.retain(|own| *own == lead || *own == name || case.version_of(own).is_some());
    }
    let wanted = names
        .iter()
        .filter_map(|name| requirement::parse(name).ok())
        .collect();
    let mut request = Request::to_install(wanted, &case.destination(), &[case.machine()]);
    let mut condition = String::new();
    if let Some(release) = case.host_release() {
        request = request.staying_near([(lead.to_owned(), release)]);
    } else if let Some(release) = likely_release(lead, code, case) {
        condition = format!(", if yours is {lead} {release} or near it, as the message suggests");
        request = request.staying_near([(lead.to_owned(), release)]);
    }
    // The catalog would take a build whose own compiler or library has just failed for one that runs.
    if code == Code::ToolkitLacksArch || case.shows(Symptom::LibraryError) {
        let knows_the_gpus = knowing(&case.capabilities())
            .next()
            .map(|toolkit| toolkit.version);
        let first =
            official_builds(lead, case).rfind(|build| build.variant.cuda() >= knows_the_gpus);
        let bound =
            first.and_then(|build| requirement::parse(&format!("{lead}>={}", build.version)).ok());
        request.project.constraints.extend(bound);
        request.era = Some(Era {
            date: jiff::Timestamp::MAX,
            wants_no_trouble: true,
            ..Era::default()
        });
    }
    (request, condition)
}

/// The newest first.
fn official_builds(lead: &str, case: &Case) -> impl DoubleEndedIterator<Item = &'static Build> {
    let platform = case.platform();
    builds::of(lead).filter(move |build| {
        build.platform == platform
            && build.channel.is_official_wheel()
            && build.variant.cuda().is_some()
    })
}

/// The release that is probably installed, where the text does not say.
fn likely_release(lead: &str, code: Code, case: &Case) -> Option<pep440_rs::Version> {
    let want = Want::of(&case.destination().interpreter, &[case.machine()]);
    let candidates: Vec<_> = official_builds(lead, case)
        .filter(|build| build.installs(lead, &want))
        .collect();
    if let Some((_, images)) = case.targets().into_iter().find(|(name, _)| *name == lead) {
        let cubins = images.iter().filter(|image| image.kind == ImageKind::Cubin);
        let listed: BTreeSet<_> = cubins.map(|image| image.arch.number.to_string()).collect();
        let has_that_list = |build: &&Build| {
            let own = build.declared.map(|row| {
                row.sm
                    .split([' ', ','])
                    .map(|sm| sm.trim_end_matches(['a', 'f']).to_owned())
            });
            own.is_some_and(|own| own.collect::<BTreeSet<_>>() == listed)
        };
        let mut matching: Vec<_> = candidates.iter().copied().filter(has_that_list).collect();
        // Most people have the build that a plain install gives.
        if matching
            .iter()
            .any(|build| build.channel == Channel::Default)
        {
            matching.retain(|build| build.channel == Channel::Default);
        }
        // The plan leads away from the GPU that is lost, so the release nearest to that end changes least.
        let nearest = if code == Code::GpuTooOld {
            matching.last()
        } else {
            matching.first()
        };
        if let Some(build) = nearest {
            return Some(build.version.clone());
        }
    }
    // What is too old for the GPU is at most the last release whose usual build is.
    let first = knowing(&case.capabilities()).next()?.version;
    let newest = case.capabilities().into_iter().max()?;
    // Only Linux has a usual build with CUDA, and people elsewhere follow it.
    let mut on_linux = want.clone();
    on_linux.platform = Platform::LinuxX86_64;
    let candidates = builds::of(lead).filter(|build| {
        build.platform == on_linux.platform
            && build.channel == Channel::Default
            && build.installs(lead, &on_linux)
    });
    let last = candidates
        .into_iter()
        .find(|build| match (code, build.variant.cuda()) {
            (Code::GpuTooNew, Some(cuda)) if !case.shows(Symptom::LibraryError) => {
                guess::predates(cuda, newest)
            }
            (Code::GpuTooNew | Code::ToolkitLacksArch, Some(cuda)) => cuda < first,
            _ => false,
        });
    last.map(|build| build.version.clone())
}

/// The request for the widest range of usual GPUs that keeps the release, with that range in words. `in_use` is the CUDA
/// that the reporter has chosen, which their GPU is unlikely to be newer than.
fn for_usual_gpus(
    request: &Request,
    family: &Family,
    in_use: Option<CudaVersion>,
) -> (&'static str, Request) {
    let for_gpus = |numbers: &[u16]| {
        let gpu = |number: &u16| Gpu {
            name: format!("sm_{number}"),
            cc: vec![ComputeCapability::new(number / 10, number % 10)],
        };
        let mut request = request.clone();
        request.machines[0].gpus = numbers.iter().map(gpu).collect();
        request
    };
    let is_plausible = |(_, numbers): &(&str, &[u16])| {
        let newest = ComputeCapability::from_number(numbers[numbers.len() - 1]);
        in_use.is_none_or(|cuda| !guess::predates(cuda, newest))
    };
    let best = USUAL_GPUS
        .into_iter()
        .filter(is_plausible)
        .min_by_key(|(_, numbers)| {
            let build = catalog::plan(&for_gpus(numbers))
                .ok()
                .and_then(|plan| plan.lead_build());
            let release = build.map(|build| &build.version);
            (build.is_none(), release != request.near.get(family.lead()))
        });
    let (words, numbers) = best.unwrap_or(USUAL_GPUS[0]);
    (words, for_gpus(numbers))
}

/// The text names no system, and the command for Linux may install a build without CUDA on Windows.
fn add_the_way_for_windows(fixes: &mut Vec<Fix>, request: &Request, code: Code, case: &Case) {
    let mut on_windows = request.clone();
    on_windows.base.interpreter.platform = Some(Platform::WindowsX86_64);
    on_windows.machines[0].platform = Some(Platform::WindowsX86_64);
    let (Ok(linux), Ok(windows), Some(first)) = (
        catalog::plan(request),
        catalog::plan(&on_windows),
        fixes.first_mut(),
    ) else {
        return;
    };
    let mut other = windows.fix(&on_windows);
    let key = |plan: &Plan| {
        plan.lead_build()
            .map(|build| (build.version.clone(), build.variant))
    };
    // If the build that has failed would run on Windows, this is not Windows.
    if other.command == first.command
        || key(&windows) == case.host_release().zip(case.host_variant())
    {
        return;
    }
    // The publisher's index has that build for both. A Python that a path names is for one of them.
    let is_on_that_index = windows.lead_build().is_some_and(Build::is_tagged);
    if key(&linux) == key(&windows)
        && is_on_that_index
        && request.base.interpreter.program.is_none()
    {
        first.command = other.command;
        return;
    }
    first.summary += ", on Linux";
    other.summary += ", on Windows";
    // A plain install has CUDA on Linux, so a build without it is far likelier on Windows.
    fixes.insert(usize::from(code != Code::CpuOnlyBuild), other);
}

/// The fix that installs a requirement in a release that runs on the reporter's GPUs. Where the catalog cannot judge
/// that, the installer is left to choose. `has_failed` rules out the release that the text names.
pub(super) fn install(summary: &str, text: &str, has_failed: bool, case: &Case) -> Fix {
    // Where only its libraries are missing, the package stays in its release.
    let staying = super::installed::listed_version(case, requirement::name_in(text))
        .filter(|_| !has_failed && text.ends_with(']'));
    let unjudged = Command::Install(match staying {
        Some(version) => Install::of(&format!("{text}=={version}")),
        None => Install {
            upgrade: !text.contains('<'),
            ..Install::of(text)
        },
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
