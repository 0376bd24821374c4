//! Finds a set of releases whose requirements all hold, and that runs.
//!
//! PubGrub finds a consistent set from metadata alone. That set is then judged, each fault becomes a further
//! constraint, and it is solved again. docs/development.md describes the search.

mod era;
mod fit;
mod implied;
mod pairing;
mod provider;
mod reason;
mod screen;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use pep440_rs::{Version, VersionSpecifiers};
use pubgrub::Ranges;

pub(crate) use self::fit::Fits;
use super::releases::Offer;
use super::{Era, Goal, NoPlan, Pool};
use crate::error::{Error, Result};
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;
use crate::model::requirement::Requirement;
use crate::{Barrier, Machine};

/// Far more than a search by halves through every package of a real set takes.
const MAX_ROUNDS: usize = 400;

/// Releases that are ruled out, and why.
pub(crate) struct Ban {
    pub versions: Ranges<Version>,
    pub barrier: Barrier,
    pub reason: String,
}

/// Packages are named as PEP 503 has it.
pub(crate) struct Solver<'a> {
    pub pool: Pool<'a>,
    pub goal: Goal,
    pub roots: Vec<Requirement>,
    root_names: HashSet<String>,
    /// Bounds that hold if the package is installed at all.
    pub constraints: Vec<Requirement>,
    /// Packages on which no other package's bounds count, as under uv's `override-dependencies`.
    pub overridden: HashSet<String>,
    /// Bounds that are going to be edited: each package of the user's, with the package that it bounds.
    pub editable_bounds: HashSet<(String, String)>,
    /// Whether every root is read, and not only those that seem to have GPU code.
    pub reads_all_roots: bool,
    /// Releases to stay near, of packages that are not installed.
    pub near: HashMap<String, Version>,
    /// Whether a family's new builds have to have machine code for every GPU.
    pub is_native: bool,
    /// Whether new releases that are reported to crash on a GPU are ruled out.
    pub avoids_troubles: bool,
    pub era: Option<Era>,
    /// Packages that get no verdict, where nothing is installed.
    pub ignored: Vec<String>,
    pub fits: Fits,
    machines: Vec<Machine>,
    bans: RefCell<HashMap<String, Vec<Ban>>>,
    /// What one release needs beyond its metadata.
    further: RefCell<HashMap<(String, Version), Vec<Requirement>>>,
    /// How often a package has failed in a way that the release before may not.
    strikes: RefCell<HashMap<String, usize>>,
    notes: RefCell<BTreeSet<String>>,
    /// Requirements of which no release installs here, and that were left out.
    left_out: RefCell<BTreeSet<String>>,
}

/// One package of a solution.
pub(crate) struct Pick {
    pub name: String,
    pub offer: Offer,
}

pub(crate) struct Solution {
    /// The roots first.
    pub picks: Vec<Pick>,
    /// Those that have to do with GPUs, read, and all that is installed and stays.
    pub installation: Installation,
    /// What is needed beyond the metadata, and has no release in the catalog.
    pub unlisted: Vec<Requirement>,
}

impl<'a> Solver<'a> {
    pub fn new(pool: Pool<'a>, goal: Goal, roots: Vec<Requirement>, machines: &[Machine]) -> Self {
        Self {
            pool,
            goal,
            root_names: roots.iter().map(|root| root.name.to_string()).collect(),
            roots,
            constraints: Vec::new(),
            overridden: HashSet::new(),
            editable_bounds: HashSet::new(),
            reads_all_roots: true,
            near: HashMap::new(),
            is_native: false,
            avoids_troubles: false,
            era: None,
            ignored: Vec::new(),
            fits: Fits::default(),
            machines: machines.iter().map(Machine::as_target).collect(),
            bans: RefCell::default(),
            further: RefCell::default(),
            strikes: RefCell::default(),
            notes: RefCell::default(),
            left_out: RefCell::default(),
        }
    }

    pub fn solve(&self) -> Result<Solution, NoPlan> {
        for _ in 0..MAX_ROUNDS {
            let set = self.consistent_set(&self.roots)?;
            if let Some(installation) = self.screen(&set)? {
                let mut unlisted = set.unlisted;
                unlisted.retain(|own| !own.is_in_metadata);
                return Ok(Solution {
                    picks: set.picks,
                    installation,
                    unlisted: unlisted.into_iter().map(|own| own.need).collect(),
                });
            }
        }
        let error = Error::new(format!("no set was found in {MAX_ROUNDS} rounds"));
        Err(error.with_hint("narrow the bounds").into())
    }

    pub fn ban(&self, name: &str, versions: Ranges<Version>, barrier: Barrier, reason: String) {
        log::debug!("{name} {versions} is passed over: {reason}");
        self.bans
            .borrow_mut()
            .entry(name.to_owned())
            .or_default()
            .push(Ban {
                versions,
                barrier,
                reason,
            });
    }

    /// The reason why a release is ruled out.
    fn banned(&self, name: &str, version: &Version) -> Option<(Barrier, String)> {
        let bans = self.bans.borrow();
        let ban = bans
            .get(name)?
            .iter()
            .find(|ban| ban.versions.contains(version))?;
        Some((ban.barrier, ban.reason.clone()))
    }

    /// Makes one release need something more. Returns whether that is new.
    pub fn require(&self, name: &str, version: &Version, need: Requirement) -> bool {
        let mut further = self.further.borrow_mut();
        let needs = further
            .entry((name.to_owned(), version.clone()))
            .or_default();
        let is_new = !needs.contains(&need);
        if is_new {
            needs.push(need);
        }
        is_new
    }

    /// What was added to a pick's needs.
    pub fn further_needs(&self, pick: &Pick) -> Vec<Requirement> {
        self.further
            .borrow()
            .get(&(pick.name.clone(), pick.offer.version.clone()))
            .cloned()
            .unwrap_or_default()
    }

    fn note(&self, text: String) {
        self.notes.borrow_mut().insert(text);
    }

    /// The bounds that the metadata of the new releases put on a pick, whatever extras are asked for.
    pub fn new_bounds_on(
        &self,
        solution: &Solution,
        pick: &Pick,
    ) -> Result<Vec<VersionSpecifiers>> {
        let markers = self.pool.want.markers();
        let mut all = Vec::new();
        for other in solution
            .picks
            .iter()
            .filter(|other| !other.offer.is_installed())
        {
            for need in &self.pool.requires(&other.name, &other.offer)?.needs {
                if known::normalise(need.name()) == pick.name
                    && need
                        .parsed()
                        .is_some_and(|need| need.evaluate_markers(&markers, &[]))
                {
                    all.push(need.bounds());
                }
            }
        }
        Ok(all)
    }

    pub fn is_root(&self, name: &str) -> bool {
        self.root_names.contains(name)
    }

    /// Why a pick is not the installed release. `known` is what the caller knows against that.
    pub fn why_changed(
        &self,
        solution: &Solution,
        pick: &Pick,
        known: Option<&String>,
    ) -> Result<String> {
        let installed = self.pool.installed_version(&pick.name);
        let banned = installed
            .as_ref()
            .and_then(|version| self.banned(&pick.name, version));
        if let Some(reason) = known.cloned().or(banned.map(|(_, reason)| reason)) {
            return Ok(reason);
        }
        let markers = self.pool.want.markers();
        for other in solution
            .picks
            .iter()
            .filter(|other| !other.offer.is_installed() && other.name != pick.name)
        {
            let requires = self.pool.requires(&other.name, &other.offer)?;
            let mut own = requires
                .needs
                .iter()
                .filter(|need| known::normalise(need.name()) == pick.name);
            let extras: Vec<_> = self
                .roots
                .iter()
                .filter(|root| root.name.as_ref() == other.name)
                .flat_map(|root| root.extras.clone())
                .collect();
            let is_unmet = own.any(|need| {
                need.parsed()
                    .is_some_and(|need| need.evaluate_markers(&markers, &extras))
                    && installed
                        .as_ref()
                        .is_none_or(|version| !need.bounds().contains(version))
            });
            if is_unmet
                || self
                    .further_needs(other)
                    .iter()
                    .any(|need| need.name.as_ref() == pick.name)
            {
                return Ok(format!("{} {} needs it", other.name, other.offer.version));
            }
        }
        Ok(
            match self.pool.installed(&pick.name).and_then(Package::host_name) {
                Some(host) => format!("it follows {host}"),
                None => "the new set needs it".to_owned(),
            },
        )
    }

    /// Why each pick that matters is not newer, by its name.
    pub fn held_back(&self, solution: &Solution) -> Result<BTreeMap<String, (Barrier, String)>> {
        let mut held = BTreeMap::new();
        let mut seen = HashSet::new();
        for pick in &solution.picks {
            let offers = self.pool.offers(&pick.name)?;
            let own = pick.offer.version.clone().without_local();
            let is_newer =
                |offer: &&Offer| offer.is_final() && offer.version.clone().without_local() > own;
            let Some(next) = offers.iter().rfind(is_newer) else {
                continue;
            };
            let mut reason = self.banned(&pick.name, &next.version);
            if reason.is_none() && self.is_root(&pick.name) {
                let mut roots = self.roots.clone();
                let mut newer = crate::model::requirement::parse(&format!("{}>{own}", pick.name))?;
                let same = self.roots.iter().filter(|root| root.name == newer.name);
                newer.extras = same.flat_map(|root| root.extras.clone()).collect();
                roots.push(newer);
                let is_asked = |root: &Requirement| {
                    crate::model::requirement::bounds(root).contains(&next.version)
                };
                if self
                    .roots
                    .iter()
                    .filter(|root| root.name.as_ref() == pick.name)
                    .all(is_asked)
                {
                    reason = match self.consistent_set(&roots) {
                        Ok(_) => None,
                        Err(NoPlan::Failed(error)) => return Err(error),
                        Err(conflict) => Some((Barrier::Companion, conflict.to_string())),
                    };
                }
            }
            if let Some(reason) = reason.filter(|(_, text)| seen.insert(text.clone())) {
                held.insert(pick.name.clone(), reason);
            }
        }
        Ok(held)
    }
}
