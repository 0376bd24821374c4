use std::ops::Range;

use object::read::elf::{Dyn, FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadRef, elf};

use super::{Cache, Layout, MAX_NEEDED, inside, name_at};
use crate::{Result, corrupt};

pub(super) fn layout(data: &Cache, len: u64) -> Result<Layout> {
    match data.read_bytes_at(4, 1) {
        Ok([1]) => read::<elf::FileHeader32<Endianness>>(data, len),
        _ => read::<elf::FileHeader64<Endianness>>(data, len),
    }
}

fn read<Elf: FileHeader<Endian = Endianness>>(data: &Cache, len: u64) -> Result<Layout> {
    let header = Elf::parse(data)?;
    let endian = header.endian()?;
    let cpu = match header.e_machine(endian) {
        elf::EM_X86_64 => Some("x86_64"),
        elf::EM_AARCH64 => Some("aarch64"),
        elf::EM_PPC64 => Some("ppc64le"),
        _ => None,
    };
    let segments = header.program_headers(endian, data)?;
    for segment in segments {
        let (start, size) = segment.file_range(endian);
        inside(start, size, len, "a segment")?;
    }
    let table_len = u64::from(header.e_shnum(endian)) * u64::from(header.e_shentsize(endian));
    inside(
        header.e_shoff(endian).into(),
        table_len,
        len,
        "the section table",
    )?;

    let mut layout = Layout {
        cpu,
        needed: needed::<Elf>(segments, endian, data, len)?,
        ..Layout::default()
    };
    let sections = header.sections(endian, data)?;
    for section in sections.iter() {
        let Some((start, size)) = section.file_range(endian) else {
            continue;
        };
        let flags = section.sh_flags(endian);
        let name = sections.section_name(endian, section)?;
        let is_data = section.sh_type(endian) == elf::SHT_PROGBITS
            && flags.contains(elf::SHF_ALLOC)
            && !flags.contains(elf::SHF_EXECINSTR)
            && !name.starts_with(b".eh_frame")
            && !name.starts_with(b".gcc_except");
        layout.add_section(name, inside(start, size, len, "a section")?, is_data);
    }
    Ok(layout)
}

fn needed<Elf: FileHeader<Endian = Endianness>>(
    segments: &[Elf::ProgramHeader],
    endian: Endianness,
    data: &Cache,
    len: u64,
) -> Result<Vec<String>> {
    let Some(entries) = segments
        .iter()
        .find_map(|segment| segment.dynamic(endian, data).transpose())
    else {
        return Ok(Vec::new());
    };
    let entries = entries?;
    let values = |tag| {
        let live = entries
            .iter()
            .take_while(|entry| entry.d_tag(endian) != elf::DT_NULL);
        live.filter(move |entry| entry.d_tag(endian) == tag)
            .map(|entry| entry.d_val(endian).into())
    };
    let Some(address): Option<u64> = values(elf::DT_STRTAB).next() else {
        return Ok(Vec::new());
    };
    let strings = segments
        .iter()
        .filter(|segment| segment.p_type(endian) == elf::PT_LOAD)
        .find_map(|segment| {
            let (start, size) = segment.file_range(endian);
            address
                .checked_sub(segment.p_vaddr(endian).into())
                .filter(|&within| within < size)
                .map(|within| start + within)
        });
    let Some(strings) = strings else {
        return corrupt("its dynamic strings lie in no segment");
    };
    values(elf::DT_NEEDED)
        .take(MAX_NEEDED)
        .map(|name| name_at(data, strings.saturating_add(name), len))
        .collect()
}

pub(super) fn landmarks(head: &[u8]) -> Option<Vec<Range<u64>>> {
    let header = elf::FileHeader64::<Endianness>::parse(head).ok()?;
    let endian = header.endian().ok()?;
    let span = |start: u64, size: u64| start..start.saturating_add(size);
    let segments = header.program_headers(endian, head).unwrap_or_default();
    let dynamic = segments
        .iter()
        .filter(|segment| segment.p_type(endian) == elf::PT_DYNAMIC);
    let mut ranges: Vec<_> = dynamic
        .map(|segment| span(segment.p_offset(endian), segment.p_filesz(endian)))
        .collect();
    ranges.truncate(1);
    ranges.push(span(
        header.e_shoff(endian),
        u64::from(header.e_shnum(endian)) * 64,
    ));
    ranges.push(span(
        header.e_phoff(endian),
        u64::from(header.e_phnum(endian)) * 56,
    ));
    Some(ranges)
}
