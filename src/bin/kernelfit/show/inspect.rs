//! An inspection as tables.

use kernelfit::{InspectedFile, Inspection, JudgedGpu, Tally, Verdict};

use super::{BAD, BOLD, DIM, PLAIN, Page, counted, joined};

fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

fn outcome(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Runs => "loads",
        Verdict::RunsJit => "by JIT",
        Verdict::Unknown => "unknown",
        _ => "cannot load",
    }
}

pub fn inspection(page: &mut Page, inspection: &Inspection) {
    for file in &inspection.files {
        let facts = [
            file.package.clone(),
            file.cuda.map(|cuda| format!("CUDA {cuda}")),
        ];
        let facts = joined(facts.into_iter().flatten(), ", ");
        page.gap();
        page.line(&[
            (&file.path, BOLD),
            (if facts.is_empty() { "" } else { "  " }, PLAIN),
            (&facts, DIM),
        ]);
        if file.kernels.is_none() && file.extracted.is_none() {
            let tallies = [
                ("fatbin", Some(&file.main)),
                ("relocatable fatbin", file.relocatable.as_ref()),
                ("embedded fatbin", file.embedded.as_ref()),
            ];
            for (noun, found) in tallies {
                found
                    .filter(|found| found.fatbins > 0)
                    .iter()
                    .for_each(|found| tally(page, noun, found, &inspection.gpus));
            }
        }
        kernels(page, file, &inspection.gpus);
        if let Some(written) = &file.extracted {
            let folder = written
                .first()
                .and_then(|path| path.parent())
                .map(|folder| format!(" to {}", folder.display()));
            page.line(&[(
                &format!(
                    "  Wrote {}{}",
                    counted(written.len(), "image"),
                    folder.unwrap_or_default()
                ),
                PLAIN,
            )]);
        }
    }
    page.gap();
    for (path, cause) in &inspection.unreadable {
        page.line(&[("error: ", BAD), (&format!("{path}: {cause}"), PLAIN)]);
    }
    if inspection.files.is_empty() && inspection.unreadable.is_empty() {
        page.line(&[("No GPU code was found.", PLAIN)]);
    }
}

fn tally(page: &mut Page, noun: &str, tally: &Tally, gpus: &[JudgedGpu]) {
    page.gap();
    page.line(&[("  ", PLAIN), (&counted(tally.fatbins, noun), PLAIN)]);
    let mut rows = vec![
        ["image", "count", "stored", "unpacked"]
            .map(String::from)
            .to_vec(),
    ];
    rows.extend(tally.sizes.iter().map(|row| {
        vec![
            row.image.clone(),
            tally.images[&row.image].to_string(),
            size(row.stored),
            size(row.unpacked),
        ]
    }));
    page.table(&rows, &[1, 2, 3]);

    let heading = ["fatbins", "bytes"]
        .map(String::from)
        .into_iter()
        .chain(gpus.iter().map(ToString::to_string));
    let mut rows = vec![heading.chain(["images".to_owned()]).collect::<Vec<_>>()];
    rows.extend(tally.groups.iter().map(|group| {
        let loads = group.loads.iter().map(|&verdict| {
            if group.has_kernels {
                outcome(verdict)
            } else {
                "-"
            }
            .to_owned()
        });
        let images = joined(
            group
                .images
                .iter()
                .map(String::as_str)
                .chain((!group.has_kernels).then_some("(no kernels)")),
            " ",
        );
        [group.fatbins.to_string(), size(group.bytes)]
            .into_iter()
            .chain(loads)
            .chain([images])
            .collect()
    }));
    page.gap();
    page.table(&rows, &[0, 1]);
}

fn kernels(page: &mut Page, file: &InspectedFile, gpus: &[JudgedGpu]) {
    let Some(kernels) = &file.kernels else { return };
    for kernel in kernels {
        let refusing = gpus
            .iter()
            .zip(&kernel.loads)
            .filter(|(_, verdict)| !verdict.runs());
        let marks = joined(
            refusing.map(|(gpu, verdict)| format!("  {} on {gpu}", outcome(*verdict))),
            ",",
        );
        page.line(&[
            ("  ", PLAIN),
            (&kernel.name, PLAIN),
            (&format!("  [{}]", kernel.images.join(" ")), DIM),
            (&marks, BAD),
        ]);
    }
    let refused = gpus.iter().enumerate().map(|(index, gpu)| {
        format!(
            ", {} cannot load on {gpu}",
            kernels
                .iter()
                .filter(|kernel| kernel.loads[index].is_no())
                .count()
        )
    });
    page.line(&[
        ("  ", PLAIN),
        (
            &(counted(kernels.len(), "kernel") + &joined(refused, "")),
            BOLD,
        ),
    ]);
}
