//! Random installations from the catalog, on random machines: every command gives the same answer, and it runs.

use proptest::prelude::*;

use super::{Request, catalog, ways};
use crate::catalog::builds::{self, Build};
use crate::model::facts::{BRANCHES, CAPABILITIES, driver_support};
use crate::model::variant::Variant;
use crate::sources::open::Sources;
use crate::{Channel, DriverVersion, Finding, Gpu, Machine, Options, Platform, Release};

/// The builds that a requirement can name.
fn builds() -> Vec<&'static Build> {
    let is_named = |build: &&Build| {
        build.platform == Platform::LinuxX86_64
            && build.variant != Variant::Cpu
            && (build.channel == Channel::Default
                || build.channel == Channel::OWN_INDEX && build.is_tagged())
            && build.version_of("torchvision").is_some()
    };
    builds::of("torch").filter(is_named).collect()
}

fn machine() -> impl Strategy<Value = Machine> {
    let all = CAPABILITIES.iter().map(|row| row.cc);
    let usual: Vec<_> = all
        .filter(|&cc| cc.major >= 3 && !crate::model::facts::is_tegra(cc))
        .collect();
    let branches: Vec<_> = BRANCHES.iter().map(|branch| branch.number).collect();
    let branch = prop::option::of(prop::sample::select(branches));
    (prop::sample::subsequence(usual, 1..3), branch).prop_map(|(all, branch)| {
        let driver = branch.map(DriverVersion::of_branch);
        let driver =
            driver.filter(|driver| all.iter().all(|&cc| driver_support(cc, driver).is_eq()));
        let gpus = all.iter().map(|cc| Gpu::named(&cc.to_string()).unwrap());
        Machine::new(gpus.collect(), driver)
    })
}

fn offline(python: Release) -> Options {
    Options {
        offline: true,
        platform: Some(Platform::LinuxX86_64),
        python: Some(python),
        cache_dir: Some("/nonexistent".into()),
        ..Options::default()
    }
}

fn title(build: &Build, name: &str) -> String {
    build.package(name).unwrap().title().replace(' ', "==")
}

/// The word of a command that names the lead's release.
fn lead_in(command: &str) -> Option<&str> {
    command
        .split(' ')
        .find(|word| word.starts_with("torch==") || word.contains("/torch-"))
}

fn first_command(findings: &[Finding]) -> Option<&str> {
    findings.first()?.fixes.first()?.command.as_deref()
}

/// Each case plans many times, so only a few run unless `PROPTEST_CASES` asks for more.
fn cases() -> u32 {
    std::env::var("PROPTEST_CASES").map_or(10, |text| text.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: cases(), max_shrink_iters: 0, ..crate::testing::seeded() })]

    #[test]
    fn every_command_gives_the_one_plan_and_check_passes_its_result(
        place in 0..builds().len(),
        python in any::<prop::sample::Index>(),
        machine in machine(),
    ) {
        let build = builds()[place];
        let pythons = build.pythons(&["torch", "torchvision"]);
        prop_assume!(!pythons.is_empty());
        let python = *python.get(&pythons);
        let options = offline(python);
        let machines = [machine];
        let words = [title(build, "torch"), title(build, "torchvision")];
        let installed = Sources::new(&options, &machines).read_all(&words).unwrap().remove(0);
        let report = crate::check(&words, &machines, &options).unwrap();
        prop_assume!(report.verdict.is_no());

        let (request, outcome) = ways::here_or_elsewhere(Request::to_mend(&installed, &machines), &catalog::plan);
        let Ok(plan) = outcome else {
            let mut fixes = report.findings.iter().flat_map(|finding| &finding.fixes);
            let is_a_plan = |fix: &crate::Fix| matches!(fix.action, crate::report::action::Action::Install);
            prop_assert!(!fixes.any(|fix| is_a_plan(fix) && fix.breaks.is_empty()), "{:?}", report.findings);
            return Ok(());
        };
        let command = plan.fix(&request).command.unwrap();
        prop_assert_eq!(first_command(&report.findings), Some(command.as_str()));

        // On paper, as `check` reads the result for itself.
        let mut after = words.to_vec();
        for put in plan.puts().filter(|put| put.offer.build().is_some()) {
            after.retain(|word| !word.starts_with(&format!("{}==", put.name)));
            after.push(format!("{}=={}", put.name, put.offer.version));
        }
        let result = crate::check(&after, &machines, &offline(plan.other_python().unwrap_or(python))).unwrap();
        prop_assert!(result.verdict.runs(), "{after:?}: {:?}", result.findings);

        let text = format!("{}\n{}\nCUDA error: no kernel image is available for execution on the device", words[0], words[1]);
        let explanation = crate::explain_with(text.as_bytes(), Some(&machines[0]), &options).unwrap();
        let node = crate::commands::fleet::Node::new("node", machines[0].clone());
        let fleet = crate::commands::fleet::fleet(&words, &[node], &options).unwrap();
        if let Some(lead) = lead_in(&command) {
            prop_assert_eq!(first_command(&explanation.first.findings).and_then(lead_in), Some(lead), "{:?}", explanation.first);
            prop_assert_eq!(fleet.builds[0].fix.command.as_deref().and_then(lead_in), Some(lead));
        }
    }
}
