//! Whether the index has a release that the catalog has not heard of.

use std::time::{SystemTime, UNIX_EPOCH};

use pep440_rs::Version;
use serde::{Deserialize, Serialize};

use crate::catalog::lookup::newest_known;
use crate::catalog::store::Listed;
use crate::model::wheel_tags::glibc_floor;
use crate::sources::http::cache_key;
use crate::sources::index::{Candidate, Index};
use crate::{Platform, Release};

const SHELF: &str = "newest";
const SECONDS_BETWEEN_LOOKS: u64 = 24 * 60 * 60;

#[derive(Serialize, Deserialize)]
struct Look {
    at: u64,
    newest: Option<Version>,
}

/// Asks the index once a day, briefly. An index that does not answer leaves the catalog standing.
pub(crate) fn newer_release(index: &Index, name: &str) -> Option<Version> {
    let key = index
        .settings
        .places(name)
        .iter()
        .map(cache_key)
        .fold(name.to_owned(), |key, page| key + " " + &page);
    let now = || {
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .map_or(0, |time| time.as_secs())
    };
    let last: Option<Look> = index.fetcher.cache.get(SHELF, key.as_bytes());
    let is_recent = |look: &Look| {
        index.fetcher.client.offline || now().abs_diff(look.at) < SECONDS_BETWEEN_LOOKS
    };
    let newest = match last {
        Some(look) if is_recent(&look) => look.newest,
        _ if index.fetcher.client.offline => None,
        _ => {
            let asked = now();
            let wheels = index.impatient().wheels(name);
            // A failure is remembered only if it cost a wait, as it does on a machine without a way out.
            let wheels = wheels.ok().or_else(|| (now() > asked + 1).then(Vec::new))?;
            let releases = wheels
                .into_iter()
                .filter(|wheel| !wheel.yanked && !wheel.name.version.any_prerelease());
            let look = Look {
                at: now(),
                newest: releases
                    .map(|wheel| wheel.name.version.without_local())
                    .max(),
            };
            index.fetcher.cache.put(SHELF, key.as_bytes(), &look);
            look.newest
        }
    };
    newest.filter(|newest| Some(newest) > newest_known(name))
}

/// What one release offers on one platform.
pub(crate) fn listed(
    wheels: &[Candidate],
    version: &Version,
    platform: Platform,
) -> Option<Listed> {
    let floor = |wheel: &Candidate| {
        wheel
            .name
            .platform
            .split('.')
            .filter_map(|tag| glibc_floor(tag, platform))
            .min()
    };
    let ours: Vec<_> = wheels
        .iter()
        .filter(|wheel| wheel.name.version == *version && !wheel.yanked && floor(wheel).is_some())
        .collect();
    let mut tags: Vec<_> = ours
        .iter()
        .map(|wheel| format!("{}-{}", wheel.name.python, wheel.name.abi))
        .filter(|tag| !tag.ends_with('t'))
        .collect();
    tags.sort();
    tags.dedup();
    let glibc = ours
        .iter()
        .filter_map(|wheel| floor(wheel))
        .min()
        .filter(|glibc| *glibc > Release::new(0, 0));
    let first = ours.first()?;
    Some(Listed {
        name: first.name.name.clone(),
        version: version.clone(),
        platform,
        tags,
        glibc,
        requires_python: first.requires_python.clone(),
    })
}
