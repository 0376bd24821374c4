//! The variables that an image's start-up script sets, read without running it.
//!
//! Only plain assignments count. One inside an `if` or a function, or one that runs a command, is passed over.

type Variables = Vec<(String, String)>;

/// A value can double with each line.
const MAX_VALUE_LEN: usize = 64 << 10;
const MAX_DEPTH: usize = 8;

pub(super) fn apply(script: &str, variables: &mut Variables) {
    let mut depth = 0usize;
    for line in script.replace("\\\n", "").lines().map(str::trim) {
        let first = line.split([' ', ';']).next().unwrap_or_default();
        let ends_a_block = ["fi", "esac", "done", "}"]
            .iter()
            .any(|word| first == *word || line.ends_with(&format!("; {word}")));
        if ["if", "case", "for", "while"].contains(&first) || line.ends_with('{') {
            depth += usize::from(!ends_a_block);
        } else if ends_a_block {
            depth = depth.saturating_sub(1);
        } else if depth == 0 && !line.contains("$(") && !line.contains('`') {
            assign(line.strip_prefix("export ").unwrap_or(line), variables);
        }
    }
}

fn is_of_a_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A line may hold several assignments.
fn assign(mut line: &str, variables: &mut Variables) {
    while let Some((name, rest)) = line.trim_start().split_once('=') {
        if name.is_empty() || !name.chars().all(is_of_a_name) {
            return;
        }
        line = rest;
        let value = word(&mut line, &[' ', ';', '\t'], variables, 0);
        variables.retain(|(own, _)| own != name);
        variables.push((name.to_owned(), value));
    }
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
