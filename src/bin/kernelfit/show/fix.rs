//! A repair as text: its plan, and its result.

use std::collections::BTreeSet;

use kernelfit::internal::Repair;

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, gpu_names, joined};

fn runs(repair: &Repair) -> bool {
    repair.verdict.is_some_and(|verdict| verdict.runs())
}

fn changes(page: &mut Page, repair: &Repair) {
    let mut rows = vec![["package", "from", "to", "why"].map(String::from).to_vec()];
    for change in &repair.changes {
        let [from, to] =
            [&change.from, &change.to].map(|version| version.clone().unwrap_or("-".to_owned()));
        rows.push(vec![change.name.clone(), from, to, change.reason.clone()]);
    }
    page.gap();
    page.table(&rows, &[]);
    page.gap();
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

fn remarks(page: &mut Page, repair: &Repair) {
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
    let (environment, gpus) = (repair.environment.display(), gpu_names(&repair.gpus));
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
        .filter_map(|change| change.bytes)
        .sum();
    if !repair.is_on_paper {
        let megabytes = bytes.div_ceil(1_000_000);
        let words = format!("The download is {megabytes} MB. Everything else stays as it is.");
        page.prose(("  ", PLAIN), &words, PLAIN);
    }
    remarks(page, repair);
    page.prose(("", PLAIN), last_words, DIM);
}

pub fn result(page: &mut Page, repair: &Repair) {
    let (environment, gpus) = (repair.environment.display(), gpu_names(&repair.gpus));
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
