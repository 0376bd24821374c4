//! The toolkit that a build file names for itself: a Dockerfile's image, or a path such as
//! /usr/local/cuda-10.2.

use std::collections::HashMap;

use super::text::{Language, Text};
use crate::model::facts::{self, Toolkit};

pattern!(IN_IMAGE, r"(?i)(?:cuda[:-]?v?(\d+)\.(\d)|\bcu(\d\d)(\d)\b)");
pattern!(IN_PATH, r"(?i)(?:/cuda-|\bcuda/|cuda\\v)(\d+)\.(\d)");
pattern!(VARIABLE, r"\$\{?(\w+)(?::?-([^}]*))?\}?");

/// The toolkit that reads a list.
#[derive(Clone, Copy)]
pub(super) enum Reader {
    /// The file names none, so it is the user's.
    Users,
    Own(&'static Toolkit),
    /// The file brings its own, and does not say which.
    Unknown,
}

/// The reader from each place in a file on, in order.
pub(super) struct Readers(Vec<(usize, Reader)>);

impl Readers {
    pub fn of(text: &Text) -> Self {
        Self(if text.language == Language::Docker {
            stages(text)
        } else {
            vec![(0, named_in_paths(text))]
        })
    }

    /// Each toolkit that the file names, once.
    pub fn toolkits(&self) -> Vec<&'static Toolkit> {
        let mut toolkits: Vec<&Toolkit> = Vec::new();
        for (_, reader) in &self.0 {
            if let Reader::Own(toolkit) = reader
                && toolkits
                    .iter()
                    .all(|other| other.version != toolkit.version)
            {
                toolkits.push(toolkit);
            }
        }
        toolkits
    }

    pub fn at(&self, place: usize) -> Reader {
        let passed = self.0.partition_point(|(start, _)| *start <= place);
        self.0[..passed]
            .last()
            .map_or(Reader::Users, |(_, reader)| *reader)
    }
}

fn toolkit_in(found: &regex::bytes::Captures) -> Option<&'static Toolkit> {
    let numbers: Vec<_> = found
        .iter()
        .skip(1)
        .flatten()
        .map(|part| String::from_utf8_lossy(part.as_bytes()))
        .collect();
    facts::toolkit(numbers.join(".").parse().ok()?)
}

/// A path that is only a default, or stands under a condition, leaves the choice to the user.
fn named_in_paths(text: &Text) -> Reader {
    let mut reader = Reader::Users;
    if !IN_PATH.is_match(text.mask.as_bytes()) {
        return reader;
    }
    for statement in text.statements() {
        let code = &text.mask[statement.span];
        let is_default = ["?=", ":-", "getenv", "environ.get", "PATHS", "HINTS"]
            .iter()
            .any(|sign| code.contains(sign));
        let is_about_compiler = ["nvcc", "CUDA", "module ", "PATH"]
            .iter()
            .any(|sign| code.contains(sign));
        if statement.conditional
            || is_default
            || !is_about_compiler
            || code.contains("LIBRARY_PATH")
        {
            continue;
        }
        for toolkit in IN_PATH
            .captures_iter(code.as_bytes())
            .filter_map(|found| toolkit_in(&found))
        {
            match reader {
                Reader::Own(earlier) if earlier.version != toolkit.version => {
                    return Reader::Unknown;
                }
                _ => reader = Reader::Own(toolkit),
            }
        }
    }
    reader
}

/// Each `FROM` starts a stage, whose image may be spelled with `ARG`s or be an earlier stage.
fn stages(text: &Text) -> Vec<(usize, Reader)> {
    let mut stages = Vec::new();
    let mut arguments = HashMap::new();
    let mut named = HashMap::new();
    for statement in text.statements() {
        let words = text.mask[statement.span.clone()].split_whitespace();
        let words: Vec<_> = words
            .filter(|word| !word.starts_with("--") && *word != "\\")
            .collect();
        let Some((instruction, rest)) = words.split_first() else {
            continue;
        };
        if instruction.eq_ignore_ascii_case("arg") && stages.is_empty() {
            for (name, value) in rest.iter().filter_map(|word| word.split_once('=')) {
                arguments.insert(name, expand(value.trim_matches(['"', '\'']), &arguments));
            }
        } else if instruction.eq_ignore_ascii_case("from")
            && let Some(image) = rest.first()
        {
            let image = expand(image, &arguments).to_ascii_lowercase();
            let own = IN_IMAGE
                .captures(image.as_bytes())
                .and_then(|found| toolkit_in(&found));
            let reader = named
                .get(&image)
                .copied()
                .or(own.map(Reader::Own))
                .unwrap_or(Reader::Unknown);
            if let [_, _, name] = rest {
                named.insert(name.to_ascii_lowercase(), reader);
            }
            stages.push((statement.span.start, reader));
        }
    }
    // An ARG before the first stage serves the stages, so it has a reader only if they agree.
    let version = |reader: &Reader| match reader {
        Reader::Own(toolkit) => Some(toolkit.version),
        _ => None,
    };
    if let Some(&(_, first)) = stages.first() {
        let agree = stages
            .iter()
            .all(|(_, reader)| version(reader) == version(&first));
        stages.insert(0, (0, if agree { first } else { Reader::Unknown }));
    }
    stages
}

fn expand(word: &str, arguments: &HashMap<&str, String>) -> String {
    // An image's name is short, and arguments that double each other must not fill the memory.
    const MAX_LEN: usize = 512;
    let expanded = VARIABLE.replace_all(word.as_bytes(), |found: &regex::bytes::Captures| {
        let value = arguments
            .get(&*String::from_utf8_lossy(&found[1]))
            .map(String::as_bytes);
        value
            .or(found.get(2).map(|default| default.as_bytes()))
            .unwrap_or_default()
            .to_vec()
    });
    String::from_utf8_lossy(&expanded[..expanded.len().min(MAX_LEN)]).into_owned()
}
