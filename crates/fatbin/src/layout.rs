//! Host file formats: where their sections lie and which libraries they need.

mod elf;
pub(crate) mod pe;

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use object::read::{ReadCache, ReadCacheOps};

use crate::source::{field, read_vec};
use crate::{Error, Placement, ReadAt, Result, cubin, fatbin, ptx};

/// How many leading bytes [`sniff`] wants.
pub(crate) const HEAD_LEN: u64 = 4096;
/// No table that is read whole comes near this.
const MAX_TABLE_LEN: usize = 64 << 20;
pub(crate) const WRAPPER_MAGIC: &[u8] = &[0xB1, 0x43, 0x62, 0x46];
const MAX_NEEDED: usize = 4096;

/// The kinds of file that can hold GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// An ELF library or program.
    Elf,
    /// An ELF object file, not yet linked.
    Object,
    /// A Windows DLL, Python extension or program.
    Pe,
    /// A static library.
    Archive,
    /// A bare fatbin.
    Fatbin,
    /// A bare cubin.
    Cubin,
    /// PTX text.
    Ptx,
}

/// Tells a file's format from its first bytes. 4096 of them are enough.
pub fn sniff(head: &[u8]) -> Option<Format> {
    let u16_at = |at: usize| (head.len() >= at + 2).then(|| u16::from_le_bytes(field(head, at)));
    match head {
        [0x7f, b'E', b'L', b'F', ..] if u16_at(18) == Some(cubin::MACHINE) => Some(Format::Cubin),
        [0x7f, b'E', b'L', b'F', ..] if u16_at(16) == Some(1) => Some(Format::Object),
        [0x7f, b'E', b'L', b'F', ..] => Some(Format::Elf),
        [b'M', b'Z', ..] if pe::has_signature(head) => Some(Format::Pe),
        _ if head.starts_with(b"!<arch>\n") => Some(Format::Archive),
        _ if head.starts_with(&fatbin::SIGNATURE) => Some(Format::Fatbin),
        _ => ptx::version(head).map(|_| Format::Ptx),
    }
}

#[derive(Default)]
pub(crate) struct Layout {
    /// Sections that may hold fatbins, by their place in the whole source.
    pub sections: Vec<(Placement, Range<u64>)>,
    /// False where no section table says which fatbins are whose.
    pub has_sections: bool,
    /// The section with one wrapper for each fatbin that the program registers.
    wrappers: Range<u64>,
    /// How many fatbins the file must hold at least.
    pub registered: usize,
    pub needed: Vec<String>,
    pub cpu: Option<&'static str>,
}

impl Layout {
    /// Reads the layout of the file that occupies `range` of `source`.
    pub fn read(source: &dyn ReadAt, range: Range<u64>, format: Option<Format>) -> Result<Self> {
        let len = range.end - range.start;
        let mut layout = match format {
            Some(Format::Elf | Format::Object) => {
                with_cache(source, range.clone(), |data| elf::layout(data, len))?
            }
            Some(Format::Pe) => with_cache(source, range.clone(), |data| pe::layout(data, len))?,
            _ => Self::default(),
        };
        let wrappers_len = (layout.wrappers.end - layout.wrappers.start).min(MAX_TABLE_LEN as u64);
        let wrappers = read_vec(source, range.start + layout.wrappers.start, wrappers_len)?;
        // Where code was device-linked (version 2), the linker may discard the inputs and keep their wrappers.
        let versions =
            || memchr::memmem::find_iter(&wrappers, WRAPPER_MAGIC).map(|at| wrappers.get(at + 4));
        layout.registered = if versions().any(|version| version != Some(&1)) {
            0
        } else {
            versions().count()
        };
        if !layout.has_sections {
            layout.sections.push((Placement::Main, 0..len));
        }
        for (_, section) in &mut layout.sections {
            *section = section.start + range.start..section.end + range.start;
        }
        layout.sections.sort_by_key(|(_, section)| section.start);
        if layout
            .sections
            .windows(2)
            .any(|pair| pair[0].1.end > pair[1].1.start)
        {
            return crate::corrupt("its sections overlap");
        }
        Ok(layout)
    }

    fn add_section(&mut self, name: &[u8], range: Range<u64>, is_data: bool) {
        self.has_sections = true;
        let placement = match name {
            _ if range.is_empty() => return,
            // PE cuts names to eight bytes.
            b".nv_fatbin" | b".nv_fatb" => Placement::Main,
            b"__nv_relfatbin" | b"__nv_rel" => Placement::Relocatable,
            b".nvFatBinSegment" | b".nvFatBi" => return self.wrappers = range,
            _ if is_data => Placement::Embedded,
            _ => return,
        };
        self.sections.push((placement, range));
    }
}

/// The tables that the start of a file points to, which a stream must keep.
pub(crate) fn landmarks(head: &[u8], format: Format) -> Vec<Range<u64>> {
    match format {
        Format::Elf | Format::Object => elf::landmarks(head),
        Format::Pe => pe::landmarks(head),
        _ => None,
    }
    .unwrap_or_default()
}

/// Calls `each` with the place of every member of a static library.
pub(crate) fn for_each_member(
    source: &dyn ReadAt,
    mut each: impl FnMut(Range<u64>) -> Result<()>,
) -> Result<()> {
    let len = source.size()?;
    with_cache(source, 0..len, |data| {
        for member in object::read::archive::ArchiveFile::parse(data)?.members() {
            let (start, size) = member?.file_range();
            each(inside(start, size, len, "an archive member")?)?;
        }
        Ok(())
    })
}

fn inside(start: u64, size: u64, file_len: u64, what: &str) -> Result<Range<u64>> {
    match start.checked_add(size) {
        Some(end) if end <= file_len => Ok(start..end),
        _ => crate::corrupt(format!(
            "{what} runs past the end of the file ({file_len} bytes)"
        )),
    }
}

type Cache<'a> = ReadCache<Window<'a>>;

/// Lends `object` a view of `source`, and restores the I/O errors that its interface swallows.
pub(crate) fn with_cache<T>(
    source: &dyn ReadAt,
    range: Range<u64>,
    read: impl FnOnce(&Cache) -> Result<T>,
) -> Result<T> {
    let failure = RefCell::new(None);
    let result = read(&ReadCache::new(Window {
        source,
        position: range.start,
        range,
        failure: &failure,
    }));
    failure
        .take()
        .map_or(result, |error: io::Error| Err(Error::from(error)))
}

pub(crate) struct Window<'a> {
    source: &'a dyn ReadAt,
    range: Range<u64>,
    position: u64,
    failure: &'a RefCell<Option<io::Error>>,
}

impl ReadCacheOps for Window<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        Ok(self.range.end - self.range.start)
    }

    fn seek(&mut self, position: u64) -> Result<u64, ()> {
        self.position = self.range.start.checked_add(position).ok_or(())?;
        Ok(position)
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, ()> {
        let len = (buffer.len() as u64).min(self.range.end.saturating_sub(self.position)) as usize;
        self.read_exact(&mut buffer[..len]).map(|()| len)
    }

    fn read_exact(&mut self, buffer: &mut [u8]) -> Result<(), ()> {
        if buffer.len() > MAX_TABLE_LEN {
            return Err(());
        }
        self.source
            .read_exact_at(buffer, self.position)
            .map_err(|error| *self.failure.borrow_mut() = Some(error))?;
        self.position += buffer.len() as u64;
        Ok(())
    }
}

/// The library name that starts at `offset`.
fn name_at(data: &Cache, offset: u64, file_len: u64) -> Result<String> {
    match object::ReadRef::read_bytes_at_until(data, offset..file_len, 0) {
        Ok(name) => Ok(String::from_utf8_lossy(name).into_owned()),
        Err(()) => crate::corrupt("the name of a needed library cannot be read"),
    }
}
