//! One page of wheels: PEP 691 JSON, PEP 503 HTML, or a local folder.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use ureq::ResponseExt;
use url::Url;

use crate::error::{Context, Error, ErrorKind, Result};
use crate::files;
use crate::model::address::{masked, unmasked};
use crate::model::index_file::Candidate;
use crate::model::wheel_name::WheelName;
use crate::sources::http::{self, Body, is_trickle, shown};
use crate::sources::remote::{Fetcher, Link};

const ACCEPT: &str = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1";

#[derive(Default, Serialize, Deserialize)]
struct Page {
    files: Vec<Entry>,
    /// What relative links start from, where a redirect or a `<base>` changed it.
    #[serde(default, rename = "_base")]
    base: Option<String>,
    /// When it was fetched, in seconds since 1970.
    #[serde(default, rename = "_at")]
    at: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Entry {
    url: String,
    hashes: BTreeMap<String, String>,
    upload_time: Option<String>,
    size: Option<u64>,
    requires_python: Option<String>,
    /// True, or the reason.
    yanked: serde_json::Value,
    /// True, or the hashes of that file.
    core_metadata: serde_json::Value,
}

/// A page to read.
pub(super) struct Request<'a> {
    pub address: &'a Url,
    /// The project that the page is about. `None` for a page of links to anything.
    pub project: Option<&'a str>,
    /// A copy that is younger than this many seconds will do.
    pub max_age: u64,
    /// Whether the server is known to answer 403 for what it does not have.
    pub refuses_what_it_lacks: bool,
}

/// `None` where the page does not exist.
pub(super) fn read(fetcher: &Fetcher, request: &Request) -> Result<Option<Vec<Candidate>>> {
    let address = request.address;
    let page = match address.scheme() {
        _ if address.path().ends_with(".whl") => Some(Page {
            files: vec![Entry {
                url: address.to_string(),
                ..Entry::default()
            }],
            ..Page::default()
        }),
        "file" => read_local(address)?,
        _ => fetch(fetcher, request)?,
    };
    Ok(page.map(|page| {
        let base = page
            .base
            .and_then(|base| address.join(&unmasked(&base, address)).ok())
            .unwrap_or_else(|| address.clone());
        page.files
            .into_iter()
            .filter_map(|entry| candidate(entry, &base, address))
            .collect()
    }))
}

fn candidate(entry: Entry, base: &Url, page: &Url) -> Option<Candidate> {
    let mut url = base
        .join(&unmasked(&entry.url, page))
        .ok()
        .filter(|url| url.scheme() != "file" || page.scheme() == "file")?;
    // An index's credentials go to its own host alone.
    if url.origin() == page.origin() && url.username().is_empty() {
        let _ = (
            url.set_username(page.username()),
            url.set_password(page.password()),
        );
    }
    let mut link = Link::new(url);
    for (function, hash) in &entry.hashes {
        link.announce(function, hash);
    }
    let file_name = link.file_name();
    Some(Candidate {
        name: WheelName::parse(&file_name).or_else(|| WheelName::of_sdist(&file_name))?,
        link,
        requires_python: entry.requires_python.and_then(|bounds| bounds.parse().ok()),
        has_metadata: entry.core_metadata == true || entry.core_metadata.is_object(),
        yanked: entry.yanked == true || entry.yanked.is_string(),
        size: entry.size,
        uploaded: entry.upload_time.and_then(|time| time.parse().ok()),
    })
}

fn read_local(address: &Url) -> Result<Option<Page>> {
    let path = http::local_path(address).unwrap_or_default();
    let file = if path.is_dir() {
        path.join("index.html")
    } else {
        path.clone()
    };
    let mut page = match file.is_file() {
        true => parse(&files::read_text(&file).about(file.display())?).about(file.display())?,
        false => Page::default(),
    };
    let entry = |file: std::path::PathBuf| {
        Some(Entry {
            url: http::file_address(&file)?.into(),
            ..Entry::default()
        })
    };
    let own = http::file_address(&file).unwrap_or_else(|| address.clone());
    page.base = own
        .join(page.base.as_deref().unwrap_or_default())
        .ok()
        .map(String::from);
    // A page may mark a file beside it as yanked, so its own entry stands.
    let listed: HashSet<_> = page
        .files
        .iter()
        .filter_map(|entry| Some(Link::new(address.join(&entry.url).ok()?).file_name()))
        .collect();
    let beside = files::children(&path)
        .into_iter()
        .filter(|file| !listed.contains(&*files::name_of(file)));
    page.files.extend(beside.filter_map(entry));
    Ok(path.exists().then_some(page))
}

fn fetch(fetcher: &Fetcher, request: &Request) -> Result<Option<Page>> {
    const SHELF: &str = "listings";
    let Request {
        address, max_age, ..
    } = *request;
    let key = http::cache_key(address);
    if let Some(page) = fetcher
        .client
        .offline
        .then(|| fetcher.cache.get(SHELF, key.as_bytes()))
        .flatten()
    {
        return Ok(page);
    }
    let now = std::time::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_secs());
    // An index of one's own, which is mostly plain HTTP, changes from one minute to the next.
    if max_age > 0
        && address.scheme() == "https"
        && let Some(Some::<Page>(page)) = fetcher.cache.get(SHELF, key.as_bytes())
        && now.abs_diff(page.at) < max_age
    {
        return Ok(Some(page));
    }
    let mut attempt = 0;
    let page = loop {
        let response = fetcher.client.get(address, &[("Accept", ACCEPT)])?;
        match response.status().as_u16() {
            200 => {}
            404 | 410 => break None,
            403 if request.refuses_what_it_lacks => break None,
            _ => return Err(http::refusal(address, &response)),
        }
        let redirected = response.get_uri().to_string();
        attempt += 1;
        match files::read_limited(Body::of(response)) {
            Err(error) if attempt < fetcher.client.attempts && !is_trickle(&error) => {
                http::pause(attempt)
            }
            bytes => {
                let text = crate::decode::text(&bytes.about(shown(address))?);
                let mut page = parse(&text).about(shown(address))?;
                if is_something_else(&page, &text, request.project) {
                    let message = format!(
                        "{}: the server answered with a sign-in page or some other page, not with a list of files",
                        shown(address)
                    );
                    return Err(Error::of_kind(ErrorKind::Network, message)
                        .with_hint(http::WHERE_CREDENTIALS_GO));
                }
                let base = Url::parse(&redirected)
                    .and_then(|url| url.join(page.base.as_deref().unwrap_or_default()));
                page.base = base
                    .ok()
                    .map(|base| masked(&http::cache_key(&base), address));
                drop_other_systems(&mut page.files);
                for entry in &mut page.files {
                    entry.url = masked(&entry.url, address);
                }
                break Some(Page { at: now, ..page });
            }
        }
    };
    // A link may bring a password or a signature of its own.
    let has_secret = |entry: &Entry| {
        entry.url.contains('?') || entry.url.contains("://") && entry.url.contains('@')
    };
    if !page.iter().flat_map(|page| &page.files).any(has_secret) {
        fetcher.cache.put(SHELF, key.as_bytes(), &page);
    }
    Ok(page)
}

/// Most of a long listing is wheels for systems without CUDA, and reading them would take most of a solver's time. A
/// short one stays whole, so that an error can say which systems there are wheels for.
fn drop_other_systems(entries: &mut Vec<Entry>) {
    const LONG: usize = 300;
    const OTHERS: [&str; 10] = [
        "macosx_",
        "musllinux_",
        "win32",
        "win_arm64",
        "_i686",
        "_ppc64",
        "_s390x",
        "_armv7l",
        "android_",
        "ios_",
    ];
    if entries.len() < LONG {
        return;
    }
    entries.retain(|entry| {
        let path = entry.url.split(['#', '?']).next().unwrap_or_default();
        let tags = path
            .strip_suffix(".whl")
            .and_then(|stem| stem.rsplit('-').next());
        tags.is_none_or(|tags| {
            !tags
                .split('.')
                .all(|tag| OTHERS.iter().any(|other| tag.contains(other)))
        })
    });
}

/// Whether a page without files is no listing at all. An empty listing is blank, or has the project's name as
/// its heading.
fn is_something_else(page: &Page, text: &str, project: Option<&str>) -> bool {
    const SUFFIXES: [&str; 6] = [".whl", ".gz", ".zip", ".bz2", ".egg", ".exe"];
    const SIGNS: [&str; 8] = [
        "<form",
        "password",
        "sign in",
        "sign-in",
        "signin",
        "log in",
        "login",
        "http-equiv=\"refresh",
    ];
    let is_file = |entry: &Entry| {
        let path = entry.url.split(['#', '?']).next().unwrap_or_default();
        SUFFIXES.iter().any(|suffix| path.ends_with(suffix))
    };
    if text.trim_start().starts_with('{') || page.files.iter().any(is_file) {
        return false;
    }
    let text = text.to_lowercase().replace(['_', '.'], "-");
    let rest = project.map_or(text.clone(), |name| text.replace(name, ""));
    if SIGNS.iter().any(|sign| rest.contains(sign)) {
        return true;
    }
    let words: String = text
        .split('<')
        .map(|piece| piece.rsplit('>').next().unwrap_or_default())
        .collect();
    project.is_some_and(|name| !words.trim().is_empty() && !words.contains(name))
}

fn parse(text: &str) -> Result<Page> {
    if text.trim_start().starts_with('{') {
        return serde_json::from_str(text).about("not a package listing");
    }
    // The parser ends an unquoted value at its first slash.
    let unquoted =
        regex::Regex::new(r#"(?i-u:([ \n]href=))([^"' \t\n>]+)"#).expect("the pattern is constant");
    let text = unquoted.replace_all(text, "$1\"$2\"");
    let document = tl::parse(&text, tl::ParserOptions::default()).about("not a package listing")?;
    let mut page = Page::default();
    for tag in document.nodes().iter().filter_map(tl::Node::as_tag) {
        let attribute = |wanted: &str| {
            let (_, value) = tag
                .attributes()
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(html_escape::decode_html_entities(&value.unwrap_or_default()).into_owned())
        };
        match (
            tag.name().as_utf8_str().to_ascii_lowercase().as_str(),
            attribute("href"),
        ) {
            ("base", base) => page.base = base,
            ("a", Some(url)) => page.files.push(Entry {
                url,
                requires_python: attribute("data-requires-python"),
                core_metadata: attribute("data-core-metadata")
                    .or(attribute("data-dist-info-metadata"))
                    .is_some()
                    .into(),
                upload_time: attribute("data-upload-time"),
                yanked: attribute("data-yanked").is_some().into(),
                ..Entry::default()
            }),
            _ => {}
        }
    }
    Ok(page)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_page_is_told_from_an_empty_listing() {
        for (text, is_other) in [
            ("", false),
            ("<html><body></body></html>", false),
            ("<h1>Links for My_Login</h1>", false),
            (
                "<form></form><a href='my_login-1.tar.gz#md5=0'>file</a>",
                false,
            ),
            (
                "<form action='/sso?next=/simple/my-login/'><input></form>",
                true,
            ),
            ("<p>Please sign in to see my-login</p>", true),
            ("<h1>Anmeldung</h1><a href='/hilfe'>Hilfe</a>", true),
        ] {
            assert_eq!(
                is_something_else(&parse(text).unwrap(), text, Some("my-login")),
                is_other,
                "{text}"
            );
        }
    }
}
