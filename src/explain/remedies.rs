//! Ways round that no planner could find: `data/known-errors.tsv` has them by message, and `data/remedies.tsv` by package.

use std::sync::LazyLock;

use pep440_rs::VersionSpecifiers;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::case::Case;
use super::facts::{Place, Symptom};
use super::projects::{self, named};
use super::{builds, installed, releases};
use crate::catalog::family::Family;
use crate::model::facts::{cell, rows};
use crate::model::{known, library_names, requirement};
use crate::report::action::Action;
use crate::report::command::{Command, CondaInstall, Install};
use crate::{Code, Finding, Fix, Severity};

#[derive(Debug, PartialEq)]
pub(super) struct KnownError {
    name: &'static str,
    code: Code,
    is_sure: bool,
    place: &'static str,
    culprit: &'static str,
    pub pattern: &'static str,
    cause: &'static str,
    fix: &'static str,
    command: &'static str,
}

pub(super) static KNOWN_ERRORS: LazyLock<Vec<KnownError>> = LazyLock::new(|| {
    rows(include_str!("../../data/known-errors.tsv"))
        .map(
            |[
                name,
                code,
                sure,
                place,
                culprit,
                pattern,
                cause,
                fix,
                command,
                _source,
            ]| KnownError {
                name,
                code: named(code),
                is_sure: sure == "sure",
                place,
                culprit,
                pattern,
                cause,
                fix,
                command,
            },
        )
        .collect()
});

impl Serialize for KnownError {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static KnownError {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let own = KNOWN_ERRORS.iter().find(|own| own.name == name);
        own.ok_or_else(|| serde::de::Error::custom("no such message"))
    }
}

impl KnownError {
    pub fn applies_to(&self, case: &Case) -> bool {
        match self.place {
            "-" => true,
            "windows" => case.is_on_windows(),
            "linux" => !case.is_on_windows(),
            "conda" => case.is_in_conda(),
            "not-conda" => !case.is_in_conda(),
            place => case.is_in(named::<Place>(place)),
        }
    }

    /// `details` are the groups of its pattern.
    pub fn finding(&self, details: &[String], case: &Case) -> Finding {
        let culprit = if self.culprit == "-" {
            case.suspect().or(case.host()).unwrap_or("source")
        } else {
            self.culprit
        };
        let with_details = |text: &str| {
            let mut text = text.to_owned();
            for (number, detail) in (1..).zip(details) {
                text = text.replace(
                    &format!("{{{number}}}"),
                    &detail.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', ""),
                );
            }
            text
        };
        let finding = Finding {
            likely: !self.is_sure,
            ..Finding::new(
                self.code,
                Severity::Error,
                culprit,
                with_details(self.cause),
            )
        };
        let command = filled(&with_details(self.command), culprit, case).unwrap_or("-".into());
        apply(finding, &with_details(self.fix), &command, case)
    }
}

/// Puts a row's fix first.
fn apply(mut finding: Finding, summary: &str, command: &str, case: &Case) -> Finding {
    let has_no_code = matches!(
        finding.code,
        Code::GpuTooOld | Code::GpuTooNew | Code::ArchMissing
    );
    let fix = match command.split_once(' ').unwrap_or((command, "")) {
        ("plan", wanted) if Family::of(requirement::name_in(wanted)).is_some() => {
            let name = requirement::name_in(wanted);
            return releases::add_narrowed_fixes(
                finding.fix(summary, None),
                name,
                case,
                |request| {
                    request
                        .project
                        .constraints
                        .extend(requirement::parse(wanted).ok())
                },
            );
        }
        ("plan", wanted) => releases::install(summary, wanted, has_no_code, case),
        ("toolkit", _) => {
            return builds::add_toolkit_fixes(finding, case, case.runtime()).fix(summary, None);
        }
        ("ask", name) => releases::ask_for_version(summary, name, case),
        ("-", _) => Fix::new(Action::Advice, summary, None),
        _ => {
            let (steps, is_a_build) = match command.strip_suffix(" && again") {
                Some(steps) => (steps, true),
                None => (command, false),
            };
            let steps = steps.split(" && ").map(|text| step(text, case)).collect();
            let command = match is_a_build {
                true => builds::and_again(case, steps),
                false => case.print(&Command::Then(steps)),
            };
            Fix::new(Action::Advice, summary, command)
        }
    };
    finding.fixes.insert(0, fix);
    finding
}

/// One step of a command of the tables.
fn step(text: &str, case: &Case) -> Command {
    let keeping_the_release = |word: &&str| match word.strip_suffix("==installed") {
        Some(name) => match installed::listed_version(case, requirement::name_in(name)) {
            Some(version) => format!("{name}=={version}"),
            None => name.to_owned(),
        },
        None => word.to_string(),
    };
    match text.split(' ').collect::<Vec<_>>()[..] {
        ["set", setting] if let Some((name, value)) = setting.split_once('=') => {
            Command::set(name, value)
        }
        ["unset", name] => Command::Unset(vec![name.to_owned()]),
        ["pip", "uninstall", name] => Command::Uninstall(name.to_owned()),
        ["pip", "install", ref words @ ..] => Command::Install(Install {
            requirements: words.iter().map(keeping_the_release).collect(),
            ..Install::default()
        }),
        ["conda", "install", ref specs @ .., "-c", channel] => Command::Conda(CondaInstall {
            specs: specs.iter().map(|spec| spec.to_string()).collect(),
            channels: vec![channel.to_owned()],
            ..CondaInstall::default()
        }),
        ref words => Command::Run(words.iter().map(keeping_the_release).collect()),
    }
}

/// Whether a row's conditions hold. Each is a package with any bounds, and the first is the one that failed.
fn is_meant(conditions: &str, name: &str, case: &Case) -> bool {
    let project =
        projects::of_module(name).filter(|own| own.name == name && Family::of(name).is_none());
    for (place, condition) in conditions.split(' ').enumerate() {
        let own = requirement::name_in(condition);
        let bounds = cell::<VersionSpecifiers>(&condition[own.len()..]);
        let version = if case.host() == Some(own) {
            case.host_release()
        } else {
            case.version_of(own)
        };
        let holds = match own {
            "extension" => project.is_some_and(|own| own.kind == projects::Kind::Extension),
            "repository" => project.is_some_and(|own| own.kind == projects::Kind::Repository),
            "windows" => case.is_on_windows(),
            "linux" => !case.is_on_windows(),
            _ if place == 0 && own != name => false,
            _ => bounds.is_empty() || version.is_some_and(|version| bounds.contains(&version)),
        };
        if !holds {
            return false;
        }
    }
    true
}

/// A text of the tables with its placeholders filled. `None` if the report lacks one of their values.
fn filled(text: &str, name: &str, case: &Case) -> Option<String> {
    let capabilities: Vec<_> = case
        .capabilities()
        .iter()
        .map(ToString::to_string)
        .collect();
    let cc = case.capabilities().first().copied();
    let release = case.host_release();
    let minor = release
        .as_ref()
        .map(|release| pep440_rs::Version::new(release.release().iter().take(2)));
    let variant = case
        .host_variant()
        .filter(|variant| variant.cuda().is_some());
    let mut missing = case
        .symptoms()
        .filter(|(kind, ..)| *kind == Symptom::MissingLibrary);
    let missing = missing
        .find_map(|(.., file)| library_names::of_file(file, case.runtime().or(case.toolkit())));
    let values = [
        (
            "{apt_cuda}",
            case.toolkit()
                .or(case.runtime())
                .filter(|_| !case.is_on_windows())
                .map(|cuda| format!("{}-{}", cuda.major, cuda.minor)),
        ),
        ("{name}", Some(name.to_owned())),
        ("{cc}", cc.map(|cc| cc.to_string())),
        ("{all_cc}", cc.map(|_| capabilities.join(";"))),
        ("{sm}", cc.map(|cc| cc.number().to_string())),
        ("{host}", release.map(|release| release.to_string())),
        ("{host_minor}", minor.map(|minor| minor.to_string())),
        ("{variant}", variant.map(|variant| variant.to_string())),
        (
            "{index}",
            known::all_publishing().find_map(|publishing| publishing.index.clone()),
        ),
        (
            "{missing_cuda}",
            missing
                .filter(|row| row.cuda.major >= 12)
                .map(|row| row.cuda.major.to_string()),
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
pub(super) fn with_remedy(finding: Finding, case: &Case) -> Finding {
    let name = finding.culprit.clone();
    for [conditions, codes, summary, command] in rows(include_str!("../../data/remedies.tsv")) {
        if is_meant(conditions, &name, case)
            && codes
                .split(' ')
                .any(|code| named::<Code>(code) == finding.code)
            && let Some(summary) = filled(summary, &name, case)
            && let Some(command) = filled(command, &name, case)
        {
            return apply(finding, &summary, &command, case);
        }
    }
    finding
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_well_formed() {
        let case = Case::default();
        let mut names = std::collections::HashSet::new();
        for error in KNOWN_ERRORS.iter() {
            assert!(names.insert(error.name), "{} stands twice", error.name);
            error.applies_to(&case);
            let finding = error.finding(&["1".into(), "2".into()], &case);
            assert!(
                !format!("{finding:?}").contains("{1}") && !finding.fixes.is_empty(),
                "{}",
                error.name
            );
        }
        for [conditions, codes, _, _] in rows(include_str!("../../data/remedies.tsv")) {
            for condition in conditions.split(' ') {
                is_meant(condition, "none", &case);
            }
            for code in codes.split(' ') {
                named::<Code>(code);
            }
        }
    }
}
