//! A fatbin's header and entries, and a cheap look inside it.

use std::collections::HashSet;

use crate::source::field;
use crate::stream::LOOK_BACK;
use crate::{Arch, Image, ImageKind, ReadAt, Result, corrupt, cubin, ptx};

/// The magic number and the only known version.
pub(crate) const SIGNATURE: [u8; 6] = [0x50, 0xED, 0x55, 0xBA, 1, 0];
pub(crate) const HEADER_LEN: u64 = 16;
/// A gap this wide starts another section, which gets samples of its own.
const SECTION_GAP: u64 = 4096;
const MAX_IMAGES: usize = 4096;
/// Images without kernels were measured at up to 7 KB. Anything larger is taken to hold some.
const SMALL_IMAGE: u64 = 16 << 10;

/// Where a fatbin lies, which says who loads it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// In `.nv_fatbin` or a file of its own: registered with the driver when the program starts.
    Main,
    /// In `__nv_relfatbin`: input for the device linker.
    Relocatable,
    /// In a data section: the program loads it when and if it chooses.
    Embedded,
}

/// The images of one compiled source file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fatbin {
    /// Where it starts in the file.
    pub offset: u64,
    /// Its length, header included.
    pub len: u64,
    /// Where it lies.
    pub placement: Placement,
    /// Its entries, in file order.
    pub images: Vec<Image>,
    /// False when all its images are small and none defines a kernel.
    pub has_kernels: bool,
    /// A look inside, where [`Sampling`] asked for one.
    pub sample: Option<Sample>,
}

/// What one image of a fatbin revealed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sample {
    /// The number of kernels.
    pub kernels: usize,
    /// The mangled name of the first.
    pub kernel_name: Option<String>,
    /// The major and minor version of the CUDA toolkit that made it.
    pub toolkit: Option<(u16, u16)>,
    /// The cubins that a later major version of CUDA has added, each with that version.
    pub added: Vec<(Arch, u16)>,
}

/// Which fatbins to look into. Each look unpacks one image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sampling {
    /// The first of a section, which shows the toolkit.
    #[default]
    First,
    /// The first with each set of images.
    EachSet,
    /// All, to count kernels.
    All,
}

/// Reads fatbins, and remembers which sets of images it has looked into.
pub(crate) struct Parser {
    sampling: Sampling,
    sampled: HashSet<Vec<(ImageKind, Arch)>>,
    previous_end: u64,
}

impl Parser {
    pub fn new(sampling: Sampling) -> Self {
        Self {
            sampling,
            sampled: HashSet::new(),
            previous_end: 0,
        }
    }

    /// Reads the fatbin at `offset`, which must end by `limit`. Without `look_inside` only headers are read.
    pub fn parse(
        &mut self,
        source: &dyn ReadAt,
        offset: u64,
        limit: u64,
        look_inside: bool,
    ) -> Result<Fatbin> {
        let mut header = [0; HEADER_LEN as usize];
        source.read_exact_at(&mut header, offset)?;
        let header_len = u64::from(u16::from_le_bytes(field(&header, 6)));
        let end = (offset + header_len).saturating_add(u64::from_le_bytes(field(&header, 8)));
        if header_len != HEADER_LEN || end > limit {
            return corrupt(format!("the fatbin at byte {offset} runs past its end"));
        }

        let mut images = Vec::new();
        let mut has_kernels = false;
        let mut next = offset + header_len;
        while next < end {
            let image;
            (image, next) = Image::parse(source, next, end)?;
            has_kernels = has_kernels || !look_inside || may_hold_kernels(source, &image)?;
            images.push(image);
            if images.len() > MAX_IMAGES {
                return corrupt(format!(
                    "the fatbin at byte {offset} has more than {MAX_IMAGES} images"
                ));
            }
        }
        let len = end - offset;
        let mut fatbin = Fatbin {
            offset,
            len,
            placement: Placement::Main,
            images,
            has_kernels,
            sample: None,
        };
        if look_inside {
            self.sample(source, &mut fatbin)?;
        }
        Ok(fatbin)
    }

    /// Wraps a cubin or PTX file, so that callers see fatbins only.
    pub fn bare(image: Image, bytes: &[u8]) -> Result<Fatbin> {
        let sample = Sample::of(&image, bytes)?;
        let len = image.len;
        let has_kernels = sample.kernels > 0;
        Ok(Fatbin {
            offset: 0,
            len,
            placement: Placement::Main,
            images: vec![image],
            has_kernels,
            sample: Some(sample),
        })
    }

    fn sample(&mut self, source: &dyn ReadAt, fatbin: &mut Fatbin) -> Result<()> {
        // A stream has forgotten the start of a large fatbin. Files follow the same rule, to agree with it.
        let end = fatbin.offset + fatbin.len;
        if fatbin
            .offset
            .abs_diff(std::mem::replace(&mut self.previous_end, end))
            > SECTION_GAP
        {
            self.sampled.clear();
        }
        let in_reach = fatbin
            .images
            .iter()
            .filter(|image| image.is_readable() && end - image.offset <= LOOK_BACK);
        let Some(image) = in_reach.min_by_key(|image| (image.kind, image.len)) else {
            return Ok(());
        };
        let set = || {
            fatbin
                .images
                .iter()
                .map(|image| (image.kind, image.arch))
                .collect()
        };
        let wanted = fatbin.has_kernels
            && image.len <= 4 * LOOK_BACK
            && match self.sampling {
                Sampling::First => self.sampled.insert(Vec::new()),
                Sampling::EachSet => self.sampled.insert(set()),
                Sampling::All => true,
            };
        if wanted {
            let mut sample = Sample::of(image, &image.read(source)?)?;
            sample.find_added(&fatbin.images, end, source)?;
            fatbin.sample = Some(sample);
        }
        Ok(())
    }
}

impl Sample {
    fn of(image: &Image, bytes: &[u8]) -> Result<Self> {
        let names = image.kernel_names(bytes)?;
        let toolkit = if image.kind == ImageKind::Cubin {
            cubin::toolkit(bytes)
        } else {
            ptx::toolkit(bytes)
        };
        Ok(Self {
            kernels: names.len(),
            kernel_name: names.into_iter().next(),
            toolkit,
            added: Vec::new(),
        })
    }

    /// `write::assembled` gives LZ4 entries that follow the PTX, unless that was dropped with most other images.
    fn find_added(&mut self, images: &[Image], end: u64, source: &dyn ReadAt) -> Result<()> {
        let may_be_added = |image: &&Image| {
            image.kind == ImageKind::Cubin && image.compression == crate::Compression::Lz4
        };
        let has_source =
            images.len() <= 3 || images.iter().any(|image| image.kind == ImageKind::Ptx);
        let in_reach = |image: &&Image| {
            image.kind == ImageKind::Cubin
                && end - image.offset <= LOOK_BACK
                && image.len <= 4 * LOOK_BACK
        };
        let first = images
            .iter()
            .find(in_reach)
            .filter(|_| has_source && images.last().is_some_and(|last| may_be_added(&last)));
        let Some(own) = first
            .map(|first| first.read(source))
            .transpose()?
            .and_then(|bytes| cubin::toolkit(&bytes))
        else {
            return Ok(());
        };
        self.toolkit = Some(own);
        for image in images
            .iter()
            .rev()
            .take_while(may_be_added)
            .filter(in_reach)
        {
            let Some((major, _)) =
                cubin::toolkit(&image.read(source)?).filter(|(major, _)| *major > own.0)
            else {
                break;
            };
            self.added.push((image.arch, major));
        }
        Ok(())
    }
}

fn may_hold_kernels(source: &dyn ReadAt, image: &Image) -> Result<bool> {
    if !image.is_readable() || image.len.max(image.stored_len) > SMALL_IMAGE {
        return Ok(true);
    }
    Ok(!image.kernel_names(&image.read(source)?)?.is_empty())
}
