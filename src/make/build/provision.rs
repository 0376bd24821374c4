//! Where a missing tool can be had, and the step that fetches it into the cache with `toolchain.sh`.

use std::ops::RangeInclusive;
use std::path::Path;

use super::builder::Builder;
use super::step::{Action, Stage, Step, words};
use crate::model::facts::{cell, rows};
use crate::sources::cache::fingerprint;
use crate::{CudaVersion, Platform, Release};

pub(super) const HELPER: &str = include_str!("toolchain.sh");
/// Raise it when a folder's layout changes.
pub(crate) const ROOM: &str = "toolchains-v1";

const DEBIAN_COMPILER: &str =
    "nvidia-cuda-toolkit nvidia-cuda-dev libcudart11.0 libthrust-dev libcub-dev libcu++-dev";
const DEBIAN_LIBRARIES: &str = "libcublas11 libcublaslt11 libcufft10 libcurand10 libcusolver11 \
                                libcusparse11 libnvrtc11.2 libnvrtc-builtins11.8 libnvtoolsext1 libnvjpeg11 \
                                libcupti11.8 libcupti-dev libnvidia-ml-dev";
const CONDA_COMPILER: &str =
    "cuda-nvcc-impl cuda-nvcc-tools cuda-cudart-dev cuda-driver-dev cuda-cuobjdump";
const CONDA_LIBRARIES: &str =
    "libcublas-dev libcufft-dev libcurand-dev libcusolver-dev libcusparse-dev cuda-nvrtc-dev";
/// Few projects need these, and not every mirror has them for every release.
const CONDA_EXTRAS: &str =
    "cuda-nvtx-dev cuda-nvml-dev cuda-cupti-dev cuda-profiler-api libnvjpeg-dev";
const WHEELS_COMPILER: &str = "nvcc cudart cccl crt nvvm";
const WHEELS_LIBRARIES: &str =
    "cublas cufft curand cusolver cusparse nvrtc nvtx nvml cupti profiler nvjitlink nvjpeg culibos";
const ARCHIVES_COMPILER: &str =
    "cuda_nvcc cuda_cudart cuda_cccl cccl cuda_thrust cuda_crt libnvvm cuda_cuobjdump";
const ARCHIVES_LIBRARIES: &str = "libcublas libcufft libcurand libcusolver libcusparse libnvjitlink \
                                  cuda_nvrtc cuda_nvtx cuda_nvml_dev cuda_cupti cuda_profiler_api libnvjpeg";
/// The one older gcc that this suite of Debian has beside its default.
const DEBIAN_GCC: (&str, u16) = ("bookworm", 11);

#[derive(Clone, Copy, PartialEq)]
enum Supplier {
    NvidiaWheels,
    NvidiaArchives,
    NvidiaRunfile,
    IntelWheels,
    CondaForge,
    Debian,
}

impl Supplier {
    fn name(self) -> &'static str {
        match self {
            Self::NvidiaWheels => "NVIDIA's wheels",
            Self::NvidiaArchives => "NVIDIA's archives",
            Self::NvidiaRunfile => "NVIDIA's runfile",
            Self::IntelWheels => "Intel's wheels",
            Self::CondaForge => "conda-forge",
            Self::Debian => "Debian's packages",
        }
    }
}

/// A folder of the cache, and the ways to fill it.
pub(crate) struct Provision {
    pub folder: String,
    what: String,
    ways: Vec<(Supplier, Vec<String>)>,
    helper: String,
    is_done: bool,
}

pub(crate) fn helper_path(builder: &Builder) -> String {
    format!(
        "{}/{ROOM}/toolchain-{}.sh",
        builder.cache,
        fingerprint(&HELPER)
    )
}

impl Provision {
    fn new(builder: &Builder, name: &str, what: String) -> Self {
        let folder = format!("{}/{ROOM}/{name}", builder.cache);
        let is_done = builder.is_here
            && Path::new(&format!("{folder}.done")).exists()
            && Path::new(&folder).is_dir();
        Self {
            folder,
            what,
            ways: Vec::new(),
            helper: helper_path(builder),
            is_done,
        }
    }

    fn way(
        mut self,
        usable: bool,
        source: Supplier,
        function: &str,
        arguments: Vec<String>,
    ) -> Self {
        let command = [
            words(["sh", &self.helper, function, &self.folder]),
            arguments,
        ]
        .concat();
        self.ways.extend(usable.then_some((source, command)));
        self
    }

    /// Windows has no shell to run the helper with.
    fn if_possible(self, builder: &Builder) -> Option<Self> {
        (!builder.is_windows() && (self.is_done || !self.ways.is_empty())).then_some(self)
    }

    /// With `libraries`, cuBLAS and its siblings come too.
    pub fn toolkit(builder: &Builder, cuda: CudaVersion, libraries: bool) -> Option<Self> {
        let whole = Self::new(
            builder,
            &format!("cuda-{cuda}-libraries"),
            format!("CUDA {cuda} and its libraries"),
        );
        let start = if libraries || whole.is_done {
            whole
        } else {
            Self::new(builder, &format!("cuda-{cuda}"), format!("CUDA {cuda}"))
        };
        let parts = |compiler: &str, rest: &str| {
            words(
                compiler
                    .split(' ')
                    .chain(rest.split_whitespace().filter(|_| libraries)),
            )
        };
        let [_, suite, release, runfile, sha256] =
            rows(include_str!("../../../data/toolkit-sources.tsv"))
                .find(|row| cell::<CudaVersion>(row[0]) == cuda)?;
        let extras = parts(WHEELS_COMPILER, WHEELS_LIBRARIES).join(",");
        let wheels = words(["python3", &format!("cuda-toolkit[{extras}]=={cuda}.*")]);
        let conda = [
            vec![format!("cuda-version={cuda}")],
            parts(CONDA_COMPILER, CONDA_LIBRARIES),
        ]
        .concat();
        let debian = [words([suite]), parts(DEBIAN_COMPILER, DEBIAN_LIBRARIES)].concat();
        let archives = [
            words([release]),
            parts(ARCHIVES_COMPILER, ARCHIVES_LIBRARIES),
        ]
        .concat();
        let on_conda = cuda.major >= 12 && builder.has_conda();
        let has_python = !builder.is_here || builder.program("python3").is_some();
        start
            .way(
                cuda.major >= 13 && has_python,
                Supplier::NvidiaWheels,
                "from_wheels",
                wheels,
            )
            .way(
                on_conda && libraries,
                Supplier::CondaForge,
                "from_conda",
                [conda.clone(), words(CONDA_EXTRAS.split(' '))].concat(),
            )
            .way(on_conda, Supplier::CondaForge, "from_conda", conda)
            .way(
                suite != "-" && builder.may_have_debian(suite),
                Supplier::Debian,
                "cuda_from_debian",
                debian,
            )
            .way(
                release != "-",
                Supplier::NvidiaArchives,
                "from_archives",
                archives,
            )
            .way(
                runfile != "-" && builder.platform == Platform::LinuxX86_64,
                Supplier::NvidiaRunfile,
                "from_runfile",
                words([runfile, sha256]),
            )
            .if_possible(builder)
    }

    /// The ways to a gcc within `majors`, best first, each with its major version.
    pub fn gccs(
        builder: &Builder,
        majors: RangeInclusive<u16>,
        cuda: CudaVersion,
    ) -> Vec<(u16, Self)> {
        const OLDEST_ON_CONDA: u16 = 7;
        let (suite, on_debian) = DEBIAN_GCC;
        // An old sysroot lets the result run on old systems, and has none of the declarations of glibc 2.41
        // that clash with those of CUDA up to 12.9.
        let glibc = if cuda.major >= 13 { "2.28" } else { "2.17" };
        let from_conda = |start: Self, major: u16| {
            let usable = builder.has_conda() && major >= OLDEST_ON_CONDA;
            let arguments = words([&major.to_string(), glibc]);
            start
                .way(usable, Supplier::CondaForge, "gcc_from_conda", arguments)
                .if_possible(builder)
        };
        let mut found = Vec::new();
        let mut name = format!("gcc-{}-{glibc}", majors.end());
        // Debian's gcc brings no assembler or C library along, and finds the system's headers, which conda's
        // does not.
        if majors.contains(&on_debian)
            && builder.may_have_debian(suite)
            && builder.program("g++").is_some()
        {
            let start = Self::new(
                builder,
                &format!("gcc-{on_debian}-{glibc}"),
                format!("gcc {on_debian}"),
            );
            let start = start.way(
                true,
                Supplier::Debian,
                "gcc_from_debian",
                words([suite, &on_debian.to_string()]),
            );
            found.extend(from_conda(start, on_debian).map(|provision| (on_debian, provision)));
            name += "-conda";
        }
        let start = Self::new(builder, &name, format!("gcc {}", majors.end()));
        found.extend(from_conda(start, *majors.end()).map(|provision| (*majors.end(), provision)));
        found
    }

    pub fn from_conda(builder: &Builder, name: &str, version: Option<Release>) -> Option<Self> {
        let joined = |with: &str| {
            version.map_or(name.to_owned(), |version| format!("{name}{with}{version}"))
        };
        let provision = Self::new(builder, &joined("-"), joined(" "));
        provision
            .way(
                builder.has_conda(),
                Supplier::CondaForge,
                "from_conda",
                vec![joined("=")],
            )
            .if_possible(builder)
    }

    /// The files of one of NVIDIA's wheels, under `include` and `lib`.
    pub fn from_wheel(builder: &Builder, requirement: &str, python: &str) -> Option<Self> {
        let name = crate::model::requirement::name_in(requirement);
        Self::new(
            builder,
            &format!("{name}-{}", fingerprint(&requirement)),
            requirement.to_owned(),
        )
        .way(
            true,
            Supplier::NvidiaWheels,
            "from_wheels",
            words([python, "--no-deps", requirement]),
        )
        .if_possible(builder)
    }

    /// Intel's MKL as static libraries, which leave the wheel nothing to carry.
    pub fn mkl(builder: &Builder, release: &str, python: &str) -> Option<Self> {
        Self::new(builder, &format!("mkl-{release}"), format!("MKL {release}"))
            .way(
                true,
                Supplier::IntelWheels,
                "mkl_from_wheels",
                words([python, release]),
            )
            .if_possible(builder)
    }

    pub fn is_done(&self) -> bool {
        self.is_done
    }

    /// Package managers come with mirrors and proxies already set up, and fetch less.
    pub fn is_packaged(&self) -> bool {
        self.ways.first().is_some_and(|(source, _)| {
            ![Supplier::NvidiaArchives, Supplier::NvidiaRunfile].contains(source)
        })
    }

    pub fn origin(&self) -> String {
        let mut sources: Vec<_> = self.ways.iter().map(|(source, _)| source.name()).collect();
        sources.dedup();
        if self.is_done {
            self.folder.clone()
        } else {
            format!("to be fetched from {}", sources.join(", or else "))
        }
    }

    pub fn step(&self, stage: Stage) -> Option<Step> {
        let action = Action::Run {
            ways: self
                .ways
                .iter()
                .map(|(_, command)| command.clone())
                .collect(),
            folder: None,
        };
        let marker = format!("{}.done", self.folder);
        (!self.is_done)
            .then(|| Step::new(stage, format!("Fetch {}", self.what), action).once(marker))
    }
}
