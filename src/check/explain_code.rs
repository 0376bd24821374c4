//! Words for a file whose kernels cannot load.

use kernelfit_fatbin::ImageKind;

use super::explain_package::{Question, is_torch_family};
use super::finding::{Code, Finding, Severity};
use crate::Verdict;
use crate::model::facts;
use crate::model::inventory::{Image, Linkage};
use crate::model::known::{self, Role};
use crate::model::machine::Jit;
use crate::rules::driver::{Device, FIRST_WITH_ZSTD};
use crate::rules::image::{Load, Obstacle};
use crate::rules::package::{Assessment, FileFit, Part};
use crate::rules::targets::gencode;
use crate::rules::toolkit::compiling_torch;
use crate::words::{gpu_flags, list, quote, toolkit_range};

const NO_KERNEL_IMAGE: &str = "no kernel image is available for execution on the device";

/// One finding for each owner or library at fault, from its most telling file.
pub(super) fn findings(question: &Question, assessment: &Assessment, device: &Device) -> Vec<Finding> {
    let mut faulty: Vec<_> = assessment.files.iter().filter(|file| !file.fit.verdict.runs()).collect();
    let own_fails =
        faulty.iter().any(|file| matches!(file.part, Part::Own) && file.fit.verdict == Verdict::Fails);
    faulty.retain(|file| match file.part {
        Part::Own => true,
        Part::Optional => feature_of(file).is_some() && file.fit.verdict.is_no() && assessment.verdict.runs(),
        // Libraries that share the package's fate are no news.
        Part::Loaded(_) if own_fails && assessment.verdict == Verdict::Fails => false,
        Part::Loaded(vendor) => {
            vendor.role == Role::Core
                || file.fit.verdict == Verdict::Fails && assessment.verdict != Verdict::Fails
        }
    });
    let vendor =
        |file: &FileFit| if let Part::Loaded(vendor) = file.part { Some(&vendor.name) } else { None };
    faulty.sort_by_key(|file| (vendor(file), std::cmp::Reverse((file.fit.verdict, file.plan.fatbins()))));
    faulty.dedup_by_key(|file| vendor(file));
    faulty
        .iter()
        .filter_map(|file| Fault { question, file, device, verdict: assessment.verdict }.finding(assessment))
        .collect()
}

/// The name of a library that serves one feature, and that feature.
fn feature_of<'x>(file: &FileFit<'x, 'x>) -> Option<(&'x str, &'static str)> {
    match file.part {
        Part::Loaded(vendor) => Some((&vendor.name, vendor.serves.as_ref()?)),
        _ => Some((
            known::file_name(&file.plan.library.path),
            known::package(&file.owner.name)?.features.get(&file.plan.stem)?,
        )),
    }
}

struct Fault<'x> {
    question: &'x Question<'x>,
    file: &'x FileFit<'x, 'x>,
    device: &'x Device,
    verdict: Verdict,
}

impl Fault<'_> {
    fn finding(&self, assessment: &Assessment) -> Option<Finding> {
        let (who, gpu) = (self.who(), self.question.gpu);
        if let Some((name, feature)) = feature_of(self.file) {
            let message = format!("{name} has no usable code for {gpu}, so {feature} is unavailable.");
            return Some(Finding::new(
                Code::FeatureUnavailable,
                Severity::Note,
                &self.file.owner.name,
                message,
            ));
        }
        let error =
            |code, message: String| Finding::new(code, Severity::Error, &self.file.owner.name, message);
        let Load::Blocked(obstacle) = self.file.fit.load else {
            if self.file.owner.evidence == crate::Evidence::CatalogDeclared {
                let message = format!(
                    "{who} are older than {gpu}, and the catalog does not know whether they come with PTX."
                );
                return Some(
                    error(Code::NeedMoreInfo, message)
                        .fix("Read the wheels themselves, with --measure", None),
                );
            }
            let message = format!(
                "{who} are {}. No documented rule says that these load on {gpu}.",
                self.image_names()
            );
            return Some(error(Code::NeedMoreInfo, message).fix("Run one of its kernels on that GPU", None));
        };
        Some(match obstacle {
            Obstacle::NoImage => self.no_image(),
            // A driver that is too old for the whole build has its own finding.
            Obstacle::Zstd | Obstacle::PtxTooNew(_)
                if assessment.refused_runtime.is_some() && self.question.can_upgrade(self.device) =>
            {
                return None;
            }
            Obstacle::Zstd => {
                let message = format!(
                    "{who} are packed with zstd, which drivers before {FIRST_WITH_ZSTD} cannot unpack."
                );
                self.add_driver_fixes(
                    error(Code::DriverTooOld, message).symptom("device kernel image is invalid"),
                )
            }
            Obstacle::AddedBy(major) => {
                let message = format!(
                    "{who} were assembled for {gpu} with CUDA {major}, and {} is older.",
                    self.question.driver_name(self.device)
                );
                self.add_driver_fixes(
                    error(Code::DriverTooOld, message).symptom("device kernel image is invalid"),
                )
            }
            Obstacle::PtxTooNew(version) => {
                let message = format!(
                    "{who} have no machine code for {gpu}. Their PTX is version {version}, and {} compiles up to {}.",
                    self.question.driver_name(self.device),
                    self.device.ptx
                );
                let symptom = "the provided PTX was compiled with an unsupported toolchain";
                self.add_driver_fixes(error(Code::PtxTooNew, message).symptom(symptom))
            }
            Obstacle::JitSetting => {
                let (variable, effect, symptom) = match self.device.jit {
                    Jit::Forced => ("CUDA_FORCE_PTX_JIT", "machine code", NO_KERNEL_IMAGE),
                    _ => ("CUDA_DISABLE_PTX_JIT", "PTX", "PTX JIT compilation was disabled"),
                };
                let message = format!(
                    "{who} serve {gpu} with {effect} alone, and {variable} makes the driver ignore that."
                );
                let unset = format!("unset {variable} {}", variable.replace("_PTX", ""));
                Finding::new(Code::JitSetting, Severity::Error, variable, message)
                    .symptom(symptom)
                    .fix("Remove the setting", unset)
            }
        })
    }

    /// The subject of the sentence, always plural.
    fn who(&self) -> String {
        let FileFit { owner, plan, part, fit } = self.file;
        let file = known::file_name(&plan.library.path);
        match part {
            Part::Loaded(vendor) if owner.name == self.question.subject.package.name => {
                format!("The kernels of its {} ({file})", vendor.name)
            }
            Part::Loaded(vendor) => format!("It loads {} from {}, whose kernels", vendor.name, owner.title()),
            _ if fit.verdict == Verdict::Partial => {
                let missing: u64 = fit.codes.iter().map(|code| code.group.fatbins).sum();
                format!("The kernels in {missing} of the {} fatbins of {file}", plan.fatbins())
            }
            _ if self.verdict == Verdict::Partial => format!("The kernels of {file}"),
            _ => "Its kernels".to_owned(),
        }
    }

    fn images(&self) -> Vec<Image> {
        let mut images: Vec<_> =
            self.file.fit.codes.iter().flat_map(|code| code.images.iter().copied()).collect();
        images.sort();
        images
    }

    fn image_names(&self) -> String {
        list(self.images().into_iter().map(Image::name), "and")
    }

    fn no_image(&self) -> Finding {
        let (images, cc, owner) = (self.images(), self.device.cc, self.file.owner);
        let oldest = images.iter().map(|image| image.cc()).min().unwrap_or(cc);
        let newest = images.iter().map(|image| image.cc()).max().unwrap_or(cc);
        let no_ptx = if images.iter().any(|image| image.kind == ImageKind::Ptx) {
            ""
        } else {
            ", with no PTX for newer GPUs"
        };
        let path = &self.file.plan.library.path;
        let published = owner.published || known::vendor(path).is_some();
        let (code, range) = match () {
            () if published && cc < oldest => {
                (Code::GpuTooOld, format!("start at compute capability {oldest}"))
            }
            () if published && cc > newest && !facts::is_tegra(cc) => {
                (Code::GpuTooNew, format!("end at compute capability {newest}{no_ptx}"))
            }
            () => (
                Code::ArchMissing,
                format!("are built for {}, and none of these runs on {cc}", self.image_names()),
            ),
        };
        let mut message = format!("{} {range}.", self.who());
        let others_load = self.file.plan.loads(self.device).iter().any(|(_, load)| load.verdict().runs());
        if self.file.fit.verdict == Verdict::Fails && others_load {
            message += &format!(
                " {} also holds code for {cc}, but not for the kernels that it always needs.",
                known::file_name(path)
            );
        }
        self.add_build_fixes(
            Finding::new(code, Severity::Error, &owner.name, message).symptom(NO_KERNEL_IMAGE),
        )
    }

    fn add_driver_fixes(&self, finding: Finding) -> Finding {
        self.add_build_fixes(self.question.add_driver_fix(finding, self.device))
    }

    fn add_build_fixes(&self, finding: Finding) -> Finding {
        let (owner, cc) = (self.file.owner, self.device.cc);
        let finding = self.question.add_other_build_fix(finding, owner, cc);
        if matches!(self.file.part, Part::Loaded(_)) || known::vendor(&self.file.plan.library.path).is_some()
        {
            return finding;
        }
        let Some(toolkits) = toolkit_range(&[cc]) else { return finding };
        let uses_torch =
            owner.requires.iter().any(|text| crate::rules::loads::required_name(text) == "torch");
        let build = |source: &str| format!("kernelfit build {}{}", quote(source), gpu_flags([cc]));
        let release = owner
            .version
            .as_deref()
            .and_then(|version| version.parse::<pep440_rs::Version>().ok())
            .map(|version| pep440_rs::Version::new(version.release()));
        match release {
            Some(release) if owner.is("torch") => match compiling_torch(&release, &[cc]).last() {
                Some(toolkit) => finding.fix(
                    format!(
                        "Keep this version and build it from source with CUDA {}, which takes hours",
                        toolkit.version
                    ),
                    build(&format!("torch=={release}")),
                ),
                None => finding,
            },
            // A companion follows its torch.
            _ if is_torch_family(owner) && owner.published => finding,
            Some(_) if uses_torch => {
                finding.fix(format!("Rebuild it with {toolkits}, in its source folder"), build("."))
            }
            _ => {
                let verb =
                    if self.file.plan.library.linkage == Linkage::Loose { "Compile" } else { "Rebuild" };
                let summary = format!(
                    "{verb} it with {toolkits} and the nvcc flag -gencode {}",
                    gencode(cc, ImageKind::Cubin)
                );
                finding.fix(summary, None)
            }
        }
    }
}
