//! What points at the fatbins of a PE file. Its base relocations name places, not values, and so stay as they are.

use object::read::pe::{ImageNtHeaders, ImageOptionalHeader};
use object::{LittleEndian as Le, pe};

use super::host::{Pointer, Section};
use crate::layout::{WRAPPER_MAGIC, with_cache};
use crate::source::{field, read_vec};
use crate::{ReadAt, Result};

/// Places in the headers, counted from the PE signature.
const CHECKSUM: u64 = 24 + 64;
const CERTIFICATES: u64 = 24 + 112 + 8 * pe::IMAGE_DIRECTORY_ENTRY_SECURITY as u64;

type Patches = Vec<(u64, Vec<u8>)>;

/// Also returns the patches that clear the checksum and the signature, which no longer hold afterwards.
pub(super) fn read(source: &dyn ReadAt) -> Result<(Patches, Option<Section>)> {
    with_cache(source, 0..source.size()?, |data| {
        let start = u64::from(pe::ImageDosHeader::parse(data)?.nt_headers_offset());
        let mut offset = start;
        let (headers, directories) = pe::ImageNtHeaders64::parse(data, &mut offset)?;
        let sections = headers.sections(data, offset)?;
        let mut seals = vec![(start + CHECKSUM, vec![0; 4])];
        seals.extend(
            directories
                .get(pe::IMAGE_DIRECTORY_ENTRY_SECURITY)
                .map(|_| (start + CERTIFICATES, vec![0; 8])),
        );
        let named = |name: &[u8]| {
            let section = sections.iter().find(|section| section.raw_name() == name)?;
            let (start, len) = section.pe_file_range();
            let address = headers
                .optional_header()
                .image_base()
                .checked_add(section.virtual_address.get(Le).into())?;
            Some((u64::from(start)..u64::from(start) + u64::from(len), address))
                .filter(|_| address < 1 << 56)
        };
        let Some((range, address)) = named(b".nv_fatb") else {
            return Ok((seals, None));
        };
        let wrappers = named(b".nvFatBi")
            .map(|(range, _)| range)
            .unwrap_or_default();
        let bytes = read_vec(
            source,
            wrappers.start,
            (wrappers.end - wrappers.start).min(64 << 20),
        )?;
        let starts = (0..bytes.len().saturating_sub(15))
            .step_by(8)
            .filter(|&at| bytes[at..].starts_with(WRAPPER_MAGIC));
        let mut pointers: Vec<_> = starts
            .map(|at| Pointer {
                place: wrappers.start + at as u64 + 8,
                target: u64::from_le_bytes(field(&bytes, at + 8)),
            })
            .collect();
        pointers.retain(|pointer| {
            (address..address + range.end - range.start).contains(&pointer.target)
        });
        let wrapped = pointers.iter().map(|pointer| pointer.target).collect();
        Ok((
            seals,
            Some(Section {
                range,
                address,
                pointers,
                wrapped,
            }),
        ))
    })
}
