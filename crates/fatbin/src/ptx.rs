//! PTX: the text form of GPU code.

use memchr::memmem;

use crate::{Arch, Result, corrupt};

/// Skips white space and comments.
fn skip_blank(mut text: &[u8]) -> &[u8] {
    loop {
        text = text.trim_ascii_start();
        let closer: &[u8] = match text {
            [b'/', b'/', ..] => b"\n",
            [b'/', b'*', ..] => b"*/",
            _ => return text,
        };
        text = memmem::find(&text[2..], closer).map_or(&[], |at| &text[2 + at + closer.len()..]);
    }
}

/// The identifier or number that `text` starts with.
pub(crate) fn word(text: &[u8]) -> &str {
    let len = text
        .iter()
        .take_while(|byte| byte.is_ascii_alphanumeric() || b"_$%.".contains(byte))
        .count();
    std::str::from_utf8(&text[..len]).unwrap_or_default()
}

fn dotted(text: &str) -> Option<(u16, u16)> {
    let (major, minor) = text.split_once('.')?;
    Some((major.parse().ok()?, minor.parse().ok()?))
}

/// The PTX ISA version, which must be the first directive, and the text after it.
pub(crate) fn version(text: &[u8]) -> Option<((u16, u16), &[u8])> {
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text);
    let rest = skip_blank(skip_blank(text).strip_prefix(b".version")?);
    let number = word(rest);
    Some((dotted(number)?, &rest[number.len()..]))
}

/// The version and target of a whole PTX file.
pub(crate) fn header(text: &[u8]) -> Result<((u16, u16), Arch)> {
    let parsed = version(text).and_then(|(version, rest)| {
        let target = word(skip_blank(skip_blank(rest).strip_prefix(b".target")?));
        Some((
            version,
            Arch::parse(
                target
                    .strip_prefix("sm_")
                    .or(target.strip_prefix("compute_"))?,
            )?,
        ))
    });
    let count = |brace| {
        code_lines(text)
            .map(|line| memchr::memchr_iter(brace, line).count())
            .sum::<usize>()
    };
    match parsed {
        None => corrupt("the PTX has no .version and .target"),
        Some(_) if count(b'{') != count(b'}') => corrupt("the PTX ends inside a function"),
        Some(header) => Ok(header),
    }
}

fn code_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n')
        .map(|line| &line[..memmem::find(line, b"//").unwrap_or(line.len())])
}

pub(crate) fn kernel_names(text: &[u8]) -> Vec<String> {
    let directive = b".entry";
    memmem::find_iter(text, directive)
        .filter(|&at| {
            text.get(at + directive.len())
                .is_some_and(u8::is_ascii_whitespace)
        })
        .filter(|&at| {
            let before = &text[at.saturating_sub(256)..at];
            let line = &before[memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1)..];
            memmem::find(line, b"//").is_none() && !line.ends_with(b"_")
        })
        .map(|at| word(text[at + directive.len()..].trim_ascii_start()).to_owned())
        .filter(|name| !name.is_empty())
        .collect()
}

/// The toolkit named in the opening comment, which fatbins usually strip.
pub(crate) fn toolkit(text: &[u8]) -> Option<(u16, u16)> {
    release(&text[..text.len().min(512)])
}

/// Finds the version in "Cuda compilation tools, release 12.9, V12.9.86".
pub(crate) fn release(text: &[u8]) -> Option<(u16, u16)> {
    let phrase = b"tools, release ";
    dotted(word(&text[memmem::find(text, phrase)? + phrase.len()..]))
}
