//! Assembles the report: every package on every GPU, with the causes in words. `fixes` then adds the ways
//! out.

use std::collections::HashMap;

use super::SCHEMA;
use super::check::{CheckedTarget, FileResult, PackageReport, PackageResult, Report, Support};
use super::command::CommandPrinter;
use super::finding::{Finding, Severity};
use super::findings::package::{self, Question, Suspect};
use super::findings::{container, driver, environment, loading, side};
use crate::model::installation::Installation;
use crate::rules::installation::Judge;
use crate::rules::package::{Assessment, cuda_of};
use crate::{Gpu, JudgedGpu, Machine, Verdict};

/// The report with its findings as they came, one for each GPU. [`Report::tidy`] finishes it.
pub(crate) fn draft(judges: &[Judge], machines: &[Machine]) -> Report {
    let mut gpus = Vec::new();
    for machine in machines {
        gpus.extend(machine.gpus.iter().map(|gpu| (machine, gpu)));
    }
    let mut report = Report {
        schema: SCHEMA,
        verdict: Verdict::Runs,
        gpus: JudgedGpu::all(machines),
        targets: Vec::new(),
        packages: Vec::new(),
        findings: Vec::new(),
    };
    for judge in judges {
        report.add_installation(judge, machines, &gpus);
    }
    report.settle_choices(judges);
    if report.verdict != Verdict::NoCuda {
        for (index, (machine, gpu)) in gpus.iter().enumerate() {
            report.add_findings(driver::trouble(machine, gpu), None, Some(index));
        }
        if gpus.is_empty() {
            let printer = judges
                .first()
                .map(|judge| CommandPrinter::of(judge.installation))
                .unwrap_or_default();
            report.add_findings([driver::no_gpu(machines, &printer)], None, None);
        }
    }
    report
}

impl Report {
    /// Lets eight GPUs of one kind share one finding, and puts the most serious first.
    pub(crate) fn tidy(&mut self) {
        let mut places: HashMap<_, usize> = HashMap::new();
        for finding in std::mem::take(&mut self.findings) {
            let fixes: Vec<_> = finding
                .fixes
                .iter()
                .map(|fix| (fix.summary.clone(), fix.command.clone()))
                .collect();
            let place = *places
                .entry((finding.package, finding.message.clone(), fixes))
                .or_insert(self.findings.len());
            match self.findings.get_mut(place) {
                Some(same) => same.gpus.extend(finding.gpus),
                None => self.findings.push(finding),
            }
        }
        for finding in &mut self.findings {
            finding.gpus.sort();
            finding.gpus.dedup();
        }
        self.findings.sort_by_key(|finding| finding.severity);
    }

    /// Of a project's extras that exclude each other, one that runs is enough for each GPU.
    fn settle_choices(&mut self, judges: &[Judge]) {
        if self.gpus.is_empty()
            || judges
                .iter()
                .any(|judge| judge.installation.choice.is_none())
        {
            return;
        }
        let mut verdicts = Vec::new();
        for gpu in 0..self.gpus.len() {
            let mut best: HashMap<&str, Verdict> = HashMap::new();
            for (target, own) in self.targets.iter().enumerate() {
                let packages = self
                    .packages
                    .iter()
                    .filter(|package| package.target == target);
                let verdict = packages
                    .map(|package| package.results[gpu].verdict)
                    .max()
                    .unwrap_or(Verdict::NoCuda);
                best.entry(&own.name)
                    .and_modify(|best| *best = verdict.min(*best))
                    .or_insert(verdict);
            }
            verdicts.extend(best.into_values());
        }
        self.verdict = verdicts.into_iter().max().unwrap_or(self.verdict);
        if self.verdict.runs() {
            for finding in self
                .findings
                .iter_mut()
                .filter(|finding| finding.severity == Severity::Error)
            {
                (finding.severity, finding.cause) = (Severity::Note, None);
            }
        }
    }

    fn add_installation(&mut self, judge: &Judge, machines: &[Machine], gpus: &[(&Machine, &Gpu)]) {
        let installation = judge.installation;
        let target = self.targets.len();
        let first = self.packages.len();
        let printer = CommandPrinter::of(installation);
        self.targets.push(CheckedTarget {
            name: installation.name.clone(),
            kind: installation.kind,
            choice: installation.choice.clone(),
        });
        for &place in &judge.reported {
            self.add_package(
                &Suspect {
                    judge,
                    target,
                    place,
                    printer: &printer,
                },
                gpus,
            );
        }
        let results = self.packages[first..]
            .iter()
            .flat_map(|package| &package.results);
        self.verdict = self
            .verdict
            .max(judge.combine(machines, results.map(|result| result.verdict)));
        self.add_findings(
            environment::nothing_judged(installation, judge.reported.is_empty()),
            None,
            None,
        );

        // A GPU that fails anyway needs no note about one feature.
        let fails = |gpu: usize| {
            self.packages[first..]
                .iter()
                .any(|own| own.results[gpu].verdict == Verdict::Fails)
        };
        let usable: Vec<_> = (0..gpus.len()).filter(|gpu| !fails(*gpu)).collect();
        let mut is_reported = vec![false; judge.subjects.len()];
        for &place in &judge.reported {
            is_reported[place] = true;
        }
        for place in (0..judge.subjects.len()).filter(|place| !is_reported[*place]) {
            let suspect = Suspect {
                judge,
                target,
                place,
                printer: &printer,
            };
            self.add_findings(suspect.unreadable(Severity::Warning), None, None);
            self.add_findings(side::whatever_the_gpu(&suspect), None, None);
            self.add_findings(side::overwritten(&suspect), None, None);
            for &gpu in &usable {
                self.add_findings(
                    side::on_gpu(&suspect, gpus[gpu].0, gpus[gpu].1),
                    None,
                    Some(gpu),
                );
                self.add_findings(side::known_troubles(&suspect, gpus[gpu].1), None, Some(gpu));
                self.add_findings(
                    package::compiler_limit(suspect.package(), gpus[gpu].1),
                    None,
                    Some(gpu),
                );
            }
        }
        self.add_findings(side::passed_over(judge), None, None);
        self.add_findings(environment::setup(judge, &printer), None, None);
    }

    fn add_package(&mut self, suspect: &Suspect, gpus: &[(&Machine, &Gpu)]) {
        let judge = suspect.judge;
        let package = suspect.package();
        let own = Some(self.packages.len());
        self.add_findings(loading::findings(suspect), own, None);
        // What else is odd about a package that does not load is aftermath.
        if !judge.load_verdict(suspect.place).is_no() {
            self.add_findings(environment::mismatch(suspect), own, None);
            self.add_findings(suspect.whatever_the_gpu(), own, None);
        }
        self.add_findings(package::retargeted(package), own, None);

        let mut results = Vec::new();
        let mut oldest_drivers = HashMap::new();
        for (index, &(machine, gpu)) in gpus.iter().enumerate() {
            let outcome = judge.outcome(suspect.place, machine, gpu);
            let usual = outcome.chips.last();
            if let Some(entry) = usual.and_then(|chip| chip.container.as_ref()) {
                self.add_findings(container::finding(suspect, gpu, entry), None, Some(index));
            }
            let question = Question {
                suspect,
                machine,
                gpu: &self.gpus[index],
            };
            self.add_findings(question.explain(&outcome.chips), own, Some(index));

            self.add_findings(loading::glibc(suspect, machine), own, Some(index));
            // A package cannot work beside a host that does not, however good its own code is.
            let mut verdict = outcome.verdict;
            if verdict.runs()
                && let Some((of_host, finding)) =
                    side::held_back_by_its_host(suspect, machine, &self.gpus[index], gpu)
            {
                verdict = of_host;
                self.add_findings([finding], own, Some(index));
            }
            if !verdict.is_no() {
                self.add_findings(side::known_troubles(suspect, gpu), own, Some(index));
            }
            let oldest_driver = gpu.cc.iter().filter_map(|&cc| {
                oldest_drivers
                    .entry(cc)
                    .or_insert_with(|| judge.oldest_driver(suspect.place, cc))
                    .clone()
            });
            results.push(PackageResult {
                gpu: index,
                verdict,
                oldest_driver: oldest_driver.min(),
                files: usual
                    .map(|chip| files(&chip.assessment))
                    .unwrap_or_default(),
            });
        }

        let mut supports = Support::default();
        for (cc, verdict) in suspect.subject().survey() {
            match verdict {
                Verdict::Runs => supports.native.push(cc),
                Verdict::RunsJit => supports.jit.push(cc),
                Verdict::Partial => supports.partial.push(cc),
                _ => {}
            }
        }
        self.packages.push(PackageReport {
            name: package.name.clone(),
            version: package.version.clone(),
            target: suspect.target,
            evidence: package.evidence,
            cuda: cuda_of(package),
            supports,
            results,
        });
    }

    fn add_findings(
        &mut self,
        findings: impl IntoIterator<Item = Finding>,
        package: Option<usize>,
        gpu: Option<usize>,
    ) {
        for finding in findings {
            self.findings.push(Finding {
                package,
                gpus: gpu.into_iter().collect(),
                ..finding
            });
        }
    }
}

/// The report without any fix that has to be worked out.
pub(crate) fn judge(installations: &[Installation], machines: &[Machine]) -> Report {
    let judges: Vec<_> = installations.iter().map(Judge::new).collect();
    let mut report = draft(&judges, machines);
    report.tidy();
    report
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
