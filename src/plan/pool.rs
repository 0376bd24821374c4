//! What one run of the solver may choose from: the installed packages, and the other releases of those that may move.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use pep440_rs::Version;

use super::NoPlan;
use super::releases::{Listing, Offer, Policy, Refusal, Releases, Source, is_a_build};
use crate::CudaVersion;
use crate::catalog::dependencies::only_compiles;
use crate::catalog::family::Family;
use crate::error::Result;
use crate::model::index_file::Requires;
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;
use crate::model::wheel_tags::Want;

pub(crate) struct Pool<'a> {
    pub releases: &'a dyn Releases,
    pub policy: Policy,
    pub want: Want,
    pub installed: Option<&'a Installation>,
    /// Installed packages that may not change.
    pub kept: HashSet<String>,
    /// Why some packages may not be replaced. Those that the search has run into are listed by `refusals`.
    pub withheld: HashMap<String, Refusal>,
    by_name: HashMap<String, &'a Package>,
    refusals: RefCell<BTreeMap<String, Refusal>>,
    /// Installed packages whose other releases are on offer too. The rest cost no request.
    opened: RefCell<HashSet<String>>,
    offers: RefCell<HashMap<String, Rc<[Offer]>>>,
    /// Installed packages whose damaged files are about to be replaced, as they were published.
    restored: HashMap<String, Package>,
}

impl<'a> Pool<'a> {
    pub fn new(
        releases: &'a dyn Releases,
        want: Want,
        installed: Option<&'a Installation>,
    ) -> Self {
        let mut by_name = HashMap::new();
        for package in installed.iter().flat_map(|own| &own.packages) {
            if package.parsed_version().is_some() {
                by_name.insert(known::normalise(&package.name), package);
            }
        }
        Self {
            releases,
            policy: releases.policy(),
            want,
            installed,
            kept: HashSet::new(),
            withheld: HashMap::new(),
            by_name,
            refusals: RefCell::default(),
            opened: RefCell::default(),
            offers: RefCell::default(),
            restored: HashMap::new(),
        }
    }

    pub fn installed(&self, name: &str) -> Option<&'a Package> {
        self.by_name.get(name).copied()
    }

    pub fn installed_version(&self, name: &str) -> Option<Version> {
        self.installed(name)?.parsed_version()
    }

    /// Lets an installed package change, with the rest of its family. Returns whether that is new.
    pub fn open(&self, name: &str) -> bool {
        let mut is_new = false;
        let members = Family::of(name).map_or(&[][..], |family| &family.members);
        for name in members.iter().copied().chain([name]) {
            if self.by_name.contains_key(name)
                && !self.kept.contains(name)
                && self.opened.borrow_mut().insert(name.to_owned())
            {
                self.offers.borrow_mut().remove(name);
                is_new = true;
            }
        }
        is_new
    }

    /// The releases to choose from, the newest first.
    pub fn offers(&self, name: &str) -> Result<Rc<[Offer]>> {
        if let Some(offers) = self.offers.borrow().get(name) {
            return Ok(offers.clone());
        }
        let installed = self.installed_version(name);
        let mut offers = Vec::new();
        if installed.is_none() || self.opened.borrow().contains(name) {
            offers = self.published(name)?;
        }
        if let Some(version) = installed {
            offers.retain(|offer| offer.version != version);
            let release = version.clone().without_local();
            let place =
                offers.partition_point(|offer| offer.version.clone().without_local() > release);
            let source = Source::Installed;
            offers.insert(place, Offer { version, source });
        }
        let offers: Rc<[Offer]> = offers.into();
        self.offers
            .borrow_mut()
            .insert(name.to_owned(), offers.clone());
        Ok(offers)
    }

    /// The releases of this very package. Where the name is another's, there are none, and a refusal is noted.
    pub fn published(&self, name: &str) -> Result<Vec<Offer>> {
        let listing = match self.refusal_on_sight(name) {
            Some(refusal) => Listing::Refused(refusal),
            None => self.releases.offers(name, &self.want)?,
        };
        match listing {
            Listing::Offers(offers) => Ok(offers),
            Listing::Refused(refusal) => {
                self.refusals.borrow_mut().insert(name.to_owned(), refusal);
                Ok(Vec::new())
            }
        }
    }

    fn refusal_on_sight(&self, name: &str) -> Option<Refusal> {
        if let Some(refusal) = self.withheld.get(name) {
            return Some(refusal.clone());
        }
        let installed = self.installed(name)?;
        // Only an index can show where a fork has come from.
        if self.policy.is_sparse && !is_a_build(&installed.parsed_version()?) {
            return Some(Refusal::NeverPublished(installed.title(), Vec::new()));
        }
        Refusal::by_provenance(installed)
    }

    /// Why each package that the search wanted to replace may not be.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.refusals.borrow().values().cloned().collect()
    }

    /// The published wheel of the installed release.
    fn same_release(&self, name: &str) -> Result<Option<Offer>> {
        let installed = self.installed_version(name);
        let mut offers = self.published(name)?.into_iter();
        Ok(offers.find(|offer| {
            Some(&offer.version) == installed.as_ref() && !matches!(offer.source, Source::Sdist(_))
        }))
    }

    /// The same, where it has to be put back.
    pub fn same_wheel(&self, name: &str) -> Result<Offer, NoPlan> {
        let title = self.installed(name).map_or(name.to_owned(), Package::title);
        let obstacle = match self.kept.contains(name) {
            true => "may not be touched",
            false => match self.same_release(name)? {
                Some(offer) => return Ok(offer),
                None if self.policy.is_sparse => "is not in the catalog",
                None => "is not on the index",
            },
        };
        Err(NoPlan::Conflict(format!(
            "{title} has to be installed again, and {obstacle}"
        )))
    }

    /// Has an installed release judged by its published wheel, which is about to take the place of damaged files.
    pub fn judge_as_published(&mut self, name: &str) -> Result<()> {
        if let Some(offer) = self.same_release(name)? {
            let package = self.inventory(name, &offer, None)?;
            self.restored.insert(name.to_owned(), package);
        }
        Ok(())
    }

    pub fn requires(&self, name: &str, offer: &Offer) -> Result<Arc<Requires>> {
        let needs = match offer.source {
            Source::Installed => self.installed(name).map(|own| own.requires.clone()),
            // A companion is held against its lead by `pairing`, and conda works out its own packages' needs.
            Source::Build(build) if name != build.name() || build.channel.is_conda() => None,
            Source::Build(build) => build.package(name).map(|package| {
                // A declared build holds NVIDIA's libraries on paper, and names them without a version.
                let mut needs = package.requires;
                needs.retain(|need| !need.is_bare());
                needs
            }),
            _ => return self.releases.requires(name, offer, &self.want),
        };
        Ok(Arc::new(Requires::of(needs.unwrap_or_default())))
    }

    /// The inventory of a release, if that costs nothing.
    pub fn known_inventory(&self, name: &str, offer: &Offer) -> Option<Package> {
        match offer.source {
            Source::Installed if self.restored.contains_key(name) => {
                self.restored.get(name).cloned()
            }
            Source::Installed => Some(Package {
                loading: None,
                overwritten: Vec::new(),
                ..self.installed(name)?.clone()
            }),
            Source::Build(build) if name != build.name() => Some(Package {
                requires: Vec::new(),
                ..build.package(name)?
            }),
            Source::Build(build) => build.package(name),
            Source::Sdist(_) => None,
            // Of a run-time compiler only the version counts.
            _ if only_compiles(name) => Some(Package {
                name: name.to_owned(),
                version: Some(offer.version.to_string()),
                published: true,
                ..Package::default()
            }),
            _ => self.releases.known_inventory(name, offer, &self.want),
        }
    }

    pub fn inventory(
        &self,
        name: &str,
        offer: &Offer,
        cuda: Option<CudaVersion>,
    ) -> Result<Package> {
        match self.known_inventory(name, offer) {
            Some(package) => Ok(package),
            None => self.releases.inventory(name, offer, cuda, &self.want),
        }
    }
}
