//! What an installation would hold: requirements and their GPU libraries, from the catalog or from the index.

use pep440_rs::{Operator, Version, VersionSpecifier};
use pep508_rs::{ExtraName, VersionOrUrl};

use super::freshness;
use super::index::{Index, Misfit, settings};
use super::remote::Link;
use crate::Options;
use crate::catalog::dependencies::{Dependencies, only_compiles};
use crate::catalog::family::Family;
use crate::catalog::lookup::{self, Indexes, on_publishers_index};
use crate::error::Result;
use crate::model::installation::{Installation, TargetKind};
use crate::model::package::Package;
use crate::model::requirement::{Requirement, bounds, is_exact, is_pinned, title, within};
use crate::model::variant::Variant;
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::Want;

fn is_address(requirement: &Requirement) -> bool {
    matches!(requirement.version_or_url, Some(VersionOrUrl::Url(_)))
}

/// Whether it rules out the newest releases.
fn is_capped(requirement: &Requirement) -> bool {
    let is_open = |bound: &VersionSpecifier| {
        matches!(
            bound.operator(),
            Operator::GreaterThan | Operator::GreaterThanEqual | Operator::NotEqual
        )
    };
    is_address(requirement) || !bounds(requirement).iter().all(is_open)
}

/// Whether a companion goes with this release of its lead. The variant is the index's matter.
fn accepts(companion: &Package, lead: &str, version: &Version) -> bool {
    companion
        .dependency_on(lead)
        .is_none_or(|need| within(&need.bounds(), version))
}

/// A package, and a note if it is not quite the one that was asked for.
type Reading = (Package, Option<String>);

/// Turns requirements into packages.
pub(crate) struct Expander<'a> {
    pub index: &'a Index<'a>,
    pub want: Want,
    /// Versions that a lock file fixes for dependencies.
    pub pins: Vec<Requirement>,
}

impl Expander<'_> {
    fn options(&self) -> &Options {
        self.index.fetcher.options
    }

    /// The catalog's indexes that a requirement would be taken from. `None` where the catalog has no say.
    ///
    /// An index in the settings is taken for a mirror of the default one. One named by a flag may hold
    /// anything.
    fn catalog_indexes(&self, requirement: &Requirement) -> Option<Indexes> {
        let options = self.options();
        let indexes = &self.index.settings.indexes;
        if options.measure || indexes.is_empty() || is_address(requirement) {
            return None;
        }
        let is_tagged = Variant::pinned_by(&bounds(requirement)).is_some();
        for address in options
            .index_url
            .iter()
            .chain(&options.extra_index_urls)
            .chain(&options.find_links)
        {
            let is_of_a_variant = address
                .parse()
                .is_ok_and(|url| lookup::variant_at(&url).is_some());
            let is_publishers =
                on_publishers_index(address).is_some_and(|rest| is_tagged || rest.contains("rocm"));
            if !is_of_a_variant && !is_publishers && !settings::is_default(address) {
                return None;
            }
        }
        let first_decides =
            self.index.settings.first_index_wins && Family::of(requirement.name.as_ref()).is_some();
        let asked = if first_decides {
            &indexes[..1]
        } else {
            indexes
        };
        Some(Indexes {
            // The default build stands in for one without CUDA, until `apply_cpu_index` replaces it.
            default: asked.iter().any(|index| {
                on_publishers_index(index.as_str())
                    .is_none_or(|rest| rest.contains("cpu") || rest.contains("rocm"))
            }),
            variants: indexes.iter().filter_map(lookup::variant_at).collect(),
        })
    }

    /// The file that a requirement stands for.
    pub fn locate(&self, requirement: &Requirement) -> Result<(Link, Option<Misfit>)> {
        if let Some(VersionOrUrl::Url(url)) = &requirement.version_or_url {
            return Ok((Link::new(url.clone()), None));
        }
        let chosen =
            self.index
                .choose(requirement.name.as_ref(), &bounds(requirement), &self.want)?;
        Ok((chosen.wheel.link, chosen.misfit))
    }

    fn measure(&self, requirement: &Requirement) -> Result<Reading> {
        let (link, misfit) = self.locate(requirement)?;
        let package = Package {
            published: true,
            ..self.index.fetcher.inventory(&link)?
        };
        Ok((package, misfit.map(|misfit| misfit.to_string())))
    }

    fn catalogued(&self, requirement: &Requirement) -> Option<Reading> {
        let name = requirement.name.as_ref();
        let bounds = bounds(requirement);
        let indexes = self.catalog_indexes(requirement)?;
        if let Some(package) = lookup::find(name, &bounds, &self.want, &indexes) {
            return Some((package, None));
        }
        // Only where the catalog knows every wheel in question can it say that none installs.
        if !is_pinned(&bounds) && Family::of(name).is_none() {
            return None;
        }
        let package = lookup::find(name, &bounds, &self.want.eased(), &indexes)?;
        let note = format!(
            "No wheel of {name}{bounds} installs on {}. The answer is for its other wheels.",
            self.want
        );
        Some((package, Some(note)))
    }

    fn read(&self, requirement: &Requirement) -> Result<Reading> {
        let Some(catalogued) = self.catalogued(requirement) else {
            return self.measure(requirement);
        };
        let name = requirement.name.as_ref();
        let bounds = bounds(requirement);
        if !is_exact(&bounds)
            && let Some(newer) = freshness::newer_release(self.index, name)
            && bounds.contains(&newer)
        {
            return self.measure(requirement).or_else(|error| {
                let note = format!(
                    "{name} {newer} is newer than the catalog and could not be read: {error}."
                );
                Ok((catalogued.0, Some(note)))
            });
        }
        Ok(catalogued)
    }

    /// Of a run-time compiler only the version counts, so its wheel is not read.
    pub fn read_dependency(&self, need: &Requirement) -> Result<Package> {
        let name = need.name.as_ref();
        if only_compiles(name) {
            let version = WheelName::parse(&self.locate(need)?.0.file_name())
                .map(|wheel| wheel.version.to_string());
            return Ok(Package {
                name: name.into(),
                version,
                published: true,
                ..Package::default()
            });
        }
        Ok(self.read(need)?.0)
    }

    /// Companions pin their lead, and an installer goes back to older releases until they all agree.
    fn read_together(&self, requirements: &[Requirement]) -> Result<Vec<Reading>> {
        let mut readings = Vec::new();
        for requirement in requirements {
            let is_lead = led_by(requirement).is_some();
            readings.push(if is_lead {
                None
            } else {
                Some(self.read(requirement)?)
            });
        }
        for (place, requirement) in requirements.iter().enumerate() {
            let Some(family) = led_by(requirement) else {
                continue;
            };
            let is_companion = |other: &usize| {
                family
                    .companions()
                    .contains(&requirements[*other].name.as_ref())
            };
            let companions: Vec<_> = (0..requirements.len()).filter(is_companion).collect();

            // A companion that is held back holds its lead back.
            let mut pins = Vec::new();
            for &other in companions
                .iter()
                .filter(|other| is_capped(&requirements[**other]))
            {
                let need = readings[other]
                    .as_ref()
                    .and_then(|(package, _)| package.dependency_on(family.lead()));
                pins.extend(need.into_iter().flat_map(|need| need.bounds()));
            }
            let lead = self
                .read_within(requirement, pins)
                .map_or_else(|| self.read(requirement), Ok)?;

            // The others follow the lead.
            if let Some(version) = lead.0.parsed_version() {
                for other in companions {
                    let refuses = readings[other]
                        .as_ref()
                        .is_some_and(|(own, _)| !accepts(own, family.lead(), &version));
                    if refuses
                        && let Some(older) =
                            self.read_companion(family, &version, &requirements[other])
                    {
                        readings[other] = Some(older);
                    }
                }
            }
            readings[place] = Some(lead);
        }
        Ok(readings.into_iter().flatten().collect())
    }

    /// The newest release of a companion that accepts this release of its lead.
    fn read_companion(
        &self,
        family: &Family,
        lead: &Version,
        requirement: &Requirement,
    ) -> Option<Reading> {
        let releases =
            lookup::companions_since(family, requirement.name.as_ref(), lead).into_iter();
        let mut accepting = releases.filter(|(_, package)| accepts(package, family.lead(), lead));
        accepting.find_map(|(version, _)| {
            self.read_within(requirement, vec![VersionSpecifier::equals_version(version)])
        })
    }

    /// `None` if the further bounds cannot change the choice, or leave none.
    fn read_within(
        &self,
        requirement: &Requirement,
        further: Vec<VersionSpecifier>,
    ) -> Option<Reading> {
        let own = bounds(requirement);
        if is_exact(&own) || is_address(requirement) || further.is_empty() {
            return None;
        }
        let all = VersionOrUrl::VersionSpecifier(own.into_iter().chain(further).collect());
        self.read(&Requirement {
            version_or_url: Some(all),
            ..requirement.clone()
        })
        .ok()
    }

    /// The requirements as one installation.
    pub fn installation(&self, requirements: &[Requirement]) -> Result<Installation> {
        let (packages, notes): (Vec<_>, Vec<_>) =
            self.read_together(requirements)?.into_iter().unzip();
        let titles: Vec<_> = requirements.iter().map(title).collect();
        let mut installation =
            Installation::new(titles.join(" "), TargetKind::Requirements, packages);
        installation.notes.extend(notes.into_iter().flatten());
        if !self.options().no_deps {
            let extras = requirements
                .iter()
                .map(|requirement| requirement.extras.clone())
                .collect();
            self.add_dependencies(&mut installation, extras);
        }
        Ok(installation)
    }

    /// A publisher's index for CPUs or for ROCm has each release with a label, and a label wins over none.
    pub fn apply_cpu_index(&self, installation: &mut Installation, roots: &[Requirement]) {
        let labels = self
            .index
            .settings
            .indexes
            .iter()
            .filter_map(|index| on_publishers_index(index.as_str()));
        let Some(label) = labels.map(|rest| rest.trim_matches('/')).max() else {
            return;
        };
        if !["cpu", "rocm", "xpu"]
            .iter()
            .any(|start| label.starts_with(start))
        {
            return;
        }
        for package in &mut installation.packages {
            let own = roots.iter().find(|root| package.is(root.name.as_ref()));
            let is_fixed = own.is_some_and(|root| {
                is_address(root) || Variant::pinned_by(&bounds(root)).is_some()
            });
            if Family::of(&package.name).is_some()
                && !is_fixed
                && let Some(release) = package.release()
            {
                *package = Package {
                    name: package.name.clone(),
                    version: Some(format!("{release}+{label}")),
                    published: true,
                    native: true,
                    evidence: crate::Evidence::CatalogDeclared,
                    ..Package::default()
                };
            }
        }
    }

    /// `extras` holds those of each package so far.
    pub fn add_dependencies(&self, installation: &mut Installation, extras: Vec<Vec<ExtraName>>) {
        let read = |need: &Requirement| self.read_dependency(need);
        Dependencies {
            want: &self.want,
            pins: &self.pins,
            read: &read,
        }
        .add_to(installation, extras);
    }
}

/// The family whose lead a requirement names.
fn led_by(requirement: &Requirement) -> Option<&'static Family> {
    Family::of(requirement.name.as_ref())
        .filter(|family| family.lead() == requirement.name.as_ref())
}
