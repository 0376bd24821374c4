//! What an installation would hold: requirements and their GPU libraries, from the catalog or from the index.

use std::collections::VecDeque;

use pep440_rs::{Operator, Version, VersionSpecifier};
use pep508_rs::{ExtraName, VersionOrUrl};

use super::index::Index;
use super::index::tags::Want;
use super::metadata::WheelName;
use super::remote::Link;
use super::requirements::{self, Requirement, bears_on_gpus, bounds, title};
use crate::catalog::lookup::{self, Reach};
use crate::catalog::{PYTORCH_INDEX, TORCH_FAMILY, freshness};
use crate::check::report::TargetKind;
use crate::check::scene::Scene;
use crate::error::Result;
use crate::model::inventory::{Package, Unreadable};
use crate::model::known::{self, Role};
use crate::rules::package::cuda_of;
use crate::{Evidence, Options};

fn only_compiles(name: &str) -> bool {
    known::package(name).is_some_and(|known| known.compiles.is_some())
}

/// Whether the verdict can do without a dependency.
fn is_dispensable(name: &str) -> bool {
    known::vendor_of_wheel(name).is_some_and(|vendor| vendor.role != Role::Core) || only_compiles(name)
}

fn is_address(requirement: &Requirement) -> bool {
    matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_)))
}

/// Whether it rules out the newest releases.
fn is_capped(requirement: &Requirement) -> bool {
    let is_open = |bound: &VersionSpecifier| {
        matches!(bound.operator(), Operator::GreaterThan | Operator::GreaterThanEqual | Operator::NotEqual)
    };
    is_address(requirement) || !bounds(requirement).iter().all(is_open)
}

fn torch_bounds(package: &Package) -> Vec<VersionSpecifier> {
    let needs = package.requires.iter().filter_map(|text| requirements::parse_declared(text));
    needs.filter(|need| need.name.as_ref() == "torch").take(1).flat_map(|need| bounds(&need)).collect()
}

/// By release alone: the variant is the index's matter.
fn accepts(companion: &Package, torch: &Version) -> bool {
    let public = |bound: VersionSpecifier| match bound.version().is_local() {
        true => VersionSpecifier::equals_version(bound.version().clone().without_local()),
        false => bound,
    };
    lookup::within(&torch_bounds(companion).into_iter().map(public).collect(), &torch.clone().without_local())
}

/// A package, and a note if it is not quite the one that was asked for.
type Reading = (Package, Option<String>);

pub(crate) struct Installer<'a> {
    pub index: &'a Index<'a>,
    pub want: Want,
    /// Versions that a lock file fixes for dependencies.
    pub pins: Vec<Requirement>,
}

impl Installer<'_> {
    fn options(&self) -> &Options {
        self.index.fetcher.options
    }

    /// An index in the settings is taken for a mirror of the default one. One named by a flag may hold anything.
    fn reach(&self, requirement: &Requirement) -> Option<Reach> {
        let (options, indexes) = (self.options(), &self.index.settings.indexes);
        let named = options.index_url.iter().chain(&options.extra_index_urls).chain(&options.find_links);
        let is_tagged = lookup::pinned_variant(&bounds(requirement)).is_some();
        let is_known = |address: &String| {
            let variant = address.parse().ok().and_then(|url| lookup::variant_at(&url));
            variant.is_some()
                || is_tagged && address.starts_with(PYTORCH_INDEX)
                || super::index::settings::is_default(address)
        };
        if options.measure || indexes.is_empty() || is_address(requirement) || !{ named }.all(is_known) {
            return None;
        }
        let is_variant = |index: &url::Url| index.as_str().starts_with(PYTORCH_INDEX);
        let first_decides =
            self.index.settings.first_index_wins && TORCH_FAMILY.contains(&requirement.name.as_ref());
        let default_index =
            if first_decides { !is_variant(&indexes[0]) } else { !indexes.iter().all(is_variant) };
        Some(Reach { default_index, variants: indexes.iter().filter_map(lookup::variant_at).collect() })
    }

    /// The file that a requirement stands for, and a note if it is not quite the one that was asked for.
    pub fn locate(&self, requirement: &Requirement) -> Result<(Link, Option<String>)> {
        if let Some(VersionOrUrl::Url(url)) = &requirement.version_or_url {
            return Ok((Link::new(url.clone()), None));
        }
        let (wheel, note) = self.index.choose(requirement.name.as_ref(), &bounds(requirement), &self.want)?;
        Ok((wheel.link, note))
    }

    fn measure(&self, requirement: &Requirement) -> Result<Reading> {
        let (link, note) = self.locate(requirement)?;
        Ok((Package { published: true, ..self.index.fetcher.inventory(&link)? }, note))
    }

    fn catalogued(&self, requirement: &Requirement) -> Option<Reading> {
        let (name, bounds, reach) =
            (requirement.name.as_ref(), bounds(requirement), self.reach(requirement)?);
        let eased = || {
            let package = lookup::find(name, &bounds, &self.want.eased(), &reach)?;
            let note = format!(
                "No wheel of {name}{bounds} installs on {}. The answer is for its other wheels.",
                self.want
            );
            Some((package, Some(note)))
        };
        let is_complete = lookup::is_pinned(&bounds) || TORCH_FAMILY.contains(&name);
        lookup::find(name, &bounds, &self.want, &reach)
            .map(|package| (package, None))
            .or_else(|| is_complete.then(eased)?)
    }

    fn read(&self, requirement: &Requirement) -> Result<Reading> {
        let Some(catalogued) = self.catalogued(requirement) else { return self.measure(requirement) };
        let bounds = bounds(requirement);
        let could_be_newer = !lookup::is_exact(&bounds);
        match could_be_newer
            .then(|| freshness::newer_release(self.index, requirement.name.as_ref()))
            .flatten()
        {
            Some(newer) if bounds.contains(&newer) => Ok(self.measure(requirement).unwrap_or_else(|error| {
                (
                    catalogued.0,
                    Some(format!(
                        "{} {newer} is newer than the catalog and could not be read: {error}.",
                        requirement.name
                    )),
                )
            })),
            _ => Ok(catalogued),
        }
    }

    fn read_dependency(&self, need: &Requirement, user: &Package) -> Result<Package> {
        let name = need.name.as_ref();
        if user.evidence != Evidence::Binaries {
            let measured = lookup::find(
                name,
                &bounds(need),
                &self.want.eased(),
                &Reach { default_index: true, variants: Vec::new() },
            );
            let is_torch = TORCH_FAMILY.contains(&name);
            let declared =
                || lookup::declare_dependency(name, &bounds(need), cuda_of(user), self.want.platform);
            if let Some(package) = measured.filter(|_| !is_torch).or_else(declared) {
                return Ok(package);
            }
        }
        if only_compiles(name) {
            let version =
                WheelName::parse(&self.locate(need)?.0.file_name()).map(|wheel| wheel.version.to_string());
            return Ok(Package { name: name.into(), version, published: true, ..Package::default() });
        }
        self.read(need).map(|(package, _)| package)
    }

    /// torchvision and torchaudio pin a torch, and an installer goes back to older releases until all three agree.
    fn read_together(&self, requirements: &[Requirement]) -> Result<Vec<Reading>> {
        let is_companion = |requirement: &Requirement| TORCH_FAMILY[1..].contains(&requirement.name.as_ref());
        let is_torch = |requirement: &Requirement| requirement.name.as_ref() == "torch";
        let read_early = |requirement| (!is_torch(requirement)).then(|| self.read(requirement)).transpose();
        let early = requirements.iter().map(read_early).collect::<Result<Vec<_>>>()?;

        let capped = requirements
            .iter()
            .zip(&early)
            .filter(|(requirement, _)| is_companion(requirement) && is_capped(requirement));
        let pins = capped
            .filter_map(|(_, read)| read.as_ref())
            .flat_map(|(package, _)| torch_bounds(package))
            .collect();
        let torch = requirements.iter().find(|requirement| is_torch(requirement));
        let torch = torch
            .map(|torch| self.read_within(torch, pins).map_or_else(|| self.read(torch), Ok))
            .transpose()?;
        let version = torch.as_ref().and_then(|(torch, _)| torch.version.as_ref()?.parse::<Version>().ok());

        let settle = |(requirement, read): (&Requirement, Option<Reading>)| {
            let read = read.or_else(|| torch.clone())?;
            let refused =
                version.as_ref().filter(|torch| is_companion(requirement) && !accepts(&read.0, torch));
            Some(refused.and_then(|torch| self.read_companion_of(torch, requirement)).unwrap_or(read))
        };
        Ok(requirements.iter().zip(early).filter_map(settle).collect())
    }

    fn read_companion_of(&self, torch: &Version, requirement: &Requirement) -> Option<Reading> {
        let releases = lookup::companions_since(requirement.name.as_ref(), torch).into_iter();
        releases.filter(|(_, package)| accepts(package, torch)).find_map(|(version, _)| {
            self.read_within(requirement, vec![VersionSpecifier::equals_version(version)])
        })
    }

    /// `None` if the further bounds cannot change the choice, or leave none.
    fn read_within(&self, requirement: &Requirement, further: Vec<VersionSpecifier>) -> Option<Reading> {
        let own = bounds(requirement);
        let is_fixed = lookup::is_exact(&own) || is_address(requirement);
        let all = (!is_fixed && !further.is_empty()).then(|| own.into_iter().chain(further).collect())?;
        self.read(&Requirement {
            version_or_url: Some(VersionOrUrl::VersionSpecifier(all)),
            ..requirement.clone()
        })
        .ok()
    }

    /// The requirements as one installation.
    pub fn scene(&self, requirements: &[Requirement]) -> Result<Scene> {
        let (packages, notes): (Vec<_>, Vec<_>) = self.read_together(requirements)?.into_iter().unzip();
        let titles: Vec<_> = requirements.iter().map(title).collect();
        let mut scene = Scene::new(titles.join(" "), TargetKind::Requirements, packages);
        scene.notes.extend(notes.into_iter().flatten());
        if !self.options().no_deps {
            self.add_dependencies(
                &mut scene,
                requirements.iter().map(|requirement| requirement.extras.clone()).collect(),
            );
        }
        Ok(scene)
    }

    /// `extras` holds those of each package so far. The first bound on a package stands: this is no resolver.
    pub fn add_dependencies(&self, scene: &mut Scene, mut extras: Vec<Vec<ExtraName>>) {
        let markers = self.want.markers();
        let mut seen: Vec<_> = scene.packages.iter().map(|package| known::normalise(&package.name)).collect();
        extras.resize(seen.len(), Vec::new());
        // Each package waits with the place of the one that it is installed for.
        let mut queue: VecDeque<_> =
            extras.into_iter().enumerate().map(|(place, extras)| (place, place, extras)).collect();
        while let Some((place, user, extras)) = queue.pop_front() {
            let texts = scene.packages[place].requires.iter();
            // A declared build holds its libraries itself, and names them without a version.
            let is_open = |text: &&String| {
                scene.packages[place].evidence == Evidence::Binaries || known::vendor_of_wheel(text).is_none()
            };
            let needs: Vec<_> =
                texts.filter(is_open).filter_map(|text| requirements::parse_declared(text)).collect();
            for need in needs
                .iter()
                .filter(|need| bears_on_gpus(need.name.as_ref()) && need.evaluate_markers(&markers, &extras))
            {
                if seen.contains(&need.name.to_string()) {
                    continue;
                }
                seen.push(need.name.to_string());
                let pinned = self.pins.iter().find(|pin| pin.name == need.name).unwrap_or(need);
                match self.read_dependency(pinned, &scene.packages[user]) {
                    Ok(package) => {
                        let next = scene.packages.len();
                        queue.push_back((
                            next,
                            if known::package(&package.name).is_some() { next } else { user },
                            need.extras.clone(),
                        ));
                        scene.packages.push(package);
                    }
                    Err(error) if is_dispensable(need.name.as_ref()) => {
                        scene.notes.push(format!("{} was left out: {error}.", title(need)))
                    }
                    Err(error) => {
                        let path = format!("its dependency {}", title(need));
                        scene.packages[user].unreadable.push(Unreadable { path, cause: error.to_string() });
                    }
                }
            }
        }
    }
}
