//! A repair as text: its plan, and its result.

use std::collections::BTreeSet;

use kernelfit::internal::{PackageChange, Repair};

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, gpu_names, joined};

fn runs(repair: &Repair) -> bool {
    repair.verdict.is_some_and(|verdict| verdict.runs())
}

/// A plan that has more of NVIDIA's libraries than this shows them in one row.
const LIBRARY_ROWS: usize = 3;

fn rows(changes: &[PackageChange]) -> Vec<Vec<String>> {
    let is_a_library = |change: &&PackageChange| change.name.starts_with("nvidia-");
    let libraries: Vec<_> = changes.iter().filter(is_a_library).collect();
    let is_folded = libraries.len() > LIBRARY_ROWS;
    let mut rows = vec![["package", "from", "to", "why"].map(String::from).to_vec()];
    for change in changes
        .iter()
        .filter(|change| !is_folded || !is_a_library(change))
    {
        let [from, to] =
            [&change.from, &change.to].map(|version| version.clone().unwrap_or("-".to_owned()));
        rows.push(vec![change.name.clone(), from, to, change.reason.clone()]);
    }
    if is_folded {
        // The version of cuBLAS is that of its CUDA.
        let cuda = |version_of: fn(&PackageChange) -> Option<&String>| {
            let mut cublas = libraries.iter().filter(|own| own.name.contains("cublas"));
            match cublas.find_map(|own| version_of(own)) {
                Some(version) => format!("CUDA {}", joined(version.split('.').take(2), ".")),
                None => {
                    let present = libraries.iter().filter_map(|own| version_of(own));
                    format!("{} wheels", present.count())
                }
            }
        };
        rows.push(vec![
            "NVIDIA's libraries".to_owned(),
            cuda(|own| own.from.as_ref()),
            cuda(|own| own.to.as_ref()),
            "the packages above need them".to_owned(),
        ]);
    }
    rows
}

fn changes(page: &mut Page, repair: &Repair) {
    page.gap();
    if !repair.changes.is_empty() {
        page.table(&rows(&repair.changes), &[]);
        page.gap();
    }
    for name in &repair.hooks {
        let words = format!(
            "{name} gets a small hook in the environment, which loads its libraries just before it is imported."
        );
        page.prose(("  ", PLAIN), &words, PLAIN);
        page.gap();
    }
    let indexes: BTreeSet<_> = repair
        .changes
        .iter()
        .filter_map(|change| change.index.as_ref())
        .collect();
    for index in indexes {
        let names = repair
            .changes
            .iter()
            .filter(|change| change.index.as_ref() == Some(index));
        let names = joined(names.map(|change| &change.name), ", ");
        page.prose(("  ", PLAIN), &format!("From {index}: {names}"), PLAIN);
    }
    page.gap();
    if let Some(diff) = &repair.diff {
        page.command("  ", diff);
        page.gap();
    }
    if !repair.files.is_empty() {
        let verb = if repair.applied { "were" } else { "will be" };
        page.prose(
            ("  ", PLAIN),
            &format!(
                "Of the project's files, these {verb} written: {}",
                repair.files.join(", ")
            ),
            PLAIN,
        );
        page.gap();
    }
}

pub fn remarks(page: &mut Page, repair: &Repair) {
    for obstacle in &repair.obstacles {
        page.gap();
        page.prose(("  ", PLAIN), obstacle, PLAIN);
    }
    page.fixes(&repair.steps.iter().collect::<Vec<_>>());
    page.gap();
    for note in &repair.notes {
        page.prose(("  ", PLAIN), note, PLAIN);
    }
    page.gap();
}

pub fn plan(page: &mut Page, repair: &Repair, last_words: &str) {
    let environment = repair.environment.display();
    let gpus = gpu_names(&repair.gpus);
    let effect = if runs(repair) { "make" } else { "bring" };
    let goal = if runs(repair) {
        "run"
    } else {
        "nearer to running"
    };
    page.prose(
        ("", PLAIN),
        &format!("These changes {effect} {environment} {goal} on {gpus}"),
        BOLD,
    );
    changes(page, repair);
    let bytes: u64 = repair
        .changes
        .iter()
        .filter(|change| !change.is_at_hand)
        .filter_map(|change| change.bytes)
        .sum();
    if !repair.is_on_paper && !repair.changes.is_empty() {
        let [download, kept] = [bytes, repair.kept_bytes].map(|bytes| bytes.div_ceil(1_000_000));
        let words = format!(
            "The download is {download} MB, and the undo keeps {kept} MB. Everything else stays as it is."
        );
        page.prose(("  ", PLAIN), &words, PLAIN);
    }
    remarks(page, repair);
    page.prose(("", PLAIN), last_words, DIM);
}

pub fn result(page: &mut Page, repair: &Repair) {
    let environment = repair.environment.display();
    let gpus = gpu_names(&repair.gpus);
    let (mark, headline) = match (runs(repair), repair.applied) {
        (true, true) => (("✓ ", GOOD), format!("{environment} now runs on {gpus}")),
        (true, false) => (
            ("✓ ", GOOD),
            format!("{environment} runs on {gpus}, so nothing was changed"),
        ),
        (false, true) => (
            ("✗ ", BAD),
            format!("The changes are made, and {environment} needs more to run on {gpus}"),
        ),
        (false, false) => (
            ("✗ ", BAD),
            format!("kernelfit cannot make {environment} run on {gpus} by itself"),
        ),
    };
    page.prose(mark, &headline, BOLD);
    remarks(page, repair);
}

/// What takes back a fix that was cut short.
pub fn recovery(page: &mut Page, repair: &Repair) {
    let environment = repair.environment.display();
    page.prose(
        ("", PLAIN),
        &format!("An earlier fix of {environment} was cut short. These changes take it back"),
        BOLD,
    );
    changes(page, repair);
    remarks(page, repair);
}

pub fn undone(page: &mut Page, repair: &Repair) {
    let environment = repair.environment.display();
    if repair.changes.is_empty() && repair.notes.is_empty() {
        return page.prose(
            ("", PLAIN),
            &format!("There is no fix to undo in {environment}."),
            PLAIN,
        );
    }
    let verb = if repair.applied { "is" } else { "would be" };
    page.prose(
        ("✓ ", GOOD),
        &format!("The last fix of {environment} {verb} taken back"),
        BOLD,
    );
    changes(page, repair);
    remarks(page, repair);
}
