//! The difference between two releases, as text and as Markdown.

use kernelfit::internal::{Difference, GpuDifference, Trend};
use kernelfit::{DriverVersion, Evidence, Verdict};

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, UNSURE, joined, markdown};

fn headline(difference: &Difference) -> String {
    let with = |wanted: Trend| {
        let gpus = difference.gpus.iter().filter(|gpu| gpu.change == wanted);
        Some(joined(gpus.map(|gpu| joined(&gpu.cc, " or ")), ", ")).filter(|list| !list.is_empty())
    };
    let phrases = [
        (Trend::Lost, "loses"),
        (Trend::NewerDriver, "needs a newer driver on"),
        (Trend::NowJit, "has only PTX left for"),
        (Trend::Unknown, "cannot be compared on"),
        (Trend::Gained, "gains"),
        (Trend::OlderDriver, "takes an older driver on"),
        (Trend::NowNative, "adds machine code for"),
    ];
    let changes: Vec<_> = phrases
        .iter()
        .filter_map(|(trend, phrase)| Some(format!("{phrase} {}", with(*trend)?)))
        .collect();
    let changes = if changes.is_empty() {
        "runs on the same GPUs and drivers".to_owned()
    } else {
        changes.join("; ")
    };
    format!("Against {}, {} {changes}", difference.old, difference.new)
}

fn rows(difference: &Difference) -> Vec<Vec<String>> {
    let side = |verdict: Verdict, driver: &Option<DriverVersion>| {
        driver.as_ref().map_or(verdict.to_string(), |driver| {
            format!("{verdict}, driver {driver}+")
        })
    };
    let row = |gpu: &GpuDifference| {
        vec![
            joined(&gpu.cc, " or "),
            gpu.name.clone(),
            side(gpu.old, &gpu.old_driver),
            side(gpu.new, &gpu.new_driver),
        ]
    };
    let changed = difference
        .gpus
        .iter()
        .filter(|gpu| gpu.change != Trend::Same);
    [["Capability", "GPUs", "Old", "New"]
        .map(String::from)
        .to_vec()]
    .into_iter()
    .chain(changed.map(row))
    .collect()
}

fn footer(difference: &Difference) -> String {
    let basis = match difference.evidence {
        Evidence::CatalogDeclared => "the catalog, in part from declared builds",
        Evidence::Catalog => "the catalog's measurements",
        _ => "the binaries",
    };
    format!("Judged from {basis}. Nothing was run on a GPU.")
}

pub fn text(page: &mut Page, difference: &Difference) {
    let lead = match difference.gpus.iter().map(|gpu| gpu.change).min() {
        Some(worst) if worst.is_loss() => ("✗ ", BAD),
        Some(Trend::Unknown | Trend::NowJit) => ("? ", UNSURE),
        _ => ("✓ ", GOOD),
    };
    page.prose(lead, &headline(difference), BOLD);
    page.gap();
    Some(rows(difference))
        .into_iter()
        .filter(|rows| rows.len() > 1)
        .for_each(|rows| page.table(&rows, &[]));
    difference
        .findings
        .iter()
        .for_each(|finding| page.finding(finding));
    page.gap();
    page.prose(("", PLAIN), &footer(difference), DIM);
}

pub fn markdown(difference: &Difference) -> String {
    let table = Some(rows(difference))
        .filter(|rows| rows.len() > 1)
        .map(|rows| markdown::table(&rows));
    let findings: String = difference
        .findings
        .iter()
        .map(|finding| markdown::finding("", finding))
        .collect();
    format!(
        "### GPU support\n\n{}.\n\n{}{findings}*{}*\n",
        markdown::escaped(&headline(difference)),
        table.unwrap_or_default(),
        footer(difference)
    )
}
