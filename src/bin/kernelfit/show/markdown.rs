//! Markdown, for a pull request, a CI summary or a forum. Whatever a name holds, it stays text.

pub use kernelfit::markdown::{escaped, finding};
use kernelfit::{Report, Severity};

use super::{joined, mark};

/// The first row is the heading.
pub fn table(rows: &[Vec<String>]) -> String {
    let line = |row: &Vec<String>| {
        format!(
            "| {} |\n",
            joined(row.iter().map(|cell| escaped(cell)), " | ")
        )
    };
    let rule = format!("|{}\n", "---|".repeat(rows[0].len()));
    [line(&rows[0]), rule]
        .into_iter()
        .chain(rows[1..].iter().map(line))
        .collect::<String>()
        + "\n"
}

/// `objection` is a reason to fail that the verdict does not show.
pub fn report(report: &Report, objection: Option<&str>) -> String {
    let heading = ["GPU".to_owned()]
        .into_iter()
        .chain(super::check::titles(report));
    let rows = report.gpus.iter().enumerate().map(|(place, gpu)| {
        let results = report
            .packages
            .iter()
            .map(|package| &package.results[place]);
        let cells = results.map(|result| {
            let driver = result
                .oldest_driver
                .as_ref()
                .filter(|_| result.verdict.runs())
                .map(|driver| format!(", driver {driver}+"));
            format!(
                "{} {}{}",
                mark(result.verdict).0,
                result.verdict,
                driver.unwrap_or_default()
            )
        });
        [gpu.to_string()].into_iter().chain(cells).collect()
    });
    let findings = report.findings.iter().map(|found| {
        let package = found
            .package
            .filter(|_| found.severity == Severity::Error)
            .map(|place| format!(" for {}", report.packages[place].title()));
        let gpus = Some(joined(
            found.gpus.iter().map(|&gpu| &report.gpus[gpu]),
            ", ",
        ))
        .filter(|gpus| !gpus.is_empty() && package.is_some());
        finding(
            &(package.unwrap_or_default()
                + &gpus.map(|gpus| format!(" on {gpus}")).unwrap_or_default()),
            found,
        )
    });
    let table = table(
        &[heading.collect()]
            .into_iter()
            .chain(rows)
            .collect::<Vec<_>>(),
    );
    format!(
        "### {} GPU support: {}\n\n{table}{}*{}*\n",
        objection.map_or(mark(report.verdict).0, |_| "✗"),
        objection.map_or(report.verdict.to_string(), escaped),
        findings.collect::<String>(),
        escaped(&super::check::footer(report))
    )
}
