//! Writes a plan's versions into the project's files.
//!
//! A pin goes into the entry that the package already has on this platform, in the table where it stands. What is
//! added gets a marker for this platform, so that other platforms stay as they are.

use toml_edit::{DocumentMut, InlineTable, Item, Value};

use super::document::{self, append, replace, set, table};
use super::entries::{Entry, List, PINS};
use super::sources::Move;
use super::{Edit, ProjectFiles};
use crate::apply::PackageChange;
use crate::catalog::lookup::on_publishers_index;
use crate::error::{Context, Result};
use crate::model::installation::ProjectTool;
use crate::model::platform::Os;
use crate::model::requirement::name_in;
use crate::project::manifest::pyproject::{at, texts};

/// How far a pin reaches in an entry that several platforms share.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::apply) enum Reach {
    /// The entry is pinned for all of them, which is the smaller edit.
    Entries,
    /// This platform gets an entry of its own.
    ThisPlatform,
}

/// A line of PEP 508 with `==version` in place of its bounds. Its name, extras and marker stay as they are written.
pub(in crate::apply) fn pinned(line: &str, version: &str) -> String {
    let line = line.trim();
    let mut end = name_in(line).len();
    if line[end..].trim_start().starts_with('[') {
        end = line.find(']').map_or(end, |place| place + 1);
    }
    let marker = line
        .rsplit_once(';')
        .map(|(_, marker)| format!("; {}", marker.trim()));
    format!("{}=={version}{}", &line[..end], marker.unwrap_or_default())
}

impl ProjectFiles {
    /// The pyproject.toml files that change. `may_add` says whether a package may become a new dependency.
    pub fn edits(
        &self,
        changes: &[PackageChange],
        may_add: bool,
        reach: Reach,
    ) -> Result<Vec<Edit>> {
        let mut documents = Vec::new();
        for own in &self.documents {
            documents.push(document::parse(&own.text).about(own.path.display())?);
        }
        let untouched: Vec<_> = documents.iter().map(ToString::to_string).collect();
        for change in changes
            .iter()
            .filter(|change| change.from != change.to && !change.by_conda)
        {
            self.write_change(&mut documents, change, may_add, reach)
                .about(self.documents[0].path.display())?;
        }
        let mut edits = Vec::new();
        for (place, own) in self.documents.iter().enumerate() {
            if documents[place].to_string() != untouched[place] {
                let after = document::text_like(&documents[place], &own.text);
                edits.push(Edit {
                    path: own.path.clone(),
                    before: own.text.clone(),
                    after,
                });
            }
        }
        Ok(edits)
    }

    /// The marker that holds on this platform. Linux has other wheels for each kind of processor.
    pub(super) fn marker(&self) -> String {
        let markers = self.want.markers();
        let system = format!("sys_platform == '{}'", markers.sys_platform());
        match self.want.platform.os() {
            Os::Linux => format!(
                "{system} and platform_machine == '{}'",
                markers.platform_machine()
            ),
            Os::Windows => system,
        }
    }

    /// The marker that holds on every other platform.
    pub(super) fn marker_elsewhere(&self) -> String {
        self.marker().replace("==", "!=").replace(" and ", " or ")
    }

    fn write_change(
        &self,
        documents: &mut [DocumentMut],
        change: &PackageChange,
        may_add: bool,
        reach: Reach,
    ) -> Result<(), String> {
        let Some(new) = change.new_version() else {
            return Ok(());
        };
        let name = &change.name;
        let mut entries: Vec<_> = self
            .entries
            .iter()
            .filter(|entry| entry.name == *name && self.is_in_use(entry) && self.is_editable(entry))
            .collect();
        entries.sort_by_key(|entry| &entry.list);
        if self.project.tool.is_none() {
            // Without a lock file nothing takes the repair back, so only a bound that is in the way is edited.
            for entry in entries.iter().filter(|entry| !entry.allows(&new)) {
                pin(documents, entry, &new.clone().without_local().to_string());
            }
            return Ok(());
        }
        let is_added = change.is_implied && may_add;
        let comes_along = change.from.is_none() && may_add;
        if !self.holds(name) && !comes_along {
            return Ok(());
        }

        let movement = self.movement(change);
        // The source chooses the variant, so that the same pin serves every platform.
        let is_from_publisher = change
            .link
            .as_ref()
            .is_some_and(|link| on_publishers_index(link.url.as_str()).is_some());
        let has_source = matches!(
            movement,
            Move::ToIndex(_) | Move::ToWheel(_) | Move::ToAddress(_)
        );
        let version = if has_source || is_from_publisher {
            new.clone().without_local()
        } else {
            new.clone()
        }
        .to_string();
        for (place, entry) in entries.iter().enumerate() {
            if place > 0 && entry.allows(&new) && entry.origin.is_none() {
                continue;
            }
            if reach == Reach::ThisPlatform && !entry.is_poetry_s {
                self.pin_here(documents, entry, &version);
            } else {
                pin(documents, entry, &version);
            }
        }
        let line = format!("{name}=={version}; {}", self.marker());
        let root = &mut documents[0];
        let mut new_entry = None;
        // A source counts only where a list of dependencies names the package. Poetry takes it from its own tables.
        let can_have_a_source = |entry: &&Entry| match self.project.tool {
            Some(ProjectTool::Poetry) => entry.is_poetry_s || entry.list == List::Main,
            _ => entry.list.is_of_dependencies() || entry.is_a_pin(),
        };
        if is_added && !entries.iter().any(|entry| entry.list.is_of_dependencies()) {
            new_entry = self.add_dependency(root, name, &version, &line)?;
        } else if has_source && !entries.iter().any(can_have_a_source) {
            new_entry = self.add_to_the_pins(root, name, &version, &line)?;
        } else if entries.is_empty() && change.from.is_some() && !change.is_forced {
            match self.project.tool {
                Some(ProjectTool::Uv) => append(
                    table(root, &["tool", "uv"])?,
                    "constraint-dependencies",
                    line.into(),
                )?,
                _ => drop(self.add_to_the_pins(root, name, &version, &line)?),
            }
        }
        self.write_source(documents, change, &movement, &entries, new_entry)
    }

    /// Leaves a line to the other platforms, and adds one with the pin for this platform.
    fn pin_here(&self, documents: &mut [DocumentMut], entry: &Entry, version: &str) {
        let document = &mut documents[entry.document];
        let Some(item) = document::item(document, &entry.path) else {
            return;
        };
        let line = item.as_str().unwrap_or_default().to_owned();
        let limited = |line: &str, marker: String| match line.rsplit_once(';') {
            Some((need, own)) => format!("{need}; ({}) and ({marker})", own.trim()),
            None => format!("{line} ; {marker}"),
        };
        replace(item, limited(&line, self.marker_elsewhere()).into());
        if let Some(list) = document::item(document, &entry.path[..entry.path.len() - 1])
            .and_then(Item::as_array_mut)
        {
            document::push(list, limited(&pinned(&line, version), self.marker()).into());
        }
    }

    /// Returns the way to the new entry, if it is in Poetry's own table.
    fn add_dependency(
        &self,
        document: &mut DocumentMut,
        name: &str,
        version: &str,
        line: &str,
    ) -> Result<Option<Vec<document::Step>>, String> {
        if self.project.tool == Some(ProjectTool::Poetry)
            && at(&self.documents[0].table, "project.dependencies").is_none()
        {
            set(
                table(document, &["tool", "poetry", "dependencies"])?,
                name,
                self.poetry_pin(version),
            );
            return Ok(Some(document::steps(&[
                "tool",
                "poetry",
                "dependencies",
                name,
            ])));
        }
        // The root of a workspace may be no project itself, and dynamic dependencies take no entry.
        let own = &self.documents[0].table;
        if own.contains_key("project")
            && !texts(at(own, "project.dynamic"))
                .iter()
                .any(|field| field == "dependencies")
        {
            append(table(document, &["project"])?, "dependencies", line.into())?;
        } else {
            append(table(document, &["dependency-groups"])?, "dev", line.into())?;
        }
        Ok(None)
    }

    /// Returns the way to the new entry, if it is in one of Poetry's tables.
    fn add_to_the_pins(
        &self,
        document: &mut DocumentMut,
        name: &str,
        version: &str,
        line: &str,
    ) -> Result<Option<Vec<document::Step>>, String> {
        if self.project.tool == Some(ProjectTool::Uv) {
            return append(table(document, &["dependency-groups"])?, PINS, line.into())
                .map(|()| None);
        }
        set(
            table(document, &["tool", "poetry", "group", PINS])?,
            "optional",
            true.into(),
        );
        set(
            table(document, &["tool", "poetry", "group", PINS, "dependencies"])?,
            name,
            self.poetry_pin(version),
        );
        Ok(Some(document::steps(&[
            "tool",
            "poetry",
            "group",
            PINS,
            "dependencies",
            name,
        ])))
    }

    fn poetry_pin(&self, version: &str) -> Value {
        InlineTable::from_iter([("version", version), ("markers", &self.marker())]).into()
    }
}

fn pin(documents: &mut [DocumentMut], entry: &Entry, version: &str) {
    let Some(item) = document::item(&mut documents[entry.document], &entry.path) else {
        return;
    };
    if let Some(table) = item.as_table_like_mut() {
        table.remove("url");
        set(item, "version", version.into());
    } else if entry.is_poetry_s {
        replace(item, version.into());
    } else {
        let line = item.as_str().unwrap_or_default();
        let new = pinned(line, version);
        // A pin that is right already keeps its quotes and spaces.
        if new.replace(' ', "") != line.replace(' ', "") {
            replace(item, new.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::requirement::{bounds, parse};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_pin_changes_the_bounds_alone(
            line in r"(Ops|my_ops\.x)( ?\[a(, b)?\])?(| ?>=1, ?<4| \(==3\)| @ https://a\.example/o\.whl )(; ?os_name == 'nt')?",
            version in "[1-9]\\.[0-9]",
        ) {
            let old = parse(&line).unwrap();
            let new = parse(&pinned(&line, &version)).unwrap();
            prop_assert_eq!((&new.name, &new.extras, &new.marker), (&old.name, &old.extras, &old.marker));
            prop_assert_eq!(bounds(&new).to_string(), format!("=={version}"));
        }
    }
}
