//! Says from headers what can be done to each library, what the verdict will be, and how long it takes.

use std::ffi::OsStr;
use std::path::PathBuf;

use kernelfit_fatbin::ImageKind;

use super::{Change, PlannedFile, RetargetPlan, RetargetRequest, count, library, ptxas};
use crate::catalog::family::Family;
use crate::error::{Error, Result};
use crate::model::installation::Installation;
use crate::model::installation::TargetKind;
use crate::model::inventory::{Library, Section};
use crate::model::package::Package;
use crate::model::requirement;
use crate::model::wheel_name::is_conda_name;
use crate::plan::advice::advise_alone;
use crate::report::SCHEMA;
use crate::report::action::Action;
use crate::report::command::Command;
use crate::rules::driver::Device;
use crate::rules::installation::Judge;
use crate::rules::package::Subject;
use crate::rules::retarget::Method;
use crate::rules::retarget::{Means, can_be_rewritten};
use crate::sources::http;
use crate::sources::open::Sources;
use crate::sources::remote::Link;
use crate::sources::target::Target;
use crate::words::list;
use crate::{Code, Finding, JudgedGpu, Machine, Options, Severity, Verdict};

/// Measured rates, in bytes of fatbins a second. Rewriting is mostly deflating, on one core; assembling is
/// per core.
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
    let devices = Device::all(&machines);
    let installed = ptxas::installed(options);
    let versions: Vec<_> = installed.iter().map(|(version, _)| *version).collect();
    let planner = Planner {
        means: Means {
            devices: &devices,
            installed: &versions,
        },
        machines: &machines,
        request,
    };

    let (predicted, _) = planner.means.predict(&package);
    let alone = advise_alone(predicted.clone().into_owned(), &machines);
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
    let mut installation = Installation::new("", TargetKind::Archive, vec![predicted.into_owned()]);
    planner.add(
        &mut plan,
        Input {
            link,
            is_wheel,
            package,
            paths: Vec::new(),
            is_dependency: false,
        },
    );
    if is_wheel && !options.no_deps {
        sources
            .expander()?
            .add_dependencies(&mut installation, Vec::new());
        planner.add_dependencies(&mut plan, installation, &sources, target)?;
    }
    plan.seconds = plan.files.iter().map(|file| file.seconds).sum();
    Ok(plan)
}

fn read(word: &OsStr, sources: &Sources) -> Result<(Link, bool, Package)> {
    let local = |path: &PathBuf| {
        std::path::absolute(path)
            .ok()
            .and_then(|path| http::file_address(&path))
            .map(Link::new)
    };
    let target = Target::parse(word)?;
    let link = match &target {
        Target::File(path) | Target::Archive(path) => local(path),
        Target::Address(link) => Some(link.clone()),
        Target::Requirements(requirements) => {
            let (link, misfit) = sources.expander()?.locate(&requirements[0])?;
            if let Some(misfit) = misfit {
                let error = Error::new(format!(
                    "no wheel of {} installs on {}",
                    misfit.requirement, misfit.system
                ));
                return Err(error.with_hint("name the Python that it is for, with --python"));
            }
            Some(link)
        }
        _ => None,
    };
    let link = link.filter(|link| !is_conda_name(&link.file_name()));
    let link = link.ok_or_else(|| {
        Error::new(format!(
            "{}: retarget takes a wheel, a requirement or one library",
            word.display()
        ))
    })?;
    let package = match &target {
        Target::File(_) => sources
            .installations(&target)?
            .swap_remove(0)
            .packages
            .swap_remove(0),
        Target::Archive(_) => sources.bundles(&target)?[0].inventory(false)?,
        _ => sources.index()?.fetcher.inventory(&link)?,
    };
    match package.unreadable.first() {
        Some(file) => Err(Error::new(format!(
            "{}: {}: {}",
            link.file_name(),
            file.path,
            file.cause
        ))),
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
        let mut changes = Vec::new();
        let mut seconds = 0.0;
        let cores = rayon::current_num_threads() as f64;
        for group in library
            .groups
            .iter()
            .filter(|group| group.section != Section::Relocatable)
        {
            let mut images = group.images.clone();
            let toolkit = group.toolkit.or_else(|| library.cuda());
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
            let dropped = unused
                .into_iter()
                .filter(|_| self.request.slim && group.section == Section::Main);
            dropped.for_each(|image| count(&mut changes, Change::dropping(image, group.fatbins)));
            seconds += group.bytes as f64 / REWRITING;
        }
        changes.sort_by_key(|change| change.method);
        let package = package.name.clone();
        let path = library.path.clone();
        (!changes.is_empty()).then(|| PlannedFile {
            package,
            path,
            changes,
            seconds: seconds.ceil() as u64,
        })
    }

    fn add(&self, plan: &mut RetargetPlan, mut input: Input) {
        let libraries = input
            .package
            .libraries
            .iter()
            .filter(|library| can_be_rewritten(library));
        let files: Vec<_> = libraries
            .filter_map(|library| self.file(&input.package, library))
            .collect();
        input.paths = files.iter().map(|file| file.path.clone()).collect();
        plan.inputs.extend((!files.is_empty()).then_some(input));
        plan.files.extend(files);
    }

    fn for_these_gpus(&self, command: Command) -> Command {
        command.with_gpus(self.means.devices.iter().map(|device| device.cc))
    }

    fn other_ways(&self, mut finding: Finding, package: &Package) -> Finding {
        if Family::of(&package.name).is_some() {
            let resolve = Command::run("kernelfit resolve")
                .with(crate::model::known::canonical(&package.name));
            finding = finding.fix(
                "Install a build that runs",
                self.for_these_gpus(resolve).to_string(),
            );
        }
        let source = match package.parsed_version() {
            Some(version) => format!("{}=={}", package.name, version.without_local()),
            None => "SOURCE".to_owned(),
        };
        let build = self.for_these_gpus(Command::run("kernelfit build").with_package(&source));
        finding.fix("Build it from its source", build.to_string())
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
            _ if !package.libraries.iter().any(can_be_rewritten)
                && !package.libraries.is_empty() =>
            {
                " Only libraries, programs and fatbins can be rewritten."
            }
            Code::GpuTooOld if has_ptx => {
                " Machine code does not carry over to an older generation, and lowering PTX is unsound, as \
                 host code chooses launch shapes by its target."
            }
            Code::GpuTooOld | Code::GpuTooNew | Code::ArchMissing => {
                " Machine code does not carry over to another generation, and these kernels have no PTX that \
                 could be assembled for this one."
            }
            Code::PtxTooNew => {
                " No ptxas both reads that PTX and writes machine code that this driver loads."
            }
            _ => "",
        };
        let explain = |mut finding: Finding| {
            finding.message += reason(finding.code);
            finding
                .fixes
                .retain(|fix| matches!(fix.action, Action::UpdateDriver(_)));
            self.other_ways(
                Finding {
                    symptom: None,
                    package: None,
                    ..finding
                },
                package,
            )
        };
        causes.into_iter().map(explain).collect()
    }

    /// `installation` holds the predicted package, then its dependencies.
    fn add_dependencies(
        &self,
        plan: &mut RetargetPlan,
        mut installation: Installation,
        sources: &Sources,
        target: &OsStr,
    ) -> Result<()> {
        for unread in std::mem::take(&mut installation.packages[0].unreadable) {
            let message = format!(
                "Whether its dependency {} has code for the GPU is not known: {}.",
                unread.path, unread.cause
            );
            plan.findings.push(Finding::new(
                Code::Caveat,
                Severity::Warning,
                &plan.title,
                message,
            ));
        }
        let lacking = |packages: &[Package], limit: Verdict| {
            let subject = Subject::new(&packages[0], packages);
            let files = self
                .means
                .devices
                .iter()
                .flat_map(|device| subject.assess(device).files);
            let owners = files
                .filter(|file| file.part.counts() && file.fit.verdict > limit)
                .map(|file| file.owner);
            let mut places: Vec<_> = owners
                .filter_map(|owner| {
                    packages
                        .iter()
                        .position(|package| std::ptr::eq(package, owner))
                })
                .filter(|place| *place > 0)
                .collect();
            places.sort();
            places.dedup();
            places
        };
        let predicted: Vec<_> = installation
            .packages
            .iter()
            .map(|package| self.means.predict(package).0.into_owned())
            .collect();
        let hopeless = lacking(&predicted, Verdict::RunsJit);
        for place in lacking(&installation.packages, Verdict::Runs) {
            let dependency = &installation.packages[place];
            if self.request.with_dependencies
                && predicted[place] != *dependency
                && !hopeless.contains(&place)
            {
                let pin = requirement::parse(&format!(
                    "{}=={}",
                    dependency.name,
                    dependency.version.as_deref().unwrap_or("*")
                ))?;
                let link = sources.expander()?.locate(&pin)?.0;
                let package = sources.index()?.fetcher.inventory(&link)?;
                self.add(
                    plan,
                    Input {
                        link,
                        is_wheel: true,
                        package,
                        paths: Vec::new(),
                        is_dependency: true,
                    },
                );
                installation.packages[place] = predicted[place].clone();
                continue;
            }
            let gpus = list(&plan.gpus, "or");
            let error = |message| {
                Finding::new(
                    Code::ArchMissing,
                    Severity::Error,
                    &dependency.name,
                    message,
                )
            };
            let message = format!("Its dependency {} lacks {gpus} too", dependency.title());
            let again = Command::run("kernelfit retarget").with_path(&target.to_string_lossy());
            let again = self.for_these_gpus(again).with("--with-deps").to_string();
            if hopeless.contains(&place) {
                let finding = error(format!("{message}, and no method serves it."));
                plan.findings
                    .push(self.other_ways(finding, &installation.packages[0]));
            } else if lacking(&installation.packages, Verdict::RunsJit).contains(&place) {
                plan.findings
                    .push(error(format!("{message}.")).fix("Retarget that as well", again));
            } else if predicted[place] != *dependency {
                let message = format!(
                    "The driver will still compile the PTX of {}.",
                    dependency.title()
                );
                plan.findings.push(
                    Finding::note(&dependency.name, message).fix("Assemble that as well", again),
                );
            }
        }
        // Which build of its host it will meet is the user's choice.
        installation.packages.retain(|package| {
            crate::model::known::host(&package.name).is_none() || package.title() == plan.title
        });
        plan.verdict = Judge::new(&installation)
            .verdict_of(0, self.machines)
            .unwrap_or(plan.verdict);
        Ok(())
    }
}
