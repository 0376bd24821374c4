//! Where the project takes each package from, and whether a change moves it to another index.

use std::path::PathBuf;

use url::Url;

use super::ProjectFiles;
use super::document::{Step, steps};
use super::entries::{Entry, List, with_paths};
use super::locking::unexplained_indexes;
use crate::apply::PackageChange;
use crate::catalog::lookup::on_publishers_index;
use crate::files;
use crate::model::address::{is_same_index, without_secrets};
use crate::model::installation::ProjectTool;
use crate::model::known::normalise;
use crate::plan::releases::Refusal;
use crate::project::manifest::lock::may_hold;
use crate::project::manifest::pyproject::{at, text};
use crate::sources::http::local_path;
use crate::sources::index::settings::{Settings, is_default};

/// What has to happen to a package's source.
pub(super) enum Move {
    Stay,
    /// Its source goes, and the project's one usual index serves it.
    ToUsual,
    ToIndex(Url),
    /// To a wheel that was made here.
    ToWheel(PathBuf),
    /// To a wheel that its makers publish outside any index.
    ToAddress(Url),
}

/// An item of `[tool.uv.sources]` that applies on this platform.
pub(super) struct UvSource<'a> {
    pub name: String,
    pub document: usize,
    pub path: Vec<Step>,
    pub value: &'a toml::Value,
}

impl UvSource<'_> {
    /// The extra or group that it is for.
    pub(super) fn list(&self) -> Option<List> {
        text(self.value, "extra")
            .or(text(self.value, "group"))
            .map(|name| List::Named(normalise(name)))
    }
}

impl ProjectFiles {
    pub(super) fn uv_sources(&self) -> Vec<UvSource<'_>> {
        let mut all = Vec::new();
        for (document, own) in self
            .documents
            .iter()
            .enumerate()
            .filter(|_| self.project.tool == Some(ProjectTool::Uv))
        {
            for (key, sources) in at(&own.table, "tool.uv.sources")
                .and_then(toml::Value::as_table)
                .into_iter()
                .flatten()
            {
                for (value, path) in with_paths(sources, steps(&["tool", "uv", "sources", key])) {
                    if text(value, "marker").is_none_or(|marker| may_hold(marker, &self.want)) {
                        all.push(UvSource {
                            name: normalise(key),
                            document,
                            path,
                            value,
                        });
                    }
                }
            }
        }
        all
    }

    /// The index that the lock file has for the installed release.
    fn locked_index(&self, name: &str) -> Option<Url> {
        let (_, lock) = self.lock.as_ref()?;
        let entries = lock.entries(name, &self.want);
        let installed = entries
            .iter()
            .find(|entry| entry.version.as_ref() == self.version_of(name));
        installed
            .or(entries.first().filter(|_| entries.len() == 1))?
            .index(&self.project.folder)
    }

    /// The index that the package comes from today.
    fn current_index(&self, name: &str) -> Option<Url> {
        self.settings
            .bound
            .get(name)
            .cloned()
            .or_else(|| self.locked_index(name))
    }

    pub(super) fn named_index(&self, name: &str) -> Option<&Url> {
        self.settings
            .named
            .iter()
            .find(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, url)| url)
    }

    pub(super) fn name_of_index(&self, index: &Url) -> Option<&str> {
        let own = self
            .settings
            .named
            .iter()
            .find(|(name, url)| !name.is_empty() && is_same_index(url, index));
        own.map(|(name, _)| name.as_str())
    }

    /// Whether the installed package does not come from the index of this name.
    pub(super) fn comes_from_elsewhere(&self, package: &str, index: Option<&str>) -> bool {
        match (
            index.and_then(|name| self.named_index(name)),
            self.current_index(package),
        ) {
            (Some(named), Some(current)) => !is_same_index(named, &current),
            _ => false,
        }
    }

    /// Whether the entry belongs to an extra for another build, as `cpu` is beside `cu128`.
    pub(super) fn is_for_another_source(&self, entry: &Entry) -> bool {
        if !entry.is_optional {
            return false;
        }
        let is_its_own = |source: &UvSource| {
            source.name == entry.name && source.list().as_ref() == Some(&entry.list)
        };
        let of_uv = self
            .uv_sources()
            .into_iter()
            .find(is_its_own)
            .and_then(|source| text(source.value, "index"));
        self.comes_from_elsewhere(&entry.name, entry.source.as_deref().or(of_uv))
    }

    /// The lock file is the tool's own record of where each package came from. It covers the sources that extras
    /// choose among, and indexes that were named on the tool's command line.
    pub fn bind_as_locked(&self, settings: &mut Settings) {
        let has_flags = self.options.index_url.is_some()
            || !self.options.extra_index_urls.is_empty()
            || !self.options.find_links.is_empty();
        for name in self.installed.keys() {
            let Some(index) = self.locked_index(name) else {
                continue;
            };
            if settings.bound.contains_key(name)
                || self.settings.has(&index)
                || is_default(index.as_str())
            {
                continue;
            }
            // The settings' address has the credentials.
            if let Some((_, known)) = self
                .settings
                .named
                .iter()
                .find(|(_, url)| is_same_index(url, &index))
            {
                settings.bound.insert(name.clone(), known.clone());
            } else if !has_flags {
                let has_wheels = |folder: PathBuf| {
                    files::children(&folder)
                        .iter()
                        .any(|path| path.extension().is_some_and(|suffix| suffix == "whl"))
                };
                if index.path().ends_with(".html") || local_path(&index).is_some_and(has_wheels) {
                    settings.flat.push(index.clone());
                }
                settings.bound.insert(name.clone(), index);
            }
        }
    }

    /// The packages that the project takes from a path, a repository or an address, with that as the reason to
    /// leave them alone. A wheel on its publisher's own index is no such package.
    pub fn own_sources(&self) -> Vec<(String, Refusal)> {
        let mut origins = Vec::new();
        for entry in self.entries.iter().filter(|entry| self.is_in_use(entry)) {
            origins.extend(
                entry
                    .origin
                    .as_deref()
                    .map(|origin| (entry.name.clone(), origin)),
            );
        }
        for source in self.uv_sources() {
            let workspace = source.value.get("workspace").map(|_| "its workspace");
            let origin = ["path", "git", "url"]
                .iter()
                .find_map(|key| text(source.value, key))
                .or(workspace);
            origins.extend(origin.map(|origin| (source.name, origin)));
        }
        let mut refusals = Vec::new();
        for (name, origin) in origins
            .into_iter()
            .filter(|(_, origin)| on_publishers_index(origin).is_none())
        {
            let title = crate::words::title(&name, self.version_of(&name));
            refusals.push((
                name,
                Refusal::Own(
                    title,
                    format!("is taken from {} by the project", without_secrets(origin)),
                ),
            ));
        }
        refusals
    }

    /// Whether the lock file has packages from this index, although no setting names it.
    fn was_named_on_a_command_line(&self, index: &Url) -> bool {
        let mut indexes = self
            .lock
            .iter()
            .flat_map(|(_, lock)| unexplained_indexes(lock, &self.project.folder, &self.settings));
        indexes.any(|own| is_same_index(&own, index))
    }

    pub(super) fn movement(&self, change: &PackageChange) -> Move {
        if let Some(wheel) = &change.made_here {
            return Move::ToWheel(wheel.clone());
        }
        if let Some(link) = change.link.as_ref().filter(|_| change.follows_its_host) {
            return Move::ToAddress(link.url.clone());
        }
        let name = &change.name;
        let Some(place) = change.link.as_ref().and_then(|link| link.found_at.as_ref()) else {
            return Move::Stay;
        };
        if self
            .current_index(name)
            .is_some_and(|current| is_same_index(&current, place))
        {
            return Move::Stay;
        }
        let has_source = self.uv_sources().iter().any(|source| source.name == *name)
            || self
                .entries
                .iter()
                .any(|entry| entry.name == *name && entry.source.is_some());
        let is_usual = self.settings.has(place) || self.was_named_on_a_command_line(place);
        // An index of one variant that comes first would go on serving the package.
        let leaves_a_variant = self
            .version_of(name)
            .is_some_and(|version| version.is_local());
        if is_usual && !has_source && !leaves_a_variant {
            Move::Stay
        } else if is_usual && self.settings.indexes.len() == 1 {
            Move::ToUsual
        } else {
            Move::ToIndex(place.clone())
        }
    }
}
