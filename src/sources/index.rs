//! Package indexes: which wheel pip would take for a requirement.

pub(crate) mod cutoff;
mod listing;
pub(crate) mod settings;

use pep440_rs::{Operator, VersionSpecifier, VersionSpecifiers};
use url::Url;

use self::settings::Settings;
use super::cache::Cache;
use super::http::Client;
use super::remote::Fetcher;
use crate::Options;
use crate::catalog::lookup::{on_publishers_index, variant_at};
use crate::error::{Error, ErrorKind, Result};
use crate::model::address::shown_index;
pub(crate) use crate::model::index_file::Candidate;
use crate::model::variant::Variant;
use crate::model::wheel_tags::Want;
use crate::words::list;

/// As with pip, a listing serves a solver for ten minutes.
const RECENT: u64 = 600;

pub(crate) struct Index<'a> {
    pub fetcher: Fetcher<'a>,
    pub settings: Settings,
}

/// The wheel that a requirement stands for.
pub(crate) struct Chosen {
    pub wheel: Candidate,
    /// Set if no wheel installs where it is wanted, so that this one is for another Python or glibc.
    pub misfit: Option<Misfit>,
}

/// A requirement, and the system that none of its wheels installs on.
pub(crate) struct Misfit {
    pub requirement: String,
    pub system: String,
    pub file_read: String,
}

impl std::fmt::Display for Misfit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "No wheel of {} installs on {}, so {} was read.",
            self.requirement, self.system, self.file_read
        )
    }
}

impl<'a> Index<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        let settings = Settings::load(options)?;
        let client = Client::new(options.offline, settings.network.clone());
        Ok(Self {
            fetcher: Fetcher {
                options,
                client,
                cache: Cache::new(options),
            },
            settings,
        })
    }

    /// The same index, for a question that is not worth waiting for.
    pub fn impatient(&self) -> Self {
        let options = self.fetcher.options;
        let settings = self.settings.clone();
        let client = Client::new(options.offline, settings.network.clone()).impatient();
        Self {
            fetcher: Fetcher {
                options,
                client,
                cache: Cache::new(options),
            },
            settings,
        }
    }

    /// Every file of a project, from all indexes and link pages, and whether an index knows the project.
    fn files(&self, name: &str, max_age: u64) -> Result<(Vec<Candidate>, bool)> {
        let (mut files, is_listed) = self.files_in(&self.settings.places(name), name, max_age)?;
        self.leave_out_the_newer(name, &mut files)?;
        Ok((files, is_listed))
    }

    fn files_in(&self, places: &[Url], name: &str, max_age: u64) -> Result<(Vec<Candidate>, bool)> {
        let settings = &self.settings;
        let mut files = Vec::new();
        let mut is_listed = false;
        for place in places {
            let is_index = !settings.find_links.contains(place);
            if is_index && is_listed && settings.first_index_wins {
                continue;
            }
            let request = listing::Request {
                address: &settings.page(place, name),
                project: if settings.is_one_page(place) {
                    None
                } else {
                    Some(name)
                },
                max_age,
                refuses_what_it_lacks: settings.refuses_what_it_lacks(place),
            };
            let Some(mut found) = listing::read(&self.fetcher, &request)? else {
                continue;
            };
            found.retain(|file| file.name.name == name);
            is_listed |= is_index && (request.project.is_some() || !found.is_empty());
            for mut file in found {
                file.link.found_at = Some(place.clone());
                files.push(file);
            }
        }
        Ok((files, is_listed))
    }

    /// The same for a solver, which asks for many.
    pub fn recent_files(&self, name: &str) -> Result<Vec<Candidate>> {
        Ok(self.files(name, RECENT)?.0)
    }

    /// All that these places have published under a name, whatever the installer would take of it.
    pub fn published_in(&self, places: &[Url], name: &str) -> Result<Vec<Candidate>> {
        Ok(self.files_in(places, name, RECENT)?.0)
    }

    /// Applies uv's `exclude-newer` or pip's `uploaded-prior-to`.
    pub fn leave_out_the_newer(&self, name: &str, files: &mut Vec<Candidate>) -> Result<()> {
        let policy = &self.settings.policy;
        if let Some(text) = policy
            .exclude_newer_by_name
            .get(name)
            .unwrap_or(&policy.exclude_newer)
            && let Some(cutoff) = cutoff::parse(text)?
        {
            files.retain(|file| file.uploaded.is_none_or(|uploaded| uploaded < cutoff));
        }
        Ok(())
    }

    /// An index in the settings is taken for a mirror of the default one. One that a flag names may hold anything.
    pub fn mirrors_the_default(&self) -> bool {
        let options = self.fetcher.options;
        let mut named = options.index_url.iter().chain(&options.extra_index_urls);
        !options.measure
            && !self.settings.indexes.is_empty()
            && named.all(|address| {
                settings::is_default(address) || on_publishers_index(address).is_some()
            })
    }

    /// Leaves out a publisher's own index if it does not answer. Returns the variants that were on it.
    pub fn drop_unreachable(&mut self) -> Vec<Variant> {
        let impatient = self.impatient();
        let mut variants = Vec::new();
        let mut is_there = |address: &url::Url| {
            if on_publishers_index(address.as_str()).is_none()
                || impatient.fetcher.client.get(address, &[]).is_ok()
            {
                return true;
            }
            variants.extend(variant_at(address));
            false
        };
        self.settings.indexes.retain(&mut is_there);
        self.settings.find_links.retain(&mut is_there);
        let mut answers = std::collections::HashMap::new();
        self.settings.bound.retain(|_, index| {
            *answers
                .entry(index.clone())
                .or_insert_with(|| is_there(index))
        });
        variants
    }

    /// The newest source distribution within `bounds`.
    pub fn sdist(&self, name: &str, bounds: &VersionSpecifiers) -> Result<Candidate> {
        let usable = |file: &Candidate| file.name.is_sdist() && bounds.contains(&file.name.version);
        let preference = |file: &Candidate| {
            (
                !file.yanked,
                !file.name.version.any_prerelease(),
                file.name.version.clone(),
            )
        };
        self.files(name, 0)?
            .0
            .into_iter()
            .filter(usable)
            .max_by_key(preference)
            .ok_or_else(|| {
                Error::new(format!(
                    "{name}{bounds} is no file here, and the index has no source distribution of it"
                ))
                .with_hint("name its folder, or its repository as git+https://HOST/PATH@TAG")
            })
    }

    /// Every wheel of a project.
    pub fn wheels(&self, name: &str) -> Result<Vec<Candidate>> {
        let (mut wheels, listed) = self.files(name, 0)?;
        wheels.retain(|file| !file.name.is_sdist());
        if wheels.is_empty() {
            let places = list(self.settings.places(name).iter().map(shown_index), "or");
            return Err(Error::of_kind(
                ErrorKind::NotFound,
                match listed {
                    true => format!(
                        "{name} has no wheels on {places}, and source distributions hold no binaries to read"
                    ),
                    false => format!("{name} is neither a file here nor a package on {places}"),
                },
            ));
        }
        Ok(wheels)
    }

    /// The newest wheel within `bounds` that suits `want`, which is eased if it has to be.
    pub fn choose(&self, name: &str, bounds: &VersionSpecifiers, want: &Want) -> Result<Chosen> {
        let all = self.wheels(name)?;
        let pinned = crate::model::requirement::is_exact(bounds);
        let wheels: Vec<_> = all
            .iter()
            .filter(|wheel| bounds.contains(&wheel.name.version) && (pinned || !wheel.yanked))
            .collect();
        if wheels.is_empty() {
            let mut versions: Vec<_> = all.iter().map(|wheel| &wheel.name.version).collect();
            versions.sort();
            let oldest = versions[0];
            let newest = versions[versions.len() - 1];
            return Err(Error::of_kind(
                ErrorKind::NotFound,
                format!("no release of {name} matches {bounds}"),
            )
            .with_hint(format!("its wheels run from {oldest} to {newest}")));
        }
        let names_a_prerelease = |bound: &VersionSpecifier| {
            bound.any_prerelease() && *bound.operator() != Operator::NotEqual
        };
        let takes_prereleases =
            self.fetcher.options.prereleases || bounds.iter().any(names_a_prerelease);
        let best = |want: &Want| {
            let ranked = wheels.iter().filter_map(|wheel| {
                Some((
                    want.rank(&wheel.name, wheel.requires_python.as_ref())?,
                    *wheel,
                ))
            });
            ranked
                .max_by_key(|(rank, wheel)| {
                    let is_final = takes_prereleases || !wheel.name.version.any_prerelease();
                    (
                        !wheel.yanked,
                        is_final,
                        &wheel.name.version,
                        *rank,
                        wheel.name.build_order(),
                    )
                })
                .map(|(_, wheel)| wheel.clone())
        };
        if let Some(wheel) = best(want) {
            if log::log_enabled!(log::Level::Debug) {
                let newer = wheels
                    .iter()
                    .map(|other| &other.name.version)
                    .filter(|other| **other > wheel.name.version);
                for version in newer.collect::<std::collections::BTreeSet<_>>() {
                    log::debug!(
                        "{name} {version} is passed over: it has no final, unyanked wheel for {want}"
                    );
                }
            }
            return Ok(Chosen {
                wheel,
                misfit: None,
            });
        }
        if let Some(wheel) = best(&want.eased()) {
            let requirement = format!("{name}{bounds}");
            let system = want.to_string();
            let misfit = Misfit {
                requirement,
                system,
                file_read: wheel.link.file_name(),
            };
            return Ok(Chosen {
                wheel,
                misfit: Some(misfit),
            });
        }
        let newest = wheels.iter().map(|wheel| &wheel.name.version).max();
        let of_newest = wheels
            .iter()
            .filter(|wheel| Some(&wheel.name.version) == newest);
        let sorted = |mut tags: Vec<&str>| {
            tags.sort_by_key(|tag| (tag.len(), *tag));
            list(tags, "and")
        };
        let pythons = sorted(
            of_newest
                .clone()
                .map(|wheel| wheel.name.python.as_str())
                .collect(),
        );
        let platforms = sorted(
            of_newest
                .map(|wheel| wheel.name.platform.as_str())
                .collect(),
        );
        Err(Error::of_kind(
            ErrorKind::NotFound,
            format!("no wheel of {name}{bounds} is for {want}"),
        )
        .with_hint(format!("there are wheels for {pythons}, on {platforms}")))
    }
}
