//! Files that list requirements: requirements.txt, uv.lock and pylock.toml.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::index::tags::{Want, glibc_floor};
use super::metadata::WheelName;
use super::requirements::{self, Requirement, bears_on_gpus, bounds};
use crate::catalog::lookup::{newest_known, pinned_variant, variant_at};
use crate::error::{Context, Error, Result};
use crate::model::known;
use crate::{Options, files};

const MAX_INCLUDE_DEPTH: usize = 16;

pub(crate) struct Manifest {
    /// The caller's options, with the indexes that the file names.
    pub options: Options,
    /// Packages that are known, or seen, to have to do with GPUs.
    relevant: Vec<Requirement>,
    /// The names of the others, which only `--measure` reads.
    pub unread: Vec<String>,
    /// Constraints, and NVIDIA's libraries, which count only through a package that needs them.
    pub pins: Vec<Requirement>,
}

pub(crate) fn is_manifest_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("requirements")
        || [".txt", ".in", ".lock", ".toml"].iter().any(|suffix| name.ends_with(suffix))
}

#[derive(Deserialize)]
struct Lock {
    #[serde(alias = "packages")]
    package: Vec<Locked>,
}

/// A package of uv.lock or pylock.toml.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Locked {
    name: String,
    version: Option<String>,
    marker: Option<String>,
    resolution_markers: Vec<String>,
    index: Option<String>,
    source: BTreeMap<String, toml::Value>,
    archive: Option<LockedFile>,
    dependencies: Vec<BTreeMap<String, toml::Value>>,
    wheels: Vec<LockedFile>,
}

#[derive(Deserialize)]
struct LockedFile {
    url: Option<String>,
}

impl Manifest {
    pub fn read(path: &Path, options: &Options, want: &Want) -> Result<Self> {
        let mut manifest =
            Self { options: options.clone(), relevant: Vec::new(), unread: Vec::new(), pins: Vec::new() };
        let text = files::read_text(path).about(path.display())?;
        let name = files::name_of(path).to_ascii_lowercase();
        if name.ends_with(".lock") || name.ends_with(".toml") {
            let lock: Lock = toml::from_str(&text)
                .map_err(|error| error.message().to_owned())
                .about(format_args!("{}: not a uv.lock or pylock.toml", path.display()))?;
            lock.package
                .iter()
                .try_for_each(|package| manifest.add_locked(package, want))
                .about(path.display())?;
        } else {
            manifest.add_lines(path, &text, want, false, 0)?;
        }
        Ok(manifest)
    }

    /// A lock file may hold several variants of torch, for extras that exclude each other.
    pub fn installations(&self) -> Vec<Vec<Requirement>> {
        let mut installations: Vec<Vec<Requirement>> = Vec::new();
        for requirement in &self.relevant {
            let variant = pinned_variant(&bounds(requirement));
            let has_room = |installation: &&mut Vec<Requirement>| {
                installation.iter().all(|other| other.name != requirement.name)
            };
            let same_variant = |installation: &Vec<Requirement>| {
                installation.iter().any(|other| pinned_variant(&bounds(other)) == variant)
            };
            match installations
                .iter_mut()
                .filter(has_room)
                .min_by_key(|installation| !same_variant(installation))
            {
                Some(installation) => installation.push(requirement.clone()),
                None => installations.push(vec![requirement.clone()]),
            }
        }
        installations
    }

    fn add(&mut self, requirement: Requirement, seems_relevant: bool) {
        let name = requirement.name.as_ref();
        let is_library = known::vendor_of_wheel(name).is_some() || name == requirements::TOOLKIT_METAPACKAGE;
        let only_compiles = known::package(name).is_some_and(|known| known.compiles.is_some());
        match () {
            () if is_library || only_compiles => self.pins.push(requirement),
            () if seems_relevant
                || self.options.measure
                || bears_on_gpus(name)
                || newest_known(name).is_some() =>
            {
                self.relevant.push(requirement)
            }
            () => self.unread.push(name.to_owned()),
        }
    }

    fn add_locked(&mut self, package: &Locked, want: &Want) -> Result<()> {
        let holds = |marker: &String| {
            requirements::parse(&format!("x; {marker}"))
                .map_or(true, |parsed| parsed.evaluate_markers(&want.markers(), &[]))
        };
        let applies = package.marker.iter().all(holds)
            && (package.resolution_markers.is_empty() || package.resolution_markers.iter().any(holds));
        let urls = || package.wheels.iter().filter_map(|wheel| wheel.url.as_ref());
        let names: Vec<_> =
            urls().filter_map(|url| WheelName::parse(&known::file_name(url).replace("%2B", "+"))).collect();
        let is_ours = |wheel: &&WheelName| {
            wheel.platform.split('.').any(|tag| glibc_floor(tag, want.platform).is_some())
        };
        let ours: Vec<_> = names.iter().filter(is_ours).collect();
        // Pure Python holds no kernels, and neither does what is not installed here.
        if !applies
            || !names.is_empty()
                && ours.iter().all(|wheel| wheel.platform == "any")
                && !bears_on_gpus(&package.name)
            || !names.is_empty() && ours.is_empty()
        {
            return Ok(());
        }
        let text = |key: &str| package.source.get(key).and_then(toml::Value::as_str);
        let address = text("url")
            .or(package.archive.as_ref().and_then(|archive| archive.url.as_deref()))
            .filter(|url| url.ends_with(".whl"));
        let requirement = match (address, &package.version) {
            (Some(address), _) => format!("{} @ {address}", package.name),
            (_, Some(version))
                if !package.wheels.is_empty()
                    || text("registry").is_some()
                    || package.index.is_some()
                    || package.source.is_empty() =>
            {
                let index = text("registry")
                    .or(package.index.as_deref())
                    .and_then(|index| variant_at(&index.parse().ok()?));
                let local = index.filter(|_| {
                    !version.contains('+') && crate::catalog::TORCH_FAMILY.contains(&package.name.as_str())
                });
                format!(
                    "{}=={version}{}",
                    package.name,
                    local.map(|variant| format!("+{variant}")).unwrap_or_default()
                )
            }
            _ => return Ok(()),
        };
        let mut needs = package.dependencies.iter().filter_map(|need| need.get("name")?.as_str());
        self.add(
            requirements::parse(&requirement)?,
            !ours.is_empty() && needs.any(bears_on_gpus) && !package.name.starts_with("nvidia-"),
        );
        Ok(())
    }

    fn add_lines(
        &mut self,
        path: &Path,
        text: &str,
        want: &Want,
        constrains: bool,
        depth: usize,
    ) -> Result<()> {
        if depth > MAX_INCLUDE_DEPTH {
            return Err(Error::new(format!(
                "{}: it includes itself, or more than {MAX_INCLUDE_DEPTH} levels of files",
                path.display()
            )));
        }
        // Pasted text brings typographic spaces and quotes along.
        let text = text
            .replace(['\u{a0}', '\t'], " ")
            .replace(['“', '”'], "\"")
            .replace(['‘', '’'], "'")
            .replace('\u{200b}', "");
        let mut lines = (1..).zip(text.lines());
        while let Some((number, first)) = lines.next() {
            let mut line = first.trim().to_owned();
            while line.ends_with('\\') && !line.starts_with('#') {
                line.pop();
                line.extend(lines.next().map(|(_, next)| format!(" {}", next.trim())));
            }
            let line = format!(" {line}");
            let line = line.split(" #").next().unwrap_or_default().trim();
            self.add_line(path, line, want, constrains, depth)
                .about(format_args!("{}, line {number}", path.display()))?;
        }
        Ok(())
    }

    fn add_line(
        &mut self,
        path: &Path,
        line: &str,
        want: &Want,
        constrains: bool,
        depth: usize,
    ) -> Result<()> {
        let beside = |name: &str| {
            if name.contains("://") {
                name.to_owned()
            } else {
                path.with_file_name(name).display().to_string()
            }
        };
        let (option, value) =
            line.split_once([' ', '=']).map_or((line, ""), |(option, value)| (option, value.trim()));
        match option {
            "-i" | "--index-url" => self.options.index_url = Some(value.into()),
            "--extra-index-url" => self.options.extra_index_urls.push(value.into()),
            "-f" | "--find-links" => self.options.find_links.push(beside(value)),
            "--no-index" => self.options.no_index = true,
            "-r" | "--requirement" | "-c" | "--constraint" => {
                let included = beside(value);
                let text = files::read_text(included.as_ref()).about(&included)?;
                self.add_lines(
                    included.as_ref(),
                    &text,
                    want,
                    constrains || option.trim_start_matches('-').starts_with('c'),
                    depth + 1,
                )?;
            }
            "-e" | "--editable" => self.unread.push("an editable project".into()),
            _ if line.is_empty() || line.starts_with('-') => {}
            _ => {
                let line = line.split(" --").next().unwrap_or(line).trim();
                let wheel = WheelName::parse(
                    &known::file_name(line.split('#').next().unwrap_or(line)).replace("%2B", "+"),
                )
                .filter(|_| !line.contains(" @"));
                let requirement = match wheel {
                    Some(wheel) => requirements::parse(&format!(
                        "{} @ {}",
                        wheel.name,
                        super::http::parse_location(&beside(line))?
                    ))?,
                    None if line.starts_with(['.', '/']) || option.contains("://") => {
                        self.unread.push("a project without a wheel".into());
                        return Ok(());
                    }
                    None => requirements::parse(line)?,
                };
                let address = if let Some(pep508_rs::VersionOrUrl::Url(url)) = &requirement.version_or_url {
                    Some(url.path())
                } else {
                    None
                };
                match address.map(|path| path.ends_with(".whl")) {
                    _ if !requirement.evaluate_markers(&want.markers(), &[]) => {}
                    _ if constrains => self.pins.push(requirement),
                    Some(false) => self.unread.push(requirement.name.to_string()),
                    is_wheel => self.add(requirement, is_wheel.is_some()),
                }
            }
        }
        Ok(())
    }
}
