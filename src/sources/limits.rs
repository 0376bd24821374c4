//! How far an archive may unpack, and tar files read within that.

use std::cell::Cell;
use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The largest real library is under 3 GiB.
pub(crate) const MAX_MEMBER_LEN: u64 = 16 << 30;
pub(crate) const MAX_TOTAL_LEN: u64 = 64 << 30;
/// Real libraries shrink less than tenfold.
const MAX_RATIO: u64 = 200;
/// The ratio is held against an archive only from this size on.
const RATIO_FROM_LEN: u64 = 256 << 20;
/// Bounds a tar entry's long name and attributes, which are read into memory, and the padding at the end.
const MAX_TAR_HEADER_LEN: u64 = 4 << 20;

pub(crate) fn exceeded(what: impl std::fmt::Display) -> io::Error {
    io::Error::new(
        io::ErrorKind::FileTooLarge,
        format!("past a size limit: {what}"),
    )
}

/// What an archive and the archives in it may still unpack to.
pub(crate) struct Budget {
    packed: AtomicU64,
    spent: AtomicU64,
    ceiling: u64,
    is_piped: bool,
}

impl Budget {
    pub fn new(packed: u64, ceiling: u64) -> Self {
        Self {
            packed: packed.into(),
            spent: 0.into(),
            ceiling,
            is_piped: false,
        }
    }

    /// For a pipe, whose bytes are counted as they come.
    pub fn piped(ceiling: u64) -> Self {
        Self {
            is_piped: true,
            ..Self::new(0, ceiling)
        }
    }

    pub fn earn(&self, packed: u64) {
        self.packed.fetch_add(packed, Relaxed);
    }

    fn allows(&self, len: u64) -> io::Result<()> {
        let allowed = self
            .packed
            .load(Relaxed)
            .saturating_mul(MAX_RATIO)
            .clamp(RATIO_FROM_LEN, self.ceiling);
        match self.spent.load(Relaxed).saturating_add(len) <= allowed {
            true => Ok(()),
            false => Err(exceeded(format_args!(
                "it unpacks to over {MAX_RATIO} times its size, or {} GiB",
                self.ceiling >> 30
            ))),
        }
    }

    pub fn spend(&self, len: u64) -> io::Result<()> {
        self.allows(len).map(|()| {
            self.spent.fetch_add(len, Relaxed);
        })
    }
}

/// Shows the bytes of every read to a function, which may refuse them.
pub(crate) struct Watched<R, F>(pub R, pub F);

impl<R: Read, F: FnMut(&[u8]) -> io::Result<()>> Read for Watched<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.0.read(buffer)?;
        self.1(&buffer[..len]).map(|()| len)
    }
}

/// Calls `each` with every entry, and reads to the end, where a compressed stream has its checksum.
pub(crate) fn each_in_tar(
    reader: impl Read,
    budget: &Budget,
    mut each: impl FnMut(&mut tar::Entry<&mut dyn Read>) -> io::Result<()>,
) -> io::Result<()> {
    let room = Cell::new(MAX_TAR_HEADER_LEN);
    let mut reader = Watched(reader, |bytes: &[u8]| {
        let left = room.get().checked_sub(bytes.len() as u64);
        room.set(left.ok_or_else(|| exceeded("a tar header or trailer of more than 4 MiB"))?);
        budget.spend(bytes.len() as u64)
    });
    for entry in tar::Archive::new(&mut reader as &mut dyn Read).entries()? {
        let mut entry = entry?;
        room.set(u64::MAX);
        match entry.size() {
            // The size counts the holes, which the stream does not hold.
            len if entry.header().entry_type().is_gnu_sparse() => budget.spend(len)?,
            len if !budget.is_piped => budget.allows(len)?,
            _ => {}
        }
        each(&mut entry)?;
        io::copy(&mut entry, &mut io::sink())?;
        room.set(MAX_TAR_HEADER_LEN);
    }
    io::copy(&mut reader, &mut io::sink()).map(drop)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_pipe_pays_for_a_large_first_entry_as_it_comes() {
        let len = 2 * RATIO_FROM_LEN;
        let mut header = tar::Header::new_gnu();
        header.set_size(len);
        header.set_cksum();
        let archive = || {
            header
                .as_bytes()
                .chain(std::fs::File::open("/dev/zero").unwrap().take(len + 1024))
        };
        let budget = Budget::piped(MAX_TOTAL_LEN);
        let pipe = Watched(archive(), |bytes: &[u8]| {
            budget.earn(bytes.len() as u64);
            Ok(())
        });
        each_in_tar(pipe, &budget, |_| Ok(())).unwrap();
        let refusal =
            each_in_tar(archive(), &Budget::new(1000, MAX_TOTAL_LEN), |_| Ok(())).unwrap_err();
        assert_eq!(refusal.kind(), io::ErrorKind::FileTooLarge);
    }
}
