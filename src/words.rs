//! Small helpers for sentences and commands.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::ComputeCapability;
use crate::model::facts::renamed;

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

/// One word of a printed command. Whatever a file or package is called, it stays one inert word.
pub(crate) fn quote(word: &str) -> String {
    let inert = |c: char| c.is_ascii_alphanumeric() || "+-./:=@_,".contains(c);
    let word: String = word.chars().filter(|c| !c.is_control()).collect();
    match () {
        () if !word.is_empty() && word.chars().all(inert) => word,
        // Double quotes also work in cmd and PowerShell.
        () if word.chars().all(|c| inert(c) || " <>;[]()*~".contains(c)) => format!("\"{word}\""),
        () => format!("'{}'", word.replace('\'', r"'\''")),
    }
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
