//! Follows the dynamic loader through an environment, without running anything.
//!
//! `surroundings` knows what is installed where, `process` does what one `dlopen` does, and `follow` opens a
//! package's files as the package would. docs/verdicts.md describes the whole.

mod follow;
mod preload;
mod process;
mod search;
mod surroundings;
mod symbols;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use self::follow::{Followed, Follower};
pub(crate) use self::surroundings::{CACHE_FILE, Surroundings};
use crate::model::known;
use crate::model::load_facts::LoadFacts;
use crate::model::loading::{Lack, Loading, PathCure, Whereabouts};
use crate::model::package::Package;
use crate::rules::loads::is_library_package;

/// Words with which Python code loads a library itself, or says where to look for one.
const LOADING_SIGNS: [&str; 6] = [
    "CDLL",
    "LoadLibrary",
    "load_library",
    "add_dll_directory",
    "load_nvidia_dynamic_lib",
    "dlopen",
];

/// The first such word in a Python file.
pub(crate) fn loading_sign(source: &[u8]) -> Option<&'static str> {
    LOADING_SIGNS
        .into_iter()
        .find(|sign| memchr::memmem::find(source, sign.as_bytes()).is_some())
}

/// What the loader does in one environment.
pub(crate) struct Outcome {
    /// One for each package. Only packages that have to do with GPUs are followed.
    pub loadings: Vec<Option<Loading>>,
    /// The files of NVIDIA's libraries that it found and that no package installed.
    pub system_files: BTreeSet<PathBuf>,
}

pub(crate) fn follow_all(surroundings: &Surroundings) -> Outcome {
    let mut follower = Follower::new(surroundings, surroundings.library_path.clone());
    let mut others = HashMap::new();
    let mut outcome = Outcome {
        loadings: Vec::new(),
        system_files: BTreeSet::new(),
    };
    for (place, package) in surroundings.packages.iter().enumerate() {
        if !is_followed(package) {
            outcome.loadings.push(None);
            continue;
        }
        let mut followed = follower.follow(place);
        if followed.fault_count() > 0
            && let Some((cure, after)) = path_cure(surroundings, &mut others, place, &followed)
        {
            followed.loading.preload = preload::for_cure(surroundings, place, &cure, &after.loaded);
            followed.loading.path_cure = Some(cure);
        }
        outcome.system_files.extend(followed.system_files);
        outcome.loadings.push(Some(followed.loading));
    }
    outcome
}

fn is_followed(package: &Package) -> bool {
    let has_own_code = package
        .libraries
        .iter()
        .any(|library| known::vendor(&library.path).is_none());
    has_own_code && !is_library_package(package) || LoadFacts::of(package).are_complete()
}

fn shown(folders: &[PathBuf]) -> Vec<String> {
    folders
        .iter()
        .map(|folder| folder.display().to_string())
        .collect()
}

/// Tries the package again with another search path. `others` keeps the followers for paths tried so far.
fn path_cure<'a>(
    surroundings: &'a Surroundings,
    others: &mut HashMap<Vec<PathBuf>, Follower<'a>>,
    place: usize,
    before: &Followed,
) -> Option<(PathCure, Followed)> {
    const MAX_ROUNDS: usize = 4;
    let mut follow_with = |path: Vec<PathBuf>| {
        others
            .entry(path.clone())
            .or_insert_with(|| Follower::new(surroundings, path))
            .follow(place)
    };
    let is_cured = |after: &Followed| {
        after.fault_count() < before.fault_count() && !after.lacks_what_is_required()
    };

    // First leave out each folder that supplied a library, and then all of them.
    let suppliers: BTreeSet<_> = before
        .from_library_path
        .iter()
        .filter_map(|file| file.parent())
        .collect();
    let mut trials: Vec<Vec<&Path>> = suppliers.iter().map(|folder| vec![*folder]).collect();
    if suppliers.len() > 1 {
        trials.push(suppliers.iter().copied().collect());
    }
    for left_out in trials {
        let (folders, rest): (Vec<_>, Vec<_>) = surroundings
            .library_path
            .iter()
            .cloned()
            .partition(|folder| left_out.contains(&folder.as_path()));
        let after = follow_with(rest.clone());
        if is_cured(&after) {
            let mut winners = before
                .from_library_path
                .iter()
                .filter(|file| folders.iter().any(|folder| file.starts_with(folder)));
            let winner = winners
                .clone()
                .find(|file| before.is_at_fault(file))
                .or_else(|| winners.next())?;
            let hidden = after
                .loaded
                .iter()
                .find(|file| file.file_name() == winner.file_name());
            let cure = PathCure::Remove {
                folders: shown(&folders),
                rest: shown(&rest),
                winner: surroundings.found(winner),
                hidden: hidden.map(|file| surroundings.found(file)),
            };
            return Some((cure, after));
        }
    }

    // A library that is found at last may need others that are off the path too.
    let mut added = Vec::new();
    let mut wanted = folders_off_path(before);
    for _ in 0..MAX_ROUNDS {
        wanted.retain(|folder| !added.contains(folder));
        if wanted.is_empty() {
            break;
        }
        added.extend(wanted);
        let after = follow_with([added.as_slice(), &surroundings.library_path].concat());
        if is_cured(&after) {
            return Some((PathCure::Add(shown(&added)), after));
        }
        wanted = folders_off_path(&after);
    }
    None
}

fn folders_off_path(followed: &Followed) -> BTreeSet<PathBuf> {
    let mut folders = BTreeSet::new();
    for fault in followed
        .loading
        .attempts
        .iter()
        .flat_map(|attempt| &attempt.faults)
    {
        if let Lack::Library {
            whereabouts: Whereabouts::OffPath(file),
            ..
        } = &fault.lack
        {
            folders.extend(Path::new(&file.path).parent().map(Path::to_owned));
        }
    }
    folders
}
