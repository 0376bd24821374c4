//! What the packages of an installation ask of each other.

use std::collections::{BTreeMap, HashMap};

use pep440_rs::VersionSpecifiers;
use pep508_rs::{ExtraName, MarkerExpression, MarkerValueExtra};

use super::installation::Installation;
use super::known;
use super::package::Package;
use super::requirement::{Requirement, bounds, within};
use super::wheel_tags::Want;

/// One package's bounds on another.
pub(crate) struct Pin<'a> {
    pub by: &'a Package,
    pub bounds: VersionSpecifiers,
}

impl Pin<'_> {
    pub fn holds_for(&self, package: &Package) -> bool {
        package
            .parsed_version()
            .is_none_or(|version| within(&self.bounds, &version))
    }
}

impl Installation {
    /// The requirements on `name` that apply here. An extra counts where another package asks for it.
    pub fn pins_on(&self, name: &str) -> Vec<Pin<'_>> {
        let name = known::normalise(name);
        let markers = Want::of(&self.interpreter, &[]).markers();
        let mut extras: HashMap<String, Vec<ExtraName>> = HashMap::new();
        for package in &self.packages {
            for need in package
                .needs()
                .filter(|need| need.has_extras())
                .filter_map(|need| need.parsed())
            {
                extras
                    .entry(need.name.to_string())
                    .or_default()
                    .extend(need.extras);
            }
        }
        let mut pins = Vec::new();
        for package in &self.packages {
            for need in package
                .requires
                .iter()
                .filter(|need| known::normalise(need.name()) == name)
            {
                let extras = extras
                    .get(&known::normalise(&package.name))
                    .map_or(&[][..], Vec::as_slice);
                match need.parsed() {
                    Some(need) if !need.evaluate_markers(&markers, extras) => {}
                    Some(need) => pins.push(Pin {
                        by: package,
                        bounds: bounds(&need),
                    }),
                    None => pins.push(Pin {
                        by: package,
                        bounds: need.bounds(),
                    }),
                }
            }
        }
        pins
    }

    /// The extras of a package whose needs are all met here, each with those needs. No installer records which
    /// extras were asked for, so these may have been.
    pub fn met_extras(&self, package: &Package) -> Vec<(ExtraName, Vec<Requirement>)> {
        let mut optional = package
            .requires
            .iter()
            .filter(|need| need.is_optional())
            .peekable();
        if optional.peek().is_none() {
            return Vec::new();
        }
        let markers = Want::of(&self.interpreter, &[]).markers();
        let mut by_extra: BTreeMap<ExtraName, Vec<Requirement>> = BTreeMap::new();
        for need in optional.filter_map(|need| need.parsed()) {
            if let Some(MarkerExpression::Extra {
                name: MarkerValueExtra::Extra(extra),
                ..
            }) = need.marker.top_level_extra()
                && need.evaluate_markers(&markers, std::slice::from_ref(&extra))
            {
                by_extra.entry(extra).or_default().push(need);
            }
        }
        let is_met = |need: &Requirement| {
            let mut installed = self
                .packages
                .iter()
                .filter(|other| known::normalise(&other.name) == need.name.as_ref());
            installed.any(|other| {
                other
                    .parsed_version()
                    .is_some_and(|version| within(&bounds(need), &version))
            })
        };
        by_extra
            .into_iter()
            .filter(|(_, needs)| needs.iter().all(is_met))
            .collect()
    }

    /// The first requirement that an installed package does not meet.
    pub fn broken_pin_on(&self, package: &Package) -> Option<Pin<'_>> {
        self.pins_on(&package.name)
            .into_iter()
            .find(|pin| !pin.holds_for(package))
    }

    /// The package of exactly this name, as the loader's evidence gives it.
    pub fn named(&self, name: &str) -> Option<&Package> {
        self.packages.iter().find(|package| package.name == name)
    }
}
