//! nvidia-smi, for when NVML cannot be loaded.

use std::path::PathBuf;
use std::process::Command;

use super::{Attempt, Card, Reading, command};
use crate::files;

const ELSEWHERE: [&str; 2] = [
    "/usr/lib/wsl/lib/nvidia-smi",
    r"C:\Program Files\NVIDIA Corporation\NVSMI\nvidia-smi.exe",
];
/// One unknown field fails the whole query, and `compute_cap` came after driver 470.
const QUERIES: [&str; 3] = [
    "name,uuid,driver_version,compute_cap",
    "name,uuid,driver_version,pci.device_id",
    "name,driver_version",
];

pub(super) fn read() -> Attempt {
    let mut programs = files::programs("nvidia-smi").chain(
        ELSEWHERE
            .map(PathBuf::from)
            .into_iter()
            .filter(|_| files::uses_system_cuda()),
    );
    let Some(program) = programs.find(|path| path.is_file()) else {
        return Ok(None);
    };
    let mut complaint = String::new();
    for fields in QUERIES {
        let mut query = Command::new(&program);
        query.args([&format!("--query-gpu={fields}"), "--format=csv,noheader"]);
        let output = command::run(&mut query).map_err(|error| format!("nvidia-smi: {error}"))?;
        // It still lists the other GPUs when one has failed.
        let reading = parse(&output.text, fields);
        if !reading.cards.is_empty() {
            return Ok(Some(reading));
        }
        complaint = output
            .text
            .lines()
            .map(str::trim)
            .find(|line| !line.is_empty())
            .unwrap_or_default()
            .to_owned();
    }
    Err(format!(
        "nvidia-smi says \"{}\"",
        complaint
            .split(". ")
            .next()
            .unwrap_or_default()
            .trim_end_matches('.')
    ))
}

fn parse(text: &str, fields: &str) -> Reading {
    let fields: Vec<_> = fields.split(',').collect();
    let mut reading = Reading::default();
    for line in text.lines() {
        // Only the name, which comes first, may hold a comma.
        let mut cells: Vec<_> = line.rsplitn(fields.len(), ',').map(str::trim).collect();
        cells.reverse();
        let cell = |name| {
            fields
                .iter()
                .position(|field| *field == name)
                .and_then(|index| cells.get(index).copied())
        };
        let driver = cell("driver_version").and_then(|version| version.parse().ok());
        if cells.len() != fields.len()
            || driver.is_none() && !cell("driver_version").is_some_and(|cell| cell.contains("N/A"))
        {
            continue;
        }
        // 0x128B10DE is device 128b of vendor 10de.
        let device_id = cell("pci.device_id")
            .and_then(|id| u16::from_str_radix(id.strip_prefix("0x")?.get(..4)?, 16).ok());
        let cc = cell("compute_cap").and_then(|cc| cc.parse().ok());
        reading.cards.push(Card::new(
            cells[0],
            cc,
            device_id,
            cell("uuid").unwrap_or_default(),
        ));
        reading.driver = reading.driver.or(driver);
    }
    reading
}
