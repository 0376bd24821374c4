//! The rules of `data/recipes.toml`, folded into one recipe for a project.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};
use serde::Deserialize;

use super::project::{Kind, Project};
use crate::model::platform::Os;
use crate::{ComputeCapability, CudaVersion, Platform};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rule {
    kinds: Vec<Kind>,
    project: Option<String>,
    setup_names: Vec<String>,
    torch: Option<VersionSpecifiers>,
    cuda: Option<VersionSpecifiers>,
    all_below: Option<ComputeCapability>,
    any_below: Option<ComputeCapability>,
    os: Option<Os>,
    platform: Option<Platform>,
    lean: Option<bool>,
    title: Option<String>,
    standard: Option<u16>,
    oldest_gcc: Option<u16>,
    newest_gcc: Option<u16>,
    oldest_gpu: Option<ComputeCapability>,
    gb_per_job: Option<u64>,
    disk_gb: Option<u64>,
    core_minutes: Option<u64>,
    seconds_per_file: Option<u64>,
    first_use: Option<String>,
    note: Option<String>,
    leaves_out: BTreeMap<String, String>,
    tools: Vec<String>,
    companions: Vec<String>,
    cudnn: Option<String>,
    mkl: Option<String>,
    openblas: bool,
    variables: BTreeMap<String, String>,
    configure: Option<Vec<String>>,
    compile: Option<Vec<String>>,
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let mut file: BTreeMap<String, _> = toml::from_str(include_str!("../../../data/recipes.toml"))
        .expect("tests parse the embedded recipes");
    file.remove("rules").unwrap_or_default()
});

pub(super) struct Occasion<'a> {
    pub project: &'a Project,
    pub torch: Option<&'a Version>,
    pub cuda: CudaVersion,
    pub gpus: &'a [ComputeCapability],
    pub platform: Platform,
    pub lean: bool,
}

pub(super) struct Recipe {
    pub title: &'static str,
    pub standard: u16,
    pub oldest_gcc: u16,
    pub newest_gcc: u16,
    pub oldest_gpu: Option<ComputeCapability>,
    pub gb_per_job: u64,
    pub disk_gb: u64,
    /// The time that the whole project takes on one core, for one target.
    pub core_minutes: Option<u64>,
    /// Where that is not known: the time for one `.cu` file.
    pub seconds_per_file: u64,
    /// A program that the finished wheel must run, without a GPU.
    pub first_use: &'static str,
    pub notes: Vec<String>,
    /// Features of the published build that this one lacks, by the variable that asks for each.
    pub leaves_out: BTreeMap<String, String>,
    pub tools: Vec<String>,
    pub companions: Vec<String>,
    pub cudnn: Option<&'static str>,
    /// The release of Intel's MKL that serves as BLAS and LAPACK.
    pub mkl: Option<&'static str>,
    /// Whether OpenBLAS serves as those.
    pub openblas: bool,
    pub variables: BTreeMap<String, String>,
    pub configure: Vec<String>,
    pub compile: Vec<String>,
}

impl Rule {
    fn applies(&self, to: &Occasion) -> bool {
        let cuda = Version::new([u64::from(to.cuda.major), to.cuda.minor.into()]);
        let torch = to.torch.map(|version| Version::new(version.release()));
        let is_in_setup = |word| to.project.setup_words.contains(word);
        (self.kinds.is_empty() || self.kinds.contains(&to.project.kind))
            && (self.setup_names.is_empty() || self.setup_names.iter().any(is_in_setup))
            && self
                .project
                .as_ref()
                .is_none_or(|name| *name == to.project.name)
            && self
                .torch
                .as_ref()
                .is_none_or(|bounds| torch.is_some_and(|torch| bounds.contains(&torch)))
            && self
                .cuda
                .as_ref()
                .is_none_or(|bounds| bounds.contains(&cuda))
            && self
                .all_below
                .is_none_or(|limit| to.gpus.iter().all(|cc| *cc < limit))
            && self
                .any_below
                .is_none_or(|limit| to.gpus.iter().any(|cc| *cc < limit))
            && self.os.is_none_or(|os| os == to.platform.os())
            && self.platform.is_none_or(|platform| platform == to.platform)
            && self.lean.is_none_or(|lean| lean == to.lean)
    }
}

/// One requirement for each package, because old pips refuse a name that is given twice.
fn merged<'a>(requirements: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut bounds: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for requirement in requirements {
        let name = crate::model::requirement::name_in(requirement);
        bounds
            .entry(name)
            .or_default()
            .extend(Some(&requirement[name.len()..]).filter(|bound| !bound.is_empty()));
    }
    bounds
        .into_iter()
        .map(|(name, bounds)| format!("{name}{}", bounds.join(",")))
        .collect()
}

impl Recipe {
    pub fn new(occasion: &Occasion) -> Self {
        let applying: Vec<&'static Rule> =
            RULES.iter().filter(|rule| rule.applies(occasion)).collect();
        let rules = || applying.iter().copied();
        let last = |field: fn(&Rule) -> &Option<Vec<String>>| {
            rules().rev().find_map(|rule| field(rule).clone())
        };
        Self {
            title: rules()
                .rev()
                .find_map(|rule| rule.title.as_deref())
                .unwrap_or_default(),
            standard: rules()
                .filter_map(|rule| rule.standard)
                .max()
                .unwrap_or_default(),
            oldest_gcc: rules()
                .filter_map(|rule| rule.oldest_gcc)
                .max()
                .unwrap_or_default(),
            newest_gcc: rules()
                .filter_map(|rule| rule.newest_gcc)
                .min()
                .unwrap_or(u16::MAX),
            oldest_gpu: rules().filter_map(|rule| rule.oldest_gpu).max(),
            gb_per_job: rules().rev().find_map(|rule| rule.gb_per_job).unwrap_or(1),
            disk_gb: rules()
                .rev()
                .find_map(|rule| rule.disk_gb)
                .unwrap_or_default(),
            core_minutes: rules().rev().find_map(|rule| rule.core_minutes),
            seconds_per_file: rules()
                .rev()
                .find_map(|rule| rule.seconds_per_file)
                .unwrap_or_default(),
            first_use: rules()
                .rev()
                .find_map(|rule| rule.first_use.as_deref())
                .unwrap_or_default(),
            notes: rules().filter_map(|rule| rule.note.clone()).collect(),
            leaves_out: rules().flat_map(|rule| rule.leaves_out.clone()).collect(),
            tools: merged(
                rules()
                    .flat_map(|rule| &rule.tools)
                    .chain(&occasion.project.cmake),
            ),
            companions: merged(rules().flat_map(|rule| &rule.companions)),
            cudnn: rules().rev().find_map(|rule| rule.cudnn.as_deref()),
            mkl: rules().rev().find_map(|rule| rule.mkl.as_deref()),
            openblas: rules().any(|rule| rule.openblas),
            variables: rules().flat_map(|rule| rule.variables.clone()).collect(),
            configure: last(|rule| &rule.configure).unwrap_or_default(),
            compile: last(|rule| &rule.compile).unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{facts::TOOLKITS, source_builds};

    #[test]
    fn every_release_of_torch_has_a_whole_recipe_on_each_of_its_toolkits() {
        for build in crate::catalog::builds::of("torch") {
            let project = Project::named(Kind::Torch, "torch", build.version.clone());
            for toolkit in TOOLKITS
                .iter()
                .filter(|toolkit| source_builds::compiles("torch", &build.version, toolkit.version))
            {
                let torch = Some(&build.version);
                let cuda = toolkit.version;
                let gpus = &toolkit.targets[..];
                let recipe = Recipe::new(&Occasion {
                    project: &project,
                    torch,
                    cuda,
                    gpus,
                    platform: Platform::LinuxX86_64,
                    lean: false,
                });
                let about = format!("torch {} with CUDA {cuda}", build.version);
                assert!(
                    recipe.oldest_gcc <= recipe.newest_gcc.min(toolkit.newest_gcc),
                    "{about}"
                );
                assert!(recipe.compile.contains(&"{dist}".to_owned()), "{about}");
                assert_eq!(
                    recipe
                        .tools
                        .iter()
                        .filter(|tool| tool.starts_with("cmake"))
                        .count(),
                    1,
                    "{about}"
                );
                recipe
                    .tools
                    .iter()
                    .for_each(|tool| drop(crate::model::requirement::parse(tool).unwrap()));
            }
        }
    }
}
