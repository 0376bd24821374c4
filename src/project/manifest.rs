//! Files that list requirements: requirements.txt, pyproject.toml, environment.yml, uv.lock and pylock.toml.

pub(crate) mod conda;
pub(crate) mod lines;
pub(crate) mod lock;
pub(crate) mod pyproject;

use std::collections::HashSet;
use std::path::Path;

use pep440_rs::Version;

use crate::catalog::builds::Build;
use crate::catalog::lookup::{is_ordinary, newest_known};
use crate::error::{Context, Error, Result};
use crate::model::known;
use crate::model::requirement::{self, Requirement, bears_on_gpus, bounds};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::sources::index::settings::Settings;
use crate::{Options, Release, files};

#[derive(Clone)]
pub(crate) struct Manifest {
    /// The caller's options, with the indexes that the file names.
    pub options: Options,
    /// Packages that are known, or seen, to have to do with GPUs.
    relevant: Vec<Requirement>,
    /// The names of the others, which only `--measure` reads.
    pub unread: Vec<String>,
    /// Constraints, and NVIDIA's libraries, which count only through a package that needs them.
    pub pins: Vec<Requirement>,
    /// Everything that it asks for, for a solver. A lock file leaves this empty.
    pub roots: Vec<Requirement>,
    pub constraints: Vec<Requirement>,
    /// The builds that conda would install.
    pub builds: Vec<Build>,
    /// The companions that conda would install with them.
    pub companions: Vec<String>,
    /// Packages on which no other package's bounds count, as under uv's `override-dependencies`.
    pub overridden: HashSet<String>,
    /// The extra that it stands for, among several that exclude each other.
    pub choice: Option<String>,
}

/// The files that say what a project needs, the most exact first.
const PROJECT_FILES: [&str; 6] = [
    "uv.lock",
    "pylock.toml",
    "requirements.txt",
    "pyproject.toml",
    "environment.yml",
    "environment.yaml",
];

/// The Python that a project is installed with, unless `local`, the one at hand, will do.
pub(crate) fn python_of(path: &Path, local: Option<Release>) -> Option<Release> {
    let text = files::read_text(path).ok()?;
    if path
        .extension()
        .is_some_and(|suffix| suffix == "yml" || suffix == "yaml")
    {
        return conda::python_in(&text, local);
    }
    let beside = |name: &str| files::read_text(&path.with_file_name(name)).unwrap_or_default();
    // It holds a request such as 3.8, 3.8.10 or cpython@3.8.
    let request = beside(".python-version");
    let line = request
        .lines()
        .map(str::trim)
        .find(|line| !line.is_empty() && !line.starts_with('#'));
    let numbers = line
        .unwrap_or_default()
        .trim_start_matches(|c: char| !c.is_ascii_digit());
    if let Some(python) = crate::sources::env::release_in(&format!("python{numbers}"))
        .filter(|python| python.major < 4)
    {
        return Some(python);
    }
    let is_the_project_s = path.ends_with("pyproject.toml") || path.ends_with("uv.lock");
    let bounds =
        pyproject::python_bounds(&beside("pyproject.toml")).filter(|_| is_the_project_s)?;
    python_within(local, |version| bounds.contains(version))
}

/// The newest Python that passes `test`, unless the local one does. Without a local one, only a ceiling decides.
fn python_within(local: Option<Release>, test: impl Fn(&Version) -> bool) -> Option<Release> {
    let passes = |python: &Release| {
        let numbers = [python.major, python.minor].map(u64::from);
        (0..30).any(|patch| test(&Version::new([numbers[0], numbers[1], patch])))
    };
    if passes(&local.unwrap_or(Release::new(3, 99))) {
        return None;
    }
    let all = [Release::new(2, 7)]
        .into_iter()
        .chain((0..30).map(|minor| Release::new(3, minor)));
    let fitting: Vec<_> = all.filter(passes).collect();
    // Under an open bound such as >=3.13, the oldest is the one that is sure to exist.
    if passes(&Release::new(3, 99)) {
        fitting.first().copied()
    } else {
        fitting.last().copied()
    }
}

pub(crate) fn of_project(folder: &Path) -> Option<std::path::PathBuf> {
    first_in(folder, &PROJECT_FILES)
}

/// The same, but for lock files, which leave nothing to choose.
pub(crate) fn unlocked_of_project(folder: &Path) -> Option<std::path::PathBuf> {
    first_in(folder, &["pyproject.toml", "requirements.txt"])
}

fn first_in(folder: &Path, names: &[&str]) -> Option<std::path::PathBuf> {
    let lists_needs = |path: &std::path::PathBuf| {
        files::read_text(path)
            .is_ok_and(|text| !path.ends_with("pyproject.toml") || text.contains("dependencies"))
    };
    names.iter().map(|name| folder.join(name)).find(lists_needs)
}

pub(crate) fn is_manifest_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("requirements")
        || name.contains("dockerfile")
        || name.contains("containerfile")
        || [".txt", ".in", ".lock", ".toml", ".yml", ".yaml"]
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

impl Manifest {
    /// An empty one, but for the constraints in the installer's settings.
    pub fn of_settings(options: &Options, want: &Want) -> Result<Self> {
        let mut manifest = Self {
            options: options.clone(),
            relevant: Vec::new(),
            unread: Vec::new(),
            pins: Vec::new(),
            roots: Vec::new(),
            constraints: Vec::new(),
            builds: Vec::new(),
            companions: Vec::new(),
            overridden: HashSet::new(),
            choice: None,
        };
        let policy = Settings::load(options)?.policy;
        for path in policy
            .constraints
            .iter()
            .filter(|path| !path.to_string_lossy().contains("://"))
        {
            manifest.add_constraints(path, &files::read_text(path).about(path.display())?, want)?;
        }
        let lines = policy.constraint_lines.join("\n");
        manifest.add_constraints(Path::new("uv's constraint-dependencies"), &lines, want)?;
        Ok(manifest)
    }

    /// One, or one for each of a project's extras that exclude each other.
    pub fn read(path: &Path, options: &Options, want: &Want) -> Result<Vec<Self>> {
        let mut manifest = Self::of_settings(options, want)?;
        let text = files::read_text(path).about(path.display())?;
        let name = files::name_of(path).to_ascii_lowercase();
        let refuse = |what: &str, hint: &str| {
            Err(Error::new(format!("{}: {what}", path.display())).with_hint(hint))
        };
        if name.contains("dockerfile") || name.contains("containerfile") {
            let hint = "check the image, with `docker save IMAGE | kernelfit check -`, or the requirements file that it installs";
            return refuse(
                "what a Dockerfile installs is known only once it is built",
                hint,
            );
        }
        if name.starts_with("pixi.") {
            return refuse(
                "pixi's files are not read",
                "check the environment that it makes, as in .pixi/envs/default",
            );
        }
        if text
            .lines()
            .any(|line| line.trim() == "@EXPLICIT" || line.starts_with("# $ conda create"))
        {
            return refuse(
                "conda's lists are not read",
                "check the environment that it makes, its environment.yml, or a .conda file",
            );
        }
        match name.rsplit('.').next() {
            Some("yml" | "yaml") => manifest.add_conda_environment(path, &text, want)?,
            Some("toml") if name.contains("pyproject") => {
                return manifest.with_pyproject(path, &text, want);
            }
            // Rye's requirements.lock is in pip's form.
            Some("lock" | "toml") if !name.starts_with("requirements") => {
                manifest.add_lock(path, &text, want)?
            }
            _ => manifest.add_requirements(path, &text, want)?,
        }
        Ok(vec![manifest])
    }

    /// A lock file may hold several variants of one package, for extras that exclude each other.
    pub fn installations(&self) -> Vec<Vec<Requirement>> {
        let mut names = HashSet::new();
        if !self.relevant.is_empty()
            && self
                .relevant
                .iter()
                .all(|requirement| names.insert(&requirement.name))
        {
            return vec![self.relevant.clone()];
        }
        let mut installations: Vec<Vec<Requirement>> = Vec::new();
        for requirement in &self.relevant {
            let variant = Variant::pinned_by(&bounds(requirement));
            let has_room = |installation: &&mut Vec<Requirement>| {
                installation
                    .iter()
                    .all(|other| other.name != requirement.name)
            };
            let same_variant = |installation: &Vec<Requirement>| {
                installation
                    .iter()
                    .any(|other| Variant::pinned_by(&bounds(other)) == variant)
            };
            match installations
                .iter_mut()
                .filter(has_room)
                .min_by_key(|installation| !same_variant(installation))
            {
                Some(installation) => installation.push(requirement.clone()),
                None => installations.push(vec![requirement.clone()]),
            }
        }
        installations
    }

    fn add(&mut self, requirement: Requirement, seems_relevant: bool) {
        let name = requirement.name.as_ref();
        let is_library = name.starts_with("nvidia-")
            && !seems_relevant
            && !bears_on_gpus(name)
            && newest_known(name).is_none()
            || known::vendor_of_wheel(name).is_some()
            || name == requirement::TOOLKIT_METAPACKAGE;
        let is_by_address = matches!(
            requirement.version_or_url,
            Some(pep508_rs::VersionOrUrl::Url(_))
        );
        if is_library || crate::catalog::dependencies::only_compiles(name) {
            self.pins.push(requirement);
        } else if is_ordinary(name) && !self.options.measure && !is_by_address {
            log::debug!("{name} is passed over: the catalog says that it has no GPU code");
        } else if seems_relevant
            || self.options.measure
            || bears_on_gpus(name)
            || newest_known(name).is_some()
        {
            self.relevant.push(requirement);
        } else {
            log::debug!("{name} is passed over: nothing says that it has GPU code");
            self.unread.push(name.to_owned());
        }
    }
}
