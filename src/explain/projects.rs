//! What `explain` knows of single packages: their names, their own errors, and the ways round those.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::case::Case;
use super::text::pattern;
use crate::model::facts::rows;
use crate::model::known;
use crate::report::action::Action;
use crate::report::command::{Command, Install};
use crate::{Code, Finding, Fix, Severity};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Extension,
    Library,
    Caller,
}

#[derive(Debug, PartialEq)]
pub(super) struct Project {
    pub name: &'static str,
    pub kind: Kind,
    pub spelling: &'static str,
    pub signs: Option<&'static str>,
}

pub(super) fn named<T: serde::de::DeserializeOwned>(word: &str) -> T {
    T::deserialize(serde_json::Value::from(word)).expect("tests read every row")
}

pub(super) static PROJECTS: LazyLock<Vec<Project>> = LazyLock::new(|| {
    rows(include_str!("../../data/projects.tsv"))
        .map(|[name, kind, spelling, signs]| Project {
            name,
            kind: named(kind),
            spelling,
            signs: (signs != "-").then_some(signs),
        })
        .collect()
});

/// The project that a module or a folder of this name belongs to.
pub(super) fn of_module(name: &str) -> Option<&'static Project> {
    static WHOLE: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        PROJECTS
            .iter()
            .map(|project| pattern(&format!("^(?:{})$", project.spelling)))
            .collect()
    });
    PROJECTS
        .iter()
        .zip(WHOLE.iter())
        .find(|(_, whole)| whole.is_match(name))
        .map(|(project, _)| project)
}

#[derive(Debug, PartialEq)]
pub(super) struct KnownError {
    code: Code,
    is_sure: bool,
    culprit: &'static str,
    pub pattern: &'static str,
    cause: &'static str,
    fix: &'static str,
    command: &'static str,
}

pub(super) static KNOWN_ERRORS: LazyLock<Vec<KnownError>> = LazyLock::new(|| {
    rows(include_str!("../../data/known-errors.tsv"))
        .map(
            |[code, sure, culprit, pattern, cause, fix, command, _source]| KnownError {
                code: named(code),
                is_sure: sure == "sure",
                culprit,
                pattern,
                cause,
                fix,
                command,
            },
        )
        .collect()
});

impl KnownError {
    pub fn finding(&self, case: &Case) -> Finding {
        let culprit = if self.culprit == "-" {
            case.suspect().or(case.host()).unwrap_or("source")
        } else {
            self.culprit
        };
        let finding = Finding {
            likely: !self.is_sure,
            ..Finding::new(self.code, Severity::Error, culprit, self.cause)
        };
        let command =
            filled(self.command, culprit, case).and_then(|command| spelled(&command, case));
        finding.fix(self.fix, command)
    }
}

/// A command of the tables, for the reporter's installer and shell.
fn spelled(steps: &str, case: &Case) -> Option<String> {
    let step = |text: &str| match text.split(' ').collect::<Vec<_>>()[..] {
        ["set", setting] => setting
            .split_once('=')
            .map(|(name, value)| Command::set(name, value)),
        ["unset", name] => Some(Command::Unset(vec![name.to_owned()])),
        ["pip", "uninstall", name] => Some(Command::Uninstall(name.to_owned())),
        ["pip", "install", ref words @ ..] => Some(Command::Install(Install {
            requirements: words.iter().map(|word| word.to_string()).collect(),
            ..Install::default()
        })),
        ["-"] => None,
        _ => Some(Command::run(text)),
    };
    Some(case.print(&Command::Then(
        steps.split(" && ").map(step).collect::<Option<_>>()?,
    )))
}

/// Whether a row's package, with any bounds on its release, is the one that failed.
fn is_meant(package: &str, name: &str, case: &Case) -> bool {
    match package.split_once(' ') {
        Some((own, bounds)) => {
            let bounds: pep440_rs::VersionSpecifiers =
                bounds.parse().expect("tests read every row");
            own == name
                && case
                    .version_of(name)
                    .is_some_and(|version| bounds.contains(&version))
        }
        None => package == name,
    }
}

/// A text of the tables with its placeholders filled. `None` if the report lacks one of their values.
fn filled(text: &str, name: &str, case: &Case) -> Option<String> {
    let cc = case.capabilities().first().copied();
    let release = case.host_release();
    let values = [
        ("{name}", Some(name.to_owned())),
        ("{cc}", cc.map(|cc| cc.to_string())),
        (
            "{all_cc}",
            cc.map(|_| {
                case.capabilities()
                    .iter()
                    .map(ToString::to_string)
                    .collect::<Vec<_>>()
                    .join(";")
            }),
        ),
        ("{sm}", cc.map(|cc| cc.number().to_string())),
        ("{host}", release.as_ref().map(ToString::to_string)),
        (
            "{host_minor}",
            release.map(|release| {
                pep440_rs::Version::new(release.release().iter().take(2)).to_string()
            }),
        ),
        (
            "{variant}",
            case.host_variant()
                .filter(|variant| variant.cuda().is_some())
                .map(|variant| variant.to_string()),
        ),
        (
            "{index}",
            known::all_publishing().find_map(|publishing| publishing.index.clone()),
        ),
    ];
    let mut text = text.to_owned();
    for (place, value) in values {
        if text.contains(place) {
            text = text.replace(place, &value?);
        }
    }
    Some(text)
}

/// Puts first the remedy that `data/remedies.tsv` has for the finding's culprit.
pub(super) fn with_remedy(mut finding: Finding, case: &Case) -> Finding {
    let name = finding.culprit.clone();
    let is_extension = PROJECTS
        .iter()
        .any(|project| project.name == name && project.kind == Kind::Extension);
    let filled = |text| filled(text, &name, case);
    for [package, codes, summary, command] in rows(include_str!("../../data/remedies.tsv")) {
        let applies = package != "extension" && is_meant(package, &name, case)
            || package == "extension"
                && is_extension
                && crate::catalog::family::Family::of(&name).is_none();
        if applies
            && codes
                .split(' ')
                .any(|code| named::<Code>(code) == finding.code)
            && let (Some(summary), Some(command)) = (filled(summary), filled(command))
        {
            let has_no_code = matches!(
                finding.code,
                Code::GpuTooOld | Code::GpuTooNew | Code::ArchMissing
            );
            let fix = match command.strip_prefix("plan ") {
                Some(wanted) => super::releases::install(&summary, wanted, has_no_code, case),
                None => Fix::new(Action::Advice, summary, spelled(&command, case)),
            };
            finding.fixes.insert(0, fix);
            break;
        }
    }
    finding
}
