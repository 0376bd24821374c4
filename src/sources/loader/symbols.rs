//! Binds symbols as Python has the loader do: all of them, at once.

use std::rc::Rc;

use kernelfit_fatbin::links::{Import, Links};

use super::process::{Object, Process};
use super::search::Search;
use crate::files::name_of;
use crate::model::loading::{CxxAbi, Lack, LoadFault};
use crate::model::{known, library_names};

/// The first symbol version or symbol that the objects from `first` on need, and that nothing defines.
pub(super) fn first_fault(process: &Process, search: &Search, first: usize) -> Option<LoadFault> {
    let new = &process.objects[first..];
    // Libraries are bound before the files that need them.
    let (object, lack) = new
        .iter()
        .find_map(|object| Some((object, missing_version(process, search, object)?)))
        .or_else(|| {
            new.iter()
                .rev()
                .find_map(|object| Some((object, missing_symbol(process, search, object)?)))
        })?;
    Some(LoadFault {
        wanted_by: search.surroundings.found(&object.path),
        lack,
    })
}

fn missing_version(process: &Process, search: &Search, object: &Object) -> Option<Lack> {
    for origin in &object.links.as_ref()?.origins {
        let (Some(version), Some(provider)) = (&origin.version, process.by_name(&origin.library))
        else {
            continue;
        };
        // A library without any versions earns only a warning.
        if provider
            .links
            .as_ref()
            .is_some_and(|links| !links.versions.is_empty() && !links.versions.contains(version))
        {
            let provider = search.surroundings.found(&provider.path);
            return Some(Lack::Version {
                version: version.clone(),
                provider,
            });
        }
    }
    None
}

fn defines(object: &Object, import: &Import) -> bool {
    object
        .links
        .as_ref()
        .is_some_and(|links| links.defines(import))
}

fn missing_symbol(process: &Process, search: &Search, object: &Object) -> Option<Lack> {
    let links = object.links.as_ref()?;
    let needed: Vec<_> = links
        .needed
        .iter()
        .filter_map(|name| process.by_name(name))
        .collect();
    let origins: Vec<_> = links
        .origins
        .iter()
        .map(|origin| process.by_name(&origin.library))
        .collect();
    for import in &links.imports {
        let origin = import.origin.and_then(|place| origins[usize::from(place)]);
        if origin.is_some_and(|origin| origin.links.is_none() || defines(origin, import)) {
            continue;
        }
        if links.is_windows && origin.is_some_and(is_part_of_windows) {
            continue;
        }
        // On Linux any loaded file counts, since packages make libraries global in ways that do not show.
        if !links.is_windows
            && (is_python_s(&import.name)
                || needed.iter().any(|other| defines(other, import))
                || process.objects.iter().any(|other| defines(other, import)))
        {
            continue;
        }
        let provider = origin.or_else(|| provider_by_name(process, &needed, &import.name));
        if provider.is_none() && may_be_defined_unseen(process, search, object, import) {
            continue;
        }
        if provider.is_some_and(|provider| provider.links.is_none()) {
            continue;
        }
        let own = cxx_abi(links);
        let theirs = provider.and_then(|other| cxx_abi(other.links.as_ref()?));
        return Some(Lack::Symbol {
            name: import.name.to_string(),
            version: import
                .origin
                .and_then(|place| links.origins[usize::from(place)].version.clone()),
            provider: provider.map(|provider| search.surroundings.found(&provider.path)),
            other_abi: own.filter(|_| theirs.is_some() && own != theirs),
        });
    }
    None
}

/// Windows' own DLLs hand functions on in ways that their tables do not show. Its C++ runtime is installed
/// apart, and may well be too old.
fn is_part_of_windows(object: &Rc<Object>) -> bool {
    let name = name_of(&object.path).to_ascii_lowercase();
    known::is_system_library(&name)
        && !["msvcp", "vcruntime", "vcomp"]
            .iter()
            .any(|start| name.starts_with(start))
}

/// The interpreter defines these, and an extension's file name says which interpreter it is for.
fn is_python_s(symbol: &str) -> bool {
    symbol.starts_with("Py") || symbol.starts_with("_Py")
}

/// The library that a symbol's name points to: a host's, or one of NVIDIA's.
fn provider_by_name<'p>(
    process: &'p Process,
    needed: &[&'p Rc<Object>],
    symbol: &str,
) -> Option<&'p Rc<Object>> {
    if let Some((host, _)) = known::hosts().find(|(_, host)| host.has_symbol(symbol)) {
        let mut own = process
            .objects
            .iter()
            .filter(|other| known::host_with_library(&name_of(&other.path)) == Some(host));
        // One whose tables are not known may be the one that defines it.
        let unread = own.clone().find(|other| other.links.is_none());
        return unread
            .or_else(|| {
                own.clone()
                    .find(|other| other.links.as_deref().and_then(cxx_abi).is_some())
            })
            .or_else(|| own.next());
    }
    let start = symbol.trim_start_matches('_').to_ascii_lowercase();
    let fit = |other: &Object| {
        let name = name_of(&other.path);
        let stem = library_names::without_version(&name);
        // The runtime's functions start with `cuda`, and the driver's with `cu`.
        let prefix = match stem.as_str() {
            "cudart" => "cuda",
            "cuda" => "cu",
            "nvidia-ml" => "nvml",
            stem => stem,
        };
        (known::vendor(&name).is_some() && start.starts_with(prefix)).then_some(prefix.len())
    };
    needed
        .iter()
        .filter_map(|other| Some((fit(other)?, *other)))
        .max_by_key(|(len, _)| *len)
        .map(|(_, other)| other)
}

/// For a symbol whose name points nowhere.
fn may_be_defined_unseen(
    process: &Process,
    search: &Search,
    object: &Object,
    import: &Import,
) -> bool {
    // A file that names no library at all counts on whoever loads it.
    if object.needed().is_empty() || is_driver_s(&import.name) {
        return true;
    }
    let is_unread = |other: &Rc<Object>| {
        other.links.is_none() && !known::is_driver_library(&name_of(&other.path))
    };
    let needs_the_driver = object
        .needed()
        .iter()
        .any(|name| known::is_driver_library(name));
    if process.objects.iter().any(is_unread) || needs_the_driver && !import.name.starts_with("_Z") {
        return true;
    }
    if search.facts.are_complete() {
        return false;
    }
    // The package, or one that it requires, may have made another library global.
    let surroundings = search.surroundings;
    let mut files = search
        .related()
        .iter()
        .flat_map(|&place| &surroundings.files[place]);
    files.any(|(name, path)| {
        let is_library = known::file_name(name).starts_with("lib");
        let links = surroundings
            .real(path)
            .filter(|_| is_library || search.loads_by_hand())
            .map(|real| surroundings.links(&real));
        links.is_some_and(|links| links.is_ok_and(|links| links.defines(import)))
    })
}

/// Whether it is named like `cuInit`.
fn is_driver_s(symbol: &str) -> bool {
    symbol
        .strip_prefix("cu")
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase()))
}

/// Which `std::string` a file's own code was compiled with, where its imports show just one.
fn cxx_abi(links: &Links) -> Option<CxxAbi> {
    let is_new = links
        .imports
        .iter()
        .any(|import| import.name.contains("__cxx11"));
    let is_old = links
        .imports
        .iter()
        .any(|import| import.name.starts_with("_ZNSs"));
    match (is_old, is_new) {
        (true, false) => Some(CxxAbi::Old),
        (false, true) => Some(CxxAbi::New),
        _ => None,
    }
}
