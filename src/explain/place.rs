//! Where the reporter's program runs: the platform, the Python and the installer that a command has to fit.

use std::sync::LazyLock;

use super::case::Case;
use super::facts::{Fact, Place};
use crate::model::facts::{is_tegra, rows};
use crate::model::installation::{Installation, Installer, ProjectTool, Shell};
use crate::model::platform::Os;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter};
use crate::{Code, Finding, Fix, Gpu, Platform};

/// A program that brings a Python of its own, which the `pip` on PATH does not reach.
pub(super) struct Application {
    pub name: &'static str,
    pub spelling: &'static str,
    /// Its Python, from its own folder.
    windows: &'static str,
    linux: Option<&'static str>,
}

pub(super) static APPLICATIONS: LazyLock<Vec<Application>> = LazyLock::new(|| {
    rows(include_str!("../../data/applications.tsv"))
        .map(|[name, spelling, windows, linux]| Application {
            name,
            spelling,
            windows,
            linux: (linux != "-").then_some(linux),
        })
        .collect()
});

/// A Jetson, and a GPU on one board with a Grace, come with an Arm processor.
pub fn platform_of(gpus: &[Gpu]) -> Option<Platform> {
    let is_beside_arm = |gpu: &Gpu| {
        let name = gpu.name.to_uppercase();
        gpu.cc.iter().any(|cc| is_tegra(*cc))
            || ["GH200", "GB200", "GB300", "GB10"]
                .iter()
                .any(|own| name.contains(own))
    };
    gpus.iter()
        .any(is_beside_arm)
        .then_some(Platform::LinuxAarch64)
}

impl Case {
    /// The platform that the caller, the text or the GPU gives.
    pub fn known_platform(&self) -> Option<Platform> {
        let named = |platform| self.has(&Fact::Platform(platform));
        if self.stated.1.is_some() {
            self.stated.1
        } else if self.site().is_some_and(|site| !site.starts_with('/')) {
            Some(Platform::WindowsX86_64)
        } else if platform_of(self.gpus()).is_some() || named(Platform::LinuxAarch64) {
            Some(Platform::LinuxAarch64)
        } else if self.application().is_some_and(|own| own.linux.is_none()) {
            Some(Platform::WindowsX86_64)
        } else if named(Platform::LinuxX86_64) || self.site().is_some() {
            // WSL is Linux, on Windows.
            Some(Platform::LinuxX86_64)
        } else if named(Platform::WindowsX86_64) {
            Some(Platform::WindowsX86_64)
        } else {
            self.likely_platform
        }
    }

    pub fn platform(&self) -> Platform {
        self.known_platform().unwrap_or(Platform::LinuxX86_64)
    }

    pub fn is_on_windows(&self) -> bool {
        self.platform().os() == Os::Windows
    }

    pub fn is_in(&self, place: Place) -> bool {
        self.has(&Fact::Place(place))
    }

    pub fn site(&self) -> Option<&str> {
        let mut sites = self.facts.iter().filter_map(|found| match &found.fact {
            Fact::Site(site) => Some(site.as_str()),
            _ => None,
        });
        // The user's own folder says nothing of which Python it was.
        sites
            .clone()
            .find(|site| !site.contains("/.local/lib/"))
            .or_else(|| sites.next())
    }

    /// The table's order puts the more exact name first.
    fn application(&self) -> Option<&'static Application> {
        APPLICATIONS
            .iter()
            .find(|own| self.has(&Fact::Application(own.name.into())))
    }

    /// The environment's folder, unless the Python is the system's.
    pub fn root(&self) -> Option<&str> {
        let site = self.site()?;
        let depth = if site.starts_with('/') { 3 } else { 2 };
        let root = site
            .rsplitn(depth + 1, ['/', '\\'])
            .nth(depth)?
            .trim_end_matches(['/', '\\']);
        let is_the_system_s =
            ["", "/usr", "/usr/local"].contains(&root) || root.ends_with("/.local");
        (!is_the_system_s).then_some(root)
    }

    pub fn is_in_conda(&self) -> bool {
        match self.root() {
            Some(root) => ["conda", "forge3", "mamba"]
                .iter()
                .any(|name| root.to_lowercase().contains(name)),
            None => {
                self.site().is_none()
                    && (self.is_in(Place::Conda) || self.is_in(Place::CondaEnvironment))
            }
        }
    }

    /// The program that the reporter's packages belong to.
    fn program(&self) -> Option<String> {
        let Some(site) = self.site() else {
            let application = self.application()?;
            let own = if self.is_on_windows() {
                Some(application.windows)
            } else {
                application.linux
            };
            return own
                .filter(|_| !self.is_in_conda() && !self.is_in(Place::Docker))
                .map(str::to_owned);
        };
        let Some(root) = self.root() else {
            return site.rsplit('/').nth(1).map(str::to_owned);
        };
        if site.starts_with('/') {
            return Some(format!("{root}/bin/python"));
        }
        // conda's environments and embedded Pythons have it in their root, and virtual ones in Scripts.
        let lower = root.to_lowercase();
        let name = lower.rsplit(['\\', '/']).next().unwrap_or_default();
        let is_conda_s =
            self.is_in_conda() || lower.contains("installer_files") || lower.contains(r"\envs\");
        let is_virtual = name.contains("venv")
            || lower.contains("virtualenvs")
            || name.contains("env") && !is_conda_s;
        let folder = if is_virtual { r"\Scripts" } else { "" };
        Some(format!(r"{root}{folder}\python.exe"))
    }

    /// An empty installation for the Python, the platform and the place that the text shows.
    pub fn destination(&self) -> Installation {
        let mut installation = Installation::of(Vec::new());
        if self.is_on_windows() && self.is_in(Place::PowerShell) {
            installation.shell = Some(Shell::PowerShell);
        }
        let interpreter = &mut installation.interpreter;
        interpreter.release = self.python();
        interpreter.platform = Some(self.platform());
        interpreter.program = self.program().map(Into::into);
        if self.is_in_conda() {
            interpreter.root = self.root().map(Into::into);
        }
        if self.is_in(Place::UvProject) {
            interpreter.project = Some(ProjectTool::Uv);
            installation.installer = Installer::Uv;
        } else if self.is_in(Place::PoetryProject) {
            interpreter.project = Some(ProjectTool::Poetry);
        } else if self.is_in(Place::UvEnvironment) {
            installation.installer = Installer::Uv;
        } else if self.is_in(Place::Conda) && self.is_in_conda() {
            installation.installer = Installer::Conda;
        }
        installation
    }

    pub fn printer(&self) -> CommandPrinter {
        CommandPrinter::of(&self.destination())
    }

    /// A command for the reporter's system.
    pub fn print(&self, command: &Command) -> String {
        self.printer().print(command)
    }

    /// One of our own commands, for the reporter's environment.
    pub fn our_command(&self, words: &str) -> Command {
        match self.root() {
            Some(root) => Command::run(words).with("--env").with(root),
            None => Command::run(words),
        }
    }

    /// Packages from two places were installed apart, and seldom fit each other.
    pub fn add_the_way_past_the_user_s_folder(&self, finding: &mut Finding) {
        if self.is_in(Place::UserSite) && self.root().is_some() && finding.code == Code::AbiMismatch
        {
            let summary = "Packages in your user folder hide those of the environment. Turn that folder off, \
                           and install into the environment whatever is then missing";
            let command = self.print(&Command::set("PYTHONNOUSERSITE", "1"));
            finding
                .fixes
                .insert(0, Fix::new(Action::Advice, summary, command));
        }
    }

    /// Says where an installer's command has to be typed, if not just anywhere.
    pub fn add_where_to_type(&self, finding: &mut Finding) {
        let words = match self.application() {
            _ if self.is_in(Place::Docker) => {
                "In a container, a change lasts only if it is put into the Dockerfile".to_owned()
            }
            Some(application) if self.site().is_none() && self.program().is_some() => {
                format!(
                    "Type it in the folder of {}, which has a Python of its own",
                    application.name
                )
            }
            _ => return,
        };
        let is_of_a_package = [
            Code::GpuTooOld,
            Code::GpuTooNew,
            Code::CpuOnlyBuild,
            Code::AbiMismatch,
            Code::MissingLibrary,
        ];
        if let Some(fix) = finding.fixes.first_mut()
            && fix.command.is_some()
            && is_of_a_package.contains(&finding.code)
        {
            fix.summary += &format!(". {words}");
        }
    }
}
