//! `setup`: shows the plan, asks, applies it, and shows the result.

use std::io::IsTerminal;

use kernelfit::Options;
use kernelfit::internal::{ProjectSetup, SetupRequest, plan_setup};

use crate::args::{Cli, SetupArgs};
use crate::fix::{is_confirmed, tell};
use crate::show::{self, Page};
use crate::{Answer, NO, YES};

pub fn run(cli: &Cli, args: &SetupArgs, options: &Options) -> Answer {
    let answer = |setup: &ProjectSetup, is_done: bool, write: &dyn Fn(&mut Page)| {
        let mut page = Page::new();
        page.json_or(cli.json, setup, write);
        Ok((
            page.finish(),
            if is_done && setup.is_sound() { YES } else { NO },
        ))
    };
    let mut request = SetupRequest::default();
    request.folder = args.folder.clone();
    request.date = args.date.clone();
    request.ignore = args.ignore.clone();
    let machines = cli.machines(options)?;
    let plan = plan_setup(&machines, options, &request)?;
    let planned = &plan.answer;
    if !plan.has_work() {
        return answer(planned, false, &|page| show::setup::result(page, planned));
    }
    let show_plan =
        |page: &mut Page, last_words| show::setup::plan(page, planned, cli.verbose > 0, last_words);
    let can_ask = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    if args.dry_run {
        return answer(planned, true, &|page| {
            show_plan(page, "Nothing was created.")
        });
    }
    if !args.yes && !can_ask {
        return answer(planned, false, &|page| {
            show_plan(page, "Nothing was created. Add --yes to set it up.")
        });
    }
    tell(|page| show_plan(page, ""));
    if !args.yes && !is_confirmed("Set it up?") {
        return answer(planned, false, &|page| {
            page.prose(("", show::PLAIN), "Nothing was created.", show::PLAIN)
        });
    }
    let done = plan.apply()?;
    answer(&done, true, &|page| show::setup::result(page, &done))
}
