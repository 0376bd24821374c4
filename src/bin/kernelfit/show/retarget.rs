//! A retargeting's plan and outcome, and a verification, as text.

use kernelfit::Severity;
use kernelfit::internal::{Change, Method, RetargetPlan, Retargeted, Verification};

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, counted, gpu_names, joined, mark};

fn duration(seconds: u64) -> String {
    match seconds {
        ..90 => format!("{seconds} s"),
        90..5400 => format!("{} min", seconds.div_ceil(60)),
        _ => format!("{} h", seconds.div_ceil(3600)),
    }
}

fn changes(page: &mut Page, changes: &[Change]) {
    for change in changes
        .iter()
        .filter(|change| change.method != Method::Slim)
    {
        let to = change
            .to
            .as_ref()
            .filter(|to| **to != change.from)
            .map(|to| format!(" as {to}"))
            .unwrap_or_default();
        let ptxas = change
            .ptxas
            .map(|cuda| format!(", with ptxas {cuda}"))
            .unwrap_or_default();
        page.prose(
            ("    ", PLAIN),
            &format!(
                "{} {}{to} in {}{ptxas}",
                change.method,
                change.from,
                counted(change.fatbins as usize, "fatbin")
            ),
            PLAIN,
        );
    }
    let dropped: Vec<_> = changes
        .iter()
        .filter(|change| change.method == Method::Slim)
        .map(|change| &change.from)
        .collect();
    if !dropped.is_empty() {
        page.prose(
            ("    ", PLAIN),
            &format!("drop {}", joined(dropped, ", ")),
            PLAIN,
        );
    }
}

pub fn plan(page: &mut Page, plan: &RetargetPlan, with_findings: bool) {
    let title = &plan.title;
    let gpus = gpu_names(&plan.gpus);
    if !plan.possible {
        page.prose(
            ("✗ ", BAD),
            &format!("{title} cannot be retargeted for {gpus}"),
            BOLD,
        );
        return page.causes(&plan.findings);
    }
    if plan.files.is_empty() {
        let (sign, style) = mark(plan.verdict);
        let state = if plan.verdict == kernelfit::Verdict::RunsJit {
            "runs by compiling PTX that cannot be assembled ahead of time, on"
        } else {
            "already has its code for"
        };
        page.prose(
            (&format!("{sign} "), style),
            &format!("Nothing to do: {title} {state} {gpus}"),
            BOLD,
        );
    } else {
        page.prose(
            ("", PLAIN),
            &format!(
                "Plan for {title} on {gpus}: about {}",
                duration(plan.seconds)
            ),
            BOLD,
        );
    }
    for file in &plan.files {
        page.gap();
        page.line(&[
            ("  ", PLAIN),
            (&file.path, PLAIN),
            (&format!("  {}", duration(file.seconds)), DIM),
        ]);
        changes(page, &file.changes);
    }
    if with_findings {
        plan.findings
            .iter()
            .for_each(|finding| page.finding(finding));
        unconfirmed(page, plan, "the result");
    }
}

fn unconfirmed(page: &mut Page, plan: &RetargetPlan, what: &str) {
    if !plan.files.is_empty() {
        page.gap();
        page.prose(
            ("", PLAIN),
            &format!(
                "No GPU has confirmed these methods yet. On the machine with the card, `kernelfit verify` \
                 tries {what}."
            ),
            DIM,
        );
    }
}

pub fn retargeted(page: &mut Page, plan: &RetargetPlan, done: &Retargeted) {
    let gpus = gpu_names(&plan.gpus);
    let Some(first) = done.outputs.first() else {
        page.prose(
            ("✗ ", BAD),
            &format!("{} cannot be retargeted for {gpus}", plan.title),
            BOLD,
        );
        return page.causes(&done.findings);
    };
    let (sign, style) = mark(plan.verdict);
    let outcome = if plan.verdict.runs() {
        "should run on"
    } else {
        "is written, but its dependencies keep it from running in full on"
    };
    page.prose(
        (&format!("{sign} "), style),
        &format!("{} {outcome} {gpus}", first.display()),
        BOLD,
    );
    let (errors, notes): (Vec<_>, Vec<_>) = plan
        .findings
        .iter()
        .chain(&done.findings)
        .partition(|finding| finding.severity == Severity::Error);
    page.causes(errors);
    page.gap();
    done.install
        .iter()
        .for_each(|command| page.command("    ", command));
    notes.into_iter().for_each(|finding| page.finding(finding));
    unconfirmed(page, plan, "it");
}

pub fn verification(page: &mut Page, verification: &Verification) {
    let gpus = gpu_names(&verification.gpus);
    match verification.loads {
        true => page.prose(
            ("✓ ", GOOD),
            &format!("The driver loaded all the code that {gpus} needs"),
            BOLD,
        ),
        false => page.prose(
            ("✗ ", BAD),
            &format!("The driver could not load code that {gpus} needs"),
            BOLD,
        ),
    }
    for file in &verification.files {
        let failed: u64 = file.failures.iter().map(|failure| failure.fatbins).sum();
        let on = if verification.gpus.len() > 1 {
            format!(" on {}", verification.gpus[file.gpu].name)
        } else {
            String::new()
        };
        page.gap();
        page.line(&[
            ("  ", PLAIN),
            (&file.path, BOLD),
            (
                &format!(
                    "{on}: {} of {} loaded",
                    file.loaded,
                    counted((file.loaded + failed + file.untested) as usize, "fatbin")
                ),
                PLAIN,
            ),
        ]);
        for failure in file
            .failures
            .iter()
            .filter(|failure| failure.needed || !failure.expected)
        {
            let surprise = if failure.expected {
                ""
            } else {
                ", against the rules"
            };
            page.prose(
                ("    ", PLAIN),
                &format!(
                    "{} with {} failed{surprise}: {}",
                    failure.fatbins,
                    joined(&failure.images, " "),
                    failure.error
                ),
                PLAIN,
            );
        }
        let spare: u64 = file
            .failures
            .iter()
            .filter(|failure| failure.expected && !failure.needed)
            .map(|failure| failure.fatbins)
            .sum();
        let rest = [
            (
                spare,
                "failed as expected, being for other GPUs or one feature",
            ),
            (file.untested, "can be loaded by the CUDA runtime only"),
            (
                file.loaded_against_rules,
                "loaded although the rules say otherwise",
            ),
        ];
        rest.iter()
            .filter(|(number, _)| *number > 0)
            .for_each(|(number, what)| {
                page.prose(("    ", PLAIN), &format!("{number} {what}"), PLAIN)
            });
    }
    page.gap();
    let ending = match verification.agrees {
        true => format!(
            "That agrees with the verdict, {}. No kernel was launched, so results are not tested.",
            verification.verdict
        ),
        false => format!(
            "The verdict was {}, and the driver disagrees with kernelfit's rules. Please report this, with \
             the output of --json.",
            verification.verdict
        ),
    };
    page.prose(
        ("", PLAIN),
        &ending,
        if verification.agrees { DIM } else { BOLD },
    );
}
