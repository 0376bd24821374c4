//! uv.lock and pylock.toml.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::Manifest;
use crate::catalog::family::Family;
use crate::catalog::lookup::{is_ordinary, newest_known, on_publishers_index, variant_at};
use crate::error::{Context, Error, Result};
use crate::files;
use crate::model::requirement::{self, bears_on_gpus};
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::{Want, glibc_floor};
use crate::sources::http::parse_location;
use crate::sources::index::settings;
use crate::sources::remote::Link;

#[derive(Deserialize)]
struct Lock {
    #[serde(alias = "packages")]
    package: Vec<Locked>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Locked {
    name: String,
    version: Option<String>,
    marker: Option<String>,
    resolution_markers: Vec<String>,
    index: Option<String>,
    source: Place,
    archive: Place,
    vcs: Place,
    dependencies: Vec<BTreeMap<String, toml::Value>>,
    wheels: Vec<Place>,
}

/// Where a package or one of its files comes from.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Place {
    url: Option<String>,
    path: Option<String>,
    registry: Option<String>,
    git: Option<String>,
    editable: Option<String>,
    r#virtual: Option<String>,
    directory: Option<String>,
}

impl Place {
    /// The wheel that it names. A path starts at `folder`.
    fn wheel(&self, folder: &Path) -> Option<(WheelName, Link)> {
        let on_disk = || Some(folder.join(self.path.as_ref()?).display().to_string());
        let link = Link::new(parse_location(&self.url.clone().or_else(on_disk)?).ok()?);
        Some((WheelName::parse(&link.file_name())?, link))
    }
}

/// Every extra and group counts as chosen, as they do in a uv.lock.
pub(crate) fn holds(marker: &str, want: &Want) -> bool {
    static SELECTION: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"['"][^'"]*['"] +(?:not +)?in +(?:extras|dependency_groups)"#)
            .expect("the pattern is constant")
    });
    let marker = SELECTION.replace_all(marker, "os_name != ''");
    requirement::parse(&format!("x; {marker}"))
        .map_or(true, |parsed| parsed.evaluate_markers(&want.markers(), &[]))
}

/// Whether a marker holds here without any extra, or with one of those that it names.
pub(crate) fn may_hold(marker: &str, want: &Want) -> bool {
    let Ok(parsed) = requirement::parse(&format!("x; {marker}")) else {
        return true;
    };
    let markers = want.markers();
    let mut words = marker
        .split(['\'', '"'])
        .skip(1)
        .step_by(2)
        .filter(|word| word.ends_with(|c: char| c.is_ascii_alphanumeric()));
    parsed.evaluate_markers(&markers, &[])
        || words.any(|word| {
            word.parse()
                .is_ok_and(|extra| parsed.evaluate_markers(&markers, &[extra]))
        })
}

impl Manifest {
    pub(super) fn add_lock(&mut self, path: &Path, text: &str, want: &Want) -> Result<()> {
        let not_one = |cause: &str| {
            Error::new(format!(
                "{}: not a uv.lock or pylock.toml: {cause}",
                path.display()
            ))
            .with_hint("export it as a requirements.txt, or check the environment that it makes")
        };
        let table: toml::Table = files::parse_toml(text).map_err(|cause| not_one(&cause))?;
        // Poetry's and PDM's have tables of the same name, with another meaning.
        if table.contains_key("metadata") || table.contains_key("project") {
            return Err(not_one("it is a file of another kind"));
        }
        let lock: Lock = table.try_into().map_err(|error| not_one(error.message()))?;
        let folder = path.parent().unwrap_or(path);
        lock.package
            .iter()
            .try_for_each(|package| self.add_locked(package, folder, want))
            .about(path.display())
    }

    fn add_locked(&mut self, package: &Locked, folder: &Path, want: &Want) -> Result<()> {
        let Locked {
            name,
            source,
            resolution_markers,
            ..
        } = package;
        let applies = package.marker.iter().all(|marker| holds(marker, want))
            && (resolution_markers.is_empty()
                || resolution_markers.iter().any(|marker| holds(marker, want)));
        let index = source.registry.as_ref().or(package.index.as_ref());
        // uv writes the wheels of a folder of links from that folder.
        let links = folder.join(
            index
                .filter(|index| !index.contains("://"))
                .map_or("", String::as_str),
        );
        let mut wheels: Vec<_> = package
            .wheels
            .iter()
            .filter_map(|wheel| wheel.wheel(&links))
            .collect();
        let has_wheels = !wheels.is_empty();
        wheels.retain(|(wheel, _)| {
            wheel
                .platform
                .split('.')
                .any(|tag| glibc_floor(tag, want.platform).is_some())
        });
        let is_pure = wheels.iter().all(|(wheel, _)| wheel.platform == "any");
        // Pure Python holds no kernels, and neither does what is not installed here.
        if !applies || has_wheels && (wheels.is_empty() || is_pure && !bears_on_gpus(name)) {
            return Ok(());
        }
        let mut needs = package
            .dependencies
            .iter()
            .filter_map(|need| need.get("name")?.as_str());
        // Any compiled wheel may hold GPU code. Without the network, only the likely ones are worth an error.
        let is_read = !self.options.offline || needs.any(bears_on_gpus);
        let seems_relevant = has_wheels && is_read && !name.starts_with("nvidia-");

        let best = wheels
            .into_iter()
            .max_by_key(|(wheel, _)| want.rank(wheel, None));
        let is_public =
            |address: &str| settings::is_default(address) || on_publishers_index(address).is_some();
        // Another index is taken for a mirror where the catalog has the package. A label shows a build of
        // one's own.
        let is_mirrored =
            |wheel: &WheelName| !wheel.version.is_local() && newest_known(name).is_some();
        let is_elsewhere = |(wheel, link): &(WheelName, Link)| {
            link.url.scheme() == "file"
                || index.is_some_and(|index| !is_public(index) && !is_mirrored(wheel))
        };
        let own = source
            .wheel(folder)
            .or_else(|| package.archive.wheel(folder));
        let is_the_project = [&source.editable, &source.r#virtual]
            .iter()
            .any(|path| path.is_some());
        let is_source = [
            &source.url,
            &source.path,
            &source.git,
            &source.directory,
            &package.archive.url,
            &package.archive.path,
            &package.vcs.url,
        ]
        .iter()
        .any(|place| place.is_some());
        let requirement = match (own.or(best.clone().filter(is_elsewhere)), &package.version) {
            (Some((_, link)), _) => format!("{name} @ {}", link.url),
            _ if is_the_project => return Ok(()),
            (_, Some(version)) if !is_source => {
                let version =
                    best.map_or_else(|| version.clone(), |(wheel, _)| wheel.version.to_string());
                let variant = index.and_then(|index| variant_at(&index.parse().ok()?));
                match variant.filter(|_| !version.contains('+') && Family::of(name).is_some()) {
                    Some(variant) => format!("{name}=={version}+{variant}"),
                    None => format!("{name}=={version}"),
                }
            }
            _ if is_ordinary(name) => return Ok(()),
            _ => {
                self.unread.push(name.clone());
                return Ok(());
            }
        };
        self.add(requirement::parse(&requirement)?, seems_relevant);
        Ok(())
    }
}
