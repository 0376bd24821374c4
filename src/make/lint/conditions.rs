//! Follows a file's `if` and `case` statements, to tell which lists may be meant for another toolkit or GPU.

use super::text::Language;

pattern!(
    NAMES_A_GPU,
    r"fermi|kepler|maxwell|pascal|volta|turing|ampere",
    r"|\bada\b|lovelace|hopper|blackwell|jetson|tegra|orin\b|xavier",
    r"|\bsm_?\d\d|\b(?:[kpvahbl]\d{2,3}|t4|[gr]tx\w*)\b"
);
// A comparison with a word or number that is written out, as in `STREQUAL "old"` or `"80" in archs`.
pattern!(
    COMPARES,
    r#"(?:==?|-eq|equal|matches|\bin)[\s\[("']+([a-z0-9][\w.]*)["']"#,
    r#"|(?:==?|-eq|equal|matches)\s+([a-z0-9][\w.]*)\s*[\]):]"#,
    r#"|^ifeq.*,\s*(\w[\w.]*)\s*\)$|["'](\d[\w.]*)["']\s+in"#
);
/// Values that switch CUDA or a system on, and so do not choose among GPUs.
const SWITCHES: &str = "0 1 on off true false yes no y n linux windows win32 nt posix darwin x86_64 amd64 \
                        cuda nvidia gpu nvcc release debug";

struct Condition {
    indent: usize,
    /// This also holds for the later branches, which are for the other versions.
    is_about_version: bool,
    /// Whether the present branch is picked by a name. The `else` after such branches is the default.
    is_choice: bool,
}

/// The conditions that are open, outermost first.
#[derive(Default)]
pub(super) struct Conditions(Vec<Condition>);

fn is_choice(code: &str) -> bool {
    for found in COMPARES.captures_iter(code.as_bytes()) {
        let value = found
            .iter()
            .skip(1)
            .flatten()
            .next()
            .map_or("", |value| &code[value.range()]);
        if !SWITCHES.split_whitespace().any(|switch| switch == value) {
            return true;
        }
    }
    NAMES_A_GPU.is_match(code.as_bytes())
}

impl Conditions {
    /// Takes the next statement, and returns whether it is guarded.
    pub fn enter(&mut self, language: Language, statement: &str) -> bool {
        let code = statement.trim().to_ascii_lowercase();
        let word = code
            .split(|c: char| !c.is_ascii_alphabetic())
            .next()
            .unwrap_or_default();
        let indent = statement.len() - statement.trim_start().len();
        let goes_on = ["elif", "else", "elseif"].contains(&word);
        while language == Language::Python
            && !code.is_empty()
            && self
                .0
                .last()
                .is_some_and(|outer| outer.indent > indent || outer.indent == indent && !goes_on)
        {
            self.0.pop();
        }
        if ["fi", "endif", "esac"].contains(&word) && language != Language::Python {
            self.0.pop();
        }
        if !goes_on && !["if", "ifeq", "ifneq", "ifdef", "ifndef", "case"].contains(&word) {
            return self.is_guarded();
        }
        let condition = Condition {
            indent,
            is_about_version: ["version", "_ver", "major", "minor", "nvcc"]
                .iter()
                .any(|sign| code.contains(sign)),
            is_choice: word == "case" || is_choice(code.trim_start_matches("else ")),
        };
        if word == "if" && (code.ends_with(" fi") || language == Language::Batch) {
            return condition.is_about_version || condition.is_choice || self.is_guarded();
        }
        if !goes_on {
            self.0.push(condition);
        } else if let Some(open) = self.0.last_mut() {
            open.is_about_version |= condition.is_about_version;
            open.is_choice = condition.is_choice;
        }
        self.is_guarded()
    }

    pub fn are_open(&self) -> bool {
        !self.0.is_empty()
    }

    fn is_guarded(&self) -> bool {
        self.0
            .iter()
            .any(|condition| condition.is_about_version || condition.is_choice)
    }
}
