//! Words for a file whose kernels cannot load.

use kernelfit_fatbin::ImageKind;

use super::package::Question;
use crate::model::facts;
use crate::model::inventory::{Image, Linkage};
use crate::model::known::{self, LibraryRole};
use crate::model::machine::Jit;
use crate::report::action::{CodeObstacle, FileRole};
use crate::rules::driver::{Device, FIRST_WITH_ZSTD};
use crate::rules::image::{Load, Obstacle};
use crate::rules::package::{Assessment, FileFit, Part};
use crate::words::list;
use crate::{Code, Evidence, Finding, Severity, Verdict};

const NO_KERNEL_IMAGE: &str = "no kernel image is available for execution on the device";
const INVALID_IMAGE: &str = "device kernel image is invalid";

/// One finding for each owner or library at fault, from its most telling file.
pub(super) fn findings(
    question: &Question,
    assessment: &Assessment,
    device: &Device,
) -> Vec<Finding> {
    let mut faulty: Vec<_> = assessment
        .files
        .iter()
        .filter(|file| !file.fit.verdict.runs())
        .collect();
    let own_fails = faulty
        .iter()
        .any(|file| matches!(file.part, Part::Own) && file.fit.verdict == Verdict::Fails);
    faulty.retain(|file| match file.part {
        Part::Own => true,
        Part::Optional => {
            feature_of(file).is_some() && file.fit.verdict.is_no() && assessment.verdict.runs()
        }
        // Libraries that share the package's fate are no news.
        Part::Loaded(_) if own_fails && assessment.verdict == Verdict::Fails => false,
        Part::Loaded(vendor) => {
            vendor.role == LibraryRole::Core
                || file.fit.verdict == Verdict::Fails && assessment.verdict != Verdict::Fails
        }
    });
    let vendor = |file: &FileFit| {
        if let Part::Loaded(vendor) = file.part {
            Some(&vendor.name)
        } else {
            None
        }
    };
    faulty.sort_by_key(|file| {
        (
            vendor(file),
            std::cmp::Reverse((file.fit.verdict, file.plan.fatbins())),
        )
    });
    faulty.dedup_by_key(|file| vendor(file));
    faulty
        .iter()
        .filter_map(|file| {
            FailingFile {
                question,
                file,
                device,
                verdict: assessment.verdict,
            }
            .finding(assessment)
        })
        .collect()
}

/// The name of a library that serves one feature, and that feature.
fn feature_of<'x>(file: &FileFit<'x, 'x>) -> Option<(&'x str, &'static str)> {
    match file.part {
        Part::Loaded(vendor) => Some((&vendor.name, vendor.serves.as_ref()?)),
        Part::Own => None,
        Part::Optional => {
            let library = file.plan.library;
            let plan = file.plan;
            let feature = match known::package(&file.owner.name) {
                Some(known) => known.features.get(&plan.stem)?,
                None if library.linkage == Linkage::Loose || plan.is_for_one_architecture() => {
                    return None;
                }
                None => "whatever it serves",
            };
            Some((known::file_name(&library.path), feature))
        }
    }
}

/// A file that does not load, and the verdict of the package that needs it.
struct FailingFile<'x> {
    question: &'x Question<'x>,
    file: &'x FileFit<'x, 'x>,
    device: &'x Device,
    verdict: Verdict,
}

impl FailingFile<'_> {
    fn finding(&self, assessment: &Assessment) -> Option<Finding> {
        let who = self.who();
        let gpu = self.question.gpu;
        if let Some((name, feature)) = feature_of(self.file) {
            let message =
                format!("{name} has no usable code for {gpu}, so {feature} is unavailable.");
            return Some(Finding::new(
                Code::FeatureUnavailable,
                Severity::Note,
                &self.file.owner.name,
                message,
            ));
        }
        let error = |code, message: String| {
            Finding::new(code, Severity::Error, &self.file.owner.name, message)
        };
        let Load::Blocked(obstacle) = self.file.fit.load else {
            if self.file.owner.evidence == Evidence::CatalogDeclared {
                let message = format!(
                    "{who} are older than {gpu}, and the catalog does not know whether they come with PTX."
                );
                return Some(
                    error(Code::NeedMoreInfo, message)
                        .fix("Read the wheels themselves, with --measure", None),
                );
            }
            // A library that no wheel holds is declared, and has no file name of its own.
            let library = self.file.plan.library;
            if let Some(cuda) = library.cuda().filter(|_| !library.path.contains('.')) {
                let message = format!(
                    "{who} come from the system's CUDA {cuda}, which is older than {gpu}. They load only if they \
                     come with PTX, and that is not known."
                );
                return Some(
                    error(Code::NeedMoreInfo, message)
                        .fix("Use a release that is built for a newer CUDA", None),
                );
            }
            let message = format!(
                "{who} are {}. No documented rule says that these load on {gpu}.",
                self.image_names()
            );
            return Some(
                error(Code::NeedMoreInfo, message).fix("Run one of its kernels on that GPU", None),
            );
        };
        Some(match obstacle {
            Obstacle::NoImage => self.no_image(),
            // A driver that is too old for the whole build has its own finding.
            Obstacle::Zstd | Obstacle::PtxTooNew(_)
                if assessment.refused_runtime.is_some()
                    && self
                        .question
                        .suspect
                        .subject()
                        .gains_from_newer_driver(self.device) =>
            {
                return None;
            }
            Obstacle::Zstd => {
                let message = format!(
                    "{who} are packed with zstd, which drivers before {FIRST_WITH_ZSTD} cannot unpack."
                );
                self.blame(
                    error(Code::DriverTooOld, message).symptom(INVALID_IMAGE),
                    CodeObstacle::Image,
                )
            }
            Obstacle::AddedBy(major) => {
                let message = format!(
                    "{who} were assembled for {gpu} with CUDA {major}, and {} is older.",
                    self.question.driver_name(self.device)
                );
                self.blame(
                    error(Code::DriverTooOld, message).symptom(INVALID_IMAGE),
                    CodeObstacle::Image,
                )
            }
            Obstacle::PtxTooNew(version) => {
                let message = format!(
                    "{who} have no machine code for {gpu}. Their PTX is version {version}, and {} compiles \
                     up to {}.",
                    self.question.driver_name(self.device),
                    self.device.ptx
                );
                let symptom = "the provided PTX was compiled with an unsupported toolchain";
                self.blame(
                    error(Code::PtxTooNew, message).symptom(symptom),
                    CodeObstacle::Image,
                )
            }
            Obstacle::JitSetting => {
                let (variable, effect, symptom) = match self.device.jit {
                    Jit::Forced => ("CUDA_FORCE_PTX_JIT", "machine code", NO_KERNEL_IMAGE),
                    _ => (
                        "CUDA_DISABLE_PTX_JIT",
                        "PTX",
                        "PTX JIT compilation was disabled",
                    ),
                };
                let message = format!(
                    "{who} serve {gpu} with {effect} alone, and {variable} makes the driver ignore that."
                );
                let finding = Finding::new(Code::JitSetting, Severity::Error, variable, message);
                self.blame(finding.symptom(symptom), CodeObstacle::Setting(variable))
            }
        })
    }

    /// The subject of the sentence, always plural.
    fn who(&self) -> String {
        let FileFit {
            owner,
            plan,
            part,
            fit,
        } = self.file;
        let file = known::file_name(&plan.library.path);
        match part {
            Part::Loaded(vendor) if owner.name == self.question.suspect.package().name => {
                format!("The kernels of its {} ({file})", vendor.name)
            }
            Part::Loaded(vendor) => format!(
                "It loads {} from {}, whose kernels",
                vendor.name,
                owner.title()
            ),
            _ if fit.verdict == Verdict::Partial => {
                let missing: u64 = fit.codes.iter().map(|code| code.group.fatbins).sum();
                format!(
                    "The kernels in {missing} of the {} source files of {file}",
                    plan.fatbins()
                )
            }
            _ if self.verdict == Verdict::Partial => format!("The kernels of {file}"),
            _ => "Its kernels".to_owned(),
        }
    }

    fn images(&self) -> Vec<Image> {
        let mut images: Vec<_> = self
            .file
            .fit
            .codes
            .iter()
            .flat_map(|code| code.images.iter().copied())
            .collect();
        images.sort();
        images
    }

    fn image_names(&self) -> String {
        list(self.images().into_iter().map(Image::name), "and")
    }

    fn no_image(&self) -> Finding {
        let images = self.images();
        let cc = self.device.cc;
        let owner = self.file.owner;
        let oldest = images.iter().map(|image| image.cc()).min().unwrap_or(cc);
        let newest = images.iter().map(|image| image.cc()).max().unwrap_or(cc);
        let no_ptx = if images.iter().any(|image| image.kind == ImageKind::Ptx) {
            ""
        } else {
            ", with no PTX for newer GPUs"
        };
        let path = &self.file.plan.library.path;
        let published = owner.published || known::vendor(path).is_some();
        let (code, obstacle, range) = if published && cc < oldest {
            (
                Code::GpuTooOld,
                CodeObstacle::GpuTooOld,
                format!("start at compute capability {oldest}"),
            )
        } else if published && cc > newest && !facts::is_tegra(cc) {
            (
                Code::GpuTooNew,
                CodeObstacle::GpuTooNew,
                format!("end at compute capability {newest}{no_ptx}"),
            )
        } else {
            let range = format!(
                "are built for {}, and none of these runs on {cc}",
                self.image_names()
            );
            (Code::ArchMissing, CodeObstacle::Gap, range)
        };
        let mut message = format!("{} {range}.", self.who());
        let others_load = self
            .file
            .plan
            .loads(self.device)
            .iter()
            .any(|(_, load)| load.verdict().runs());
        if self.file.fit.verdict == Verdict::Fails && others_load {
            message += &format!(
                " {} also holds code for {cc}, but not for the kernels that it always needs.",
                known::file_name(path)
            );
        }
        if self.verdict == Verdict::Unknown && self.file.plan.library.linkage == Linkage::Loose {
            message += " They are bare files, though, and it may compile others at run time.";
            return Finding::new(Code::NeedMoreInfo, Severity::Error, &owner.name, message)
                .fix("Run one of its kernels on that GPU", None);
        }
        self.blame(
            Finding::new(code, Severity::Error, &owner.name, message).symptom(NO_KERNEL_IMAGE),
            obstacle,
        )
    }

    fn blame(&self, finding: Finding, obstacle: CodeObstacle) -> Finding {
        let library = self.file.plan.library;
        let role = if matches!(self.file.part, Part::Loaded(_))
            || known::vendor(&library.path).is_some()
        {
            FileRole::Nvidia
        } else if library.linkage == Linkage::Loose {
            FileRole::BareImage
        } else {
            FileRole::Library
        };
        finding.caused_by(
            self.question
                .cause(self.device, obstacle, self.file.owner, role),
        )
    }
}
