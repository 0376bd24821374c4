//! The syntax of sh, cmd and PowerShell. Whatever a file or package is called, it stays one inert word.

use crate::model::installation::Shell;
use crate::words::acts_on_a_terminal;

fn is_inert(c: char) -> bool {
    c.is_ascii_alphanumeric() || "+-./:=@_,".contains(c)
}

/// Whether double quotes make it plain text in all three shells.
fn is_tame(c: char) -> bool {
    is_inert(c) || " <>;[]()*~".contains(c)
}

/// One word for sh.
pub(crate) fn quote(word: &str) -> String {
    Shell::Sh.quote(word)
}

impl Shell {
    pub(super) fn quote(self, word: &str) -> String {
        let word = word.replace(acts_on_a_terminal, "");
        let is_bare = match self {
            Self::Sh => word.chars().all(is_inert),
            Self::Cmd => word.chars().all(|c| is_inert(c) || c == '\\'),
            // A comma makes an array, and a leading @ spreads one.
            Self::PowerShell => word
                .chars()
                .all(|c| is_inert(c) && !",@".contains(c) || c == '\\'),
        };
        if is_bare && !word.is_empty() {
            word
        } else {
            self.string(&word)
        }
    }

    fn string(self, text: &str) -> String {
        let text = text.replace(acts_on_a_terminal, "");
        if text.chars().all(is_tame) {
            return format!("\"{text}\"");
        }
        match self {
            Self::Sh => format!("'{}'", text.replace('\'', r"'\''")),
            // cmd expands %NAME% even within quotes, and no name on Windows holds a quotation mark.
            Self::Cmd => {
                let escaped = text.replace('"', "").replace('%', "\"^%\"");
                // A program reads a backslash before a quotation mark as an escape.
                let slashes = escaped.len() - escaped.trim_end_matches('\\').len();
                format!("\"{escaped}{}\"", "\\".repeat(slashes))
            }
            Self::PowerShell => {
                let mut quoted = String::from("'");
                for c in text.chars() {
                    // It takes the typographic marks for the plain one.
                    if "'‘’‚‛".contains(c) {
                        quoted.push(c);
                    }
                    quoted.push(c);
                }
                quoted + "'"
            }
        }
    }

    pub(super) fn program(self, words: &[String]) -> String {
        let line = words
            .iter()
            .map(|word| self.quote(word))
            .collect::<Vec<_>>()
            .join(" ");
        // Without the call operator, PowerShell only prints a quoted name.
        if self == Self::PowerShell && line.starts_with(['"', '\'']) {
            format!("& {line}")
        } else {
            line
        }
    }

    /// The line that sets one variable, with its value always in quotes.
    pub fn assignment(self, name: &str, value: &str) -> String {
        match self {
            Self::Sh => format!("export {name}={}", self.string(value)),
            Self::Cmd => format!("set {}", self.string(&format!("{name}={value}"))),
            Self::PowerShell => format!("$env:{name} = {}", self.string(value)),
        }
    }

    pub(super) fn set(self, values: &[(String, String)], paths: &[(String, String)]) -> String {
        let mut parts = Vec::new();
        for (name, value) in values {
            parts.push(match self {
                Self::Sh => format!("{name}={}", self.quote(value)),
                _ => self.assignment(name, value),
            });
        }
        for (name, folder) in paths {
            parts.push(match self {
                Self::Sh => format!("{name}={}:\"${name}\"", self.quote(folder)),
                Self::Cmd => format!("set \"{name}={};%{name}%\"", folder.replace(['"', '%'], "")),
                Self::PowerShell => {
                    format!(
                        "$env:{name} = {} + $env:{name}",
                        self.string(&format!("{folder};"))
                    )
                }
            });
        }
        match self {
            Self::Sh => format!("export {}", parts.join(" ")),
            Self::Cmd => parts.join(" && "),
            Self::PowerShell => parts.join("; "),
        }
    }

    pub(super) fn unset(self, names: &[String]) -> String {
        let each = |spell: fn(&String) -> String| names.iter().map(spell).collect::<Vec<_>>();
        match self {
            Self::Sh => format!("unset {}", names.join(" ")),
            // Clearing what is not set counts as a failure there.
            Self::Cmd => each(|name| format!("set \"{name}=\"")).join(" & "),
            Self::PowerShell => each(|name| format!("$env:{name} = $null")).join("; "),
        }
    }

    pub(super) fn then(self, first: &str, second: &str) -> String {
        match self {
            Self::Sh | Self::Cmd => format!("{first} && {second}"),
            // `&&` came with PowerShell 7, and Windows ships 5.1.
            Self::PowerShell => format!("{first}; if ($?) {{ {second} }}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn sh_reads_a_quoted_word_as_that_word(word in "[ -~]{0,12}") {
            prop_assert_eq!(shlex::split(&quote(&word)), Some(vec![word.clone()]));
            prop_assert!(!word.contains(['$', '`', '!']) || quote(&word).starts_with('\''));
        }

        #[test]
        fn cmd_sees_no_operator_or_variable_outside_quotes(word in "[ -~]{0,12}") {
            let quoted = Shell::Cmd.quote(&word);
            for (place, piece) in quoted.split('"').enumerate() {
                let is_inside = place % 2 == 1;
                let is_bare = piece.chars().all(|c| is_inert(c) || c == '\\');
                let is_safe = if is_inside { !piece.contains('%') } else { piece == "^%" || is_bare };
                prop_assert!(is_safe, "{}", quoted);
            }
        }

        #[test]
        fn powershell_expands_nothing(word in "[ -~’]{0,12}") {
            let quoted = Shell::PowerShell.quote(&word);
            match quoted.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')) {
                Some(inside) => prop_assert_eq!(inside.replace("''", "'").replace("’’", "’"), word),
                None => prop_assert!(!word.contains(['$', '`', '"', '\'', '’', '&', '|', '{']), "{}", quoted),
            }
        }
    }
}
