//! What is known of a package that others are built against, and of one that is published in several variants.
//!
//! They are part of its entry in `data/known.toml`, which describes each field.

use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;

use super::channel::Channel;
use super::platform::{Os, Platform};
use super::variant::Variant;
use super::version::Release;

/// A package that extensions are compiled against, and take NVIDIA's libraries from.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Host {
    pub version_file: String,
    pub own_modules: Vec<String>,
    pub libraries: Vec<String>,
    namespaces: Vec<String>,
    symbol_prefixes: Vec<String>,
    pub local_tags: Vec<String>,
    pub targets_variable: String,
    pub extension_builder: String,
    pub target_list: Option<TargetList>,
    pub error_without_cuda: String,
    pub error_for_other_cuda: String,
    pub error_for_other_nvcc: String,
}

impl Host {
    /// Whether a symbol is one of its own, going by its name.
    pub fn has_symbol(&self, symbol: &str) -> bool {
        if self
            .symbol_prefixes
            .iter()
            .any(|prefix| symbol.starts_with(prefix))
        {
            return true;
        }
        // A C++ name gives its outermost namespace first, after its length: `_ZNK3c10...`.
        let Some(rest) = symbol.strip_prefix("_Z") else {
            return false;
        };
        let rest = rest.trim_start_matches(|c: char| c.is_ascii_uppercase());
        self.namespaces
            .iter()
            .any(|name| rest.starts_with(&format!("{}{name}", name.len())))
    }

    /// Its release that an extension's local version names, as `cu128torch2.8` and `pt28cu126` do.
    pub fn release_in(&self, local: &str) -> Option<Release> {
        self.local_tags.iter().find_map(|tag| {
            let rest = local.split_once(tag.as_str())?.1;
            let numbers = &rest[..rest
                .find(|c: char| !c.is_ascii_digit() && c != '.')
                .unwrap_or(rest.len())];
            let (major, minor) = numbers
                .split_once('.')
                .or_else(|| numbers.split_at_checked(1))?;
            Some(Release::new(
                major.parse().ok()?,
                minor.split('.').next()?.parse().ok()?,
            ))
        })
    }
}

/// The list of targets that a package has compiled into itself, and warns by.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TargetList {
    pub files: Vec<String>,
    pub sign: String,
    pub shown_by: String,
}

/// Where the variants of a package are published, and how each release is installed.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Publishing {
    pub index: Option<String>,
    pub index_name: String,
    pub uv_variable: Option<String>,
    pub conda_names: Vec<String>,
    pub declared_library: Option<String>,
    releases: Vec<ReleaseRule>,
}

/// The ways to name an index to pip.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum IndexKind {
    IndexUrl,
    ExtraIndexUrl,
    FindLinks,
    /// An extra index that uv asks first.
    First,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ReleaseRule {
    versions: Option<VersionSpecifiers>,
    os: Option<Os>,
    platform: Option<Platform>,
    channel: Option<Channel>,
    variant: Option<String>,
    pins: Vec<String>,
    pins_with: Vec<(String, String)>,
    index: Option<(IndexKind, String)>,
    by_address: Option<String>,
    one_variant: Vec<String>,
    also_on_conda: bool,
    glibc: Option<Release>,
    cudnn: Option<Release>,
    conda_spec: Option<String>,
    conda_extras: Vec<String>,
    conda_channels: Vec<String>,
}

/// What the rules say about one build, with their placeholders filled.
#[derive(Default)]
pub(crate) struct BuildFacts {
    pub pins: Vec<String>,
    pub pins_with: Vec<(String, String)>,
    pub index: Option<(IndexKind, String)>,
    pub by_address: Option<String>,
    pub one_variant: Vec<String>,
    pub conda_spec: Option<String>,
    pub conda_extras: Vec<String>,
    pub conda_channels: Vec<String>,
}

/// All that a rule's conditions can be about.
pub(crate) struct BuildKey<'a> {
    pub version: &'a Version,
    pub variant: Variant,
    pub platform: Platform,
    pub channel: Channel,
}

impl ReleaseRule {
    fn applies(&self, build: &BuildKey) -> bool {
        self.os.is_none_or(|os| os == build.platform.os())
            && self
                .platform
                .is_none_or(|platform| platform == build.platform)
            && self.channel.is_none_or(|channel| channel == build.channel)
            && self
                .variant
                .as_ref()
                .is_none_or(|word| Variant::parse(word) == Some(build.variant))
            && self
                .versions
                .as_ref()
                .is_none_or(|bounds| bounds.contains(&Version::new(build.version.release())))
    }
}

impl Publishing {
    /// The folder of its index that holds a variant.
    pub fn index_of(&self, variant: Variant) -> Option<String> {
        Some(format!("{}/{variant}", self.index.as_ref()?))
    }

    /// Whether the publisher's conda channel has the same build.
    pub fn is_also_on_conda(&self, build: &BuildKey) -> bool {
        self.releases
            .iter()
            .any(|rule| rule.also_on_conda && rule.applies(build))
    }

    /// The glibc that a build needs, whatever its tag says.
    pub fn glibc(&self, build: &BuildKey) -> Option<Release> {
        self.releases
            .iter()
            .rfind(|rule| rule.glibc.is_some() && rule.applies(build))?
            .glibc
    }

    /// The cuDNN that a build is installed with, if it uses one.
    pub fn cudnn(&self, build: &BuildKey) -> Option<Release> {
        self.releases
            .iter()
            .rfind(|rule| rule.cudnn.is_some() && rule.applies(build))?
            .cudnn
    }

    /// How a build is installed.
    pub fn facts(&self, build: &BuildKey) -> BuildFacts {
        let cuda = build
            .variant
            .cuda()
            .map(|cuda| cuda.to_string())
            .unwrap_or_default();
        let fill = |text: &String| {
            text.replace("{index}", self.index.as_deref().unwrap_or_default())
                .replace("{variant}", &build.variant.to_string())
                .replace("{version}", &build.version.to_string())
                .replace("{cuda}", &cuda)
                .replace("{digits}", &cuda.replace('.', ""))
        };
        let mut facts = BuildFacts::default();
        for rule in self.releases.iter().filter(|rule| rule.applies(build)) {
            facts.pins.extend(rule.pins.iter().map(fill));
            facts.pins_with.extend(rule.pins_with.iter().cloned());
            facts.one_variant.extend(rule.one_variant.iter().cloned());
            facts
                .conda_extras
                .extend(rule.conda_extras.iter().map(fill));
            facts
                .conda_channels
                .extend(rule.conda_channels.iter().cloned());
            facts.index = rule
                .index
                .as_ref()
                .map(|(kind, address)| (*kind, fill(address)))
                .or(facts.index);
            facts.by_address = rule.by_address.as_ref().map(fill).or(facts.by_address);
            facts.conda_spec = rule.conda_spec.as_ref().map(fill).or(facts.conda_spec);
        }
        facts
    }
}
