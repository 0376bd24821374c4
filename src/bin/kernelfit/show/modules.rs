//! A cluster's modules as text: a table against the kinds of node, and what each module would need.

use kernelfit::Verdict;
use kernelfit::internal::{ModuleReport, ModulesReport};

use super::fleet::gpus;
use super::{BOLD, DIM, PLAIN, Page, counted, joined, mark};

pub fn table(page: &mut Page, report: &ModulesReport) {
    let (sign, style) = mark(report.verdict);
    let sound = report
        .modules
        .iter()
        .filter(|module| module.fleet.report.verdict.runs());
    let headline = match report.modules.len() {
        0 => "No module was found that brings a Python package with GPU code".to_owned(),
        count => format!(
            "{} of {} with GPU code can run on every node",
            sound.count(),
            counted(count, "module")
        ),
    };
    page.prose((&format!("{sign} "), style), &headline, BOLD);
    if let Some(first) = report.modules.first() {
        let groups = first
            .fleet
            .groups
            .iter()
            .filter(|group| group.verdict.is_some());
        let mut rows = vec![vec!["module".to_owned()], vec![String::new()]];
        rows[0].extend(groups.clone().map(gpus));
        rows[1].extend(groups.map(|group| {
            group
                .driver
                .as_ref()
                .map(|driver| format!("driver {driver}"))
                .unwrap_or_default()
        }));
        rows.retain(|row| row.iter().any(|cell| !cell.is_empty()));
        for module in &report.modules {
            let verdicts = module.fleet.groups.iter().filter_map(|group| group.verdict);
            let cells = verdicts.map(|verdict: Verdict| format!("{} {verdict}", mark(verdict).0));
            rows.push([module.name.clone()].into_iter().chain(cells).collect());
        }
        page.gap();
        page.table(&rows, &[]);
    }
    for module in report
        .modules
        .iter()
        .filter(|module| !module.fleet.report.verdict.runs())
    {
        needs(page, module);
    }
    for (name, reason) in &report.unread {
        page.gap();
        page.prose(
            ("  ", PLAIN),
            &format!("{name} was not read: {reason}"),
            PLAIN,
        );
    }
    page.gap();
    page.prose(
        ("", PLAIN),
        "Read from the modules' files. Nothing was run on a GPU.",
        DIM,
    );
}

fn needs(page: &mut Page, module: &ModuleReport) {
    let fleet = &module.fleet;
    page.gap();
    page.line(&[(&format!("  {}", module.name), BOLD)]);
    let option = fleet
        .placement
        .as_ref()
        .and_then(|own| own.constraint.as_ref().or(own.exclude.as_ref()));
    if let Some(option) = option {
        page.prose(
            ("  - ", PLAIN),
            &format!("As it is, its jobs need {option}."),
            PLAIN,
        );
    }
    for build in &fleet.builds {
        let groups = build.groups.iter().map(|&place| &fleet.groups[place]);
        if groups
            .clone()
            .all(|group| group.verdict.is_some_and(Verdict::runs))
        {
            continue;
        }
        let mut names: Vec<_> = groups.map(gpus).collect();
        names.dedup();
        page.prose(
            ("  - ", PLAIN),
            &format!("For {}: {}.", joined(names, ", "), build.fix.summary),
            PLAIN,
        );
        if let Some(command) = &build.fix.command {
            page.command("      ", command);
        }
    }
}
