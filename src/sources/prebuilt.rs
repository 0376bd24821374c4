//! Wheels that their makers publish outside the default index, from `data/prebuilt.tsv`.
//! One that can be reached is read like any other. The rest are declared.

use pep440_rs::{Version, VersionSpecifiers};
use url::Url;

use crate::error::{Context, ErrorKind, Result};
use crate::model::facts::{self, cell};
use crate::model::installation::Installation;
use crate::model::known;
use crate::model::package::Package;
use crate::model::package_facts::IndexKind;
use crate::model::platform::Os;
use crate::model::prebuilt::{Row, row_of};
use crate::model::requirement::{self, Requirement, bounds};
use crate::model::wheel_tags::Want;
use crate::plan::Request;
use crate::plan::releases::{Listing, Releases, Source};
use crate::report::command::Install;
use crate::rules::driver::Device;
use crate::rules::package::cuda_of;
use crate::sources::http;
use crate::sources::index::Index;
use crate::{CudaVersion, Machine};

/// A root that comes from such a source.
pub(crate) struct Wanted {
    pub name: String,
    pub version: String,
    /// The releases that were asked for.
    bounds: VersionSpecifiers,
    row: Row,
}

/// Why no build of one of the roots can serve these GPUs.
pub(crate) fn refusal(roots: &[Requirement], machines: &[Machine]) -> Option<String> {
    for root in roots {
        let Some(row) = row_of(root.name.as_ref()) else {
            continue;
        };
        let mut gpus = machines.iter().flat_map(|machine| &machine.gpus);
        if let Some(gpu) = gpus.find(|gpu| gpu.cc.last() < Some(&row.floor)) {
            return Some(format!(
                "The builds of {} start at compute capability {}, which is above {}",
                root.name, row.floor, gpu.name
            ));
        }
    }
    None
}

/// Takes out the roots of which the index has only the source, and puts the host that they need in their place.
pub(crate) fn set_aside(
    releases: &dyn Releases,
    asked: &Request,
) -> Result<(Request, Vec<Wanted>)> {
    let mut request = asked.clone();
    let want = asked.want();
    let mut rest = Vec::new();
    let mut wanted = Vec::new();
    let system = if want.platform.os() == Os::Windows {
        "windows"
    } else {
        "linux"
    };
    for root in asked.wanted.iter().cloned() {
        let name = root.name.to_string();
        let Some(row) = row_of(&name).filter(|row| row.systems.contains(system)) else {
            rest.push(root);
            continue;
        };
        let Listing::Offers(offers) = releases.offers(&name, &want)? else {
            continue;
        };
        let served = cell::<VersionSpecifiers>(row.releases);
        let fits = |version: &Version| bounds(&root).contains(version) && served.contains(version);
        match offers
            .iter()
            .find(|offer| offer.is_final() && fits(&offer.version))
        {
            Some(offer) if matches!(offer.source, Source::Sdist(_)) => {
                if let Some((host, (name, _))) = row.host.zip(known::hosts().next()) {
                    rest.push(requirement::parse(&format!("{name}{host}"))?);
                }
                request.base.unread.push(name.clone());
                wanted.push(Wanted {
                    name,
                    version: offer.version.to_string(),
                    bounds: bounds(&root),
                    row,
                });
            }
            _ => rest.push(root),
        }
    }
    request.wanted = rest;
    Ok((request, wanted))
}

/// What the makers' addresses hold for a set.
pub(crate) enum Published {
    /// The request again, with each wheel that was found under its address, and its host held still.
    Found(Box<Request>),
    /// Why one of them is not to be had.
    Lacking(String),
    OutOfReach,
}

pub(crate) fn look_up(
    asked: &Request,
    offered: &[Wanted],
    index: &Index,
    rest: &Installation,
) -> Result<Published> {
    let mut request = asked.clone();
    let want = asked.want();
    let roots = &mut request.wanted;
    let mut is_any_found = false;
    for wanted in offered {
        let host = wanted.host(rest);
        let name = &wanted.name;
        let address = wanted.address(host, wanted.cuda(host, &asked.targets()), &want);
        match wanted.wheel_at(&address, index, &want) {
            Ok(Some(url)) => {
                roots.retain(|root| root.name.as_ref() != name);
                roots.push(requirement::parse(&format!("{name} @ {url}"))?);
                if let Some(Package {
                    name,
                    version: Some(version),
                    ..
                }) = host
                {
                    roots.push(requirement::parse(&format!("{name}=={version}"))?);
                }
                is_any_found = true;
            }
            Ok(None) => {
                return Ok(Published::Lacking(format!(
                    "The makers of {name} have no wheel for {} at {address}. `kernelfit build {name}` compiles one",
                    want
                )));
            }
            Err(error) => log::debug!("{error}"),
        }
    }
    Ok(if is_any_found {
        Published::Found(Box::new(request))
    } else {
        Published::OutOfReach
    })
}

pub(crate) fn is_listed(package: &Package) -> bool {
    row_of(&known::normalise(&package.name)).is_some()
}

/// The makers' wheel of an installed release, for the host in `after`. `None` if they have none or do not answer.
pub(crate) fn same_release(
    installed: &Package,
    after: &Installation,
    request: &Request,
    index: &Index,
) -> Option<Url> {
    let name = known::normalise(&installed.name);
    let version = installed.parsed_version()?.without_local();
    let wanted = Wanted {
        row: row_of(&name).filter(|row| row.host.is_some())?,
        bounds: format!("=={version}").parse().ok()?,
        version: version.to_string(),
        name,
    };
    let want = request.want();
    let host = wanted.host(after);
    let address = wanted.address(host, wanted.cuda(host, &request.targets()), &want);
    wanted.wheel_at(&address, index, &want).ok()?
}

/// Whether a file lies among those that the makers of this package publish.
pub(crate) fn is_its_makers(name: &str, url: &Url) -> bool {
    row_of(name).is_some_and(|row| {
        let fixed = row.address.split('{').next().unwrap_or_default();
        let folder = &fixed[..fixed.rfind('/').map_or(0, |end| end + 1)];
        url.as_str().starts_with(folder)
    })
}

impl Wanted {
    /// `None` if the server answers, and has no wheel that installs here.
    fn wheel_at(&self, address: &str, index: &Index, want: &Want) -> Result<Option<Url>> {
        let url = Url::parse(address).about(address)?;
        let mut index = index.impatient();
        if self.row.kind == "file" {
            let response = index.fetcher.client.get(&url, &[("Range", "bytes=0-0")])?;
            return match response.status().as_u16() {
                200 | 206 => Ok(Some(url)),
                404 => Ok(None),
                _ => Err(http::refusal(&url, &response)),
            };
        }
        // These makers keep their wheels on object stores.
        index.settings.refusing.push(url.clone());
        index.settings.bound.clear();
        let places = if self.row.kind == "index" {
            (vec![url], vec![])
        } else {
            (vec![], vec![url])
        };
        (index.settings.indexes, index.settings.find_links) = places;
        match index.choose(&self.name, &self.bounds, want) {
            Ok(chosen) => Ok(chosen.misfit.is_none().then_some(chosen.wheel.link.url)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn host<'s>(&self, rest: &'s Installation) -> Option<&'s Package> {
        let host = rest
            .packages
            .iter()
            .find(|package| known::host(&package.name).is_some());
        host.filter(|_| self.row.host.is_some())
    }

    /// The host's CUDA, or else the newest that serves every GPU.
    fn cuda(&self, host: Option<&Package>, machines: &[Machine]) -> CudaVersion {
        let devices = Device::all(machines);
        let serves = |cuda: &&CudaVersion| {
            let oldest =
                facts::toolkit(**cuda).and_then(|toolkit| toolkit.targets.first().copied());
            devices
                .iter()
                .all(|device| device.cuda >= **cuda && oldest <= Some(device.cc))
        };
        host.and_then(cuda_of)
            .or(self.row.cudas.iter().rfind(serves).copied())
            .unwrap_or(self.row.cudas[0])
    }

    /// Adds it to the command unread, and returns a note on where it comes from.
    pub fn add_to(&self, install: &mut Install, rest: &Installation, request: &Request) -> String {
        let host = self.host(rest);
        let cuda = self.cuda(host, &request.targets());
        let address = self.address(host, cuda, &request.want());
        let Self { name, version, .. } = self;
        if self.row.kind == "file" {
            install.requirements.push(format!("{name} @ {address}"));
        } else {
            let kind = if self.row.kind == "index" {
                IndexKind::ExtraIndexUrl
            } else {
                IndexKind::FindLinks
            };
            // Without this, an installer that finds no wheel there compiles for the CPU.
            install.only_wheels.push(name.clone());
            install.requirements.push(if kind == IndexKind::FindLinks {
                format!("{name}=={version}")
            } else {
                name.clone()
            });
            install.more_indexes.push((kind, address));
            install.pools_indexes = true;
        }
        let doubt = if self.row.cudas.contains(&cuda) {
            ""
        } else {
            " They name no build for this CUDA."
        };
        format!(
            "{name} comes from its makers' own address, by their word: it did not answer, so that wheel was not read.{doubt} If it is not there, \
             `kernelfit build {name}` compiles one."
        )
    }

    fn address(&self, host: Option<&Package>, cuda: CudaVersion, want: &Want) -> String {
        self.row
            .address_of(&self.version, host.and_then(Package::release), cuda, want)
    }
}
