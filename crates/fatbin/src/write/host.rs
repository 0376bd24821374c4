//! Finds room for changed fatbins in the file that holds them, and writes that file.

use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;

use super::elf::Elf;
use super::{pe, put};
use crate::fatbin::{HEADER_LEN, SIGNATURE};
use crate::source::{field, read_vec};
use crate::{Binary, Error, Fatbin, Format, Placement, ReadAt, Result};

/// The bytes of one entry, wherever they lie.
#[derive(Clone)]
pub struct Entry<'a> {
    source: &'a dyn ReadAt,
    range: Range<u64>,
}

impl<'a> Entry<'a> {
    /// The entry that fills `range` of `source`.
    pub fn new(source: &'a dyn ReadAt, range: Range<u64>) -> Self {
        Self { source, range }
    }
}

/// Whether fatbins fit into a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Room {
    /// They fit where the old ones are.
    Enough,
    /// The file can take them by growing.
    ByGrowing,
    /// They do not fit, and the file cannot grow, or something points at them that cannot be changed.
    Lacking,
}

/// An address in the file's data that leads to a fatbin.
pub(super) struct Pointer {
    /// Where its eight bytes are in the file.
    pub place: u64,
    pub target: u64,
}

/// The section of registered fatbins, and what points into it.
pub(super) struct Section {
    pub range: Range<u64>,
    pub address: u64,
    pub pointers: Vec<Pointer>,
    /// The addresses that wrappers lead to. Only these fatbins are known to be reached by nothing but pointers.
    pub wrapped: std::collections::HashSet<u64>,
}

/// Changes to a file, each at its place in the original.
#[derive(Default)]
pub(super) struct Changes {
    pub patches: Vec<(u64, Vec<u8>)>,
    /// What is left out.
    pub hole: Range<u64>,
}

enum Kind {
    Elf(Box<Elf>),
    /// With the fields that vouch for the old bytes.
    Pe(Vec<(u64, Vec<u8>)>),
    Bare,
}

/// A file whose fatbins can be replaced.
pub struct Host<'a> {
    source: &'a dyn ReadAt,
    fatbins: &'a [Fatbin],
    kind: Kind,
    section: Option<Section>,
}

fn len_of(entries: &[Entry]) -> u64 {
    HEADER_LEN
        + entries
            .iter()
            .map(|entry| entry.range.end - entry.range.start)
            .sum::<u64>()
}

impl<'a> Host<'a> {
    /// `binary` is what [`scan`](crate::scan()) found in `source`: a 64-bit ELF or PE file, or a bare fatbin.
    pub fn new(source: &'a dyn ReadAt, binary: &'a Binary) -> Result<Self> {
        let (kind, section) = match binary.format {
            Format::Elf => {
                Elf::read(source).map(|(elf, section)| (Kind::Elf(Box::new(elf)), section))?
            }
            Format::Pe => pe::read(source).map(|(seals, section)| (Kind::Pe(seals), section))?,
            Format::Fatbin => (
                Kind::Bare,
                Some(Section {
                    range: 0..source.size()?,
                    address: 0,
                    pointers: Vec::new(),
                    wrapped: [0].into(),
                }),
            ),
            _ => {
                return Err(Error::Unsupported(
                    "only libraries, programs and fatbins can be rewritten".into(),
                ));
            }
        };
        Ok(Self {
            source,
            fatbins: &binary.fatbins,
            kind,
            section,
        })
    }

    fn is_registered(&self, fatbin: &Fatbin) -> bool {
        fatbin.placement == Placement::Main
            && self
                .section
                .as_ref()
                .is_some_and(|section| section.range.contains(&fatbin.offset))
    }

    fn can_move(&self, fatbin: &Fatbin) -> bool {
        let is_wrapped = |section: &Section| {
            section
                .wrapped
                .contains(&(fatbin.offset - section.range.start + section.address))
        };
        self.is_registered(fatbin) && self.section.as_ref().is_some_and(is_wrapped)
    }

    /// `fatbins` has the new entries of each fatbin of the binary, in order.
    pub fn room(&self, fatbins: &[Vec<Entry>]) -> Room {
        let pairs = || {
            self.fatbins
                .iter()
                .zip(fatbins.iter().map(|entries| len_of(entries)))
        };
        let registered = || pairs().filter(|(old, _)| self.is_registered(old));
        let fits = match self.section.as_ref().filter(|_| self.can_pack()) {
            Some(section) => {
                registered()
                    .map(|(_, len)| len.next_multiple_of(8))
                    .sum::<u64>()
                    <= (section.range.end - section.range.start).next_multiple_of(8)
            }
            None => pairs().all(|(old, len)| len <= old.len),
        };
        match self.kind {
            _ if fatbins.len() != self.fatbins.len()
                || pairs().any(|(old, len)| len > old.len && !self.can_move(old)) =>
            {
                Room::Lacking
            }
            _ if fits => Room::Enough,
            Kind::Bare if self.can_pack() => Room::Enough,
            Kind::Elf(_) => Room::ByGrowing,
            _ => Room::Lacking,
        }
    }

    /// Whether the registered fatbins can be laid end to end. Otherwise each keeps its place.
    fn can_pack(&self) -> bool {
        self.fatbins
            .iter()
            .filter(|fatbin| self.is_registered(fatbin))
            .all(|fatbin| self.can_move(fatbin))
    }

    /// Writes the file with these entries into `output`, which is empty. With `shrink`, an ELF file gives up the
    /// room that is left over.
    pub fn write(
        &self,
        fatbins: &[Vec<Entry>],
        shrink: bool,
        output: &mut (impl Write + Seek),
    ) -> Result<()> {
        let room = self.room(fatbins);
        if room == Room::Lacking {
            return Err(Error::Unsupported(
                "there is no room for the new images".into(),
            ));
        }
        let grows = room == Room::ByGrowing;
        let section = self.section.as_ref().filter(|_| grows || self.can_pack());
        let (moved, kept): (Vec<_>, Vec<_>) = self
            .fatbins
            .iter()
            .zip(fatbins)
            .partition(|(old, _)| section.is_some() && self.is_registered(old));
        // A fatbin that code may point at stays readable where it was, even when the section moves away.
        let pinned = moved.iter().filter(|(old, _)| !self.can_move(old));
        let in_place: Vec<_> = kept.iter().chain(pinned).collect();
        let mut starts = vec![0];
        moved.iter().for_each(|(_, entries)| {
            starts.push(starts[starts.len() - 1] + len_of(entries).next_multiple_of(8))
        });
        let used = starts[moved.len()];

        let mut changes = Changes::default();
        let mut place = 0;
        if let Some(section) = section {
            let mut address = section.address;
            place = section.range.start;
            match &self.kind {
                Kind::Elf(elf) => {
                    (changes, place, address) = elf.arrange(
                        used,
                        grows,
                        (shrink || grows) && self.can_pack(),
                        self.source.size()?,
                    )
                }
                Kind::Bare => changes.hole = used.min(section.range.end)..section.range.end,
                Kind::Pe(_) => {}
            }
            let old_address =
                |index: usize| moved[index].0.offset - section.range.start + section.address;
            for pointer in &section.pointers {
                // A symbol may also mark the section's end, or a place inside a fatbin.
                let index = moved
                    .partition_point(|(old, _)| {
                        old.offset - section.range.start + section.address <= pointer.target
                    })
                    .saturating_sub(1);
                let within = if moved.is_empty() {
                    0
                } else {
                    pointer.target.saturating_sub(old_address(index))
                };
                let target =
                    address + (starts[index] + within).min(*starts.get(index + 1).unwrap_or(&used));
                changes
                    .patches
                    .push((pointer.place, target.to_le_bytes().into()));
            }
        }
        if let Kind::Pe(seals) = &self.kind {
            changes.patches.extend(seals.iter().cloned());
        }

        let size = self.source.size()?;
        let hole = changes.hole.clone();
        let shifted = |place: u64| {
            if place >= hole.end {
                place - (hole.end - hole.start)
            } else {
                place
            }
        };
        let vacated = section.map_or(size..size, |section| section.range.clone());
        copy(self.source, 0..vacated.start, output)?;
        zeros(
            vacated.end - vacated.start - (hole.end - hole.start),
            output,
        )?;
        copy(self.source, vacated.end..size, output)?;
        for (old, entries) in in_place {
            output.seek(SeekFrom::Start(shifted(old.offset)))?;
            write_fatbin(entries, old.len, output)?;
        }
        output.seek(SeekFrom::Start(place))?;
        moved.iter().try_for_each(|(_, entries)| {
            write_fatbin(entries, len_of(entries).next_multiple_of(8), output)
        })?;
        for (place, bytes) in changes.patches {
            output.seek(SeekFrom::Start(shifted(place)))?;
            output.write_all(&bytes)?;
        }
        Ok(output.flush()?)
    }
}

/// Writes a fatbin that takes up `room` bytes. NVIDIA's tools expect the next fatbin right behind it, so what is
/// left over becomes padding of one of its entries.
fn write_fatbin(entries: &[Entry], room: u64, output: &mut impl Write) -> Result<()> {
    let headers = entries
        .iter()
        .map(|entry| read_vec(entry.source, entry.range.start, 24))
        .collect::<io::Result<Vec<_>>>()?;
    // A packed image states its own length, so padding does not become part of it.
    let padded = headers
        .iter()
        .rposition(|header| header[16..20] != [0; 4])
        .unwrap_or(entries.len().saturating_sub(1));
    let spare = room - len_of(entries);
    let len = if entries.is_empty() { HEADER_LEN } else { room };
    output.write_all(
        &[
            &SIGNATURE[..],
            &(HEADER_LEN as u16).to_le_bytes(),
            &(len - HEADER_LEN).to_le_bytes(),
        ]
        .concat(),
    )?;
    for (index, (entry, mut header)) in entries.iter().zip(headers).enumerate() {
        let padding = if index == padded { spare } else { 0 };
        let padded_len = u64::from_le_bytes(field(&header, 8)) + padding;
        put(&mut header, 8, padded_len.to_le_bytes());
        output.write_all(&header)?;
        copy(
            entry.source,
            entry.range.start + header.len() as u64..entry.range.end,
            output,
        )?;
        zeros(padding, output)?;
    }
    Ok(zeros(room - len, output)?)
}

fn copy(source: &dyn ReadAt, range: Range<u64>, output: &mut impl Write) -> io::Result<()> {
    const BLOCK: u64 = 1 << 20;
    let mut buffer = vec![0; BLOCK.min(range.end - range.start) as usize];
    range.clone().step_by(BLOCK as usize).try_for_each(|start| {
        let block = &mut buffer[..BLOCK.min(range.end - start) as usize];
        source
            .read_exact_at(block, start)
            .and_then(|()| output.write_all(block))
    })
}

fn zeros(len: u64, output: &mut impl Write) -> io::Result<()> {
    io::copy(&mut io::Read::take(io::repeat(0), len), output).map(drop)
}
