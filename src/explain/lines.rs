//! Facts that only a whole line in its own letter case gives: a row of `pip list`, the folder of a Python, the
//! command that was run, and a compiler's error.

use std::sync::LazyLock;

use regex::Regex;

use super::build_failure::Failure;
use super::facts::Fact;
use super::projects::PROJECTS;
use super::text::pattern;
use crate::model::{known, requirement};

#[derive(Default)]
pub(super) struct Reader {
    /// The package of the last `Name:` line of `pip show`.
    shown: Option<String>,
}

impl Reader {
    /// `raw` is the line as it was pasted. `line` is in ASCII, and without what loggers put before it.
    pub fn read(&mut self, raw: &str, line: &str) -> Vec<Fact> {
        let mut facts = Vec::new();
        if let Some(name) = line.strip_prefix("Name: ") {
            self.shown = Some(name.to_owned());
        } else if let Some(version) = line.strip_prefix("Version: ") {
            facts.extend(self.shown.take().and_then(|name| listed(&name, version)));
        } else if let Some(names) = line.strip_prefix("Successfully installed ") {
            for (name, version) in names.split(' ').filter_map(|word| word.rsplit_once('-')) {
                facts.extend(listed(name, version));
            }
        } else {
            facts.extend(row(line));
        }
        facts.extend(site_in(raw).map(Fact::Site));
        facts.extend(requested(line).map(Fact::Requested));
        facts.extend(Failure::in_line(line).map(Fact::BuildFailure));
        facts
    }
}

/// A row of `pip list`, `pip freeze`, `conda list` or collect_env.
fn row(line: &str) -> Option<Fact> {
    static ROW: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:\[(?:pip3?|conda)\] |\+ )?([A-Za-z][A-Za-z0-9_.-]*)(?:==| +)(\d\S*)(?: +(?:\S*_\S*|/\S*|[A-Z]:\S*)(?: +\S+)?)?$",
        )
    });
    if line.len() > 160 {
        return None;
    }
    let found = ROW.captures(line)?;
    listed(&found[1], &found[2])
}

fn listed(name: &str, version: &str) -> Option<Fact> {
    let package = known::normalise(name.trim());
    let version = version.trim();
    let matters = package.starts_with("nvidia-")
        || requirement::bears_on_gpus(&package)
        || PROJECTS.iter().any(|own| own.name == package);
    // "torch 2.1" is how a person writes it, and may stand for any 2.1.x.
    if !matters || version.matches('.').count() < 2 && !package.starts_with("nvidia-") {
        return None;
    }
    version.parse::<pep440_rs::Version>().ok()?;
    Some(Fact::Listed {
        package,
        version: version.to_owned(),
    })
}

/// Folders of builds and of their publishers' machines, and what people put in place of a private name.
const NOT_THE_USER_S: [&str; 16] = [
    "pip-build-env",
    "pip-install-",
    "builds-v",
    "conda-bld",
    "/runner/",
    "_work",
    "/__w/",
    "/opt/_internal/",
    "/opt/python/cp",
    "..",
    "*",
    "<",
    "[",
    "xxx",
    "/path/to",
    "~",
];

/// The site-packages folder in a path, in full.
fn site_in(raw: &str) -> Option<String> {
    static SITE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r#"\b([A-Za-z]:[\\/][^:"'“”|]*?[\\/][Ll]ib[\\/]+site-packages)"#,
            // A path with spaces starts a line or stands in quotes.
            r#"|(?:^|["“])(/[^:"'“”|]*?/lib(?:64)?/python[23][.0-9t]*/(?:site|dist)-packages)"#,
            r#"|(?:^|[ ('=])(/(?:[^:"'“”| ]*?/)?lib(?:64)?/python[23][.0-9t]*/(?:site|dist)-packages)"#,
        ))
    });
    if !raw.contains("-packages") {
        return None;
    }
    let found = SITE.captures(raw.trim_start_matches([' ', '>']))?;
    let mut path = found.iter().skip(1).flatten().next()?.as_str();
    // A compiler's command line starts with one path and holds others.
    if path.starts_with('/') && (path.contains(" -") || path.contains(" /")) {
        let last = path.rsplit(' ').next()?;
        path = &last[last.find('/')?..];
    }
    let is_not_theirs = NOT_THE_USER_S.iter().any(|part| path.contains(part));
    (!is_not_theirs && path.len() < 300).then(|| path.replace("\\\\", "\\"))
}

/// The packages, folders and files in a `pip install` command, and then the options for their build.
fn requested(line: &str) -> Option<Vec<String>> {
    static COMMAND: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?:^|[$>#!%] ?|&& |RUN |-m |uv )pip3? install ([^&|;]+)$"));
    if let Some((_, verb)) = line.split_once("python setup.py ") {
        if !["install", "develop", "build"]
            .iter()
            .any(|own| verb.starts_with(own))
        {
            return None;
        }
        let words: &[&str] = if verb.contains("develop") {
            &["-e", "."]
        } else {
            &["."]
        };
        return Some(words.iter().map(|word| word.to_string()).collect());
    }
    if !line.contains(" install ") {
        return None;
    }
    let found = COMMAND.captures(line)?;
    let mut kept = Vec::new();
    let mut for_the_build = Vec::new();
    let mut words = found[1]
        .split_whitespace()
        .map(|word| word.replace(['"', '\''], ""));
    while let Some(word) = words.next() {
        match word.as_str() {
            "-r" | "-e" => kept.extend([word, words.next()?]),
            "-i" | "-f" | "-c" | "--index-url" | "--extra-index-url" | "--find-links" => {
                drop(words.next())
            }
            option if BUILD_OPTIONS.contains(&option) => {
                for_the_build.push(format!("{option}={}", words.next()?))
            }
            _ if is_a_build_option(&word) => for_the_build.push(word),
            _ if word.starts_with('-') => {}
            _ => kept.push(word),
        }
    }
    // More words than that are a sentence.
    (1..=4)
        .contains(&kept.len())
        .then(|| [kept, for_the_build].concat())
}

/// pip hands their values on to the build, where they often turn its CUDA code on.
const BUILD_OPTIONS: [&str; 3] = ["--config-settings", "--global-option", "--install-option"];

pub(super) fn is_a_build_option(word: &str) -> bool {
    word.split_once('=')
        .is_some_and(|(option, _)| BUILD_OPTIONS.contains(&option))
}
