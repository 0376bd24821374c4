//! Compiled extensions follow their host. When torch moves, or an extension has no code for the GPU, the extension
//! gets its makers' wheel for the planned torch. With `--build` it is compiled against that torch instead.
//!
//! The kernels of such a wheel are judged here. Its symbols are held against the new torch once both are installed,
//! and the fix is taken back if they do not fit.

use pep440_rs::Version;

use super::workshop::Job;
use super::{FixPlan, PackageChange};
use crate::error::{ErrorKind, Result};
use crate::make::build::{BuildRequest, minutes_in_words, plan_build};
use crate::model::address::{shown, without_secrets};
use crate::model::installation::Installation;
use crate::model::known::{self, normalise};
use crate::model::package::{Package, Provenance};
use crate::model::requirement::{self, Requirement, bounds};
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::Want;
use crate::plan::releases::{Listing, Releases, Source};
use crate::plan::{Plan, Request};
use crate::rules::installation::Judge;
use crate::sources::prebuilt;
use crate::sources::releases::IndexReleases;
use crate::sources::remote::Link;

/// The changes to extensions, and the builds that some of them wait for.
#[derive(Default)]
pub(super) struct Followers {
    pub changes: Vec<PackageChange>,
    pub jobs: Vec<Job>,
}

/// A release with GPU code that has a source distribution and no wheel.
pub(super) struct SourceOnly {
    pub name: String,
    version: Version,
    pub needs: Vec<Requirement>,
}

impl FixPlan<'_> {
    /// Those of the packages that `resolve --install` asks for which have to be compiled.
    pub(super) fn wanted_as_source(&self) -> Result<Vec<SourceOnly>> {
        let Some(install) = self.request.wanted() else {
            return Ok(Vec::new());
        };
        let want = Want::of(&self.before.interpreter, self.machines);
        self.with_origins(|origins| {
            let index = origins.index()?;
            let releases = IndexReleases::new(&index, &[], &[]);
            let mut found = Vec::new();
            for text in &install.requirements {
                let root = requirement::parse(text)?;
                let name = root.name.to_string();
                let Listing::Offers(offers) = releases.offers(&name, &want)? else {
                    continue;
                };
                let offer = offers
                    .iter()
                    .find(|offer| bounds(&root).contains(&offer.version));
                let Some(offer) = offer.filter(|offer| matches!(offer.source, Source::Sdist(_)))
                else {
                    continue;
                };
                let requires = releases.requires(&name, offer, &want)?;
                if !requires.is_plain_source && !text.contains('@') {
                    let mut needs: Vec<_> = requires
                        .needs
                        .iter()
                        .filter_map(|need| need.parsed())
                        .collect();
                    needs.retain(|need| need.evaluate_markers(&want.markers(), &[]));
                    let version = offer.version.clone();
                    found.push(SourceOnly {
                        name,
                        version,
                        needs,
                    });
                }
            }
            Ok(found)
        })
    }

    /// Finds a wheel for each package that the plan would leave broken, and takes those off its casualties.
    pub(super) fn bring_extensions_along(
        &self,
        plan: &mut Plan,
        request: &Request,
    ) -> Result<Followers> {
        let mut followers = Followers::default();
        if plan.is_from_the_catalog {
            return Ok(followers);
        }
        for (name, _) in plan.casualties.clone() {
            let Some(package) = self.before.named(&name).filter(|own| !request.keeps(own)) else {
                continue;
            };
            let mut change = self.published_wheel(package, plan, request)?;
            if change.is_none()
                && self.request.build
                && let Some(source) = self.source_of(package, request)?
                && let Some((reason, job)) = self.build(&source, plan)?
            {
                followers.jobs.push(job);
                let version = package.version.clone();
                change = Some(PackageChange::new(
                    &normalise(&name),
                    version.clone(),
                    version,
                    reason,
                ));
            }
            if let Some(change) = change {
                plan.casualties.retain(|(own, _)| *own != name);
                plan.after.ignored.push(change.name.clone());
                followers.changes.push(PackageChange {
                    follows_its_host: true,
                    ..change
                });
            }
        }
        for source in &self.sources_to_build {
            let word = format!("{}=={}", source.name, source.version);
            let Some((reason, job)) = self.build(&word, plan)? else {
                continue;
            };
            followers.jobs.push(job);
            let from = self
                .before
                .package(&source.name)
                .and_then(|own| own.version.clone());
            followers.changes.push(PackageChange {
                follows_its_host: true,
                is_implied: from.is_none(),
                ..PackageChange::new(&source.name, from, Some(source.version.to_string()), reason)
            });
        }
        plan.judge_again(request);
        Ok(followers)
    }

    /// Whether the installed package is the one that its makers publish under that name.
    fn is_the_published_one(&self, package: &Package, request: &Request) -> Result<bool> {
        let name = normalise(&package.name);
        match &package.provenance {
            Provenance::Archive { url, .. } if prebuilt::is_its_makers(&name, url) => Ok(true),
            _ => self.may_replace(&name, request),
        }
    }

    fn published_wheel(
        &self,
        package: &Package,
        plan: &Plan,
        request: &Request,
    ) -> Result<Option<PackageChange>> {
        self.with_origins(|origins| {
            let index = origins.index()?;
            let Some(url) = prebuilt::same_release(package, &plan.after, request, &index) else {
                return Ok(None);
            };
            if !self.is_the_published_one(package, request)? {
                return Ok(None);
            }
            let link = Link::new(url);
            let wheel = index.fetcher.inventory(&link)?;
            let version = WheelName::parse(&link.file_name()).map(|name| name.version.to_string());
            let mut after = plan.after.clone();
            after.packages.retain(|own| own.name != package.name);
            after.packages.insert(0, wheel);
            let judge = Judge::new(&after);
            let runs = judge
                .verdict_of(0, &request.targets())
                .is_some_and(|verdict| verdict.runs());
            if !runs || judge.mismatches[0].is_some() {
                return Ok(None);
            }
            let reason = format!(
                "its makers publish it for {}",
                host_in(&after).map_or(String::new(), Package::title)
            );
            Ok(Some(PackageChange {
                bytes: index.fetcher.size(&link),
                index: link.url.join(".").ok().as_ref().map(shown),
                link: Some(link),
                ..PackageChange::new(
                    &normalise(&package.name),
                    package.version.clone(),
                    version,
                    reason,
                )
            }))
        })
    }

    /// What `build` takes for the sources of an installed package. An editable install keeps its compiled files among
    /// those, where `fix` does not write.
    fn source_of(&self, package: &Package, request: &Request) -> Result<Option<String>> {
        Ok(match &package.provenance {
            Provenance::Folder {
                is_editable: true, ..
            }
            | Provenance::Unlisted => None,
            Provenance::Folder { path, .. } => path.is_dir().then(|| path.display().to_string()),
            Provenance::Repository(address) => Some(address.clone()),
            Provenance::Archive { url, .. } if !url.path().ends_with(".whl") => {
                Some(url.to_string())
            }
            _ if !self.is_the_published_one(package, request)? => None,
            _ => package
                .parsed_version()
                .map(|own| format!("{}=={}", package.name, own.without_local())),
        })
    }

    /// The job that compiles `source` for the plan's host, with the reason to show. If it cannot be built, the plan
    /// gets a note on why.
    fn build(&self, source: &str, plan: &mut Plan) -> Result<Option<(String, Job)>> {
        let mut wanted = BuildRequest::default();
        let host = host_in(&plan.after);
        wanted.compiler.torch = host.and_then(|host| host.version.clone());
        let subject = without_secrets(source);
        let build = match plan_build(source, self.machines, &self.options, &wanted) {
            Err(error) if error.kind() == ErrorKind::Input => {
                plan.notes
                    .push(format!("{subject} cannot be built: {error}."));
                return Ok(None);
            }
            build => build?,
        };
        let Some(setup) = &build.setup else {
            let causes = build.findings.iter().map(|finding| &finding.message);
            plan.notes
                .extend(causes.map(|cause| format!("{subject} cannot be built. {cause}")));
            return Ok(None);
        };
        let mut reason = "it is compiled here".to_owned();
        if let Some(host) = host {
            reason += &format!(" for {}", host.title());
        }
        if let Some(minutes) = setup.minutes {
            reason += &format!(", in about {}", minutes_in_words(minutes));
        }
        Ok(Some((reason, Job::Build(Box::new(build)))))
    }
}

fn host_in(installation: &Installation) -> Option<&Package> {
    installation
        .packages
        .iter()
        .find(|package| known::host(&package.name).is_some())
}
