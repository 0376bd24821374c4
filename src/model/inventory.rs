//! The GPU code in a file, which is the evidence that verdicts rest on.
//! It is the same whether it came from a wheel, an environment or a cache.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::str::FromStr;

use kernelfit_fatbin::{Arch, Binary, Compression, Fatbin, Format, ImageKind, Placement, Suffix};
use serde::{Deserialize, Serialize};

use super::known::{self, LibraryRole};
use super::platform::Os;
use super::version::{ComputeCapability, CudaVersion, PtxVersion, stored_as_text};
use crate::Error;

/// Enough of a mangled name to show its namespace and an architecture in it.
const HINT_LEN: usize = 120;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What decides whether an image loads. Written `sm_86`, `compute_86@8.4`, `sm_120+zstd` or `sm_90~12`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Image {
    pub kind: ImageKind,
    pub arch: Arch,
    pub ptx: Option<PtxVersion>,
    pub zstd: bool,
    /// The major version of CUDA that added it to an older fatbin.
    pub added_by: Option<u16>,
}

impl Image {
    pub fn of(image: &kernelfit_fatbin::Image) -> Self {
        let opaque = image.compression == Compression::Unknown && image.kind != ImageKind::Lto;
        Self {
            kind: if opaque {
                ImageKind::Other(0)
            } else {
                image.kind
            },
            arch: image.arch,
            ptx: image
                .ptx_version
                .map(|(major, minor)| PtxVersion::new(major, minor)),
            zstd: image.compression == Compression::Zstd,
            added_by: None,
        }
    }

    pub fn plain(kind: ImageKind, cc: ComputeCapability) -> Self {
        Self::new(kind, Arch::new(cc.number(), Suffix::None))
    }

    pub fn new(kind: ImageKind, arch: Arch) -> Self {
        Self {
            kind,
            arch,
            ptx: None,
            zstd: false,
            added_by: None,
        }
    }

    pub fn cc(self) -> ComputeCapability {
        ComputeCapability::from_number(self.arch.number)
    }

    /// As nvcc names it.
    pub fn name(self) -> String {
        match self.kind {
            ImageKind::Cubin => format!("sm_{}", self.arch),
            ImageKind::Ptx => format!("compute_{}", self.arch),
            ImageKind::Lto => format!("lto_{}", self.arch),
            _ => format!("other_{}", self.arch),
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ptx = self
            .ptx
            .map(|version| format!("@{version}"))
            .unwrap_or_default();
        let added_by = self
            .added_by
            .map(|major| format!("~{major}"))
            .unwrap_or_default();
        write!(
            f,
            "{}{ptx}{added_by}{}",
            self.name(),
            if self.zstd { "+zstd" } else { "" }
        )
    }
}

impl FromStr for Image {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = || Error::new(format!("\"{text}\" is not an image such as sm_86"));
        let (rest, zstd) = text
            .strip_suffix("+zstd")
            .map_or((text, false), |rest| (rest, true));
        let (rest, added_by) = rest
            .split_once('~')
            .map_or((rest, None), |(rest, major)| (rest, major.parse().ok()));
        let (name, ptx) = rest
            .split_once('@')
            .map_or((rest, None), |(name, ptx)| (name, Some(ptx)));
        let (kind, arch) = name.split_once('_').ok_or_else(bad)?;
        let kind = match kind {
            "sm" => ImageKind::Cubin,
            "compute" => ImageKind::Ptx,
            "lto" => ImageKind::Lto,
            "other" => ImageKind::Other(0),
            _ => return Err(bad()),
        };
        let arch = Arch::parse(arch)
            .or_else(|| Some(Arch::new(arch.parse().ok()?, Suffix::None)))
            .ok_or_else(bad)?;
        Ok(Self {
            kind,
            arch,
            ptx: ptx.map(str::parse).transpose()?,
            zstd,
            added_by,
        })
    }
}

stored_as_text!(Image);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Section {
    #[default]
    Main,
    Relocatable,
    Embedded,
}

impl Section {
    pub fn of(fatbin: &Fatbin) -> Self {
        match fatbin.placement {
            Placement::Main => Self::Main,
            Placement::Relocatable => Self::Relocatable,
            _ => Self::Embedded,
        }
    }
}

/// The fatbins of one library that hold kernels and have the same images.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Group {
    #[serde(skip_serializing_if = "is_default")]
    pub section: Section,
    pub images: Vec<Image>,
    pub fatbins: u64,
    pub bytes: u64,
    /// Zero where kernels were not counted.
    #[serde(skip_serializing_if = "is_default")]
    pub kernels: u64,
    /// The start of one kernel's name.
    #[serde(skip_serializing_if = "is_default")]
    pub hint: String,
    /// The toolkit that compiled one of them.
    #[serde(skip_serializing_if = "is_default")]
    pub toolkit: Option<CudaVersion>,
}

impl Group {
    /// Groups fatbins in the order in which each set of images first appears, which is link order.
    pub fn collect<'a>(fatbins: impl IntoIterator<Item = &'a Fatbin>, counted: bool) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        let mut places = HashMap::new();
        let mut previous: Option<(&Fatbin, usize)> = None;
        for fatbin in fatbins {
            let section = Section::of(fatbin);
            // Small images are left unpacked, so packing must not split a group.
            let images = |fatbin: &'a Fatbin| {
                fatbin.images.iter().map(|image| Image {
                    zstd: false,
                    ..Image::of(image)
                })
            };
            // Neighbours mostly come from the same compiler flags.
            let alike = previous.filter(|(other, _)| {
                Section::of(other) == section && images(other).eq(images(fatbin))
            });
            let place = alike.map(|(_, place)| place).unwrap_or_else(|| {
                *places
                    .entry((section, images(fatbin).collect::<BTreeSet<_>>()))
                    .or_insert_with_key(|(_, set)| {
                        groups.push(Self {
                            section,
                            images: set.iter().copied().collect(),
                            ..Self::default()
                        });
                        groups.len() - 1
                    })
            });
            previous = Some((fatbin, place));
            groups[place].add(fatbin, counted);
        }
        groups
    }

    fn add(&mut self, fatbin: &Fatbin, counted: bool) {
        self.fatbins += 1;
        self.bytes += fatbin.len;
        for packed in fatbin
            .images
            .iter()
            .map(Image::of)
            .filter(|image| image.zstd)
        {
            let same = self
                .images
                .iter_mut()
                .filter(|image| (image.kind, image.arch) == (packed.kind, packed.arch));
            same.for_each(|image| image.zstd = true);
        }
        let Some(sample) = &fatbin.sample else { return };
        for image in self
            .images
            .iter_mut()
            .filter(|image| image.kind == ImageKind::Cubin)
        {
            image.added_by = image.added_by.or(sample
                .added
                .iter()
                .find(|(arch, _)| *arch == image.arch)
                .map(|(_, major)| *major));
        }
        self.kernels += if counted { sample.kernels as u64 } else { 0 };
        self.toolkit = self.toolkit.or(sample
            .toolkit
            .map(|(major, minor)| CudaVersion::new(major, minor)));
        if self.hint.is_empty() {
            self.hint = sample
                .kernel_name
                .iter()
                .flat_map(|name| name.chars())
                .take(HINT_LEN)
                .collect();
        }
    }
}

/// How a file's code reaches the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Linkage {
    /// A shared library or a program.
    #[default]
    Loaded,
    /// An object or a static library: input for a linker.
    Static,
    /// A bare fatbin, cubin or PTX file.
    Loose,
}

/// A file that holds GPU code or calls on CUDA.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Library {
    pub path: String,
    #[serde(skip_serializing_if = "is_default")]
    pub linkage: Linkage,
    #[serde(skip_serializing_if = "is_default")]
    pub os: Os,
    #[serde(skip_serializing_if = "is_default")]
    pub cpu: Option<String>,
    /// The NVIDIA libraries that it is linked against.
    #[serde(skip_serializing_if = "is_default")]
    pub needed: Vec<String>,
    /// Whether it opens the driver or NVRTC by name.
    #[serde(skip_serializing_if = "is_default")]
    pub names_driver: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<Group>,
}

impl Library {
    /// `None` for a file that has nothing to do with CUDA.
    pub fn of(path: &str, binary: &Binary, counted: bool) -> Option<Self> {
        let library = Self {
            path: path.to_owned(),
            linkage: match binary.format {
                Format::Elf | Format::Pe => Linkage::Loaded,
                Format::Object | Format::Archive => Linkage::Static,
                _ => Linkage::Loose,
            },
            os: if binary.format == Format::Pe {
                Os::Windows
            } else {
                Os::Linux
            },
            cpu: binary.cpu.map(str::to_owned),
            needed: binary
                .needed
                .iter()
                .filter(|name| known::vendor(name).is_some())
                .cloned()
                .collect(),
            names_driver: binary.names_driver,
            groups: Group::collect(
                binary.fatbins.iter().filter(|fatbin| fatbin.has_kernels),
                counted,
            ),
        };
        (library.names_driver || !library.needed.is_empty() || !library.groups.is_empty())
            .then_some(library)
    }

    pub fn needed_with_role(&self, role: LibraryRole) -> impl Iterator<Item = &String> {
        self.needed
            .iter()
            .filter(move |name| known::vendor(name).is_some_and(|vendor| vendor.role == role))
    }

    fn linked_runtime(&self) -> Option<CudaVersion> {
        self.needed_with_role(LibraryRole::Runtime)
            .find_map(|name| runtime_version(name))
    }

    /// The same as `cuda`, but for images that a later toolkit has added to it.
    pub fn runtime(&self) -> Option<CudaVersion> {
        self.linked_runtime()
            .filter(|linked| self.cuda().is_some_and(|cuda| cuda.major > linked.major))
            .or(self.cuda())
    }

    /// The CUDA release that it was built with, as far as it shows.
    pub fn cuda(&self) -> Option<CudaVersion> {
        let linked = self.linked_runtime();
        let compiled = self.groups.iter().find_map(|group| group.toolkit);
        // From 11 on the runtime's name gives the major version alone.
        linked.max(compiled)
    }
}

/// The CUDA release in the name of its runtime or of NVRTC: `libcudart.so.10.1`, `cudart64_110.dll`.
pub(crate) fn runtime_version(file_name: &str) -> Option<CudaVersion> {
    match known::file_version(file_name)[..] {
        [tag, ..] if tag >= 50 => CudaVersion::from_tag(&tag.to_string()),
        [major] => Some(CudaVersion::new(major, 0)),
        [major, minor, ..] => Some(CudaVersion::new(major, minor)),
        [] => None,
    }
}
