//! Mends lists of targets one small edit at a time, in the spelling that the file already uses.
//!
//! The file is read again after each pass of edits, until nothing is left to do. So a second run changes
//! nothing.

use std::ops::Range;

use kernelfit_fatbin::ImageKind;

use super::assess::{Assessor, Remedy};
use super::find::{self, Item, Setting, Spelling};
use super::text::{Language, Text};
use super::toolkit::Readers;
use crate::ComputeCapability;
use crate::rules::targets::gencode;

/// Far more than a real file needs, and an end to any loop.
const MAX_PASSES: usize = 500;
/// An edit that the next pass cannot read back would be made again and again.
const MAX_IDLE_PASSES: usize = 2;
const MAX_BYTES_REREAD: usize = 32 << 20;

type Change = (Range<usize>, String);

/// `None` if the edits come to no end. Then none of them is sure.
pub(super) fn mend(text: &Text, assessor: &Assessor) -> Option<Text> {
    let mut text = text.replaced(&[]);
    let mut least_left = usize::MAX;
    let mut idle_passes = 0;
    for _ in 0..MAX_PASSES.min(MAX_BYTES_REREAD / text.bytes.len().max(1)) {
        let settings = find::settings(&text);
        let readers = Readers::of(&text);
        let assessor_for =
            |setting: &Setting| assessor.for_list(setting, readers.at(setting.start()));
        let left = settings
            .iter()
            .filter_map(|setting| assessor_for(setting).remedy(setting))
            .map(|remedy| remedy.remove.len() + remedy.add.len())
            .sum();
        idle_passes = if left < least_left {
            0
        } else {
            idle_passes + 1
        };
        least_left = least_left.min(left);
        if idle_passes > MAX_IDLE_PASSES {
            return None;
        }
        let mut changes: Vec<_> = settings
            .iter()
            .filter_map(|setting| next(&text, setting, &assessor_for(setting)))
            .collect();
        changes.sort_by_key(|(span, _)| span.start);
        // An edit depends on the lines beside it, so its neighbour waits for the next pass.
        changes.dedup_by(|(later, _), (earlier, _)| {
            text.mask
                .get(text.line(earlier.end).end..text.line(later.start).start)
                .is_none_or(|between| between.trim_start().is_empty())
        });
        if changes.is_empty() {
            return Some(text);
        }
        text = text.replaced(&changes);
    }
    None
}

/// The next edit for one list.
pub(super) fn next(text: &Text, setting: &Setting, assessor: &Assessor) -> Option<Change> {
    let Remedy { remove, add } = assessor.remedy(setting)?;
    let spot = |item| Spot {
        text,
        setting,
        item,
    };
    if remove.iter().any(|item| !item.is_whole)
        || add.is_empty() && remove.len() == setting.items.len()
    {
        return None;
    }
    // A new target must not stand where it may go unused, unless the whole list does.
    let is_one_statement = setting
        .items
        .iter()
        .all(|item| item.statement == setting.items[0].statement);
    let is_sure = |item: &Item| {
        !item.guarded && item.is_whole && (!item.is_optional && !item.is_part || is_one_statement)
    };
    let first = setting.items.iter().find(|item| is_sure(item));
    // Without such a place, one condition around all of it is the next best.
    let first = first.or_else(|| {
        setting
            .items
            .first()
            .filter(|item| !item.guarded && item.is_whole && !item.is_part)
    });
    let can_stand =
        |item: &Item| is_sure(item) || first.is_some_and(|first| std::ptr::eq(first, item));
    match remove[..] {
        _ if first.is_none() && !add.is_empty() => None,
        // The last to go gives its place to what is missing.
        [item] if !add.is_empty() && can_stand(item) => spot(item).put(&add, false),
        [_, ..] => remove
            .iter()
            .min_by_key(|item| can_stand(item))
            .and_then(|item| spot(item).removal()),
        [] => {
            let first = first?;
            let last = setting
                .items
                .iter()
                .rfind(|item| item.statement == first.statement && item.is_whole);
            spot(last.unwrap_or(first)).put(&add, !setting.is_single)
        }
    }
}

/// An item in its surroundings.
struct Spot<'a> {
    text: &'a Text,
    setting: &'a Setting,
    item: &'a Item,
}

/// How an item's neighbours are set apart from it.
enum Company {
    /// By this text.
    Between(String),
    /// It is a string in a list of Python's, with this quotation mark.
    Strings(char),
    /// It is the argument of `NAME.append(`, which this text repeats.
    Calls(String),
    /// It is one string, used in a way that the text does not show.
    Alone,
}

impl Spot<'_> {
    fn before(&self) -> &str {
        &self.text.mask[..self.item.span.start]
    }

    fn after(&self) -> &str {
        &self.text.mask[self.item.span.end..]
    }

    fn written(&self) -> &str {
        &self.text.mask[self.item.span.clone()]
    }

    fn statement(&self) -> &str {
        &self.text.mask[self.item.statement.clone()]
    }

    fn is_quoted(&self) -> bool {
        self.text.quotes[self.item.span.start] != 0
    }

    fn python_company(&self) -> Option<Company> {
        let quote = char::from(self.text.quotes[self.item.span.start]);
        if self.text.language != Language::Python
            || !self.before().ends_with(quote)
            || !self.after().starts_with(quote)
        {
            return None;
        }
        let lead =
            &self.text.mask[self.text.line(self.item.span.start).start..self.item.span.start];
        let is_call = lead
            .trim_start()
            .strip_suffix(&format!(".append({quote}"))
            .is_some_and(|name| !name.contains([' ', ':']));
        let mut depth = 0;
        let opener = self.before().bytes().enumerate().rfind(|&(at, byte)| {
            depth += if self.text.quotes[at] != 0 {
                0
            } else {
                i32::from(b")]}".contains(&byte)) - i32::from(b"([{".contains(&byte))
            };
            depth < 0
        });
        // In `[a if b else c]` a string is no element of its own.
        let is_element = self.before()[..self.item.span.start - 1]
            .trim_end()
            .ends_with(['[', '(', ','])
            && self.after()[1..].trim_start().starts_with([',', ']', ')']);
        let is_sequence = opener.is_some_and(|(at, byte)| {
            let is_applied =
                self.text.mask[..at].ends_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
            byte == b'['
                || byte == b'('
                    && !is_applied
                    && (self.after()[1..].starts_with(',') || self.written().contains(quote))
        });
        if is_call && self.after()[1..].starts_with(')') {
            Some(Company::Calls(format!(
                "{quote}){}{lead}",
                self.text.newline
            )))
        } else if is_sequence && is_element && self.setting.spelling != Spelling::Torch {
            Some(Company::Strings(quote))
        } else if self.setting.spelling != Spelling::Flags || self.written().contains(' ') {
            None
        } else {
            Some(Company::Alone)
        }
    }

    /// Where a space would not part two flags, or a comma would part one.
    fn shell_company(&self) -> Option<Company> {
        let language = self.text.language;
        if self.setting.spelling != Spelling::Flags
            || matches!(language, Language::Python | Language::Cmake)
        {
            return None;
        }
        let start = self.item.span.start;
        let quote = char::from(self.text.quotes[self.item.span.start]);
        let lead = &self.text.mask[self.item.statement.start.min(start)..start];
        if language == Language::Make && lead.matches("$(").count() > lead.matches(')').count() {
            return Some(Company::Alone);
        }
        let outside = lead
            .strip_suffix(quote)
            .filter(|_| self.after().starts_with(quote) && !self.written().contains(' '))?;
        match outside.trim_end().strip_suffix('=') {
            None => Some(Company::Between(format!("{quote} {quote}"))),
            Some(variable) => {
                let name = variable
                    .trim_end_matches(['+', ':', '?', ' '])
                    .rsplit(' ')
                    .next()
                    .unwrap_or_default();
                [format!("\"${name}\""), format!("\"${{{name}}}\"")]
                    .iter()
                    .any(|used| self.text.mask.contains(used))
                    .then_some(Company::Alone)
            }
        }
    }

    fn company(&self) -> Company {
        let language = self.text.language;
        let spelling = self.setting.spelling;
        let neighbours = self.setting.items.windows(2).rfind(|pair| {
            pair[0].statement == self.item.statement && pair[1].statement == self.item.statement
        });
        let used = neighbours
            .map(|pair| pair[0].span.end..pair[1].span.start)
            .filter(|gap| gap.start <= gap.end)
            .filter(|gap| {
                let between = &self.text.mask[gap.clone()];
                // Quotation marks between two flags belong to one of them.
                let allowed = if spelling == Spelling::Flags {
                    " \t\r\n\\^;"
                } else {
                    " \t\r\n\\;,\""
                };
                between.as_bytes() == &self.text.bytes[gap.clone()]
                    && between.chars().all(|c| allowed.contains(c))
            });
        let usual = || match spelling {
            Spelling::Flags
                if language == Language::Cmake
                    && (self.statement().contains("compile_options") && self.is_quoted()
                        || self.before().ends_with(">:")) =>
            {
                ";"
            }
            Spelling::Other if language == Language::Python => {
                if self.is_quoted() {
                    " "
                } else {
                    ", "
                }
            }
            Spelling::Flags | Spelling::Other => " ",
            _ => ";",
        };
        self.python_company()
            .or_else(|| self.shell_company())
            .unwrap_or_else(|| {
                Company::Between(
                    used.map_or_else(usual, |gap| &self.text.mask[gap])
                        .to_owned(),
                )
            })
    }

    /// A target in this item's spelling.
    fn print(&self, cc: ComputeCapability, takes_its_place: bool) -> String {
        let written = self.written();
        let number = cc.number();
        let glue = self.item.glue.clone().map(|glue| &self.text.mask[glue]);
        match self.setting.spelling {
            Spelling::Flags => match (
                glue,
                written.split_once("sm_").or(written.split_once("compute_")),
            ) {
                (None, Some((flag, _)))
                    if takes_its_place
                        && !written.contains("code")
                        && !flag.ends_with(['"', '\'']) =>
                {
                    format!("{flag}sm_{number}")
                }
                // CMake drops the second of two equal options, and so would drop a lone -gencode.
                (Some(glue), _) if !self.statement().contains("compile_options") => {
                    format!("-gencode{glue}{}", gencode(cc, ImageKind::Cubin))
                }
                _ => format!("-gencode={}", gencode(cc, ImageKind::Cubin)),
            },
            Spelling::Torch => cc.to_string(),
            _ if written.contains('-') => format!("{number}-real"),
            _ if written.contains('_') => {
                format!("{}_{number}", written.split('_').next().unwrap_or_default())
            }
            _ if written.contains('.') || written.starts_with(char::is_alphabetic) => {
                cc.to_string()
            }
            _ => number.to_string(),
        }
    }

    /// Puts `targets` after the item, or in its place.
    fn put(&self, targets: &[ComputeCapability], keeps_it: bool) -> Option<Change> {
        let own = keeps_it.then(|| {
            String::from_utf8_lossy(&self.text.bytes[self.item.span.clone()]).into_owned()
        });
        let spelled = targets
            .iter()
            .enumerate()
            .map(|(place, &cc)| self.print(cc, !keeps_it && place == 0));
        let pieces: Vec<_> = own.into_iter().chain(spelled).collect();
        let separator = match self.company() {
            _ if pieces.len() == 1 => String::new(),
            _ if self.setting.is_single || pieces.is_empty() => return None,
            Company::Between(text) | Company::Calls(text) => text,
            Company::Strings(quote) => format!("{quote}, {quote}"),
            Company::Alone => return None,
        };
        let joined = pieces.join(&separator);
        let word = self
            .before()
            .rsplit(char::is_whitespace)
            .next()
            .unwrap_or_default();
        let is_assigned = word.ends_with('=') || word.ends_with(":-");
        // Inside a quoted command, a semicolon would end that command.
        let outer = char::from(self.text.quotes[self.item.span.start]);
        let is_command = |text: &str| text.contains(' ');
        let in_command = self.is_quoted()
            && is_assigned
            && (self.before().rsplit(outer).next().is_some_and(is_command)
                || self.after().split(outer).next().is_some_and(is_command));
        if in_command
            && joined.contains(';')
            && !matches!(self.text.language, Language::Cmake | Language::Batch)
        {
            let inner = if outer == '"' { '\'' } else { '"' };
            return Some((self.item.span.clone(), format!("{inner}{joined}{inner}")));
        }
        let needs_quotes = match self.text.language {
            _ if pieces.len() == 1 || self.is_quoted() => false,
            Language::Shell | Language::Docker => is_assigned,
            Language::Make => is_assigned && self.statement().starts_with('\t'),
            Language::Cmake if self.setting.spelling == Spelling::Flags => {
                self.statement().contains("CMAKE_CUDA_FLAGS") && self.setting.items.len() == 1
            }
            Language::Cmake => {
                self.before().trim_end().ends_with(" CUDA_ARCHITECTURES")
                    || self.before().trim_end().ends_with("\tCUDA_ARCHITECTURES")
            }
            Language::Batch | Language::Python => false,
        };
        Some((
            self.item.span.clone(),
            if needs_quotes {
                format!("\"{joined}\"")
            } else {
                joined
            },
        ))
    }

    fn removal(&self) -> Option<Change> {
        let span = &self.item.span;
        let mask = &self.text.mask;
        let gone = match self.company() {
            Company::Calls(_) => {
                let first = self.text.line(span.start);
                let last = self.text.line(span.end);
                let indent = |line: &str| line.len() - line.trim_start().len();
                let next = mask[last.end..]
                    .lines()
                    .find(|line| !line.trim().is_empty())
                    .unwrap_or_default();
                let start = first.start + indent(&mask[first.clone()]);
                if mask[..first.start].trim_end().ends_with(':')
                    && indent(next) < indent(&mask[first])
                {
                    return Some((start..span.end + 2, "pass".into()));
                }
                start..span.end + 2
            }
            // One string in round brackets is no tuple.
            Company::Strings(_)
                if self.before()[..span.start - 1].ends_with('(')
                    && self.setting.items.len() <= 2 =>
            {
                return None;
            }
            Company::Strings(_) => span.start - 1..self.run_after(span.end + 1, ", "),
            Company::Alone => return None,
            Company::Between(separator)
                if separator.starts_with(['"', '\''])
                    && self.setting.spelling == Spelling::Flags =>
            {
                self.run_before(span.start - 1, " ")..span.end + 1
            }
            Company::Between(_) => {
                let filler = if self.setting.spelling == Spelling::Flags {
                    " \t;"
                } else {
                    " \t;,"
                };
                let start = self.run_before(span.start, filler);
                let is_first = start == span.start
                    || !mask[..start]
                        .ends_with(|c: char| c.is_ascii_alphanumeric() || "]})".contains(c));
                // An entry after a variable's bare name is its first, too.
                let follows_name = self.setting.spelling != Spelling::Flags
                    && self.setting.items.iter().all(|other| {
                        other.span.start >= span.start || other.statement != self.item.statement
                    });
                if is_first || follows_name {
                    span.start..self.run_after(span.end, filler)
                } else {
                    start..span.end
                }
            }
        };
        Some((self.with_blank_line(gone), String::new()))
    }

    /// The start of the separators and line continuations that end at `at`.
    fn run_before(&self, mut at: usize, filler: &str) -> usize {
        while let Some(len) = step(filler, |piece| self.text.bytes[..at].ends_with(piece)) {
            at -= len;
        }
        at
    }

    fn run_after(&self, mut at: usize, filler: &str) -> usize {
        while let Some(len) = step(filler, |piece| self.text.bytes[at..].starts_with(piece)) {
            at += len;
        }
        at
    }

    /// Also takes the line, if nothing else is on it.
    fn with_blank_line(&self, gone: Range<usize>) -> Range<usize> {
        let start = self.text.line(gone.start).start;
        let end = self.text.line(gone.end).end;
        let bytes = &self.text.bytes;
        let is_blank = bytes[start..gone.start].trim_ascii().is_empty()
            && bytes[gone.end..end].trim_ascii().is_empty();
        // After a continuation, the blank line is what ends the statement.
        let is_needed = self.text.mask[..start].trim_end().ends_with(['\\', '^']);
        if is_blank && !is_needed {
            start..(end + self.text.newline.len()).min(bytes.len())
        } else {
            gone
        }
    }
}

fn step(filler: &str, is_there: impl Fn(&[u8]) -> bool) -> Option<usize> {
    let continuations = ["\\\n", "\\\r\n", "^\n", "^\r\n", "\\;"].map(str::as_bytes);
    continuations
        .into_iter()
        .chain(filler.as_bytes().chunks(1))
        .find(|piece| is_there(piece))
        .map(<[u8]>::len)
}
