//! Finds the fatbins in a stretch of bytes, stepping over their contents.

use std::ops::Range;

use memchr::memmem::Finder;

use crate::fatbin::{Parser, SIGNATURE};
use crate::image::MAX_IMAGE_LEN;
use crate::{Error, Fatbin, ReadAt, Result};

/// Names by which a program loads the driver or NVIDIA's run-time compiler.
const DRIVER_NAMES: [&[u8]; 4] = [b"libcuda.so", b"nvcuda.dll", b"libnvrtc.so", b"nvrtc64_"];
/// Longer than the signature and every driver name, so that none is lost between two blocks.
const OVERLAP: usize = 16;
const FIRST_BLOCK: usize = 256;
const LARGEST_BLOCK: usize = 128 << 10;
/// cuFFT, the record holder, has about 30,000 fatbins of one image each.
const MAX_IMAGES: usize = 1 << 20;
/// Real libraries unpack to some ten times their size.
const MAX_RATIO: u64 = 200;
const MAX_FALSE_STARTS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Found {
    pub fatbins: Vec<Fatbin>,
    /// Where a signature led to no sound fatbin, and why.
    pub false_starts: Vec<(u64, String)>,
    /// Where the driver is named.
    pub driver_names: Vec<u64>,
}

pub(crate) struct Search<'a> {
    source: &'a dyn ReadAt,
    parser: Parser,
    signature: Finder<'static>,
    driver_names: [Finder<'static>; 4],
    block: Vec<u8>,
    images: usize,
    /// The bytes that they claim, once unpacked.
    unpacked: u64,
}

impl<'a> Search<'a> {
    pub fn new(source: &'a dyn ReadAt, parser: Parser) -> Self {
        let signature = Finder::new(&SIGNATURE);
        let driver_names = DRIVER_NAMES.map(Finder::new);
        Self {
            source,
            parser,
            signature,
            driver_names,
            block: Vec::new(),
            images: 0,
            unpacked: 0,
        }
    }

    pub fn run(&mut self, range: Range<u64>, look_inside: bool, found: &mut Found) -> Result<()> {
        let mut position = range.start;
        while let Some(offset) = self.next_signature(position..range.end, found)? {
            match self
                .parser
                .parse(self.source, offset, range.end, look_inside)
            {
                Ok(fatbin) => {
                    position = offset + fatbin.len;
                    self.images += fatbin.images.len().max(1);
                    self.unpacked = fatbin
                        .images
                        .iter()
                        .fold(self.unpacked, |sum, image| sum.saturating_add(image.len));
                    found.fatbins.push(fatbin);
                }
                Err(Error::Corrupt(why)) => {
                    position = offset + 1;
                    found.false_starts.push((offset, why));
                }
                Err(error) => return Err(error),
            }
            if self.unpacked > MAX_IMAGE_LEN && self.unpacked / MAX_RATIO > self.source.size()? {
                return Err(Error::TooLarge(format!(
                    "its images claim over {MAX_RATIO} times the size of the file"
                )));
            }
            if self.images > MAX_IMAGES || found.false_starts.len() > MAX_FALSE_STARTS {
                return Err(Error::TooLarge(format!(
                    "more than {MAX_IMAGES} images, or too many broken ones"
                )));
            }
        }
        Ok(())
    }

    /// The next fatbin usually follows at once, so blocks start small.
    fn next_signature(&mut self, mut range: Range<u64>, found: &mut Found) -> Result<Option<u64>> {
        let mut wanted = FIRST_BLOCK;
        while !range.is_empty() {
            let len = (range.end - range.start).min(wanted as u64) as usize;
            if self.block.len() < len {
                self.block.resize(len, 0);
            }
            let block = &mut self.block[..len];
            self.source.read_exact_at(block, range.start)?;
            let hit = self.signature.find(block);
            let before = &block[..hit.unwrap_or(len)];
            let name = self.driver_names.iter().find_map(|name| name.find(before));
            found
                .driver_names
                .extend(name.map(|at| range.start + at as u64));
            if hit.is_some() || len < wanted {
                return Ok(hit.map(|at| range.start + at as u64));
            }
            range.start += (len - OVERLAP) as u64;
            wanted = LARGEST_BLOCK.min(wanted * 8);
        }
        Ok(None)
    }
}
