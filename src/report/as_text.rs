//! Paths for JSON, which holds only Unicode. serde's own way fails on a name that is not UTF-8.

use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};

pub(crate) fn path<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    path.to_string_lossy().serialize(to)
}

pub(crate) fn optional_path<S: Serializer>(
    path: &Option<PathBuf>,
    to: S,
) -> Result<S::Ok, S::Error> {
    path.as_ref()
        .map(|path| path.to_string_lossy())
        .serialize(to)
}

pub(crate) fn paths<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(paths.iter().map(|path| path.to_string_lossy()))
}

pub(crate) fn optional_paths<S: Serializer>(
    list: &Option<Vec<PathBuf>>,
    to: S,
) -> Result<S::Ok, S::Error> {
    match list {
        Some(list) => paths(list, to),
        None => to.serialize_none(),
    }
}
