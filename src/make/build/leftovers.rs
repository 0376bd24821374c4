//! What a stopped build leaves running or locked.

use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};

/// Every process of a build has this variable, with the build's folder.
pub(super) const FOLDER_VARIABLE: &str = "KERNELFIT_BUILD_FOLDER";

/// Empty input through which a child holds the lock. If it outlives a killed run, the next one waits for it.
pub(super) fn holding(lock: &File) -> std::io::Result<Stdio> {
    Ok(if cfg!(unix) {
        lock.try_clone()?.into()
    } else {
        Stdio::null()
    })
}

fn processes(details: ProcessRefreshKind) -> Option<System> {
    let mut system = System::new().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, details);
    Some(system)
}

/// pip and ninja give their children other input, so a killed run's compilers may go on without the lock.
pub(super) fn kill_orphans(folder: &Path) {
    let mark = OsString::from(format!("{FOLDER_VARIABLE}={}", folder.display()));
    let system = processes(ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
    let all = system.iter().flat_map(|system| system.processes().values());
    for orphan in all.filter(|process| process.environ().contains(&mark)) {
        orphan.kill();
    }
}

pub(super) fn kill_tree(root: u32) {
    let Some(system) = processes(ProcessRefreshKind::nothing()) else {
        return;
    };
    let mut doomed = vec![sysinfo::Pid::from_u32(root)];
    while let Some(id) = doomed.pop() {
        system.process(id).map(Process::kill);
        doomed.extend(
            system
                .processes()
                .values()
                .filter(|process| process.parent() == Some(id))
                .map(Process::pid),
        );
    }
}

/// A killed git leaves files that stop every later one. The caller holds the lock on this checkout.
pub(super) fn unlock_git(checkout: &Path) {
    let entries = walkdir::WalkDir::new(checkout.join(".git"))
        .follow_root_links(false)
        .into_iter();
    let entries = entries
        .filter_entry(|entry| entry.file_name() != "objects")
        .flatten();
    for entry in entries.filter(|entry| {
        entry
            .path()
            .extension()
            .is_some_and(|suffix| suffix == "lock")
    }) {
        let _ = std::fs::remove_file(entry.path());
    }
}
