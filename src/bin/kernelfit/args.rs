//! The arguments, and their translation into the library's types.

mod machines;
mod words;
pub mod workshop;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use kernelfit::{InspectRequest, InstallFormat, Options, Platform, Release, ResolveRequest};

const EXAMPLES: &str = "\
Examples:
  kernelfit                                 Check the active Python environment on this machine
  kernelfit fix                             Mend it, after asking
  kernelfit setup paper                     Make an environment for a cloned repository
  kernelfit --gpu 1080ti torch==2.8.0       Check a release before installing it
  kernelfit resolve torch torchvision       Find the newest builds that run here
  kernelfit explain error.txt               Find the cause of an error message

Exit codes: 0 yes, 1 no, 2 wrong usage or unreadable input, 3 cannot tell.";

/// Will this CUDA code run on this GPU? If not, why, and what is the shortest fix?
#[derive(Parser)]
#[command(name = "kernelfit", version, after_help = EXAMPLES, max_term_width = 110)]
#[command(override_usage = "kernelfit [OPTIONS] [TARGET]...\n       kernelfit [OPTIONS] <COMMAND>")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,

    /// Show the verdict for each file. With -vv, also log why a file or release was passed over
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,

    #[command(flatten)]
    machine: machines::MachineArgs,

    #[command(flatten)]
    packages: PackageArgs,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say whether CUDA code runs on a GPU (the default command)
    Check {
        /// A file, folder, wheel, conda package, address, requirement, requirements or lock file,
        /// environment, or container image (a file, docker://REGISTRY/NAME:TAG, or - for standard input) [default: the active environment]
        #[arg(value_name = "TARGET")]
        targets: Vec<OsString>,

        /// Fail unless it runs on each of these GPUs, as in 7.5,8.6,12.0
        #[arg(long, value_name = "LIST", value_delimiter = ',')]
        require: Vec<String>,
        /// Also fail where the driver would first have to compile it (from PTX), which is slow
        #[arg(long)]
        native: bool,
        /// With markdown, print a table for a pull request or a CI summary
        #[arg(long, default_value = "text")]
        format: TextFormat,
    },
    /// Mend the active environment, after showing the changes and asking
    Fix(FixArgs),
    /// Make an environment for a cloned repository, after showing the plan and asking
    Setup(SetupArgs),
    /// Find the newest packages that run on a GPU, and the command that installs them
    Resolve(ResolveArgs),
    /// Diagnose an error message, a log or a forum post
    Explain {
        /// The text [default: standard input]
        file: Option<PathBuf>,

        /// The text is from this machine: use its GPUs and driver
        #[arg(long)]
        here: bool,

        /// With markdown, print a reply that is fit to post
        #[arg(long, default_value = "text")]
        format: TextFormat,
    },
    /// Describe this machine and environment, to paste where you ask for help
    Report,
    /// List the GPU code in files, wheels or environments
    Inspect(InspectArgs),
    /// Say which nodes of a cluster can run it, and how to keep jobs off the others
    Fleet {
        /// What `check` takes [default: the active environment]
        #[arg(value_name = "TARGET")]
        targets: Vec<OsString>,
        /// Write a snapshot of each node into DIR, for --machine
        #[arg(long, value_name = "DIR")]
        save: Option<PathBuf>,
        /// Judge every module that `module avail NAME` lists, or all of them
        #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "", conflicts_with = "targets")]
        modules: Option<String>,
    },
    /// Say which GPUs and drivers a release gains or loses
    Diff {
        /// The earlier release: a wheel, a requirement, or anything else that `check` takes
        old: OsString,
        /// The later release
        new: OsString,
        /// Exit with 1 if it loses a GPU or needs a newer driver
        #[arg(long)]
        fail_on_loss: bool,
        /// With markdown, print a table for a pull request or release notes
        #[arg(long, default_value = "text")]
        format: TextFormat,
    },
    /// Print the flags that compile for a GPU, for torch, CMake or nvcc
    Flags(workshop::FlagsArgs),
    /// Find where a project's build files leave out your GPU, and mend them
    Lint(workshop::LintArgs),
    /// Build a wheel that runs on a GPU, fetching the toolchain that it needs
    Build(Box<workshop::BuildArgs>),
    /// Make a wheel or library run on another GPU, without its source
    Retarget(workshop::RetargetArgs),
    /// Try loading the GPU code on this machine's own GPU, to confirm what `check` says
    Verify {
        /// What `check` takes [default: the active environment]
        #[arg(value_name = "TARGET")]
        targets: Vec<OsString>,
    },
    /// Write a static site that serves a folder of wheels to pip, by GPU
    Index(workshop::IndexArgs),
    /// Show this machine's GPUs and driver, or look up --gpu
    Gpus {
        /// Write a snapshot for --machine
        #[arg(long, value_name = "FILE")]
        save: Option<PathBuf>,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
    /// Print the manual page, in roff
    Man,
    /// Measure published builds into the project's catalog file (for maintainers)
    #[command(hide = true)]
    Catalog {
        /// The catalog file, which is created or completed
        file: PathBuf,
        /// What to measure [default: the standard set]
        requirements: Vec<String>,
        /// Measure PyTorch on this conda-forge channel or mirror instead
        #[arg(long, value_name = "URL")]
        conda_channel: Option<String>,
    },
}

#[derive(Args)]
pub struct ResolveArgs {
    /// Packages, with or without extras and bounds: vllm, "jax[cuda12]", "torch<2". Or a pyproject.toml, or a
    /// project's folder [default: torch]
    #[arg(value_name = "PACKAGE")]
    packages: Vec<String>,

    /// A requirements file (repeatable)
    #[arg(short, long, value_name = "FILE")]
    requirement: Vec<String>,

    /// The form of the instructions [default: that of the tool that made the environment]
    #[arg(long)]
    format: Option<FormatArg>,

    /// For PyTorch, show every release and variant with its verdict
    #[arg(long)]
    all: bool,

    /// Install it after asking, then check the result. `fix --undo` takes it back
    #[arg(long)]
    pub install: bool,

    /// Install without asking
    #[arg(short, long, requires = "install")]
    pub yes: bool,
}

#[derive(Args)]
pub struct SetupArgs {
    /// The project's folder. Its environment is DIR/.venv, unless --env names another
    #[arg(value_name = "DIR", default_value = ".")]
    pub folder: PathBuf,

    /// Take what the project does not pin as it was on this day [default: the project's own date]
    #[arg(long, value_name = "YYYY-MM-DD")]
    pub date: Option<String>,

    /// Do without this package (repeatable)
    #[arg(long, value_name = "PACKAGE")]
    pub ignore: Vec<String>,

    /// Show the plan and create nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Set it up without asking
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct FixArgs {
    /// Show the changes and make none
    #[arg(long)]
    pub dry_run: bool,

    /// Make the changes without asking
    #[arg(short, long)]
    pub yes: bool,

    /// Leave this package as it is (repeatable)
    #[arg(long, value_name = "PACKAGE")]
    pub keep: Vec<String>,

    /// Leave this package as it is, and do not count whether it runs (repeatable)
    #[arg(long, value_name = "PACKAGE")]
    pub ignore: Vec<String>,

    /// Where a package must change, take its newest release that runs, not the nearest
    #[arg(long)]
    pub newest: bool,

    /// Where no published wheel runs, rewrite the installed release for the GPU
    #[arg(long)]
    pub retarget: bool,

    /// Where no published wheel runs, compile the installed release, which may take hours
    #[arg(long)]
    pub build: bool,

    /// Put back every file that the last fix has changed
    #[arg(long, conflicts_with_all = ["keep", "newest", "retarget", "build"])]
    pub undo: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum TextFormat {
    Text,
    Markdown,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FormatArg {
    Pip,
    Uv,
    Conda,
    Requirements,
    Pyproject,
}

impl ResolveArgs {
    /// The packages and the files. A file's name is made a path, so that it cannot be taken for a package.
    pub fn words(&self) -> Vec<String> {
        let paths = self
            .requirement
            .iter()
            .map(|name| std::path::Path::new(".").join(name).display().to_string());
        self.packages.iter().cloned().chain(paths).collect()
    }

    pub fn request(&self) -> ResolveRequest {
        let mut request = ResolveRequest::default();
        request.all = self.all;
        request.format = self.format.map(|format| match format {
            FormatArg::Pip => InstallFormat::Pip,
            FormatArg::Uv => InstallFormat::Uv,
            FormatArg::Conda => InstallFormat::Conda,
            FormatArg::Requirements => InstallFormat::Requirements,
            FormatArg::Pyproject => InstallFormat::Pyproject,
        });
        request
    }
}

#[derive(Args)]
pub struct InspectArgs {
    /// A file, folder, wheel, conda package, address, requirement, environment or container image
    #[arg(value_name = "TARGET", required_unless_present = "env")]
    pub targets: Vec<OsString>,

    /// List kernels. With --gpu, those that cannot load are marked
    #[arg(long)]
    kernels: bool,

    /// List only the kernels whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    filter: Option<String>,

    /// Write the images into DIR, unpacked
    #[arg(long, value_name = "DIR")]
    extract: Option<PathBuf>,

    /// Limit --kernels and --extract to an image such as sm_86 or compute_90 (repeatable)
    #[arg(long = "image", value_name = "IMAGE")]
    images: Vec<String>,

    /// Search data sections too, where libraries keep fatbins that they load on demand
    #[arg(long)]
    embedded: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Which packages")]
struct PackageArgs {
    /// The Python environment [default: the active one]
    #[arg(long, global = true, value_name = "PATH")]
    env: Option<PathBuf>,

    /// Choose wheels for this Python [default: the environment's]
    #[arg(long, global = true, value_name = "X.Y", value_parser = Release::of_python)]
    python: Option<Release>,

    /// Choose wheels for this version of Linux's C library, which `ldd --version` prints
    #[arg(long, global = true, value_name = "X.Y")]
    glibc: Option<Release>,

    /// Choose wheels for linux-x86_64, linux-aarch64 or windows-x86_64
    #[arg(long, global = true)]
    platform: Option<Platform>,

    /// Judge a package without the GPU libraries that it depends on
    #[arg(long, global = true)]
    no_deps: bool,

    /// Download and read the wheel even where kernelfit's built-in catalog has the answer
    #[arg(long, global = true)]
    measure: bool,

    /// The package index [default: from pip's or uv's settings]
    #[arg(
        short,
        long,
        global = true,
        value_name = "URL",
        alias = "default-index"
    )]
    index_url: Option<String>,

    /// A further package index (repeatable)
    #[arg(long, global = true, value_name = "URL", alias = "index")]
    extra_index_url: Vec<String>,

    /// A folder or page that lists wheels (repeatable)
    #[arg(short, long, global = true, value_name = "URL")]
    find_links: Vec<String>,

    /// Use --find-links alone
    #[arg(long, global = true)]
    no_index: bool,

    /// Never use the network
    #[arg(long, global = true)]
    offline: bool,
}

impl Cli {
    pub fn options(&self) -> Options {
        let args = &self.packages;
        let mut options = Options::default();
        (options.python, options.glibc, options.platform) =
            (args.python, args.glibc, args.platform);
        (options.no_deps, options.no_index, options.offline) =
            (args.no_deps, args.no_index, args.offline);
        options.measure = args.measure;
        options.env = args.env.clone();
        options.index_url = args.index_url.clone();
        options.extra_index_urls = args.extra_index_url.clone();
        options.find_links = args.find_links.clone();
        options
    }
}

impl InspectArgs {
    pub fn detail(&self) -> InspectRequest {
        let mut detail = InspectRequest::default();
        detail.kernels = self.filter.clone().or(self.kernels.then(String::new));
        (detail.extract, detail.images, detail.embedded) =
            (self.extract.clone(), self.images.clone(), self.embedded);
        detail
    }
}
