//! One run of the solver for an installed environment, and its solution as a list of changes.

use std::collections::HashSet;

use rayon::prelude::*;

use crate::apply::demands::Demands;
use crate::apply::{FixPlan, PackageChange, contents};
use crate::catalog::dependencies::only_compiles;
use crate::catalog::lookup::on_publishers_index;
use crate::error::Result;
use crate::model::known::{self, normalise};
use crate::model::package::{Package, Provenance};
use crate::model::package_facts::IndexKind;
use crate::model::requirement::{self, Requirement, TOOLKIT_METAPACKAGE, is_exact};
use crate::model::wheel_tags::Want;
use crate::project::manifest::Manifest;
use crate::rules::installation::Judge;
use crate::solve::as_installer::add_addresses;
use crate::solve::{Goal, Pick, Refusal, Sdists, Shelf, Solution, Solver, Source};
use crate::sources::http::parse_location;
use crate::sources::index::Index;
use crate::sources::index::settings::{for_a_command, is_default};
use crate::sources::remote::Link;
use crate::{Options, Verdict};

pub(super) struct Planner<'a> {
    plan: &'a FixPlan<'a>,
    pub demands: Demands<'a>,
    /// The packages that the user has asked for by name. None of them is ever removed as unneeded.
    direct: HashSet<String>,
}

/// What one attempt has to respect, beyond what every plan does.
pub(super) struct Limits<'a> {
    pub bounds: &'a [Requirement],
    /// Installed packages with extras whose bounds have to hold, as `user[gpu]`.
    pub extras: &'a [Requirement],
    /// Extensions, each with the host that has to stay within its minor release.
    pub extensions: &'a [(&'a Package, &'a Package)],
}

pub(super) struct Draft {
    pub changes: Vec<PackageChange>,
    /// The verdict that they lead to.
    pub verdict: Verdict,
    pub notes: Vec<String>,
    /// The publisher's index, if a build that only the catalog knows is among the changes.
    publishers_index: Option<String>,
}

pub(super) struct NoDraft {
    pub reason: String,
    /// The packages in the way that may not be replaced.
    pub refusals: Vec<Refusal>,
}

/// How far a publisher's own index is in play.
enum Publisher {
    /// The catalog says what it has.
    OnPaper,
    Asked(url::Url),
    Left,
}

impl<'a> Planner<'a> {
    pub fn new(plan: &'a FixPlan<'a>, demands: Demands<'a>) -> Self {
        let mut direct = contents::asked_for_by_name(&plan.environment);
        direct.extend(
            plan.project
                .iter()
                .flat_map(|project| project.direct_names()),
        );
        Self {
            plan,
            demands,
            direct,
        }
    }

    /// A draft of which every wheel can be downloaded.
    pub fn installable(
        &self,
        limits: &Limits,
        notes: &mut Vec<String>,
    ) -> Result<Result<Draft, NoDraft>> {
        let mut options = self.plan.options.clone();
        let mut address = None;
        match self
            .plan
            .request
            .wanted()
            .and_then(|install| install.index.clone())
        {
            Some((IndexKind::FindLinks, page)) => options.find_links.push(page),
            Some((_, index)) if on_publishers_index(&index).is_some() => address = Some(index),
            Some((_, index)) => options.extra_index_urls.push(index),
            None => {}
        }
        if address.is_none() {
            let draft = self.draft(&options, &Publisher::OnPaper, limits)?;
            address = draft
                .as_ref()
                .ok()
                .and_then(|draft| draft.publishers_index.clone());
            if address.is_none() {
                return Ok(draft);
            }
        }
        let url = parse_location(&address.unwrap_or_default())?;
        if Index::new(&options)?
            .impatient()
            .fetcher
            .client
            .get(&url, &[])
            .is_ok()
        {
            return self.draft(&options, &Publisher::Asked(url), limits);
        }
        let note = format!("{url} has a nearer build, and cannot be reached.");
        if !notes.contains(&note) {
            notes.push(note);
        }
        self.draft(&options, &Publisher::Left, limits)
    }

    fn index<'o>(&self, options: &'o Options) -> Result<Index<'o>> {
        let mut index = Index::new(options)?;
        if let Some(project) = &self.plan.project {
            project.bind_as_locked(&mut index.settings);
        }
        index.drop_unreachable();
        Ok(index)
    }

    fn shelf<'s>(&'s self, index: &'s Index<'s>) -> Shelf<'s> {
        let before = &self.plan.before;
        let mut shelf = Shelf::new(
            index,
            Want::of(&before.interpreter, self.plan.machines),
            Some(before),
        );
        shelf.sdists = Sdists::Never;
        shelf.withheld.extend(
            self.plan
                .project
                .iter()
                .flat_map(|project| project.own_sources()),
        );
        shelf
    }

    /// Whether the package of this name on the index is the installed one.
    pub fn may_replace(&self, name: &str) -> Result<bool> {
        let index = self.index(&self.plan.options)?;
        Ok(self.shelf(&index).refusal_of(name)?.is_none())
    }

    fn draft(
        &self,
        options: &Options,
        publisher: &Publisher,
        limits: &Limits,
    ) -> Result<Result<Draft, NoDraft>> {
        let FixPlan {
            before,
            request,
            project,
            ..
        } = self.plan;
        let index = self.index(options)?;
        let mut shelf = self.shelf(&index);
        if !matches!(publisher, Publisher::OnPaper) {
            shelf.variants = Some(Vec::new());
        }
        if let Publisher::Asked(url) = publisher {
            shelf.publishers_index = Some(url.clone());
        }
        let mut roots = self.demands.roots()?;
        for text in request
            .wanted()
            .iter()
            .flat_map(|install| &install.requirements)
        {
            let root = requirement::parse(text)?;
            shelf.open(root.name.as_ref());
            roots.push(root);
        }
        add_addresses(&mut shelf, roots.iter());
        for package in before
            .packages
            .iter()
            .filter(|package| package.parsed_version().is_some())
        {
            let name = normalise(&package.name);
            let is_kept = request
                .keep
                .iter()
                .any(|kept| package.is(&known::canonical(kept)));
            // pip must not replace what conda has installed.
            if is_kept || before.installer_of(package).is_conda() {
                shelf.kept.insert(name.clone());
            }
            if shelf.kept.contains(&name) || !self.is_only_a_dependency(package) {
                roots.extend(requirement::parse(&name).ok());
            }
        }
        roots.extend_from_slice(limits.extras);

        for name in self
            .demands
            .reinstalls
            .iter()
            .filter(|name| !shelf.kept.contains(*name))
        {
            shelf.judge_as_published(name)?;
        }

        let mut constraints = Manifest::of_settings(options, &shelf.want)?.constraints;
        constraints.extend_from_slice(limits.bounds);
        let goal = if request.newest {
            Goal::Newest
        } else {
            Goal::Nearest
        };
        let mut solver = Solver::new(shelf, goal, roots, self.plan.machines);
        if let Some(project) = project {
            constraints.extend(project.constraints());
            solver.overridden = project.overridden();
            solver.editable_bounds = project.own_bounds();
        }
        solver.constraints = constraints;
        self.demands.impose_on(&solver)?;
        for (package, host) in limits.extensions {
            if let (Some(version), Some(release)) = (package.parsed_version(), host.release()) {
                solver.require(
                    &normalise(&package.name),
                    &version,
                    same_minor(&host.name, release.release())?,
                );
            }
        }
        let outcome = match solver.solve()? {
            Ok(solution) => self.changes(&solver, &solution)?,
            Err(reason) => Err(reason),
        };
        Ok(outcome.map_err(|reason| NoDraft {
            reason,
            refusals: solver.shelf.refusals(),
        }))
    }

    /// NVIDIA's libraries came with the packages that require them, and go with them: those of two CUDA releases
    /// would overwrite each other.
    fn is_only_a_dependency(&self, package: &Package) -> bool {
        let name = normalise(&package.name);
        let holds_libraries =
            package.native || known::vendor_of_wheel(&name).is_some() || name.contains("-cu1");
        let is_nvidia_s =
            name.starts_with("nvidia-") && holds_libraries || name == TOOLKIT_METAPACKAGE;
        let is_from_an_index = matches!(
            package.provenance,
            Provenance::Index | Provenance::Archive { .. }
        );
        is_nvidia_s
            && is_from_an_index
            && !only_compiles(&name)
            && !self.direct.contains(&name)
            && !self.plan.before.pins_on(&name).is_empty()
    }

    fn changes(&self, solver: &Solver, solution: &Solution) -> Result<Result<Draft, String>> {
        let mut changes = Vec::new();
        let mut publishers_index = None;
        // A nearer plan may have been passed over for one of these.
        let mut unplaced = solver.shelf.refusals();
        unplaced.retain(|refusal| matches!(refusal, Refusal::NeverPublished(..)));
        let mut notes: Vec<_> = unplaced.iter().map(ToString::to_string).collect();
        for pick in &solution.picks {
            let link = match &pick.offer.source {
                Source::Installed if !self.demands.reinstalls.contains(&pick.name) => continue,
                Source::Installed => match same_wheel(solver, pick)? {
                    Ok(link) => Some(link),
                    Err(reason) => return Ok(Err(reason)),
                },
                Source::Build(build) => {
                    publishers_index = build.family.publishing().index_of(build.variant);
                    None
                }
                Source::Wheel(_) | Source::Sdist(_) => pick.offer.link().cloned(),
            };
            let name = &pick.name;
            let from = solver
                .shelf
                .installed(name)
                .and_then(|own| own.version.clone());
            let to = pick.offer.version.to_string();
            if pick.offer.is_yanked() {
                notes.push(format!(
                    "{name} {to} was yanked by its publisher, and an exact pin asks for it."
                ));
            }
            let reason = solver.why_changed(solution, pick, self.demands.reasons.get(name))?;
            let bounds = solver.new_bounds_on(solution, pick)?;
            changes.push(PackageChange {
                link,
                is_implied: from.is_none() && bounds.is_empty(),
                is_forced: bounds.iter().any(is_exact) && !solver.overridden.contains(name),
                ..PackageChange::new(name, from, Some(to), reason)
            });
        }
        // With nothing else to change, what is left over does no harm.
        if !changes.is_empty()
            && let Err(reason) = self.add_removals(solver, solution, &mut changes)?
        {
            return Ok(Err(reason));
        }
        let fetcher = &solver.shelf.index.fetcher;
        changes.par_iter_mut().for_each(|change| {
            let Some(link) = &change.link else { return };
            change.bytes = fetcher.size(link);
            change.index = link
                .found_at
                .as_ref()
                .filter(|place| !is_default(place.as_str()))
                .map(for_a_command);
        });

        let verdict = Judge::new(&solution.installation).verdict(self.plan.machines);
        Ok(Ok(Draft {
            changes,
            verdict,
            notes,
            publishers_index,
        }))
    }

    /// Removes what the old set alone required. A wheel whose files one of those has overwritten is installed again.
    fn add_removals(
        &self,
        solver: &Solver,
        solution: &Solution,
        changes: &mut Vec<PackageChange>,
    ) -> Result<Result<(), String>> {
        let environment = &self.plan.environment;
        let own = contents::infos(environment);
        let picked: HashSet<_> = solution.picks.iter().map(|pick| &pick.name).collect();
        for package in self
            .plan
            .before
            .packages
            .iter()
            .filter(|package| package.parsed_version().is_some())
        {
            let name = normalise(&package.name);
            if !picked.contains(&name)
                && own.iter().any(|info| info.name == name)
                && self.is_only_a_dependency(package)
            {
                let reason = "nothing needs it any more".to_owned();
                changes.push(PackageChange::new(
                    &name,
                    package.version.clone(),
                    None,
                    reason,
                ));
            }
        }
        for (name, by) in contents::overwritten_by_removals(environment, changes) {
            let Some(pick) = solution.picks.iter().find(|pick| pick.name == name) else {
                continue;
            };
            let link = match same_wheel(solver, pick)? {
                Ok(link) => link,
                Err(reason) => return Ok(Err(reason)),
            };
            let version = Some(pick.offer.version.to_string());
            let reason = format!("it shares files with {by}, which goes");
            changes.push(PackageChange {
                link: Some(link),
                ..PackageChange::new(&name, version.clone(), version, reason)
            });
        }
        Ok(Ok(()))
    }
}

/// The wheel that puts an installed release back, or why there is none.
fn same_wheel(solver: &Solver, pick: &Pick) -> Result<Result<Link, String>> {
    let Pick { name, offer } = pick;
    if solver.shelf.kept.contains(name) {
        return Ok(Err(format!(
            "{name} has to be installed again, and may not be touched"
        )));
    }
    match solver.shelf.listed(name)?.remove(&offer.version) {
        Some(Source::Wheel(file)) => Ok(Ok(file.link)),
        _ => Ok(Err(format!(
            "{name} {} has to be installed again, and is not on the index",
            offer.version
        ))),
    }
}

fn same_minor(name: &str, release: &[u64]) -> Result<Requirement> {
    requirement::parse(&format!(
        "{name}=={}.{}.*",
        release[0],
        release.get(1).unwrap_or(&0)
    ))
}
