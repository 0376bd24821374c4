//! `resolve` for any packages on the index, through the solver.

use std::collections::{BTreeMap, HashSet};

use super::prebuilt::{self, Published};
use crate::catalog::dependencies::only_compiles;
use crate::error::{Error, ErrorKind, Result};
use crate::fixes::loading::finds_wheels;
use crate::model::address::has_secret;
use crate::model::installation::{Installation, Installer};
use crate::model::known;
use crate::model::load_facts::LoadFacts;
use crate::model::package::Package;
use crate::model::package_facts::IndexKind;
use crate::model::requirement::{self, Requirement, bounds};
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::project::manifest::Manifest;
use crate::report::SCHEMA;
use crate::report::action::Action;
use crate::report::command::{Command, CommandPrinter, Install};
use crate::rules::installation::Judge;
use crate::rules::package::cuda_of;
use crate::solve::as_installer::add_addresses;
use crate::solve::{Goal, Shelf, Solution, Solver, Source};
use crate::sources::index::Index;
use crate::sources::index::settings::for_a_command;
use crate::{
    Barrier, Channel, Choice, InstallFormat, JudgedGpu, Limit, Machine, Options, Resolution,
    Verdict,
};

pub(super) struct Question<'a> {
    pub machines: &'a [Machine],
    pub options: &'a Options,
    pub destination: &'a Installation,
    pub format: Option<InstallFormat>,
    /// What the destination holds today.
    pub installed: Vec<Package>,
    pub constraints: Vec<Requirement>,
    pub overridden: HashSet<String>,
    /// What is asked for too, and cannot be read.
    pub unread: Vec<String>,
}

impl Question<'_> {
    pub fn empty_answer(&self) -> Result<Resolution> {
        let want = Want::of(&self.destination.interpreter, self.machines);
        Ok(Resolution {
            schema: SCHEMA,
            choice: None,
            gpus: JudgedGpu::all_known(self.machines)?,
            python: want.python,
            platform: want.platform,
            glibc: want.glibc,
            environment: self.destination.interpreter.root.clone(),
            limits: Vec::new(),
            elsewhere: Vec::new(),
            by_retargeting: None,
            from_source: None,
            notes: Vec::new(),
            builds: None,
        })
    }

    pub fn answer(&self, roots: &[Requirement]) -> Result<Resolution> {
        let want = Want::of(&self.destination.interpreter, self.machines);
        let mut resolution = self.empty_answer()?;
        let limit = |barrier, reason: &str| Limit {
            by: vec![barrier],
            message: format!("{reason}."),
            would_allow: None,
        };
        if let Some(reason) = prebuilt::refusal(roots, self.machines) {
            resolution.limits.push(limit(Barrier::Gpu, &reason));
            return Ok(resolution);
        }
        let mut index = Index::new(self.options)?;
        index.drop_unreachable();
        for asked in spellings(roots)? {
            let mut shelf = Shelf::new(&index, want.clone(), None);
            add_addresses(&mut shelf, asked.iter());
            let (roots, offered) = prebuilt::set_aside(&shelf, asked.clone())?;
            for root in &roots {
                if shelf.offers(root.name.as_ref())?.is_empty()
                    && index.recent_files(root.name.as_ref())?.is_empty()
                {
                    return Err(unknown(root.name.as_ref()));
                }
            }
            let mut solver = Solver::new(shelf, Goal::Newest, roots, self.machines);
            solver.constraints = Manifest::of_settings(self.options, &want)?.constraints;
            solver.constraints.extend_from_slice(&self.constraints);
            solver.overridden = self.overridden.clone();
            let mut solution = match solver.solve()? {
                Ok(solution) => solution,
                Err(reason) => {
                    resolution.limits.push(limit(Barrier::Gpu, &reason));
                    continue;
                }
            };
            match prebuilt::look_up(&asked, &offered, &solver.shelf, &solution, self.machines)? {
                Published::Roots(roots) => return self.answer(&roots),
                Published::Lacking(reason) => {
                    resolution.limits.push(limit(Barrier::Gpu, &reason));
                    break;
                }
                Published::OutOfReach => {}
            }
            let held = solver.held_back(&solution)?;
            resolution.limits.extend(
                held.values()
                    .map(|(barrier, reason)| limit(*barrier, reason)),
            );
            solution.installation.unread.extend_from_slice(&self.unread);
            resolution.notes = solution.installation.notes.clone();
            if !solution.installation.unread.is_empty() {
                let names = crate::words::list(&solution.installation.unread, "and");
                resolution.notes.push(format!(
                    "There may be GPU code in what was not read: {names}."
                ));
            }
            let verdict = Judge::new(&solution.installation).verdict(&self.targets());
            let is_source = |pick: &&crate::solve::Pick| {
                solver.is_root(&pick.name) && matches!(pick.offer.source, Source::Sdist(_))
            };
            let is_source_alone = Judge::new(&solution.installation).reported.is_empty()
                && solution.picks.iter().any(|pick| is_source(&pick));
            if (verdict == Verdict::NoCuda || is_source_alone) && offered.is_empty() {
                let reason = match solution.picks.iter().find(is_source) {
                    Some(pick) => format!(
                        "{0} comes as source alone. `kernelfit build {0}` compiles it for this GPU",
                        pick.name
                    ),
                    None => "No package of this set holds GPU code".to_owned(),
                };
                resolution.limits.push(limit(Barrier::Gpu, &reason));
                break;
            }
            let mut pinned: Vec<_> = held.keys().cloned().collect();
            pinned.extend(
                solution
                    .picks
                    .iter()
                    .flat_map(|pick| solver.further_needs(pick)),
            );
            // A build that only the catalog knows brings its own run-time compiler, whose version is not known.
            let mut noted = solution.installation.clone();
            if solution
                .picks
                .iter()
                .any(|pick| matches!(pick.offer.source, Source::Build(_)))
            {
                noted
                    .packages
                    .retain(|package| !only_compiles(&package.name));
            }
            resolution
                .notes
                .extend(super::notes_of_check(&noted, self.machines));
            resolution
                .notes
                .extend(search_path_notes(&solver, &solution));
            resolution.choice =
                Some(self.choice(&solver, &solution, &pinned, &offered, &mut resolution.notes));
            break;
        }
        Ok(resolution)
    }

    fn targets(&self) -> Vec<Machine> {
        self.machines.iter().map(Machine::as_target).collect()
    }

    /// The command pins the roots, what was judged and what was held back. The installer finds the rest.
    fn choice(
        &self,
        solver: &Solver,
        solution: &Solution,
        pinned: &[String],
        offered: &[prebuilt::Wanted],
        notes: &mut Vec<String>,
    ) -> Choice {
        let (judge, machines) = (Judge::new(&solution.installation), self.targets());
        let judged: Vec<_> = judge
            .reported
            .iter()
            .map(|&place| judge.subjects[place].package)
            .collect();
        let (mut install, mut packages, mut order) =
            (Install::default(), BTreeMap::new(), Vec::new());
        let mut channel = Channel::Default;
        let has_a_declared_build = solution
            .picks
            .iter()
            .any(|pick| matches!(pick.offer.source, Source::Build(_)));
        for pick in &solution.picks {
            let (name, version) = (&pick.name, &pick.offer.version);
            let is_judged = judged
                .iter()
                .any(|package| known::normalise(&package.name) == *name);
            if !solver.is_root(name)
                && !is_judged
                && !pinned.contains(name)
                && !pick.offer.is_yanked()
            {
                continue;
            }
            // A build that only the catalog knows pins NVIDIA's libraries itself, to versions that are not known.
            if has_a_declared_build
                && known::vendor_of_wheel(name).is_some()
                && !solver.is_root(name)
            {
                let mut needs = solution
                    .picks
                    .iter()
                    .flat_map(|user| solver.further_requirements(user));
                install.requirements.extend(
                    needs
                        .find(|need| need.name.as_ref() == name)
                        .map(|need| requirement::title(&need)),
                );
                continue;
            }
            let extras = solver
                .roots
                .iter()
                .filter(|root| root.name.as_ref() == name)
                .flat_map(|root| &root.extras);
            let extras: Vec<_> = extras.map(ToString::to_string).collect();
            let extras = if extras.is_empty() {
                String::new()
            } else {
                format!("[{}]", extras.join(","))
            };
            install
                .requirements
                .push(match solver.shelf.addresses.get(name) {
                    Some(file) => format!(
                        "{name}{extras} @ {}",
                        crate::model::address::shown(&file.link.url)
                    ),
                    None => format!("{name}{extras}=={version}"),
                });
            if let Source::Build(build) = &pick.offer.source {
                channel = build.channel;
                install.index = build
                    .family
                    .publishing()
                    .index_of(build.variant)
                    .map(|index| (IndexKind::ExtraIndexUrl, index));
                install.pools_indexes = true;
            }
            // `==2.8.0` is met by an installed 2.8.0+cpu, and the installer would then change nothing.
            let is_another_build = |own: &Package| {
                let is_without_cuda = known::host(name).is_some() && own.declared_cuda.is_none();
                known::normalise(&own.name) == *name
                    && !version.is_local()
                    && own.parsed_version().is_some_and(|own| {
                        own.clone().without_local() == *version
                            && (own.is_local() || is_without_cuda)
                    })
            };
            if self.installed.iter().any(is_another_build) {
                install.replace.push(name.clone());
            }
            packages.insert(name.clone(), version.clone().without_local().to_string());
            if solver.is_root(name) || is_judged {
                order.push(name.clone());
            }
        }
        let cuda = judged
            .iter()
            .find(|package| known::host(&package.name).is_some())
            .or(judged.first())
            .and_then(|package| cuda_of(package));
        let mut verdict = judge.verdict(&machines);
        let mut evidence = judged
            .iter()
            .map(|package| package.evidence)
            .max()
            .unwrap_or_default();
        for wanted in offered {
            notes.push(wanted.add_to(&mut install, solution, &solver.shelf.want, &machines));
            packages.insert(wanted.name.clone(), wanted.version.clone());
            order.insert(0, wanted.name.clone());
            evidence = crate::Evidence::CatalogDeclared;
            if verdict == Verdict::NoCuda {
                verdict = Verdict::Runs;
            }
        }

        let asked = install.clone();
        let mut printer = CommandPrinter::of(self.destination);
        printer.installer = match self.format {
            Some(InstallFormat::Uv) => Installer::Uv,
            None if printer.installer == Installer::Uv => Installer::Uv,
            _ => Installer::Pip,
        };
        let settings = &solver.shelf.index.settings;
        for pick in &solution.picks {
            let (Source::Wheel(file) | Source::Sdist(file)) = &pick.offer.source else {
                continue;
            };
            let Some(place) = &file.link.found_at else {
                continue;
            };
            if settings.must_be_named(place, printer.installer) {
                install.add_index(settings.kind_of(place), &for_a_command(place));
            }
        }
        let mut install = printer.with_indexes(&install);
        let has_further_index = install
            .indexes()
            .any(|(kind, _)| *kind == IndexKind::ExtraIndexUrl);
        install.pools_indexes |= has_further_index && !settings.first_index_wins;
        let is_named = |place: &&url::Url| {
            install
                .indexes()
                .any(|(_, address)| *address == for_a_command(place))
        };
        if settings
            .usual_places()
            .iter()
            .filter(is_named)
            .any(has_secret)
        {
            notes.push(
                "The command leaves out the password or token of its index. Put that back before you run it."
                    .into(),
            );
        }
        let (command, program) = match self.format {
            Some(InstallFormat::Requirements) => (
                [install.index_lines(), install.requirements]
                    .concat()
                    .join("\n"),
                Vec::new(),
            ),
            Some(InstallFormat::Pyproject) => (pyproject(&install), Vec::new()),
            _ => (
                printer.print(&Command::Install(install.clone())),
                printer.program(&Command::Install(install)),
            ),
        };
        let capabilities: Vec<_> = machines
            .iter()
            .flat_map(|machine| &machine.gpus)
            .flat_map(|gpu| &gpu.cc)
            .collect();
        let drivers = judge
            .reported
            .iter()
            .flat_map(|&place| capabilities.iter().map(move |cc| (place, **cc)));
        Choice {
            packages,
            variant: cuda.map_or_else(
                || "default".to_owned(),
                |cuda| Variant::built_with(Some(cuda)).to_string(),
            ),
            command,
            channel,
            third_party: false,
            verdict,
            evidence,
            oldest_driver: drivers
                .filter_map(|(place, cc)| judge.oldest_driver(place, cc))
                .max(),
            pythons: solver.shelf.want.python.into_iter().collect(),
            glibc: None,
            program,
            order,
            release: solution.picks.first().map_or_else(
                || pep440_rs::Version::new([0]),
                |pick| pick.offer.version.clone(),
            ),
            action: Action::Require,
            install: offered.is_empty().then_some(asked),
            conda: None,
        }
    }
}

fn pyproject(install: &Install) -> String {
    let quoted: Vec<_> = install
        .requirements
        .iter()
        .map(|need| format!("\"{need}\""))
        .collect();
    format!(
        "[project]\ndependencies = [{}]{}",
        quoted.join(", "),
        install.uv_table()
    )
}

/// The ways to ask for the same thing, the newest CUDA first: `cupy` is one of several packages.
pub(super) fn spellings(roots: &[Requirement]) -> Result<Vec<Vec<Requirement>>> {
    let own = |root: &Requirement| {
        if root.extras.is_empty() {
            known::spellings(root.name.as_ref())
        } else {
            &[]
        }
    };
    let mut all = Vec::new();
    for round in 0..roots
        .iter()
        .map(|root| own(root).len())
        .max()
        .unwrap_or(0)
        .max(1)
    {
        let mut set = Vec::new();
        for root in roots {
            set.push(match own(root).get(round).or(own(root).last()) {
                Some(text) => {
                    let spelled = requirement::parse(text)?;
                    let all = bounds(&spelled).into_iter().chain(bounds(root)).collect();
                    Requirement {
                        version_or_url: Some(pep508_rs::VersionOrUrl::VersionSpecifier(all)),
                        ..spelled
                    }
                }
                None => root.clone(),
            });
        }
        all.push(set);
    }
    Ok(all)
}

/// Some packages do not look in NVIDIA's wheels by themselves.
fn search_path_notes(solver: &Solver, solution: &Solution) -> Vec<String> {
    let mut notes = Vec::new();
    for pick in &solution.picks {
        let mut wheels = solver.further_needs(pick);
        wheels.retain(|name| name.starts_with("nvidia-"));
        let Some(package) = solution.package(&pick.name).filter(|_| !wheels.is_empty()) else {
            continue;
        };
        if let Some(call) = LoadFacts::of(package).request {
            notes.push(format!(
                "Call {call} first, so that {} finds NVIDIA's libraries.",
                pick.name
            ));
        } else if !finds_wheels(package) {
            notes.push(format!(
                "{} does not look for NVIDIA's libraries in their wheels. After installing, `kernelfit` prints the line that \
                 puts them on the search path.",
                pick.name
            ));
        }
    }
    notes
}

fn unknown(name: &str) -> Error {
    let error = Error::of_kind(
        ErrorKind::NotFound,
        format!("the index has no package {name}"),
    );
    match known::package_names().find(|known| strsim::damerau_levenshtein(known, name) <= 2) {
        Some(known) => error.with_hint(format!("did you mean {known}?")),
        None => error,
    }
}
