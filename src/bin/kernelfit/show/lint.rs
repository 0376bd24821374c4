//! Lint's findings as text, each at its line.

use kernelfit::Severity;
use kernelfit::internal::{Lint, LintFinding};

use super::{BAD, BOLD, DIM, GOOD, PLAIN, Page, UNSURE, counted, gpu_names, plain};

/// How much of a long line is shown before the target.
const LEAD: usize = 50;

pub fn lint(page: &mut Page, lint: &Lint, is_fixed: bool) {
    for edit in lint.edits.iter().filter(|_| is_fixed) {
        page.line(&[("Fixed ", GOOD), (&edit.path.display().to_string(), PLAIN)]);
    }
    lint.findings
        .iter()
        .for_each(|located| finding(page, located));
    page.gap();
    let count = |test: fn(&LintFinding) -> bool| {
        lint.findings.iter().filter(|located| test(located)).count()
    };
    let errors = count(|located| located.finding.severity == Severity::Error);
    let unsettled = count(|located| located.finding.code == kernelfit::Code::NeedMoreInfo);
    let subjects = [
        Some(gpu_names(&lint.gpus)).filter(|names| !names.is_empty()),
        lint.cuda.map(|cuda| format!("CUDA {cuda}")),
    ];
    let subjects = super::joined(subjects.into_iter().flatten(), " with ");
    let read = format!(
        "{} of targets in {}",
        counted(lint.lists_read, "list"),
        counted(lint.files_read, "build file")
    );
    match errors {
        0 if lint.files_read == 0 => {
            return page.prose(
                ("? ", UNSURE),
                "No Makefile, script, Python or CMake file, or Dockerfile was read",
                BOLD,
            );
        }
        0 if unsettled + lint.files_unread > 0 => page.prose(
            ("? ", UNSURE),
            &format!(
                "Cannot tell for {subjects}: no target that was read fails, but see above ({read})"
            ),
            BOLD,
        ),
        0 => page.prose(
            ("✓ ", GOOD),
            &format!("No hard-coded target fails {subjects} ({read})"),
            BOLD,
        ),
        _ => page.prose(
            ("✗ ", BAD),
            &format!("{} for {subjects} ({read})", counted(errors, "problem")),
            BOLD,
        ),
    }
    if let fixable @ 1.. = count(|located| located.fixable) {
        page.prose(
            ("  ", PLAIN),
            &format!(
                "--diff shows the edits that mend {}, and --fix makes them.",
                if fixable == errors {
                    "all".into()
                } else {
                    fixable.to_string()
                }
            ),
            PLAIN,
        );
    }
    if lint.cuda.is_none() {
        page.prose(
            ("  ", PLAIN),
            "No nvcc was found. With --cuda X.Y, the targets that it rejects are shown too.",
            DIM,
        );
    }
}

/// What a patch does not mend.
pub fn left_alone(page: &mut Page, lint: &Lint) {
    for located in lint
        .findings
        .iter()
        .filter(|located| located.line > 0 && !located.fixable)
    {
        finding(page, located);
    }
}

fn finding(page: &mut Page, located: &LintFinding) {
    let Some(path) = located.path.as_ref().filter(|_| located.line > 0) else {
        return page.finding(&located.finding);
    };
    let (label, style) = if located.finding.severity == Severity::Error {
        ("error: ", BAD)
    } else {
        ("note: ", BOLD)
    };
    page.gap();
    page.line(&[(
        &format!("{}:{}:{}", path.display(), located.line, located.column),
        BOLD,
    )]);
    let before = located.column - 1;
    let indent = located.text.len() - located.text.trim_start_matches(' ').len();
    let skipped = before.saturating_sub(LEAD).max(indent.min(before));
    let piece = |from: usize, len: usize| {
        located
            .text
            .chars()
            .skip(from)
            .take(len)
            .collect::<String>()
    };
    let lead = format!(
        "{}{}",
        if skipped > indent { "…" } else { "" },
        piece(skipped, before - skipped)
    );
    page.line(&[
        ("  | ", DIM),
        (&lead, PLAIN),
        (&piece(before, located.width + LEAD), PLAIN),
    ]);
    page.line(&[
        ("  | ", DIM),
        (&" ".repeat(plain(&lead).chars().count()), PLAIN),
        (&"^".repeat(located.width), style),
    ]);
    let by_hand = if located.finding.severity == Severity::Error && !located.fixable {
        " No edit here is sure to mend that."
    } else {
        ""
    };
    let advice: String = located
        .finding
        .fixes
        .iter()
        .map(|fix| format!(" {}.", fix.summary))
        .collect();
    page.prose(
        (&format!("  {label}"), style),
        &format!("{}{by_hand}{advice}", located.finding.message),
        PLAIN,
    );
}

/// A patch keeps its tabs and line endings, and nothing else that a terminal would act on.
pub fn patch(diff: &str) -> String {
    let line = |line: &str| {
        let body = line
            .strip_suffix("\r\n")
            .or(line.strip_suffix('\n'))
            .unwrap_or(line);
        super::joined(body.split('\t').map(plain), "\t") + &line[body.len()..]
    };
    diff.split_inclusive('\n').map(line).collect()
}
