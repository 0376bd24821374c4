//! `resolve` against `check` under random inputs, and the page of docs that is generated from both.

use std::fmt::Write;

use proptest::prelude::*;

use super::resolve;
use crate::model::facts::{BRANCHES, CAPABILITIES};
use crate::{
    Channel, Choice, DriverVersion, Evidence, Gpu, InstallFormat, Machine, Options, Platform,
    Release, Resolution, ResolveRequest, Verdict,
};

fn offline(platform: Platform, python: Option<Release>) -> Options {
    Options {
        offline: true,
        platform: Some(platform),
        python,
        cache_dir: Some("/nonexistent".into()),
        ..Options::default()
    }
}

fn request(all: bool) -> ResolveRequest {
    ResolveRequest {
        format: Some(InstallFormat::Pip),
        all,
    }
}

/// What the printed command asks the installer for.
fn requirements(choice: &Choice) -> Vec<String> {
    let local = if choice.channel == Channel::Default {
        String::new()
    } else {
        format!("+{}", choice.variant)
    };
    choice
        .packages
        .iter()
        .map(|(name, version)| format!("{name}=={version}{local}"))
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, ..crate::testing::seeded() })]

    #[test]
    fn check_accepts_whatever_resolve_picks(
        gpus in prop::sample::subsequence(CAPABILITIES.iter().map(|row| row.cc).filter(|cc| cc.major >= 3).collect::<Vec<_>>(), 1..3),
        branch in prop::option::of(prop::sample::select(BRANCHES.iter().map(|branch| branch.number).collect::<Vec<_>>())),
        minor in 6..16u16,
        platform in prop::sample::select(&Platform::ALL[..]),
        companions in prop::sample::subsequence(vec!["torchvision", "torchaudio"], 0..3),
    ) {
        let gpus = gpus.into_iter().map(|cc| Gpu { name: cc.to_string(), cc: vec![cc] }).collect::<Vec<_>>();
        let driver = branch.map(DriverVersion::of_branch).filter(|driver| gpus.iter().all(|gpu| crate::model::facts::driver_support(gpu.cc[0], driver).is_eq()));
        let machines = [Machine::new(gpus, driver)];
let options = offline(platform, Some(Release::new(3, minor)));
        let resolution = resolve(&[vec!["torch"], companions].concat(), &machines, &options, &request(false)).unwrap();
        if let Some(choice) = &resolution.choice {
            let report = crate::check(&requirements(choice), &machines, &options).unwrap();
            prop_assert_eq!(report.verdict, choice.verdict, "{}: {:?}", choice, report.findings);
            prop_assert!(choice.pythons.contains(&Release::new(3, minor)));
        }
        prop_assert!(resolution.choice.is_some() || !resolution.limits.is_empty());
        prop_assert!(resolution.limits.iter().all(|limit| !limit.by.is_empty()), "{:?}", resolution.limits);
    }
}

fn page_row(cc: &str, examples: &str, resolution: &Resolution) -> String {
    let running = || {
        resolution
            .builds
            .iter()
            .flatten()
            .filter(|build| build.verdict == Verdict::Runs && build.channel.is_official_wheel())
    };
    let plain = running()
        .find(|build| build.channel == Channel::Default)
        .map_or("none", |build| &build.version);
    let oldest = running().next_back().map_or("none".into(), |build| {
        format!("{} {}", build.version, build.variant)
    });
    let cells = resolution
        .choice
        .as_ref()
        .map_or("none | | ".into(), |choice| {
            let mark = if choice.evidence == Evidence::CatalogDeclared {
                " †"
            } else {
                ""
            };
            let jit = if choice.verdict == Verdict::RunsJit {
                ", by JIT"
            } else {
                ""
            };
            let driver = choice
                .oldest_driver
                .as_ref()
                .map_or("JetPack".into(), ToString::to_string);
            format!(
                "**{} {}**{mark}{jit} | {} | {driver}",
                choice.packages["torch"],
                choice.variant,
                choice.python_range()
            )
        });
    format!("| {cc} | {examples} | {cells} | {plain} | {oldest} |")
}

#[test]
fn the_page_of_gpus_is_the_catalog_s() {
    let mut page = "# Which PyTorch runs on which GPU\n\n\
        Official wheels of torch, judged together with the cuDNN and cuBLAS that they install. Nothing was run on a GPU.\n\
        `kernelfit resolve torch --gpu NAME` gives the command, for your Python and driver, and names newer builds from\n\
        elsewhere. † marks a build that is [declared, not measured](catalog.md). This page is generated from the catalog.\n"
        .to_owned();
    for platform in [
        Platform::LinuxX86_64,
        Platform::WindowsX86_64,
        Platform::LinuxAarch64,
    ] {
        let heading = "| Capability | For example | Newest that runs | Its Pythons | Its oldest driver | Newest from plain `pip install` | Oldest that runs |";
        writeln!(
            page,
            "\n## {platform}\n\n{heading}\n|---|---|---|---|---|---|---|"
        )
        .unwrap();
        for (cc, examples) in CAPABILITIES
            .iter()
            .filter_map(|row| Some((row.cc.to_string(), row.examples?)))
        {
            let gpus: Vec<_> = examples
                .split(", ")
                .map(|name| Gpu::named(name).unwrap())
                .collect();
            assert!(
                gpus.iter().all(|gpu| gpu.cc == [cc.parse().unwrap()]),
                "{examples}"
            );
            let is_arm_only = examples.starts_with("Jetson") || cc == "12.1";
            let belongs = if platform == Platform::LinuxAarch64 {
                gpus[0].cc[0].major >= 8
            } else {
                !is_arm_only
            };
            if belongs && gpus[0].cc[0].major >= 3 {
                let resolution = resolve(
                    &["torch"],
                    &[Machine::new(gpus, None)],
                    &offline(platform, None),
                    &request(true),
                )
                .unwrap();
                writeln!(page, "{}", page_row(&cc, examples, &resolution)).unwrap();
            }
        }
    }
    crate::testing::assert_current("docs/pytorch-gpus.md", &page);
}
