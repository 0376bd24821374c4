//! An explanation as a reply to post.

use super::{Diagnosis, Explanation};
use crate::report::markdown::{escaped, finding};

impl Explanation {
    /// What every answer rests on.
    #[doc(hidden)]
    pub const BASIS: &str = "Read from the text alone. Nothing was run on a GPU.";

    /// Each diagnosis, with a heading where there are several.
    #[doc(hidden)]
    pub fn diagnoses(&self) -> Vec<(Option<String>, &Diagnosis)> {
        let mut all = Vec::new();
        for (number, diagnosis) in (1..).zip([&self.first].into_iter().chain(&self.others)) {
            let gpus: Vec<_> = diagnosis.gpus.iter().map(ToString::to_string).collect();
            all.push((
                (!self.others.is_empty()).then(|| format!("Machine {number}: {}", gpus.join(", "))),
                diagnosis,
            ));
        }
        all
    }

    #[doc(hidden)]
    pub fn to_markdown(&self) -> String {
        let mut text = String::new();
        for (heading, diagnosis) in self.diagnoses() {
            text.extend(heading.map(|heading| format!("### {}\n\n", escaped(&heading))));
            text.extend(diagnosis.findings.iter().map(|own| finding("", own)));
            for clue in &diagnosis.facts {
                text += &format!("- Line {}: {}", clue.line, escaped(&clue.fact));
                // A link holds no quotes.
                if !clue.quote.is_empty() {
                    text += &format!(" (\"{}\")", escaped(&clue.quote));
                }
                text.push('\n');
            }
            text.push('\n');
        }
        text + "*" + Self::BASIS + "*\n"
    }
}
