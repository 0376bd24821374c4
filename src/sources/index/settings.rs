//! Where packages come from: flags, then pip's and uv's variables, then their files, then their default.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use url::Url;

use crate::Options;
use crate::error::{Context, Result};
use crate::files::{self, variable};
use crate::sources::http::parse_location;

/// What pip and uv use when nothing is set.
const INSTALLERS_DEFAULT: &str = "https://pypi.org/simple";

pub(crate) fn is_default(address: &str) -> bool {
    address.trim_end_matches('/') == INSTALLERS_DEFAULT
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub indexes: Vec<Url>,
    pub find_links: Vec<Url>,
    pub certificates: Option<PathBuf>,
}

/// One source of settings. What it leaves unset falls to the next.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Layer {
    index_url: Option<String>,
    extra_index_url: Option<Vec<String>>,
    find_links: Option<Vec<String>>,
    no_index: Option<bool>,
    #[serde(skip)]
    certificates: Option<String>,
}

impl Layer {
    fn or(self, next: Self) -> Self {
        Self {
            index_url: self.index_url.or(next.index_url),
            extra_index_url: self.extra_index_url.or(next.extra_index_url),
            find_links: self.find_links.or(next.find_links),
            no_index: self.no_index.or(next.no_index),
            certificates: self.certificates.or(next.certificates),
        }
    }

    /// pip's variables and files use the same names.
    fn of_pip(get: impl Fn(&str) -> Option<String>) -> Self {
        let words = |name| get(name).map(|value| value.split_whitespace().map(str::to_owned).collect());
        Self {
            index_url: get("index-url").map(|url| url.trim().to_owned()),
            extra_index_url: words("extra-index-url"),
            find_links: words("find-links"),
            no_index: get("no-index").map(|value| {
                ["1", "true", "yes", "on"].contains(&value.trim().to_ascii_lowercase().as_str())
            }),
            certificates: get("cert"),
        }
    }

    fn of_uv_variables() -> Self {
        // An index may be given as name=address.
        let unnamed = |text: &str| {
            text.split_once('=')
                .filter(|(name, _)| !name.contains('/'))
                .map_or(text, |(_, url)| url)
                .to_owned()
        };
        let extra = ["UV_INDEX", "UV_EXTRA_INDEX_URL"]
            .into_iter()
            .filter_map(variable)
            .reduce(|a, b| format!("{a} {b}"));
        Self {
            index_url: variable("UV_DEFAULT_INDEX")
                .or_else(|| variable("UV_INDEX_URL"))
                .map(|url| unnamed(url.trim())),
            extra_index_url: extra.map(|urls| urls.split_whitespace().map(unnamed).collect()),
            find_links: variable("UV_FIND_LINKS").map(|links| links.split(',').map(str::to_owned).collect()),
            ..Self::default()
        }
    }

    fn of_pip_file(path: &Path) -> Result<Self> {
        let Ok(text) = files::read_text(path) else { return Ok(Self::default()) };
        let syntax = ini::ParseOption {
            enabled_quote: false,
            enabled_escape: false,
            enabled_indented_mutiline_value: true,
            ..Default::default()
        };
        let file = ini::Ini::load_from_str_opt(&text, syntax).about(path.display())?;
        let get = |name: &str| {
            let entries =
                ["install", "global"].into_iter().filter_map(|section| file.section(Some(section))).flatten();
            let mut matching =
                entries.filter(|(key, _)| key.trim().replace('_', "-").eq_ignore_ascii_case(name));
            matching.next().map(|(_, value)| value.to_owned()).filter(|value| !value.trim().is_empty())
        };
        Ok(Self::of_pip(get))
    }

    fn of_uv_file(path: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct UvIndex {
            url: String,
            #[serde(default)]
            default: bool,
            #[serde(default)]
            explicit: bool,
        }
        #[derive(Deserialize)]
        struct UvFile {
            #[serde(default)]
            index: Vec<UvIndex>,
            #[serde(default)]
            pip: Layer,
            #[serde(flatten)]
            top: Layer,
        }
        let Ok(text) = files::read_text(path) else { return Ok(None) };
        // The parser's full message quotes the line, which may hold a password.
        let quietly = |error: toml::de::Error| error.message().to_owned();
        let document = text.parse::<toml::Table>().map_err(quietly).map(toml::Value::Table);
        let table = match path.ends_with("pyproject.toml") {
            true => document.ok().and_then(|document| document.get("tool")?.get("uv").cloned()),
            false => Some(document.about(path.display())?),
        };
        let Some(table) = table else { return Ok(None) };
        let file: UvFile = table.try_into().map_err(quietly).about(path.display())?;
        let urls = |default| {
            file.index
                .iter()
                .filter(move |index| !index.explicit && index.default == default)
                .map(|index| index.url.clone())
        };
        let extra = Some(urls(false).collect::<Vec<_>>()).filter(|urls| !urls.is_empty());
        Ok(Some(
            Self { index_url: urls(true).next(), extra_index_url: extra, ..Self::default() }
                .or(file.pip)
                .or(file.top),
        ))
    }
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

/// Most binding first.
fn pip_files(options: &Options) -> Vec<PathBuf> {
    let name = if cfg!(windows) { "pip.ini" } else { "pip.conf" };
    let chosen = variable("PIP_CONFIG_FILE").map(PathBuf::from);
    if chosen.as_ref().is_some_and(|path| path == Path::new("/dev/null") || path == Path::new("nul")) {
        return Vec::new();
    }
    let site = options
        .env
        .clone()
        .or_else(|| variable("VIRTUAL_ENV").or_else(|| variable("CONDA_PREFIX")).map(PathBuf::from));
    let mut folders: Vec<_> = settings_folders().iter().map(|folder| folder.join("pip")).collect();
    let legacy = std::env::home_dir().map(|home| home.join(if cfg!(windows) { "pip" } else { ".pip" }));
    folders.splice(folders.len().min(1)..folders.len().min(1), legacy.into_iter().chain(["/etc".into()]));
    chosen.into_iter().chain(site.into_iter().chain(folders).map(|folder| folder.join(name))).collect()
}

fn uv_layers() -> Result<Vec<Layer>> {
    if let Some(path) = variable("UV_CONFIG_FILE") {
        return Ok(Layer::of_uv_file(Path::new(&path))?.into_iter().collect());
    }
    if variable("UV_NO_CONFIG").is_some() {
        return Ok(Vec::new());
    }
    let here = std::env::current_dir().unwrap_or_default();
    let in_project =
        here.ancestors().flat_map(|folder| [folder.join("uv.toml"), folder.join("pyproject.toml")]);
    let nearest = in_project.filter_map(|path| Layer::of_uv_file(&path).transpose()).take(1);
    let elsewhere =
        settings_folders().into_iter().chain(["/etc".into()]).map(|folder| folder.join("uv/uv.toml"));
    nearest.chain(elsewhere.filter_map(|path| Layer::of_uv_file(&path).transpose())).collect()
}

impl Settings {
    pub fn load(options: &Options) -> Result<Self> {
        let flags = Layer {
            index_url: options.index_url.clone(),
            no_index: options.no_index.then_some(true),
            ..Layer::default()
        };
        let pip_variables =
            Layer::of_pip(|name| variable(&format!("PIP_{}", name.replace('-', "_").to_ascii_uppercase())));
        let pip_layers =
            pip_files(options).iter().map(|path| Layer::of_pip_file(path)).collect::<Result<Vec<_>>>()?;
        let layers =
            [pip_variables, Layer::of_uv_variables()].into_iter().chain(pip_layers).chain(uv_layers()?);
        let merged = layers.fold(flags, Layer::or);

        let locations =
            |texts: Vec<String>| texts.iter().map(|text| parse_location(text)).collect::<Result<Vec<_>>>();
        let main = vec![merged.index_url.unwrap_or_else(|| INSTALLERS_DEFAULT.to_owned())];
        let indexes =
            [main, merged.extra_index_url.unwrap_or_default(), options.extra_index_urls.clone()].concat();
        Ok(Self {
            indexes: if merged.no_index == Some(true) { Vec::new() } else { locations(indexes)? },
            find_links: locations(
                [merged.find_links.unwrap_or_default(), options.find_links.clone()].concat(),
            )?,
            certificates: merged
                .certificates
                .or_else(|| variable("REQUESTS_CA_BUNDLE"))
                .map(PathBuf::from)
                .filter(|path| path.is_file()),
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
