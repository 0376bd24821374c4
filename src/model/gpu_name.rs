//! From a GPU's name, as people and drivers write it, to its compute capability.
//!
//! A name is a *stem* (`1080`, `k40`, `titan`), *variants* that make another product of it (`ti`, `m`), and
//! *lines* that people leave out at will (`geforce`, `ada`). Other words say nothing about the chip.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::facts::{self, cell, rows};
use super::version::ComputeCapability;
use crate::error::{Error, Result};

/// Product lines with their weight: a generation outweighs a brand, as in "Quadro RTX 6000 Ada".
const LINES: [(&str, u32); 14] = [
    ("geforce", 1),
    ("quadro", 1),
    ("tesla", 1),
    ("grid", 1),
    ("nvs", 1),
    ("cmp", 1),
    ("rtx", 1),
    ("tegra", 1),
    ("jetson", 1),
    ("pro", 4),
    ("ada", 4),
    ("blackwell", 4),
    ("pascal", 4),
    ("maxwell", 4),
];
const GEFORCE_SERIES: [&str; 3] = ["gtx", "gts", "gt"];
const OTHER_WORDS: [&str; 2] = ["nvidia", "super"];
/// Stems without a number. "Orin Nano" is an Orin, so order matters.
const WORD_STEMS: [&str; 8] = [
    "titan", "orin", "xavier", "thor", "spark", "nano", "vr", "rubin",
];
const PREFIXES: [&str; 22] = [
    "a", "b", "c", "h", "k", "l", "m", "n", "p", "t", "v", "x", "ax", "gb", "gh", "gp", "gv", "mx",
    "pg", "ph", "tk", "tx",
];
const VARIANTS: [&str; 14] = [
    "gt", "gtx", "ti", "m", "mx", "a", "le", "d", "x", "xp", "v", "z", "black", "ultra",
];
const OTHER_MAKERS: [&str; 9] = [
    "amd", "radeon", "rx", "instinct", "vega", "intel", "arc", "apple", "ati",
];

/// A whole line of lspci or nvidia-smi is shorter.
const MAX_NAME_LEN: usize = 400;

type Found = (String, Vec<ComputeCapability>);

#[derive(Debug, Default)]
struct Name {
    /// Every stem that the text could mean, the likeliest first, each with its variants.
    stems: Vec<(String, Vec<String>)>,
    lines: BTreeSet<&'static str>,
}

struct Product {
    title: String,
    name: Name,
    cc: ComputeCapability,
}

static PRODUCTS: LazyLock<Vec<Product>> = LazyLock::new(|| {
    let expand = |[cc, line, models]: [&'static str; 3]| {
        models.split(", ").map(move |model| {
            let title = if line == "-" {
                model.to_owned()
            } else {
                format!("{line} {model}")
            };
            Product {
                name: Name::parse(&title),
                title,
                cc: cell(cc),
            }
        })
    };
    rows(include_str!("../../data/products.tsv"))
        .flat_map(expand)
        .collect()
});

/// Splits "RTXA6000-48Q" into rtx, a, 6000, 48, q.
fn tokens(text: &str) -> Vec<String> {
    let text = text.to_ascii_lowercase();
    let vocabulary = || {
        LINES
            .iter()
            .map(|(line, _)| line)
            .chain(&GEFORCE_SERIES)
            .chain(&OTHER_WORDS)
            .chain(&["titan"])
    };
    let mut tokens = Vec::new();
    for run in text.as_bytes().chunk_by(|a, b| {
        (a.is_ascii_digit(), a.is_ascii_alphabetic())
            == (b.is_ascii_digit(), b.is_ascii_alphabetic())
    }) {
        let Some(mut run) = std::str::from_utf8(run)
            .ok()
            .filter(|_| run[0].is_ascii_alphanumeric())
        else {
            continue;
        };
        // "processor" is not "pro", so a split must leave something that can be a token itself.
        let can_follow = |rest: &str| {
            rest.len() <= 2 || rest == "black" || vocabulary().any(|word| rest.starts_with(word))
        };
        while let Some(word) = vocabulary()
            .chain(&["ti"])
            .find(|word| run.strip_prefix(**word).is_some_and(can_follow))
        {
            tokens.push((*word).to_owned());
            run = &run[word.len()..];
        }
        tokens.extend((!run.is_empty()).then(|| run.to_owned()));
    }
    tokens
}

impl Name {
    fn parse(text: &str) -> Self {
        let tokens = tokens(text);
        let at = |index: Option<usize>| {
            index
                .and_then(|index| tokens.get(index))
                .map_or("", String::as_str)
        };
        let is_number = |token: &str| token.starts_with(|c: char| c.is_ascii_digit());
        let variants_after = |index: usize| {
            // In "GTX 750 v2" the letter belongs to the next number.
            let is_variant = |&at_index: &usize| {
                let token = at(Some(at_index));
                VARIANTS.contains(&token) && !(token == "v" && at(Some(at_index + 1)) == "2")
            };
            (index + 1..)
                .take_while(is_variant)
                .map(|index| tokens[index].clone())
                .collect()
        };

        let mut name = Self::default();
        for (index, token) in tokens.iter().enumerate() {
            let line = if GEFORCE_SERIES.contains(&token.as_str()) {
                "geforce"
            } else {
                token
            };
            name.lines.extend(
                LINES
                    .iter()
                    .map(|(known, _)| *known)
                    .find(|known| *known == line),
            );
            let before = at(index.checked_sub(1));
            // In "8xA100" the x counts GPUs, and "24 GB" is memory.
            let follows_number = is_number(at(index.checked_sub(2)));
            let prefix = before
                .strip_prefix('x')
                .filter(|_| follows_number)
                .unwrap_or(before);
            let prefix = if PREFIXES.contains(&prefix) && !(follows_number && prefix == "gb") {
                prefix
            } else {
                ""
            };
            let is_memory =
                prefix.is_empty() && matches!(at(Some(index + 1)), "gb" | "gib" | "mb" | "mib");
            if is_number(token) && !is_memory {
                name.stems
                    .push((format!("{prefix}{token}"), variants_after(index)));
            }
        }
        // A word comes first in "Titan X 12", and last in "GTX 1060 VR Ready".
        for stem in WORD_STEMS {
            if let Some(index) = tokens.iter().position(|token| token == stem) {
                let place = if stem == "titan" { 0 } else { name.stems.len() };
                name.stems
                    .insert(place, (stem.to_owned(), variants_after(index)));
            }
        }
        name
    }

    fn shared_weight(&self, other: &Self) -> u32 {
        LINES
            .iter()
            .filter(|(line, _)| self.lines.contains(line) && other.lines.contains(line))
            .map(|(_, weight)| weight)
            .sum()
    }
}

/// Keeps the products that pass `test`, unless none does.
fn prefer(products: &mut Vec<&Product>, test: impl Fn(&Product) -> bool) {
    if products.iter().any(|product| test(product)) {
        products.retain(|product| test(product));
    }
}

fn products_named(name: &Name) -> Vec<&'static Product> {
    for (stem, variants) in &name.stems {
        let variants_of = |product: &'static Product| {
            product
                .name
                .stems
                .iter()
                .find(|(known, _)| known == stem)
                .map(|(_, variants)| variants)
        };
        let is_main_stem =
            |product: &Product| product.name.stems.iter().any(|(known, _)| known == stem);
        let mut found: Vec<_> = PRODUCTS
            .iter()
            .filter(|product| is_main_stem(product))
            .collect();
        let Some(weight) = found
            .iter()
            .map(|product| product.name.shared_weight(name))
            .max()
        else {
            continue;
        };
        let is_bare_number = stem.starts_with(|c: char| c.is_ascii_digit());
        if is_bare_number
            && (stem.len() < 3 && !name.lines.contains("cmp")
                || weight == 0 && !name.lines.is_empty())
        {
            continue;
        }
        found.retain(|product| product.name.shared_weight(name) == weight);
        if found
            .iter()
            .any(|product| variants_of(product) == Some(variants))
        {
            found.retain(|product| variants_of(product) == Some(variants));
        }
        prefer(&mut found, |product| product.name.lines == name.lines);
        return found;
    }
    Vec::new()
}

/// Reads "8.6", "sm_86", "compute_90a" or "cc 8.6".
fn spelled_capability(text: &str) -> Option<ComputeCapability> {
    let text = text.to_ascii_lowercase();
    let labels = ["compute capability", "compute", "sm", "cc"];
    let rest = labels
        .iter()
        .find_map(|label| text.strip_prefix(label))
        .unwrap_or(&text);
    let rest = rest
        .trim_start_matches([' ', '_', '-', ':'])
        .trim_end_matches(['a', 'f'])
        .replace(',', ".");
    if rest.matches('.').count() > 1 {
        return None;
    }
    let cc = match rest.parse::<u16>() {
        Ok(number)
            if rest.len() < text.len() && !text.starts_with(|c: char| c.is_ascii_digit())
                || (20..130).contains(&number) =>
        {
            ComputeCapability::from_number(number)
        }
        _ => rest.parse().ok()?,
    };
    Some(facts::renamed(cc))
}

/// A display name and every capability that `text` may stand for, in ascending order.
pub(crate) fn look_up(text: &str) -> Result<Found> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || "\u{feff}\"'“”‘’`".contains(c));
    if text.len() > MAX_NAME_LEN {
        return Err(Error::new(format!(
            "a text of {} bytes is no GPU's name",
            text.len()
        )));
    }
    let text = &text.split_whitespace().collect::<Vec<_>>().join(" ");
    if names_several(text) {
        return Err(Error::new(format!("\"{text}\" names several GPUs"))
            .with_hint("give each on its own, as in --gpu T4 --gpu 1080ti"));
    }
    identify(text)?.ok_or_else(|| unknown(text))
}

/// Whether it falls into two names that cannot be one GPU's. Taking the first would answer for half of the
/// question.
fn names_several(text: &str) -> bool {
    // A driver's version and a wattage look like model numbers.
    static ASIDE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(
            r"(?i-u:\((?:rev|uuid)[ -(*-~]*\)|\b\d{3}\.\d[\d.]*|\bdriver:? \d+|\b\d+ ?(?:w|mhz)\b)",
        )
        .expect("the pattern is constant")
    });
    // lspci names one chip, and every product that has it.
    if !text.contains([',', ';', ' ', '/'])
        || text
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|word| facts::chip_capability(word).is_some())
            && text.contains('[')
    {
        return false;
    }
    let text = &*ASIDE.replace_all(text, "");
    // A bare number after a name may be its memory or its PCIe version, and "Nano" is part of "Orin Nano".
    let is_spelled = |piece: &str| spelled_capability(piece).is_some();
    let capabilities = |piece: &str| {
        Some(identify(piece).ok()??.1).filter(|_| piece.contains(|c: char| c.is_ascii_digit()))
    };
    let is_two = |at: usize| {
        let first = text[..at].trim();
        let rest = text[at + 1..].trim();
        let second = rest.split([',', ';']).next().unwrap_or(rest).trim();
        let is_aside = text[at..].starts_with(' ') && is_spelled(first) != is_spelled(second);
        let disjoint = || {
            Some((capabilities(first)?, capabilities(second)?))
                .map(|(a, b)| !a.iter().any(|cc| b.contains(cc)))
        };
        !is_aside && disjoint() == Some(true)
    };
    text.match_indices([',', ';', ' ', '/'])
        .any(|(at, _)| is_two(at))
}

fn identify(text: &str) -> Result<Option<Found>> {
    if let Some(cc) = spelled_capability(text) {
        return match facts::capability(cc) {
            Some(_) => Ok(Some((format!("sm_{}", cc.number()), vec![cc]))),
            None => {
                let known: Vec<_> = facts::CAPABILITIES
                    .iter()
                    .map(|row| row.cc.to_string())
                    .collect();
                Err(
                    Error::new(format!("no NVIDIA GPU has compute capability {cc}"))
                        .with_hint(format!("the known ones are {}", known.join(", "))),
                )
            }
        };
    }
    let words = || text.split(|c: char| !c.is_ascii_alphanumeric());
    let is_instinct = |word: &str| {
        word.to_ascii_lowercase()
            .strip_prefix("mi")
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    if words().any(is_instinct)
        || words().any(|word| {
            OTHER_MAKERS.contains(
                &word
                    .to_ascii_lowercase()
                    .trim_end_matches(|c: char| c.is_ascii_digit()),
            )
        })
    {
        return Err(Error::new(format!(
            "\"{text}\" is not an NVIDIA GPU, and CUDA runs on no other"
        )));
    }
    if let Some(cc) = words().find_map(facts::chip_capability) {
        return Ok(Some((text.to_owned(), vec![cc])));
    }
    let name = Name::parse(text);
    let products = products_named(&name);
    let Some(first) = products.first() else {
        return Ok(None);
    };
    let capabilities: BTreeSet<_> = products.iter().map(|product| product.cc).collect();
    // "1080ti" reads better as the product's title, but a fuller name than ours is kept as it was given.
    let one_title = products.iter().all(|product| product.title == first.title);
    let says_no_more = tokens(text)
        .iter()
        .all(|token| tokens(&first.title).contains(token));
    let name = if one_title && says_no_more {
        &first.title
    } else {
        text
    };
    Ok(Some((name.to_owned(), capabilities.into_iter().collect())))
}

fn unknown(text: &str) -> Error {
    let typed = tokens(text);
    let stems = Name::parse(text).stems;
    let squeezed = typed
        .iter()
        .filter(|token| *token != "nvidia")
        .take(8)
        .cloned()
        .collect::<String>();
    let distance = |product: &Product| {
        // The right number under the wrong brand, as in "RTX 1080", is the nearest miss of all.
        if product
            .name
            .stems
            .first()
            .is_some_and(|stem| stem.0.len() > 2 && stems.contains(stem))
        {
            return Some(0);
        }
        let tokens = tokens(&product.title);
        (0..tokens.len())
            .map(|skip| strsim::damerau_levenshtein(&squeezed, &tokens[skip..].concat()))
            .min()
    };
    let mut near: Vec<_> = PRODUCTS
        .iter()
        .filter_map(|product| Some((distance(product)?, &product.title)))
        .collect();
    near.retain(|&(distance, _)| distance <= (squeezed.len() / 3).min(3));
    near.sort_by_key(|&(distance, title)| (distance, std::cmp::Reverse(title)));
    near.dedup();
    let best = near.first().map(|&(distance, _)| distance);
    let titles: Vec<_> = near
        .iter()
        .filter(|(distance, _)| Some(*distance) == best)
        .take(4)
        .map(|(_, title)| title.as_str())
        .collect();
    let by_number = "give its compute capability, such as --gpu 8.6 (nvidia-smi --query-gpu=compute_cap --format=csv)";
    Error::new(format!("no GPU is known by the name \"{text}\"")).with_hint(match titles[..] {
        [] => by_number.to_owned(),
        _ => format!("did you mean {}? Or {by_number}", titles.join(", ")),
    })
}
