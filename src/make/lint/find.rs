//! Reads the lists of targets in a build file: nvcc's flags, and variables such as TORCH_CUDA_ARCH_LIST.

use std::collections::HashMap;
use std::ops::Range;

use kernelfit_fatbin::{Arch, ImageKind};

pub(super) use self::doubts::Doubt;
use super::text::{Language, Statement, Text};
use crate::ComputeCapability;

use crate::model::inventory::Image;

mod doubts;
mod flags;
mod variables;

pattern!(
    COMPUTED,
    r#"(?:=|-arch +)(?:compute|sm)_(?:[$%{@]|["'] *\+)"#
);
pattern!(
    COMPUTED_PTX,
    r#"(?:code=[\[\\"',\w$(){}]*compute_|-arch[= ](?:sm|compute)_)[$%{@"']"#
);
pattern!(SINGLE_OUTPUT, r#"[\s"']--?(?:ptx|cubin)\b"#);
pattern!(CUBIN_OUTPUT, r#"[\s"']--?cubin\b"#);
pattern!(PTX_LIST, r#"ARCH_PTX[^\n\d]{1,12}\d"#);
pattern!(NEW_COMMAND, r"Extension\(|\bnvcc\b");
pattern!(
    IS_TALK,
    r"(?i)^\s*@?(?:echo|printf?|message|raise|warnings?|log(?:ger|ging)?|assert",
    r"|if|elif|elseif|ifn?eq|\$\((?:info|warning|error))\b"
);
// Such a statement names targets in order to be rid of them.
pattern!(
    IS_EDITING,
    r"\b(?:sed|grep|perl|filter-out|subst|patsubst|REMOVE_ITEM|REPLACE|FILTER) +[^=\s]",
    r"|\.(?:remove|replace|sub)\("
);
pattern!(
    ASSIGNMENT,
    r#"(?i)^\s*(?:(?:export|override|local|set)\s+"?|set\s*\(\s*|((?:list|string)\s*\(\s*APPEND)\s+)?"#,
    r#"([a-z_][\w.]*?(?:\[[^\]]*\])?)"#,
    r"(?:\s*(\+=|\.(?:append|extend)\()|\s*[:?]?=|\s)"
);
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
    pub doubt: Option<Doubt>,
}

impl Setting {
    fn new(spelling: Spelling) -> Self {
        Self {
            spelling,
            items: Vec::new(),
            computed: None,
            is_open: false,
            is_single: false,
            doubt: None,
        }
    }

    /// Where in the file it begins.
    pub fn start(&self) -> usize {
        self.items
            .first()
            .map(|item| &item.span)
            .or(self.computed.as_ref())
            .map_or(0, |span| span.start)
    }
}

/// GENCODE_SM35 and GENCODE_SM50 are parts of one list.
fn is_part(variable: &str) -> bool {
    variable.bytes().filter(u8::is_ascii_digit).count() >= 2
}

fn both(arch: Arch, cubin: bool, ptx: bool) -> Vec<Image> {
    let kinds = [(cubin, ImageKind::Cubin), (ptx, ImageKind::Ptx)]
        .into_iter()
        .filter(|(wanted, _)| *wanted);
    kinds.map(|(_, kind)| Image::new(kind, arch)).collect()
}

pub(super) fn settings(text: &Text) -> Vec<Setting> {
    let lower = text.mask.to_ascii_lowercase();
    if !["arch", "sm_", "sms", "compute", "cuda"]
        .iter()
        .any(|word| lower.contains(word))
    {
        return Vec::new();
    }
    let code = |statement: &Statement| text.mask[statement.span.clone()].as_bytes();
    // `$(subst .,,$(COMPUTE))` only spells a computed target.
    let is_editing = |statement: &Statement| {
        IS_EDITING.is_match(code(statement)) && !COMPUTED.is_match(code(statement))
    };
    let mut finder = Finder {
        text,
        settings: Vec::new(),
        latest: HashMap::new(),
        is_about_cuda: ["cuda", "nvcc", "gencode"]
            .iter()
            .any(|word| lower.contains(word))
            || text.language == Language::Make,
        // Where a project's own list ends up is not followed, so PTX is assumed unless its flags show none.
        own_lists_have_ptx: !COMPUTED.is_match(text.mask.as_bytes())
            || COMPUTED_PTX.is_match(text.mask.as_bytes()),
        flags: flags::all(text),
        feeding: variables::feeding(text),
    };
    let statements = text.statements();
    for statement in statements
        .iter()
        .filter(|statement| !IS_TALK.is_match(code(statement)) && !is_editing(statement))
    {
        finder.add_flags(statement);
        finder.add_variables(statement);
    }
    let mut settings = finder.settings;
    // Computed flags most likely come from the file's own list.
    let has_list = |spelling| {
        settings
            .iter()
            .any(|setting| setting.spelling == spelling && !setting.items.is_empty())
    };
    let listed: Vec<_> = [Spelling::Other, Spelling::Torch, Spelling::Cmake]
        .into_iter()
        .filter(|spelling| has_list(*spelling))
        .collect();
    settings.retain(|setting| {
        let is_explained = listed.contains(&Spelling::Other) || listed.contains(&setting.spelling);
        !setting.items.is_empty() || setting.computed.is_some() && !is_explained
    });
    doubts::mark(text, &statements, &mut settings);
    settings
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
    /// The variables whose value is passed on as a list, with that list's spelling.
    feeding: HashMap<&'a str, Spelling>,
}

impl Finder<'_> {
    /// The setting that a statement adds to, or a new one.
    fn setting(&mut self, spelling: Spelling, name: Option<&str>, adds: bool) -> usize {
        let key = name.map(|name| {
            (
                name.replace(|c: char| c.is_ascii_digit(), ""),
                spelling == Spelling::Flags,
            )
        });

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
        let Some(found) = ASSIGNMENT.captures(code.as_bytes()) else {
            return (None, false);
        };
        let name = String::from_utf8_lossy(&found[2]).into_owned();
        let end = found.get(0).map_or(0, |all| all.end());
        let is_command = code[..end].ends_with(char::is_whitespace) && !code[..end].contains('(');
        let keeps = found.get(1).or(found.get(3)).is_some() || code[end..].contains(&name);
        (Some(name).filter(|_| !is_command), keeps)
    }

    fn add_flags(&mut self, statement: &Statement) {
        let span = &statement.span;
        let mask = self.text.mask.as_bytes();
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
            if previous_end.replace(item.span.end).is_some_and(|end| {
                end < item.span.start && NEW_COMMAND.is_match(&mask[end..item.span.start])
            }) {
                place = self.setting(Spelling::Flags, name.as_deref(), false);
            }
            let setting = &mut self.settings[place];
            setting.is_single |= SINGLE_OUTPUT.is_match(&mask[span.clone()]);
            setting.is_open |= item.images.is_empty();
            setting
                .items
                .extend((!item.images.is_empty()).then(|| Item {
                    guarded: statement.guarded,
                    is_optional: statement.conditional,
                    is_part: name.as_deref().is_some_and(is_part),
                    statement: span.clone(),
                    ..item
                }));
        }
    }
}
