//! Variables that list targets: torch's, CMake's and a project's own.

use std::collections::HashMap;

use kernelfit_fatbin::{Arch, ImageKind};

use super::{Finder, Item, PTX_LIST, Spelling, both};
use crate::ComputeCapability;
use crate::make::lint::text::{Language, Statement, Text};
use crate::model::facts;
use crate::model::inventory::Image;

/// What PyTorch's names stand for. Its extension builder gives the last of each PTX too.
const TORCH_NAMES: [(&str, &str); 15] = [
    ("Kepler+Tesla", "3.7"),
    ("Kepler", "3.5+PTX"),
    ("Maxwell+Tegra", "5.3"),
    ("Maxwell", "5.0 5.2+PTX"),
    ("Pascal", "6.0 6.1+PTX"),
    ("Volta+Tegra", "7.2"),
    ("Volta", "7.0+PTX"),
    ("Turing", "7.5+PTX"),
    ("Ampere+Tegra", "8.7"),
    ("Ampere", "8.0 8.6+PTX"),
    ("Ada", "8.9+PTX"),
    ("Hopper", "9.0+PTX"),
    ("Blackwell+Tegra", "11.0"),
    ("Blackwell", "10.0 12.0+PTX"),
    ("Rubin", "10.7+PTX"),
];

/// FindCUDA's function, which takes PyTorch's spelling.
const SELECT: &str = "cuda_select_nvcc_arch_flags(";

pattern!(
    VARIABLE,
    r#"(?:-D)?\b([A-Za-z_]\w*)(?::[A-Z]+)?["']?[\]}]?(\s*(?:[:+?]?=|,|:-|:)[ \t]*|\s+)(?:\\?["'\[(]){0,2}"#
);
pattern!(
    OTHER_LIST,
    r"(?i)^(?:\w*_)?(?:(?:cuda|gpu|nvcc|nv|sm)_?(?:arch(?:s|es|itectures?)?(?:_bin|_list)?|models?|cc|sms?)",
    r"|compute(?:_cap(?:s|ability|abilities)?)?|sms)$"
);
pattern!(
    IS_LIMIT,
    r"(?i)min|max|known|supported|limit|default_|common|all_"
);
pattern!(
    TOKEN,
    r"^(?:(?:sm_|compute_)?\d{1,3}(?:\.\d)?[af]?(?:\+PTX|-real|-virtual)?",
    r"|[A-Za-z]+(?:-major|\+Tesla|\+Tegra)?(?:\+PTX)?)\b",
    // FindCUDA's `21(20)` is machine code for 2.1 from the PTX of 2.0.
    r"(?:\(\d{1,2}\.?\d\))?"
);
pattern!(REFERENCE, r"^(?:\$[{(]?|%|\{)([A-Za-z_]\w*)");
pattern!(SEPARATOR, r#"^(?:["'],\s*["']|\\;|[;,] *|[ \t]+)"#);

/// The spelling that a variable's name alone shows.
fn spelling_of(name: &str) -> Option<Spelling> {
    match name {
        "TORCH_CUDA_ARCH_LIST" => Some(Spelling::Torch),
        "CMAKE_CUDA_ARCHITECTURES" | "CUDA_ARCHITECTURES" | "CUDAARCHS" => Some(Spelling::Cmake),
        _ if OTHER_LIST.is_match(name.as_bytes()) && !IS_LIMIT.is_match(name.as_bytes()) => {
            Some(Spelling::Other)
        }
        _ => None,
    }
}

/// Finds `archs` in `-DCMAKE_CUDA_ARCHITECTURES="$archs"`: whatever its name, it is a list of targets too.
pub(super) fn feeding(text: &Text) -> HashMap<&str, Spelling> {
    let mask = text.mask.as_bytes();
    let mut feeding = HashMap::new();
    let mut from = 0;
    while let Some(found) = VARIABLE.captures_at(mask, from) {
        let (Some(name), Some(all)) = (found.get(1), found.get(0)) else {
            break;
        };
        from = name.end();
        let is_definition = text.mask[..name.start()].ends_with('-');
        let name = &text.mask[name.range()];
        let name = if is_definition {
            name.strip_prefix('D').unwrap_or(name)
        } else {
            name
        };
        let Some(reference) = REFERENCE
            .captures(&mask[all.end()..])
            .and_then(|found| found.get(1))
        else {
            continue;
        };
        if let Some(spelling) = spelling_of(name) {
            feeding.insert(&text.mask[all.end()..][reference.range()], spelling);
        }
    }
    feeding
}

impl Finder<'_> {
    pub(super) fn add_variables(&mut self, statement: &Statement) {
        let text = self.text;
        let mut from = statement.span.start;
        let mask = &text.mask.as_bytes()[..statement.span.end];
        while let Some(found) = VARIABLE.captures_at(mask, from) {
            let (Some(name), Some(operator), Some(all)) =
                (found.get(1), found.get(2), found.get(0))
            else {
                break;
            };
            from = name.end();
            let before = &text.mask[..name.start()];
            let operator = text.mask[operator.range()].trim();
            let name = &text.mask[name.range()];
            let name = name
                .strip_prefix('D')
                .filter(|_| before.ends_with('-'))
                .unwrap_or(name);
            let is_set = match operator {
                "" => {
                    matches!(text.language, Language::Cmake | Language::Docker)
                        && !before.ends_with("${")
                }
                ":-" | ":=" => true,
                ":" => before.ends_with(['"', '\'']) && text.language == Language::Python,
                _ => !before.ends_with(['$', '{', '%']),
            };
            if !is_set {
                continue;
            }
            let Some(spelling) = self.spelling(name, before, &text.mask[all.end()..]) else {
                continue;
            };
            let adds = operator == "+="
                || self.assigned(statement) == (Some(name.to_owned()), true)
                    && !text.mask[statement.span.clone()].contains(":-");
            self.add_list(spelling, name, adds, all.end(), statement);
        }
    }

    fn spelling(&self, name: &str, before: &str, value: &str) -> Option<Spelling> {
        let by_name = spelling_of(name);
        if by_name.is_some_and(|spelling| spelling != Spelling::Other) {
            return by_name;
        }
        if before[before.len().saturating_sub(SELECT.len())..].eq_ignore_ascii_case(SELECT) {
            return Some(Spelling::Torch);
        }
        if let Some(spelling) = self.feeding.get(name) {
            return Some(*spelling);
        }
        if !self.is_about_cuda && !name.to_ascii_lowercase().contains("compute_cap") {
            return None;
        }
        let is_one_target = name.ends_with("ARCH")
            && value.starts_with("sm_")
            && !IS_LIMIT.is_match(name.as_bytes());
        by_name.or(is_one_target.then_some(Spelling::Other))
    }

    fn add_list(
        &mut self,
        spelling: Spelling,
        name: &str,
        adds: bool,
        start: usize,
        statement: &Statement,
    ) {
        let text = self.text;
        let mask = &text.mask[..statement.span.end];
        let mut at = start;
        let mut items = Vec::new();
        let mut is_open = false;
        // The list may start with the variable's earlier value.
        for earlier in [
            format!("${{{name}}}"),
            format!("$({name})"),
            format!("${name}"),
        ] {
            at += mask[at..].strip_prefix(&earlier).map_or(0, |rest| {
                mask.len() - at - rest.trim_start_matches([' ', ';']).len()
            });
        }
        let is_cmake = text.language == Language::Cmake;
        while let Some(token) = TOKEN
            .find(&mask.as_bytes()[at..])
            .map(|token| at..at + token.end())
        {
            match self.entry(spelling, &mask[token.clone()]) {
                Some(images) if images.is_empty() => is_open = true,
                Some(mut images) => {
                    // OpenCV's list is of machine code, and its PTX has a list of its own.
                    if name.ends_with("_BIN") && !PTX_LIST.is_match(text.mask.as_bytes()) {
                        images.retain(|image| image.kind == ImageKind::Cubin);
                    }
                    let needs = images.iter().map(|image| image.cc()).collect();
                    let guarded = statement.guarded;
                    items.push(Item {
                        span: token.clone(),
                        images,
                        needs,
                        is_inverted: false,
                        guarded,
                        is_optional: statement.conditional,
                        is_part: false,
                        statement: statement.span.clone(),
                        glue: None,
                        is_whole: true,
                    });
                }
                None if mask[at..].starts_with(|c: char| c.is_ascii_digit()) => return,
                None => break,
            }
            let rest = &mask[token.end..];
            let across_lines = if is_cmake {
                rest.len()
                    - rest
                        .trim_start_matches(|c: char| c.is_whitespace() || c == '"')
                        .len()
            } else {
                0
            };
            at = token.end
                + SEPARATOR
                    .find(rest.as_bytes())
                    .map_or(0, |found| found.end())
                    .max(across_lines);
        }
        if items.is_empty() {
            // The list is another variable's value, which this file may not show.
            if spelling != Spelling::Other
                && !is_open
                && at == start
                && REFERENCE.is_match(&mask.as_bytes()[at..])
            {
                let place = self.setting(spelling, Some(name), adds);
                self.settings[place].computed.get_or_insert(at..at + 1);
            }
            return;
        }
        let is_array =
            mask[..start].ends_with(['(', '[']) || mask[..start - 1].ends_with(['(', '[']);
        let place = self.setting(spelling, Some(name), adds);
        let setting = &mut self.settings[place];
        setting.is_open |= is_open;
        let goes_on = mask[at..].starts_with(['$', '{'])
            && (is_cmake || text.quotes[at] != 0 || text.language == Language::Make);
        setting.computed = setting.computed.take().or(goes_on.then_some(at..at + 1));
        setting.items.extend(items);
        setting.is_single = spelling == Spelling::Other
            && setting.items.len() == 1
            && !is_array
            && !name.to_ascii_uppercase().ends_with(['S', 'T', 'N']);
    }

    /// The images of one entry. None at all for a word that leaves the choice to the compiler.
    fn entry(&self, spelling: Spelling, token: &str) -> Option<Vec<Image>> {
        if ["native", "all", "all-major", "auto", "common"]
            .contains(&token.to_ascii_lowercase().as_str())
        {
            return Some(Vec::new());
        }
        let token = token.split('(').next().unwrap_or(token);
        let (name, ptx) = token
            .strip_suffix("+PTX")
            .map_or((token, false), |name| (name, true));
        if let Some((_, entries)) = TORCH_NAMES
            .iter()
            .find(|(known, _)| *known == name && spelling != Spelling::Cmake)
        {
            let mut images: Vec<_> = entries
                .split(' ')
                .filter_map(|entry| self.entry(Spelling::Torch, entry))
                .flatten()
                .collect();
            images.extend(images.last().filter(|_| ptx).map(|&last| Image {
                kind: ImageKind::Ptx,
                ..last
            }));
            return Some(images);
        }
        let (number, kind) = name.split_once('-').unwrap_or((name, ""));
        let arch = Arch::parse(
            &number
                .trim_start_matches("sm_")
                .trim_start_matches("compute_")
                .replace('.', ""),
        )?;
        facts::capability(facts::renamed(ComputeCapability::from_number(arch.number)))?;
        Some(match spelling {
            Spelling::Torch => both(arch, true, ptx),
            _ if number.starts_with("compute_") => both(arch, false, true),
            Spelling::Other if kind.is_empty() => both(arch, true, ptx || self.own_lists_have_ptx),
            _ => both(arch, kind != "virtual", kind != "real"),
        })
    }
}
