//! Runs every pattern over the text, and keeps what they find with the post that it stands in.

use std::sync::LazyLock;

use regex::Regex;

use super::facts::{Fact, Found, Symptom};
use super::gpus;
use super::patterns::{Hit, Reader};
use super::place::APPLICATIONS;
use super::projects::{PROJECTS, Project, named};
use super::remedies::{KNOWN_ERRORS, KnownError};
use super::text::{Block, MAX_QUOTE_LEN, NEW_POST, pattern};
use crate::model::facts::rows;

/// Bounds that keep memory flat. A report has tens of facts.
const MAX_POSTS: usize = 200;
const MAX_FACTS_PER_PATTERN: usize = 24;
const MAX_LISTED: usize = 200;

pub(super) struct Post {
    pub speaker: String,
    pub facts: Vec<Found>,
    start: u64,
}

/// What a pattern's match stands for. The text is the package or other subject that it is about.
#[derive(Clone, Copy)]
enum Meaning {
    Gpu(fn(&Hit) -> Option<Fact>),
    Clue(Reader, &'static str),
    Symptom(Symptom, &'static str),
    Known(&'static KnownError),
    Mentions(&'static Project),
    Signed(&'static Project),
    Application(&'static str),
}

struct Pattern {
    regex: Regex,
    /// Whether a program prints it, as opposed to a person writing it.
    by_tool: bool,
    meaning: Meaning,
}

static PATTERNS: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let mut all = Vec::new();
    let mut add = |source: &str, by_tool, meaning| {
        all.push(Pattern {
            regex: pattern(source),
            by_tool,
            meaning,
        })
    };
    add(gpus::BRANDED, false, Meaning::Gpu(gpus::read));
    add(gpus::BARE, false, Meaning::Gpu(gpus::read_bare));
    add(gpus::WITH_CHIP, true, Meaning::Gpu(gpus::read));
    for [origin, reader, package, source] in rows(include_str!("../../data/clues.tsv")) {
        add(
            source,
            origin == "tool",
            Meaning::Clue(named(reader), package.trim_start_matches('-')),
        );
    }
    for [symptom, subject, source] in rows(include_str!("../../data/messages.tsv")) {
        add(
            source,
            true,
            Meaning::Symptom(named(symptom), subject.trim_start_matches('-')),
        );
    }
    for error in KNOWN_ERRORS.iter() {
        add(error.pattern, true, Meaning::Known(error));
    }
    for project in PROJECTS.iter() {
        add(&project.all_spellings(), false, Meaning::Mentions(project));
        let name = project.spelling;
        add(
            &format!(r"\b(?:{name})(?: version| is)?[ :=(v-]+(\d+\.\d+[\w.+]*)"),
            false,
            Meaning::Clue(Reader::StatedVersion, project.name),
        );
        if let Some(signs) = project.signs {
            add(signs, true, Meaning::Signed(project));
        }
    }
    for application in APPLICATIONS.iter() {
        add(
            application.spelling,
            false,
            Meaning::Application(application.name),
        );
    }
    all
});

pub(super) struct Evidence {
    posts: Vec<Post>,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            posts: vec![Post {
                speaker: String::new(),
                facts: Vec::new(),
                start: 0,
            }],
        }
    }
}

impl Evidence {
    pub fn add(&mut self, block: &Block) {
        let text = &block.text;
        for (at, _) in text[..block.end_of_own]
            .match_indices(NEW_POST)
            .take(MAX_POSTS - self.posts.len())
        {
            let speaker = text[at + 1..]
                .split(' ')
                .next()
                .unwrap_or_default()
                .to_owned();
            self.posts.push(Post {
                speaker,
                facts: Vec::new(),
                start: block.start + at as u64,
            });
        }
        for (
            index,
            Pattern {
                regex,
                by_tool,
                meaning,
            },
        ) in PATTERNS.iter().enumerate()
        {
            // A log repeats itself, and reading a match costs far more than finding it.
            let mut seen = std::collections::HashMap::new();
            for span in regex
                .find_iter(text)
                .map(|found| found.range())
                .take_while(|span| span.start < block.end_of_own)
            {
                let start = block.start + span.start as u64;
                let place = self.posts.partition_point(|post| post.start <= start) - 1;
                if *seen
                    .entry((place, &text[span.clone()]))
                    .and_modify(|count| *count += 1)
                    .or_insert(1)
                    > 4
                {
                    continue;
                }
                let Some(groups) = regex.captures_at(text, span.start) else {
                    continue;
                };
                let hit = Hit {
                    groups,
                    before: &text[span.start.saturating_sub(48)..span.start],
                    after: &text[span.end..text.len().min(span.end + 64)],
                };
                let fact = match *meaning {
                    Meaning::Gpu(read) => read(&hit),
                    Meaning::Clue(reader, package) => reader.read(&hit, package),
                    Meaning::Symptom(kind, subject) => Some(Fact::Symptom {
                        kind,
                        subject: subject.to_owned(),
                        detail: hit.all_parts(),
                    }),
                    Meaning::Known(error) => {
                        Some(Fact::Known(error, hit.parts().map(str::to_owned).collect()))
                    }
                    Meaning::Application(name) => Some(Fact::Application(name.to_owned())),
                    Meaning::Mentions(project) => Some(Fact::Mentions(project)),
                    Meaning::Signed(project) => Some(Fact::Signed(project)),
                };
                let Some(fact) = fact else { continue };
                let by_tool = *by_tool || matches!(&fact, Fact::Gpu(mention) if mention.by_tool);
                let quote = hit.whole().trim().chars().take(MAX_QUOTE_LEN).collect();
                let found = Found {
                    fact,
                    by_tool,
                    span: start..start + span.len() as u64,
                    line: block.line_at(span.start + usize::from(text[span].starts_with(' '))),
                    quote,
                    pattern: index,
                };
                self.posts[place].add(found);
            }
        }
        self.add_line_facts(block);
    }

    fn add_line_facts(&mut self, block: &Block) {
        for (offset, fact, quote) in &block.line_facts {
            if *offset >= block.end_of_own {
                break;
            }
            let start = block.start + *offset as u64;
            // Each kind counts as a pattern of its own, and so does each rank of a build's failures.
            let kind = match fact {
                Fact::Listed { .. } => 0,
                Fact::Site(_) => 1,
                Fact::BuildFailure(failure) => 3 + failure.kind as usize,
                _ => 2,
            };
            let place = self.posts.partition_point(|post| post.start <= start) - 1;
            self.posts[place].add(Found {
                fact: fact.clone(),
                by_tool: true,
                span: start..start + 1,
                line: block.line_at(*offset),
                quote: quote.clone(),
                pattern: PATTERNS.len() + kind,
            });
        }
    }

    pub fn finish(mut self) -> Vec<Post> {
        for post in &mut self.posts {
            post.facts.sort_by_key(|found| found.span.start);
        }
        self.posts
    }
}

impl Post {
    fn add(&mut self, found: Found) {
        let alike = || {
            self.facts
                .iter()
                .enumerate()
                .filter(|(_, other)| other.pattern == found.pattern)
        };
        // Where GPUs and capabilities stand says which goes with which, and a traceback's last frame says who
        // raised it.
        let place_matters = matches!(
            found.fact,
            Fact::Gpu(_) | Fact::Capability(_) | Fact::Failing(_)
        );
        let limit = match found.fact {
            Fact::Listed { .. } => MAX_LISTED,
            _ => MAX_FACTS_PER_PATTERN,
        };
        match alike().count() {
            _ if !place_matters && alike().any(|(_, other)| other.fact == found.fact) => {}
            count if count == limit => {
                let last = alike().next_back().map_or(0, |(index, _)| index);
                self.facts[last] = found;
            }
            _ => self.facts.push(found),
        }
    }
}
