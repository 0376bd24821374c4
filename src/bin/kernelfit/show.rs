//! Text for people. All text passes through [`Page`], which keeps a file's bytes from acting on the terminal.

pub mod build;
pub mod check;
pub mod diff;
pub mod explain;
pub mod fix;
pub mod fleet;
pub mod gpus;
pub mod index;
pub mod inspect;
pub mod lint;
pub mod markdown;
pub mod modules;
pub mod resolve;
pub mod retarget;
pub mod setup;

use std::fmt::{Display, Write};

use anstyle::{AnsiColor, Style};
use kernelfit::internal::acts_on_a_terminal;
use kernelfit::{Finding, Fix, JudgedGpu, Severity, Verdict};

use crate::Failure;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const UNSURE: Style = AnsiColor::Yellow.on_default().bold();
const COMMAND: Style = AnsiColor::Cyan.on_default();
const MAX_WIDTH: usize = 100;

pub use kernelfit::internal::plain;

pub fn mark(verdict: Verdict) -> (&'static str, Style) {
    match verdict {
        _ if verdict.runs() => ("✓", GOOD),
        _ if verdict.is_no() => ("✗", BAD),
        _ => ("?", UNSURE),
    }
}

pub fn joined(items: impl IntoIterator<Item = impl Display>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Each kind of GPU once.
pub fn gpu_names(gpus: &[JudgedGpu]) -> String {
    let mut names: Vec<String> = Vec::new();
    gpus.iter()
        .for_each(|gpu| names.extend(Some(gpu.to_string()).filter(|name| !names.contains(name))));
    names.join(", ")
}

pub fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string_pretty(value).expect("reports are plain data") + "\n"
}

/// JSON lets some of the characters that [`plain`] spells out stand as they are.
pub fn inert_json(document: &str) -> String {
    document.chars().fold(String::new(), |mut inert, c| {
        if c != '\n' && acts_on_a_terminal(c) {
            let _ = write!(inert, "\\u{:04x}", u32::from(c));
        } else {
            inert.push(c)
        }
        inert
    })
}

pub struct Page {
    text: String,
    /// Prose is wrapped for a terminal only, so that a phrase can be searched for in a log.
    width: usize,
    /// The commands of the fixes so far. Each is printed once.
    commands: Vec<String>,
}

impl Page {
    pub fn new() -> Self {
        let on_terminal = std::io::IsTerminal::is_terminal(&std::io::stdout());
        Self {
            text: String::new(),
            commands: Vec::new(),
            width: if on_terminal {
                textwrap::termwidth().min(MAX_WIDTH)
            } else {
                usize::MAX
            },
        }
    }

    pub fn finish(self) -> String {
        self.text.trim_end().to_owned() + "\n"
    }

    pub fn json_or(
        &mut self,
        json: bool,
        value: &impl serde::Serialize,
        write_text: impl FnOnce(&mut Self),
    ) {
        match json {
            true => self.text = self::json(value),
            false => write_text(self),
        }
    }

    /// One unbroken line.
    pub fn line(&mut self, pieces: &[(&str, Style)]) {
        for (text, style) in pieces {
            let _ = write!(self.text, "{style}{}{style:#}", plain(text));
        }
        self.text.push('\n');
    }

    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Wrapped text that hangs under its `lead`.
    pub fn prose(&mut self, lead: (&str, Style), text: &str, style: Style) {
        let indent = " ".repeat(lead.0.chars().count());
        let wrapping = textwrap::Options::new(self.width.saturating_sub(indent.len()).max(20))
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        for (index, line) in textwrap::wrap(&plain(text), wrapping).iter().enumerate() {
            self.line(&[
                if index == 0 { lead } else { (&indent, PLAIN) },
                (line, style),
            ]);
        }
    }

    /// A command is never wrapped, so that it can be copied.
    pub fn command(&mut self, indent: &str, command: &str) {
        command
            .lines()
            .for_each(|line| self.line(&[(indent, PLAIN), (line, COMMAND)]));
    }

    pub fn fixes(&mut self, fixes: &[&Fix]) {
        if fixes.is_empty() {
            return;
        }
        let is_known = |fix: &&Fix| {
            fix.command
                .as_ref()
                .is_some_and(|own| self.commands.contains(own))
        };
        if fixes.iter().all(is_known) {
            self.gap();
            return self.prose(("  ", PLAIN), "The fix above covers this too.", PLAIN);
        }
        self.commands
            .extend(fixes.iter().filter_map(|fix| fix.command.clone()));
        self.gap();
        self.line(&[(if fixes.len() == 1 { "  Fix" } else { "  Fixes" }, BOLD)]);
        for (number, fix) in (1..).zip(fixes) {
            let ending = if fix.command.is_some() { ':' } else { '.' };
            self.prose(
                (&format!("  {number}. "), PLAIN),
                &format!("{}{ending}", fix.summary),
                PLAIN,
            );
            fix.command
                .iter()
                .for_each(|command| self.command("       ", command));
        }
    }

    /// The reasons under a headline, then all their fixes.
    pub fn causes<'a>(&mut self, findings: impl IntoIterator<Item = &'a Finding>) {
        let mut fixes: Vec<&Fix> = Vec::new();
        let mut symptoms = Vec::new();
        for finding in findings {
            self.gap();
            let symptom = finding
                .symptom
                .as_ref()
                .filter(|symptom| !symptoms.contains(symptom));
            symptoms.extend(symptom);
            self.prose(("  ", PLAIN), &finding.message, PLAIN);
            symptom.iter().for_each(|symptom| {
                self.prose(
                    ("  ", PLAIN),
                    &format!("You would see \"{symptom}\"."),
                    PLAIN,
                )
            });
            for fix in &finding.fixes {
                fixes.extend(Some(fix).filter(|fix| !fixes.contains(fix)));
            }
        }
        self.fixes(&fixes);
    }

    /// A finding that stands alone.
    pub fn finding(&mut self, finding: &Finding) {
        let lead = match finding.severity {
            Severity::Error => ("", PLAIN),
            Severity::Warning => ("warning: ", UNSURE),
            _ => ("note: ", BOLD),
        };
        let symptom = finding
            .symptom
            .as_ref()
            .map(|symptom| format!(" You may see \"{symptom}\"."))
            .unwrap_or_default();
        self.gap();
        self.prose(lead, &format!("{}{symptom}", finding.message), PLAIN);
        self.fixes(&finding.fixes.iter().collect::<Vec<_>>());
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }

    /// Columns under a heading row. Those in `numeric` are aligned to the right.
    pub fn table(&mut self, rows: &[Vec<String>], numeric: &[usize]) {
        let width = |column: usize| {
            rows.iter()
                .filter_map(|row| row.get(column))
                .map(|cell| plain(cell).chars().count())
                .max()
                .unwrap_or(0)
        };
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        for (index, row) in rows.iter().enumerate() {
            let cells = row
                .iter()
                .map(|cell| plain(cell))
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| {
                    let padding = " ".repeat(width - cell.chars().count());
                    if numeric.contains(&column) {
                        padding + &cell
                    } else {
                        cell + &padding
                    }
                });
            self.line(&[
                ("  ", PLAIN),
                (
                    joined(cells, "  ").trim_end(),
                    if index == 0 { DIM } else { PLAIN },
                ),
            ]);
        }
    }
}

pub fn error(error: &Failure) -> String {
    let mut page = Page::new();
    page.line(&[("error: ", BAD), (&error.message, PLAIN)]);
    error
        .hint
        .iter()
        .for_each(|hint| page.line(&[(" hint: ", BOLD), (hint, PLAIN)]));
    page.finish()
}

pub fn json_error(error: &Failure) -> String {
    format!(
        "{:#}\n",
        serde_json::json!({"schema": 1, "error": error.message, "hint": error.hint})
    )
}
