//! Fixes for a package that does not get loaded. They need no index: versions come from what the installed
//! packages require, from the catalog, and from the table of library names.

use pep440_rs::VersionSpecifiers;

use super::propose::reinstall;
use crate::catalog::builds;
use crate::catalog::family::Family;
use crate::model::installation::{Installation, Shell};
use crate::model::known;
use crate::model::library_names::{self, LibraryName};
use crate::model::load_facts::LoadFacts;
use crate::model::loading::{LoadFault, PathCure};
use crate::model::package::Package;
use crate::model::package_facts::IndexKind;
use crate::model::requirement::is_pinned;
use crate::model::variant::Variant;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, CondaInstall, Install, package_word};
use crate::rules::blame::Blame;
use crate::rules::loading::Kind;
use crate::rules::package::cuda_of;
use crate::words::list;
use crate::{Fix, Machine};

/// One package that does not load.
pub(super) struct Loader<'a> {
    pub installation: &'a Installation,
    pub package: &'a Package,
    pub machines: &'a [Machine],
}

impl Loader<'_> {
    pub fn fixes(&self, kind: &Kind) -> Vec<Fix> {
        match kind {
            Kind::Loader { faults, blame, .. } => self.for_blame(faults, blame),
            Kind::HostFails(_) => Vec::new(),
            Kind::Partner { name, installed } => {
                self.same_release(name, *installed).into_iter().collect()
            }
            Kind::OldCudnn { wanted, owner } => {
                let major = wanted.release()[0];
                let need = self.requirement(&owner.name, &format!(">={wanted},<{}", major + 1));
                vec![self.install("Install the cuDNN that it was built for", owner, vec![need])]
            }
        }
    }

    fn for_blame(&self, faults: &[&LoadFault], blame: &Blame) -> Vec<Fix> {
        let owner = |name: &str| self.installation.named(name).unwrap_or(self.package);
        match blame {
            Blame::SearchPath => self.search_path().into_iter().collect(),
            Blame::Damaged(name) => {
                let fix = reinstall(self.installation, owner(name));
                vec![Fix {
                    summary: format!("Install {name} again"),
                    ..fix
                }]
            }
            Blame::Absent { .. } => vec![self.supply(faults)],
            Blame::OtherCuda => {
                let host = self
                    .package
                    .host_name()
                    .and_then(|name| self.installation.package(name));
                let mut fixes = host.map(|host| self.for_host(host)).unwrap_or_default();
                fixes.push(self.supply(faults));
                fixes
            }
            Blame::OtherHost(name) => self.for_host(owner(name)),
            Blame::NoHost(name) => {
                let wanted = self
                    .package
                    .wanted_host(name)
                    .unwrap_or_else(VersionSpecifiers::empty);
                vec![self.install(
                    &format!("Install {name}"),
                    self.package,
                    vec![format!("{name}{wanted}")],
                )]
            }
            Blame::Version(name) => {
                let (owner, major) = (
                    owner(name),
                    owner(name).release().map(|release| release.release()[0]),
                );
                let newer = format!(
                    ">{},<{}",
                    owner.version.as_deref().unwrap_or("0"),
                    major.unwrap_or(0) + 1
                );
                if self.installation.broken_pin_on(owner).is_some() {
                    return vec![self.install(
                        "Install the version that is asked for",
                        owner,
                        vec![self.requirement(name, "")],
                    )];
                }
                vec![self.install(
                    "Install a newer version",
                    owner,
                    vec![format!("{name}{newer}")],
                )]
            }
            Blame::System(name) => vec![self.for_system(name)],
            Blame::Itself => vec![reinstall(self.installation, self.package)],
        }
    }

    fn printer(&self) -> CommandPrinter {
        CommandPrinter::of(self.installation)
    }

    /// With the tool that installed `like`.
    fn install(&self, summary: &str, like: &Package, requirements: Vec<String>) -> Fix {
        let installer = self.installation.installer_of(like);
        let requirements = requirements.iter().map(|need| package_word(need)).collect();
        let command = if installer.is_conda() {
            Command::Conda(CondaInstall {
                specs: requirements,
                ..CondaInstall::default()
            })
        } else {
            Command::Install(Install {
                requirements,
                ..Install::default()
            })
        };
        Fix::new(
            Action::Require,
            summary,
            self.printer().using(installer).print(&command),
        )
    }

    fn requirement(&self, name: &str, otherwise: &str) -> String {
        let bounds = bounds_for(
            self.installation,
            self.package,
            name,
            otherwise,
            self.machines,
        );
        format!("{name}{bounds}").replace(' ', "")
    }

    fn search_path(&self) -> Option<Fix> {
        let printer = self.printer();
        let (summary, command) = match self.package.loading.as_ref()?.path_cure.as_ref()? {
            PathCure::Remove { folders, rest, .. } => {
                let command = if rest.is_empty() {
                    Command::Unset(vec!["LD_LIBRARY_PATH".to_owned()])
                } else {
                    Command::set("LD_LIBRARY_PATH", rest.join(":"))
                };
                (
                    format!(
                        "Take {} off LD_LIBRARY_PATH, here and wherever it is set",
                        list(folders, "and")
                    ),
                    command,
                )
            }
            PathCure::Add(folders) => (
                "Put it on the search path".to_owned(),
                self.prepend(folders),
            ),
        };
        Some(Fix::new(
            Action::SearchPath,
            summary,
            printer.print(&command),
        ))
    }

    fn prepend(&self, folders: &[String]) -> Command {
        let (variable, separator) = if self.printer().shell == Shell::Sh {
            ("LD_LIBRARY_PATH", ":")
        } else {
            ("PATH", ";")
        };
        Command::Set {
            values: Vec::new(),
            paths: vec![(variable.to_owned(), folders.join(separator))],
        }
    }

    /// Installs the libraries that are not there.
    fn supply(&self, faults: &[&LoadFault]) -> Fix {
        let rows = missing_libraries(self.package, faults);
        let names = list(
            faults.iter().filter_map(|fault| fault.lack.library()),
            "and",
        );
        if self.installation.installer_of(self.package).is_conda() && !rows.is_empty() {
            let mut specs: Vec<_> = rows.iter().map(|row| row.conda.to_owned()).collect();
            specs.dedup();
            specs.push(format!("cuda-version={}", rows[0].cuda.major));
            return self.install("Install the libraries that it needs", self.package, specs);
        }
        let wheels: Vec<_> = rows
            .iter()
            .filter_map(|row| Some((row.wheel?, row)))
            .collect();
        if wheels.is_empty() {
            let summary = match rows.first() {
                Some(row) => format!(
                    "Install the libraries of CUDA {} with conda or from NVIDIA, and put them on the search path",
                    row.cuda
                ),
                None => format!(
                    "Install {names} with the system's package manager, or put its folder on the search path"
                ),
            };
            return Fix::new(Action::Advice, summary, None);
        }

        let requirements = wheels
            .iter()
            .map(|(wheel, row)| self.requirement(wheel, row.bounds))
            .collect();
        let mut command = Command::Install(Install {
            requirements,
            ..Install::default()
        });
        let mut summary = "Install the libraries that it needs".to_owned();
        if !finds_wheels(self.package)
            && let Some(site) = site_of(self.package, faults[0])
        {
            let is_windows = self.printer().shell != Shell::Sh;
            let mut folders: Vec<_> = wheels
                .iter()
                .filter_map(|(_, row)| Some(format!("{site}{}", row.folder(is_windows)?)))
                .collect();
            folders.dedup();
            command = Command::Then(vec![command, self.prepend(&folders)]);
            summary += ", and put them on the search path";
        } else if let Some(call) = LoadFacts::of(self.package).request {
            summary += &format!(", and call {call} in the program");
        }
        let printer = self
            .printer()
            .using(self.installation.installer_of(self.package));
        Fix::new(Action::Require, summary, printer.print(&command))
    }

    /// The build of the package that goes with the host that is there.
    fn for_host(&self, host: &Package) -> Vec<Fix> {
        let (name, host_name) = (
            known::canonical(&self.package.name),
            known::canonical(&host.name),
        );
        let Some(release) = host.release() else {
            return Vec::new();
        };
        let summary = format!("Install the {name} that was built for {}", host.title());
        let installer = self.installation.installer_of(self.package);
        let printer = self.printer().using(installer);
        let variant = host.variant().filter(|variant| *variant != Variant::Other);
        let index = variant.and_then(|variant| known::publishing(&host_name).index_of(variant));

        let mut of_release =
            builds::of(&host_name).filter(|build| build.version.release() == release.release());
        if Family::of(&name).is_some()
            && let Some(version) = of_release.find_map(|build| build.version_of(&name))
        {
            if installer.is_conda() {
                return vec![self.install(
                    &summary,
                    self.package,
                    vec![format!("{name}={version}")],
                )];
            }
            let install = Install {
                replace: vec![name.clone()],
                no_deps: true,
                index: index.map(|index| (IndexKind::IndexUrl, index)),
                ..Install::of(&format!("{name}=={version}"))
            };
            return vec![Fix::new(
                Action::Require,
                summary,
                printer.print(&Command::Install(install)),
            )];
        }

        let mut fixes = Vec::new();
        // Where each release pins its host, the installer finds the one that accepts this host.
        if self
            .package
            .dependency_on(&host_name)
            .is_some_and(|need| is_pinned(&need.bounds()))
        {
            let own = self
                .package
                .version
                .as_deref()
                .and_then(|version| version.split('+').next())
                .unwrap_or("0");
            fixes.push(self.install(
                &summary,
                self.package,
                vec![format!("{name}!={own}"), format!("{host_name}=={release}")],
            ));
        } else {
            let command = Command::run("kernelfit resolve")
                .with_package(&name)
                .with(format!("{host_name}=={release}"));
            fixes.push(Fix::new(
                Action::Advice,
                format!("Find a {name} that was built for {}", host.title()),
                printer.print(&command),
            ));
            let rebuild = Install {
                replace: vec![name.clone()],
                no_deps: true,
                no_cache: true,
                no_isolation: true,
                ..Install::of(&name)
            };
            let summary = format!("Or compile it again, against {}", host.title());
            fixes.push(Fix::new(
                Action::Build,
                summary,
                printer.print(&Command::Install(rebuild)),
            ));
        }
        fixes
    }

    fn same_release(&self, partner: &str, installed: Option<&Package>) -> Option<Fix> {
        // The plugin follows the package that it plugs into, and brings its own parts along.
        let is_own_part = self
            .package
            .dependency_on(&known::canonical(partner))
            .is_some();
        let (name, release) = match installed {
            Some(partner) if !is_own_part => (self.package.name.as_str(), partner.release()?),
            _ => (partner, self.package.release()?),
        };
        Some(self.install(
            "Install the release that matches",
            self.package,
            vec![format!("{name}=={release}")],
        ))
    }

    fn for_system(&self, name: &str) -> Fix {
        if name == "libstdc++" && self.installation.installer.is_conda() {
            let install = CondaInstall {
                specs: vec!["libstdcxx-ng".to_owned()],
                channels: vec!["conda-forge".to_owned()],
                ..CondaInstall::default()
            };
            return Fix::new(
                Action::Require,
                "Install a newer libstdc++",
                self.printer().print(&Command::Conda(install)),
            );
        }
        let summary = format!(
            "Use a system, container or conda environment with a newer {name}, or an older {}",
            self.package.name
        );
        Fix::new(Action::Advice, summary, None)
    }
}

/// NVIDIA's libraries among those that are missing, each once.
pub(crate) fn missing_libraries(
    package: &Package,
    faults: &[&LoadFault],
) -> Vec<&'static LibraryName> {
    let mut rows: Vec<&LibraryName> = Vec::new();
    for name in faults.iter().filter_map(|fault| fault.lack.library()) {
        let row = library_names::of_file(name, cuda_of(package));
        rows.extend(row.filter(|row| !rows.iter().any(|other| std::ptr::eq(*other, *row))));
    }
    rows
}

/// The versions of the wheel `name` to install for `user`: what is required of it, what an extra of `user`
/// asks for, or `otherwise`. Releases that have dropped one of the GPUs are left out.
pub(crate) fn bounds_for(
    installation: &Installation,
    user: &Package,
    name: &str,
    otherwise: &str,
    machines: &[Machine],
) -> VersionSpecifiers {
    let mut bounds: Vec<_> = installation
        .pins_on(name)
        .into_iter()
        .flat_map(|pin| pin.bounds)
        .collect();
    if bounds.is_empty() {
        let own = user
            .requires
            .iter()
            .find(|need| known::normalise(need.name()) == known::normalise(name));
        bounds.extend(own.into_iter().flat_map(|need| need.bounds()));
    }
    if bounds.is_empty() {
        bounds.extend(otherwise.parse::<VersionSpecifiers>().into_iter().flatten());
    }
    let exact = bounds
        .iter()
        .find(|bound| is_pinned(&(*bound).clone().into()));
    if let Some(exact) = exact {
        return exact.clone().into();
    }
    let oldest = machines
        .iter()
        .flat_map(|machine| &machine.gpus)
        .filter_map(|gpu| gpu.cc.last())
        .min();
    let floors = known::vendor_of_wheel(name).map_or(&[][..], |vendor| &vendor.floors);
    if let Some((release, _)) = floors
        .iter()
        .find(|(_, floor)| oldest.is_some_and(|cc| cc < floor))
    {
        bounds.extend(format!("<{release}").parse().ok());
    }
    let mut distinct = Vec::new();
    for bound in bounds {
        if !distinct.contains(&bound) {
            distinct.push(bound);
        }
    }
    distinct.into_iter().collect()
}

/// A package that names NVIDIA's wheels, if only in an extra, also looks in them.
pub(crate) fn finds_wheels(package: &Package) -> bool {
    LoadFacts::of(package).wheels.is_some()
        || package
            .requires
            .iter()
            .any(|need| known::vendor_of_wheel(need.name()).is_some())
}

/// The folder that the package is installed in, with its closing separator.
pub(crate) fn site_of<'a>(package: &Package, fault: &'a LoadFault) -> Option<&'a str> {
    let path = &fault.wanted_by.path;
    let attempts = package
        .loading
        .iter()
        .flat_map(|loading| &loading.attempts)
        .map(|attempt| &attempt.file);
    let mut own = package
        .libraries
        .iter()
        .map(|library| &library.path)
        .chain(attempts);
    let length =
        own.find_map(|file| Some(path.replace('\\', "/").strip_suffix(file.as_str())?.len()));
    path.get(..length.or_else(|| Some(path.find("-packages")? + "-packages/".len()))?)
}
