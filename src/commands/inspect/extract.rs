//! Writes images to files.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use kernelfit_fatbin::{Binary, Image, ImageKind, ReadAt};

use crate::error::{Context, Result};
use crate::files;
use crate::model::known::file_name;

pub(super) struct Writer {
    folder: PathBuf,
    /// How often each name was handed out: two libraries may have the same one.
    taken: Mutex<HashMap<String, usize>>,
}

impl Writer {
    pub fn new(folder: &Path) -> Result<Self> {
        std::fs::create_dir_all(folder).about(folder.display())?;
        Ok(Self {
            folder: folder.to_owned(),
            taken: Mutex::default(),
        })
    }

    fn unique(&self, name: String) -> String {
        let mut taken = self
            .taken
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        let count = taken
            .entry(name.clone())
            .and_modify(|count| *count += 1)
            .or_insert(1);
        if *count == 1 {
            name
        } else {
            format!("{name}~{count}")
        }
    }

    /// Files are named `LIBRARY.FATBIN.IMAGE.cubin`. No name from an archive can lead out of the folder.
    pub fn write(
        &self,
        path: &str,
        binary: &Binary,
        source: &dyn ReadAt,
        wanted: &dyn Fn(&Image) -> bool,
    ) -> Result<Vec<PathBuf>, kernelfit_fatbin::Error> {
        let safe = |c: char| {
            if c.is_ascii_alphanumeric() || "._-".contains(c) {
                c
            } else {
                '_'
            }
        };
        let library = self.unique(
            file_name(path)
                .trim_start_matches('.')
                .chars()
                .take(120)
                .map(safe)
                .collect(),
        );
        let mut written = Vec::new();
        for (number, fatbin) in (1..).zip(&binary.fatbins) {
            for image in fatbin.images.iter().filter(|image| wanted(image)) {
                let suffix = match image.kind {
                    ImageKind::Cubin => "cubin",
                    ImageKind::Ptx => "ptx",
                    ImageKind::Lto => "ltoir",
                    _ => "bin",
                };
                let target = self.folder.join(format!(
                    "{}.{suffix}",
                    self.unique(format!("{library}.{number}.{image}"))
                ));
                // NVIDIA's tools alone can unpack the other kinds, so those are written as they are stored.
                let bytes = image.read(source)?;
                files::write_atomically(&target, &bytes)
                    .map_err(|error| io::Error::other(format!("{}: {error}", target.display())))?;
                written.push(target);
            }
        }
        Ok(written)
    }
}
