//! The packages that `explain` knows by name, from `data/projects.tsv`.

use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::pattern;
use crate::model::facts::rows;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Extension,
    /// An extension that people build from its repository. The index's package of that name is not it.
    Repository,
    Library,
    Caller,
}

#[derive(Debug, PartialEq)]
pub(super) struct Project {
    pub name: &'static str,
    pub kind: Kind,
    pub spelling: &'static str,
    /// Other packages that stand for it, and have version numbers of their own.
    fronts: Option<&'static str>,
    pub signs: Option<&'static str>,
}

pub(super) fn named<T: serde::de::DeserializeOwned>(word: &str) -> T {
    T::deserialize(serde_json::Value::from(word)).expect("tests read every row")
}

pub(super) static PROJECTS: LazyLock<Vec<Project>> = LazyLock::new(|| {
    let given = |text: &'static str| (text != "-").then_some(text);
    rows(include_str!("../../data/projects.tsv"))
        .map(|[name, kind, spelling, fronts, signs]| Project {
            name,
            kind: named(kind),
            spelling,
            fronts: given(fronts),
            signs: given(signs),
        })
        .collect()
});

impl Project {
    pub fn all_spellings(&self) -> String {
        match self.fronts {
            Some(fronts) => format!("{}|{fronts}", self.spelling),
            None => self.spelling.to_owned(),
        }
    }

    pub fn is_extension(&self) -> bool {
        matches!(self.kind, Kind::Extension | Kind::Repository)
    }

    pub fn is_on_the_index(&self) -> bool {
        self.kind != Kind::Repository
    }
}

impl Serialize for Project {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Project {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let own = PROJECTS.iter().find(|own| own.name == name);
        own.ok_or_else(|| serde::de::Error::custom("no such project"))
    }
}

/// The project that a module or a folder of this name belongs to.
pub(super) fn of_module(name: &str) -> Option<&'static Project> {
    static WHOLE: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        PROJECTS
            .iter()
            .map(|project| pattern(&format!("^(?:{})$", project.all_spellings())))
            .collect()
    });
    PROJECTS
        .iter()
        .zip(WHOLE.iter())
        .find(|(project, whole)| project.name == name || whole.is_match(name))
        .map(|(project, _)| project)
}
