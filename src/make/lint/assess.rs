//! Judges one list of targets: which GPUs it leaves out, and which targets the toolkit rejects.

use std::ops::Range;

use kernelfit_fatbin::ImageKind;
use pep440_rs::Version;

use super::find::{Doubt, Item, Setting, Spelling};
use super::toolkit::Reader;
use crate::make::flags::torch;
use crate::model::facts::{TOOLKITS, Toolkit};
use crate::model::inventory::Image;
use crate::rules::compile::CompileTargets;
use crate::rules::driver::Device;
use crate::rules::image::{Load, Obstacle, load};
use crate::rules::targets::closest;
use crate::rules::toolkit::knows_suffix;
use crate::words::list;
use crate::{Code, ComputeCapability, Finding, Severity};

#[derive(Clone)]
pub(super) struct Assessor<'a> {
    demand: Option<&'a CompileTargets>,
    toolkit: Option<&'static Toolkit>,
    /// Whether the user named the toolkit, as opposed to its being found on this machine.
    is_stated: bool,
    /// False where the toolkit that reads the list is not known, or the file is not the project's.
    may_edit: bool,
    torch: Option<Version>,
}

/// What a list needs in order to serve.
pub(super) struct Remedy<'s> {
    pub remove: Vec<&'s Item>,
    pub add: Vec<ComputeCapability>,
}

fn accepts(toolkit: Option<&Toolkit>, item: &Item) -> bool {
    !item.is_inverted
        && toolkit.is_none_or(|toolkit| {
            item.needs.iter().all(|cc| toolkit.targets.contains(cc))
                && item
                    .images
                    .iter()
                    .all(|image| knows_suffix(toolkit, image.arch.suffix))
        })
}

fn outcome(setting: &Setting, toolkit: Option<&Toolkit>, device: &Device) -> Load {
    let kept = setting.items.iter().filter(|item| accepts(toolkit, item));
    let compiled = |image: &Image| Image {
        ptx: toolkit
            .map(|toolkit| toolkit.ptx)
            .filter(|_| image.kind == ImageKind::Ptx),
        ..*image
    };
    let images: Vec<_> = kept
        .flat_map(|item| item.images.iter().map(compiled))
        .collect();
    load(
        &images,
        toolkit.map(|toolkit| toolkit.version),
        &Device {
            jit: Default::default(),
            ..device.clone()
        },
    )
}

fn rejected<'s>(setting: &'s Setting, toolkit: Option<&Toolkit>) -> Vec<&'s Item> {
    if setting.doubt == Some(Doubt::Filtered) {
        return Vec::new();
    }
    setting
        .items
        .iter()
        .filter(|item| !item.guarded && !accepts(toolkit, item))
        .collect()
}

/// Whether the list is all there is to know.
pub(super) fn is_settled(setting: &Setting) -> bool {
    setting.computed.is_none()
        && setting.doubt != Some(Doubt::Filtered)
        && !setting.is_open
        && setting.items.iter().any(|item| !item.guarded)
}

impl<'a> Assessor<'a> {
    pub fn new(
        demand: Option<&'a CompileTargets>,
        toolkit: Option<&'static Toolkit>,
        is_stated: bool,
        torch: Option<Version>,
    ) -> Self {
        Self {
            demand,
            toolkit,
            is_stated,
            may_edit: true,
            torch,
        }
    }

    /// The assessor for one list, whose file may bring its own toolkit.
    pub fn for_list(&self, setting: &Setting, reader: Reader) -> Self {
        let unknown = Self {
            toolkit: None,
            may_edit: false,
            ..self.clone()
        };
        match reader {
            _ if setting.doubt == Some(Doubt::OtherProgram) => unknown,
            Reader::Own(toolkit) => self.with(toolkit),
            Reader::Unknown if !self.is_stated => unknown,
            _ => self.clone(),
        }
    }

    pub fn with(&self, toolkit: &'static Toolkit) -> Self {
        Self {
            toolkit: Some(toolkit),
            ..self.clone()
        }
    }

    pub fn without_edits(&self) -> Self {
        Self {
            may_edit: false,
            ..self.clone()
        }
    }

    fn devices(&self) -> &[Device] {
        self.demand.map_or(&[], |demand| &demand.devices)
    }

    fn serving(&self) -> impl Iterator<Item = &'static Toolkit> {
        let is_meant = |toolkit: &&Toolkit| {
            self.toolkit
                .is_none_or(|stated| stated.version == toolkit.version)
        };
        TOOLKITS.iter().filter(is_meant).filter(|toolkit| {
            self.demand
                .is_none_or(|demand| demand.targets(toolkit).is_some())
        })
    }

    /// The reason why no edit can serve the GPUs.
    pub fn impossible(&self) -> Option<Finding> {
        self.demand
            .filter(|_| self.serving().next().is_none())
            .map(|demand| demand.refusal(self.toolkit))
    }

    fn leaves_out(&self, setting: &Setting, device: &Device) -> bool {
        matches!(outcome(setting, self.toolkit, device), Load::Blocked(_))
    }

    pub fn findings(&self, setting: &Setting, file: &str) -> Vec<(Range<usize>, Finding)> {
        let mut findings = Vec::new();
        let (inverted, rejected): (Vec<_>, Vec<_>) = rejected(setting, self.toolkit)
            .into_iter()
            .partition(|item| item.is_inverted);
        findings.extend(inverted.iter().map(|item| {
            let message = "nvcc rejects this, because its code is older than its virtual target.";
            (
                item.span.clone(),
                Finding::new(Code::ToolkitLacksArch, Severity::Error, file, message),
            )
        }));
        if let (Some(first), Some(toolkit)) = (rejected.first(), self.toolkit) {
            let mut unknown: Vec<_> = rejected
                .iter()
                .flat_map(|item| &item.needs)
                .filter(|cc| !toolkit.targets.contains(cc))
                .collect();
            unknown.sort();
            let suffixed = rejected
                .iter()
                .filter(|_| unknown.is_empty())
                .map(|item| item.images[0].name());
            let names = list(
                unknown
                    .iter()
                    .map(|cc| format!("sm_{}", cc.number()))
                    .chain(suffixed),
                "and",
            );
            let message = format!("The nvcc of CUDA {} rejects {names}.", toolkit.version);
            let finding = Finding::new(Code::ToolkitLacksArch, Severity::Error, file, message);
            findings.push((
                first.span.clone(),
                finding.symptom("Unsupported gpu architecture"),
            ));
        }
        let (Some(demand), Some(span)) = (
            self.demand,
            setting
                .items
                .first()
                .map(|item| &item.span)
                .or(setting.computed.as_ref()),
        ) else {
            return findings;
        };
        let has_unusable_ptx = |device: &Device| {
            matches!(
                outcome(setting, self.toolkit, device),
                Load::Blocked(Obstacle::PtxTooNew(_))
            )
        };
        let ptx = if demand.devices.iter().any(has_unusable_ptx) {
            " The driver cannot compile this toolkit's PTX."
        } else {
            ""
        };
        // A GPU that only a rejected target serves is explained by the rejection.
        let is_left_out = |device: &Device| {
            self.leaves_out(setting, device)
                && (has_unusable_ptx(device)
                    || rejected.is_empty()
                    || matches!(outcome(setting, None, device), Load::Blocked(_)))
        };
        let needs_jit = |device: &Device| outcome(setting, self.toolkit, device) == Load::Jit;
        let mut images: Vec<_> = setting
            .items
            .iter()
            .flat_map(|item| item.images.iter().copied())
            .collect();
        images
            .retain(|image| setting.spelling != Spelling::Other || image.kind == ImageKind::Cubin);
        images.sort();
        let targets = list(images.into_iter().map(Image::name), "and");
        let left_out = demand.names(is_left_out);
        let gpus = |test: &dyn Fn(&Device) -> bool| {
            (0..)
                .zip(&demand.devices)
                .filter(|(_, device)| test(device))
                .map(|(place, _)| place)
                .collect()
        };
        let finding = match () {
            () if setting.is_open => return findings,
            () if left_out.is_empty() => {
                let message = format!(
                    "{} has only PTX here, which the driver compiles at the first start.",
                    demand.names(needs_jit)
                );
                Some(Finding {
                    gpus: gpus(&needs_jit),
                    ..Finding::note(file, message)
                })
                .filter(|note| !note.gpus.is_empty() && is_settled(setting) && rejected.is_empty())
            }
            () if is_settled(setting) => {
                let finding = Finding::new(
                    Code::ArchMissing,
                    Severity::Error,
                    file,
                    format!("This compiles for {targets}, which leaves out {left_out}.{ptx}"),
                );
                let finding = match setting.doubt {
                    Some(_) => {
                        finding.fix("This flag may not be nvcc's, so change it by hand", None)
                    }
                    None if !self.may_edit && self.toolkit.is_none() => finding.fix(
                        "Name the toolkit that this file uses, with --cuda X.Y",
                        None,
                    ),
                    None => finding,
                };
                Some(Finding {
                    gpus: gpus(&is_left_out),
                    ..finding.symptom("no kernel image is available for execution on the device")
                })
            }
            () => {
                let reason = if setting.computed.is_some() {
                    "Targets are computed here"
                } else if setting.doubt == Some(Doubt::Filtered) {
                    "The file tests for certain entries of this list"
                } else {
                    "These targets depend on a version or a choice"
                };
                let message =
                    format!("{reason}, so the text does not show whether they serve {left_out}.");
                let finding = Finding::new(Code::NeedMoreInfo, Severity::Note, file, message)
                    .fix("Build it, and give the result to `kernelfit check`", None);
                Some(Finding {
                    gpus: gpus(&is_left_out),
                    ..finding
                })
            }
        };
        findings.extend(finding.map(|finding| {
            (
                setting
                    .computed
                    .clone()
                    .filter(|_| !is_settled(setting))
                    .unwrap_or(span.clone()),
                finding,
            )
        }));
        findings
    }

    /// With no toolkit to judge by: a list that all the toolkits that know the GPUs reject, or all but the
    /// oldest. One that starts at 3.7 leaves an H100 only CUDA 11.8.
    pub fn toolkit_doubt(&self, setting: &Setting, file: &str) -> Option<(Range<usize>, Finding)> {
        let demand = self.demand?;
        if self.toolkit.is_some() || !self.may_edit || !is_settled(setting) {
            return None;
        }
        // These are errors already.
        let leaves_one_out = demand
            .devices
            .iter()
            .any(|device| self.leaves_out(setting, device));
        if leaves_one_out || !rejected(setting, None).is_empty() {
            return None;
        }
        let knowing: Vec<_> = self
            .serving()
            .filter(|toolkit| demand.is_exact(toolkit))
            .collect();
        let (oldest, newer) = knowing.split_first()?;
        let takes_all = |toolkit: &&Toolkit| rejected(setting, Some(toolkit)).is_empty();
        if newer.iter().any(takes_all) {
            return None;
        }
        let item = *rejected(setting, Some(newer.first()?)).first()?;
        let gpus = demand.names(|_| true);
        let message = if takes_all(oldest) {
            format!(
                "Of the toolkits that know {gpus}, only CUDA {} accepts this list.",
                oldest.version
            )
        } else {
            format!("No toolkit that knows {gpus} accepts this list.")
        };
        let finding = Finding::new(Code::NeedMoreInfo, Severity::Note, file, message).fix(
            "Name yours with --cuda X.Y, and --fix takes out what it rejects",
            None,
        );
        Some((item.span.clone(), finding))
    }

    /// `None` if the list is fine, or if no list would be.
    pub fn remedy<'s>(&self, setting: &'s Setting) -> Option<Remedy<'s>> {
        if !self.may_edit {
            return None;
        }
        let lacks = is_settled(setting)
            && self
                .devices()
                .iter()
                .any(|device| self.leaves_out(setting, device));
        if !lacks && rejected(setting, self.toolkit).is_empty() {
            return None;
        }
        // With no nvcc at hand, the list must still suit some toolkit: the one that keeps most of it.
        let kept = |toolkit: &&Toolkit| {
            setting
                .items
                .iter()
                .filter(|item| accepts(Some(toolkit), item))
                .count()
        };
        let toolkit = self.serving().max_by_key(kept)?;
        let mut known = toolkit.targets.clone();
        if setting.spelling == Spelling::Torch {
            let accepted = self.torch.as_ref().map(torch::extension_targets);
            known.retain(|cc| {
                accepted
                    .as_ref()
                    .map_or(*cc >= torch::OLDEST_LISTED_GPU, |accepted| {
                        accepted.contains(cc)
                    })
            });
        }
        let remove = rejected(setting, Some(toolkit));
        let is_replaced = setting.is_single || remove.len() == setting.items.len();
        let wanting = self.devices().iter().filter(|device| {
            is_replaced
                || is_settled(setting)
                    && matches!(outcome(setting, Some(toolkit), device), Load::Blocked(_))
        });
        let mut add = wanting
            .map(|device| closest(device.cc, &known))
            .collect::<Option<Vec<_>>>()?;
        add.sort();
        add.dedup();
        Some(Remedy { remove, add })
    }
}
