//! Which fatbins of one file a GPU must be able to load.
//!
//! A library holds code that it needs on every GPU and code that it picks by GPU. The *principal* group is
//! its own general code: if that cannot load, it fails. Another group that cannot load makes it partial,
//! unless there is evidence that this GPU never asks for it. docs/verdicts.md gives the reasons.

use std::collections::BTreeSet;

use kernelfit_fatbin::{ImageKind, Suffix};

use super::Verdict;
use super::driver::Device;
use super::image::{self, Load};
use crate::model::facts::CAPABILITIES;
use crate::model::inventory::{Group, Image, Library, Section};
use crate::model::known;
use crate::model::version::{ComputeCapability, CudaVersion};

/// With this many narrower sets of images beside a broad one, a library builds per GPU on purpose.
const SETS_THAT_SHOW_DISPATCH: usize = 3;
/// Parts of kernel names that show NVIDIA's or MAGMA's statically linked code.
const VENDOR_NAMES: [&str; 9] = [
    "cublas", "cudnn", "cusparse", "cusolver", "curand", "cufft", "nccl", "magma", "nvjpeg",
];

/// A group with the images that the driver can choose from.
pub(crate) struct Code<'a> {
    pub group: &'a Group,
    pub images: Vec<Image>,
    toolkit: Option<CudaVersion>,
    /// The major capabilities that it was compiled for.
    generations: BTreeSet<u16>,
}

impl<'a> Code<'a> {
    fn new(group: &'a Group, library: &Library) -> Self {
        let mut images = group.images.clone();
        images.extend(linkable_ptx(group, library));
        let toolkit = group.toolkit.or_else(|| library.cuda());
        Self {
            group,
            toolkit,
            generations: images.iter().map(|image| image.cc().major).collect(),
            images,
        }
    }

    fn load(&self, device: &Device) -> Load {
        image::load(&self.images, self.toolkit, device)
    }

    pub fn breadth(&self) -> usize {
        self.generations.len()
    }

    pub fn oldest(&self) -> Option<ComputeCapability> {
        self.images.iter().map(|image| image.cc()).min()
    }

    fn is_suffixed(&self) -> bool {
        self.images
            .iter()
            .all(|image| image.arch.suffix != Suffix::None)
    }

    /// Whether its kernel's name says that it was written for one generation: `volta_sgemm`, `Sm90`.
    fn names_an_architecture(&self) -> bool {
        let name = self.group.hint.to_ascii_lowercase();
        let numbered = name.match_indices("sm").any(|(at, _)| {
            let digits = name[at + 2..]
                .trim_start_matches('_')
                .bytes()
                .take_while(u8::is_ascii_digit)
                .count();
            // CUB and Thrust put their version and every target into a namespace: _V_300200_SM_750_800.
            let is_namespace = name[..at]
                .bytes()
                .rev()
                .skip(1)
                .take_while(u8::is_ascii_digit)
                .count()
                >= 6;
            digits >= 2 && !is_namespace && !name[..at].ends_with(|c: char| c.is_ascii_alphabetic())
        });
        // "Ada" and "Tesla" are too common as words.
        let mut generations = CAPABILITIES
            .iter()
            .map(|row| row.generation)
            .filter(|name| !["Ada", "Tesla"].contains(name));
        numbered || generations.any(|generation| name.contains(&generation.to_ascii_lowercase()))
    }

    fn is_for_one_architecture(&self) -> bool {
        self.is_suffixed() || self.names_an_architecture()
    }

    fn names_a_vendor(&self) -> bool {
        let name = self.group.hint.to_ascii_lowercase();
        VENDOR_NAMES.iter().any(|vendor| name.contains(vendor))
    }
}

/// What becomes of one group of a library, needed or not.
pub(crate) fn load(group: &Group, library: &Library, device: &Device) -> Load {
    Code::new(group, library).load(device)
}

/// Separately compiled code keeps its PTX in the relocatable section, from which the driver can link it.
fn linkable_ptx(group: &Group, library: &Library) -> Vec<Image> {
    let of_kind = |group: &Group, kind| {
        group
            .images
            .iter()
            .copied()
            .filter(|image| image.kind == kind)
            .collect::<Vec<_>>()
    };
    let cubins = |group: &Group| {
        of_kind(group, ImageKind::Cubin)
            .iter()
            .map(|image| image.arch)
            .collect::<Vec<_>>()
    };
    if group.section != Section::Main || !of_kind(group, ImageKind::Ptx).is_empty() {
        return Vec::new();
    }
    let relocatable = library
        .groups
        .iter()
        .filter(|input| input.section == Section::Relocatable);
    let inputs: Vec<_> = relocatable
        .filter(|input| cubins(input) == cubins(group))
        .collect();
    // Linking merges fatbins, so more outputs than inputs are not all linked ones.
    let accounts_for_all = inputs.iter().map(|input| input.fatbins).sum::<u64>() >= group.fatbins;
    let ptx = inputs
        .iter()
        .map(|input| of_kind(input, ImageKind::Ptx))
        .filter(|_| accounts_for_all);
    ptx.reduce(|common, next| {
        common
            .into_iter()
            .filter(|image| next.iter().any(|other| other.arch == image.arch))
            .collect()
    })
    .unwrap_or_default()
}

/// What the groups other than the principal one are.
#[derive(Clone, Copy, PartialEq)]
enum Others {
    /// Nothing suggests a choice at run time.
    Needed,
    /// The library builds some code per GPU.
    SomeDispatched,
    /// NVIDIA's own: its broadest group says which GPUs it supports.
    AllDispatched,
    /// There is no general code, only alternatives: any one that loads will do.
    Pool,
}

/// A library's groups, sorted out once for all GPUs.
pub(crate) struct Plan<'a> {
    pub library: &'a Library,
    pub stem: String,
    /// The CUDA release that it was built with.
    pub cuda: Option<CudaVersion>,
    codes: Vec<Code<'a>>,
    principal: usize,
    /// Whether the principal group is surely the library's own general code.
    decisive: bool,
    others: Others,
}

pub(crate) struct Fit<'p, 'a> {
    pub verdict: Verdict,
    /// The worst outcome among the groups that count.
    pub load: Load,
    /// The groups that count and had that outcome.
    pub codes: Vec<&'p Code<'a>>,
}

impl<'a> Plan<'a> {
    /// `None` for a file without kernels. `dispatches` says that its package is known to build per GPU.
    pub fn new(library: &'a Library, dispatches: bool) -> Option<Self> {
        let section = [Section::Main, Section::Relocatable, Section::Embedded]
            .into_iter()
            .find(|&section| library.groups.iter().any(|group| group.section == section))?;
        let groups = library
            .groups
            .iter()
            .filter(|group| group.section == section);
        let codes: Vec<_> = groups.map(|group| Code::new(group, library)).collect();
        let stem = known::stem(&library.path);
        let known = dispatches || known::package_with_main(&stem).is_some();
        let is_vendor = known::vendor(&library.path).is_some_and(known::Vendor::has_kernels);

        let broadest = (0..codes.len())
            .rev()
            .max_by_key(|&index| (codes[index].breadth(), codes[index].group.fatbins))?;
        let breadth = codes[broadest].breadth();
        let all_generations: BTreeSet<_> =
            codes.iter().flat_map(|code| &code.generations).collect();
        let narrower_sets = codes.iter().filter(|code| code.breadth() < breadth).count();
        let only_alternatives = section == Section::Embedded
            || is_vendor && 2 * breadth <= all_generations.len()
            || codes.iter().all(|code| {
                code.is_for_one_architecture() && code.breadth() < all_generations.len()
            });
        let others = if only_alternatives {
            Others::Pool
        } else if is_vendor {
            Others::AllDispatched
        } else if known || narrower_sets >= SETS_THAT_SHOW_DISPATCH {
            Others::SomeDispatched
        } else {
            Others::Needed
        };

        // Linkers put a project's own objects before those of static libraries.
        let first = codes
            .iter()
            .position(|code| !code.is_for_one_architecture() || code.breadth() == breadth)?;
        let outnumbers = codes
            .iter()
            .enumerate()
            .all(|(index, code)| index == first || code.group.fatbins < codes[first].group.fatbins);
        let rest_is_vendor =
            others == Others::SomeDispatched || codes[first + 1..].iter().any(Code::names_a_vendor);
        let (principal, decisive) = match () {
            () if is_vendor => (broadest, true),
            () if outnumbers || known && codes[first].breadth() == breadth => (first, true),
            () if known => (broadest, true),
            () if rest_is_vendor => (first, true),
            () if codes[first].breadth() == breadth => (first, false),
            () => (broadest, false),
        };
        Some(Self {
            library,
            stem,
            cuda: library.cuda(),
            codes,
            principal,
            decisive,
            others,
        })
    }

    pub fn principal(&self) -> &Code<'a> {
        &self.codes[self.principal]
    }

    pub fn fatbins(&self) -> u64 {
        self.codes.iter().map(|code| code.group.fatbins).sum()
    }

    /// How many generations its general code spans.
    pub fn breadth(&self) -> usize {
        self.general()
            .flat_map(|code| &code.generations)
            .collect::<BTreeSet<_>>()
            .len()
    }

    pub fn is_for_one_architecture(&self) -> bool {
        self.codes.iter().all(Code::is_for_one_architecture) && self.breadth() == 1
    }

    fn general(&self) -> impl Iterator<Item = &Code<'a>> {
        self.codes
            .iter()
            .enumerate()
            .filter(|(index, _)| self.others == Others::Pool || *index == self.principal)
            .map(|(_, code)| code)
    }

    /// What would become of each group.
    pub fn loads(&self, device: &Device) -> Vec<(&Code<'a>, Load)> {
        self.codes
            .iter()
            .map(|code| (code, code.load(device)))
            .collect()
    }

    pub fn fit(&self, device: &Device) -> Fit<'_, 'a> {
        let loads = self.loads(device);
        let principal = loads[self.principal].1;
        let best = loads
            .iter()
            .map(|&(_, load)| load)
            .min()
            .unwrap_or(principal);
        let counted: Vec<_> = match self.others {
            Others::Pool => loads.iter().filter(|(_, load)| *load == best).collect(),
            _ if principal.verdict() == Verdict::Fails && self.decisive => {
                vec![&loads[self.principal]]
            }
            _ => (0..loads.len())
                .filter(|&index| !self.is_excused(index, &loads, device))
                .map(|index| &loads[index])
                .collect(),
        };
        let load = counted
            .iter()
            .map(|(_, load)| *load)
            .max()
            .unwrap_or(principal);
        let something_loads = counted.iter().any(|(_, load)| load.verdict().runs());
        let verdict = match load.verdict() {
            Verdict::Fails if something_loads => Verdict::Partial,
            verdict => verdict,
        };
        Fit {
            verdict,
            load,
            codes: counted
                .iter()
                .filter(|(_, other)| *other == load)
                .map(|(code, _)| *code)
                .collect(),
        }
    }

    /// Whether this GPU never asks for the group at `index`.
    fn is_excused(&self, index: usize, loads: &[(&Code, Load)], device: &Device) -> bool {
        let code = &self.codes[index];
        let principal = self.principal();
        let narrower = self
            .codes
            .iter()
            .any(|other| code.breadth() < other.breadth());
        match self.others {
            _ if index == self.principal => false,
            Others::Pool | Others::AllDispatched => true,
            _ if code.is_suffixed() && !principal.is_suffixed()
                || narrower && code.names_an_architecture() =>
            {
                true
            }
            Others::Needed => false,
            Others::SomeDispatched => {
                let for_few = narrower && code.breadth() <= 2;
                let for_newer_gpus =
                    code.oldest() > Some(device.cc) && code.oldest() > principal.oldest();
                // Its maker also built a group for all the same GPUs and this one.
                let superseded = loads.iter().enumerate().any(|(other, (successor, load))| {
                    other != self.principal
                        && *load == Load::Native
                        && successor.generations.is_superset(&code.generations)
                        && successor.breadth() > code.breadth()
                });
                for_few || for_newer_gpus || superseded
            }
        }
    }
}
