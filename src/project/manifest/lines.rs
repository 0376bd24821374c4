//! Requirements files, as pip reads them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use pep440_rs::VersionSpecifier;
use pep508_rs::VersionOrUrl;
use regex::{Captures, Regex};

use super::Manifest;
use crate::error::{Context, Error, Result};
use crate::files;
use crate::model::requirement::{self, Requirement, bounds};
use crate::model::wheel_name::WheelName;
use crate::model::wheel_tags::Want;
use crate::sources::http::{parse_location, shown};
use crate::sources::remote::Link;

const MAX_INCLUDE_DEPTH: usize = 16;

/// The long options that pip takes in such a file.
const WITH_BEARING: [&str; 9] = [
    "--index-url",
    "--pypi-url",
    "--extra-index-url",
    "--find-links",
    "--no-index",
    "--pre",
    "--requirement",
    "--constraint",
    "--editable",
];
const WITHOUT_BEARING: [&str; 12] = [
    "--trusted-host",
    "--no-binary",
    "--only-binary",
    "--prefer-binary",
    "--require-hashes",
    "--no-require-hashes",
    "--use-feature",
    "--all-releases",
    "--only-final",
    "--hash",
    "--global-option",
    "--config-settings",
];

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([A-Z0-9_]+)\}").expect("the pattern is constant"));

struct Reader<'a> {
    manifest: &'a mut Manifest,
    want: &'a Want,
    /// The files that are being read, outermost first.
    open: Vec<PathBuf>,
    /// Reading a file a second time would add nothing.
    done: HashSet<(PathBuf, bool)>,
}

/// Each logical line with the number of its first, without comments and with variables filled in.
pub(crate) fn logical_lines(text: &str) -> Vec<(usize, String)> {
    // Pasted text brings typographic spaces and quotes along, and joined files a second encoding's marks.
    let text = text
        .replace(['\u{a0}', '\t'], " ")
        .replace(['“', '”'], "\"")
        .replace(['‘', '’'], "'")
        .replace(['\u{200b}', '\u{feff}', '\0'], "");
    let mut lines = (1..).zip(text.lines());
    let mut logical = Vec::new();
    while let Some((number, first)) = lines.next() {
        let mut line = format!(" {}", first.trim());
        while line.ends_with('\\') && !line.starts_with(" #") {
            line.pop();
            line.extend(lines.next().map(|(_, next)| format!(" {}", next.trim())));
        }
        let line = line.split(" #").next().unwrap_or_default().trim();
        let filled = VARIABLE.replace_all(line, |found: &Captures| {
            files::variable(&found[1]).unwrap_or(found[0].into())
        });
        logical.extend((!line.is_empty()).then(|| (number, filled.into_owned())));
    }
    logical
}

/// The requirement on a line, or `None` for a project that would have to be built.
fn requirement(line: &str) -> Result<Option<Requirement>> {
    let (place, marker) = line
        .split_once(';')
        .map_or((line, String::new()), |(place, marker)| {
            (place.trim(), format!(" ;{marker}"))
        });
    let (place, extras) = place.split_at(
        place
            .rfind('[')
            .filter(|_| place.ends_with(']'))
            .unwrap_or(place.len()),
    );
    let is_named = place
        .split_once('@')
        .is_some_and(|(name, _)| !name.contains([':', '/']));
    let is_place = place.starts_with('.') || place.contains(['/', '\\']) || place.ends_with(".whl");
    if is_named || !is_place {
        return requirement::parse(line).map(Some);
    }
    // pip takes a path from the current folder, not from the file's.
    let link = parse_location(place).ok().map(Link::new);
    let wheel = link.and_then(|link| Some((WheelName::parse(&link.file_name())?.name, link.url)));
    wheel
        .map(|(name, url)| requirement::parse(&format!("{name}{extras} @ {url}{marker}")))
        .transpose()
}

impl Manifest {
    pub(super) fn add_requirements(&mut self, path: &Path, text: &str, want: &Want) -> Result<()> {
        Reader {
            manifest: self,
            want,
            open: Vec::new(),
            done: HashSet::new(),
        }
        .file(path, text, false)?;
        self.meet_every_bound();
        Ok(())
    }

    pub(super) fn add_constraints(&mut self, path: &Path, text: &str, want: &Want) -> Result<()> {
        Reader {
            manifest: self,
            want,
            open: Vec::new(),
            done: HashSet::new(),
        }
        .file(path, text, true)
    }

    /// A package is installed once, within the bounds of all its lines and constraints.
    fn meet_every_bound(&mut self) {
        let mut all: HashMap<_, Vec<VersionSpecifier>> = HashMap::new();
        let mut addresses = HashMap::new();
        for requirement in self.relevant.iter().chain(&self.pins) {
            all.entry(requirement.name.clone())
                .or_default()
                .extend(bounds(requirement).iter().cloned());
            if let Some(address @ VersionOrUrl::Url(_)) = &requirement.version_or_url {
                addresses.insert(requirement.name.clone(), address.clone());
            }
        }
        self.relevant.retain_mut(|requirement| {
            let Some(mut bounds) = all.remove(&requirement.name) else {
                return false;
            };
            bounds.dedup();
            let within = (!bounds.is_empty())
                .then(|| VersionOrUrl::VersionSpecifier(bounds.into_iter().collect()));
            requirement.version_or_url = addresses.remove(&requirement.name).or(within);
            true
        });
    }
}

impl Reader<'_> {
    fn file(&mut self, path: &Path, text: &str, constrains: bool) -> Result<()> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if self.open.contains(&real) || self.open.len() > MAX_INCLUDE_DEPTH {
            return Err(Error::new(format!(
                "{}: it includes itself, or more than {MAX_INCLUDE_DEPTH} levels of files",
                path.display()
            )));
        }
        if !self.done.insert((real.clone(), constrains)) {
            return Ok(());
        }
        self.open.push(real);
        for (number, line) in logical_lines(text) {
            let added = if line.starts_with('-') {
                self.options(path, &line, constrains)
            } else {
                self.package(&line, constrains)
            };
            added.about(format_args!("{}, line {number}", path.display()))?;
        }
        self.open.pop();
        Ok(())
    }

    fn options(&mut self, path: &Path, line: &str, constrains: bool) -> Result<()> {
        let line = if cfg!(windows) {
            &line.replace('\\', "/")
        } else {
            line
        };
        let mut words = shlex::split(line)
            .ok_or_else(|| Error::new("a quotation mark is not closed"))?
            .into_iter();
        while let Some(word) = words.next() {
            let (option, attached) = match word.starts_with("--") {
                true => word.split_once('=').unwrap_or((&word, "")),
                false => word.split_at_checked(2).unwrap_or((&word, "")),
            };
            let mut value = || {
                let attached = Some(attached.trim_start_matches('=').to_owned())
                    .filter(|value| !value.is_empty());
                attached
                    .or_else(|| words.next())
                    .ok_or_else(|| Error::new(format!("{option} has no value")))
            };
            let options = &mut self.manifest.options;
            // pip takes the start of a long option for the whole.
            let in_full = WITH_BEARING
                .into_iter()
                .chain(WITHOUT_BEARING)
                .find(|known| option.len() > 2 && known.starts_with(option));
            match in_full.unwrap_or(option) {
                "-i" | "--index-url" | "--pypi-url" => options.index_url = Some(value()?),
                "--extra-index-url" => options.extra_index_urls.push(value()?),
                "-f" | "--find-links" => {
                    let value = value()?;
                    let beside = path.with_file_name(&value);
                    options.find_links.push(if beside.exists() {
                        beside.display().to_string()
                    } else {
                        value
                    });
                }
                "--no-index" => options.no_index = true,
                "--pre" => options.prereleases = true,
                "-r" | "--requirement" => self.include(path, &value()?, constrains)?,
                "-c" | "--constraint" => self.include(path, &value()?, true)?,
                "-e" | "--editable" => {
                    self.manifest.unread.push("an editable project".into());
                    break;
                }
                _ if in_full.is_some() || !word.starts_with('-') => {}
                _ => {
                    return Err(Error::new(format!(
                        "pip has no option {}",
                        option.split([':', '/']).next().unwrap_or_default()
                    )));
                }
            }
        }
        Ok(())
    }

    fn include(&mut self, from: &Path, name: &str, constrains: bool) -> Result<()> {
        if name.contains("://") {
            return Err(Error::new(format!(
                "{}: only files on this machine are included",
                shown(&parse_location(name)?)
            )));
        }
        let path = from.with_file_name(name);
        self.file(
            &path,
            &files::read_text(&path).about(path.display())?,
            constrains,
        )
    }

    fn package(&mut self, line: &str, constrains: bool) -> Result<()> {
        if line.starts_with(['‐', '–', '—', '−']) {
            return Err(Error::new(
                "it starts with a typographic dash, where an option has - or --",
            ));
        }
        let manifest = &mut *self.manifest;
        let Some(requirement) = requirement(line.split(" --").next().unwrap_or(line).trim())?
        else {
            manifest.unread.push("a project without a wheel".into());
            return Ok(());
        };
        let is_wheel = match &requirement.version_or_url {
            Some(VersionOrUrl::Url(url)) => Some(url.path().ends_with(".whl")),
            _ => None,
        };
        match is_wheel {
            _ if !requirement.evaluate_markers(&self.want.markers(), &[]) => {}
            _ if constrains => {
                manifest.constraints.push(requirement.clone());
                manifest.pins.push(requirement);
            }
            Some(false) => manifest.unread.push(requirement.name.to_string()),
            _ => {
                manifest.roots.push(requirement.clone());
                manifest.add(requirement, is_wheel.is_some());
            }
        }
        Ok(())
    }
}
