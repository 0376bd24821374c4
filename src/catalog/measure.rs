//! Makes the catalog: one file at a time, saved after each, so that a stopped run goes on where it was.

use std::collections::BTreeMap;
use std::path::Path;

use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};

use super::TORCH_FAMILY;
use super::declared::DECLARED;
use super::store::{DEFAULT_INDEX, Listed, Origin, Row, Store};
use crate::error::{Context, Error, Result};
use crate::model::inventory::Package;
use crate::model::known;
use crate::rules::loads::required_name;
use crate::sources::index::tags::{Want, glibc_floor};
use crate::sources::index::{Candidate, Index};
use crate::sources::remote::Link;
use crate::sources::requirements::{self, Requirement, TOOLKIT_METAPACKAGE, bears_on_gpus};
use crate::{Options, Platform, Release, files};

/// The last release for the Tesla K40, though not the last patch of its minor release.
const EXTRA_TORCH: [u64; 3] = [1, 3, 0];
const OTHERS: [&str; 11] = [
    "bitsandbytes",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "jax-cuda12-pjrt",
    "jax-cuda12-plugin",
    "jax-cuda13-pjrt",
    "jax-cuda13-plugin",
    "onnxruntime-gpu",
    "tensorflow",
    "vllm",
    "xformers",
];
/// The libraries that drop GPUs ahead of their toolkit. The others are declared by it.
const MEASURED_LIBRARIES: [&str; 2] = ["cuDNN", "cuBLAS"];

pub(super) struct Surveyor<'a> {
    pub index: Index<'a>,
    pub store: Store<'a>,
    path: &'a Path,
    log: &'a dyn Fn(&str),
}

/// Adds what is missing to the catalog at `path`: the given requirements, or else the standard set.
pub fn update_catalog(
    path: &Path,
    requirements: &[String],
    conda_channel: Option<&str>,
    options: &Options,
    log: &dyn Fn(&str),
) -> Result<()> {
    let text = path.exists().then(|| files::read_text(path)).transpose().about(path.display())?;
    let store = text.as_deref().map(Store::parse).transpose().about(path.display())?.unwrap_or_default();
    store.validate().about(path.display())?;
    let mut surveyor = Surveyor { index: Index::new(options)?, store, path, log };
    for text in requirements {
        surveyor.measure(
            &requirements::parse(text)?,
            options.platform.unwrap_or(Platform::LinuxX86_64),
            true,
        )?;
    }
    match conda_channel {
        Some(channel) => surveyor.measure_conda(channel),
        None if requirements.is_empty() => surveyor.measure_standard_set(),
        None => Ok(()),
    }
}

fn pin(name: &str, version: &Version) -> Result<Requirement> {
    requirements::parse(&format!("{name}=={version}"))
}

/// What one release offers on one platform.
pub(crate) fn listed(wheels: &[Candidate], version: &Version, platform: Platform) -> Option<Listed> {
    let floor =
        |wheel: &Candidate| wheel.name.platform.split('.').filter_map(|tag| glibc_floor(tag, platform)).min();
    let ours: Vec<_> = wheels
        .iter()
        .filter(|wheel| wheel.name.version == *version && !wheel.yanked && floor(wheel).is_some())
        .collect();
    let mut tags: Vec<_> = ours
        .iter()
        .map(|wheel| format!("{}-{}", wheel.name.python, wheel.name.abi))
        .filter(|tag| !tag.ends_with('t'))
        .collect();
    tags.sort();
    tags.dedup();
    let glibc =
        ours.iter().filter_map(|wheel| floor(wheel)).min().filter(|glibc| *glibc > Release::new(0, 0));
    let first = ours.first()?;
    Some(Listed {
        name: first.name.name.clone(),
        version: version.clone(),
        platform,
        tags,
        glibc,
        requires_python: first.requires_python.clone(),
    })
}

impl Surveyor<'_> {
    fn measure_standard_set(&mut self) -> Result<()> {
        self.store.listed.clear();
        for name in TORCH_FAMILY {
            let wheels = self.index.wheels(name)?;
            let mut versions: Vec<_> = wheels
                .iter()
                .map(|wheel| &wheel.name.version)
                .filter(|version| !version.any_prerelease())
                .collect();
            versions.sort();
            versions.dedup();
            self.store.listed.extend(
                versions
                    .iter()
                    .flat_map(|version| Platform::ALL.map(|platform| listed(&wheels, version, platform)))
                    .flatten(),
            );
        }
        let on_linux = self
            .store
            .listed
            .iter()
            .filter(|listed| listed.name == "torch" && listed.platform == Platform::LinuxX86_64);
        let last_patches: BTreeMap<_, _> =
            on_linux.map(|listed| (listed.version.release()[..2].to_vec(), listed.version.clone())).collect();
        let releases = last_patches
            .into_values()
            .filter(|version| version.release()[0] >= 1)
            .chain([Version::new(EXTRA_TORCH)]);
        for version in releases.rev() {
            self.measure(&pin("torch", &version)?, Platform::LinuxX86_64, true)?;
            let declared =
                DECLARED.iter().find(|row| row.is_default && row.version.release() == version.release());
            for (name, version) in declared
                .iter()
                .flat_map(|row| row.companions)
                .filter_map(|(name, version)| Some((name, version.parse().ok()?)))
            {
                if self.store.listed.iter().any(|listed| listed.name == name && listed.version == version) {
                    self.measure(&pin(name, &version)?, Platform::LinuxX86_64, false)?;
                }
            }
        }
        for (name, platform) in
            TORCH_FAMILY.into_iter().flat_map(|name| Platform::ALL.map(|platform| (name, platform)))
        {
            self.measure(&requirements::parse(name)?, platform, name == "torch")?;
        }
        OTHERS
            .into_iter()
            .try_for_each(|name| self.measure(&requirements::parse(name)?, Platform::LinuxX86_64, false))
    }

    fn measure(&mut self, requirement: &Requirement, platform: Platform, with_libraries: bool) -> Result<()> {
        let name = requirement.name.as_ref();
        let want =
            Want::new(&Options { platform: Some(platform), ..self.index.fetcher.options.clone() }, &[], None);
        let (wheel, _) = self.index.choose(name, &requirements::bounds(requirement), &want)?;
        let exact = VersionSpecifiers::from(VersionSpecifier::equals_version(wheel.name.version.clone()));
        let listed = listed(&self.index.wheels(name)?, &wheel.name.version, platform)
            .ok_or_else(|| Error::new(format!("{name}{exact} is yanked")))?;
        // PyTorch's index keeps each variant in a folder of that name.
        let folder = wheel
            .link
            .url
            .path_segments()
            .and_then(|mut parts| parts.nth_back(1))
            .filter(|folder| super::is_variant(folder));
        let channel = folder.unwrap_or(DEFAULT_INDEX).to_owned();
        let origin =
            Origin { listed, channel, file: wheel.link.file_name(), sha256: wheel.link.sha256.clone() };
        let needs = self.add(origin, &wheel.link)?.requires.clone();

        let is_wanted = |name: &str| {
            name == TOOLKIT_METAPACKAGE
                || known::vendor_of_wheel(name)
                    .is_some_and(|vendor| MEASURED_LIBRARIES.contains(&vendor.name.as_str()))
        };
        let needs =
            needs.iter().filter(|_| with_libraries).filter_map(|text| requirements::parse_declared(text));
        let mut needs = needs.filter(|need| {
            is_wanted(need.name.as_ref()) && need.evaluate_markers(&want.markers(), &requirement.extras)
        });
        needs.try_for_each(|need| self.measure(&need, platform, true))
    }

    /// Reads a file, unless the same build has a row.
    pub(super) fn add(&mut self, origin: Origin, link: &Link) -> Result<&Package> {
        let identity = |origin: &Origin| {
            (
                origin.listed.name.clone(),
                origin.listed.version.clone(),
                origin.listed.platform,
                origin.channel.clone(),
            )
        };
        let place =
            |store: &Store| store.rows.iter().position(|row| identity(&row.origin) == identity(&origin));
        match place(&self.store) {
            Some(place) => self.store.rows[place].origin.listed = origin.listed.clone(),
            None => {
                (self.log)(&origin.file);
                let mut package =
                    Package { published: true, ..self.index.fetcher.bundle(link)?.inventory(true)? };
                if let Some(file) = package.unreadable.first() {
                    return Err(Error::new(format!("{}: {}: {}", origin.file, file.path, file.cause)));
                }
                package.requires.retain(|text| {
                    bears_on_gpus(&known::normalise(required_name(text)))
                        || required_name(text).starts_with("cud")
                });
                self.store.rows.push(Row::new(origin.clone(), package));
            }
        }
        files::write_atomically(self.path, self.store.render().as_bytes()).about(self.path.display())?;
        Ok(self.store.rows[place(&self.store).expect("the row was just added")].package())
    }
}
