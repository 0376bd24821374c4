//! The facts of a text, packed for the address of the page. The text itself is not among them.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use super::Reading;
use super::attachment::Attached;
use super::facts::{Fact, Found};
use crate::error::{Error, Result};

/// Every later release must still read version 1: tests/snapshots/link-v1.txt holds it.
const VERSION: u32 = 1;
const MAX_LEN: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
struct Stored {
    /// A fact that names a row which the tables no longer have is passed over, so each is read by itself.
    machines: Vec<Vec<serde_json::Value>>,
    attached: Option<Attached>,
}

/// The last line of a script's own error may hold anything, and says nothing that a command needs.
fn is_private(found: &Found) -> bool {
    matches!(&found.fact, Fact::BuildFailure(failure) if failure.kind >= super::FailureKind::SourceError)
}

impl Reading {
    /// The version, a dot, and the facts as deflated JSON in base64.
    pub fn to_link(&self) -> String {
        let mut machines = Vec::new();
        for facts in &self.machines {
            let public = facts.iter().filter(|found| !is_private(found));
            machines.push(
                public
                    .filter_map(|found| serde_json::to_value(found).ok())
                    .collect(),
            );
        }
        let stored = Stored {
            machines,
            attached: self.attached.clone(),
        };
        let json = serde_json::to_vec(&stored).expect("facts are plain data");
        let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
        let packed = packer.write_all(&json).and_then(|()| packer.finish());
        format!(
            "{VERSION}.{}",
            BASE64.encode(packed.expect("writing to memory does not fail"))
        )
    }

    /// Reads what [`Self::to_link`] has written.
    pub fn of_link(link: &str) -> Result<Self> {
        let damaged = || {
            Error::new("this link is cut short or changed")
                .with_hint("paste the error message again")
        };
        let (version, packed) = link.split_once('.').ok_or_else(damaged)?;
        Error::if_newer(
            "this is a link",
            Some(version.parse().map_err(|_| damaged())?),
            VERSION,
        )?;
        let packed = BASE64.decode(packed).map_err(|_| damaged())?;
        let json = flate2::read::ZlibDecoder::new(packed.as_slice()).take(MAX_LEN);
        let stored: Stored =
            serde_json::from_reader(std::io::BufReader::new(json)).map_err(|_| damaged())?;
        let mut machines = Vec::new();
        for facts in stored.machines {
            machines.push(
                facts
                    .into_iter()
                    .filter_map(|fact| serde_json::from_value(fact).ok())
                    .collect(),
            );
        }
        Ok(Self {
            machines,
            attached: stored.attached,
        })
    }
}
