//! The files that declare requirements: requirements files, environment.yml, pyproject.toml, setup.py and locks.

use std::path::{Path, PathBuf};

use super::commands::Folder;
use super::package::SourcePackage;
use super::statement::{Context, Location, Place, Repository, Standing, Statement, Subject};
use super::{Reader, tables};
use crate::error::{Context as _, Result};
use crate::files::{self, children};
use crate::model::known::normalise;
use crate::model::requirement::{self, Dependency, name_in};
use crate::project::lock::Lock;
use crate::project::manifest::conda::{self, Spec};
use crate::project::manifest::lines::logical_lines;
use crate::project::manifest::lock::holds;
use crate::project::manifest::pyproject::{self, at, items, text, texts};

impl Reader<'_> {
    /// The usual files at the root. Where the instructions name some, the others are taken to be out of date.
    pub(super) fn read_declarations(&mut self) -> Result<()> {
        let root = self.root;
        let required = Context::required();
        self.read_locks()?;
        let stated = files::read_text(&root.join(".python-version")).unwrap_or_default();
        self.add_python(
            &stated,
            self.place(&root.join(".python-version"), 0),
            &required,
        );
        let instructions_name_some = !self.files.is_empty();
        let own = self
            .tree
            .iter()
            .find(|package| package.folder == root)
            .cloned();
        if own.is_some() {
            let context = Context {
                is_editable: true,
                ..required.clone()
            };
            let file = ["setup.py", "pyproject.toml"]
                .map(|name| root.join(name))
                .into_iter()
                .find(|path| path.exists());
            self.add_folder(
                root,
                &[],
                self.place(&file.unwrap_or_default(), 0),
                &context,
            )?;
        } else {
            self.read_pyproject(root, &[], &required)?;
        }
        let mut has_a_list = instructions_name_some;
        for name in ["requirements.txt", "environment.yml", "environment.yaml"] {
            let path = root.join(name);
            if path.is_file() && !self.files.contains(&path) {
                let is_doubtful =
                    has_a_list && (instructions_name_some || name != "requirements.txt");
                let standing = if is_doubtful {
                    Standing::Optional
                } else {
                    Standing::Declared
                };
                self.read_list(&path, &Context::of(standing))?;
                has_a_list = true;
            }
        }
        let mut others = [children(root), children(&root.join("requirements"))].concat();
        others.retain(|path| {
            let shown = self.place(path, 0).file.to_lowercase();
            let is_a_list = shown.contains("requirements") && shown.ends_with(".txt")
                || ["env", "conda"]
                    .iter()
                    .any(|start| shown.starts_with(start))
                    && (shown.ends_with(".yml") || shown.ends_with(".yaml"));
            is_a_list && !self.done.iter().any(|(done, _)| done == path)
        });
        // A project's only list is meant, whatever it is called.
        let is_the_only_one = others.len() == 1 && self.files.is_empty();
        for path in others {
            let standing = if is_the_only_one {
                Standing::Declared
            } else {
                Standing::Optional
            };
            // A file that nothing refers to may be of any kind.
            let _ = self.read_list(&path, &Context::of(standing));
        }
        Ok(())
    }

    fn read_locks(&mut self) -> Result<()> {
        for name in ["poetry.lock", "uv.lock", "pylock.toml"] {
            let path = self.root.join(name);
            if !path.is_file() {
                continue;
            }
            let text = files::read_text(&path).about(path.display())?;
            let lock = Lock::parse(&text).about(path.display())?;
            for name in lock.names() {
                if let Some(version) = lock.versions(name, self.want).last() {
                    self.locked.insert(name.to_owned(), (*version).clone());
                }
            }
            // pylock.toml stands alone, and lists all that is to be installed.
            let table: toml::Table = files::parse_toml(&text).about(path.display())?;
            for package in items(table.get("packages")) {
                let Some((name, version)) =
                    pyproject::text(package, "name").zip(pyproject::text(package, "version"))
                else {
                    continue;
                };
                if pyproject::text(package, "marker").is_none_or(|marker| holds(marker, self.want))
                {
                    let place = self.place(&path, line_with(&text, &format!("\"{name}\"")));
                    self.add_requirement(
                        &format!("{name}=={version}"),
                        place,
                        &Context::required(),
                    );
                }
            }
            self.files.push(path);
        }
        Ok(())
    }

    /// Its pins count as those of a lock file do.
    pub(super) fn read_constraints(&mut self, path: &Path) -> Result<()> {
        for (_, line) in logical_lines(&files::read_text(path).about(path.display())?) {
            let need = Dependency::new(line);
            let bounds = need.bounds();
            if requirement::is_exact(&bounds) {
                self.locked
                    .insert(normalise(need.name()), bounds[0].version().clone());
            }
        }
        Ok(())
    }

    pub(super) fn read_list(&mut self, path: &Path, context: &Context) -> Result<()> {
        let context = context.within_a_file();
        if !self.begin(path, &context) {
            return Ok(());
        }
        let text = files::read_text(path).about(path.display())?;
        if context.is_required() {
            self.files.push(path.to_owned());
        }
        if !path
            .extension()
            .is_some_and(|suffix| suffix == "yml" || suffix == "yaml")
        {
            return self.read_lines(path, &logical_lines(&text), context);
        }
        let (specs, lines) = conda::entries(path, &text)?;
        for spec in &specs {
            self.add_conda_spec(spec, self.place(path, line_with(&text, spec)), &context);
        }
        let lines: Vec<_> = lines
            .into_iter()
            .map(|line| (line_with(&text, &line), line))
            .collect();
        self.read_lines(path, &lines, context)
    }

    fn read_lines(
        &mut self,
        path: &Path,
        lines: &[(usize, String)],
        mut context: Context,
    ) -> Result<()> {
        let folder = Folder::Here(path.with_file_name(""));
        let words_of = |line: &str| shlex::split(line).unwrap_or_default();
        // An index that a file names serves all of that file.
        for (_, line) in lines.iter().filter(|(_, line)| line.starts_with('-')) {
            context.address = self
                .address_in(&words_of(line), &folder)
                .or(context.address);
        }
        for (number, line) in lines {
            let place = self.place(path, *number);
            if line.starts_with('-') {
                self.read_pip_arguments(&words_of(line), &folder, &place, &context)?;
            } else {
                let word = line.split(" --").next().unwrap_or_default().trim();
                self.add_word(word, &folder, place, &context)?;
            }
        }
        Ok(())
    }

    /// What a package in the tree needs, with these extras.
    pub(super) fn read_package(
        &mut self,
        package: &SourcePackage,
        extras: &[String],
        context: &Context,
    ) -> Result<()> {
        let context = &context.within_a_file();
        let folder = &package.folder;
        self.read_pyproject(folder, extras, context)?;
        for (text, file, line) in &package.requires {
            let place = self.place(&folder.join(file), *line);
            if !text.ends_with(".txt") && !text.ends_with(".in") {
                self.files
                    .extend(context.is_required().then(|| folder.join(file)));
                self.add_word(text, &Folder::Here(folder.clone()), place, context)?;
            } else if let Some(path) = [folder.join(text), folder.join("requirements").join(text)]
                .iter()
                .find(|path| path.is_file())
            {
                self.read_list(path, context)?;
            }
        }
        for (module, line) in &package.build_imports {
            if let Some(name) = tables::package_with(module) {
                self.add_requirement(name, self.place(&folder.join("setup.py"), *line), context);
            }
        }
        Ok(())
    }

    fn read_pyproject(
        &mut self,
        folder: &Path,
        extras: &[String],
        context: &Context,
    ) -> Result<()> {
        let path = folder.join("pyproject.toml");
        let Ok(source) = files::read_text(&path) else {
            return Ok(());
        };
        let table: toml::Table = files::parse_toml(&source).about(path.display())?;
        let mut lines = pyproject::needs(&table, None, &[], self.want);
        for extra in extras {
            lines.extend(pyproject::needs(&table, Some(extra), &[], self.want));
        }
        if !lines.is_empty() && context.is_required() {
            self.files.push(path.clone());
        }
        let here = Folder::Here(folder.to_owned());
        for line in lines.iter().filter(|line| !line.starts_with('-')) {
            let name = name_in(line.trim_start_matches("./"));
            let place = self.place(&path, line_with(&source, name));
            let mut context = context.clone();
            let word = match source_of(&table, name) {
                Some(Origin::Word(word)) => word,
                Some(Origin::Index(address)) => {
                    context.address = self.address_in(&["-i".to_owned(), address], &here);
                    line.clone()
                }
                None => line.clone(),
            };
            self.add_word(&word, &here, place, &context)?;
        }
        for file in pyproject::dynamic_files(&table).unwrap_or_default() {
            self.read_list(&folder.join(file), context)?;
        }
        if let Some(bounds) = pyproject::python_bounds(&source).filter(|_| folder == self.root) {
            let place = self.place(&path, line_with(&source, "requires-python"));
            self.add(
                Subject::Python(bounds),
                place,
                &Context::of(Standing::Mentioned),
            );
        }
        Ok(())
    }

    pub(super) fn add(&mut self, subject: Subject, place: Place, context: &Context) {
        self.statements.push(Statement {
            subject,
            place,
            context: context.clone(),
        });
    }

    pub(super) fn add_requirement(&mut self, text: &str, place: Place, context: &Context) {
        let subject = match Dependency::new(text)
            .parsed()
            .or_else(|| requirement::parse(text).ok())
        {
            Some(parsed) => Subject::Package(Box::new(requirement::parse(text).unwrap_or(parsed))),
            None => Subject::Unusable(
                text.to_owned(),
                "it is no requirement that pip would take".to_owned(),
            ),
        };
        self.add(subject, place, context);
    }

    /// `text` starts with a version, or with an operator and a version.
    pub(super) fn add_python(&mut self, text: &str, place: Place, context: &Context) {
        let mut numbers = text
            .trim()
            .trim_start_matches(|c: char| !c.is_ascii_digit())
            .split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse::<u16>().ok();
        if let (Some(major @ 2..=3), Some(minor)) = (next(), next()) {
            let bounds = match text.starts_with('>') {
                true => format!(">={major}.{minor}"),
                false => format!("=={major}.{minor}.*"),
            };
            if let Ok(bounds) = bounds.parse() {
                self.add(Subject::Python(bounds), place, context);
            }
        }
    }

    pub(super) fn add_conda_spec(&mut self, line: &str, place: Place, context: &Context) {
        let Some(spec) = Spec::parse(line) else {
            return self.add(
                Subject::Unusable(
                    line.to_owned(),
                    "it is no line that conda would take".to_owned(),
                ),
                place,
                context,
            );
        };
        if spec.name == "python" {
            return self.add_python(&spec.bounds(), place, context);
        }
        match tables::of_conda(&spec.name) {
            Some(Some(name)) => {
                self.add_requirement(&format!("{name}{}", spec.bounds()), place, context)
            }
            Some(None) => {}
            None => {
                let reason =
                    "it is conda's, and its counterpart on the index is not known".to_owned();
                self.add(Subject::Unusable(spec.name, reason), place, context);
            }
        }
    }

    /// A folder of the project that is to be installed, with what that needs.
    pub(super) fn add_folder(
        &mut self,
        folder: &Path,
        extras: &[String],
        place: Place,
        context: &Context,
    ) -> Result<()> {
        if let Some((path, repository)) = self
            .submodules
            .iter()
            .find(|(path, _)| folder.starts_with(path))
        {
            let repository = Repository {
                subfolder: folder
                    .strip_prefix(path)
                    .map(PathBuf::from)
                    .unwrap_or_default(),
                ..repository.clone()
            };
            self.add(Subject::Source(Location::Git(repository)), place, context);
            return Ok(());
        }
        let Some(package) = self.tree.iter().find(|own| own.folder == folder).cloned() else {
            // Its requirements count, though there is nothing to build.
            return self.read_pyproject(folder, extras, &context.within_a_file());
        };
        self.add(
            Subject::Source(Location::Folder(folder.to_owned())),
            place,
            context,
        );
        if self.begin(&folder.join(extras.join(",")), context) {
            self.read_package(&package, extras, context)?;
        }
        Ok(())
    }
}

/// Where a pyproject.toml takes a package from, if not from the usual index.
enum Origin {
    /// A path or an address, as pip would be given it.
    Word(String),
    Index(String),
}

fn source_of(project: &toml::Table, name: &str) -> Option<Origin> {
    let tables =
        ["tool.uv.sources", "tool.poetry.dependencies"].map(|path| at(project, path)?.as_table());
    let (_, entry) = tables
        .into_iter()
        .flatten()
        .flatten()
        .find(|(key, _)| normalise(key) == normalise(name))?;
    let source = *items(Some(entry)).first()?;
    if let Some(address) = text(source, "git") {
        let revision = ["rev", "tag", "branch"]
            .iter()
            .find_map(|key| text(source, key));
        let revision = revision.map(|own| format!("@{own}")).unwrap_or_default();
        let subfolder = text(source, "subdirectory").unwrap_or_default();
        return Some(Origin::Word(format!(
            "git+{address}{revision}#egg={name}&subdirectory={subfolder}"
        )));
    }
    if let Some(index) = text(source, "index").or(text(source, "source")) {
        return pyproject::address_of(project, index)
            .map(|address| Origin::Index(address.to_owned()));
    }
    let path = texts(source.get("path"))
        .pop()
        .map(|path| format!("./{path}"));
    path.or(text(source, "url").map(|url| format!("{name} @ {url}")))
        .map(Origin::Word)
}

/// The first line that holds `part` as a word of its own, or 0.
fn line_with(text: &str, part: &str) -> usize {
    let is_in_a_name = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    let has_it = |line: &str| {
        line.match_indices(part).any(|(at, _)| {
            !line[..at].ends_with(is_in_a_name)
                && !line[at + part.len()..].starts_with(is_in_a_name)
        })
    };
    text.lines().position(has_it).map_or(0, |place| place + 1)
}
