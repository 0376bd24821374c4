//! Answers as HTML. The templates escape every text.

use askama::Template;
use kernelfit::{BuildVerdict, Channel, Code, Explanation, Resolution, Verdict};

use crate::form::Mistake;

#[derive(Template)]
#[template(path = "mistakes.html")]
struct MistakesPage<'a> {
    mistakes: &'a [Mistake],
}

#[derive(Template)]
#[template(path = "diagnosis.html")]
struct DiagnosisPage<'a> {
    explanation: &'a Explanation,
}

#[derive(Template)]
#[template(path = "resolution.html")]
struct ResolutionPage<'a> {
    resolution: &'a Resolution,
    releases: Vec<Release<'a>>,
}

/// One row of the table of wheels.
struct Release<'a> {
    version: &'a str,
    plain: Option<&'a BuildVerdict>,
    others: Vec<&'a BuildVerdict>,
}

pub fn mistakes(mistakes: &[Mistake]) -> String {
    MistakesPage { mistakes }.to_string()
}

pub fn explanation(explanation: &Explanation) -> String {
    DiagnosisPage { explanation }.to_string()
}

pub fn resolution(resolution: &Resolution) -> String {
    let mut wheels: Vec<_> = resolution.builds.iter().flatten().collect();
    wheels.retain(|build| {
        build.installs && [Channel::Default, Channel::Pytorch].contains(&build.channel)
    });
    let mut releases = Vec::new();
    for builds in wheels.chunk_by(|a, b| a.version == b.version) {
        let plain = builds
            .iter()
            .copied()
            .find(|build| build.channel == Channel::Default);
        let mut others: Vec<_> = builds.iter().copied().rev().collect();
        others.retain(|build| plain.is_none_or(|plain| plain.variant != build.variant));
        releases.push(Release {
            version: &builds[0].version,
            plain,
            others,
        });
    }
    ResolutionPage {
        resolution,
        releases,
    }
    .to_string()
}
