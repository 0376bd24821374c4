//! Chooses the CUDA toolkit and the host compiler, or says why none will do.

use std::path::{Path, PathBuf};

use pep440_rs::Version;

use super::builder::{Builder, Prompt, gcc_major};
use super::project::{Kind, Project};
use super::provision::Provision;
use super::python::{Torch, releases};
use super::recipe::Recipe;
use super::{BuildRequest, Tool};
use crate::catalog::cuda_of_variant;
use crate::error::{Error, Result};
use crate::files::name_of;
use crate::flags::demand::Demand;
use crate::host::toolkits;
use crate::model::facts::{self, TOOLKITS, Toolkit, range_in_words};
use crate::model::torch_source;
use crate::words::gpu_flags;
use crate::{Code, CudaVersion, Finding, Severity};

pub(super) type Refusal = Box<Finding>;

/// A tool that is there, or that a step will fetch.
pub(super) struct Located {
    pub path: String,
    pub tool: Tool,
    pub provision: Option<Provision>,
}

impl Located {
    fn found(name: &str, version: impl ToString, path: &Path) -> Self {
        Self {
            path: path.display().to_string(),
            tool: Tool::new(name, version, path.display()),
            provision: None,
        }
    }

    fn fetched(name: &str, version: impl ToString, within: &str, provision: Provision) -> Self {
        let tool = Tool::new(name, version, provision.origin());
        Self { path: format!("{}{within}", provision.folder), tool, provision: Some(provision) }
    }
}

/// The toolkit in the folder that the user named.
pub(super) fn named(home: &Path) -> Result<(&'static Toolkit, PathBuf)> {
    let root = std::path::absolute(home).unwrap_or_else(|_| home.to_owned());
    let version = Some(&root)
        .filter(|root| toolkits::nvcc_in(root).is_file())
        .and_then(|root| toolkits::version_of(root));
    let toolkit = version.and_then(facts::toolkit);
    toolkit
        .map(|toolkit| (toolkit, root))
        .ok_or_else(|| Error::new(format!("{}: it has no bin/nvcc of a known CUDA release", home.display())))
}

pub(super) struct Need<'a> {
    pub demand: &'a Demand,
    pub project: &'a Project,
    pub torch: Option<&'a Torch>,
    pub builder: &'a Builder,
}

/// Whether torch's extension builder takes this toolkit. Before 11 the runtime's name changed with every release.
fn suits_torch(toolkit: &Toolkit, cuda: CudaVersion) -> bool {
    toolkit.version.major == cuda.major && (cuda.major >= 11 || toolkit.version == cuda)
}

/// The toolkits that compile this release of torch for the GPUs.
pub(super) fn compiling_torch<'a>(
    release: &'a Version,
    demand: &'a Demand,
) -> impl Iterator<Item = &'static Toolkit> {
    let has_kernels = demand.capabilities()[0] >= torch_source::OLDEST_GPU;
    let accepted = torch_source::toolkits(release);
    TOOLKITS.iter().filter(move |toolkit| {
        has_kernels && accepted.contains(&toolkit.version) && demand.targets(toolkit).is_some()
    })
}

impl Need<'_> {
    fn project_accepts(&self, toolkit: &Toolkit) -> bool {
        match (self.project.kind, &self.project.version, self.torch) {
            (Kind::Torch, Some(release), _) => {
                compiling_torch(release, self.demand).any(|other| other.version == toolkit.version)
            }
            (_, _, Some(torch)) => suits_torch(toolkit, torch.cuda),
            _ => true,
        }
    }

    /// `stated` is the toolkit that the user asked for, with its folder if that was given too.
    pub fn toolkit(
        &self,
        stated: Option<(&'static Toolkit, Option<PathBuf>)>,
    ) -> Result<(&'static Toolkit, Located), Refusal> {
        let (demand, only) = (self.demand, stated.as_ref().map(|(toolkit, _)| *toolkit));
        let considered =
            TOOLKITS.iter().filter(|toolkit| only.is_none_or(|only| only.version == toolkit.version));
        let mut fitting: Vec<_> = considered.filter(|toolkit| demand.targets(toolkit).is_some()).collect();
        if fitting.is_empty() {
            // Naming the toolkits that know the GPUs would mislead if the project takes none of them.
            let knowing: Vec<_> =
                TOOLKITS.iter().filter(|toolkit| demand.targets(toolkit).is_some()).collect();
            let mut finding = demand.refusal(only);
            if !knowing.is_empty() && !knowing.iter().any(|toolkit| self.project_accepts(toolkit)) {
                let deeper = self.project_refusal(None);
                (finding.message, finding.fixes) =
                    (format!("{} {}", finding.message, deeper.message), deeper.fixes);
            }
            return Err(Box::new(finding));
        }
        fitting.retain(|toolkit| self.project_accepts(toolkit));
        let Some(&oldest) = fitting.first() else { return Err(Box::new(self.project_refusal(only))) };
        fitting.retain(|toolkit| demand.driver_accepts(toolkit));
        if fitting.is_empty() {
            let finding = demand.driver_refusal(oldest);
            // The older toolkits that it names are of no use to a project that takes none of them.
            let has_other = TOOLKITS.iter().any(|toolkit| {
                demand.targets(toolkit).is_some()
                    && demand.driver_accepts(toolkit)
                    && self.project_accepts(toolkit)
            });
            return Err(Box::new(if has_other {
                finding
            } else {
                self.add_nearest(Finding { fixes: Vec::new(), ..finding }.fix("Update the driver", None))
            }));
        }
        if let Some((toolkit, Some(home))) = stated {
            return Ok((toolkit, Located::found("CUDA", toolkit.version, &home)));
        }
        // conda and pip also install an nvcc without the libraries' headers.
        let is_whole =
            |root: &Path| !self.project.needs_libraries || root.join("include/cusparse.h").exists();
        for (version, root) in self.builder.toolkits().into_iter().filter(|(_, root)| is_whole(root)) {
            if let Some(toolkit) = facts::toolkit(version)
                .filter(|found| fitting.iter().any(|toolkit| toolkit.version == found.version))
            {
                return Ok((toolkit, Located::found("CUDA", version, &root)));
            }
        }
        let preference = |toolkit: &Toolkit| {
            // CUDA 12 runs on more drivers than 13, and compiles more old code.
            (
                self.torch.map(|torch| torch.cuda) == Some(toolkit.version),
                demand.is_exact(toolkit),
                toolkit.version.major == 12,
            )
        };
        let newest = fitting.iter().copied().max_by_key(|toolkit| preference(toolkit)).unwrap_or(oldest);
        if self.builder.is_windows() && !self.builder.is_here {
            let variable = format!("CUDA_PATH_V{}_{}", newest.version.major, newest.version.minor);
            let tool = Tool::new("CUDA", newest.version, format!("must be installed, in %{variable}%"));
            return Ok((newest, Located { path: super::step::variable(&variable), tool, provision: None }));
        }
        let provisions = fitting.iter().filter_map(|&toolkit| {
            Some((toolkit, Provision::toolkit(self.builder, toolkit.version, self.project.needs_libraries)?))
        });
        match provisions.max_by_key(|(toolkit, provision)| {
            (provision.is_done(), provision.is_packaged(), preference(toolkit))
        }) {
            Some((toolkit, provision)) => {
                Ok((toolkit, Located::fetched("CUDA", toolkit.version, "", provision)))
            }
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
        let (demand, gpus) = (self.demand, self.demand.names(|_| true));
        let knowing = || TOOLKITS.iter().filter(|toolkit| demand.targets(toolkit).is_some());
        let subject = match self.torch {
            Some(torch) => format!(
                "torch {} is built with CUDA {} and needs extensions to match",
                torch.version, torch.cuda
            ),
            None => {
                let accepted = self.project.version.as_ref().map(torch_source::toolkits);
                let range = range_in_words(TOOLKITS.iter().filter(|toolkit| {
                    accepted.as_ref().is_some_and(|accepted| accepted.contains(&toolkit.version))
                }));
                format!("{} compiles with {}", self.project.title(), range.unwrap_or_default())
            }
        };
        let error = |code, message| Finding::new(code, Severity::Error, &self.project.name, message);
        if let (Some(stated), Some(usable)) =
            (stated, range_in_words(knowing().filter(|toolkit| self.project_accepts(toolkit))))
        {
            return error(
                Code::ToolkitMismatch,
                format!("{subject}, so CUDA {} will not do.", stated.version),
            )
            .fix(format!("Use {usable}, or leave the choice to kernelfit"), None);
        }
        let oldest = demand.capabilities()[0];
        if oldest < torch_source::OLDEST_GPU {
            return error(
                Code::GpuTooOld,
                format!("No release of torch compiles for compute capability {oldest}."),
            );
        }
        let needed = range_in_words(knowing()).unwrap_or_default();
        let finding = error(Code::ToolkitLacksArch, format!("{subject}, and {gpus} needs {needed}."));
        self.add_nearest(finding)
    }

    /// Names the nearest torch that serves the GPUs and their drivers.
    fn add_nearest(&self, finding: Finding) -> Finding {
        let demand = self.demand;
        let knowing = || {
            TOOLKITS
                .iter()
                .filter(|toolkit| demand.targets(toolkit).is_some() && demand.driver_accepts(toolkit))
        };
        let flags = gpu_flags(demand.capabilities());
        let suits = |cuda| knowing().any(|toolkit| suits_torch(toolkit, cuda));
        match self.torch {
            Some(_) => match releases().find(|build| cuda_of_variant(&build.variant).is_some_and(suits)) {
                Some(build) => finding
                    .fix(format!("Build it for torch {}, the newest whose default wheel has such a CUDA: add --torch {0}", build.version), None)
                    .fix("Or first install a torch that runs on the GPU", format!("kernelfit resolve torch{flags}")),
                None => finding,
            },
            None if self.project.kind != Kind::Torch => finding,
None => { let possible: Vec<_> = releases().filter(|build| compiling_torch(&build.version, demand).any(|toolkit| demand.driver_accepts(toolkit))).collect();
                let nearest = possible.iter().find(|build| Some(&build.version) < self.project.version.as_ref()).or(possible.last());
                match nearest.map(|build| &build.version) {
                    Some(version) => finding.fix(
                        format!("Build torch {version}, the nearest release that compiles for it"),
                        format!("kernelfit build torch=={version}{flags} -o dist"),
                    ),
                    None => finding,
                }
            }
        }
    }

    pub fn gcc(
        &self,
        toolkit: &Toolkit,
        recipe: &Recipe,
        request: &BuildRequest,
    ) -> Result<Located, Refusal> {
        let newest = recipe.newest_gcc.min(toolkit.newest_gcc);
        let accepted = recipe.oldest_gcc.min(newest)..=newest;
        let range =
            format!("With CUDA {}, this build takes gcc {} to {newest}", toolkit.version, accepted.start());
        let error = |message: String| Finding::new(Code::HostCompiler, Severity::Error, "g++", message);
        if let Some(named) = &request.host_compiler {
            let is_bare_name = named.components().count() == 1;
            let path = self
                .builder
                .program(&named.to_string_lossy())
                .filter(|_| is_bare_name)
                .or_else(|| std::path::absolute(named).ok());
            let path = path.unwrap_or_else(|| named.clone());
            return match gcc_major(&path) {
                _ if self.builder.is_here && !path.is_file() => {
                    Err(Box::new(error(format!("{} does not exist.", named.display()))))
                }
                Some(major) if !accepted.contains(&major) => Err(Box::new(
                    error(format!("{range}, and {} is gcc {major}.", named.display()))
                        .fix("Leave the choice to kernelfit", None),
                )),
                // Whether nvcc takes another compiler, such as clang, is for the preflight to find out.
                major => Ok(Located::found(
                    "g++",
                    major.map_or("unknown".into(), |major| major.to_string()),
                    &path,
                )),
            };
        }
        if let Some((major, path)) = self.builder.compilers().find(|(major, _)| accepted.contains(major)) {
            return Ok(Located::found("g++", major, &path));
        }
        match Provision::gcc(self.builder, accepted, toolkit.version) {
            Some((major, provision)) => Ok(Located::fetched("g++", major, "/bin/g++", provision)),
            None => Err(Box::new(
                error(format!("{range}, and this machine has none of them."))
                    .fix(format!("Install g++-{newest}, or micromamba for kernelfit to fetch it with"), None),
            )),
        }
    }
}

/// The C compiler beside a C++ one.
pub(super) fn c_compiler(cxx: &str) -> String {
    let name = name_of(Path::new(cxx));
    let renamed = name.replace("clang++", "clang").replace("g++", "gcc").replace("c++", "cc");
    format!("{}{renamed}", &cxx[..cxx.len() - name.len()])
}

/// The newest toolset of Visual Studio that a toolkit takes, as `vcvarsall.bat` names it.
pub(super) fn toolset(toolkit: &Toolkit) -> &'static str {
    // From 14.40 on the library's headers refuse any CUDA before 12.4, so older ones stay with Visual Studio 2019's.
    match toolkit.msvc.end() {
        ..1920 => "14.16",
        ..1940 => "14.29",
        _ => "14.4",
    }
}

pub(super) fn msvc(toolkit: &Toolkit, prompt: Option<Prompt>) -> Result<Tool, Refusal> {
    let (oldest, newest) = (toolkit.msvc.start(), toolkit.msvc.end());
    let (code, message) = match prompt {
        None => (
            Code::BuildTool,
            "This is not a Visual Studio developer prompt, so the build would not find cl.exe.".to_owned(),
        ),
        Some(Prompt { target, .. }) if target != "x64" => {
            (Code::BuildTool, format!("This developer prompt compiles for {target}, and CUDA needs x64."))
        }
        Some(Prompt { compiler, .. }) if !toolkit.msvc.contains(&compiler) => (
            Code::HostCompiler,
            format!(
                "CUDA {} takes MSVC {oldest} to {newest}, and this prompt has {compiler}.",
                toolkit.version
            ),
        ),
        Some(Prompt { compiler, .. }) => return Ok(Tool::new("MSVC", compiler, "this developer prompt")),
    };
    let fix = format!(
        "Install the C++ tools {} and the Windows SDK in the Visual Studio installer, and select them",
        toolset(toolkit)
    );
    let command = format!("vcvarsall.bat x64 -vcvars_ver={}", toolset(toolkit));
    Err(Box::new(Finding::new(code, Severity::Error, "msvc", message).fix(fix, command)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_developer_prompt_must_suit_the_toolkit() {
        let outcome = |cuda: &str, toolset: &str, target: &str| {
            let toolkit = facts::toolkit(cuda.parse().unwrap()).unwrap();
            msvc(toolkit, Prompt::new(toolset, target.into()))
                .map(|tool| tool.version)
                .map_err(|finding| finding.code)
        };
        assert_eq!(outcome("11.8", "14.29.30133", "x64"), Ok("1929".into()));
        assert_eq!(outcome("11.8", "14.41.34120", "x64"), Err(Code::HostCompiler));
        assert_eq!(outcome("12.4", "14.41.34120", "x64"), Ok("1941".into()));
        assert_eq!(outcome("12.4", "14.41.34120", "x86"), Err(Code::BuildTool));
        assert_eq!(outcome("12.4", "", ""), Err(Code::BuildTool));
    }
}
