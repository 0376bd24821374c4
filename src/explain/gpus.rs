//! GPUs in running text: which words name one, and whether it is the one that fails.

use std::sync::LazyLock;

use regex::Regex;

use super::facts::Fact;
use super::patterns::Hit;
use super::text::pattern;
use crate::Gpu;

pub(super) const BRANDED: &str = concat!(
    r"(?:(?:\b|nvidia)(?:(?:geforce|quadro|tesla|gtx|gts|gt|rtx|nvs|grid|pro)[ _-]?){1,3}",
    r"(?:[a-z]{1,2})?\d{1,4}(?:\.\.\.|[a-z]{0,2})",
    r"(?:[ _-]?(?:ti|super|m|le|ada|blackwell)\b)*",
    r"|\b(?:(?:geforce|gtx) )*titan(?: ?(?:xp|x|v|z|black|rtx)\b)?(?: \(?(?:pascal|maxwell))?",
    r"|\b(?:jetson (?:agx )?(?:orin|xavier|thor|nano|tx[12]|tk1)",
    r"|agx (?:orin|xavier|thor)|orin|xavier nx|dgx spark)\b)"
);
/// Names without a brand. Those that are also words of other kinds, such as the power state P4, are left out.
pub(super) const BARE: &str = concat!(
    r"(?:\b|\dx|gpu)(?:(?:[abhkmpv]|gb|gh|mx ?)\d{2,4}[a-z]{0,2}|t4g?|l4|l[24]0s?|t\d{3,4}",
    r"|(?:10[3-8]0|16[356]0|[2-5]0[5-9]0|[79][5-8]0)(?: ?(?:ti|super)|s|m)?|[789][1-4]0mx?)\b"
);
pub(super) const WITH_CHIP: &str = r"\b(?:g[fkmpvahb]|tu|ad)\d{3}[a-z]{0,3} \[[^\]]{3,50}\]";

#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub(super) struct Mention {
    pub gpu: Gpu,
    pub by_tool: bool,
    /// The text says that it works, or is the previous card or the build machine's.
    pub is_bystander: bool,
}

static TOOL_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?:gpu ?[\d,]+:?|\| \d+|device \d+:|name ?[:=]|model:|cuda:\d|warning:) ?["']?(?:nvidia )?$"#,
    )
});
static TOOL_AFTER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^[\w ()-]{0,30} (?:with cuda capability|which is of)"));
static BYSTANDER_BEFORE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(?:(?:ran|runs|work(?:ed|s|ing)|fine|built|compiled) (?:\w+ ){0,3}(?:on|with|for)",
        r"|(?:upgrad|switch|mov|went)\w* from|replaced|instead of|previous(?:ly)?|used to \w+|switching to)",
        r"\W(?:[\w:]+\W{1,2}){0,4}$",
    ))
});
static BYSTANDER_AFTER: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^\W{0,2}(?:(?:and|it|machine|box|node|card|which|that|everything|the same code|this) ){0,2}",
        r"(?:work(?:s|ed)\b|(?:is|was|runs|ran) (?:fine|ok)|only drives|has no (?:problem|issue))",
    ))
});
static FAILING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"\b(?:not|never|but|fails?|\w+n't)\b",
        r"|\bto (?:an? |the |my )?(?:new )?(?:nvidia )?$|\bwith (?:an? |the )?new"
    ))
});

/// nvidia-smi cuts "GeForce GTX 1050" to "GeForce GTX 105...".
fn completed(start: &str) -> Option<Gpu> {
    let endings = ["", "0", "5", "00", "50", "60", "70", "80", "90"];
    let fitting: Vec<_> = endings
        .iter()
        .filter_map(|ending| Gpu::named(&format!("{start}{ending}")).ok())
        .collect();
    let mut cc: Vec<_> = fitting.iter().flat_map(|gpu| gpu.cc.clone()).collect();
    cc.sort();
    cc.dedup();
    Some(Gpu {
        cc,
        ..fitting.into_iter().next()?
    })
}

fn mention(hit: &Hit, name: &str) -> Option<Fact> {
    let mut gpu = name
        .strip_suffix("...")
        .map_or_else(|| Gpu::named(name).ok(), completed)?;
    if gpu.name == name {
        let brands = ["GeForce", "Quadro", "Tesla", "Titan", "Jetson", "Ti"];
        gpu.name = brands.iter().fold(name.to_uppercase(), |name, brand| {
            name.replace(&brand.to_uppercase(), brand)
        });
    }
    let by_tool = TOOL_BEFORE.is_match(hit.before) || TOOL_AFTER.is_match(hit.after);
    let said_to_work = BYSTANDER_BEFORE.find(hit.before).is_some_and(|words| {
        !FAILING.is_match(words.as_str())
            && !hit.before[..words.start()].trim_end().ends_with("not")
            && !words.as_str().contains(". ")
    });
    Some(Fact::Gpu(Mention {
        gpu,
        by_tool,
        is_bystander: !by_tool && (said_to_work || BYSTANDER_AFTER.is_match(hit.after)),
    }))
}

pub(super) fn read(hit: &Hit) -> Option<Fact> {
    mention(hit, hit.whole())
}

/// A bare name must not be part of a path, a version or a quantity, and a bare number needs a word that leads
/// to it.
pub(super) fn read_bare(hit: &Hit) -> Option<Fact> {
    static LEADS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"(?:\b(?:my|an?|the|on|with|have|dual|two|nvidia|gpu|card|old|new|is)|\dx?)[ :]+$")
    });
    static QUANTITY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"^(?:[./\\_:]\w| ?(?:[mgk]i?b|ms|mhz|x ?\d|steps?|it|samples|images|lines?|epochs?)\b)",
        )
    });
    let name = hit.whole().trim_start_matches("gpu");
    let name = name
        .split_once('x')
        .filter(|(count, _)| count.parse::<u8>().is_ok())
        .map_or(name, |(_, name)| name);
    let is_number = hit
        .whole()
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b's');
    let led = LEADS.find(hit.before).is_some_and(|lead| {
        !lead.as_str().starts_with(|c: char| c.is_ascii_digit()) || lead.as_str().contains('x')
    });
    let in_a_word = hit.before.ends_with(['/', '\\', '.', '_', '=', '@'])
        || hit.before.ends_with('-') && !hit.before.ends_with("nvidia-");
    let is_list_item = hit.before.ends_with(", ") && name.len() == 4 && name > "3000";
    let is_power_state = name == "p10" || name == "p12";
    (!in_a_word
        && !is_power_state
        && !QUANTITY.is_match(hit.after)
        && (!is_number || led || is_list_item))
        .then(|| mention(hit, name))?
}
