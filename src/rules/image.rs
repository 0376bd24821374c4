//! Which image the driver loads from one fatbin.

use kernelfit_fatbin::{ImageKind, Suffix};

use super::Verdict;
use super::driver::Device;
use crate::model::facts::{is_tegra, renamed};
use crate::model::inventory::Image;
use crate::model::machine::Jit;
use crate::model::version::{ComputeCapability, CudaVersion, PtxVersion};

const ORIN: ComputeCapability = ComputeCapability::new(8, 7);
/// From this toolkit on, Orin runs ordinary Arm server builds.
const ORIN_JOINS_SERVERS: CudaVersion = CudaVersion::new(13, 2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Obstacle {
    /// Fitting machine code is packed with zstd, which the driver cannot unpack.
    Zstd,
    /// Fitting machine code was added by this major version of CUDA, which the driver does not have.
    AddedBy(u16),
    /// Fitting PTX is of a version that the driver cannot compile.
    PtxTooNew(PtxVersion),
    /// `CUDA_DISABLE_PTX_JIT` or `CUDA_FORCE_PTX_JIT` rules out the image that fits.
    JitSetting,
    NoImage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Load {
    Native,
    Jit,
    /// Only images of unknown effect could serve.
    Unknown,
    Blocked(Obstacle),
}

impl Load {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Native => Verdict::Runs,
            Self::Jit => Verdict::RunsJit,
            Self::Unknown => Verdict::Unknown,
            Self::Blocked(_) => Verdict::Fails,
        }
    }
}

/// Whether the image was compiled for a GPU like this, whatever the driver.
pub(crate) fn fits(image: Image, gpu: ComputeCapability) -> bool {
    let target = renamed(image.cc());
    let gpu = renamed(gpu);
    let same_family = target.major == gpu.major && target.minor <= gpu.minor;
    match (image.arch.suffix, image.kind) {
        _ if target == gpu => true,
        (Suffix::None, ImageKind::Cubin) | (Suffix::Family, _) => {
            same_family && !is_tegra(target) && !is_tegra(gpu)
        }
        (Suffix::None, _) => image.cc() <= gpu,
        _ => false,
    }
}

/// What becomes of a fatbin with these images, which `toolkit` compiled.
pub(crate) fn load(images: &[Image], toolkit: Option<CudaVersion>, device: &Device) -> Load {
    choose(images, toolkit, device).0
}

/// The same, with the image that the driver takes or stumbles over.
pub(crate) fn choose(
    images: &[Image],
    toolkit: Option<CudaVersion>,
    device: &Device,
) -> (Load, Option<Image>) {
    let of_kind = |kind| {
        images
            .iter()
            .copied()
            .filter(move |image| image.kind == kind)
    };
    let orin_may_use = |image: Image| {
        device.cc == ORIN
            && toolkit.is_some_and(|toolkit| toolkit.major >= 13)
            && fits(image, ComputeCapability::new(8, 6))
    };
    let orin_uses = |image| orin_may_use(image) && toolkit >= Some(ORIN_JOINS_SERVERS);
    // The driver takes the closest image. That it would try another after a failure is not documented.
    let cubin = of_kind(ImageKind::Cubin)
        .filter(|&image| fits(image, device.cc) || orin_uses(image))
        .max();
    let ptx = of_kind(ImageKind::Ptx)
        .filter(|&image| fits(image, device.cc))
        .max();

    let too_new = |image: Image| image.ptx.filter(|&version| version > device.ptx);
    let allowed = (
        cubin.filter(|_| device.jit != Jit::Forced),
        ptx.filter(|_| device.jit != Jit::Disabled),
    );
    let load = match allowed {
        (None, Some(image)) if let Some(version) = too_new(image) => {
            Load::Blocked(Obstacle::PtxTooNew(version))
        }
        (Some(image), _) | (None, Some(image)) if image.zstd && !device.unpacks_zstd() => {
            Load::Blocked(Obstacle::Zstd)
        }
        (Some(image), _)
            if let Some(major) = image.added_by.filter(|major| *major > device.cuda.major) =>
        {
            Load::Blocked(Obstacle::AddedBy(major))
        }
        (Some(_), _) => Load::Native,
        (None, Some(_)) => Load::Jit,
        _ if cubin.or(ptx).is_some() => Load::Blocked(Obstacle::JitSetting),
        _ if of_kind(ImageKind::Cubin).any(orin_may_use)
            || may_serve_otherwise(images, device.cc) =>
        {
            Load::Unknown
        }
        _ => Load::Blocked(Obstacle::NoImage),
    };
    (load, allowed.0.or(allowed.1))
}

/// LTO IR may be linked at run time, and entries of unknown kinds may be anything.
fn may_serve_otherwise(images: &[Image], gpu: ComputeCapability) -> bool {
    let only_lto = images.iter().all(|image| image.kind == ImageKind::Lto);
    images
        .iter()
        .any(|&image| (matches!(image.kind, ImageKind::Other(_)) || only_lto) && fits(image, gpu))
}
