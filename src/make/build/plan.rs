//! From a source and GPUs to a plan: every choice is made here, in seconds, and nothing of the project runs.

mod blas;
mod old_extension;
mod setup;
mod steps;
mod verify;

use pep440_rs::Version;

pub(crate) use self::old_extension::PLANNED_GPUS;
use self::setup::Choices;
use super::builder::Builder;
use super::project::{Kind, Project};
use super::python::{self, Python, Torch};
use super::recipe::{Occasion, Recipe};
use super::source::{self, Named, Source};
use super::toolkit::{self, Located, Need, Refusal};
use super::{BuildPlan, BuildRequest, Setup, Tool, companions, host_compiler};
use crate::error::{Error, Result};
use crate::model::facts::Toolkit;
use crate::model::package::Package;
use crate::model::platform::Os;
use crate::model::requirement;
use crate::report::SCHEMA;
use crate::rules::compile::CompileTargets;
use crate::sources::env::Environment;
use crate::{Code, Finding, Machine, Options, Severity};

/// Decides how to build `source` for every GPU of `machines`.
///
/// `source` is a folder, a source distribution, a git address, or a requirement such as `torch==1.13.1`.
pub fn plan_build(
    source: &str,
    machines: &[Machine],
    options: &Options,
    request: &BuildRequest,
) -> Result<BuildPlan> {
    check_words(source, request)?;
    let demand = CompileTargets::new(machines, request.compiler.ptx)?;
    let builder = Builder::new(options, request.elsewhere)?;
    let environment = match Environment::active(options) {
        Err(error) if options.env.is_some() => return Err(error),
        found => found
            .ok()
            .filter(|found| options.python.is_none() || options.python == found.python),
    };
    let installed = environment
        .iter()
        .flat_map(Environment::installed)
        .map(|(package, _)| package)
        .find(|package| package.is("torch"));
    let mut torch = request.compiler.stated_torch()?;
    let word = source;
    let (source, project) = identify(word, options, &demand, &mut torch, installed.as_ref())?;
    // The project's requirements and every path end up in scripts too, and a link or an index may lead to any
    // name.
    let folders = environment
        .iter()
        .flat_map(|found| found.sites.iter().chain([&found.root]));
    let paths = folders
        .chain(&source.files)
        .chain(&request.cuda_home)
        .chain(&request.host_compiler);
    let texts: Vec<_> = paths
        .map(|path| path.display().to_string())
        .chain([source.label()])
        .collect();
    check_text(texts.iter().chain(&project.requires).map(String::as_str))?;
    let stated = match (
        request
            .cuda_home
            .as_deref()
            .map(toolkit::named)
            .transpose()?,
        request.compiler.stated_toolkit()?,
    ) {
        (Some((found, home)), Some(stated)) if found.version != stated.version => {
            return Err(Error::new(format!(
                "{}: it holds CUDA {}, not {}",
                home.display(),
                found.version,
                stated.version
            )));
        }
        (Some((toolkit, home)), _) => Some((toolkit, Some(home))),
        (None, stated) => stated.map(|toolkit| (toolkit, None)),
    };
    let planner = Planner {
        word,
        machines,
        options,
        request,
        demand,
        builder,
        environment,
        source,
        project,
    };
    let mut findings = Vec::new();
    let setup = planner.decide(stated, torch.as_ref(), installed.as_ref(), &mut findings);
    let (setup, findings) = setup.map_or_else(
        |refusal| (None, vec![*refusal]),
        |setup| (Some(setup), findings),
    );
    Ok(BuildPlan {
        schema: SCHEMA,
        project: planner.project.title(),
        gpus: planner.demand.gpus,
        setup,
        findings,
    })
}

fn check_words(source: &str, request: &BuildRequest) -> Result<()> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if let Some(name) = request.settings.keys().find(|name| !is_name(name)) {
        return Err(Error::new(format!(
            "\"{name}\" is not the name of a variable"
        )));
    }
    check_text(
        request
            .settings
            .values()
            .map(String::as_str)
            .chain([source]),
    )
}

/// These words end up in scripts, where a control character could start a command of its own.
fn check_text<'w>(words: impl IntoIterator<Item = &'w str>) -> Result<()> {
    let acting = words
        .into_iter()
        .find(|word| word.contains(crate::words::acts_on_a_terminal));
    acting.map_or(Ok(()), |word| {
        Err(Error::new(format!("\"{word}\" holds a control character")))
    })
}

/// A companion also settles which torch it is built against.
fn identify(
    word: &str,
    options: &Options,
    demand: &CompileTargets,
    torch: &mut Option<Version>,
    installed: Option<&Package>,
) -> Result<(Source, Project)> {
    let (name, bounds) = match source::locate(word, options)? {
        Named::Release(name, bounds) => (name, bounds),
        Named::Files(source) => {
            let label = source.label();
            let hint = crate::model::known::file_name(&label)
                .trim_end_matches("@HEAD")
                .trim_end_matches(".git");
            let is_folder = matches!(source.origin, source::Origin::Folder(_));
            let project = Project::read(
                source.files.as_deref().unwrap_or(word.as_ref()),
                &label,
                hint,
                is_folder,
            )?;
            return Ok((*source, project));
        }
    };
    let unknown = || {
        Error::new(format!("the catalog knows no release of {name}{bounds}"))
            .with_hint("name its repository, as git+https://HOST/PATH@TAG")
    };
    let (kind, version) = if let Some(companion) = companions::named(&name) {
        let beside = torch
            .clone()
            .or_else(|| installed?.version.as_ref()?.parse().ok());
        let (paired, version) =
            python::companion_pair(&name, &bounds, beside.as_ref()).ok_or_else(unknown)?;
        match &torch {
            Some(stated) if stated.release() != paired.release() => {
                return Err(Error::new(format!(
                    "{name} {version} belongs to torch {paired}, not {stated}"
                )));
            }
            None if beside.is_none_or(|beside| beside.release() != paired.release()) => {
                *torch = Some(paired)
            }
            _ => {}
        }
        (companion.kind, version)
    } else {
        let within = python::releases()
            .map(|build| &build.version)
            .filter(|version| requirement::within(&bounds, version));
        let within: Vec<_> = within.collect();
        let best = toolkit::torches_to_build(&within, demand)
            .into_iter()
            .next();
        (
            Kind::Torch,
            best.or(within.first().copied())
                .ok_or_else(unknown)?
                .clone(),
        )
    };
    Ok((
        Source::of_release(&name, &version),
        Project::named(kind, &name, version),
    ))
}

impl BuildPlan {
    /// The same plan with the next host compiler, if `built` failed in a way that another one might not.
    pub fn with_next_compiler(&self, built: &super::Built, options: &Options) -> Option<Self> {
        let inner = &self.setup.as_ref()?.inner;
        if !built.blames_compiler
            || inner.request.host_compiler.is_some()
            || inner.platform.os() == Os::Windows
        {
            return None;
        }
        let request = BuildRequest {
            unfit_compilers: inner.request.unfit_compilers + 1,
            ..inner.request.clone()
        };
        plan_build(&inner.source, &inner.machines, options, &request)
            .ok()
            .filter(|plan| plan.setup.is_some())
    }
}

struct Planner<'a> {
    /// The source as it was given.
    word: &'a str,
    machines: &'a [Machine],
    options: &'a Options,
    request: &'a BuildRequest,
    demand: CompileTargets,
    builder: Builder,
    environment: Option<Environment>,
    source: Source,
    project: Project,
}

impl Planner<'_> {
    fn decide(
        &self,
        stated: Option<(&'static Toolkit, Option<std::path::PathBuf>)>,
        stated_torch: Option<&Version>,
        installed: Option<&Package>,
        notes: &mut Vec<Finding>,
    ) -> Result<Setup, Refusal> {
        let Self {
            demand,
            builder,
            project,
            ..
        } = self;
        // A toolkit that was asked for and cannot serve matters more than a missing torch.
        let useless = stated
            .as_ref()
            .map(|(toolkit, _)| *toolkit)
            .filter(|toolkit| demand.targets(toolkit).is_none());
        let first_cause =
            |refusal| useless.map_or(refusal, |toolkit| Box::new(demand.refusal(Some(toolkit))));
        let torch = project
            .is_built_against_torch()
            .then(|| Torch::choose(stated_torch, installed, builder, demand))
            .transpose()
            .map_err(first_cause)?;
        let need = Need {
            demand,
            project,
            torch: torch.as_ref(),
            builder,
        };
        let (toolkit, cuda) = need.toolkit(stated)?;
        let targets = demand
            .targets(toolkit)
            .ok_or_else(|| demand.refusal(Some(toolkit)))?;
        let release = torch.as_ref().map(|torch| &torch.version).or(project
            .version
            .as_ref()
            .filter(|_| project.kind == Kind::Torch));
        let gpus = demand.capabilities();
        let recipe = Recipe::new(&Occasion {
            project,
            torch: release,
            cuda: toolkit.version,
            gpus: &gpus,
            platform: builder.platform,
            lean: self.request.lean,
        });
        if let Some(floor) = recipe.oldest_gpu.filter(|floor| gpus[0] < *floor) {
            let message = format!(
                "The kernels of {} are written for compute capability {floor} and newer. No flag changes \
                 that.",
                project.name
            );
            return Err(Box::new(Finding::new(
                Code::GpuTooOld,
                Severity::Error,
                &project.name,
                message,
            )));
        }
        let has_torch = torch.as_ref().is_some_and(|torch| torch.is_installed);
        let mut python = Python::choose(
            self.options.python,
            self.environment.as_ref(),
            release.filter(|_| !has_torch),
            builder,
        )?;
        // Another torch on the path would be taken for the one that is meant.
        if release.is_some() && !has_torch || project.kind == Kind::Cmake {
            python.shared.clear();
        }
        let host = match builder.is_windows() {
            false => host_compiler::gcc(builder, toolkit, &recipe, self.request)?,
            true => {
                let for_script = || {
                    Ok(Tool::new(
                        "MSVC",
                        host_compiler::toolset(toolkit),
                        "must be installed",
                    ))
                };
                let tool = if builder.is_here {
                    host_compiler::msvc(toolkit, builder.prompt())
                } else {
                    for_script()
                }?;
                Located {
                    path: "cl".into(),
                    tool,
                    provision: None,
                }
            }
        };
        notes.extend(demand.caveats(toolkit, &targets));
        notes.extend(torch.as_ref().and_then(|torch| self.torch_warning(torch)));
        notes.extend(
            recipe
                .notes
                .iter()
                .map(|note| Finding::note(&project.name, note)),
        );
        notes.extend(self.project_notes(&recipe));
        notes.extend(self.companion_note(python.release));
        let setup = self.setup(&Choices {
            toolkit,
            cuda,
            host,
            python,
            torch,
            targets,
            recipe,
        });
        notes.extend(self.disk_warning(&setup));
        Ok(setup)
    }

    fn project_notes(&self, recipe: &Recipe) -> Vec<Finding> {
        let project = &self.project;
        let mut notes = Vec::new();
        let mut variables = self.request.settings.iter().chain(&recipe.variables);
        let is_switched_on = variables.any(|(name, value)| {
            project
                .cuda_switches
                .iter()
                .any(|switch| name == switch || value.contains(switch.as_str()))
        });
        if let Some(switch) = project.cuda_switches.first().filter(|_| !is_switched_on) {
            let message =
                format!("Its option {switch} is off by default, so its CUDA code may be left out.");
            let setting = match project.kind {
                Kind::Cmake => format!("{switch}=ON"),
                _ => format!("CMAKE_ARGS=-D{switch}=ON"),
            };
            let finding = Finding::new(Code::NoGpuCode, Severity::Warning, switch, message);
            notes.push(finding.fix(format!("Add --set {setting}"), None));
        }
        if let source::Origin::Folder(folder) = &self.source.origin
            && let Ok(named) = std::path::Path::new(self.word).canonicalize()
            && let Ok(below) = folder.strip_prefix(&named)
            && *folder != named
        {
            let message = format!("The extension in {} is what is built.", below.display());
            notes.push(Finding::note(&project.name, message));
        }
        if let Some(root) = &self.source.files
            && !project.subfolder.as_os_str().is_empty()
        {
            let tree = project.tree_around(root);
            let message = format!(
                "Its build files reach outside its folder, so all of {} is copied.",
                tree.display()
            );
            notes.push(Finding::note(&project.name, message));
        }
        notes
    }

    fn companion_note(&self, python: crate::Release) -> Option<Finding> {
        if self.project.kind != Kind::Torch {
            return None;
        }
        let names: Vec<_> = self
            .companions_to_try(python)
            .iter()
            .map(|companion| companion.name)
            .collect();
        let message = match names.is_empty() {
            true => "A published torchvision or torchaudio may refuse a torch that has another CUDA than \
                     its own. With this torch installed, `kernelfit build torchvision` makes one that fits."
                .to_owned(),
            false => format!(
                "At the end, your {} will be tried beside the new torch. What does not work there is built \
                 too.",
                crate::words::list(&names, "and")
            ),
        };
        Some(Finding::note(&self.project.name, message))
    }

    /// No refusal: the need is an estimate, and a build that fills the disk resumes once there is room.
    fn disk_warning(&self, setup: &Setup) -> Option<Finding> {
        let is_new = !std::path::Path::new(&setup.folder).exists();
        let free = self
            .builder
            .free_gb()
            .filter(|free| is_new && *free < setup.disk_gb)?;
        let message = format!(
            "It needs about {} GB in {}, which has {free} GB free.",
            setup.disk_gb, self.builder.cache
        );
        let finding = Finding::new(Code::BuildTool, Severity::Warning, "disk", message);
        Some(finding.fix("Point KERNELFIT_CACHE_DIR at a larger disk", None))
    }

    /// An extension is of no use on a GPU that its torch leaves out.
    fn torch_warning(&self, torch: &Torch) -> Option<Finding> {
        let target = match &self.environment {
            Some(environment) if torch.is_installed => environment.root.display().to_string(),
            _ => torch.requirement(self.builder.platform).swap_remove(0),
        };
        let options = Options {
            offline: true,
            ..self.options.clone()
        };
        let found = crate::sources::open::Sources::new(&options, self.machines)
            .read_all(&[target])
            .ok()?;
        let report = crate::plan::advice::from_the_catalog(&found, self.machines);
        let place = report
            .packages
            .iter()
            .position(|package| package.name == "torch")?;
        let cause = report.findings.iter().find(|finding| {
            finding.package == Some(place) && finding.severity == Severity::Error
        })?;
        let message = format!(
            "The extension will not help until torch {} itself runs there. {}",
            torch.version, cause.message
        );
        let is_no = report.packages[place]
            .results
            .iter()
            .any(|result| result.verdict.is_no());
        is_no.then(|| Finding {
            severity: Severity::Warning,
            message,
            symptom: None,
            package: None,
            ..cause.clone()
        })
    }
}
