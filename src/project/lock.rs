//! What uv.lock or poetry.lock holds: each package's version, where it comes from, and its files' hashes.

use std::collections::BTreeSet;
use std::path::Path;

use pep440_rs::Version;
use toml::{Table, Value};
use url::Url;

use crate::files;
use crate::model::known::{file_name, normalise};
use crate::model::wheel_tags::Want;
use crate::project::manifest::lock::may_hold;
use crate::project::manifest::pyproject::{at, items, text, texts};
use crate::sources::http::parse_location;
use crate::sources::index::settings::INSTALLERS_DEFAULT;

pub(crate) struct Lock {
    pub packages: Vec<Locked>,
    /// What uv was told about choosing versions.
    pub options: Table,
    /// The names of a workspace's members.
    members: Vec<String>,
}

pub(crate) struct Locked {
    pub name: String,
    /// `None` where only building the package would tell.
    pub version: Option<Version>,
    pub source: LockedSource,
    /// It is installed where one of these holds, or anywhere if there is none.
    markers: Vec<String>,
    /// Each wheel's name with its hash, as `sha256:...`.
    pub hashes: Vec<(String, String)>,
}

/// Paths start at the project's folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LockedSource {
    Index(String),
    Folder(String),
    /// A file, an address or a repository.
    Other(String),
}

impl Lock {
    pub fn parse(source: &str) -> Result<Self, String> {
        let table: Table = files::parse_toml(source)?;
        let packages = items(table.get("package"))
            .into_iter()
            .filter_map(Locked::of)
            .collect();
        let options = table
            .get("options")
            .and_then(Value::as_table)
            .cloned()
            .unwrap_or_default();
        Ok(Self {
            packages,
            options,
            members: texts(at(&table, "manifest.members")),
        })
    }

    pub fn member_folders(&self) -> Vec<&str> {
        self.packages
            .iter()
            .filter(|package| self.members.contains(&package.name))
            .filter_map(Locked::folder)
            .collect()
    }

    /// The entries of a package that may be installed here. Extras that exclude each other give several.
    pub fn entries(&self, name: &str, want: &Want) -> Vec<&Locked> {
        let applies = |package: &Locked| {
            package.markers.is_empty()
                || package.markers.iter().any(|marker| may_hold(marker, want))
        };
        self.packages
            .iter()
            .filter(|package| package.name == name && applies(package))
            .collect()
    }

    pub fn versions(&self, name: &str, want: &Want) -> BTreeSet<&Version> {
        self.entries(name, want)
            .into_iter()
            .filter_map(|package| package.version.as_ref())
            .collect()
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.packages.iter().map(|package| &*package.name).collect()
    }
}

impl Locked {
    fn of(package: &Value) -> Option<Self> {
        let mut markers = texts(package.get("resolution-markers"));
        // Poetry has one marker, or one for each group.
        match package.get("markers") {
            Some(Value::Table(groups)) if groups.len() < items(package.get("groups")).len() => {}
            Some(Value::Table(groups)) => {
                markers.extend(groups.values().filter_map(Value::as_str).map(str::to_owned))
            }
            other => markers.extend(texts(other)),
        }
        let mut hashes = Vec::new();
        for file in items(package.get("wheels").or(package.get("files"))) {
            let place = ["url", "path", "file", "filename"]
                .into_iter()
                .find_map(|key| text(file, key));
            if let Some((place, hash)) = place.zip(text(file, "hash")) {
                hashes.push((file_name(place).replace("%2B", "+"), hash.to_owned()));
            }
        }
        Some(Self {
            name: normalise(text(package, "name")?),
            version: text(package, "version").and_then(|version| version.parse().ok()),
            source: source_of(package.get("source")),
            markers,
            hashes,
        })
    }

    pub fn folder(&self) -> Option<&str> {
        if let LockedSource::Folder(path) = &self.source {
            Some(path)
        } else {
            None
        }
    }

    /// The index that it comes from, in a project at `folder`.
    pub fn index(&self, folder: &Path) -> Option<Url> {
        self.source.index(folder)
    }
}

impl LockedSource {
    pub fn index(&self, folder: &Path) -> Option<Url> {
        let Self::Index(address) = self else {
            return None;
        };
        if address.contains("://") {
            return parse_location(address).ok();
        }
        parse_location(&files::without_dots(&folder.join(address)).to_string_lossy()).ok()
    }
}

fn source_of(source: Option<&Value>) -> LockedSource {
    let Some(source) = source else {
        return LockedSource::Index(INSTALLERS_DEFAULT.to_owned());
    };
    let first = |keys: &[&str]| {
        keys.iter()
            .find_map(|key| text(source, key))
            .map(str::to_owned)
    };
    let other = first(&["url", "path", "git"]).unwrap_or_default();
    if let Some(address) = first(&["registry"]) {
        return LockedSource::Index(address);
    }
    if let Some(path) = first(&["editable", "virtual", "directory"]) {
        return LockedSource::Folder(path);
    }
    match text(source, "type") {
        Some("legacy") => LockedSource::Index(other),
        Some("directory") => LockedSource::Folder(other),
        _ => LockedSource::Other(other),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{Options, Platform};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn only_this_platform_s_entry_counts(here in 1..50u64, there in 50..99u64, is_uv: bool) {
            let entry = |version: u64, system: &str| {
                let marker = format!("\"sys_platform == '{system}'\"");
                let rest = if is_uv {
                    format!("resolution-markers = [{marker}]\nsource = {{ registry = 'https://a.example' }}")
                } else {
                    format!("markers = {{ main = {marker} }}\nsource = {{ type = 'legacy', url = 'https://a.example' }}")
                };
                format!("[[package]]\nname = 'My_Ops'\nversion = '{version}'\n{rest}\n")
            };
            let lock = Lock::parse(&(entry(there, "darwin") + &entry(here, "linux"))).unwrap();
            let options = Options { platform: Some(Platform::LinuxX86_64), ..Options::default() };
            let entries = lock.entries("my-ops", &Want::new(&options, &[], None));
            prop_assert_eq!(entries.len(), 1);
            prop_assert_eq!(&entries[0].version, &Some(Version::new([here])));
            prop_assert_eq!(&entries[0].source, &LockedSource::Index("https://a.example".into()));
        }
    }
}
