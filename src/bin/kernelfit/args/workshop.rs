//! The arguments of the commands that make things.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use kernelfit::CudaVersion;
use kernelfit::internal::{Addresses, BuildRequest, Compiler, Script, Stage};

#[derive(Args)]
pub struct CompilerArgs {
    /// The CUDA toolkit [default: the one in use, or else one that serves]
    #[arg(long, value_name = "X.Y")]
    cuda: Option<CudaVersion>,
    /// The torch that extensions are built for [default: the environment's]
    #[arg(long, value_name = "VERSION")]
    torch: Option<String>,
}

impl CompilerArgs {
    pub fn compiler(&self, ptx: bool) -> Compiler {
        let mut compiler = Compiler::default();
        (compiler.cuda, compiler.torch, compiler.ptx) = (self.cuda, self.torch.clone(), ptx);
        compiler
    }
}

#[derive(Args)]
pub struct FlagsArgs {
    /// TORCH_CUDA_ARCH_LIST, CMAKE_CUDA_ARCHITECTURES or nvcc's flags
    #[arg(long, default_value = "torch")]
    pub format: FlagsFormat,
    /// Print the line that sets the variable in this shell, instead of the bare value
    #[arg(long)]
    pub shell: Option<Shell>,
    /// Add PTX for the newest target, so that later GPUs can run the code too
    #[arg(long)]
    pub ptx: bool,
    #[command(flatten)]
    pub compiler: CompilerArgs,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum FlagsFormat {
    Torch,
    Cmake,
    Nvcc,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    #[value(aliases = ["bash", "zsh", "export"])]
    Sh,
    Cmd,
    #[value(alias = "pwsh")]
    Powershell,
}

impl From<Shell> for kernelfit::internal::Shell {
    fn from(shell: Shell) -> Self {
        match shell {
            Shell::Sh => Self::Sh,
            Shell::Cmd => Self::Cmd,
            Shell::Powershell => Self::PowerShell,
        }
    }
}

#[derive(Args)]
pub struct LintArgs {
    /// The project's folder, or one build file
    #[arg(value_name = "DIR", default_value = ".")]
    pub folder: PathBuf,
    /// Print the edits as a patch, and change nothing
    #[arg(long, conflicts_with = "fix")]
    pub diff: bool,
    /// Make the edits
    #[arg(long)]
    pub fix: bool,
    /// The CUDA toolkit that must accept the targets [default: the one in use]
    #[arg(long, value_name = "X.Y")]
    cuda: Option<CudaVersion>,
    /// The torch whose extension builder must accept an edited TORCH_CUDA_ARCH_LIST
    #[arg(long, value_name = "VERSION")]
    torch: Option<String>,
}

impl LintArgs {
    pub fn compiler(&self) -> Compiler {
        CompilerArgs {
            cuda: self.cuda,
            torch: self.torch.clone(),
        }
        .compiler(false)
    }
}

#[derive(Args)]
pub struct BuildArgs {
    /// A folder, a source distribution, a git address (with @TAG), a requirement, or torch==X
    #[arg(required_unless_present = "matrix", conflicts_with = "matrix")]
    pub source: Option<String>,
    /// Where the wheel goes
    #[arg(short, long, value_name = "DIR", default_value = "dist")]
    pub output: PathBuf,
    /// Show the plan, and stop
    #[arg(long)]
    pub plan: bool,
    /// Print the plan as a file that runs on another machine
    #[arg(long, value_name = "FORM", conflicts_with_all = ["plan", "stop_after"])]
    emit: Option<EmitArg>,
    /// Build each combination in a TOML file, skipping wheels that exist
    #[arg(long, value_name = "FILE")]
    pub matrix: Option<PathBuf>,
    #[command(flatten)]
    compiler: CompilerArgs,
    /// Add PTX for the newest target, so that later GPUs can run the wheel too
    #[arg(long)]
    ptx: bool,
    /// Leave out the parts of PyTorch that one GPU does not need, which saves time. The plan lists them
    #[arg(long)]
    lean: bool,
    /// Use the toolkit in this folder
    #[arg(long, value_name = "DIR")]
    cuda_home: Option<PathBuf>,
    /// Use this C++ compiler
    #[arg(long, value_name = "PROGRAM")]
    host_compiler: Option<PathBuf>,
    /// How many files to compile at once [default: from the cores and the memory]
    #[arg(short, long, value_name = "N")]
    jobs: Option<std::num::NonZeroUsize>,
    /// A variable for the project's build, which is also a CMake definition (repeatable)
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// Stop after this stage. A later run goes on from there
    #[arg(long, value_name = "STAGE")]
    stop_after: Option<StageArg>,
}

#[derive(Clone, Copy, ValueEnum)]
enum EmitArg {
    Script,
    Dockerfile,
    Slurm,
    Github,
}

#[derive(Clone, Copy, ValueEnum)]
enum StageArg {
    Provision,
    Preflight,
    Prepare,
    Configure,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("it has no =")
}

impl BuildArgs {
    pub fn request(&self) -> BuildRequest {
        let mut request = BuildRequest::default();
        request.compiler = self.compiler.compiler(self.ptx);
        (request.cuda_home, request.host_compiler) =
            (self.cuda_home.clone(), self.host_compiler.clone());
        (request.jobs, request.elsewhere) = (self.jobs.map(usize::from), self.emit.is_some());
        request.lean = self.lean;
        request.settings = self.settings.iter().cloned().collect();
        request
    }

    pub fn script(&self) -> Option<Script> {
        self.emit.map(|form| match form {
            EmitArg::Script => Script::Shell,
            EmitArg::Dockerfile => Script::Dockerfile,
            EmitArg::Slurm => Script::Slurm,
            EmitArg::Github => Script::Github,
        })
    }

    pub fn until(&self) -> Option<Stage> {
        self.stop_after.map(|stage| match stage {
            StageArg::Provision => Stage::Provision,
            StageArg::Preflight => Stage::Preflight,
            StageArg::Prepare => Stage::Prepare,
            StageArg::Configure => Stage::Configure,
        })
    }
}

#[derive(Args)]
pub struct IndexArgs {
    /// The folder with the wheels
    #[arg(value_name = "WHEEL_DIR")]
    pub wheels: PathBuf,
    /// The site's folder, which is created or updated
    #[arg(short, long, value_name = "SITE_DIR")]
    pub output: PathBuf,
    /// Link to the wheels at this address, instead of copying them into the site
    #[arg(long, value_name = "URL")]
    base_url: Option<String>,
    /// The address that the site will have, for the install commands
    #[arg(long, value_name = "URL")]
    site_url: Option<String>,
}

impl IndexArgs {
    pub fn addresses(&self) -> Addresses {
        let mut addresses = Addresses::default();
        (addresses.site, addresses.wheels) = (self.site_url.clone(), self.base_url.clone());
        addresses
    }
}

#[derive(Args)]
pub struct RetargetArgs {
    /// A wheel, its address, a requirement such as torch==1.13.1, or one library
    #[arg(value_name = "WHEEL_OR_LIBRARY")]
    pub target: std::ffi::OsString,
    /// Where the result goes
    #[arg(short, long, value_name = "DIR", default_value = "dist")]
    pub output: PathBuf,
    /// Say what can be done and how long it takes, and stop
    #[arg(long)]
    pub plan: bool,
    /// Make it smaller, by dropping the code for all other GPUs
    #[arg(long)]
    slim: bool,
    /// Where room is short, let the file grow rather than drop the code for other GPUs
    #[arg(long, conflicts_with = "slim")]
    keep_all: bool,
    /// Also retarget the NVIDIA libraries that it depends on, where they lack the GPU
    #[arg(long)]
    with_deps: bool,
}

impl RetargetArgs {
    pub fn request(&self) -> kernelfit::internal::RetargetRequest {
        let mut request = kernelfit::internal::RetargetRequest::default();
        (request.slim, request.keep_all, request.with_dependencies) =
            (self.slim, self.keep_all, self.with_deps);
        request
    }
}
