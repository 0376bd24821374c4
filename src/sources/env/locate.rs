//! Finds an environment, its Python version and its site-packages folders.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::Environment;
use crate::error::{Error, Result};
use crate::files::{self, children, name_of, variable};
use crate::{Options, Release};

impl Environment {
    pub fn active(options: &Options) -> Result<Self> {
        if let Some(path) = &options.env.clone().or_else(|| variable("KERNELFIT_ENV").map(PathBuf::from)) {
            let found = if path.is_file() { Self::of_interpreter(path) } else { Self::at(path) };
            let cause = if path.exists() {
                "not a Python environment: it has no site-packages"
            } else {
                "no such folder"
            };
            return found.ok_or_else(|| Error::new(format!("{}: {cause}", path.display())));
        }
        let activated =
            ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).chain([".venv".to_owned()]);
        let interpreters = files::folders_in("PATH").into_iter().flat_map(|folder| {
            ["python", "python3"].map(|name| folder.join(format!("{name}{}", std::env::consts::EXE_SUFFIX)))
        });
        let on_path = interpreters
            .filter(|path| path.is_file())
            .filter_map(|path| Self::of_interpreter(&behind_shim(path)));
        let mut candidates = activated.filter_map(|path| Self::at(Path::new(&path))).chain(on_path);
        candidates.find(|environment| !environment.is_our_own()).ok_or_else(|| {
            Error::new("no Python environment is active, and there is no Python on PATH").with_hint(
                "name what to check: --env PATH, a file, a wheel, or a requirement such as torch==2.5.1",
            )
        })
    }

    /// uvx and pipx put the environment that they made for kernelfit first on PATH.
    fn is_our_own(&self) -> bool {
        let in_cache = |part: std::path::Component| {
            part.as_os_str().to_str().is_some_and(|part| part == "pipx" || part.starts_with("archive-v"))
        };
        let is_tool =
            ["pipx_metadata.json", "uv-receipt.toml"].iter().any(|file| self.root.join(file).exists());
        let has_kernelfit = || {
            self.sites
                .iter()
                .take(1)
                .flat_map(|site| children(site))
                .any(|path| name_of(&path).starts_with("kernelfit-"))
        };
        (is_tool || self.root.components().any(in_cache)) && has_kernelfit()
    }

    /// An environment's root, or a folder of installed packages.
    pub fn at(folder: &Path) -> Option<Self> {
        let root = std::path::absolute(folder).ok()?;
        Self::with_root(&root, None).or_else(|| {
            let has_packages = children(&root).iter().any(|path| name_of(path).ends_with(".dist-info"));
            has_packages.then(|| Self {
                sites: vec![root.clone()],
                root,
                python: None,
                has_interpreter: false,
            })
        })
    }

    pub fn of_interpreter(path: &Path) -> Option<Self> {
        let root_of = |path: &Path| {
            let folder = path.parent()?;
            Some(
                if folder.ends_with("bin") || folder.ends_with("Scripts") {
                    folder.parent()?
                } else {
                    folder
                }
                .to_owned(),
            )
        };
        // A virtual environment's interpreter is a link that must not be followed.
        let (path, real) = (std::path::absolute(path).ok()?, path.canonicalize().ok()?);
        let python = release_in(&name_of(&real)).or_else(|| release_in(&name_of(&path)));
        let root =
            root_of(&path).filter(|root| root.join("pyvenv.cfg").is_file()).or_else(|| root_of(&real))?;
        Self::with_root(&root, python)
    }

    fn with_root(root: &Path, python: Option<Release>) -> Option<Self> {
        let config = files::read_text(&root.join("pyvenv.cfg")).ok();
        let setting = |name: &str| {
            let mut pairs = config.as_deref()?.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(key, _)| key.trim().eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
        };
        let stated = ["version", "version_info"]
            .into_iter()
            .filter_map(setting)
            .find_map(|version| release_in(&format!("python{version}")));
        let python = stated
            .filter(|&python| !sites_of(root, Some(python)).is_empty())
            .or(python)
            .or_else(|| installed_python(root));
        let mut sites = sites_of(root, python);
        if sites.is_empty() && config.is_none() && !root.join("conda-meta").is_dir() {
            return None;
        }

        // virtualenv before version 20 marks isolation with a file.
        let old_isolation =
            sites.iter().any(|site| site.with_file_name("no-global-site-packages.txt").exists());
        let shares = setting("include-system-site-packages")
            .map_or(!old_isolation, |value| value.eq_ignore_ascii_case("true"));
        if shares {
            // The user's folder comes after a virtual environment's own, and before an installation's.
            let place = if config.is_some() { sites.len() } else { 0 };
            sites.splice(place..place, python.and_then(user_site));
            let base = setting("home")
                .map(Path::new)
                .map(|home| if home.ends_with("bin") { home.parent().unwrap_or(home) } else { home });
            sites.extend(base.iter().flat_map(|base| sites_of(base, python)));
        }
        Some(Self { root: root.to_owned(), python, sites, has_interpreter: true })
    }
}

/// The release in `python3.11`, `python3.13t` or `python3.11.7.final.0`.
pub(crate) fn release_in(name: &str) -> Option<Release> {
    let (major, rest) = name.strip_prefix("python").or_else(|| name.strip_prefix("pypy"))?.split_once('.')?;
    let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    Some(Release::new(major.parse().ok()?, minor.parse().ok()?))
}

fn installed_python(root: &Path) -> Option<Release> {
    let interpreter = ["bin/python", "bin/python3"]
        .iter()
        .find_map(|name| release_in(&name_of(&root.join(name).canonicalize().ok()?)));
    let in_lib =
        || children(&root.join("lib")).iter().filter_map(|folder| release_in(&name_of(folder))).max();
    let dll = |path: &PathBuf| {
        Some(Release::new(3, name_of(path).strip_prefix("python3")?.strip_suffix(".dll")?.parse().ok()?))
    };
    interpreter.or_else(in_lib).or_else(|| children(root).iter().find_map(dll))
}

fn sites_of(root: &Path, python: Option<Release>) -> Vec<PathBuf> {
    // Debian and Fedora keep what pip installs under /usr/local.
    let libraries = ["local/lib64", "local/lib", "lib64", "lib"].map(|folder| root.join(folder));
    let ours = |folder: &PathBuf| {
        python.is_some() && release_in(&name_of(folder)) == python || folder.ends_with("python3")
    };
    let versioned = libraries.iter().flat_map(|folder| children(folder)).filter(ours);
    let candidates =
        versioned.flat_map(|folder| [folder.join("site-packages"), folder.join("dist-packages")]);
    let mut sites: Vec<PathBuf> = Vec::new();
    for site in candidates.chain([root.join("Lib/site-packages")]).filter(|site| site.is_dir()) {
        // lib64 is often a link to lib, which is the name that people know.
        sites.retain(|other| other.canonicalize().ok() != site.canonicalize().ok());
        sites.push(site);
    }
    sites
}

fn user_site(python: Release) -> Option<PathBuf> {
    let base = variable("PYTHONUSERBASE").map(PathBuf::from);
    let site = if cfg!(windows) {
        let base = base.or_else(|| Some(Path::new(&variable("APPDATA")?).join("Python")))?;
        base.join(format!("Python{}{}/site-packages", python.major, python.minor))
    } else {
        base.or_else(|| Some(std::env::home_dir()?.join(".local")))?
            .join(format!("lib/python{python}/site-packages"))
    };
    (variable("PYTHONNOUSERSITE").is_none() && site.is_dir()).then_some(site)
}

/// pyenv and asdf put scripts on PATH, and only the script knows its interpreter.
fn behind_shim(path: PathBuf) -> PathBuf {
    if !path.parent().is_some_and(|folder| folder.ends_with("shims")) {
        return path;
    }
    if let Some(interpreter) = chosen_by_pyenv(&path) {
        return interpreter;
    }
    // -S and -E keep every installed package, and their .pth files, from running.
    let mut command = Command::new(&path);
    command.args(["-S", "-E", "-c", "import sys; print(sys.executable)"]);
    crate::host::command::run(&mut command)
        .ok()
        .filter(|output| output.succeeded)
        .map_or(path, |output| output.text.trim().into())
}

/// Reading pyenv's files is a hundred times faster than running its shim.
fn chosen_by_pyenv(shim: &Path) -> Option<PathBuf> {
    let (root, here) = (shim.parent()?.parent()?, std::env::current_dir().ok()?);
    let mut settings =
        here.ancestors().map(|folder| folder.join(".python-version")).chain([root.join("version")]);
    let choice =
        variable("PYENV_VERSION").or_else(|| settings.find_map(|path| files::read_text(&path).ok()))?;
    let version = choice.split([':', '\n', ' ']).next()?;
    Some(root.join("versions").join(version).join("bin").join(shim.file_name()?))
        .filter(|path| path.is_file())
}
