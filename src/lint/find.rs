//! Reads the lists of targets in a build file: nvcc's flags, and variables such as TORCH_CUDA_ARCH_LIST.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use kernelfit_fatbin::{Arch, ImageKind};
use regex::bytes::{Captures, Regex, RegexBuilder};

use super::text::{Language, Statement, Text};
use crate::ComputeCapability;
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

macro_rules! pattern {
    ($name:ident, $($text:expr),+) => {
        static $name: LazyLock<Regex> =
            LazyLock::new(|| RegexBuilder::new(&[$($text),+].concat()).unicode(false).build().expect("the pattern is constant"));
    };
}
/// What stands between a flag and its value, in a command line or in Python's strings.
const GLUE: &str = r#"(=|;|["'],\s*["']|["']\)\s*[\w.]+\(["']|[\s\\]+)"#;
const CODE: &str = r#"(\[[\w, ]+\]|\\"[\w,]+\\"|"[\w,]+"|\\?'[\w,]+\\?'|(?:sm|compute|lto)_\d+[af]?(?:,(?:sm|compute|lto)_\d+[af]?)*\b)"#;
pattern!(GENCODE, r"(?:--?gencode|--generate-code)", GLUE, r#"(["']?)arch=(compute_\d+[af]?), ?code="#, CODE);
pattern!(
    ARCH,
    r"(?:\B--?arch|--gpu-architecture)",
    GLUE,
    r#"(["']?)((?:sm|compute)_\d+[af]?|native|all-major|all)\b"#
);
pattern!(CODE_FLAG, r"(?:\B--?code|--gpu-code)", GLUE, CODE);
pattern!(BARE_GENCODE, r"\barch=(compute_\d+[af]?), ?code=", CODE);
pattern!(COMPUTED, r#"(?:=|-arch +)(?:compute|sm)_(?:[$%{@]|["'] *\+)"#);
pattern!(COMPUTED_PTX, r#"(?:code=[\[\\"',\w$(){}]*compute_|-arch[= ](?:sm|compute)_)[$%{@"']"#);
pattern!(SINGLE_OUTPUT, r#"[\s"']--?(?:ptx|cubin)\b"#);
pattern!(CUBIN_OUTPUT, r#"[\s"']--?cubin\b"#);
pattern!(PTX_LIST, r#"ARCH_PTX[^\n\d]{1,12}\d"#);
pattern!(NEW_COMMAND, r"Extension\(|\bnvcc\b");
pattern!(
    IS_TALK,
    r"(?i)^\s*@?(?:echo|printf?|message|raise|warnings?|log(?:ger|ging)?|assert|if|elif|elseif|ifn?eq|\$\((?:info|warning|error))\b"
);
// Such a statement names targets in order to be rid of them.
pattern!(
    IS_EDITING,
    r"\b(?:sed|grep|perl|filter-out|subst|patsubst|REMOVE_ITEM|REPLACE|FILTER) +[^=\s]|\.(?:remove|replace|sub)\("
);
pattern!(
    ASSIGNMENT,
    r#"(?i)^\s*(?:(?:export|override|local|set)\s+"?|set\s*\(\s*|((?:list|string)\s*\(\s*APPEND)\s+)?([a-z_][\w.]*?(?:\[[^\]]*\])?)"#,
    r"(?:\s*(\+=|\.(?:append|extend)\()|\s*[:?]?=|\s)"
);
pattern!(
    VARIABLE,
    r#"(?:-D)?\b([A-Za-z_]\w*)(?::[A-Z]+)?["']?[\]}]?(\s*(?:[:+?]?=|,|:-)[ \t]*|\s+)(?:\\?["'\[(]){0,2}"#
);
pattern!(
    OTHER_LIST,
    r"(?i)^(?:\w*_)?(?:(?:cuda|gpu|nvcc|nv|sm)_?(?:arch(?:s|es|itectures?)?(?:_bin|_list)?|models?|cc|sms?)|compute(?:_cap(?:s|ability|abilities)?)?|sms)$"
);
pattern!(IS_LIMIT, r"(?i)min|max|known|supported|limit|default_|common|all_");
pattern!(
    TOKEN,
    r"^(?:(?:sm_|compute_)?\d{1,3}(?:\.\d)?[af]?(?:\+PTX|-real|-virtual)?|[A-Za-z]+(?:-major|\+Tesla|\+Tegra)?(?:\+PTX)?)\b"
);
pattern!(SEPARATOR, r#"^(?:["'],\s*["']|\\;|[;,] *|[ \t]+)"#);

/// How a list spells its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    Flags,
    Torch,
    Cmake,
    /// A variable of the project's own.
    Other,
}

/// One flag, or one entry of a variable.
pub(super) struct Item {
    pub span: Range<usize>,
    pub images: Vec<Image>,
    /// The targets that nvcc must know.
    pub needs: Vec<ComputeCapability>,
    /// Whether it asks for code older than its own virtual target, which every nvcc rejects.
    pub is_inverted: bool,
    pub guarded: bool,
    /// Whether it stands under any condition, and so may go unused.
    pub is_optional: bool,
    /// Whether it stands in one of several variables, which may go unused too.
    pub is_part: bool,
    pub statement: Range<usize>,
    /// What stands between `-gencode` and its value.
    pub glue: Option<Range<usize>>,
    /// Whether it is a whole flag or entry, which can be removed or have another put beside it.
    pub is_whole: bool,
}

/// The targets that go into one compilation.
pub(super) struct Setting {
    pub spelling: Spelling,
    pub items: Vec<Item>,
    /// Where further targets are computed, if they are.
    pub computed: Option<Range<usize>>,
    /// Whether it lets the compiler choose, as `native` does.
    pub is_open: bool,
    /// Whether it can hold one target only.
    pub is_single: bool,
}

impl Setting {
    fn new(spelling: Spelling) -> Self {
        Self { spelling, items: Vec::new(), computed: None, is_open: false, is_single: false }
    }
}

/// GENCODE_SM35 and GENCODE_SM50 are parts of one list.
fn is_part(variable: &str) -> bool {
    variable.bytes().filter(u8::is_ascii_digit).count() >= 2
}

fn images_in(names: &str) -> Vec<Image> {
    names
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter_map(|name| name.parse().ok())
        .collect()
}

fn both(arch: Arch, cubin: bool, ptx: bool) -> Vec<Image> {
    let kinds = [(cubin, ImageKind::Cubin), (ptx, ImageKind::Ptx)].into_iter().filter(|(wanted, _)| *wanted);
    kinds.map(|(_, kind)| Image::new(kind, arch)).collect()
}

pub(super) fn settings(text: &Text) -> Vec<Setting> {
    let lower = text.mask.to_ascii_lowercase();
    if !["arch", "sm_", "sms", "compute", "cuda"].iter().any(|word| lower.contains(word)) {
        return Vec::new();
    }
    let code = |statement: &Statement| text.mask[statement.span.clone()].as_bytes();
    // `$(subst .,,$(COMPUTE))` only spells a computed target.
    let is_editing =
        |statement: &Statement| IS_EDITING.is_match(code(statement)) && !COMPUTED.is_match(code(statement));
    let mut finder = Finder {
        text,
        settings: Vec::new(),
        latest: HashMap::new(),
        is_about_cuda: ["cuda", "nvcc", "gencode"].iter().any(|word| lower.contains(word))
            || text.language == Language::Make,
        // Where a project's own list ends up is not followed, so PTX is assumed unless its flags show none.
        own_lists_have_ptx: !COMPUTED.is_match(text.mask.as_bytes())
            || COMPUTED_PTX.is_match(text.mask.as_bytes()),
        flags: flags(text),
    };
    for statement in text
        .statements()
        .iter()
        .filter(|statement| !IS_TALK.is_match(code(statement)) && !is_editing(statement))
    {
        finder.add_flags(statement);
        finder.add_variables(statement);
    }
    let mut settings = finder.settings;
    // Computed flags most likely come from the file's own list.
    let has_own_list = settings.iter().any(|setting| setting.spelling == Spelling::Other);
    settings.retain(|setting| !setting.items.is_empty() || setting.computed.is_some() && !has_own_list);
    settings
}

/// Every flag of the file, in order. One flag may span two of Python's statements.
fn flags(text: &Text) -> Vec<Item> {
    let mask = text.mask.as_bytes();
    let group =
        |captures: &Captures, index| captures.get(index).map_or("", |found| &text.mask[found.range()]);
    let item = |span: Range<usize>, quote: &str, virtual_arch: &str, images: Vec<Image>| {
        let closes = !quote.is_empty() && text.mask[span.end..].starts_with(quote);
        let needs = images.iter().copied().chain(images_in(virtual_arch)).map(Image::cc).collect();
        let is_inverted =
            images_in(virtual_arch).iter().any(|from| images.iter().any(|to| to.cc() < from.cc()));
        Item {
            span: span.start..span.end + usize::from(closes),
            images,
            needs,
            is_inverted,
            guarded: false,
            is_optional: false,
            is_part: false,
            statement: 0..0,
            glue: None,
            is_whole: true,
        }
    };
    let whole = |captures: &Captures| captures.get(0).map_or(0..0, |found| found.range());
    let mut items: Vec<_> = GENCODE
        .captures_iter(mask)
        .map(|found| Item {
            glue: found.get(1).map(|glue| glue.range()),
            ..item(whole(&found), group(&found, 2), group(&found, 3), images_in(group(&found, 4)))
        })
        .collect();
    for found in BARE_GENCODE.captures_iter(mask) {
        if items
            .binary_search_by(|item| item.span.start.cmp(&whole(&found).start))
            .is_err_and(|next| next == 0 || items[next - 1].span.end <= whole(&found).start)
        {
            let place = items.partition_point(|item| item.span.start < whole(&found).start);
            items.insert(
                place,
                Item {
                    is_whole: false,
                    ..item(whole(&found), "", group(&found, 1), images_in(group(&found, 2)))
                },
            );
        }
    }
    for found in ARCH.captures_iter(mask) {
        let (span, name) = (whole(&found), group(&found, 3));
        let named = images_in(name)
            .first()
            .map(|image| both(image.arch, image.kind == ImageKind::Cubin, true))
            .unwrap_or_default();
        // With -code beside it, -arch only names the virtual architecture.
        let line = text.line(span.start);
        let reach = line.start..line.end.max(span.end + 80).min(mask.len());
        let is_next = |code: &Range<usize>| {
            code.start > span.end
                && text.mask[span.end..code.start].chars().all(|c| " \t\r\n\\\"',".contains(c))
        };
        let mut codes = CODE_FLAG
            .captures_iter(&mask[reach.clone()])
            .map(|code| (whole(&code), images_in(&String::from_utf8_lossy(&code[2]))));
        let beside = codes.find_map(|(code, images)| {
            let code = code.start + reach.start..code.end + reach.start;
            (is_next(&code) || code.end <= line.end).then_some((code, images))
        });
        items.push(match beside {
            Some((code, images)) if is_next(&code) => item(span.start..code.end, "", name, images),
            Some((_, images)) => Item { is_whole: false, ..item(span, group(&found, 2), name, images) },
            None => item(span, group(&found, 2), name, named),
        });
    }
    items.sort_by_key(|item| std::cmp::Reverse(item.span.start));
    items
}

struct Finder<'a> {
    text: &'a Text,
    settings: Vec<Setting>,
    /// The latest setting of each variable.
    latest: HashMap<(String, bool), usize>,
    is_about_cuda: bool,
    own_lists_have_ptx: bool,
    /// The flags that no statement has claimed yet, last first.
    flags: Vec<Item>,
}

impl Finder<'_> {
    /// The setting that a statement adds to, or a new one.
    fn setting(&mut self, spelling: Spelling, name: Option<&str>, adds: bool) -> usize {
        let key =
            name.map(|name| (name.replace(|c: char| c.is_ascii_digit(), ""), spelling == Spelling::Flags));

        let earlier = key
            .as_ref()
            .filter(|_| adds || name.is_some_and(is_part))
            .and_then(|key| self.latest.get(key).copied());
        let place = earlier.unwrap_or_else(|| {
            self.settings.push(Setting::new(spelling));
            self.settings.len() - 1
        });
        self.latest.extend(key.map(|key| (key, place)));
        place
    }

    /// The variable that a statement sets, and whether it keeps what that held.
    fn assigned(&self, statement: &Statement) -> (Option<String>, bool) {
        let code = &self.text.mask[statement.span.clone()];
        let Some(found) = ASSIGNMENT.captures(code.as_bytes()) else { return (None, false) };
        let (name, end) =
            (String::from_utf8_lossy(&found[2]).into_owned(), found.get(0).map_or(0, |all| all.end()));
        let is_command = code[..end].ends_with(char::is_whitespace) && !code[..end].contains('(');
        let keeps = found.get(1).or(found.get(3)).is_some() || code[end..].contains(&name);
        (Some(name).filter(|_| !is_command), keeps)
    }

    fn add_flags(&mut self, statement: &Statement) {
        let (span, mask) = (&statement.span, self.text.mask.as_bytes());
        let mut items: Vec<_> =
            std::iter::from_fn(|| self.flags.pop_if(|item| item.span.end <= span.end)).collect();
        items.retain(|item| item.span.end > span.start);
        let computed = COMPUTED
            .find(&mask[span.clone()])
            .map(|found| span.start + found.start() + 1..span.start + found.end());
        if items.is_empty() && computed.is_none() {
            return;
        }
        let (name, adds) = self.assigned(statement);
        let mut place = self.setting(Spelling::Flags, name.as_deref(), adds);
        self.settings[place].computed = self.settings[place].computed.take().or(computed);
        let mut previous_end = None;
        for mut item in items {
            if CUBIN_OUTPUT.is_match(&mask[span.clone()]) && item.images.len() > 1 {
                item.images.retain(|image| image.kind == ImageKind::Cubin);
            }
            if previous_end
                .replace(item.span.end)
                .is_some_and(|end| end < item.span.start && NEW_COMMAND.is_match(&mask[end..item.span.start]))
            {
                place = self.setting(Spelling::Flags, name.as_deref(), false);
            }
            let setting = &mut self.settings[place];
            setting.is_single |= SINGLE_OUTPUT.is_match(&mask[span.clone()]);
            setting.is_open |= item.images.is_empty();
            setting.items.extend((!item.images.is_empty()).then(|| Item {
                guarded: statement.guarded,
                is_optional: statement.conditional,
                is_part: name.as_deref().is_some_and(is_part),
                statement: span.clone(),
                ..item
            }));
        }
    }

    fn add_variables(&mut self, statement: &Statement) {
        let (text, mut from) = (self.text, statement.span.start);
        let mask = &text.mask.as_bytes()[..statement.span.end];
        while let Some(found) = VARIABLE.captures_at(mask, from) {
            let (Some(name), Some(operator), Some(all)) = (found.get(1), found.get(2), found.get(0)) else {
                break;
            };
            from = name.end();
            let (before, operator) = (&text.mask[..name.start()], text.mask[operator.range()].trim());
            let name = &text.mask[name.range()];
            let name = name.strip_prefix('D').filter(|_| before.ends_with('-')).unwrap_or(name);
            let is_set = match operator {
                "" => matches!(text.language, Language::Cmake | Language::Docker) && !before.ends_with("${"),
                ":-" | ":=" => true,
                _ => !before.ends_with(['$', '{', '%']),
            };
            let spelling = match name {
                _ if !is_set => continue,
                "TORCH_CUDA_ARCH_LIST" => Spelling::Torch,
                "CMAKE_CUDA_ARCHITECTURES" | "CUDA_ARCHITECTURES" | "CUDAARCHS" => Spelling::Cmake,
                _ if before[before.len().saturating_sub(SELECT.len())..].eq_ignore_ascii_case(SELECT) => {
                    Spelling::Torch
                }
                _ if !self.is_about_cuda || IS_LIMIT.is_match(name.as_bytes()) => continue,
                _ if OTHER_LIST.is_match(name.as_bytes()) => Spelling::Other,
                _ if name.ends_with("ARCH") && text.mask[all.end()..].starts_with("sm_") => Spelling::Other,
                _ => continue,
            };
            let adds = operator == "+="
                || self.assigned(statement) == (Some(name.to_owned()), true)
                    && !text.mask[statement.span.clone()].contains(":-");
            self.add_list(spelling, name, adds, all.end(), statement);
        }
    }

    fn add_list(&mut self, spelling: Spelling, name: &str, adds: bool, start: usize, statement: &Statement) {
        let text = self.text;
        let mask = &text.mask[..statement.span.end];
        let (mut at, mut items, mut is_open) = (start, Vec::new(), false);
        // The list may start with the variable's earlier value.
        for earlier in [format!("${{{name}}}"), format!("$({name})"), format!("${name}")] {
            at += mask[at..]
                .strip_prefix(&earlier)
                .map_or(0, |rest| mask.len() - at - rest.trim_start_matches([' ', ';']).len());
        }
        let is_cmake = text.language == Language::Cmake;
        while let Some(token) = TOKEN.find(&mask.as_bytes()[at..]).map(|token| at..at + token.end()) {
            match self.entry(spelling, &mask[token.clone()]) {
                Some(images) if images.is_empty() => is_open = true,
                Some(mut images) => {
                    // OpenCV's list is of machine code, and its PTX has a list of its own.
                    if name.ends_with("_BIN") && !PTX_LIST.is_match(text.mask.as_bytes()) {
                        images.retain(|image| image.kind == ImageKind::Cubin);
                    }
                    let (needs, guarded) =
                        (images.iter().map(|image| image.cc()).collect(), statement.guarded);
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
                rest.len() - rest.trim_start_matches(|c: char| c.is_whitespace() || c == '"').len()
            } else {
                0
            };
            at = token.end + SEPARATOR.find(rest.as_bytes()).map_or(0, |found| found.end()).max(across_lines);
        }
        if items.is_empty() {
            return;
        }
        let is_array = mask[..start].ends_with(['(', '[']) || mask[..start - 1].ends_with(['(', '[']);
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
        if ["native", "all", "all-major", "auto", "common"].contains(&token.to_ascii_lowercase().as_str()) {
            return Some(Vec::new());
        }
        let (name, ptx) = token.strip_suffix("+PTX").map_or((token, false), |name| (name, true));
        if let Some((_, entries)) =
            TORCH_NAMES.iter().find(|(known, _)| *known == name && spelling != Spelling::Cmake)
        {
            let mut images: Vec<_> =
                entries.split(' ').filter_map(|entry| self.entry(Spelling::Torch, entry)).flatten().collect();
            images.extend(images.last().filter(|_| ptx).map(|&last| Image { kind: ImageKind::Ptx, ..last }));
            return Some(images);
        }
        let (number, kind) = name.split_once('-').unwrap_or((name, ""));
        let arch =
            Arch::parse(&number.trim_start_matches("sm_").trim_start_matches("compute_").replace('.', ""))?;
        facts::capability(facts::renamed(ComputeCapability::from_number(arch.number)))?;
        Some(match spelling {
            Spelling::Torch => both(arch, true, ptx),
            _ if number.starts_with("compute_") => both(arch, false, true),
            Spelling::Other if kind.is_empty() => both(arch, true, ptx || self.own_lists_have_ptx),
            _ => both(arch, kind != "virtual", kind != "real"),
        })
    }
}
