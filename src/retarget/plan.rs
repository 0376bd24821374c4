//! Says from headers what can be done to each library, what the verdict will be, and how long it takes.

use std::ffi::OsStr;
use std::path::PathBuf;

use kernelfit_fatbin::ImageKind;

use super::{Change, PlannedFile, RetargetPlan, RetargetRequest, count, library, ptxas};
use crate::check::report::{SCHEMA, TargetKind};
use crate::check::scene::Scene;
use crate::check::{judge, judge_alone};
use crate::error::{Error, Result};
use crate::model::inventory::{Library, Package, Section};
use crate::rules::driver::Device;
use crate::rules::package::Subject;
use crate::rules::retarget::Method;
use crate::rules::retarget::{Means, can_be_rewritten};
use crate::sources::http;
use crate::sources::remote::Link;
use crate::sources::requirements;
use crate::sources::target::{Sources, Target, is_conda_name};
use crate::words::{gpu_flags, list, quote_package, quote_path};
use crate::{Code, Finding, JudgedGpu, Machine, Options, Severity, Verdict};

/// Measured rates, in bytes of fatbins a second. Rewriting is mostly deflating, on one core; assembling is per core.
const REWRITING: f64 = 15e6;
const ASSEMBLING: f64 = 60e3;

/// A wheel or library to rewrite.
#[derive(Clone, Debug)]
pub(super) struct Input {
    pub link: Link,
    pub is_wheel: bool,
    pub package: Package,
    /// The libraries that change.
    pub paths: Vec<String>,
    /// Whether it only has to improve: a dependency is judged through the package that loads it.
    pub is_dependency: bool,
}

/// Decides how to make `target` run on every GPU of `machines`.
///
/// `target` is a wheel, its address, a requirement such as `torch==1.13.1`, or one library.
pub fn plan_retarget(
    target: &OsStr,
    machines: &[Machine],
    options: &Options,
    request: &RetargetRequest,
) -> Result<RetargetPlan> {
    let gpus = JudgedGpu::all_known(machines)?;
    let sources = Sources::new(options, machines);
    let machines: Vec<_> = machines.iter().map(Machine::as_target).collect();
    let (link, is_wheel, package) = read(target, &sources)?;
    let (devices, installed) = (Device::all(&machines), ptxas::installed(options));
    let versions: Vec<_> = installed.iter().map(|(version, _)| *version).collect();
    let planner =
        Planner { means: Means { devices: &devices, installed: &versions }, machines: &machines, request };

    let (predicted, _) = planner.means.predict(&package);
    let alone = judge_alone(predicted.clone().into_owned(), &machines);
    let mut plan = RetargetPlan {
        schema: SCHEMA,
        title: package.title(),
        gpus,
        possible: alone.verdict.runs(),
        verdict: alone.verdict,
        files: Vec::new(),
        seconds: 0,
        findings: Vec::new(),
        inputs: Vec::new(),
        machines: machines.clone(),
        request: request.clone(),
    };
    if !plan.possible {
        plan.findings = planner.refusal(&package, alone.findings);
        return Ok(plan);
    }
    let mut scene = Scene::new("", TargetKind::Archive, vec![predicted.into_owned()]);
    planner.add(&mut plan, Input { link, is_wheel, package, paths: Vec::new(), is_dependency: false });
    if is_wheel && !options.no_deps {
        sources.installer()?.add_dependencies(&mut scene, Vec::new());
        planner.add_dependencies(&mut plan, scene, &sources, target)?;
    }
    plan.seconds = plan.files.iter().map(|file| file.seconds).sum();
    Ok(plan)
}

fn read(word: &OsStr, sources: &Sources) -> Result<(Link, bool, Package)> {
    let local = |path: &PathBuf| {
        std::path::absolute(path).ok().and_then(|path| http::file_address(&path)).map(Link::new)
    };
    let target = Target::parse(word)?;
    let link = match &target {
        Target::File(path) | Target::Archive(path) => local(path),
        Target::Address(link) => Some(link.clone()),
        Target::Requirements(requirements) => {
            Some(sources.installer()?.locate(&requirements[0]).and_then(|(link, note)| {
                match note {
                    Some(note) => {
                        Err(Error::new(note.split(", so").next().unwrap_or_default().replacen("No", "no", 1))
                            .with_hint("name the Python that it is for, with --python"))
                    }
                    None => Ok(link),
                }
            })?)
        }
        _ => None,
    };
    let link = link.filter(|link| !is_conda_name(&link.file_name()));
    let link = link.ok_or_else(|| {
        Error::new(format!("{}: retarget takes a wheel, a requirement or one library", word.display()))
    })?;
    let package = match &target {
        Target::File(_) => sources.scenes(&target)?.swap_remove(0).packages.swap_remove(0),
        Target::Archive(_) => sources.bundles(&target)?[0].inventory(false)?,
        _ => sources.index()?.fetcher.inventory(&link)?,
    };
    match package.unreadable.first() {
        Some(file) => Err(Error::new(format!("{}: {}: {}", link.file_name(), file.path, file.cause))),
        None => Ok((link, !matches!(target, Target::File(_)), package)),
    }
}

struct Planner<'a> {
    means: Means<'a>,
    machines: &'a [Machine],
    request: &'a RetargetRequest,
}

impl Planner<'_> {
    fn file(&self, package: &Package, library: &Library) -> Option<PlannedFile> {
        let (mut changes, mut seconds) = (Vec::new(), 0.0);
        let cores = rayon::current_num_threads() as f64;
        for group in library.groups.iter().filter(|group| group.section != Section::Relocatable) {
            let (mut images, toolkit) = (group.images.clone(), group.toolkit.or_else(|| library.cuda()));
            for remedy in self.means.apply(&mut images, toolkit, library.os) {
                count(&mut changes, Change::of(&remedy, group.fatbins));
                // Its PTX is taken for an equal share of a fatbin's bytes.
                let share = if remedy.method == Method::Assemble {
                    group.bytes as f64 / group.images.len() as f64
                } else {
                    0.0
                };
                seconds += share / ASSEMBLING / cores.min(group.fatbins as f64);
            }
            let unused = library::unused(&images, toolkit, library, self.means.devices);
            let dropped = unused.into_iter().filter(|_| self.request.slim && group.section == Section::Main);
            dropped.for_each(|image| count(&mut changes, Change::dropping(image, group.fatbins)));
            seconds += group.bytes as f64 / REWRITING;
        }
        changes.sort_by_key(|change| change.method);
        let (package, path) = (package.name.clone(), library.path.clone());
        (!changes.is_empty()).then(|| PlannedFile { package, path, changes, seconds: seconds.ceil() as u64 })
    }

    fn add(&self, plan: &mut RetargetPlan, mut input: Input) {
        let libraries = input.package.libraries.iter().filter(|library| can_be_rewritten(library));
        let files: Vec<_> = libraries.filter_map(|library| self.file(&input.package, library)).collect();
        input.paths = files.iter().map(|file| file.path.clone()).collect();
        plan.inputs.extend((!files.is_empty()).then_some(input));
        plan.files.extend(files);
    }

    fn flags(&self) -> String {
        gpu_flags(self.means.devices.iter().map(|device| device.cc))
    }

    fn other_ways(&self, finding: Finding, package: &Package) -> Finding {
        let flags = self.flags();
        let finding = match crate::catalog::TORCH_FAMILY.iter().find(|name| package.is(name)) {
            Some(name) => {
                finding.fix("Install a build that runs", format!("kernelfit resolve {name}{flags}"))
            }
            None => finding,
        };
        let source = package.version.as_ref().map_or("SOURCE".to_owned(), |version| {
            quote_package(&format!("{}=={}", package.name, version.split('+').next().unwrap_or_default()))
        });
        finding.fix("Build it from its source", format!("kernelfit build {source}{flags}"))
    }

    /// The causes that would remain, each with the reason why no method removes it.
    fn refusal(&self, package: &Package, mut causes: Vec<Finding>) -> Vec<Finding> {
        causes.retain(|finding| finding.severity == Severity::Error);
        let has_ptx = package
            .libraries
            .iter()
            .flat_map(|library| &library.groups)
            .flat_map(|group| &group.images)
            .any(|image| image.kind == ImageKind::Ptx);
        let reason = |code| match code {
            _ if !package.libraries.iter().any(can_be_rewritten) && !package.libraries.is_empty() => {
                " Only libraries, programs and fatbins can be rewritten."
            }
            Code::GpuTooOld if has_ptx => {
                " Machine code does not carry over to an older generation, and lowering PTX is unsound, as host code chooses launch shapes by its target."
            }
            Code::GpuTooOld | Code::GpuTooNew | Code::ArchMissing => {
                " Machine code does not carry over to another generation, and these kernels have no PTX that could be assembled for this one."
            }
            Code::PtxTooNew => {
                " No ptxas both reads that PTX and writes machine code that this driver loads."
            }
            _ => "",
        };
        let explain = |mut finding: Finding| {
            finding.message += reason(finding.code);
            finding.fixes.retain(crate::Fix::updates_the_driver);
            self.other_ways(Finding { symptom: None, package: None, ..finding }, package)
        };
        causes.into_iter().map(explain).collect()
    }

    /// `scene` holds the predicted package, then its dependencies.
    fn add_dependencies(
        &self,
        plan: &mut RetargetPlan,
        mut scene: Scene,
        sources: &Sources,
        target: &OsStr,
    ) -> Result<()> {
        for unread in std::mem::take(&mut scene.packages[0].unreadable) {
            let message =
                format!("Whether {} has code for the GPU is not known: {}.", unread.path, unread.cause);
            plan.findings.push(Finding::new(Code::Caveat, Severity::Warning, &plan.title, message));
        }
        let lacking = |packages: &[Package], limit: Verdict| {
            let subject = Subject::new(&packages[0], packages);
            let files = self.means.devices.iter().flat_map(|device| subject.assess(device).files);
            let owners =
                files.filter(|file| file.part.counts() && file.fit.verdict > limit).map(|file| file.owner);
            let mut places: Vec<_> = owners
                .filter_map(|owner| packages.iter().position(|package| std::ptr::eq(package, owner)))
                .filter(|place| *place > 0)
                .collect();
            places.sort();
            places.dedup();
            places
        };
        let predicted: Vec<_> =
            scene.packages.iter().map(|package| self.means.predict(package).0.into_owned()).collect();
        let hopeless = lacking(&predicted, Verdict::RunsJit);
        for place in lacking(&scene.packages, Verdict::Runs) {
            let dependency = &scene.packages[place];
            if self.request.with_dependencies && predicted[place] != *dependency && !hopeless.contains(&place)
            {
                let pin = requirements::parse(&format!(
                    "{}=={}",
                    dependency.name,
                    dependency.version.as_deref().unwrap_or("*")
                ))?;
                let link = sources.installer()?.locate(&pin)?.0;
                let package = sources.index()?.fetcher.inventory(&link)?;
                self.add(
                    plan,
                    Input { link, is_wheel: true, package, paths: Vec::new(), is_dependency: true },
                );
                scene.packages[place] = predicted[place].clone();
                continue;
            }
            let gpus = list(&plan.gpus, "or");
            let error = |message| Finding::new(Code::ArchMissing, Severity::Error, &dependency.name, message);
            let message = format!("Its dependency {} lacks {gpus} too", dependency.title());
            let again = format!(
                "kernelfit retarget {}{} --with-deps",
                quote_path(&target.to_string_lossy()),
                self.flags()
            );
            plan.findings.extend(match () {
                () if hopeless.contains(&place) => {
                    Some(self.other_ways(
                        error(format!("{message}, and no method serves it.")),
                        &scene.packages[0],
                    ))
                }
                () if lacking(&scene.packages, Verdict::RunsJit).contains(&place) => {
                    Some(error(format!("{message}.")).fix("Retarget that as well", again))
                }
                () => (predicted[place] != *dependency).then(|| {
                    Finding::note(
                        &dependency.name,
                        format!("The driver will still compile the PTX of {}.", dependency.title()),
                    )
                    .fix("Assemble that as well", again)
                }),
            });
        }
        scene.packages.retain(|package| !package.is("torch") || package.title() == plan.title);
        plan.verdict = judge(&[scene], self.machines)
            .packages
            .first()
            .and_then(|package| package.results.iter().map(|result| result.verdict).max())
            .unwrap_or(plan.verdict);
        Ok(())
    }
}
