//! Positioned reads. Memory maps are avoided: touching each header would leave the whole file resident.

use std::cell::RefCell;
use std::fs::File;
use std::io;

/// Bytes that can be read at any position.
pub trait ReadAt {
    /// The total number of bytes.
    fn size(&self) -> io::Result<u64>;

    /// Fills `buffer` from `offset`, or fails with [`io::ErrorKind::UnexpectedEof`].
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
}

impl ReadAt for &[u8] {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len() as u64)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = usize::try_from(offset)
            .ok()
            .and_then(|start| self.get(start..));
        let bytes = rest
            .and_then(|rest| rest.get(..buffer.len()))
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        buffer.copy_from_slice(bytes);
        Ok(())
    }
}

impl ReadAt for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    #[cfg(unix)]
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }

    /// Threads share a file, so the offset must go with each read.
    #[cfg(windows)]
    fn read_exact_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        while !buffer.is_empty() {
            let len = std::os::windows::fs::FileExt::seek_read(self, buffer, offset)?;
            if len == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            buffer = &mut buffer[len..];
            offset += len as u64;
        }
        Ok(())
    }

    #[cfg(not(any(unix, windows)))]
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        use std::io::{Read, Seek};
        let mut file = self;
        file.seek(io::SeekFrom::Start(offset))?;
        file.read_exact(buffer)
    }
}

pub(crate) fn read_vec(source: &dyn ReadAt, offset: u64, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; usize::try_from(len).map_err(io::Error::other)?];
    source.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

/// The `N` bytes at `at`, which the caller knows to be inside `bytes`.
pub(crate) fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
    std::array::from_fn(|index| bytes[at + index])
}

/// Serves small reads that follow each other, such as a fatbin's header and its first entry, from one larger read.
pub(crate) struct ReadAhead<'a> {
    source: &'a dyn ReadAt,
    len: u64,
    block: RefCell<(u64, Vec<u8>)>,
}

impl<'a> ReadAhead<'a> {
    /// It holds a header and a packed image without kernels. Copying much more costs more than a second call.
    const BLOCK_LEN: u64 = 1024;

    pub fn new(source: &'a dyn ReadAt) -> io::Result<Self> {
        Ok(Self {
            source,
            len: source.size()?,
            block: RefCell::default(),
        })
    }
}

impl ReadAt for ReadAhead<'_> {
    fn size(&self) -> io::Result<u64> {
        Ok(self.len)
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let (start, block) = &mut *self.block.borrow_mut();
        if offset >= *start
            && block
                .as_slice()
                .read_exact_at(buffer, offset - *start)
                .is_ok()
        {
            return Ok(());
        }
        let len = Self::BLOCK_LEN.min(self.len.saturating_sub(offset));
        if buffer.len() as u64 >= len {
            return self.source.read_exact_at(buffer, offset);
        }
        *start = offset;
        block.resize(len as usize, 0);
        self.source
            .read_exact_at(block, offset)
            .inspect_err(|_| block.clear())?;
        block.as_slice().read_exact_at(buffer, 0)
    }
}
