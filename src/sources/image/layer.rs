//! One pass over a layer: its GPU code is scanned, the few texts that describe packages are kept, and the
//! rest is named.

use std::cell::RefCell;
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::after;
use super::ends::Ends;
use crate::files;
use crate::model::known;
use crate::model::package::Unreadable;
use crate::sources::bundle::{self, Content, Visitor};
use crate::sources::cache::hex;
use crate::sources::file_tree::{FileLinks, Unlinked, read_links};
use crate::sources::limits::{Budget, Watched, each_in_tar, exceeded};
use crate::sources::loader;
use crate::sources::metadata;

pub(super) const MAX_ENTRIES: usize = 2_000_000;
const MAX_KEPT_TEXT_LEN: u64 = 512 << 20;
/// Up to this size a file is held in memory, where its scan can look back freely.
const MAX_HELD_LEN: u64 = 32 << 20;
/// Names with which a layer deletes what lies below it.
const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
/// Where Apptainer keeps the scripts that set an image's variables.
pub(super) const VARIABLES_FOLDER: &str = ".singularity.d/env";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Node<T> {
    Folder,
    Scanned {
        result: Result<T, Unreadable>,
        links: FileLinks,
        len: u64,
    },
    /// A small file that is kept whole.
    Kept(Arc<[u8]>),
    Link(String),
    /// A second name for a file of this layer or a lower one.
    Alias(String),
    Other,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Layer<T> {
    /// Of the unpacked bytes.
    pub digest: String,
    /// What it deletes below it: a path with all that it holds, or, ending in a slash, only what it holds.
    pub deleted: Vec<String>,
    pub nodes: Vec<(String, Node<T>)>,
}

/// A path from the image's root, without `.` and `..`.
pub(super) fn normalised(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    let mut parts = Vec::new();
    for part in path.split('/').filter(|part| !["", "."].contains(part)) {
        if part == ".." {
            parts.truncate(parts.len().saturating_sub(1))
        } else {
            parts.push(part)
        }
    }
    parts.join("/")
}

/// Whether reading an environment may ask for this file's text.
fn describes_a_package(path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    if folder.ends_with(".dist-info")
        || folder.ends_with(".egg-info")
        || folder.ends_with("EGG-INFO")
    {
        return metadata::INFO_FILES.contains(&name);
    }
    if folder.ends_with("conda-meta") {
        return name.ends_with(".json") || name == "history";
    }
    if folder.ends_with("-packages") {
        return name.ends_with(".pth")
            || name.ends_with(".egg-info")
            || name.contains("editable") && name.ends_with(".py");
    }
    name == "pyvenv.cfg"
        || folder == VARIABLES_FOLDER
        || path == loader::CACHE_FILE.trim_start_matches('/')
        || name.ends_with(".py") && metadata::is_version_file(path)
}

/// What the nodes of one layer take in memory.
#[derive(Default)]
pub(super) struct Held {
    entries: AtomicUsize,
    len: AtomicU64,
}

impl Held {
    /// Counts an entry before it is read. `target_len` is that of the path that a link holds.
    pub fn count(&self, path: &str, target_len: usize, len: u64) -> io::Result<()> {
        let text_len = if describes_a_package(path) {
            len.min(MAX_KEPT_TEXT_LEN + 1)
        } else {
            0
        };
        let own = (path.len() + target_len) as u64 + text_len;
        if self.entries.fetch_add(1, Relaxed) >= MAX_ENTRIES
            || self.len.fetch_add(own, Relaxed) + own > MAX_KEPT_TEXT_LEN
        {
            return Err(exceeded(format_args!(
                "more than {MAX_ENTRIES} files, or 512 MiB of names and metadata"
            )));
        }
        Ok(())
    }

    pub fn weigh<T>(&self, node: &Node<T>) {
        if let Node::Scanned {
            links: Ok(links), ..
        } = node
        {
            self.len.fetch_add(links.weight() as u64, Relaxed);
        }
    }
}

impl<T> Node<T> {
    /// What is kept of a regular file.
    pub fn of_file<'a>(
        path: &str,
        content: impl Read,
        len: u64,
        again: &dyn Fn() -> io::Result<Box<dyn Read + 'a>>,
        visitor: &Visitor<T>,
    ) -> io::Result<Self> {
        if describes_a_package(path) {
            return Ok(Self::Kept(files::read_limited(content)?.into()));
        }
        if path.ends_with(".py") && len < bundle::LARGE_SOURCE_LEN {
            // Of Python code, only the sign that it loads a library is ever asked for.
            let sign = loader::loading_sign(&files::read_limited(content)?);
            return Ok(sign.map_or(Self::Other, |sign| Self::Kept(sign.as_bytes().into())));
        }
        // Static libraries are never loaded, and a toolkit has gigabytes of them.
        if !bundle::worth_opening(path, Some(len)) || path.ends_with(".a") {
            return Ok(Self::Other);
        }
        scan(&format!("/{path}"), content, len, again, visitor)
    }
}

impl<T> Layer<T> {
    /// `again` opens the same content anew, for the rare file whose scan must look far back.
    pub fn read<'a>(
        content: impl Read,
        budget: &Budget,
        again: &dyn Fn() -> io::Result<Box<dyn Read + 'a>>,
        visitor: &Visitor<T>,
    ) -> io::Result<Self> {
        let mut deleted = Vec::new();
        let mut nodes = Vec::new();
        let held = Held::default();
        let mut digest = Sha256::new();
        let hashed = Watched(content, |bytes: &[u8]| {
            digest.update(bytes);
            Ok(())
        });
        // `umoci insert` ends a layer with its last file, and Docker accepts that. The digest shows one that is cut.
        let padded = hashed.chain(&[0; 1024][..]);
        each_in_tar(padded, budget, |mut entry| {
            let path = normalised(&entry.path_bytes());
            let kind = entry.header().entry_type();
            let len = entry.size();
            let start = entry.raw_file_position();
            let name = known::file_name(&path);
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            let folder = &path[..path.len() - name.len()];
            held.count(&path, target.len(), len)?;
            if let Some(gone) = name.strip_prefix(WHITEOUT) {
                deleted.push(format!(
                    "{folder}{}",
                    if name == OPAQUE { "" } else { gone }
                ));
                return Ok(());
            }
            let node = if kind.is_dir() {
                Node::Folder
            } else if kind.is_symlink() {
                Node::Link(String::from_utf8_lossy(&target).into_owned())
            } else if kind.is_hard_link() {
                Node::Alias(normalised(&target))
            } else if !kind.is_file() && !kind.is_gnu_sparse() {
                Node::Other
            } else {
                Node::of_file(
                    &path,
                    &mut entry,
                    len,
                    &|| after(again()?, start, len),
                    visitor,
                )?
            };
            held.weigh(&node);
            nodes.push((path, node));
            Ok(())
        })?;
        Ok(Self {
            digest: format!("sha256:{}", hex(&digest.finalize())),
            deleted,
            nodes,
        })
    }
}

fn scan<'a, T>(
    path: &str,
    mut entry: impl Read,
    len: u64,
    again: &dyn Fn() -> io::Result<Box<dyn Read + 'a>>,
    visitor: &Visitor<T>,
) -> io::Result<Node<T>> {
    let mut bytes = bundle::read_head(&mut entry)?;
    let (result, links) = match bundle::recognise(path, &bytes) {
        Ok(false) => return Ok(Node::Other),
        Ok(true) if len <= MAX_HELD_LEN => {
            entry.read_to_end(&mut bytes)?;
            let content = Content::Stream {
                open: &|| Ok(Box::new(bytes.as_slice())),
                len,
            };
            (visitor(path, content), read_links(&bytes.as_slice()))
        }
        Ok(true) => {
            let mut ends = Ends::new(&bytes, len);
            let mut rest = Watched(entry, |bytes: &[u8]| {
                ends.take(bytes);
                Ok(())
            });
            let result = {
                let live = RefCell::new(Some(
                    Box::new(bytes.as_slice().chain(&mut rest)) as Box<dyn Read>
                ));
                let open = || {
                    live.take()
                        .map_or_else(|| again().map(|reader| reader as Box<dyn Read>), Ok)
                };
                visitor(path, Content::Stream { open: &open, len })
            };
            io::copy(&mut rest, &mut io::sink())?;
            (result, read_links(&ends))
        }
        Err(error) => {
            let links = Err(Unlinked::Damaged(error.to_string()));
            (Err(error), links)
        }
    };
    Ok(Node::Scanned {
        result: result.map_err(|error| bundle::unreadable(path.to_owned(), &error)),
        links,
        len,
    })
}
