//! Turns a match of a pattern in `data/clues.tsv` into a fact.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde::Deserialize;

use super::facts::{BuildKind, Fact, Place};
use super::projects::named;
use super::text::pattern;
use crate::catalog::lookup::newest_known;
use crate::model::inventory::Image;
use crate::model::known;
use crate::{ComputeCapability, CudaVersion, Platform};

/// A match, with the words around it.
pub(super) struct Hit<'a> {
    pub groups: Captures<'a>,
    pub before: &'a str,
    pub after: &'a str,
}

impl Hit<'_> {
    pub fn whole(&self) -> &str {
        &self.groups[0]
    }

    /// The groups that took part.
    pub fn parts(&self) -> impl Iterator<Item = &str> {
        self.groups
            .iter()
            .skip(1)
            .flatten()
            .map(|group| group.as_str())
    }

    pub fn all_parts(&self) -> String {
        self.parts().collect::<Vec<_>>().join(" ")
    }

    pub fn first(&self) -> &str {
        self.parts().next().unwrap_or_default()
    }

    /// Reads 10.1, 10.1.243, 101 and 10010.
    fn cuda(&self) -> Option<CudaVersion> {
        let text = self.first();
        let bare = || {
            text.parse().ok().and_then(|number| {
                CudaVersion::from_api(number)
                    .or_else(|| CudaVersion::from_tag(text))
                    .or(Some(CudaVersion::new(number as u16, 0)))
            })
        };
        text.parse()
            .ok()
            .or_else(bare)
            .filter(|cuda| (7..20).contains(&cuda.major) && cuda.minor < 10)
    }

    /// Whether it is what worked, or what is advised or required, and not what is installed.
    fn is_hypothetical(&self) -> bool {
        static BEFORE: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"\b(?:(?:upgrad|updat|mov|switch|went|com)\w* (?:\w+ )?from|requires?|needs?",
                r"|should (?:i )?\w+|try|worked (?:\w+ ){0,2}(?:with|on|in)",
                r"|(?:fine|works) (?:with|on|in)|use pip install|than)(?: \w+)? ?$",
            ))
        });
        static AFTER: LazyLock<Regex> = LazyLock::new(|| {
            pattern(concat!(
                r"^\W{0,2}(?:it |everything )?",
                r"(?:work(?:ed|s)\b|(?:was|is) (?:fine|ok)|ran\b|use pip|or (?:later|newer|higher|above))",
            ))
        });
        BEFORE.is_match(self.before) || AFTER.is_match(self.after)
    }

    /// Whether it stands in the command that an error message advises.
    fn follows_advice(&self) -> bool {
        self.before.contains("use pip")
    }

    fn capability(&self) -> Option<Fact> {
        let cc = match self.parts().collect::<Vec<_>>()[..] {
            [major, minor] => format!("{major}.{minor}").parse().ok(),
            [text] => text
                .parse()
                .ok()
                .or_else(|| text.parse().ok().map(ComputeCapability::from_number)),
            _ => None,
        };
        cc.filter(|&cc| crate::model::facts::capability(cc).is_some())
            .map(Fact::Capability)
    }

    fn version(&self, package: &'static str) -> Option<Fact> {
        let text = self.first().trim_end_matches(['.', ',']);
        let version: pep440_rs::Version = text.parse().ok()?;
        // A number far above every known release is of something else, such as CUDA.
        let newest = newest_known(package).map(|newest| newest.release()[0]);
        if newest.is_some_and(|newest| version.release()[0] > newest) {
            return None;
        }
        Some(Fact::Version {
            package: package.into(),
            version: text.into(),
        })
    }

    fn some_cuda(&self) -> Option<Fact> {
        // "cuda:0" and 'cuda 1' name a device.
        let may_be_a_device =
            self.before.ends_with(['\'', '"']) || self.whole().starts_with("cuda:");
        if self.is_hypothetical() || may_be_a_device && !self.first().contains('.') {
            return None;
        }
        self.cuda().map(Fact::SomeCuda)
    }

    /// Reads 3.11 and 311.
    fn python(&self) -> Option<Fact> {
        let text = self.first();
        text.parse()
            .or_else(|_| format!("{}.{}", &text[..1], &text[1..]).parse())
            .ok()
            .map(Fact::Python)
    }

    /// Every capability between the two ends that a message names.
    fn target_range(&self, package: &str) -> Option<Fact> {
        let ends: Vec<ComputeCapability> =
            self.parts().filter_map(|end| end.parse().ok()).collect();
        let mut within = Vec::new();
        for row in crate::model::facts::capabilities(false) {
            if ends.first() <= Some(&row.cc) && ends.get(1).is_none_or(|last| row.cc <= *last) {
                within.push(row.cc.to_string());
            }
        }
        targets(package, &within.join(" "), false)
    }
}

/// Reads "sm_37 sm_50 compute_37", "3.5;5.0+ptx" and "520,610".
fn targets(package: &str, list: &str, is_exact: bool) -> Option<Fact> {
    let mut names = Vec::new();
    for word in list
        .split([' ', ',', ';', '\'', '"'])
        .map(|word| word.trim_end_matches('.'))
    {
        let mut bare = word.trim_end_matches("+ptx").replace('.', "");
        if !word.contains(['.', '_']) && bare.len() >= 3 && bare.ends_with('0') {
            bare.pop();
        }
        names.push(if bare.contains('_') {
            bare.clone()
        } else {
            format!("sm_{bare}")
        });
        if word.ends_with("+ptx") {
            names.push(format!("compute_{bare}"));
        }
    }
    let mut images: Vec<Image> = names.iter().filter_map(|name| name.parse().ok()).collect();
    images.retain(|image| image.arch.number >= 20);
    (!images.is_empty()).then(|| Fact::Targets {
        package: package.into(),
        images,
        is_exact,
    })
}

/// What a match means. The "stated" ones pass over what is only advised, required or remembered.
#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Reader {
    OtherMaker,
    Capability,
    StatedCapability,
    Driver,
    StatedDriver,
    DriverCuda,
    Jetpack,
    Nvcc,
    Runtime,
    SomeCuda,
    Version,
    StatedVersion,
    ListedVersion,
    BuiltWith,
    BuiltFor,
    Variant,
    BuiltWithoutCuda,
    Targets,
    /// "- 7.5 which supports ... - 8.0 which supports ...".
    TargetRows,
    TargetRange,
    /// The first group names the package.
    NamedTargets,
    FailingPackage,
    SelfBuilt,
    FromSource,
    Uses,
    Python,
    Windows,
    Linux,
    Arm,
    Gcc,
    EditsBuilder,
    SameProblem,
    /// The row's package is a [`Place`].
    Place,
    /// The row's package is a [`BuildKind`].
    Build,
    Building,
}

impl Reader {
    /// Whether the words around a match show that it says nothing about what is installed.
    fn passes_over(self, hit: &Hit) -> bool {
        match self {
            Self::StatedCapability => {
                hit.is_hypothetical()
                    || ["minimum", "support", "least"]
                        .iter()
                        .any(|word| hit.before.contains(word))
            }
            Self::StatedDriver | Self::Python => hit.is_hypothetical(),
            Self::StatedVersion => {
                // An address or a wheel's name says what something was built for.
                let is_in_a_name = hit.whole().starts_with('/') || hit.whole().starts_with('+');
                hit.is_hypothetical()
                    || is_in_a_name && !hit.after.starts_with("-cp")
                    || hit.after.starts_with(" --index-url") && hit.follows_advice()
            }
            Self::ListedVersion => hit.is_hypothetical() || hit.before.contains("install"),
            Self::Variant => hit.before.contains("--index-url") && hit.follows_advice(),
            // Python's banner names the compiler that Python itself was built with.
            Self::Gcc => hit.before.ends_with('['),
            _ => false,
        }
    }

    /// `package` is empty where the fact is about none.
    pub fn read(self, hit: &Hit, package: &'static str) -> Option<Fact> {
        if self.passes_over(hit) {
            return None;
        }
        match self {
            Self::OtherMaker => Some(Fact::OtherMaker),
            Self::Capability | Self::StatedCapability => hit.capability(),
            Self::Driver | Self::StatedDriver => hit.first().parse().ok().map(Fact::Driver),
            Self::DriverCuda => hit.cuda().map(Fact::DriverCuda),
            Self::Jetpack => Some(Fact::DriverCuda(match hit.first() {
                "4" => CudaVersion::new(10, 2),
                "5" => CudaVersion::new(11, 4),
                _ => CudaVersion::new(12, 6),
            })),
            Self::Nvcc => hit.cuda().map(Fact::Nvcc),
            Self::Runtime => hit.cuda().map(Fact::Runtime),
            Self::SomeCuda => hit.some_cuda(),
            Self::Version | Self::StatedVersion | Self::ListedVersion => hit.version(package),
            Self::BuiltWith | Self::Variant => Some(Fact::BuiltWith {
                package: package.into(),
                cuda: Some(hit.cuda()?),
            }),
            Self::BuiltFor => hit.first().parse().ok().map(Fact::BuiltFor),
            Self::BuiltWithoutCuda => Some(Fact::BuiltWith {
                package: package.into(),
                cuda: None,
            }),
            Self::Targets => targets(package, hit.first(), true),
            Self::TargetRows => {
                let firsts: Vec<_> = hit
                    .first()
                    .split("- ")
                    .filter_map(|row| row.split(' ').next())
                    .collect();
                targets(package, &firsts.join(" "), true)
            }
            Self::TargetRange => hit.target_range(package),
            Self::NamedTargets => targets(hit.first(), hit.parts().nth(1)?, true),
            Self::FailingPackage => Some(Fact::Failing(hit.first().into())),
            Self::SelfBuilt => Some(Fact::SelfBuilt(package.into())),
            Self::FromSource => Some(Fact::FromSource),
            Self::Uses => Some(Fact::Uses(package.into())),
            Self::Python => hit.python(),
            Self::Windows => Some(Fact::Platform(Platform::WindowsX86_64)),
            Self::Linux => Some(Fact::Platform(Platform::LinuxX86_64)),
            Self::Arm => Some(Fact::Platform(Platform::LinuxAarch64)),
            Self::Gcc => hit.first().parse().ok().map(Fact::Gcc),
            Self::EditsBuilder => Some(Fact::EditsBuilder),
            Self::Place => Some(Fact::Place(named::<Place>(package))),
            Self::Build => Some(Fact::Build(named::<BuildKind>(package))),
            Self::Building => Some(Fact::Building(known::normalise(hit.first()))),
            Self::SameProblem => Some(Fact::SameProblem),
        }
    }
}
