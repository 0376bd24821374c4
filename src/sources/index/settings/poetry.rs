//! The sources of a Poetry project, and their credentials.

use std::path::PathBuf;

use toml::{Table, Value};

use super::{INSTALLERS_DEFAULT, Layer, login_variables, settings_folders, with_login};
use crate::error::{Context, Result};
use crate::files::{parse_toml, read_text, variable};
use crate::model::installation::ProjectTool;
use crate::model::known;
use crate::model::wheel_tags::Want;
use crate::project::Project;
use crate::project::manifest::pyproject::{at, items, poetry_entry_applies, text};

pub(super) fn layer(project: &Project, want: &Want) -> Result<Layer> {
    let path = project.folder.join("pyproject.toml");
    let table: Table =
        parse_toml(&read_text(&path).about(path.display())?).about(path.display())?;
    let mut layer = Layer::default();
    let mut primary = Vec::new();
    let mut supplemental = Vec::new();
    for source in items(at(&table, "tool.poetry.source")) {
        let name = text(source, "name").unwrap_or_default();
        let address = with_credentials(
            project,
            name,
            text(source, "url").unwrap_or(INSTALLERS_DEFAULT),
        );
        layer.named.push((name.to_owned(), address.clone()));
        if address.ends_with(".html") {
            layer.flat.push(address.clone());
        }
        match text(source, "priority") {
            Some("explicit") => {}
            Some("supplemental" | "secondary") => supplemental.push(address),
            _ => primary.push(address),
        }
    }
    layer
        .named
        .push(("pypi".to_owned(), INSTALLERS_DEFAULT.to_owned()));
    // A primary source takes the place of the default index. Primary ones are pooled, and come before the rest.
    if primary.is_empty() {
        primary.push(INSTALLERS_DEFAULT.to_owned());
    }
    let first_index_wins = primary.len() == 1;
    let mut all = [primary, supplemental].concat();
    layer.index_url = if first_index_wins {
        all.pop()
    } else {
        Some(all.remove(0))
    };
    layer.extra = Some((all, first_index_wins));

    let groups = at(&table, "tool.poetry.group")
        .and_then(Value::as_table)
        .into_iter()
        .flatten();
    let mut lists = vec![
        at(&table, "tool.poetry.dependencies"),
        at(&table, "tool.poetry.dev-dependencies"),
    ];
    lists.extend(groups.map(|(_, group)| group.get("dependencies")));
    for (name, entries) in lists
        .into_iter()
        .flatten()
        .filter_map(Value::as_table)
        .flatten()
    {
        let mut entries = items(Some(entries));
        entries.retain(|entry| poetry_entry_applies(|key| text(entry, key), want));
        if let [entry] = entries[..]
            && let Some(source) = text(entry, "source")
        {
            layer
                .bound
                .push((known::normalise(name), source.to_owned()));
        }
    }
    Ok(layer)
}

/// They stand in variables that are named after the source, in the project's poetry.toml, or in auth.toml.
fn with_credentials(project: &Project, name: &str, address: &str) -> String {
    let [user, password] = login_variables(ProjectTool::Poetry, name).map(|name| variable(&name));
    let usual = settings_folders()
        .into_iter()
        .next()
        .map(|folder| folder.join("pypoetry"));
    let folder = variable("POETRY_CONFIG_DIR")
        .map(PathBuf::from)
        .or(usual)
        .unwrap_or_default();
    let read = |path: PathBuf| parse_toml::<Table>(&read_text(&path).ok()?).ok();
    let tables = [
        read(project.folder.join("poetry.toml")),
        read(folder.join("auth.toml")),
    ];
    let saved = |key: &str| {
        tables
            .iter()
            .flatten()
            .find_map(|table| Some(text(table.get("http-basic")?.get(name)?, key)?.to_owned()))
    };
    with_login(
        address,
        user.or_else(|| saved("username")),
        password.or_else(|| saved("password")),
    )
}
