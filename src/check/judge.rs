//! Assembles the report: every package on every GPU.

use super::container::{self, Inside};
use super::context;
use super::explain_package::{self, Question};
use super::finding::{Finding, Severity};
use super::offer;
use super::report::*;
use super::scene::Scene;
use crate::Verdict;
use crate::model::inventory::Package;
use crate::model::machine::{Gpu, Machine};
use crate::rules::driver::Device;
use crate::rules::loads::is_library_package;
use crate::rules::package::{Assessment, Nature, Subject, cuda_of};

pub(crate) fn judge(scenes: &[Scene], machines: &[Machine]) -> Report {
    let gpus: Vec<_> =
        machines.iter().flat_map(|machine| machine.gpus.iter().map(move |gpu| (machine, gpu))).collect();
    let mut report = Report {
        schema: SCHEMA,
        verdict: Verdict::Runs,
        gpus: gpus.iter().copied().map(JudgedGpu::new).collect(),
        targets: scenes
            .iter()
            .map(|scene| CheckedTarget { name: scene.name.clone(), kind: scene.kind })
            .collect(),
        packages: Vec::new(),
        findings: Vec::new(),
    };
    for (target, scene) in scenes.iter().enumerate() {
        report.add_scene(target, scene, &gpus);
    }
    if report.verdict != Verdict::NoCuda {
        for (index, (machine, gpu)) in gpus.iter().enumerate() {
            report.add_findings(context::driver_trouble(machine, gpu), None, Some(index));
        }
        if gpus.is_empty() {
            report.verdict = report.verdict.max(Verdict::Unknown);
            report.add_findings([context::no_gpu(machines)], None, None);
        }
    }
    report.findings.sort_by_key(|finding| finding.severity);
    report
}

/// The report on one package, without the libraries that it loads.
pub(crate) fn judge_alone(package: Package, machines: &[Machine]) -> Report {
    judge(&[Scene::new("", TargetKind::Requirements, vec![package])], machines)
}

/// The packages that get a verdict. Libraries get theirs through the packages that load them.
fn reported<'s, 'a>(scene: &Scene, subjects: &'s [Subject<'a>]) -> Vec<&'s Subject<'a>> {
    let (named, rest) = subjects.split_at(scene.named);
    let has_verdict = |subject: &&Subject| subject.has_verdict();
    let is_user = |subject: &&Subject| !is_library_package(subject.package);
    let mut reported: Vec<_> = named.iter().chain(rest.iter().filter(has_verdict).filter(is_user)).collect();
    // Beside GPU packages, the ordinary ones and the run-time compilers have nothing to add.
    if reported.iter().any(has_verdict) {
        reported.retain(has_verdict);
    } else if reported.is_empty() {
        reported.extend(rest.iter().filter(|subject| subject.nature() == Nature::NoImages).filter(is_user));
    }
    if reported.is_empty() {
        reported.extend(rest.iter().filter(has_verdict));
    }
    reported
}

impl Report {
    fn add_scene(&mut self, target: usize, scene: &Scene, gpus: &[(&Machine, &Gpu)]) {
        let subjects: Vec<_> =
            scene.packages.iter().map(|package| Subject::new(package, &scene.packages)).collect();
        let reported = reported(scene, &subjects);
        for subject in &reported {
            self.add_package(target, scene, subject, gpus);
        }
        if !scene.unread.is_empty() {
            self.verdict =
                self.verdict.max(if reported.is_empty() { Verdict::Unknown } else { Verdict::Runs });
            self.add_findings([context::unread(scene, reported.is_empty())], None, None);
        } else if reported.is_empty() {
            self.verdict = self.verdict.max(Verdict::NoCuda);
            self.add_findings([context::no_gpu_code(scene)], None, None);
        }
        let unreported =
            subjects.iter().filter(|subject| !reported.iter().any(|other| std::ptr::eq(*other, *subject)));
        for subject in unreported {
            self.add_findings(explain_package::unreadable(subject.package, Severity::Warning), None, None);
            for (index, (_, gpu)) in gpus.iter().enumerate() {
                // A GPU that fails anyway needs no note about one feature.
                if !self.packages.iter().any(|package| {
                    package.target == target && package.results[index].verdict == Verdict::Fails
                }) {
                    self.add_findings(
                        explain_package::compiler_limit(subject.package, gpu),
                        None,
                        Some(index),
                    );
                }
            }
        }
        self.add_findings(context::setup(scene, &subjects), None, None);
    }

    fn add_package(&mut self, target: usize, scene: &Scene, subject: &Subject, gpus: &[(&Machine, &Gpu)]) {
        let (package, place) = (subject.package, Some(self.packages.len()));
        let mismatch = context::torch_mismatch(scene, subject);
        let refuses_to_load = mismatch.as_ref().is_some_and(|finding| finding.severity == Severity::Error);
        self.add_findings(
            mismatch
                .into_iter()
                .chain(explain_package::whatever_the_gpu(subject, scene.kind))
                .chain(offer::retargeted(package)),
            place,
            None,
        );

        let oldest_driver = |&cc| {
            let own = subject.oldest_driver(cc)?;
            scene.container.as_ref().and_then(|container| container.oldest_driver(cc)).max(Some(own))
        };
        let mut results = Vec::new();
        for (index, &(machine, gpu)) in gpus.iter().enumerate() {
            let working = machine.has_working_driver(gpu);
            let device = |&cc| if working { Device::on(machine, cc) } else { Device::newest(cc) };
            let enter = |host: Device| match scene.container.as_ref().filter(|_| working) {
                Some(container) => container::inside(container, subject, gpu, &host),
                None => Inside { device: host, verdict: None, findings: Vec::new() },
            };
            let mut insides: Vec<_> = gpu.cc.iter().map(device).map(enter).collect();
            let answers: Vec<_> = insides
                .iter()
                .map(|inside| (subject.assess(&inside.device), inside.device.clone()))
                .collect();
            let own = Verdict::either(
                insides
                    .iter()
                    .zip(&answers)
                    .map(|(inside, (assessment, _))| inside.verdict.unwrap_or(assessment.verdict)),
            );
            self.add_findings(
                insides.pop().map(|inside| inside.findings).unwrap_or_default(),
                None,
                Some(index),
            );
            let question = Question { subject, machine, gpu: &self.gpus[index] };
            let mut findings = question.explain(&answers);
            if let Some((_, device)) = answers.last().filter(|(assessment, _)| assessment.verdict.is_no()) {
                offer::add_retarget(&mut findings, scene, package, device, machine);
            }
            self.add_findings(findings, place, Some(index));

            let verdict = match subject.nature() {
                Nature::CpuOnlyBuild | Nature::Ordinary if package.unreadable.is_empty() => Verdict::NoCuda,
                _ if refuses_to_load || !working => Verdict::Fails,
                _ => own,
            };
            self.verdict = self.verdict.max(verdict);
            results.push(PackageResult {
                gpu: index,
                verdict,
                oldest_driver: gpu.cc.iter().filter_map(oldest_driver).min(),
                files: answers.last().map(|(assessment, _)| files(assessment)).unwrap_or_default(),
            });
        }

        let survey = subject.survey();
        if survey.iter().all(|(_, verdict)| *verdict == Verdict::NoCuda) {
            self.verdict = self.verdict.max(Verdict::NoCuda);
        }
        let with =
            |wanted| survey.iter().filter(|(_, verdict)| *verdict == wanted).map(|(cc, _)| *cc).collect();
        self.packages.push(PackageReport {
            name: package.name.clone(),
            version: package.version.clone(),
            target,
            evidence: package.evidence,
            cuda: cuda_of(package),
            supports: Support {
                native: with(Verdict::Runs),
                jit: with(Verdict::RunsJit),
                partial: with(Verdict::Partial),
            },
            results,
        });
    }

    /// Eight GPUs of one kind share one finding.
    fn add_findings(
        &mut self,
        findings: impl IntoIterator<Item = Finding>,
        package: Option<usize>,
        gpu: Option<usize>,
    ) {
        for finding in findings {
            let same = |other: &&mut Finding| {
                (other.package, &other.message, &other.fixes) == (package, &finding.message, &finding.fixes)
            };
            match self.findings.iter_mut().find(same) {
                Some(other) => other.gpus.extend(gpu.filter(|gpu| !other.gpus.contains(gpu))),
                None => self.findings.push(Finding { package, gpus: gpu.into_iter().collect(), ..finding }),
            }
        }
    }
}

fn files(assessment: &Assessment) -> Vec<FileResult> {
    let results = assessment.files.iter().map(|file| FileResult {
        path: file.plan.library.path.clone(),
        package: file.owner.name.clone(),
        needed: file.part.counts(),
        verdict: file.fit.verdict,
    });
    results.collect()
}
