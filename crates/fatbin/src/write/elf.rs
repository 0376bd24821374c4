//! What points at the fatbins of an ELF file, and how its segments change when their section shrinks or moves.

use std::collections::HashMap;

use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as Le, elf};

use super::host::{Changes, Pointer, Section};
use super::put;
use crate::layout::{WRAPPER_MAGIC, with_cache};
use crate::source::{field, read_vec};
use crate::{Error, ReadAt, Result, corrupt};

const LOAD: u32 = 1;
const INTERPRETER: u32 = 3;
const NOTE: u32 = 4;
const TABLE: u32 = 6;
const READABLE: u32 = 4;
const SEGMENT_LEN: u64 = 56;
const SECTION_LEN: u64 = 64;
/// Relocations and symbols have the same size.
const ROW_LEN: u64 = 24;
/// No loader maps anything this far up, and sums of such numbers cannot overflow.
const MAX_ADDRESS: u64 = 1 << 56;

#[derive(Clone, Copy)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    file_len: u64,
    memory_len: u64,
    align: u64,
}

impl Segment {
    fn parse(bytes: &[u8]) -> Self {
        let [offset, address, file_len, memory_len, align] =
            [8, 16, 32, 40, 48].map(|at| u64::from_le_bytes(field(bytes, at)));
        let [kind, flags] = [0, 4].map(|at| u32::from_le_bytes(field(bytes, at)));
        Self {
            kind,
            flags,
            offset,
            address,
            file_len,
            memory_len,
            align,
        }
    }

    fn bytes(self) -> Vec<u8> {
        let numbers = [
            self.offset,
            self.address,
            self.address,
            self.file_len,
            self.memory_len,
            self.align,
        ];
        [self.kind, self.flags]
            .into_iter()
            .flat_map(u32::to_le_bytes)
            .chain(numbers.into_iter().flat_map(u64::to_le_bytes))
            .collect()
    }
}

#[derive(Default)]
pub(super) struct Elf {
    segments: Vec<Segment>,
    segment_table: u64,
    section_table: u64,
    section_offsets: Vec<u64>,
    /// The index, offset, address and size of the fatbins' section.
    ours: (u64, u64, u64, u64),
}

/// Calls `each` with the place and bytes of every row of a table, which is too large to read whole.
fn for_each_row(
    source: &dyn ReadAt,
    (start, len): (u64, u64),
    mut each: impl FnMut(u64, &[u8]),
) -> Result<()> {
    const BLOCK: u64 = ROW_LEN << 15;
    for from in (start..start + len).step_by(BLOCK as usize) {
        let block = read_vec(source, from, BLOCK.min(start + len - from))?;
        (from..)
            .step_by(ROW_LEN as usize)
            .zip(block.chunks_exact(ROW_LEN as usize))
            .for_each(|(place, row)| each(place, row));
    }
    Ok(())
}

impl Elf {
    pub fn read(source: &dyn ReadAt) -> Result<(Self, Option<Section>)> {
        let head = read_vec(source, 0, 64)?;
        let relative = match (&head[4..6], u16::from_le_bytes(field(&head, 18))) {
            ([2, 1], 62) => 8,
            ([2, 1], 183) => 1027,
            ([2, 1], 21) => 22,
            _ => {
                return Err(Error::Unsupported(
                    "it is not for x86-64, aarch64 or ppc64le".into(),
                ));
            }
        };
        let u64_at = |bytes: &[u8], at| u64::from_le_bytes(field(bytes, at));
        let table = read_vec(
            source,
            u64_at(&head, 32),
            u64::from(u16::from_le_bytes(field(&head, 56))) * SEGMENT_LEN,
        )?;
        let segments: Vec<_> = table
            .chunks_exact(SEGMENT_LEN as usize)
            .map(Segment::parse)
            .collect();
        let sections = with_cache(source, 0..source.size()?, |data| {
            let sections = elf::FileHeader64::<Le>::parse(data)?.sections(Le, data)?;
            sections
                .iter()
                .map(|section| Ok((sections.section_name(Le, section)?.to_vec(), *section)))
                .collect::<Result<Vec<_>>>()
        })?;
        let named = |name: &[u8]| {
            sections
                .iter()
                .position(|(other, section)| other == name && section.file_range(Le).is_some())
        };
        let Some(index) = named(b".nv_fatbin") else {
            return Ok((Self::default(), None));
        };
        let ours = &sections[index].1;
        let offset = ours.sh_offset(Le);
        let address = ours.sh_addr(Le);
        let len = ours.sh_size(Le);
        let elf = Self {
            segments,
            segment_table: u64_at(&head, 32),
            section_table: u64_at(&head, 40),
            section_offsets: sections
                .iter()
                .map(|(_, section)| section.sh_offset(Le))
                .collect(),
            ours: (index as u64, offset, address, len),
        };
        let is_sane = |segment: &Segment| {
            segment.address.max(segment.memory_len) < MAX_ADDRESS && segment.align <= 1 << 30
        };
        if !elf.segments.iter().all(is_sane) || elf.segments.len() > 1000 || elf.holder().is_none()
        {
            return corrupt("its segments do not agree with its sections");
        }

        let inside = address..=address + len;
        let mut pointers = Vec::new();
        let mut relocated = HashMap::new();
        for (_, section) in &sections {
            let rows = section.file_range(Le).unwrap_or_default();
            match section.sh_type(Le) {
                elf::SHT_RELA if section.sh_flags(Le).contains(elf::SHF_ALLOC) => {
                    for_each_row(source, rows, |place, row| {
                        let target = u64_at(row, 16);
                        if u64_at(row, 8) == relative && (address..address + len).contains(&target)
                        {
                            pointers.push(Pointer {
                                place: place + 16,
                                target,
                            });
                            relocated.insert(u64_at(row, 0), target);
                        }
                    })?
                }
                elf::SHT_SYMTAB | elf::SHT_DYNSYM => for_each_row(source, rows, |place, row| {
                    if usize::from(u16::from_le_bytes(field(row, 6))) == index
                        && inside.contains(&u64_at(row, 8))
                    {
                        pointers.push(Pointer {
                            place: place + 8,
                            target: u64_at(row, 8),
                        });
                    }
                })?,
                _ => {}
            }
        }
        let mut wrapped = std::collections::HashSet::new();
        if let Some((_, wrappers)) = named(b".nvFatBinSegment").map(|index| &sections[index]) {
            let bytes = read_vec(
                source,
                wrappers.sh_offset(Le),
                wrappers.sh_size(Le).min(64 << 20),
            )?;
            for at in (0..bytes.len().saturating_sub(15))
                .step_by(8)
                .filter(|&at| bytes[at..].starts_with(WRAPPER_MAGIC))
            {
                // Packed relocations, and programs at a fixed address, keep the pointer in the wrapper itself.
                let stored = Some(u64_at(&bytes, at + 8))
                    .filter(|target| (address..address + len).contains(target));
                pointers.extend(stored.map(|target| Pointer {
                    place: wrappers.sh_offset(Le) + at as u64 + 8,
                    target,
                }));
                wrapped.extend(
                    relocated
                        .get(&wrappers.sh_addr(Le).wrapping_add(at as u64 + 8))
                        .copied()
                        .or(stored),
                );
            }
        }
        Ok((
            elf,
            Some(Section {
                range: offset..offset + len,
                address,
                pointers,
                wrapped,
            }),
        ))
    }

    /// The index of the segment that maps the fatbins.
    fn holder(&self) -> Option<usize> {
        let (_, offset, address, len) = self.ours;
        self.segments.iter().position(|segment| {
            let maps = offset.checked_sub(segment.offset).is_some_and(|within| {
                within + len <= segment.file_len && segment.address + within == address
            });
            segment.kind == LOAD && maps && segment.file_len <= segment.memory_len
        })
    }

    /// The changes for a section of `used` bytes, and that section's place in the new file and in memory.
    ///
    /// With `grows` it moves to a new segment at the end. With `cuts` the pages that it leaves go from the file,
    /// which splits their segment in two. Either takes one more entry in the table of segments.
    ///
    /// Those entries are taken from the notes, which no loader needs and which keep their sections. Only a file
    /// without notes gets a longer table in another place, as `strip` breaks such a file.
    pub fn arrange(&self, used: u64, grows: bool, cuts: bool, size: u64) -> (Changes, u64, u64) {
        let (index, mut offset, mut address, len) = self.ours;
        let mut changes = Changes::default();
        let mut segments = self.segments.clone();
        let loads = || self.segments.iter().filter(|segment| segment.kind == LOAD);
        let page = loads()
            .map(|segment| segment.align)
            .max()
            .unwrap_or(0)
            .max(4096)
            .next_power_of_two();
        let is_program = segments.iter().any(|segment| segment.kind == INTERPRETER);
        let notes = segments
            .iter()
            .filter(|segment| segment.kind == NOTE)
            .count();
        let cuts = cuts && notes > usize::from(grows);
        let table_len = if notes > 0 {
            0
        } else {
            (segments.len() as u64 + 1) * SEGMENT_LEN
        };
        let mut table = (0, 0);

        let start = (offset + if grows { 0 } else { used }).next_multiple_of(page);
        let cut = if cuts && self.segment_table < offset {
            (offset + len).saturating_sub(start) / page * page
        } else {
            0
        };
        let shifted = |place: u64| {
            if place >= start + cut {
                place - cut
            } else {
                place
            }
        };
        if let Some(holder) = self.holder().filter(|_| cut > 0) {
            changes.hole = start..start + cut;
            let whole = segments[holder];
            let before = start - whole.offset;
            let skipped = start + cut - whole.offset;
            segments
                .iter_mut()
                .for_each(|segment| segment.offset = shifted(segment.offset));
            let after = Segment {
                offset: start,
                address: whole.address + skipped,
                file_len: whole.file_len - skipped,
                memory_len: whole.memory_len - skipped,
                ..whole
            };
            let halves = [
                Segment {
                    file_len: before,
                    memory_len: before,
                    ..whole
                },
                after,
            ];
            segments.splice(
                holder..=holder,
                halves.into_iter().filter(|half| half.memory_len > 0),
            );
            changes
                .patches
                .push((40, shifted(self.section_table).to_le_bytes().into()));
            let places = (self.section_table + 24..).step_by(SECTION_LEN as usize);
            changes.patches.extend(
                places
                    .zip(&self.section_offsets)
                    .map(|(place, &old)| (place, shifted(old).to_le_bytes().into())),
            );
        }
        if grows {
            // Pages are at most 64 KiB on every system that CUDA runs on.
            let align = page.min(64 << 10);
            let end = loads()
                .map(|segment| segment.address + segment.memory_len)
                .max()
                .unwrap_or(0);
            table = (
                (size - cut).next_multiple_of(align),
                end.next_multiple_of(align),
            );
            // Linux before 5.18 finds a program's table by its offset from the first segment.
            if let Some(base) = loads()
                .next()
                .and_then(|first| first.address.checked_sub(first.offset))
                .filter(|_| is_program && table_len > 0)
            {
                table.0 = table.0.max(table.1 - base);
                table.1 = table.0 + base;
            }
            let len = table_len + used;
            let last = segments
                .iter()
                .rposition(|segment| segment.kind == LOAD)
                .unwrap_or(0);
            segments.insert(
                last + 1,
                Segment {
                    kind: LOAD,
                    flags: READABLE,
                    offset: table.0,
                    address: table.1,
                    file_len: len,
                    memory_len: len,
                    align,
                },
            );
            (offset, address) = (table.0 + table_len, table.1 + table_len);
        }
        if table_len > 0 && grows {
            let len = segments.len() as u64 * SEGMENT_LEN;
            for own in segments.iter_mut().filter(|segment| segment.kind == TABLE) {
                *own = Segment {
                    offset: table.0,
                    address: table.1,
                    file_len: len,
                    memory_len: len,
                    ..*own
                };
            }
            changes.patches.push((32, table.0.to_le_bytes().into()));
            changes
                .patches
                .push((56, (segments.len() as u16).to_le_bytes().into()));
        } else {
            let mut surplus = segments.len().saturating_sub(self.segments.len());
            segments.retain(|segment| {
                segment.kind != NOTE || surplus.checked_sub(1).map(|left| surplus = left).is_none()
            });
            // A segment that was cut away whole leaves an unused entry.
            segments.resize(
                self.segments.len(),
                Segment::parse(&[0; SEGMENT_LEN as usize]),
            );
            table.0 = self.segment_table;
        }
        changes.patches.push((
            table.0,
            segments.into_iter().flat_map(Segment::bytes).collect(),
        ));
        let mut header = vec![0; 24];
        [address, offset, used]
            .iter()
            .zip([0, 8, 16])
            .for_each(|(value, at)| put(&mut header, at, value.to_le_bytes()));
        changes
            .patches
            .push((self.section_table + index * SECTION_LEN + 16, header));
        (changes, offset, address)
    }
}
