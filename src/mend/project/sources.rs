//! Where the project takes each package from, and the edit that moves a package to another index.

use std::path::PathBuf;

use toml_edit::{Array, DocumentMut, InlineTable, Item, Value};
use url::Url;

use super::ProjectFiles;
use super::document::{self, Step, append_table, replace, set, steps, table};
use super::entries::{Entry, List, with_paths};
use super::locking::unexplained_indexes;
use crate::catalog::lookup::{on_publishers_index, variant_at};
use crate::files;
use crate::mend::PackageChange;
use crate::model::address::{has_token, is_same_index, without_secrets};
use crate::model::installation::ProjectTool;
use crate::model::known::{self, normalise};
use crate::solve::Refusal;
use crate::sources::http::local_path;
use crate::sources::index::settings::{Settings, for_a_command, is_default};
use crate::sources::manifest::lock::may_hold;
use crate::sources::manifest::pyproject::{at, text};

/// What has to happen to a package's source.
pub(super) enum Move {
    Stay,
    /// Its source goes, and the project's one usual index serves it.
    ToUsual,
    ToIndex(Url),
    /// To a wheel that was made here.
    ToWheel(PathBuf),
}

/// An item of `[tool.uv.sources]` that applies on this platform.
struct UvSource<'a> {
    name: String,
    document: usize,
    path: Vec<Step>,
    value: &'a toml::Value,
}

impl UvSource<'_> {
    /// The extra or group that it is for.
    fn list(&self) -> Option<List> {
        text(self.value, "extra").or(text(self.value, "group")).map(|name| List::Named(normalise(name)))
    }
}

impl ProjectFiles {
    fn uv_sources(&self) -> Vec<UvSource<'_>> {
        let mut all = Vec::new();
        for (document, own) in
            self.documents.iter().enumerate().filter(|_| self.project.tool == Some(ProjectTool::Uv))
        {
            for (key, sources) in
                at(&own.table, "tool.uv.sources").and_then(toml::Value::as_table).into_iter().flatten()
            {
                for (value, path) in with_paths(sources, steps(&["tool", "uv", "sources", key])) {
                    if text(value, "marker").is_none_or(|marker| may_hold(marker, &self.want)) {
                        all.push(UvSource { name: normalise(key), document, path, value });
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
        let installed = entries.iter().find(|entry| entry.version.as_ref() == self.version_of(name));
        installed.or(entries.first().filter(|_| entries.len() == 1))?.index(&self.project.folder)
    }

    /// The index that the package comes from today.
    fn current_index(&self, name: &str) -> Option<Url> {
        self.settings.bound.get(name).cloned().or_else(|| self.locked_index(name))
    }

    fn named_index(&self, name: &str) -> Option<&Url> {
        self.settings.named.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, url)| url)
    }

    fn name_of_index(&self, index: &Url) -> Option<&str> {
        let own =
            self.settings.named.iter().find(|(name, url)| !name.is_empty() && is_same_index(url, index));
        own.map(|(name, _)| name.as_str())
    }

    /// Whether the installed package does not come from the index of this name.
    fn comes_from_elsewhere(&self, package: &str, index: Option<&str>) -> bool {
        match (index.and_then(|name| self.named_index(name)), self.current_index(package)) {
            (Some(named), Some(current)) => !is_same_index(named, &current),
            _ => false,
        }
    }

    /// Whether the entry belongs to an extra for another build, as `cpu` is beside `cu128`.
    pub(super) fn is_for_another_source(&self, entry: &Entry) -> bool {
        if !entry.is_optional {
            return false;
        }
        let is_its_own =
            |source: &UvSource| source.name == entry.name && source.list().as_ref() == Some(&entry.list);
        let of_uv =
            self.uv_sources().into_iter().find(is_its_own).and_then(|source| text(source.value, "index"));
        self.comes_from_elsewhere(&entry.name, entry.source.as_deref().or(of_uv))
    }

    /// The lock file is the tool's own record of where each package came from. It covers the sources that extras
    /// choose among, and indexes that were named on the tool's command line.
    pub fn bind_as_locked(&self, settings: &mut Settings) {
        let has_flags = self.options.index_url.is_some()
            || !self.options.extra_index_urls.is_empty()
            || !self.options.find_links.is_empty();
        for name in self.installed.keys() {
            let Some(index) = self.locked_index(name) else { continue };
            if settings.bound.contains_key(name) || self.settings.has(&index) || is_default(index.as_str()) {
                continue;
            }
            // The settings' address has the credentials.
            if let Some((_, known)) = self.settings.named.iter().find(|(_, url)| is_same_index(url, &index)) {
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
            origins.extend(entry.origin.as_deref().map(|origin| (entry.name.clone(), origin)));
        }
        for source in self.uv_sources() {
            let workspace = source.value.get("workspace").map(|_| "its workspace");
            let origin = ["path", "git", "url"].iter().find_map(|key| text(source.value, key)).or(workspace);
            origins.extend(origin.map(|origin| (source.name, origin)));
        }
        let mut refusals = Vec::new();
        for (name, origin) in origins.into_iter().filter(|(_, origin)| on_publishers_index(origin).is_none())
        {
            let title = crate::words::title(&name, self.version_of(&name));
            refusals.push((
                name,
                Refusal::Own(title, format!("is taken from {} by the project", without_secrets(origin))),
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
        let name = &change.name;
        let Some(place) = change.link.as_ref().and_then(|link| link.found_at.as_ref()) else {
            return Move::Stay;
        };
        if self.current_index(name).is_some_and(|current| is_same_index(&current, place)) {
            return Move::Stay;
        }
        let has_source = self.uv_sources().iter().any(|source| source.name == *name)
            || self.entries.iter().any(|entry| entry.name == *name && entry.source.is_some());
        let is_usual = self.settings.has(place) || self.was_named_on_a_command_line(place);
        // An index of one variant that comes first would go on serving the package.
        let leaves_a_variant = self.version_of(name).is_some_and(|version| version.is_local());
        if is_usual && !has_source && !leaves_a_variant {
            Move::Stay
        } else if is_usual && self.settings.indexes.len() == 1 {
            Move::ToUsual
        } else {
            Move::ToIndex(place.clone())
        }
    }

    /// `entries` are the package's own. `new_entry` leads to one that has just been added to Poetry's table.
    pub(super) fn write_source(
        &self,
        documents: &mut [DocumentMut],
        change: &PackageChange,
        movement: &Move,
        entries: &[&Entry],
        new_entry: Option<Vec<Step>>,
    ) -> Result<(), String> {
        let name = &change.name;
        let source = match movement {
            Move::Stay => return Ok(()),
            Move::ToUsual => None,
            Move::ToIndex(index) => Some(("index", self.declare(&mut documents[0], index)?)),
            Move::ToWheel(path) => Some(("path", path.display().to_string())),
        };
        if self.project.tool == Some(ProjectTool::Uv) {
            let keeps_the_release = self.version_of(name).map(|old| old.release())
                == change.new_version().as_ref().map(|new| new.release());
            return self.write_uv_source(documents, name, source, keeps_the_release);
        }
        let source = source.map(|(key, value)| (if key == "index" { "source" } else { key }, value));
        let mut paths: Vec<_> =
            entries.iter().filter(|entry| entry.is_poetry_s).map(|entry| entry.path.clone()).collect();
        paths.extend(new_entry);
        // Beside a [project] table, Poetry's own table says only where a package comes from.
        if paths.is_empty() && source.is_some() {
            set(
                table(&mut documents[0], &["tool", "poetry", "dependencies"])?,
                name,
                InlineTable::new().into(),
            );
            paths.push(steps(&["tool", "poetry", "dependencies", name]));
        }
        for path in paths {
            let is_alone = matches!(path.last(), Some(Step::Key(_)));
            if let Some(item) = document::item(&mut documents[0], &path) {
                self.write_poetry_source(item, source.clone(), is_alone);
            }
        }
        Ok(())
    }

    fn write_uv_source(
        &self,
        documents: &mut [DocumentMut],
        name: &str,
        new: Option<(&str, String)>,
        keeps_the_release: bool,
    ) -> Result<(), String> {
        let mut own = self.uv_sources();
        own.retain(|source| source.name == name);
        own.retain(|source| {
            source.list().is_none() || !self.comes_from_elsewhere(name, text(source.value, "index"))
        });
        let Some((key, value)) = new else {
            for source in own.iter().rev() {
                document::remove(&mut documents[source.document], &source.path);
            }
            return Ok(());
        };
        for source in &own {
            let Some(item) = document::item(&mut documents[source.document], &source.path) else { continue };
            let mut elsewhere = item.as_inline_table().cloned().filter(|_| keeps_the_release);
            for old in ["index", "url"].into_iter().filter(|old| *old != key) {
                item.as_table_like_mut().map(|table| table.remove(old));
            }
            set(item, key, value.as_str().into());
            if source.value.get("marker").is_some() {
                continue;
            }
            // Other platforms keep their index, which has this release. Where the release changes, they follow,
            // but for macOS, for which an index of CUDA builds has nothing.
            let Some(elsewhere) = &mut elsewhere else {
                let marker =
                    if key == "index" { "sys_platform != 'darwin'".to_owned() } else { self.marker() };
                set(item, "marker", marker.into());
                continue;
            };
            set(item, "marker", self.marker().into());
            elsewhere.insert("marker", self.marker_elsewhere().into());
            elsewhere.fmt();
            if let Some((Step::Place(_), list)) = source.path.split_last() {
                if let Some(list) =
                    document::item(&mut documents[source.document], list).and_then(Item::as_array_mut)
                {
                    document::push(list, elsewhere.clone().into());
                }
            } else if let Some(here) = item.as_inline_table().cloned() {
                replace(item, document::list_of([here, elsewhere.clone()]).into());
            }
        }
        if !own.is_empty() {
            return Ok(());
        }
        let source = InlineTable::from_iter([(key, value), ("marker", self.marker())]);
        let sources = table(&mut documents[0], &["tool", "uv", "sources"])?;
        let written =
            sources.as_table_like().and_then(|all| all.iter().find(|(own, _)| normalise(own) == name));
        let Some((own, others)) = written.map(|(own, others)| (own.to_owned(), others.clone())) else {
            set(sources, name, source.into());
            return Ok(());
        };
        // Other platforms have sources already.
        let mut list = match others.into_value() {
            Ok(Value::Array(list)) => list,
            Ok(other) => Array::from_iter([other.decorated("", "")]),
            Err(_) => Array::new(),
        };
        document::push(&mut list, source.into());
        set(sources, &own, list.into());
        Ok(())
    }

    /// `is_alone` is false for one of a list of entries, each of which is for some platforms already.
    fn write_poetry_source(&self, item: &mut Item, new: Option<(&str, String)>, is_alone: bool) {
        let Some((key, value)) = new else {
            item.as_table_like_mut().map(|table| table.remove("source"));
            return;
        };
        if let Some(version) = item.as_str() {
            replace(item, InlineTable::from_iter([("version", version)]).into());
        }
        let is_for_all =
            is_alone && ["source", "markers", "platform"].iter().all(|key| item.get(key).is_none());
        let elsewhere = item.as_inline_table().cloned().filter(|_| is_for_all);
        if key == "path"
            && let Some(table) = item.as_table_like_mut()
        {
            table.remove("version");
            table.remove("source");
        }
        set(item, key, value.into());
        if let (Some(mut elsewhere), Some(mut here)) = (elsewhere, item.as_inline_table().cloned()) {
            here.insert("markers", self.marker().into());
            elsewhere.insert("markers", self.marker_elsewhere().into());
            replace(item, document::list_of([here, elsewhere]).into());
        }
    }

    /// The name that the project knows an index by, or will.
    pub(super) fn label(&self, index: &Url) -> String {
        if let Some(name) = self.name_of_index(index) {
            return name.to_owned();
        }
        let publisher = known::all_publishing()
            .find(|own| own.index.as_ref().is_some_and(|start| index.as_str().starts_with(start)));
        let mut label = match (publisher, variant_at(index)) {
            (Some(publisher), Some(variant)) => format!("{}-{variant}", publisher.index_name),
            _ => {
                let address = for_a_command(index);
                let words = address
                    .split(|c: char| !c.is_ascii_alphanumeric())
                    .filter(|word| !["", "http", "https", "simple"].contains(word));
                let words: Vec<_> = words.collect();
                words[words.len().saturating_sub(2)..].join("-")
            }
        };
        while self.named_index(&label).is_some() {
            label += "-2";
        }
        label
    }

    /// Gives the project an index that is asked only for the packages that name it. Returns its name.
    fn declare(&self, document: &mut DocumentMut, index: &Url) -> Result<String, String> {
        let label = self.label(index);
        let is_uv = self.project.tool == Some(ProjectTool::Uv);
        let (tool, key) = if is_uv { ("uv", "index") } else { ("poetry", "source") };
        let settings = table(document, &["tool", tool])?;
        let mut declared = (0..).map_while(|place| settings.get(key)?.get(place));
        if declared.any(|own| {
            own.get("name").and_then(Item::as_str).is_some_and(|name| name.eq_ignore_ascii_case(&label))
        }) {
            return Ok(label);
        }
        if has_token(index) {
            return Err(format!(
                "it would have to name {}, whose address holds a token. Add that index to the project yourself",
                for_a_command(index)
            ));
        }
        let mut new = InlineTable::from_iter([("name", &label)]);
        // Poetry knows the address of the default index, and takes no other for it.
        if is_uv || !is_default(index.as_str()) {
            new.insert("url", for_a_command(index).into());
        }
        if !is_uv {
            new.insert(
                "priority",
                if is_default(index.as_str()) && self.settings.has(index) { "primary" } else { "explicit" }
                    .into(),
            );
        } else {
            if Settings::load(&self.options).is_ok_and(|settings| settings.is_one_page(index)) {
                new.insert("format", "flat".into());
            }
            new.insert("explicit", true.into());
        }
        append_table(settings, key, new)?;
        Ok(label)
    }
}
