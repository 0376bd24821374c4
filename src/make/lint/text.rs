//! A build file, with its comments masked and its statements marked. Places in the mask are places in the
//! file.

use std::ops::Range;
use std::path::Path;

use super::conditions::Conditions;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Language {
    Make,
    Shell,
    Batch,
    Python,
    Cmake,
    Docker,
}

/// CMake's presets, of which a build uses one or none.
pub(super) fn is_presets(path: &str) -> bool {
    let name = crate::model::known::file_name(path).to_ascii_lowercase();
    name == "cmakepresets.json" || name == "cmakeuserpresets.json"
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        let name = crate::model::known::file_name(path).to_ascii_lowercase();
        let name = name.strip_suffix(".in").unwrap_or(&name);
        Some(match name.rsplit('.').next()? {
            "bak" | "orig" | "md" | "rst" | "log" => return None,
            "py" => Self::Python,
            // Their strings, brackets and comments are Python's.
            _ if ["pyproject.toml", "meson.build"].contains(&name) || is_presets(name) => {
                Self::Python
            }
            _ if name == "setup.cfg" || name.ends_with(".bazelrc") => Self::Shell,
            "sh" | "bash" | "zsh" | "ps1" | "slurm" | "sbatch" => Self::Shell,
            "bat" | "cmd" => Self::Batch,
            _ if name == "cmakelists.txt" || name.ends_with(".cmake") => Self::Cmake,
            "mk" | "mak" | "make" | "makefile" | "gnumakefile" => Self::Make,
            _ if name.starts_with("makefile") || name.starts_with("make.") => Self::Make,
            _ if ["dockerfile", "containerfile"]
                .iter()
                .any(|word| name.starts_with(word) || name.ends_with(word)) =>
            {
                Self::Docker
            }
            _ => return None,
        })
    }

    /// A script without a suffix.
    pub fn of_script(path: &Path) -> Option<Self> {
        let file = (path.extension().is_none() && path.is_file())
            .then(|| std::fs::File::open(path))?
            .ok()?;
        let head = crate::decode::text(&crate::sources::bundle::read_head(file).ok()?);
        head.lines()
            .next()?
            .strip_prefix("#!")?
            .split_whitespace()
            .any(|word| word.ends_with("sh"))
            .then_some(Self::Shell)
    }
}

pub(super) struct Statement {
    pub span: Range<usize>,
    /// Whether it may be meant for another toolkit or GPU: its condition is on a version, or picks by name.
    pub guarded: bool,
    pub conditional: bool,
}

pub(super) struct Text {
    pub language: Language,
    /// The decoded file. Bytes that are not UTF-8 are as they were.
    pub bytes: Vec<u8>,
    /// ASCII of the same length, with blanks for comments.
    pub mask: String,
    /// The quotation mark that is open at each place, or 0.
    pub quotes: Vec<u8>,
    /// The line ending that it uses.
    pub newline: &'static str,
    /// The places of both characters that end a line, and of the one that counts lines.
    endings: Vec<usize>,
    newlines: Vec<usize>,
}

impl Text {
    pub fn new(language: Language, file: &[u8]) -> Self {
        Self::of_bytes(language, crate::decode::narrow(file))
    }

    /// `changes` are in order, and do not overlap.
    pub fn replaced(&self, changes: &[(Range<usize>, String)]) -> Self {
        let mut bytes = Vec::new();
        let mut from = 0;
        for (span, with) in changes {
            bytes.extend(&self.bytes[std::mem::replace(&mut from, span.end)..span.start]);
            bytes.extend(with.as_bytes());
        }
        bytes.extend(&self.bytes[from..]);
        Self::of_bytes(self.language, bytes)
    }

    fn of_bytes(language: Language, bytes: Vec<u8>) -> Self {
        let (mask, quotes) = mask(language, &bytes);
        let endings = mask.match_indices(['\n', '\r']).map(|(at, _)| at).collect();
        let newlines = mask.match_indices('\n').map(|(at, _)| at).collect();
        Self {
            language,
            newline: if mask.contains("\r\n") { "\r\n" } else { "\n" },
            bytes,
            mask,
            quotes,
            endings,
            newlines,
        }
    }

    pub fn readable(&self) -> String {
        readable(&self.bytes)
    }

    /// The line around a place, without its ending.
    pub fn line(&self, at: usize) -> Range<usize> {
        let next = self.endings.partition_point(|ending| *ending < at);
        self.endings[..next].last().map_or(0, |ending| ending + 1)
            ..self.endings.get(next).copied().unwrap_or(self.mask.len())
    }

    /// The line's number and text, and the column and width of `span` in it.
    pub fn place(&self, span: &Range<usize>) -> (usize, String, usize, usize) {
        let line = self.line(span.start);
        let shown = |range: Range<usize>| {
            readable(&self.bytes[range])
                .trim_start_matches('\u{feff}')
                .replace('\t', " ")
        };
        let number = self
            .newlines
            .partition_point(|newline| *newline < line.start)
            + 1;
        (
            number,
            shown(line.clone()),
            shown(line.start..span.start).chars().count() + 1,
            span.end.min(line.end) - span.start,
        )
    }

    pub fn statements(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        let mut conditions = Conditions::default();
        let has_brackets = matches!(self.language, Language::Python | Language::Cmake);
        let mut start = 0;
        let mut depth = 0usize;
        let mut last = 0;
        for (at, byte) in self.mask.bytes().chain([b'\n']).enumerate() {
            let is_quoted = self.quotes.get(at).is_some_and(|quote| *quote != 0);
            let is_end = at == self.mask.len();
            match byte {
                b'(' | b'[' | b'{' if has_brackets && !is_quoted => depth += 1,
                b')' | b']' | b'}' if !is_quoted => depth = depth.saturating_sub(1),
                b'\n'
                    if is_end
                        || depth == 0 && !is_quoted && last != self.language.continuation() =>
                {
                    let guarded = conditions.enter(self.language, &self.mask[start..at]);
                    statements.push(Statement {
                        span: start..at,
                        guarded,
                        conditional: conditions.are_open(),
                    });
                    start = at + 1;
                }
                _ => {}
            }
            // Only a Dockerfile goes on across a blank line or a comment.
            if !byte.is_ascii_whitespace() || byte == b'\n' && self.language != Language::Docker {
                last = byte;
            }
        }
        statements
    }
}

impl Language {
    fn continuation(self) -> u8 {
        if self == Self::Batch { b'^' } else { b'\\' }
    }
}

fn readable(bytes: &[u8]) -> String {
    std::str::from_utf8(bytes).map_or_else(
        |_| bytes.iter().map(|&byte| char::from(byte)).collect(),
        str::to_owned,
    )
}

fn mask(language: Language, bytes: &[u8]) -> (String, Vec<u8>) {
    let mut mask: Vec<_> = bytes
        .iter()
        .map(|&byte| if byte.is_ascii() { byte } else { b' ' })
        .collect();
    let mut quotes = vec![0; bytes.len()];
    let find = |from: usize, what: &[u8]| {
        bytes[from..]
            .windows(what.len())
            .position(|window| window == what)
            .map(|at| from + at)
    };
    let mut at = 0;
    let mut open = 0;
    let mut is_line_start = true;
    let mut last = 0;
    while at < bytes.len() {
        let byte = mask[at];
        let rest = &bytes[at..];
        let starts = |word: &[u8]| {
            rest.get(..word.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(word))
        };
        let through =
            |closer: &[u8]| find(at + 3, closer).map_or(bytes.len(), |end| end + closer.len());
        let line_end = || {
            // Make lets a comment go on as any other line does.
            let goes_on = |end: usize| {
                language == Language::Make
                    && bytes[..end]
                        .strip_suffix(b"\r")
                        .unwrap_or(&bytes[..end])
                        .ends_with(b"\\")
            };
            (at..bytes.len())
                .find(|&end| bytes[end] == b'\n' && !goes_on(end))
                .unwrap_or(bytes.len())
        };
        let is_triple = language == Language::Python && (starts(b"\"\"\"") || starts(b"'''"));
        let comment_end = match language {
            _ if open != 0 => None,
            Language::Batch => (is_line_start
                && (starts(b"rem ") || starts(b"@rem ") || starts(b"::")))
            .then(line_end),
            Language::Python if is_triple && is_line_start && !b"([,=+\\".contains(&last) => {
                Some(through(&rest[..3]))
            }
            Language::Cmake if starts(b"#[[") => Some(through(b"]]")),
            Language::Shell | Language::Docker => {
                (byte == b'#' && (at == 0 || mask[at - 1].is_ascii_whitespace())).then(line_end)
            }
            _ => (byte == b'#').then(line_end),
        };
        if let Some(end) = comment_end {
            mask[at..end]
                .iter_mut()
                .filter(|byte| !b"\r\n".contains(byte))
                .for_each(|byte| *byte = b' ');
            at = end;
            continue;
        }
        if open == 0 && is_triple {
            let end = through(&rest[..3]);
            quotes[at + 1..end].fill(byte);
            (at, last, is_line_start) = (end, byte, false);
            continue;
        }
        let len = if byte == b'\\' && language != Language::Batch {
            (2 + usize::from(starts(b"\\\r\n"))).min(rest.len())
        } else {
            1
        };
        let spans_lines = open == b'"' && matches!(language, Language::Shell | Language::Cmake);
        open = if byte == b'\n' && !spans_lines {
            0
        } else {
            open
        };
        quotes[at..at + len].fill(open);
        let is_quote =
            byte == b'"' || byte == b'\'' && !matches!(language, Language::Cmake | Language::Batch);
        if is_quote && (open == 0 || open == byte) {
            open ^= byte;
        }
        is_line_start = byte == b'\n' || is_line_start && byte.is_ascii_whitespace();
        last = if byte.is_ascii_whitespace() {
            last
        } else {
            byte
        };
        at += len;
    }
    (mask.into_iter().map(char::from).collect(), quotes)
}
