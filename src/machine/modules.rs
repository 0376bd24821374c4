//! The cluster's module system. It prints what a shell would have to run, and that is read, never run.

use std::process::Command;

use super::script::{self, Variables};
use crate::error::{Context, Error, Result};
use crate::files;

/// Lmod and Environment Modules each name their program, and take the same words.
fn ask(words: &[&str]) -> Result<String> {
    let program = ["LMOD_CMD", "MODULES_CMD"]
        .into_iter()
        .find_map(files::variable);
    let program = program.ok_or_else(|| {
        Error::new("this shell has no module system: neither LMOD_CMD nor MODULES_CMD is set")
            .with_hint("run it in a login shell, where `module avail` works")
    })?;
    let mut command = Command::new(&program);
    command.arg("bash").args(words).env("LMOD_REDIRECT", "no");
    let output = super::command::run(&mut command).about(&program)?;
    // A load that fails ends its script with a command that fails.
    if !output.succeeded
        || output
            .text
            .lines()
            .any(|line| ["false", "test 0 = 1;"].contains(&line.trim()))
    {
        // Its first paragraph says what is wrong, and the rest is advice.
        let complaint = output.text.trim().split("\n\n").next().unwrap_or_default();
        return Err(Error::new(
            complaint.split_whitespace().collect::<Vec<_>>().join(" "),
        ));
    }
    Ok(output.text)
}

/// The names that `module avail PATTERN` lists.
pub(crate) fn available(pattern: &str) -> Result<Vec<String>> {
    let mut words = vec!["--terse", "avail", pattern.trim_start_matches('-')];
    words.retain(|word| !word.is_empty());
    let mut names = Vec::new();
    for line in ask(&words)?.lines() {
        // The other lines are folders, aliases and shell commands. A name may be followed by a mark such as (default).
        let name = line.split(['(', ' ']).next().unwrap_or_default();
        let is_another_kind =
            name.ends_with([':', '/']) || line.contains(['=', ';']) || line.contains("(@");
        if !name.is_empty() && !name.starts_with('-') && !is_another_kind {
            names.push(name.to_owned());
        }
    }
    names.sort();
    names.dedup();
    Ok(names)
}

pub(crate) fn loaded() -> Vec<String> {
    let all = files::variable("LOADEDMODULES").unwrap_or_default();
    all.split(':')
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

pub(crate) fn variables_now() -> Variables {
    let text = |word: std::ffi::OsString| word.to_string_lossy().into_owned();
    std::env::vars_os()
        .map(|(name, value)| (text(name), text(value)))
        .collect()
}

/// This shell's variables after `module WORDS`.
pub(crate) fn variables_after(words: &[&str]) -> Result<Variables> {
    let mut variables = variables_now();
    script::apply(&ask(words)?, &mut variables);
    Ok(variables)
}
