//! What kind of project a folder holds, read from its files as text.

use std::path::Path;

use pep440_rs::Version;
use regex::bytes::RegexBuilder;
use serde::Deserialize;

use crate::error::{Context, Error, Result};
use crate::files::{self, name_of};
use crate::model::known;
use crate::rules::loads::required_name;
use crate::sources::{folder, metadata};

const SOURCE_SUFFIXES: [&str; 7] = [".cu", ".cuh", ".h", ".hpp", ".cpp", ".cmake", "CMakeLists.txt"];
const LIBRARY_NAMES: &str =
    "cublas|cusparse|cusolver|curand|cufft|nvrtc|nvjpeg|nvtx|nvToolsExt|cuda_profiler_api|nvml";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Torch,
    Torchvision,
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
    /// The requirement for a CMake that it accepts, if it uses one.
    pub cmake: Option<String>,
    /// Its switches against downloading a published wheel in place of building.
    pub force_build: Vec<String>,
    pub needs_libraries: bool,
}

fn found(pattern: &str, text: &str) -> Vec<String> {
    let regex = RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is constant");
    let last_group = |captures: regex::bytes::Captures| {
        Some(String::from_utf8_lossy(captures.iter().last()??.as_bytes()).into_owned())
    };
    regex.captures_iter(text.as_bytes()).filter_map(last_group).collect()
}

/// What is left of a name once it is fit for a wheel and a folder.
fn tidy(name: &str) -> Option<String> {
    Some(known::normalise(&name.replace(|c: char| !c.is_ascii_alphanumeric(), "-")))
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
            cmake: None,
            force_build,
            needs_libraries: true,
        }
    }

    pub fn title(&self) -> String {
        crate::words::title(&self.name, self.version.as_ref())
    }

    pub fn is_built_against_torch(&self) -> bool {
        matches!(self.kind, Kind::Extension | Kind::Torchvision)
    }

    /// `label` is what the user called it, and `hint` the name of its folder, file or tag.
    pub fn read(root: &Path, label: &str, hint: &str) -> Result<Self> {
        let text = |name: &str| files::read_text(&root.join(name)).unwrap_or_default();
        let (setup, lists, pyproject) = (text("setup.py"), text("CMakeLists.txt"), text("pyproject.toml"));
        let table: toml::Table =
            files::parse_toml(&pyproject).about(format_args!("{label}: pyproject.toml"))?;
        let value = |section: &str, key: &str| table.get(section)?.get(key);
        let requires =
            value("build-system", "requires").and_then(toml::Value::as_array).into_iter().flatten();
        let requires =
            requires.filter_map(toml::Value::as_str).filter(|text| !text.starts_with('-')).map(str::to_owned);
        let (of_torch, requires): (Vec<_>, Vec<_>) =
            requires.partition(|text| known::canonical(required_name(text)) == "torch");

        let well_known =
            [(Kind::Torch, "torch", "aten/src/ATen"), (Kind::Torchvision, "torchvision", "torchvision/csrc")];
        if let Some((kind, name, _)) = well_known.into_iter().find(|(.., sign)| root.join(sign).is_dir()) {
            let version = release(&text("version.txt"), hint).ok_or_else(|| {
                Error::new(format!("{label}: cannot tell which release of {name} this is"))
                    .with_hint("write it into a version.txt there")
            })?;
            return Ok(Self { requires, ..Self::named(kind, name, version) });
        }
        let kind = match () {
            () if !of_torch.is_empty()
                || !found(r"(cpp_extension|(?:import|from) +torch\b)", &setup).is_empty() =>
            {
                Kind::Extension
            }
            () if !setup.is_empty() || table.contains_key("build-system") => Kind::Python,
            () if !lists.is_empty() => Kind::Cmake,
            () => {
                return Err(Error::new(format!("{label}: it has no setup.py, pyproject.toml or CMakeLists.txt"))
                    .with_hint("name the folder that has one. For a Makefile or a script, `kernelfit lint --fix` corrects the flags"));
            }
        };
        let described = metadata::package(&text("PKG-INFO"));
        let stated = |key| Some(value("project", key)?.as_str()?.to_owned());
        let first = |pattern: &str, text: &str| found(pattern, text).into_iter().next();
        let (name, version) = match kind {
            Kind::Cmake => (
                first(r"(?im)^\s*project\s*\(\s*\x22?([\w.+-]+)", &lists),
                first(r"(?im)^\s*project\s*\([^)]*\bVERSION\s+\x22?([0-9.]+)", &lists),
            ),
            _ => (
                tidy(&described.name)
                    .or_else(|| stated("name"))
                    .or_else(|| first(r#"(?s)\bsetup\s*\(.{0,200}?\bname\s*=\s*["']([\w.-]+)["']"#, &setup)),
                described.version.or_else(|| stated("version")),
            ),
        };
        let wants_cmake_4 = first(r"(?i)cmake_minimum_required\s*\(\s*VERSION\s+([4-9])", &lists).is_some();
        Ok(Self {
            kind,
            name: name.as_deref().and_then(tidy).or_else(|| tidy(hint)).unwrap_or_else(|| "project".into()),
            version: version.and_then(|version| version.parse().ok()),
            requires,
            // CMake 4 refuses the many projects that still declare a version before 3.5.
            cmake: (!lists.is_empty())
                .then(|| if wants_cmake_4 { "cmake>=4" } else { "cmake>=3.20,<4" }.to_owned()),
            force_build: found(r#"["']([A-Z0-9_]+_FORCE_BUILD)["']"#, &setup),
            needs_libraries: uses_libraries(root, label, &[setup, lists, pyproject].concat())?
                || kind == Kind::Extension,
        })
    }
}

/// A release's own version.txt may name its first patch, so a folder or tag of the same release knows better.
fn release(version_txt: &str, hint: &str) -> Option<Version> {
    let numbers = |text| found(r"([0-9]+\.[0-9]+\.[0-9]+)", text).first()?.parse::<Version>().ok();
    match (numbers(version_txt), numbers(hint)) {
        (Some(stated), Some(hinted)) if stated.release()[..2] == hinted.release()[..2] => Some(hinted),
        (stated, hinted) => stated.or(hinted),
    }
}

/// Also makes sure that there is CUDA code at all, before a toolkit is fetched for it.
fn uses_libraries(root: &Path, label: &str, build_files: &str) -> Result<bool> {
    let files = folder::walk(root, root, |entry| is_left_out(entry.path(), entry.depth()))?;
    if !files.iter().any(|(name, _)| name.ends_with(".cu"))
        && !build_files.to_ascii_lowercase().contains("cuda")
    {
        return Err(Error::new(format!(
            "{label}: it has no .cu file, and its build files do not mention CUDA"
        )));
    }
    let names = RegexBuilder::new(LIBRARY_NAMES).unicode(false).build().expect("the pattern is constant");
    let mut sources = files
        .iter()
        .filter(|(name, path)| SOURCE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)) && path.is_file());
    Ok(sources.any(|(_, path)| files::read_text(path).is_ok_and(|text| names.is_match(text.as_bytes()))))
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
            depth == 1 && is_output_folder()
                || name == "CMakeFiles"
                || ["CMakeCache.txt", "pyvenv.cfg", "conda-meta"].iter().any(|sign| path.join(sign).exists())
                    && !path.join("CMakeLists.txt").exists()
        }
        false => {
            name == "CMakeCache.txt"
                || name.ends_with(".o")
                || name.contains(".cpython-") && name.ends_with(".so")
        }
    }
}
