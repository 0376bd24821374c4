//! Commands as values. `spell` is the one place that turns them into text, for an installer and a shell.

mod print;
mod shell;

use std::collections::BTreeSet;

pub(crate) use self::print::CommandPrinter;
pub(crate) use self::shell::quote;
use crate::model::facts::renamed;
use crate::model::package_facts::IndexKind;
use crate::words::acts_on_a_terminal;
use crate::{ComputeCapability, DriverVersion};

#[derive(Clone, Debug)]
pub(crate) enum Command {
    /// A program and its arguments.
    Run(Vec<String>),
    Install(Install),
    Uninstall(String),
    /// Lists a package's files.
    Show(String),
    /// Lists the installed packages.
    List,
    Conda(CondaInstall),
    /// Sets variables, and puts folders at the front of search paths.
    Set {
        values: Vec<(String, String)>,
        paths: Vec<(String, String)>,
    },
    Unset(Vec<String>),
    /// Each runs only if the one before it succeeded.
    Then(Vec<Command>),
}

/// An installation by pip or uv.
#[derive(Clone, Debug, Default)]
pub(crate) struct Install {
    pub requirements: Vec<String>,
    /// The packages to replace even where the installed version meets the requirement.
    pub replace: Vec<String>,
    pub no_deps: bool,
    pub no_cache: bool,
    pub upgrade: bool,
    /// Builds with what is installed.
    pub no_isolation: bool,
    pub index: Option<(IndexKind, String)>,
    pub more_indexes: Vec<(IndexKind, String)>,
    /// Has uv look at all indexes, as pip does.
    pub pools_indexes: bool,
    /// Packages that must not be compiled.
    pub only_wheels: Vec<String>,
    pub no_index: bool,
    pub trusted_host: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct CondaInstall {
    /// The name of an environment to create for it.
    pub create: Option<String>,
    pub specs: Vec<String>,
    pub channels: Vec<String>,
    pub reinstall: bool,
    /// What conda is told of the driver. Without one in the machine, it refuses every build that needs CUDA.
    pub driver_cuda: Option<crate::CudaVersion>,
}

pub(crate) const CONDA_S_DRIVER_VARIABLE: &str = "CONDA_OVERRIDE_CUDA";

impl Install {
    pub fn of(requirement: &str) -> Self {
        Self {
            requirements: vec![package_word(requirement)],
            ..Self::default()
        }
    }

    pub fn indexes(&self) -> impl Iterator<Item = &(IndexKind, String)> {
        self.index.iter().chain(&self.more_indexes)
    }

    /// Adds an index, unless it is there or another stands in place of the default one already.
    pub fn add_index(&mut self, kind: IndexKind, address: &str) {
        let clashes = |own: &(IndexKind, String)| {
            own.1 == address || own.0 == kind && kind == IndexKind::IndexUrl
        };
        if !self.indexes().any(clashes) {
            self.more_indexes.push((kind, address.to_owned()));
        }
    }

    /// Its indexes as lines of a requirements file.
    pub fn index_lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.no_index.then(|| "--no-index".to_owned()));
        lines.extend(
            self.indexes()
                .map(|(kind, address)| format!("{} {}", kind.option(), quote(address))),
        );
        lines
    }

    /// Its indexes as a table for the end of a pyproject.toml. Empty without any.
    pub fn uv_table(&self) -> String {
        let mut lines = Vec::from_iter(self.no_index.then(|| "no-index = true".to_owned()));
        for key in ["index-url", "extra-index-url", "find-links"] {
            let own = self
                .indexes()
                .filter(|(kind, _)| kind.option().trim_start_matches('-') == key);
            // A string of JSON is one of TOML too.
            let quoted: Vec<_> = own
                .map(|(_, address)| serde_json::Value::from(address.as_str()).to_string())
                .collect();
            match &quoted[..] {
                [] => {}
                [only, ..] if key == "index-url" => lines.push(format!("{key} = {only}")),
                _ => lines.push(format!("{key} = [{}]", quoted.join(", "))),
            }
        }
        if self.pools_indexes {
            lines.push("index-strategy = \"unsafe-best-match\"".to_owned());
        }
        if lines.is_empty() {
            String::new()
        } else {
            format!("\n\n[tool.uv]\n{}", lines.join("\n"))
        }
    }
}

impl Command {
    /// A command of our own, whose words hold no spaces.
    pub fn run(words: &str) -> Self {
        Self::Run(words.split(' ').map(str::to_owned).collect())
    }

    pub fn set(name: &str, value: impl Into<String>) -> Self {
        Self::Set {
            values: vec![(name.to_owned(), value.into())],
            paths: Vec::new(),
        }
    }

    /// Adds one argument to a program.
    pub fn with(mut self, word: impl Into<String>) -> Self {
        if let Self::Run(words) = &mut self {
            words.push(word.into());
        }
        self
    }

    pub fn with_package(self, requirement: &str) -> Self {
        self.with(package_word(requirement))
    }

    pub fn with_path(self, path: &str) -> Self {
        self.with(path_word(path))
    }

    pub fn with_gpus(mut self, capabilities: impl IntoIterator<Item = ComputeCapability>) -> Self {
        for cc in capabilities
            .into_iter()
            .map(renamed)
            .collect::<BTreeSet<_>>()
        {
            self = self.with("--gpu").with(cc.to_string());
        }
        self
    }

    /// Names the oldest of these drivers.
    pub fn with_driver<'a>(self, drivers: impl IntoIterator<Item = &'a DriverVersion>) -> Self {
        match drivers.into_iter().min() {
            Some(driver) => self.with("--driver").with(driver.to_string()),
            None => self,
        }
    }
}

/// For sh, pip and the active environment.
impl std::fmt::Display for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&CommandPrinter::default().print(self))
    }
}

fn starts_an_option(c: char) -> bool {
    c == '-' || acts_on_a_terminal(c)
}

/// A package's name with any bounds. No real one starts with a dash, which would make it an option.
pub(crate) fn package_word(requirement: &str) -> String {
    requirement.trim_start_matches(starts_an_option).to_owned()
}

/// A path that starts with a dash would be an option.
pub(crate) fn path_word(path: &str) -> String {
    if path.starts_with(starts_an_option) {
        format!("./{path}")
    } else {
        path.to_owned()
    }
}
