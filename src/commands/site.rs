//! `index`: a static site that serves a folder of wheels to pip, with one sub-index for each compute
//! capability.
//!
//! Wheels are written first, then the pages that link to them, and what is stale goes last. So at every
//! moment each link leads to a whole file with the hash that it announces.

mod front_page;
mod inputs;
mod pages;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;

use self::state::{Entry, State};
use crate::error::{Context, Error, Result};
use crate::model::facts::CAPABILITIES;
use crate::model::installation::Installer;
use crate::model::known::file_name;
use crate::model::package_facts::IndexKind;
use crate::model::wheel_name::WheelName;
use crate::report::SCHEMA;
use crate::report::command::{Command, CommandPrinter, Install};
use crate::rules::driver::Device;
use crate::rules::package::{CodeKind, Subject};
use crate::sources::http;
use crate::{Code, ComputeCapability, Finding, Options, Severity, Verdict};

const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// Where a site and its wheels are served. Start from [`Addresses::default`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Addresses {
    /// The site's own address, for the install commands. By default the front page uses the one it is opened
    /// at.
    pub site: Option<String>,
    /// The address of the wheels' folder, if they are hosted elsewhere. They are then not copied.
    pub wheels: Option<String>,
}

/// The answer of [`index`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Site {
    /// The version of this document's format.
    pub schema: u32,
    /// Its folder.
    #[serde(serialize_with = "crate::report::as_text::path")]
    pub folder: PathBuf,
    /// The wheels that it lists.
    pub wheels: Vec<ListedWheel>,
    /// The capabilities that have a sub-index, `sm_XY/simple/`.
    pub capabilities: Vec<ComputeCapability>,
    /// How many wheels were new or had changed.
    pub read: usize,
    /// The wheels that an earlier run listed, and this one does not.
    pub dropped: Vec<DroppedWheel>,
    /// The wheels that were skipped, each with the reason.
    pub findings: Vec<Finding>,
}

/// One wheel of a site.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct ListedWheel {
    /// Its file's name.
    pub file: String,
    /// Its SHA-256.
    pub sha256: String,
    /// The capabilities on which its GPU code runs, each under its newest driver.
    pub runs_on: Vec<ComputeCapability>,
    /// The pip command that installs it, even where another index has a newer version.
    pub pip: String,
    /// The same for uv.
    pub uv: String,
}

/// A wheel that has left a site, or an earlier content of one that is still there.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct DroppedWheel {
    /// Its file's name.
    pub file: String,
    /// The site's own copy of it, which was deleted. `None` if the site had none.
    pub deleted: Option<String>,
}

/// A wheel with all that the pages say about it.
struct Listing<'a> {
    entry: &'a Entry,
    name: WheelName,
    file: &'a str,
    /// Absolute, or from the site's root.
    address: String,
    has_metadata: bool,
    /// Empty for a wheel that has nothing to do with GPUs.
    verdicts: BTreeMap<ComputeCapability, Verdict>,
}

impl Listing<'_> {
    fn runs_on(&self) -> impl Iterator<Item = ComputeCapability> {
        self.verdicts
            .iter()
            .filter(|(_, verdict)| verdict.runs())
            .map(|(cc, _)| *cc)
    }

    /// The pip and the uv command.
    fn commands(&self, all: &[Self], site: &str) -> [String; 2] {
        let is_twin = |other: &&Self| {
            (&other.name.name, &other.name.version) == (&self.name.name, &self.name.version)
                && other.verdicts != self.verdicts
        };
        let twins: Vec<_> = all.iter().filter(is_twin).collect();
        let mut index = format!("{site}/simple/");
        // Wheels of one name and version can be told apart only by a GPU's own index.
        let is_shared = |cc: &ComputeCapability| {
            twins
                .iter()
                .any(|twin| twin.verdicts.get(cc).is_some_and(|own| own.runs()))
        };
        if !twins.is_empty()
            && let Some(cc) = self
                .runs_on()
                .min_by_key(|cc| (is_shared(cc), self.verdicts[cc]))
        {
            index = format!("{site}/sm_{}/simple/", cc.number());
        }
        let name = &self.name.name;
        let version = self.name.version.to_string();
        // `==1.0` would take 1.0+cu118 too.
        let equals = if self.name.version.is_local() {
            "=="
        } else {
            "==="
        };
        let plain = Install {
            index: Some((IndexKind::First, index.clone())),
            trusted_host: host_to_trust(site),
            ..Install::of(&format!("{name}{equals}{version}"))
        };
        let replacing = Install {
            replace: vec![name.clone()],
            ..plain.clone()
        };
        // Only a label of ours is sure to be on no other index, and to differ from an installed copy.
        let is_labelled = version.contains(".sm") || version.contains("+sm");
        let pip = if is_labelled && self.name.build.is_empty() {
            Command::Install(plain)
        } else {
            let alone = Install {
                no_deps: true,
                index: Some((IndexKind::IndexUrl, index)),
                ..replacing.clone()
            };
            Command::Then(vec![Command::Install(alone), Command::Install(plain)])
        };
        [
            pip.to_string(),
            CommandPrinter::default()
                .using(Installer::Uv)
                .print(&Command::Install(replacing)),
        ]
    }
}

/// pip refuses plain HTTP from any host but this machine.
fn host_to_trust(site: &str) -> Option<String> {
    let url = url::Url::parse(site)
        .ok()
        .filter(|url| url.scheme() == "http")?;
    url.host_str()
        .filter(|host| !["localhost", "127.0.0.1", "[::1]"].contains(host))
        .map(str::to_owned)
}

fn checked(address: Option<&String>) -> Result<Option<String>> {
    let check = |address: &String| match http::parse_location(address) {
        Ok(url)
            if address.contains("://")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none() =>
        {
            Ok(url.as_str().trim_end_matches('/').to_owned())
        }
        Ok(url) => Err(Error::new(format!(
            "{}: an address for public pages starts with https:// and has no password or query",
            http::shown(&url)
        ))),
        Err(error) => Err(error),
    };
    address.map(check).transpose()
}

/// Writes or updates the site in `output` for the wheels under `wheels`.
pub fn index(
    wheels: &Path,
    output: &Path,
    addresses: &Addresses,
    options: &Options,
) -> Result<Site> {
    let site_address = checked(addresses.site.as_ref())?;
    let base = checked(addresses.wheels.as_ref())?;
    let source = wheels.canonicalize().about(wheels.display())?;
    if !source.is_dir() {
        return Err(Error::new(format!("{}: not a folder", wheels.display())));
    }
    let (mut state, _lock) = State::open(output)?;
    let root = output.canonicalize().about(output.display())?;
    let listed_before = state.listed.clone();
    let found = inputs::find(&source, &root, &mut state)?;
    let (read, mut findings) = state.update(&found, options);

    let mut listings: Vec<Listing> = Vec::new();
    let mut copies = BTreeMap::new();
    let mut pages = BTreeMap::new();
    for (relative, path) in &found {
        let file = file_name(relative);
        let Some((entry, name)) = state.wheels.get(relative).zip(WheelName::parse(file)) else {
            continue;
        };
        if listings.iter().any(|other| other.file == file) {
            findings.push(skipped(relative, "another wheel has the same name"));
            continue;
        }
        // A folder for each content lets a wheel be replaced while it is being served.
        let in_site = path
            .strip_prefix(&root)
            .ok()
            .map(|name| name.to_string_lossy().replace('\\', "/"));
        let place = in_site
            .clone()
            .unwrap_or_else(|| format!("wheels/{}/{file}", &entry.sha256[..12]));
        let has_metadata = match &base {
            Some(_) => std::fs::read(path.with_extension("whl.metadata"))
                .is_ok_and(|beside| beside == entry.metadata.as_bytes()),
            None => {
                copies.extend(
                    in_site
                        .is_none()
                        .then(|| (place.clone(), (path, &entry.sha256))),
                );
                pages.insert(format!("{place}.metadata"), entry.metadata.clone());
                true
            }
        };
        let encoded = |path| utf8_percent_encode(path, IN_PATHS).to_string();
        let address = base.as_ref().map_or_else(
            || encoded(&place),
            |base| format!("{base}/{}", encoded(relative)),
        );
        listings.push(Listing {
            entry,
            name,
            file,
            address,
            has_metadata,
            verdicts: verdicts(&entry.package),
        });
    }
    listings.sort_by(|a, b| {
        (&a.name.name, &b.name.version, a.file).cmp(&(&b.name.name, &a.name.version, b.file))
    });
    let capabilities: Vec<_> = CAPABILITIES
        .iter()
        .map(|row| row.cc)
        .filter(|cc| {
            listings
                .iter()
                .any(|listing| listing.runs_on().any(|other| other == *cc))
        })
        .collect();
    pages.extend(pages::all(&listings, &capabilities));
    pages.insert(
        "index.html".into(),
        front_page::render(&listings, site_address.as_deref()),
    );
    // GitHub Pages would otherwise hide names that start with an underscore.
    pages.insert(".nojekyll".into(), String::new());

    let here = site_address
        .or_else(|| {
            Some(
                http::file_address(&root)?
                    .as_str()
                    .trim_end_matches('/')
                    .to_owned(),
            )
        })
        .unwrap_or_default();
    let listed = listings.iter().map(|listing| {
        let [pip, uv] = listing.commands(&listings, &here);
        ListedWheel {
            file: listing.file.into(),
            sha256: listing.entry.sha256.clone(),
            runs_on: listing.runs_on().collect(),
            pip,
            uv,
        }
    });
    let site = Site {
        schema: SCHEMA,
        folder: output.to_owned(),
        wheels: listed.collect(),
        capabilities,
        read,
        dropped: Vec::new(),
        findings,
    };
    let deleted = state.publish(output, &copies, &pages)?;
    Ok(Site {
        dropped: dropped(&listed_before, &site.wheels, deleted),
        ..site
    })
}

fn dropped(
    before: &BTreeSet<String>,
    now: &[ListedWheel],
    deleted: Vec<String>,
) -> Vec<DroppedWheel> {
    let mut dropped = Vec::new();
    for path in deleted.into_iter().filter(|path| path.ends_with(".whl")) {
        dropped.push(DroppedWheel {
            file: file_name(&path).to_owned(),
            deleted: Some(path),
        });
    }
    let named = now
        .iter()
        .map(|wheel| &wheel.file)
        .chain(dropped.iter().map(|wheel| &wheel.file));
    let named: BTreeSet<_> = named.cloned().collect();
    for file in before.difference(&named) {
        dropped.push(DroppedWheel {
            file: file.clone(),
            deleted: None,
        });
    }
    dropped
}

fn skipped(file: &str, cause: impl std::fmt::Display) -> Finding {
    Finding::new(
        Code::UnreadableFile,
        Severity::Warning,
        file,
        format!("{file} was skipped: {cause}."),
    )
}

fn verdicts(package: &crate::model::package::Package) -> BTreeMap<ComputeCapability, Verdict> {
    let subject = Subject::new(package, &[]);
    let rows = CAPABILITIES
        .iter()
        .filter(|_| subject.code_kind() != CodeKind::Ordinary);
    rows.map(|row| (row.cc, subject.assess(&Device::newest(row.cc)).verdict))
        .collect()
}
