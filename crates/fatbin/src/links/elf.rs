//! The dynamic segment of a 64-bit, little-endian ELF file. As in the loader, sections play no part.

use std::collections::HashMap;
use std::ops::Range;

use super::{Import, Links, MAX_ENTRIES, MAX_SYMBOLS, Names, Origin, gnu_hash, table, words};
use crate::source::field;
use crate::{Error, ReadAt, Result, corrupt};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_STACK: u32 = 0x6474_e551;
const PF_X: u32 = 1;

const DT_NEEDED: u64 = 1;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_SONAME: u64 = 14;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const DT_VERDEF: u64 = 0x6fff_fffc;
const DT_VERNEED: u64 = 0x6fff_fffe;

const STB_GLOBAL: u8 = 1;
const VER_FLG_WEAK: u16 = 2;
const SYMBOL_LEN: usize = 24;

fn u16_at(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes(field(bytes, at))
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes(field(bytes, at))
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(field(bytes, at))
}

struct Segment {
    kind: u32,
    flags: u32,
    offset: u64,
    address: u64,
    len: u64,
}

/// The file's CPU and its segments.
fn segments(source: &dyn ReadAt) -> Result<(u16, Vec<Segment>)> {
    let header = table::<64>(source, 0, 1)?[0];
    if header[..6] != *b"\x7fELF\x02\x01" {
        return Err(Error::Unsupported(
            "it is no 64-bit, little-endian ELF file".into(),
        ));
    }
    let mut segments = Vec::new();
    for entry in table::<56>(source, u64_at(&header, 32), u16_at(&header, 56).into())? {
        segments.push(Segment {
            kind: u32_at(&entry, 0),
            flags: u32_at(&entry, 4),
            offset: u64_at(&entry, 8),
            address: u64_at(&entry, 16),
            len: u64_at(&entry, 32),
        });
    }
    Ok((u16_at(&header, 18), segments))
}

/// Where the dynamic segment lies, given the start of a file. All other tables lie near the file's ends.
pub fn dynamic_segment(head: &[u8]) -> Option<Range<u64>> {
    let segment = segments(&head)
        .ok()?
        .1
        .into_iter()
        .find(|segment| segment.kind == PT_DYNAMIC)?;
    Some(
        segment.offset
            ..segment
                .offset
                .saturating_add(segment.len.min(16 * MAX_ENTRIES)),
    )
}

struct Reader<'a> {
    source: &'a dyn ReadAt,
    names: Names<'a>,
    segments: Vec<Segment>,
    /// The tags and values of the dynamic segment.
    entries: Vec<(u64, u64)>,
    strings: u64,
}

pub(super) fn read(source: &dyn ReadAt) -> Result<Links> {
    let (machine, segments) = segments(source)?;
    let mut links = Links {
        machine,
        ..Links::default()
    };
    let mut entries = Vec::new();
    for segment in &segments {
        if segment.offset.saturating_add(segment.len) > source.size()? {
            return corrupt("a segment runs past the end of the file");
        }
        if segment.kind == PT_GNU_STACK {
            links.wants_executable_stack = segment.flags & PF_X != 0;
        }
        if segment.kind == PT_DYNAMIC && entries.is_empty() {
            let all = table::<16>(source, segment.offset, (segment.len / 16).min(MAX_ENTRIES))?;
            let all = all.iter().map(|entry| (u64_at(entry, 0), u64_at(entry, 8)));
            entries = all.take_while(|(tag, _)| *tag != 0).collect();
        }
    }
    let mut reader = Reader {
        source,
        names: Names::new(source)?,
        segments,
        entries,
        strings: 0,
    };
    // A program that is linked statically has no dynamic segment.
    let Some(strings) = reader.table_at(DT_STRTAB)? else {
        return Ok(links);
    };
    reader.strings = strings;

    let folders = |list: String| list.split(':').map(str::to_owned).collect::<Vec<_>>();
    for (tag, value) in reader.entries.clone() {
        match tag {
            DT_NEEDED => links.needed.push(reader.name(value)?),
            DT_SONAME => links.soname = Some(reader.name(value)?),
            DT_RPATH => links.rpath = folders(reader.name(value)?),
            DT_RUNPATH => links.runpath = Some(folders(reader.name(value)?)),
            _ => {}
        }
    }
    links.versions = reader.defined_versions()?;
    let origin_by_index = reader.needed_versions(&mut links.origins)?;
    reader.symbols(&mut links, &origin_by_index)?;
    Ok(links)
}

impl Reader<'_> {
    /// Where in the file the table lies that an entry points to.
    fn table_at(&self, tag: u64) -> Result<Option<u64>> {
        let Some(&(_, address)) = self.entries.iter().find(|(own, _)| *own == tag) else {
            return Ok(None);
        };
        for segment in self
            .segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
        {
            if address >= segment.address && address - segment.address < segment.len {
                return Ok(Some(segment.offset + (address - segment.address)));
            }
        }
        corrupt("one of its dynamic tables lies in no segment")
    }

    fn name(&mut self, offset: impl Into<u64>) -> Result<String> {
        self.names.at(self.strings.saturating_add(offset.into()))
    }

    /// The entries of a list in which each one ends with the distance to the next.
    fn chain<const N: usize>(&self, mut at: u64) -> Result<Vec<(u64, [u8; N])>> {
        let mut entries = Vec::new();
        while (entries.len() as u64) < MAX_ENTRIES {
            let entry = table::<N>(&self.names.source, at, 1)?[0];
            entries.push((at, entry));
            match u32_at(&entry, N - 4) {
                0 => return Ok(entries),
                next => at += u64::from(next),
            }
        }
        corrupt("its list of symbol versions has no end")
    }

    fn defined_versions(&mut self) -> Result<Vec<String>> {
        let Some(start) = self.table_at(DT_VERDEF)? else {
            return Ok(Vec::new());
        };
        let mut versions = Vec::new();
        for (at, entry) in self.chain::<20>(start)? {
            let name = words(&self.names.source, at + u64::from(u32_at(&entry, 12)), 1)?[0];
            versions.push(self.name(name)?);
        }
        Ok(versions)
    }

    /// Fills `origins`, and returns each one's place by the index that symbols refer to it with.
    fn needed_versions(&mut self, origins: &mut Vec<Origin>) -> Result<HashMap<u16, u16>> {
        let mut places = HashMap::new();
        let Some(start) = self.table_at(DT_VERNEED)? else {
            return Ok(places);
        };
        for (at, library) in self.chain::<16>(start)? {
            for (_, version) in self.chain::<16>(at + u64::from(u32_at(&library, 8)))? {
                if origins.len() as u64 == MAX_ENTRIES {
                    return corrupt("its list of symbol versions has no end");
                }
                places.insert(u16_at(&version, 6) & 0x7fff, origins.len() as u16);
                let name = self.name(u32_at(&version, 8))?;
                let is_weak = u16_at(&version, 4) & VER_FLG_WEAK != 0;
                let library = self.name(u32_at(&library, 4))?;
                origins.push(Origin {
                    library,
                    version: (!is_weak).then_some(name),
                });
            }
        }
        Ok(places)
    }

    fn symbols(&mut self, links: &mut Links, origin_by_index: &HashMap<u16, u16>) -> Result<()> {
        let Some(start) = self.table_at(DT_SYMTAB)? else {
            return Ok(());
        };
        // How many symbols have to be read by name.
        let count = match (self.table_at(DT_GNU_HASH)?, self.table_at(DT_HASH)?) {
            (Some(at), _) => self.hashed_exports(at, &mut links.exports)?,
            (None, Some(at)) => words(self.source, at, 2)?[1].into(),
            (None, None) => 0,
        };
        let symbols = table::<SYMBOL_LEN>(self.source, start, count)?;
        let indexes = match self.table_at(DT_VERSYM)? {
            Some(at) => table::<2>(self.source, at, count)?,
            None => Vec::new(),
        };
        // In the order of their names, one read serves several.
        let mut order: Vec<_> = (1..symbols.len()).collect();
        order.sort_unstable_by_key(|&place| u32_at(&symbols[place], 0));
        for place in order {
            let symbol = &symbols[place];
            let name = u32_at(symbol, 0);
            let binding = symbol[4] >> 4;
            let is_defined = u16_at(symbol, 6) != 0;
            if is_defined && binding != 0 {
                links.exports.push(gnu_hash(&self.name(name)?));
            } else if !is_defined && binding == STB_GLOBAL {
                let index = indexes
                    .get(place)
                    .map(|index| u16::from_le_bytes(*index) & 0x7fff);
                let origin = index.and_then(|index| origin_by_index.get(&index)).copied();
                links.imports.push(Import::new(self.name(name)?, origin));
            }
        }
        Ok(())
    }

    /// Takes the exports' hashes from the GNU hash table, which spares reading megabytes of names.
    /// Returns how many symbols, from the first on, that leaves unread.
    fn hashed_exports(&self, at: u64, exports: &mut Vec<u32>) -> Result<u64> {
        let header = words(self.source, at, 4)?;
        let bucket_count = header[0];
        let first_hashed = u64::from(header[1]);
        let bloom_len = u64::from(header[2]);
        let buckets_at = at + 16 + 8 * bloom_len;
        let buckets = words(self.source, buckets_at, bucket_count.into())?;
        let last_start = u64::from(buckets.iter().copied().max().unwrap_or(0));
        if last_start == 0 || last_start < first_hashed {
            return Ok(first_hashed);
        }
        // Each symbol has its hash in a chain. The lowest bit marks the last symbol of a bucket.
        let chains_at = buckets_at + 4 * u64::from(bucket_count);
        let mut chains = words(self.source, chains_at, last_start - first_hashed + 1)?;
        while chains.last().is_some_and(|hash| hash & 1 == 0) && (chains.len() as u64) < MAX_SYMBOLS
        {
            chains.extend(words(
                &self.names.source,
                chains_at + 4 * chains.len() as u64,
                1,
            )?);
        }
        // The bucket gives the lowest bit back, unless there is only one.
        if bucket_count == 1 {
            return Ok(first_hashed + chains.len() as u64);
        }
        for (bucket, &start) in (0..).zip(&buckets) {
            let Some(start) = u64::from(start)
                .checked_sub(first_hashed)
                .filter(|_| start != 0)
            else {
                continue;
            };
            for hash in &chains[start as usize..] {
                let even = hash & !1;
                exports.push(if even % bucket_count == bucket {
                    even
                } else {
                    even | 1
                });
                if exports.len() > chains.len() {
                    return corrupt("the chains of its hash table overlap");
                }
                if hash & 1 == 1 {
                    break;
                }
            }
        }
        Ok(first_hashed)
    }
}
