//! Zip members as checked streams, from a file or from byte ranges of a server.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;

use kernelfit_fatbin::ReadAt;
use rawzip::{CompressionMethod, ZipLocator};

use super::limits::{Budget, MAX_MEMBER_LEN, MAX_TOTAL_LEN, exceeded};

const MAX_MEMBERS: usize = 500_000;
const LOCAL_HEADER_LEN: usize = 30;
const DIRECTORY_BLOCK: u64 = 1 << 20;

/// Bytes that can be read from any range.
pub(crate) trait Blob: Send + Sync {
    fn len(&self) -> u64;
    fn open(&self, range: Range<u64>) -> io::Result<Box<dyn Read + '_>>;

    /// How many members to read at once.
    fn streams(&self) -> usize {
        rayon::current_num_threads().min(4)
    }

    /// Announces how many bytes the members of interest have.
    fn expect(&self, _bytes: u64) {}

    /// A failure of the transport, which says nothing about the content.
    fn failure(&self) -> Option<crate::Error> {
        None
    }
}

pub(crate) struct LocalFile {
    file: File,
    len: u64,
}

impl LocalFile {
    pub fn new(file: File) -> io::Result<Self> {
        Ok(Self {
            len: file.size()?,
            file,
        })
    }
}

impl Blob for LocalFile {
    fn len(&self) -> u64 {
        self.len
    }

    fn open(&self, range: Range<u64>) -> io::Result<Box<dyn Read + '_>> {
        struct Part<'a>(&'a File, Range<u64>);
        impl Read for Part<'_> {
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                let len = (self.1.end - self.1.start).min(buffer.len() as u64) as usize;
                self.0.read_exact_at(&mut buffer[..len], self.1.start)?;
                self.1.start += len as u64;
                Ok(len)
            }
        }
        Ok(Box::new(Part(&self.file, range)))
    }
}

pub(crate) struct Member {
    pub path: String,
    pub len: u64,
    /// From its local header to that of the next member.
    pub place: Range<u64>,
    pub permissions: u32,
    packed_len: u64,
    pub crc: u32,
    pub method: CompressionMethod,
}

fn invalid(message: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message.into())
}

/// Serves rawzip's small reads from large blocks, so that a remote directory takes few requests.
struct Blocks<'a>(&'a dyn Blob, RefCell<(u64, Vec<u8>)>);

impl rawzip::ReaderAt for Blocks<'_> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let (start, block) = &mut *self.1.borrow_mut();
        if !(*start..*start + block.len() as u64).contains(&offset) {
            block.clear();
            *start = offset.min(self.0.len());
            self.0
                .open(*start..self.0.len().min(*start + DIRECTORY_BLOCK))?
                .read_to_end(block)?;
        }
        block
            .get((offset - *start) as usize..)
            .unwrap_or_default()
            .read(buffer)
    }
}

pub(crate) fn members(blob: &dyn Blob) -> io::Result<Vec<Member>> {
    let broken = |error: rawzip::Error| invalid(format!("truncated or corrupt zip file: {error}"));
    let mut buffer = vec![0; 1 << 15];
    let locator = ZipLocator::new().max_search_space(1 << 17);
    let archive = locator
        .locate_in_reader(Blocks(blob, RefCell::default()), &mut buffer, blob.len())
        .map_err(|(_, error)| broken(error))?;
    buffer.resize(rawzip::RECOMMENDED_BUFFER_SIZE.max(1 << 18), 0);
    let mut entries = archive.entries(&mut buffer);
    let mut members = Vec::new();
    while let Some(entry) = entries.next_entry().map_err(broken)? {
        members.push(Member {
            path: String::from_utf8_lossy(entry.file_path().as_ref()).replace('\\', "/"),
            len: entry.uncompressed_size_hint(),
            place: entry.local_header_offset()..0,
            packed_len: entry.compressed_size_hint(),
            permissions: entry.mode().permissions(),
            crc: entry.crc32(),
            method: entry.compression_method(),
        });
        if members.len() > MAX_MEMBERS {
            return Err(exceeded(format_args!("more than {MAX_MEMBERS} members")));
        }
    }
    // Old writers let the count wrap at 16 bits.
    if (members.len() as u64 ^ archive.entries_hint()) & 0xffff != 0 {
        return Err(invalid(
            "truncated or corrupt zip file: its directory ends early",
        ));
    }

    members.sort_by_key(|member| member.place.start);
    let mut end = archive.directory_offset().min(blob.len());
    for member in members.iter_mut().rev() {
        member.place.end = std::mem::replace(&mut end, member.place.start);
        if member.place.start.saturating_add(member.packed_len) >= member.place.end {
            return Err(invalid(format!(
                "corrupt zip file: {} overlaps what follows it",
                member.path
            )));
        }
    }
    let budget = Budget::new(blob.len(), MAX_TOTAL_LEN);
    members
        .iter()
        .try_for_each(|member| budget.spend(member.len))?;
    Ok(members)
}

impl Member {
    /// The whole member. Its last read fails if the checksum does not match.
    pub fn open<'a>(&self, blob: &'a dyn Blob) -> io::Result<Box<dyn Read + 'a>> {
        Budget::new(self.packed_len, MAX_MEMBER_LEN).spend(self.len)?;
        let unpacked = self.unpack(blob, self.place.end, 1 << 17)?;
        Ok(Box::new(Checked {
            reader: flate2::CrcReader::new(unpacked),
            left: self.len,
            crc: self.crc,
        }))
    }

    /// Up to `len` leading bytes, fetching little more than that.
    pub fn head(&self, blob: &dyn Blob, len: u64) -> io::Result<Vec<u8>> {
        let end = self
            .place
            .end
            .min(self.place.start + self.path.len() as u64 + len + 1024);
        let mut head = Vec::new();
        match self
            .unpack(blob, end, 1 << 13)?
            .take(len)
            .read_to_end(&mut head)
        {
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof || end == self.place.end => {
                Err(error)
            }
            _ => Ok(head),
        }
    }

    /// Its bytes as they are stored, which another zip file can take over.
    pub fn packed<'a>(&self, blob: &'a dyn Blob) -> io::Result<impl Read + use<'a>> {
        self.stored(blob, self.place.end, 1 << 17)
    }

    fn stored<'a>(
        &self,
        blob: &'a dyn Blob,
        end: u64,
        buffer_len: usize,
    ) -> io::Result<impl io::BufRead + use<'a>> {
        let mut reader = BufReader::with_capacity(buffer_len, blob.open(self.place.start..end)?);
        let mut header = [0; LOCAL_HEADER_LEN];
        reader.read_exact(&mut header)?;
        if !header.starts_with(b"PK\x03\x04") {
            return Err(invalid("its header in the zip file is corrupt"));
        }
        let u16_at = |at: usize| u64::from(u16::from_le_bytes([header[at], header[at + 1]]));
        io::copy(
            &mut (&mut reader).take(u16_at(26) + u16_at(28)),
            &mut io::sink(),
        )?;
        Ok(reader.take(self.packed_len))
    }

    fn unpack<'a>(
        &self,
        blob: &'a dyn Blob,
        end: u64,
        buffer_len: usize,
    ) -> io::Result<Box<dyn Read + 'a>> {
        let packed = self.stored(blob, end, buffer_len)?;
        Ok(match self.method {
            CompressionMethod::STORE => Box::new(packed),
            CompressionMethod::DEFLATE => Box::new(flate2::bufread::DeflateDecoder::new(packed)),
            CompressionMethod::BZIP2 => Box::new(bzip2::bufread::BzDecoder::new(packed)),
            CompressionMethod::ZSTD => Box::new(zstd::Decoder::with_buffer(packed)?),
            method => {
                return Err(invalid(format!(
                    "it is packed with {method}, which kernelfit cannot unpack"
                )));
            }
        })
    }
}

struct Checked<R> {
    reader: flate2::CrcReader<R>,
    left: u64,
    crc: u32,
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.reader.read(buffer)?;
        self.left = self
            .left
            .checked_sub(len as u64)
            .ok_or_else(|| invalid("corrupt: longer than the zip file says"))?;
        if len == 0 && !buffer.is_empty() && (self.left != 0 || self.reader.crc().sum() != self.crc)
        {
            return Err(invalid(
                "corrupt: it does not match its checksum in the zip file",
            ));
        }
        Ok(len)
    }
}
