//! Makes the environment, and installs exactly the planned files into it, with uv or else with pip.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::state::{self, State};
use super::{Work, interpreter};
use crate::apply::{infos, set_origin, succeed};
use crate::error::{Context, Error, Result};
use crate::model::address::shown;
use crate::sources::env::Environment;
use crate::sources::index::Index;
use crate::sources::remote::Link;
use crate::{Options, Release, files};

/// An environment that is being filled. No other `setup` can work on it meanwhile.
pub(super) struct Site {
    pub environment: Environment,
    pub python: PathBuf,
    pub packages: PathBuf,
    /// Where `setup` keeps its own files.
    pub own: PathBuf,
    pub state: State,
    pub lock: File,
    uv: Option<PathBuf>,
    /// The words after Python's name that start pip.
    pip: Vec<PathBuf>,
    is_offline: bool,
}

/// One wheel to install.
pub(super) struct Wheel {
    pub name: String,
    pub link: Link,
    /// What tells it from another file of that package.
    pub key: String,
    /// Whether it is an index's, and is to look so afterwards.
    pub is_published: bool,
}

impl Wheel {
    pub fn published(name: &str, link: &Link) -> Self {
        Self {
            name: name.to_owned(),
            key: link.sha256.clone().unwrap_or_else(|| shown(&link.url)),
            is_published: link.found_at.is_some(),
            link: link.clone(),
        }
    }
}

impl Site {
    pub fn open(work: &Work, index: &Index) -> Result<Self> {
        let root = &work.environment;
        let release = work.chosen.python;
        let base = interpreter::obtain(release, &work.options)?;
        let own = root.join(state::FOLDER);
        let lock = files::lock(&own.join("lock")).about(root.display())?;
        // The question may have waited for long.
        let state = match State::read(root, &work.needs.root)? {
            Some(state) if state.python == release => state,
            None if State::is_free(root) => State::new(root, &work.needs.root, release),
            _ => {
                return Err(Error::new(format!(
                    "{} has changed since the plan was made",
                    root.display()
                )));
            }
        };
        state.write(root)?;
        files::write_atomically(&root.join(".gitignore"), b"*\n").about(root.display())?;
        let python = root.join(if cfg!(windows) {
            "Scripts/python.exe"
        } else {
            "bin/python"
        });
        if state.installed.is_empty() || !python.exists() {
            work.options.report_step("Making the environment", 0, 0);
            // A project may have a venv.py of its own, which -I keeps out of the way.
            succeed(
                Command::new(base)
                    .args(["-I", "-m", "venv", "--without-pip"])
                    .arg(root),
                Some(&lock),
            )?;
        }
        let lost = || {
            Error::new(format!(
                "{}: Python has not made an environment there",
                root.display()
            ))
        };
        let environment = Environment::at(root).ok_or_else(lost)?;
        let mut site = Self {
            packages: environment
                .own_sites()
                .first()
                .copied()
                .cloned()
                .ok_or_else(lost)?,
            environment,
            python,
            own,
            state,
            lock,
            uv: files::programs("uv")
                .next()
                .filter(|_| release >= Release::new(3, 8)),
            pip: vec!["-m".into(), "pip".into()],
            is_offline: work.options.offline,
        };
        match work.chosen.put("pip").and_then(|put| put.offer.link()) {
            // pip runs from its own wheel.
            Some(link) if site.uv.is_none() => {
                site.pip = vec![index.fetcher.keep(link)?.join("pip")]
            }
            Some(_) => {}
            None if site.packages.join("pip").exists()
                || site.uv.is_some() && work.parts.all.is_empty() => {}
            None => drop(succeed(
                site.python().args(["-m", "ensurepip"]),
                Some(&site.lock),
            )?),
        }
        Ok(site)
    }

    /// The environment's Python, as if it were activated, and with nothing of another one's.
    pub fn python(&self) -> Command {
        let mut command = Command::new(&self.python);
        let mut folders = files::folders_in("PATH");
        folders.insert(0, self.python.with_file_name(""));
        command.envs(std::env::join_paths(folders).map(|path| ("PATH", path)));
        for name in [
            "PYTHONPATH",
            "PYTHONHOME",
            "PIP_TARGET",
            "PIP_PREFIX",
            "PIP_ROOT",
            "PIP_REQUIRE_HASHES",
        ] {
            command.env_remove(name);
        }
        command
            .env("PIP_USER", "0")
            .env("PIP_DISABLE_PIP_VERSION_CHECK", "1")
            .current_dir(&self.own);
        command
    }

    pub fn pip(&self) -> Command {
        let mut command = self.python();
        command.args(&self.pip);
        command
    }

    /// uv's `pip` or pip, for one of the commands that they share. A project's settings for uv must not count.
    fn installer(&self, verb: &str, folder: &Path) -> Command {
        let Some(uv) = &self.uv else {
            let mut command = self.pip();
            command
                .arg(verb)
                .args((verb == "uninstall").then_some("--yes"));
            return command;
        };
        let mut command = Command::new(uv);
        command
            .args(["pip", verb, "--python"])
            .arg(&self.python)
            .current_dir(folder);
        command
            .args(self.is_offline.then_some("--offline"))
            .env_remove("UV_PROJECT");
        command
    }

    pub fn has(&self, name: &str, key: &str) -> bool {
        self.state.installed.get(name).is_some_and(|own| own == key)
            && infos(&self.environment)
                .iter()
                .any(|info| info.name == name)
    }

    /// Installs those that are not there yet.
    pub fn install(&mut self, wheels: &[Wheel], options: &Options) -> Result<()> {
        let wheels: Vec<_> = wheels
            .iter()
            .filter(|wheel| !self.has(&wheel.name, &wheel.key))
            .collect();
        if wheels.is_empty() {
            return Ok(());
        }
        let mut lines = String::new();
        for wheel in &wheels {
            self.state.installed.remove(&wheel.name);
            let mut url = wheel.link.url.clone();
            let sha256 = wheel
                .link
                .sha256
                .as_ref()
                .map(|hash| format!("sha256={hash}"));
            let other = wheel
                .link
                .other_hashes
                .first()
                .map(|(function, hash)| format!("{function}={hash}"));
            url.set_fragment(sha256.or(other).as_deref());
            lines += &format!("{} @ {url}\n", wheel.name);
        }
        self.state.write(&self.environment.root)?;
        // An address may hold a password.
        let (folder, _held) = files::temporary_folder().about(std::env::temp_dir().display())?;
        files::make_private(folder.path()).about(folder.path().display())?;
        let list = folder.path().join("requirements.txt");
        std::fs::write(&list, lines).about(list.display())?;
        let mut command = self.installer("install", folder.path());
        command.args(["--no-deps", "--no-index", "-r"]).arg(&list);
        // A run that was cut short may have left half a package.
        let is_there = |name: &String| wheels.iter().any(|wheel| wheel.name == *name);
        let present: Vec<_> = infos(&self.environment)
            .into_iter()
            .map(|info| info.name)
            .filter(is_there)
            .collect();
        if self.uv.is_some() {
            command.args(
                present
                    .iter()
                    .flat_map(|name| ["--reinstall-package", name]),
            );
        } else {
            command.args([
                "--force-reinstall",
                "--no-compile",
                "--ignore-requires-python",
            ]);
        }
        if wheels.len() > 1 {
            options.report_step(&format!("Installing {} packages", wheels.len()), 0, 0);
        }
        succeed(&mut command, Some(&self.lock))
            .map_err(|error| error.with_hint("run the command again, which goes on from here"))?;
        for info in infos(&self.environment) {
            if let Some(wheel) = wheels.iter().find(|wheel| wheel.name == info.name) {
                // Otherwise `fix` and `pip freeze` would take it for a file of the user's.
                if wheel.is_published {
                    set_origin(&info.path, None)?;
                }
                self.state
                    .installed
                    .insert(wheel.name.clone(), wheel.key.clone());
            }
        }
        self.state.write(&self.environment.root)
    }

    /// Removes NVIDIA's libraries that an earlier plan had and this one has not: those of two CUDA releases overwrite
    /// each other. Anything else may have found a use since.
    pub fn remove_stale_libraries(&mut self, is_planned: impl Fn(&str) -> bool) -> Result<()> {
        let is_a_library = |name: &str| name.starts_with("nvidia-");
        let stale: Vec<_> = self
            .state
            .installed
            .keys()
            .filter(|name| is_a_library(name) && !is_planned(name))
            .cloned()
            .collect();
        if stale.is_empty() {
            return Ok(());
        }
        self.state
            .installed
            .retain(|name, _| !is_a_library(name) || stale.contains(name));
        self.state.write(&self.environment.root)?;
        succeed(
            self.installer("uninstall", &std::env::temp_dir())
                .args(&stale),
            Some(&self.lock),
        )?;
        self.state.installed.retain(|name, _| !stale.contains(name));
        self.state.write(&self.environment.root)
    }
}
