//! One run of uv or Poetry, which locks a copy of the project.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use url::Url;

use super::copy::Copy;
use super::read;
use crate::Options;
use crate::apply::installer::{complaint, finish};
use crate::error::{Context, Error, Result};
use crate::files::{self, without_dots};
use crate::model::address::is_same_index;
use crate::model::installation::ProjectTool;
use crate::project::lock::Lock;
use crate::sources::env::Environment;
use crate::sources::http::parse_location;
use crate::sources::index::settings::{self, Settings};

pub(super) struct Locking<'a> {
    pub tool: ProjectTool,
    pub folder: &'a Path,
    /// The texts that the copy gets. The lock file's is among them.
    pub texts: Vec<(PathBuf, &'a str)>,
    /// The lock so far, which says where the path sources lie and how the project was locked.
    pub old: &'a Lock,
    /// Variables with the credentials of any index that is new to the project.
    pub logins: Vec<(String, String)>,
}

/// The indexes that a lock has packages from although no setting names them, as they stood on uv's command line.
pub(super) fn unexplained_indexes(
    lock: &Lock,
    folder: &Path,
    settings: &Settings,
) -> BTreeSet<Url> {
    let mut indexes: BTreeSet<_> = lock
        .packages
        .iter()
        .filter_map(|package| package.index(folder))
        .collect();
    indexes.retain(|index| {
        !settings.has(index)
            && settings
                .named
                .iter()
                .all(|(_, url)| !is_same_index(url, index))
    });
    indexes
}

impl Locking<'_> {
    /// The text of the new lock file, or the tool's own reason why there is none.
    pub fn run(
        &self,
        environment: &Environment,
        options: &Options,
        held: Option<&File>,
    ) -> Result<Result<String, String>> {
        let name = self.tool.program();
        let lock_path = self.folder.join(self.tool.lock_name());
        let program = files::programs(name).next().ok_or_else(|| {
            Error::new(format!(
                "{} has to be locked again, and {name} is not on PATH",
                lock_path.display()
            ))
        })?;
        let is_on =
            |name: &&str| files::variable(name).is_some_and(|value| settings::is_on(&value));
        if let Some(variable) = ["UV_FROZEN", "UV_LOCKED"]
            .into_iter()
            .find(is_on)
            .filter(|_| self.tool == ProjectTool::Uv)
        {
            let error = Error::new(format!(
                "{} has to be locked again, which {variable} forbids",
                lock_path.display()
            ));
            return Err(error.with_hint(format!(
                "nothing was changed; clear {variable} for this command"
            )));
        }
        let mut packages: Vec<_> = self
            .texts
            .iter()
            .map(|(path, _)| path.with_file_name(""))
            .collect();
        for path in self
            .old
            .packages
            .iter()
            .filter_map(|package| package.folder())
            .filter(|path| Path::new(path).is_relative())
        {
            packages.push(without_dots(&self.folder.join(path)));
        }
        let subject = format!("a copy of {}", self.folder.display());
        let copy = Copy::of(self.folder, &packages).about(&subject)?;
        for (path, text) in &self.texts {
            copy.write(path, text).about(&subject)?;
        }

        let mut command = Command::new(&program);
        command
            .arg("lock")
            .current_dir(copy.inside(self.folder))
            .envs(self.logins.iter().cloned());
        // These would lead the tool back to the real project.
        for variable in [
            "UV_PROJECT",
            "UV_WORKING_DIR",
            "UV_WORKING_DIRECTORY",
            "PWD",
        ] {
            command.env_remove(variable);
        }
        if self.tool == ProjectTool::Uv {
            command.args(
                environment
                    .program()
                    .into_iter()
                    .flat_map(|python| ["--python".into(), python]),
            );
            command.args(options.offline.then_some("--offline"));
            self.repeat_the_options(&mut command, options)?;
        } else if options.offline {
            return Err(Error::new(format!(
                "{} has to be locked again, which Poetry cannot do with --offline",
                lock_path.display()
            )));
        } else {
            command
                .arg("--no-interaction")
                .env("VIRTUAL_ENV", &environment.root)
                .env("POETRY_VIRTUALENVS_CREATE", "false");
            // Poetry 1 would upgrade everything.
            let version = finish(Command::new(&program).arg("--version"), None)?;
            if crate::decode::text(&version.stdout).contains("version 1.") {
                command.arg("--no-update");
            }
        }
        let output = finish(&mut command, held)?;
        if !output.status.success() {
            return Ok(Err(copy.as_at_home(&complaint(&output, 14))));
        }
        Ok(Ok(copy.as_at_home(&read(&copy.inside(&lock_path))?)))
    }

    /// Has uv lock as it did before: with the options that the lock records, and with those of kernelfit's flags that
    /// name an index of the lock.
    fn repeat_the_options(&self, command: &mut Command, options: &Options) -> Result<()> {
        for (key, variable) in [
            ("resolution-mode", "UV_RESOLUTION"),
            ("prerelease-mode", "UV_PRERELEASE"),
            ("fork-strategy", "UV_FORK_STRATEGY"),
            ("exclude-newer", "UV_EXCLUDE_NEWER"),
            ("exclude-newer-span", "UV_EXCLUDE_NEWER"),
        ] {
            if let Some(value) = self.old.options.get(key).and_then(toml::Value::as_str) {
                command.env(variable, value);
            }
        }
        let mut lost = unexplained_indexes(
            self.old,
            self.folder,
            &Settings::load(&options.without_indexes())?,
        );
        for (variable, separator, flags) in [
            ("UV_DEFAULT_INDEX", "", options.index_url.as_slice()),
            ("UV_INDEX", " ", &options.extra_index_urls),
            ("UV_FIND_LINKS", ",", &options.find_links),
        ] {
            let mut addresses = Vec::new();
            for url in flags.iter().filter_map(|text| parse_location(text).ok()) {
                let count = lost.len();
                lost.retain(|index| !is_same_index(index, &url));
                if lost.len() < count {
                    addresses.push(String::from(url));
                }
            }
            // In variables, credentials stay out of the list of processes.
            if !addresses.is_empty() {
                command.env(variable, addresses.join(separator));
            }
        }
        // Without the index that it was locked with, uv asks the default one, and might build a stranger's package.
        if !lost.is_empty() {
            command.arg("--no-build");
        }
        Ok(())
    }
}
