//! Features that fail on some GPUs although the package's kernels load, from `data/troubles.tsv`.

use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifiers};

use super::facts::rows;
use super::package::Package;
use super::version::{ComputeCapability, CudaVersion};

pub(crate) struct Trouble {
    pub package: &'static str,
    versions: VersionSpecifiers,
    cuda: VersionSpecifiers,
    capabilities: VersionSpecifiers,
    /// Whether it breaks ordinary use, so that no plan leads to it.
    pub is_avoided: bool,
    pub effect: &'static str,
    pub error: Option<&'static str>,
    pub way_round: &'static str,
}

pub(crate) static TROUBLES: LazyLock<Vec<Trouble>> = LazyLock::new(|| {
    let bounds = |text: &str| {
        text.trim_start_matches('-')
            .parse()
            .expect("tests parse the embedded table")
    };
    rows(include_str!("../../data/troubles.tsv"))
        .map(
            |[
                package,
                versions,
                cuda,
                capabilities,
                plans,
                effect,
                error,
                way_round,
                _source,
            ]| Trouble {
                package,
                versions: bounds(versions),
                cuda: bounds(cuda),
                capabilities: bounds(capabilities),
                is_avoided: plans == "avoid",
                effect,
                error: (error != "-").then_some(error),
                way_round,
            },
        )
        .collect()
});

fn holds(bounds: &VersionSpecifiers, value: Option<Version>) -> bool {
    bounds.is_empty() || value.is_some_and(|value| bounds.contains(&value))
}

fn pair(major: u16, minor: u16) -> Version {
    Version::new([u64::from(major), u64::from(minor)])
}

impl Trouble {
    /// Whether nothing that is known rules it out.
    pub fn may_strike(
        &self,
        release: Option<Version>,
        cuda: Option<CudaVersion>,
        cc: ComputeCapability,
    ) -> bool {
        release.is_none_or(|release| self.versions.contains(&release))
            && cuda.is_none_or(|cuda| self.cuda.contains(&pair(cuda.major, cuda.minor)))
            && self.capabilities.contains(&pair(cc.major, cc.minor))
    }

    /// `cuda` is the release that the package was built with.
    pub fn strikes(
        &self,
        package: &Package,
        cuda: Option<CudaVersion>,
        cc: ComputeCapability,
    ) -> bool {
        package.is(self.package)
            && holds(&self.versions, package.release())
            && holds(&self.cuda, cuda.map(|cuda| pair(cuda.major, cuda.minor)))
            && holds(&self.capabilities, Some(pair(cc.major, cc.minor)))
    }
}
