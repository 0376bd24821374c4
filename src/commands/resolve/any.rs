//! `resolve` for any packages. The index answers, and the catalog where that is forbidden or fails.

use super::{family, notes_on};
use crate::catalog::family::Family;
use crate::error::{Error, ErrorKind, Result};
use crate::model::known;
use crate::model::load_facts::LoadFacts;
use crate::model::package::Package;
use crate::model::requirement;
use crate::plan::demands::finds_wheels;
use crate::plan::ways::Ways;
use crate::plan::{self, NoPlan, Plan, Request, Step, catalog};
use crate::project::manifest::Manifest;
use crate::report::command::Install;
use crate::sources::env::Environment;
use crate::sources::index::Index;
use crate::sources::open::Sources;
use crate::sources::planning::Origins;
use crate::sources::prebuilt::{self, Published};
use crate::sources::releases::IndexReleases;
use crate::{Barrier, Evidence, InstallFormat, Limit, Resolution, ResolveRequest};

pub(super) fn answer(
    request: &Request,
    form: &ResolveRequest,
    sources: &Sources,
    resolution: &mut Resolution,
) -> Result<()> {
    let options = sources.index()?.fetcher.options;
    let mut request = request.clone();
    let of_settings = Manifest::of_settings(options, &request.want())?;
    request.project.constraints.extend(of_settings.constraints);
    let installed = sources
        .environment()?
        .map(Environment::installed)
        .unwrap_or_default();
    let mut question = Question {
        format: form.format,
        installed: installed.into_iter().map(|(package, _)| package).collect(),
        resolution,
    };
    if let Some(reason) = prebuilt::refusal(&request.wanted, &request.machines) {
        question.add_limit(Barrier::Gpu, &reason);
        return Ok(());
    }
    if options.offline && question.ask_the_catalog(&request) {
        return Ok(());
    }
    // The catalog has every build of a family, so it can say that none runs, whatever else is wanted.
    if options.offline
        && let Some((part, family)) = family_part(&request)
        && catalog::among_wheels(&part).is_err()
        && form.format != Some(InstallFormat::Conda)
    {
        return family::answer(&part, family, form, sources, resolution);
    }
    if cfg!(target_family = "wasm") {
        let hint = "with the network, `kernelfit resolve` weighs every release";
        return Err(
            Error::new("the catalog alone shows no release that runs there").with_hint(hint),
        );
    }
    let index = Origins::of(options).index()?;
    let outcome = match form.format {
        Some(InstallFormat::Conda) => question.ask_for_conda(&request, &index),
        _ => question.ask_the_index(&request, &index),
    };
    match outcome {
        Err(error)
            if error.kind() == ErrorKind::Unreachable && question.ask_the_catalog(&request) =>
        {
            resolution
                .notes
                .push(format!("The index could not be asked: {error}."));
            Ok(())
        }
        outcome => outcome,
    }
}

struct Question<'a> {
    format: Option<InstallFormat>,
    /// What the environment holds today.
    installed: Vec<Package>,
    resolution: &'a mut Resolution,
}

impl Question<'_> {
    fn add_limit(&mut self, barrier: Barrier, reason: &str) {
        self.resolution.limits.push(Limit {
            by: vec![barrier],
            message: format!("{reason}."),
            would_allow: None,
        });
    }

    /// Returns whether it has an answer. It knows too few releases to say that none runs.
    fn ask_the_catalog(&mut self, request: &Request) -> bool {
        if self.format == Some(InstallFormat::Conda) {
            return false;
        }
        for request in request.spellings() {
            if let Ok(plan) = catalog::among_wheels(&request)
                && plan.puts().any(|put| put.is_principal)
                && plan.after.unread == request.base.unread
                && !may_break_a_pin(&plan, &request)
            {
                self.choose(&plan, plan.install(&request), &request);
                self.resolution.notes.push(catalog::NOTE.to_owned());
                return true;
            }
        }
        false
    }

    fn ask_the_index(&mut self, request: &Request, index: &Index) -> Result<()> {
        let spellings = request.spellings();
        let releases = IndexReleases::new(index, &[], &request.wanted);
        for asked in &spellings {
            let (request, offered) = prebuilt::set_aside(&releases, asked)?;
            for root in request
                .wanted
                .iter()
                .filter(|root| !releases.has(root.name.as_ref()))
            {
                if index.recent_files(root.name.as_ref())?.is_empty() {
                    return Err(unknown(root.name.as_ref()));
                }
            }
            let plan = match plan::plan(&request, &releases) {
                Ok(plan) => plan,
                Err(NoPlan::Failed(error)) => return Err(error),
                Err(reason @ NoPlan::NoGpuCode(_)) => {
                    self.add_limit(Barrier::Gpu, &reason.to_string());
                    return Ok(());
                }
                Err(reason) => {
                    self.add_limit(Barrier::Gpu, &reason.to_string());
                    continue;
                }
            };
            match prebuilt::look_up(asked, &offered, index, &plan.after)? {
                Published::Found(request) => return self.ask_the_index(&request, index),
                Published::Lacking(reason) => self.add_limit(Barrier::Gpu, &reason),
                Published::OutOfReach => {
                    let mut install = plan.install(&request);
                    for wanted in &offered {
                        self.resolution.notes.push(wanted.add_to(
                            &mut install,
                            &plan.after,
                            &request,
                        ));
                    }
                    let choice = self.choose(&plan, install, &request);
                    for wanted in offered {
                        choice.packages.insert(wanted.name.clone(), wanted.version);
                        choice.order.insert(0, wanted.name);
                        choice.evidence = Evidence::CatalogDeclared;
                        choice.install = None;
                    }
                }
            }
            return Ok(());
        }
        // The last spelling is the one for the oldest GPUs.
        let request = &spellings[spellings.len() - 1];
        let ways = Ways {
            request,
            planner: &|request| plan::plan(request, &releases),
            format: self.format,
            pick: None,
        };
        self.resolution
            .limits
            .extend(ways.limits().into_iter().map(|(limit, _)| limit));
        if let Some((request, family)) = family_part(request)
            && catalog::among_wheels(&request).is_err()
        {
            let ways = Ways {
                request: &request,
                ..ways
            };
            family::add_other_sources(&ways, family, false, self.resolution);
        }
        Ok(())
    }

    /// The catalog knows conda's builds of a family. Packages without GPU code can be left to conda.
    fn ask_for_conda(&mut self, request: &Request, index: &Index) -> Result<()> {
        let mut rest = request.clone();
        rest.wanted
            .retain(|root| Family::of(root.name.as_ref()).is_none());
        let own = family_part(request);
        let mut unknown = rest.clone();
        unknown
            .wanted
            .retain(|root| !crate::catalog::lookup::is_ordinary(root.name.as_ref()));
        let is_ordinary = match plan::plan(&unknown, &IndexReleases::new(index, &[], &rest.wanted))
        {
            Err(NoPlan::Failed(error)) => return Err(error),
            outcome => matches!(outcome, Err(NoPlan::NoGpuCode(None))),
        };
        let Some((own, _)) = own.filter(|_| is_ordinary) else {
            let names = crate::words::list(rest.wanted.iter().map(|root| &root.name), "and");
            return Err(
                Error::new(format!("conda's builds of {names} are not known"))
                    .with_hint("pass --format pip, or install them and run `kernelfit check`"),
            );
        };
        match catalog::among_conda_s(&own) {
            Ok(mut plan) => {
                plan.steps.extend(
                    rest.wanted
                        .into_iter()
                        .map(|root| Step::Require(Box::new(root))),
                );
                self.choose(&plan, Install::default(), &own);
            }
            Err(reason) => self.add_limit(Barrier::Gpu, &reason.to_string()),
        }
        Ok(())
    }

    fn choose(
        &mut self,
        plan: &Plan,
        mut install: Install,
        request: &Request,
    ) -> &mut crate::Choice {
        for put in plan
            .puts()
            .filter(|put| put.is_principal && !put.offer.version.is_local())
        {
            // `==2.8.0` is met by an installed 2.8.0+cpu, and the installer would then change nothing.
            let is_another_build = |own: &Package| {
                let is_without_cuda =
                    known::host(&put.name).is_some() && own.declared_cuda.is_none();
                known::normalise(&own.name) == put.name
                    && own.parsed_version().is_some_and(|own| {
                        (own.is_local() || is_without_cuda)
                            && own.without_local() == put.offer.version
                    })
            };
            if self.installed.iter().any(is_another_build) && !install.replace.contains(&put.name) {
                install.replace.push(put.name.clone());
            }
        }
        for (barrier, reason) in &plan.held_back {
            self.add_limit(*barrier, reason);
        }
        self.resolution.notes.extend(notes_on(plan, request));
        self.resolution.notes.extend(search_path_notes(plan));
        self.resolution
            .choice
            .insert(plan.choice_of(install, request, self.format))
    }
}

/// Whether the user bounds a package that the catalog lacks and the build bounds too, as with numpy.
fn may_break_a_pin(plan: &Plan, request: &Request) -> bool {
    let pins = plan
        .lead_build()
        .map(|build| build.facts().pins)
        .unwrap_or_default();
    for pin in pins.iter().filter_map(|pin| requirement::parse(pin).ok()) {
        for root in request.wanted.iter().filter(|root| root.name == pin.name) {
            if requirement::bounds(root)
                .iter()
                .any(|own| !requirement::bounds(&pin).contains(own.version()))
            {
                return true;
            }
        }
    }
    false
}

/// The request for those of its packages that belong to a family.
fn family_part(request: &Request) -> Option<(Request, &'static Family)> {
    let mut part = request.clone();
    part.wanted
        .retain(|root| Family::of(root.name.as_ref()).is_some());
    let family = part.family()?;
    Some((part.with_lead(family), family))
}

/// Some packages do not look in NVIDIA's wheels by themselves.
fn search_path_notes(plan: &Plan) -> Vec<String> {
    let mut notes = Vec::new();
    for put in plan.puts().filter(|put| put.needs_libraries) {
        let name = &put.name;
        let Some(package) = plan
            .after
            .packages
            .iter()
            .find(|own| known::normalise(&own.name) == *name)
        else {
            continue;
        };
        if let Some(call) = LoadFacts::of(package).request {
            notes.push(format!(
                "Call {call} first, so that {name} finds NVIDIA's libraries."
            ));
        } else if !finds_wheels(package) {
            notes.push(format!(
                "{name} does not look for NVIDIA's libraries in their wheels. After installing, `kernelfit` prints \
                 the line that puts them on the search path."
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
