//! Asks the installer before the download whether its settings let it take the plan.
//!
//! It is given a dry run on empty wheels with the plan's names, versions and tags. So any setting that would refuse
//! the real ones, such as `no-binary` or an override, does so before gigabytes have been fetched.

use std::io::{self, Write};
use std::path::Path;

use rawzip::{CompressionMethod, ZipArchiveWriter};

use super::Tool;
use crate::apply::PackageChange;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::model::wheel_name::WheelName;

impl Tool {
    pub fn rehearse(&self, changes: &[PackageChange]) -> Result<()> {
        let (folder, _lock) = files::temporary_folder().about(std::env::temp_dir().display())?;
        let mut wheels = Vec::new();
        for change in changes {
            let Some(link) = &change.link else { continue };
            if self.requires_hashes
                && link.url.scheme() != "file"
                && link.sha256.is_none()
                && link.other_hashes.is_empty()
            {
                let message = format!(
                    "the installer is set to require hashes, and the index gives none for {}",
                    link.file_name()
                );
                return Err(Error::new(message));
            }
            let Some(name) = WheelName::parse(&link.file_name()) else {
                continue;
            };
            let path = folder.path().join(name.file_name());
            write_empty_wheel(&path, &name).about(path.display())?;
            wheels.push((change, path));
        }
        if !self.has_dry_run {
            return Ok(());
        }
        let outcome = self.install_with(&["--dry-run".to_owned()], &wheels, folder.path(), None);
        outcome
            .about("the installer would not take these packages")
            .map_err(|error| error.with_hint("nothing was downloaded or changed"))
    }
}

fn write_empty_wheel(path: &Path, name: &WheelName) -> io::Result<()> {
    let members = [
        (
            "METADATA",
            format!(
                "Metadata-Version: 2.1\nName: {}\nVersion: {}\n",
                name.name, name.version
            ),
        ),
        (
            "WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n".to_owned(),
        ),
        ("RECORD", String::new()),
    ];
    let mut archive = ZipArchiveWriter::new(std::fs::File::create(path)?);
    for (file, text) in members {
        let member = format!("{}.dist-info/{file}", name.stem());
        let (mut entry, config) = archive
            .new_file(&member)
            .compression_method(CompressionMethod::DEFLATE)
            .start()
            .map_err(io::Error::other)?;
        let mut writer = config.wrap(flate2::write::DeflateEncoder::new(
            &mut entry,
            flate2::Compression::fast(),
        ));
        writer.write_all(text.as_bytes())?;
        let (encoder, descriptor) = writer.finish().map_err(io::Error::other)?;
        encoder.finish()?;
        entry.finish(descriptor).map_err(io::Error::other)?;
    }
    archive.finish().map(drop).map_err(io::Error::other)
}
