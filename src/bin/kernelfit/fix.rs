//! `fix`: shows the plan, asks, applies it, and shows the result.

use std::io::{IsTerminal, Write};

use kernelfit::Options;
use kernelfit::internal::{FixPlan, FixRequest, Prepared, Repair, Undo, plan_fix, plan_undo};

use crate::args::{Cli, FixArgs};
use crate::show::{self, Page};
use crate::{Answer, Failure, NO, YES};

pub fn run(cli: &Cli, args: &FixArgs, options: &Options) -> Answer {
    let answer = |repair: &Repair, code, write: &dyn Fn(&mut Page)| {
        let mut page = Page::new();
        page.json_or(cli.json, repair, write);
        Ok((page.finish(), code))
    };
    if args.undo {
        let undo = plan_undo(options)?;
        let repair = if args.dry_run {
            undo.repair
        } else {
            undo.apply()?
        };
        return answer(&repair, YES, &|page| show::fix::undone(page, &repair));
    }
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let mut request = FixRequest::default();
    request.keep = args.keep.clone();
    request.ignore = args.ignore.clone();
    request.newest = args.newest;
    request.retarget = args.retarget;
    request.build = args.build;
    request.dry_run = args.dry_run || !args.yes && !can_ask;
    let machines = cli.machines(options)?;
    let declined = |repair: &Repair| {
        answer(repair, NO, &|page| {
            page.prose(("", show::PLAIN), "Nothing was changed.", show::PLAIN)
        })
    };
    let mut recovery = Recovery::NotNeeded;
    if !request.dry_run {
        recovery = recover(options, args.yes)?;
    }
    if let Recovery::Declined(repair) = &recovery {
        return declined(repair);
    }
    let mut plan = plan_fix(&machines, options, &request)?;
    if let Recovery::Done = recovery {
        plan.repair
            .notes
            .push("An earlier fix was cut short, and its files have been put back.".into());
    }
    let code = |repair: &Repair| {
        if repair.verdict.is_some_and(|verdict| verdict.runs()) {
            YES
        } else {
            NO
        }
    };

    let repair = &plan.repair;
    if !repair.has_work() {
        return answer(repair, code(repair), &|page| {
            show::fix::result(page, repair)
        });
    }
    if request.dry_run {
        let last = if args.dry_run {
            "Nothing was changed."
        } else {
            "Nothing was changed. Add --yes to make these changes."
        };
        return answer(
            repair,
            if args.dry_run { code(repair) } else { NO },
            &|page| show::fix::plan(page, repair, last),
        );
    }
    match carry_out(plan, args.yes, "Make these changes?")? {
        Ok(repair) => answer(&repair, code(&repair), &|page| {
            show::fix::result(page, &repair)
        }),
        Err(repair) if matches!(recovery, Recovery::Done) => answer(&repair, NO, &|page| {
            page.prose(("", show::PLAIN), "Nothing else was changed.", show::PLAIN)
        }),
        Err(repair) => declined(&repair),
    }
}

pub enum Recovery {
    NotNeeded,
    Done,
    Declined(Box<Repair>),
}

pub fn tell(write: impl FnOnce(&mut Page)) {
    let mut page = Page::new();
    write(&mut page);
    let _ = writeln!(anstream::stderr(), "{}", page.finish());
}

/// Offers to take back a fix that was cut short.
pub fn recover(options: &Options, is_agreed: bool) -> Result<Recovery, Failure> {
    let Some(undo) = Undo::of_an_unfinished_fix(options)? else {
        return Ok(Recovery::NotNeeded);
    };
    tell(|page| show::fix::recovery(page, &undo.repair));
    if !is_agreed && !is_confirmed("Put these back?") {
        return Ok(Recovery::Declined(Box::new(undo.repair)));
    }
    undo.apply()?;
    Ok(Recovery::Done)
}

/// Shows the plan, asks, and applies it. The inner error is the plan that was answered with no.
pub fn carry_out(
    mut plan: FixPlan,
    is_agreed: bool,
    question: &str,
) -> Result<Result<Repair, Repair>, Failure> {
    tell(|page| show::fix::plan(page, &plan.repair, ""));
    if !is_agreed && !is_confirmed(question) {
        return Ok(Err(plan.repair));
    }
    match plan.prepare()? {
        Prepared::AsShown => {}
        Prepared::Refused => return Ok(Ok(plan.repair)),
        Prepared::Grown => {
            tell(|page| {
                show::fix::plan(
                    page,
                    &plan.repair,
                    "Now that the project is locked, this is more than was shown before.",
                )
            });
            if !is_agreed && !is_confirmed(question) {
                return Ok(Err(plan.repair));
            }
        }
    }
    Ok(Ok(plan.apply()?))
}

pub fn is_confirmed(question: &str) -> bool {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).is_ok()
        && ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
