//! Whose kernels are missing. Builds that the text describes are judged as by `check`; the rest is marked as
//! likely.

use super::attachment::Attached;
use super::case::Case;
use super::diagnose::{all_is_well, ask, error};
use super::driver::other_maker;
use super::facts::{Fact, Symptom};
use super::projects::{self, Kind};
use super::releases::add_install_fixes;
use super::remedies::with_remedy;
use super::toolchain::add_rebuild_fix;
use crate::catalog::family::Family;
use crate::catalog::{builds, declared};
use crate::model::installation::Installation;
use crate::model::inventory::{Group, Image, Library};
use crate::model::known;
use crate::model::package::Package;
use crate::model::troubles::TROUBLES;
use crate::model::variant::Variant;
use crate::plan::advice;
use crate::report::action::Action;
use crate::report::command::{Command, Install};
use crate::report::findings::driver;
use crate::rules::driver::{Device, FIRST_WITH_ZSTD};
use crate::rules::guess;
use crate::rules::installation::Judge;
use crate::rules::toolkit::newest_buildable;
use crate::words::list;
use crate::{
    Channel, Code, ComputeCapability, DriverVersion, Finding, Release, Report, Severity, Verdict,
};

/// The report's errors and warnings. Each error says which package fails on which GPU.
fn errors(report: Report) -> Vec<Finding> {
    let mut findings = report.findings;
    findings.retain(|finding| finding.severity <= Severity::Warning && finding.code != Code::NoGpu);
    for finding in &mut findings {
        if let (Severity::Error, Some(package), Some(&gpu)) =
            (finding.severity, finding.package, finding.gpus.first())
        {
            let package = report.packages[package].title();
            let gpu = &report.gpus[gpu];
            finding.message = format!("{package} does not run on {gpu}. {}", finding.message);
        }
    }
    findings
}

pub(super) fn judge_attached(case: &Case, attached: &Attached) -> Vec<Finding> {
    let mut installation = attached.installation.clone();
    let machine = case.machine();
    let interpreter = &mut installation.interpreter;
    interpreter.release = interpreter.release.or(case.python());
    interpreter.platform = interpreter.platform.or(machine.platform);
    let report = advice::from_the_catalog(&[installation], &[machine]);
    let runs = report.verdict.runs();
    let mut findings = errors(report);
    if runs {
        findings.push(all_is_well(
            "nothing",
            "Every package in the report has code for its GPUs.",
        ));
    }
    findings
}

/// One package on the reporter's system.
fn installed(package: Package, case: &Case) -> Installation {
    Installation {
        named: 1,
        packages: vec![package],
        ..case.destination()
    }
}

/// A package that is known by its list of targets alone.
fn listed(name: &str, images: Vec<Image>, case: &Case) -> Package {
    let groups = vec![Group {
        images,
        fatbins: 1,
        ..Group::default()
    }];
    let mut package = Package {
        name: name.into(),
        published: Family::of(name).is_some() && !case.built_the_host(),
        native: true,
        libraries: vec![Library {
            path: name.into(),
            groups,
            ..Library::default()
        }],
        ..Package::default()
    };
    if case.host() == Some(name) {
        package.version = case.host_version().map(str::to_owned);
        // Its own PTX is no help where its cuDNN and cuBLAS are older than the GPU.
        if let Some(Variant::Cuda(cuda)) = case.host_variant() {
            declared::add_core_libraries(&mut package, case.platform(), cuda, Release::new(7, 0));
        }
    }
    package
}

/// The builds of the host that the text may mean, the likeliest first.
fn host_builds(host: &str, case: &Case) -> Vec<Package> {
    if let Some((_, images)) = case.targets().into_iter().find(|(name, _)| *name == host) {
        return vec![listed(host, images, case)];
    }
    let version = case
        .host_version()
        .and_then(|version| version.parse::<pep440_rs::Version>().ok());
    let Some(version) = version.filter(|_| !case.built_the_host()) else {
        return Vec::new();
    };
    let mut builds: Vec<_> = builds::of(host).collect();
    builds.retain(|build| {
        build.version.release().starts_with(version.release())
            && build.platform == case.platform()
            && build.channel.is_official_wheel()
            && build.variant != Variant::Cpu
    });
    match case.runtime() {
        Some(cuda) => builds.retain(|build| build.variant == Variant::Cuda(cuda)),
        // "With CUDA 11" may be the driver's or the system's, so it rules nothing out.
        None => builds.sort_by_key(|build| build.channel != Channel::Default),
    }
    builds
        .iter()
        .filter_map(|build| build.package(host))
        .collect()
}

/// How the host in the text fares.
#[derive(Default)]
struct HostOutcome {
    findings: Vec<Finding>,
    /// Whether every build that it may be runs.
    fits: bool,
    /// Whether one of them runs only through its PTX.
    needs_jit: bool,
}

fn judge_host(case: &Case, saw_error: bool) -> HostOutcome {
    let machines = [case.machine()];
    let builds = case
        .host()
        .map(|host| host_builds(host, case))
        .unwrap_or_default();
    if machines[0].gpus.is_empty() || builds.is_empty() {
        return HostOutcome::default();
    }
    let candidates: Vec<_> = builds
        .into_iter()
        .map(|package| installed(package, case))
        .collect();
    let verdicts: Vec<Verdict> = candidates
        .iter()
        .map(|candidate| Judge::new(candidate).verdict(&machines))
        .collect();
    let all_fail = verdicts.iter().all(|verdict| verdict.is_no());
    let mut findings = Vec::new();
    if (all_fail || saw_error)
        && let Some(place) = verdicts.iter().position(|verdict| verdict.is_no())
    {
        findings = errors(advice::from_the_catalog(
            &candidates[place..=place],
            &machines,
        ));
    }
    for finding in &mut findings {
        finding.likely |= !all_fail;
        if finding
            .fixes
            .iter()
            .any(|fix| matches!(fix.action, Action::Install | Action::InstallElsewhere))
            && Family::of(&finding.culprit).is_some()
        {
            *finding = add_install_fixes(finding.clone(), &finding.culprit, case);
        }
    }
    HostOutcome {
        findings,
        needs_jit: verdicts.contains(&Verdict::RunsJit),
        fits: verdicts.iter().all(|verdict| verdict.runs()),
    }
}

pub(super) fn from_versions(case: &Case) -> Vec<Finding> {
    match (case.host(), case.host_variant()) {
        (Some(host), Some(Variant::Cpu)) => vec![cpu_only(case, host)],
        // What pip installs by itself on a Jetson, or on Windows, has no CUDA for it.
        (Some(host), None)
            if case.shows(Symptom::Unavailable)
                && (case.is_a_jetson()
                    || case.is_on_windows()
                        && case.runtime().is_none()
                        && case.suspect().is_none_or(|name| case.is_extension(name))) =>
        {
            vec![cpu_only(case, host).likely()]
        }
        // A build for a newer CUDA than the driver's sees no GPU, and a plain install gives the newest.
        _ if case.shows(Symptom::Unavailable)
            && let findings = judge_host(case, true).findings
            && findings
                .first()
                .is_some_and(|first| first.code == Code::DriverTooOld) =>
        {
            findings
        }
        _ if super::loading::is_built_for_another_host(case) => {
            vec![super::loading::other_host(case, "").likely()]
        }
        _ => judge_host(case, false).findings,
    }
}

/// `subject` is the package that the message names, if any.
pub(super) fn cpu_only(case: &Case, subject: &str) -> Finding {
    if let Some(finding) = other_maker(case) {
        return finding;
    }
    let is_suspect = |host: &&str| {
        case.host_variant() == Some(Variant::Cpu)
            || case.symptoms().any(|(_, subject, _)| subject == *host)
    };
    let named = Some(subject)
        .filter(|subject| !subject.is_empty())
        .or(case.failing_package());
    let culprit = named
        .or(case.host().filter(is_suspect))
        .or(case.suspect())
        .unwrap_or("extension");
    let message =
        format!("This build of {culprit} has no CUDA in it, whatever the GPU and the driver are.");
    let finding = error(Code::CpuOnlyBuild, culprit, message);
    // A companion's build follows from its host's, which stays as it is.
    if Family::of(culprit).is_some_and(|family| family.lead() != culprit)
        && case.host_variant() != Some(Variant::Cpu)
    {
        return super::loading::add_matching_companion(finding, culprit, case);
    }
    if Family::of(culprit).is_some() {
        return add_install_fixes(finding, culprit, case);
    }
    with_remedy(
        finding.fix(
            "Install its CUDA build, or compile it again with nvcc on PATH and FORCE_CUDA=1",
            None,
        ),
        case,
    )
}

/// `by_host` says that the message is one of the host's own.
pub(super) fn diagnose(case: &Case, symptom: Symptom, by_host: bool) -> Vec<Finding> {
    let capabilities = case.capabilities();
    let (Some(&oldest), Some(&newest)) = (capabilities.iter().min(), capabilities.iter().max())
    else {
        if let Some(name) = case
            .failing_package()
            .filter(|_| symptom == Symptom::NoImage)
        {
            let finding = error(
                Code::ArchMissing,
                name,
                format!("This build of {name} has no code for the GPU."),
            )
            .likely();
            return vec![with_remedy(
                finding.fix(
                    "See which GPUs it has, where it fails",
                    "kernelfit check".to_owned(),
                ),
                case,
            )];
        }
        let message = "The cause depends on the GPU and on the build, and the text does not say which GPU it is.";
        return vec![ask(message, case)];
    };
    // A package with GPU code of its own fails by itself, whatever torch is beside it.
    let is_its_own = case
        .failing_package()
        .and_then(projects::of_module)
        .is_some_and(|project| project.kind == Kind::Library);
    let host = if is_its_own && !by_host {
        HostOutcome::default()
    } else {
        // An extension that has raised the error is suspected before a host that only may be at fault.
        judge_host(
            case,
            by_host
                || case
                    .failing_package()
                    .is_none_or(|name| projects::of_module(name).is_none()),
        )
    };
    if let Some(finding) = known_trouble(case).filter(|_| {
        host.findings
            .iter()
            .all(|own| own.severity != Severity::Error)
    }) {
        return vec![finding];
    }
    if !host.findings.is_empty() {
        return host.findings;
    }
    if let Some(findings) = by_listed_targets(case) {
        return findings;
    }
    let has_failed = case
        .symptoms()
        .any(|(kind, subject, _)| kind == Symptom::NoImage && subject.is_empty());
    if let Some(name) = case.host()
        && host.fits
        && by_host
        && !has_failed
    {
        // Its own PTX may serve, but the cuBLAS and cuDNN of a build that predates the GPU do not.
        if let Some(first) = guess::first_toolkit_if_recent(newest)
            .filter(|_| host.needs_jit && case.runtime().is_none())
        {
            let message = format!(
                "This {name} has no machine code for the GPU. That takes a build with CUDA {first} or newer."
            );
            return vec![prebuilt(case, Code::GpuTooNew, message)];
        }
        let message = format!(
            "{name}'s warning is a false alarm: this build has code or PTX that the GPU can use."
        );
        return vec![all_is_well(name, message).fix(super::diagnose::IGNORE, None)];
    }
    vec![
        Guess {
            case,
            symptom,
            by_host,
            host_fits: host.fits,
            oldest,
            newest,
        }
        .likeliest(),
    ]
}

/// A fault of the host's libraries on this GPU, whose message the text holds.
fn known_trouble(case: &Case) -> Option<Finding> {
    let host = case.host()?;
    let cuda = case.runtime();
    let trouble = TROUBLES.iter().find(|trouble| {
        let error = trouble.error.unwrap_or_default().to_lowercase();
        let is_shown = case
            .symptoms()
            .any(|(.., detail)| !detail.is_empty() && error.contains(detail));
        let may_strike = case
            .capabilities()
            .into_iter()
            .any(|cc| trouble.may_strike(case.host_release(), cuda, cc));
        trouble.package == host && is_shown && may_strike
    })?;
    let mut finding = error(
        Code::GpuTooNew,
        host,
        format!("With this {host}, {}.", trouble.effect),
    );
    finding.likely = cuda.is_none();
    Some(add_install_fixes(finding, host, case))
}

/// Whether a request for memory comes from an extension whose kernel has not run.
pub(super) fn has_an_absurd_allocation(case: &Case) -> bool {
    let project = case.suspect().and_then(projects::of_module);
    case.shows(Symptom::AbsurdAllocation) && project.is_some_and(|own| own.kind == Kind::Repository)
}

fn own_name(case: &Case) -> &str {
    case.suspect().unwrap_or("the project's own code")
}

/// The findings for the first package, other than the host, whose targets are in the text and do not serve.
fn by_listed_targets(case: &Case) -> Option<Vec<Finding>> {
    for (name, images) in case
        .targets()
        .into_iter()
        .filter(|(name, _)| Some(*name) != case.host())
    {
        let package = listed(
            if name.is_empty() {
                own_name(case)
            } else {
                name
            },
            images,
            case,
        );
        let report = advice::from_the_catalog(&[installed(package, case)], &[case.machine()]);
        if !report.verdict.is_no() {
            continue;
        }
        let mut findings = Vec::new();
        for mut finding in errors(report) {
            if finding.code == Code::ArchMissing {
                finding.fixes.clear();
                finding = add_rebuild_fix(finding, case, "Delete its build folder and compile it");
            }
            findings.push(finding);
        }
        return Some(findings);
    }
    None
}

/// What is known when no build in the text can be judged.
struct Guess<'a> {
    case: &'a Case,
    symptom: Symptom,
    by_host: bool,
    host_fits: bool,
    oldest: ComputeCapability,
    newest: ComputeCapability,
}

impl Guess<'_> {
    /// A package that takes NVIDIA's libraries as it finds them fails in those, on a GPU at either end.
    fn by_library(&self) -> Option<Finding> {
        let name = self
            .case
            .suspect()
            .filter(|name| !self.case.is_extension(name))?;
        let is_cudnn_s = self
            .case
            .symptoms()
            .any(|(_, _, detail)| detail.starts_with("cudnn"));
        let (_, floor) = known::cudnn().floors.last()?;
        let is_recent = self
            .case
            .runtime()
            .or(self.case.toolkit())
            .is_none_or(|cuda| cuda.major >= 12);
        if is_cudnn_s && is_recent && self.oldest < *floor && self.oldest.major >= 5 {
            return Some(super::diagnose::old_cudnn(self.case).likely());
        }
        let first = guess::first_toolkit_if_recent(self.newest)?;
        let message = format!(
            "This {name} is older than the GPU, which needs code that is made with CUDA {first} or newer."
        );
        Some(prebuilt(self.case, Code::GpuTooNew, message))
    }

    fn likeliest(&self) -> Finding {
        let Self {
            case,
            symptom,
            by_host,
            host_fits,
            oldest,
            newest,
        } = *self;
        let machine = case.machine();
        let cuda = case.runtime().or(case.toolkit());
        let is_recent_driver = machine.driver_cuda.is_some_and(|cuda| cuda.major >= 11);
        if symptom == Symptom::InvalidImage
            && is_recent_driver
            && !Device::on(&machine, newest).unpacks_zstd()
        {
            let message =
                "The kernels are packed or built in a way that this driver is too old to read.";
            let update = driver::update(
                Some(DriverVersion::of_branch(FIRST_WITH_ZSTD)),
                &case.capabilities(),
            );
            return error(Code::DriverTooOld, "driver", message)
                .likely()
                .with_fix(update);
        }
        if case.is_a_jetson()
            && symptom == Symptom::NoImage
            && !host_fits
            && case.failing_package().is_none()
        {
            let message = "Builds for Arm servers have no code for a Jetson's GPU.";
            return prebuilt(case, Code::ArchMissing, message.into());
        }
        if let Some(cuda) = cuda.filter(|&cuda| guess::predates(cuda, newest) && !host_fits) {
            let message = format!(
                "Builds made with CUDA {cuda} are older than this GPU and have no code for it."
            );
            return prebuilt(case, Code::GpuTooNew, message);
        }
        if symptom == Symptom::LibraryError
            && let Some(finding) = self.by_library()
        {
            return finding;
        }
        if symptom == Symptom::LibraryError
            && (host_fits || guess::is_mainstream(oldest) && guess::is_mainstream(newest))
        {
            return ask(
                "This error has many causes, and no version in the text conflicts with the GPU.",
                case,
            );
        }
        if let Some(host) = case.host().filter(|_| case.built_the_host()) {
            return self_built_host(host, case);
        }
        // No build of a host has served the oldest GPUs for years, so there the host fails first.
        let is_self_built = case.has(&Fact::SelfBuilt(String::new()))
            && (case.mentioned_host().is_none() || oldest.number() >= 35);
        let is_published = case
            .failing_package()
            .and_then(projects::of_module)
            .is_some_and(|own| own.is_on_the_index());
        if host_fits && is_published && !is_self_built && newest.major >= 10 {
            return prebuilt(
                case,
                Code::GpuTooNew,
                "This build of it is older than the GPU, and has no code for it.".into(),
            );
        }
        if host_fits || is_self_built && !by_host {
            return own_code(case, host_fits);
        }
        if let Some(first) = guess::first_toolkit_if_recent(newest) {
            let message =
                format!("Only builds made with CUDA {first} or newer have code for this GPU.");
            return prebuilt(case, Code::GpuTooNew, message);
        }
        if guess::is_usually_dropped(oldest, machine.driver_cuda.or(cuda)) {
            let message = format!(
                "Prebuilt packages have dropped compute capability {oldest}, and this one has no code for \
                 it."
            );
            return prebuilt(case, Code::GpuTooOld, message);
        }
        if case.failing_package().is_some() && !by_host {
            return own_code(case, false);
        }
        if newest.major >= 8 && (by_host || case.mentioned_host().is_some()) {
            return prebuilt(
                case,
                Code::GpuTooNew,
                "The build is older than this GPU and has no code for it.".into(),
            );
        }
        ask(
            "Some binary has no code for this GPU, and the text does not show which.",
            case,
        )
    }
}

fn prebuilt(case: &Case, code: Code, message: String) -> Finding {
    // A library with GPU code of its own is suspected before a host that is only mentioned.
    let library = case
        .suspect()
        .filter(|name| !case.is_extension(name) && case.shows(Symptom::LibraryError));
    let culprit = case
        .failing_package()
        .or(library)
        .or(case.mentioned_host())
        .or(case.suspect());
    let culprit = culprit.unwrap_or("the prebuilt program");
    let finding = error(code, culprit, message).likely();
    let finding = if known::host(culprit).is_some() {
        let finding = add_install_fixes(finding, culprit, case);
        // Nothing may be published for it, and looking is no fix.
        match newest_buildable(culprit, &case.capabilities()).filter(|_| finding.fixes.is_empty()) {
            Some((release, _)) => {
                let build = Command::run("kernelfit build").with(format!("{culprit}=={release}"));
                finding.fix(
                    format!("Build {culprit} {release} from source"),
                    case.print(&build.with_gpus(case.capabilities())),
                )
            }
            None if finding.fixes.is_empty() => finding.fix(
                "No release runs on this GPU. Use the CPU, or a newer card",
                None,
            ),
            None => finding,
        }
    } else {
        let other = if code == Code::GpuTooNew {
            "a newer"
        } else {
            "an older"
        };
        let finding = add_rebuild_fix(
            finding.fix(format!("Use {other} release of it"), None),
            case,
            "Or compile it",
        );
        super::releases::with_measurements(with_remedy(finding, case), case)
    };
    finding.fix(
        "To be sure, run this where it fails",
        "kernelfit check".to_owned(),
    )
}

pub(super) fn own_code(case: &Case, host_fits: bool) -> Finding {
    let mut message = match case.host() {
        Some(host) if host_fits => {
            format!("{host} has code for this GPU, so the fault is in an extension")
        }
        _ => "The code was compiled for other GPUs".to_owned(),
    };
    message += ": its -arch or -gencode flags leave this one out.";
    let toolkits = case.mentioned_cudas();
    if let Some(host) = case.host().filter(|_| toolkits.len() > 1) {
        message += &format!(
            " With CUDA {} installed, its nvcc may also differ from {host}'s.",
            list(toolkits, "and")
        );
    }
    let finding = error(Code::ArchMissing, own_name(case), message).likely();
    let look = Command::Then(
        ["kernelfit check .", "kernelfit check"]
            .map(Command::run)
            .into(),
    );
    with_remedy(
        add_rebuild_fix(finding, case, "Delete its build products and compile it"),
        case,
    )
    .fix(
        "See which files lack the GPU, and which toolkits disagree",
        case.print(&look),
    )
    .fix(
        "Correct the flags in its Makefiles and scripts",
        "kernelfit lint --fix".to_owned(),
    )
}

fn self_built_host(name: &str, case: &Case) -> Finding {
    let host = known::host(name).expect("it is a host");
    let capabilities = case.capabilities();
    let targets = capabilities
        .iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(";");
    let message = format!(
        "Either the source build left out {targets}, or an installed binary {name} hides it. Editing {} \
         changes extensions only, never {name}'s own build.",
        host.extension_builder
    );
    let mut summary = format!("Uninstall every {name}, delete build/, and compile again");
    if let Some((release, cuda)) = newest_buildable(name, &capabilities) {
        summary += &format!(", up to {name} {release} with CUDA {cuda}");
    }
    let install = Command::Install(Install {
        no_isolation: true,
        ..Install::of(".")
    });
    let rebuild = Command::Then(vec![
        Command::Uninstall(name.to_owned()),
        Command::set(&host.targets_variable, targets),
        install,
    ]);
    let build = Command::run("kernelfit build")
        .with(name)
        .with_gpus(capabilities);
    error(Code::ArchMissing, name, message)
        .likely()
        .fix(summary, case.print(&rebuild))
        .fix(
            "Or have the toolchain and the flags chosen for you",
            case.print(&build),
        )
        .fix(
            "To see which of the two it is",
            "kernelfit check".to_owned(),
        )
}
