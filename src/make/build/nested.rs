//! Finds the extension of a repository that keeps it in a folder below its root.

use std::path::{Path, PathBuf};

use super::project::is_left_out;
use crate::error::{Error, Result};
use crate::files::{self, name_of};
use crate::report::command::quote;

const MAX_DEPTH: usize = 8;
/// A build file with one of these may compile something.
const SIGNS_OF_COMPILING: [&str; 9] = [
    "cuda",
    "nvcc",
    "cpp_extension",
    "ext_modules",
    "cmake",
    "meson",
    "scikit_build",
    "skbuild",
    "maturin",
];

fn may_compile(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    SIGNS_OF_COMPILING.iter().any(|sign| text.contains(sign))
}

fn is_project(root: &Path) -> bool {
    let text = |name| files::read_text(&root.join(name)).unwrap_or_default();
    let pyproject: toml::Table = text("pyproject.toml").parse().unwrap_or_default();
    let backend = pyproject
        .get("build-system")
        .map(|table| format!("{table:?}"));
    root.join("CMakeLists.txt").is_file()
        || may_compile(&text("setup.py"))
        || may_compile(&backend.unwrap_or_default())
}

/// The folders below `root` whose setup.py makes a CUDAExtension, or has a .cu file under it.
fn extensions_below(root: &Path) -> Vec<PathBuf> {
    let is_wanted = |entry: &walkdir::DirEntry| {
        let name = name_of(entry.path());
        let is_foreign = name.starts_with('.') || name == "site-packages" || name == "node_modules";
        entry.depth() == 0 || !is_foreign && !is_left_out(entry.path(), entry.depth())
    };
    let mut setups = Vec::new();
    let mut kernels = Vec::new();
    let entries = walkdir::WalkDir::new(root)
        .max_depth(MAX_DEPTH)
        .sort_by_file_name();
    for entry in entries.into_iter().filter_entry(is_wanted).flatten() {
        if entry.depth() > 1 && entry.file_name() == "setup.py" {
            setups.push(entry.into_path());
        } else if name_of(entry.path()).ends_with(".cu") {
            kernels.push(entry.into_path());
        }
    }
    let mut folders = Vec::new();
    for setup in &setups {
        let folder = setup.parent().unwrap_or(root);
        let text = files::read_text(setup).unwrap_or_default();
        if text.contains("CUDAExtension") || kernels.iter().any(|file| file.starts_with(folder)) {
            folders.push(folder.to_owned());
        }
    }
    folders
}

/// `root` itself, unless it compiles nothing and one folder below it does. `word` is what the user called it.
pub(super) fn folder_to_build(root: PathBuf, word: &str) -> Result<PathBuf> {
    if is_project(&root) {
        return Ok(root);
    }
    let mut folders = extensions_below(&root);
    if folders.len() <= 1 {
        return Ok(folders.pop().unwrap_or(root));
    }
    let mut names = Vec::new();
    for folder in &folders {
        let path = Path::new(word).join(folder.strip_prefix(&root).unwrap_or(folder));
        names.push(quote(&path.to_string_lossy()));
    }
    let message = format!(
        "{word}: it holds {} extensions, {}",
        names.len(),
        crate::words::list(&names, "and")
    );
    Err(Error::new(message).with_hint(format!(
        "build each by its folder, as in `kernelfit build {}`",
        names[0]
    )))
}
