//! Which targets to compile for, so that the result loads on given GPUs.

use kernelfit_fatbin::ImageKind;

use super::image::fits;
use crate::ComputeCapability;
use crate::model::facts::renamed;
use crate::model::inventory::Image;

/// The closest of `known` whose machine code runs on `gpu`.
pub(crate) fn closest(
    gpu: ComputeCapability,
    known: &[ComputeCapability],
) -> Option<ComputeCapability> {
    // sm_21 has no virtual architecture of its own, and runs sm_20.
    let usable = known.iter().copied().filter(|target| target.number() != 21);
    usable
        .filter(|&target| fits(Image::plain(ImageKind::Cubin, target), gpu))
        .max()
}

/// What a compiler is asked for.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Targets {
    /// Ascending, and never empty.
    pub real: Vec<ComputeCapability>,
    /// Whether the last also gets PTX.
    pub ptx: bool,
    /// How many GPUs have to do with an older target than their own.
    pub inexact: usize,
}

impl Targets {
    /// Each GPU is given by every capability that it may have. The last is the usual one and must be served.
    pub fn choose(
        gpus: &[&[ComputeCapability]],
        known: &[ComputeCapability],
        ptx: bool,
    ) -> Option<Self> {
        let mut real = Vec::new();
        let mut inexact = 0;
        for capabilities in gpus {
            let usual = *capabilities.last()?;
            inexact += usize::from(renamed(closest(usual, known)?) != usual);
            real.extend(capabilities.iter().filter_map(|&cc| closest(cc, known)));
        }
        real.sort();
        real.dedup();
        (!real.is_empty()).then_some(Self { real, ptx, inexact })
    }

    fn each(&self) -> impl Iterator<Item = (ComputeCapability, bool)> {
        self.real
            .iter()
            .map(|cc| (*cc, self.ptx && Some(cc) == self.real.last()))
    }

    /// `3.5;8.6+PTX`.
    pub fn dotted(&self) -> String {
        let items = self
            .each()
            .map(|(cc, ptx)| format!("{cc}{}", if ptx { "+PTX" } else { "" }));
        items.collect::<Vec<_>>().join(";")
    }

    /// `35-real;86`.
    pub fn cmake(&self) -> String {
        let items = self
            .each()
            .map(|(cc, ptx)| format!("{}{}", cc.number(), if ptx { "" } else { "-real" }));
        items.collect::<Vec<_>>().join(";")
    }

    pub fn nvcc(&self) -> Vec<String> {
        let flag = |cc: ComputeCapability, kind| ["-gencode".to_owned(), gencode(cc, kind)];
        let kinds = |ptx| {
            if ptx {
                &[ImageKind::Cubin, ImageKind::Ptx][..]
            } else {
                &[ImageKind::Cubin]
            }
        };
        self.each()
            .flat_map(|(cc, ptx)| kinds(ptx).iter().flat_map(move |&kind| flag(cc, kind)))
            .collect()
    }

    /// `sm35.sm86`, for a local version.
    pub fn label(&self) -> String {
        self.real
            .iter()
            .map(|cc| format!("sm{}", cc.number()))
            .collect::<Vec<_>>()
            .join(".")
    }
}

/// The value of one `-gencode` flag.
pub(crate) fn gencode(cc: ComputeCapability, kind: ImageKind) -> String {
    format!(
        "arch=compute_{},code={}",
        cc.number(),
        Image::plain(kind, cc).name()
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::facts::{CAPABILITIES, TOOLKITS};
    use crate::rules::driver::Device;
    use crate::rules::image::{Load, load};

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn chosen_targets_are_known_and_load_natively(
            toolkit in 0..TOOLKITS.len(),
            gpus in prop::collection::vec(0..CAPABILITIES.len(), 1..4),
        ) {
            let known = &TOOLKITS[toolkit].targets;
            let gpus: Vec<_> = gpus.iter().map(|&row| [CAPABILITIES[row].cc]).collect();
            let loads = |targets: &[ComputeCapability], [gpu]: &[ComputeCapability; 1]| {
                let images: Vec<_> = targets.iter().map(|&cc| Image::plain(ImageKind::Cubin, cc)).collect();
                load(&images, None, &Device::newest(*gpu)) == Load::Native
            };
            match Targets::choose(&gpus.iter().map(|gpu| &gpu[..]).collect::<Vec<_>>(), known, false) {
                Some(targets) => {
                    prop_assert!(targets.real.iter().all(|cc| known.contains(cc)));
                    prop_assert!(gpus.iter().all(|gpu| loads(&targets.real, gpu)));
                }
                None => prop_assert!(!gpus.iter().all(|gpu| loads(known, gpu))),
            }
        }
    }
}
