//! Journals of format 1. They have no stamps, and hold the texts of the project's files themselves.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Deserialize;

use super::{Record, SCHEMA, State, Texts};
use crate::apply::PackageChange;

#[derive(Deserialize)]
struct Stored {
    state: State,
    changes: Vec<PackageChange>,
    saved: Vec<PathBuf>,
    /// What the wheels bring that was not there.
    incoming: Vec<PathBuf>,
    entries: BTreeSet<PathBuf>,
    edits: Vec<StoredEdit>,
}

#[derive(Deserialize)]
struct StoredEdit {
    path: PathBuf,
    before: String,
    after: Option<String>,
}

pub(super) fn read(document: serde_json::Value) -> serde_json::Result<(Record, Vec<Texts>)> {
    let stored: Stored = serde_json::from_value(document)?;
    let record = Record {
        schema: SCHEMA,
        state: stored.state,
        is_installed: stored.state == State::Applied,
        has_written_the_project: true,
        root: None,
        changes: stored.changes,
        brought: stored
            .incoming
            .into_iter()
            .map(|path| (path, None))
            .collect(),
        saved: stored.saved,
        spares: Default::default(),
        entries: stored.entries,
        project: stored.edits.iter().map(|edit| edit.path.clone()).collect(),
        retouches: Vec::new(),
    };
    let texts = stored.edits.into_iter().map(|edit| Texts {
        before: edit.before,
        after: edit.after,
    });
    Ok((record, texts.collect()))
}
