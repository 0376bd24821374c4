//! Makes a wheel of one part, in a copy. CUDA code goes through `build`, and anything else through pip.

use std::path::{Path, PathBuf};

use super::Work;
use super::install::Site;
use super::parts::{Kind, Part};
use crate::Options;
use crate::apply::{ProjectCopy, finish};
use crate::error::{Context, Error, Result};
use crate::files::{self, children, name_of};
use crate::make::build::{
    BuildRequest, PLANNED_GPUS, cause_in, plan_build, toolchain_for_run_time,
};
use crate::project::needs::package::files_below;
use crate::project::needs::tables::RunTimeCompiler;
use crate::sources::cache::fingerprint;

/// What `probe.py` exits with for a package that compiles no CUDA code.
const WITHOUT_CUDA: i32 = 10;
/// A change to such a file calls for a new build. The Python files are used where they are.
const BUILD_INPUTS: [&str; 13] = [
    "setup.py",
    "setup.cfg",
    ".toml",
    "CMakeLists.txt",
    ".cu",
    ".cuh",
    ".c",
    ".cc",
    ".cpp",
    ".h",
    ".hpp",
    ".pyx",
    ".pxd",
];

impl Work<'_> {
    /// The same for as long as the wheel would be.
    pub(super) fn key_of(&self, part: &Part) -> String {
        let mut stamps = Vec::new();
        if part.kind == Kind::Folder {
            for path in files_below(&part.package.folder) {
                if BUILD_INPUTS.iter().any(|end| name_of(&path).ends_with(end)) {
                    let stamp = path
                        .metadata()
                        .ok()
                        .map(|own| (own.len(), own.modified().ok()));
                    stamps.push((self.needs.shown(&path), stamp));
                }
            }
        }
        let gpus: Vec<_> = self
            .machines
            .iter()
            .flat_map(|machine| &machine.gpus)
            .map(|gpu| &gpu.cc)
            .collect();
        let host = self.host().map(|put| put.offer.version.to_string());
        let compiled_for =
            (part.package.has_extension || part.package.may_have_cuda).then_some((host, gpus));
        fingerprint(&(&part.label, stamps, compiled_for))
    }

    /// The options with which `build` and `check` see the new environment.
    pub(super) fn options_within(&self) -> Options {
        Options {
            env: Some(self.environment.clone()),
            python: None,
            platform: None,
            ..self.options.clone()
        }
    }

    /// The wheel stays in the environment, where its pylock.toml finds it.
    pub(super) fn wheel_of(&self, part: &Part, key: &str, site: &Site) -> Result<PathBuf> {
        let folder = site.own.join("wheels").join(key);
        let made = |folder: &Path| {
            children(folder)
                .into_iter()
                .find(|path| name_of(path).ends_with(".whl"))
        };
        if let Some(wheel) = made(&folder) {
            return Ok(wheel);
        }
        let name = &part.package.name;
        self.options.report_step(&format!("Building {name}"), 0, 0);
        let unfinished = folder.with_extension("part");
        let _ = std::fs::remove_dir_all(&unfinished);
        std::fs::create_dir_all(&unfinished).about(unfinished.display())?;
        if part.package.may_have_cuda && self.compiles_cuda(part, site)? {
            let options = self.options_within();
            let source = part.package.folder.to_string_lossy();
            plan_build(&source, self.machines, &options, &BuildRequest::default())?
                .wheels(&unfinished, &options)?;
        } else {
            self.build_with_pip(part, site, &unfinished)?;
        }
        std::fs::rename(&unfinished, &folder).about(folder.display())?;
        made(&folder)
            .ok_or_else(|| Error::new(format!("the build of {name} ended without a wheel")))
    }

    /// A package may reach for files above its own folder, so a repository is copied whole.
    fn copy_of(&self, part: &Part) -> Result<ProjectCopy> {
        let top = if part.kind == Kind::Folder {
            &self.needs.root
        } else {
            &part.checkout
        };
        ProjectCopy::of(top, std::slice::from_ref(&part.package.folder))
            .about(format_args!("a copy of {}", part.label))
    }

    fn compiles_cuda(&self, part: &Part, site: &Site) -> Result<bool> {
        let copy = self.copy_of(part)?;
        let (folder, _held) = files::temporary_folder().about(std::env::temp_dir().display())?;
        for (name, text) in [
            ("probe.py", include_str!("probe.py")),
            ("kernelfit_planned_gpus.py", PLANNED_GPUS),
        ] {
            std::fs::write(folder.path().join(name), text).about(folder.path().display())?;
        }
        let gpus = self.machines.iter().flat_map(|machine| &machine.gpus);
        let gpus: Vec<_> = gpus
            .filter_map(|gpu| gpu.cc.last())
            .map(ToString::to_string)
            .collect();
        let mut command = site.python();
        command
            .arg("-B")
            .arg(folder.path().join("probe.py"))
            .current_dir(copy.inside(&part.package.folder));
        command
            .env("KERNELFIT_BUILD_GPUS", gpus.join(";"))
            .env("FORCE_CUDA", "1")
            .env("CUDA_HOME", folder.path());
        Ok(finish(&mut command, Some(&site.lock))?.status.code() != Some(WITHOUT_CUDA))
    }

    /// First among the environment's own packages, which are of the project's time. A package that names other build
    /// tools then gets those, in isolation.
    fn build_with_pip(&self, part: &Part, site: &Site, output: &Path) -> Result<()> {
        let name = &part.package.name;
        let log = site.own.join("logs").join(format!("{name}.log"));
        let mut printed = String::new();
        for is_isolated in [false, true] {
            let copy = self.copy_of(part)?;
            let mut command = site.pip();
            command
                .args([
                    "wheel",
                    "--verbose",
                    "--no-deps",
                    "--no-cache-dir",
                    "--ignore-requires-python",
                    "--wheel-dir",
                ])
                .arg(output);
            command
                .args((!is_isolated).then_some("--no-build-isolation"))
                .arg(copy.inside(&part.package.folder));
            command
                .envs(self.options.for_pip())
                .env("PYTHONDONTWRITEBYTECODE", "1");
            let ended = finish(&mut command, Some(&site.lock))?;
            if ended.status.success() {
                return Ok(());
            }
            printed +=
                &copy.as_at_home(&crate::decode::text(&[ended.stdout, ended.stderr].concat()));
            // In isolation it would be compiled against another host.
            if part
                .package
                .build_imports
                .iter()
                .any(|(module, _)| crate::model::known::host(module).is_some())
            {
                break;
            }
        }
        let printed = crate::model::address::without_secrets(&printed);
        files::write_atomically(&log, printed.as_bytes()).about(log.display())?;
        let cause = cause_in(&printed).map(|cause| format!(": {}", cause.trim_end_matches('.')));
        Err(Error::new(format!(
            "the build of {name} failed{}. Its log is {}",
            cause.unwrap_or_default(),
            log.display()
        )))
    }

    /// How the project compiles kernels while it runs, if it has any that no package of its own builds.
    pub(super) fn run_time_compiler(&self) -> Option<&'static RunTimeCompiler> {
        let compiler = self.needs.framework()?.0.compiler.as_ref()?;
        let is_loose = |path: &PathBuf| {
            let builds_it = |own: &crate::project::needs::package::SourcePackage| {
                own.may_have_cuda && path.starts_with(&own.folder)
            };
            !self.needs.tree.iter().any(builds_it)
        };
        let has_kernels = files_below(&self.needs.root)
            .iter()
            .any(|path| name_of(path).ends_with(".cu") && is_loose(path));
        let call = regex::bytes::RegexBuilder::new(&compiler.call)
            .unicode(false)
            .build()
            .ok()?;
        let calls_it = |path: &PathBuf| {
            is_loose(path)
                && files::read_text(path).is_ok_and(|text| call.is_match(text.as_bytes()))
        };
        (has_kernels && !cfg!(windows) && self.needs.code.files.iter().any(calls_it))
            .then_some(compiler)
    }

    pub(super) fn run_time_variables(
        &self,
        site: &Site,
    ) -> Result<std::collections::BTreeMap<String, String>> {
        toolchain_for_run_time(
            &site.own.join("compiler"),
            self.machines,
            &self.options_within(),
        )
    }
}
