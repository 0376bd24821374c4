//! The files that a container would see, once its layers are stacked.

use std::collections::{BTreeMap, BTreeSet};

use super::layer::{Layer, Node, normalised};
use crate::model::package::Unreadable;

/// Linux gives up on a path after as many links.
const MAX_LINKS: usize = 40;

pub(super) struct Tree<T>(BTreeMap<String, Node<T>>);

impl<T> Default for Tree<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Clone> Tree<T> {
    pub fn add(&mut self, layer: &Layer<T>) {
        // Whiteouts act on lower layers only, wherever they stand in their own.
        for path in &layer.deleted {
            self.0.remove(path);
            self.empty(path.trim_end_matches('/'));
        }
        for (path, node) in &layer.nodes {
            let node = match node {
                Node::Alias(target) => self.0.get(target).cloned().unwrap_or(Node::Other),
                node => node.clone(),
            };
            if !matches!(node, Node::Folder) {
                self.empty(path);
            }
            self.0.insert(path.clone(), node);
        }
    }

    fn empty(&mut self, folder: &str) {
        let held: Vec<_> = self.under(folder).map(|(path, _)| path.clone()).collect();
        for path in held {
            self.0.remove(&path);
        }
    }
}

impl<T> Tree<T> {
    /// Everything below a folder, which is "" for the root.
    pub fn under<'a>(
        &'a self,
        folder: &str,
    ) -> impl Iterator<Item = (&'a String, &'a Node<T>)> + use<'a, T> {
        let prefix = if folder.is_empty() {
            String::new()
        } else {
            format!("{folder}/")
        };
        self.0
            .range(prefix.clone()..)
            .take_while(move |(path, _)| path.starts_with(&prefix))
    }

    pub fn scanned(&self) -> impl Iterator<Item = (&String, &Result<T, Unreadable>)> {
        self.0.iter().filter_map(|(path, node)| {
            if let Node::Scanned { result, .. } = node {
                Some((path, result))
            } else {
                None
            }
        })
    }

    /// What lies at exactly this path. A folder that only its contents imply is not there.
    pub fn node(&self, path: &str) -> Option<&Node<T>> {
        self.0.get(path)
    }

    /// The names directly in a folder.
    pub fn names_in(&self, folder: &str) -> BTreeSet<&str> {
        let start = if folder.is_empty() {
            0
        } else {
            folder.len() + 1
        };
        self.under(folder)
            .filter_map(|(path, _)| path[start..].split('/').next())
            .filter(|name| !name.is_empty())
            .collect()
    }

    /// Where a path leads through links, whether or not something is there.
    pub fn follow(&self, path: &str) -> Option<String> {
        let mut path = normalised(path.as_bytes());
        for _ in 0..MAX_LINKS {
            let mut ends = path
                .match_indices('/')
                .map(|(at, _)| at)
                .chain([path.len()]);
            let link = ends.find_map(|end| match self.0.get(&path[..end])? {
                Node::Link(target) => Some((end, target)),
                _ => None,
            });
            let Some((end, target)) = link else {
                return Some(path);
            };
            let base = if target.starts_with('/') {
                ""
            } else {
                &path[..end]
            };
            path = normalised(format!("{base}/../{target}{}", &path[end..]).as_bytes());
        }
        None
    }
}
