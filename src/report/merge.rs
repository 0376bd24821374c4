//! Joins the reports on one question for machines of different platforms, which install different wheels.

use super::check::{PackageResult, Report};
use crate::{JudgedGpu, Verdict};

/// Each part comes with the places that its GPUs have among `gpus`.
pub(crate) fn merged(parts: Vec<(Report, Vec<usize>)>, gpus: Vec<JudgedGpu>) -> Option<Report> {
    let mut whole = Report {
        gpus,
        packages: Vec::new(),
        findings: Vec::new(),
        ..parts.first()?.0.clone()
    };
    // Where a platform has no such package, the verdict of its other packages stands in.
    let mut blank = Vec::new();
    for gpu in 0..whole.gpus.len() {
        let part = parts.iter().find(|(_, own)| own.contains(&gpu));
        let verdict = part.map_or(Verdict::Unknown, |(part, _)| part.verdict);
        blank.push(PackageResult {
            gpu,
            verdict,
            oldest_driver: None,
            files: Vec::new(),
        });
    }
    for (part, own) in parts {
        whole.verdict = whole.verdict.max(part.verdict);
        let mut places = Vec::new();
        for mut package in part.packages {
            let results = std::mem::replace(&mut package.results, blank.clone());
            let same = whole
                .packages
                .iter()
                .position(|other| (other.target, &other.name) == (package.target, &package.name));
            let place = same.unwrap_or(whole.packages.len());
            if same.is_none() {
                whole.packages.push(package);
            }
            for result in results {
                let gpu = own[result.gpu];
                whole.packages[place].results[gpu] = PackageResult { gpu, ..result };
            }
            places.push(place);
        }
        for mut finding in part.findings {
            finding.package = finding.package.map(|package| places[package]);
            finding.gpus = if finding.gpus.is_empty() {
                own.clone()
            } else {
                finding.gpus.iter().map(|gpu| own[*gpu]).collect()
            };
            whole.findings.push(finding);
        }
    }
    whole.tidy();
    Some(whole)
}
