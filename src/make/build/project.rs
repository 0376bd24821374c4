//! What kind of project a folder holds, read from its files as text.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pep440_rs::Version;
use regex::bytes::RegexBuilder;
use serde::Deserialize;

use super::companions;
use crate::error::{Context, Error, Result};
use crate::files::{self, name_of};
use crate::model::known;
use crate::model::requirement::name_in;
use crate::sources::{folder, metadata};

const SOURCE_SUFFIXES: [&str; 9] = [
    ".cu",
    ".cuh",
    ".h",
    ".hpp",
    ".cpp",
    ".cc",
    ".cxx",
    ".cmake",
    "CMakeLists.txt",
];
const LIBRARY_NAMES: &str =
    "cublas|cusparse|cusolver|curand|cufft|nvrtc|nvjpeg|nvtx|nvToolsExt|cuda_profiler_api|nvml";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Torch,
    Torchvision,
    Torchaudio,
    Extension,
    Python,
    Cmake,
}

#[derive(Clone, Debug)]
pub(super) struct Project {
    pub kind: Kind,
    /// As PEP 503 spells it.
    pub name: String,
    pub version: Option<Version>,
    /// What its pyproject.toml asks for, but for torch.
    pub requires: Vec<String>,
    /// The words of its setup.py in lower case, which show the tools that it takes for granted.
    pub setup_words: BTreeSet<String>,
    /// The requirement for a CMake that it accepts, if it uses one.
    pub cmake: Option<String>,
    /// Its switches against downloading a published wheel in place of building.
    pub force_build: Vec<String>,
    pub needs_libraries: bool,
    /// CMake options that switch its CUDA code on, and are off by default.
    pub cuda_switches: Vec<String>,
    /// Its own folder, from the one above it that its build files reach into. Empty if they stay inside.
    pub subfolder: PathBuf,
    /// How many files it has for nvcc, and for the host compiler.
    pub cuda_files: usize,
    pub host_files: usize,
}

fn found(pattern: &str, text: &str) -> Vec<String> {
    let regex = RegexBuilder::new(pattern)
        .unicode(false)
        .build()
        .expect("the pattern is constant");
    let last_group = |captures: regex::bytes::Captures| {
        Some(String::from_utf8_lossy(captures.iter().last()??.as_bytes()).into_owned())
    };
    regex
        .captures_iter(text.as_bytes())
        .filter_map(last_group)
        .collect()
}

/// What is left of a name once it is fit for a wheel and a folder.
fn tidy(name: &str) -> Option<String> {
    Some(known::normalise(
        &name.replace(|c: char| !c.is_ascii_alphanumeric(), "-"),
    ))
    .filter(|name| !name.is_empty())
}

impl Project {
    pub fn named(kind: Kind, name: &str, version: Version) -> Self {
        let (requires, force_build) = Default::default();
        Self {
            kind,
            name: name.into(),
            version: Some(version),
            requires,
            setup_words: BTreeSet::new(),
            cmake: None,
            force_build,
            needs_libraries: true,
            cuda_switches: Vec::new(),
            subfolder: PathBuf::new(),
            cuda_files: 0,
            host_files: 0,
        }
    }

    pub fn title(&self) -> String {
        crate::words::title(&self.name, self.version.as_ref())
    }

    pub fn is_built_against_torch(&self) -> bool {
        matches!(
            self.kind,
            Kind::Extension | Kind::Torchvision | Kind::Torchaudio
        )
    }

    /// The folder that must be copied in order to build the project in `root`.
    pub fn tree_around(&self, root: &Path) -> PathBuf {
        root.ancestors()
            .nth(self.subfolder.components().count())
            .unwrap_or(root)
            .to_owned()
    }

    /// `label` is what the user called it, and `hint` the name of its folder, file or tag.
    /// Only a folder of the user's has neighbours that it may reach into.
    pub fn read(root: &Path, label: &str, hint: &str, has_neighbours: bool) -> Result<Self> {
        let text = |name: &str| files::read_text(&root.join(name)).unwrap_or_default();
        let setup = text("setup.py");
        let lists = text("CMakeLists.txt");
        let pyproject = text("pyproject.toml");
        let table: toml::Table =
            files::parse_toml(&pyproject).about(format_args!("{label}: pyproject.toml"))?;
        let value = |section: &str, key: &str| table.get(section)?.get(key);
        let requires = value("build-system", "requires")
            .and_then(toml::Value::as_array)
            .into_iter()
            .flatten();
        let requires = requires
            .filter_map(toml::Value::as_str)
            .filter(|text| !text.starts_with('-'))
            .map(str::to_owned);
        let (of_torch, requires): (Vec<_>, Vec<_>) =
            requires.partition(|text| known::canonical(name_in(text)) == "torch");

        let has = |sign: &&str| root.join(sign).is_dir();
        let companion = companions::ALL
            .iter()
            .find(|companion| companion.signs.iter().any(has));
        let well_known = match companion {
            Some(companion) => Some((companion.kind, companion.name)),
            None => has(&"aten/src/ATen").then_some((Kind::Torch, "torch")),
        };
        if let Some((kind, name)) = well_known {
            let version = release(&text("version.txt"), hint).ok_or_else(|| {
                Error::new(format!(
                    "{label}: cannot tell which release of {name} this is"
                ))
                .with_hint("write it into a version.txt there")
            })?;
            return Ok(Self {
                requires,
                ..Self::named(kind, name, version)
            });
        }
        let imports_torch = !found(r"(cpp_extension|(?:import|from) +torch\b)", &setup).is_empty();
        let kind = if !of_torch.is_empty() || imports_torch {
            Kind::Extension
        } else if !setup.is_empty() || table.contains_key("build-system") {
            Kind::Python
        } else if !lists.is_empty() {
            Kind::Cmake
        } else {
            let hint = "name the folder that has one. \
                For a Makefile or a script, `kernelfit lint --fix` corrects the flags";
            return Err(Error::new(format!(
                "{label}: it has no setup.py, pyproject.toml or CMakeLists.txt"
            ))
            .with_hint(hint));
        };
        let described = metadata::package(&text("PKG-INFO"));
        let stated = |key| Some(value("project", key)?.as_str()?.to_owned());
        let first = |pattern: &str, text: &str| found(pattern, text).into_iter().next();
        let (name, version) = match kind {
            Kind::Cmake => (
                first(r"(?im)^\s*project\s*\(\s*\x22?([\w.+-]+)", &lists),
                first(
                    r"(?im)^\s*project\s*\([^)]*\bVERSION\s+\x22?([0-9.]+)",
                    &lists,
                ),
            ),
            _ => (
                tidy(&described.name)
                    .or_else(|| stated("name"))
                    .or_else(|| {
                        first(
                            r#"(?s)\bsetup\s*\(.{0,200}?\bname\s*=\s*["']([\w.-]+)["']"#,
                            &setup,
                        )
                    }),
                described.version.or_else(|| stated("version")),
            ),
        };
        let wants_cmake_4 = first(
            r"(?i)cmake_minimum_required\s*\(\s*VERSION\s+([4-9])",
            &lists,
        )
        .is_some();
        let build_files = [&*setup, &lists, &pyproject].concat();
        let levels = if has_neighbours {
            levels_reached(root, &build_files)
        } else {
            0
        };
        let tree = root.ancestors().nth(levels).unwrap_or(root);
        let sources = source_files(tree)?;
        let count = |suffixes: &[&str]| {
            sources
                .iter()
                .filter(|path| has_suffix(path, suffixes))
                .count()
        };
        // Before a toolkit is fetched for it.
        if count(&[".cu"]) == 0 && !build_files.to_ascii_lowercase().contains("cuda") {
            return Err(Error::new(format!(
                "{label}: it has no .cu file, and its build files do not mention CUDA"
            )));
        }
        Ok(Self {
            kind,
            name: name
                .as_deref()
                .and_then(tidy)
                .or_else(|| tidy(hint))
                .unwrap_or_else(|| "project".into()),
            version: version.and_then(|version| version.parse().ok()),
            requires,
            setup_words: words_outside_comments(&setup),
            // CMake 4 refuses the many projects that still declare a version before 3.5.
            cmake: (!lists.is_empty()).then(|| {
                if wants_cmake_4 {
                    "cmake>=4"
                } else {
                    "cmake>=3.20,<4"
                }
                .to_owned()
            }),
            force_build: found(r#"["']([A-Z0-9_]+_FORCE_BUILD)["']"#, &setup),
            needs_libraries: kind == Kind::Extension || uses_libraries(&sources),
            cuda_switches: cuda_switches(&lists, &[&*setup, &pyproject].concat()),
            subfolder: root.strip_prefix(tree).unwrap_or(Path::new("")).to_owned(),
            cuda_files: count(&[".cu"]),
            host_files: sources
                .iter()
                .filter(|path| is_worth_counting(path, kind))
                .count(),
        })
    }
}

fn words_outside_comments(python: &str) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    for line in python.lines() {
        let code = line.split('#').next().unwrap_or_default();
        for word in code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_') {
            words.insert(word.to_ascii_lowercase());
        }
    }
    words
}

/// A release's own version.txt may name its first patch, so a folder or tag of the same release knows better.
fn release(version_txt: &str, hint: &str) -> Option<Version> {
    let numbers = |text| {
        found(r"([0-9]+\.[0-9]+\.[0-9]+)", text)
            .first()?
            .parse::<Version>()
            .ok()
    };
    match (numbers(version_txt), numbers(hint)) {
        (Some(stated), Some(hinted)) if stated.release()[..2] == hinted.release()[..2] => {
            Some(hinted)
        }
        (stated, hinted) => stated.or(hinted),
    }
}

/// How many folders above `root` its build files reach, by paths that exist.
fn levels_reached(root: &Path, build_files: &str) -> usize {
    let mut levels = 0;
    let code: Vec<_> = build_files
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'))
        .collect();
    // `os.path.join("..", "src")` is the path ../src.
    let code = code
        .join("\n")
        .replace("\", \"", "/")
        .replace("', '", "/")
        .replace("\" / \"", "/");
    for path in found(r"((?:\.\./)+[\w.+-]+)", &code) {
        if root.join(&path).exists() {
            levels = levels.max(path.split('/').take_while(|part| *part == "..").count());
        }
    }
    // The first `parent` of a file is its own folder.
    for chain in found(
        r"__file__\)(?:\.resolve\(\)|\.absolute\(\))?((?:\.parent\b)+)",
        &code,
    ) {
        levels = levels.max(chain.matches("parent").count() - 1);
    }
    for chain in found(
        r"((?:(?:os\.path\.|osp\.)?dirname\()+)(?:[\w.]*(?:abspath|realpath)\()?__file__",
        &code,
    ) {
        levels = levels.max(chain.matches("dirname").count() - 1);
    }
    // A whole home folder, or the whole disk, is no project.
    let is_too_wide = |tree: &Path| {
        tree.parent().is_none() || std::env::home_dir().is_some_and(|home| home.starts_with(tree))
    };
    if root.ancestors().nth(levels).is_none_or(is_too_wide) {
        0
    } else {
        levels
    }
}

/// `option(DEMO_CUDA "Use CUDA" OFF)`, unless the project's Python side passes it on itself.
fn cuda_switches(lists: &str, python_side: &str) -> Vec<String> {
    let name = r"(?:\w+_)?(?:CUDA|CUBLAS|GPU)(?:_(?:SUPPORT|ENABLED?|BACKEND))?";
    let switches = found(
        &format!(r#"(?im)^\s*option\s*\(\s*({name})\s+"[^"]*"\s*(?:OFF|FALSE|NO|0)?\s*\)"#),
        lists,
    );
    switches
        .into_iter()
        .filter(|switch| !python_side.contains(switch.as_str()))
        .collect()
}

/// Of an extension's C++, only what includes torch takes time. The rest is mostly a library's tests.
fn is_worth_counting(path: &Path, kind: Kind) -> bool {
    let includes_torch =
        || files::read_text(path).is_ok_and(|text| text.contains("torch") || text.contains("ATen"));
    has_suffix(path, &[".cpp", ".cc", ".cxx"]) && (kind != Kind::Extension || includes_torch())
}

fn has_suffix(path: &Path, suffixes: &[&str]) -> bool {
    suffixes
        .iter()
        .any(|suffix| name_of(path).ends_with(suffix))
}

fn source_files(tree: &Path) -> Result<Vec<PathBuf>> {
    let files = folder::walk(tree, tree, |entry| is_left_out(entry.path(), entry.depth()))?;
    Ok(files
        .into_iter()
        .map(|(_, path)| path)
        .filter(|path| has_suffix(path, &SOURCE_SUFFIXES))
        .collect())
}

fn uses_libraries(sources: &[PathBuf]) -> bool {
    let names = RegexBuilder::new(LIBRARY_NAMES)
        .unicode(false)
        .build()
        .expect("the pattern is constant");
    sources
        .iter()
        .any(|path| files::read_text(path).is_ok_and(|text| names.is_match(text.as_bytes())))
}

/// Products of earlier builds, which would pass for up to date, and environments.
pub(super) fn is_left_out(path: &Path, depth: usize) -> bool {
    let name = name_of(path);
    let is_output_folder = || {
        name == "dist"
            || name == "build"
                && !files::children(path)
                    .iter()
                    .any(|child| child.is_file() && name_of(child) != ".ninja_log")
    };
    match path.is_dir() {
        true => {
            (depth == 1 || path.with_file_name("setup.py").is_file()) && is_output_folder()
                || name == "CMakeFiles"
                || ["CMakeCache.txt", "pyvenv.cfg", "conda-meta"]
                    .iter()
                    .any(|sign| path.join(sign).exists())
                    && !path.join("CMakeLists.txt").exists()
        }
        false => {
            name == "CMakeCache.txt"
                || name.ends_with(".o")
                || name.contains(".cpython-") && name.ends_with(".so")
        }
    }
}
