//! A project's setup as text: its plan, and its result.

use kernelfit::internal::{ProjectSetup, Remark, minutes_in_words};

use super::fix::remarks;
use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, counted, gpu_names, joined};

/// A table with more rows than this shows the rest under -v.
const MAX_ROWS: usize = 30;

fn section(page: &mut Page, title: &str, remarks: &[Remark]) {
    if remarks.is_empty() {
        return;
    }
    page.gap();
    page.prose(("  ", PLAIN), title, BOLD);
    // Lines that differ in their name alone are one line.
    for group in remarks.chunk_by(|a, b| a.text == b.text && file_of(a) == file_of(b)) {
        let names = joined(group.iter().map(|own| &own.name), ", ");
        let place = if group.iter().all(|own| own.place == group[0].place) {
            &group[0].place
        } else {
            file_of(&group[0])
        };
        let place = if place.is_empty() {
            String::new()
        } else {
            format!(" ({place})")
        };
        page.prose(
            ("    ", PLAIN),
            &format!("{names}: {}{place}", group[0].text),
            PLAIN,
        );
    }
    page.gap();
}

fn file_of(remark: &Remark) -> &str {
    remark
        .place
        .rsplit_once(':')
        .map_or(&remark.place, |(file, _)| file)
}

fn bridges(page: &mut Page, setup: &ProjectSetup) {
    if setup.bridges.is_empty() {
        return;
    }
    page.gap();
    page.prose(
        ("  ", PLAIN),
        "Names that the newer releases lack, which the environment puts back",
        BOLD,
    );
    for bridge in &setup.bridges {
        page.prose(
            ("    ", PLAIN),
            &format!("{} ({})", bridge.name, bridge.place),
            PLAIN,
        );
    }
    page.gap();
}

fn differences(page: &mut Page, setup: &ProjectSetup) {
    section(
        page,
        "Not what its authors used, so results may differ",
        &setup.differences,
    );
}

fn packages(page: &mut Page, setup: &ProjectSetup, verbose: bool) {
    let mut changes: Vec<_> = setup
        .repair
        .changes
        .iter()
        .filter(|own| own.to.as_deref() != Some("source"))
        .collect();
    let count = changes.len();
    if !verbose {
        changes.retain(|change| setup.asked_for.contains(&change.name));
        changes.truncate(MAX_ROWS);
    }
    let mut rows = vec![
        ["package", "version", "asked for by"]
            .map(String::from)
            .to_vec(),
    ];
    for change in &changes {
        rows.push(vec![
            change.name.clone(),
            change.to.clone().unwrap_or_default(),
            change.reason.clone(),
        ]);
    }
    page.gap();
    page.table(&rows, &[]);
    if count > changes.len() {
        let words = format!(
            "There {} more, which -v lists.",
            match count - changes.len() {
                1 => "is 1".to_owned(),
                more => format!("are {more}"),
            }
        );
        page.prose(("  ", PLAIN), &words, DIM);
    }
}

pub fn plan(page: &mut Page, setup: &ProjectSetup, verbose: bool, last_words: &str) {
    let repair = &setup.repair;
    let headline = format!(
        "This sets up {} for {}",
        repair.environment.display(),
        gpu_names(&repair.gpus)
    );
    page.prose(("", PLAIN), &headline, BOLD);
    page.gap();
    let date = format!(
        "What is not pinned is as it was on {}, {}.",
        setup.date, setup.date_reason
    );
    page.prose(("  ", PLAIN), &date, PLAIN);
    let python = format!(
        "Python is {}, {}.",
        joined(setup.python, ""),
        setup.python_reason
    );
    page.prose(("  ", PLAIN), &python, PLAIN);
    packages(page, setup, verbose);
    section(
        page,
        "Built from source, which runs each one's setup.py or build backend",
        &setup.builds,
    );
    differences(page, setup);
    bridges(page, setup);
    section(page, "Left out", &setup.left_out);
    remarks(page, repair);
    let bytes: u64 = repair
        .changes
        .iter()
        .filter_map(|change| change.bytes)
        .sum();
    let mut cost = format!(
        "The download is {} MB, less what the installer has cached.",
        bytes.div_ceil(1_000_000)
    );
    if setup.minutes > 0 {
        cost += &format!(
            " Compiling takes up to {}.",
            minutes_in_words(setup.minutes)
        );
    }
    cost += " The project's modules are then imported. None of its files is changed.";
    page.prose(("  ", PLAIN), &cost, PLAIN);
    page.gap();
    page.prose(("", PLAIN), last_words, DIM);
}

pub fn result(page: &mut Page, setup: &ProjectSetup) {
    let repair = &setup.repair;
    let environment = repair.environment.display();
    let gpus = gpu_names(&repair.gpus);
    if !repair.applied {
        page.prose(
            ("✗ ", BAD),
            &format!("kernelfit cannot set this project up for {gpus}"),
            BOLD,
        );
        remarks(page, repair);
        return page.prose(("", PLAIN), "Nothing was created.", DIM);
    }
    if setup.is_sound() {
        page.prose(
            ("✓ ", GOOD),
            &format!("{environment} is set up for {gpus}"),
            BOLD,
        );
    } else {
        page.prose(
            ("✗ ", BAD),
            &format!("{environment} is made, and the project needs more to run on {gpus}"),
            BOLD,
        );
    }
    page.gap();
    let proof = format!(
        "{} imported. Nothing was run on a GPU. Its pylock.toml lists what is installed.",
        counted(setup.imported.len(), "module")
    );
    page.prose(("  ", PLAIN), &proof, PLAIN);
    differences(page, setup);
    bridges(page, setup);
    remarks(page, repair);
    if let Some(next) = setup.next.as_ref().filter(|_| setup.is_sound()) {
        page.prose(
            ("", PLAIN),
            "Next, in the project's folder, with the arguments that its README gives:",
            PLAIN,
        );
        page.command("  ", next);
    }
}
