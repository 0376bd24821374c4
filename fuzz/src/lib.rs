//! What the fuzz targets share: a scratch machine, and inputs that hold several files.

use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};
use std::sync::LazyLock;

use kernelfit::{Gpu, Machine, Options};

/// Parts the files of one input. Each starts with a line that holds its name.
const SEPARATOR: &[u8] = b"\n@@@";

pub struct Scratch {
    pub options: Options,
    pub machines: [Machine; 2],
}

/// The process moves into a folder of its own, with stand-ins for the machine's tools and no network.
pub static SCRATCH: LazyLock<Scratch> = LazyLock::new(|| {
    let root = std::env::temp_dir().join(format!("kernelfit-fuzz-{}", std::process::id()));
    std::fs::create_dir_all(root.join("bin")).unwrap();
    std::env::set_current_dir(&root).unwrap();
    for tool in ["sinfo", "nvidia-smi"] {
        let path = root.join("bin").join(tool);
        std::fs::write(&path, format!("#!/bin/sh\nexec /bin/cat input/{tool}\n")).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    for (name, value) in [
        ("PATH", "bin"),
        ("HOME", "input"),
        ("KERNELFIT_CACHE_DIR", "input/cache"),
    ] {
        // SAFETY: no other thread reads the environment yet.
        unsafe { std::env::set_var(name, root.join(value)) };
    }
    let mut options = Options::default();
    (options.offline, options.python) = (true, "3.10".parse().ok());
    let machine =
        |gpu, driver: &str| Machine::new(vec![Gpu::named(gpu).unwrap()], driver.parse().ok());
    Scratch {
        options,
        machines: [machine("K40", ""), machine("3090", "535")],
    }
});

pub fn members(data: &[u8]) -> Vec<(&str, &[u8])> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(data, SEPARATOR).chain([data.len()]);
    let parts = ends.map(|end| &data[std::mem::replace(&mut start, end + SEPARATOR.len())..end]);
    parts
        .filter_map(|part| {
            let end = memchr::memchr(b'\n', part)?;
            Some((std::str::from_utf8(&part[..end]).ok()?, &part[end + 1..]))
        })
        .collect()
}

/// Makes these the only files of the folder `input`.
pub fn lay_out(files: &[(&str, &[u8])]) -> &'static Scratch {
    let scratch = &*SCRATCH;
    let _ = std::fs::remove_dir_all("input");
    std::fs::create_dir("input").unwrap();
    for (name, bytes) in files {
        let path = Path::new("input").join(name);
        if path
            .components()
            .all(|part| matches!(part, Component::Normal(_)))
        {
            let _ = std::fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| std::fs::write(path, bytes));
        }
    }
    scratch
}

impl Scratch {
    /// Judges a target, which may be refused. What could not be read must never pass.
    pub fn check(&self, target: &str) {
        let Ok(report) = kernelfit::check(&[target], &self.machines, &self.options) else {
            return;
        };
        let is_unreadable = |finding: &kernelfit::Finding| {
            (finding.code, finding.severity)
                == (kernelfit::Code::UnreadableFile, kernelfit::Severity::Error)
        };
        assert!(!report.verdict.runs() || !report.findings.iter().any(is_unreadable));
        serde_json::to_vec(&report).unwrap();
    }
}
