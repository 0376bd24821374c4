//! The project that an environment belongs to: the one whose next sync would change it.
//!
//! A second environment beside `.venv` belongs to no project, so a repair of it edits no file.

pub(crate) mod lock;
pub(crate) mod manifest;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod needs;
pub(crate) mod survey;

use std::path::{Path, PathBuf};

use base64::Engine;
use sha2::{Digest, Sha256};

use self::lock::Lock;
use self::manifest::pyproject::{at, texts};
use crate::files::{self, children, name_of, variable};
use crate::model::installation::ProjectTool;
use crate::model::known::normalise;
use crate::sources::env::Environment;
use crate::sources::http::local_path;

pub(crate) const PYPROJECT: &str = "pyproject.toml";

#[derive(Clone)]
pub(crate) struct Project {
    pub folder: PathBuf,
    /// `None` for a project without a lock file, which is installed in its environment as editable.
    pub tool: Option<ProjectTool>,
}

impl ProjectTool {
    pub fn program(self) -> &'static str {
        if self == Self::Uv { "uv" } else { "poetry" }
    }

    pub fn lock_name(self) -> &'static str {
        if self == Self::Uv {
            "uv.lock"
        } else {
            "poetry.lock"
        }
    }
}

pub(crate) fn is_same_folder(first: &Path, second: &Path) -> bool {
    first
        .canonicalize()
        .is_ok_and(|real| second.canonicalize().is_ok_and(|other| real == other))
}

impl Project {
    pub fn of(environment: &Environment) -> Option<Self> {
        let root = &environment.root;
        let editables = editable_folders(environment);
        let here = std::env::current_dir().unwrap_or_default();
        let mut folders: Vec<&Path> = root.ancestors().skip(1).collect();
        folders.extend(editables.iter().flat_map(|folder| folder.ancestors()));
        folders.extend(here.ancestors());
        folders.retain(|folder| folder.join(PYPROJECT).is_file());
        for &folder in &folders {
            let has = |tool: ProjectTool| folder.join(tool.lock_name()).is_file();
            let is_uv_s = has(ProjectTool::Uv) && uv_syncs(folder, root);
            let is_poetry_s = has(ProjectTool::Poetry) && poetry_syncs(folder, environment);
            // With both lock files, the tool that has installed the packages decides.
            if is_poetry_s && (!is_uv_s || infos(environment).iter().any(|info| is_by_poetry(info)))
            {
                return Some(Self {
                    folder: folder.to_owned(),
                    tool: Some(ProjectTool::Poetry),
                });
            }
            if is_uv_s {
                return Some(Self {
                    folder: folder.to_owned(),
                    tool: Some(ProjectTool::Uv),
                });
            }
        }
        let folder = root.parent()?;
        let is_installed = editables
            .iter()
            .any(|editable| is_same_folder(editable, folder));
        let is_locked = [ProjectTool::Uv, ProjectTool::Poetry]
            .iter()
            .any(|tool| folder.join(tool.lock_name()).exists());
        let is_its_only_one = root.ends_with(".venv") || !folder.join(".venv").exists();
        if is_installed && !is_locked && is_its_only_one && folder.join(PYPROJECT).is_file() {
            return Some(Self {
                folder: folder.to_owned(),
                tool: None,
            });
        }
        None
    }

    pub fn lock_path(&self) -> Option<PathBuf> {
        Some(self.folder.join(self.tool?.lock_name()))
    }

    /// Its pyproject.toml, then those of the members of its workspace.
    pub fn files(&self) -> Vec<PathBuf> {
        let own = self.folder.join(PYPROJECT);
        let table: toml::Table =
            files::parse_toml(&files::read_text(&own).unwrap_or_default()).unwrap_or_default();
        let mut all = vec![own];
        if self.tool != Some(ProjectTool::Uv)
            || texts(at(&table, "tool.uv.workspace.members")).is_empty()
        {
            return all;
        }
        // uv has listed the members in the lock file.
        let lock = self
            .lock_path()
            .and_then(|path| Lock::parse(&files::read_text(&path).ok()?).ok());
        for folder in lock.iter().flat_map(Lock::member_folders) {
            all.push(files::without_dots(
                &self.folder.join(folder).join(PYPROJECT),
            ));
        }
        let mut seen = std::collections::HashSet::new();
        all.retain(|path| path.is_file() && seen.insert(files::without_dots(path)));
        all
    }
}

fn uv_syncs(folder: &Path, root: &Path) -> bool {
    is_same_folder(
        &folder.join(variable("UV_PROJECT_ENVIRONMENT").unwrap_or(".venv".into())),
        root,
    )
}

/// Poetry takes `.venv`, one of its own with a hash of the folder in its name, or the active environment.
fn poetry_syncs(folder: &Path, environment: &Environment) -> bool {
    let root = &environment.root;
    if is_same_folder(&folder.join(".venv"), root) {
        return true;
    }
    if is_named_by_poetry(root) {
        let real = folder
            .canonicalize()
            .unwrap_or_default()
            .display()
            .to_string();
        let real = if cfg!(windows) {
            real.trim_start_matches(r"\\?\").to_lowercase()
        } else {
            real
        };
        let hash = base64::engine::general_purpose::URL_SAFE.encode(Sha256::digest(real));
        return name_of(root).contains(&format!("-{}-py", &hash[..8]));
    }
    if folder.join(".venv").exists() {
        return false;
    }
    let mut by_poetry = infos(environment);
    by_poetry.retain(|info| is_by_poetry(info));
    if root.parent() == Some(folder) {
        return environment.is_active || !by_poetry.is_empty();
    }
    // Elsewhere it shows by holding what this project locks, and nothing else from Poetry.
    let text = files::read_text(&folder.join(ProjectTool::Poetry.lock_name())).unwrap_or_default();
    let Ok(lock) = Lock::parse(&text) else {
        return false;
    };
    by_poetry.retain(|info| !info.join("direct_url.json").exists());
    let is_locked = |info: &PathBuf| {
        let name = normalise(name_of(info).split('-').next().unwrap_or_default());
        lock.packages.iter().any(|package| package.name == name)
    };
    !by_poetry.is_empty() && by_poetry.iter().all(is_locked)
}

/// Whether it is one of the environments that Poetry keeps apart from their projects, as `app-Ab3_x9-Q-py3.11`.
pub(crate) fn is_named_by_poetry(root: &Path) -> bool {
    let name = name_of(root);
    let Some((start, python)) = name.rsplit_once("-py") else {
        return false;
    };
    let has_hash = start.bytes().rev().nth(8) == Some(b'-');
    has_hash
        && python.parse::<crate::Release>().is_ok()
        && root.with_file_name("").ends_with("virtualenvs")
}

fn is_by_poetry(info: &Path) -> bool {
    files::read_text(&info.join("INSTALLER"))
        .is_ok_and(|text| text.to_lowercase().starts_with("poetry"))
}

fn infos(environment: &Environment) -> Vec<PathBuf> {
    let entries = environment
        .own_sites()
        .into_iter()
        .flat_map(|site| children(site));
    entries
        .filter(|path| name_of(path).ends_with(".dist-info"))
        .collect()
}

fn editable_folders(environment: &Environment) -> Vec<PathBuf> {
    let folder_of = |info: &PathBuf| {
        let text = files::read_text(&info.join("direct_url.json")).ok()?;
        let document: serde_json::Value = serde_json::from_str(&text).ok()?;
        if document["dir_info"]["editable"] != true {
            return None;
        }
        local_path(&document["url"].as_str()?.parse().ok()?)
    };
    infos(environment).iter().filter_map(folder_of).collect()
}
