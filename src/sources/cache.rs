//! Results that are dear to get and safe to lose.

use std::path::PathBuf;

use etcetera::BaseStrategy;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use crate::{Options, files};

/// Raise it when the scanner or a stored shape changes: older entries are then never opened.
pub(crate) const VERSION: &str = "v2";
/// The shelves of earlier versions that may hold a secret.
const OUTDATED: [&str; 3] = ["v1/listings", "v1/requires", "v1/inventories"];

pub(crate) fn hex(digest: &[u8]) -> String {
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A short name for a folder or a marker that stands for `value`.
pub(crate) fn fingerprint(value: &impl Serialize) -> String {
    hex(&Sha256::digest(serde_json::to_vec(value).expect("keys are plain data"))[..6])
}

/// The length and SHA-256 of what `reader` yields, which also goes to `copy`.
pub(crate) fn digest(
    mut reader: impl std::io::Read,
    mut copy: impl std::io::Write,
) -> std::io::Result<(u64, [u8; 32])> {
    let mut digest = Sha256::new();
    let mut len = 0;
    let mut buffer = vec![0; 1 << 17];
    while let read @ 1.. = reader.read(&mut buffer)? {
        copy.write_all(&buffer[..read])?;
        digest.update(&buffer[..read]);
        len += read as u64;
    }
    Ok((len, digest.finalize().into()))
}

pub(crate) struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    pub fn new(options: &Options) -> Self {
        let chosen = options
            .cache_dir
            .clone()
            .or_else(|| files::variable("KERNELFIT_CACHE_DIR").map(PathBuf::from));
        let folder = chosen.or_else(|| {
            Some(
                etcetera::choose_base_strategy()
                    .ok()?
                    .cache_dir()
                    .join("kernelfit"),
            )
        });
        Self {
            folder: folder.map(|folder| folder.join(VERSION)),
        }
    }

    /// A folder for things too large to do without, such as toolchains. `name` carries its own version.
    pub fn room(&self, name: &str) -> crate::error::Result<PathBuf> {
        let root = self
            .folder
            .as_ref()
            .and_then(|folder| std::path::absolute(folder.parent()?).ok());
        root.map(|root| root.join(name)).ok_or_else(|| {
            crate::Error::new("there is no cache folder")
                .with_hint("name one with KERNELFIT_CACHE_DIR")
        })
    }

    fn path(&self, shelf: &str, key: &[u8]) -> Option<PathBuf> {
        Some(
            self.folder
                .as_ref()?
                .join(shelf)
                .join(format!("{}.json", hex(&Sha256::digest(key)))),
        )
    }

    /// A damaged entry is a missing one.
    pub fn get<T: DeserializeOwned>(&self, shelf: &str, key: &[u8]) -> Option<T> {
        serde_json::from_slice(&std::fs::read(self.path(shelf, key)?).ok()?).ok()
    }

    /// A cache that cannot be written costs time, not the answer.
    pub fn put(&self, shelf: &str, key: &[u8], value: &impl Serialize) {
        if let Some(folder) = self.folder.as_ref().filter(|folder| !folder.exists()) {
            for shelf in OUTDATED {
                let _ = std::fs::remove_dir_all(folder.with_file_name(shelf));
            }
        }
        if let (Some(path), Ok(bytes)) = (self.path(shelf, key), serde_json::to_vec(value)) {
            let _ = files::write_atomically(&path, &bytes);
        }
    }

    /// What to call a scratch file in an error, which is mostly that its disk is full.
    pub fn scratch_name(&self) -> String {
        let folder = self
            .folder
            .clone()
            .filter(|folder| folder.is_dir())
            .unwrap_or_else(std::env::temp_dir);
        format!("a temporary file in {}", folder.display())
    }

    /// A nameless file for a download. The system's temporary folder is often too small for a wheel.
    pub fn scratch_file(&self) -> std::io::Result<std::fs::File> {
        let in_cache = self.folder.as_ref().and_then(|folder| {
            std::fs::create_dir_all(folder)
                .and_then(|()| tempfile::tempfile_in(folder))
                .ok()
        });
        in_cache.map_or_else(tempfile::tempfile, Ok)
    }
}
