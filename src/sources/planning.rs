//! Gives the planner its releases. Every command that can ask an index comes through here, so that the same
//! installation, machines and sources give the same plan.
//!
//! With `--offline` the catalog answers. Online the index does, and a publisher's own index counts if it answers.

use super::http::parse_location;
use super::index::Index;
use super::index::settings::Settings;
use super::releases::{IndexReleases, Publisher, Sdists};
use crate::catalog::family::Family;
use crate::error::{Error, Result};
use crate::model::installation::TargetKind;
use crate::plan::catalog::{self, Catalog};
use crate::plan::{self, NoPlan, Outcome, Plan, Request, ways};
use crate::project::manifest::Manifest;
use crate::rules::installation::Judge;
use crate::{Channel, Options};

/// Where an installation's packages come from.
pub(crate) struct Origins<'a> {
    pub options: &'a Options,
    /// Adds what a project's lock file says to the settings.
    pub bind: &'a dyn Fn(&mut Settings),
    /// A folder of a publisher's own index that has been chosen already.
    pub publishers_index: Option<String>,
}

impl<'a> Origins<'a> {
    pub fn of(options: &'a Options) -> Self {
        Self {
            options,
            bind: &|_| {},
            publishers_index: None,
        }
    }

    pub fn index(&self) -> Result<Index<'a>> {
        let mut index = Index::new(self.options)?;
        (self.bind)(&mut index.settings);
        index.drop_unreachable();
        Ok(index)
    }

    /// The plan that mends an installation, with the request to print it with.
    pub fn plan(&self, mut request: Request) -> (Request, Outcome) {
        let settled = self.index().and_then(|index| {
            let constraints = Manifest::of_settings(self.options, &request.want())?.constraints;
            request.project.constraints.extend(constraints);
            Ok(index)
        });
        let index = match settled {
            Ok(index) => index,
            Err(error) => return (request, Err(error.into())),
        };
        if self.options.offline {
            // A folder of wheels is as good offline as online.
            let is_local = index
                .settings
                .usual_places()
                .iter()
                .all(|place| place.scheme() == "file");
            if is_local && let (request, Ok(plan)) = self.by_the_index(&index, request.clone()) {
                return (request, Ok(plan));
            }
            return ways::here_or_elsewhere(request, &catalog::plan);
        }
        // The catalog has every build of a family, and what is not installed yet needs no files.
        let judge = Judge::new(&request.base);
        let is_a_member = |place: &usize| Family::of(&request.base.packages[*place].name).is_some();
        if request.base.kind != TargetKind::Environment
            && index.mirrors_the_default()
            && judge.reported.iter().all(is_a_member)
        {
            return ways::here_or_elsewhere(request, &|request| within_reach(request, &index));
        }
        self.by_the_index(&index, request)
    }

    fn by_the_index(&self, index: &Index, request: Request) -> (Request, Outcome) {
        let installed = request.base.packages.clone();
        let wanted = request.wanted.clone();
        let releases = |publisher: Option<Publisher>| {
            let mut releases = IndexReleases::new(index, &installed, &wanted);
            releases.sdists = Sdists::Never;
            releases.publisher = publisher.unwrap_or(releases.publisher);
            releases
        };
        let on_paper = releases(self.options.offline.then_some(Publisher::Left));
        ways::here_or_elsewhere(request, &|request| {
            let address = match &self.publishers_index {
                Some(address) => address.clone(),
                None => {
                    let plan = plan::plan(request, &on_paper)?;
                    match publishers_index(&plan) {
                        // Which Python serves is settled on paper first.
                        Some(address)
                            if request.want().python.is_some() || !answers(index, &address) =>
                        {
                            address
                        }
                        _ => return Ok(plan),
                    }
                }
            };
            if answers(index, &address) {
                return plan::plan(
                    request,
                    &releases(Some(Publisher::Asked(parse_location(&address)?))),
                );
            }
            plan::plan(request, &releases(Some(Publisher::Left)))
                .map(|plan| out_of_reach(plan, &address))
        })
    }
}

/// The catalog's plan, without the publisher's own index if the default one answers and that does not.
pub(crate) fn within_reach(request: &Request, index: &Index) -> Outcome {
    let plan = catalog::plan(request)?;
    let usual = index
        .settings
        .indexes
        .iter()
        .find(|place| place.scheme() != "file");
    if let Some((address, usual)) = publishers_index(&plan).zip(usual)
        && !answers(index, &address)
        && answers(
            index,
            index
                .settings
                .page(usual, plan.lead_build().map_or("", |build| build.name()))
                .as_str(),
        )
        && let Ok(plan) = plan::plan(request, &Catalog(&[Channel::Default]))
    {
        return Ok(out_of_reach(plan, &address));
    }
    Ok(plan)
}

/// How a publisher's own index is in play for a plan that was made on paper, with a note if it does not answer.
pub(crate) fn publisher_for(plan: &Plan, index: &Index) -> Result<(Publisher, Option<String>)> {
    Ok(match publishers_index(plan) {
        Some(address) if answers(index, &address) => {
            (Publisher::Asked(parse_location(&address)?), None)
        }
        Some(address) => (Publisher::Left, Some(unreachable_note(&address))),
        None => (Publisher::Left, None),
    })
}

/// The catalog's plan, for when the index has failed.
pub(crate) fn stand_in(request: Request, error: Error) -> (Request, Outcome) {
    match ways::here_or_elsewhere(request, &catalog::plan) {
        (request, Ok(mut plan)) => {
            plan.notes
                .push(format!("The index could not be asked: {error}."));
            (request, Ok(plan))
        }
        (request, Err(_)) => (request, Err(NoPlan::Failed(error))),
    }
}

/// The folder of a publisher's own index, if the plan takes a wheel from there on the catalog's word.
fn publishers_index(plan: &Plan) -> Option<String> {
    let mut builds = plan.puts().filter_map(|put| put.offer.build());
    let build = builds
        .find(|build| build.channel.is_official_wheel() && build.channel != Channel::Default)?;
    build.family.publishing().index_of(build.variant)
}

/// It is asked twice, so that one lost packet does not change the plan.
pub(crate) fn answers(index: &Index, address: &str) -> bool {
    let client = index.impatient().fetcher.client;
    parse_location(address).is_ok_and(|url| {
        client
            .get(&url, &[])
            .or_else(|_| client.get(&url, &[]))
            .is_ok()
    })
}

fn out_of_reach(mut plan: Plan, address: &str) -> Plan {
    plan.notes.push(unreachable_note(address));
    plan
}

fn unreachable_note(address: &str) -> String {
    format!("{address} cannot be reached. With it, a nearer build would have served.")
}
