//! What a cloned repository asks for, wherever it says so. Every file is read as data, and none is run.
//!
//! `lists` reads the files that declare requirements, `prose` finds the commands in a README, a script or a Dockerfile,
//! and `commands` reads those. Each yields [`Statement`]s. `imports` finds what the code really uses. `merge` makes one
//! list of all that: it takes what is stated as required, and of the rest what the code imports.

mod commands;
pub(crate) mod git;
pub(crate) mod imports;
mod lists;
mod merge;
pub(crate) mod package;
mod prose;
mod python;
mod statement;
pub(crate) mod tables;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use pep440_rs::{Version, VersionSpecifiers};

use self::imports::Code;
use self::package::SourcePackage;
pub(crate) use self::statement::{Address, Location, Place, Repository};
use self::statement::{Context, Standing, Statement};
use crate::error::{Error, Result};
use crate::model::requirement::Requirement;
use crate::model::wheel_tags::Want;

pub(crate) struct Needs {
    pub root: PathBuf,
    /// What comes from an index.
    pub packages: Vec<Need>,
    /// What is built from a folder of the project, or from a repository.
    pub sources: Vec<Source>,
    pub python: Option<(VersionSpecifiers, Place)>,
    /// The releases that its lock file has.
    pub locked: BTreeMap<String, Version>,
    /// The files that state its requirements, from which its date comes.
    pub files: Vec<PathBuf>,
    /// What it mentions and is not installed, each with the reason.
    pub left_out: Vec<(String, Place, String)>,
    pub code: Code,
    /// Every package in its tree, whether it is needed or not.
    pub tree: Vec<SourcePackage>,
}

#[derive(Clone)]
pub(crate) struct Need {
    pub requirement: Requirement,
    pub place: Place,
    /// The index or page of links that stood beside it. It serves this name alone.
    pub address: Option<Address>,
    /// The module whose import has added it, where nothing declares it.
    pub imported_as: Option<String>,
    /// Whether only code off the main path needs it, so that it may be done without.
    pub is_optional: bool,
}

#[derive(Clone)]
pub(crate) struct Source {
    pub location: Location,
    pub place: Place,
    /// Whether its folder is put on the search path, as `pip install -e` does.
    pub is_editable: bool,
}

/// Collects the statements of one project.
struct Reader<'a> {
    root: &'a Path,
    want: &'a Want,
    tree: Vec<SourcePackage>,
    submodules: Vec<(PathBuf, Repository)>,
    statements: Vec<Statement>,
    /// The files that have been read, each with its standing then.
    done: HashSet<(PathBuf, Standing)>,
    /// The files that have declared a requirement.
    files: Vec<PathBuf>,
    /// The documents and scripts that have.
    instructions: Vec<PathBuf>,
    locked: BTreeMap<String, Version>,
    /// The scripts that the README or a shell script starts.
    scripts: Vec<PathBuf>,
}

impl Needs {
    /// `want` gives the platform. Markers that name a Python stay on their requirements.
    pub fn read(folder: &Path, want: &Want) -> Result<Self> {
        let root = &crate::files::real_path(folder)?;
        if !root.is_dir() {
            return Err(Error::new(format!("{}: not a folder", folder.display())));
        }
        let mut reader = Reader::new(root, want);
        reader.tree = package::all_below(root);
        reader.submodules = git::absent_submodules(root);
        reader.read_instructions()?;
        reader.read_declarations()?;
        reader.read_recipes()?;
        let code = Code::read(root, &reader.scripts, &reader.tree);
        merge::needs(reader, code)
    }

    /// What a package from a repository needs, from an index and from other repositories.
    pub fn of_package(package: &SourcePackage, want: &Want) -> Result<(Vec<Need>, Vec<Source>)> {
        let mut reader = Reader::new(&package.folder, want);
        reader.read_package(package, &[], &Context::required())?;
        let mut sources = Vec::new();
        for statement in &mut reader.statements {
            statement.place.file = format!("{}/{}", package.name, statement.place.file);
            merge::add_source(&mut sources, statement);
        }
        Ok((merge::declared(&reader.statements), sources))
    }

    /// When its requirements were last changed, with the way that this was found.
    pub fn date(&self) -> (Timestamp, &'static str) {
        if let Some(time) = git::last_change(&self.root, &self.files) {
            return (time, "the last change of its requirements in git");
        }
        let changed = self
            .files
            .iter()
            .filter_map(|path| Timestamp::try_from(path.metadata().ok()?.modified().ok()?).ok());
        match changed.max() {
            Some(time) => (time, "the time of its files, as git has no record of them"),
            None => (Timestamp::now(), "today, as nothing dates it"),
        }
    }

    /// The framework that it is built around, and what it says of that.
    pub fn framework(&self) -> Option<(&'static tables::Framework, &Need)> {
        for framework in tables::frameworks() {
            let mut needs = self.packages.iter().filter(|need| !need.is_optional);
            if let Some(need) = needs.find(|need| framework.is(need.name())) {
                return Some((framework, need));
            }
        }
        None
    }

    /// A path as the user would type it in the project's folder.
    pub fn shown(&self, path: &Path) -> String {
        statement::relative(self.root.as_path(), path)
    }
}

impl Need {
    pub fn of(requirement: Requirement, file: &str, line: usize) -> Self {
        Self {
            requirement,
            place: Place {
                file: file.to_owned(),
                line,
            },
            address: None,
            imported_as: None,
            is_optional: false,
        }
    }

    pub fn name(&self) -> &str {
        self.requirement.name.as_ref()
    }
}

impl<'a> Reader<'a> {
    fn new(root: &'a Path, want: &'a Want) -> Self {
        Self {
            root,
            want,
            tree: Vec::new(),
            submodules: Vec::new(),
            statements: Vec::new(),
            done: HashSet::new(),
            files: Vec::new(),
            instructions: Vec::new(),
            locked: BTreeMap::new(),
            scripts: Vec::new(),
        }
    }

    fn place(&self, path: &Path, line: usize) -> Place {
        Place {
            file: statement::relative(self.root, path),
            line,
        }
    }

    /// Returns false for a file that has been read already, in the same role.
    fn begin(&mut self, path: &Path, context: &Context) -> bool {
        self.done.insert((path.to_owned(), context.standing))
    }
}
