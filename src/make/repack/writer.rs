//! The zip file and RECORD of a wheel. The same members give the same bytes, and no half wheel is ever left.

use std::io::{self, BufWriter, Read, Seek};
use std::path::Path;

use base64::Engine;
use rawzip::{CompressionMethod, DataDescriptorOutput, ZipArchiveWriter};
use tempfile::NamedTempFile;

use crate::files;
use crate::model::wheel_name::WheelName;
use crate::sources::cache::digest;
use crate::sources::zip::{Blob, Member};

/// Deflated content, ready for a zip file. Several can be made at once.
pub(crate) struct Packed {
    deflated: Box<dyn Read + Send>,
    len: u64,
    crc: u32,
    sha256: [u8; 32],
}

impl Packed {
    pub fn of_bytes(content: &[u8]) -> io::Result<Self> {
        Self::of(content, io::Cursor::new(Vec::new()))
    }

    pub fn of(
        content: impl Read,
        scratch: impl Read + io::Write + Seek + Send + 'static,
    ) -> io::Result<Self> {
        let mut content = flate2::CrcReader::new(content);
        let mut encoder =
            flate2::write::DeflateEncoder::new(scratch, flate2::Compression::default());
        let (len, sha256) = digest(&mut content, &mut encoder)?;
        let mut deflated = encoder.finish()?;
        deflated.rewind()?;
        Ok(Self {
            deflated: Box::new(deflated),
            len,
            crc: content.crc().sum(),
            sha256,
        })
    }
}

pub(super) struct Writer {
    archive: ZipArchiveWriter<BufWriter<NamedTempFile>>,

    info: String,
    record: String,
}

impl Writer {
    pub fn new(path: &Path, name: &WheelName) -> io::Result<Self> {
        let archive = ZipArchiveWriter::new(BufWriter::with_capacity(
            1 << 17,
            files::temporary_beside(path)?,
        ));
        Ok(Self {
            archive,
            info: format!("{}.dist-info", name.stem()),
            record: String::new(),
        })
    }

    pub fn add(&mut self, path: &str, permissions: u32, content: Packed) -> io::Result<()> {
        self.list(path, content.len, &content.sha256);
        let descriptor = DataDescriptorOutput::new(content.crc, content.len);
        self.store(path, permissions, content.deflated, descriptor)
    }

    pub fn add_info(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.add(
            &format!("{}/{name}", self.info),
            0o644,
            Packed::of_bytes(text.as_bytes())?,
        )
    }

    /// The member is hashed anew, because published RECORD files are sometimes wrong, and that also checks
    /// it.
    pub fn copy(&mut self, path: &str, member: &Member, blob: &dyn Blob) -> io::Result<()> {
        // uv cannot read an unpacked member whose length follows it, and the zip writer puts every length
        // there.
        if member.method != CompressionMethod::DEFLATE {
            return self.add(
                path,
                member.permissions,
                Packed::of(member.open(blob)?, tempfile::spooled_tempfile(1 << 20))?,
            );
        }
        let (len, sha256) = digest(member.open(blob)?, io::sink())?;
        self.list(path, len, &sha256);
        let descriptor = DataDescriptorOutput::new(member.crc, len);
        self.store(path, member.permissions, member.packed(blob)?, descriptor)
    }

    fn list(&mut self, path: &str, len: u64, sha256: &[u8]) {
        let path = if path.contains([',', '"', '\n', '\r']) {
            &format!("\"{}\"", path.replace('"', "\"\""))
        } else {
            path
        };
        let hash = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(sha256);
        self.record += &format!("{path},sha256={hash},{len}\n");
    }

    fn store(
        &mut self,
        path: &str,
        permissions: u32,
        mut stored: impl Read,
        descriptor: DataDescriptorOutput,
    ) -> io::Result<()> {
        const REGULAR_FILE: u32 = 0o100_000;
        if !files::stays_inside(path) {
            return Err(io::Error::other("its path leads out of the wheel"));
        }
        let mode = REGULAR_FILE
            | if permissions & 0o111 == 0 {
                0o644
            } else {
                0o755
            };
        let file = self
            .archive
            .new_file(path)
            .compression_method(CompressionMethod::DEFLATE)
            .unix_permissions(mode);
        let (mut entry, _) = file.start().map_err(io::Error::other)?;
        io::copy(&mut stored, &mut entry)?;
        entry.finish(descriptor).map(drop).map_err(io::Error::other)
    }

    pub fn finish(mut self, provenance: &serde_json::Value) -> io::Result<NamedTempFile> {
        self.add_info(super::RECORD_NAME, &format!("{provenance:#}\n"))?;
        self.add_info(
            "RECORD",
            &format!("{}{}/RECORD,,\n", self.record, self.info),
        )?;
        Ok(self
            .archive
            .finish()
            .map_err(io::Error::other)?
            .into_inner()?)
    }
}
