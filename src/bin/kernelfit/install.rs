//! `resolve --install`: installs the choice as `fix` would, with a journal, and checks the result.

use std::io::Write;
use std::process::Command;

use kernelfit::internal::{FixRequest, plan_fix};
use kernelfit::{Choice, Machine, Options, Resolution};

use crate::fix::{Recovery, carry_out, is_confirmed, recover};
use crate::show::{self, PLAIN, Page, plain};
use crate::{Answer, NO, exit_code};

pub fn run(
    resolution: &Resolution,
    choice: &Choice,
    confirmed: bool,
    machines: &[Machine],
    options: &Options,
) -> Answer {
    let (Some(environment), [program, arguments @ ..]) =
        (&resolution.environment, &choice.program[..])
    else {
        let advice = "pass --env PATH, and pip, uv or conda";
        return Err(
            format!("--install needs a Python environment and a command format: {advice}").into(),
        );
    };
    let declined = || {
        eprintln!("Nothing was installed.");
        Ok((String::new(), NO))
    };
    eprintln!();
    if let Recovery::Declined(_) = recover(options, confirmed)? {
        return declined();
    }
    let mut request = FixRequest::default();
    request.install = Some(choice.clone());
    let plan = plan_fix(machines, options, &request)?;
    let question = format!(
        "Install {choice} into {}?",
        plain(&environment.display().to_string())
    );
    let mut page = Page::new();
    if plan.repair.is_refused {
        show::fix::result(&mut page, &plan.repair);
        return Ok((page.finish(), NO));
    }
    if !plan.repair.changes.is_empty() {
        let Ok(repair) = carry_out(plan, confirmed, &question)? else {
            return declined();
        };
        show::fix::result(&mut page, &repair);
        return Ok((
            page.finish(),
            repair
                .verdict
                .filter(|_| repair.applied)
                .map_or(NO, exit_code),
        ));
    }

    let mut warning = Page::new();
    let words = "kernelfit cannot fetch this set itself. The command above would be run, which `fix --undo` cannot take back.";
    warning.prose(("", PLAIN), words, PLAIN);
    let _ = writeln!(anstream::stderr(), "{}", warning.finish());
    if !confirmed && !is_confirmed(&question) {
        return declined();
    }
    // Standard output is kept for the answer.
    let status = Command::new(program)
        .args(arguments)
        .stdout(std::io::stderr())
        .status();
    let status = status.map_err(|error| format!("{}: {error}", program.display()))?;
    if !status.success() {
        return Err(format!("the installer failed ({status})").into());
    }
    let report = kernelfit::check(&[environment], machines, options)?;
    show::check::report(&mut page, &report, false);
    Ok((page.finish(), exit_code(report.verdict)))
}
