//! The machine that builds: this one, with what it has, or another, of which only the platform is known.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::step::variable;
use crate::error::Result;
use crate::machine::{command, toolkits};
use crate::model::platform::Os;
use crate::sources::cache::Cache;
use crate::{CudaVersion, Options, Platform, files};

const GB: u64 = 1 << 30;

pub(crate) struct Builder {
    pub platform: Platform,
    pub is_here: bool,
    /// The folder of the cache.
    pub cache: String,
}

/// The Visual Studio developer prompt that this runs in.
pub(super) struct Prompt {
    /// As `_MSC_VER` gives it.
    pub compiler: u16,
    pub target: String,
}

impl Prompt {
    /// Toolset 14.29 is compiler 19.29.
    pub fn new(toolset: &str, target: String) -> Option<Self> {
        let minor: u16 = toolset
            .trim()
            .strip_prefix("14.")?
            .split('.')
            .next()?
            .parse()
            .ok()
            .filter(|minor| *minor < 100)?;
        Some(Self {
            compiler: 1900 + minor,
            target,
        })
    }
}

impl Builder {
    pub fn new(options: &Options, elsewhere: bool) -> Result<Self> {
        let platform = options.platform.unwrap_or(Platform::host());
        let is_here = !elsewhere && platform == Platform::host();
        let cache = match is_here {
            true => Cache::new(options)
                .room("")?
                .components()
                .collect::<PathBuf>()
                .display()
                .to_string(),
            false => variable("cache"),
        };
        Ok(Self {
            platform,
            is_here,
            cache,
        })
    }

    pub fn is_windows(&self) -> bool {
        self.platform.os() == Os::Windows
    }

    pub fn program(&self, name: &str) -> Option<PathBuf> {
        files::programs(name).next().filter(|_| self.is_here)
    }

    /// Scripts for another machine ask for one.
    pub fn has_conda(&self) -> bool {
        !self.is_here
            || ["micromamba", "mamba", "conda"]
                .iter()
                .any(|name| self.program(name).is_some())
    }

    /// Whether apt has this suite's packages. A script finds out when it runs.
    pub fn may_have_debian(&self, suite: &str) -> bool {
        let release = || files::read_text(Path::new("/etc/os-release")).unwrap_or_default();
        !self.is_here
            || self.program("apt-get").is_some()
                && release()
                    .lines()
                    .any(|line| line == format!("VERSION_CODENAME={suite}"))
    }

    pub fn toolkits(&self) -> Vec<(CudaVersion, PathBuf)> {
        if self.is_here {
            toolkits::installed()
        } else {
            Vec::new()
        }
    }

    /// Every g++ with its major version: those that variables name, the default one, then the newest first.
    pub fn compilers(&self) -> impl Iterator<Item = (u16, PathBuf)> {
        let named = ["CUDAHOSTCXX", "CXX"]
            .into_iter()
            .filter_map(files::variable);
        let names = named
            .chain(["g++".to_owned()])
            .chain((5..=20).rev().map(|major| format!("g++-{major}")));
        names
            .filter_map(|name| self.program(&name))
            .filter_map(|path| Some((gcc_major(&path)?, path)))
    }

    pub(super) fn prompt(&self) -> Option<Prompt> {
        Prompt::new(
            &files::variable("VCToolsVersion")?,
            files::variable("VSCMD_ARG_TGT_ARCH").unwrap_or_default(),
        )
    }

    /// As many as the cores and the free memory allow.
    pub fn jobs(&self, gb_per_job: u64) -> usize {
        let Ok(mut system) = sysinfo::System::new() else {
            return 1;
        };
        system.refresh_memory();
        let limit = system
            .cgroup_limits()
            .map_or(u64::MAX, |limits| limits.total_memory);
        let by_memory = (system.available_memory().min(limit) / GB / gb_per_job).max(1) as usize;
        by_memory.min(std::thread::available_parallelism().map_or(1, usize::from))
    }

    pub fn free_gb(&self) -> Option<u64> {
        let folder = Path::new(&self.cache)
            .ancestors()
            .find_map(|folder| folder.canonicalize().ok())
            .filter(|_| self.is_here)?;
        let disks = sysinfo::Disks::new_with_refreshed_list().ok()?;
        let holding = disks
            .iter()
            .filter(|disk| folder.starts_with(disk.mount_point()));
        let disk = holding.max_by_key(|disk| disk.mount_point().as_os_str().len())?;
        // Network file systems are not listed, and would pass for the disk that they are mounted on.
        is_same_device(&folder, disk.mount_point()).then(|| disk.available_space() / GB)
    }
}

fn is_same_device(a: &Path, b: &Path) -> bool {
    cfg_select! {
        unix => {
            let device = |path: &Path| path.metadata().ok().map(|data| std::os::unix::fs::MetadataExt::dev(&data));
            device(a) == device(b)
        }
        _ => a.components().next() == b.components().next(),
    }
}

/// `None` for a program that is not gcc.
pub(super) fn gcc_major(compiler: &Path) -> Option<u16> {
    let macros = command::run(Command::new(compiler).args(["-dM", "-E", "-x", "c++", "-"]))
        .ok()?
        .text;
    let major = macros
        .lines()
        .find_map(|line| line.strip_prefix("#define __GNUC__ "))?;
    major
        .trim()
        .parse()
        .ok()
        .filter(|_| !macros.contains("__clang__"))
}
