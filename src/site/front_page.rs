//! The page for people: which wheel runs on which GPU, and how to install it.

use super::Listing;
use super::pages::{GENERATOR, escaped};
use crate::Verdict;
use crate::model::facts::{Capability, capabilities};

/// Stands for the site's address until the browser knows it.
const UNKNOWN_ADDRESS: &str = "https://THIS-SITE";

pub(super) fn render(listings: &[Listing], address: Option<&str>) -> String {
    let has_arm = listings.iter().any(|listing| listing.name.platform.contains("aarch64"));
    let is_served =
        |row: &&Capability| listings.iter().any(|listing| listing.runs_on().any(|cc| cc == row.cc));
    let columns: Vec<_> = capabilities(has_arm).filter(is_served).collect();
    let generations: String = columns
        .chunk_by(|a, b| a.generation == b.generation)
        .map(|rows| format!("<th colspan=\"{}\" scope=\"colgroup\">{}</th>", rows.len(), rows[0].generation))
        .collect();
    let numbers: String = columns
        .iter()
        .map(|row| {
            format!("<th scope=\"col\"><a href=\"sm_{}/simple/\">{}</a></th>", row.cc.number(), row.cc)
        })
        .collect();
    let rows: String = listings.iter().map(|listing| row(listing, &columns)).collect();
    let mut commands: Vec<_> = listings
        .iter()
        .map(|listing| (&listing.name, listing.commands(listings, address.unwrap_or(UNKNOWN_ADDRESS))))
        .collect();
    commands.dedup_by(|a, b| a.1 == b.1);
    let commands: String = commands
        .iter()
        .map(|(name, [pip, uv])| {
            format!(
                "<h3>{} {}</h3>\n<pre>{}</pre>\n<pre>{}</pre>\n",
                escaped(&name.name),
                escaped(&name.version.to_string()),
                escaped(pip),
                escaped(uv)
            )
        })
        .collect();
    let values = [
        ("generator", GENERATOR),
        ("generations", &generations),
        ("numbers", &numbers),
        ("rows", &rows),
        ("commands", &commands),
        ("unknown", UNKNOWN_ADDRESS),
    ];
    // One pass, so that a wheel's name is never taken for a placeholder.
    let fill = |piece: &'static str| {
        values.iter().find(|(name, _)| *name == piece).map_or(piece, |(_, value)| value)
    };
    include_str!("front_page.html").split("@@").map(fill).collect()
}

fn row(listing: &Listing, columns: &[&Capability]) -> String {
    let cell = |row: &&Capability| match listing.verdicts[&row.cc] {
        Verdict::Runs => "<td class=\"yes\" title=\"runs\">✓</td>",
        Verdict::RunsJit => "<td class=\"jit\" title=\"runs after a slow first start\">JIT</td>",
        Verdict::Partial => "<td class=\"no\" title=\"runs only in part\">part</td>",
        Verdict::Unknown => "<td title=\"cannot tell\">?</td>",
        _ => "<td class=\"no\" title=\"does not run\">·</td>",
    };
    let across = |text| format!("<td class=\"no\" colspan=\"{}\">{text}</td>", columns.len().max(1));
    let cells = match listing.verdicts.values().next() {
        None => across("needs no GPU"),
        Some(Verdict::NoCuda) => across("built without CUDA"),
        Some(_) => columns.iter().map(cell).collect(),
    };
    let (name, megabytes) = (&listing.name, listing.entry.len as f64 / 1e6);
    format!(
        "<tr><th scope=\"row\"><a href=\"{}\">{} {}</a><small>{} · {} · {megabytes:.1} MB</small></th>{cells}</tr>\n",
        listing.href(0),
        escaped(&name.name),
        escaped(&name.version.to_string()),
        escaped(&name.python),
        escaped(name.platform.split('.').next().unwrap_or_default()),
    )
}
