//! An image's stacked and scanned layers, as a [`FileTree`].

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use super::layer::{Node, normalised};
use super::tree::Tree;
use crate::error::Result;
use crate::model::inventory::Library;
use crate::model::package::{Damage, Package, Unreadable};
use crate::sources::bundle::{Scanned, is_named_like_code};
use crate::sources::file_tree::{Entry, FileLinks, FileTree, NOT_A_LIBRARY, NamedFiles, Unlinked};

pub(super) struct ImageFiles {
    pub tree: Tree<Scanned>,
    variables: Vec<(String, String)>,
    /// The files that some package has accounted for.
    claimed: Mutex<HashSet<String>>,
}

/// A path as the tree writes it, also where this machine joins paths with backslashes.
fn key(path: &Path) -> String {
    normalised(path.to_string_lossy().replace('\\', "/").as_bytes())
}

impl ImageFiles {
    pub fn new(tree: Tree<Scanned>, variables: Vec<(String, String)>) -> Self {
        Self {
            tree,
            variables,
            claimed: Mutex::default(),
        }
    }

    pub fn is_claimed(&self, path: &str) -> bool {
        self.claimed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .contains(path)
    }

    fn node(&self, path: &Path) -> Option<&Node<Scanned>> {
        self.tree.node(&self.tree.follow(&key(path))?)
    }
}

impl FileTree for ImageFiles {
    fn text(&self, path: &Path) -> Option<String> {
        Some(crate::decode::text(&self.bytes(path)?))
    }

    fn bytes(&self, path: &Path) -> Option<Vec<u8>> {
        match self.node(path)? {
            Node::Kept(bytes) => Some(bytes.to_vec()),
            _ => None,
        }
    }

    fn links(&self, path: &Path) -> FileLinks {
        match self.node(path) {
            Some(Node::Scanned { links, .. }) => links.clone(),
            _ => Err(Unlinked::Damaged(NOT_A_LIBRARY.into())),
        }
    }

    fn len(&self, path: &Path) -> Option<u64> {
        match self.node(path)? {
            Node::Scanned { len, .. } => Some(*len),
            _ => None,
        }
    }

    fn children(&self, folder: &Path) -> Vec<PathBuf> {
        let Some(real) = self.tree.follow(&key(folder)) else {
            return Vec::new();
        };
        self.tree
            .names_in(&real)
            .into_iter()
            .map(|name| folder.join(name))
            .collect()
    }

    fn is_dir(&self, path: &Path) -> bool {
        let Some(real) = self.tree.follow(&key(path)) else {
            return false;
        };
        matches!(self.tree.node(&real), Some(Node::Folder))
            || self.tree.under(&real).next().is_some()
    }

    fn is_file(&self, path: &Path) -> bool {
        self.node(path)
            .is_some_and(|node| !matches!(node, Node::Folder))
    }

    fn is_link(&self, path: &Path) -> bool {
        let Some(folder) = path.parent().and_then(|folder| self.real(folder)) else {
            return false;
        };
        matches!(
            self.tree
                .node(&key(&folder.join(path.file_name().unwrap_or_default()))),
            Some(Node::Link(_))
        )
    }

    fn real(&self, path: &Path) -> Option<PathBuf> {
        let real = self.tree.follow(&key(path))?;
        let is_there = self.tree.node(&real).is_some() || self.tree.under(&real).next().is_some();
        is_there.then(|| format!("/{real}").into())
    }

    /// Reproducible images give all files one time.
    fn modified(&self, _path: &Path) -> Option<SystemTime> {
        None
    }

    fn walk(&self, root: &Path, base: &Path, skip: &dyn Fn(&Entry) -> bool) -> Result<NamedFiles> {
        let mut files = Vec::new();
        let mut pending = vec![(root.to_owned(), 0)];
        while let Some((path, depth)) = pending.pop() {
            let is_dir = self.is_dir(&path) && (depth == 0 || !self.is_link(&path));
            if depth > 0
                && skip(&Entry {
                    path: &path,
                    is_dir,
                    depth,
                })
            {
                continue;
            }
            if !is_dir {
                files.push((key(path.strip_prefix(base).unwrap_or(&path)), path));
            } else if depth < crate::sources::folder::MAX_DEPTH {
                pending.extend(
                    self.children(&path)
                        .into_iter()
                        .rev()
                        .map(|child| (child, depth + 1)),
                );
            }
        }
        Ok(files)
    }

    fn inventory(&self, mut package: Package, files: NamedFiles) -> Result<Package> {
        for (name, path) in files {
            let real = self.tree.follow(&key(&path)).unwrap_or_default();
            match self.tree.node(&real) {
                Some(Node::Scanned {
                    result: Ok((native, library)),
                    ..
                }) => {
                    package.native |= native;
                    package
                        .libraries
                        .extend(library.clone().map(|library| Library {
                            path: name,
                            ..library
                        }));
                }
                Some(Node::Scanned {
                    result: Err(file), ..
                }) => package.unreadable.push(Unreadable {
                    path: name,
                    ..file.clone()
                }),
                None if is_named_like_code(&name) => {
                    let cause = "the image does not have it".to_owned();
                    package.unreadable.push(Unreadable {
                        path: name,
                        cause,
                        damage: Damage::Missing,
                    });
                }
                _ => continue,
            }
            self.claimed
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(real);
        }
        package.libraries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(package)
    }

    fn variable(&self, name: &str) -> Option<String> {
        let (_, value) = self.variables.iter().rfind(|(own, _)| own == name)?;
        Some(value.clone()).filter(|value| !value.trim().is_empty())
    }

    fn folders_in(&self, name: &str) -> Vec<PathBuf> {
        let value = self.variable(name).unwrap_or_default();
        value
            .split(':')
            .filter(|folder| folder.starts_with('/'))
            .map(PathBuf::from)
            .collect()
    }

    /// Who runs a container is not settled by its image.
    fn home(&self) -> Option<PathBuf> {
        None
    }
}
