//! A resolution as text: the pick and its command, what stops anything newer, and the other ways.

use kernelfit::{BuildVerdict, Channel, Resolution, Verdict};

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, UNSURE, joined};

pub fn resolution(page: &mut Page, resolution: &Resolution) {
    let gpus = super::gpu_names(&resolution.gpus);
    let python = resolution
        .python
        .map(|python| format!("Python {python}, "))
        .unwrap_or_default();
    let system = format!("{python}{}", resolution.platform);
    match &resolution.choice {
        Some(choice) => {
            let headline = format!("{choice} is the newest build for {gpus} with {system}");
            match choice.verdict {
                Verdict::Unknown => page.prose(
                    ("? ", UNSURE),
                    &format!("{headline}, and some of it was not read"),
                    BOLD,
                ),
                _ => page.prose(("✓ ", GOOD), &headline, BOLD),
            }
            page.gap();
            page.command("    ", &choice.command);
            page.gap();
            page.prose(("  ", PLAIN), &choice.conditions(), DIM);
        }
        None => page.prose(
            ("✗ ", BAD),
            &format!("No official build runs on {gpus} with {system}"),
            BOLD,
        ),
    }

    heading(
        page,
        if resolution.choice.is_some() {
            "What stops anything newer"
        } else {
            "What is in the way"
        },
        resolution.limits.len(),
    );
    for limit in &resolution.limits {
        page.prose(("  - ", PLAIN), &limit.message, PLAIN);
        // Without a pick, the next best thing deserves its command.
        limit
            .would_allow
            .iter()
            .filter(|_| resolution.choice.is_none())
            .for_each(|choice| page.command("      ", &choice.command));
    }
    heading(
        page,
        "From elsewhere",
        resolution.elsewhere.len()
            + resolution.by_retargeting.iter().len()
            + resolution.from_source.iter().len(),
    );
    for choice in &resolution.elsewhere {
        let other_python = resolution
            .python
            .is_some_and(|python| !choice.pythons.contains(&python));
        let pythons = if other_python {
            format!(", for Python {}", joined(&choice.pythons, ", "))
        } else {
            String::new()
        };
        page.prose(
            ("  - ", PLAIN),
            &format!(
                "{choice}, {}{pythons}. {}",
                choice.channel,
                choice.conditions()
            ),
            PLAIN,
        );
        page.command("      ", &choice.command);
    }
    if let Some(fix) = &resolution.by_retargeting {
        page.prose(("  - ", PLAIN), &format!("{}.", fix.summary), PLAIN);
        fix.command
            .iter()
            .for_each(|command| page.command("      ", command));
    }
    if let Some(build) = &resolution.from_source {
        page.prose(
            ("  - ", PLAIN),
            &format!("Build {build}. No later release is known to compile for it."),
            PLAIN,
        );
        page.command("      ", &build.command);
    }
    for note in &resolution.notes {
        page.gap();
        page.prose(("note: ", BOLD), note, PLAIN);
    }
    resolution
        .builds
        .iter()
        .for_each(|builds| table(page, builds));
    page.gap();
    let environment = resolution
        .environment
        .as_ref()
        .map(|root| format!("For the environment {}. ", root.display()))
        .unwrap_or_default();
    page.prose(
        ("", PLAIN),
        &format!("{environment}Nothing was run on a GPU."),
        DIM,
    );
}

fn heading(page: &mut Page, text: &str, entries: usize) {
    if entries > 0 {
        page.gap();
        page.line(&[("  ", PLAIN), (text, BOLD)]);
    }
}

/// One row for each release and kind of source, one cell for each of its variants.
fn table(page: &mut Page, builds: &[BuildVerdict]) {
    let source = |build: &BuildVerdict| match build.channel {
        Channel::Community => "third party",
        Channel::CondaForge => "conda-forge",
        Channel::CondaPytorch => "conda",
        _ => "wheel",
    };
    let name = builds.first().map_or("release", |build| &build.name);
    let mut rows = vec![[name, "source", "variants"].map(String::from).to_vec()];
    for release in builds.chunk_by(|a, b| a.version == b.version && source(a) == source(b)) {
        let is_default = |variant: &str| {
            release
                .iter()
                .any(|build| build.variant == variant && build.channel == Channel::Default)
        };
        let mut distinct: Vec<_> = release
            .iter()
            .filter(|build| build.channel == Channel::Default || !is_default(&build.variant))
            .collect();
        distinct.sort_by_key(|build| (build.variant.len(), &build.variant));
        let cells = distinct.iter().map(|build| {
            format!(
                "{:<16}",
                format!(
                    "{}{} {}",
                    build.variant,
                    if is_default(&build.variant) { "*" } else { "" },
                    build.verdict
                )
            )
        });
        let version = if release.iter().any(|build| build.installs) {
            release[0].version.clone()
        } else {
            format!("({})", release[0].version)
        };
        rows.push(vec![
            version,
            source(&release[0]).to_owned(),
            joined(cells, " "),
        ]);
    }
    page.gap();
    page.table(&rows, &[]);
    page.prose(
        ("  ", PLAIN),
        "* is what a plain pip install gets. A release in brackets does not come for this Python or glibc.",
        DIM,
    );
}
