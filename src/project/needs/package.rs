//! A folder that pip could install: its name, its modules, what it needs, and whether it has CUDA code.

use std::path::{Path, PathBuf};

use super::python::Parsed;
use super::tables;
use crate::files::{self, children, name_of};
use crate::model::known::normalise;
use crate::project::manifest::pyproject::{at, texts};

const MAX_DEPTH: usize = 8;
/// A project may hold its data sets. No source tree has this many entries in one folder.
const MAX_ENTRIES: usize = 2_000;

#[derive(Clone, Default)]
pub(crate) struct SourcePackage {
    pub folder: PathBuf,
    /// As PEP 503 spells it. Where only running setup.py would tell, it is the folder's.
    pub name: String,
    /// The top-level modules that it may install.
    pub modules: Vec<String>,
    /// Whether its setup.py compiles anything.
    pub has_extension: bool,
    /// Whether that may be CUDA code. A switch may leave it out.
    pub may_have_cuda: bool,
    /// The texts of `install_requires`, each with its file and line.
    pub(super) requires: Vec<(String, &'static str, usize)>,
    /// The outside modules that its setup.py imports, each with its line.
    pub build_imports: Vec<(String, usize)>,
}

/// The files below `root`, but for environments, hidden folders, products of builds and data sets.
pub(crate) fn files_below(root: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    let mut pending = vec![(root.to_owned(), 0)];
    while let Some((folder, depth)) = pending.pop() {
        let entries: Vec<_> = std::fs::read_dir(&folder)
            .into_iter()
            .flatten()
            .flatten()
            .take(MAX_ENTRIES + 1)
            .collect();
        let is_environment = entries
            .iter()
            .any(|entry| entry.file_name() == "pyvenv.cfg" || entry.file_name() == "conda-meta");
        if depth > 0 && (is_environment || entries.len() > MAX_ENTRIES) {
            continue;
        }
        for entry in entries {
            let path = entry.path();
            let name = name_of(&path);
            let is_foreign = name.starts_with('.')
                || ["__pycache__", "node_modules", "site-packages"].contains(&&*name);
            let is_built = name == "build" && path.with_file_name("setup.py").exists();
            match entry.file_type() {
                _ if is_foreign || is_built => {}
                Ok(kind) if kind.is_dir() && depth < MAX_DEPTH => pending.push((path, depth + 1)),
                _ if path.is_file() => found.push(path),
                _ => {}
            }
        }
    }
    found.sort();
    found
}

pub(super) fn all_below(root: &Path) -> Vec<SourcePackage> {
    let mut folders = files_below(root);
    folders.retain(|path| path.ends_with("setup.py") || path.ends_with("pyproject.toml"));
    let mut folders: Vec<_> = folders.iter().filter_map(|path| path.parent()).collect();
    folders.sort();
    folders.dedup();
    folders.into_iter().filter_map(SourcePackage::at).collect()
}

impl SourcePackage {
    /// For a folder of which nothing more is known.
    pub fn plain(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            ..Self::default()
        }
    }

    /// `None` for a folder that cannot be built, such as one whose pyproject.toml only sets up a formatter.
    pub fn at(folder: &Path) -> Option<Self> {
        let text = |name: &str| files::read_text(&folder.join(name)).unwrap_or_default();
        let setup = text("setup.py");
        let pyproject: toml::Table = files::parse_toml(&text("pyproject.toml")).unwrap_or_default();
        let is_no_package = at(&pyproject, "tool.uv.package")
            .or(at(&pyproject, "tool.poetry.package-mode"))
            == Some(&false.into());
        // A script that is called setup.py may do anything, such as download weights.
        let calls_setup = ["setuptools", "distutils", "skbuild"]
            .iter()
            .any(|word| setup.contains(word));
        if !calls_setup && (!pyproject.contains_key("build-system") || is_no_package) {
            return None;
        }
        let parsed = Parsed::new(&setup)?;
        let settings = setup_cfg(&text("setup.cfg"));
        let mut names =
            texts(at(&pyproject, "project.name").or(at(&pyproject, "tool.poetry.name")));
        names.extend(
            parsed
                .setup_argument("name")
                .into_iter()
                .map(|(name, _)| name),
        );
        names.extend(values(&settings, "name").map(|(name, _)| name.to_owned()));
        names.push(name_of(folder).into_owned());

        let mut requires = Vec::new();
        for (text, line) in parsed.setup_argument("install_requires") {
            requires.push((text, "setup.py", line));
        }
        for (text, line) in values(&settings, "install_requires") {
            requires.push((
                text.trim_start_matches("file:").trim().to_owned(),
                "setup.cfg",
                line,
            ));
        }

        let mut modules = Vec::new();
        for name in parsed.first_arguments("Extension") {
            modules.extend(name.split('.').next().map(str::to_owned));
        }
        let entries = [children(folder), children(&folder.join("src"))].concat();
        for path in entries
            .iter()
            .filter(|path| path.join("__init__.py").is_file())
        {
            modules.push(name_of(path).into_owned());
        }
        let mut build_imports = Vec::new();
        for import in parsed
            .imports()
            .iter()
            .filter(|own| own.is_at_the_top && own.level == 0)
        {
            let top = import.module.split('.').next().unwrap_or_default();
            if !tables::is_standard(top) && !modules.iter().any(|own| own == top) {
                build_imports.push((top.to_owned(), import.line));
            }
        }
        let build_files = [setup.as_str(), &text("CMakeLists.txt")]
            .concat()
            .to_lowercase();
        let has_kernels = || {
            files_below(folder)
                .iter()
                .any(|path| name_of(path).ends_with(".cu"))
        };
        Some(Self {
            folder: folder.to_owned(),
            name: normalise(&names[0].replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
            modules,
            has_extension: setup.contains("ext_modules") || folder.join("CMakeLists.txt").is_file(),
            may_have_cuda: ["cudaextension", "nvcc", ".cu\"", ".cu'", "cuda)"]
                .iter()
                .any(|sign| build_files.contains(sign))
                && has_kernels(),
            requires,
            build_imports,
        })
    }
}

/// Each value of a setup.cfg with its key and its line. A list has one value on each indented line.
fn setup_cfg(text: &str) -> Vec<(String, String, usize)> {
    let mut all = Vec::new();
    let mut key = String::new();
    let mut is_of_the_package = false;
    for (number, line) in (1..).zip(text.lines()) {
        let mut value = line.split(" #").next().unwrap_or_default().trim();
        if line.starts_with('[') {
            is_of_the_package = ["[metadata]", "[options]"].contains(&value);
            continue;
        }
        if !line.starts_with([' ', '\t'])
            && let Some((name, rest)) = value.split_once('=')
        {
            key = name.trim().to_owned();
            value = rest.trim();
        }
        if is_of_the_package && !value.is_empty() && !value.starts_with(['#', ';']) {
            all.push((key.clone(), value.to_owned(), number));
        }
    }
    all
}

fn values<'a>(
    settings: &'a [(String, String, usize)],
    key: &'a str,
) -> impl Iterator<Item = (&'a str, usize)> {
    let own = settings.iter().filter(move |(name, ..)| name == key);
    own.map(|(_, value, line)| (value.as_str(), *line))
}
