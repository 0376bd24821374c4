//! One thing that a project says about what to install, and how much weight it has.

use std::fmt;
use std::path::{Path, PathBuf};

use pep440_rs::VersionSpecifiers;

use crate::model::address::without_secrets;
use crate::model::requirement::{self, Requirement};

/// A file of the project, and a line of it or 0.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Place {
    pub file: String,
    pub line: usize,
}

/// Where two statements disagree, the earlier kind wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Standing {
    /// In a file that lists requirements.
    Declared,
    /// In a command of the instructions.
    Instructed,
    /// In a sentence such as "tested with Python 3.8". It gives a version, and installs nothing.
    Mentioned,
    /// In a Dockerfile. It gives a version, and installs what the code imports.
    Recipe,
    /// For a part that the instructions call optional. It counts only for what the code imports and nothing else names.
    Optional,
    OtherSystem,
}

/// What the statements of one command or one file share.
#[derive(Clone)]
pub(super) struct Context {
    pub standing: Standing,
    pub address: Option<Address>,
    pub is_editable: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    pub text: String,
    pub is_one_page: bool,
    /// Whether it takes the place of the usual index, as `--index-url` does.
    pub is_the_only_one: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Repository {
    pub address: String,
    /// A branch, a tag or a commit. `None` is the default branch.
    pub revision: Option<String>,
    pub subfolder: PathBuf,
    /// The name that `#egg=` or `NAME @` gives it.
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Location {
    Folder(PathBuf),
    Git(Repository),
}

#[derive(Clone)]
pub(super) enum Subject {
    Package(Box<Requirement>),
    Source(Location),
    Python(VersionSpecifiers),
    /// Something that cannot be installed as it is written, with the reason.
    Unusable(String, String),
}

#[derive(Clone)]
pub(super) struct Statement {
    pub subject: Subject,
    pub place: Place,
    pub context: Context,
}

impl Context {
    pub fn of(standing: Standing) -> Self {
        Self {
            standing,
            address: None,
            is_editable: false,
        }
    }

    pub fn required() -> Self {
        Self::of(Standing::Declared)
    }

    pub fn is_required(&self) -> bool {
        self.standing <= Standing::Instructed
    }

    /// For the lines of a file that this one names.
    pub fn within_a_file(&self) -> Self {
        Self {
            standing: if self.is_required() {
                Standing::Declared
            } else {
                self.standing
            },
            address: self.address.clone(),
            is_editable: false,
        }
    }
}

impl Repository {
    /// Reads `git+https://HOST/PATH@REVISION#egg=NAME&subdirectory=FOLDER`, or an address as `git clone` takes it.
    pub(super) fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix("git+").unwrap_or(text);
        let (text, fragment) = text.split_once('#').unwrap_or((text, ""));
        // A public repository needs no key, and GitHub has closed git's own protocol.
        let mut text = text.to_owned();
        for start in [
            "git@github.com:",
            "ssh://git@github.com/",
            "git://github.com/",
        ] {
            if let Some(rest) = text.strip_prefix(start) {
                text = format!("https://github.com/{rest}");
            }
        }
        let (scheme, rest) = text.split_once("://")?;
        if !["https", "http", "ssh", "git", "file"].contains(&scheme) || rest.starts_with('-') {
            return None;
        }
        // An @ before the path belongs to a user's name.
        let (host, path) = rest.split_once('/')?;
        let (path, revision) = path.split_once('@').unwrap_or((path, ""));
        let mut repository = Self {
            address: format!("{scheme}://{host}/{}", path.trim_end_matches('/')),
            revision: (!revision.is_empty()).then(|| revision.to_owned()),
            subfolder: PathBuf::new(),
            name: None,
        };
        for (key, value) in fragment.split('&').filter_map(|pair| pair.split_once('=')) {
            match key {
                "egg" => repository.name = Some(requirement::name_in(value).to_owned()),
                "subdirectory" if crate::files::stays_inside(value) => {
                    repository.subfolder = value.into()
                }
                _ => {}
            }
        }
        Some(repository)
    }

    /// The folder that `git clone` makes of it.
    pub fn folder_name(&self) -> &str {
        let last = self.address.rsplit('/').next().unwrap_or_default();
        last.trim_end_matches(".git")
    }
}

impl fmt::Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&without_secrets(&self.address))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}", self.file),
        }
    }
}

pub(super) fn relative(root: &Path, path: &Path) -> String {
    match path.strip_prefix(root) {
        Ok(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
        Ok(inside) => inside.to_string_lossy().replace('\\', "/"),
        Err(_) => path.display().to_string(),
    }
}
