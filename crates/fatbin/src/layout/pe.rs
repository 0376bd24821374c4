use std::ops::Range;

use object::read::pe::{DataDirectories, ImageNtHeaders, SectionTable};
use object::{LittleEndian as Le, ReadRef, pe};

use super::{Cache, Layout, MAX_NEEDED, inside, name_at};
use crate::source::field;
use crate::{Result, corrupt};

/// The directories of needed libraries: the size of an entry, and where in it the name's address lies.
const IMPORT_TABLES: [(usize, u64, usize); 2] = [
    (pe::IMAGE_DIRECTORY_ENTRY_IMPORT, 20, 12),
    (pe::IMAGE_DIRECTORY_ENTRY_DELAY_IMPORT, 32, 4),
];

/// Text may start with "MZ" too. A file that ends before the signature still counts if it looks binary.
pub(super) fn has_signature(head: &[u8]) -> bool {
    let at = (head.len() >= 64).then(|| u32::from_le_bytes(field(head, 60)) as usize);
    match at.and_then(|at| head.get(at..)?.get(..4)) {
        Some(signature) => signature == b"PE\0\0",
        None => at.is_none_or(|at| at < 4096) && head.contains(&0),
    }
}

pub(crate) type Headers<'a> = (
    &'a pe::ImageFileHeader,
    DataDirectories<'a>,
    SectionTable<'a>,
);

pub(crate) fn headers<'a>(data: impl ReadRef<'a>) -> Result<Headers<'a>> {
    fn parse<'a, Pe: ImageNtHeaders>(data: impl ReadRef<'a>) -> Result<Headers<'a>> {
        let mut offset = pe::ImageDosHeader::parse(data)?.nt_headers_offset().into();
        let (headers, directories) = Pe::parse(data, &mut offset)?;
        Ok((
            headers.file_header(),
            directories,
            headers.sections(data, offset)?,
        ))
    }
    match object::read::pe::optional_header_magic(data)? {
        pe::IMAGE_NT_OPTIONAL_HDR32_MAGIC => parse::<pe::ImageNtHeaders32>(data),
        _ => parse::<pe::ImageNtHeaders64>(data),
    }
}

pub(crate) fn file_offset(sections: &SectionTable, address: u32) -> Option<u64> {
    sections
        .pe_file_range_at(address)
        .map(|(offset, _)| offset.into())
}

pub(crate) fn table_offset((_, directories, sections): &Headers, directory: usize) -> Option<u64> {
    file_offset(
        sections,
        directories.get(directory)?.virtual_address.get(Le),
    )
}

pub(super) fn layout(data: &Cache, len: u64) -> Result<Layout> {
    let headers = headers(data)?;
    let (file, _, sections) = &headers;
    let cpu = match file.machine.get(Le) {
        pe::IMAGE_FILE_MACHINE_AMD64 => Some("x86_64"),
        pe::IMAGE_FILE_MACHINE_ARM64 => Some("aarch64"),
        _ => None,
    };
    let mut layout = Layout {
        cpu,
        ..Layout::default()
    };
    for section in sections.iter() {
        let (start, size) = section.pe_file_range();
        let is_data = !section
            .characteristics
            .get(Le)
            .contains(pe::IMAGE_SCN_MEM_EXECUTE);
        layout.add_section(
            section.raw_name(),
            inside(start.into(), size.into(), len, "a section")?,
            is_data,
        );
    }
    for (directory, entry_len, name_field) in IMPORT_TABLES {
        let Some(table) = table_offset(&headers, directory) else {
            continue;
        };
        for index in 0..MAX_NEEDED as u64 {
            let Ok(entry) = data.read_bytes_at(table + index * entry_len, entry_len) else {
                return corrupt("its import table runs past the end of the file");
            };
            let address = u32::from_le_bytes(field(entry, name_field));
            let Some(name) = file_offset(sections, address).filter(|_| address != 0) else {
                break;
            };
            layout.needed.push(name_at(data, name, len)?);
        }
    }
    Ok(layout)
}

pub(super) fn landmarks(head: &[u8]) -> Option<Vec<Range<u64>>> {
    let headers = headers(head).ok()?;
    let tables = IMPORT_TABLES
        .iter()
        .filter_map(|&(directory, ..)| table_offset(&headers, directory));
    Some(tables.map(|table| table..table + 4096).collect())
}
