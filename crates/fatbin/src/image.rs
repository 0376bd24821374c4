//! One entry of a fatbin.

use std::fmt;

use crate::source::{field, read_vec};
use crate::{Arch, Error, ReadAt, Result, Suffix, corrupt, cubin, ptx};

pub(crate) const HEADER_LEN: u64 = 64;
/// The largest real images are below 200 MB.
pub(crate) const MAX_IMAGE_LEN: u64 = 1 << 30;

const MAX_LZ4_RATIO: u64 = 255;
pub(crate) const FLAG_LZ4: u64 = 0x2000;
pub(crate) const FLAG_ZSTD: u64 = 0x8000;
pub(crate) const FLAG_SPECIFIC: u64 = 0x10_0000;
pub(crate) const FLAG_FAMILY: u64 = 0x20_0000;

/// What an image holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum ImageKind {
    /// Machine code.
    Cubin,
    /// Assembly text that the driver compiles.
    Ptx,
    /// Input for link-time optimisation, which the driver does not load.
    Lto,
    /// An entry of another kind, by its number.
    Other(u16),
}

/// How an image is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// As it is.
    None,
    /// One LZ4 block.
    Lz4,
    /// One zstd frame.
    Zstd,
    /// Packed in a way that this crate cannot unpack.
    Unknown,
}

/// Code for one architecture. It displays as nvcc names it: `sm_86`, `compute_90a`, `lto_80`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Image {
    /// What it holds.
    pub kind: ImageKind,
    /// What it was compiled for.
    pub arch: Arch,
    /// The major and minor PTX ISA version, for PTX.
    pub ptx_version: Option<(u16, u16)>,
    /// How it is stored.
    pub compression: Compression,
    /// Where its entry lies in the file: its header, its stored bytes and their padding.
    pub entry: std::ops::Range<u64>,
    /// Where its stored bytes start in the file.
    pub offset: u64,
    /// The number of stored bytes.
    pub stored_len: u64,
    /// The number of bytes once unpacked.
    pub len: u64,
}

impl Image {
    /// Reads the entry at `offset`, and returns it with the offset of the next one.
    pub(crate) fn parse(source: &dyn ReadAt, offset: u64, end: u64) -> Result<(Self, u64)> {
        if end - offset < HEADER_LEN {
            return corrupt(format!("the image header at byte {offset} is cut short"));
        }
        let mut header = [0; HEADER_LEN as usize];
        source.read_exact_at(&mut header, offset)?;
        let u16_at = |at| u16::from_le_bytes(field(&header, at));
        let u32_at = |at| u64::from(u32::from_le_bytes(field(&header, at)));
        let u64_at = |at| u64::from_le_bytes(field(&header, at));
        let header_len = u32_at(4);
        let padded_len = u64_at(8);
        let packed_len = u32_at(16);
        let flags = u64_at(40);

        let next = (offset + header_len).saturating_add(padded_len);
        if header_len < HEADER_LEN || next > end || packed_len > padded_len || u32_at(28) > 9999 {
            return corrupt(format!(
                "the image header at byte {offset} does not fit its fatbin"
            ));
        }
        let kind = match u16_at(0) {
            1 => ImageKind::Ptx,
            2 => ImageKind::Cubin,
            8 => ImageKind::Lto,
            other => ImageKind::Other(other),
        };
        let compression = match flags {
            // LTO IR is scrambled as well as packed.
            _ if kind == ImageKind::Lto && packed_len != 0 => Compression::Unknown,
            _ if flags & FLAG_ZSTD != 0 => Compression::Zstd,
            _ if flags & FLAG_LZ4 != 0 => Compression::Lz4,
            _ if packed_len != 0 => Compression::Unknown,
            _ => Compression::None,
        };
        let suffix = match flags {
            _ if flags & FLAG_SPECIFIC != 0 => Suffix::Specific,
            _ if flags & FLAG_FAMILY != 0 => Suffix::Family,
            _ => Suffix::None,
        };
        let plain = compression == Compression::None;
        let image = Self {
            kind,
            arch: Arch::new(u32_at(28) as u16, suffix),
            ptx_version: (kind == ImageKind::Ptx).then(|| (u16_at(26), u16_at(24))),
            compression,
            entry: offset..next,
            offset: offset + header_len,
            stored_len: if plain { padded_len } else { packed_len },
            len: if plain { padded_len } else { u64_at(56) },
        };
        if compression == Compression::Lz4 && image.len / MAX_LZ4_RATIO > image.stored_len {
            return corrupt(format!(
                "the image at byte {offset} claims more bytes than its packing can hold"
            ));
        }
        Ok((image, next))
    }

    /// An image that fills a file of its own.
    pub(crate) fn bare(
        kind: ImageKind,
        arch: Arch,
        ptx_version: Option<(u16, u16)>,
        len: u64,
    ) -> Self {
        Self {
            kind,
            arch,
            ptx_version,
            compression: Compression::None,
            entry: 0..len,
            offset: 0,
            stored_len: len,
            len,
        }
    }

    /// Whether [`Self::kernel_names`] can look inside.
    pub fn is_readable(&self) -> bool {
        matches!(self.kind, ImageKind::Cubin | ImageKind::Ptx)
            && self.compression != Compression::Unknown
    }

    /// Reads the image from the file that it was found in, unpacked where the packing is known.
    pub fn read(&self, source: &dyn ReadAt) -> Result<Vec<u8>> {
        if self.len.max(self.stored_len) > MAX_IMAGE_LEN {
            return Err(Error::TooLarge(format!(
                "the image at byte {} claims more than 1 GiB",
                self.offset
            )));
        }
        let stored = read_vec(source, self.offset, self.stored_len)?;
        let len = self.len as usize;
        let unpacked = match self.compression {
            Compression::None | Compression::Unknown => Some(stored),
            Compression::Zstd => {
                // A claim too large for this machine is an error like any other.
                let mut bytes = Vec::new();
                bytes
                    .try_reserve_exact(len)
                    .map_err(std::io::Error::other)?;
                let unpacked =
                    zstd::bulk::Decompressor::new()?.decompress_to_buffer(&stored, &mut bytes);
                unpacked.ok().map(|_| bytes)
            }
            Compression::Lz4 => {
                let mut bytes = vec![0; len];
                lz4_flex::block::decompress_into(&stored, &mut bytes)
                    .ok()
                    .map(|_| bytes)
            }
        };
        let Some(mut bytes) = unpacked else {
            return corrupt(format!(
                "the {self} image at byte {} does not unpack",
                self.offset
            ));
        };
        if self.kind == ImageKind::Ptx {
            bytes.truncate(memchr::memchr(0, &bytes).unwrap_or(bytes.len()));
        }
        Ok(bytes)
    }

    /// The mangled names of the kernels in `bytes`, which [`Self::read`] returned.
    pub fn kernel_names(&self, bytes: &[u8]) -> Result<Vec<String>> {
        match self.kind {
            _ if !self.is_readable() => Ok(Vec::new()),
            ImageKind::Cubin => cubin::kernel_names(bytes),
            _ => Ok(ptx::kernel_names(bytes)),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            ImageKind::Cubin => write!(f, "sm_{}", self.arch),
            ImageKind::Ptx => write!(f, "compute_{}", self.arch),
            ImageKind::Lto => write!(f, "lto_{}", self.arch),
            ImageKind::Other(kind) => write!(f, "kind{kind}_{}", self.arch),
        }
    }
}
