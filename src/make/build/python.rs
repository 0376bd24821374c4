//! The Python of a build, and the torch that it builds or builds against.

use std::path::PathBuf;

use pep440_rs::{Version, VersionSpecifiers};

use super::builder::Builder;
use super::provision::Provision;
use super::step::words;
use crate::Channel;
use crate::catalog::builds::{self, Build};
use crate::files::{self, children, name_of};
use crate::make::repack::with_local;
use crate::model::package::Package;
use crate::model::variant::Variant;
use crate::model::{known, requirement};
use crate::rules::compile::CompileTargets;
use crate::rules::pairing::suits_host;
use crate::sources::env::Environment;
use crate::words::list;
use crate::{Code, CudaVersion, Finding, Platform, Release, Severity};

/// Older ones have no pip that builds in place.
const OLDEST: Release = Release::new(3, 6);
/// For a machine whose own Python is not known.
const USUAL: Release = Release::new(3, 11);

/// The builds that a plain `pip install` gets, newest first.
pub(super) fn releases() -> impl Iterator<Item = &'static Build> {
    builds::of("torch").filter(|build| {
        build.channel == Channel::Default && build.platform == Platform::LinuxX86_64
    })
}

/// The release of torch that a companion belongs to, and that companion's version.
pub(super) fn companion_pair(
    name: &str,
    bounds: &VersionSpecifiers,
    torch: Option<&Version>,
) -> Option<(Version, Version)> {
    let pairs =
        releases().filter_map(|build| Some((build.version.clone(), build.version_of(name)?)));
    let within: Vec<_> = pairs
        .filter(|(_, version)| requirement::within(bounds, version))
        .collect();
    within
        .iter()
        .find(|(paired, _)| torch.is_some_and(|torch| torch.release() == paired.release()))
        .or(within.first())
        .cloned()
}

/// The torch that an extension is built against.
pub(super) struct Torch {
    pub version: Version,
    pub cuda: CudaVersion,
    /// Whether the user's environment has it. Otherwise the build installs its own.
    pub is_installed: bool,
}

impl Torch {
    pub fn choose(
        stated: Option<&Version>,
        installed: Option<&Package>,
        builder: &Builder,
        demand: &CompileTargets,
    ) -> Result<Self, Box<Finding>> {
        let error = |code, message: String| Finding::new(code, Severity::Error, "torch", message);
        let resolve = |finding: Finding| {
            Box::new(finding.fix(
                "Install a torch that runs on the GPU",
                "kernelfit resolve torch".to_owned(),
            ))
        };
        let stated_cuda = stated.and_then(Variant::cuda_in);
        let found = installed.and_then(|package| {
            Some((
                package.version.as_ref()?.parse::<Version>().ok()?,
                package.declared_cuda,
            ))
        });
        let suits = |(version, cuda): &(Version, _)| {
            stated.is_none_or(|stated| stated.release() == version.release())
                && (stated_cuda.is_none() || stated_cuda == *cuda)
        };
        let is_cpu_only = stated
            .filter(|version| Variant::of(version) == Some(Variant::Cpu))
            .map(|version| (version.clone(), None));
        match is_cpu_only.map_or((found.filter(suits), stated), |cpu_only| {
            (Some(cpu_only), None)
        }) {
            (Some((version, Some(cuda))), _) => Ok(Self {
                version,
                cuda,
                is_installed: builder.is_here,
            }),
            (Some((version, None)), None) => {
                let message = format!(
                    "torch {version} was built without CUDA, so it builds no CUDA extension."
                );
                Err(resolve(error(Code::CpuOnlyBuild, message)))
            }
            (_, Some(version)) => match stated_cuda.or_else(|| default_cuda(version)) {
                Some(cuda) => {
                    let torch = Self {
                        version: version.clone(),
                        cuda,
                        is_installed: false,
                    };
                    if stated_cuda.is_some() {
                        return Ok(torch);
                    }
                    Ok(torch.in_a_variant_for(demand, builder.platform))
                }
                None => Err(Box::new(
                    error(
                        Code::NeedMoreInfo,
                        format!("The catalog does not know the CUDA of torch {version}."),
                    )
                    .fix(
                        format!(
                            "Name its variant too, as in --torch {}+cu126",
                            version.clone().without_local()
                        ),
                        None,
                    ),
                )),
            },
            (None, None) => {
                let finding = error(
                    Code::BuildTool,
                    "It is built against torch, and the environment has none.".into(),
                );
                Err(resolve(finding.fix(
                    "Name the torch to build for, as in --torch 2.7.1, or its environment with --env",
                    None,
                )))
            }
        }
    }

    /// The default wheel of 1.11.0 has CUDA 10.2, which predates an RTX 4090. Its cu115 build serves.
    fn in_a_variant_for(self, demand: &CompileTargets, platform: Platform) -> Self {
        let serves = |cuda| {
            demand
                .serving()
                .any(|toolkit| suits_host(toolkit.version, cuda))
        };
        if serves(self.cuda) {
            return self;
        }
        let mut variants = Vec::new();
        for build in builds::of("torch") {
            if build.version.release() == self.version.release()
                && build.platform == platform
                && build.channel == Channel::OWN_INDEX
            {
                variants.extend(build.variant.cuda());
            }
        }
        match variants.into_iter().filter(|cuda| serves(*cuda)).max() {
            Some(cuda) => Self {
                version: with_local(&self.version, &Variant::Cuda(cuda).to_string()),
                cuda,
                ..self
            },
            None => self,
        }
    }

    /// pip's arguments for it.
    pub fn requirement(&self, platform: Platform) -> Vec<String> {
        let public = self.version.clone().without_local();
        let variant = Variant::Cuda(self.cuda);
        match platform == Platform::LinuxX86_64 && default_cuda(&public) == Some(self.cuda) {
            true => vec![format!("torch=={public}")],
            false => words([
                format!("torch=={public}+{variant}"),
                "--extra-index-url".into(),
                known::publishing("torch")
                    .index_of(variant)
                    .unwrap_or_default(),
            ]),
        }
    }
}

fn default_cuda(version: &Version) -> Option<CudaVersion> {
    releases()
        .find(|build| build.version.release() == version.release())?
        .variant
        .cuda()
}

pub(super) struct Python {
    pub release: Release,
    pub interpreter: String,
    pub provision: Option<Provision>,
    /// The user's packages, which the build's own environment reads and never changes.
    pub shared: Vec<PathBuf>,
}

impl Python {
    /// `torch` limits the choice to the Pythons that its wheels came for.
    pub fn choose(
        stated: Option<Release>,
        environment: Option<&Environment>,
        torch: Option<&Version>,
        builder: &Builder,
    ) -> Result<Self, Box<Finding>> {
        let error =
            |message: String| Finding::new(Code::BuildTool, Severity::Error, "python", message);
        let build = torch
            .and_then(|torch| releases().find(|build| build.version.release() == torch.release()));
        let mut accepted = build.map_or_else(Release::pythons, |build| build.pythons(&["torch"]));
        accepted.retain(|python| *python >= OLDEST);
        if let Some(stated) = stated.filter(|stated| !accepted.contains(stated)) {
            let message = match build {
                Some(build) => {
                    format!(
                        "torch {} is for Python {}, not {stated}.",
                        build.version,
                        list(&accepted, "or")
                    )
                }
                None => format!("Building needs Python {OLDEST} or newer."),
            };
            return Err(Box::new(error(message)));
        }
        let own = environment.and_then(|environment| environment.python);
        let at_hand = accepted
            .iter()
            .rev()
            .copied()
            .filter(|&python| builder.is_here && find(python).is_some());
        let usual = build.is_none().then_some(USUAL);
        let preferred = stated.into_iter().chain(own).chain(at_hand).chain(usual);
        let release = crate::plan::ways::python_among(&accepted, preferred).unwrap_or(USUAL);
        let environment = environment
            .filter(|environment| builder.is_here && environment.python == Some(release));
        let found = environment
            .and_then(Environment::program)
            .or_else(|| find(release).filter(|_| builder.is_here));
        let shared = environment
            .map(|environment| environment.sites.clone())
            .unwrap_or_default();
        let (interpreter, provision) = match (
            found,
            Provision::from_conda(builder, "python", Some(release)),
        ) {
            (Some(path), _) => (path.display().to_string(), None),
            (None, Some(provision)) => {
                (format!("{}/bin/python", provision.folder), Some(provision))
            }
            (None, None) if !builder.is_here => ("python".to_owned(), None),
            (None, None) => {
                let finding = error(format!(
                    "It needs Python {release}, and this machine has none."
                ));
                return Err(Box::new(finding.fix(
                    "Install that Python, or micromamba for kernelfit to fetch it with",
                    None,
                )));
            }
        };
        Ok(Self {
            release,
            interpreter,
            provision,
            shared,
        })
    }
}

/// On PATH, or among pyenv's and uv's Pythons.
pub(crate) fn find(release: Release) -> Option<PathBuf> {
    let name = format!("python{release}");
    let on_path = files::programs(&name).find(|path| {
        !path
            .parent()
            .is_some_and(|folder| folder.ends_with("shims"))
    });
    let home = std::env::home_dir().unwrap_or_default();
    let pyenv = files::variable("PYENV_ROOT")
        .map_or_else(|| home.join(".pyenv"), PathBuf::from)
        .join("versions");
    let managed = [pyenv, home.join(".local/share/uv/python")]
        .into_iter()
        .flat_map(|folder| children(&folder));
    let usual = managed.filter(|folder| !name_of(folder).contains("freethreaded"));
    on_path.or_else(|| {
        usual
            .map(|folder| folder.join("bin").join(&name))
            .rfind(|path| path.is_file())
    })
}
