//! `verify`: puts a verdict to the test, by loading every fatbin through the driver on a real GPU.
//!
//! Nothing is launched, and no host code of the target runs.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use kernelfit_fatbin::{Fatbin, Format, Placement, ReadAt};
use serde::Serialize;

use crate::error::{Context, Error, Result};
use crate::machine::nvidia::Driver;
use crate::model::inventory::{Image, Library, Linkage};
use crate::model::known;
use crate::report::SCHEMA;
use crate::rules::driver::Device;
use crate::rules::image::{self, Load};
use crate::sources::open::Sources;
use crate::sources::target::Target;
use crate::{Gpu, JudgedGpu, Machine, Options, Report, Verdict};

/// The largest real fatbins have about 200 MB.
const MAX_FATBIN_LEN: u64 = 2 << 30;

/// The answer of [`verify`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Verification {
    /// The version of this document's format.
    pub schema: u32,
    /// Whether everything that the GPUs need did load.
    pub loads: bool,
    /// Whether the driver did what the rules predict, for every fatbin.
    pub agrees: bool,
    /// What `check` says about the same files.
    pub verdict: Verdict,
    /// The GPUs that were used, one of each kind.
    pub gpus: Vec<JudgedGpu>,
    /// One for each file and GPU.
    pub files: Vec<VerifiedFile>,
}

/// What the driver did with the fatbins of one file.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct VerifiedFile {
    /// Its path within its package.
    pub path: String,
    /// Its place in `gpus`.
    pub gpu: usize,
    /// How many loaded, with all their kernels.
    pub loaded: u64,
    /// How many of those the rules say should not have.
    pub loaded_against_rules: u64,
    /// How many only the CUDA runtime can load, by linking them with their relocatable code.
    pub untested: u64,
    /// Those that failed, by kind.
    pub failures: Vec<LoadFailure>,
}

/// Fatbins with the same images that failed alike.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct LoadFailure {
    /// The driver's error.
    pub error: String,
    /// Their images.
    pub images: Vec<String>,
    /// How many fatbins.
    pub fatbins: u64,
    /// Whether the rules predict it.
    pub expected: bool,
    /// Whether this GPU needs them, as opposed to their being for other GPUs or one feature.
    pub needed: bool,
}

/// Loads the GPU code of `targets`, which are those of [`check`](crate::check()), on each kind of GPU of this
/// machine.
pub fn verify(targets: &[impl AsRef<OsStr>], options: &Options) -> Result<Verification> {
    let no_gpu = |cause| {
        Error::new(format!("verify needs a working GPU and driver: {cause}"))
            .with_hint("`kernelfit check --gpu NAME` needs neither")
    };
    let (driver, found, cuda) = Driver::open().map_err(no_gpu)?;
    let mut gpus: Vec<(i32, Gpu)> = Vec::new();
    for (index, gpu) in (0..).zip(found) {
        gpus.extend(
            (!gpu.cc.is_empty() && gpus.iter().all(|(_, other)| *other != gpu))
                .then_some((index, gpu)),
        );
    }
    for (index, gpu) in &gpus {
        driver
            .enter(*index)
            .map_err(|cause| no_gpu(format!("{}: {cause}", gpu.name)))?;
    }
    let here = Machine::detect();
    let machine = Machine {
        gpus: gpus.iter().map(|(_, gpu)| gpu.clone()).collect(),
        driver_cuda: cuda,
        driver_problem: None,
        ..here
    };
    let machines = [machine];
    let alone = Options {
        no_deps: true,
        measure: true,
        ..options.clone()
    };
    let found = crate::sources::open::Sources::new(&alone, &machines).read_all(targets)?;
    let report = crate::plan::advice::from_the_catalog(&found, &machines);
    let sources = Sources::new(options, &machines);
    let devices: Vec<_> = gpus
        .iter()
        .map(|(index, gpu)| (*index, Device::on(&machines[0], gpu.cc[0])))
        .collect();
    let tester = Tester {
        driver,
        devices,
        report: &report,
        options,
    };
    let mut files = Vec::new();
    for target in Target::parse_all(targets, options)? {
        for bundle in sources.bundles(&target)? {
            let (_, visited) = bundle.visit(&|path, content| {
                // Unpacking a wheel's member costs a second pass, so it is done only for a file that counts.
                if !tester.is_judged(path) {
                    return Ok(Vec::new());
                }
                tester.file(path, &content.seekable()?)
            })?;
            for (path, result) in visited
                .into_iter()
                .filter(|(path, _)| tester.is_judged(path))
            {
                files.extend(result.about(path)?);
            }
        }
    }
    if files.is_empty() {
        return Err(Error::new("there is no loadable GPU code to verify"));
    }
    let failures = || files.iter().flat_map(|file| &file.failures);
    Ok(Verification {
        schema: SCHEMA,
        loads: !failures().any(|failure| failure.needed),
        agrees: failures().all(|failure| failure.expected)
            && files.iter().all(|file| file.loaded_against_rules == 0),
        verdict: report.verdict,
        gpus: report.gpus.clone(),
        files,
    })
}

struct Tester<'a> {
    driver: Driver,
    devices: Vec<(i32, Device)>,
    report: &'a Report,
    options: &'a Options,
}

impl Tester<'_> {
    fn results(&self, path: &str, gpu: usize) -> impl Iterator<Item = &crate::FileResult> {
        self.report
            .packages
            .iter()
            .flat_map(move |package| &package.results[gpu].files)
            .filter(move |file| file.path == path)
    }

    fn is_judged(&self, path: &str) -> bool {
        (0..self.devices.len()).any(|gpu| self.results(path, gpu).next().is_some())
    }

    fn file(
        &self,
        path: &str,
        source: &dyn ReadAt,
    ) -> Result<Vec<VerifiedFile>, kernelfit_fatbin::Error> {
        let binary = kernelfit_fatbin::scan(source, Default::default())?;
        let Some(library) = Library::of(path, &binary, false).filter(|library| {
            library.linkage != Linkage::Static || binary.format == Format::Object
        }) else {
            return Ok(Vec::new());
        };
        let fatbins: Vec<_> = binary
            .fatbins
            .iter()
            .filter(|fatbin| fatbin.has_kernels && fatbin.placement != Placement::Relocatable)
            .collect();
        let mut files = Vec::new();
        for (gpu, (index, device)) in self.devices.iter().enumerate() {
            let mut file = VerifiedFile {
                path: path.to_owned(),
                gpu,
                ..Default::default()
            };
            let mut failures = BTreeMap::new();
            let counts = self.results(path, gpu).any(|result| result.needed);
            let plan = crate::rules::library::Plan::new(&library, false);
            let is_faulty = self.results(path, gpu).any(|result| !result.verdict.runs());
            let blamed: Vec<_> = plan
                .iter()
                .filter(|_| is_faulty)
                .flat_map(|plan| plan.fit(device).codes)
                .map(|code| names(&code.group.images))
                .collect();
            for (done, fatbin) in (0..).zip(&fatbins) {
                self.options.report_step(
                    &format!("Load {}", known::file_name(path)),
                    done,
                    fatbins.len() as u64,
                );
                let images: Vec<_> = fatbin.images.iter().map(Image::of).collect();
                let (load, chosen) = image::choose(&images, library.cuda(), device);
                let group = library
                    .groups
                    .iter()
                    .find(|group| names(&group.images) == names(&images));
                if matches!(load, Load::Blocked(_))
                    && group.is_some_and(|group| {
                        crate::rules::library::load(group, &library, device) == Load::Jit
                    })
                {
                    file.untested += 1;
                    continue;
                }
                match self.load(*index, fatbin, chosen, source)? {
                    Ok(()) => {
                        file.loaded += 1;
                        file.loaded_against_rules += u64::from(matches!(load, Load::Blocked(_)));
                    }
                    Err(error) => {
                        *failures
                            .entry((error, names(&images), !load.verdict().runs()))
                            .or_default() += 1
                    }
                }
            }
            file.failures.extend(failures.into_iter().map(
                |((error, images, expected), fatbins)| LoadFailure {
                    needed: counts && (!expected || blamed.contains(&images)),
                    error,
                    images,
                    fatbins,
                    expected,
                },
            ));
            files.push(file);
        }
        Ok(files)
    }

    /// A driver that loads lazily looks at an image only when one of its kernels is asked for.
    fn load(
        &self,
        device: i32,
        fatbin: &Fatbin,
        chosen: Option<Image>,
        source: &dyn ReadAt,
    ) -> Result<Result<(), String>, kernelfit_fatbin::Error> {
        if fatbin.len > MAX_FATBIN_LEN {
            return Err(kernelfit_fatbin::Error::TooLarge(
                "a fatbin of more than 2 GiB".into(),
            ));
        }
        let image = fatbin
            .images
            .iter()
            .find(|image| chosen.is_none_or(|chosen| chosen == Image::of(image)));
        let mut kernels = image
            .map(|image| image.kernel_names(&image.read(source)?))
            .transpose()?
            .unwrap_or_default();
        // Another image may have other kernels, and one is enough to make the driver choose.
        kernels.truncate(if chosen.is_some() { usize::MAX } else { 1 });
        let mut bytes = vec![0; fatbin.len as usize];
        source.read_exact_at(&mut bytes, fatbin.offset)?;
        Ok(self.driver.load(device, bytes, &kernels))
    }
}

fn names(images: &[Image]) -> Vec<String> {
    let mut images: Vec<_> = images
        .iter()
        .map(|image| Image::new(image.kind, image.arch))
        .collect();
    images.sort();
    images.dedup();
    images.into_iter().map(Image::name).collect()
}
