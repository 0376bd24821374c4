//! Makes fatbin entries, and writes a file again with other entries in its fatbins.
//!
//! An entry is an image with its header, as [`Image::entry`] delimits it. New ones are always packed with LZ4,
//! which every CUDA runtime and driver reads.

mod elf;
mod host;
mod kepler;
mod pe;

use lz4::block::CompressionMode;

pub use self::host::{Entry, Host, Room};
use crate::image::{FLAG_FAMILY, FLAG_LZ4, FLAG_SPECIFIC, FLAG_ZSTD, HEADER_LEN};
use crate::source::{field, read_vec};
use crate::{Arch, Compression, Error, Image, ImageKind, ReadAt, Result, Suffix, corrupt, cubin};

/// As small as nvcc's own packing, which the fast mode misses by a third.
const LEVEL: i32 = 6;
/// The flags that describe the host: its word size, its system, and whether this is a debug build.
const HOST_FLAGS: u64 = 0xff;
const FLAG_HAS_COMPATIBILITY: u64 = 0x100_0000;
/// The longest header seen has 11,616 bytes.
const MAX_HEADER_LEN: u64 = 1 << 20;

fn put(bytes: &mut [u8], at: usize, value: impl AsRef<[u8]>) {
    bytes[at..at + value.as_ref().len()].copy_from_slice(value.as_ref());
}

fn header_of(image: &Image, source: &dyn ReadAt) -> Result<Vec<u8>> {
    match image.offset - image.entry.start {
        len @ HEADER_LEN..=MAX_HEADER_LEN if image.is_readable() => {
            Ok(read_vec(source, image.entry.start, len)?)
        }
        _ => Err(Error::Unsupported(format!(
            "the {image} image is not a cubin or PTX in a fatbin"
        ))),
    }
}

fn packed(mut header: Vec<u8>, content: &[u8]) -> Result<Vec<u8>> {
    let packed = lz4::block::compress(
        content,
        Some(CompressionMode::HIGHCOMPRESSION(LEVEL)),
        false,
    )?;
    let flags = u64::from_le_bytes(field(&header, 40));
    let padded_len = packed.len().next_multiple_of(8);
    put(&mut header, 8, (padded_len as u64).to_le_bytes());
    put(&mut header, 16, (packed.len() as u32).to_le_bytes());
    put(
        &mut header,
        40,
        (flags & !FLAG_ZSTD | FLAG_LZ4).to_le_bytes(),
    );
    put(&mut header, 56, (content.len() as u64).to_le_bytes());
    let len = header.len() + padded_len;
    header.extend(packed);
    header.resize(len, 0);
    Ok(header)
}

/// The entry of `image`, packed with LZ4.
pub fn repacked(image: &Image, source: &dyn ReadAt) -> Result<Vec<u8>> {
    let header = header_of(image, source)?;
    let mut content = image.read(source)?;
    // The driver takes PTX for a C string.
    content.extend((image.kind == ImageKind::Ptx).then_some(0));
    packed(header, &content)
}

/// The entry of an sm_37 cubin as one for sm_35. [`relabel`] says when that is refused.
pub fn relabelled(image: &Image, source: &dyn ReadAt) -> Result<Vec<u8>> {
    let mut header = header_of(image, source)?;
    let mut content = image.read(source)?;
    relabel(&mut content)?;
    put(&mut header, 28, u32::from(kepler::K40).to_le_bytes());
    if image.compression == Compression::None {
        return Ok([header, content].concat());
    }
    // The labels usually stand as literals near the start of an LZ4 block. Changing them there keeps its size.
    let mut stored = read_vec(source, image.offset, image.entry.end - image.offset)?;
    let labels = [content[48], content[49], content[50]];
    let place = stored
        .windows(2)
        .take(128)
        .position(|pair| pair == [kepler::K80, labels[1]]);
    if let Some(at) =
        place.filter(|at| image.compression == Compression::Lz4 && at + 3 <= stored.len())
    {
        put(&mut stored, at, labels);
        if lz4_flex::block::decompress(&stored[..image.stored_len as usize], content.len())
            .is_ok_and(|unpacked| unpacked == content)
        {
            return Ok([header, stored].concat());
        }
    }
    packed(header, &content)
}

/// Makes an sm_37 cubin one for sm_35, whose instruction set and limits per block are the same.
///
/// A kernel beyond those limits, or with an attribute that is not known to be harmless, is [`Error::Unsupported`].
pub fn relabel(cubin: &mut [u8]) -> Result<()> {
    kepler::relabel(cubin)
}

/// The options that the driver gives its compiler along with this PTX.
pub fn ptxas_options(ptx: &Image, source: &dyn ReadAt) -> Result<String> {
    let header = header_of(ptx, source)?;
    let u32_at =
        |at: usize| Some(u32::from_le_bytes(header.get(at..)?.get(..4)?.try_into().ok()?) as usize);
    let options = || match u32_at(20)? {
        0 => Some(&[][..]),
        place => header.get(u32_at(place)?..)?.get(..u32_at(place + 4)?),
    };
    options().map_or_else(
        || corrupt("the options of a PTX image lie outside its header"),
        |text| {
            Ok(String::from_utf8_lossy(text)
                .trim_end_matches('\0')
                .to_owned())
        },
    )
}

/// The entry for a cubin that ptxas made from `ptx` for `arch`, as NVIDIA's fatbinary would write it.
pub fn assembled(ptx: &Image, source: &dyn ReadAt, cubin: &[u8], arch: Arch) -> Result<Vec<u8>> {
    const FIRST_WITH_COMPATIBILITY: u16 = 100;
    if cubin::arch(cubin)?.number != arch.number {
        return corrupt(format!("the cubin is not for sm_{arch}"));
    }
    let original = header_of(ptx, source)?;
    let suffix = match arch.suffix {
        Suffix::None => 0,
        Suffix::Family => FLAG_FAMILY,
        Suffix::Specific => FLAG_SPECIFIC,
    };
    let mut flags = u64::from_le_bytes(field(&original, 40)) & HOST_FLAGS | suffix;
    let mut header = vec![0; HEADER_LEN as usize];
    // From Blackwell on, the driver chooses an image by a copy of this section in its header.
    if let Some(section) =
        cubin::section(cubin, b".nv.compat").filter(|_| arch.number >= FIRST_WITH_COMPATIBILITY)
    {
        put(&mut header, 20, (HEADER_LEN as u32).to_le_bytes());
        header.extend(
            [
                (HEADER_LEN as u32 + 8).to_le_bytes(),
                (section.len() as u32).to_le_bytes(),
            ]
            .concat(),
        );
        // fatbinary writes it one byte after the place that it states.
        header.extend([&[0], section].concat());
        header.resize(header.len().next_multiple_of(8), 0);
        flags |= FLAG_HAS_COMPATIBILITY;
    }
    let header_len = header.len() as u32;
    put(&mut header, 0, [2, 0, 1, 1]);
    put(&mut header, 4, header_len.to_le_bytes());
    // The code's version is 1 and the cubin's ELF ABI.
    put(&mut header, 24, [cubin[8], 0, 1, 0]);
    put(&mut header, 28, u32::from(arch.number).to_le_bytes());
    put(&mut header, 40, flags.to_le_bytes());
    packed(header, cubin)
}
