//! The page for people: which wheel runs on which GPU, and how to install it.

use askama::Template;

use super::Listing;
use crate::Verdict;
use crate::model::facts::{Capability, capabilities};
use crate::model::wheel_name::WheelName;

/// Stands for the site's address until the browser knows it.
const UNKNOWN_ADDRESS: &str = "https://THIS-SITE";

#[derive(Template)]
#[template(path = "front_page.html")]
struct FrontPage<'a> {
    listings: &'a [Listing<'a>],
    columns: Vec<&'static Capability>,
    /// The pip and the uv command for each release.
    installs: Vec<(&'a WheelName, [String; 2])>,
}

impl FrontPage<'_> {
    fn generations(&self) -> impl Iterator<Item = &[&'static Capability]> {
        self.columns.chunk_by(|a, b| a.generation == b.generation)
    }
}

impl Listing<'_> {
    fn first_platform(&self) -> &str {
        self.name.platform.split('.').next().unwrap_or_default()
    }

    fn megabytes(&self) -> String {
        format!("{:.1}", self.entry.len as f64 / 1e6)
    }

    fn why_no_verdicts(&self) -> Option<&'static str> {
        match self.verdicts.values().next() {
            None => Some("needs no GPU"),
            Some(Verdict::NoCuda) => Some("built without CUDA"),
            Some(_) => None,
        }
    }

    fn verdict_on(&self, column: &Capability) -> Verdict {
        self.verdicts[&column.cc]
    }
}

pub(super) fn render(listings: &[Listing], address: Option<&str>) -> String {
    let has_arm = listings
        .iter()
        .any(|listing| listing.name.platform.contains("aarch64"));
    let mut columns: Vec<_> = capabilities(has_arm).collect();
    columns.retain(|column| {
        listings
            .iter()
            .any(|listing| listing.runs_on().any(|cc| cc == column.cc))
    });
    let address = address.unwrap_or(UNKNOWN_ADDRESS);
    let mut installs: Vec<_> = listings
        .iter()
        .map(|listing| (&listing.name, listing.commands(listings, address)))
        .collect();
    installs.dedup_by(|a, b| a.1 == b.1);
    FrontPage {
        listings,
        columns,
        installs,
    }
    .to_string()
}
