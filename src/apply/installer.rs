//! Runs the environment's own installer, on wheels that are on disk already.

mod rehearsal;

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};

use super::{PackageChange, Repair};
use crate::error::{Context, Error, Result};
use crate::model::address::without_secrets;
use crate::model::installation::{Installation, Installer};
use crate::model::package_facts::IndexKind;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, Install};
use crate::sources::env::Environment;
use crate::sources::hashes;
use crate::sources::index::settings::Policy;
use crate::{Fix, Verdict, files};

fn pins(changes: &[PackageChange]) -> Vec<String> {
    changes
        .iter()
        .filter_map(|change| Some(format!("{}=={}", change.name, change.to.as_ref()?)))
        .collect()
}

/// Whether the system's package manager owns the Python.
pub(super) fn is_managed(environment: &Environment) -> bool {
    let root = &environment.root;
    let is_marked = |python| {
        root.join(format!("lib/python{python}/EXTERNALLY-MANAGED"))
            .exists()
    };
    !root.join("pyvenv.cfg").exists() && environment.python.is_some_and(is_marked)
}

/// A Python that the system's package manager owns is left alone, and the plan becomes a step for the user.
pub(super) fn object_if_managed(
    repair: &mut Repair,
    environment: &Environment,
    before: &Installation,
) {
    let root = &environment.root;
    if repair.changes.is_empty() || !is_managed(environment) {
        return;
    }
    repair.hooks.clear();
    let mut pip = vec![".venv/bin/pip".to_owned(), "install".to_owned()];
    let changes = std::mem::take(&mut repair.changes);
    pip.extend(pins(&changes));
    let is_one_index = changes
        .iter()
        .all(|change| change.to.is_none() || change.index.is_some());
    let indexes: std::collections::BTreeSet<_> = changes
        .into_iter()
        .filter_map(|change| change.index)
        .collect();
    for (place, index) in indexes.into_iter().enumerate() {
        let kind = if place == 0 && is_one_index {
            IndexKind::IndexUrl
        } else {
            IndexKind::ExtraIndexUrl
        };
        pip.extend([kind.option().to_owned(), index]);
    }
    let python = environment
        .program()
        .map_or("python3".to_owned(), |path| path.display().to_string());
    let venv = Command::Run(vec![python])
        .with("-m")
        .with("venv")
        .with("--system-site-packages")
        .with(".venv");
    let command = CommandPrinter::of(before).print(&Command::Then(vec![venv, Command::Run(pip)]));
    repair.verdict = Some(Verdict::Fails);
    repair.is_refused = true;
    repair.obstacles.push(format!(
        "The Python in {} is managed by the system, so it is not touched.",
        root.display()
    ));
    repair.steps.push(Fix::new(
        Action::InstallElsewhere,
        "Make the changes in a virtual environment",
        command,
    ));
}

/// An installer that is there.
pub(super) struct Tool {
    printer: CommandPrinter,
    /// A pip of another Python, for an environment that has none.
    foreign_pip: Option<OsString>,
    /// Where uv looks for its settings. `None` in a project, whose own tool has applied them to its lock file.
    settings_folder: Option<PathBuf>,
    requires_hashes: bool,
    /// pip has `--dry-run` since 22.2.
    has_dry_run: bool,
}

/// A wheel on disk, with the change that it is for.
pub(super) type Delivery<'a> = (&'a PackageChange, PathBuf);

impl Tool {
    /// Fails where a setting of the installer's cannot be met.
    pub fn find(
        environment: &Environment,
        installation: &Installation,
        policy: &Policy,
        is_in_a_project: bool,
    ) -> Result<Self> {
        let printer = CommandPrinter::of(installation);
        if printer.interpreter.program.is_none() {
            return Err(Error::new(format!(
                "{}: it has no Python to install with",
                installation.name
            )));
        }
        let pip = installation.package("pip");
        let has_uv = files::programs("uv").next().is_some();
        let uses_uv = has_uv && (installation.installer == Installer::Uv || pip.is_none());
        let mut foreign_pip = None;
        if !uses_uv && pip.is_none() {
            let found = files::programs("pip").chain(files::programs("pip3")).next();
            let none = || {
                Error::new(format!(
                    "{}: it has no pip, and neither uv nor pip is on PATH",
                    installation.name
                ))
            };
            foreign_pip = Some(found.ok_or_else(none)?.into());
        }
        let for_the_user = (policy.installs_for_user && environment.is_virtual()).then_some("user");
        if let Some(setting) = policy.other_destination.or(for_the_user) {
            let variable = format!("PIP_{}", setting.to_uppercase());
            let message = format!(
                "the installer's setting `{setting}` would put the packages outside {}",
                installation.name
            );
            return Err(Error::new(message).with_hint(format!(
                "take it out of the installer's settings file, or clear {variable}"
            )));
        }
        Ok(Self {
            printer: printer.using(if uses_uv {
                Installer::Uv
            } else {
                Installer::Pip
            }),
            foreign_pip,
            settings_folder: environment
                .root
                .parent()
                .filter(|_| !is_in_a_project)
                .map(Path::to_owned),
            requires_hashes: policy.requires_hashes,
            has_dry_run: uses_uv
                || pip
                    .and_then(|pip| pip.release())
                    .is_none_or(|pip| pip.release() >= &[22, 2][..]),
        })
    }

    pub fn uninstall(&self, names: &[String], lock: Option<&File>) -> Result<()> {
        let Some((first, rest)) = names.split_first() else {
            return Ok(());
        };
        self.run(&Command::Uninstall(first.clone()), rest, None, lock)
    }

    /// Installs exactly these wheels, which lie in `folder`.
    pub fn install(
        &self,
        wheels: &[Delivery],
        folder: &Path,
        for_the_user: bool,
        lock: Option<&File>,
    ) -> Result<()> {
        let flags = Vec::from_iter(
            (for_the_user && self.printer.installer == Installer::Pip).then(|| "--user".to_owned()),
        );
        self.install_with(&flags, wheels, folder, lock)
    }

    fn install_with(
        &self,
        flags: &[String],
        wheels: &[Delivery],
        folder: &Path,
        lock: Option<&File>,
    ) -> Result<()> {
        if wheels.is_empty() {
            return Ok(());
        }
        let mut lines = String::new();
        for (change, path) in wheels {
            lines += &format!(
                "{}==={}",
                change.name,
                change.to.as_deref().unwrap_or_default()
            );
            // uv also looks at the links in its settings, and the hash keeps it to this file.
            if self.requires_hashes || self.printer.installer == Installer::Uv {
                let hash = files::open(path)
                    .and_then(|file| hashes::of("sha256", file))
                    .about(path.display())?;
                lines += &format!(" --hash=sha256:{hash}");
            }
            lines.push('\n');
        }
        let list = folder.join("requirements.txt");
        std::fs::write(&list, lines).about(list.display())?;
        let install = Install {
            requirements: vec!["-r".to_owned(), list.display().to_string()],
            replace: wheels
                .iter()
                .map(|(change, _)| change.name.clone())
                .collect(),
            no_deps: true,
            no_index: true,
            // uv would keep a second copy of wheels that are about to be deleted.
            no_cache: true,
            index: Some((IndexKind::FindLinks, folder.display().to_string())),
            ..Install::default()
        };
        self.run(&Command::Install(install), flags, Some(folder), lock)
    }

    fn run(
        &self,
        command: &Command,
        more: &[String],
        wheels: Option<&Path>,
        lock: Option<&File>,
    ) -> Result<()> {
        let mut words = self.printer.program(command);
        words.extend(more.iter().map(OsString::from));
        if let Some(pip) = &self.foreign_pip {
            let python = words[0].clone();
            words.splice(..3, [pip.clone(), "--python".into(), python]);
        }
        let mut child = program(&words)?;
        match &self.settings_folder {
            Some(folder) => {
                child.env("UV_PROJECT", folder);
            }
            None => {
                // The project's files still hold the old pins, and the settings of `uv pip` and pip are not its own.
                child
                    .env(
                        "PIP_CONFIG_FILE",
                        if cfg!(windows) { "nul" } else { "/dev/null" },
                    )
                    .env("UV_NO_CONFIG", "1");
                for variable in [
                    "PIP_TARGET",
                    "PIP_PREFIX",
                    "PIP_ROOT",
                    "PIP_USER",
                    "PIP_CONSTRAINT",
                    "PIP_REQUIRE_HASHES",
                    "UV_CONFIG_FILE",
                ] {
                    child.env_remove(variable);
                }
            }
        }
        // The plan has looked at the settings' links, and has chosen.
        child.env_remove("UV_FIND_LINKS");
        if let Some(address) = wheels.and_then(crate::sources::http::file_address) {
            child.env("PIP_FIND_LINKS", address.as_str());
        }
        // Links into a cache that is not kept would dangle.
        child.env("UV_LINK_MODE", "hardlink");
        succeed(&mut child, lock).map(drop)
    }
}

pub(super) fn program(words: &[OsString]) -> Result<std::process::Command> {
    let (name, arguments) = words
        .split_first()
        .ok_or_else(|| Error::new("the environment has no Python to install with"))?;
    let mut child = std::process::Command::new(name);
    child.args(arguments);
    Ok(child)
}

/// Runs a tool to its end. If it outlives this process, it keeps the lock through its standard input.
pub(crate) fn finish(child: &mut std::process::Command, lock: Option<&File>) -> Result<Output> {
    let input = lock
        .and_then(|lock| lock.try_clone().ok())
        .map_or(Stdio::null(), Stdio::from);
    child
        .env("NO_COLOR", "1")
        .stdin(input)
        .output()
        .about(files::name_of(Path::new(child.get_program())))
}

/// The last `count` lines of what a tool has complained about, as one line without secrets.
pub(super) fn complaint(output: &Output, count: usize) -> String {
    let mut text = crate::decode::text(&output.stderr);
    if text.trim().is_empty() {
        text = crate::decode::text(&output.stdout);
    }
    // Under --json, conda's reason is a field of its answer.
    if let Ok(answer) = serde_json::from_slice::<serde_json::Value>(&output.stdout)
        && let Some(reason) = ["solver_problems", "message"]
            .iter()
            .find_map(|field| answer.get(field))
    {
        text = reason.to_string();
    }
    let lines = text
        .lines()
        .map(|line| line.trim_matches(|c: char| c.is_whitespace() || "×╰├│─▶".contains(c)));
    let lines: Vec<_> = lines
        .filter(|line| !line.is_empty() && !line.starts_with("Using "))
        .collect();
    without_secrets(&lines[lines.len().saturating_sub(count)..].join(" "))
}

pub(crate) fn succeed(child: &mut std::process::Command, lock: Option<&File>) -> Result<String> {
    let output = finish(child, lock)?;
    if output.status.success() {
        return Ok(crate::decode::text(&output.stdout));
    }
    let name = files::name_of(Path::new(child.get_program()));
    let name = if name.starts_with("python") {
        "pip"
    } else {
        &name
    };
    Err(Error::new(format!(
        "{name} failed ({}): {}",
        output.status,
        complaint(&output, 5)
    )))
}
