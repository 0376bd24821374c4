//! Positioned reads over input that only moves forward, such as a zip member.
//!
//! The tables that describe a library come last and point backwards. So the recent past is kept, along with
//! the few older chunks that look like tables. A read that misses both starts the stream again: slow, rare
//! and still right.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::ops::Range;

use memchr::memmem::Finder;

use crate::ReadAt;
use crate::layout::WRAPPER_MAGIC;

const CHUNK: u64 = 64 << 10;
/// How far behind the newest read a read is sure to need no restart.
pub(crate) const LOOK_BACK: u64 = 8 << 20;
const RECENT_CHUNKS: u64 = LOOK_BACK / CHUNK + 2;
/// Every cubin has a section table too, so a large library has too many marks to keep. Its own are near its ends.
const FIRST_KEPT_CHUNKS: usize = 128;
const LAST_KEPT_CHUNKS: usize = 256;
const MAX_RESTARTS: u32 = 8;
/// Bytes that mark the fatbin wrappers, the names of sections and of needed libraries, and the start of an archive member.
const TABLE_MARKS: [&[u8]; 7] = [
    WRAPPER_MAGIC,
    b".shstrtab",
    b".so\0",
    b".so.",
    b".dll\0",
    b".DLL\0",
    b"\x7fELF\x02\x01\x01\0",
];

pub(crate) type Opener<'a> = dyn FnMut() -> io::Result<Box<dyn Read + 'a>> + 'a;

pub(crate) struct Stream<'a> {
    len: u64,
    state: RefCell<State<'a>>,
}

struct State<'a> {
    open: Box<Opener<'a>>,
    reader: Box<dyn Read + 'a>,
    restarts: u32,
    next_chunk: u64,
    chunks: BTreeMap<u64, Vec<u8>>,
    /// Chunks that outlive the recent past: those asked for, and those beside a table mark.
    wanted: Vec<Range<u64>>,
    marked: BTreeSet<u64>,
    marks: Vec<Finder<'static>>,
}

impl<'a> Stream<'a> {
    pub fn new(mut open: Box<Opener<'a>>, len: u64) -> io::Result<Self> {
        let state = State {
            reader: open()?,
            open,
            restarts: 0,
            next_chunk: 0,
            chunks: BTreeMap::new(),
            wanted: Vec::new(),
            marked: [0].into(),
            marks: TABLE_MARKS.iter().map(Finder::new).collect(),
        };
        Ok(Self {
            len,
            state: RefCell::new(state),
        })
    }

    /// Promises that these bytes will be read after the stream has passed them.
    pub fn keep(&self, bytes: Range<u64>) {
        let first = bytes.start / CHUNK;
        let end = bytes.end.div_ceil(CHUNK).min(first + RECENT_CHUNKS);
        self.state.borrow_mut().wanted.push(first..end);
    }

    /// Reads to the end, which is where a zip reader checks its checksum.
    pub fn finish(&self) -> io::Result<()> {
        let state = &mut *self.state.borrow_mut();
        while state.next_chunk * CHUNK < self.len {
            state.advance(self.len)?;
        }
        match state.reader.read(&mut [0])? {
            0 => Ok(()),
            _ => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "longer than its stated size",
            )),
        }
    }
}

impl State<'_> {
    fn advance(&mut self, len: u64) -> io::Result<()> {
        let index = self.next_chunk;
        let mut chunk = index
            .checked_sub(RECENT_CHUNKS)
            .and_then(|old| self.release(old))
            .unwrap_or_default();
        chunk.resize(CHUNK.min(len - index * CHUNK) as usize, 0);
        self.reader.read_exact(&mut chunk)?;
        if self.marks.iter().any(|mark| mark.find(&chunk).is_some()) {
            self.marked
                .extend([index.saturating_sub(1), index, index + 1]);
        }
        while self.marked.len() > FIRST_KEPT_CHUNKS + LAST_KEPT_CHUNKS
            && let Some(&middle) = self.marked.iter().nth(FIRST_KEPT_CHUNKS)
        {
            self.marked.remove(&middle);
            if middle + RECENT_CHUNKS <= index {
                self.release(middle);
            }
        }
        self.chunks.insert(index, chunk);
        self.next_chunk += 1;
        Ok(())
    }

    /// Drops a chunk that has left the recent past, unless it is kept, and hands back its buffer.
    fn release(&mut self, old: u64) -> Option<Vec<u8>> {
        let kept =
            self.marked.contains(&old) || self.wanted.iter().any(|range| range.contains(&old));
        if kept { None } else { self.chunks.remove(&old) }
    }

    fn chunk(&mut self, index: u64, len: u64) -> io::Result<&[u8]> {
        if !self.chunks.contains_key(&index) && index < self.next_chunk {
            self.restarts += 1;
            if self.restarts > MAX_RESTARTS {
                return Err(io::Error::other(
                    "its tables are too scattered to read from an archive; unpack it",
                ));
            }
            self.reader = (self.open)()?;
            self.next_chunk = 0;
        }
        while !self.chunks.contains_key(&index) {
            self.advance(len)?;
        }
        Ok(&self.chunks[&index])
    }
}

impl ReadAt for Stream<'_> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        if offset
            .checked_add(buffer.len() as u64)
            .is_none_or(|end| end > self.len)
        {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mut state = self.state.borrow_mut();
        while !buffer.is_empty() {
            let available = &state.chunk(offset / CHUNK, self.len)?[(offset % CHUNK) as usize..];
            let (filled, rest) = buffer.split_at_mut(available.len().min(buffer.len()));
            filled.copy_from_slice(&available[..filled.len()]);
            offset += filled.len() as u64;
            buffer = rest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    #[test]
    fn only_a_read_of_forgotten_bytes_restarts_the_stream() {
        let mut data: Vec<u8> = (0..2 * LOOK_BACK)
            .map(|index| (index / CHUNK) as u8)
            .collect();
        data[10 * CHUNK as usize..][..9].copy_from_slice(b".shstrtab");
        let opened = Cell::new(0);
        let open = || {
            opened.set(opened.get() + 1);
            Ok(Box::new(data.as_slice()) as Box<dyn Read>)
        };
        let stream = Stream::new(Box::new(open), data.len() as u64).unwrap();
        stream.keep(20 * CHUNK..20 * CHUNK + 1);
        stream.finish().unwrap();
        for (chunk, opens) in [(0, 1), (11, 1), (20, 1), (200, 1), (30, 2)] {
            let mut byte = [0];
            stream
                .read_exact_at(&mut byte, chunk * CHUNK + 100)
                .unwrap();
            assert_eq!((u64::from(byte[0]), opened.get()), (chunk, opens));
        }
    }

    #[test]
    fn tables_at_both_ends_outlast_any_number_of_marks_between() {
        let mut data = vec![0; 1000 * CHUNK as usize];
        data.chunks_mut(CHUNK as usize)
            .take(800)
            .for_each(|chunk| chunk[..9].copy_from_slice(b".shstrtab"));
        let mut once = Some(Box::new(data.as_slice()) as Box<dyn Read>);
        let stream = Stream::new(
            Box::new(move || once.take().ok_or(io::ErrorKind::Other.into())),
            data.len() as u64,
        )
        .unwrap();
        stream.finish().unwrap();
        let is_kept =
            [100, 799, 400].map(|chunk| stream.read_exact_at(&mut [0], chunk * CHUNK).is_ok());
        assert_eq!(is_kept, [true, true, false]);
    }
}
