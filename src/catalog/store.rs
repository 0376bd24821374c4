//! The file of measured builds: one line for each release, build, library and group, so that a diff reads
//! well.

use std::fmt::Write;
use std::sync::{LazyLock, OnceLock};

use pep440_rs::Version;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::model::inventory::Library;
use crate::model::package::Package;
use crate::model::requirement::Dependency;
use crate::model::wheel_tags::{self, Want};
use crate::{Platform, Release};

const PREAMBLE: &str =
    "# Written by `kernelfit catalog`. docs/catalog.md describes the format.\nformat 1\n";

pub(crate) static MEASURED: LazyLock<Store<'static>> = LazyLock::new(|| {
    Store::parse(
        super::REPLACEMENT
            .get()
            .map_or(include_str!("../../data/catalog/measured.txt"), |texts| {
                &texts[0]
            }),
    )
    .expect("tests parse the embedded catalog")
});

/// The Pythons and glibc that a release has wheels for, on one platform of the default index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Listed {
    pub name: String,
    pub version: Version,
    pub platform: Platform,
    /// Python and ABI tags, such as `cp311-cp311` or `cp39-abi3`.
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub glibc: Option<Release>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub requires_python: Option<pep440_rs::VersionSpecifiers>,
}

impl Listed {
    pub fn serves(&self, python: Release) -> bool {
        let serves = |(tag, abi)| {
            wheel_tags::python_rank(
                tag,
                abi,
                Some(python),
                Default::default(),
                self.requires_python.as_ref(),
            )
            .is_some()
        };
        self.tags
            .iter()
            .filter_map(|tag| tag.split_once('-'))
            .any(serves)
    }
}

/// Which file a row was measured from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    #[serde(flatten)]
    pub listed: Listed,
    /// `index` for the default index, `conda-forge`, or a variant of PyTorch's index such as `cu126`.
    pub channel: String,
    pub file: String,
    pub sha256: Option<String>,
}

pub(crate) const DEFAULT_INDEX: &str = "index";
pub(crate) const CONDA_FORGE: &str = "conda-forge";

pub(crate) struct Row<'a> {
    pub origin: Origin,
    /// Its lines, which are parsed when it is first asked for.
    text: &'a str,
    package: OnceLock<Package>,
}

impl Row<'_> {
    pub fn new(origin: Origin, package: Package) -> Self {
        Self {
            origin,
            text: "",
            package: package.into(),
        }
    }

    /// Whether it is a wheel of this package on the default index, and installs on this system.
    pub fn installs(&self, name: &str, want: &Want) -> bool {
        let listed = &self.origin.listed;
        listed.name == name
            && self.origin.channel == DEFAULT_INDEX
            && (listed.platform == want.platform || self.origin.file.ends_with("-any.whl"))
            && want.python.is_none_or(|python| listed.serves(python))
            && want.glibc.is_none_or(|glibc| listed.glibc <= Some(glibc))
    }

    /// What it requires, without the cost of parsing its libraries.
    pub fn requires(&self) -> Vec<Dependency> {
        let first = self.text.trim_start().lines().next().unwrap_or_default();
        parse_package(first)
            .expect("tests parse every row")
            .requires
    }

    pub fn package(&self) -> &Package {
        self.package
            .get_or_init(|| parse_package(self.text).expect("tests parse every row"))
    }
}

fn of_release<'t, T>(
    items: &'t [T],
    listed: impl Fn(&T) -> &Listed,
    name: &str,
    version: &Version,
) -> &'t [T] {
    let order = |item: &T| {
        (
            listed(item).name.as_str(),
            listed(item).version.release().get(..2),
        )
            .cmp(&(name, version.release().get(..2)))
    };
    &items[items.partition_point(|item| order(item).is_lt())
        ..items.partition_point(|item| order(item).is_le())]
}

fn parse_package(text: &str) -> serde_json::Result<Package> {
    let mut package = Package::default();
    for (kind, json) in text
        .lines()
        .filter_map(|line| line.trim_start().split_once(' '))
    {
        match (kind, package.libraries.last_mut()) {
            ("package", _) => package = serde_json::from_str(json)?,
            ("library", _) => package.libraries.push(serde_json::from_str(json)?),
            ("group", Some(library)) => library.groups.push(serde_json::from_str(json)?),
            _ => return Err(serde::de::Error::custom(format!("a stray {kind} line"))),
        }
    }
    Ok(package)
}

#[derive(Default)]
pub(crate) struct Store<'a> {
    pub listed: Vec<Listed>,
    pub rows: Vec<Row<'a>>,
}

impl<'a> Store<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        let mut blocks = text.split("\nmeasured ");
        let mut head = blocks
            .next()
            .unwrap_or_default()
            .lines()
            .filter(|line| !line.starts_with('#') && !line.is_empty());
        if head.next() != Some("format 1") {
            return Err(Error::new("not a catalog of format 1"));
        }
        let listed = head
            .map(|line| serde_json::from_str(line.trim_start_matches("listed ")).about(line))
            .collect::<Result<_>>()?;
        let row = |block: &'a str| {
            let (origin, text) = block.split_once('\n').unwrap_or((block, ""));
            Ok(Row {
                origin: serde_json::from_str(origin).about(origin)?,
                text,
                package: OnceLock::new(),
            })
        };
        Ok(Self {
            listed,
            rows: blocks.map(row).collect::<Result<_>>()?,
        })
    }

    /// The rows of one minor release, such as torch 2.5. The embedded file is in order.
    pub fn rows_of(&self, name: &str, version: &Version) -> &[Row<'a>] {
        of_release(&self.rows, |row| &row.origin.listed, name, version)
    }

    pub fn listed_of(&self, name: &str, version: &Version) -> &[Listed] {
        of_release(&self.listed, |listed| listed, name, version)
    }

    /// Parses every row now, for a file that no test has seen.
    pub fn validate(&self) -> Result<()> {
        self.rows
            .iter()
            .try_for_each(|row| parse_package(row.text).map(drop).about(&row.origin.file))
    }

    pub fn render(&mut self) -> String {
        fn json(value: &impl Serialize) -> String {
            serde_json::to_string(value).expect("rows are plain data")
        }
        let key = |listed: &Listed| (listed.name.clone(), listed.version.clone(), listed.platform);
        self.listed.sort_by_key(key);
        self.rows
            .sort_by_key(|row| (key(&row.origin.listed), row.origin.channel.clone()));
        let mut text = PREAMBLE.to_owned();
        text.extend(
            self.listed
                .iter()
                .map(|listed| format!("listed {}\n", json(listed))),
        );
        for row in &self.rows {
            let package = row.package();
            let _ = writeln!(text, "\nmeasured {}", json(&row.origin));
            let _ = writeln!(
                text,
                "  package {}",
                json(&Package {
                    libraries: Vec::new(),
                    ..package.clone()
                })
            );
            for library in &package.libraries {
                let _ = writeln!(
                    text,
                    "  library {}",
                    json(&Library {
                        groups: Vec::new(),
                        ..library.clone()
                    })
                );
                text.extend(
                    library
                        .groups
                        .iter()
                        .map(|group| format!("    group {}\n", json(group))),
                );
            }
        }
        text
    }
}
