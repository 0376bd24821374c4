//! Machine snapshots: what `gpus --save` writes and `--machine` reads.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::{Machine, files};

/// Every later release must still read this one: tests/snapshots/machine-v1.json holds it.
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub(crate) struct Snapshot {
    /// The version of this document's format.
    schema: u32,
    #[serde(flatten)]
    machine: Machine,
}

impl Machine {
    /// The snapshot as a JSON document.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&Snapshot {
            schema: VERSION,
            machine: self.clone(),
        })
        .expect("a machine is plain data")
            + "\n"
    }

    /// Writes a snapshot. An existing file is replaced whole or not at all.
    pub fn save(&self, path: &Path) -> Result<()> {
        files::write_atomically(path, self.to_json().as_bytes()).about(path.display())
    }

    /// Reads a snapshot.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&files::read_named_text(path).about(path.display())?, path)
    }

    pub(crate) fn parse(text: &str, path: &Path) -> Result<Self> {
        let not_one = |cause: String| {
            Error::new(format!(
                "{}: not a machine snapshot: {cause}",
                path.display()
            ))
            .with_hint("make one with: kernelfit gpus --save FILE")
        };

        let document: serde_json::Value =
            serde_json::from_str(text).map_err(|error| not_one(error.to_string()))?;
        Error::if_newer(
            format_args!("{}: a snapshot", path.display()),
            document["schema"].as_u64(),
            VERSION,
        )?;
        if !document["gpus"].is_array() || !document["verdict"].is_null() {
            return Err(not_one("it lists no machine's GPUs".into()));
        }
        // Other fields may be a later release's. One that only looks like ours was meant, and must not go
        // unheard.
        let ours = serde_json::json!(Self::default());
        let is_misspelt = |key: &&String| {
            ours.get(key).is_none()
                && ours
                    .get(key.to_ascii_lowercase().replace('-', "_"))
                    .is_some()
        };
        if let Some(key) = document
            .as_object()
            .and_then(|fields| fields.keys().find(is_misspelt))
        {
            return Err(not_one(format!("the field {key} is misspelt")));
        }
        Ok(Snapshot::deserialize(document)
            .map_err(|error| not_one(error.to_string()))?
            .machine)
    }
}
