//! Small helpers for sentences and commands.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::model::facts::{TOOLKITS, Toolkit, newest_toolkit, renamed};
use crate::{ComputeCapability, DriverVersion};

/// "a, b and c".
pub(crate) fn list(items: impl IntoIterator<Item = impl Display>, conjunction: &str) -> String {
    let mut items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.dedup();
    match items.split_last() {
        Some((last, rest)) if !rest.is_empty() => format!("{} {conjunction} {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

/// The flags that name these GPUs in a printed command, each after a space.
pub(crate) fn gpu_flags(capabilities: impl IntoIterator<Item = ComputeCapability>) -> String {
    let distinct: BTreeSet<_> = capabilities.into_iter().map(renamed).collect();
    distinct.iter().map(|cc| format!(" --gpu {cc}")).collect()
}

/// The flag for the oldest of these drivers, after a space.
pub(crate) fn driver_flag<'a>(drivers: impl IntoIterator<Item = &'a DriverVersion>) -> String {
    drivers.into_iter().min().map(|driver| format!(" --driver {driver}")).unwrap_or_default()
}

/// "CUDA 11.1 to 11.8": the toolkits that know all of `targets`.
pub(crate) fn toolkit_range(targets: &[ComputeCapability]) -> Option<String> {
    range_in_words(crate::rules::toolkit::knowing(targets))
}

/// "CUDA 10.2 or older", for toolkits in ascending order.
pub(crate) fn range_in_words<'a>(toolkits: impl IntoIterator<Item = &'a Toolkit>) -> Option<String> {
    let mut versions = toolkits.into_iter().map(|toolkit| toolkit.version);
    let first = versions.next()?;
    let last = versions.last().unwrap_or(first);
    Some(match (first == TOOLKITS[0].version, last == newest_toolkit().version) {
        _ if first == last => format!("CUDA {first}"),
        (true, _) => format!("CUDA {last} or older"),
        (_, true) => format!("CUDA {first} or newer"),
        _ => format!("CUDA {first} to {last}"),
    })
}

pub(crate) fn title(name: &str, version: Option<&impl Display>) -> String {
    version.map_or_else(|| name.to_owned(), |version| format!("{name} {version}"))
}

/// Control characters, and those that reorder text.
pub fn acts_on_a_terminal(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One word of a printed command. Whatever a file or package is called, it stays one inert word.
pub(crate) fn quote(word: &str) -> String {
    let inert = |c: char| c.is_ascii_alphanumeric() || "+-./:=@_,".contains(c);
    let word: String = word.chars().filter(|&c| !acts_on_a_terminal(c)).collect();
    match () {
        () if !word.is_empty() && word.chars().all(inert) => word,
        // Double quotes also work in cmd and PowerShell.
        () if word.chars().all(|c| inert(c) || " <>;[]()*~".contains(c)) => format!("\"{word}\""),
        () => format!("'{}'", word.replace('\'', r"'\''")),
    }
}

/// A package's name with any bounds. No real one starts with a dash, which would make it an option.
pub(crate) fn quote_package(requirement: &str) -> String {
    quote(requirement.trim_start_matches(|c| c == '-' || acts_on_a_terminal(c)))
}

/// A path that starts with a dash would be an option.
pub(crate) fn quote_path(path: &str) -> String {
    quote(&if path.starts_with(|c| c == '-' || acts_on_a_terminal(c)) {
        format!("./{path}")
    } else {
        path.to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_shell_reads_a_quoted_word_as_that_word(word in "[ -~]{0,12}") {
            prop_assert_eq!(shlex::split(&quote(&word)), Some(vec![word.clone()]));
            prop_assert!(!word.contains(['$', '`', '!']) || quote(&word).starts_with('\''));
        }
    }
}
