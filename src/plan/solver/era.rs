//! The order in which releases are tried for a project of another time.

use jiff::Timestamp;
use pep440_rs::Version;

use super::provider::distances;
use crate::plan::releases::{Offer, Source};

/// The places of the offers, the best first: the stated release or that of the date, then the later ones, then the
/// earlier ones. `offers` has the newest first.
pub(super) fn preference(
    offers: &[Offer],
    stated: Option<&Version>,
    date: Timestamp,
) -> Vec<usize> {
    let mut past = offers.iter().filter(|offer| {
        offer.build().is_none() && offer.uploaded().is_none_or(|time| time <= date)
    });
    // Some packages have nothing but nightly releases.
    let of_the_time = past
        .clone()
        .find(|offer| offer.is_final())
        .or(past.next())
        .or(offers.last());
    let Some(near) = stated.or(of_the_time.map(|offer| &offer.version)) else {
        return Vec::new();
    };
    // A package that has compiled wheels is not meant to be built, and old sources seldom suit new tools.
    let is_compiled =
        |offer: &Offer| matches!(&offer.source, Source::Wheel(file) if file.name.platform != "any");
    let has_compiled_wheels = offers.iter().any(is_compiled);
    let distances = distances(offers, near);
    let release = near.clone().without_local();
    let mut places: Vec<_> = (0..offers.len()).collect();
    places.sort_by_cached_key(|&place| {
        let offer = &offers[place];
        let is_to_be_compiled = has_compiled_wheels && matches!(offer.source, Source::Sdist(_));
        let is_behind = offer.version < release;
        (
            is_to_be_compiled,
            is_behind,
            distances[place],
            offer.version != *near,
        )
    });
    places
}
