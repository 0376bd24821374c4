//! Chooses and measures conda-forge's builds of a family's lead.

use std::collections::BTreeMap;
use std::io::BufReader;

use pep440_rs::Version;
use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess, Visitor};

use super::Surveyor;
use crate::catalog::family::Family;
use crate::catalog::store::{CONDA_FORGE, Listed, Origin};
use crate::error::{Context, Result};
use crate::model::known;
use crate::sources::http::{parse_location, refusal, shown};
use crate::sources::remote::Link;
use crate::{CudaVersion, Platform};

/// The last CUDA that compiles for Kepler.
const LAST_FOR_KEPLER: CudaVersion = CudaVersion::new(11, 8);

#[derive(Deserialize)]
struct Entry {
    name: String,
    version: String,
    build: String,
    build_number: u64,
    #[serde(default)]
    timestamp: u64,
    depends: Vec<String>,
    sha256: Option<String>,
}

impl Entry {
    fn cuda(&self) -> Option<CudaVersion> {
        CudaVersion::from_tag(
            self.build
                .strip_prefix("cuda")?
                .split(|c: char| !c.is_ascii_digit())
                .next()?,
        )
    }

    fn python_tag(&self) -> Option<String> {
        let digits = self
            .build
            .split_once("py")?
            .1
            .split(|c: char| !c.is_ascii_digit())
            .next()?;
        Some(format!("cp{digits}-cp{digits}"))
    }
}

/// The entries of known packages alone: the whole channel would take gigabytes of memory.
#[derive(Default)]
struct KnownEntries(Vec<(String, Entry)>);

impl<'de> Deserialize<'de> for KnownEntries {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for KnownEntries {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("packages by file name")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(file) = map.next_key::<String>()? {
            let name = file.rsplitn(3, '-').last().unwrap_or_default();
            if known::all_publishing()
                .any(|publishing| publishing.conda_names.iter().any(|own| own == name))
            {
                self.0.push((file, map.next_value()?));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(self)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Channel {
    packages: KnownEntries,
    #[serde(rename = "packages.conda")]
    newer_packages: KnownEntries,
}

impl Surveyor<'_> {
    /// The current CUDA build, and each minor release's newest build that could hold code for Kepler.
    pub(super) fn measure_conda(&mut self, family: &Family, channel: &str) -> Result<()> {
        let names = &family.publishing().conda_names;
        let Some(python_package) = names.first() else {
            return Ok(());
        };
        let address = parse_location(&format!(
            "{}/linux-64/repodata.json.zst",
            channel.trim_end_matches('/')
        ))?;
        let response = self.index.fetcher.client.get(&address, &[])?;
        if response.status() != 200 {
            return Err(refusal(&address, &response));
        }
        let reader =
            zstd::Decoder::new(response.into_body().into_reader()).about(shown(&address))?;
        let channel: Channel =
            serde_json::from_reader(BufReader::new(reader)).about(shown(&address))?;
        let entries: Vec<_> = channel
            .packages
            .0
            .iter()
            .chain(&channel.newer_packages.0)
            .filter(|(_, entry)| names.contains(&entry.name))
            .collect();

        let builds = entries
            .iter()
            .filter(|(_, entry)| entry.name == *python_package);
        let mut builds: Vec<_> = builds
            .filter_map(|(_, entry)| Some((entry.version.parse::<Version>().ok()?, entry.cuda()?)))
            .collect();
        builds.sort();
        let old = builds
            .iter()
            .filter(|(_, cuda)| *cuda <= LAST_FOR_KEPLER)
            .map(|build| (build.0.release()[..2].to_vec(), build));
        for (version, cuda) in old
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .chain(builds.last())
            .rev()
        {
            let same = || {
                entries.iter().filter(|(_, entry)| {
                    entry.version.parse().as_ref() == Ok(version) && entry.cuda() == Some(*cuda)
                })
            };
            // Where there is a package of libraries that all Pythons share, the kernels are in it.
            let newest = same().max_by_key(|(_, entry)| {
                (
                    entry.name != *python_package,
                    entry.build_number,
                    entry.timestamp,
                )
            });
            let Some((file, entry)) = newest else {
                continue;
            };
            let mut tags: Vec<_> = same().filter_map(|(_, entry)| entry.python_tag()).collect();
            tags.sort();
            tags.dedup();
            let glibc = entry.depends.iter().find_map(|need| {
                need.strip_prefix("__glibc >=")?
                    .split(',')
                    .next()?
                    .parse()
                    .ok()
            });
            let listed = Listed {
                name: family.lead().into(),
                version: version.clone(),
                platform: Platform::LinuxX86_64,
                tags,
                glibc,
                requires_python: None,
            };
            let link = Link {
                sha256: entry.sha256.clone(),
                ..Link::new(address.join(file).about(file)?)
            };
            self.add(
                Origin {
                    listed,
                    channel: CONDA_FORGE.into(),
                    file: file.clone(),
                    sha256: entry.sha256.clone(),
                },
                &link,
            )?;
        }
        Ok(())
    }
}
