//! What a project's code imports, from outside and from itself.
//!
//! Its *main path* starts at the scripts in its root and those that its README names, and follows the imports that
//! always run. Everything else is *side code*: a tool or an experiment that may need more than the project states.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use rayon::prelude::*;

use super::package::{SourcePackage, files_below};
use super::python::{Import, Parsed};
use super::statement::{Place, relative};
use super::tables;
use crate::files::{self, name_of};

/// Larger files are data.
const MAX_FILE_LEN: u64 = 1 << 20;
const NOT_THE_PROJECT_S: [&str; 6] = ["docs", "doc", "test", "tests", "testing", "notebooks"];

#[derive(Default)]
pub(crate) struct Code {
    /// By top-level module.
    pub outside: BTreeMap<String, Outside>,
    /// Its own modules that can be imported without starting a script.
    pub library: Vec<OwnModule>,
    /// Its Python files.
    pub files: Vec<PathBuf>,
    /// The first script that its instructions name.
    pub first_script: Option<PathBuf>,
    /// The folders that its scripts import from.
    pub bases: Vec<PathBuf>,
    /// The files on its main path.
    pub main: HashSet<PathBuf>,
}

/// A module that is imported at the top of a file, and is neither the project's nor Python's.
pub(crate) struct Outside {
    pub place: Place,
    pub is_main: bool,
    /// Whether a package that the main path uses imports it, in any of its files.
    pub is_in_the_library: bool,
    /// The full names that the main path imports, such as `matplotlib.pyplot`.
    pub names: Vec<String>,
}

pub(crate) struct OwnModule {
    pub name: String,
    /// The folder that has to be on the search path for that name.
    pub base: PathBuf,
    pub is_main: bool,
}

struct File {
    imports: Vec<Import>,
    /// Whether importing it only defines things.
    is_inert: bool,
    reads_arguments: bool,
    /// Whether it has `if __name__ == "__main__"`.
    is_a_program: bool,
    /// The folders that it puts on the search path.
    adds: Vec<String>,
}

struct Tree<'a> {
    root: &'a Path,
    files: HashMap<PathBuf, File>,
    /// The folders that hold Python files, at any depth.
    folders: HashSet<PathBuf>,
    /// Where an absolute import is looked for.
    bases: Vec<PathBuf>,
    /// The files that people start, and that do something as soon as they are imported.
    scripts: Vec<PathBuf>,
}

fn read_file(path: &Path) -> Option<File> {
    let text = files::read_text(path).ok()?;
    let parsed = Parsed::new(&text)?;
    let calls = parsed.calls_at_the_top();
    let mut adds = Vec::new();
    if text.contains("sys.path") {
        adds = [
            parsed.last_arguments("path.append"),
            parsed.last_arguments("path.insert"),
        ]
        .concat();
    }
    Some(File {
        imports: parsed.imports(),
        is_inert: calls.iter().all(|call| call.ends_with("getLogger")),
        reads_arguments: calls
            .iter()
            .any(|call| call.contains("parse_") && call.ends_with("args") || *call == "main"),
        is_a_program: text.contains("__main__"),
        adds,
    })
}

impl Code {
    /// `named` are the scripts that its instructions name, and `packages` those in its tree.
    pub(super) fn read(root: &Path, named: &[PathBuf], packages: &[SourcePackage]) -> Self {
        let mut paths = files_below(root);
        paths.retain(|path| {
            name_of(path).ends_with(".py")
                && !path.ends_with("setup.py")
                && path.metadata().is_ok_and(|own| own.len() < MAX_FILE_LEN)
        });
        let files: HashMap<_, _> = paths
            .par_iter()
            .filter_map(|path| Some((path.clone(), read_file(path)?)))
            .collect();
        paths.retain(|path| files.contains_key(path));
        let folders = paths
            .iter()
            .flat_map(|path| path.ancestors().skip(1))
            .map(Path::to_owned)
            .collect();
        let mut tree = Tree {
            root,
            files,
            folders,
            bases: vec![root.to_owned(), root.join("src")],
            scripts: Vec::new(),
        };
        let mut starts: Vec<_> = named
            .iter()
            .filter(|path| tree.files.contains_key(*path))
            .cloned()
            .collect();
        let first_script = starts
            .iter()
            .find(|path| !tree.files[*path].is_inert || path.parent() == Some(root))
            .or(starts.first())
            .cloned();
        let is_at_the_root = |path: &PathBuf| path.parent() == Some(root);
        let is_a_script =
            |path: &PathBuf| tree.files[path].is_a_program || tree.files[path].reads_arguments;
        let has_scripts = !starts.is_empty()
            || paths
                .iter()
                .any(|path| is_at_the_root(path) && is_a_script(path));
        for path in &paths {
            // Replicate's wrapper runs in its own container.
            let is_for_cog = path.ends_with("predict.py") && root.join("cog.yaml").exists();
            let is_its_package = path.ends_with("__init__.py")
                && packages.iter().any(|own| {
                    own.folder == root
                        && [root.to_owned(), root.join("src")]
                            .iter()
                            .any(|base| path.parent().and_then(Path::parent) == Some(base))
                });
            let is_a_start =
                is_at_the_root(path) && !is_for_cog && (is_a_script(path) || !has_scripts);
            if is_a_start || is_its_package && !tree.is_aside(path, packages) {
                starts.push(path.clone());
            }
        }
        // Without any, the scripts one folder down are all there is to go by.
        if starts.is_empty() {
            starts = paths
                .iter()
                .filter(|path| {
                    path.ancestors().nth(2) == Some(root)
                        && is_a_script(path)
                        && !tree.is_aside(path, packages)
                })
                .cloned()
                .collect();
        }
        for path in &starts {
            let beside = path.with_file_name("");
            for added in &tree.files[path].adds {
                let folders = [root, &beside].map(|start| {
                    files::without_dots(&start.join(added))
                        .components()
                        .collect::<PathBuf>()
                });
                let new = folders
                    .into_iter()
                    .find(|own| own.starts_with(root) && tree.folders.contains(own));
                tree.bases
                    .extend(new.filter(|own| !tree.bases.contains(own)));
            }
        }
        let mut code = Self {
            first_script,
            bases: tree.bases.clone(),
            ..Self::default()
        };
        tree.scripts.clone_from(&starts);
        tree.scripts
            .retain(|path| !tree.files[path].is_inert && !path.ends_with("__init__.py"));
        code.follow(&tree, starts, true);
        let mut side = paths.clone();
        side.retain(|path| !code.main.contains(path) && !tree.is_aside(path, packages));
        code.follow(&tree, side.clone(), false);
        code.add_inert_modules(&tree, &side);
        code.files = paths;
        code
    }

    /// Notes the imports of these files, and on the main path those of the files that they import.
    fn follow(&mut self, tree: &Tree, files: Vec<PathBuf>, is_main: bool) {
        // With each file, the folder of the script that has led to it.
        let mut pending: Vec<_> = files
            .into_iter()
            .rev()
            .map(|path| (path.with_file_name(""), path))
            .collect();
        while let Some((script_folder, path)) = pending.pop() {
            if is_main && !self.main.insert(path.clone()) {
                continue;
            }
            for import in tree.files[&path]
                .imports
                .iter()
                .filter(|own| own.is_at_the_top)
            {
                let Some((base, targets)) = tree.resolve(import, &path, &script_folder) else {
                    self.add_outside(tree, import, &path, is_main);
                    continue;
                };
                for target in targets {
                    self.add_own(tree, &base, &target, is_main);
                    pending.extend(is_main.then(|| (script_folder.clone(), target)));
                }
            }
        }
    }

    fn add_outside(&mut self, tree: &Tree, import: &Import, path: &Path, is_main: bool) {
        let top = import.module.split('.').next().unwrap_or_default();
        if top.is_empty() || import.level > 0 || tables::is_standard(top) {
            return;
        }
        for (module, implied) in &tables::FACTS.packages.implied {
            if import.module.starts_with(module) {
                let import = Import {
                    module: implied.clone(),
                    ..import.clone()
                };
                self.add_outside(tree, &import, path, is_main);
            }
        }
        let is_in_the_library = self.base_of_a_used_package(path).is_some();
        let outside = self
            .outside
            .entry(top.to_owned())
            .or_insert_with(|| Outside {
                place: Place {
                    file: relative(tree.root, path),
                    line: import.line,
                },
                is_main,
                is_in_the_library: false,
                names: Vec::new(),
            });
        outside.is_in_the_library |= is_in_the_library;
        if is_main && !outside.names.contains(&import.module) {
            outside.names.push(import.module.clone());
        }
    }

    fn add_own(&mut self, tree: &Tree, base: &Path, path: &Path, is_main: bool) {
        let Ok(inside) = path.strip_prefix(base) else {
            return;
        };
        let name = inside
            .with_extension("")
            .to_string_lossy()
            .replace(['/', '\\'], ".");
        let name = name.trim_end_matches(".__init__").to_owned();
        // Side code that is imported only by other side code may be a script all the same.
        let is_safe = is_main || tree.files[path].is_inert || path.ends_with("__init__.py");
        if is_safe
            && !tree.starts_something(path, base)
            && !self
                .library
                .iter()
                .any(|own| own.name == name && own.base == base)
        {
            self.library.push(OwnModule {
                name,
                base: base.to_owned(),
                is_main,
            });
        }
    }

    /// Modules that no file imports, as a configuration names them, within the packages that the main path uses.
    fn add_inert_modules(&mut self, tree: &Tree, side: &[PathBuf]) {
        for path in side.iter().filter(|path| tree.files[*path].is_inert) {
            if let Some(base) = self.base_of_a_used_package(path) {
                self.add_own(tree, &base, path, false);
            }
        }
    }

    fn base_of_a_used_package(&self, path: &Path) -> Option<PathBuf> {
        let mut main = self.library.iter().filter(|own| own.is_main);
        let holds_it = |own: &&OwnModule| {
            path.starts_with(
                own.base
                    .join(own.name.split('.').next().unwrap_or_default()),
            )
        };
        main.find(holds_it).map(|own| own.base.clone())
    }
}

impl Tree<'_> {
    /// Tests, documentation, and packages of their own within the tree.
    fn is_aside(&self, path: &Path, packages: &[SourcePackage]) -> bool {
        let inside = path.strip_prefix(self.root).unwrap_or(path);
        inside
            .iter()
            .any(|part| NOT_THE_PROJECT_S.iter().any(|name| part == *name))
            || packages
                .iter()
                .any(|own| own.folder != self.root && path.starts_with(&own.folder))
    }

    /// Whether importing the file would start a script, itself or through what it imports.
    fn starts_something(&self, path: &Path, base: &Path) -> bool {
        let mut seen = HashSet::new();
        let mut pending = vec![path.to_owned()];
        while let Some(path) = pending.pop() {
            let file = &self.files[&path];
            if file.reads_arguments || self.scripts.contains(&path) && !file.is_a_program {
                return true;
            }
            for import in file.imports.iter().filter(|own| own.is_at_the_top) {
                let targets = self
                    .resolve(import, &path, base)
                    .into_iter()
                    .flat_map(|(_, targets)| targets);
                pending.extend(targets.filter(|target| seen.insert(target.clone())));
            }
        }
        false
    }

    /// For an import of the project's own code: the folder that it is found from, and the files that it runs.
    fn resolve(
        &self,
        import: &Import,
        from: &Path,
        script_folder: &Path,
    ) -> Option<(PathBuf, Vec<PathBuf>)> {
        let mut parts: Vec<_> = import
            .module
            .split('.')
            .filter(|part| !part.is_empty())
            .collect();
        let mut bases: Vec<&Path> = [script_folder]
            .into_iter()
            .chain(self.bases.iter().map(PathBuf::as_path))
            .collect();
        let mut folder;
        let base;
        if import.level > 0 {
            folder = from.ancestors().nth(import.level)?.to_owned();
            // A file that is imported by a dotted name does not start at its own folder.
            bases.retain(|base| folder.starts_with(base) && folder != *base);
            base = bases.first().copied().unwrap_or(self.root).to_owned();
        } else {
            let top = *parts.first()?;
            let is_elsewhere = tables::is_standard(top) || tables::package_with(top).is_some();
            // A file of a package does not see its siblings, so `import logging` beside logging.py is Python's.
            if is_elsewhere
                && script_folder != self.root
                && self.files.contains_key(&script_folder.join("__init__.py"))
            {
                bases.remove(0);
            }
            let has_it = |base: &&Path| {
                let own = base.join(top);
                self.files.contains_key(&own.with_extension("py")) && own.with_extension("py") != from
                    || self.files.contains_key(&own.join("__init__.py"))
                    || self.folders.contains(&own) && !is_elsewhere
                    // An installed package wins over a folder without __init__.py, so this is meant only if it has the rest.
                    || parts.len() > 1 && self.files.contains_key(&own.join(parts[1]).with_extension("py"))
            };
            base = bases.into_iter().find(has_it)?.components().collect();
            folder = PathBuf::clone(&base);
        }
        let mut targets = Vec::new();
        let mut add = |path: PathBuf| {
            let files = [path.join("__init__.py"), path.with_extension("py")];
            targets.extend(files.into_iter().find(|path| self.files.contains_key(path)));
        };
        for part in parts.drain(..) {
            folder.push(part);
            add(folder.clone());
        }
        for name in &import.names {
            add(folder.join(name));
        }
        Some((base, targets))
    }
}
