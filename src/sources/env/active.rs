//! Finds an environment on this machine: the one that the user names, or the active one.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use super::{Environment, release_in};
use crate::Options;
use crate::error::{Error, ErrorKind, Result};
use crate::files::{self, children, name_of, variable};
use crate::model::requirement::EXAMPLE;
use crate::sources::file_tree::Disk;

/// The folders that an `activate` script has named, the innermost first.
fn activated() -> impl Iterator<Item = PathBuf> {
    ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable)
        .map(PathBuf::from)
}

fn pythons_on_path() -> impl Iterator<Item = PathBuf> {
    let names = ["python", "python3"].map(|name| format!("{name}{}", std::env::consts::EXE_SUFFIX));
    let folders = files::folders_in("PATH").into_iter();
    folders
        .flat_map(move |folder| names.clone().map(|name| folder.join(name)))
        .filter(|path| path.is_file())
}

impl Environment {
    pub fn active(options: &Options) -> Result<Self> {
        if let Some(path) = options
            .env
            .clone()
            .or_else(|| variable("KERNELFIT_ENV").map(PathBuf::from))
        {
            return Self::named(&path);
        }
        for folder in activated().chain([".venv".into()]) {
            if let Some(environment) =
                Self::at(&folder).filter(|environment| !environment.is_our_own())
            {
                return Ok(environment);
            }
        }
        for path in pythons_on_path() {
            match Self::of_interpreter(&behind_shim(path.clone())) {
                Some(found) if !found.is_our_own() => {
                    return Ok(Self {
                        is_active: true,
                        ..found
                    });
                }
                _ => log::debug!(
                    "{} is passed over: it has no packages of the user's",
                    path.display()
                ),
            }
        }
        let error = Error::of_kind(
            ErrorKind::NotFound,
            "no Python environment is active, and there is no Python on PATH",
        );
        Err(error.with_hint(format!(
            "name what to check: --env PATH, a file, a wheel, or a requirement such as {EXAMPLE}"
        )))
    }

    fn named(path: &Path) -> Result<Self> {
        let found = if path.is_file() {
            Self::of_interpreter(path)
        } else {
            Self::in_folder(path)
        };
        let cause = if path.exists() {
            "not a Python environment: it has no site-packages"
        } else {
            "no such folder"
        };
        found.ok_or_else(|| Error::new(format!("{}: {cause}", path.display())))
    }

    /// uvx and pipx put the environment that they made for kernelfit first on PATH.
    fn is_our_own(&self) -> bool {
        let is_tool = ["pipx_metadata.json", "uv-receipt.toml"]
            .iter()
            .any(|file| self.root.join(file).exists());
        let mut parts = self.root.iter().filter_map(|part| part.to_str());
        let is_in_a_cache = parts.any(|part| part == "pipx" || part.starts_with("archive-v"));
        if !is_tool && !is_in_a_cache {
            return false;
        }
        let entries = self
            .sites
            .first()
            .map(|site| children(site))
            .unwrap_or_default();
        entries
            .iter()
            .any(|path| name_of(path).starts_with("kernelfit-"))
    }

    /// An environment's root, or a folder of installed packages.
    pub fn at(folder: &Path) -> Option<Self> {
        let root = std::path::absolute(folder).ok()?;
        if let Some(environment) = Self::on_disk(&root, None) {
            return Some(environment);
        }
        let has_packages = children(&root)
            .iter()
            .any(|path| name_of(path).ends_with(".dist-info"));
        has_packages.then(|| Self::of_site(Arc::new(Disk), &root))
    }

    /// The same, or the one Python that an application's folder holds, as in `system/python` or `.venv`.
    pub fn in_folder(folder: &Path) -> Option<Self> {
        if let Some(environment) = Self::at(folder) {
            return Some(environment);
        }
        let mut level = vec![std::path::absolute(folder).ok()?];
        for _ in 0..2 {
            level = level
                .iter()
                .flat_map(|folder| children(folder))
                .filter(|path| path.is_dir())
                .collect();
            let mut found: Vec<_> = level
                .iter()
                .filter_map(|root| Self::on_disk(root, None))
                .collect();
            found.retain(|own| own.program().is_some() || own.root.join("pyvenv.cfg").is_file());
            if !found.is_empty() {
                return found.pop().filter(|_| found.is_empty());
            }
        }
        None
    }

    pub fn of_interpreter(path: &Path) -> Option<Self> {
        let (root, python) = root_and_release(path)?;
        Self::on_disk(&root, python)
    }

    fn on_disk(root: &Path, python: Option<crate::Release>) -> Option<Self> {
        let is_active = activated()
            .next()
            .is_some_and(|active| active.canonicalize().ok() == root.canonicalize().ok());
        Some(Self {
            is_active,
            ..Self::with_root(Arc::new(Disk), root, python)?
        })
    }
}

pub(super) fn root_and_release(interpreter: &Path) -> Option<(PathBuf, Option<crate::Release>)> {
    let path = std::path::absolute(interpreter).ok()?;
    let real = path.canonicalize().ok()?;
    let python = release_in(&name_of(&real)).or_else(|| release_in(&name_of(&path)));
    // A virtual environment's interpreter is a link that must not be followed.
    let own_root = root_of(&path).filter(|root| root.join("pyvenv.cfg").is_file());
    Some((own_root.or_else(|| root_of(&real))?.to_owned(), python))
}

fn root_of(interpreter: &Path) -> Option<&Path> {
    let folder = interpreter.parent()?;
    if folder.ends_with("bin") || folder.ends_with("Scripts") {
        folder.parent()
    } else {
        Some(folder)
    }
}

/// pyenv and asdf put scripts on PATH, and only the script knows its interpreter.
pub(super) fn behind_shim(path: PathBuf) -> PathBuf {
    if !path
        .parent()
        .is_some_and(|folder| folder.ends_with("shims"))
    {
        return path;
    }
    if let Some(interpreter) = chosen_by_pyenv(&path) {
        return interpreter;
    }
    // -S and -E keep every installed package, and their .pth files, from running.
    let mut command = Command::new(&path);
    command.args(["-S", "-E", "-c", "import sys; print(sys.executable)"]);
    crate::machine::command::run(&mut command)
        .ok()
        .filter(|output| output.succeeded)
        .map_or(path, |output| output.text.trim().into())
}

/// Reading pyenv's files is a hundred times faster than running its shim.
fn chosen_by_pyenv(shim: &Path) -> Option<PathBuf> {
    let root = shim.parent()?.parent()?;
    let here = std::env::current_dir().ok()?;
    let mut settings = here
        .ancestors()
        .map(|folder| folder.join(".python-version"))
        .chain([root.join("version")]);
    let choice = variable("PYENV_VERSION")
        .or_else(|| settings.find_map(|path| files::read_text(&path).ok()))?;
    let version = choice.split([':', '\n', ' ']).next()?;
    Some(
        root.join("versions")
            .join(version)
            .join("bin")
            .join(shim.file_name()?),
    )
    .filter(|path| path.is_file())
}
