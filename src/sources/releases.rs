//! An index as the planner's source of releases. Each listing, each METADATA file and each wheel is read once.

mod provenance;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};
use pep508_rs::VersionOrUrl;
use url::Url;

use super::index::settings::{for_a_command, is_default};
use super::index::{Candidate, Index};
use super::remote::Link;
use super::requires;
use crate::catalog::builds::Build;
use crate::catalog::family::Family;
use crate::catalog::lookup::{self, Indexes};
use crate::error::Result;
use crate::model::address::has_secret;
use crate::model::index_file::Requires;
use crate::model::installation::{Installation, Installer};
use crate::model::known;
use crate::model::package::Package;
use crate::model::package_facts::IndexKind;
use crate::model::requirement::{Requirement, bears_on_gpus, within};
use crate::model::variant::Variant;
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::{Want, glibc_floor};
use crate::plan::catalog::builds_on_offer;
use crate::plan::releases::{Listing, Offer, Policy, Refusal, Releases, Source};
use crate::report::command::{CommandPrinter, Install};
use crate::{Channel, CudaVersion};

/// Most of the time goes to waiting for the index.
const LOOKUPS_AT_ONCE: usize = 12;

/// When a release that has only a source distribution is taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sdists {
    AsAnyOther,
    /// Where no release with a wheel will do. A package with GPU code and wheels is never compiled.
    Last,
    /// Where that release has no wheel for any Python. One that has is not meant to be compiled.
    IfNoWheels,
    Never,
}

/// How far a publisher's own index is in play.
#[derive(Clone)]
pub(crate) enum Publisher {
    /// The catalog says what it has.
    OnPaper,
    /// The same, for these variants alone. As for pip, they beat the plain release.
    Named(Vec<Variant>),
    /// This folder of it is asked, for that publisher's packages alone.
    Asked(Url),
    Left,
}

type Files = Result<Arc<[Candidate]>, Refusal>;

pub(crate) struct IndexReleases<'a> {
    pub index: &'a Index<'a>,
    pub sdists: Sdists,
    pub publisher: Publisher,
    /// Wheels that were named by address, each the only release of its package.
    addresses: HashMap<String, Candidate>,
    /// Only the same package may take the place of one of these.
    installed: HashMap<String, &'a Package>,
    /// Whether the index is taken to mirror the one that the catalog was measured from.
    trusts_catalog: bool,
    /// Each package with a place that was seen to have the default index's files of it.
    mirrored: Mutex<HashSet<(String, Url)>>,
    files: Mutex<HashMap<String, Files>>,
    requires: Mutex<HashMap<(String, Version), Arc<Requires>>>,
    inventories: Mutex<HashMap<(String, Version), Package>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn side_by_side<T: Send>(items: Vec<T>, work: impl Fn(T) + Sync) {
    let count = items.len().min(LOOKUPS_AT_ONCE);
    let pending = Mutex::new(items);
    let next = || locked(&pending).pop();
    std::thread::scope(|scope| {
        for _ in 0..count {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}

impl<'a> IndexReleases<'a> {
    /// `asked` are the requirements that may name a wheel by its address.
    pub fn new(index: &'a Index<'a>, installed: &'a [Package], asked: &[Requirement]) -> Self {
        let versioned = installed
            .iter()
            .filter(|own| own.parsed_version().is_some());
        Self {
            index,
            sdists: Sdists::Last,
            publisher: if index.mirrors_the_default() {
                Publisher::OnPaper
            } else {
                Publisher::Left
            },
            addresses: asked.iter().filter_map(by_address).collect(),
            installed: versioned
                .map(|own| (known::normalise(&own.name), own))
                .collect(),
            trusts_catalog: index.mirrors_the_default(),
            mirrored: Mutex::default(),
            files: Mutex::default(),
            requires: Mutex::default(),
            inventories: Mutex::default(),
        }
    }

    /// The files of this very package, or why there are none.
    fn files(&self, name: &str) -> Result<Files> {
        if let Some(files) = locked(&self.files).get(name) {
            return Ok(files.clone());
        }
        let publishers = match &self.publisher {
            Publisher::Asked(url) if Family::of(name).is_some() => Some(url),
            _ => None,
        };
        let mut found = match self.installed.get(name) {
            Some(installed) => provenance::replacements(self.index, installed, publishers)?,
            None => {
                let mut files = self
                    .index
                    .published_in(&self.index.settings.places(name), name)?;
                files.extend(
                    self.index
                        .published_in(&Vec::from_iter(publishers.cloned()), name)?,
                );
                Ok(files)
            }
        };
        if let Ok(files) = &mut found {
            let measured = lookup::measured_hashes(name);
            for link in files.iter().map(|file| &file.link) {
                let is_measured = link
                    .sha256
                    .as_deref()
                    .is_some_and(|hash| measured.contains(hash));
                if let Some(place) = &link.found_at
                    && (is_measured || is_default(place.as_str()))
                {
                    locked(&self.mirrored).insert((name.to_owned(), place.clone()));
                }
            }
            self.index.leave_out_the_newer(name, files)?;
        }
        let files: Files = found.map(Into::into);
        locked(&self.files).insert(name.to_owned(), files.clone());
        Ok(files)
    }

    /// Has the listings of these packages read side by side.
    pub fn expect_listings(&self, names: &[&str]) {
        side_by_side(names.to_vec(), |name| drop(self.files(name)));
    }

    pub fn set_publisher(&mut self, publisher: Publisher) {
        locked(&self.files).retain(|name, _| Family::of(name).is_none());
        self.publisher = publisher;
    }

    /// The newest release within `bounds` that was out at `date`, or else the first after it, for any system.
    pub fn release_at(
        &self,
        name: &str,
        bounds: &VersionSpecifiers,
        date: jiff::Timestamp,
    ) -> Result<Option<Version>> {
        let Ok(files) = self.files(name)? else {
            return Ok(None);
        };
        let mut files: Vec<_> = files
            .iter()
            .filter(|file| within(bounds, &file.name.version))
            .collect();
        let is_final = |file: &&Candidate| !file.yanked && !file.name.version.any_prerelease();
        if files.iter().any(is_final) {
            files.retain(is_final);
        }
        let of_the_time = files
            .iter()
            .filter(|file| file.uploaded.is_none_or(|time| time <= date));
        let newest = of_the_time.map(|file| &file.name.version).max();
        Ok(newest
            .or(files.iter().map(|file| &file.name.version).min())
            .cloned())
    }

    /// Whether a wheel of the package was named by its address.
    pub fn has(&self, name: &str) -> bool {
        self.addresses.contains_key(name)
    }

    /// Whether the catalog speaks for a file. What is going to be installed needs proof that its index is a mirror.
    fn is_catalogued(&self, name: &str, link: &Link) -> bool {
        let is_mirrored =
            |place: &Url| locked(&self.mirrored).contains(&(name.to_owned(), place.clone()));
        self.trusts_catalog
            && link.url.scheme() != "file"
            && link
                .found_at
                .as_ref()
                .is_some_and(|place| self.installed.is_empty() || is_mirrored(place))
    }

    /// The best file of each release.
    fn best_files(
        &self,
        name: &str,
        files: &[Candidate],
        want: &Want,
    ) -> BTreeMap<Version, Source> {
        let mut wheels = Vec::new();
        let mut sdists = Vec::new();
        for file in files {
            if !file.name.is_sdist() {
                let rank = want.rank(&file.name, file.requires_python.as_ref());
                wheels.extend(rank.map(|rank| (rank, file)));
            } else if want.meets(file.requires_python.as_ref()) {
                sdists.push(file);
            }
        }
        // Wheels for another Python or platform show that it is not meant to be compiled, either.
        let has_wheels = files.iter().any(|file| !file.name.is_sdist());
        if self.sdists == Sdists::Never
            || self.sdists == Sdists::Last && has_wheels && bears_on_gpus(name)
        {
            sdists.clear();
        }
        if self.sdists == Sdists::IfNoWheels {
            let is_for_this_system = |file: &&Candidate| {
                let mut tags = file.name.platform.split('.');
                !file.name.is_sdist() && tags.any(|tag| glibc_floor(tag, want.platform).is_some())
            };
            let with_wheels: HashSet<_> = files
                .iter()
                .filter(is_for_this_system)
                .map(|file| &file.name.version)
                .collect();
            sdists.retain(|file| !with_wheels.contains(&file.name.version));
            if !with_wheels.is_empty() && bears_on_gpus(name) {
                sdists.clear();
            }
        }
        wheels.sort_by_key(|(rank, file)| (!file.yanked, *rank, file.name.build_order()));
        // What comes later takes the place of what came before.
        let mut sources = BTreeMap::new();
        for file in sdists {
            sources.insert(file.name.version.clone(), Source::Sdist(file.clone()));
        }
        for (_, file) in wheels {
            sources.insert(file.name.version.clone(), Source::Wheel(file.clone()));
        }
        // A wheel for a newer Python may have been added years after its release.
        for file in files {
            if let Some(Source::Wheel(best) | Source::Sdist(best)) =
                sources.get_mut(&file.name.version)
                && file.uploaded.is_some()
            {
                best.uploaded = best.uploaded.min(file.uploaded);
            }
        }
        sources
    }

    /// Whether the catalog adds this build of a package to what the index lists.
    fn adds(&self, build: &Build, name: &str) -> bool {
        let is_in_play = match &self.publisher {
            Publisher::OnPaper => true,
            Publisher::Named(variants) => variants.contains(&build.variant),
            Publisher::Asked(_) | Publisher::Left => false,
        };
        is_in_play
            && build.channel == Channel::OWN_INDEX
            && build.is_tagged()
            && !build.facts().one_variant.iter().any(|other| other == name)
    }
}

fn by_address(requirement: &Requirement) -> Option<(String, Candidate)> {
    let Some(VersionOrUrl::Url(url)) = &requirement.version_or_url else {
        return None;
    };
    let link = Link::new(url.clone());
    let file = Candidate {
        name: WheelName::parse(&link.file_name())?,
        link,
        requires_python: None,
        yanked: false,
        has_metadata: false,
        uploaded: None,
        size: None,
    };
    Some((requirement.name.to_string(), file))
}

impl Releases for IndexReleases<'_> {
    fn offers(&self, name: &str, want: &Want) -> Result<Listing> {
        if let Some(file) = self.addresses.get(name) {
            let version = file.name.version.clone();
            let source = Source::Wheel(file.clone());
            return Ok(Listing::Offers(vec![Offer { version, source }]));
        }
        let mut sources = match self.files(name)? {
            Ok(files) => self.best_files(name, &files, want),
            Err(refusal) => return Ok(Listing::Refused(refusal)),
        };
        let builds = builds_on_offer(name, want, |build| self.adds(build, name));
        for offer in &builds {
            sources
                .entry(offer.version.clone())
                .or_insert(offer.source.clone());
        }
        let offers = sources
            .into_iter()
            .rev()
            .map(|(version, source)| Offer { version, source });
        let mut offers: Vec<_> = offers.collect();
        // The plain release comes first, and then its variants in the catalog's order.
        if !matches!(self.publisher, Publisher::Named(_)) {
            offers.sort_by_cached_key(|offer| {
                let place = builds
                    .iter()
                    .position(|build| build.version == offer.version);
                let release = std::cmp::Reverse(offer.version.clone().without_local());
                (release, offer.version.is_local(), place)
            });
        }
        Ok(Listing::Offers(offers))
    }

    fn requires(&self, name: &str, offer: &Offer, _: &Want) -> Result<Arc<Requires>> {
        let key = (name.to_owned(), offer.version.clone());
        if let Some(requires) = locked(&self.requires).get(&key) {
            return Ok(requires.clone());
        }
        let (Source::Wheel(file) | Source::Sdist(file)) = &offer.source else {
            return Ok(Arc::default());
        };
        let requires = Arc::new(requires::read(&self.index.fetcher, file)?);
        locked(&self.requires).insert(key, requires.clone());
        Ok(requires)
    }

    fn known_inventory(&self, name: &str, offer: &Offer, want: &Want) -> Option<Package> {
        if let Some(package) =
            locked(&self.inventories).get(&(name.to_owned(), offer.version.clone()))
        {
            return Some(package.clone());
        }
        if offer.version.is_local() || !self.is_catalogued(name, offer.link()?) {
            return None;
        }
        let bounds = VersionSpecifier::equals_version(offer.version.clone()).into();
        lookup::find(name, &bounds, &want.eased(), &Indexes::DEFAULT)
    }

    fn inventory(
        &self,
        name: &str,
        offer: &Offer,
        cuda: Option<CudaVersion>,
        want: &Want,
    ) -> Result<Package> {
        let version = Some(offer.version.to_string());
        let Some(link) = offer.link() else {
            return Ok(Package {
                name: name.into(),
                version,
                ..Package::default()
            });
        };
        if self.trusts_catalog
            && link.url.scheme() == "https"
            && known::vendor_of_wheel(name).is_some_and(|vendor| vendor.floors.is_empty())
            && let Some(package) =
                lookup::declare_dependency(name, &VersionSpecifiers::empty(), cuda, want.platform)
        {
            return Ok(Package { version, ..package });
        }
        log::debug!("{} is read", link.file_name());
        let package = Package {
            published: true,
            ..self.index.fetcher.inventory(link)?
        };
        locked(&self.inventories).insert((name.to_owned(), offer.version.clone()), package.clone());
        Ok(package)
    }

    fn policy(&self) -> Policy {
        Policy {
            is_sparse: false,
            trusts_catalog: self.trusts_catalog,
            takes_prereleases: self.index.fetcher.options.prereleases,
            only_the_user_pins: self.index.settings.installer == Installer::Uv,
            prefers_wheels: self.sdists == Sdists::Last,
        }
    }

    fn pure_wheel(&self, name: &str, version: &Version, want: &Want) -> Option<(Offer, Package)> {
        let files = self.files(name).ok()?.ok()?;
        let file = files.iter().find(|file| {
            file.name.version == *version
                && file.name.platform == "any"
                && !file.yanked
                && want
                    .rank(&file.name, file.requires_python.as_ref())
                    .is_some()
        })?;
        let offer = Offer {
            version: version.clone(),
            source: Source::Wheel(file.clone()),
        };
        Some((offer, self.index.fetcher.inventory(&file.link).ok()?))
    }

    /// The solver meets any error again by itself.
    fn expect_questions(&self, wanted: &[(&str, VersionSpecifiers)], want: &Want) {
        let mut pending: Vec<_> = wanted.iter().collect();
        pending.retain(|(name, _)| !locked(&self.files).contains_key(*name));
        side_by_side(pending, |(name, bounds)| {
            let Ok(Listing::Offers(offers)) = self.offers(name, want) else {
                return;
            };
            let best = offers
                .iter()
                .find(|offer| offer.is_final() && bounds.contains(&offer.version));
            let _ = best.map(|offer| self.requires(name, offer, want));
        });
    }

    fn expect_readings(&self, offers: &[(&str, &Offer)], want: &Want) {
        let mut pending = offers.to_vec();
        pending.retain(|(name, offer)| self.known_inventory(name, offer, want).is_none());
        side_by_side(pending, |(name, offer)| {
            drop(self.inventory(name, offer, None, want))
        });
    }

    fn index_options(
        &self,
        offers: &[&Offer],
        destination: &Installation,
    ) -> (Install, Vec<String>) {
        let settings = &self.index.settings;
        let installer = if destination.installer == Installer::Uv {
            Installer::Uv
        } else {
            Installer::Pip
        };
        let mut install = Install::default();
        for offer in offers {
            if let Source::Wheel(file) | Source::Sdist(file) = &offer.source
                && let Some(place) = &file.link.found_at
                && settings.must_be_named(place, installer)
            {
                install.add_index(settings.kind_of(place), &for_a_command(place));
            }
        }
        let all = CommandPrinter::of(destination).with_indexes(&install);
        let has_further_index = all
            .indexes()
            .any(|(kind, _)| *kind == IndexKind::ExtraIndexUrl);
        install.pools_indexes = has_further_index && !settings.first_index_wins;
        let is_named = |place: &&Url| {
            all.indexes()
                .any(|(_, address)| *address == for_a_command(place))
        };
        let mut notes = Vec::new();
        if destination.packages.is_empty()
            && settings
                .usual_places()
                .iter()
                .filter(is_named)
                .any(has_secret)
        {
            let note = "The command leaves out the password or token of its index. Put that back before you run it.";
            notes.push(note.to_owned());
        }
        (install, notes)
    }
}
