//! uv's variables and files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use serde::Deserialize;

use super::{Layer, Policy, is_on, login_variables, settings_folders, with_login};
use crate::error::{Context, Result};
use crate::files::{parse_toml, read_text, variable};
use crate::model::installation::ProjectTool;
use crate::model::known;
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::project::Project;
use crate::project::manifest::lock::holds;
use crate::project::manifest::pyproject::{at, items, text};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Table {
    index: Vec<Index>,
    index_url: Option<String>,
    extra_index_url: Vec<String>,
    find_links: Vec<String>,
    no_index: Option<bool>,
    index_strategy: Option<String>,
    constraint_dependencies: Vec<String>,
    require_hashes: Option<bool>,
    exclude_newer: Option<toml::Value>,
    exclude_newer_package: BTreeMap<String, toml::Value>,
    target: Option<String>,
    prefix: Option<String>,
    pip: Option<Box<Table>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Index {
    name: String,
    url: String,
    default: bool,
    explicit: bool,
    format: String,
    ignore_error_codes: Vec<u16>,
}

/// An index's credentials may stand in variables that are named after it.
fn with_credentials(name: &str, address: &str) -> String {
    let [user, password] = login_variables(ProjectTool::Uv, name).map(|name| variable(&name));
    if user.is_some() || password.is_some() {
        return with_login(address, user, password);
    }
    with_saved_login(address)
}

/// The address with what `uv auth login` has saved for it.
fn with_saved_login(address: &str) -> String {
    let usual = etcetera::choose_base_strategy()
        .ok()
        .map(|base| base.data_dir().join("uv/credentials"));
    let Some(folder) = variable("UV_CREDENTIALS_DIR").map(PathBuf::from).or(usual) else {
        return address.to_owned();
    };
    let saved: toml::Table =
        parse_toml(&read_text(&folder.join("credentials.toml")).unwrap_or_default())
            .unwrap_or_default();
    let service = |login: &&toml::Value| {
        format!(
            "{}/",
            text(login, "service").unwrap_or("?").trim_end_matches('/')
        )
    };
    let fitting = items(saved.get("credential"))
        .into_iter()
        .filter(|login| format!("{address}/").starts_with(&service(login)));
    match fitting.max_by_key(|login| service(login).len()) {
        Some(login) => with_login(
            address,
            text(login, "username").map(str::to_owned),
            text(login, "password").map(str::to_owned),
        ),
        None => address.to_owned(),
    }
}

fn if_any(values: Vec<String>) -> Option<Vec<String>> {
    Some(values).filter(|values| !values.is_empty())
}

fn extra(indexes: Vec<String>, strategy: Option<String>) -> Option<(Vec<String>, bool)> {
    Some((
        if_any(indexes)?,
        variable("UV_INDEX_STRATEGY").or(strategy).as_deref() != Some("unsafe-best-match"),
    ))
}

pub(super) fn variables() -> Layer {
    // An index may be given as name=address.
    let address = |text: &str| {
        let named = text.split_once('=').filter(|(name, _)| !name.contains('/'));
        named.map_or(with_saved_login(text), |(name, url)| {
            with_credentials(name, url)
        })
    };
    let mut lists = Vec::new();
    for publishing in known::all_publishing() {
        let word = publishing
            .uv_variable
            .as_deref()
            .and_then(variable)
            .unwrap_or_default();
        lists.extend(Variant::parse(&word).and_then(|variant| publishing.index_of(variant)));
    }
    lists.extend(
        ["UV_INDEX", "UV_EXTRA_INDEX_URL"]
            .into_iter()
            .filter_map(variable),
    );
    Layer {
        index_url: variable("UV_DEFAULT_INDEX")
            .or_else(|| variable("UV_INDEX_URL"))
            .map(|url| address(url.trim())),
        extra: extra(
            lists
                .iter()
                .flat_map(|list| list.split_whitespace())
                .map(address)
                .collect(),
            None,
        ),
        find_links: variable("UV_FIND_LINKS")
            .map(|links| links.split(',').map(str::to_owned).collect()),
        ..Layer::default()
    }
}

fn read(path: &Path) -> Result<Option<Table>> {
    let Ok(text) = read_text(path) else {
        return Ok(None);
    };
    let document = parse_toml::<toml::Value>(&text);
    let table = match path.ends_with("pyproject.toml") {
        true => document
            .ok()
            .and_then(|document| document.get("tool")?.get("uv").cloned()),
        false => Some(document.about(path.display())?),
    };
    table
        .map(|table| {
            table
                .try_into()
                .map_err(|error: toml::de::Error| error.message().to_owned())
                .about(path.display())
        })
        .transpose()
}

/// The settings of each file, with its folder. The most binding comes first.
pub(super) struct Files(Vec<(Table, PathBuf)>);

impl Files {
    /// The search for a project's file starts at `folder`.
    pub fn read(folder: Option<&Path>) -> Result<Self> {
        let with_folder = |path: PathBuf| {
            Some(
                read(&path)
                    .transpose()?
                    .map(|table| (table, path.with_file_name(""))),
            )
        };
        if let Some(path) = variable("UV_CONFIG_FILE") {
            return with_folder(path.into())
                .into_iter()
                .collect::<Result<_>>()
                .map(Self);
        }
        if variable("UV_NO_CONFIG").as_deref().is_some_and(is_on) {
            return Ok(Self(Vec::new()));
        }
        let above = folder.into_iter().flat_map(Path::ancestors);
        let in_project =
            above.flat_map(|folder| [folder.join("uv.toml"), folder.join("pyproject.toml")]);
        let elsewhere = settings_folders()
            .into_iter()
            .chain(["/etc".into()])
            .map(|folder| folder.join("uv/uv.toml"));
        let all = in_project
            .filter_map(with_folder)
            .take(1)
            .chain(elsewhere.filter_map(with_folder));
        all.collect::<Result<_>>().map(Self)
    }

    /// Each table with its file's folder. The `[pip]` tables are for `uv pip` alone.
    fn tables(&self, is_for_a_project: bool) -> Vec<(&Table, &Path)> {
        let mut tables = Vec::new();
        for (top, folder) in &self.0 {
            if let Some(pip) = top.pip.as_deref().filter(|_| !is_for_a_project) {
                tables.push((pip, &**folder));
            }
            tables.push((top, &**folder));
        }
        tables
    }

    /// Lists add up over the files.
    pub fn layer(&self, is_for_a_project: bool) -> Layer {
        let mut layer = Layer::default();
        let mut strategy = None;
        let mut indexes = Vec::new();
        let mut links = Vec::new();
        for (table, folder) in self.tables(is_for_a_project) {
            for index in &table.index {
                let address = index.add_to(&mut layer, folder);
                if index.default && !index.explicit {
                    layer.index_url = layer.index_url.or(Some(address));
                } else if !index.explicit {
                    indexes.push(address);
                }
            }
            let placed = |address: &String| with_saved_login(&placed(address, folder));
            layer.index_url = layer.index_url.or(table.index_url.as_ref().map(placed));
            layer.no_index = layer.no_index.or(table.no_index);
            strategy = strategy.or(table.index_strategy.clone());
            indexes.extend(table.extra_index_url.iter().map(placed));
            links.extend(table.find_links.iter().map(placed));
        }
        Layer {
            extra: extra(indexes, strategy),
            find_links: if_any(links),
            ..layer
        }
    }

    pub fn policy(&self, is_for_a_project: bool) -> Policy {
        let date = |value: &toml::Value| match value {
            toml::Value::Datetime(date) => Some(date.to_string()),
            other => other.as_str().map(str::to_owned),
        };
        let constraints = variable("UV_CONSTRAINT").unwrap_or_default();
        let mut policy = Policy {
            constraints: constraints.split_whitespace().map(PathBuf::from).collect(),
            exclude_newer: variable("UV_EXCLUDE_NEWER"),
            ..Policy::default()
        };
        let mut requires_hashes = variable("UV_REQUIRE_HASHES").as_deref().map(is_on);
        for (table, _) in self.tables(is_for_a_project) {
            requires_hashes = requires_hashes.or(table.require_hashes);
            policy.exclude_newer = policy
                .exclude_newer
                .or(table.exclude_newer.as_ref().and_then(date));
            for (name, value) in &table.exclude_newer_package {
                policy
                    .exclude_newer_by_name
                    .entry(known::normalise(name))
                    .or_insert(date(value));
            }
            if table.target.is_some() || table.prefix.is_some() {
                policy.other_destination = Some(if table.target.is_some() {
                    "target"
                } else {
                    "prefix"
                });
            }
            // A project's own constraints are read with the rest of its pyproject.toml.
            if !is_for_a_project {
                policy
                    .constraint_lines
                    .extend(table.constraint_dependencies.iter().cloned());
            }
        }
        Policy {
            requires_hashes: requires_hashes == Some(true),
            ..policy
        }
    }
}

/// A path starts at the folder of its file.
fn placed(address: &str, folder: &Path) -> String {
    if address.contains("://") {
        address.to_owned()
    } else {
        crate::files::without_dots(&folder.join(address))
            .display()
            .to_string()
    }
}

impl Index {
    /// Notes what is special about it, and returns its address.
    fn add_to(&self, layer: &mut Layer, folder: &Path) -> String {
        let address = with_credentials(&self.name, &placed(&self.url, folder));
        layer.named.push((self.name.clone(), address.clone()));
        if self.format == "flat" {
            layer.flat.push(address.clone());
        }
        if self.ignore_error_codes.contains(&403) {
            layer.refusing.push(address.clone());
        }
        address
    }
}

/// What `[tool.uv.sources]` binds to an index on this platform, in the project and in its members.
pub(super) fn sources(project: &Project, want: &Want) -> Result<Layer> {
    let mut layer = Layer::default();
    for path in project.files() {
        let table: toml::Table =
            parse_toml(&read_text(&path).about(path.display())?).about(path.display())?;
        for index in items(at(&table, "tool.uv.index")) {
            if let Ok(index) = index.clone().try_into::<Index>() {
                index.add_to(&mut layer, &path.with_file_name(""));
            }
        }
        for (name, sources) in at(&table, "tool.uv.sources")
            .and_then(toml::Value::as_table)
            .into_iter()
            .flatten()
        {
            let mut sources = items(Some(sources));
            sources
                .retain(|source| text(source, "marker").is_none_or(|marker| holds(marker, want)));
            // Where an extra or a group chooses the source, only the lock file tells which is installed.
            if let [source] = sources[..]
                && source.get("extra").or(source.get("group")).is_none()
                && let Some(index) = text(source, "index")
            {
                layer.bound.push((known::normalise(name), index.to_owned()));
            }
        }
    }
    Ok(layer)
}
