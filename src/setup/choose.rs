//! Has the planner choose: first the framework, then the nearest Python that has it, and then everything else.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use pep440_rs::{Version, VersionSpecifiers};

use super::interpreter::{self, Pythons};
use super::parts::Parts;
use super::roots::{self, Root};
use crate::catalog::family::Family;
use crate::error::Result;
use crate::model::facts::CAPABILITIES;
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::requirement::{self, Requirement, bounds, within};
use crate::model::wheel_tags::Want;
use crate::plan::releases::Releases;
use crate::plan::{self, Era, NoPlan, Plan, Put, Request};
use crate::project::manifest::Manifest;
use crate::project::needs::Needs;
use crate::project::needs::tables::{self, FACTS};
use crate::sources::index::Index;
use crate::sources::planning::publisher_for;
use crate::sources::releases::{IndexReleases, Sdists};
use crate::{Gpu, Machine, Release};

/// So many Pythons are tried for one that lacks none of the packages.
const MAX_PYTHONS: usize = 3;

pub(super) struct Chosen {
    pub python: Release,
    pub plan: Plan,
    pub roots: Vec<Root>,
    /// What cannot be had, each with the reason.
    pub dropped: Vec<(Root, String)>,
    pub notes: Vec<String>,
}

pub(super) struct Chooser<'a> {
    project: &'a Needs,
    date: Timestamp,
    machines: &'a [Machine],
    index: &'a Index<'a>,
    /// A Python to try before all others.
    pub preferred: Option<Release>,
    /// Releases to stay near, before those of the project.
    pub near: HashMap<String, Version>,
    constraints: Vec<Requirement>,
    supplied: HashSet<String>,
}

/// What one attempt holds fixed.
#[derive(Clone)]
struct Frame {
    python: Option<Release>,
    wants_no_trouble: bool,
    /// The framework's release, once it is chosen.
    pin: Option<Requirement>,
}

/// A plan, or the reason why there is none.
type Attempt = Result<Plan, String>;

impl<'a> Chooser<'a> {
    pub fn new(
        project: &'a Needs,
        date: Timestamp,
        machines: &'a [Machine],
        index: &'a Index<'a>,
    ) -> Result<Self> {
        let options = index.fetcher.options;
        Ok(Self {
            project,
            date,
            machines,
            index,
            preferred: None,
            near: HashMap::new(),
            constraints: Manifest::of_settings(options, &Want::new(options, machines, None))?
                .constraints,
            supplied: HashSet::new(),
        })
    }

    /// The inner error says why there is no way.
    pub fn choose_for(&mut self, parts: &mut Parts) -> Result<Result<Chosen, Vec<String>>> {
        self.supplied.clone_from(&parts.supplied);
        let options = self.index.fetcher.options;
        // A source distribution shows only once it is chosen what its setup.py needs.
        loop {
            let outcome = self.choose(parts)?;
            match &outcome {
                Ok(chosen) if parts.add_sdists(&chosen.plan, options)? => {
                    self.preferred = Some(chosen.python)
                }
                _ => return Ok(outcome),
            }
        }
    }

    fn choose(&self, parts: &Parts) -> Result<Result<Chosen, Vec<String>>> {
        let all = roots::all(self.project, &parts.needs)?;
        let asked: Vec<_> = all
            .iter()
            .map(|root| root.need.requirement.clone())
            .collect();
        let mut releases = IndexReleases::new(self.index, &[], &asked);
        releases.sdists = Sdists::IfNoWheels;
        releases.expect_listings(&all.iter().map(Root::name).collect::<Vec<_>>());
        let mut roots = Vec::new();
        let mut unknown = Vec::new();
        for mut root in all {
            match root.look_up(self.project, &releases, self.date)? {
                true => roots.push(root),
                false if self.index.fetcher.options.offline => {
                    unknown.push((root, "--offline forbids asking the index for it".to_owned()))
                }
                false => unknown.push((root, "the index has no such package".to_owned())),
            }
        }
        if let Some((root, reason)) = unknown.iter().find(|(root, _)| self.is_the_framework(root)) {
            return Ok(Err(vec![format!(
                "It needs {} ({}), and {reason}.",
                root.name(),
                root.need.place
            )]));
        }

        let mut best: Option<Chosen> = None;
        let mut reason = None;
        for wants_no_trouble in [true, false] {
            let mut frame = Frame {
                python: self.index.fetcher.options.python,
                wants_no_trouble,
                pin: None,
            };
            let mut notes = Vec::new();
            if let Err(why) =
                self.choose_the_framework(&mut roots, &mut frame, &mut releases, &mut notes)?
            {
                reason = Some(why);
                continue;
            }
            match self.choose_the_python(&roots, &frame, &releases)? {
                Ok(chosen)
                    if best
                        .as_ref()
                        .is_none_or(|best| chosen.lacks() < best.lacks()) =>
                {
                    best = Some(Chosen { notes, ..chosen })
                }
                Ok(_) => {}
                Err(why) => reason = Some(why),
            }
            if let Some(chosen) = best.as_mut()
                && let Some(better) =
                    self.with_a_later_framework(chosen, &roots, &frame, &releases)?
            {
                *chosen = better;
            }
            if frame.pin.is_none() || best.as_ref().is_some_and(|best| best.lacks() == 0) {
                break;
            }
        }
        let Some(mut chosen) = best else {
            return self
                .no_way(&roots, &reason.unwrap_or_default(), &releases)
                .map(Err);
        };
        chosen.dropped.extend(unknown);
        Ok(Ok(chosen))
    }

    /// An extension such as xformers may have no sound release for the nearest framework, and one for the next.
    fn with_a_later_framework(
        &self,
        chosen: &Chosen,
        roots: &[Root],
        frame: &Frame,
        releases: &IndexReleases,
    ) -> Result<Option<Chosen>> {
        let mut wanted = self.family(roots);
        let count = wanted.len();
        for (root, _) in &chosen.dropped {
            if !root.need.is_optional
                && known::package(root.name()).is_some_and(|own| own.needs_gpu)
            {
                wanted.push(root.clone());
            }
        }
        let mut frame = Frame {
            pin: None,
            ..frame.clone()
        };
        if wanted.len() == count {
            return Ok(None);
        }
        let Ok(plan) = self.attempt(&wanted, &frame, releases)? else {
            return Ok(None);
        };
        frame.pin = self.pin_of(&plan, roots)?;
        let better = self.choose_the_python(roots, &frame, releases)?.ok();
        let notes = chosen.notes.clone();
        Ok(better
            .filter(|better| better.lacks() < chosen.lacks())
            .map(|better| Chosen { notes, ..better }))
    }

    /// The framework's release in a plan.
    fn pin_of(&self, plan: &Plan, roots: &[Root]) -> Result<Option<Requirement>> {
        let is_the_lead = |put: &&Put| {
            roots
                .iter()
                .any(|root| root.name() == put.name && self.is_the_framework(root))
        };
        let lead = plan.puts().find(is_the_lead);
        lead.map(|lead| requirement::parse(&format!("{}=={}", lead.name, lead.offer.version)))
            .transpose()
    }

    fn is_the_framework(&self, root: &Root) -> bool {
        self.project
            .framework()
            .is_some_and(|(framework, _)| framework.is(root.name()))
    }

    /// The framework with its companions.
    fn family(&self, roots: &[Root]) -> Vec<Root> {
        let is_a_member = |root: &&Root| {
            self.is_the_framework(root)
                || Family::of(root.name()).is_some() && !root.need.is_optional
        };
        roots.iter().filter(is_a_member).cloned().collect()
    }

    /// Pins the framework in `frame`, and settles whether its publisher's own index is asked.
    fn choose_the_framework(
        &self,
        roots: &mut [Root],
        frame: &mut Frame,
        releases: &mut IndexReleases<'a>,
        notes: &mut Vec<String>,
    ) -> Result<Result<(), String>> {
        if !roots.iter().any(|root| self.is_the_framework(root)) {
            return Ok(Ok(()));
        }
        let mut on_paper = IndexReleases::new(self.index, &[], &[]);
        on_paper.sdists = Sdists::Never;
        let mut attempt = self.attempt(&self.family(roots), frame, &on_paper)?;
        // Its bounds say what its authors had tried, and the GPU has the last word.
        if attempt.is_err() {
            for root in roots
                .iter_mut()
                .filter(|root| self.is_the_framework(root) || Family::of(root.name()).is_some())
            {
                root.is_loose = true;
            }
            attempt = self.attempt(&self.family(roots), frame, &on_paper)?;
        }
        if let Ok(plan) = &attempt {
            let (publisher, note) = publisher_for(plan, self.index)?;
            releases.set_publisher(publisher);
            if note.is_some() {
                attempt = self.attempt(&self.family(roots), frame, releases)?;
            }
            notes.extend(note);
        }
        let plan = match attempt {
            Ok(plan) => plan,
            Err(reason) => return Ok(Err(reason)),
        };
        frame.pin = self.pin_of(&plan, roots)?;
        Ok(Ok(()))
    }

    fn choose_the_python(
        &self,
        roots: &[Root],
        frame: &Frame,
        releases: &IndexReleases,
    ) -> Result<Result<Chosen, String>> {
        let options = self.index.fetcher.options;
        let pythons = Pythons::for_project(self.project, self.date, options);
        let with = |python| Frame {
            python: Some(python),
            ..frame.clone()
        };
        let mut reason = "no Python that it needs is on this machine, and neither uv nor conda is there to fetch one".to_owned();
        let mut best: Option<Chosen> = None;
        // A Python that is at hand saves a download, if the project allows it and every release can stay.
        if let Some(python) = pythons.at_hand.filter(|_| self.preferred.is_none())
            && let Ok(plan) = self.attempt(roots, &with(python), releases)?
        {
            let chosen = Chosen::new(python, plan, roots.to_vec());
            if chosen
                .moved()
                .iter()
                .all(|(root, _)| Family::of(root.name()).is_some())
            {
                return Ok(Ok(chosen));
            }
        }
        let mut tried = Vec::new();
        let preferred = self.preferred.filter(|_| options.python.is_none());
        for python in preferred.into_iter().chain(pythons.nearest_first) {
            if tried.contains(&python) || !interpreter::can_be_had(python, options) {
                continue;
            }
            if let Err(why) = self.attempt(&self.family(roots), &with(python), releases)? {
                reason = why;
                continue;
            }
            match self.with_all_that_can_be_had(roots, &with(python), releases)? {
                Ok(chosen)
                    if best
                        .as_ref()
                        .is_none_or(|best| chosen.lacks() < best.lacks()) =>
                {
                    best = Some(chosen)
                }
                Ok(_) => {}
                Err(why) => reason = why,
            }
            tried.push(python);
            let is_settled = best
                .as_ref()
                .is_some_and(|best| best.lacks() == 0 || Some(python) == preferred);
            if is_settled || tried.len() == MAX_PYTHONS {
                break;
            }
        }
        Ok(best.ok_or(reason))
    }

    /// A package that does not fit loses its bounds, and is left out if that does not help. It never blocks the rest.
    fn with_all_that_can_be_had(
        &self,
        roots: &[Root],
        frame: &Frame,
        releases: &IndexReleases,
    ) -> Result<Result<Chosen, String>> {
        let python = frame.python.expect("the Python is chosen by now");
        if let Ok(plan) = self.attempt(roots, frame, releases)? {
            return Ok(Ok(Chosen::new(python, plan, roots.to_vec())));
        }
        let mut kept = self.family(roots);
        let mut plan = match self.attempt(&kept, frame, releases)? {
            Ok(plan) => plan,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut dropped = Vec::new();
        // Halving finds the few that are at fault in few attempts.
        let others = roots
            .iter()
            .filter(|root| kept.iter().all(|own| own.name() != root.name()));
        let mut pending = vec![others.cloned().collect::<Vec<_>>()];
        while let Some(mut group) = pending.pop() {
            match self.attempt(&[kept.clone(), group.clone()].concat(), frame, releases)? {
                Ok(better) => {
                    plan = better;
                    kept.append(&mut group);
                }
                Err(_) if group.len() > 1 => {
                    pending.push(group.split_off(group.len() / 2));
                    pending.push(group);
                }
                Err(reason) => match group.pop() {
                    Some(root) if !root.is_loose && !root.is_a_tool => pending.push(vec![Root {
                        is_loose: true,
                        ..root
                    }]),
                    root => dropped.extend(root.map(|root| (root, reason))),
                },
            }
        }
        Ok(Ok(Chosen {
            dropped,
            ..Chosen::new(python, plan, kept)
        }))
    }

    fn attempt(&self, roots: &[Root], frame: &Frame, releases: &dyn Releases) -> Result<Attempt> {
        self.attempt_on(self.machines, roots, frame, releases)
    }

    fn attempt_on(
        &self,
        machines: &[Machine],
        roots: &[Root],
        frame: &Frame,
        releases: &dyn Releases,
    ) -> Result<Attempt> {
        let options = self.index.fetcher.options;
        let mut destination = Installation::of(Vec::new());
        destination.interpreter.release = frame.python;
        destination.interpreter.platform = options.platform;
        destination.interpreter.glibc = options.glibc;
        let mut request = Request::to_install(Vec::new(), &destination, machines)
            .staying_near(self.project.locked.clone());
        let markers = request.want().markers();
        for root in roots
            .iter()
            .filter(|root| root.need.requirement.evaluate_markers(&markers, &[]))
        {
            request.wanted.push(root.requirement()?);
            request.near.extend(
                root.authors
                    .clone()
                    .map(|version| (root.name().to_owned(), version)),
            );
            // Only the project's own framework has to use the GPU. Another may serve to read a file.
            if tables::framework(root.name()).is_some() && !self.is_the_framework(root) {
                request.base.ignored.push(root.name().to_owned());
            }
        }
        request.near.extend(self.near.clone());
        request.project.constraints = self.constraints.iter().chain(&frame.pin).cloned().collect();
        if let Some(pin) = &frame.pin {
            for rule in &FACTS.undeclared {
                let with = requirement::parse(&rule.with)?;
                if with.name == pin.name && within(&bounds(&with), bounds(pin)[0].version()) {
                    request
                        .project
                        .constraints
                        .push(requirement::parse(&rule.needs)?);
                }
            }
        }
        request.era = Some(Era {
            date: self.date,
            supplied: self.supplied.clone(),
            wants_no_trouble: frame.wants_no_trouble,
        });
        // A bare `jax` or `cupy` has one spelling for each CUDA.
        let mut attempt = Err(String::new());
        for request in request.spellings() {
            attempt = match plan::plan(&request, releases) {
                Ok(plan) if !plan.verdict.is_no() => return Ok(Ok(plan)),
                Ok(plan) => Ok(plan),
                Err(NoPlan::Failed(error)) => return Err(error),
                Err(reason) => attempt.or(Err(reason.to_string())),
            };
        }
        Ok(attempt)
    }

    /// Why nothing runs here, and on which GPUs something would.
    fn no_way(
        &self,
        roots: &[Root],
        reason: &str,
        releases: &IndexReleases,
    ) -> Result<Vec<String>> {
        let mut words = vec![format!("No set of published packages runs here: {reason}.")];
        let family = self.family(roots);
        let Some(lead) = family.first() else {
            return Ok(words);
        };
        if let Some(limit) = tables::framework(lead.name()).and_then(|own| own.breaks_at.as_ref())
            && lead.authors.as_ref().is_some_and(|authors| authors < limit)
        {
            words.push(format!(
                "The project was written for {} before {limit} ({}), and such code does not run on later releases.",
                lead.name(),
                lead.need.place
            ));
        }
        let frame = Frame {
            python: None,
            wants_no_trouble: false,
            pin: None,
        };
        let mut serving = Vec::new();
        for row in CAPABILITIES
            .iter()
            .filter(|row| !row.tegra && row.examples.is_some())
        {
            let machine = Machine::new(vec![Gpu::named(&row.cc.to_string())?], None);
            if self
                .attempt_on(&[machine], &family, &frame, releases)?
                .is_ok_and(|plan| plan.verdict.runs())
            {
                serving.push(row);
            }
        }
        if let (Some(first), Some(last)) = (serving.first(), serving.last()) {
            log::debug!("{reason}");
            words[0] = format!(
                "No release of {} that this project can use runs on this GPU.",
                lead.name()
            );
            words.push(format!(
                "It has builds for compute capability {} ({}) to {} ({}).",
                first.cc,
                first.examples.unwrap_or_default(),
                last.cc,
                last.examples.unwrap_or_default()
            ));
        }
        Ok(words)
    }

    /// The release of any package that the project's authors would have had.
    pub fn authors_release(
        project: &Needs,
        chosen: &Chosen,
        name: &str,
        date: Timestamp,
        index: &Index,
    ) -> Option<Version> {
        if let Some(root) = chosen.roots.iter().find(|root| root.name() == name) {
            return root.authors.clone();
        }
        let dated = || {
            IndexReleases::new(index, &[], &[])
                .release_at(name, &VersionSpecifiers::empty(), date)
                .ok()?
        };
        project.locked.get(name).cloned().or_else(dated)
    }
}

impl Chosen {
    fn new(python: Release, plan: Plan, roots: Vec<Root>) -> Self {
        Self {
            python,
            plan,
            roots,
            dropped: Vec::new(),
            notes: Vec::new(),
        }
    }

    /// How many of the packages that the project needs it lacks.
    fn lacks(&self) -> usize {
        self.dropped
            .iter()
            .filter(|(root, _)| !root.need.is_optional)
            .count()
    }

    pub fn put(&self, name: &str) -> Option<&Put> {
        self.plan.puts().find(|put| put.name == name)
    }

    /// The packages that the project needs and gets in another release than its authors had.
    pub fn moved(&self) -> Vec<(&Root, &Version)> {
        let mut moved = Vec::new();
        for root in self.roots.iter().filter(|root| !root.need.is_optional) {
            if let Some((put, authors)) = self.put(root.name()).zip(root.authors.as_ref())
                && put.offer.version.clone().without_local() != authors.clone().without_local()
            {
                moved.push((root, &put.offer.version));
            }
        }
        moved
    }

    /// The package that is installed in place of one that has the same modules.
    pub fn stand_in_for(&self, name: &str) -> Option<&str> {
        let group = FACTS
            .packages
            .same_modules
            .iter()
            .find(|group| group.iter().any(|own| own == name))?;
        group
            .iter()
            .map(String::as_str)
            .find(|own| self.put(own).is_some())
            .filter(|first| *first != name)
    }

    /// What is installed.
    pub fn puts(&self) -> impl Iterator<Item = &Put> {
        self.plan
            .puts()
            .filter(|put| self.stand_in_for(&put.name).is_none())
    }
}
