//! The releases that there are to choose from, with their metadata and their inventories. Each is fetched once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pep440_rs::{Version, VersionSpecifier};
use url::Url;

use super::Pick;
use super::provenance::{self, Refusal};
use crate::catalog::builds::{self, Build};
use crate::catalog::dependencies::only_compiles;
use crate::catalog::family::Family;
use crate::catalog::lookup::{self, Indexes};
use crate::error::Result;
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;
use crate::model::requirement::{Dependency, bears_on_gpus};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::sources::index::settings::is_default;
use crate::sources::index::{Candidate, Index};
use crate::sources::remote::Link;
use crate::sources::requires::{self, Requires};
use crate::{Channel, CudaVersion};

/// Most of the time goes to waiting for the index.
const LOOKUPS_AT_ONCE: usize = 12;

#[derive(Clone)]
pub(crate) enum Source {
    Wheel(Candidate),
    Sdist(Candidate),
    /// A build on its publisher's own index, which only the catalog knows.
    Build(&'static Build),
    Installed,
}

#[derive(Clone)]
pub(crate) struct Offer {
    pub version: Version,
    pub source: Source,
}

impl Offer {
    /// Whether an installer takes it without being asked for it by its number.
    pub fn is_final(&self) -> bool {
        match &self.source {
            Source::Installed => true,
            Source::Wheel(file) | Source::Sdist(file) if file.yanked => false,
            _ => !self.version.any_prerelease(),
        }
    }

    pub fn is_yanked(&self) -> bool {
        matches!(&self.source, Source::Wheel(file) | Source::Sdist(file) if file.yanked)
    }

    pub fn link(&self) -> Option<&Link> {
        if let Source::Wheel(file) = &self.source {
            Some(&file.link)
        } else {
            None
        }
    }

    pub fn is_installed(&self) -> bool {
        matches!(self.source, Source::Installed)
    }
}

/// When a release that has only a source distribution is taken.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sdists {
    AsAnyOther,
    /// Where no release with a wheel will do. A package with GPU code and wheels is never compiled.
    Last,
    Never,
}

pub(crate) struct Shelf<'a> {
    pub index: &'a Index<'a>,
    pub want: Want,
    /// Whether the index is taken to mirror the one that the catalog was measured from.
    pub trusts_catalog: bool,
    /// The variants that the catalog adds to what the index lists. `None` is all that have CUDA.
    pub variants: Option<Vec<Variant>>,
    pub sdists: Sdists,
    /// Whether a variant beats the plain release, as it does for pip.
    pub prefers_variants: bool,
    /// Wheels that were named by address, each the only release of its package.
    pub addresses: HashMap<String, Candidate>,
    pub installed: Option<&'a Installation>,
    /// Installed packages that may not change.
    pub kept: HashSet<String>,
    /// Packages that no index may supply, as a project takes them from a path or a repository.
    pub withheld: HashMap<String, Refusal>,
    /// A publisher's own index. It is asked for that publisher's packages alone.
    pub publishers_index: Option<Url>,
    by_name: HashMap<String, &'a Package>,
    /// Why the packages that were asked for, and may not be replaced, may not.
    refusals: Mutex<BTreeMap<String, Refusal>>,
    /// Each package with a place that was seen to have the default index's files of it.
    mirrored: Mutex<HashSet<(String, Url)>>,
    /// Installed packages whose other releases are on offer too. The rest cost no request.
    opened: Mutex<HashSet<String>>,
    offers: Mutex<HashMap<String, Arc<[Offer]>>>,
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

impl<'a> Shelf<'a> {
    pub fn new(index: &'a Index<'a>, want: Want, installed: Option<&'a Installation>) -> Self {
        let packages = installed
            .into_iter()
            .flat_map(|installation| &installation.packages);
        let by_name = packages
            .filter(|own| own.parsed_version().is_some())
            .map(|own| (known::normalise(&own.name), own));
        Self {
            trusts_catalog: index.mirrors_the_default(),
            index,
            want,
            variants: if index.mirrors_the_default() {
                None
            } else {
                Some(Vec::new())
            },
            sdists: Sdists::Last,
            prefers_variants: false,
            addresses: HashMap::new(),
            installed,
            kept: HashSet::new(),
            withheld: HashMap::new(),
            publishers_index: None,
            by_name: by_name.collect(),
            refusals: Mutex::default(),
            mirrored: Mutex::default(),
            opened: Mutex::default(),
            offers: Mutex::default(),
            requires: Mutex::default(),
            inventories: Mutex::default(),
        }
    }

    pub fn installed(&self, name: &str) -> Option<&'a Package> {
        self.by_name.get(name).copied()
    }

    /// Lets an installed package change. Returns whether that is new.
    pub fn open(&self, name: &str) -> bool {
        let is_new = self.by_name.contains_key(name)
            && !self.kept.contains(name)
            && locked(&self.opened).insert(name.to_owned());
        if is_new {
            locked(&self.offers).remove(name);
        }
        is_new
    }

    /// The releases that install here, the newest first.
    pub fn offers(&self, name: &str) -> Result<Arc<[Offer]>> {
        if let Some(offers) = locked(&self.offers).get(name) {
            return Ok(offers.clone());
        }
        let installed = self.installed(name).and_then(Package::parsed_version);
        let mut sources = BTreeMap::new();
        if let Some(file) = self.addresses.get(name) {
            sources.insert(file.name.version.clone(), Source::Wheel(file.clone()));
        } else if installed.is_none() || locked(&self.opened).contains(name) {
            sources = self.listed(name)?;
            if !locked(&self.refusals).contains_key(name) {
                for (version, build) in self.catalogued_variants(name) {
                    sources.entry(version).or_insert(Source::Build(build));
                }
            }
        }
        sources.extend(installed.map(|version| (version, Source::Installed)));

        let mut offers: Vec<_> = sources
            .into_iter()
            .rev()
            .map(|(version, source)| Offer { version, source })
            .collect();
        if !self.prefers_variants {
            let order = |offer: &Offer| {
                (
                    offer.version.clone().without_local(),
                    !offer.version.is_local(),
                )
            };
            offers.sort_by_cached_key(|offer| std::cmp::Reverse(order(offer)));
        }
        let offers: Arc<[Offer]> = offers.into();
        locked(&self.offers).insert(name.to_owned(), offers.clone());
        Ok(offers)
    }

    /// The files of this very package. Where the name is another's, there are none, and a refusal is noted.
    fn files(&self, name: &str) -> Result<Vec<Candidate>> {
        let publishers = self
            .publishers_index
            .as_ref()
            .filter(|_| Family::of(name).is_some());
        let found = match (self.withheld.get(name), self.installed(name)) {
            (Some(refusal), _) => Err(refusal.clone()),
            (None, Some(installed)) => provenance::replacements(self.index, installed, publishers)?,
            (None, None) => {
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
        let mut files = found.unwrap_or_else(|refusal| {
            locked(&self.refusals).insert(name.to_owned(), refusal);
            Vec::new()
        });
        let measured = lookup::measured_hashes(name);
        for link in files.iter().map(|file| &file.link) {
            if let Some(place) = &link.found_at
                && (is_default(place.as_str())
                    || link
                        .sha256
                        .as_deref()
                        .is_some_and(|hash| measured.contains(hash)))
            {
                locked(&self.mirrored).insert((name.to_owned(), place.clone()));
            }
        }
        self.index.leave_out_the_newer(name, &mut files)?;
        Ok(files)
    }

    /// Why each package that the search wanted to replace may not be.
    pub fn refusals(&self) -> Vec<Refusal> {
        locked(&self.refusals).values().cloned().collect()
    }

    /// Why no index's file may replace this package, if that is so.
    pub fn refusal_of(&self, name: &str) -> Result<Option<Refusal>> {
        self.files(name)?;
        Ok(locked(&self.refusals).get(name).cloned())
    }

    /// Whether the catalog speaks for a file. What is going to be installed needs proof that its index is a mirror.
    fn is_catalogued(&self, name: &str, link: &Link) -> bool {
        let is_mirrored =
            |place: &Url| locked(&self.mirrored).contains(&(name.to_owned(), place.clone()));
        self.trusts_catalog
            && link.url.scheme() != "file"
            && (self.installed.is_none() || link.found_at.as_ref().is_some_and(is_mirrored))
    }

    /// The best file of each release on the index.
    pub fn listed(&self, name: &str) -> Result<BTreeMap<Version, Source>> {
        let (mut wheels, mut sdists) = (Vec::new(), Vec::new());
        for file in self.files(name)? {
            if file.name.is_sdist() {
                sdists.push(file);
            } else if let Some(rank) = self.want.rank(&file.name, file.requires_python.as_ref()) {
                wheels.push((rank, file));
            }
        }
        if self.sdists == Sdists::Never
            || self.sdists == Sdists::Last && !wheels.is_empty() && bears_on_gpus(name)
        {
            sdists.clear();
        }
        sdists.retain(|file| self.want.meets(file.requires_python.as_ref()));
        wheels.sort_by(|(a, first), (b, second)| {
            (!first.yanked, a, first.name.build_order()).cmp(&(
                !second.yanked,
                b,
                second.name.build_order(),
            ))
        });
        // What comes later takes the place of what came before.
        let mut sources = BTreeMap::new();
        for file in sdists {
            sources.insert(file.name.version.clone(), Source::Sdist(file));
        }
        for (_, file) in wheels {
            sources.insert(file.name.version.clone(), Source::Wheel(file));
        }
        Ok(sources)
    }

    fn catalogued_variants(&self, name: &str) -> Vec<(Version, &'static Build)> {
        let Some(family) = Family::of(name).filter(|family| family.members.contains(&name)) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for build in builds::of(family.lead()) {
            let is_wanted = self
                .variants
                .as_ref()
                .is_none_or(|variants| variants.contains(&build.variant));
            let installs = build.platform == self.want.platform
                && self
                    .want
                    .python
                    .is_none_or(|python| build.serves_python(name, python))
                && self
                    .want
                    .glibc
                    .is_none_or(|glibc| build.glibc() <= Some(glibc));
            let is_tagged = build.channel == Channel::OWN_INDEX
                && build.is_tagged()
                && build.variant.cuda().is_some();
            if is_tagged
                && is_wanted
                && installs
                && !build.facts().one_variant.iter().any(|other| other == name)
            {
                let version = build
                    .version_of(name)
                    .and_then(|version| format!("{version}+{}", build.variant).parse().ok());
                found.extend(version.map(|version| (version, build)));
            }
        }
        found
    }

    /// Fetches side by side what the solver is about to ask for. It meets any error again by itself.
    pub fn prefetch(&self, wanted: &[(&str, pep440_rs::VersionSpecifiers)]) {
        let mut pending: Vec<_> = wanted.iter().collect();
        pending.retain(|(name, _)| {
            self.installed(name).is_none() && !locked(&self.offers).contains_key(*name)
        });
        side_by_side(pending, |(name, bounds)| {
            let Ok(offers) = self.offers(name) else {
                return;
            };
            let best = offers
                .iter()
                .find(|offer| offer.is_final() && bounds.contains(&offer.version));
            let _ = best.map(|offer| self.requires(name, offer));
        });
    }

    /// The same for the wheels that are about to be judged.
    pub fn prefetch_inventories(&self, mut picks: Vec<&Pick>) {
        picks.retain(|pick| {
            !locked(&self.inventories)
                .contains_key(&(pick.name.clone(), pick.offer.version.clone()))
        });
        side_by_side(picks, |pick| {
            drop(self.inventory(&pick.name, &pick.offer, None))
        });
    }

    /// Has an installed release judged by its published wheel, which is about to take the place of damaged files.
    pub fn judge_as_published(&self, name: &str) -> Result<()> {
        let Some(version) = self.installed(name).and_then(Package::parsed_version) else {
            return Ok(());
        };
        if let Some(source) = self.listed(name)?.remove(&version) {
            let package = self.inventory(
                name,
                &Offer {
                    version: version.clone(),
                    source,
                },
                None,
            )?;
            locked(&self.inventories).insert((name.to_owned(), version), package);
        }
        Ok(())
    }

    pub fn requires(&self, name: &str, offer: &Offer) -> Result<Arc<Requires>> {
        let key = (name.to_owned(), offer.version.clone());
        if let Some(requires) = locked(&self.requires).get(&key) {
            return Ok(requires.clone());
        }
        let requires = Arc::new(match &offer.source {
            Source::Wheel(file) | Source::Sdist(file) => requires::read(&self.index.fetcher, file)?,
            Source::Installed => Requires::of(
                self.installed(name)
                    .map(|own| own.requires.clone())
                    .unwrap_or_default(),
            ),
            // It holds NVIDIA's libraries on paper, and its other needs are left to the installer.
            Source::Build(build) if name == build.name() => Requires::of(Vec::new()),
            Source::Build(build) => {
                // One release of a companion may go with several of its lead.
                let is_same = |other: &&Build| {
                    other.variant == build.variant
                        && other.version_of(name) == build.version_of(name)
                };
                let leads: Vec<_> = builds::of(build.name())
                    .filter(is_same)
                    .map(|other| &other.version)
                    .collect();
                let bounds = match leads[..] {
                    [newest, .., oldest] if newest != oldest => format!(">={oldest},<={newest}"),
                    _ => format!("=={}+{}", build.version, build.variant),
                };
                Requires::of(vec![Dependency::new(format!("{}{bounds}", build.name()))])
            }
        });
        locked(&self.requires).insert(key, requires.clone());
        Ok(requires)
    }

    /// The inventory of a release, if that costs nothing.
    pub fn known_inventory(&self, name: &str, offer: &Offer) -> Option<Package> {
        if let Some(package) =
            locked(&self.inventories).get(&(name.to_owned(), offer.version.clone()))
        {
            return Some(package.clone());
        }
        let bare = || Package {
            name: name.into(),
            version: Some(offer.version.to_string()),
            published: true,
            ..Package::default()
        };
        match &offer.source {
            Source::Installed => Some(Package {
                loading: None,
                overwritten: Vec::new(),
                ..self.installed(name)?.clone()
            }),
            // The solver has held it against its lead already.
            Source::Build(build) if name != build.name() => Some(Package {
                requires: Vec::new(),
                ..build.package(name)?
            }),
            Source::Build(build) => build.package(name),
            Source::Sdist(_) => None,
            Source::Wheel(_) if only_compiles(name) => Some(bare()),
            Source::Wheel(file)
                if !offer.version.is_local() && self.is_catalogued(name, &file.link) =>
            {
                let bounds = VersionSpecifier::equals_version(offer.version.clone()).into();
                lookup::find(name, &bounds, &self.want.eased(), &Indexes::DEFAULT)
            }
            Source::Wheel(_) => None,
        }
    }

    /// `cuda` is the release of the toolkit that the set holds, which stands for most of NVIDIA's libraries.
    pub fn inventory(
        &self,
        name: &str,
        offer: &Offer,
        cuda: Option<CudaVersion>,
    ) -> Result<Package> {
        if let Some(package) = self.known_inventory(name, offer) {
            return Ok(package);
        }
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
            && let Some(package) = lookup::declare_dependency(
                name,
                &pep440_rs::VersionSpecifiers::empty(),
                cuda,
                self.want.platform,
            )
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
}
