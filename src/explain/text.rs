//! Turns pasted text of any size into blocks of plain lower-case words, so that wrapping and markup change
//! nothing.

use std::borrow::Cow;
use std::io::{BufRead, BufReader, Read};
use std::sync::LazyLock;

use regex::Regex;

use super::facts::Fact;
use super::lines;
use super::posts::Headings;
use crate::error::{Context, Error, Result};

const BLOCK_LEN: usize = 256 << 10;
/// Longer than any message, so that each lies whole in some block.
const OVERLAP: usize = 2048;
const MAX_LINE_LEN: usize = 64 << 10;
pub(super) const MAX_QUOTE_LEN: usize = 100;
/// Stands in the text where a new person starts to speak.
pub(super) const NEW_POST: char = '\u{1}';

static COLOUR: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\x1b\[[0-9;?]*[A-Za-z]|\[[0-9]{1,2}(?:;[0-9]{1,3})*m"));
/// Quoting, and what loggers, launchers and containers put before each line.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:[ >]+|\[[^\]]{0,40}\d\][:]?|\[(?:info|warn\w*|error|debug) ?\]",
        r"|\([^()]{0,30}pid=\d+[^()]{0,30}\)|#\d+ \d+\.\d+ |\d+\.\d{3} |\d{1,4}: ",
        r"|[a-z]{3} +\d\d? [\d:]{8} [\w.-]+ [^ :]+: ",
        r"|\d{4}-\d\d-\d\d[t ]\d\d:\d\d:\d\d[\d.,]*z?:?|(?:info|warning|error) \d\d-\d\d [\d:]{8}",
        r"|[a-z][\w.-]*[-_]\d+ +\| )+"
    ))
});

pub(super) fn pattern(source: &str) -> Regex {
    regex::RegexBuilder::new(
        &source
            .replace(r"\W", "[[:ascii:]&&[^0-9a-z_]]")
            .replace(r"\S", "[!-~]")
            .replace(r"\w", "[0-9a-z_]")
            .replace(r"\d", "[0-9]")
            .replace(r"\b", r"(?-u:\b)"),
    )
    .build()
    .unwrap_or_else(|error| panic!("tests compile every pattern: {error}"))
}

/// Lines joined by single spaces. It is all ASCII.
#[derive(Default)]
pub(super) struct Block {
    pub text: String,
    /// Where `text` starts in the whole.
    pub start: u64,
    /// Matches that start before this belong to this block. The next repeats what follows.
    pub end_of_own: usize,
    lines: Vec<(usize, u64)>,
    /// What whole lines have said since the block before, each with its place in `text` and its words.
    pub line_facts: Vec<(usize, Fact, String)>,
}

impl Block {
    pub fn line_at(&self, offset: usize) -> u64 {
        self.lines[self
            .lines
            .partition_point(|&(start, _)| start <= offset)
            .saturating_sub(1)]
        .1
    }

    fn push(&mut self, number: u64, line: &str) {
        self.lines.push((self.text.len(), number));
        for word in line.split(' ').filter(|word| !word.is_empty()) {
            self.text.extend([word, " "]);
        }
    }

    fn keep_overlap(&mut self) {
        let cut = self.end_of_own;
        let first = self.line_at(self.end_of_own);
        self.text.drain(..cut);
        self.line_facts.retain(|(start, ..)| *start >= cut);
        for (start, ..) in &mut self.line_facts {
            *start -= cut;
        }
        self.start += cut as u64;
        self.lines = [(0, first)]
            .into_iter()
            .chain(
                self.lines
                    .iter()
                    .filter(|(start, _)| *start > cut)
                    .map(|&(start, line)| (start - cut, line)),
            )
            .collect();
    }
}

/// Takes text out of a saved web page or a JSON log, with carriage returns for the line ends that these spell
/// out.
fn unwrapped(line: Cow<str>) -> Cow<str> {
    static BREAK: LazyLock<Regex> = LazyLock::new(|| pattern("<br ?/?>"));
    if line.contains("<br") {
        return html_escape::decode_html_entities(&BREAK.replace_all(&line, "\r"))
            .into_owned()
            .into();
    }
    let start = line.trim_start();
    if !(start.starts_with("{\"") || start.starts_with('"') && start.contains("\\n\"")) {
        return line;
    }
    let unescape = |part: &str| {
        part.replace("\\n", "\r")
            .replace("\\r", "")
            .replace("\\t", " ")
            .replace("\\\"", "\"")
    };
    line.split("\\\\")
        .map(unescape)
        .collect::<Vec<_>>()
        .join("\\")
        .into()
}

fn plain(line: &str) -> String {
    let simple = |c: char| match c {
        '‘' | '’' => Some('\''),
        '“' | '”' => Some('"'),
        '‐'..='―' | '−' => Some('-'),
        '！'..='～' => char::from_u32(c as u32 - 0xfee0),
        '`' | '*' | '\u{200b}' | '\u{feff}' | '\u{ad}' => None,
        _ if c.is_ascii_graphic() => Some(c),
        _ => Some(' '),
    };
    let line = if line.contains('[') {
        COLOUR.replace_all(line, "")
    } else {
        line.into()
    };
    // Markdown's editors escape underscores, but in a path for Windows the backslash is real.
    let is_a_path = line.contains(":\\") || line.contains("-packages\\");
    let line = if line.contains("\\_") && !is_a_path {
        line.replace("\\_", "_").into()
    } else {
        line
    };
    line.chars().filter_map(simple).collect()
}

/// The next line. A very long one comes in pieces.
fn next_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> std::io::Result<usize> {
    line.clear();
    reader.take(MAX_LINE_LEN as u64).read_until(b'\n', line)
}

/// Passes text through, and refuses a library or an archive.
fn text_only(mut reader: impl Read) -> Result<impl Read> {
    let mut head = Vec::new();
    (&mut reader)
        .take(4096)
        .read_to_end(&mut head)
        .about("the text")?;
    let controls = head
        .iter()
        .filter(|byte| matches!(byte, 1..=6 | 14..=25 | 28..=31))
        .count();
    // UTF-32 has three NUL in a row, and no text has more.
    let controls = controls + head.windows(4).filter(|run| *run == [0; 4]).count();
    if controls * 20 > head.len() || kernelfit_fatbin::sniff(&head).is_some() && head.contains(&0) {
        return Err(Error::new("this is binary data, not text")
            .with_hint("for a library or a wheel, use: kernelfit check FILE"));
    }
    Ok(std::io::Cursor::new(head).chain(reader))
}

/// `claim` sees each line in its own letter case first, and returns true to keep it out of the blocks.
pub(super) fn read_blocks(
    reader: impl Read,
    claim: &mut dyn FnMut(&str) -> bool,
    each: &mut dyn FnMut(&Block),
) -> Result<()> {
    let mut reader = BufReader::with_capacity(1 << 16, text_only(crate::decode::reader(reader))?);
    let mut block = Block::default();
    let mut bytes = Vec::new();
    let mut number = 1;
    let mut is_empty = true;
    let mut headings = Headings::default();
    let mut whole_lines = lines::Reader::default();
    while next_line(&mut reader, &mut bytes).about("the text")? > 0 {
        // ASCII in a wider form, which PowerShell's >> adds to any file, is ASCII with NUL between.
        if bytes.contains(&0) {
            bytes.retain(|byte| *byte != 0);
        }
        let has_returns_alone = !bytes.ends_with(b"\n") && bytes.contains(&b'\r');
        // A lone carriage return ends a line too, and progress bars leave many.
        for piece in unwrapped(String::from_utf8_lossy(&bytes)).split('\r') {
            let plain = plain(piece);
            is_empty &= piece.chars().all(|c| c.is_whitespace() || c == '\u{feff}');
            let lower = plain.to_ascii_lowercase();
            let start = PREFIX.find(&lower).map_or(0, |prefix| prefix.end());
            if claim(&plain[start..]) {
                continue;
            }
            let line = lower[start..].trim();
            if !line.is_empty() {
                if let Some(speaker) = headings.speaker_at(line) {
                    block.push(number, &format!("{NEW_POST}{speaker}"));
                }
                for fact in whole_lines.read(piece, plain[start..].trim()) {
                    let quote = line.chars().take(MAX_QUOTE_LEN).collect();
                    block.line_facts.push((block.text.len(), fact, quote));
                }
                block.push(number, line);
            }
            // Among other line ends a carriage return is a progress bar's, which editors do not count.
            number += u64::from(has_returns_alone);
        }
        number += u64::from(bytes.ends_with(b"\n"));
        if block.text.len() > BLOCK_LEN {
            // The cut falls between words, so that none gets a false start.
            let wanted = block.text.len() - OVERLAP;
            block.end_of_own = block.text[..wanted]
                .rfind(' ')
                .filter(|space| wanted - space < OVERLAP)
                .unwrap_or(wanted);
            each(&block);
            block.keep_overlap();
        }
    }
    if is_empty {
        return Err(Error::new("there is no text to explain").with_hint(
            "give a file, or pipe the error in: python train.py 2>&1 | kernelfit explain",
        ));
    }
    block.end_of_own = block.text.len();
    each(&block);
    Ok(())
}
