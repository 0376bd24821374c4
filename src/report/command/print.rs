//! Spells a command for one installation: its installer, its interpreter and its owner's shell.

use std::ffi::OsString;

use super::{Command, CondaInstall, Install, package_word};
use crate::Release;
use crate::model::installation::{Installation, Installer, Interpreter, ProjectTool, Shell};
use crate::model::known::normalise;
use crate::model::package_facts::IndexKind;
use crate::model::platform::Os;
use crate::model::requirement::name_in;

#[derive(Clone)]
pub(crate) struct CommandPrinter {
    pub installer: Installer,
    pub interpreter: Interpreter,
    pub shell: Shell,
}

impl Default for CommandPrinter {
    fn default() -> Self {
        Self {
            installer: Installer::Pip,
            interpreter: Interpreter::default(),
            shell: Shell::Sh,
        }
    }
}

impl CommandPrinter {
    pub fn of(installation: &Installation) -> Self {
        let is_windows = installation
            .interpreter
            .platform
            .is_some_and(|platform| platform.os() == Os::Windows);
        Self {
            installer: installation.installer,
            interpreter: installation.interpreter.clone(),
            shell: installation
                .shell
                .unwrap_or(if is_windows { Shell::Cmd } else { Shell::Sh }),
        }
    }

    pub fn using(&self, installer: Installer) -> Self {
        Self {
            installer,
            ..self.clone()
        }
    }

    /// For a command that is meant for some other environment than this one.
    pub fn elsewhere(&self) -> Self {
        let indexes = self.interpreter.indexes.clone();
        Self {
            interpreter: Interpreter {
                indexes,
                ..Interpreter::default()
            },
            ..self.clone()
        }
    }

    /// The command that makes a new environment beside the user's own. Later commands are printed for that one.
    pub fn move_to_a_new_environment(&mut self, python: Release) -> Command {
        *self = self.elsewhere();
        let folder = format!(".venv{}{}", python.major, python.minor);
        let is_windows = self.shell != Shell::Sh;
        let program = if is_windows {
            r"\Scripts\python.exe"
        } else {
            "/bin/python"
        };
        self.interpreter.program = Some(format!("{folder}{program}").into());
        let start = match self.installer {
            Installer::Uv => format!("uv venv --python {python}"),
            _ if is_windows => format!("py -{python} -m venv"),
            _ => format!("python{python} -m venv"),
        };
        Command::run(&start).with(folder)
    }

    /// The command that has the loader look in these folders first.
    pub fn add_to_search_path(&self, folders: &[String]) -> Command {
        let (variable, separator) = match self.shell {
            Shell::Sh => ("LD_LIBRARY_PATH", ":"),
            Shell::Cmd | Shell::PowerShell => ("PATH", ";"),
        };
        Command::Set {
            values: Vec::new(),
            paths: vec![(variable.to_owned(), folders.join(separator))],
        }
    }

    /// For a command that repairs files, and changes no version.
    pub fn outside_the_project(mut self) -> Self {
        self.interpreter.project = None;
        self
    }

    /// The same installation with the indexes that its installer would not find by itself.
    pub fn with_indexes(&self, install: &Install) -> Install {
        let options = &self.interpreter.indexes;
        let mut install = install.clone();
        if install.no_index {
            return install;
        }
        install.no_index = options.no_index && install.index.is_none();
        let asks_for = |name: &str| {
            install
                .requirements
                .iter()
                .any(|need| normalise(name_in(need)) == name)
        };
        let mut places = Vec::new();
        for (name, address) in &options.bound {
            let is_all = install.no_deps && install.requirements.len() == 1;
            if asks_for(name) {
                places.push((
                    if is_all {
                        IndexKind::IndexUrl
                    } else {
                        IndexKind::First
                    },
                    address.clone(),
                ));
            }
        }
        for place in places.iter().chain(&options.named) {
            install.add_index(place.0, &place.1);
        }
        install
    }

    /// The same installation as commands that also write it into pyproject.toml.
    fn in_project(tool: ProjectTool, install: &Install) -> Command {
        let add = |start: &str| {
            install
                .requirements
                .iter()
                .fold(Command::run(start), Command::with)
        };
        match (tool, &install.index) {
            (ProjectTool::Uv, Some((_, address))) => {
                add("uv add").with("--index").with(format!("gpu={address}"))
            }
            (ProjectTool::Uv, None) => add("uv add"),
            (ProjectTool::Poetry, Some((_, address))) => Command::Then(vec![
                Command::run("poetry source add --priority=explicit gpu").with(address),
                add("poetry add --source gpu"),
            ]),
            (ProjectTool::Poetry, None) => add("poetry add"),
        }
    }

    /// The line for a person to paste. It names the environment unless that is the active one.
    pub fn print(&self, command: &Command) -> String {
        match command {
            Command::Install(install)
                if let Some(tool) = self.interpreter.project
                    && install
                        .requirements
                        .iter()
                        .all(|word| !word.starts_with('-')) =>
            {
                self.print(&Self::in_project(tool, install))
            }
            Command::Conda(install) if let Some(cuda) = install.driver_cuda => {
                let plain = CondaInstall {
                    driver_cuda: None,
                    ..install.clone()
                };
                let set = Command::set(super::CONDA_S_DRIVER_VARIABLE, cuda.to_string());
                self.print(&Command::Then(vec![set, Command::Conda(plain)]))
            }
            Command::Set { values, paths } => self.shell.set(values, paths),
            Command::Unset(names) => self.shell.unset(names),
            Command::Then(commands) => {
                let lines = commands.iter().rev().map(|command| self.print(command));
                lines
                    .reduce(|rest, first| self.shell.then(&first, &rest))
                    .unwrap_or_default()
            }
            _ => {
                let words = self.words(command, !self.interpreter.is_active);
                let words: Vec<_> = words
                    .iter()
                    .map(|word| word.to_string_lossy().into_owned())
                    .collect();
                self.shell.program(&words)
            }
        }
    }

    /// The program and arguments that do it unasked and without a shell. Empty without an environment.
    pub fn program(&self, command: &Command) -> Vec<OsString> {
        if self.interpreter.program.is_none() {
            return Vec::new();
        }
        let mut words = self.words(command, true);
        if let Command::Conda(_) = command {
            words.push("--yes".into());
        }
        words
    }

    fn words(&self, command: &Command, names_environment: bool) -> Vec<OsString> {
        let is_uv = self.installer == Installer::Uv;
        let arguments = match command {
            Command::Run(words) => return words.iter().map(OsString::from).collect(),
            Command::Conda(install) => return self.conda(install, names_environment),
            Command::Install(install) => install_arguments(
                &self.with_indexes(install),
                is_uv,
                self.interpreter.indexes.uv_has_a_default,
            ),
            Command::Uninstall(name) if is_uv => vec!["uninstall".into(), package_word(name)],
            Command::Uninstall(name) => vec!["uninstall".into(), "-y".into(), package_word(name)],
            Command::List => vec!["list".into()],
            Command::Show(name) => vec!["show".into(), "--files".into(), package_word(name)],
            Command::Set { .. } | Command::Unset(_) | Command::Then(_) => return Vec::new(),
        };
        let python = self
            .interpreter
            .program
            .as_ref()
            .filter(|_| names_environment);
        let mut words: Vec<OsString> = match python {
            _ if is_uv => vec!["uv".into(), "pip".into()],
            Some(python) => vec![python.into(), "-m".into(), "pip".into()],
            None => vec!["pip".into()],
        };
        words.extend(arguments.into_iter().map(OsString::from));
        if is_uv && let Some(python) = python {
            words.extend(["--python".into(), python.into()]);
        }
        words
    }

    fn conda(&self, install: &CondaInstall, names_environment: bool) -> Vec<OsString> {
        let mut words = vec![match self.installer {
            Installer::Mamba => "mamba",
            Installer::Micromamba => "micromamba",
            _ => "conda",
        }];
        match &install.create {
            Some(name) => words.extend(["create", "-n", name]),
            None => words.push("install"),
        }
        if install.reinstall {
            words.push("--force-reinstall");
        }
        words.extend(install.specs.iter().map(String::as_str));
        for channel in &install.channels {
            words.extend(["-c", channel]);
        }
        let mut words: Vec<_> = words.into_iter().map(OsString::from).collect();
        if names_environment
            && install.create.is_none()
            && let Some(root) = &self.interpreter.root
        {
            words.extend(["--prefix".into(), root.into()]);
        }
        words
    }
}

impl IndexKind {
    /// Its option for pip, which a requirements file takes too.
    pub fn option(self) -> &'static str {
        match self {
            Self::IndexUrl => "--index-url",
            Self::ExtraIndexUrl | Self::First => "--extra-index-url",
            Self::FindLinks => "--find-links",
        }
    }
}

fn install_arguments(install: &Install, is_uv: bool, uv_has_a_default: bool) -> Vec<String> {
    let mut words = vec!["install"];
    if is_uv {
        for name in &install.replace {
            words.extend(["--reinstall-package", name]);
        }
    } else if !install.replace.is_empty() {
        words.push("--force-reinstall");
    }
    let switches = [
        (install.no_deps, "--no-deps"),
        (
            install.no_cache,
            if is_uv {
                "--no-cache"
            } else {
                "--no-cache-dir"
            },
        ),
        (install.upgrade, "--upgrade"),
        (install.no_index, "--no-index"),
        (install.no_isolation, "--no-build-isolation"),
    ];
    words.extend(
        switches
            .iter()
            .filter(|(is_on, _)| *is_on)
            .map(|(_, switch)| switch),
    );
    words.extend(install.requirements.iter().map(String::as_str));
    for (kind, address) in install.indexes() {
        let option = match kind {
            IndexKind::First if is_uv => "--index",
            IndexKind::IndexUrl if is_uv && uv_has_a_default => "--default-index",
            _ => kind.option(),
        };
        words.extend([option, address]);
    }
    for name in &install.only_wheels {
        words.extend(["--only-binary", name]);
    }
    if is_uv && install.pools_indexes {
        words.extend(["--index-strategy", "unsafe-best-match"]);
    }
    // uv takes plain HTTP as it is.
    if !is_uv && let Some(host) = &install.trusted_host {
        words.extend(["--trusted-host", host]);
    }
    words.into_iter().map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printer(installer: Installer, shell: Shell, is_active: bool) -> CommandPrinter {
        let root = Some("/my env".into());
        let program = Some("/my env/python".into());
        CommandPrinter {
            installer,
            shell,
            interpreter: Interpreter {
                root,
                program,
                is_active,
                ..Default::default()
            },
        }
    }

    #[test]
    fn an_installation_is_spelled_for_its_installer_and_interpreter() {
        let pip = Command::Install(Install {
            replace: vec!["a".into()],
            ..Install::of("a<2")
        });
        let conda = Command::Conda(CondaInstall {
            specs: vec!["a=1".into()],
            ..Default::default()
        });
        for (installer, shell, is_active, command, expected) in [
            (
                Installer::Pip,
                Shell::Sh,
                true,
                &pip,
                r#"pip install --force-reinstall "a<2""#,
            ),
            (
                Installer::Conda,
                Shell::Cmd,
                false,
                &pip,
                r#""/my env/python" -m pip install --force-reinstall "a<2""#,
            ),
            (
                Installer::Pip,
                Shell::PowerShell,
                false,
                &pip,
                r#"& "/my env/python" -m pip install --force-reinstall "a<2""#,
            ),
            (
                Installer::Uv,
                Shell::Sh,
                false,
                &pip,
                r#"uv pip install --reinstall-package a "a<2" --python "/my env/python""#,
            ),
            (
                Installer::Micromamba,
                Shell::Sh,
                false,
                &conda,
                r#"micromamba install a=1 --prefix "/my env""#,
            ),
            (
                Installer::Conda,
                Shell::Sh,
                true,
                &conda,
                "conda install a=1",
            ),
        ] {
            assert_eq!(
                printer(installer, shell, is_active).print(command),
                expected
            );
        }
    }

    #[test]
    fn variables_and_sequences_are_spelled_for_each_shell() {
        let command = Command::Then(vec![
            Command::Unset(vec!["A".into()]),
            Command::set("B", "1;2"),
            Command::run("x"),
        ]);
        for (shell, expected) in [
            (Shell::Sh, r#"unset A && export B="1;2" && x"#),
            (Shell::Cmd, r#"set "A=" && set "B=1;2" && x"#),
            (
                Shell::PowerShell,
                r#"$env:A = $null; if ($?) { $env:B = "1;2"; if ($?) { x } }"#,
            ),
        ] {
            assert_eq!(
                printer(Installer::Pip, shell, true).print(&command),
                expected
            );
        }
    }
}
