//! Holds the shape that ARCHITECTURE.md describes, by reading the source.

use std::path::Path;

use regex::Regex;

/// A module imports only from the rows above its own.
const LAYERS: [&[&str]; 17] = [
    &["error", "words", "decode"],
    &["model"],
    &["rules"],
    &["catalog"],
    &["report"],
    &["plan"],
    &["explain"],
    &["files"],
    &["machine"],
    &["sources"],
    &["make::flags", "make::repack"],
    &["make::lint"],
    &["make::build"],
    &["make::retarget"],
    &["apply"],
    &["setup"],
    &["commands"],
];
/// The layers from this one on may do I/O.
const FIRST_WITH_IO: &str = "files";

fn layer_of(module: &str) -> usize {
    let layer = LAYERS.iter().position(|modules| modules.contains(&module));
    layer.unwrap_or_else(|| panic!("the module {module} has no layer"))
}

/// The row's name for a path such as `make::lint::text`.
fn module_of(path: &str) -> String {
    match path.split("::").collect::<Vec<_>>()[..] {
        ["make", part, ..] => format!("make::{part}"),
        // A project's files name indexes, and an index's settings may stand in a project's files.
        ["project", ..] => "sources".to_owned(),
        ref parts => parts[0].to_owned(),
    }
}

struct Source {
    path: String,
    module: String,
    /// Without tests, and with blank lines for comments.
    code: String,
}

fn sources() -> Vec<Source> {
    let (root, mut all) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("src"),
        Vec::new(),
    );
    for entry in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = entry
            .path()
            .strip_prefix(&root)
            .unwrap()
            .to_str()
            .unwrap()
            .replace('\\', "/");
        let module = module_of(&path.replace(['/', '.'], "::"));
        if !path.ends_with(".rs")
            || path.ends_with("tests.rs")
            || ["bin", "lib", "testing", "make::rs"].contains(&&*module)
        {
            continue;
        }
        let text = std::fs::read_to_string(entry.path()).unwrap();
        let lines = text
            .split("#[cfg(test)]\nmod tests {")
            .next()
            .unwrap()
            .lines();
        let code: Vec<_> = lines
            .map(|line| {
                if line.trim_start().starts_with("//") {
                    ""
                } else {
                    line
                }
            })
            .collect();
        all.push(Source {
            path,
            module,
            code: code.join("\n"),
        });
    }
    assert!(all.len() > 100);
    all
}

impl Source {
    /// Each match as `FILE:LINE: TEXT`.
    fn matches(&self, pattern: &Regex) -> Vec<String> {
        pattern
            .find_iter(&self.code)
            .map(|found| format!("{}: {}", self.place(found.start()), found.as_str()))
            .collect()
    }

    fn place(&self, at: usize) -> String {
        format!(
            "src/{}:{}",
            self.path,
            self.code[..at].matches('\n').count() + 1
        )
    }
}

/// The module that a name in `crate::NAME` is, or that the crate's root takes it from.
fn home_of(name: &str) -> String {
    let exports = include_str!("../../src/lib.rs").split("\npub use ").skip(1);
    for export in exports.map(|export| export.split(';').next().unwrap()) {
        let (module, rest) = export.split_once("::").unwrap();
        let names = rest.rsplit("::").next().unwrap();
        if names
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|word| word == name)
        {
            return module.to_owned();
        }
    }
    name.to_owned()
}

#[test]
fn modules_import_one_way() {
    let import = Regex::new(r"\bcrate::(\{[^}]*\}|make::\w+|\w+)").unwrap();
    let mut offences = Vec::new();
    for source in sources() {
        for found in import.captures_iter(&source.code) {
            for name in found[1]
                .split(['{', '}', ','])
                .map(str::trim)
                .filter(|name| !name.is_empty())
            {
                let home = home_of(&module_of(name));
                if home != source.module && layer_of(&home) >= layer_of(&source.module) {
                    let place = source.place(found.get(0).unwrap().start());
                    offences.push(format!(
                        "{place}: {} imports {name} from {home}",
                        source.module
                    ));
                }
            }
        }
    }
    assert!(offences.is_empty(), "{offences:#?}");
}

fn assert_none(pattern: &str, is_exempt: impl Fn(&Source) -> bool) {
    let pattern = Regex::new(pattern).unwrap();
    let checked = sources().into_iter().filter(|source| !is_exempt(source));
    let offences: Vec<_> = checked
        .flat_map(|source| source.matches(&pattern))
        .collect();
    assert!(offences.is_empty(), "{offences:#?}");
}

#[test]
fn the_lower_layers_do_no_io() {
    let io = concat!(
        r"std::(fs|env|net|process|thread|time)\b|\b(ureq|tempfile|walkdir|which|stdin|stdout|stderr)\b[:(]",
        r"|\.(exists|is_file|is_dir|canonicalize|read_dir|metadata)\(\)|\be?print(ln)?!",
    );
    assert_none(io, |source| {
        layer_of(&source.module) >= layer_of(FIRST_WITH_IO)
    });
}

#[test]
fn no_decision_looks_at_wording() {
    assert_none(
        r"\b(message|summary|cause|command|note|error\.to_string\(\))\.(contains|starts_with|ends_with)\(",
        |_| false,
    );
}

#[test]
fn only_the_printer_writes_an_installer_s_or_a_shell_s_words() {
    let words = r#""(uv )?(pip|conda) (install|uninstall|create)|"(export|unset) [{A-Z]"#;
    // An emitted script is for sh and pip, whatever the user has.
    assert_none(words, |source| {
        source.path.starts_with("report/command") || source.path.starts_with("make/build/emit")
    });
}

#[test]
fn only_building_needs_the_name_torch() {
    // The exempt files hold a released name, and an example for messages.
    let exempt = ["model/channel.rs", "model/requirement.rs"];
    assert_none(r#"(?i)"[^"\n]*torch[^"\n]*""#, |source| {
        ["make::build", "make::flags", "make::lint"].contains(&&*source.module)
            || source.path.starts_with("explain/build")
            || exempt.contains(&&*source.path)
    });
}
