//! Puts `resolve`'s answer into the fixes of a report.

use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};

use super::limits::python_range;
use super::{JETSON_WHEELS, ResolveRequest, Resolver};
use crate::catalog::TORCH_FAMILY;
use crate::model::known;
use crate::sources::target::Sources;
use crate::{
    Code, Finding, Fix, Machine, Options, PackageReport, Platform, Release, Report, Resolution, Severity,
};

/// Where a target would be installed, as far as the target itself tells.
#[derive(Default)]
pub(crate) struct Destination {
    pub environment: Option<std::path::PathBuf>,
    pub python: Option<Release>,
    pub platform: Option<Platform>,
}

pub(crate) fn add_fixes(
    report: &mut Report,
    destinations: &[Destination],
    machines: &[Machine],
    options: &Options,
) {
    for (target, destination) in destinations.iter().enumerate() {
        let family_name = |place: usize| {
            let package = &report.packages[place];
            Some(known::canonical(&package.name))
                .filter(|name| package.target == target && TORCH_FAMILY.contains(&name.as_str()))
        };
        let another_build_helps = |finding: &Finding| {
            use Code::*;
            let is_about_the_build = matches!(
                finding.code,
                GpuTooOld
                    | GpuTooNew
                    | ArchMissing
                    | CpuOnlyBuild
                    | DriverTooOld
                    | PtxTooNew
                    | ToolkitMismatch
            );
            finding.severity == Severity::Error
                && is_about_the_build
                && finding.package.and_then(family_name).is_some()
        };
        let affected: Vec<_> = (0..report.findings.len())
            .filter(|&place| another_build_helps(&report.findings[place]))
            .collect();
        if affected.is_empty() {
            continue;
        }
        let names: Vec<_> = (0..report.packages.len()).filter_map(family_name).collect();
        let options = Options {
            env: destination.environment.clone().or(options.env.clone()),
            python: options.python.or(destination.python),
            platform: options.platform.or(destination.platform),
            cache_dir: options.cache_dir.clone(),
            glibc: options.glibc,
            ..Options::default()
        };
        let mut fixes = fixes_for(&names, machines, &options);
        let torch = (0..report.packages.len()).find(|&place| family_name(place).as_deref() == Some("torch"));
        let variant =
            torch.and_then(|place| other_variant(&report.packages[place], &names, machines, &options));
        fixes
            .extend(variant.clone().filter(|variant| fixes.iter().all(|fix| fix.command != variant.command)));
        for place in affected {
            let own = &mut report.findings[place].fixes;
            // Nobody should build for hours what can be installed.
            own.retain(|fix| {
                variant.is_none()
                    || !fix.command.as_ref().is_some_and(|command| command.starts_with("kernelfit build"))
            });
            let is_new =
                |fix: &&Fix| own.iter().all(|other| other.command != fix.command || fix.command.is_none());
            own.splice(0..0, fixes.iter().filter(is_new).cloned().collect::<Vec<_>>());
        }
    }
}

/// The same release of torch, built for another CUDA.
fn other_variant(
    torch: &PackageReport,
    names: &[String],
    machines: &[Machine],
    options: &Options,
) -> Option<Fix> {
    let release = Version::new(torch.version.as_ref()?.parse::<Version>().ok()?.release());
    let options = Options { offline: true, ..options.clone() };
    let sources = Sources::new(&options, machines);
    let bounds = |name: &String| {
        (name == "torch").then(|| VersionSpecifier::equals_version(release.clone())).into_iter().collect()
    };
    let wanted = names.iter().map(|name| (name.clone(), bounds(name))).collect();
    let choice = Resolver::new(wanted, &sources, machines, &ResolveRequest::default()).ok()?.pick()?;
    Some(fix(format!("Keep this version and install its {} build", choice.variant), &choice.command))
}

/// Advice never costs a download.
pub(crate) fn fixes_for(names: &[String], machines: &[Machine], options: &Options) -> Vec<Fix> {
    let options = Options { offline: true, ..options.clone() };
    let sources = Sources::new(&options, machines);
    let wanted = names.iter().map(|name| (name.clone(), VersionSpecifiers::empty())).collect();
    match Resolver::new(wanted, &sources, machines, &ResolveRequest::default())
        .and_then(|resolver| resolver.resolution(false))
    {
        Ok(resolution) => fixes(&resolution),
        Err(_) => vec![fix(
            "Get the command for your GPU, on that machine",
            &format!("kernelfit resolve {}", names.join(" ")),
        )],
    }
}

fn fix(summary: impl Into<String>, command: &str) -> Fix {
    Fix { summary: summary.into(), command: Some(command.to_owned()) }
}

pub(crate) fn fixes(resolution: &Resolution) -> Vec<Fix> {
    if let Some(choice) = &resolution.choice {
        let pythons = if resolution.python.is_none() {
            format!(", for Python {}", python_range(choice))
        } else {
            String::new()
        };
        return vec![fix(format!("Install the newest build that runs, {choice}{pythons}"), &choice.command)];
    }
    let gains = resolution.limits.iter().filter_map(|limit| {
        Some(fix(limit.message.trim_end_matches('.'), &limit.would_allow.as_ref()?.command))
    });
    let elsewhere = resolution
        .elsewhere
        .iter()
        .map(|choice| fix(format!("Install {choice}, {}", choice.channel), &choice.command));
    let for_jetson = resolution
        .notes
        .iter()
        .filter(|note| *note == JETSON_WHEELS)
        .map(|note| Fix { summary: note.trim_end_matches('.').into(), command: None });
    let fixes: Vec<_> =
        for_jetson.chain(gains).chain(elsewhere).chain(resolution.by_retargeting.clone()).collect();
    let build = resolution.from_source.iter().filter(|_| fixes.is_empty());
    let build: Vec<_> =
        build.map(|build| fix(format!("Build {build}, which takes hours"), &build.command)).collect();
    [fixes, build].concat()
}
