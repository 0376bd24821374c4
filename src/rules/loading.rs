//! Whether a package gets loaded at all: which of the loader's failures count, and what else stops it.
//!
//! `blame` says who is at fault for each. docs/verdicts.md gives the reasons.

use std::collections::{BTreeMap, HashSet};

use pep440_rs::{Operator, Version};

use super::Verdict;
use super::blame::{self, Blame};
use super::package::{Subject, without_digits};
use crate::Release;
use crate::model::installation::Installation;
use crate::model::inventory::{Library, Linkage};
use crate::model::known;
use crate::model::load_facts::{LoadFacts, OldCudnn};
use crate::model::loading::{Attempt, Lack, LoadFault, Whereabouts};
use crate::model::package::Package;
use crate::model::platform::Os;

/// From this release on, glibc refuses to open a library that wants an executable stack.
const GLIBC_WITHOUT_EXECUTABLE_STACK: Release = Release::new(2, 41);

/// What an obstacle does to the verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Weight {
    /// One feature is lost.
    Optional,
    Doubt,
    Fatal,
}

impl Weight {
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Optional => Verdict::Runs,
            Self::Doubt => Verdict::Unknown,
            Self::Fatal => Verdict::Fails,
        }
    }
}

pub(crate) struct Obstacle<'a> {
    pub weight: Weight,
    pub kind: Kind<'a>,
}

pub(crate) enum Kind<'a> {
    /// The loader fails on `file`. Libraries that are missing for the same reason stand together.
    Loader {
        file: &'a str,
        faults: Vec<&'a LoadFault>,
        blame: Blame,
    },
    /// The host that it imports first does not load.
    HostFails(&'a Package),
    /// A package that must have the same release has another, or is not installed.
    Partner {
        name: String,
        installed: Option<&'a Package>,
    },
    /// The cuDNN that it finds is older than the one that it was built with.
    OldCudnn { wanted: Version, owner: &'a Package },
}

/// What a machine's glibc has against a package.
pub(crate) enum GlibcObstacle {
    TooOld {
        needs: Release,
        has: Release,
        file: String,
    },
    ExecutableStack {
        has: Release,
        file: String,
    },
}

/// All that keeps a package, or a part of it, from loading. The heaviest comes first.
pub(crate) fn obstacles<'a>(
    subject: &Subject<'a>,
    installation: &'a Installation,
) -> Vec<Obstacle<'a>> {
    let package = subject.package;
    let facts = LoadFacts::of(subject.package);
    let mut obstacles = Vec::new();
    if let Some(loading) = &package.loading {
        if loading.attempts.is_empty()
            && let Some(host) = loading
                .host
                .as_ref()
                .and_then(|name| installation.named(name))
            && !loads(host)
        {
            return vec![Obstacle {
                weight: Weight::Fatal,
                kind: Kind::HostFails(host),
            }];
        }
        obstacles = of_loader(subject, installation, &loading.attempts);
    }
    obstacles.extend(partners(package, &facts, installation));
    obstacles.extend(old_cudnn(subject, &facts, installation));
    obstacles.sort_by_key(|obstacle| std::cmp::Reverse(obstacle.weight));
    obstacles
}

/// Whether all that a package cannot do without was seen to load, or nothing was recorded.
fn loads(package: &Package) -> bool {
    let mut attempts = package.loading.iter().flat_map(|loading| &loading.attempts);
    attempts.all(|attempt| !attempt.is_required || attempt.faults.is_empty())
}

fn of_loader<'a>(
    subject: &Subject<'a>,
    installation: &'a Installation,
    attempts: &'a [Attempt],
) -> Vec<Obstacle<'a>> {
    let lost = lost_files(subject, attempts);
    let mut obstacles: Vec<Obstacle> = Vec::new();
    for attempt in attempts {
        let covered: Vec<_> = lost
            .iter()
            .filter(|file| attempt.covers.contains(&file.path))
            .collect();
        if !attempt.is_required && covered.is_empty() {
            continue;
        }
        for fault in &attempt.faults {
            let blame = blame::of(subject, installation, fault);
            let mut weight = Weight::Fatal;
            if !attempt.is_required {
                let weights = covered
                    .iter()
                    .map(|file| weight_of_loss(subject, file, &lost, &blame));
                weight = weights.max().unwrap_or(Weight::Optional);
            }
            if depends_on_an_unseen_system(installation, fault, &blame) {
                weight = weight.min(Weight::Doubt);
            }
            if weight != Weight::Optional || !is_its_own_off_path(subject.package, fault) {
                add(&mut obstacles, weight, attempt, fault, blame);
            }
        }
    }
    obstacles
}

/// Code that uses an optional file may well load its neighbour first.
fn is_its_own_off_path(package: &Package, fault: &LoadFault) -> bool {
    let Lack::Library {
        whereabouts: Whereabouts::OffPath(file),
        ..
    } = &fault.lack
    else {
        return false;
    };
    file.owner.as_ref() == Some(&package.name)
}

/// Faults of one weight and one blame make one obstacle.
fn add<'a>(
    all: &mut Vec<Obstacle<'a>>,
    weight: Weight,
    attempt: &'a Attempt,
    fault: &'a LoadFault,
    blame: Blame,
) {
    for known in all.iter_mut().filter(|known| known.weight == weight) {
        if let Kind::Loader {
            file,
            faults,
            blame: same,
        } = &mut known.kind
            && *same == blame
        {
            // What another of its files lacks may be an alternative, as one FFmpeg is to another.
            let is_also_needed = attempt.is_required
                || *file == attempt.file
                || fault.lack.library().and_then(known::vendor).is_some();
            if is_also_needed
                && faults
                    .iter()
                    .all(|other| other.lack.library() != fault.lack.library())
            {
                faults.push(fault);
            }
            return;
        }
    }
    all.push(Obstacle {
        weight,
        kind: Kind::Loader {
            file: &attempt.file,
            faults: vec![fault],
            blame,
        },
    });
}

/// The package's own GPU files that it may load. Builds for another CUDA than its host's are left out.
fn files_in_use<'a>(subject: &Subject<'a>) -> Vec<&'a Library> {
    let chosen: HashSet<_> = subject
        .candidates()
        .iter()
        .flat_map(|build| build.files())
        .collect();
    let of_any_build: HashSet<_> = subject
        .builds
        .iter()
        .flat_map(|build| build.files())
        .collect();
    let mut files: Vec<_> = subject.package.libraries.iter().collect();
    files.retain(|file| file.linkage == Linkage::Loaded && known::vendor(&file.path).is_none());
    files.retain(|file| {
        chosen.contains(file.path.as_str()) || !of_any_build.contains(file.path.as_str())
    });
    files
}

/// The files that no attempt brings in. Names that differ in digits alone are alternatives, as with one
/// library for each FFmpeg, and count only if all are lost.
fn lost_files<'a>(subject: &Subject<'a>, attempts: &[Attempt]) -> Vec<&'a Library> {
    let mut alternatives: BTreeMap<String, Vec<&Library>> = BTreeMap::new();
    for file in files_in_use(subject) {
        alternatives
            .entry(without_digits(&file.path))
            .or_default()
            .push(file);
    }
    let mut lost = Vec::new();
    for files in alternatives.into_values() {
        let is_about_them =
            |attempt: &&Attempt| files.iter().any(|file| attempt.covers.contains(&file.path));
        let mut tries = attempts.iter().filter(is_about_them).peekable();
        if tries.peek().is_some() && tries.all(|attempt| !attempt.faults.is_empty()) {
            lost.extend(files);
        }
    }
    lost
}

fn weight_of_loss(subject: &Subject, file: &Library, lost: &[&Library], blame: &Blame) -> Weight {
    let package = subject.package;
    let main = known::package(&package.name).map_or(&[][..], |known| &known.main);
    let mut files = files_in_use(subject);
    let is_main = |file: &Library| main.contains(&known::stem(&file.path));
    if is_main(file) {
        return Weight::Fatal;
    }
    // An entry whose files this release does not have is out of date, and cannot say what is optional.
    let mut attempts = package.loading.iter().flat_map(|loading| &loading.attempts);
    let facts = LoadFacts::of(package);
    let has_matched = attempts.any(|attempt| {
        facts
            .files
            .iter()
            .any(|own| attempt.file.starts_with(&format!("{own}.")))
    });
    if has_matched || files.iter().any(|other| is_main(other)) {
        return Weight::Optional;
    }
    let least = if facts.are_complete() {
        Weight::Doubt
    } else {
        Weight::Optional
    };

    // Nothing says which of its files it needs, so their kernels have to tell.
    let has_kernels = files.iter().any(|other| !other.groups.is_empty());
    files.retain(|other| !has_kernels || !other.groups.is_empty());
    let size = |file: &Library| file.groups.iter().map(|group| group.bytes).sum::<u64>();
    let is_all_lost = files
        .iter()
        .all(|other| lost.iter().any(|gone| gone.path == other.path));
    if !has_kernels {
        return if is_all_lost && blame.is_certain() {
            Weight::Fatal
        } else {
            least
        };
    }
    if files.iter().any(|other| size(other) > size(file)) {
        least
    } else if is_all_lost || blame.is_certain() {
        Weight::Fatal
    } else {
        Weight::Doubt
    }
}

/// Whether the machine that runs it could make the fault go away with libraries of its own.
fn depends_on_an_unseen_system(
    installation: &Installation,
    fault: &LoadFault,
    blame: &Blame,
) -> bool {
    if matches!(
        fault.lack,
        Lack::Library {
            whereabouts: Whereabouts::OutOfView,
            ..
        }
    ) {
        return true;
    }
    installation.runs_elsewhere
        && matches!(
            blame,
            Blame::SearchPath
                | Blame::Absent { required: None }
                | Blame::System(_)
                | Blame::OtherCuda
        )
}

fn partners<'a>(
    package: &Package,
    facts: &LoadFacts,
    installation: &'a Installation,
) -> Vec<Obstacle<'a>> {
    let mut obstacles = Vec::new();
    for name in &facts.same_release_as {
        let mut all = installation.packages.iter().filter(|other| other.is(name));
        let installed = all
            .clone()
            .find(|other| other.release() == package.release())
            .or_else(|| all.next());
        let is_at_odds = match installed {
            Some(partner) => partner.release() != package.release(),
            // Only of an environment is it known what is not there.
            None => package.loading.is_some(),
        };
        if is_at_odds {
            let needed = package
                .dependency_on(name)
                .map_or(name.as_str(), |need| need.name());
            let name = installed.map_or(needed, |partner| &partner.name).to_owned();
            obstacles.push(Obstacle {
                weight: Weight::Fatal,
                kind: Kind::Partner { name, installed },
            });
        }
    }
    obstacles
}

/// A package requires, if only in an extra, at least the cuDNN that it was built with.
fn old_cudnn<'a>(
    subject: &Subject<'a>,
    facts: &LoadFacts,
    installation: &'a Installation,
) -> Option<Obstacle<'a>> {
    let weight = if facts.old_cudnn? == OldCudnn::Fails {
        Weight::Fatal
    } else {
        Weight::Optional
    };
    let owner = subject.owner_of(known::cudnn())?;
    let series = |version: &Version| Version::new(version.release().iter().take(2));

    // A plugin's requirements stand in the package that it comes with.
    let name = known::canonical(&subject.package.name);
    let is_own = |package: &&Package| {
        package.is(&name) || LoadFacts::of(package).same_release_as.contains(&name)
    };
    let needs = installation
        .packages
        .iter()
        .filter(is_own)
        .flat_map(|package| &package.requires);
    let need = needs
        .into_iter()
        .find(|need| known::normalise(need.name()) == known::normalise(&owner.name))?;
    let bounds = need.bounds();
    let floor = bounds.iter().find(|bound| {
        matches!(
            bound.operator(),
            Operator::Equal | Operator::GreaterThanEqual
        )
    })?;
    let wanted = series(floor.version());
    (series(&owner.parsed_version()?) < wanted).then_some(Obstacle {
        weight,
        kind: Kind::OldCudnn { wanted, owner },
    })
}

/// `glibc` is the machine's, where it is known.
pub(crate) fn of_glibc(subject: &Subject, glibc: Option<Release>) -> Option<GlibcObstacle> {
    let package = subject.package;
    let Some(loading) = &package.loading else {
        let has = glibc.filter(|glibc| *glibc >= GLIBC_WITHOUT_EXECUTABLE_STACK)?;
        let file = LoadFacts::of(package).executable_stack?;
        return (package.published && subject.os() == Os::Linux)
            .then_some(GlibcObstacle::ExecutableStack { has, file });
    };
    let has = glibc.or(loading.glibc)?;
    let main = known::package(&package.name).map_or(&[][..], |known| &known.main);
    for attempt in loading
        .attempts
        .iter()
        .filter(|attempt| attempt.faults.is_empty())
    {
        let is_main = attempt
            .covers
            .iter()
            .any(|file| main.contains(&known::stem(file)));
        if !attempt.is_required && !is_main && loading.attempts.len() > 1 {
            continue;
        }
        if let Some(needs) = attempt.needs_glibc.filter(|needs| *needs > has) {
            return Some(GlibcObstacle::TooOld {
                needs,
                has,
                file: attempt.file.clone(),
            });
        }
        if has >= GLIBC_WITHOUT_EXECUTABLE_STACK
            && let Some(file) = &attempt.executable_stack
        {
            return Some(GlibcObstacle::ExecutableStack {
                has,
                file: file.clone(),
            });
        }
    }
    None
}
