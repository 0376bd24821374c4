//! Finds where a new person starts to speak, in a page that was copied whole.
//!
//! Discourse, GitHub and Reddit head a post with a name and a date, on one line or on two. Stack Overflow signs a
//! post at its end. All of them follow the thread with the titles of other threads, which are no evidence.

use std::sync::LazyLock;

use regex::Regex;

use super::text::pattern;

/// The speaker of the titles of other threads.
pub(super) const ASIDE: &str = "-";

const DATE: &str = concat!(
    r"(?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? +(?:\d\d?,? +)?'?\d{1,4}|\d{4}-\d\d-\d\d",
    r"|\d\d? +(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]* +\d{4}",
    r"|(?:\d+|an?) ?(?:y|yr|years?|mo|months?|w|weeks?|d|days?|h|hr|hours?|m|min|minutes?)\.? ago",
    r"|last (?:week|month|year)|yesterday)(?:(?:,| at)? +\d\d?:\d\d(?: ?[ap]m)?)?"
);

fn with_dates(source: &str) -> Regex {
    pattern(&source.replace("DATE", DATE))
}

static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    with_dates(concat!(
        r"^(?:-+ )?(?:@?([\w.-]{2,39}) +(?:wrote|commented|replied|says|said|opened this issue)\b.{0,40}$",
        r"|(?:reply|post|comment|answer)(?: #?\d+)?,? (?:by|from) @?([\w.-]{2,39})",
        r"|(?:reply|post|comment|answer)(?: #?\d+)? ?(?::|-*$)",
        r"|(?:u/)?([\w.-]{2,39}) +(?:\([^()]{1,40}\) +|op +|opened +)?(?:on +)?DATE(?: +#?\d+| +edited.{0,30})?$",
        r"|@([\w.-]{2,39}):|(user ?(?:\d+|[a-z])):|-{3,5}$)"
    ))
});
/// The second line of a heading, whose first is the name.
static DATE_ALONE: LazyLock<Regex> = LazyLock::new(|| {
    with_dates(r"^(?:(?:opened|commented) +)?(?:on +)?DATE(?: +#?\d+| +edited.{0,40})?$")
});
static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:u/|@)?([a-z][\w.-]{1,38})$"));
static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| with_dates(r"^(?:asked|answered) +DATE$"));
static OTHER_THREADS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(?:related(?: topics| posts| questions| answers)?|linked|hot network questions|suggested topics",
        r"|new & unread topics|more posts you may like|the overflow blog|top posts)$"
    ))
});
/// Words that stand between a name and its date.
const BADGES: [&str; 7] = [
    "op",
    "author",
    "contributor",
    "member",
    "collaborator",
    "owner",
    "mod",
];
/// A name and its date are at most this many lines apart.
const MAX_HEADING_LINES: u8 = 3;

#[derive(Default)]
pub(super) struct Headings {
    /// The last line that could be a name, and how many lines have followed it.
    name: Option<(String, u8)>,
    /// The last number that stood on a line of its own, as a forum's posts have.
    number: u32,
    /// In the titles of other threads, dates head nothing.
    is_aside: bool,
    has_named_posts: bool,
}

impl Headings {
    /// Who starts to speak at this line, which is in lower case and not empty. A name may be empty.
    pub fn speaker_at(&mut self, line: &str) -> Option<String> {
        if line.len() > 200 && !line.starts_with(['@', 'u', 'r']) {
            self.name = None;
            return None;
        }
        if OTHER_THREADS.is_match(line) {
            self.is_aside = true;
            return Some(ASIDE.to_owned());
        }
        if let Some(name) = self.name_in_heading(line) {
            self.has_named_posts |= !name.is_empty();
            self.is_aside = false;
            return Some(name);
        }
        // Where posts have names, a number counts likes or edits.
        let number = line.trim_start_matches('#').parse();
        if number == Ok(self.number + 1) && !self.has_named_posts && !self.is_aside {
            self.number += 1;
            return Some(format!("#{}", self.number));
        }
        None
    }

    fn name_in_heading(&mut self, line: &str) -> Option<String> {
        let earlier = self.name.take();
        if SIGNATURE.is_match(line) {
            return Some(String::new());
        }
        if DATE_ALONE.is_match(line) {
            return earlier.filter(|_| !self.is_aside).map(|(name, _)| name);
        }
        if let Some(found) = HEADING.captures(line) {
            let name = found.iter().skip(1).flatten().next();
            let name = name.map_or("", |name| name.as_str());
            // Stack Overflow dates its question and its edits in the same form.
            return (!["edited", "modified", "active"].contains(&name))
                .then(|| name.replace(' ', ""));
        }
        self.name = match (NAME.captures(line), earlier) {
            (Some(found), _) if !BADGES.contains(&line) => Some((found[1].to_owned(), 0)),
            (_, Some((name, lines))) if lines < MAX_HEADING_LINES && line.len() < 40 => {
                Some((name, lines + 1))
            }
            _ => None,
        };
        None
    }
}
