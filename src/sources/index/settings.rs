//! Where packages come from, and what else the installer's settings say about them.
//!
//! Flags come first. Then come the variables and files of the environment's own tool: pip, uv or Poetry. They are
//! found from the environment's folder, so the answer is the same wherever kernelfit is run. Where that tool
//! names no index at all, and outside a project, the other installer's are taken.

mod owner;
mod pip;
mod poetry;
mod uv;

use std::collections::BTreeMap;
use std::path::PathBuf;

use url::Url;

use self::owner::Owner;
use crate::Options;
use crate::catalog::lookup::on_publishers_index;
use crate::error::Result;
use crate::files::{self, variable};
use crate::model::address::{has_secret, is_same_index, shown_index};
use crate::model::installation::{IndexOptions, Installer, ProjectTool};
use crate::model::known;
use crate::model::package_facts::IndexKind;
use crate::sources::env::Environment;
use crate::sources::http::{Network, local_path, parse_location};

/// What pip and uv use when nothing is set.
pub(crate) const INSTALLERS_DEFAULT: &str = "https://pypi.org/simple";

pub(crate) fn is_default(address: &str) -> bool {
    address.trim_end_matches('/') == INSTALLERS_DEFAULT
}

#[derive(Clone)]
pub(crate) struct Settings {
    /// In the order in which they are asked.
    pub indexes: Vec<Url>,
    /// The one of them that stands in place of the default index.
    pub main: Url,
    /// uv stops at the first index that has a project. pip pools them all.
    pub first_index_wins: bool,
    pub find_links: Vec<Url>,
    /// The indexes that are one page for all projects.
    pub flat: Vec<Url>,
    /// The indexes that are known to answer 403 for a project that they lack.
    pub refusing: Vec<Url>,
    /// Every index that a project has given a name.
    pub named: Vec<(String, Url)>,
    /// Packages that a project takes from one index alone.
    pub bound: BTreeMap<String, Url>,
    /// The installer that these settings are written for.
    pub installer: Installer,
    pub policy: Policy,
    pub network: Network,
}

/// What an installer is told to take and to leave.
#[derive(Clone, Default)]
pub(crate) struct Policy {
    /// Files of constraints.
    pub constraints: Vec<PathBuf>,
    /// Constraints that stand in the settings themselves.
    pub constraint_lines: Vec<String>,
    pub requires_hashes: bool,
    /// Files that were uploaded later are not taken.
    pub exclude_newer: Option<String>,
    /// The same for single packages. `None` lifts it.
    pub exclude_newer_by_name: BTreeMap<String, Option<String>>,
    /// A setting that has pip install into some other folder, such as `target`.
    pub other_destination: Option<&'static str>,
    pub installs_for_user: bool,
}

/// One source of settings. What it leaves unset falls to the next.
#[derive(Default)]
struct Layer {
    index_url: Option<String>,
    /// The further indexes, and whether they come before the main one, as uv's do.
    extra: Option<(Vec<String>, bool)>,
    find_links: Option<Vec<String>>,
    no_index: Option<bool>,
    certificates: Option<String>,
    proxy: Option<String>,
    flat: Vec<String>,
    refusing: Vec<String>,
    named: Vec<(String, String)>,
    /// Packages, each with the name of its index.
    bound: Vec<(String, String)>,
}

impl Layer {
    fn or(self, next: Self) -> Self {
        Self {
            index_url: self.index_url.or(next.index_url),
            extra: self.extra.or(next.extra),
            find_links: self.find_links.or(next.find_links),
            no_index: self.no_index.or(next.no_index),
            certificates: self.certificates.or(next.certificates),
            proxy: self.proxy.or(next.proxy),
            flat: [self.flat, next.flat].concat(),
            refusing: [self.refusing, next.refusing].concat(),
            named: [self.named, next.named].concat(),
            bound: [self.bound, next.bound].concat(),
        }
    }

    /// uv adds its lists up, where pip takes the first that is set.
    fn and(mut self, mut next: Self) -> Self {
        if let (Some((own, _)), Some((further, _))) = (&mut self.extra, &mut next.extra) {
            own.append(further);
        }
        if let (Some(own), Some(further)) = (&mut self.find_links, &mut next.find_links) {
            own.append(further);
        }
        self.or(next)
    }

    fn names_a_place(&self) -> bool {
        self.index_url.is_some()
            || self.extra.is_some()
            || self.find_links.is_some()
            || self.no_index == Some(true)
    }
}

/// An address with a user and a password in it.
fn with_login(address: &str, user: Option<String>, password: Option<String>) -> String {
    let Ok(mut url) = address.parse::<Url>() else {
        return address.to_owned();
    };
    if user.is_none() && password.is_none() {
        return address.to_owned();
    }
    let escaped = |text: String| text.replace('%', "%25");
    let _ = url.set_username(&user.map(escaped).unwrap_or_default());
    let _ = url.set_password(password.map(escaped).as_deref());
    url.into()
}

/// The variables that hold the user and the password of an index that a project has given a name.
pub(crate) fn login_variables(tool: ProjectTool, name: &str) -> [String; 2] {
    let name = name
        .to_ascii_uppercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    let start = if tool == ProjectTool::Uv {
        "UV_INDEX"
    } else {
        "POETRY_HTTP_BASIC"
    };
    ["USERNAME", "PASSWORD"].map(|part| format!("{start}_{name}_{part}"))
}

/// An index as an installer takes it, without secrets.
pub(crate) fn for_a_command(index: &Url) -> String {
    match local_path(index) {
        Some(path) => path.display().to_string(),
        None => shown_index(index),
    }
}

pub(crate) fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&value.trim().to_ascii_lowercase().as_str())
}

/// The folders of the user's and of the system's settings.
fn settings_folders() -> Vec<PathBuf> {
    let user = variable("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    match cfg!(windows) {
        true => ["APPDATA", "PROGRAMDATA"]
            .into_iter()
            .filter_map(variable)
            .map(PathBuf::from)
            .collect(),
        false => user
            .into_iter()
            .chain(files::folders_in("XDG_CONFIG_DIRS"))
            .chain(["/etc/xdg".into()])
            .collect(),
    }
}

impl Settings {
    /// For the active environment.
    pub fn load(options: &Options) -> Result<Self> {
        let environment = if options.is_about_another_python() {
            None
        } else {
            Environment::active(options).ok()
        };
        Self::of(options, &Owner::of(environment.as_ref(), options))
    }

    fn of(options: &Options, owner: &Owner) -> Result<Self> {
        let flags = Layer {
            index_url: options.index_url.clone(),
            no_index: options.no_index.then_some(true),
            ..Layer::default()
        };
        let (layer, installer, policy) = owner.read()?;
        let merged = flags.or(layer);

        let locations = |texts: &[String]| {
            texts
                .iter()
                .map(|text| parse_location(text))
                .collect::<Result<Vec<_>>>()
        };
        let main = parse_location(merged.index_url.as_deref().unwrap_or(INSTALLERS_DEFAULT))?;
        let (extra, first_index_wins) = merged
            .extra
            .unwrap_or((Vec::new(), installer == Installer::Uv));
        let extra = locations(&extra)?;
        let from_flags = locations(&options.extra_index_urls)?;
        let mut indexes = if first_index_wins {
            [from_flags, extra, vec![main.clone()]].concat()
        } else {
            [vec![main.clone()], extra, from_flags].concat()
        };
        let flat = locations(&merged.flat)?;
        if merged.no_index == Some(true) {
            indexes.retain(|index| flat.contains(index));
        }
        let mut named = Vec::new();
        for (name, address) in merged.named {
            named.push((name, parse_location(&address)?));
        }
        let mut bound = BTreeMap::new();
        for (package, index) in merged.bound {
            if let Some((_, url)) = named
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(&index))
            {
                bound.entry(package).or_insert(url.clone());
            }
        }
        let certificates = merged.certificates.or_else(|| {
            ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"]
                .into_iter()
                .find_map(variable)
        });
        Ok(Self {
            indexes,
            main,
            first_index_wins,
            find_links: locations(
                &[
                    merged.find_links.unwrap_or_default(),
                    options.find_links.clone(),
                ]
                .concat(),
            )?,
            flat,
            refusing: locations(&merged.refusing)?,
            named,
            bound,
            installer,
            policy,
            network: Network {
                certificates: certificates
                    .map(PathBuf::from)
                    .filter(|path| path.is_file()),
                proxy: merged.proxy,
            },
        })
    }

    /// What a printed command has to name: the flags, and what holds in one folder alone.
    pub fn for_commands(
        options: &Options,
        environment: Option<&Environment>,
    ) -> Result<IndexOptions> {
        let owner = Owner::of(environment, options);
        let here = Self::of(options, &owner)?;
        let of_uv = uv::variables().or(uv::Files::read(owner.folder.as_deref())?.layer(false));
        let anywhere = Self::of(
            &options.without_indexes(),
            &Owner {
                project: None,
                folder: None,
                ..owner
            },
        )?;
        let mut found = IndexOptions {
            no_index: options.no_index,
            uv_has_a_default: of_uv.index_url.is_some(),
            ..IndexOptions::default()
        };
        for place in here.indexes.iter().chain(&here.find_links) {
            let is_flag = here.is_named_by(options, place);
            if is_flag || !anywhere.has(place) && !is_default(place.as_str()) {
                found
                    .named
                    .push((here.kind_of(place), for_a_command(place)));
            }
        }
        // For the packages of our data, a fix often is to leave their index.
        for (name, index) in here
            .bound
            .iter()
            .filter(|(name, _)| known::package(name).is_none())
        {
            found.bound.push((name.clone(), for_a_command(index)));
        }
        Ok(found)
    }

    /// Whether a flag names this index or page of links.
    pub fn is_named_by(&self, options: &Options, place: &Url) -> bool {
        let mut flags = options
            .index_url
            .iter()
            .chain(&options.extra_index_urls)
            .chain(&options.find_links);
        flags.any(|text| parse_location(text).is_ok_and(|url| is_same_index(&url, place)))
    }

    /// Whether the index or page of links is asked for any package that is not bound to another.
    pub fn has(&self, place: &Url) -> bool {
        self.indexes
            .iter()
            .chain(&self.find_links)
            .any(|own| is_same_index(own, place))
    }

    /// The option that names it to an installer.
    pub fn kind_of(&self, place: &Url) -> IndexKind {
        if self.is_one_page(place) {
            IndexKind::FindLinks
        } else if *place == self.main {
            IndexKind::IndexUrl
        } else {
            IndexKind::ExtraIndexUrl
        }
    }

    /// Whether a command for `installer` has to name a place that one of its packages comes from.
    pub fn must_be_named(&self, place: &Url, installer: Installer) -> bool {
        // Named without its secret, it would take the place of the setting that has it.
        let is_set_already =
            installer == self.installer && (*place == self.main || has_secret(place));
        !is_default(place.as_str()) && !is_set_already
    }

    pub fn is_one_page(&self, place: &Url) -> bool {
        self.flat.contains(place) || self.find_links.contains(place)
    }

    /// Indexes on object stores answer 403 for a project that they do not have, as PyTorch's does.
    pub fn refuses_what_it_lacks(&self, place: &Url) -> bool {
        self.refusing.contains(place) || on_publishers_index(place.as_str()).is_some()
    }

    /// The indexes and pages of links that any package is looked for in.
    pub fn usual_places(&self) -> Vec<Url> {
        self.indexes
            .iter()
            .chain(&self.find_links)
            .cloned()
            .collect()
    }

    /// Those that this package is looked for in.
    pub fn places(&self, name: &str) -> Vec<Url> {
        match self.bound.get(name) {
            Some(index) => vec![index.clone()],
            None => self.usual_places(),
        }
    }

    /// The page of a place that may list a project's files.
    pub fn page(&self, place: &Url, name: &str) -> Url {
        let mut page = place.clone();
        if !self.is_one_page(place) {
            page.set_path(&format!("{}/{name}/", place.path().trim_end_matches('/')));
        }
        page
    }
}
