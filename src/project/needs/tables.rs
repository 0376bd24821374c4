//! The tables in `data/` that say what a name in research code stands for.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use pep440_rs::Version;
use serde::Deserialize;

use crate::model::facts::rows;
use crate::model::known;

/// `data/projects.toml` describes the fields.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Facts {
    frameworks: Vec<Framework>,
    pub packages: Packages,
    pub undeclared: Vec<Undeclared>,
    pub cautions: Vec<Caution>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Framework {
    pub name: String,
    pub breaks_at: Option<Version>,
    pub gpu_twin: Option<String>,
    pub trial: Option<String>,
    pub compiler: Option<RunTimeCompiler>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunTimeCompiler {
    pub module: String,
    pub call: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Packages {
    pub tools: Vec<String>,
    pub same_modules: Vec<Vec<String>>,
    pub renamed: BTreeMap<String, String>,
    pub implied: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Undeclared {
    pub with: String,
    pub needs: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Caution {
    pub package: String,
    pub since: Version,
    pub pattern: String,
    pub unless: String,
    pub text: String,
}

pub(crate) static FACTS: LazyLock<Facts> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../data/projects.toml"))
        .expect("tests parse the embedded table")
});

static MODULES: LazyLock<Table> =
    LazyLock::new(|| table(include_str!("../../../data/modules.tsv")));
static CONDA: LazyLock<Table> =
    LazyLock::new(|| table(include_str!("../../../data/conda-names.tsv")));
static STANDARD: LazyLock<HashSet<&str>> = LazyLock::new(|| {
    rows(include_str!("../../../data/stdlib.txt"))
        .map(|[name]| name)
        .collect()
});

type Table = HashMap<&'static str, &'static str>;

fn table(text: &'static str) -> Table {
    rows(text).map(|[name, package]| (name, package)).collect()
}

impl Framework {
    pub fn is(&self, package: &str) -> bool {
        known::canonical(package) == self.name
    }
}

pub(crate) fn frameworks() -> &'static [Framework] {
    &FACTS.frameworks
}

pub(crate) fn framework(package: &str) -> Option<&'static Framework> {
    frameworks().iter().find(|own| own.is(package))
}

pub(crate) fn is_standard(module: &str) -> bool {
    STANDARD.contains(module)
}

/// The package on the default index that has a top-level module, if that is known.
pub(crate) fn package_with(module: &str) -> Option<&'static str> {
    MODULES.get(module).copied().filter(|name| *name != "-")
}

/// Whether the table knows the default index's package of this name to be what people mean by it.
pub(crate) fn is_well_known(package: &str) -> bool {
    let mut siblings = FACTS.packages.same_modules.iter().flatten();
    MODULES.values().any(|own| *own == package)
        || siblings.any(|own| own == package)
        || known::package(package).is_some()
}

/// What one of conda's packages is on the default index. The inner `None` is for one that needs no counterpart.
pub(crate) fn of_conda(name: &str) -> Option<Option<&'static str>> {
    CONDA.get(name).map(|own| (*own != "-").then_some(*own))
}

/// Whether installing `package` gives the top-level `module`, as far as the names show.
pub(crate) fn supplies(package: &str, module: &str) -> bool {
    let Some(usual) = package_with(module) else {
        return known::normalise(package) == known::normalise(module);
    };
    let is_together = |group: &Vec<String>| {
        [package, usual]
            .iter()
            .all(|name| group.iter().any(|own| own == name))
    };
    package == usual || FACTS.packages.same_modules.iter().any(is_together)
}
