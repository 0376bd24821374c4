//! Makes the catalog: one file at a time, saved after each, so that a stopped run goes on where it was.

mod changes;
mod conda;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pep440_rs::Version;

use crate::catalog::declared::DECLARED;
use crate::catalog::family::{FAMILIES, Family};
use crate::catalog::store::{DEFAULT_INDEX, Origin, Row, Store};
use crate::error::{Context, Error, Result};
use crate::model::known;
use crate::model::package::Package;
use crate::model::requirement::{self, Requirement, TOOLKIT_METAPACKAGE, bears_on_gpus};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::sources::freshness::listed;
use crate::sources::index::Index;
use crate::sources::remote::Link;
use crate::{Options, Platform, files};

/// The libraries that drop GPUs ahead of their toolkit. The others are declared by it.
const MEASURED_LIBRARIES: [&str; 2] = ["cuDNN", "cuBLAS"];

/// Before a requirement, it asks for the releases at which support changes.
const CHANGES: &str = "changes:";

struct Surveyor<'a> {
    index: Index<'a>,
    store: Store<'a>,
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
    let text = path
        .exists()
        .then(|| files::read_text(path))
        .transpose()
        .about(path.display())?;
    let store = text
        .as_deref()
        .map(Store::parse)
        .transpose()
        .about(path.display())?
        .unwrap_or_default();
    store.validate().about(path.display())?;
    let mut surveyor = Surveyor {
        index: Index::new(options)?,
        store,
        path,
        log,
    };
    for text in requirements {
        if let Some(text) = text.strip_prefix(CHANGES) {
            surveyor.measure_changes(&requirement::parse(text)?)?;
            continue;
        }
        surveyor.measure(
            &requirement::parse(text)?,
            options.platform.unwrap_or(Platform::LinuxX86_64),
            true,
        )?;
    }
    match conda_channel {
        Some(channel) => FAMILIES
            .iter()
            .try_for_each(|family| surveyor.measure_conda(family, channel)),
        None if requirements.is_empty() => surveyor.measure_standard_set(),
        None => Ok(()),
    }
}

fn pin(name: &str, version: &Version) -> Result<Requirement> {
    requirement::parse(&format!("{name}=={version}"))
}

impl Surveyor<'_> {
    fn measure_standard_set(&mut self) -> Result<()> {
        self.store.listed.clear();
        for family in FAMILIES.iter() {
            for name in &family.members {
                self.list_releases(name)?;
            }
            for version in self.last_patches(family.lead()).iter().rev() {
                self.measure_release(family, version)?;
            }
            for name in &family.members {
                for platform in Platform::ALL {
                    self.measure(&requirement::parse(name)?, platform, *name == family.lead())?;
                }
            }
        }
        let others = include_str!("../../data/catalog/also-measured.txt").lines();
        for text in others.filter(|line| !line.starts_with('#')) {
            if let Some(text) = text.strip_prefix(CHANGES) {
                self.measure_changes(&requirement::parse(text)?)?;
                continue;
            }
            let other = requirement::parse(text)?;
            let family = Family::of(other.name.as_ref())
                .filter(|family| family.lead() == other.name.as_ref());
            match family.zip(requirement::bounds(&other).first()) {
                Some((family, bound)) => self.measure_release(family, bound.version())?,
                None => self.measure(&other, Platform::LinuxX86_64, false)?,
            }
        }
        Ok(())
    }

    fn list_releases(&mut self, name: &str) -> Result<()> {
        let wheels = self.index.wheels(name)?;
        let versions: BTreeSet<_> = wheels.iter().map(|wheel| &wheel.name.version).collect();
        for version in versions
            .into_iter()
            .filter(|version| !version.any_prerelease())
        {
            self.store.listed.extend(
                Platform::ALL
                    .into_iter()
                    .filter_map(|platform| listed(&wheels, version, platform)),
            );
        }
        Ok(())
    }

    /// The last patch for Linux of each minor release, from the first that has a declared build.
    fn last_patches(&self, name: &str) -> Vec<Version> {
        let first = DECLARED
            .iter()
            .filter(|row| row.name == name && row.is_default)
            .map(|row| &row.version)
            .min();
        let mut by_minor = BTreeMap::new();
        for listed in &self.store.listed {
            if listed.name == name
                && listed.platform == Platform::LinuxX86_64
                && Some(&listed.version) >= first
            {
                by_minor.insert(
                    listed.version.release().get(..2).map(<[_]>::to_vec),
                    listed.version.clone(),
                );
            }
        }
        by_minor.into_values().collect()
    }

    /// One release of a lead for Linux, with its libraries and its companions.
    fn measure_release(&mut self, family: &Family, version: &Version) -> Result<()> {
        self.measure(&pin(family.lead(), version)?, Platform::LinuxX86_64, true)?;
        let mut rows = DECLARED
            .iter()
            .filter(|row| row.name == family.lead() && row.is_default);
        let Some(row) = rows.find(|row| row.version.release() == version.release()) else {
            return Ok(());
        };
        for (name, version) in &row.companions {
            let Ok(version) = version.parse() else {
                continue;
            };
            if self
                .store
                .listed
                .iter()
                .any(|listed| listed.name == *name && listed.version == version)
            {
                self.measure(&pin(name, &version)?, Platform::LinuxX86_64, false)?;
            }
        }
        Ok(())
    }

    fn measure(
        &mut self,
        wanted: &Requirement,
        platform: Platform,
        with_libraries: bool,
    ) -> Result<()> {
        let name = wanted.name.as_ref();
        let want = Want::new(
            &Options {
                platform: Some(platform),
                ..self.index.fetcher.options.clone()
            },
            &[],
            None,
        );
        let wheel = self
            .index
            .choose(name, &requirement::bounds(wanted), &want)?
            .wheel;
        let listed = listed(&self.index.wheels(name)?, &wheel.name.version, platform)
            .ok_or_else(|| Error::new(format!("{name}=={} is yanked", wheel.name.version)))?;
        // A publisher's own index keeps each variant in a folder of that name.
        let folder = wheel
            .link
            .url
            .path_segments()
            .and_then(|mut parts| parts.nth_back(1));
        let channel = folder
            .filter(|folder| Variant::parse(folder).is_some())
            .unwrap_or(DEFAULT_INDEX)
            .to_owned();
        let origin = Origin {
            listed,
            channel,
            file: wheel.link.file_name(),
            sha256: wheel.link.sha256.clone(),
        };
        let needs = self.add(origin, &wheel.link)?.requires.clone();
        if !with_libraries {
            return Ok(());
        }
        for need in needs.iter().filter_map(|need| need.parsed()) {
            let vendor = known::vendor_of_wheel(need.name.as_ref());
            let is_measured =
                vendor.is_some_and(|vendor| MEASURED_LIBRARIES.contains(&vendor.name.as_str()));
            let is_wanted = is_measured || need.name.as_ref() == TOOLKIT_METAPACKAGE;
            if is_wanted && need.evaluate_markers(&want.markers(), &wanted.extras) {
                self.measure(&need, platform, true)?;
            }
        }
        Ok(())
    }

    /// Reads a file, unless the same build has a row.
    fn add(&mut self, origin: Origin, link: &Link) -> Result<&Package> {
        let identity = |origin: &Origin| {
            (
                origin.listed.name.clone(),
                origin.listed.version.clone(),
                origin.listed.platform,
                origin.channel.clone(),
            )
        };
        let place = |store: &Store| {
            store
                .rows
                .iter()
                .position(|row| identity(&row.origin) == identity(&origin))
        };
        match place(&self.store) {
            Some(place) => self.store.rows[place].origin.listed = origin.listed.clone(),
            None => {
                (self.log)(&origin.file);
                // Kernels are counted for a family alone, which takes a look into every fatbin.
                let fetcher = &self.index.fetcher;
                let is_counted = Family::of(&origin.listed.name).is_some();
                let read = if is_counted {
                    fetcher.bundle(link)?.inventory(true)?
                } else {
                    fetcher.inventory(link)?
                };
                let mut package = Package {
                    published: true,
                    ..read
                };
                if let Some(file) = package.unreadable.first() {
                    return Err(Error::new(format!(
                        "{}: {}: {}",
                        origin.file, file.path, file.cause
                    )));
                }
                package.requires.retain(|need| {
                    bears_on_gpus(&known::normalise(need.name())) || need.name().starts_with("cud")
                });
                self.store.rows.push(Row::new(origin.clone(), package));
            }
        }
        files::write_atomically(self.path, self.store.render().as_bytes())
            .about(self.path.display())?;
        Ok(self.store.rows[place(&self.store).expect("the row was just added")].package())
    }
}
