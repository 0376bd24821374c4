//! What a library asks of the dynamic loader, and what it offers to other libraries.

mod elf;
mod pe;

use std::io;

pub use self::elf::dynamic_segment;
use crate::layout::HEAD_LEN;
use crate::source::{ReadAhead, read_vec};
use crate::{Error, Format, ReadAt, Result, corrupt, sniff};

/// The largest real libraries have about 200,000 symbols.
const MAX_SYMBOLS: u64 = 4 << 20;
/// Of libraries, versions and entries of the dynamic segment.
const MAX_ENTRIES: u64 = 4096;
const MAX_NAME_LEN: usize = 64 << 10;
/// All the names of one file together. Entries can share their bytes, so the file's size is no limit.
const MAX_NAMES_LEN: usize = 128 << 20;

/// The links of one ELF or PE file.
#[derive(Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Links {
    /// Whether it is a PE file.
    pub is_windows: bool,
    /// Its CPU, as its format numbers them.
    pub machine: u16,
    /// The name that it answers to once it is loaded.
    pub soname: Option<String>,
    /// The libraries that are loaded with it, in order.
    pub needed: Vec<String>,
    /// Folders that are searched before `LD_LIBRARY_PATH`, also for the libraries that it brings in.
    pub rpath: Vec<String>,
    /// Folders that are searched after `LD_LIBRARY_PATH`. If it has this, its `rpath` does not count.
    pub runpath: Option<Vec<String>>,
    /// The symbols that some other file must define. Weak ones are left out.
    pub imports: Vec<Import>,
    /// The libraries and symbol versions that its imports are tied to.
    pub origins: Vec<Origin>,
    /// The symbol versions that it defines.
    pub versions: Vec<String>,
    /// Whether loading it would make the stack executable.
    pub wants_executable_stack: bool,
    /// The hashes of the symbols that it defines, sorted.
    exports: Vec<u32>,
}

/// A symbol that a file needs.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Import {
    /// As the linker spells it.
    pub name: Box<str>,
    /// A place in [`Links::origins`].
    pub origin: Option<u16>,
    hash: u32,
}

/// A library that imports must come from.
#[derive(Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Origin {
    /// One of the names in [`Links::needed`].
    pub library: String,
    /// The symbol version that the library must define. PE files have none.
    pub version: Option<String>,
}

impl Links {
    /// Reads a 64-bit ELF file or a PE file.
    pub fn read(source: &dyn ReadAt) -> Result<Self> {
        let head = read_vec(source, 0, source.size()?.min(HEAD_LEN))?;
        let mut links = match sniff(&head) {
            Some(Format::Elf) => elf::read(source)?,
            Some(Format::Pe) => pe::read(source)?,
            _ => return Err(Error::Unrecognised),
        };
        links.exports.sort_unstable();
        Ok(links)
    }

    /// Whether it defines the symbol. Only hashes are compared, so about one absent symbol in 50,000 is
    /// taken for defined by the largest libraries.
    pub fn defines(&self, import: &Import) -> bool {
        self.exports.binary_search(&import.hash).is_ok()
    }

    /// Roughly how many bytes of memory it takes.
    pub fn weight(&self) -> usize {
        self.imports
            .iter()
            .map(|import| import.name.len() + 32)
            .sum::<usize>()
            + 4 * self.exports.len()
    }
}

impl Import {
    fn new(name: String, origin: Option<u16>) -> Self {
        Self {
            hash: gnu_hash(&name),
            name: name.into(),
            origin,
        }
    }
}

fn gnu_hash(name: &str) -> u32 {
    name.bytes().fold(5381, |hash: u32, byte| {
        hash.wrapping_mul(33).wrapping_add(byte.into())
    })
}

/// Reads the names of one file.
struct Names<'a> {
    source: ReadAhead<'a>,
    total_len: usize,
}

impl<'a> Names<'a> {
    fn new(source: &'a dyn ReadAt) -> io::Result<Self> {
        Ok(Self {
            source: ReadAhead::new(source)?,
            total_len: 0,
        })
    }

    /// The text from `offset` to the next NUL.
    fn at(&mut self, offset: u64) -> Result<String> {
        let mut name = Vec::new();
        let mut block = [0; 128];
        loop {
            let start = offset.saturating_add(name.len() as u64);
            let len = self
                .source
                .size()?
                .saturating_sub(start)
                .min(block.len() as u64) as usize;
            if len == 0 || name.len() > MAX_NAME_LEN {
                return corrupt("a name in its tables has no end");
            }
            self.source.read_exact_at(&mut block[..len], start)?;
            let end = memchr::memchr(0, &block[..len]);
            name.extend(&block[..end.unwrap_or(len)]);
            if end.is_some() {
                break;
            }
        }
        self.total_len += name.len() + 1;
        if self.total_len > MAX_NAMES_LEN {
            return Err(Error::TooLarge("more than 128 MiB of symbol names".into()));
        }
        Ok(String::from_utf8_lossy(&name).into_owned())
    }
}

/// Reads `count` entries of `N` bytes each.
fn table<const N: usize>(source: &dyn ReadAt, offset: u64, count: u64) -> Result<Vec<[u8; N]>> {
    if count > MAX_SYMBOLS || offset.saturating_add(count * N as u64) > source.size()? {
        return corrupt("one of its symbol tables runs past the end of the file");
    }
    let mut entries = vec![[0; N]; count as usize];
    source.read_exact_at(entries.as_flattened_mut(), offset)?;
    Ok(entries)
}

fn words(source: &dyn ReadAt, offset: u64, count: u64) -> Result<Vec<u32>> {
    Ok(table(source, offset, count)?
        .into_iter()
        .map(u32::from_le_bytes)
        .collect())
}
