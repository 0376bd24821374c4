//! Requirements, and the GPU libraries that would be installed with them.

use std::collections::VecDeque;

use pep440_rs::VersionSpecifiers;
use pep508_rs::VersionOrUrl;

use super::http::shown;
use super::index::Index;
use super::index::tags::Want;
use super::remote::Link;
use crate::check::report::TargetKind;
use crate::check::scene::Scene;
use crate::error::{Error, Result};
use crate::model::inventory::{Package, Unreadable};
use crate::model::known::{self, Role};

pub(crate) type Requirement = pep508_rs::Requirement<url::Url>;

/// It holds nothing, and its extras pin NVIDIA's libraries.
pub(crate) const TOOLKIT_METAPACKAGE: &str = "cuda-toolkit";

pub(crate) fn parse(text: &str) -> Result<Requirement> {
    // The parser's own message quotes the text, which may be an address with a password.
    let shown = text.rsplit('@').next().unwrap_or(text);
    text.trim().parse().map_err(|error: pep508_rs::Pep508Error<url::Url>| {
        let cause = if text.contains('@') { "a bad address".to_owned() } else { error.message.to_string() };
        Error::new(format!(
            "\"{shown}\" is neither a file here nor a requirement such as torch==2.5.1: {cause}"
        ))
    })
}

pub(crate) fn bounds(requirement: &Requirement) -> VersionSpecifiers {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(bounds)) => bounds.clone(),
        _ => VersionSpecifiers::empty(),
    }
}

fn title(requirement: &Requirement) -> String {
    match &requirement.version_or_url {
        Some(VersionOrUrl::Url(url)) => format!("{} @ {}", requirement.name, shown(url)),
        _ => format!("{}{}", requirement.name, bounds(requirement)),
    }
}

/// Whether a dependency can change the verdict or earn a note.
pub(crate) fn bears_on_gpus(name: &str) -> bool {
    name == TOOLKIT_METAPACKAGE || known::vendor_of_wheel(name).is_some() || known::package(name).is_some()
}

/// Whether the verdict can do without a dependency.
fn is_dispensable(name: &str) -> bool {
    known::vendor_of_wheel(name).is_some_and(|vendor| vendor.role != Role::Core) || only_compiles(name)
}

fn only_compiles(name: &str) -> bool {
    known::package(name).is_some_and(|known| known.compiles.is_some())
}

pub(crate) struct Installer<'a> {
    pub index: &'a Index<'a>,
    pub want: Want,
}

impl Installer<'_> {
    /// The file that a requirement stands for, and a note if it is not quite the one that was asked for.
    pub fn locate(&self, requirement: &Requirement) -> Result<(Link, Option<String>)> {
        if let Some(VersionOrUrl::Url(url)) = &requirement.version_or_url {
            return Ok((Link::new(url.clone()), None));
        }
        let (wheel, note) = self.index.choose(requirement.name.as_ref(), &bounds(requirement), &self.want)?;
        Ok((wheel.link, note))
    }

    fn read(&self, requirement: &Requirement, scene: &mut Scene) -> Result<Package> {
        let (link, note) = self.locate(requirement)?;
        let is_named = scene.packages.len() < scene.named;
        scene.notes.extend(note.filter(|_| is_named));
        let name = requirement.name.to_string();
        if only_compiles(&name) && !is_named {
            let version =
                super::metadata::WheelName::parse(&link.file_name()).map(|wheel| wheel.version.to_string());
            return Ok(Package { name, version, published: true, ..Package::default() });
        }
        Ok(Package { published: true, ..self.index.fetcher.inventory(&link)? })
    }

    /// The requirements as one installation. The first bound on a package stands: this is no resolver.
    pub fn scene(&self, requirements: &[Requirement]) -> Result<Scene> {
        let titles: Vec<_> = requirements.iter().map(title).collect();
        let mut scene = Scene::new(titles.join(" "), TargetKind::Requirements, Vec::new());
        scene.named = requirements.len();
        let markers = self.want.markers();
        let mut seen: Vec<_> = requirements.iter().map(|requirement| requirement.name.clone()).collect();
        // Each waits with the place of the package that it is needed for.
        let mut queue: VecDeque<(Requirement, Option<usize>)> =
            requirements.iter().map(|requirement| (requirement.clone(), None)).collect();
        while let Some((requirement, user)) = queue.pop_front() {
            let package = match (self.read(&requirement, &mut scene), user) {
                (Ok(package), _) => package,
                (Err(error), None) => return Err(error),
                (Err(error), Some(_)) if is_dispensable(requirement.name.as_ref()) => {
                    scene.notes.push(format!("{} was left out: {error}.", title(&requirement)));
                    continue;
                }
                (Err(error), Some(user)) => {
                    let path = format!("its dependency {}", title(&requirement));
                    scene.packages[user].unreadable.push(Unreadable { path, cause: error.to_string() });
                    continue;
                }
            };
            let user =
                user.filter(|_| known::package(&package.name).is_none()).unwrap_or(scene.packages.len());
            let needs = package
                .requires
                .iter()
                .filter(|_| !self.index.fetcher.options.no_deps)
                .filter_map(|text| parse(text).ok());
            for need in needs.filter(|need| {
                bears_on_gpus(need.name.as_ref()) && need.evaluate_markers(&markers, &requirement.extras)
            }) {
                if !seen.contains(&need.name) {
                    seen.push(need.name.clone());
                    queue.push_back((need, Some(user)));
                }
            }
            scene.packages.push(package);
        }
        Ok(scene)
    }
}
