//! Looks at the first objects of a running build, and ends it if they lack the GPUs.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use super::Built;
use super::leftovers::kill_tree;
use crate::files::name_of;
use crate::model::inventory::Library;
use crate::model::package::Package;
use crate::plan::advice::advise_alone;
use crate::rules::library::Plan;
use crate::{Machine, Report};

/// Once this many objects are right, the flags have reached the compiler.
const ENOUGH: usize = 3;
const PAUSE: Duration = Duration::from_millis(100);

/// A path, with the size and the date that change while it is written.
type Object = (PathBuf, u64, Option<SystemTime>);

pub(super) struct Watch<'a> {
    folder: &'a Path,
    machines: &'a [Machine],
    /// What earlier runs left, which says nothing about this one.
    earlier: HashSet<Object>,
    wrong: OnceLock<(PathBuf, Report)>,
}

impl<'a> Watch<'a> {
    pub fn new(folder: &'a Path, machines: &'a [Machine]) -> Self {
        let watch = Self {
            folder,
            machines,
            earlier: HashSet::new(),
            wrong: OnceLock::new(),
        };
        Self {
            earlier: watch.objects().collect(),
            ..watch
        }
    }

    /// `None` for a file that is half written, has no kernels, or is meant for one GPU alone.
    fn judge(&self, path: &Path) -> Option<Report> {
        let binary =
            kernelfit_fatbin::scan(&std::fs::File::open(path).ok()?, Default::default()).ok()?;
        let library = Library::of(&name_of(path), &binary, false)?;
        Plan::new(&library, false).filter(|plan| !plan.is_for_one_architecture())?;
        let package = Package {
            name: library.path.clone(),
            libraries: vec![library],
            ..Package::default()
        };
        // A machine that builds for a card need not have its driver working.
        let machines: Vec<_> = self.machines.iter().map(Machine::as_target).collect();
        Some(advise_alone(package, &machines))
    }

    fn objects(&self) -> impl Iterator<Item = Object> {
        // CMake's own trial compilations use other flags.
        let is_trial = |name: &str| {
            name.starts_with("CompilerId") || ["CMakeScratch", "CMakeTmp", ".git"].contains(&name)
        };
        let is_ours = |entry: &walkdir::DirEntry| {
            entry.depth() == 1
                && ["python", "cuda", "trial"]
                    .iter()
                    .any(|name| entry.file_name() == *name)
        };
        let entries = walkdir::WalkDir::new(self.folder)
            .into_iter()
            .filter_entry(move |entry| !is_trial(&name_of(entry.path())) && !is_ours(entry));
        let is_object = |entry: &walkdir::DirEntry| {
            entry
                .path()
                .extension()
                .is_some_and(|suffix| suffix == "o" || suffix == "obj")
        };
        let object = |entry: walkdir::DirEntry| {
            entry
                .metadata()
                .ok()
                .map(|data| (entry.into_path(), data.len(), data.modified().ok()))
        };
        entries.flatten().filter(is_object).filter_map(object)
    }

    /// Watches until `finished` is set, or until it has seen enough.
    pub fn until(&self, finished: &AtomicBool, process: u32) {
        let mut seen = self.earlier.clone();
        let mut right = 0;
        while right < ENOUGH && !finished.load(Ordering::Relaxed) {
            let began = Instant::now();
            for (path, ..) in self.objects().filter(|object| seen.insert(object.clone())) {
                match self.judge(&path) {
                    // After a right one, a wrong one may be the project's code for other GPUs. The last check
                    // decides.
                    Some(report) if report.verdict.is_no() && right == 0 => {
                        self.wrong.get_or_init(|| (path, report));
                        return kill_tree(process);
                    }
                    report => right += usize::from(report.is_some()),
                }
            }
            // A large tree is walked seldom enough to cost the build nothing.
            let next = Instant::now() + (began.elapsed() * 50).max(5 * PAUSE);
            while Instant::now() < next && !finished.load(Ordering::Relaxed) {
                std::thread::sleep(PAUSE);
            }
        }
    }

    /// Why it ended the build, if it did.
    pub fn verdict(&self) -> Option<Built> {
        let (path, report) = self.wrong.get()?;
        Some(stopped(
            format!("Compile: stopped early, as {} lacks the GPU", name_of(path)),
            report,
        ))
    }

    pub fn judge_probe(&self, probe: &Path) -> Option<Built> {
        let title = "Preflight: the tiny kernel would not run on the GPU".to_owned();
        match self.judge(probe) {
            Some(report) => (!report.verdict.runs()).then(|| stopped(title, &report)),
            None => Some(Built {
                failed: Some(title),
                ..Built::default()
            }),
        }
    }
}

fn stopped(title: String, report: &Report) -> Built {
    Built {
        failed: Some(title),
        findings: causes(report),
        ..Built::default()
    }
}

/// The usual fix is to build, which has just been tried.
pub(super) fn causes(report: &Report) -> Vec<crate::Finding> {
    let advise = |finding: &crate::Finding| {
        let fix = "The project calls an nvcc of its own, or ships binaries. In its folder, this shows its flags";
        crate::Finding {
            fixes: Vec::new(),
            ..finding.clone()
        }
        .fix(fix, "kernelfit lint".to_owned())
    };
    report.findings.iter().map(advise).collect()
}
