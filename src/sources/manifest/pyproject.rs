//! pyproject.toml: PEP 621, dependency groups, and the sources of uv and Poetry. It becomes pip's lines.

use std::path::Path;

use toml::{Table, Value};

use super::Manifest;
use crate::error::{Error, Result};
use crate::files;
use crate::model::known::normalise;
use crate::model::requirement::name_in;
use crate::model::wheel_tags::Want;

pub(crate) fn at<'t>(table: &'t Table, path: &str) -> Option<&'t Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

/// A list's items, or a lone value.
pub(crate) fn items(value: Option<&Value>) -> Vec<&Value> {
    match value {
        Some(Value::Array(items)) => items.iter().collect(),
        other => other.into_iter().collect(),
    }
}

pub(crate) fn texts(value: Option<&Value>) -> Vec<String> {
    items(value).into_iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

pub(crate) fn text<'t>(value: &'t Value, key: &str) -> Option<&'t str> {
    value.get(key)?.as_str()
}

impl Manifest {
    pub(super) fn with_pyproject(self, path: &Path, source: &str, want: &Want) -> Result<Vec<Self>> {
        let project: Table =
            files::parse_toml(source).map_err(|cause| Error::new(format!("{}: {cause}", path.display())))?;
        let mut choices = vec![];
        for entry in items(at(&project, "tool.uv.conflicts")).into_iter().flat_map(|set| items(Some(set))) {
            choices.extend(
                text(entry, "extra")
                    .or(text(entry, "group"))
                    .filter(|name| !choices.contains(&Some(*name)))
                    .map(Some),
            );
        }
        if choices.is_empty() {
            choices.push(None);
        }
        let mut manifests = Vec::new();
        for choice in choices {
            let mut manifest = Self { choice: choice.map(str::to_owned), ..self.clone() };
            let constraints = texts(at(&project, "tool.uv.constraint-dependencies"));
            manifest.add_constraints(path, &constraints.join("\n"), want)?;
            manifest.add_requirements(path, &lines(&project, choice, want).join("\n"), want)?;
            manifests.push(manifest);
        }
        Ok(manifests)
    }
}

/// What `uv sync` or `poetry install` takes, with one extra or group.
fn lines(project: &Table, choice: Option<&str>, want: &Want) -> Vec<String> {
    let mut needs = texts(at(project, "project.dependencies"));
    let mut groups = texts(at(project, "tool.uv.default-groups"));
    groups.extend(choice.or(Some("dev")).map(str::to_owned));
    for name in &groups {
        needs.extend(texts(at(project, "dependency-groups").and_then(|all| all.get(name))));
    }
    needs.extend(texts(
        at(project, "project.optional-dependencies").zip(choice).and_then(|(all, name)| all.get(name)),
    ));
    let own_name = at(project, "project.name").and_then(Value::as_str).map(normalise);
    needs.retain(|need| Some(normalise(name_in(need))) != own_name);

    let indexes = [items(at(project, "tool.uv.index")), items(at(project, "tool.poetry.source"))].concat();
    let address = |name: &str| text(indexes.iter().find(|index| text(index, "name") == Some(name))?, "url");
    let mut addresses = texts(at(project, "tool.uv.extra-index-url"));
    for index in &indexes {
        let is_explicit = index.get("explicit") == Some(&Value::Boolean(true))
            || text(index, "priority") == Some("explicit");
        addresses.extend(text(index, "url").filter(|_| !is_explicit).map(str::to_owned));
    }

    let sources = at(project, "tool.uv.sources").and_then(Value::as_table);
    for need in &mut needs {
        let name = normalise(name_in(need));
        let own =
            sources.into_iter().flatten().find(|(key, _)| normalise(key) == name).map(|(_, value)| value);
        let applies = |source: &&Value| {
            text(source, "extra").or(text(source, "group")).is_none_or(|wanted| Some(wanted) == choice)
                && text(source, "marker").is_none_or(|marker| super::lock::holds(marker, want))
        };
        let Some(source) = items(own).into_iter().find(applies) else { continue };
        match (text(source, "index"), text(source, "url")) {
            (Some(index), _) => addresses.extend(address(index).map(str::to_owned)),
            (_, Some(url)) => *need = format!("{name} @ {url}"),
            // A folder or a repository would have to be built.
            _ => *need = format!("./{name}"),
        }
    }

    for (name, value) in
        at(project, "tool.poetry.dependencies").and_then(Value::as_table).into_iter().flatten()
    {
        let applies = |own: &&Value| poetry_entry_applies(|key| text(own, key), want);
        let Some(own) = items(Some(value)).into_iter().find(applies).filter(|_| name != "python") else {
            continue;
        };
        if own.get("optional") != Some(&Value::Boolean(true)) {
            addresses.extend(text(own, "source").and_then(address).map(str::to_owned));
            needs.push(of_poetry(name, own));
        }
    }
    addresses.dedup();
    needs.extend(addresses.iter().map(|address| format!("--extra-index-url {address}")));
    needs
}

fn of_poetry(name: &str, value: &Value) -> String {
    if let Some(url) = text(value, "url") {
        return format!("{name} @ {url}");
    }
    if value.get("git").or(value.get("path")).is_some() {
        return format!("./{name}");
    }
    let (extras, version) =
        (texts(value.get("extras")), value.as_str().or(text(value, "version")).unwrap_or("*"));
    let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
    // Of alternatives, an installer takes the last, which is the newest.
    format!("{name}{extras}{}", poetry_alternatives(version).pop().unwrap_or_default())
}

/// Whether an entry of Poetry's is for this platform and Python. `get` reads one of its keys.
pub(crate) fn poetry_entry_applies<'t>(get: impl Fn(&str) -> Option<&'t str>, want: &Want) -> bool {
    let markers = want.markers();
    let python = &markers.python_full_version().version;
    let has_python = |bounds: &String| {
        // Poetry reads a bare 3.11 as all of its patch levels.
        let is_series = bounds.starts_with("==") && bounds.matches('.').count() == 1;
        let bounds = if is_series { format!("{bounds}.*") } else { bounds.clone() };
        bounds.parse::<pep440_rs::VersionSpecifiers>().map_or(true, |bounds| bounds.contains(python))
    };
    let has_platform = |word: &str| match word.trim().strip_prefix("!=") {
        Some(other) => other.trim() != markers.sys_platform(),
        None => word.trim_start_matches(['=', ' ']).trim() == markers.sys_platform(),
    };
    get("markers").is_none_or(|marker| super::lock::holds(marker, want))
        && get("platform").is_none_or(|words| words.split("||").any(has_platform))
        && get("python").is_none_or(|bounds| poetry_alternatives(bounds).iter().any(has_python))
}

/// Poetry's bounds in PEP 440's terms, once for each side of an `||`.
pub(crate) fn poetry_alternatives(bounds: &str) -> Vec<String> {
    let mut alternatives = Vec::new();
    for alternative in bounds.split('|').filter(|text| !text.trim().is_empty()) {
        // Bounds are parted by commas or spaces, and a space may also follow an operator.
        let mut parts = Vec::new();
        let mut operator = String::new();
        for word in alternative.split([',', ' ']).filter(|word| !word.is_empty()) {
            operator.push_str(word);
            if word.contains(|c: char| !"<>=!~^".contains(c)) {
                parts.extend(poetry_bound(&std::mem::take(&mut operator)));
            }
        }
        alternatives.push(parts.join(","));
    }
    alternatives
}

/// `^1.2` and `~1.2` in PEP 440's terms.
fn poetry_bound(bound: &str) -> Option<String> {
    let bound = bound.trim();
    let version = bound.trim_start_matches(['^', '~', '=', ' ']);
    let numbers: Vec<u64> = version.split(['.', '+']).map_while(|part| part.parse().ok()).collect();
    let fixed = match bound.chars().next()? {
        '*' => return None,
        _ if bound.starts_with("~=") => return Some(bound.to_owned()),
        '^' => numbers.iter().position(|number| *number > 0).unwrap_or(numbers.len().checked_sub(1)?),
        '~' => numbers.len().min(2).checked_sub(1)?,
        '<' | '>' | '!' => return Some(bound.to_owned()),
        _ => return Some(format!("=={version}")),
    };
    let mut limit: Vec<_> = numbers[..fixed].iter().map(u64::to_string).collect();
    limit.push(numbers[fixed].saturating_add(1).to_string());
    Some(format!(">={},<{}", version.split('+').next()?, limit.join(".")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{poetry_alternatives, poetry_bound};

    #[test]
    fn poetry_s_bounds_mean_what_its_manual_says() {
        for (own, usual) in [
            ("^1.2.3", ">=1.2.3,<2"),
            ("^0.2.3", ">=0.2.3,<0.3"),
            ("~1.2.3", ">=1.2.3,<1.3"),
            ("2.1.0", "==2.1.0"),
        ] {
            assert_eq!(poetry_bound(own).unwrap(), usual);
        }
        assert_eq!(poetry_alternatives(">= 2.0 <2.8 || 3 | *"), [">=2.0,<2.8", "==3", ""]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn a_version_is_within_its_own_bound(sign in "[~^=]?", version in "[0-9]{1,2}(\\.[0-9]{1,2}){0,2}") {
            let bounds: pep440_rs::VersionSpecifiers = poetry_bound(&format!("{sign}{version}")).unwrap().parse().unwrap();
            prop_assert!(bounds.contains(&version.parse().unwrap()));
        }
    }
}
