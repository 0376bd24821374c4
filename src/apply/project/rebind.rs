//! The edit that gives a package another source, in uv's tables or in Poetry's.

use super::ProjectFiles;
use super::document::{self, Step, append_table, replace, set, steps, table};
use super::entries::Entry;
use super::sources::Move;
use crate::apply::PackageChange;
use crate::catalog::lookup::variant_at;
use crate::model::address::has_token;
use crate::model::installation::ProjectTool;
use crate::model::known::{self, normalise};
use crate::project::manifest::pyproject::text;
use crate::sources::index::settings::{Settings, for_a_command, is_default};
use toml_edit::{Array, DocumentMut, InlineTable, Item, Value};
use url::Url;

/// The keys that say where uv or Poetry takes a package from.
const SOURCE_KEYS: [&str; 8] = [
    "index",
    "url",
    "path",
    "git",
    "rev",
    "tag",
    "branch",
    "subdirectory",
];

impl ProjectFiles {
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
            Move::ToAddress(url) => Some(("url", url.to_string())),
        };
        if self.project.tool == Some(ProjectTool::Uv) {
            let keeps_the_release = self.version_of(name).map(|old| old.release())
                == change.new_version().as_ref().map(|new| new.release());
            return self.write_uv_source(documents, name, source, keeps_the_release);
        }
        let source =
            source.map(|(key, value)| (if key == "index" { "source" } else { key }, value));
        let mut paths: Vec<_> = entries
            .iter()
            .filter(|entry| entry.is_poetry_s)
            .map(|entry| entry.path.clone())
            .collect();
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
            let Some(item) = document::item(&mut documents[source.document], &source.path) else {
                continue;
            };
            let mut elsewhere = item
                .as_inline_table()
                .cloned()
                .filter(|_| keeps_the_release);
            for old in SOURCE_KEYS.into_iter().filter(|old| *old != key) {
                item.as_table_like_mut().map(|table| table.remove(old));
            }
            set(item, key, value.as_str().into());
            if source.value.get("marker").is_some() {
                continue;
            }
            // Other platforms keep their index, which has this release. Where the release changes, they follow,
            // but for macOS, for which an index of CUDA builds has nothing.
            let Some(elsewhere) = &mut elsewhere else {
                let marker = if key == "index" {
                    "sys_platform != 'darwin'".to_owned()
                } else {
                    self.marker()
                };
                set(item, "marker", marker.into());
                continue;
            };
            set(item, "marker", self.marker().into());
            elsewhere.insert("marker", self.marker_elsewhere().into());
            elsewhere.fmt();
            if let Some((Step::Place(_), list)) = source.path.split_last() {
                if let Some(list) = document::item(&mut documents[source.document], list)
                    .and_then(Item::as_array_mut)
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
        let written = sources
            .as_table_like()
            .and_then(|all| all.iter().find(|(own, _)| normalise(own) == name));
        let Some((own, others)) = written.map(|(own, others)| (own.to_owned(), others.clone()))
        else {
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
        let is_for_all = is_alone
            && ["source", "markers", "platform"]
                .iter()
                .all(|key| item.get(key).is_none());
        let elsewhere = item.as_inline_table().cloned().filter(|_| is_for_all);
        if key != "source"
            && let Some(table) = item.as_table_like_mut()
        {
            for old in SOURCE_KEYS.into_iter().chain(["version", "source"]) {
                table.remove(old);
            }
        }
        set(item, key, value.into());
        if let (Some(mut elsewhere), Some(mut here)) = (elsewhere, item.as_inline_table().cloned())
        {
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
        let publisher = known::all_publishing().find(|own| {
            own.index
                .as_ref()
                .is_some_and(|start| index.as_str().starts_with(start))
        });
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
        let (tool, key) = if is_uv {
            ("uv", "index")
        } else {
            ("poetry", "source")
        };
        let settings = table(document, &["tool", tool])?;
        let mut declared = (0..).map_while(|place| settings.get(key)?.get(place));
        if declared.any(|own| {
            own.get("name")
                .and_then(Item::as_str)
                .is_some_and(|name| name.eq_ignore_ascii_case(&label))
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
                if is_default(index.as_str()) && self.settings.has(index) {
                    "primary"
                } else {
                    "explicit"
                }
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
