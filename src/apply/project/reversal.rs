//! What an undo does to the project's files.
//!
//! A file that is as the fix left it gets its old text. From a pyproject.toml that has changed since, the fix's edits
//! alone are taken out. A lock file that has changed since gets the fix's packages at their old versions, and is then
//! locked again by its tool, in a copy.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};

use super::locking::Locking;
use super::{Edit, document, entries, merge, read};
use crate::apply::PackageChange;
use crate::error::{Context, Error, Result};
use crate::model::installation::ProjectTool;
use crate::model::wheel_tags::Want;
use crate::project::lock::Lock;
use crate::sources::env::Environment;
use crate::{Options, files};

const BLOCK: &str = "[[package]]";

pub(in crate::apply) struct Reversal {
    /// The edits whose result is known.
    pub known: Vec<Edit>,
    /// A lock file that its tool has to lock again, starting from this edit's new text.
    to_lock: Option<(ProjectTool, Edit)>,
}

fn changed(path: &Path, detail: &str) -> Error {
    Error::new(format!(
        "{} has changed since the fix{detail}, and an undo would lose that",
        path.display()
    ))
    .with_hint("put that back as the fix left it, and undo again")
}

/// The versions of each package, on any platform. The project's own packages are left out.
fn versions(text: &str, path: &Path) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let mut all: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for package in Lock::parse(text)
        .about(path.display())?
        .packages
        .iter()
        .filter(|package| package.folder().is_none())
    {
        all.entry(package.name.clone())
            .or_default()
            .extend(package.version.as_ref().map(ToString::to_string));
    }
    Ok(all)
}

impl Reversal {
    /// Each file comes with its text before the fix and after it. Format 1 has no text after it for a lock file.
    pub fn of(
        files: Vec<(PathBuf, String, Option<String>)>,
        changes: &[PackageChange],
    ) -> Result<Self> {
        let mut reversal = Self {
            known: Vec::new(),
            to_lock: None,
        };
        for (path, before, after) in files {
            let current = read(&path)?;
            let tool = [ProjectTool::Uv, ProjectTool::Poetry]
                .into_iter()
                .find(|tool| path.ends_with(tool.lock_name()));
            let mut edit = Edit {
                path,
                before: current,
                after: before,
            };
            let is_untouched = edit.before == edit.after || after.as_ref() == Some(&edit.before);
            match tool {
                _ if is_untouched => {}
                None => {
                    let merged = merge::taken_back(
                        &edit.before,
                        after.as_deref().unwrap_or_default(),
                        &edit.after,
                    );
                    edit.after =
                        merged.map_err(|key| changed(&edit.path, &format!(", at {key}")))?;
                }
                Some(tool) => {
                    if let Some(text) = with_old_versions(&edit, after.as_deref(), changes)? {
                        reversal.to_lock = Some((
                            tool,
                            Edit {
                                after: text,
                                ..edit
                            },
                        ));
                        continue;
                    }
                }
            }
            if edit.before != edit.after {
                reversal.known.push(edit);
            }
        }
        Ok(reversal)
    }

    pub fn paths(&self) -> Vec<&PathBuf> {
        self.known
            .iter()
            .chain(self.to_lock.iter().map(|(_, edit)| edit))
            .map(|edit| &edit.path)
            .collect()
    }

    pub fn note(&self) -> Option<String> {
        let (tool, edit) = self.to_lock.as_ref()?;
        Some(format!(
            "{} has changed since the fix. {} locks it again, with those changes kept.",
            edit.path.display(),
            tool.program()
        ))
    }

    /// The project's direct dependencies after the undo.
    pub fn direct_names(&self) -> HashSet<String> {
        let want = Want::new(&Options::default(), &[], None);
        let mut names = HashSet::new();
        for edit in self
            .known
            .iter()
            .filter(|edit| edit.path.ends_with("pyproject.toml"))
        {
            let table = files::parse_toml(&edit.after).unwrap_or_default();
            let entries = entries::of(&table, 0, None, &want).into_iter();
            names.extend(
                entries
                    .filter(|entry| entry.list.is_of_dependencies())
                    .map(|entry| entry.name),
            );
        }
        names
    }

    /// All the edits. It starts the project's tool if the lock file needs that.
    pub fn edits(
        &self,
        environment: &Environment,
        options: &Options,
        held: &File,
    ) -> Result<Vec<Edit>> {
        let mut edits = self.known.clone();
        let Some((tool, edit)) = &self.to_lock else {
            return Ok(edits);
        };
        let path = &edit.path;
        let refuse = |reason: &str| {
            Error::new(format!(
                "{} has changed since the fix, and the fix cannot be taken out of it: {reason}",
                path.display()
            ))
            .with_hint("nothing was changed; put that file back as the fix left it, and undo again")
        };
        let old = Lock::parse(&edit.after).about(path.display())?;
        let preferences = if *tool == ProjectTool::Uv {
            without_edges(&edit.after).about(path.display())?
        } else {
            edit.after.clone()
        };
        let mut texts = vec![(path.clone(), preferences.as_str())];
        texts.extend(
            self.known
                .iter()
                .map(|own| (own.path.clone(), own.after.as_str())),
        );
        let folder = path.parent().unwrap_or(path);
        let locking = Locking {
            tool: *tool,
            folder,
            texts,
            old: &old,
            logins: Vec::new(),
        };
        let text = locking
            .run(environment, options, Some(held))?
            .map_err(|reason| refuse(&reason))?;
        let wanted = versions(&edit.after, path)?;
        for (name, found) in versions(&text, path)? {
            if wanted
                .get(&name)
                .is_some_and(|wanted| !found.is_subset(wanted))
            {
                return Err(refuse(&format!("{} would move {name}", tool.program())));
            }
        }
        let indexes = |lock: &Lock| {
            lock.packages
                .iter()
                .filter_map(|package| package.index(folder))
                .collect::<BTreeSet<_>>()
        };
        if !indexes(&Lock::parse(&text).about(path.display())?).is_subset(&indexes(&old)) {
            return Err(refuse(&format!(
                "{} would take packages from another index",
                tool.program()
            )));
        }
        edits.push(Edit {
            after: text,
            ..edit.clone()
        });
        Ok(edits)
    }
}

/// The current lock with the blocks of the fix's packages taken from the old one. `None` if it differs from the old
/// one in nothing else, so that the old one will do.
///
/// `edit` goes from the current text to the old one. `left` is the text that the fix has left.
fn with_old_versions(
    edit: &Edit,
    left: Option<&str>,
    changes: &[PackageChange],
) -> Result<Option<String>> {
    let path = &edit.path;
    let current = versions(&edit.before, path)?;
    let old = versions(&edit.after, path)?;
    let mut moved: BTreeSet<String> = BTreeSet::new();
    if let Some(left) = left {
        let left = versions(left, path)?;
        for name in old.keys().filter(|name| old.get(*name) != left.get(*name)) {
            if ![old.get(name), left.get(name), None].contains(&current.get(name)) {
                return Err(changed(path, &format!(", at {name}")));
            }
            moved.insert(name.clone());
        }
    } else {
        moved.extend(changes.iter().map(|change| change.name.clone()));
        if old
            .keys()
            .chain(current.keys())
            .all(|name| moved.contains(name) || old.get(name) == current.get(name))
        {
            return Ok(None);
        }
        moved.retain(|name| old.contains_key(name));
    }

    let is_moved = |block: &str| {
        let own = Lock::parse(&format!("{BLOCK}{block}")).ok();
        own.is_some_and(|own| {
            own.packages
                .iter()
                .any(|package| moved.contains(&package.name))
        })
    };
    let (start, blocks, end) = parts(&edit.before);
    let (_, old_blocks, _) = parts(&edit.after);
    let mut text = start.to_owned();
    for block in blocks
        .into_iter()
        .filter(|block| !is_moved(block))
        .chain(old_blocks.into_iter().filter(|block| is_moved(block)))
    {
        text += &format!("{BLOCK}{block}\n");
    }
    Ok(Some(text + end))
}

/// A uv.lock that says only which versions to prefer. Its packages no longer refer to each other, since the versions
/// that they name may be gone, and so uv has to resolve again.
fn without_edges(text: &str) -> Result<String, String> {
    let mut lock = document::parse(text)?;
    let packages = lock
        .get_mut("package")
        .and_then(toml_edit::Item::as_array_of_tables_mut);
    for package in packages.into_iter().flat_map(|all| all.iter_mut()) {
        for key in [
            "dependencies",
            "optional-dependencies",
            "dev-dependencies",
            "metadata",
        ] {
            package.remove(key);
        }
    }
    Ok(lock.to_string())
}

/// What comes before a lock's packages, the text of each, and Poetry's closing table.
fn parts(text: &str) -> (&str, Vec<&str>, &str) {
    let end = ["\n[extras]", "\n[metadata]"]
        .iter()
        .filter_map(|table| text.find(table))
        .min();
    let (body, end) = text.split_at(end.unwrap_or(text.len()));
    let mut blocks = body.split(BLOCK);
    (blocks.next().unwrap_or_default(), blocks.collect(), end)
}
