//! The variables that a shell script sets, read without running it.
//!
//! Only plain assignments count. One inside an `if` or a function, or one that runs a command, is passed over.

pub(crate) type Variables = Vec<(String, String)>;

/// A value can double with each line. Lmod's own are the longest real ones.
const MAX_VALUE_LEN: usize = 256 << 10;
const MAX_DEPTH: usize = 8;
const BLANKS: [char; 2] = [' ', '\t'];

pub(crate) fn apply(script: &str, variables: &mut Variables) {
    let mut depth = 0usize;
    let mut has_succeeded = true;
    for (operator, statement) in statements(&script.replace("\\\n", "")) {
        let mut words = statement
            .split(BLANKS)
            .filter(|word| !["", "then", "else", "do"].contains(word));
        let first = words.next().unwrap_or_default();
        // Whether another program succeeds is not known.
        let runs = depth == 0 && (operator.is_none() || operator == Some('&') && has_succeeded);
        has_succeeded = false;
        if ["if", "case", "for", "while", "until"].contains(&first) || statement.ends_with('{') {
            depth += 1;
        } else if ["fi", "esac", "done", "}"].contains(&first) {
            depth = depth.saturating_sub(1);
        } else if runs && first == "unset" {
            let names: Vec<_> = words.collect();
            variables.retain(|(name, _)| !names.contains(&name.as_str()));
            has_succeeded = true;
        } else if runs && !statement.contains("$(") && !statement.contains('`') {
            has_succeeded = assign(&statement, variables);
        }
    }
}

/// The statements without comments. Each has the `&` or `|` that joins it to the one before it, if any.
fn statements(script: &str) -> Vec<(Option<char>, String)> {
    let mut all = Vec::new();
    let mut statement = String::new();
    let mut operator = None;
    let mut quote = None;
    let mut chars = script.chars().chain(['\n']).peekable();
    while let Some(c) = chars.next() {
        match (c, quote) {
            ('#', None) if statement.is_empty() || statement.ends_with(BLANKS) => {
                while chars.next_if(|c| *c != '\n').is_some() {}
            }
            ('\n' | ';' | '&' | '|', None) => {
                if !statement.trim().is_empty() {
                    all.push((operator, statement.trim().to_owned()));
                    operator = ['&', '|'].contains(&c).then_some(c);
                }
                statement.clear();
            }
            ('\\', None | Some('"')) => statement.extend([c].into_iter().chain(chars.next())),
            _ => {
                if quote == Some(c) {
                    quote = None;
                } else if quote.is_none() && ['"', '\''].contains(&c) {
                    quote = Some(c);
                }
                statement.push(c);
            }
        }
    }
    all
}

fn is_of_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// Returns whether the statement is made of assignments. One before a program is for that program alone.
fn assign(statement: &str, variables: &mut Variables) -> bool {
    let exported = statement
        .strip_prefix("export")
        .filter(|rest| rest.starts_with(BLANKS));
    let mut rest = exported.unwrap_or(statement).trim_start();
    let mut values = Vec::new();
    while !rest.is_empty() {
        let (name, after) = rest.split_at(rest.find(|c| !is_of_a_name(c)).unwrap_or(rest.len()));
        rest = after;
        if let Some(value) = rest.strip_prefix('=') {
            rest = value;
            values.push((name.to_owned(), word(&mut rest, &BLANKS, variables, 0)));
        } else if exported.is_none() || name.is_empty() {
            return false;
        }
        rest = rest.trim_start();
    }
    for (name, value) in values {
        variables.retain(|(own, _)| *own != name);
        variables.push((name, value));
    }
    true
}

/// Takes one word off `text`, up to one of `ends` outside quotes, and returns its value.
fn word(text: &mut &str, ends: &[char], variables: &Variables, depth: usize) -> String {
    let mut value = String::new();
    let mut quote = None;
    while let Some(c) = text.chars().next() {
        if quote.is_none() && ends.contains(&c) || value.len() > MAX_VALUE_LEN {
            break;
        }
        *text = &text[c.len_utf8()..];
        match (c, quote) {
            ('"' | '\'', None) => quote = Some(c),
            _ if quote == Some(c) => quote = None,
            (_, Some('\'')) => value.push(c),
            ('\\', _) => {
                let mut rest = text.chars();
                value.extend(rest.next());
                *text = rest.as_str();
            }
            ('$', _) if depth < MAX_DEPTH => value += &expansion(text, variables, depth + 1),
            _ => value.push(c),
        }
    }
    value
}

/// What follows a dollar sign: `NAME`, `{NAME}`, `{NAME:-OTHER}` or `{NAME:+OTHER}`.
fn expansion(text: &mut &str, variables: &Variables, depth: usize) -> String {
    let has_braces = text.starts_with('{');
    let rest = &text[usize::from(has_braces)..];
    let (name, rest) = rest.split_at(rest.find(|c| !is_of_a_name(c)).unwrap_or(rest.len()));
    let value = variables
        .iter()
        .find(|(own, _)| own == name)
        .map_or("", |(_, value)| value);
    *text = rest;
    if !has_braces {
        return value.to_owned();
    }
    let operator = rest.trim_start_matches(':');
    *text = operator.strip_prefix(['-', '+', '=']).unwrap_or(operator);
    let other = word(text, &['}'], variables, depth);
    *text = text.strip_prefix('}').unwrap_or(text);
    if operator.starts_with('+') == value.is_empty() {
        value.to_owned()
    } else {
        other
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn value_of(script: &str) -> String {
        let mut variables = Vec::new();
        apply(script, &mut variables);
        variables
            .into_iter()
            .find(|(name, _)| name == "A")
            .unwrap_or_default()
            .1
    }

    #[test]
    fn only_what_always_runs_counts() {
        assert_eq!(
            value_of(
                "A=1\nif [ -z \"$B\" ]; then\n A=2\nfi\nif x; then A=3; fi\nA=$(id)\nexport A=$A:4"
            ),
            "1:4"
        );
    }

    #[test]
    fn a_line_may_hold_several_commands() {
        for (script, value) in [
            (
                "export B=1; export\tA=$B && A=${A}2 # `x` {\nA=$A:3",
                "12:3",
            ),
            ("A=1\nunset B A", ""),
            ("A=1\nA=2 program\ntest -d x && A=3\ntrue || A=4", "1"),
            (
                "if x; then A=1; fi; # c\nf() {\nA=2\n}\nA='a;#b'; export A;",
                "a;#b",
            ),
        ] {
            assert_eq!(value_of(script), value, "{script}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_is_read_without_a_panic(script in "[A=$:{}\"'\\\\é +\n-]{0,40}") {
            prop_assert!(value_of(&script).len() <= 3 * MAX_VALUE_LEN);
        }

        #[test]
        #[cfg(unix)]
        fn the_value_is_that_of_sh(lines in prop::collection::vec((any::<bool>(), prop::sample::select(&[
            "/x", "\"/y z\"", "'$B'", "$B:/v", "\"${A:-\"/d\"}\"", "${B:+$B:}/w", "\"/p:${A}\"", "", "/q # why",
        ][..])), 1..6)) {
            let script: String = lines.iter().map(|(is_a, value)| format!("export {}={value}\n", if *is_a { "A" } else { "B" })).collect();
            let output = std::process::Command::new("sh").env_clear().arg("-c").arg(format!("{script}printf %s \"$A\"")).output().unwrap();
            prop_assert_eq!(value_of(&script).into_bytes(), output.stdout, "{}", script);
        }
    }
}
