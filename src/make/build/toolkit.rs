//! Chooses the CUDA toolkit, or says why none will do.

use std::path::{Path, PathBuf};

use pep440_rs::Version;

use super::Tool;
use super::builder::Builder;
use super::project::{Kind, Project};
use super::provision::Provision;
use super::python::{Torch, releases};
use crate::error::{Error, Result};

use crate::machine::toolkits;
use crate::model::facts::{self, TOOLKITS, Toolkit};
use crate::model::source_builds;
use crate::report::command::Command;
use crate::report::words::range_in_words;
use crate::rules::compile::CompileTargets;
use crate::rules::pairing::suits_host;
use crate::rules::toolkit::{compiling, is_known_to_build};
use crate::{Code, Finding, Severity};

pub(super) type Refusal = Box<Finding>;

/// A tool that is there, or that a step will fetch.
pub(super) struct Located {
    pub path: String,
    pub tool: Tool,
    pub provision: Option<Provision>,
}

impl Located {
    pub fn found(name: &str, version: impl ToString, path: &Path) -> Self {
        Self {
            path: path.display().to_string(),
            tool: Tool::new(name, version, path.display()),
            provision: None,
        }
    }

    pub fn fetched(name: &str, version: impl ToString, within: &str, provision: Provision) -> Self {
        let tool = Tool::new(name, version, provision.origin());
        Self {
            path: format!("{}{within}", provision.folder),
            tool,
            provision: Some(provision),
        }
    }
}

/// The toolkit in the folder that the user named.
pub(super) fn named(home: &Path) -> Result<(&'static Toolkit, PathBuf)> {
    let root = std::path::absolute(home).unwrap_or_else(|_| home.to_owned());
    let version = Some(&root)
        .filter(|root| toolkits::nvcc_in(root).is_file())
        .and_then(|root| toolkits::version_of(root));
    let toolkit = version.and_then(facts::toolkit);
    toolkit.map(|toolkit| (toolkit, root)).ok_or_else(|| {
        Error::new(format!(
            "{}: it has no bin/nvcc of a known CUDA release",
            home.display()
        ))
    })
}

pub(super) struct Need<'a> {
    pub demand: &'a CompileTargets,
    pub project: &'a Project,
    pub torch: Option<&'a Torch>,
    pub builder: &'a Builder,
}

/// Those of `releases` that some toolkit compiles for the GPUs and their drivers. The ones that are known to
/// build come first, and otherwise the order is kept.
pub(super) fn torches_to_build<'v>(
    releases: &[&'v Version],
    demand: &CompileTargets,
) -> Vec<&'v Version> {
    let gpus = demand.capabilities();
    let mut possible = releases.to_vec();
    possible.retain(|release| {
        compiling("torch", release, &gpus)
            .iter()
            .any(|toolkit| demand.driver_accepts(toolkit))
    });
    possible.sort_by_key(|release| !is_known_to_build("torch", release, &gpus));
    possible
}

impl Need<'_> {
    fn project_accepts(&self, toolkit: &Toolkit) -> bool {
        match (self.project.kind, &self.project.version, self.torch) {
            (Kind::Torch, Some(release), _) => {
                compiling("torch", release, &self.demand.capabilities())
                    .iter()
                    .any(|other| other.version == toolkit.version)
            }
            (_, _, Some(torch)) => suits_host(toolkit.version, torch.cuda),
            _ => true,
        }
    }

    /// `stated` is the toolkit that the user asked for, with its folder if that was given too.
    pub fn toolkit(
        &self,
        stated: Option<(&'static Toolkit, Option<PathBuf>)>,
    ) -> Result<(&'static Toolkit, Located), Refusal> {
        let demand = self.demand;
        let only = stated.as_ref().map(|(toolkit, _)| *toolkit);
        let mut fitting: Vec<_> = demand
            .compiling()
            .filter(|toolkit| only.is_none_or(|only| only.version == toolkit.version))
            .collect();
        if fitting.is_empty() {
            // Naming the toolkits that know the GPUs would mislead if the project takes none of them.
            let knowing: Vec<_> = demand.compiling().collect();
            let mut finding = demand.refusal(only);
            if !knowing.is_empty() && !knowing.iter().any(|toolkit| self.project_accepts(toolkit)) {
                let deeper = self.project_refusal(None);
                (finding.message, finding.fixes) = (
                    format!("{} {}", finding.message, deeper.message),
                    deeper.fixes,
                );
            }
            return Err(Box::new(finding));
        }
        fitting.retain(|toolkit| self.project_accepts(toolkit));
        let Some(&oldest) = fitting.first() else {
            return Err(Box::new(self.project_refusal(only)));
        };
        fitting.retain(|toolkit| demand.driver_accepts(toolkit));
        if fitting.is_empty() {
            let finding = demand.driver_refusal(oldest);
            // The older toolkits that it names are of no use to a project that takes none of them.
            let has_other = demand
                .serving()
                .any(|toolkit| self.project_accepts(toolkit));
            return Err(Box::new(if has_other {
                finding
            } else {
                self.add_nearest(Finding {
                    fixes: vec![demand.driver_update(oldest)],
                    ..finding
                })
            }));
        }
        if let Some((toolkit, Some(home))) = stated {
            return Ok((toolkit, Located::found("CUDA", toolkit.version, &home)));
        }
        // conda and pip also install an nvcc without the libraries' headers.
        let is_whole =
            |root: &Path| !self.project.needs_libraries || root.join("include/cusparse.h").exists();
        for (version, root) in self
            .builder
            .toolkits()
            .into_iter()
            .filter(|(_, root)| is_whole(root))
        {
            if let Some(toolkit) = facts::toolkit(version).filter(|found| {
                fitting
                    .iter()
                    .any(|toolkit| toolkit.version == found.version)
            }) {
                return Ok((toolkit, Located::found("CUDA", version, &root)));
            }
        }
        let preference =
            |toolkit: &Toolkit| demand.preference(toolkit, self.torch.map(|torch| torch.cuda));
        let newest = fitting
            .iter()
            .copied()
            .max_by_key(|toolkit| preference(toolkit))
            .unwrap_or(oldest);
        if self.builder.is_windows() && !self.builder.is_here {
            let variable = format!(
                "CUDA_PATH_V{}_{}",
                newest.version.major, newest.version.minor
            );
            let tool = Tool::new(
                "CUDA",
                newest.version,
                format!("must be installed, in %{variable}%"),
            );
            return Ok((
                newest,
                Located {
                    path: super::step::variable(&variable),
                    tool,
                    provision: None,
                },
            ));
        }
        let provisions = fitting.iter().filter_map(|&toolkit| {
            Some((
                toolkit,
                Provision::toolkit(self.builder, toolkit.version, self.project.needs_libraries)?,
            ))
        });
        match provisions.max_by_key(|(toolkit, provision)| {
            (
                provision.is_done(),
                provision.is_packaged(),
                preference(toolkit),
            )
        }) {
            Some((toolkit, provision)) => Ok((
                toolkit,
                Located::fetched("CUDA", toolkit.version, "", provision),
            )),
            None => {
                let range = range_in_words(fitting).unwrap_or_default();
                let message = format!(
                    "It needs {range}, which is not installed and which kernelfit cannot fetch for {}.",
                    self.builder.platform
                );
                let finding = Finding::new(Code::BuildTool, Severity::Error, "nvcc", message);
                Err(Box::new(finding.fix(
                    format!(
                        "Install CUDA {} from NVIDIA, and name its folder with --cuda-home",
                        newest.version
                    ),
                    None,
                )))
            }
        }
    }

    /// The project or its torch rules out every toolkit that knows the GPUs, or the stated one.
    fn project_refusal(&self, stated: Option<&Toolkit>) -> Finding {
        let demand = self.demand;
        let gpus = self.demand.names(|_| true);

        let subject = match self.torch {
            Some(torch) => format!(
                "torch {} is built with CUDA {} and needs extensions to match",
                torch.version, torch.cuda
            ),
            None => {
                let compiles = |toolkit: &&Toolkit| {
                    self.project
                        .version
                        .as_ref()
                        .is_some_and(|own| source_builds::compiles("torch", own, toolkit.version))
                };
                let range = range_in_words(TOOLKITS.iter().filter(compiles));
                format!(
                    "{} compiles with {}",
                    self.project.title(),
                    range.unwrap_or_default()
                )
            }
        };
        let error =
            |code, message| Finding::new(code, Severity::Error, &self.project.name, message);
        if let (Some(stated), Some(usable)) = (
            stated,
            range_in_words(
                demand
                    .compiling()
                    .filter(|toolkit| self.project_accepts(toolkit)),
            ),
        ) {
            return error(
                Code::ToolkitMismatch,
                format!("{subject}, so CUDA {} will not do.", stated.version),
            )
            .fix(
                format!("Use {usable}, or leave the choice to kernelfit"),
                None,
            );
        }
        let oldest = demand.capabilities()[0];
        if source_builds::eras("torch").all(|era| oldest < era.oldest_gpu) {
            return error(
                Code::GpuTooOld,
                format!("No release of torch compiles for compute capability {oldest}."),
            );
        }
        let needed = range_in_words(demand.compiling()).unwrap_or_default();
        let finding = error(
            Code::ToolkitLacksArch,
            format!("{subject}, and {gpus} needs {needed}."),
        );
        self.add_nearest(finding)
    }

    /// Names the nearest torch that serves the GPUs and their drivers.
    fn add_nearest(&self, finding: Finding) -> Finding {
        let demand = self.demand;
        if self.torch.is_some() {
            let suits = |cuda| {
                demand
                    .serving()
                    .any(|toolkit| suits_host(toolkit.version, cuda))
            };
            let Some(build) = releases().find(|build| build.variant.cuda().is_some_and(suits))
            else {
                return finding;
            };
            let other_torch = format!(
                "Build it for torch {0}, the newest whose default wheel has such a CUDA: add --torch {0}",
                build.version
            );
            let resolve = Command::run("kernelfit resolve torch").with_gpus(demand.capabilities());
            return finding.fix(other_torch, None).fix(
                "Or first install a torch that runs on the GPU",
                resolve.to_string(),
            );
        }
        if self.project.kind != Kind::Torch {
            return finding;
        }
        let all: Vec<_> = releases().map(|build| &build.version).collect();
        let possible = torches_to_build(&all, demand);
        let older = possible
            .iter()
            .find(|version| Some(**version) < self.project.version.as_ref());
        let Some(version) = older.or(possible.iter().min()) else {
            return finding;
        };
        let build = Command::run("kernelfit build")
            .with(format!("torch=={version}"))
            .with_gpus(demand.capabilities());
        let summary = format!("Build torch {version}, the nearest release that compiles for it");
        finding.fix(summary, build.with("-o").with("dist").to_string())
    }
}
