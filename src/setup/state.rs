//! What `setup` keeps in an environment: that it has made it, for which project, and what is installed so far.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::project::is_same_folder;
use crate::{Release, files};

pub(super) const FOLDER: &str = ".kernelfit-setup";
const SCHEMA: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct State {
    schema: u32,
    /// The project, from the environment, so that the two can be moved together.
    project: PathBuf,
    pub python: Release,
    /// Each package whose installation has ended, with what tells its file from another.
    pub installed: BTreeMap<String, String>,
}

fn path_in(environment: &Path) -> PathBuf {
    environment.join(FOLDER).join("state.json")
}

impl State {
    pub fn new(environment: &Path, project: &Path, python: Release) -> Self {
        let real = environment.canonicalize().unwrap_or(environment.to_owned());
        Self {
            schema: SCHEMA,
            project: pathdiff::diff_paths(project, real).unwrap_or(project.to_owned()),
            python,
            installed: BTreeMap::new(),
        }
    }

    /// `None` unless `setup` has made this environment for this project.
    pub fn read(environment: &Path, project: &Path) -> Result<Option<Self>> {
        let path = path_in(environment);
        if !path.exists() {
            return Ok(None);
        }
        let document: serde_json::Value =
            serde_json::from_str(&files::read_text(&path).about(path.display())?)
                .about(path.display())?;
        Error::if_newer(path.display(), document["schema"].as_u64(), SCHEMA)?;
        let state: Self = serde_json::from_value(document).about(path.display())?;
        Ok(is_same_folder(&environment.join(&state.project), project).then_some(state))
    }

    /// Whether there is nothing at this path to lose. A kill may have left our folder alone, without its file.
    pub fn is_free(environment: &Path) -> bool {
        let is_empty = || {
            files::children(environment)
                .iter()
                .all(|path| path.ends_with(FOLDER))
        };
        environment.symlink_metadata().is_err()
            || environment.is_dir() && is_empty() && !path_in(environment).exists()
    }

    pub fn write(&self, environment: &Path) -> Result<()> {
        let path = path_in(environment);
        let text = serde_json::to_vec_pretty(self).about(path.display())?;
        files::write_atomically(&path, &text).about(path.display())
    }
}
