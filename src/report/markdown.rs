//! Markdown, for a pull request or a forum. Whatever a name holds, it stays text.

use crate::Finding;
use crate::words::plain;

/// Text that no Markdown reader takes for markup.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for c in plain(text).chars() {
        if "\\`*_[]<>#|&~@$".contains(c) {
            shown.push('\\');
        }
        shown.push(c);
    }
    shown
}

/// An indented block, unlike a fence, cannot be closed by what it holds.
fn code(indent: usize, text: &str) -> String {
    text.lines()
        .map(|line| format!("{}    {}\n", " ".repeat(indent), plain(line)))
        .collect::<String>()
        + "\n"
}

/// `subject` says which package and GPU it is about, or is empty.
pub fn finding(subject: &str, finding: &Finding) -> String {
    let mut text = format!(
        "**{}{}:** {}\n\n",
        finding.label(),
        escaped(subject),
        escaped(&finding.message)
    );
    for (number, fix) in (1..).zip(&finding.fixes) {
        text += &format!("{number}. {}", escaped(&fix.summary));
        text += &fix.command.as_ref().map_or(".\n\n".to_owned(), |command| {
            format!(":\n\n{}", code(3, command))
        });
    }
    text
}
