//! Where packages come from: flags, then pip's and uv's variables, then their files, then their default.

mod pip;
mod uv;

use std::path::PathBuf;

use url::Url;

use crate::Options;
use crate::error::Result;
use crate::files::{self, variable};
use crate::sources::http::{Network, parse_location};

/// What pip and uv use when nothing is set.
const INSTALLERS_DEFAULT: &str = "https://pypi.org/simple";

pub(crate) fn is_default(address: &str) -> bool {
    address.trim_end_matches('/') == INSTALLERS_DEFAULT
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub indexes: Vec<Url>,
    /// uv stops at the first index that has a project. pip pools them all.
    pub first_index_wins: bool,
    pub find_links: Vec<Url>,
    pub network: Network,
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
        }
    }
}

fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on"].contains(&value.trim().to_ascii_lowercase().as_str())
}

/// The folders of the user's and of the system's settings.
fn settings_folders() -> Vec<PathBuf> {
    let user = variable("XDG_CONFIG_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(std::env::home_dir()?.join(".config")));
    match cfg!(windows) {
        true => ["APPDATA", "PROGRAMDATA"].into_iter().filter_map(variable).map(PathBuf::from).collect(),
        false => {
            user.into_iter().chain(files::folders_in("XDG_CONFIG_DIRS")).chain(["/etc/xdg".into()]).collect()
        }
    }
}

impl Settings {
    pub fn load(options: &Options) -> Result<Self> {
        let flags = Layer {
            index_url: options.index_url.clone(),
            no_index: options.no_index.then_some(true),
            ..Layer::default()
        };
        let merged = flags.or(pip::variables()).or(uv::variables()).or(pip::files(options)?).or(uv::files()?);

        let locations =
            |texts: Vec<String>| texts.iter().map(|text| parse_location(text)).collect::<Result<Vec<_>>>();
        let main = vec![merged.index_url.unwrap_or_else(|| INSTALLERS_DEFAULT.to_owned())];
        let ((extra, first_index_wins), named) =
            (merged.extra.unwrap_or_default(), options.extra_index_urls.clone());
        let indexes = if first_index_wins { [named, extra, main] } else { [main, extra, named] }.concat();
        let certificates = merged
            .certificates
            .or_else(|| ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"].into_iter().find_map(variable));
        Ok(Self {
            indexes: if merged.no_index == Some(true) { Vec::new() } else { locations(indexes)? },
            first_index_wins,
            find_links: locations(
                [merged.find_links.unwrap_or_default(), options.find_links.clone()].concat(),
            )?,
            network: Network {
                certificates: certificates.map(PathBuf::from).filter(|path| path.is_file()),
                proxy: merged.proxy,
            },
        })
    }

    /// The pages that may list wheels of a project.
    pub fn pages(&self, name: &str) -> Vec<Url> {
        let project_page = |index: &Url| {
            let mut page = index.clone();
            page.set_path(&format!("{}/{name}/", index.path().trim_end_matches('/')));
            page
        };
        self.indexes.iter().map(project_page).chain(self.find_links.iter().cloned()).collect()
    }
}
