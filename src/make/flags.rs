//! `flags`: the compiler's targets for given GPUs, in the spelling of each build system.

pub(crate) mod torch;

use pep440_rs::Version;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::model::facts::{self, TOOLKITS, Toolkit};
use crate::model::source_builds;
use crate::model::variant::Variant;
use crate::report::SCHEMA;
use crate::report::words::toolkit_range;
use crate::rules::compile::CompileTargets;
use crate::rules::pairing::suits_host;
use crate::rules::targets::Targets;
use crate::sources::open::Sources;
use crate::{Code, ComputeCapability, CudaVersion, Finding, JudgedGpu, Machine, Options, Severity};

/// The tools that code is compiled with. What is `None` is taken from this machine, where it has it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Compiler {
    /// The CUDA toolkit's release.
    pub cuda: Option<CudaVersion>,
    /// The version of torch that extensions are built for, such as `2.5.1` or `2.5.1+cu118`.
    pub torch: Option<String>,
    /// Add PTX for the newest target, which later GPUs can compile.
    pub ptx: bool,
}

impl Compiler {
    pub(crate) fn stated_toolkit(&self) -> Result<Option<&'static Toolkit>> {
        let exactly = |cuda: CudaVersion| {
            let is_later = cuda > facts::newest_toolkit().version;
            facts::toolkit(cuda)
                .filter(|toolkit| toolkit.version == cuda || is_later)
                .ok_or_else(|| {
                    let known: Vec<_> = TOOLKITS
                        .iter()
                        .map(|toolkit| toolkit.version.to_string())
                        .collect();
                    Error::new(format!("CUDA {cuda} is no known toolkit"))
                        .with_hint(format!("the known ones are {}", known.join(", ")))
                })
        };
        self.cuda.map(exactly).transpose()
    }

    /// The stated toolkit, or else that of the nvcc that a build would pick up.
    pub(crate) fn toolkit(&self) -> Result<Option<&'static Toolkit>> {
        Ok(self
            .stated_toolkit()?
            .or_else(|| facts::toolkit(crate::machine::toolkits::in_use()?)))
    }

    pub(crate) fn stated_torch(&self) -> Result<Option<Version>> {
        let parse = |text: &String| {
            let version = text
                .trim()
                .trim_start_matches("torch")
                .trim_start_matches('=')
                .parse();
            version.map_err(|_| {
                Error::new(format!(
                    "\"{text}\" is not a version of torch such as 2.5.1"
                ))
            })
        };
        self.torch.as_ref().map(parse).transpose()
    }
}

/// The answer of [`flags`].
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Flags {
    /// The version of this document's format.
    pub schema: u32,
    /// The GPUs that the code is for.
    pub gpus: Vec<JudgedGpu>,
    /// The toolkit in use, or else the one that `build` would choose.
    pub cuda: Option<CudaVersion>,
    /// The machine code to compile. Empty when the toolkit cannot target all the GPUs.
    pub capabilities: Vec<ComputeCapability>,
    /// The value of `TORCH_CUDA_ARCH_LIST`. Without one, torch's extension builder needs `nvcc`'s flags.
    pub torch: Option<String>,
    /// The value of `CMAKE_CUDA_ARCHITECTURES`.
    pub cmake: Option<String>,
    /// nvcc's flags.
    pub nvcc: Option<String>,
    /// Why there are no targets, and what else is good to know.
    pub findings: Vec<Finding>,
    /// The first of `findings` that only matters to torch's extension builder.
    #[serde(skip)]
    first_about_torch: usize,
}

impl Flags {
    /// The findings that matter to every build system.
    pub fn general_findings(&self) -> &[Finding] {
        &self.findings[..self.first_about_torch.min(self.findings.len())]
    }

    /// nvcc reads its own variable from 11.5 on. Before that there is only the one that many projects read.
    pub fn nvcc_variable(&self) -> &'static str {
        if self.cuda >= Some(CudaVersion::new(11, 5)) {
            "NVCC_APPEND_FLAGS"
        } else {
            "NVCC_FLAGS"
        }
    }
}

/// Chooses the targets that make code run on every GPU of `machines`.
pub fn flags(machines: &[Machine], options: &Options, compiler: &Compiler) -> Result<Flags> {
    let demand = CompileTargets::new(machines, compiler.ptx)?;
    let installed = Sources::new(options, machines)
        .environment()?
        .and_then(|environment| {
            environment
                .installed()
                .into_iter()
                .map(|(package, _)| package)
                .find(|package| package.is("torch"))
        });
    let installed = installed.filter(|_| compiler.torch.is_none());
    let torch = compiler
        .stated_torch()?
        .or_else(|| installed.as_ref()?.version.as_ref()?.parse().ok());
    let torch_cuda = installed
        .as_ref()
        .and_then(|package| package.declared_cuda)
        .or_else(|| Variant::cuda_in(torch.as_ref()?));
    let in_use = compiler.toolkit()?;
    let rank = |toolkit: &&Toolkit| {
        let is_of_its_time = torch
            .as_ref()
            .is_some_and(|torch| source_builds::compiles("torch", torch, toolkit.version));
        (
            Some(toolkit.version) == torch_cuda,
            is_of_its_time,
            demand.preference(toolkit, torch_cuda),
        )
    };
    let toolkit = in_use.or_else(|| demand.compiling().max_by_key(rank));
    let mut flags = Flags {
        schema: SCHEMA,
        gpus: demand.gpus.clone(),
        cuda: toolkit.map(|toolkit| toolkit.version),
        capabilities: Vec::new(),
        torch: None,
        cmake: None,
        nvcc: None,
        findings: Vec::new(),
        first_about_torch: usize::MAX,
    };
    let Some((toolkit, targets)) =
        toolkit.and_then(|toolkit| Some((toolkit, demand.targets(toolkit)?)))
    else {
        flags.findings.push(demand.refusal(toolkit));
        return Ok(flags);
    };
    flags.findings.extend(demand.caveats(toolkit, &targets));
    if in_use.is_none() {
        let message = format!(
            "No nvcc was found. These targets need {}.",
            toolkit_range(&targets.real).unwrap_or_default()
        );
        flags.findings.push(Finding::note("nvcc", message));
    } else if !demand.driver_accepts(toolkit) {
        flags.findings.push(Finding {
            severity: Severity::Warning,
            ..demand.driver_refusal(toolkit)
        });
    }
    flags.first_about_torch = flags.findings.len();
    flags.findings.extend(
        torch
            .as_ref()
            .zip(torch_cuda)
            .and_then(|(torch, cuda)| mismatch(torch, cuda, toolkit)),
    );
    flags.torch = match &torch {
        Some(version) => extension_list(&demand, toolkit, version),
        None => Some(targets.dotted()),
    };
    flags
        .findings
        .extend(unlisted(&targets, torch.as_ref(), flags.torch.is_some()));
    (flags.cmake, flags.nvcc) = (Some(targets.cmake()), Some(targets.nvcc().join(" ")));
    flags.capabilities = targets.real;
    Ok(flags)
}

/// The list for the extension builder of this torch, if it accepts one that serves.
pub(crate) fn extension_list(
    demand: &CompileTargets,
    toolkit: &Toolkit,
    torch: &Version,
) -> Option<String> {
    let mut accepted = self::torch::extension_targets(torch);
    accepted.retain(|cc| toolkit.targets.contains(cc));
    demand
        .targets_among(&accepted)
        .map(|targets| targets.dotted())
}

fn unlisted(targets: &Targets, torch: Option<&Version>, has_list: bool) -> Option<Finding> {
    let flags = targets.nvcc().join(" ");
    let message = match torch {
        Some(version) if !has_list => format!(
            "The extension builder of torch {version} does not take {} in TORCH_CUDA_ARCH_LIST. Put {flags} \
             among the extension's own nvcc flags, or let `kernelfit build` do that. Only a build of torch \
             itself takes the list.",
            targets.dotted()
        ),
        None if targets.real[0] < self::torch::OLDEST_LISTED_GPU => format!(
            "torch's extension builder rejects {} in TORCH_CUDA_ARCH_LIST. Give an extension the nvcc flags \
             {flags} instead.",
            targets.real[0]
        ),
        _ => return None,
    };
    Some(Finding::note("torch", message))
}

fn mismatch(torch: &Version, cuda: CudaVersion, toolkit: &Toolkit) -> Option<Finding> {
    let message = format!(
        "torch {torch} is built with CUDA {cuda}, so an extension cannot be built with CUDA {}.",
        toolkit.version
    );
    (!suits_host(toolkit.version, cuda))
        .then(|| Finding::new(Code::ToolkitMismatch, Severity::Warning, "torch", message))
}
