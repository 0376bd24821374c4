//! Who is at fault when the loader fails.

use super::package::{Subject, cuda_of};
use super::pairing::suits_host;
use crate::model::installation::Installation;
use crate::model::loading::{Found, Lack, LoadFault, PathCure, Whereabouts};
use crate::model::{known, library_names};

/// Packages are named as they name themselves.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Blame {
    /// The package loads once the search path is changed, as its `path_cure` says.
    SearchPath,
    /// A file of this package is gone or is no library.
    Damaged(String),
    /// A library is not installed. `required` is a package that holds it and that an installed one requires.
    Absent { required: Option<String> },
    /// The package is built for another CUDA release than its host, whose libraries are the ones there.
    OtherCuda,
    /// The package is built for another release or variant of this host.
    OtherHost(String),
    /// The host that it is linked against is not installed.
    NoHost(String),
    /// This package's version does not suit the libraries beside it.
    Version(String),
    /// A library of the system: glibc, libstdc++, or a file's name.
    System(String),
    /// Nothing points beyond the package itself.
    Itself,
}

impl Blame {
    /// Whether nothing that the package's Python code might do would get round it.
    pub fn is_certain(&self) -> bool {
        matches!(self, Self::Damaged(_) | Self::OtherHost(_))
    }
}

pub(crate) fn of(subject: &Subject, installation: &Installation, fault: &LoadFault) -> Blame {
    let cure = subject
        .package
        .loading
        .as_ref()
        .and_then(|loading| loading.path_cure.as_ref());
    if let Some(PathCure::Remove { .. }) = cure {
        return Blame::SearchPath;
    }
    match &fault.lack {
        Lack::Library {
            whereabouts: Whereabouts::Gone(file),
            ..
        }
        | Lack::Damaged { file, .. } => file
            .owner
            .clone()
            .map_or_else(|| system(file), Blame::Damaged),
        Lack::Library {
            name, whereabouts, ..
        } => match missing_library(subject, installation, name, whereabouts) {
            Blame::Absent { required: None } if cure.is_some() => Blame::SearchPath,
            blame => blame,
        },
        Lack::Version { provider, .. } => {
            mismatch(subject, installation, &fault.wanted_by, provider)
        }
        Lack::Symbol {
            provider: Some(provider),
            ..
        } => mismatch(subject, installation, &fault.wanted_by, provider),
        Lack::Symbol { name, .. } => match known::hosts().find(|(_, host)| host.has_symbol(name)) {
            Some((host, _)) => host_blame(installation, host),
            // The host that it was built for may also have lent it a symbol of the C++ library.
            None => stray_host(subject, installation).map_or(Blame::Itself, Blame::OtherHost),
        },
    }
}

/// The installed host, if the package asks for another release of it.
fn stray_host(subject: &Subject, installation: &Installation) -> Option<String> {
    let host = installation.package(subject.package.host_name()?)?;
    let wanted = subject.package.wanted_host(&host.name)?;
    (!crate::model::requirement::within(&wanted, &host.release()?)).then(|| host.name.clone())
}

fn host_blame(installation: &Installation, name: &str) -> Blame {
    match installation.package(name) {
        Some(host) => Blame::OtherHost(host.name.clone()),
        None => Blame::NoHost(name.to_owned()),
    }
}

fn missing_library(
    subject: &Subject,
    installation: &Installation,
    name: &str,
    there: &Whereabouts,
) -> Blame {
    let package = subject.package;
    if let Some(host) = known::host_with_library(name).filter(|host| !package.is(host)) {
        return host_blame(installation, host);
    }
    let Some(row) = library_names::of_file(name, cuda_of(package)) else {
        return Blame::Absent { required: None };
    };
    if let Some(wheel) = row
        .wheel
        .filter(|wheel| !installation.pins_on(wheel).is_empty())
    {
        match installation.package(wheel) {
            None => {
                return Blame::Absent {
                    required: Some(wheel.to_owned()),
                };
            }
            Some(owner) if matches!(there, Whereabouts::OffPath(_)) => {
                log::debug!("{} is off the path", owner.name)
            }
            Some(owner) if installation.broken_pin_on(owner).is_some() => {
                return Blame::Version(owner.name.clone());
            }
            Some(_) => {}
        }
    }
    let of_host = package
        .host_name()
        .and_then(|host| cuda_of(installation.package(host)?));
    match (cuda_of(package), of_host) {
        (Some(ours), Some(theirs)) if !suits_host(ours, theirs) => Blame::OtherCuda,
        _ => Blame::Absent { required: None },
    }
}

/// `provider` lacks a symbol or a symbol version that `wanting` needs.
fn mismatch(
    subject: &Subject,
    installation: &Installation,
    wanting: &Found,
    provider: &Found,
) -> Blame {
    let owner_of = |file: &Found| installation.named(file.owner.as_ref()?);
    let Some(owner) = owner_of(provider) else {
        return system(provider);
    };
    if known::host_with_library(&provider.path).is_some() && wanting.owner != provider.owner {
        return Blame::OtherHost(owner.name.clone());
    }
    // The one that has strayed from what was asked for is at fault, whichever side it is.
    for package in [Some(owner), owner_of(wanting)].into_iter().flatten() {
        if !std::ptr::eq(package, subject.package) && installation.broken_pin_on(package).is_some()
        {
            return Blame::Version(package.name.clone());
        }
    }
    if wanting.owner == provider.owner {
        return Blame::Damaged(owner.name.clone());
    }
    if wanting.is_system {
        return system(wanting);
    }
    Blame::Version(owner.name.clone())
}

fn system(file: &Found) -> Blame {
    let name = known::file_name(&file.path);
    Blame::System(match known::stem(name).as_str() {
        "c" | "m" | "pthread" | "dl" | "rt" => "glibc".to_owned(),
        "stdc++" => "libstdc++".to_owned(),
        _ => name.to_owned(),
    })
}
