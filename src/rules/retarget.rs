//! Which method makes a fatbin load natively on a GPU, and what a package would be afterwards.

use std::borrow::Cow;

use kernelfit_fatbin::{Arch, ImageKind, Suffix};
use serde::{Deserialize, Serialize};

use super::driver::Device;
use super::image::{self, Load, Obstacle, fits};
use super::targets::closest;
use crate::model::facts::{TOOLKITS, Toolkit};
use crate::model::inventory::{Image, Library, Linkage, Section};
use crate::model::package::Package;
use crate::model::platform::Os;
use crate::{ComputeCapability, CudaVersion};

pub(crate) const K40: ComputeCapability = ComputeCapability::new(3, 5);
const K80: ComputeCapability = ComputeCapability::new(3, 7);
/// The oldest toolkit whose ptxas NVIDIA publishes as a wheel.
pub(crate) const OLDEST_FETCHED_PTXAS: CudaVersion = CudaVersion::new(11, 7);

/// The ways in which `retarget` changes a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Method {
    /// sm_37 machine code becomes sm_35 machine code.
    Relabel,
    /// Embedded PTX is compiled ahead of time.
    Assemble,
    /// Machine code that is packed with zstd is packed with LZ4, which old drivers read.
    Repack,
    /// Images that none of the GPUs would load are dropped.
    Slim,
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Relabel => "relabel",
            Self::Assemble => "assemble",
            Self::Repack => "repack",
            Self::Slim => "slim",
        })
    }
}

/// One new image of a fatbin.
#[derive(Clone, Copy)]
pub(crate) struct Remedy {
    pub method: Method,
    pub from: Image,
    pub to: Image,
    /// The toolkit whose ptxas assembles it, and for which target. That is sm_37 where a relabel follows.
    pub ptxas: Option<(&'static Toolkit, Arch)>,
}

/// What is known beyond a fatbin and a GPU.
#[derive(Clone, Copy)]
pub(crate) struct Means<'a> {
    pub devices: &'a [Device],
    /// The toolkits whose ptxas is at hand.
    pub installed: &'a [CudaVersion],
}

impl Means<'_> {
    fn assemble(&self, ptx: Image, device: &Device, os: Os) -> Option<Remedy> {
        let gpu = if device.cc == K40 && ptx.cc() == K80 {
            K80
        } else {
            device.cc
        };
        let target = |toolkit: &Toolkit| match ptx.arch.suffix {
            Suffix::None => closest(gpu, &toolkit.targets)
                .filter(|cc| *cc >= ptx.cc())
                .map(|cc| Arch::new(cc.number(), Suffix::None)),
            _ => toolkit.targets.contains(&ptx.cc()).then_some(ptx.arch),
        };
        let usable = TOOLKITS.iter().filter(|toolkit| {
            let is_at_hand = toolkit.version >= OLDEST_FETCHED_PTXAS
                || self.installed.contains(&toolkit.version);
            is_at_hand
                && Some(toolkit.ptx) >= ptx.ptx
                && device.accepts_runtime(toolkit.version, os)
        });
        // The oldest major version asks the least of the driver. Within it, the newest that the driver itself
        // knows.
        let (toolkit, arch) = usable
            .filter_map(|toolkit| Some((toolkit, target(toolkit)?)))
            .max_by_key(|(toolkit, arch)| {
                let version = toolkit.version;
                let is_known = toolkit.version <= device.cuda;
                (
                    self.installed.contains(&version),
                    arch.number,
                    -i32::from(version.major),
                    is_known,
                    i32::from(version.minor) * if is_known { 1 } else { -1 },
                )
            })?;
        let to = Image::new(
            ImageKind::Cubin,
            if gpu == device.cc {
                arch
            } else {
                Arch::new(K40.number(), Suffix::None)
            },
        );
        Some(Remedy {
            method: Method::Assemble,
            from: ptx,
            to,
            ptxas: Some((toolkit, arch)),
        })
    }

    fn remedy(
        &self,
        images: &[Image],
        toolkit: Option<CudaVersion>,
        device: &Device,
        os: Os,
    ) -> Option<Remedy> {
        let of_kind = |kind| {
            images
                .iter()
                .copied()
                .filter(move |image| image.kind == kind)
        };
        let in_place = |method, from: Image, cc| Remedy {
            method,
            from,
            to: Image {
                zstd: false,
                arch: Arch::new(cc, from.arch.suffix),
                ..from
            },
            ptxas: None,
        };
        let (load, chosen) = image::choose(images, toolkit, device);
        match (load, chosen.filter(|image| image.kind == ImageKind::Cubin)) {
            (Load::Native, _) => None,
            (Load::Blocked(Obstacle::Zstd), Some(cubin)) => {
                Some(in_place(Method::Repack, cubin, cubin.arch.number))
            }
            _ if let Some(cubin) =
                of_kind(ImageKind::Cubin).find(|image| device.cc == K40 && image.cc() == K80) =>
            {
                Some(in_place(Method::Relabel, cubin, K40.number()))
            }
            _ => {
                let serves =
                    |ptx: &Image| fits(*ptx, device.cc) || device.cc == K40 && ptx.cc() == K80;
                self.assemble(of_kind(ImageKind::Ptx).filter(serves).max()?, device, os)
            }
        }
    }

    /// The remedies for one fatbin, which `images` becomes.
    pub fn apply(
        &self,
        images: &mut Vec<Image>,
        toolkit: Option<CudaVersion>,
        os: Os,
    ) -> Vec<Remedy> {
        let mut devices: Vec<_> = self.devices.iter().collect();
        // Machine code for the oldest of a generation serves its later members too.
        devices.sort_by_key(|device| (device.cc, device.cuda));
        let mut apply = |device| {
            let remedy = self.remedy(images, toolkit, device, os)?;
            images.retain(|image| remedy.method == Method::Assemble || *image != remedy.from);
            images.push(remedy.to);
            Some(remedy)
        };
        devices.into_iter().filter_map(&mut apply).collect()
    }

    /// The package as it would be, and the methods that it takes.
    pub fn predict<'p>(&self, package: &'p Package) -> (Cow<'p, Package>, Vec<Method>) {
        let mut predicted = Cow::Borrowed(package);
        let mut methods = Vec::new();
        for (place, library) in package
            .libraries
            .iter()
            .enumerate()
            .filter(|(_, library)| can_be_rewritten(library))
        {
            for (index, group) in library
                .groups
                .iter()
                .enumerate()
                .filter(|(_, group)| group.section != Section::Relocatable)
            {
                let mut images = group.images.clone();
                let remedies = self.apply(
                    &mut images,
                    group.toolkit.or_else(|| library.cuda()),
                    library.os,
                );
                if !remedies.is_empty() {
                    images.sort();
                    predicted.to_mut().libraries[place].groups[index].images = images;
                    methods.extend(remedies.iter().map(|remedy| remedy.method));
                }
            }
        }
        methods.sort();
        methods.dedup();
        (predicted, methods)
    }
}

/// Objects are not loaded as they are, and a bare cubin or PTX file has no place for a second image.
pub(crate) fn can_be_rewritten(library: &Library) -> bool {
    library.linkage == Linkage::Loaded
        || library.linkage == Linkage::Loose && library.path.ends_with(".fatbin")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::facts::CAPABILITIES;

    const IMAGES: [&str; 10] = [
        "sm_35",
        "sm_37",
        "sm_50",
        "sm_75+zstd",
        "sm_90a",
        "compute_37@6.4",
        "compute_52@8.8",
        "compute_80@7.0",
        "compute_90a@8.4",
        "compute_100f@9.0",
    ];

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_remedy_loads_natively_lowers_no_ptx_and_costs_no_gpu_anything(
            names in prop::sample::subsequence(&IMAGES[..], 1..5),
            gpu in 0..CAPABILITIES.len(),
            driver in prop::sample::select(&["470", "535", "580"][..]),
        ) {
            let before: Vec<Image> = names.iter().map(|name| name.parse().unwrap()).collect();
            let devices = [Device::with_driver(CAPABILITIES[gpu].cc, &driver.parse().unwrap())];
            let mut after = before.clone();
            for remedy in (Means { devices: &devices, installed: &[] }).apply(&mut after, None, Os::Linux) {
                prop_assert_eq!(image::load(&after, None, &devices[0]), Load::Native);
                if let Some((toolkit, arch)) = remedy.ptxas {
                    prop_assert!(arch.number >= remedy.from.arch.number && Some(toolkit.ptx) >= remedy.from.ptx);
                    prop_assert!(toolkit.version.major <= devices[0].cuda.major);
                }
            }
            for device in CAPABILITIES.iter().map(|row| Device::newest(row.cc)) {
                prop_assert!(image::load(&after, None, &device) <= image::load(&before, None, &device));
            }
        }
    }
}
