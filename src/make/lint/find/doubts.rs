//! Marks the lists whose meaning the file does not show. `lint` reports those, and leaves them alone.

use std::collections::HashSet;

use super::{IS_TALK, Setting, Spelling};
use crate::make::lint::text::{Language, Statement, Text};

pattern!(
    RUNTIME_COMPILER,
    r"(?i)nvrtc|RawKernel|RawModule|SourceModule|jitify|\bcupy\b|\bnumba\b|cuda\.core"
);
pattern!(
    OTHER_TOOL,
    r"(?i)(?:^|[^X])(?:ptxas|nvlink|nvprune|fatbinary|cuobjdump|nvdisasm|nvrtc)\w*[})\x22']*[\s,:+?=]"
);
pattern!(NVCC, r"(?i)nvcc|cuda_c?flags|CUDAExtension");
pattern!(NUMBER, r"\b\d{1,3}(?:\.\d)?\b");
pattern!(
    TESTS,
    r"(?i)\b(?:if|elif|elseif|ifn?eq|case|filter|in_list)\b|supported|known|valid|allowed"
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::make::lint) enum Doubt {
    /// The flag may go to NVRTC or another program, which takes other options than nvcc.
    OtherProgram,
    /// The file tests for certain entries, so it may pass over a new one.
    Filtered,
}

pub(super) fn mark(text: &Text, statements: &[Statement], settings: &mut [Setting]) {
    let tested = tested_numbers(text, statements, settings);
    let compiles_at_run_time =
        text.language == Language::Python && RUNTIME_COMPILER.is_match(text.mask.as_bytes());
    for setting in settings {
        let mut entries = setting
            .items
            .iter()
            .map(|item| &text.mask[item.span.clone()]);
        if setting.spelling == Spelling::Other && entries.any(|entry| tested.contains(entry)) {
            setting.doubt = Some(Doubt::Filtered);
        } else if setting.spelling == Spelling::Flags
            && !goes_to_nvcc(text, setting, compiles_at_run_time)
        {
            setting.doubt = Some(Doubt::OtherProgram);
        }
    }
}

fn goes_to_nvcc(text: &Text, setting: &Setting, compiles_at_run_time: bool) -> bool {
    let Some(first) = setting.items.first() else {
        return true;
    };
    let lead = &text.mask.as_bytes()[first.statement.start.min(first.span.start)..first.span.start];
    // The program that is named last before the flag is the one that gets it.
    let nvcc = NVCC.find_iter(lead).last().map(|found| found.start());
    let other = OTHER_TOOL.find_iter(lead).last().map(|found| found.start());
    let flag = &text.mask[first.span.clone()];
    if other > nvcc || flag.starts_with("--arch") {
        return false;
    }
    // NVRTC has no -gencode.
    nvcc.is_some() || !compiles_at_run_time || flag.contains("code")
}

/// The numbers that stand in conditions and in lists of what is supported.
fn tested_numbers<'t>(
    text: &'t Text,
    statements: &[Statement],
    settings: &[Setting],
) -> HashSet<&'t str> {
    let mut tested = HashSet::new();
    if settings
        .iter()
        .all(|setting| setting.spelling != Spelling::Other)
    {
        return tested;
    }
    let entries: HashSet<_> = settings
        .iter()
        .flat_map(|setting| &setting.items)
        .map(|item| item.span.start)
        .collect();
    for statement in statements {
        let code = text.mask[statement.span.clone()].as_bytes();
        let is_case_label = code
            .trim_ascii_start()
            .first()
            .is_some_and(u8::is_ascii_digit);
        let is_message = IS_TALK.is_match(code)
            && !code
                .trim_ascii_start()
                .to_ascii_lowercase()
                .starts_with(b"if")
            && !code
                .trim_ascii_start()
                .to_ascii_lowercase()
                .starts_with(b"el");
        if is_message || !is_case_label && !TESTS.is_match(code) {
            continue;
        }
        for number in NUMBER.find_iter(code) {
            let start = statement.span.start + number.start();
            if !entries.contains(&start) {
                tested.insert(&text.mask[start..start + number.len()]);
            }
        }
    }
    tested
}
