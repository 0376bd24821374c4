//! An explanation for a terminal, and as a reply to post.

use kernelfit::{Code, Diagnosis, Explanation, Severity};

use super::markdown::escaped;
use super::{BAD, BOLD, DIM, PLAIN, Page, UNSURE, joined};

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

pub fn markdown(explanation: &Explanation) -> String {
    let mut text = String::new();
    for (heading, diagnosis) in diagnoses(explanation) {
        text.extend(heading.map(|heading| format!("### {}\n\n", escaped(&heading))));
        text.extend(diagnosis.findings.iter().map(|finding| super::markdown::finding("", finding)));
        text.extend(diagnosis.facts.iter().map(|clue| {
            format!("- Line {}: {} (\"{}\")\n", clue.line, escaped(&clue.fact), escaped(&clue.quote))
        }));
        text.push('\n');
    }
    text + "*" + BASIS + "*\n"
}
