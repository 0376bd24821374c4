//! A written site as text.

use kernelfit::internal::Site;

use super::{BOLD, DIM, GOOD, PLAIN, Page, counted, joined};

const MAX_COMMANDS: usize = 5;

pub fn site(page: &mut Page, site: &Site, has_address: bool) {
    let headline = format!(
        "{} lists {} ({} new or changed)",
        site.folder.display(),
        counted(site.wheels.len(), "wheel"),
        site.read
    );
    page.prose(("✓ ", GOOD), &headline, BOLD);
    if !site.capabilities.is_empty() {
        page.gap();
        page.prose(
            ("  ", PLAIN),
            &format!(
                "Beside simple/ it has sm_XY/simple/ for {}.",
                joined(&site.capabilities, ", ")
            ),
            PLAIN,
        );
    }
    if !site.dropped.is_empty() {
        page.gap();
    }
    for wheel in &site.dropped {
        let text = match &wheel.deleted {
            Some(copy) => format!(
                "Dropped {}, and deleted the site's copy, {copy}.",
                wheel.file
            ),
            None => format!("Dropped {}.", wheel.file),
        };
        page.prose(("  ", PLAIN), &text, PLAIN);
    }
    let mut wheels: Vec<_> = site.wheels.iter().collect();
    wheels.dedup_by_key(|wheel| &wheel.pip);
    wheels.sort_by_key(|wheel| wheel.runs_on.is_empty());
    for wheel in wheels.iter().take(MAX_COMMANDS) {
        page.gap();
        page.command("    ", &wheel.pip);
        page.command("    ", &wheel.uv);
    }
    page.gap();
    let address = if has_address {
        ""
    } else {
        " Served over the web, it shows them with its own address."
    };
    page.prose(
        ("", PLAIN),
        &format!(
            "{} has the table of GPUs and all commands.{address}",
            site.folder.join("index.html").display()
        ),
        DIM,
    );
}
