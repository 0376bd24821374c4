//! An explanation for a terminal, and as a reply to post.

use std::fmt::Write;

use kernelfit::{Code, Diagnosis, Explanation, Severity};

use super::{BAD, BOLD, DIM, PLAIN, Page, UNSURE, joined, plain};

const BASIS: &str = "Read from the text alone. Nothing was run on a GPU.";

fn diagnoses(explanation: &Explanation) -> impl Iterator<Item = (Option<String>, &Diagnosis)> {
    let all = [&explanation.first].into_iter().chain(&explanation.others);
    (1..).zip(all).map(|(number, diagnosis)| {
        (
            (!explanation.others.is_empty())
                .then(|| format!("Machine {number}: {}", joined(&diagnosis.gpus, ", "))),
            diagnosis,
        )
    })
}

pub fn text(page: &mut Page, explanation: &Explanation) {
    for (heading, diagnosis) in diagnoses(explanation) {
        page.gap();
        heading.iter().for_each(|heading| page.line(&[(heading, BOLD)]));
        for finding in &diagnosis.findings {
            let is_sure =
                finding.severity == Severity::Error && !finding.likely && finding.code != Code::NeedMoreInfo;
            page.gap();
            page.prose(
                (&format!("{}: ", finding.label()), if is_sure { BAD } else { UNSURE }),
                &finding.message,
                PLAIN,
            );
            if finding.severity == Severity::Error && finding.code != Code::NeedMoreInfo {
                page.line(&[(&format!("  Culprit: {}", finding.culprit), PLAIN)]);
            }
            page.fixes(&finding.fixes.iter().collect::<Vec<_>>());
        }
        if !diagnosis.facts.is_empty() {
            let mut rows = vec![["line", "fact", "from"].map(String::from).to_vec()];
            rows.extend(diagnosis.facts.iter().map(|clue| {
                vec![clue.line.to_string(), clue.fact.clone(), clue.quote.chars().take(48).collect()]
            }));
            page.gap();
            page.table(&rows, &[0]);
        }
    }
    page.gap();
    page.line(&[(BASIS, DIM)]);
}

fn escaped(text: &str) -> String {
    plain(text)
        .chars()
        .flat_map(|c| "\\`*_[]<>#|&~@".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

pub fn markdown(explanation: &Explanation) -> String {
    let mut text = String::new();
    for (heading, diagnosis) in diagnoses(explanation) {
        text.extend(heading.map(|heading| format!("### {}\n\n", escaped(&heading))));
        for finding in &diagnosis.findings {
            let _ = writeln!(text, "**{}:** {}\n", finding.label(), escaped(&finding.message));
            for (number, fix) in (1..).zip(&finding.fixes) {
                let _ = writeln!(
                    text,
                    "{number}. {}{}\n",
                    escaped(&fix.summary),
                    if fix.command.is_some() { ':' } else { '.' }
                );
                // An indented block, unlike a fence, cannot be closed by what it holds.
                text.extend(fix.command.iter().map(|command| format!("       {}\n\n", plain(command))));
            }
        }
        text.extend(diagnosis.facts.iter().map(|clue| {
            format!("- Line {}: {} (\"{}\")\n", clue.line, escaped(&clue.fact), escaped(&clue.quote))
        }));
        text.push('\n');
    }
    text + "*" + BASIS + "*\n"
}
