//! A project's needs as the planner takes them: each with the release that its authors had, and with its index.

use jiff::Timestamp;
use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::VersionOrUrl;

use super::parts::Parts;
use crate::Options;
use crate::catalog::family::Family;
use crate::catalog::lookup::on_publishers_index;
use crate::error::Result;
use crate::model::address::shown_index;
use crate::model::known;
use crate::model::requirement::{self, Requirement, bounds, is_pinned};
use crate::model::wheel_name::WheelName;
use crate::project::needs::tables::{self, FACTS};
use crate::project::needs::{Need, Needs};
use crate::sources::http::parse_location;
use crate::sources::index::Index;
use crate::sources::planning::answers;
use crate::sources::releases::IndexReleases;
use crate::sources::remote::Link;
use crate::words::list;

#[derive(Clone)]
pub(super) struct Root {
    pub need: Need,
    /// The release that its authors had: the pinned one, or the newest within its bounds at their date.
    pub authors: Option<Version>,
    pub is_pinned: bool,
    /// Whether its bounds are given up, since nothing within them serves.
    pub is_loose: bool,
    /// Whether it is pip or the like, which the project has not asked for.
    pub is_a_tool: bool,
}

/// The usual index, with each address that the project names bound to the packages beside it.
pub(super) fn index_for<'a>(
    parts: &mut Parts,
    options: &'a Options,
    notes: &mut Vec<String>,
) -> Result<Index<'a>> {
    let mut index = Index::new(options)?;
    index.drop_unreachable();
    let mut addresses: Vec<_> = parts
        .needs
        .iter()
        .filter_map(|need| need.address.clone())
        .collect();
    addresses.sort_by_key(|address| address.text.clone());
    addresses.dedup();
    // The planner chooses among a publisher's own builds by itself.
    addresses.retain(|own| on_publishers_index(&own.text).is_none());
    for address in addresses {
        let url = parse_location(&address.text)?;
        let mut beside = parts.needs.clone();
        beside.retain(|need| need.address.as_ref() == Some(&address));
        let trouble = if is_for_one_host(&url) {
            Some("has wheels for one release of the framework")
        } else if url.scheme() != "file" && !answers(&index, url.as_str()) {
            Some("does not answer")
        } else {
            None
        };
        index
            .settings
            .flat
            .extend(address.is_one_page.then(|| url.clone()));
        let mut served = Vec::new();
        for need in &beside {
            let name = need.name();
            let has_it = trouble.is_none()
                && !index
                    .published_in(std::slice::from_ref(&url), name)?
                    .is_empty();
            // The usual index's package of that name may be a stranger's.
            let is_meant_there = trouble.is_some() || address.is_the_only_one;
            if has_it {
                index.settings.bound.insert(name.to_owned(), url.clone());
                served.push(name);
            } else if is_meant_there && !tables::is_well_known(name) {
                let cause = format!("{} {}", shown_index(&url), trouble.unwrap_or("lacks it"));
                parts.give_up(
                    need,
                    &format!(
                        "{cause}, and another index's package of that name may be a stranger's"
                    ),
                );
            }
        }
        let named = format!("{} names {}", beside[0].place, shown_index(&url));
        notes.push(match trouble {
            Some(trouble) => format!("{named}, which {trouble}. It is not used."),
            None if served.is_empty() => format!("{named}, which has none of the packages there."),
            None => format!(
                "{named}. It serves {}, and nothing else.",
                list(served, "and")
            ),
        });
    }
    Ok(index)
}

/// Whether it names a host's release, as in /whl/NAME-1.9.0+cu111.html. That may not be the one that is planned.
fn is_for_one_host(url: &url::Url) -> bool {
    let has_a_release = |rest: &str| {
        rest.trim_start_matches(['-', '_'])
            .starts_with(|c: char| c.is_ascii_digit())
    };
    let mut tags = known::hosts().flat_map(|(_, host)| &host.local_tags);
    tags.any(|tag| url.path().split(tag.as_str()).skip(1).any(has_a_release))
}

/// The needs with the tools, the framework first, and each as its index names it.
pub(super) fn all(project: &Needs, needs: &[Need]) -> Result<Vec<Root>> {
    let framework = project.framework().map(|(framework, _)| framework);
    let mut roots = Vec::new();
    for need in needs {
        let mut need = need.clone();
        // A list of all that was installed has the host's own libraries, which follow the host.
        let is_a_library = need.name().starts_with("nvidia-")
            && (need.name().contains("-cu") || known::vendor_of_wheel(need.name()).is_some());
        if is_a_library && framework.is_some_and(|own| known::host(&own.name).is_some()) {
            continue;
        }
        if let Some(VersionOrUrl::Url(url)) = &need.requirement.version_or_url
            && Family::of(need.name()).is_some()
            && let Some(wheel) = WheelName::parse(&Link::new(url.clone()).file_name())
        {
            need.requirement = requirement::parse(&format!("{}=={}", wheel.name, wheel.version))?;
        }
        roots.push(Root::new(need, false));
    }
    for text in &FACTS.packages.tools {
        let mut need = Need::of(requirement::parse(text)?, "", 0);
        need.is_optional = true;
        // The project's own bounds on these would only get in the way of building.
        roots.retain(|root| root.is_a_tool || root.need.name() != need.name());
        roots.push(Root::new(need, true));
    }
    for root in &mut roots {
        root.is_pinned |= project.locked.contains_key(root.need.name()) && !root.is_a_tool;
    }
    roots.sort_by_key(|root| {
        let name = root.need.name();
        let leads = framework.is_some_and(|own| own.is(name));
        (
            !leads,
            Family::of(name).is_none(),
            root.need.is_optional,
            !root.is_pinned,
        )
    });
    Ok(roots)
}

impl Root {
    fn new(need: Need, is_a_tool: bool) -> Self {
        Self {
            is_pinned: is_pinned(&bounds(&need.requirement)),
            need,
            authors: None,
            is_loose: false,
            is_a_tool,
        }
    }

    pub fn name(&self) -> &str {
        self.need.name()
    }

    /// Finds the release that its authors had. Returns false if the index does not have the package at all.
    pub fn look_up(
        &mut self,
        project: &Needs,
        releases: &IndexReleases,
        date: Timestamp,
    ) -> Result<bool> {
        if releases.has(self.name()) {
            return Ok(true);
        }
        let stated = bounds(&self.need.requirement);
        let pinned = stated
            .iter()
            .find(|_| requirement::is_exact(&stated))
            .map(|bound| bound.version().clone());
        let locked = project
            .locked
            .get(self.name())
            .filter(|_| !self.is_a_tool)
            .cloned();
        let dated = releases.release_at(self.name(), &stated, date)?;
        // A series that this index lacks is still the one to stay near.
        let series = stated
            .first()
            .filter(|_| self.is_pinned)
            .map(|bound| bound.version().clone());
        self.authors = pinned.or(locked).or(dated).or(series);
        if let Some(framework) = tables::framework(self.name())
            && let Some(twin) = &framework.gpu_twin
            && self.authors.is_some()
            && self.authors < framework.breaks_at
            && project
                .framework()
                .is_some_and(|(main, _)| main.name == framework.name)
        {
            self.need.requirement.name = requirement::parse(twin)?.name;
        }
        Ok(releases
            .release_at(self.name(), &VersionSpecifiers::empty(), date)?
            .is_some())
    }

    /// What the planner has to meet. A pin is a floor, as the planner stays near it by itself. A member of a family
    /// may have to go either way.
    pub fn requirement(&self) -> Result<Requirement> {
        let mut wanted = self.need.requirement.clone();
        let mut limits = Vec::new();
        match (&wanted.version_or_url, &self.authors) {
            (Some(VersionOrUrl::Url(_)), _) => return Ok(wanted),
            _ if self.is_loose => {}
            (_, Some(authors)) if self.is_pinned => {
                let follows_the_gpu =
                    Family::of(self.name()).is_some() || tables::framework(self.name()).is_some();
                limits.extend(
                    (!follows_the_gpu).then(|| format!(">={}", authors.clone().without_local())),
                );
            }
            _ => limits.extend(bounds(&wanted).iter().map(ToString::to_string)),
        }
        let breaks_at = tables::framework(self.name()).and_then(|own| own.breaks_at.as_ref());
        if let Some((limit, authors)) = breaks_at.zip(self.authors.as_ref()) {
            let series = Version::new(authors.release().iter().take(2));
            limits.push(if authors < limit {
                format!(">={series},<{limit}")
            } else {
                format!(">={limit}")
            });
        }
        wanted.version_or_url =
            requirement::parse(&format!("{}{}", self.name(), limits.join(",")))?.version_or_url;
        Ok(wanted)
    }
}
