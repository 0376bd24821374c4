//! Every known build of each family, measured where it was and declared where not.

use std::cmp::Reverse;
use std::sync::LazyLock;

use pep440_rs::{Operator, Version};

use super::declared::{self, DECLARED, Declared};
use super::family::{FAMILIES, Family};
use super::store::{CONDA_FORGE, DEFAULT_INDEX, Listed, MEASURED, Row};
use crate::model::package::Package;
use crate::model::package_facts::{BuildFacts, BuildKey};
use crate::model::platform::Os;
use crate::model::requirement::Dependency;
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::rules::package::cuda_of;
use crate::{Channel, Evidence, Platform, Release};

/// One release of a family's lead in one variant, with the companions that go with it.
#[derive(Clone)]
pub(crate) struct Build {
    pub family: &'static Family,
    pub version: Version,
    pub variant: Variant,
    pub platform: Platform,
    pub channel: Channel,
    pub declared: Option<&'static Declared<'static>>,
}

/// Best first: by version, the channel that needs no flag, the variant that most people use, and the newest
/// CUDA.
static BUILDS: LazyLock<Vec<Build>> = LazyLock::new(|| {
    let mut builds = Vec::new();
    for family in FAMILIES.iter() {
        add_declared(family, &mut builds);
        add_default(family, &mut builds);
        add_conda_forge(family, &mut builds);
    }
    builds.sort_by_cached_key(|build| {
        let usual = default_declared(build.name(), &build.version, Platform::LinuxX86_64);
        let is_usual = usual.is_some_and(|row| row.variant() == build.variant);
        Reverse((
            build.version.clone(),
            build.channel,
            is_usual,
            build.variant,
        ))
    });
    builds
});

/// The builds of the family that this package leads, best first.
pub(crate) fn of(lead: &str) -> impl DoubleEndedIterator<Item = &'static Build> {
    BUILDS.iter().filter(move |build| build.name() == lead)
}

fn add_declared(family: &'static Family, builds: &mut Vec<Build>) {
    let publishing = family.publishing();
    for row in DECLARED.iter().filter(|row| row.name == family.lead()) {
        let build = Build::new(
            family,
            &row.version,
            row.variant(),
            row.platform,
            row.channel,
        );
        let build = Build {
            declared: Some(row),
            ..build
        };
        if publishing.is_also_on_conda(&build.key()) {
            builds.push(Build {
                channel: Channel::OWN_CONDA,
                ..build.clone()
            });
        }
        builds.push(build);
    }
}

fn add_default(family: &'static Family, builds: &mut Vec<Build>) {
    for listed in MEASURED
        .listed
        .iter()
        .filter(|listed| listed.name == family.lead())
    {
        let name = family.lead();
        let version = &listed.version;
        let platform = listed.platform;
        let declared = default_declared(name, version, platform);
        let variant = if let Some(row) = declared {
            row.variant()
        } else if let Some(row) = row(name, version, platform, DEFAULT_INDEX) {
            Variant::built_with(cuda_of(row.package()))
        } else if platform != Platform::LinuxX86_64 {
            // Before there were CUDA wheels for a platform, its wheels were CPU-only.
            Variant::Cpu
        } else {
            continue;
        };
        builds.push(Build {
            declared,
            ..Build::new(family, version, variant, platform, Channel::Default)
        });
    }
}

fn add_conda_forge(family: &'static Family, builds: &mut Vec<Build>) {
    for origin in MEASURED.rows.iter().map(|row| &row.origin) {
        if origin.channel != CONDA_FORGE || origin.listed.name != family.lead() {
            continue;
        }
        // The build string of pytorch-2.5.1-cuda118_py310h920319e_303.conda starts with the variant.
        let build = origin.file.rsplit("-cuda").next().unwrap_or_default();
        let digits = build
            .split(|c: char| !c.is_ascii_digit())
            .next()
            .unwrap_or_default();
        let version = &origin.listed.version;
        let platform = origin.listed.platform;
        let variant = Variant::built_with(crate::CudaVersion::from_tag(digits));
        builds.push(Build::new(
            family,
            version,
            variant,
            platform,
            Channel::CondaForge,
        ));
    }
}

fn default_declared(
    name: &str,
    version: &Version,
    platform: Platform,
) -> Option<&'static Declared<'static>> {
    DECLARED.iter().find(|row| {
        row.is_default
            && row.platform == platform
            && row.version.release() == version.release()
            && row.name == name
    })
}

fn row(
    name: &str,
    version: &Version,
    platform: Platform,
    channel: &str,
) -> Option<&'static Row<'static>> {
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
    pub fn new(
        family: &'static Family,
        version: &Version,
        variant: Variant,
        platform: Platform,
        channel: Channel,
    ) -> Self {
        Self {
            family,
            version: version.clone(),
            variant,
            platform,
            channel,
            declared: None,
        }
    }

    /// The package that leads it.
    pub fn name(&self) -> &'static str {
        self.family.lead()
    }

    fn key(&self) -> BuildKey<'_> {
        BuildKey {
            version: &self.version,
            variant: self.variant,
            platform: self.platform,
            channel: self.channel,
        }
    }

    /// How it is installed.
    pub fn facts(&self) -> BuildFacts {
        self.family.publishing().facts(&self.key())
    }

    /// The version of the lead or of a companion in this build, if the build has that package.
    pub fn version_of(&self, name: &str) -> Option<Version> {
        if name == self.name() {
            return Some(self.version.clone());
        }
        let declared = match self.declared {
            // CPU-only wheels pair up as the others do.
            None if self.variant == Variant::Cpu => {
                default_declared(self.name(), &self.version, Platform::LinuxX86_64)
            }
            declared => declared,
        };
        let (_, version) = declared?
            .companions
            .iter()
            .find(|(companion, _)| *companion == name)?;
        let version = version.parse().ok()?;
        if self.channel == Channel::Default {
            self.listed(name, &version)?;
        }
        Some(version)
    }

    fn listed(&self, name: &str, version: &Version) -> Option<&Listed> {
        MEASURED.listed_of(name, version).iter().find(|listed| {
            listed.platform == self.platform && listed.name == name && listed.version == *version
        })
    }

    fn measured(&self, name: &str, version: &Version) -> Option<&'static Row<'static>> {
        let channel = match self.channel {
            Channel::Default => DEFAULT_INDEX,
            Channel::OWN_INDEX => &self.variant.to_string(),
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
        let Some(version) = self.version_of(name) else {
            return false;
        };
        if let Some(row) = self.measured(name, &version) {
            return row.origin.listed.serves(python);
        }
        match self.listed(name, &version) {
            Some(listed) if self.channel == Channel::Default => listed.serves(python),
            // A companion's other variants are built for the same Pythons as its default one.
            Some(listed) if name != self.name() => {
                listed.serves(python) && self.is_declared_for(python)
            }
            _ => self.is_declared_for(python),
        }
    }

    /// The Pythons that all of these packages of it come for, the oldest first.
    pub fn pythons(&self, names: &[&str]) -> Vec<Release> {
        let mut pythons = Release::pythons();
        pythons.retain(|&python| names.iter().all(|name| self.serves_python(name, python)));
        pythons
    }

    /// Whether one of its packages comes for this system.
    pub fn installs(&self, name: &str, want: &Want) -> bool {
        self.platform == want.platform
            && want
                .python
                .is_none_or(|python| self.serves_python(name, python))
            && want.glibc.is_none_or(|glibc| self.glibc() <= Some(glibc))
    }

    fn is_declared_for(&self, python: Release) -> bool {
        let is_it = |word: &str| word.parse().is_ok_and(|listed: Release| listed == python);
        self.declared
            .is_none_or(|row| row.pythons.split(' ').any(is_it))
    }

    /// The oldest glibc that it runs on.
    pub fn glibc(&self) -> Option<Release> {
        if self.platform.os() != Os::Linux {
            return None;
        }
        let measured = self
            .measured(self.name(), &self.version)
            .map(|row| &row.origin.listed);
        let tagged = measured
            .or_else(|| self.listed(self.name(), &self.version))
            .and_then(|listed| listed.glibc);
        tagged.max(self.family.publishing().glibc(&self.key()))
    }

    /// The inventory of the lead or of a companion.
    pub fn package(&self, name: &str) -> Option<Package> {
        let version = self.version_of(name)?;
        let (mut package, evidence) = match self.measured(name, &version) {
            Some(row) => (row.package().clone(), Evidence::Catalog),
            None => (self.declare(name, &version), Evidence::CatalogDeclared),
        };
        if self.channel == Channel::CondaForge {
            self.add_conda_libraries(&mut package);
        }
        let local = if self.is_tagged() {
            format!("+{}", self.variant)
        } else {
            String::new()
        };
        if name != self.name() && evidence == Evidence::CatalogDeclared {
            package.requires = vec![Dependency::new(format!(
                "{}=={}{local}",
                self.name(),
                self.version
            ))];
        }
        Some(Package {
            name: name.into(),
            version: Some(format!("{version}{local}")),
            evidence,
            ..package
        })
    }

    fn declare(&self, name: &str, version: &Version) -> Package {
        if let Some(row) = sibling(name, version, self.platform)
            && self.is_like(row)
        {
            return row.package().clone();
        }
        let on_linux = sibling(name, version, Platform::LinuxX86_64).map(Row::package);
        let has_no_kernels = |package: &Package| {
            package
                .libraries
                .iter()
                .all(|library| library.groups.is_empty())
        };
        let never_has_kernels = name != self.name() && on_linux.is_some_and(has_no_kernels);
        let Some(row) = self.declared.filter(|_| !never_has_kernels) else {
            let native = on_linux.is_none_or(|package| package.native);
            return Package {
                published: true,
                native,
                ..Package::default()
            };
        };
        let mut package = row.package(name);
        if name == self.name()
            && let Some(cudnn) = self.family.publishing().cudnn(&self.key())
        {
            declared::add_core_libraries(&mut package, self.platform, row.cuda, cudnn);
        }
        package
    }

    /// Whether a measured patch can stand in. One may change the targets, as torch 1.3.1 did, so they must be
    /// declared equal.
    fn is_like(&self, measured: &Row) -> bool {
        let Some(ours) = self.declared else {
            return false;
        };
        let listed = &measured.origin.listed;
        let theirs = default_declared(&listed.name, &listed.version, self.platform);
        self.channel.is_official_wheel()
            && ours.is_default
            && theirs.is_none_or(|theirs| {
                (theirs.cuda, theirs.sm, theirs.ptx) == (ours.cuda, ours.sm, ours.ptx)
            })
    }

    /// conda installs them from packages of their own, within the bounds that the build states.
    fn add_conda_libraries(&self, package: &mut Package) {
        let Some(cuda) = self.variant.cuda() else {
            return;
        };
        package.declared_cuda = Some(cuda);
        let cudnn = conda_cudnn(package).unwrap_or(Release::new(9, 0));
        declared::add_core_libraries(package, self.platform, cuda, cudnn);
    }
}

/// The oldest cuDNN that a conda package accepts.
pub(crate) fn conda_cudnn(package: &Package) -> Option<Release> {
    let bounds = package
        .needs()
        .find(|need| ["cudnn", "libcudnn"].contains(&need.name()))?
        .bounds();
    let oldest = bounds
        .iter()
        .find(|bound| *bound.operator() == Operator::GreaterThanEqual)?;
    oldest.version().to_string().parse().ok()
}
