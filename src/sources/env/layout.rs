//! From an environment's root to its Python version, its site-packages folders and its installer.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Environment;
use crate::Release;
use crate::files::name_of;
use crate::model::installation::{Installer, PythonBuild};
use crate::sources::file_tree::FileTree;

/// A virtual environment's `pyvenv.cfg`.
struct VenvConfig(String);

impl VenvConfig {
    fn get(&self, name: &str) -> Option<&str> {
        let mut pairs = self.0.lines().filter_map(|line| line.split_once('='));
        pairs
            .find(|(key, _)| key.trim().eq_ignore_ascii_case(name))
            .map(|(_, value)| value.trim())
    }

    fn python(&self) -> Option<Release> {
        let mut versions = ["version", "version_info"]
            .into_iter()
            .filter_map(|name| self.get(name));
        versions.find_map(|version| release_in(&format!("python{version}")))
    }

    /// The root of the Python that it was made from.
    fn base(&self) -> Option<&Path> {
        let home = Path::new(self.get("home")?);
        if home.ends_with("bin") {
            home.parent()
        } else {
            Some(home)
        }
    }
}

impl Environment {
    /// A folder of installed packages, without a Python.
    pub fn of_site(tree: Arc<dyn FileTree>, site: &Path) -> Self {
        Self {
            tree,
            root: site.to_owned(),
            base: site.to_owned(),
            python: None,
            build: PythonBuild::default(),
            sites: vec![site.to_owned()],
            installer: Installer::Pip,
            has_interpreter: false,
            is_active: false,
        }
    }

    /// `python` picks one of several that are installed under `root`.
    pub fn with_root(
        shared_tree: Arc<dyn FileTree>,
        root: &Path,
        python: Option<Release>,
    ) -> Option<Self> {
        let tree = &*shared_tree;
        let config = tree.text(&root.join("pyvenv.cfg")).map(VenvConfig);
        let stated = config.as_ref().and_then(VenvConfig::python);
        let stated = stated.filter(|&python| !sites_of(tree, root, Some(python)).is_empty());
        let python = stated.or(python).or_else(|| installed_python(tree, root));
        let mut sites = sites_of(tree, root, python);
        let installer = installer_of(tree, root, config.as_ref());
        if sites.is_empty() && config.is_none() && !installer.is_conda() {
            return None;
        }
        let shares = match config
            .as_ref()
            .and_then(|config| config.get("include-system-site-packages"))
        {
            Some(value) => value.eq_ignore_ascii_case("true"),
            // virtualenv before version 20 marks isolation with a file.
            None => !sites
                .iter()
                .any(|site| tree.is_file(&site.with_file_name("no-global-site-packages.txt"))),
        };
        if shares {
            // The user's folder comes after a virtual environment's own, and before an installation's.
            let place = if config.is_some() { sites.len() } else { 0 };
            sites.splice(
                place..place,
                python.and_then(|python| user_site(tree, python)),
            );
            if let Some(base) = config.as_ref().and_then(VenvConfig::base) {
                sites.extend(sites_of(tree, base, python));
            }
        }
        let build = python
            .map(|python| build_of(tree, root, config.as_ref(), python))
            .unwrap_or_default();
        Some(Self {
            base: config
                .as_ref()
                .and_then(VenvConfig::base)
                .unwrap_or(root)
                .to_owned(),
            python,
            build,
            sites,
            installer,
            has_interpreter: true,
            ..Self::of_site(shared_tree, root)
        })
    }
}

fn build_of(
    tree: &dyn FileTree,
    root: &Path,
    config: Option<&VenvConfig>,
    python: Release,
) -> PythonBuild {
    let has_library =
        |suffix: &str| tree.is_dir(&root.join(format!("lib/python{python}{suffix}/site-packages")));
    let program = config
        .and_then(|config| config.get("executable"))
        .unwrap_or_default();
    let is_free_threaded = has_library("t") && !has_library("")
        || program.ends_with("t.exe")
        || tree.is_file(&root.join(format!("Scripts/python{python}t.exe")));

    // The headers follow an upgrade of the base Python, and pyvenv.cfg does not.
    let base = config.and_then(VenvConfig::base).unwrap_or(root);
    let mut versions = Vec::new();
    for folder in [
        format!("python{python}"),
        format!("python{python}t"),
        format!("python{python}m"),
        String::new(),
    ] {
        let header = tree
            .text(&base.join("include").join(folder).join("patchlevel.h"))
            .unwrap_or_default();
        let line = header
            .lines()
            .find(|line| line.starts_with("#define PY_VERSION "));
        versions.extend(
            line.and_then(|line| line.split('"').nth(1))
                .map(str::to_owned),
        );
    }
    for key in ["version", "version_info"] {
        versions.extend(config.and_then(|config| config.get(key)).map(str::to_owned));
    }
    let patch_in = |version: &String| {
        version
            .strip_prefix(&format!("{python}."))?
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    PythonBuild {
        patch: versions.iter().find_map(patch_in),
        is_free_threaded,
    }
}

fn installer_of(tree: &dyn FileTree, root: &Path, config: Option<&VenvConfig>) -> Installer {
    if !tree.is_dir(&root.join("conda-meta")) {
        let is_uv_s = config.is_some_and(|config| config.get("uv").is_some());
        return if is_uv_s {
            Installer::Uv
        } else {
            Installer::Pip
        };
    }
    // Each change is logged as `# cmd: /opt/bin/micromamba install ...`.
    let history = tree
        .text(&root.join("conda-meta/history"))
        .unwrap_or_default();
    let last_program = history
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("# cmd: ")?.split(' ').next());
    match crate::model::known::stem(last_program.unwrap_or_default()).as_str() {
        "micromamba" => Installer::Micromamba,
        "mamba" => Installer::Mamba,
        _ => Installer::Conda,
    }
}

/// The release in `python3.11`, `python3.13t` or `python3.11.7.final.0`.
pub(crate) fn release_in(name: &str) -> Option<Release> {
    let (major, rest) = name
        .strip_prefix("python")
        .or_else(|| name.strip_prefix("pypy"))?
        .split_once('.')?;
    let minor = rest.split(|c: char| !c.is_ascii_digit()).next()?;
    Some(Release::new(major.parse().ok()?, minor.parse().ok()?))
}

/// The release in `python311.dll`.
fn release_of_dll(path: &Path) -> Option<Release> {
    Some(Release::new(
        3,
        name_of(path)
            .strip_prefix("python3")?
            .strip_suffix(".dll")?
            .parse()
            .ok()?,
    ))
}

fn installed_python(tree: &dyn FileTree, root: &Path) -> Option<Release> {
    let mut interpreters = ["bin/python", "bin/python3"]
        .iter()
        .filter_map(|name| tree.real(&root.join(name)));
    interpreters
        .find_map(|path| release_in(&name_of(&path)))
        .or_else(|| {
            tree.children(&root.join("lib"))
                .iter()
                .filter_map(|path| release_in(&name_of(path)))
                .max()
        })
        .or_else(|| {
            tree.children(root)
                .iter()
                .find_map(|path| release_of_dll(path))
        })
}

fn sites_of(tree: &dyn FileTree, root: &Path, python: Option<Release>) -> Vec<PathBuf> {
    let mut candidates = Vec::new();
    // Debian and Fedora keep what pip installs under /usr/local.
    for libraries in ["local/lib64", "local/lib", "lib64", "lib"] {
        for folder in tree.children(&root.join(libraries)) {
            if python.is_some() && release_in(&name_of(&folder)) == python
                || folder.ends_with("python3")
            {
                candidates.extend([folder.join("site-packages"), folder.join("dist-packages")]);
            }
        }
    }
    candidates.push(root.join("Lib/site-packages"));
    candidates.retain(|site| tree.is_dir(site));
    // Debian's own Python leaves site-packages under /usr/local to a Python that was installed there.
    if candidates
        .iter()
        .any(|site| site.ends_with("dist-packages"))
    {
        candidates.retain(|site| {
            !(site.ends_with("site-packages") && site.starts_with(root.join("local")))
        });
    }
    let mut sites: Vec<PathBuf> = Vec::new();
    for site in candidates {
        // lib64 is often a link to lib, which is the name that people know.
        sites.retain(|other| tree.real(other) != tree.real(&site));
        sites.push(site);
    }
    sites
}

fn user_site(tree: &dyn FileTree, python: Release) -> Option<PathBuf> {
    if tree.variable("PYTHONNOUSERSITE").is_some() {
        return None;
    }
    let base = tree.variable("PYTHONUSERBASE").map(PathBuf::from);
    let site = if cfg!(windows) {
        let base = base.or_else(|| Some(Path::new(&tree.variable("APPDATA")?).join("Python")))?;
        base.join(format!(
            "Python{}{}/site-packages",
            python.major, python.minor
        ))
    } else {
        let base = base.or_else(|| Some(tree.home()?.join(".local")))?;
        base.join(format!("lib/python{python}/site-packages"))
    };
    Some(site).filter(|site| tree.is_dir(site))
}
