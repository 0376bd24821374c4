//! An explanation for a terminal.

use kernelfit::{Code, Explanation, Severity};

use super::{BAD, BOLD, DIM, PLAIN, Page, UNSURE};

pub fn text(page: &mut Page, explanation: &Explanation) {
    for (heading, diagnosis) in explanation.diagnoses() {
        page.gap();
        heading
            .iter()
            .for_each(|heading| page.line(&[(heading, BOLD)]));
        for finding in &diagnosis.findings {
            let is_sure = finding.severity == Severity::Error
                && !finding.likely
                && finding.code != Code::NeedMoreInfo;
            page.gap();
            page.prose(
                (
                    &format!("{}: ", finding.label()),
                    if is_sure { BAD } else { UNSURE },
                ),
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
                vec![
                    clue.line.to_string(),
                    clue.fact.clone(),
                    clue.quote.chars().take(48).collect(),
                ]
            }));
            page.gap();
            page.table(&rows, &[0]);
        }
    }
    page.gap();
    page.line(&[(Explanation::BASIS, DIM)]);
}
