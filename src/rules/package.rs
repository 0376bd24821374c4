//! One verdict for a package, from its own files and the libraries that they load.

use std::collections::BTreeMap;

use super::Verdict;
use super::compiler;
use super::driver::{self, Device};
use super::image::Load;
use super::library::{Fit, Plan};
use super::loads::{self, Loaded};
use crate::model::facts;
use crate::model::inventory::{Library, Linkage};
use crate::model::known::{self, KnownPackage, LibraryRole, Vendor};
use crate::model::load_facts::LoadFacts;
use crate::model::package::Package;
use crate::model::platform::Os;
use crate::model::version::{ComputeCapability, CudaVersion, DriverVersion};

/// What a file is to the package that is judged.
#[derive(Clone, Copy)]
pub(crate) enum Part {
    /// Its own code, which every user needs.
    Own,
    /// Its own code for some GPUs or some features.
    Optional,
    Loaded(&'static Vendor),
}

impl Part {
    pub fn counts(self) -> bool {
        match self {
            Self::Own => true,
            Self::Optional => false,
            Self::Loaded(vendor) => vendor.role == LibraryRole::Core,
        }
    }
}

/// How one file fares on one device.
pub(crate) struct FileFit<'s, 'a> {
    pub owner: &'a Package,
    pub plan: &'s Plan<'a>,
    pub part: Part,
    pub fit: Fit<'s, 'a>,
}

/// How a package's GPU code fares on one device, file by file.
pub(crate) struct Assessment<'s, 'a> {
    pub verdict: Verdict,
    pub files: Vec<FileFit<'s, 'a>>,
    /// The CUDA release that the driver is too old for.
    pub refused_runtime: Option<CudaVersion>,
}

/// What a package has in the way of GPU code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CodeKind {
    Kernels,
    /// It calls the driver or compiles at run time, and shows no images.
    NoImages,
    /// A GPU package, built without CUDA.
    CpuOnlyBuild,
    Ordinary,
}

/// The files that are loaded together. A package with one library per CUDA release has one build for each.
pub(crate) struct Build<'a> {
    pub for_cuda: Option<CudaVersion>,
    own: Vec<Plan<'a>>,
    /// Bare images, of which the package picks one.
    loose: Vec<Plan<'a>>,
    loaded: Vec<Loaded<'a>>,
}

/// A package, sorted out once for all GPUs.
pub(crate) struct Subject<'a> {
    pub package: &'a Package,
    known: Option<&'static KnownPackage>,
    pub builds: Vec<Build<'a>>,
    /// The package beside it that it is built against, or that selects among its builds.
    pub host: Option<&'a Package>,
    /// The host's CUDA release, where that selects among its builds.
    pub selector: Option<CudaVersion>,
}

/// Splits `libbitsandbytes_cuda121.so` or `lib/cuda_v12/x.so` into the CUDA release and the rest.
fn cuda_tag(path: &str) -> Option<(CudaVersion, String)> {
    let path = path.to_ascii_lowercase();
    path.rmatch_indices("cu").find_map(|(at, _)| {
        let rest = path[at + 2..]
            .trim_start_matches("da")
            .trim_start_matches(['_', '-', 'v']);
        let (digits, tail) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
        let major = || {
            digits
                .parse()
                .ok()
                .filter(|major| (9..30).contains(major))
                .map(|major| CudaVersion::new(major, 0))
        };
        Some((
            CudaVersion::from_tag(digits).or_else(major)?,
            format!("{}{tail}", &path[..at]),
        ))
    })
}

/// The files of each build, if the same file comes for several CUDA releases.
fn split_by_cuda(files: Vec<&Library>) -> Vec<(Option<CudaVersion>, Vec<&Library>)> {
    let tags: Vec<_> = files
        .iter()
        .map(|library| cuda_tag(&library.path))
        .collect();
    let mut releases: BTreeMap<&str, Vec<CudaVersion>> = BTreeMap::new();
    for (cuda, rest) in tags.iter().flatten() {
        releases.entry(rest).or_default().push(*cuda);
    }
    let Some(mut releases) = releases
        .into_values()
        .max_by_key(Vec::len)
        .filter(|releases| releases.len() > 1)
    else {
        return vec![(None, files)];
    };
    releases.sort();
    let files_for = |cuda| {
        files
            .iter()
            .zip(&tags)
            .filter(move |(_, tag)| tag.as_ref().is_none_or(|(other, _)| *other == cuda))
    };
    releases
        .into_iter()
        .map(|cuda| {
            (
                Some(cuda),
                files_for(cuda).map(|(library, _)| *library).collect(),
            )
        })
        .collect()
}

/// Files whose paths are the same without their digits are alternatives to each other.
pub(crate) fn without_digits(path: &str) -> String {
    path.replace(|c: char| c.is_ascii_digit(), "")
}

fn lenders(packages: &[Package]) -> Vec<&Package> {
    packages
        .iter()
        .filter(|package| loads::lends_libraries(package))
        .collect()
}

impl<'a> Subject<'a> {
    /// `all` holds the package and everything installed or required with it.
    pub fn new(package: &'a Package, all: &'a [Package]) -> Self {
        Self::beside(package, &lenders(all))
    }

    /// One for each of `packages`, which are installed together.
    pub fn all(packages: &'a [Package]) -> Vec<Self> {
        let lenders = lenders(packages);
        packages
            .iter()
            .map(|package| Self::beside(package, &lenders))
            .collect()
    }

    fn beside(package: &'a Package, lenders: &[&'a Package]) -> Self {
        let known = known::package(&package.name);
        let is_own = |library: &&Library| known::vendor(&library.path).is_none();
        // Objects and static libraries are never loaded. They speak only where nothing else does.
        let has_loaded_code = package
            .libraries
            .iter()
            .any(|library| library.linkage != Linkage::Static && !library.groups.is_empty());
        let in_use = |library: &&Library| library.linkage != Linkage::Static || !has_loaded_code;
        let own_files: Vec<_> = package
            .libraries
            .iter()
            .filter(is_own)
            .filter(in_use)
            .collect();

        let build = |(for_cuda, files): (_, Vec<&'a Library>)| {
            let dispatches = known.is_some_and(|known| !known.main.is_empty());
            let plans = files
                .iter()
                .filter_map(|library| Plan::new(library, dispatches));
            let (loose, own) = plans.partition(|plan| plan.library.linkage == Linkage::Loose);
            Build {
                for_cuda,
                own,
                loose,
                loaded: loads::loaded_by(package, &files, lenders),
            }
        };
        let mut builds: Vec<_> = split_by_cuda(own_files).into_iter().map(build).collect();
        if loads::is_library_package(package)
            || builds.iter().all(Build::is_empty) && known.is_none()
        {
            builds = vec![Build::of_vendor_files(package, has_loaded_code)];
        }
        builds.retain(|build| {
            !build.is_empty() && known.is_none_or(|known| known.compiles.is_none())
        });

        let has_choice = builds.len() > 1;
        let mut hosts = lenders.iter().copied().filter(|other| {
            !std::ptr::eq(*other, package)
                && !builds.is_empty()
                && known::host(&other.name).is_some()
        });
        // A well-known package with a library for each CUDA asks the host that is there, whatever it
        // requires.
        let host = hosts.find(|host| match package.host_name() {
            Some(name) => host.is(name),
            None => has_choice && known.is_some(),
        });
        let selector = if has_choice {
            host.and_then(cuda_of)
        } else {
            None
        };
        Self {
            package,
            known,
            builds,
            host,
            selector,
        }
    }

    /// The packages whose files decide its verdict, other than itself.
    pub fn neighbours(&self) -> Vec<&'a Package> {
        let mut neighbours: Vec<&Package> = Vec::new();
        let owners = self
            .builds
            .iter()
            .flat_map(|build| &build.loaded)
            .map(|loaded| loaded.owner);
        for owner in owners.chain(self.host) {
            if !std::ptr::eq(owner, self.package)
                && !neighbours.iter().any(|other| std::ptr::eq(*other, owner))
            {
                neighbours.push(owner);
            }
        }
        neighbours
    }

    /// Whether a newer driver would improve the verdict.
    pub fn gains_from_newer_driver(&self, device: &Device) -> bool {
        self.assess(&Device::newest(device.cc)).verdict < self.assess(device).verdict
    }

    pub fn code_kind(&self) -> CodeKind {
        let files = &self.package.libraries;
        let linked = files.iter().any(|library| !library.needed.is_empty());
        // Early releases of a companion may be pure Python on every platform. A host never is.
        let is_host = self.known.is_some_and(|known| known.host.is_some());
        let is_built = self.package.native || is_host && self.package.version.is_some();
        match self.known {
            _ if !self.builds.is_empty() => CodeKind::Kernels,
            Some(known) if known.compiles.is_some() => CodeKind::NoImages,
            Some(known) if !known.gpu_twins.is_empty() => CodeKind::CpuOnlyBuild,
            // PyTorch's CPU library names the driver too, so only linking counts here.
            Some(known)
                if known.needs_gpu
                    && is_built
                    && !linked
                    && self.package.declared_cuda.is_none() =>
            {
                CodeKind::CpuOnlyBuild
            }
            _ if !files.is_empty() || self.package.declared_cuda.is_some() => CodeKind::NoImages,
            _ => CodeKind::Ordinary,
        }
    }

    /// Whether it is the CPU build of a package whose GPU build has another name.
    pub fn is_cpu_twin(&self) -> bool {
        self.builds.is_empty() && self.known.is_some_and(|known| !known.gpu_twins.is_empty())
    }

    /// Whether it is a Python package whose only kernels are bare images. Those may be data, or a cache.
    pub fn has_only_loose_images(&self) -> bool {
        self.package.version.is_some()
            && !self.builds.is_empty()
            && self.builds.iter().all(|build| build.own.is_empty())
    }

    /// The package whose copy of one of NVIDIA's libraries it loads.
    pub fn owner_of(&self, vendor: &Vendor) -> Option<&'a Package> {
        let mut all = self.builds.iter().flat_map(|build| &build.loaded);
        all.find(|loaded| loaded.vendor.name == vendor.name)
            .map(|loaded| loaded.owner)
    }

    /// Whether there is something to judge, as opposed to an ordinary package or a run-time compiler.
    pub fn has_verdict(&self) -> bool {
        matches!(self.code_kind(), CodeKind::Kernels | CodeKind::CpuOnlyBuild)
            || !self.package.unreadable.is_empty()
    }

    pub fn os(&self) -> Os {
        self.package
            .libraries
            .iter()
            .find(|library| library.linkage == Linkage::Loaded)
            .map_or(Os::Linux, |library| library.os)
    }

    /// The builds that may be loaded: the one that its host selects, or else any.
    pub fn candidates(&self) -> Vec<&Build<'a>> {
        let Some(wanted) = self.selector else {
            return self.builds.iter().collect();
        };
        // A tag such as "cu12" names no minor version.
        let by_major = self
            .builds
            .iter()
            .all(|build| build.for_cuda.is_some_and(|cuda| cuda.minor == 0));
        let wanted = if by_major {
            CudaVersion::new(wanted.major, 0)
        } else {
            wanted
        };
        let mut wanted = Some(wanted);
        if LoadFacts::of(self.package).takes_the_nearest_build {
            let all = self.builds.iter().filter_map(|build| build.for_cuda);
            let alike = all.filter(|cuda| Some(cuda.major) == wanted.map(|wanted| wanted.major));
            let lower = alike.clone().filter(|cuda| Some(*cuda) <= wanted).max();
            wanted = lower.or(alike.min()).or(wanted);
        }
        self.builds
            .iter()
            .filter(|build| build.for_cuda == wanted)
            .collect()
    }

    pub fn assess(&self, device: &Device) -> Assessment<'_, 'a> {
        let best = self
            .candidates()
            .into_iter()
            .map(|build| self.assess_build(build, device))
            .min_by_key(|assessment| assessment.verdict);
        let mut assessment = best.unwrap_or_else(|| {
            let verdict = match self.code_kind() {
                CodeKind::Kernels => Verdict::Unknown,
                CodeKind::NoImages => {
                    compiler::verdict(self.package, device.cc).unwrap_or(Verdict::Unknown)
                }
                CodeKind::CpuOnlyBuild | CodeKind::Ordinary => Verdict::NoCuda,
            };
            Assessment {
                verdict,
                files: Vec::new(),
                refused_runtime: None,
            }
        });
        let unreadable = |package: &Package| !package.unreadable.is_empty();
        let in_doubt = unreadable(self.package)
            || assessment
                .files
                .iter()
                .any(|file| file.part.counts() && unreadable(file.owner));
        let may_compile_instead =
            self.has_only_loose_images() && self.known.is_none() && assessment.verdict.is_no();
        if may_compile_instead || in_doubt && assessment.verdict < Verdict::Partial {
            assessment.verdict = Verdict::Unknown;
        }
        assessment
    }

    pub fn assess_build<'s>(&'s self, build: &'s Build<'a>, device: &Device) -> Assessment<'s, 'a> {
        let file = |owner, plan: &'s Plan<'a>, part| FileFit {
            owner,
            plan,
            part,
            fit: plan.fit(device),
        };
        let mut files: Vec<_> = build
            .own
            .iter()
            .map(|plan| file(self.package, plan, self.part_of(plan, build)))
            .collect();
        // Of files such as sm90/ops.so and sm100/ops.so, a package loads the one that fits.
        if self.package.version.is_some() {
            let mut best = BTreeMap::new();
            for (index, own) in files.iter().enumerate() {
                let entry = best
                    .entry(without_digits(&own.plan.library.path))
                    .or_insert((own.fit.verdict, index));
                *entry = (own.fit.verdict, index).min(*entry);
            }
            for (index, own) in files.iter_mut().enumerate() {
                if best[&without_digits(&own.plan.library.path)].1 != index {
                    own.part = Part::Optional;
                }
            }
        }
        if let Some(best) = build.loose.iter().min_by_key(|plan| plan.fit(device).load) {
            files.push(file(
                self.package,
                best,
                if files.is_empty() {
                    Part::Own
                } else {
                    Part::Optional
                },
            ));
        }
        let own_verdict = self.own_verdict(&files);
        for loaded in &build.loaded {
            files.extend(
                loaded
                    .plans
                    .iter()
                    .map(|plan| file(loaded.owner, plan, Part::Loaded(loaded.vendor))),
            );
        }

        let counted = || files.iter().filter(|file| file.part.counts());
        let worst = counted()
            .map(|file| file.fit.verdict.min(Verdict::Partial))
            .max();
        // PTX alone brings no runtime along.
        let brings_runtime = |file: &&FileFit| {
            file.plan.library.linkage != Linkage::Loose || file.fit.load == Load::Native
        };
        let runtimes = counted()
            .filter(brings_runtime)
            .filter_map(|file| Some((file.plan.cuda?, file.plan.library.os)));
        let refused_runtime = runtimes
            .filter(|&(cuda, os)| !device.accepts_runtime(cuda, os))
            .map(|(cuda, _)| cuda)
            .max();
        let verdict = if refused_runtime.is_some() {
            Verdict::Fails
        } else {
            own_verdict.max(worst.unwrap_or(own_verdict))
        };
        Assessment {
            verdict,
            files,
            refused_runtime,
        }
    }

    /// The place of a file in the package's list of main libraries.
    fn rank(&self, plan: &Plan) -> Option<usize> {
        self.known?.main.iter().position(|main| *main == plan.stem)
    }

    fn part_of(&self, plan: &Plan, build: &Build) -> Part {
        let optional = if build.own.iter().any(|other| self.rank(other).is_some()) {
            self.rank(plan).is_none()
        } else {
            // Its publisher built it for fewer GPUs than another of its files, and so can do without it.
            // That does not hold for the parts of NVIDIA's libraries, which call each other.
            let is_side_library = known::vendor(&plan.library.path).is_none()
                && self.package.published
                && build
                    .own
                    .iter()
                    .any(|other| other.breadth() > plan.breadth());
            is_side_library
                || plan.is_for_one_architecture()
                    && build
                        .own
                        .iter()
                        .any(|other| !other.is_for_one_architecture())
        };
        if optional { Part::Optional } else { Part::Own }
    }

    /// The package fails as a whole if its main library does. Where none is known, if most of its fatbins do.
    fn own_verdict(&self, files: &[FileFit]) -> Verdict {
        let own = || files.iter().filter(|file| file.part.counts());
        let fatbins = |failed| {
            own()
                .filter(|file| (file.fit.verdict == Verdict::Fails) == failed)
                .map(|file| file.plan.fatbins())
                .sum::<u64>()
        };
        match own()
            .filter_map(|file| Some((self.rank(file.plan)?, file.fit.verdict)))
            .min()
        {
            Some((_, verdict)) => verdict,
            None if fatbins(true) > fatbins(false) => Verdict::Fails,
            None => Verdict::Runs,
        }
    }

    /// The oldest driver under which it does as well on `cc` as under the newest, if it runs at all.
    pub fn oldest_driver(&self, cc: ComputeCapability) -> Option<DriverVersion> {
        let best = self.assess(&Device::newest(cc)).verdict;
        let serves = |device: &Device| self.assess(device).verdict <= best.max(Verdict::RunsJit);
        (best.runs() || best == Verdict::Partial)
            .then(|| driver::oldest(cc, self.os(), serves))
            .flatten()
    }

    /// Its verdict on every known capability, each under its newest driver.
    pub fn survey(&self) -> Vec<(ComputeCapability, Verdict)> {
        let on_arm = self
            .package
            .libraries
            .iter()
            .any(|library| library.cpu.as_deref() == Some("aarch64"));
        facts::capabilities(on_arm)
            .map(|row| (row.cc, self.assess(&Device::newest(row.cc)).verdict))
            .collect()
    }
}

impl<'a> Build<'a> {
    /// The paths of its libraries.
    pub fn files(&self) -> impl Iterator<Item = &'a str> {
        self.own.iter().map(|plan| plan.library.path.as_str())
    }

    fn is_empty(&self) -> bool {
        self.own.is_empty() && self.loose.is_empty()
    }

    /// NVIDIA's libraries as the subject themselves.
    fn of_vendor_files(package: &'a Package, has_loaded_code: bool) -> Self {
        let mut vendors: Vec<_> = package
            .libraries
            .iter()
            .filter_map(|library| known::vendor(&library.path))
            .collect();
        vendors.sort_by_key(|vendor| &vendor.name);
        vendors.dedup_by_key(|vendor| &vendor.name);
        let has_core = vendors
            .iter()
            .any(|vendor| vendor.role == LibraryRole::Core);
        vendors.retain(|vendor| {
            if has_core {
                vendor.role == LibraryRole::Core
            } else {
                vendor.has_kernels()
            }
        });
        let own = if has_loaded_code {
            vendors
                .into_iter()
                .flat_map(|vendor| Loaded::new(vendor, package, None).plans)
                .collect()
        } else {
            package
                .libraries
                .iter()
                .filter_map(|library| Plan::new(library, true))
                .collect()
        };
        Self {
            for_cuda: None,
            own,
            loose: Vec::new(),
            loaded: Vec::new(),
        }
    }
}

/// The one CUDA release that a package was built with.
pub(crate) fn cuda_of(package: &Package) -> Option<CudaVersion> {
    let own = package.libraries.iter().filter(|library| {
        library.linkage != Linkage::Loose && known::vendor(&library.path).is_none()
    });
    let releases: Vec<_> = own.filter_map(Library::runtime).collect();
    let one_major = releases.iter().all(|cuda| cuda.major == releases[0].major);
    package
        .declared_cuda
        .or(releases.iter().copied().max().filter(|_| one_major))
}
