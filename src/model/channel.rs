//! The kinds of place where builds are published.

/// Where a build is published. Of equal builds, the one whose channel comes last here is preferred.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Channel {
    /// A third party's wheels for the Tesla K40.
    Community,
    /// PyTorch's conda channel, which ended with 2.5.1.
    CondaPytorch,
    /// conda-forge's own builds.
    CondaForge,
    /// PyTorch's index of long-term-support wheels.
    PytorchLts,
    /// PyTorch's own index, which has a variant for each CUDA release.
    Pytorch,
    /// What a plain `pip install` gets.
    Default,
}

impl Channel {
    pub(crate) fn is_conda(self) -> bool {
        matches!(self, Self::CondaPytorch | Self::CondaForge)
    }

    /// The conda channel of this name, if the catalog has builds from it.
    pub(crate) fn of_conda(name: &str) -> Option<Self> {
        match name {
            "conda-forge" => Some(Self::CondaForge),
            name if super::known::host(name).is_some() => Some(Self::OWN_CONDA),
            _ => None,
        }
    }

    pub(crate) fn is_official_wheel(self) -> bool {
        matches!(self, Self::Default | Self::Pytorch | Self::PytorchLts)
    }

    /// Whether the catalog knows more of its builds than the lead.
    pub(crate) fn knows_companions(self) -> bool {
        !matches!(self, Self::CondaForge | Self::Community)
    }

    /// The publisher's own index of variants.
    pub(crate) const OWN_INDEX: Self = Self::Pytorch;
    /// The publisher's own conda channel.
    pub(crate) const OWN_CONDA: Self = Self::CondaPytorch;
}

impl std::fmt::Display for Channel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Community => "a third party's build",
            Self::CondaForge => "conda-forge's build",
            Self::CondaPytorch => "PyTorch's conda package",
            Self::PytorchLts | Self::Pytorch | Self::Default => "an official wheel",
        })
    }
}
