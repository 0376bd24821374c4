//! A plan's steps as changes to the files of one environment.

use rayon::prelude::*;

use super::{FixPlan, PackageChange, contents};
use crate::plan::{NoPlan, Plan, Pool, Request, Step};
use crate::sources::index::settings::{for_a_command, is_default};
use crate::sources::releases::IndexReleases;

pub(super) fn changes_of(
    fix: &FixPlan,
    plan: &Plan,
    request: &Request,
) -> Result<Vec<PackageChange>, NoPlan> {
    let own = contents::infos(&fix.environment);
    let mut changes = Vec::new();
    for step in &plan.steps {
        match step {
            Step::Install(put) => {
                let to = Some(put.offer.version.to_string());
                changes.push(PackageChange {
                    link: put.offer.link().cloned(),
                    is_implied: put.is_implied,
                    is_forced: put.is_forced,
                    ..PackageChange::new(&put.name, put.from.clone(), to, put.reason.clone())
                });
            }
            // What another environment lends to this one stays where it is.
            Step::Remove {
                name,
                version,
                reason,
            } if own.iter().any(|info| info.name == *name) => {
                changes.push(PackageChange::new(
                    name,
                    version.clone(),
                    None,
                    reason.clone(),
                ));
            }
            _ => {}
        }
    }
    if plan.is_from_the_catalog {
        return Ok(changes);
    }
    fix.with_origins(|origins| {
        let index = origins.index()?;
        let releases = IndexReleases::new(&index, &fix.before.packages, &[]);
        let mut pool = Pool::new(&releases, request.want(), Some(&fix.before));
        pool.withheld.clone_from(&request.project.withheld);
        // A wheel whose files a removed one has overwritten is installed again.
        for (name, by) in contents::overwritten_by_removals(&fix.environment, &changes) {
            let Some(package) = pool.installed(&name) else {
                continue;
            };
            if request.keeps(package) || fix.before.installer_of(package).is_conda() {
                pool.kept.insert(name.clone());
            }
            let offer = pool.same_wheel(&name)?;
            let version = Some(offer.version.to_string());
            let reason = format!("it shares files with {by}, which goes");
            changes.push(PackageChange {
                link: offer.link().cloned(),
                ..PackageChange::new(&name, version.clone(), version, reason)
            });
        }
        changes.par_iter_mut().for_each(|change| {
            let Some(link) = &change.link else { return };
            change.bytes = index.fetcher.size(link);
            change.is_at_hand = index.fetcher.is_at_hand(link);
            let place = link.found_at.as_ref();
            change.index = place
                .filter(|place| !is_default(place.as_str()))
                .map(for_a_command);
        });
        Ok(changes)
    })
}
