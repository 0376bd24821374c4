//! `inspect`: what GPU code is in a target, without judging it as a whole.

mod extract;
mod kernels;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;

use kernelfit_fatbin::{Binary, Fatbin};
use serde::Serialize;

use crate::JudgedGpu;
use crate::error::Result;
use crate::model::inventory::{Group, Image, Library, Section};
use crate::report::SCHEMA;
use crate::rules::driver::Device;
use crate::rules::library;
use crate::sources::bundle::Content;
use crate::sources::open::Sources;
use crate::sources::target::Target;
use crate::{CudaVersion, Error, Machine, Options, Verdict};

/// What [`inspect`] does beyond listing. Start from [`InspectRequest::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct InspectRequest {
    /// List the kernels whose name contains this text, in any letter case. An empty text lists all.
    pub kernels: Option<String>,
    /// Write every image into this folder, unpacked.
    pub extract: Option<PathBuf>,
    /// Limit kernels and extraction to these images, such as `sm_86`.
    pub images: Vec<String>,
    /// Search data sections of libraries that also have ordinary fatbins, which is slower.
    pub embedded: bool,
}

/// The answer of [`inspect`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Inspection {
    /// The version of this document's format.
    pub schema: u32,
    /// The GPUs that `loads` refers to.
    pub gpus: Vec<JudgedGpu>,
    /// The files that hold GPU code.
    pub files: Vec<InspectedFile>,
    /// The files that could not be read, each with the cause.
    pub unreadable: BTreeMap<String, String>,
}

/// One file that holds GPU code.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct InspectedFile {
    /// Its path within its package or folder.
    pub path: String,
    /// The package that owns it.
    pub package: Option<String>,
    /// The CUDA release that it was built with.
    pub cuda: Option<CudaVersion>,
    /// The fatbins that are registered with the driver.
    #[serde(flatten)]
    pub main: Tally,
    /// Input for the device linker.
    pub relocatable: Option<Tally>,
    /// Fatbins in data sections, which the program loads as it chooses.
    pub embedded: Option<Tally>,
    /// Its kernels, on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<Kernel>>,
    /// The files that were written, on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(serialize_with = "crate::report::as_text::optional_paths")]
    pub extracted: Option<Vec<PathBuf>>,
}

/// The fatbins of one kind in a file.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Tally {
    /// How many there are.
    pub fatbins: usize,
    /// How many images there are for each target, such as `sm_35` or `compute_37`.
    pub images: BTreeMap<String, usize>,
    /// The same targets in order, with their sizes.
    pub sizes: Vec<ImageSize>,
    /// The fatbins by their set of images, the most numerous first.
    pub groups: Vec<FatbinGroup>,
}

/// The bytes that one target takes.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ImageSize {
    /// The target.
    pub image: String,
    /// Bytes in the file.
    pub stored: u64,
    /// Bytes once unpacked.
    pub unpacked: u64,
}

/// Fatbins with the same images.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct FatbinGroup {
    /// Their images.
    pub images: Vec<String>,
    /// How many there are.
    pub fatbins: u64,
    /// Their bytes in the file.
    pub bytes: u64,
    /// Whether they define kernels.
    pub has_kernels: bool,
    /// Whether they load, for each GPU.
    pub loads: Vec<Verdict>,
}

/// One kernel.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Kernel {
    /// Its demangled name.
    pub name: String,
    /// Its name in the binary.
    pub mangled: String,
    /// The images that define it.
    pub images: Vec<String>,
    /// Whether it loads, for each GPU.
    pub loads: Vec<Verdict>,
}

/// Lists the GPU code in `targets`, which are what [`check`](crate::check()) takes, without dependencies.
pub fn inspect(
    targets: &[impl AsRef<OsStr>],
    machines: &[Machine],
    options: &Options,
    detail: &InspectRequest,
) -> Result<Inspection> {
    let gpus = || {
        machines
            .iter()
            .flat_map(|machine| machine.gpus.iter().map(move |gpu| (machine, gpu)))
    };
    let devices: Vec<Vec<_>> = gpus()
        .map(|(machine, gpu)| gpu.cc.iter().map(|&cc| Device::on(machine, cc)).collect())
        .collect();
    let mut inspection = Inspection {
        schema: SCHEMA,
        gpus: gpus().map(JudgedGpu::new).collect(),
        files: Vec::new(),
        unreadable: BTreeMap::new(),
    };
    let sources = Sources::new(options, machines);
    let writer = detail
        .extract
        .as_deref()
        .map(extract::Writer::new)
        .transpose()?;
    for target in Target::parse_all(targets, options)? {
        let visitor = |path: &str, content: Content| {
            inspect_file(path, content, detail, &devices, writer.as_ref())
        };
        let visited = match &target {
            // Which files a later layer deletes is known only at the end.
            Target::Image(_) if writer.is_some() => {
                return Err(Error::new("--extract does not take a container image"));
            }
            Target::Image(image) => vec![(Default::default(), image.visit(&visitor, options)?)],
            _ => sources
                .bundles(&target)?
                .iter()
                .map(|bundle| bundle.visit(&visitor))
                .collect::<Result<_>>()?,
        };
        for (package, files) in visited {
            for (path, file) in files {
                let package = package.version.as_ref().map(|_| package.name.clone());
                match file {
                    Ok(file) => inspection.files.extend(file.map(|file| InspectedFile {
                        package,
                        path,
                        ..file
                    })),
                    Err(cause) if matches!(target, Target::File(_)) => {
                        return Err(Error::new(format!("{path}: {cause}")));
                    }
                    Err(cause) => drop(inspection.unreadable.insert(path, cause.to_string())),
                }
            }
        }
    }
    Ok(inspection)
}

/// One file's fatbins, and what each GPU makes of them.
struct Scanned<'a> {
    binary: Binary,
    library: Library,
    devices: &'a [Vec<Device>],
}

fn inspect_file(
    path: &str,
    content: Content,
    detail: &InspectRequest,
    devices: &[Vec<Device>],
    writer: Option<&extract::Writer>,
) -> Result<Option<InspectedFile>, kernelfit_fatbin::Error> {
    let mut options = kernelfit_fatbin::Options::default();
    options.always_search_data = detail.embedded;
    let (binary, source) = if detail.kernels.is_some() || writer.is_some() {
        let source = content.seekable()?;
        (kernelfit_fatbin::scan(&source, options)?, Some(source))
    } else {
        (content.scan(options)?, None)
    };
    if binary.fatbins.is_empty() {
        return Ok(None);
    }
    let scanned = Scanned {
        library: Library::of(path, &binary, false).unwrap_or_default(),
        binary,
        devices,
    };
    let wanted = |image: &kernelfit_fatbin::Image| {
        detail.images.is_empty() || detail.images.contains(&image.to_string())
    };
    let if_any = |tally: Tally| (tally.fatbins > 0).then_some(tally);
    Ok(Some(InspectedFile {
        path: path.to_owned(),
        package: None,
        cuda: scanned.library.cuda(),
        main: scanned.tally(Section::Main),
        relocatable: if_any(scanned.tally(Section::Relocatable)),
        embedded: if_any(scanned.tally(Section::Embedded)),
        kernels: source
            .as_ref()
            .zip(detail.kernels.as_ref())
            .map(|(source, filter)| kernels::list(&scanned, source, filter, &wanted))
            .transpose()?,
        extracted: source
            .as_ref()
            .zip(writer)
            .map(|(source, writer)| writer.write(path, &scanned.binary, source, &wanted))
            .transpose()?,
    }))
}

impl Scanned<'_> {
    fn loads(&self, group: &Group) -> Vec<Verdict> {
        let on = |device| library::load(group, &self.library, device).verdict();
        self.devices
            .iter()
            .map(|possible| Verdict::either(possible.iter().map(on)))
            .collect()
    }

    fn tally(&self, section: Section) -> Tally {
        let fatbins: Vec<&Fatbin> = self
            .binary
            .fatbins
            .iter()
            .filter(|fatbin| Section::of(fatbin) == section)
            .collect();
        let mut totals = BTreeMap::new();
        for image in fatbins.iter().flat_map(|fatbin| &fatbin.images) {
            let (count, size) = totals.entry((image.kind, image.arch)).or_insert_with(|| {
                (
                    0,
                    ImageSize {
                        image: image.to_string(),
                        stored: 0,
                        unpacked: 0,
                    },
                )
            });
            *count += 1;
            size.stored += image.stored_len;
            size.unpacked = size.unpacked.saturating_add(image.len);
        }
        let groups_with = |has_kernels| {
            let groups = Group::collect(
                fatbins
                    .iter()
                    .copied()
                    .filter(move |fatbin| fatbin.has_kernels == has_kernels),
                false,
            );
            groups.into_iter().map(move |group| FatbinGroup {
                images: group.images.iter().copied().map(Image::name).collect(),
                fatbins: group.fatbins,
                bytes: group.bytes,
                has_kernels,
                loads: self.loads(&group),
            })
        };
        let mut groups: Vec<_> = groups_with(true).chain(groups_with(false)).collect();
        groups.sort_by_key(|group| (!group.has_kernels, std::cmp::Reverse(group.fatbins)));
        let images = totals
            .values()
            .map(|(count, size)| (size.image.clone(), *count))
            .collect();
        Tally {
            fatbins: fatbins.len(),
            images,
            sizes: totals.into_values().map(|(_, size)| size).collect(),
            groups,
        }
    }
}
