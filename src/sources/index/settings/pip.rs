//! pip's variables and files.

use std::path::{Path, PathBuf};

use super::{Layer, Policy, is_on, settings_folders};
use crate::error::{Context, Result};
use crate::files::{read_text, variable};

/// Variables and files use the same names.
fn layer(get: impl Fn(&str) -> Option<String>) -> Layer {
    let words = |name| get(name).map(|value| value.split_whitespace().map(str::to_owned).collect());
    Layer {
        index_url: get("index-url").map(|url| url.trim().to_owned()),
        extra: words("extra-index-url").map(|urls| (urls, false)),
        find_links: words("find-links"),
        no_index: get("no-index").as_deref().map(is_on),
        certificates: get("cert"),
        proxy: get("proxy"),
        ..Layer::default()
    }
}

fn in_variable(name: &str) -> Option<String> {
    variable(&format!(
        "PIP_{}",
        name.replace('-', "_").to_ascii_uppercase()
    ))
}

/// One line for each setting. As in Python's configparser, a line goes on only where it is indented beyond
/// its key.
fn unfolded(text: &str) -> String {
    let mut lines = String::new();
    let mut key_indent = usize::MAX;
    for line in text
        .lines()
        .filter(|line| !line.trim().is_empty() && !line.trim_start().starts_with(['#', ';']))
    {
        let indent = line.len() - line.trim_start().len();
        let line = line.trim();
        let goes_on = indent > key_indent;
        let line = if line.starts_with('[') && !goes_on {
            line.split_inclusive(']').next().unwrap_or(line)
        } else {
            line
        };
        lines.extend([if goes_on { " " } else { "\n" }, line]);
        if !goes_on {
            key_indent = if line.starts_with('[') {
                usize::MAX
            } else {
                indent
            };
        }
    }
    lines
}

/// Most binding first.
fn paths(environment: Option<&Path>) -> Vec<PathBuf> {
    let name = if cfg!(windows) { "pip.ini" } else { "pip.conf" };
    let chosen = variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if chosen
        .as_ref()
        .is_some_and(|path| path == Path::new("/dev/null") || path == Path::new("nul"))
    {
        return Vec::new();
    }
    let site = environment.map(Path::to_owned);
    let mut folders = settings_folders()
        .into_iter()
        .map(|folder| folder.join("pip"));
    let legacy =
        std::env::home_dir().map(|home| home.join(if cfg!(windows) { "pip" } else { ".pip" }));
    // A chosen file takes the place of the user's.
    let user = folders
        .next()
        .into_iter()
        .chain(legacy)
        .filter(|_| !chosen.as_ref().is_some_and(|path| path.exists()));
    let folders = site
        .into_iter()
        .chain(user)
        .chain(["/etc".into()])
        .chain(folders);
    chosen
        .iter()
        .cloned()
        .chain(folders.map(|folder| folder.join(name)))
        .collect()
}

/// pip's files, the most binding first.
pub(super) struct Files(Vec<ini::Ini>);

impl Files {
    pub fn read(environment: Option<&Path>) -> Result<Self> {
        let mut files = Vec::new();
        for path in paths(environment) {
            let Ok(text) = read_text(&path) else { continue };
            let syntax = ini::ParseOption {
                enabled_quote: false,
                enabled_escape: false,
                ..Default::default()
            };
            files
                .push(ini::Ini::load_from_str_opt(&unfolded(&text), syntax).about(path.display())?);
        }
        Ok(Self(files))
    }

    /// `[install]` in any file comes before `[global]` in every file.
    fn get(&self, name: &str) -> Option<String> {
        let sections = ["install", "global"].into_iter().flat_map(|section| {
            self.0
                .iter()
                .filter_map(move |file| file.section(Some(section)))
        });
        let is_it = |(key, value): &(&str, &str)| {
            key.trim()
                .trim_start_matches("--")
                .replace('_', "-")
                .eq_ignore_ascii_case(name)
                && !value.trim().is_empty()
        };
        sections
            .flatten()
            .find(is_it)
            .map(|(_, value)| value.to_owned())
    }

    pub fn layer(&self) -> Layer {
        layer(|name| self.get(name))
    }

    pub fn policy(&self) -> Policy {
        let get = |name: &str| in_variable(name).or_else(|| self.get(name));
        let is_set = |name: &str| get(name).as_deref().is_some_and(is_on);
        Policy {
            constraints: get("constraint")
                .unwrap_or_default()
                .split_whitespace()
                .map(PathBuf::from)
                .collect(),
            requires_hashes: is_set("require-hashes"),
            exclude_newer: get("uploaded-prior-to"),
            other_destination: ["target", "prefix", "root"]
                .into_iter()
                .find(|name| get(name).is_some()),
            installs_for_user: is_set("user"),
            ..Policy::default()
        }
    }
}

pub(super) fn variables() -> Layer {
    layer(in_variable)
}
