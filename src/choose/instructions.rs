//! Install instructions that also replace a wrong build.
//!
//! `==2.5.1` is met by an installed `2.5.1+cpu`, and pip then changes nothing. So a build is either named
//! with its variant, or installed by force.

use pep440_rs::Version;

use super::Chooser;
use super::search::{Found, Relaxed};
use crate::catalog::builds::{Build, conda_cudnn};
use crate::model::installation::Installer;
use crate::model::known;
use crate::model::package_facts::{BuildFacts, IndexKind};
use crate::model::platform::Os;
use crate::report::action::Action;
use crate::report::command::{Command, CondaInstall, Install};
use crate::{Channel, Choice, ComputeCapability, InstallFormat, Release};

/// The packages to take from one build.
struct Selection<'a> {
    build: &'a Build,
    habits: BuildFacts,
    packages: Vec<(&'static str, Version)>,
    /// Companions whose version conda chooses.
    unpinned: Vec<&'a str>,
    python: Option<Release>,
    oldest_gpu: Option<ComputeCapability>,
}

impl Chooser<'_> {
    pub(super) fn choice(&self, Found { build, outcome }: Found, relaxed: Relaxed) -> Choice {
        let (names, pythons) = (
            self.search.names(build, relaxed),
            self.search.pythons(build, relaxed),
        );
        let own_python = self
            .search
            .want
            .python
            .filter(|python| pythons.contains(python));
        let wanted = self.search.wanted.iter().map(|(name, _)| name.as_str());
        let mut habits = build.facts();
        let of_companions = habits
            .pins_with
            .iter()
            .filter(|(companion, _)| names.contains(&companion.as_str()));
        habits
            .pins
            .extend(of_companions.map(|(_, pin)| pin.clone()));
        let selection = Selection {
            build,
            habits,
            packages: names
                .iter()
                .filter_map(|name| Some((*name, build.version_of(name)?)))
                .collect(),
            unpinned: wanted
                .filter(|name| !names.contains(name) && !relaxed.companions)
                .collect(),
            python: own_python.or(pythons.last().copied()),
            oldest_gpu: self.capabilities().first().copied(),
        };
        let is_conda = build.channel.is_conda();
        let needs_own_environment = if is_conda {
            self.format != InstallFormat::Conda || own_python.is_none()
        } else {
            own_python != self.search.want.python
        };
        let mut printer = match self.format {
            _ if is_conda => self.printer.clone(),
            InstallFormat::Uv => self.printer.using(Installer::Uv),
            _ => self.printer.using(Installer::Pip),
        };
        if needs_own_environment {
            printer = printer.elsewhere();
        }
        let indexes = self.printer.with_indexes(&Install::default());
        let (command, program) = match self.format {
            InstallFormat::Requirements if !is_conda => {
                (selection.requirements_txt(&indexes), Vec::new())
            }
            InstallFormat::Pyproject if !is_conda => (selection.pyproject(&indexes), Vec::new()),
            _ => {
                let command = if is_conda {
                    selection.conda(needs_own_environment)
                } else {
                    selection.pip()
                };
                (printer.print(&command), printer.program(&command))
            }
        };
        let (installed, oldest_driver) = self.search.installed(build, relaxed);
        Choice {
            packages: selection
                .packages
                .iter()
                .map(|(name, version)| (name.to_string(), version.to_string()))
                .collect(),
            variant: build.variant.to_string(),
            command,
            channel: build.channel,
            third_party: matches!(build.channel, Channel::Community | Channel::CondaForge),
            verdict: outcome.verdict,
            evidence: outcome.evidence,
            oldest_driver,
            glibc: build.glibc(),
            pythons,
            program,
            order: names.iter().map(ToString::to_string).collect(),
            release: build.version.clone(),
            install: match selection.pip() {
                Command::Install(install) if !is_conda && !needs_own_environment => Some(install),
                _ => None,
            },
            conda: match selection.conda(needs_own_environment) {
                Command::Conda(install) if is_conda => Some(install),
                _ => None,
            },
            action: if needs_own_environment {
                Action::InstallElsewhere
            } else {
                Action::Install(installed.into())
            },
        }
    }
}

impl Selection<'_> {
    /// An old build without a local version differs from the default one by its address alone.
    fn folder(&self) -> Option<&String> {
        if self.build.is_tagged() {
            None
        } else {
            self.habits.by_address.as_ref()
        }
    }

    fn requirement(&self, name: &str, version: &Version) -> String {
        if self.habits.one_variant.iter().any(|other| other == name) {
            format!("{name}=={version}")
        } else if let (Some(folder), Some(python)) = (self.folder(), self.python) {
            format!(
                "{name} @ {folder}/{name}-{version}-{}.whl",
                self.tags(python)
            )
        } else if self.build.is_tagged() {
            format!("{name}=={version}+{}", self.build.variant)
        } else {
            format!("{name}=={version}")
        }
    }

    fn requirements(&self) -> Vec<String> {
        let own = self
            .packages
            .iter()
            .map(|(name, version)| self.requirement(name, version));
        own.chain(self.habits.pins.iter().cloned()).collect()
    }

    fn tags(&self, python: Release) -> String {
        let abi = match python {
            _ if python.major == 2 => "mu",
            _ if python < Release::new(3, 8) => "m",
            _ => "",
        };
        let platform = if self.build.platform.os() == Os::Windows {
            "win_amd64"
        } else {
            "linux_x86_64"
        };
        format!(
            "cp{0}{1}-cp{0}{1}{abi}-{platform}",
            python.major, python.minor
        )
    }

    fn pip(&self) -> Command {
        let mut install = Install {
            requirements: self.requirements(),
            index: self.habits.index.clone(),
            ..Install::default()
        };
        if !self.build.is_tagged() {
            install.replace = self
                .packages
                .iter()
                .map(|(name, _)| name.to_string())
                .collect();
        }
        Command::Install(install)
    }

    /// `indexes` holds those that the user has named.
    fn requirements_txt(&self, indexes: &Install) -> String {
        let mut lines = indexes.index_lines();
        if let Some((kind, address)) = &self.habits.index {
            // The file's other requirements still need the default index.
            let kind = if *kind == IndexKind::IndexUrl {
                IndexKind::ExtraIndexUrl
            } else {
                *kind
            };
            lines.push(format!("{} {address}", kind.option()));
        }
        for line in self.requirements() {
            // `===` refuses an installed variant.
            lines.push(if self.build.channel == Channel::Default {
                line.replacen("==", "===", 1)
            } else {
                line
            });
        }
        lines.join("\n")
    }

    fn pyproject(&self, indexes: &Install) -> String {
        let quoted: Vec<_> = self
            .requirements()
            .iter()
            .map(|requirement| format!("\"{requirement}\""))
            .collect();
        let mut text = format!(
            "[project]\ndependencies = [{}]{}",
            quoted.join(", "),
            indexes.uv_table()
        );
        let (Some((kind, address)), None) = (&self.habits.index, self.folder()) else {
            return text;
        };
        let name = format!(
            "{}-{}",
            self.build.family.publishing().index_name,
            self.build.variant
        );
        text += &format!("\n\n[[tool.uv.index]]\nname = \"{name}\"\nurl = \"{address}\"");
        if *kind == IndexKind::FindLinks {
            text += "\nformat = \"flat\"";
        }
        text += "\nexplicit = true\n\n[tool.uv.sources]";
        for (package, _) in &self.packages {
            text += &format!("\n{package} = {{ index = \"{name}\" }}");
        }
        text
    }

    fn conda(&self, needs_own_environment: bool) -> Command {
        let (name, version) = (self.build.name(), &self.build.version);
        let mut install = CondaInstall {
            channels: self.habits.conda_channels.clone(),
            ..CondaInstall::default()
        };
        if needs_own_environment && let Some(python) = self.python {
            install.create = Some(format!("{name}{version}"));
            install.specs.push(format!("python={python}"));
        }
        install.specs.push(
            self.habits
                .conda_spec
                .clone()
                .unwrap_or(format!("{name}={version}")),
        );
        install.specs.extend(
            self.packages
                .iter()
                .skip(1)
                .map(|(name, version)| format!("{name}={version}")),
        );
        if self.build.channel == Channel::CondaForge {
            install
                .specs
                .extend(self.unpinned.iter().map(|name| name.to_string()));
            install.specs.extend(self.cudnn_pin());
        }
        install.specs.extend(
            self.habits
                .conda_extras
                .iter()
                .chain(&self.habits.pins)
                .cloned(),
        );
        Command::Conda(install)
    }

    /// The solver would take the newest cuDNN that the build allows, which may have dropped the GPU.
    fn cudnn_pin(&self) -> Option<String> {
        let (cudnn, floor) = known::cudnn().floors.last()?;
        let oldest = conda_cudnn(&self.build.package(self.build.name())?);
        let is_open = oldest.is_none_or(|oldest| oldest.major == cudnn.major);
        (is_open && self.oldest_gpu < Some(*floor)).then(|| format!("cudnn<{cudnn}"))
    }
}
