//! A report as text: the answer, then the evidence, then the fixes.

use kernelfit::{
    Code, Evidence, Finding, JudgedGpu, PackageReport, PackageResult, Report, Severity, TargetKind,
    Verdict,
};

use super::{BOLD, DIM, PLAIN, Page, joined, mark};

/// The packages' titles. In an image with several environments, each also says which it is in.
pub fn titles(report: &Report) -> impl Iterator<Item = String> {
    report.packages.iter().map(|package| title(report, package))
}

fn title(report: &Report, package: &PackageReport) -> String {
    let target = &report.targets[package.target];
    if let Some(choice) = &target.choice {
        return format!("{} (with {choice})", package.title());
    }
    let is_among_several = target.kind == TargetKind::Image && report.targets.len() > 1;
    package.title()
        + &if is_among_several {
            format!(" in {}", target.name)
        } else {
            String::new()
        }
}

pub fn footer(report: &Report) -> String {
    format!("Judged from {}. Nothing was run on a GPU.", basis(report))
}

/// Whether it is about one environment that does not run, and for which there are commands.
pub fn is_mendable(report: &Report) -> bool {
    let has_a_command = report.findings.iter().any(|finding| {
        finding.severity == Severity::Error && finding.fixes.iter().any(|fix| fix.command.is_some())
    });
    report.verdict.is_no()
        && has_a_command
        && matches!(&report.targets[..], [only] if only.kind == TargetKind::Environment)
}

/// The findings that have not been shown yet.
struct Pending<'a>(Vec<&'a Finding>);

impl<'a> Pending<'a> {
    fn take(&mut self, wanted: impl Fn(&Finding) -> bool) -> Vec<&'a Finding> {
        self.0.extract_if(.., |finding| wanted(finding)).collect()
    }
}

pub fn report(page: &mut Page, report: &Report, verbose: bool) {
    let mut pending = Pending(report.findings.iter().collect());
    pending.take(|finding| finding.is_an_aside && !verbose);
    // Eight GPUs of one kind get one answer.
    let kinds: Vec<_> = (0..report.gpus.len())
        .filter(|&index| !report.gpus[..index].contains(&report.gpus[index]))
        .collect();
    let one_line = report.verdict.runs() && kinds.len() == 1 && pending.0.is_empty() && !verbose;

    for (place, package) in report.packages.iter().enumerate() {
        let is_error_of = |finding: &Finding, gpu: &usize| {
            finding.severity == Severity::Error
                && finding.package.is_none_or(|other| other == place)
                && finding.gpus.contains(gpu)
        };
        let everywhere = |finding: &Finding| {
            finding.severity == Severity::Error
                && finding.package == Some(place)
                && finding.gpus.is_empty()
        };
        if package
            .results
            .iter()
            .all(|result| result.verdict == Verdict::NoCuda)
        {
            let findings = pending.take(everywhere);
            without_gpu(page, report, package, &findings);
            continue;
        }
        for result in kinds
            .iter()
            .map(|&gpu| &package.results[gpu])
            .filter(|result| !result.verdict.runs())
        {
            refusal(
                page,
                title(report, package),
                result,
                &report.gpus[result.gpu],
            );
            // One finding may be the reason on several GPUs, and a broken driver the reason for several
            // packages.
            let reasons =
                |finding: &Finding| everywhere(finding) || is_error_of(finding, &result.gpu);
            let unseen = pending.take(reasons);
            let own: Vec<_> = report
                .findings
                .iter()
                .filter(|finding| {
                    reasons(finding) && (finding.package.is_some() || unseen.contains(finding))
                })
                .collect();
            page.causes(own);
        }
    }
    page.gap();
    // A package without a wheel has no results of its own.
    for finding in pending
        .take(|own| own.code == Code::GpuTooOld && own.package.is_none() && own.gpus.is_empty())
    {
        page.prose(
            ("✗ ", super::BAD),
            &format!("{} will not run", finding.culprit),
            BOLD,
        );
        page.causes([finding]);
        page.gap();
    }
    // What is in doubt about the whole comes before the packages that run.
    let doubts = pending.take(|finding| {
        finding.code == Code::NeedMoreInfo && finding.package.is_none() && finding.gpus.is_empty()
    });
    if !doubts.is_empty() {
        let (sign, style) = mark(Verdict::Unknown);
        page.prose(
            (&format!("{sign} "), style),
            "Cannot tell whether all of it runs",
            BOLD,
        );
        page.causes(doubts);
        page.gap();
    }
    for &gpu in &kinds {
        approval(page, report, gpu, one_line);
    }
    for finding in pending.take(|_| true) {
        page.finding(finding);
    }
    if is_mendable(report) {
        page.gap();
        page.prose(
            ("", PLAIN),
            "`kernelfit fix` makes one plan for the whole environment, asks, and can be undone.",
            PLAIN,
        );
    }
    if verbose {
        kinds.iter().for_each(|&gpu| files(page, report, gpu));
    }
    if !one_line {
        page.gap();
        page.prose(("", PLAIN), &footer(report), DIM);
    }
}

fn basis(report: &Report) -> String {
    let environments: Vec<_> = report
        .targets
        .iter()
        .filter(|target| matches!(target.kind, TargetKind::Environment | TargetKind::Image))
        .map(|target| &target.name)
        .collect();
    let mut kinds: Vec<_> = report
        .packages
        .iter()
        .map(|package| package.evidence)
        .collect();
    kinds.sort();
    kinds.dedup();
    let words = kinds.iter().map(|evidence| match evidence {
        Evidence::Catalog => "the catalog's measurements".to_owned(),
        Evidence::CatalogDeclared => "the catalog's declared builds".to_owned(),
        _ if environments.is_empty() => "the binaries".to_owned(),
        _ => format!("the binaries in {}", joined(&environments, ", ")),
    });
    Some(joined(words, " and "))
        .filter(|words| !words.is_empty())
        .unwrap_or_else(|| joined(report.targets.iter().map(|target| &target.name), ", "))
}

fn refusal(page: &mut Page, title: String, result: &PackageResult, gpu: &JudgedGpu) {
    let (sign, style) = mark(result.verdict);
    let driver = gpu
        .driver
        .as_ref()
        .map(|driver| format!(" with driver {driver}"))
        .unwrap_or_default();
    let headline = match result.verdict {
        Verdict::Partial => format!("{title} runs only in part on {gpu}{driver}"),
        Verdict::Unknown => format!("Cannot tell whether {title} runs on {gpu}{driver}"),
        _ => format!("{title} will not run on {gpu}{driver}"),
    };
    page.gap();
    page.prose((&format!("{sign} "), style), &headline, BOLD);
    if result.verdict == Verdict::Partial {
        let words = "Some operations will work and others will stop with an error, so do not count on training with it.";
        page.prose(("  ", PLAIN), words, PLAIN);
    }
}

/// A package whose answer does not depend on a GPU, or any package when there is none.
fn without_gpu(page: &mut Page, report: &Report, package: &PackageReport, findings: &[&Finding]) {
    let support = &package.supports;
    let rows = [
        ("runs on", &support.native),
        ("runs by compiling its PTX on", &support.jit),
        ("runs in part on", &support.partial),
    ];
    page.gap();
    let is_about_loading =
        |finding: &&Finding| matches!(finding.code, Code::MissingLibrary | Code::AbiMismatch);
    if findings.iter().any(is_about_loading) {
        let verdict = if report.verdict.is_no() {
            Verdict::Fails
        } else {
            Verdict::Unknown
        };
        let (sign, style) = mark(verdict);
        let outcome = if verdict.is_no() {
            "will not load"
        } else {
            "may not load"
        };
        page.prose(
            (&format!("{sign} "), style),
            &format!("{} {outcome}", title(report, package)),
            BOLD,
        );
    } else if rows.iter().all(|(_, capabilities)| capabilities.is_empty()) {
        let no_cuda = findings
            .iter()
            .any(|finding| matches!(finding.code, Code::CpuOnlyBuild | Code::NoGpuCode));
        let (sign, style) = mark(if no_cuda {
            Verdict::NoCuda
        } else {
            report.verdict.min(Verdict::Unknown)
        });
        let outcome = if no_cuda {
            "cannot use any GPU"
        } else {
            "shows no kernels that load on a known GPU"
        };
        page.prose(
            (&format!("{sign} "), style),
            &format!("{} {outcome}", title(report, package)),
            BOLD,
        );
    } else {
        let cuda = package
            .cuda
            .map(|cuda| format!(", built with CUDA {cuda}"))
            .unwrap_or_default();
        page.line(&[(&title(report, package), BOLD), (&cuda, PLAIN)]);
        for (verb, capabilities) in rows
            .iter()
            .filter(|(_, capabilities)| !capabilities.is_empty())
        {
            page.prose(
                ("  ", PLAIN),
                &format!("{verb} compute capability {}", joined(*capabilities, ", ")),
                PLAIN,
            );
        }
    }
    page.causes(findings.iter().copied());
}

/// One line for all the packages that run on a GPU.
fn approval(page: &mut Page, report: &Report, index: usize, with_basis: bool) {
    let running: Vec<_> = report
        .packages
        .iter()
        .map(|package| (package, &package.results[index]))
        .filter(|(_, result)| result.verdict.runs())
        .collect();
    let (gpu, (sign, style)) = (&report.gpus[index], mark(Verdict::Runs));
    let named = |wanted: &dyn Fn(&PackageResult) -> bool| {
        joined(
            running
                .iter()
                .filter(|(_, result)| wanted(result))
                .map(|(package, _)| title(report, package)),
            ", ",
        )
    };
    let mut line = match running.len() {
        0 => return,
        1 => format!("{} runs on {gpu}", named(&|_| true)),
        _ => format!("{} run on {gpu}", named(&|_| true)),
    };
    if let (None, Some(oldest)) = (
        &gpu.driver,
        running
            .iter()
            .filter_map(|(_, result)| result.oldest_driver.as_ref())
            .max(),
    ) {
        line += &format!(", driver {oldest}+");
    }
    let files = running.iter().flat_map(|(_, result)| &result.files);
    let compiled = files.filter(|file| file.needed && file.verdict == Verdict::RunsJit);
    let mut nvidia_s: std::collections::BTreeSet<_> = compiled.map(|file| &file.package).collect();
    if !nvidia_s.iter().all(|name| name.starts_with("nvidia-")) {
        nvidia_s.clear();
    }
    match running
        .iter()
        .filter(|(_, result)| result.verdict == Verdict::RunsJit)
        .count()
    {
        0 => {}
        _ if !nvidia_s.is_empty() => {
            line += &format!(
                ". The driver first has to compile some of NVIDIA's libraries ({}), once",
                joined(nvidia_s, ", ")
            )
        }
        all if all == running.len() => line += ", after a slow first start that compiles PTX",
        _ => {
            line += &format!(
                ", after a slow first start that compiles the PTX of {}",
                named(&|result| result.verdict == Verdict::RunsJit)
            )
        }
    }
    let basis = if with_basis {
        format!(" [from {}]", basis(report))
    } else {
        String::new()
    };
    page.line(&[(sign, style), (" ", PLAIN), (&line, PLAIN), (&basis, DIM)]);
}

fn files(page: &mut Page, report: &Report, gpu: usize) {
    for package in report
        .packages
        .iter()
        .filter(|package| !package.results[gpu].files.is_empty())
    {
        let mut rows = vec![
            ["verdict", "use", "package", "file"]
                .map(String::from)
                .to_vec(),
        ];
        rows.extend(package.results[gpu].files.iter().map(|file| {
            vec![
                file.verdict.to_string(),
                if file.needed { "needed" } else { "feature" }.to_owned(),
                file.package.clone(),
                file.path.clone(),
            ]
        }));
        page.gap();
        page.line(&[(
            &format!("{} on {}", title(report, package), report.gpus[gpu]),
            BOLD,
        )]);
        page.table(&rows, &[]);
    }
}
