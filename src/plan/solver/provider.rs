//! What PubGrub asks: which release to try next, and what it needs.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fmt;

use jiff::Timestamp;
use pep440_rs::{Operator, Version, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, VersionOrUrl};
use pubgrub::{
    Dependencies, DependencyProvider, PackageResolutionStatistics, PubGrubError, Ranges,
};

use super::pairing::{self, Member};
use super::{Pick, Solver, era, reason};
use crate::catalog::family::Family;
use crate::error::{Error, Result};
use crate::model::known;
use crate::model::requirement::{Requirement, bears_on_gpus, bounds, is_exact, title};
use crate::plan::releases::{Offer, Source};
use crate::plan::{Goal, NoPlan};

/// A set that takes more steps than this is hopeless, and each may cost a request.
const MAX_STEPS: usize = 20_000;
const REASONS_PER_PACKAGE: usize = 4;

/// An extra is a package of its own, which needs the same release of the real one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Root,
    Package(String, Option<ExtraName>),
}

impl Node {
    pub fn name(&self) -> &str {
        if let Self::Package(name, _) = self {
            name
        } else {
            ""
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// Releases whose requirements all hold.
pub(super) struct Set {
    pub picks: Vec<Pick>,
    pub unlisted: Vec<Unlisted>,
}

/// A need that no release of the catalog meets. The installer has to find one.
pub(super) struct Unlisted {
    pub need: Requirement,
    pub is_in_metadata: bool,
}

struct Provider<'s> {
    solver: &'s Solver<'s>,
    roots: &'s [Requirement],
    /// The user's own requirements and constraints, by package.
    asked: HashMap<&'s str, Vec<&'s Requirement>>,
    constraints: HashMap<&'s str, Vec<&'s Requirement>>,
    markers: MarkerEnvironment,
    /// For each package, when it was first asked for.
    order: RefCell<HashMap<String, usize>>,
    /// Packages whose pre-releases may be taken.
    unlocked: RefCell<HashSet<String>>,
    /// Packages that are asked for by one exact version, which is the only way to get a yanked release.
    pinned: RefCell<HashSet<String>>,
    /// For each pair of packages, the first requirement of one on the other, in words.
    wording: RefCell<reason::Wording>,
    /// Whether an installed package was opened, which leaves the ranges so far too narrow.
    is_stale: Cell<bool>,
    steps: Cell<usize>,
    banned_tries: RefCell<HashMap<Node, usize>>,
    preferences: RefCell<HashMap<String, Vec<usize>>>,
    /// The packages that a host needs, each with the date of that host's release.
    dates: RefCell<HashMap<String, Timestamp>>,
    /// For each release that was tried, those of its needs.
    unlisted: RefCell<HashMap<(Node, Version), Vec<Unlisted>>>,
}

impl Solver<'_> {
    /// A set whose requirements all hold, or the reason why there is none.
    pub(super) fn consistent_set(&self, roots: &[Requirement]) -> Result<Set, NoPlan> {
        loop {
            let provider = Provider {
                solver: self,
                roots,
                asked: by_name(roots),
                constraints: by_name(&self.constraints),
                markers: self.pool.want.markers(),
                order: RefCell::default(),
                unlocked: RefCell::default(),
                pinned: RefCell::default(),
                wording: RefCell::default(),
                is_stale: Cell::new(false),
                steps: Cell::new(0),
                banned_tries: RefCell::default(),
                preferences: RefCell::default(),
                dates: RefCell::default(),
                unlisted: RefCell::default(),
            };
            match pubgrub::resolve(&provider, Node::Root, Version::new([0])) {
                Ok(chosen) => {
                    let mut picks = Vec::new();
                    let mut unlisted = Vec::new();
                    for (node, version) in chosen.iter() {
                        let own = provider
                            .unlisted
                            .borrow_mut()
                            .remove(&(node.clone(), version.clone()));
                        unlisted.extend(own.unwrap_or_default());
                        if let Node::Package(name, None) = node {
                            picks.push(Pick {
                                name: name.clone(),
                                offer: provider.offer(name, version)?,
                            });
                        }
                    }
                    picks.sort_by_key(|pick| provider.order.borrow().get(&pick.name).copied());
                    if !provider.is_stale.get() {
                        unlisted.sort_by_key(|own| own.need.to_string());
                        return Ok(Set { picks, unlisted });
                    }
                }
                Err(PubGrubError::NoSolution(tree)) => {
                    // The installed packages that stand in the way may move after all.
                    let mut has_opened = provider.is_stale.get();
                    for node in tree.packages() {
                        has_opened |= self.pool.open(node.name());
                    }
                    if !has_opened {
                        return Err(NoPlan::Conflict(reason::in_words(
                            &tree,
                            &provider.wording.borrow(),
                            &self.pool.want,
                        )));
                    }
                }
                Err(
                    PubGrubError::ErrorRetrievingDependencies { source, .. }
                    | PubGrubError::ErrorChoosingVersion { source, .. }
                    | PubGrubError::ErrorInShouldCancel(source),
                ) => return Err(source.into()),
            }
        }
    }
}

fn by_name(requirements: &[Requirement]) -> HashMap<&str, Vec<&Requirement>> {
    let mut all: HashMap<_, Vec<_>> = HashMap::new();
    for requirement in requirements {
        all.entry(requirement.name.as_ref())
            .or_default()
            .push(requirement);
    }
    all
}

/// The offers that pass `test`, as runs of neighbours. PEP 440's own rules on local versions stay in `test`.
fn range_of(offers: &[Offer], test: impl Fn(&Offer) -> bool) -> Ranges<Version> {
    let mut sorted: Vec<_> = offers
        .iter()
        .map(|offer| (&offer.version, test(offer)))
        .collect();
    sorted.sort();
    let mut range = Ranges::empty();
    for run in sorted.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1) {
        range = range.union(&Ranges::from_range_bounds(
            run[0].0.clone()..=run[run.len() - 1].0.clone(),
        ));
    }
    range
}

/// How many releases lie between each offer and `near`. The variants of one release are equally far.
pub(super) fn distances(offers: &[Offer], near: &Version) -> Vec<usize> {
    let release = |version: &Version| version.clone().without_local();
    let mut releases: Vec<_> = offers.iter().map(|offer| release(&offer.version)).collect();
    releases.push(release(near));
    releases.sort();
    releases.dedup();
    let place = |version: &Version| releases.partition_point(|other| *other < release(version));
    offers
        .iter()
        .map(|offer| place(&offer.version).abs_diff(place(near)))
        .collect()
}

impl Provider<'_> {
    /// The places of the offers, the best first: what is installed, and then the nearest or the newest.
    fn preference(&self, name: &str, offers: &[Offer]) -> Vec<usize> {
        let solver = self.solver;
        if let Some(era) = &solver.era {
            let date = self.dates.borrow().get(name).copied().unwrap_or(era.date);
            return era::preference(offers, solver.near.get(name), date);
        }
        let mut near = None;
        if solver.goal == Goal::Nearest {
            near = solver
                .pool
                .installed_version(name)
                .or(solver.near.get(name).cloned());
        }
        let distances = near.as_ref().map(|near| distances(offers, near));
        let mut places: Vec<_> = (0..offers.len()).collect();
        places.sort_by_cached_key(|&place| {
            let offer = &offers[place];
            let is_source =
                matches!(offer.source, Source::Sdist(_)) && solver.pool.policy.prefers_wheels;
            let distance = distances.as_ref().map(|all| all[place]);
            let is_another_build = near.as_ref() != Some(&offer.version);
            (
                !offer.is_installed(),
                offer.is_yanked(),
                is_source,
                distance,
                is_another_build,
            )
        });
        places
    }

    /// What a host needs is as it was when that host came out, unless the project asks for it too.
    fn pass_the_date_on(&self, name: &str, offer: &Offer, needs: &[Requirement]) {
        let Some(era) = &self.solver.era else { return };
        let mut dates = self.dates.borrow_mut();
        let date = match dates.get(name) {
            Some(date) => *date,
            None if known::host(name).is_some() => offer.uploaded().unwrap_or(Timestamp::MAX),
            None => return,
        };
        for name in needs.iter().map(|need| need.name.as_ref()) {
            if !self.asked.contains_key(name) {
                dates.insert(name.to_owned(), date.max(era.date));
                self.preferences.borrow_mut().remove(name);
            }
        }
    }

    fn offer(&self, name: &str, version: &Version) -> Result<Offer> {
        let offers = self.solver.pool.offers(name)?;
        let offer = offers
            .iter()
            .find(|offer| offer.version == *version)
            .cloned();
        offer.ok_or_else(|| Error::new(format!("{name} {version} is no longer listed")))
    }

    /// Whether a project has pinned this very release, which then counts even if it is yanked or no final one.
    fn is_the_project_s(&self, name: &str, offer: &Offer) -> bool {
        self.solver.era.is_some() && self.solver.near.get(name) == Some(&offer.version)
    }

    /// Why a release cannot be had, if that is so.
    fn objection(&self, name: &str, offer: &Offer) -> Result<Option<String>> {
        let solver = self.solver;
        if let Some((_, reason)) = solver.banned(name, &offer.version) {
            return Ok(Some(reason));
        }
        if offer.is_yanked()
            && !self.pinned.borrow().contains(name)
            && !self.is_the_project_s(name, offer)
        {
            return Ok(Some(format!(
                "{name} {} was yanked by its publisher",
                offer.version
            )));
        }
        if !solver
            .pool
            .want
            .meets(solver.pool.requires(name, offer)?.python.as_ref())
        {
            return Ok(Some(format!("some releases of {name} need another Python")));
        }
        Ok(None)
    }

    /// The needs of one release that apply here.
    fn needs(
        &self,
        name: &str,
        extra: Option<&ExtraName>,
        offer: &Offer,
    ) -> Result<Vec<Requirement>> {
        let solver = self.solver;
        let requires = solver.pool.requires(name, offer)?;
        let extras: Vec<_> = extra.into_iter().cloned().collect();
        let mut needs = Vec::new();
        for need in requires
            .needs
            .iter()
            .filter(|need| extra.is_some() == need.is_optional())
        {
            needs.extend(
                need.parsed()
                    .filter(|need| need.evaluate_markers(&self.markers, &extras)),
            );
        }
        if let Some(era) = &solver.era {
            needs.retain(|need| !era.supplied.contains(need.name.as_ref()));
        }
        for need in &mut needs {
            let other = need.name.to_string();
            let is_edited = offer.is_installed()
                && solver
                    .editable_bounds
                    .contains(&(name.to_owned(), other.clone()));
            if is_edited || solver.overridden.contains(&other) {
                need.version_or_url = None;
            }
        }
        Ok(needs)
    }

    /// Holds a member of a family to the builds of the others that go with it.
    fn add_partners(&self, to: &mut HashMap<Node, Ranges<Version>>, own: Member) -> Result<()> {
        let pool = &self.solver.pool;
        let Some(family) = Family::of(own.name).filter(|family| family.members.contains(&own.name))
        else {
            return Ok(());
        };
        let is_the_lead = own.name == family.lead();
        for &name in family.members.iter().filter(|name| **name != own.name) {
            let node = Node::Package(name.to_owned(), None);
            // A lead brings no companion along by itself, and a companion brings its lead.
            let is_bound = match is_the_lead {
                true => self.asked.contains_key(name),
                false => {
                    name == family.lead() && (own.offer.build().is_some() || to.contains_key(&node))
                }
            };
            if !is_bound || pool.offers(name)?.is_empty() && is_the_lead {
                continue;
            }
            let range = range_of(&pool.offers(name)?, |offer| {
                let other = Member { name, offer };
                match is_the_lead {
                    true => pairing::go_together(pool, family, own, other),
                    false => pairing::go_together(pool, family, other, own),
                }
            });
            let known = to.entry(node).or_insert_with(Ranges::full);
            *known = known.intersection(&range);
        }
        Ok(())
    }

    /// Whether the catalog may simply not have heard of a release that is needed. It knows all the builds of a
    /// family, except that of some channels it knows only the lead.
    fn may_be_unlisted(&self, name: &str) -> Result<bool> {
        let pool = &self.solver.pool;
        if !pool.policy.is_sparse || pool.kept.contains(name) {
            return Ok(false);
        }
        let Some(family) = Family::of(name) else {
            return Ok(true);
        };
        let leads = pool.offers(family.lead())?;
        let is_alone = |offer: &Offer| {
            offer
                .build()
                .is_some_and(|build| !build.channel.knows_companions())
        };
        Ok(name != family.lead() && leads.iter().any(is_alone))
    }

    /// `is_as_installed` excuses what an installed release has always lacked. Returns false for a need that is left
    /// to the installer.
    fn add(
        &self,
        to: &mut HashMap<Node, Ranges<Version>>,
        need: &Requirement,
        is_as_installed: bool,
    ) -> Result<bool> {
        let solver = self.solver;
        let name = need.name.as_ref();
        let installed = solver.pool.installed_version(name);
        if is_as_installed && installed.is_none() {
            return Ok(true);
        }
        let constraints = self.constraints.get(name).into_iter().flatten().copied();
        let wanted: VersionSpecifiers = bounds(need)
            .into_iter()
            .chain(constraints.clone().flat_map(bounds))
            .collect();
        if !is_as_installed
            && installed.is_some_and(|version| !wanted.contains(&version))
            && solver.pool.open(name)
        {
            self.is_stale.set(true);
        }
        let offers = solver.pool.offers(name)?;
        let range = range_of(&offers, |offer| {
            wanted.contains(&offer.version) || is_as_installed && offer.is_installed()
        });
        if range.is_empty()
            && solver.goal == Goal::AsInstaller
            && !bears_on_gpus(name)
            && !(solver.reads_all_roots && solver.is_root(name))
        {
            solver.left_out.borrow_mut().insert(name.to_owned());
            solver.note(format!(
                "{} was left out: no release of it installs on {}.",
                title(need),
                solver.pool.want
            ));
            return Ok(true);
        }
        if range.is_empty() && self.may_be_unlisted(name)? {
            return Ok(false);
        }
        let names_a_prerelease = wanted
            .iter()
            .any(|bound| bound.any_prerelease() && *bound.operator() != Operator::NotEqual);
        let is_the_user_s = |own: &Requirement| is_exact(&bounds(own));
        if is_exact(&wanted)
            && (!solver.pool.policy.only_the_user_pins
                || self
                    .asked
                    .get(name)
                    .into_iter()
                    .flatten()
                    .copied()
                    .chain(constraints)
                    .any(is_the_user_s))
        {
            self.pinned.borrow_mut().insert(name.to_owned());
        }
        let has_final = offers
            .iter()
            .any(|offer| offer.is_final() && range.contains(&offer.version));
        if is_exact(&wanted)
            || names_a_prerelease
            || !has_final
            || solver.pool.policy.takes_prereleases
        {
            self.unlocked.borrow_mut().insert(name.to_owned());
        }
        let count = self.order.borrow().len();
        self.order
            .borrow_mut()
            .entry(name.to_owned())
            .or_insert(count);
        for extra in [None]
            .into_iter()
            .chain(need.extras.iter().cloned().map(Some))
        {
            let own = to
                .entry(Node::Package(name.to_owned(), extra))
                .or_insert_with(Ranges::full);
            *own = own.intersection(&range);
        }
        Ok(true)
    }
}

impl DependencyProvider for Provider<'_> {
    type P = Node;
    type V = Version;
    type VS = Ranges<Version>;
    type M = String;
    type Err = Error;
    type Priority = (bool, bool, bool, bool, std::cmp::Reverse<usize>);

    /// What has no choice comes first. Then comes a host, which its neighbours must follow and not hold back, then
    /// what can stay as it is, and then the order of asking, as in uv.
    fn prioritize(
        &self,
        node: &Node,
        range: &Self::VS,
        statistics: &PackageResolutionStatistics,
    ) -> Self::Priority {
        let solver = self.solver;
        let name = node.name();
        let installed = solver.pool.installed_version(name);
        let can_stay = installed.is_some_and(|version| {
            range.contains(&version) && solver.banned(name, &version).is_none()
        });
        let is_the_first_root = self
            .roots
            .first()
            .is_some_and(|root| root.name.as_ref() == name);
        let leads = known::host(name).is_some()
            && (solver.pool.installed.is_some()
                || is_the_first_root && solver.goal != Goal::AsInstaller);
        let is_contested = solver.goal == Goal::AsInstaller && statistics.conflict_count() > 50;
        let order = self.order.borrow().get(name).copied().unwrap_or(0);
        (
            range.as_singleton().is_some(),
            leads,
            can_stay,
            is_contested,
            std::cmp::Reverse(order),
        )
    }

    fn choose_version(&self, node: &Node, range: &Self::VS) -> Result<Option<Version>> {
        let Node::Package(name, _) = node else {
            return Ok(Some(Version::new([0])));
        };
        let offers = self.solver.pool.offers(name)?;
        let is_unlocked = self.unlocked.borrow().contains(name);
        let mut preferences = self.preferences.borrow_mut();
        let order = preferences.entry(name.clone()).or_default();
        // A package that has been opened has more offers than before.
        if order.len() != offers.len() {
            *order = self.preference(name, &offers);
        }
        let mut first_banned = None;
        for offer in order.iter().map(|&place| &offers[place]) {
            if !range.contains(&offer.version)
                || !is_unlocked && !offer.is_final() && !self.is_the_project_s(name, offer)
            {
                continue;
            }
            if self.solver.goal != Goal::AsInstaller {
                self.solver.ban_on_sight(name, offer);
            }
            if self.solver.banned(name, &offer.version).is_none() {
                return Ok(Some(offer.version.clone()));
            }
            first_banned = first_banned.or(Some(offer));
        }
        // A few of those that are ruled out are tried all the same, so that the proof has their reasons.
        let mut tried = self.banned_tries.borrow_mut();
        let count = tried.entry(node.clone()).or_default();
        *count += 1;
        Ok(first_banned
            .filter(|_| *count <= REASONS_PER_PACKAGE)
            .map(|offer| offer.version.clone()))
    }

    fn get_dependencies(
        &self,
        node: &Node,
        version: &Version,
    ) -> Result<Dependencies<Node, Self::VS, String>> {
        let solver = self.solver;
        let mut ranges = HashMap::new();
        let mut needs = if *node == Node::Root {
            self.roots.to_vec()
        } else {
            Vec::new()
        };
        let mut further = Vec::new();
        let mut is_as_installed = false;
        if let Node::Package(name, extra) = node {
            let offer = self.offer(name, version)?;
            if let Some(reason) = self.objection(name, &offer)? {
                return Ok(Dependencies::Unavailable(reason));
            }
            needs = self.needs(name, extra.as_ref(), &offer)?;
            self.pass_the_date_on(name, &offer, &needs);
            // An index would give a namesake of what the address holds.
            let is_by_address =
                |need: &&Requirement| matches!(need.version_or_url, Some(VersionOrUrl::Url(_)));
            if let Some(need) = needs.iter().find(is_by_address)
                && solver.pool.installed.is_some()
                && !offer.is_installed()
            {
                let reason = format!(
                    "{name} {version} needs {} from an address of its own",
                    need.name
                );
                return Ok(Dependencies::Unavailable(reason));
            }
            let is_asked_for = |extra| {
                self.asked
                    .get(name.as_str())
                    .into_iter()
                    .flatten()
                    .any(|root| root.extras.contains(extra))
            };
            is_as_installed = offer.is_installed() && !extra.as_ref().is_some_and(is_asked_for);
            if extra.is_some() {
                ranges.insert(
                    Node::Package(name.clone(), None),
                    Ranges::singleton(version.clone()),
                );
            } else {
                further = solver
                    .further
                    .borrow()
                    .get(&(name.clone(), version.clone()))
                    .cloned()
                    .unwrap_or_default();
            }
        }
        if !is_as_installed {
            let mut wanted = Vec::new();
            for need in needs.iter().chain(&further) {
                if solver.pool.installed(need.name.as_ref()).is_none() {
                    wanted.push((need.name.as_ref(), bounds(need)));
                }
            }
            solver
                .pool
                .releases
                .expect_questions(&wanted, &solver.pool.want);
        }
        let mut unlisted = Vec::new();
        for (place, need) in needs.iter().chain(&further).enumerate() {
            // A question of the solver's own is nothing that the user has asked for.
            if *node != Node::Root || self.roots.len() == solver.roots.len() {
                self.wording.borrow_mut().add(node, version, need);
            }
            let is_in_metadata = *node != Node::Root && place < needs.len();
            if !self.add(&mut ranges, need, is_as_installed && is_in_metadata)? {
                let need = need.clone();
                unlisted.push(Unlisted {
                    need,
                    is_in_metadata,
                });
            }
        }
        self.unlisted
            .borrow_mut()
            .insert((node.clone(), version.clone()), unlisted);
        if let Node::Package(name, None) = node {
            let offer = &self.offer(name, version)?;
            // An installer knows of no pairing beyond the metadata, for which a build's row stands.
            if solver.goal != Goal::AsInstaller
                || offer.build().is_some_and(|build| build.name() != name)
            {
                self.add_partners(&mut ranges, Member { name, offer })?;
            }
        }
        // An extra may ask for another of its own package.
        if ranges
            .remove(node)
            .is_some_and(|own| !own.contains(version))
        {
            return Ok(Dependencies::Unavailable(format!(
                "{node} {version} needs another release of itself"
            )));
        }
        let mut ranges: Vec<_> = ranges.into_iter().collect();
        ranges.sort_by_cached_key(|(node, _)| format!("{node:?}"));
        Ok(Dependencies::Available(ranges.into_iter().collect()))
    }

    fn should_cancel(&self) -> Result<()> {
        self.steps.set(self.steps.get() + 1);
        if self.steps.get() > MAX_STEPS {
            return Err(
                Error::new(format!("no consistent set was found in {MAX_STEPS} steps"))
                    .with_hint("narrow the bounds"),
            );
        }
        Ok(())
    }
}
