//! Every known build of torch with its companions, measured where it was and declared where not.

use std::sync::LazyLock;

use pep440_rs::Version;

use super::declared::{self, DECLARED, Declared};
use super::store::{CONDA_FORGE, DEFAULT_INDEX, Listed, MEASURED, Row};
use super::{cuda_of_variant, variant_of};
use crate::model::inventory::Package;
use crate::model::platform::Os;
use crate::rules::loads::required_name;
use crate::rules::package::cuda_of;
use crate::{Evidence, Platform, Release};

/// Where a build is published.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Channel {
    /// A third party's wheels for the Tesla K40.
    Community,
    /// PyTorch's conda channel, which ended with 2.5.1.
    CondaPytorch,
    /// conda-forge's own builds.
    CondaForge,
    /// PyTorch's index of long-term-support wheels.
    PytorchLts,
    /// PyTorch's own index, which has a variant for each CUDA release.
    Pytorch,
    /// What a plain `pip install` gets.
    Default,
}

impl Channel {
    pub(crate) fn is_conda(self) -> bool {
        matches!(self, Self::CondaPytorch | Self::CondaForge)
    }

    pub(crate) fn is_official_wheel(self) -> bool {
        self >= Self::PytorchLts
    }
}

#[derive(Clone)]
pub(crate) struct Build {
    pub version: Version,
    pub variant: String,
    pub platform: Platform,
    pub channel: Channel,
    pub declared: Option<&'static Declared>,
    /// The inventory of a release that is newer than the catalog.
    pub fresh: Option<std::sync::Arc<Vec<(Listed, Package)>>>,
}

const LAST_ON_CONDA_PYTORCH: [u64; 3] = [2, 5, 1];
/// Up to this release PyTorch's conda packages for Linux had the same targets as its wheels.
const LAST_CONDA_LIKE_WHEELS: [u64; 3] = [1, 5, 1];

/// Best first: by version, the channel that needs no flag, the variant that most people use, and the newest CUDA.
pub(crate) static BUILDS: LazyLock<Vec<Build>> = LazyLock::new(|| {
    let mut builds = Vec::new();
    for row in DECLARED.iter() {
        let mut add = |channel| {
            builds.push(Build {
                version: row.version.clone(),
                variant: row.variant.into(),
                platform: row.platform,
                channel,
                declared: Some(row),
                fresh: None,
            });
        };
        let last_conda =
            if row.platform.os() == Os::Windows { LAST_ON_CONDA_PYTORCH } else { LAST_CONDA_LIKE_WHEELS };
        match row.channel {
            "pytorch" => add(Channel::Pytorch),
            "pytorch-lts" => add(Channel::PytorchLts),
            "conda-pytorch" => add(Channel::CondaPytorch),
            _ => add(Channel::Community),
        }
        if row.channel == "pytorch" && row.version.release() <= &last_conda[..] {
            add(Channel::CondaPytorch);
        }
    }
    for listed in MEASURED.listed.iter().filter(|listed| listed.name == "torch") {
        let declared = default_declared(&listed.version, listed.platform);
        let measured = || {
            row("torch", &listed.version, listed.platform, DEFAULT_INDEX)
                .map(|row| variant_of(cuda_of(row.package())))
        };
        // Before there were CUDA wheels for a platform, its wheels were CPU-only.
        let cpu_only = (listed.platform != Platform::LinuxX86_64).then(|| variant_of(None));
        let Some(variant) = declared.map(|row| row.variant.to_owned()).or_else(measured).or(cpu_only) else {
            continue;
        };
        builds.push(Build {
            version: listed.version.clone(),
            variant,
            platform: listed.platform,
            channel: Channel::Default,
            declared,
            fresh: None,
        });
    }
    for origin in MEASURED.rows.iter().map(|row| &row.origin).filter(|origin| origin.channel == CONDA_FORGE) {
        // The build string of pytorch-2.5.1-cuda118_py310h920319e_303.conda starts with the variant.
        let digits = origin
            .file
            .rsplit("-cuda")
            .next()
            .and_then(|build| build.split(|c: char| !c.is_ascii_digit()).next());
        let (version, variant) = (origin.listed.version.clone(), format!("cu{}", digits.unwrap_or_default()));
        builds.push(Build {
            version,
            variant,
            platform: origin.listed.platform,
            channel: Channel::CondaForge,
            declared: None,
            fresh: None,
        });
    }
    builds.sort_by_cached_key(|build| {
        let is_usual = default_declared(&build.version, Platform::LinuxX86_64)
            .is_some_and(|row| row.variant == build.variant);
        std::cmp::Reverse((build.version.clone(), build.channel, is_usual, cuda_of_variant(&build.variant)))
    });
    builds
});

fn default_declared(version: &Version, platform: Platform) -> Option<&'static Declared> {
    DECLARED
        .iter()
        .find(|row| row.is_default && row.platform == platform && row.version.release() == version.release())
}

fn row(name: &str, version: &Version, platform: Platform, channel: &str) -> Option<&'static Row<'static>> {
    MEASURED.rows_of(name, version).iter().find(|row| {
        let listed = &row.origin.listed;
        listed.platform == platform
            && row.origin.channel == channel
            && listed.version.release() == version.release()
            && listed.version.post() == version.post()
    })
}

/// The measured patch that stands for a minor release on the default index.
fn sibling(name: &str, version: &Version, platform: Platform) -> Option<&'static Row<'static>> {
    MEASURED
        .rows_of(name, version)
        .iter()
        .rfind(|row| row.origin.listed.platform == platform && row.origin.channel == DEFAULT_INDEX)
}

impl Build {
    /// The version of torch or of a companion in this build, if the build has that package.
    pub fn version_of(&self, name: &str) -> Option<Version> {
        if let Some(fresh) = &self.fresh {
            return fresh
                .iter()
                .find(|(listed, _)| listed.name == name)
                .map(|(listed, _)| listed.version.clone());
        }
        if name == "torch" {
            return Some(self.version.clone());
        }
        // CPU-only wheels pair up as the others do.
        let paired =
            || (self.variant == "cpu").then(|| default_declared(&self.version, Platform::LinuxX86_64))?;
        let version: Version = self
            .declared
            .or_else(paired)?
            .companions
            .iter()
            .find(|(companion, _)| *companion == name)?
            .1
            .parse()
            .ok()?;
        (self.channel != Channel::Default || self.listed(name, &version).is_some()).then_some(version)
    }

    fn listed(&self, name: &str, version: &Version) -> Option<&Listed> {
        let fresh = self.fresh.iter().flat_map(|fresh| fresh.iter().map(|(listed, _)| listed));
        fresh.chain(MEASURED.listed_of(name, version)).find(|listed| {
            listed.platform == self.platform && listed.name == name && listed.version == *version
        })
    }

    fn measured(&self, name: &str, version: &Version) -> Option<&'static Row<'static>> {
        let channel = match self.channel {
            Channel::Default => DEFAULT_INDEX,
            Channel::Pytorch => &self.variant,
            Channel::CondaForge => CONDA_FORGE,
            _ => return None,
        };
        row(name, version, self.platform, channel)
    }

    /// Whether its versions end in `+cuNNN`, which lets a requirement tell it from every other build.
    pub fn is_tagged(&self) -> bool {
        self.channel != Channel::Default
            && !self.channel.is_conda()
            && self.declared.is_some_and(|row| row.is_tagged)
    }

    /// Whether one of its packages comes for this Python.
    pub fn serves_python(&self, name: &str, python: Release) -> bool {
        let Some(version) = self.version_of(name) else { return false };
        let listed = self.measured(name, &version).map(|row| &row.origin.listed);
        let as_declared = || {
            self.declared.is_none_or(|row| {
                row.pythons
                    .split(' ')
                    .any(|listed| listed.parse().is_ok_and(|listed: Release| listed == python))
            })
        };
        match listed.or_else(|| self.listed(name, &version)) {
            Some(listed) if self.channel == Channel::Default || self.measured(name, &version).is_some() => {
                listed.serves(python)
            }
            // A companion's other variants are built for the same Pythons as its default one.
            Some(listed) if name != "torch" => listed.serves(python) && as_declared(),
            _ => as_declared(),
        }
    }

    /// Early wheels are tagged manylinux1 and need 2.17 all the same.
    pub fn glibc(&self) -> Option<Release> {
        let listed = self
            .measured("torch", &self.version)
            .map(|row| &row.origin.listed)
            .or_else(|| self.listed("torch", &self.version));
        let moved_early = self.channel == Channel::Pytorch && self.variant == "cu126";
        let floor = Release::new(2, if moved_early { 28 } else { 17 });
        (self.platform.os() == Os::Linux)
            .then(|| listed.and_then(|listed| listed.glibc).map_or(floor, |glibc| glibc.max(floor)))
    }

    /// The inventory of torch or of a companion.
    pub fn package(&self, name: &str) -> Option<Package> {
        if let Some(fresh) = &self.fresh {
            return fresh.iter().find(|(listed, _)| listed.name == name).map(|(_, package)| package.clone());
        }
        let version = self.version_of(name)?;
        let (mut package, evidence) = match self.measured(name, &version) {
            Some(row) => (row.package().clone(), Evidence::Catalog),
            None => (self.declare(name, &version)?, Evidence::CatalogDeclared),
        };
        if self.channel == Channel::CondaForge {
            self.add_conda_libraries(&mut package);
        }
        let local = if self.is_tagged() { format!("+{}", self.variant) } else { String::new() };
        if name != "torch" && evidence == Evidence::CatalogDeclared {
            package.requires = vec![format!("torch=={}{local}", self.version)];
        }
        Some(Package { name: name.into(), version: Some(format!("{version}{local}")), evidence, ..package })
    }

    fn declare(&self, name: &str, version: &Version) -> Option<Package> {
        let on_linux = sibling(name, version, Platform::LinuxX86_64).map(Row::package);
        let never_has_kernels = name != "torch"
            && on_linux
                .is_some_and(|package| package.libraries.iter().all(|library| library.groups.is_empty()));
        // A patch may change the targets, as 1.3.1 did, so another stands in only where they are declared equal.
        let is_alike = |row: &&Row| {
            let theirs =
                default_declared(&row.origin.listed.version, self.platform).filter(|_| name == "torch");
            let targets = |row: &Declared| (row.variant, row.sm, row.ptx);
            self.declared.is_some_and(|ours| {
                ours.is_default && theirs.is_none_or(|theirs| targets(theirs) == targets(ours))
            })
        };
        let same_wheel = sibling(name, version, self.platform)
            .filter(|_| self.channel.is_official_wheel())
            .filter(is_alike);
        Some(match (same_wheel, self.declared) {
            (Some(row), _) => row.package().clone(),
            (_, Some(row)) if !never_has_kernels => row.package(name),
            _ => Package {
                published: true,
                native: on_linux.is_none_or(|package| package.native),
                ..Package::default()
            },
        })
    }

    /// conda installs them from packages of their own, within the bounds that the build states.
    fn add_conda_libraries(&self, package: &mut Package) {
        let Some(cuda) = cuda_of_variant(&self.variant) else { return };
        package.declared_cuda = Some(cuda);
        declared::add_core_libraries(
            package,
            self.platform,
            cuda,
            conda_cudnn(package).unwrap_or(Release::new(9, 0)),
        );
    }
}

/// The oldest cuDNN that a conda package accepts.
pub(crate) fn conda_cudnn(package: &Package) -> Option<Release> {
    let bound = package.requires.iter().find(|text| ["cudnn", "libcudnn"].contains(&required_name(text)))?;
    bound.split_once(">=")?.1.split(',').next()?.parse().ok()
}
