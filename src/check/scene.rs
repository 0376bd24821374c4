//! Everything that is known about one target.

use serde::{Deserialize, Serialize};

use super::report::TargetKind;
use crate::model::inventory::Package;
use crate::model::version::CudaVersion;

/// Packages that are installed, or would be installed, together.
#[derive(Serialize, Deserialize)]
pub(crate) struct Scene {
    pub name: String,
    pub kind: TargetKind,
    /// What was asked for, then what came along with it.
    pub packages: Vec<Package>,
    /// How many of the packages were asked for by name. They are reported even without GPU code.
    pub named: usize,
    pub shadows: Vec<Shadow>,
    pub toolkits: Vec<Sighting>,
    /// What limits the answer.
    pub notes: Vec<String>,
    /// The packages of a requirements file that nothing is known about.
    pub unread: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container: Option<crate::rules::container::Container>,
}

impl Scene {
    pub fn new(name: impl Into<String>, kind: TargetKind, packages: Vec<Package>) -> Self {
        let named =
            if matches!(kind, TargetKind::Environment | TargetKind::Image) { 0 } else { packages.len() };
        Self {
            name: name.into(),
            kind,
            packages,
            named,
            shadows: Vec::new(),
            toolkits: Vec::new(),
            notes: Vec::new(),
            unread: Vec::new(),
            container: None,
        }
    }
}

/// One copy of a package that hides another from `import`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Shadow {
    pub name: String,
    pub seen: Copy,
    pub hidden: Copy,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Copy {
    pub version: Option<String>,
    pub folder: String,
}

/// A CUDA toolkit that an environment variable leads to.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub variable: String,
    pub folder: String,
    pub version: CudaVersion,
}
