//! The command that puts a wheel of ours in place of an installed copy, and leaves its neighbours alone.

use std::path::PathBuf;

use pep508_rs::MarkerEnvironment;

use crate::error::Result;
use crate::model::installation::{Installation, Installer};
use crate::model::known;
use crate::model::package::Package;
use crate::model::package_facts::BuildKey;
use crate::model::requirement::{Requirement, bounds, title};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::report::command::{Command, CommandPrinter, Install, path_word};
use crate::sources::open::Sources;
use crate::sources::wheel::Wheel;
use crate::{Channel, Finding, Options, Severity};

/// The command for these wheels, and a note for each installed package whose pin one of them does not meet.
pub(crate) fn advice(wheels: &[PathBuf], options: &Options) -> Result<(String, Vec<Finding>)> {
    let sources = Sources::new(options, &[]);
    let mut destination = Installation::of(Vec::new());
    let environment = sources.environment()?;
    sources.set_destination(&mut destination, environment);
    if let Some(environment) = environment {
        destination.packages = environment
            .installed()
            .into_iter()
            .map(|(package, _)| package)
            .collect();
    }
    let installed = &destination.packages;
    let markers = Want::of(&destination.interpreter, &[]).markers();
    let mut steps = Vec::new();
    let mut notes = Vec::new();
    for wheel in wheels {
        let package = Wheel::at(wheel)?.describe()?;
        // Letting pip resolve a host could replace the very build that runs.
        let mut missing = needs(&package, &markers);
        missing
            .retain(|need| known::host(need.name.as_ref()).is_none() && !is_met(need, installed));
        missing.extend(unstated_pins(&package, &destination));
        notes.extend(conflicts(&package, &missing, installed, &markers));
        if !missing.is_empty() {
            let unmarked = missing.into_iter().map(|need| {
                Requirement {
                    marker: Default::default(),
                    ..need
                }
                .to_string()
            });
            steps.push(Command::Install(Install {
                requirements: unmarked.collect(),
                ..Install::default()
            }));
        }
        steps.push(Command::Install(Install {
            requirements: vec![path_word(&wheel.to_string_lossy())],
            replace: vec![known::normalise(&package.name)],
            no_deps: true,
            ..Install::default()
        }));
    }
    // conda does not install wheels.
    let installer = if destination.installer.is_conda() {
        Installer::Pip
    } else {
        destination.installer
    };
    Ok((
        CommandPrinter::of(&destination)
            .using(installer)
            .print(&Command::Then(steps)),
        notes,
    ))
}

/// What a release needs although its metadata does not say so, as `resolve` adds it, unless that holds already.
fn unstated_pins(package: &Package, destination: &Installation) -> Vec<Requirement> {
    let Some(version) = package.release() else {
        return Vec::new();
    };
    let platform = destination
        .interpreter
        .platform
        .unwrap_or(crate::Platform::LinuxX86_64);
    let key = BuildKey {
        version: &version,
        variant: Variant::Other,
        platform,
        channel: Channel::Default,
    };
    let pins = known::publishing(&package.name).facts(&key).pins;
    let holds = |pin: &Requirement| {
        let installed = destination
            .package(pin.name.as_ref())
            .and_then(Package::parsed_version);
        installed.is_some_and(|version| bounds(pin).contains(&version))
    };
    pins.iter()
        .filter_map(|pin| crate::model::requirement::parse(pin).ok())
        .filter(|pin| !holds(pin))
        .collect()
}

fn needs(package: &Package, markers: &MarkerEnvironment) -> Vec<Requirement> {
    let all = package.requires.iter().filter_map(|need| need.parsed());
    all.filter(|need| need.evaluate_markers(markers, &[]))
        .collect()
}

/// The pins that installing `package` and its `missing` dependencies would break.
fn conflicts(
    package: &Package,
    missing: &[Requirement],
    installed: &[Package],
    markers: &MarkerEnvironment,
) -> Vec<Finding> {
    let name = known::canonical(&package.name);
    let mut notes = Vec::new();
    for other in installed.iter().filter(|other| !other.is(&name)) {
        for pin in needs(other, markers) {
            let pins = format!("{} pins {}", other.title(), title(&pin));
            if let Some(need) = missing.iter().find(|need| need.name == pin.name)
                && is_met(&pin, installed)
                && !bounds(&pin).is_empty()
            {
                let message = format!(
                    "The wheel needs {}, and {pins}. Give the wheel an environment of its own.",
                    title(need)
                );
                notes.push(Finding {
                    severity: Severity::Warning,
                    ..Finding::note(&other.name, message)
                });
            }
            // pip's own test, in which a pin may name a variant.
            let is_refused = package
                .parsed_version()
                .is_some_and(|version| !bounds(&pin).contains(&version));
            if is_refused && known::canonical(pin.name.as_ref()) == name {
                let message = format!(
                    "{pins}. The command leaves it in place, but `pip check` will complain, and installing \
                     it again without --no-deps would undo this."
                );
                notes.push(Finding::note(&other.name, message));
            }
        }
    }
    notes
}

/// Only NVIDIA's libraries are moved to meet a bound: the wheel's binaries were linked against those very
/// ones.
fn is_met(need: &Requirement, installed: &[Package]) -> bool {
    let name = known::canonical(need.name.as_ref());
    let Some(package) = installed.iter().find(|package| package.is(&name)) else {
        return false;
    };
    let version = package.parsed_version();
    !name.starts_with("nvidia-") || version.is_none_or(|version| bounds(need).contains(&version))
}
