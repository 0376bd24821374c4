//! What else can be done for a package that does not get loaded: the steps that no installer takes, and advice where
//! the planner has found nothing.

use crate::catalog::family::Family;
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::load_facts::LoadFacts;
use crate::model::loading::{LoadFault, PathCure};
use crate::model::package::Package;
use crate::model::package_facts::IndexKind;
use crate::model::variant::Variant;
use crate::plan::conda::spec_of;
use crate::plan::demands::{Supply, missing_libraries};
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, CondaInstall, Install, package_word};
use crate::rules::blame::Blame;
use crate::words::list;
use crate::{Fix, Machine};

pub(super) fn fixes(
    installation: &Installation,
    package: &Package,
    faults: &[&LoadFault],
    blame: &Blame,
    machines: &[Machine],
) -> Vec<Fix> {
    let printer = CommandPrinter::of(installation);
    match blame {
        Blame::SearchPath => Vec::from_iter(search_path(package, &printer)),
        Blame::Damaged(name) => vec![reinstall(
            installation,
            installation.named(name).unwrap_or(package),
        )],
        Blame::Itself => vec![reinstall(installation, package)],
        Blame::Absent { .. } => {
            let Supply {
                requirements,
                folders,
            } = Supply::of(installation, package, faults, machines);
            let mut fixes = Vec::new();
            if !requirements.is_empty() && !installation.installer_of(package).is_conda() {
                let mut commands = vec![Command::Install(Install {
                    requirements,
                    ..Install::default()
                })];
                if !folders.is_empty() {
                    commands.push(printer.add_to_search_path(&folders));
                }
                let command = printer
                    .using(installation.installer_of(package))
                    .print(&Command::Then(commands));
                fixes.push(Fix::new(
                    Action::Advice,
                    "Install the libraries that it needs",
                    command,
                ));
            }
            fixes.extend(supply(package, faults));
            fixes
        }
        Blame::OtherCuda => {
            let host = package
                .host_name()
                .and_then(|name| installation.package(name));
            for_host(installation, package, host)
        }
        Blame::OtherHost(name) => for_host(installation, package, installation.named(name)),
        Blame::Version(name) => {
            let owner = installation.named(name).unwrap_or(package);
            vec![match installation.broken_pin_on(owner) {
                Some(pin) => advice(
                    installation,
                    "Install the version that is asked for",
                    format!("{name}{}", pin.bounds),
                ),
                None => {
                    let version = owner.release().unwrap_or(pep440_rs::Version::new([0]));
                    let newer = format!("{name}>{version},<{}", version.release()[0] + 1);
                    advice(installation, "Try a newer version", newer)
                }
            }]
        }
        Blame::System(name) if *name == "libstdc++" && installation.installer.is_conda() => {
            let install = CondaInstall {
                specs: vec!["libstdcxx-ng".to_owned()],
                channels: vec!["conda-forge".to_owned()],
                ..CondaInstall::default()
            };
            let command = printer.print(&Command::Conda(install));
            vec![Fix::new(
                Action::Advice,
                "Install a newer libstdc++",
                command,
            )]
        }
        Blame::System(name) => {
            let summary = format!(
                "Use a system, container or conda environment with a newer {name}, or an older {}",
                package.name
            );
            vec![Fix::new(Action::Advice, summary, None)]
        }
        Blame::NoHost(_) => Vec::new(),
    }
}

/// An installation whose result nothing has judged.
fn advice(installation: &Installation, summary: &str, requirement: String) -> Fix {
    let command = Command::Install(Install::of(&requirement.replace(' ', "")));
    Fix::new(
        Action::Advice,
        summary,
        CommandPrinter::of(installation).print(&command),
    )
}

/// For a plugin and its partner, which have to be of one release. The plugin follows the package that it plugs into,
/// and brings its own parts along.
pub(super) fn same_release(
    installation: &Installation,
    package: &Package,
    name: &str,
    partner: Option<&Package>,
) -> Option<Fix> {
    let is_own_part = package.dependency_on(&known::canonical(name)).is_some();
    let requirement = match partner {
        Some(partner) if !is_own_part => format!("{}=={}", package.name, partner.release()?),
        _ => format!("{name}=={}", package.release()?),
    };
    Some(advice(
        installation,
        "Install the release that matches",
        requirement,
    ))
}

fn search_path(package: &Package, printer: &CommandPrinter) -> Option<Fix> {
    let (mut summary, command) = match package.loading.as_ref()?.path_cure.as_ref()? {
        PathCure::Remove { folders, rest, .. } => {
            let command = if rest.is_empty() {
                Command::Unset(vec!["LD_LIBRARY_PATH".to_owned()])
            } else {
                Command::set("LD_LIBRARY_PATH", rest.join(":"))
            };
            let folders = list(folders, "and");
            (
                format!("Take {folders} off LD_LIBRARY_PATH, here and wherever it is set"),
                command,
            )
        }
        PathCure::Add(folders) => (
            "Put it on the search path".to_owned(),
            printer.add_to_search_path(folders),
        ),
    };
    if package.loading.as_ref()?.preload.is_some() {
        summary = format!(
            "Run `kernelfit fix`, which has the environment load the right copies by itself. Or: {summary}"
        );
    }
    Some(Fix::new(
        Action::SearchPath,
        summary,
        printer.print(&command),
    ))
}

/// For libraries that no wheel has, or that the program has to ask for.
fn supply(package: &Package, faults: &[&LoadFault]) -> Option<Fix> {
    let rows = missing_libraries(package, faults);
    let summary = match rows.first() {
        _ if rows.iter().any(|row| row.wheel.is_some()) => {
            format!(
                "Once they are installed, call {} in the program",
                LoadFacts::of(package).request?
            )
        }
        Some(row) => format!(
            "Install the libraries of CUDA {} with conda or from NVIDIA, and put them on the search path",
            row.cuda
        ),
        None => format!(
            "Install {} with the system's package manager, or put its folder on the search path",
            list(
                faults.iter().filter_map(|fault| fault.lack.library()),
                "and"
            )
        ),
    };
    Some(Fix::new(Action::Advice, summary, None))
}

/// For an extension that was built for another host. The planner knows the builds of a family.
fn for_host(installation: &Installation, package: &Package, host: Option<&Package>) -> Vec<Fix> {
    let Some((host, release)) = host.and_then(|host| Some((host, host.release()?))) else {
        return Vec::new();
    };
    let name = known::canonical(&package.name);
    if Family::of(&name).is_some() {
        return Vec::new();
    }
    let printer = CommandPrinter::of(installation).using(installation.installer_of(package));
    let resolve = Command::run("kernelfit resolve")
        .with_package(&name)
        .with(format!("{}=={release}", known::canonical(&host.name)));
    let rebuild = Command::Install(Install {
        replace: vec![name.clone()],
        no_deps: true,
        no_cache: true,
        no_isolation: true,
        requirements: package
            .provenance
            .as_requirement()
            .unwrap_or(vec![package_word(&name)]),
        ..Install::default()
    });
    let host = host.title();
    vec![
        Fix::new(
            Action::Advice,
            format!("Find a {name} that was built for {host}"),
            printer.print(&resolve),
        ),
        Fix::new(
            Action::Build,
            format!("Or compile it again, against {host}"),
            printer.print(&rebuild),
        ),
    ]
}

pub(super) fn reinstall(installation: &Installation, package: &Package) -> Fix {
    let Some(version) = &package.version else {
        return Fix::new(Action::Advice, "Download or build it again", None);
    };
    let name = package_word(&package.name);
    let installer = installation.installer_of(package);
    let command = if installer.is_conda() {
        Command::Conda(CondaInstall {
            specs: Vec::from_iter(spec_of(package)),
            reinstall: true,
            ..Default::default()
        })
    } else if let Some(requirements) = package.provenance.as_requirement() {
        // An index's package of that name may be someone else's.
        Command::Install(Install {
            requirements,
            no_deps: true,
            replace: vec![name],
            ..Install::default()
        })
    } else {
        // A variant is on its publisher's index alone.
        let variant = package
            .variant()
            .filter(|variant| *variant != Variant::Other);
        let index = Family::of(&name)
            .zip(variant)
            .and_then(|(family, variant)| family.publishing().index_of(variant));
        Command::Install(Install {
            no_deps: true,
            no_cache: true,
            index: index.map(|index| (IndexKind::ExtraIndexUrl, index)),
            replace: vec![name.clone()],
            ..Install::of(&format!("{name}=={version}"))
        })
    };
    Fix::new(
        Action::Reinstall,
        format!("Install {} again", package.name),
        CommandPrinter::of(installation)
            .using(installer)
            .print(&command),
    )
}
