//! What PubGrub asks: which release to try next, and what it needs.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fmt;

use pep440_rs::{Operator, Version, VersionSpecifiers};
use pep508_rs::{ExtraName, MarkerEnvironment, VersionOrUrl};
use pubgrub::{
    Dependencies, DependencyProvider, PackageResolutionStatistics, PubGrubError, Ranges,
};

use super::{Goal, Offer, Pick, Sdists, Solver, Source, reason};
use crate::error::{Error, Result};
use crate::model::installation::Installer;
use crate::model::known;
use crate::model::requirement::{Requirement, bears_on_gpus, bounds, is_exact, title};

/// A set that takes more steps than this is hopeless, and each may cost a request.
const MAX_STEPS: usize = 20_000;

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
}

impl Solver<'_> {
    /// A set whose requirements all hold, or the reason why there is none.
    pub(super) fn consistent_set(
        &self,
        roots: &[Requirement],
    ) -> Result<Result<Vec<Pick>, String>> {
        loop {
            let provider = Provider {
                solver: self,
                roots,
                asked: by_name(roots),
                constraints: by_name(&self.constraints),
                markers: self.shelf.want.markers(),
                order: RefCell::default(),
                unlocked: RefCell::default(),
                pinned: RefCell::default(),
                wording: RefCell::default(),
                is_stale: Cell::new(false),
                steps: Cell::new(0),
            };
            match pubgrub::resolve(&provider, Node::Root, Version::new([0])) {
                Ok(chosen) => {
                    let mut picks = Vec::new();
                    for (node, version) in chosen.iter() {
                        if let Node::Package(name, None) = node {
                            picks.push(Pick {
                                name: name.clone(),
                                offer: provider.offer(name, version)?,
                            });
                        }
                    }
                    picks.sort_by_key(|pick| provider.order.borrow().get(&pick.name).copied());
                    if !provider.is_stale.get() {
                        return Ok(Ok(picks));
                    }
                }
                Err(PubGrubError::NoSolution(tree)) => {
                    // The installed packages that stand in the way may move after all.
                    let mut has_opened = provider.is_stale.get();
                    for node in tree.packages() {
                        has_opened |= self.shelf.open(node.name());
                    }
                    if !has_opened {
                        return Ok(Err(reason::in_words(
                            &tree,
                            &provider.wording.borrow(),
                            &self.shelf.want,
                        )));
                    }
                }
                Err(
                    PubGrubError::ErrorRetrievingDependencies { source, .. }
                    | PubGrubError::ErrorChoosingVersion { source, .. }
                    | PubGrubError::ErrorInShouldCancel(source),
                ) => return Err(source),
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

impl Provider<'_> {
    fn offer(&self, name: &str, version: &Version) -> Result<Offer> {
        let offers = self.solver.shelf.offers(name)?;
        let offer = offers
            .iter()
            .find(|offer| offer.version == *version)
            .cloned();
        offer.ok_or_else(|| Error::new(format!("{name} {version} is no longer listed")))
    }

    /// The needs of one release that apply here, or the reason why it cannot be had.
    fn needs(
        &self,
        name: &str,
        extra: Option<&ExtraName>,
        offer: &Offer,
    ) -> Result<Result<Vec<Requirement>, String>> {
        let (solver, version) = (self.solver, &offer.version);
        if solver.goal != Goal::AsInstaller {
            solver.ban_on_sight(name, offer);
        }
        if let Some((_, reason)) = solver.banned(name, version) {
            return Ok(Err(reason));
        }
        if offer.is_yanked() && !self.pinned.borrow().contains(name) {
            return Ok(Err(format!("{name} {version} was yanked by its publisher")));
        }
        let requires = solver.shelf.requires(name, offer)?;
        if !solver.shelf.want.meets(requires.python.as_ref()) {
            return Ok(Err(format!("some releases of {name} need another Python")));
        }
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
        for need in &mut needs {
            let other = need.name.to_string();
            let is_by_address = matches!(need.version_or_url, Some(VersionOrUrl::Url(_)));
            // An index would give a namesake of what the address holds.
            if is_by_address && solver.shelf.installed.is_some() && !offer.is_installed() {
                return Ok(Err(format!(
                    "{name} {version} needs {other} from an address of its own"
                )));
            }
            let is_edited = offer.is_installed()
                && solver
                    .editable_bounds
                    .contains(&(name.to_owned(), other.clone()));
            if is_edited || solver.overridden.contains(&other) {
                need.version_or_url = None;
            }
        }
        Ok(Ok(needs))
    }

    /// `is_as_installed` excuses what an installed release has always lacked.
    fn add(
        &self,
        to: &mut HashMap<Node, Ranges<Version>>,
        need: &Requirement,
        is_as_installed: bool,
    ) -> Result<()> {
        let (solver, name) = (self.solver, need.name.as_ref());
        let installed = solver
            .shelf
            .installed(name)
            .and_then(|package| package.parsed_version());
        if is_as_installed && installed.is_none() {
            return Ok(());
        }
        let constraints = self.constraints.get(name).into_iter().flatten().copied();
        let wanted: VersionSpecifiers = bounds(need)
            .into_iter()
            .chain(constraints.clone().flat_map(bounds))
            .collect();
        if !is_as_installed
            && installed.is_some_and(|version| !wanted.contains(&version))
            && solver.shelf.open(name)
        {
            self.is_stale.set(true);
        }
        let offers = solver.shelf.offers(name)?;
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
                solver.shelf.want
            ));
            return Ok(());
        }
        let names_a_prerelease = wanted
            .iter()
            .any(|bound| bound.any_prerelease() && *bound.operator() != Operator::NotEqual);
        // pip takes a yanked release on any package's word, and uv only on the user's.
        let is_the_user_s = |own: &Requirement| is_exact(&bounds(own));
        if is_exact(&wanted)
            && (solver.shelf.index.settings.installer != Installer::Uv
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
            || solver.shelf.index.fetcher.options.prereleases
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
        Ok(())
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
        let (solver, name) = (self.solver, node.name());
        let installed = solver
            .shelf
            .installed(name)
            .and_then(|package| package.parsed_version());
        let can_stay = installed.is_some_and(|version| {
            range.contains(&version) && solver.banned(name, &version).is_none()
        });
        let leads = solver.shelf.installed.is_some() && known::host(name).is_some();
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
        let (offers, is_unlocked) = (
            self.solver.shelf.offers(name)?,
            self.unlocked.borrow().contains(name),
        );
        let installed = offers
            .iter()
            .enumerate()
            .find(|(_, offer)| offer.is_installed());
        let fitting = offers.iter().enumerate().filter(|(_, offer)| {
            range.contains(&offer.version) && (is_unlocked || offer.is_final())
        });
        let best = fitting.min_by_key(|(place, offer)| match installed {
            _ if offer.is_installed() => (0, 0, 0),
            _ if offer.is_yanked() => (3, 0, *place),
            // Releases are counted from the installed one, and the variants of each keep their order.
            Some((own, installed)) if self.solver.goal == Goal::Nearest => {
                let release = |offer: &Offer| offer.version.clone().without_local();
                let between = &offers[own.min(*place)..=own.max(*place)];
                let steps = between
                    .windows(2)
                    .filter(|pair| pair[0].version.release() != pair[1].version.release())
                    .count();
                (
                    1 + usize::from(release(offer) != release(installed)),
                    steps,
                    *place,
                )
            }
            _ if matches!(offer.source, Source::Sdist(_))
                && self.solver.shelf.sdists == Sdists::Last =>
            {
                (2, 0, *place)
            }
            _ => (1, 0, *place),
        });
        Ok(best.map(|(_, offer)| offer.version.clone()))
    }

    fn get_dependencies(
        &self,
        node: &Node,
        version: &Version,
    ) -> Result<Dependencies<Node, Self::VS, String>> {
        let (solver, mut ranges) = (self.solver, HashMap::new());
        let mut needs = if *node == Node::Root {
            self.roots.to_vec()
        } else {
            Vec::new()
        };
        let mut further = Vec::new();
        let mut is_as_installed = false;
        if let Node::Package(name, extra) = node {
            let offer = self.offer(name, version)?;
            needs = match self.needs(name, extra.as_ref(), &offer)? {
                Ok(needs) => needs,
                Err(reason) => return Ok(Dependencies::Unavailable(reason)),
            };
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
        let wanted: Vec<_> = needs
            .iter()
            .chain(&further)
            .map(|need| (need.name.as_ref(), bounds(need)))
            .collect();
        if !is_as_installed {
            solver.shelf.prefetch(&wanted);
        }
        for (place, need) in needs.iter().chain(&further).enumerate() {
            // A question of the solver's own is nothing that the user has asked for.
            if *node != Node::Root || self.roots.len() == solver.roots.len() {
                self.wording.borrow_mut().add(node, version, need);
            }
            self.add(&mut ranges, need, is_as_installed && place < needs.len())?;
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
