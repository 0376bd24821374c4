//! Reads one Python file as a syntax tree: its imports, and the arguments of a `setup()` call.

use std::collections::HashMap;

use tree_sitter::{Node, Parser, Tree};

/// A value is followed through this many names and functions.
const MAX_STEPS: usize = 6;

pub(super) struct Parsed<'a> {
    text: &'a str,
    tree: Tree,
}

#[derive(Clone)]
pub(super) struct Import {
    /// The leading dots of a relative import.
    pub level: usize,
    pub module: String,
    /// What follows `from MODULE import`, which may be modules too.
    pub names: Vec<String>,
    pub line: usize,
    /// Whether it runs whenever the file does: it stands in no function, `try` or `if`.
    pub is_at_the_top: bool,
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).collect()
}

/// The node and all below it, in the order of the text.
fn descendants(node: Node<'_>) -> Vec<Node<'_>> {
    let mut all = Vec::new();
    let mut pending = vec![node];
    while let Some(node) = pending.pop() {
        all.push(node);
        pending.extend(children(node).into_iter().rev());
    }
    all
}

impl<'a> Parsed<'a> {
    /// The parser reads on past a syntax error, so Python 2 and unfinished files still give their imports.
    pub fn new(text: &'a str) -> Option<Self> {
        let mut parser = Parser::new();
        parser
            .set_language(&tree_sitter_python::LANGUAGE.into())
            .ok()?;
        Some(Self {
            tree: parser.parse(text, None)?,
            text,
        })
    }

    fn text_of(&self, node: Node) -> &'a str {
        self.text.get(node.byte_range()).unwrap_or_default()
    }

    fn field(&self, node: Node, name: &str) -> &'a str {
        node.child_by_field_name(name)
            .map_or("", |own| self.text_of(own))
    }

    pub fn imports(&self) -> Vec<Import> {
        let mut imports = Vec::new();
        let mut pending: Vec<_> = children(self.tree.root_node())
            .into_iter()
            .rev()
            .map(|node| (node, true))
            .collect();
        while let Some((node, is_at_the_top)) = pending.pop() {
            let kind = node.kind();
            if kind != "import_statement" && kind != "import_from_statement" {
                // An expression holds no statement.
                if kind != "expression_statement" {
                    pending.extend(children(node).into_iter().rev().map(|node| (node, false)));
                }
                continue;
            }
            let mut names = Vec::new();
            for name in node.children_by_field_name("name", &mut node.walk()) {
                names.push(
                    self.text_of(name.child_by_field_name("name").unwrap_or(name))
                        .to_owned(),
                );
            }
            let import = |module: &str, names| Import {
                level: module.len() - module.trim_start_matches('.').len(),
                module: module.trim_start_matches('.').trim().to_owned(),
                names,
                line: node.start_position().row + 1,
                is_at_the_top,
            };
            if kind == "import_statement" {
                imports.extend(names.iter().map(|name| import(name, Vec::new())));
            } else {
                imports.push(import(self.field(node, "module_name"), names));
            }
        }
        imports
    }

    /// The functions that are called as soon as the file is imported, as they are written.
    pub fn calls_at_the_top(&self) -> Vec<&'a str> {
        let mut calls = Vec::new();
        for statement in children(self.tree.root_node()) {
            let is_guarded = statement.kind() == "if_statement"
                && self.field(statement, "condition").contains("__name__");
            if is_guarded || statement.kind().ends_with("_definition") {
                continue;
            }
            for node in descendants(statement)
                .into_iter()
                .filter(|node| node.kind() == "call")
            {
                calls.push(self.field(node, "function"));
            }
        }
        calls
    }

    /// For each call of a function whose name ends in `ending`, the texts in its first argument.
    pub fn first_arguments(&self, ending: &str) -> Vec<String> {
        let mut found = Vec::new();
        for arguments in self.calls_of(ending) {
            let named = arguments
                .iter()
                .find(|node| self.field(**node, "name") == "name");
            let first = named.or(arguments.first());
            found.extend(
                first
                    .into_iter()
                    .flat_map(|node| self.texts_in(*node))
                    .map(|(text, _)| text),
            );
        }
        found
    }

    /// The same for the last argument.
    pub fn last_arguments(&self, ending: &str) -> Vec<String> {
        let calls = self.calls_of(ending);
        let last = calls.iter().filter_map(|arguments| arguments.last());
        last.flat_map(|node| self.texts_in(*node))
            .map(|(text, _)| text)
            .collect()
    }

    fn calls_of(&self, ending: &str) -> Vec<Vec<Node<'_>>> {
        let mut calls = Vec::new();
        for node in descendants(self.tree.root_node()) {
            if node.kind() == "call" && self.field(node, "function").ends_with(ending) {
                calls.extend(node.child_by_field_name("arguments").map(children));
            }
        }
        calls
    }

    /// The texts that flow into a keyword argument such as `install_requires`, each with its line. For a list that is
    /// read from a file, that file's name is among them.
    pub fn setup_argument(&self, keyword: &str) -> Vec<(String, usize)> {
        let mut arguments = self.calls_of("setup").concat();
        arguments.extend(self.calls_of("dict").concat());
        let argument = arguments
            .into_iter()
            .find(|node| node.kind() == "keyword_argument" && self.field(*node, "name") == keyword);
        let value = argument.and_then(|node| node.child_by_field_name("value"));
        value.map(|node| self.texts_in(node)).unwrap_or_default()
    }

    /// The literal texts in an expression, and in the assignments and functions that it names.
    fn texts_in(&self, start: Node) -> Vec<(String, usize)> {
        let mut meanings: HashMap<&str, Node> = HashMap::new();
        for node in descendants(self.tree.root_node()) {
            let (name, meaning) = match node.kind() {
                "assignment" => (self.field(node, "left"), node.child_by_field_name("right")),
                "function_definition" => (self.field(node, "name"), Some(node)),
                "as_pattern" => (self.field(node, "alias"), node.named_child(0)),
                _ => continue,
            };
            if let Some(meaning) = meaning {
                meanings.entry(name).or_insert(meaning);
            }
        }
        let mut texts = Vec::new();
        // With each node: whether its texts are the value itself, and not the arguments of some call.
        let mut pending = vec![(start, 0, true)];
        while let Some((node, steps, is_the_value)) = pending.pop() {
            match node.kind() {
                "string" => {
                    let parts = children(node);
                    let content = parts.iter().find(|part| part.kind() == "string_content");
                    let text = content.map_or("", |part| self.text_of(*part));
                    let is_literal = parts.iter().all(|part| part.kind() != "interpolation");
                    let is_a_file = text.ends_with(".txt") || text.ends_with(".in");
                    if is_literal && !text.is_empty() && (is_the_value || is_a_file) {
                        texts.push((text.to_owned(), node.start_position().row + 1));
                    }
                }
                "identifier" if steps < MAX_STEPS => {
                    let meaning = meanings.remove(self.text_of(node));
                    pending.extend(meaning.map(|node| (node, steps + 1, is_the_value)));
                }
                kind => {
                    let joins_a_path =
                        kind == "call" && self.field(node, "function").ends_with("path.join");
                    let keeps = joins_a_path
                        || ![
                            "call",
                            "function_definition",
                            "subscript",
                            "comparison_operator",
                        ]
                        .contains(&kind);
                    let below = children(node).into_iter().rev();
                    pending.extend(below.map(|node| (node, steps, is_the_value && keeps)));
                }
            }
        }
        texts
    }
}
