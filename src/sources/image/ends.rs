//! Keeps the parts of a large library that describe its links, as it streams past.

use std::io;
use std::ops::Range;

use kernelfit_fatbin::ReadAt;
use kernelfit_fatbin::links::dynamic_segment;

/// Linkers put the symbol tables at the start, and patchelf moves them to the end.
const END_LEN: u64 = 16 << 20;

pub(super) struct Ends {
    len: u64,
    position: u64,
    kept: Vec<(Range<u64>, Vec<u8>)>,
}

impl Ends {
    /// `head` is the start of the file, which has already passed.
    pub fn new(head: &[u8], len: u64) -> Self {
        let ranges = [0..END_LEN, len.saturating_sub(END_LEN)..len]
            .into_iter()
            .chain(dynamic_segment(head));
        let mut ends = Self {
            len,
            position: 0,
            kept: ranges.map(|range| (range, Vec::new())).collect(),
        };
        ends.take(head);
        ends
    }

    /// Takes the next bytes of the file.
    pub fn take(&mut self, bytes: &[u8]) {
        let end = self.position + bytes.len() as u64;
        for (range, kept) in &mut self.kept {
            let from = range.start.max(self.position);
            let to = range.end.min(end);
            if from < to {
                kept.extend(&bytes[(from - self.position) as usize..(to - self.position) as usize]);
            }
        }
        self.position = end;
    }
}

impl ReadAt for Ends {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        for (range, kept) in &self.kept {
            if offset >= range.start
                && kept
                    .as_slice()
                    .read_exact_at(buffer, offset - range.start)
                    .is_ok()
            {
                return Ok(());
            }
        }
        Err(io::ErrorKind::NotSeekable.into())
    }
}
