//! The pages that installers read: PEP 503's, with PEP 658's attributes, and one for `--find-links`.

use std::collections::BTreeMap;

use askama::Template;
use sha2::{Digest, Sha256};

use super::Listing;
use crate::ComputeCapability;
use crate::sources::cache::hex;
use crate::sources::metadata::headers;

pub(super) const GENERATOR: &str = r#"<meta name="generator" content="kernelfit">"#;

#[derive(Template)]
#[template(path = "links.html")]
struct Page<'a> {
    title: &'a str,
    links: Vec<Link<'a>>,
}

#[derive(Default)]
struct Link<'a> {
    href: String,
    text: &'a str,
    /// Escaped already, as PEP 503 insists on `&lt;` and `&gt;` by name.
    requires_python: Option<String>,
    metadata_hash: Option<String>,
}

impl Listing<'_> {
    /// Its address from a page that lies `depth` folders below the site's root.
    pub(super) fn href(&self, depth: usize) -> String {
        let up = if self.address.contains("://") {
            String::new()
        } else {
            "../".repeat(depth)
        };
        format!("{up}{}#sha256={}", self.address, self.entry.sha256)
    }

    fn link(&self, depth: usize) -> Link<'_> {
        let bounds = headers(&self.entry.metadata, "Requires-Python").next();
        Link {
            href: self.href(depth),
            text: self.file,
            requires_python: bounds
                .map(|bounds| html_escape::encode_quoted_attribute(bounds).into_owned()),
            metadata_hash: self
                .has_metadata
                .then(|| hex(&Sha256::digest(&self.entry.metadata))),
        }
    }
}

/// `listings` are sorted by name.
pub(super) fn all(
    listings: &[Listing],
    capabilities: &[ComputeCapability],
) -> BTreeMap<String, String> {
    let mut pages = BTreeMap::new();
    let links = listings.iter().map(|listing| listing.link(0)).collect();
    pages.insert(
        "links.html".to_owned(),
        Page {
            title: "All wheels",
            links,
        }
        .to_string(),
    );
    add_index(&mut pages, "simple", &Vec::from_iter(listings));
    for cc in capabilities {
        let running = listings
            .iter()
            .filter(|listing| listing.verdicts.get(cc).is_none_or(|own| own.runs()));
        add_index(
            &mut pages,
            &format!("sm_{}/simple", cc.number()),
            &Vec::from_iter(running),
        );
    }
    pages
}

/// One page for each project, and one that lists them.
fn add_index(pages: &mut BTreeMap<String, String>, folder: &str, listings: &[&Listing]) {
    let mut projects = Vec::new();
    for wheels in listings.chunk_by(|a, b| a.name.name == b.name.name) {
        let name = &wheels[0].name.name;
        let links = wheels
            .iter()
            .map(|listing| listing.link(folder.matches('/').count() + 2))
            .collect();
        let page = Page {
            title: &format!("Links for {name}"),
            links,
        };
        pages.insert(format!("{folder}/{name}/index.html"), page.to_string());
        projects.push(Link {
            href: format!("{name}/"),
            text: name,
            ..Link::default()
        });
    }
    pages.insert(
        format!("{folder}/index.html"),
        Page {
            title: "Simple index",
            links: projects,
        }
        .to_string(),
    );
}
