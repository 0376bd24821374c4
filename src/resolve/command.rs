//! Install instructions that also replace a wrong build.
//!
//! `torch==2.5.1` is met by an installed `2.5.1+cpu`, and pip then changes nothing. So a build is either named
//! with its variant, or installed by force.

use std::ffi::OsString;

use pep440_rs::Version;

use super::Resolver;
use super::resolution::{Choice, InstallFormat};
use super::search::{Found, Lifted};
use crate::catalog::builds::{Build, Channel, conda_cudnn};
use crate::catalog::declared::CUDNN_FLOORS;
use crate::catalog::{PYTORCH_INDEX, cuda_of_variant};
use crate::model::platform::Os;
use crate::words::quote;
use crate::{ComputeCapability, Release};

const COMMUNITY_LINKS: &str = "https://nelsonliu.me/files/pytorch/whl/torch_stable.html";

struct Install<'a> {
    build: &'a Build,
    packages: Vec<(&'a str, Version)>,
    /// Companions whose version conda chooses.
    unpinned: Vec<&'a str>,
    python: Option<Release>,
    oldest_gpu: Option<ComputeCapability>,
}

impl Resolver<'_> {
    pub(super) fn choice(&self, Found { build, outcome }: Found, lifted: Lifted) -> Choice {
        let (names, pythons) = (self.search.names(build, lifted), self.search.pythons(build, lifted));
        let wanted_python = self.search.installer.want.python.filter(|python| pythons.contains(python));
        let install = Install {
            build,
            packages: names.iter().filter_map(|name| Some((*name, build.version_of(name)?))).collect(),
            unpinned: self
                .search
                .wanted
                .iter()
                .map(|(name, _)| name.as_str())
                .filter(|name| !names.contains(name) && !lifted.companions)
                .collect(),
            python: wanted_python.or(pythons.last().copied()),
            oldest_gpu: self.gpus.iter().filter_map(|gpu| gpu.cc.last().copied()).min(),
        };
        let needs_own_environment = self.format != InstallFormat::Conda || wanted_python.is_none();
        let words = match self.format {
            _ if build.channel.is_conda() => install.conda(needs_own_environment),
            InstallFormat::Uv => install.pip(true),
            _ => install.pip(false),
        };
        let (command, program) = match self.format {
            InstallFormat::Requirements if !build.channel.is_conda() => {
                (install.requirements_txt(), Vec::new())
            }
            InstallFormat::Pyproject if !build.channel.is_conda() => (install.pyproject(), Vec::new()),
            _ => (words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "), self.program(&words)),
        };
        Choice {
            packages: install
                .packages
                .iter()
                .map(|(name, version)| (name.to_string(), version.to_string()))
                .collect(),
            variant: build.variant.clone(),
            command,
            channel: build.channel,
            third_party: matches!(build.channel, Channel::Community | Channel::CondaForge),
            verdict: outcome.verdict,
            evidence: outcome.evidence,
            oldest_driver: outcome.oldest_driver.clone(),
            glibc: build.glibc(),
            pythons,
            program,
        }
    }

    /// The same command, aimed at the environment whichever is active.
    fn program(&self, words: &[String]) -> Vec<OsString> {
        let Some((environment, python)) =
            self.environment.and_then(|environment| Some((environment, environment.interpreter()?)))
        else {
            return Vec::new();
        };
        let (before, after): (Vec<OsString>, Vec<OsString>) = match words[0].as_str() {
            "pip" => (vec![python.into(), "-m".into()], Vec::new()),
            "uv" => (Vec::new(), vec!["--python".into(), python.into()]),
            _ => (Vec::new(), vec!["--yes".into(), "--prefix".into(), environment.root.clone().into()]),
        };
        before.into_iter().chain(words.iter().map(OsString::from)).chain(after).collect()
    }
}

impl Install<'_> {
    fn is_before(&self, release: &[u64]) -> bool {
        self.build.version.release() < release
    }

    /// Builds made against NumPy 1 cannot use NumPy 2.
    fn numpy_pin(&self) -> Option<String> {
        let first_good: &[u64] = if self.build.platform.os() == Os::Windows { &[2, 4, 1] } else { &[2, 3] };
        self.is_before(first_good).then(|| "numpy<2".to_owned())
    }

    fn variant_index(&self) -> String {
        let lts = if self.build.channel == Channel::PytorchLts { "/lts/1.8" } else { "" };
        format!("{PYTORCH_INDEX}{lts}/{}", self.build.variant)
    }

    /// An old build without a local version differs from the default one by its address alone.
    fn is_by_address(&self) -> bool {
        self.build.channel == Channel::Pytorch && !self.build.is_tagged() && self.is_before(&[2])
    }

    fn requirements(&self) -> Vec<String> {
        let requirement = |(name, version): &(&str, Version)| {
            // Early torchaudio, and torchvision before it had kernels, came in one variant.
            let has_variants = match *name {
                "torchaudio" => !self.is_before(&[1, 11]),
                "torchvision" => !self.is_before(&[1, 1]),
                _ => true,
            };
            match self.python {
                Some(python) if has_variants && self.is_by_address() => {
                    format!("{name} @ {}/{name}-{version}-{}.whl", self.variant_index(), self.tags(python))
                }
                _ if has_variants && self.build.is_tagged() => {
                    format!("{name}=={version}+{}", self.build.variant)
                }
                _ => format!("{name}=={version}"),
            }
        };
        self.packages.iter().map(requirement).chain(self.numpy_pin()).collect()
    }

    fn tags(&self, python: Release) -> String {
        let abi = match python {
            _ if python.major == 2 => "mu",
            _ if python < Release::new(3, 8) => "m",
            _ => "",
        };
        let platform = if self.build.platform.os() == Os::Windows { "win_amd64" } else { "linux_x86_64" };
        format!("cp{0}{1}-cp{0}{1}{abi}-{platform}", python.major, python.minor)
    }

    /// The option and address that lead to the build, in the form that PyTorch gives for that release.
    fn index(&self) -> Option<[String; 2]> {
        let (option, address) = match self.build.channel {
            Channel::Community => ("--find-links", COMMUNITY_LINKS.to_owned()),
            Channel::Pytorch if self.is_before(&[1, 11]) => {
                ("--find-links", format!("{PYTORCH_INDEX}/torch_stable.html"))
            }
            Channel::Pytorch if !self.is_before(&[2]) => ("--index-url", self.variant_index()),
            Channel::Pytorch | Channel::PytorchLts => ("--extra-index-url", self.variant_index()),
            _ => return None,
        };
        Some([option.to_owned(), address])
    }

    fn pip(&self, with_uv: bool) -> Vec<String> {
        let mut words = if with_uv { vec!["uv", "pip", "install"] } else { vec!["pip", "install"] };
        match (self.build.is_tagged(), with_uv) {
            (true, _) => {}
            (false, true) => {
                words.extend(self.packages.iter().flat_map(|(name, _)| ["--reinstall-package", name]))
            }
            (false, false) => words.push("--force-reinstall"),
        }
        words
            .into_iter()
            .map(str::to_owned)
            .chain(self.requirements())
            .chain(self.index().into_iter().flatten())
            .collect()
    }

    fn requirements_txt(&self) -> String {
        // The file's other requirements still need the default index. `===` refuses an installed variant.
        let index = self.index().map(|[option, address]| {
            format!("{} {address}", option.replace("--index-url", "--extra-index-url"))
        });
        let exact = |line: String| {
            if self.build.channel == Channel::Default { line.replacen("==", "===", 1) } else { line }
        };
        index.into_iter().chain(self.requirements().into_iter().map(exact)).collect::<Vec<_>>().join("\n")
    }

    fn pyproject(&self) -> String {
        let quoted: Vec<_> =
            self.requirements().iter().map(|requirement| format!("\"{requirement}\"")).collect();
        let mut text = format!("[project]\ndependencies = [{}]", quoted.join(", "));
        if let Some([option, address]) = self.index().filter(|_| !self.is_by_address()) {
            let (name, layout) = (
                format!("pytorch-{}", self.build.variant),
                if option == "--find-links" { "\nformat = \"flat\"" } else { "" },
            );
            text += &format!(
                "\n\n[[tool.uv.index]]\nname = \"{name}\"\nurl = \"{address}\"{layout}\nexplicit = true\n\n[tool.uv.sources]"
            );
            text.extend(
                self.packages.iter().map(|(package, _)| format!("\n{package} = {{ index = \"{name}\" }}")),
            );
        }
        text
    }

    fn conda(&self, own_environment: bool) -> Vec<String> {
        let (version, digits) = (&self.build.version, self.build.variant.trim_start_matches("cu"));
        let cuda = cuda_of_variant(&self.build.variant).map(|cuda| cuda.to_string()).unwrap_or_default();
        let mut words = vec!["conda".to_owned()];
        match self.python.filter(|_| own_environment) {
            Some(python) => words.extend([
                "create".into(),
                "-n".into(),
                format!("torch{version}"),
                format!("python={python}"),
            ]),
            None => words.push("install".into()),
        }
        // Naming the build keeps the solver from settling for a CPU one.
        let channels = if self.build.channel == Channel::CondaForge {
            words.push(format!("pytorch={version}=cuda{digits}*"));
            words.extend(self.unpinned.iter().map(|name| name.to_string()).chain(self.cudnn_pin()));
            &["conda-forge"][..]
        } else {
            words.push(format!("pytorch={version}=*cuda{cuda}*"));
            words.extend(self.packages.iter().skip(1).map(|(name, version)| format!("{name}={version}")));
            words.push(format!(
                "{}={cuda}",
                if self.is_before(&[1, 13]) { "cudatoolkit" } else { "pytorch-cuda" }
            ));
            words.extend((self.build.platform.os() == Os::Linux).then(|| "mkl<=2024.0".to_owned()));
            if self.is_before(&[1, 13]) { &["pytorch", "conda-forge"] } else { &["pytorch", "nvidia"] }
        };
        words.extend(self.numpy_pin());
        words.extend(channels.iter().flat_map(|channel| ["-c".to_owned(), channel.to_string()]));
        words
    }

    /// The solver would take the newest cuDNN that the build allows, which may have dropped the GPU.
    fn cudnn_pin(&self) -> Option<String> {
        let (cudnn, floor) = CUDNN_FLOORS[0];
        let is_open =
            conda_cudnn(&self.build.package("torch")?).is_none_or(|oldest| oldest.major == cudnn.major);
        (is_open && self.oldest_gpu < Some(floor)).then(|| format!("cudnn<{cudnn}"))
    }
}
