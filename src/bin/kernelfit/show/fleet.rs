//! A fleet as text: the table, how to place jobs, and the builds that serve it.

use kernelfit::internal::{FleetReport, NodeGroup};
use kernelfit::{Severity, Verdict};

use super::{BOLD, DIM, PLAIN, Page, counted, joined, mark};

/// The whole list is in the JSON, and in `--exclude` where it matters.
const MAX_HOSTLIST_LEN: usize = 32;

fn hosts(group: &NodeGroup) -> String {
    match group.hostlist.char_indices().nth(MAX_HOSTLIST_LEN) {
        Some((end, _)) => format!("{}…", &group.hostlist[..end]),
        None => group.hostlist.clone(),
    }
}

pub(super) fn gpus(group: &NodeGroup) -> String {
    let name = |gpu: &kernelfit::Gpu| {
        if gpu.cc.is_empty() {
            gpu.name.clone()
        } else {
            format!("{} ({})", gpu.name, joined(&gpu.cc, " or "))
        }
    };
    if group.gpus.is_empty() {
        if group.unknown.is_some() {
            "?"
        } else {
            "no GPU"
        }
        .to_owned()
    } else {
        joined(group.gpus.iter().map(name), ", ")
    }
}

pub fn fleet(page: &mut Page, fleet: &FleetReport) {
    let (report, (sign, style)) = (&fleet.report, mark(fleet.report.verdict));
    let count = |test: fn(Verdict) -> bool| {
        fleet
            .groups
            .iter()
            .filter(|group| group.verdict.is_some_and(test))
            .map(|group| group.nodes.len())
            .sum::<usize>()
    };
    let rest = [
        (count(Verdict::is_no), "cannot"),
        (count(|verdict| verdict == Verdict::Unknown), "unknown"),
    ];
    let rest: String = rest
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!(", {number} {what}"))
        .collect();
    page.prose(
        (&format!("{sign} "), style),
        &format!(
            "{} of {} can run it{rest}",
            count(Verdict::runs),
            counted(count(|_| true), "GPU node")
        ),
        BOLD,
    );

    let heading = ["nodes", "", "GPUs", "driver"]
        .map(String::from)
        .into_iter()
        .chain(super::check::titles(report));
    let row = |group: &NodeGroup| {
        let cell = |place: usize| match group
            .unknown
            .as_ref()
            .map(|_| &Verdict::Unknown)
            .or(group.verdicts.get(place))
        {
            Some(verdict) => format!("{} {verdict}", mark(*verdict).0),
            None => String::new(),
        };
        let driver = group.driver.as_ref().map_or(
            if group.verdict.is_some() { "?" } else { "" }.to_owned(),
            ToString::to_string,
        );
        [
            group.nodes.len().to_string(),
            hosts(group),
            gpus(group),
            driver,
        ]
        .into_iter()
        .chain((0..report.packages.len()).map(cell))
        .collect()
    };
    page.gap();
    page.table(
        &[heading.collect()]
            .into_iter()
            .chain(fleet.groups.iter().map(row))
            .collect::<Vec<_>>(),
        &[0],
    );
    page.gap();
    for (group, why) in fleet
        .groups
        .iter()
        .filter_map(|group| Some((group, group.unknown.as_ref()?)))
    {
        let listed = group
            .verdicts
            .iter()
            .max()
            .filter(|verdict| **verdict != Verdict::Unknown)
            .map(|verdict| format!(" By its listed GPUs the verdict would be {verdict}."));
        page.prose(
            ("  ", PLAIN),
            &format!("{}: {why}.{}", hosts(group), listed.unwrap_or_default()),
            PLAIN,
        );
    }
    let mut causes = Vec::new();
    for finding in report
        .findings
        .iter()
        .filter(|finding| finding.severity == Severity::Error)
    {
        let gpus: Vec<_> = finding
            .gpus
            .iter()
            .map(|&gpu| report.gpus[gpu].clone())
            .collect();
        let subject = [
            finding.package.map(|place| report.packages[place].title()),
            Some(super::gpu_names(&gpus)).filter(|names| !names.is_empty()),
        ];
        let subject = Some(joined(subject.into_iter().flatten(), " on "))
            .filter(|subject| !subject.is_empty());
        causes.extend(
            Some(format!(
                "{}{}",
                subject.map(|subject| subject + ": ").unwrap_or_default(),
                finding.message
            ))
            .filter(|cause| !causes.contains(cause)),
        );
    }
    causes
        .iter()
        .for_each(|cause| page.prose(("  ", PLAIN), cause, PLAIN));

    if let Some(change) = &fleet.driver_change {
        let nodes = |list: &str| {
            if list.is_empty() {
                "no node".to_owned()
            } else {
                list.to_owned()
            }
        };
        let words = format!(
            "With this driver in place of their own, it gains {} and loses {}.",
            nodes(&change.gains),
            nodes(&change.loses)
        );
        page.gap();
        page.prose(("  ", PLAIN), &words, BOLD);
    }
    if let Some(placement) = &fleet.placement {
        page.gap();
        page.line(&[("  To keep a job on the nodes where it runs", BOLD)]);
        [
            &placement.constraint,
            &placement.exclude,
            &placement.affinity,
        ]
        .into_iter()
        .flatten()
        .for_each(|text| page.command("      ", text));
    }
    if !fleet.builds.is_empty() {
        page.gap();
        page.line(&[(
            &match fleet.builds.len() {
                1 => "  One environment for all of them".to_owned(),
                number => format!("  No one environment serves them all. The fewest are {number}, each a copy of its own"),
            },
            BOLD,
        )]);
    }
    for build in &fleet.builds {
        let mut names: Vec<_> = build
            .groups
            .iter()
            .map(|&place| gpus(&fleet.groups[place]))
            .collect();
        names.sort();
        names.dedup();
        let whose = if fleet.builds.len() > 1 {
            format!("{}: ", joined(names, ", "))
        } else {
            String::new()
        };
        page.prose(
            ("  - ", PLAIN),
            &format!("{whose}{}.", build.fix.summary),
            PLAIN,
        );
        build
            .fix
            .command
            .iter()
            .for_each(|command| page.command("      ", command));
        if let Some(placement) = build.placement.as_ref().filter(|_| fleet.builds.len() > 1) {
            let option = placement.constraint.as_ref().or(placement.exclude.as_ref());
            if let Some(option) = option {
                page.command("      ", &format!("#SBATCH {option}"));
            }
        }
    }
    page.gap();
    let assumes = fleet
        .groups
        .iter()
        .any(|group| group.driver.is_none() && !group.gpus.is_empty());
    let drivers = if assumes {
        " An unknown driver is taken to be the newest for its GPU; under Slurm, --probe finds it out."
    } else {
        ""
    };
    page.prose(("", PLAIN), &(super::check::footer(report) + drivers), DIM);
}
