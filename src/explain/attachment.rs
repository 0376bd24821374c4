//! The end of the text of `report`: a machine and an installation, packed so that they survive being pasted
//! into a forum.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::Machine;
use crate::error::{Error, Result};
use crate::model::installation::Installation;

/// Every later release must still read version 1: tests/snapshots/report-v1.txt holds it.
const START: &str = "kernelfit-report-v1";
const END: &str = "end-of-report";
const MAX_LEN: usize = 16 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Attached {
    pub machine: Machine,
    #[serde(rename = "scene")]
    pub installation: Installation,
}

/// The lines that carry an [`Attached`], given as JSON.
pub(crate) fn pack(json: &str) -> String {
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    let packed = packer
        .write_all(json.as_bytes())
        .and_then(|()| packer.finish());
    let mut text = format!("{START}\n");
    for line in BASE64
        .encode(packed.expect("writing to memory does not fail"))
        .as_bytes()
        .chunks(100)
    {
        text += &String::from_utf8_lossy(line);
        text.push('\n');
    }
    text + END + "\n"
}

/// Collects the first report in a text, line by line.
#[derive(Default)]
pub(super) struct Reader {
    collected: Option<String>,
    is_done: bool,
    /// The highest that a marker has named.
    version: Option<u64>,
}

impl Reader {
    /// Whether the line belongs to the report.
    pub fn take(&mut self, line: &str) -> bool {
        let version = line
            .split_once(&START[..START.len() - 1])
            .and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        self.version = self.version.max(version);
        let rest = match (&self.collected, line.split_once(START)) {
            _ if self.is_done => return false,
            (None, Some((_, rest))) => rest,
            (Some(_), _) => line,
            (None, None) => return false,
        };
        let collected = self.collected.get_or_insert_default();
        self.is_done = rest.contains(END) || collected.len() > MAX_LEN;
        collected.extend(
            rest.split(END)
                .next()
                .unwrap_or(rest)
                .chars()
                .filter(|&c| c.is_ascii_alphanumeric() || c == '+' || c == '/'),
        );
        true
    }

    pub fn finish(self) -> Result<Option<Attached>> {
        Error::if_newer("the text holds a report", self.version, 1)?;
        let unpack = |text: String| {
            let packed = BASE64.decode(text).ok()?;
            serde_json::from_reader(std::io::BufReader::new(
                flate2::read::ZlibDecoder::new(packed.as_slice()).take(MAX_LEN as u64),
            ))
            .ok()
        };
        let damaged = || {
            Error::new("the kernelfit report in this text is cut short or changed")
                .with_hint(format!("paste all of it, from {START} to {END}"))
        };
        self.collected
            .map(|text| unpack(text).ok_or_else(damaged))
            .transpose()
    }
}
