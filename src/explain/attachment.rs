//! `report`: a machine and an environment, packed so that they survive being pasted into a forum.

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use super::text::pattern;
use crate::check::scene::Scene;
use crate::error::{Error, Result};
use crate::rules::package::{Nature, Subject};
use crate::sources::env::Environment;
use crate::{JudgedGpu, Machine, Options};

/// Every later release must still read version 1: tests/snapshots/report-v1.txt holds it.
const START: &str = "kernelfit-report-v1";
const END: &str = "end-of-report";
const MAX_LEN: usize = 16 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct Attached {
    pub machine: Machine,
    pub scene: Scene,
}

/// Describes `machine` and the active environment as text that [`explain`](crate::explain()) reads without loss.
///
/// Home folders and the user's name are taken out of all paths.
pub fn report(machine: &Machine, options: &Options) -> Result<String> {
    let environment = Environment::active(options)?;
    let mut scene = environment.scene()?;
    scene.packages.retain(|package| {
        Subject::new(package, &[]).nature() != Nature::Ordinary || !package.unreadable.is_empty()
    });

    let mut lines: Vec<_> =
        machine.gpus.iter().map(|gpu| format!("GPU: {}", JudgedGpu::new((machine, gpu)))).collect();
    lines.extend(machine.driver.iter().map(|driver| format!("Driver Version: {driver}")));
    lines.extend(environment.python.map(|python| format!("Python version: {python}")));
    lines.extend(scene.packages.iter().map(|package| format!("Package: {}", package.title())));
    let json = serde_json::to_string(&Attached { machine: machine.clone(), scene })
        .expect("an inventory is plain data");
    let mut packer = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::best());
    let packed = packer
        .write_all(anonymous(&json).as_bytes())
        .and_then(|()| packer.finish())
        .expect("writing to memory does not fail");

    let mut text = anonymous(
        &lines
            .iter()
            .map(|line| line.replace(crate::words::acts_on_a_terminal, " ") + "\n")
            .collect::<String>(),
    ) + START
        + "\n";
    text.extend(
        BASE64
            .encode(packed)
            .as_bytes()
            .chunks(100)
            .map(|line| String::from_utf8_lossy(line).into_owned() + "\n"),
    );
    Ok(text + END + "\n")
}

fn anonymous(text: &str) -> String {
    let home = std::env::home_dir().map(|home| home.display().to_string()).filter(|home| home.len() > 1);
    let text = home
        .map_or(text.to_owned(), |home| text.replace(&home.replace('\\', "\\\\"), "~").replace(&home, "~"));
    let names = ["USER", "USERNAME", "LOGNAME"]
        .into_iter()
        .filter_map(crate::files::variable)
        .map(|name| regex::escape(&name));
    let text = names.fold(text, |text, name| {
        regex::Regex::new(&format!(r#"([/\\]){name}([/\\"])"#))
            .map_or(text.clone(), |found| found.replace_all(&text, "${1}user$2").into_owned())
    });
    pattern(r#"([/\\](?:home|Users)[/\\]+)[^/\\"]+"#).replace_all(&text, "${1}user").into_owned()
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
        self.collected.map(|text| unpack(text).ok_or_else(damaged)).transpose()
    }
}
