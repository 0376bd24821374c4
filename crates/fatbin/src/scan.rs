//! From a whole file to its fatbins.

use std::io::{self, Read};
use std::ops::Range;

use crate::fatbin::{Parser, Sampling};
use crate::image::MAX_IMAGE_LEN;
use crate::layout::{self, HEAD_LEN, Layout};
use crate::search::{Found, Search};
use crate::source::{ReadAhead, read_vec};
use crate::stream::Stream;
use crate::{
    Error, Fatbin, Format, Image, ImageKind, Placement, ReadAt, Result, corrupt, cubin, ptx, sniff,
};

/// Alignment puts fewer bytes than this between two fatbins, which is also too few to hide one.
const MAX_UNREAD_GAP: u64 = 80;

/// How much work a scan does beyond reading headers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Search data sections always. Otherwise they are searched when `.nv_fatbin` holds no kernel.
    pub always_search_data: bool,
    /// Which fatbins get a [`Sample`](crate::Sample).
    pub sampling: Sampling,
}

/// A file and the GPU code in it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binary {
    /// Its format.
    pub format: Format,
    /// The CPU that its host code is for, such as `x86_64`.
    pub cpu: Option<&'static str>,
    /// The shared libraries that it is linked against.
    pub needed: Vec<String>,
    /// Whether its data names the driver or NVRTC. Known only when data sections were searched.
    pub names_driver: bool,
    /// Its fatbins in file order. A bare cubin or PTX file appears as a fatbin of one image.
    pub fatbins: Vec<Fatbin>,
}

/// Lists the GPU code in a file, reading little beyond headers.
///
/// A file with a damaged fatbin is an error, never a shorter list.
pub fn scan(source: &dyn ReadAt, options: Options) -> Result<Binary> {
    let source = &ReadAhead::new(source)?;
    Scanner::new(source, options, false).run(&head(source, 0..source.size()?)?)
}

/// Like [`scan`], for `len` bytes of input that cannot seek. The input is read to its end.
///
/// `open` is called again in the rare case that one pass is not enough.
pub fn scan_stream<'a, R: Read + 'a>(
    mut open: impl FnMut() -> io::Result<R> + 'a,
    len: u64,
    options: Options,
) -> Result<Binary> {
    let stream = Stream::new(
        Box::new(move || Ok(Box::new(open()?) as Box<dyn Read + 'a>)),
        len,
    )?;
    let head = head(&stream, 0..len)?;
    for landmark in layout::landmarks(&head, sniff(&head).ok_or(Error::Unrecognised)?) {
        stream.keep(landmark);
    }
    let binary = Scanner::new(&stream, options, true).run(&head)?;
    stream.finish()?;
    Ok(binary)
}

fn head(source: &dyn ReadAt, range: Range<u64>) -> Result<Vec<u8>> {
    Ok(read_vec(
        source,
        range.start,
        HEAD_LEN.min(range.end - range.start),
    )?)
}

struct Scanner<'a> {
    source: &'a dyn ReadAt,
    search: Search<'a>,
    options: Options,
    forward_only: bool,
}

impl<'a> Scanner<'a> {
    fn new(source: &'a dyn ReadAt, options: Options, forward_only: bool) -> Self {
        Self {
            source,
            search: Search::new(source, Parser::new(options.sampling)),
            options,
            forward_only,
        }
    }

    fn run(mut self, first_bytes: &[u8]) -> Result<Binary> {
        let format = sniff(first_bytes).ok_or(Error::Unrecognised)?;
        let source = self.source;
        let len = self.source.size()?;
        let mut binary = Binary {
            format,
            cpu: None,
            needed: Vec::new(),
            names_driver: false,
            fatbins: Vec::new(),
        };
        match format {
            Format::Cubin | Format::Ptx => binary.fatbins.push(bare_image(source, format, len)?),
            Format::Archive => layout::for_each_member(source, |member| {
                let format = sniff(&head(source, member.clone())?);
                self.scan_part(member, format, &mut binary)
            })?,
            _ => self.scan_part(0..len, Some(format), &mut binary)?,
        }
        Ok(binary)
    }

    /// Adds the fatbins of one file or archive member.
    fn scan_part(
        &mut self,
        range: Range<u64>,
        format: Option<Format>,
        binary: &mut Binary,
    ) -> Result<()> {
        // A stream meets the fatbins before the table that says which section each is in.
        let mut found = Found::default();
        if self.forward_only {
            self.search.run(range.clone(), true, &mut found)?;
        }
        let layout = Layout::read(self.source, range, format)?;
        let (data, registered): (Vec<_>, Vec<_>) = layout
            .sections
            .iter()
            .partition(|(placement, _)| *placement == Placement::Embedded);

        let mut fatbins = Vec::new();
        for (placement, section) in registered {
            let inside = self.fatbins_in(section, *placement, &mut found)?;
            if layout.has_sections || format == Some(Format::Fatbin) {
                self.check_complete(section, &inside, &found)?;
            }
            fatbins.extend(inside);
        }
        if layout.registered > fatbins.len() {
            return corrupt(format!(
                "it registers {} fatbins and holds {}",
                layout.registered,
                fatbins.len()
            ));
        }
        if self.options.always_search_data || !fatbins.iter().any(|fatbin| fatbin.has_kernels) {
            for (placement, section) in data {
                fatbins.extend(self.fatbins_in(section, *placement, &mut found)?);
                binary.names_driver |= found
                    .driver_names
                    .iter()
                    .any(|offset| section.contains(offset));
            }
        }
        fatbins.sort_by_key(|fatbin| fatbin.offset);
        binary.fatbins.extend(fatbins);
        binary.cpu = binary.cpu.or(layout.cpu);
        binary.needed.extend(layout.needed);
        Ok(())
    }

    fn fatbins_in(
        &mut self,
        section: &Range<u64>,
        placement: Placement,
        found: &mut Found,
    ) -> Result<Vec<Fatbin>> {
        // Data sections hold tens of thousands of fatbins, each for one kernel: their headers say enough.
        let embedded = placement == Placement::Embedded;
        if !self.forward_only {
            self.search.run(section.clone(), !embedded, found)?;
        }
        let inside = |fatbin: &mut Fatbin| {
            section.contains(&fatbin.offset) && fatbin.offset + fatbin.len <= section.end
        };
        let place = |mut fatbin: Fatbin| {
            fatbin.placement = placement;
            if embedded {
                (fatbin.has_kernels, fatbin.sample) = (!fatbin.images.is_empty(), None);
            }
            fatbin
        };
        Ok(found.fatbins.extract_if(.., inside).map(place).collect())
    }

    /// A section of fatbins holds nothing else but zeros.
    fn check_complete(
        &self,
        section: &Range<u64>,
        fatbins: &[Fatbin],
        found: &Found,
    ) -> Result<()> {
        if let Some((_, why)) = found
            .false_starts
            .iter()
            .find(|(offset, _)| section.contains(offset))
        {
            return corrupt(why.as_str());
        }
        let starts = fatbins
            .iter()
            .map(|fatbin| fatbin.offset)
            .chain([section.end]);
        let ends = [section.start]
            .into_iter()
            .chain(fatbins.iter().map(|fatbin| fatbin.offset + fatbin.len));
        for (start, end) in ends
            .zip(starts)
            .filter(|(start, end)| end - start >= MAX_UNREAD_GAP)
        {
            for offset in (start..end).step_by(1 << 16) {
                if read_vec(self.source, offset, (end - offset).min(1 << 16))?
                    .iter()
                    .any(|&byte| byte != 0)
                {
                    return corrupt(format!(
                        "the bytes from {start} to {end} should be a fatbin and are not"
                    ));
                }
            }
        }
        Ok(())
    }
}

fn bare_image(source: &dyn ReadAt, format: Format, len: u64) -> Result<Fatbin> {
    if len > MAX_IMAGE_LEN {
        return Err(Error::TooLarge("a single image of more than 1 GiB".into()));
    }
    let bytes = read_vec(source, 0, len)?;
    let image = if format == Format::Cubin {
        Image::bare(ImageKind::Cubin, cubin::arch(&bytes)?, None, len)
    } else {
        let (version, arch) = ptx::header(&bytes)?;
        Image::bare(ImageKind::Ptx, arch, Some(version), len)
    };
    Parser::bare(image, &bytes)
}
