//! A build's plan and its outcome as text.

use kernelfit::internal::{BuildPlan, Built, minutes_in_words};

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, gpu_names, joined};

pub fn plan(page: &mut Page, plan: &BuildPlan) {
    let gpus = gpu_names(&plan.gpus);
    page.gap();
    let Some(setup) = &plan.setup else {
        page.prose(
            ("✗ ", BAD),
            &format!("{} cannot be built for {gpus}", plan.project),
            BOLD,
        );
        return page.causes(&plan.findings);
    };
    page.prose(
        ("", PLAIN),
        &format!("Plan for {} on {gpus}", plan.project),
        BOLD,
    );
    page.gap();
    let mut titles: Vec<_> = setup.steps.iter().map(|step| &step.title).collect();
    titles.dedup();
    let jobs = setup.jobs.map_or(
        "as the machine's cores and memory allow".to_owned(),
        |jobs| jobs.to_string(),
    );
    let tools = setup.tools.iter().map(|tool| {
        (
            tool.name.as_str(),
            joined(
                [&tool.version, &tool.origin]
                    .into_iter()
                    .filter(|text| !text.is_empty()),
                ", ",
            ),
        )
    });
    let rows = [
        ("Recipe", setup.recipe.clone()),
        (
            "Targets",
            format!(
                "{}, labelled +{}",
                joined(&setup.capabilities, ", "),
                setup.label
            ),
        ),
    ]
    .into_iter()
    .chain(tools)
    .chain((!setup.left_out.is_empty()).then(|| ("Left out", joined(&setup.left_out, "; "))))
    .chain(setup.minutes.map(|minutes| {
        (
            "Time",
            format!("roughly {} of compiling", minutes_in_words(minutes)),
        )
    }))
    .chain([
        ("Jobs", jobs),
        (
            "Disk",
            format!("about {} GB, in {}", setup.disk_gb, setup.folder),
        ),
        ("Steps", joined(titles, "; ")),
    ]);
    rows.for_each(|(name, value)| page.prose((&format!("  {name:<9}"), DIM), &value, PLAIN));
    plan.findings
        .iter()
        .for_each(|finding| page.finding(finding));
}

pub fn fallback(page: &mut Page, failed: &Built, next: &BuildPlan) {
    for line in failed.errors.iter().take(2) {
        page.line(&[("  | ", DIM), (line, PLAIN)]);
    }
    if let Some(compiler) = next.setup.as_ref().and_then(|setup| setup.tools.get(1)) {
        let text = format!(
            "That compiler failed the preflight. Trying {} {}, {}.",
            compiler.name, compiler.version, compiler.origin
        );
        page.prose(("", PLAIN), &text, BOLD);
    }
}

pub fn built(page: &mut Page, plan: &BuildPlan, built: &Built) {
    page.gap();
    match (&built.failed, &built.wheel) {
        (Some(step), _) => {
            page.prose(
                ("✗ ", BAD),
                &format!("The build of {} failed. {step}", plan.project),
                BOLD,
            );
            page.gap();
            built
                .errors
                .iter()
                .for_each(|line| page.line(&[("  | ", DIM), (line, PLAIN)]));
            page.causes(&built.findings);
            page.gap();
            built.log.iter().for_each(|log| {
                page.line(&[(
                    &format!("The whole log is {}. Another run resumes.", log.display()),
                    DIM,
                )])
            });
        }
        (None, Some(wheel)) => {
            page.prose(
                ("✓ ", GOOD),
                &format!("{} runs on {}", wheel.display(), gpu_names(&plan.gpus)),
                BOLD,
            );
            page.gap();
            for companion in &built.companions {
                page.prose(
                    ("  ", PLAIN),
                    &format!("{} was built to go with it.", companion.display()),
                    PLAIN,
                );
            }
            if !built.imported.is_empty() {
                let modules = joined(&built.imported, ", ");
                let text = format!(
                    "`import {modules}` works in a fresh environment, and loads nothing from the cache."
                );
                page.prose(("  ", PLAIN), &text, PLAIN);
            }
            page.gap();
            built
                .install
                .iter()
                .for_each(|command| page.command("    ", command));
            built
                .findings
                .iter()
                .for_each(|finding| page.finding(finding));
            page.gap();
            page.prose(
                ("", PLAIN),
                "Judged from the binaries. Nothing was run on a GPU.",
                DIM,
            );
        }
        (None, None) => {
            let folder = plan.setup.as_ref().map_or("", |setup| &setup.folder);
            page.prose(
                ("✓ ", GOOD),
                &format!("{} is stopped as asked, in {folder}", plan.project),
                BOLD,
            );
        }
    }
}
