//! The end of a build: check, label, and say how to install.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use pep440_rs::Version;

use super::project::Kind;
use super::run::Runner;
use super::step::{Stage, Step, words};
use super::{BuildPlan, Built, Setup};
use crate::check::judge;
use crate::check::scene::Scene;
use crate::error::{Context, Error, Result};
use crate::files::{self, children, name_of};
use crate::model::inventory::Package;
use crate::repack::{self, RECORD_NAME, install, with_local};
use crate::sources::metadata::WheelName;
use crate::sources::wheel::Wheel;
use crate::sources::{bundle, folder};
use crate::{Code, Finding, Machine, Platform, Severity, TargetKind, Verdict};

impl Setup {
    pub(super) fn finish(&self, runner: &mut Runner, output: &Path) -> Result<Built> {
        let (work, project) = (Path::new(&self.folder), &self.inner.project);
        let (file, name) = match project.kind {
            Kind::Cmake => self.pack_cmake(runner, output)?,
            _ => {
                let made =
                    children(&work.join("dist")).into_iter().find(|path| name_of(path).ends_with(".whl"));
                let wheel = Wheel::at(&made.ok_or_else(|| {
                    Error::new(format!("the build ended without a wheel: see {}", runner.log_path.display()))
                })?)?;
                let name = repack::name_of(&wheel)?;
                let name = WheelName { version: with_local(&name.version, &self.label), ..name };
                (
                    repack::relabel(
                        &wheel,
                        &name,
                        HashMap::new(),
                        &self.inner.record,
                        &output.join(name.file_name()),
                    )?,
                    name,
                )
            }
        };
        let (options, path) = (runner.options, output.join(name.file_name()));
        options.report_step("Check the wheel", 0, 0);
        let machines: Vec<_> = self.inner.machines.iter().map(Machine::as_target).collect();
        let package = bundle::Bundle::Wheel(Wheel::at(file.path())?).inventory(false)?;
        let toolkit_note = self.needs_toolkit(&package);
        let report =
            judge(&[Scene::new(path.display().to_string(), TargetKind::Archive, vec![package])], &machines);
        if !report.verdict.runs() {
            let findings = match report.verdict {
                Verdict::NoCuda => vec![
                    Finding::new(Code::NoGpuCode, Severity::Error, &project.name, "The project's build left its CUDA code out.")
                        .fix("Find its switch for CUDA, and pass it with --set NAME=VALUE. Some projects ask torch for a GPU and must be built beside one", None),
                ],
                _ => super::watch::causes(&report),
            };
            let failed = format!("Check the wheel: its verdict is {}, so it is withheld", report.verdict);
            return Ok(Built { failed: Some(failed), findings, report: Some(report), ..Built::default() });
        }
        files::keep_as(file, &path).about(path.display())?;
        let (install, mut findings) = install::advice(&path, options)?;
        findings.extend(toolkit_note);
        Ok(Built {
            wheel: Some(path),
            install: Some(install),
            report: Some(report),
            findings,
            ..Built::default()
        })
    }

    /// An extension gets NVIDIA's libraries from its torch. Anything else gets them from the toolkit.
    fn needs_toolkit(&self, package: &Package) -> Option<Finding> {
        let mut needed: Vec<_> = package
            .libraries
            .iter()
            .flat_map(|library| &library.needed)
            .filter(|name| !name.starts_with("libcuda."))
            .collect();
        needed.sort();
        let message = format!(
            "The wheel does not hold {}. Here it finds them in the toolchain, so keep that. On another machine, put those of CUDA {} on the library path.",
            crate::words::list(&needed, "and"),
            self.tools[0].version
        );
        (!needed.is_empty() && !self.inner.project.is_built_against_torch())
            .then(|| Finding::note(&package.name, message))
    }

    /// Packs what the project installs. Without install rules, its programs and libraries are taken.
    fn pack_cmake(&self, runner: &mut Runner, output: &Path) -> Result<(tempfile::NamedTempFile, WheelName)> {
        let work = Path::new(&self.folder);
        let (build, installed) = (work.join("build"), work.join("installed"));
        let _ = std::fs::remove_dir_all(&installed);
        if !runner.step(
            &Step::run(
                Stage::Compile,
                "Pack the wheel",
                words(["cmake", "--install", &build.to_string_lossy()]),
                None,
            ),
            None,
        )? {
            return Err(Error::new(format!("cmake --install failed: see {}", runner.log_path.display())));
        }
        let mut members =
            if installed.is_dir() { folder::walk(&installed, &installed, |_| false)? } else { Vec::new() };
        if members.is_empty() {
            let products = folder::walk(&build, &build, |entry| entry.file_name() == "CMakeFiles")?;
            members.extend(products.into_iter().filter_map(|(_, path)| Some((place_of(&path)?, path))));
            members.sort();
            members.dedup_by(|a, b| a.0 == b.0);
        }
        members.retain(|(_, path)| path.is_file());
        let (project, platform) = (&self.inner.project, self.inner.platform);
        let name = WheelName {
            name: project.name.clone(),
            version: with_local(project.version.as_ref().unwrap_or(&Version::new([0])), &self.label),
            build: String::new(),
            python: "py3".into(),
            abi: "none".into(),
            platform: if platform == Platform::WindowsX86_64 {
                "win_amd64".into()
            } else {
                format!("linux_{}", platform.cpu())
            },
        };
        Ok((repack::pack(&name, &members, &self.inner.record, &output.join(name.file_name()))?, name))
    }
}

fn place_of(product: &Path) -> Option<String> {
    use kernelfit_fatbin::Format;
    let name = name_of(product);
    let folder = match kernelfit_fatbin::sniff(&bundle::read_head(std::fs::File::open(product).ok()?).ok()?)?
    {
        Format::Pe => "Scripts",
        Format::Elf if !bundle::is_named_like_code(&name) => "bin",
        Format::Elf | Format::Archive => "lib",
        _ => return None,
    };
    Some(format!("{folder}/{name}"))
}

impl BuildPlan {
    /// The wheel in `output` that was built from the same source, versions and flags.
    pub fn done_in(&self, output: &Path) -> Option<PathBuf> {
        let key = &self.setup.as_ref()?.inner.record["build"]["key"];
        let record = |path: &Path| {
            serde_json::from_str::<serde_json::Value>(&Wheel::at(path).ok()?.info(RECORD_NAME).ok()??).ok()
        };
        let mut wheels = children(output).into_iter().filter(|path| name_of(path).ends_with(".whl"));
        wheels.find(|path| record(path).is_some_and(|record| record["build"]["key"] == *key))
    }
}
