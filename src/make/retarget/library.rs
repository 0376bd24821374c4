//! Rewrites one library: new images first, then room for them by packing, by dropping, or by growing.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Seek, Write};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use kernelfit_fatbin::write::{self, Entry, Host, Room};
use kernelfit_fatbin::{Binary, Compression, Error as ScanError, Fatbin, ImageKind, Placement};
use rayon::prelude::*;

use super::ptxas::Assembler;
use super::{Change, RetargetRequest, RewrittenFile, count};
use crate::error::{Context, Error, Result};
use crate::model::inventory::{Image, Library, Section};
use crate::model::known;
use crate::rules::driver::Device;
use crate::rules::image::{self, Load};
use crate::rules::retarget::Method;
use crate::rules::retarget::{Means, Remedy};
use crate::sources::cache::Cache;
use crate::{CudaVersion, Options};

/// Why a library is not written.
pub(super) enum Stop {
    /// No sound result exists.
    Refused(String),
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<ScanError> for Stop {
    fn from(error: ScanError) -> Self {
        match error {
            ScanError::Unsupported(why) => Self::Refused(why),
            error => Self::Failed(Error::new(error.to_string())),
        }
    }
}

/// The images of a fatbin that none of the GPUs would load.
pub(super) fn unused(
    images: &[Image],
    toolkit: Option<CudaVersion>,
    library: &Library,
    devices: &[Device],
) -> Vec<Image> {
    let mut used = Vec::new();
    for device in devices {
        let inputs = library
            .groups
            .iter()
            .filter(|group| group.section == Section::Relocatable);
        let may_link = || {
            inputs
                .into_iter()
                .any(|group| image::load(&group.images, toolkit, device) == Load::Jit)
        };
        match image::choose(images, toolkit, device) {
            (Load::Native | Load::Jit, chosen) => used.extend(chosen),
            // What the driver makes of such a fatbin is not documented, so it stays whole.
            (load, _) if load == Load::Unknown || may_link() => return Vec::new(),
            _ => {}
        }
    }
    images
        .iter()
        .copied()
        .filter(|image| {
            matches!(image.kind, ImageKind::Cubin | ImageKind::Ptx) && !used.contains(image)
        })
        .collect()
}

/// One entry of the result.
#[derive(Clone)]
struct Part {
    image: Image,
    /// Its place in the scratch file if it is new, or else the image that it still is.
    origin: Result<Range<u64>, usize>,
    is_unused: bool,
}

pub(super) struct Rewriter<'a> {
    pub means: Means<'a>,
    pub request: &'a RetargetRequest,
    pub assembler: &'a Assembler,
    pub options: &'a Options,
}

struct Job<'a> {
    source: &'a File,
    library: &'a Library,
    binary: Binary,
    /// New entries wait here, because those of a large library do not fit into memory.
    scratch: Mutex<File>,
    scratch_name: String,
}

impl Job<'_> {
    fn keep(&self, entry: &[u8]) -> Result<Range<u64>> {
        let mut scratch = self
            .scratch
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner);
        let start = scratch
            .seek(std::io::SeekFrom::End(0))
            .and_then(|start| scratch.write_all(entry).map(|()| start))
            .about(&self.scratch_name)?;
        Ok(start..start + entry.len() as u64)
    }

    /// Whether the library picks this fatbin for one generation of GPUs, so that others never ask for it.
    fn is_dispatched(&self, fatbin: &Fatbin) -> bool {
        let generations = |fatbin: &Fatbin| {
            fatbin
                .images
                .iter()
                .map(|image| image.arch.number / 10)
                .collect::<BTreeSet<_>>()
                .len()
        };
        known::vendor(&self.library.path).is_some()
            && generations(fatbin) == 1
            && self
                .binary
                .fatbins
                .iter()
                .any(|other| generations(other) > 1)
    }

    fn entries<'e>(
        &'e self,
        parts: &[Vec<Part>],
        scratch: &'e File,
        without: &dyn Fn(&Part) -> bool,
    ) -> Vec<Vec<Entry<'e>>> {
        let of_fatbin = |(fatbin, parts): (&Fatbin, &Vec<Part>)| {
            let entry = |part: &Part| match &part.origin {
                Ok(range) => Entry::new(scratch, range.clone()),
                Err(index) => Entry::new(self.source, fatbin.images[*index].entry.clone()),
            };
            parts
                .iter()
                .filter(|part| !without(part))
                .map(entry)
                .collect()
        };
        self.binary
            .fatbins
            .iter()
            .zip(parts)
            .map(of_fatbin)
            .collect()
    }

    fn compress(
        &self,
        parts: &mut [Vec<Part>],
        is_wanted: impl Fn(&Part) -> bool + Sync,
    ) -> Result<bool, Stop> {
        let compress = |(fatbin, parts): (&Fatbin, &mut Vec<Part>)| -> Result<bool, Stop> {
            let mut has_changed = false;
            for part in parts
                .iter_mut()
                .filter(|part| is_wanted(part) && fatbin.placement != Placement::Relocatable)
            {
                let Some(image) = part
                    .origin
                    .as_ref()
                    .err()
                    .map(|&index| &fatbin.images[index])
                else {
                    continue;
                };
                if image.compression == Compression::None && image.is_readable() {
                    let entry = write::repacked(image, self.source)?;
                    if (entry.len() as u64) < image.entry.end - image.entry.start {
                        (part.origin, has_changed) = (Ok(self.keep(&entry)?), true);
                    }
                }
            }
            Ok(has_changed)
        };
        self.binary
            .fatbins
            .par_iter()
            .zip(parts)
            .map(compress)
            .try_reduce(|| false, |a, b| Ok(a || b))
    }
}

impl Rewriter<'_> {
    fn entry(
        &self,
        job: &Job,
        image: &kernelfit_fatbin::Image,
        remedy: &Remedy,
    ) -> Result<Vec<u8>, Stop> {
        let Some((toolkit, arch)) = remedy.ptxas else {
            return Ok(if remedy.method == Method::Relabel {
                write::relabelled(image, job.source)
            } else {
                write::repacked(image, job.source)
            }?);
        };
        let options = write::ptxas_options(image, job.source)?;
        let mut cubin = self
            .assembler
            .assemble(&image.read(job.source)?, &options, toolkit.version, arch)?
            .map_err(Stop::Refused)?;
        if arch != remedy.to.arch {
            write::relabel(&mut cubin)?;
        }
        Ok(write::assembled(image, job.source, &cubin, remedy.to.arch)?)
    }

    fn parts(&self, job: &Job, fatbin: &Fatbin, remedies: &[Remedy]) -> Result<Vec<Part>, Stop> {
        let part = |(index, image)| Part {
            image: Image::of(image),
            origin: Err(index),
            is_unused: false,
        };
        let mut parts: Vec<_> = fatbin.images.iter().enumerate().map(part).collect();
        for remedy in remedies {
            let Some(index) = fatbin
                .images
                .iter()
                .position(|image| Image::of(image) == remedy.from)
            else {
                continue;
            };
            let entry = match self.entry(job, &fatbin.images[index], remedy) {
                Err(Stop::Refused(_)) if job.is_dispatched(fatbin) => continue,
                entry => entry?,
            };
            let new = Part {
                image: remedy.to,
                origin: Ok(job.keep(&entry)?),
                is_unused: false,
            };
            if remedy.method == Method::Assemble {
                parts.push(new)
            } else {
                parts[index] = new
            }
        }
        if fatbin.placement != Placement::Relocatable {
            let images: Vec<_> = parts.iter().map(|part| part.image).collect();
            let unused = unused(&images, job.library.cuda(), job.library, self.means.devices);
            parts.iter_mut().for_each(|part| {
                part.is_unused = unused.contains(&part.image)
                    && (fatbin.placement == Placement::Main || !remedies.is_empty())
            });
        }
        Ok(parts)
    }

    /// The remedies for each fatbin of a library.
    pub fn remedies(means: Means, binary: &Binary, library: &Library) -> Vec<Vec<Remedy>> {
        let of = |fatbin: &Fatbin| match fatbin.placement {
            Placement::Relocatable => Vec::new(),
            _ => means.apply(
                &mut fatbin.images.iter().map(Image::of).collect(),
                library.cuda(),
                library.os,
            ),
        };
        binary.fatbins.iter().map(of).collect()
    }

    /// Returns a nameless file with the result.
    pub fn rewrite(
        &self,
        source: &File,
        binary: Binary,
        library: &Library,
    ) -> Result<(File, RewrittenFile), Stop> {
        let cache = Cache::new(self.options);
        let new_file = || cache.scratch_file().about(cache.scratch_name());
        let remedies = Self::remedies(self.means, &binary, library);
        let job = Job {
            source,
            library,
            binary,
            scratch: Mutex::new(new_file()?),
            scratch_name: cache.scratch_name(),
        };
        let mut parts = self.all_parts(&job, &remedies)?;
        let mut done = RewrittenFile {
            path: library.path.clone(),
            changes: Vec::new(),
            compressed: false,
            dropped: Vec::new(),
            grown: false,
        };
        for (remedies, parts) in remedies.iter().zip(&parts) {
            let made = remedies
                .iter()
                .filter(|remedy| parts.iter().any(|part| part.image == remedy.to));
            made.for_each(|remedy| count(&mut done.changes, Change::of(remedy, 1)));
            let dropped = parts
                .iter()
                .filter(|part| part.is_unused && self.request.slim);
            dropped.for_each(|part| count(&mut done.changes, Change::dropping(part.image, 1)));
        }
        done.changes.sort_by_key(|change| change.method);

        self.options
            .report_step(&format!("Write {}", known::file_name(&library.path)), 0, 0);
        let host = Host::new(source, &job.binary)?;
        let scratch = job
            .scratch
            .lock()
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .try_clone()
            .about(&job.scratch_name)?;
        let is_dropped = |part: &Part, names: &[String]| {
            part.is_unused && (self.request.slim || names.contains(&part.image.name()))
        };
        let room = |parts: &[Vec<Part>], names: &[String]| {
            host.room(&job.entries(parts, &scratch, &|part| is_dropped(part, names)))
        };
        if room(&parts, &[]) != Room::Enough {
            done.compressed = job.compress(&mut parts, |part| !is_dropped(part, &[]))?;
        }
        // Whole targets go, machine code before PTX and the oldest first, so that the rest keep their GPUs
        // whole.
        let spare: BTreeSet<_> = parts
            .iter()
            .flatten()
            .filter(|part| part.is_unused)
            .map(|part| (part.image.kind, part.image.arch, part.image.name()))
            .collect();
        let spare: Vec<_> = spare.into_iter().map(|(.., name)| name).collect();
        let limit = if self.request.keep_all {
            Room::ByGrowing
        } else {
            Room::Enough
        };
        let fewest =
            |limit| (0..=spare.len()).find(|&number| room(&parts, &spare[..number]) <= limit);
        let Some(number) = fewest(limit).or_else(|| fewest(Room::ByGrowing)) else {
            return Err(Stop::Refused(
                "it has no room for the new images, and its fatbins cannot move".into(),
            ));
        };
        (done.dropped, done.grown) = (
            spare[..number].to_vec(),
            room(&parts, &spare[..number]) == Room::ByGrowing,
        );
        let mut output = BufWriter::new(new_file()?);
        host.write(
            &job.entries(&parts, &scratch, &|part| is_dropped(part, &done.dropped)),
            self.request.slim,
            &mut output,
        )
        .map_err(|error| match error {
            ScanError::Io(error) => Error::new(format!("{}: {error}", job.scratch_name)).into(),
            error => Stop::from(error),
        })?;
        Ok((output.into_inner().about(&job.scratch_name)?, done))
    }

    fn all_parts(&self, job: &Job, remedies: &[Vec<Remedy>]) -> Result<Vec<Vec<Part>>, Stop> {
        let assembles = remedies
            .iter()
            .flatten()
            .any(|remedy| remedy.method == Method::Assemble);
        let title = format!(
            "{} {}",
            if assembles { "Assemble" } else { "Rewrite" },
            known::file_name(&job.library.path)
        );
        let weight = |index: usize| {
            let images = &job.binary.fatbins[index].images;
            remedies[index]
                .iter()
                .filter_map(|remedy| images.iter().find(|image| Image::of(image) == remedy.from))
                .map(|image| image.len)
                .sum::<u64>()
        };
        // The largest start first, so that no core is left alone with one at the end.
        let mut order: Vec<_> = (0..remedies.len()).collect();
        order.sort_by_cached_key(|&index| std::cmp::Reverse(weight(index)));
        let total = order.iter().map(|&index| weight(index)).sum::<u64>();
        let done = AtomicU64::new(0);
        self.options.report_step(&title, 0, total >> 10);
        let one = |index: usize| {
            let parts = self.parts(job, &job.binary.fatbins[index], &remedies[index])?;
            self.options.report_step(
                &title,
                (done.fetch_add(weight(index), Ordering::Relaxed) + weight(index)) >> 10,
                total >> 10,
            );
            Ok((index, parts))
        };
        let mut parts = order
            .into_iter()
            .par_bridge()
            .map(one)
            .collect::<Result<Vec<_>, Stop>>()?;
        parts.sort_by_key(|(index, _)| *index);
        Ok(parts.into_iter().map(|(_, parts)| parts).collect())
    }
}
