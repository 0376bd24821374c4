//! The pages that installers read: PEP 503's, with PEP 658's attributes, and one for `--find-links`.

use std::collections::BTreeMap;

use sha2::{Digest, Sha256};

use super::Listing;
use crate::ComputeCapability;
use crate::sources::cache::hex;
use crate::sources::metadata::headers;

pub(super) const GENERATOR: &str = r#"<meta name="generator" content="kernelfit">"#;

pub(super) fn escaped(text: &str) -> String {
    html_escape::encode_quoted_attribute(text).into_owned()
}

fn page(title: &str, links: impl Iterator<Item = String>) -> String {
    let links: String = links.map(|link| link + "<br>\n").collect();
    format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n<meta name=\"pypi:repository-version\" content=\"1.0\">\n\
         {GENERATOR}\n<title>{0}</title>\n</head>\n<body>\n<h1>{0}</h1>\n{links}</body>\n</html>\n",
        escaped(title)
    )
}

impl Listing<'_> {
    /// Its address from a page that lies `depth` folders below the site's root.
    pub(super) fn href(&self, depth: usize) -> String {
        let up = if self.address.contains("://") { String::new() } else { "../".repeat(depth) };
        escaped(&format!("{up}{}#sha256={}", self.address, self.entry.sha256))
    }

    fn link(&self, depth: usize) -> String {
        let python = headers(&self.entry.metadata, "Requires-Python")
            .next()
            .map(|bounds| format!(" data-requires-python=\"{}\"", escaped(bounds)));
        let metadata = self.has_metadata.then(|| {
            // PEP 714 renamed the attribute, and older installers know only the first name.
            format!(
                " data-dist-info-metadata=\"sha256={0}\" data-core-metadata=\"sha256={0}\"",
                hex(&Sha256::digest(&self.entry.metadata))
            )
        });
        format!(
            "<a href=\"{}\"{}{}>{}</a>",
            self.href(depth),
            python.unwrap_or_default(),
            metadata.unwrap_or_default(),
            escaped(self.file)
        )
    }
}

/// `listings` are sorted by name.
pub(super) fn all(listings: &[Listing], capabilities: &[ComputeCapability]) -> BTreeMap<String, String> {
    let mut pages = BTreeMap::from([(
        "links.html".to_owned(),
        page("All wheels", listings.iter().map(|listing| listing.link(0))),
    )]);
    for cc in capabilities.iter().map(Some).chain([None]) {
        let folder = cc.map_or("simple".to_owned(), |cc| format!("sm_{}/simple", cc.number()));
        let belongs = |listing: &&Listing| {
            cc.and_then(|cc| listing.verdicts.get(cc)).is_none_or(|verdict| verdict.runs())
        };
        let listed: Vec<_> = listings.iter().filter(belongs).collect();
        let projects = || {
            listed.chunk_by(|a, b| a.name.name == b.name.name).map(|wheels| (&wheels[0].name.name, wheels))
        };
        for (name, wheels) in projects() {
            let links = wheels.iter().map(|listing| listing.link(folder.matches('/').count() + 2));
            pages.insert(format!("{folder}/{name}/index.html"), page(&format!("Links for {name}"), links));
        }
        let links = projects().map(|(name, _)| format!("<a href=\"{0}/\">{0}</a>", escaped(name)));
        pages.insert(format!("{folder}/index.html"), page("Simple index", links));
    }
    pages
}
