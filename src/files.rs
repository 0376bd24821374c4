//! Reading small files, and finding files and programs.

mod write;

use std::io::{self, Read};
use std::path::Path;

use crate::decode;

pub(crate) use self::write::{
    edit, is_held, keep_as, lock, make_private, sweep, temporary_beside, temporary_folder,
    write_atomically,
};

/// Settings, metadata and snapshots are far smaller. The largest are conda's file lists, at about 20 MB.
pub(crate) const MAX_TEXT_LEN: u64 = 128 << 20;

pub(crate) fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_TEXT_LEN + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_TEXT_LEN {
        Err(io::Error::other(
            "past a size limit: more than 128 MiB of text",
        ))
    } else {
        Ok(bytes)
    }
}

/// Opens a regular file alone: a pipe would make it wait for ever, and a device may never end.
pub(crate) fn open(path: &Path) -> io::Result<std::fs::File> {
    if path.metadata()?.is_file() {
        std::fs::File::open(path)
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    Ok(decode::text(&read_limited(open(path)?)?))
}

/// For a file that the user named, which may be the pipe of a shell's `<(...)`.
pub(crate) fn read_named_text(path: &Path) -> io::Result<String> {
    Ok(decode::text(&read_limited(std::fs::File::open(path)?)?))
}

/// The error gives the line's number. The parser's own would quote the line, which may hold a password.
pub(crate) fn parse_toml<T: serde::de::DeserializeOwned>(text: &str) -> Result<T, String> {
    toml::from_str(text).map_err(|error| {
        let line = error.span().map_or(1, |span| {
            text.bytes()
                .take(span.start)
                .filter(|byte| *byte == b'\n')
                .count()
                + 1
        });
        format!("line {line}: {}", error.message())
    })
}

/// Whether a name from an archive or a state file stays inside the folder that it is joined to.
pub(crate) fn stays_inside(name: &str) -> bool {
    !name.is_empty()
        && Path::new(name)
            .components()
            .all(|part| matches!(part, std::path::Component::Normal(_)))
}

/// The path without `.` and `..`. No link is followed.
pub(crate) fn without_dots(path: &Path) -> std::path::PathBuf {
    let mut plain = std::path::PathBuf::new();
    for part in path.components() {
        if part != std::path::Component::ParentDir || !plain.pop() {
            plain.push(part);
        }
    }
    plain
}

/// The absolute path without links. Windows' own form of that is one that few programs take.
pub(crate) fn real_path(path: &Path) -> crate::error::Result<std::path::PathBuf> {
    let real = path.canonicalize().and_then(|real| {
        if cfg!(windows) {
            std::path::absolute(path)
        } else {
            Ok(real)
        }
    });
    crate::error::Context::about(real, path.display())
}

/// The entries of a folder in name order, or none if it cannot be read.
pub(crate) fn children(folder: &Path) -> Vec<std::path::PathBuf> {
    let mut paths: Vec<_> = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

pub(crate) fn name_of(path: &Path) -> std::borrow::Cow<'_, str> {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
}

/// An environment variable that is set and not empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

/// With this set, NVIDIA's driver and toolkits are found only where the other variables lead.
pub(crate) const IGNORE_SYSTEM_CUDA: &str = "KERNELFIT_IGNORE_SYSTEM_CUDA";

pub(crate) fn uses_system_cuda() -> bool {
    variable(IGNORE_SYSTEM_CUDA).is_none()
}

/// The folders in a variable such as `PATH`.
pub(crate) fn folders_in(name: &str) -> Vec<std::path::PathBuf> {
    let Some(value) = std::env::var_os(name) else {
        return Vec::new();
    };
    std::env::split_paths(&value)
        .filter(|folder| !folder.as_os_str().is_empty())
        .collect()
}

/// Every program of this name on `PATH`, in order.
#[allow(
    clippy::unnecessary_to_owned,
    reason = "the iterator outlives the name"
)]
pub fn programs(name: &str) -> impl Iterator<Item = std::path::PathBuf> + use<> {
    cfg_select! {
        target_family = "wasm" => std::iter::empty(),
        _ => which::which_all(name.to_owned()).into_iter().flatten(),
    }
}
