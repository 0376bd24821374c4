//! The commands that make things: flags, lint, build, retarget and index.

use std::io::Write;

use kernelfit::internal::{BuildPlan, Built};
use kernelfit::{Finding, Options};
use serde_json::json;

use crate::args::Cli;
use crate::args::workshop::{BuildArgs, FlagsArgs, FlagsFormat, IndexArgs, LintArgs, RetargetArgs};
use crate::show::{self, BOLD, GOOD, Page};
use crate::{Answer, CANNOT_TELL, FAILED, NO, YES};

/// For what must stay out of a value or a script on standard output.
fn aside(write: impl FnOnce(&mut Page)) {
    let mut page = Page::new();
    write(&mut page);
    if !page.is_empty() {
        let _ = write!(anstream::stderr(), "{}", page.finish());
    }
}

fn findings_aside<'a>(findings: impl IntoIterator<Item = &'a Finding>) {
    aside(|page| {
        findings
            .into_iter()
            .for_each(|finding| page.finding(finding))
    });
}

pub fn flags(cli: &Cli, args: &FlagsArgs, options: &Options) -> Answer {
    let flags = kernelfit::internal::flags(
        &cli.machines(options)?,
        options,
        &args.compiler.compiler(args.ptx),
    )?;
    let code = if flags.capabilities.is_empty() {
        NO
    } else {
        YES
    };
    if cli.json {
        return Ok((show::json(&flags), code));
    }
    findings_aside(if args.format == FlagsFormat::Torch {
        &flags.findings
    } else {
        flags.general_findings()
    });
    let for_nvcc = flags.nvcc_variable();
    let (name, value) = match args.format {
        FlagsFormat::Torch if flags.torch.is_some() => ("TORCH_CUDA_ARCH_LIST", flags.torch),
        FlagsFormat::Cmake => ("CUDAARCHS", flags.cmake),
        _ => (for_nvcc, flags.nvcc),
    };
    let Some(value) = value else {
        return Ok((String::new(), code));
    };
    let line = match args.shell {
        None => value,
        Some(shell) => kernelfit::internal::Shell::from(shell).assignment(name, &value),
    };
    Ok((line + "\n", code))
}

pub fn lint(cli: &Cli, args: &LintArgs, options: &Options) -> Answer {
    let machines = cli.machines(options)?;
    let compiler = args.compiler();
    let mut lint = kernelfit::internal::lint(&args.folder, &machines, &compiler)?;
    if args.fix {
        lint.apply()?;
        let made = lint.edits;
        lint = kernelfit::internal::lint(&args.folder, &machines, &compiler)?;
        lint.edits = made;
    }
    let code = if lint.has_errors() {
        NO
    } else if lint.cannot_tell() {
        CANNOT_TELL
    } else {
        YES
    };
    if args.diff && !cli.json {
        findings_aside(
            lint.findings
                .iter()
                .filter(|located| located.line == 0)
                .map(|located| &located.finding),
        );
        aside(|page| show::lint::left_alone(page, &lint));
        return Ok((
            lint.edits
                .iter()
                .map(|edit| show::lint::patch(&edit.diff))
                .collect(),
            code,
        ));
    }
    let mut page = Page::new();
    page.json_or(cli.json, &lint, |page| {
        show::lint::lint(page, &lint, args.fix)
    });
    Ok((page.finish(), code))
}

pub fn index(cli: &Cli, args: &IndexArgs, options: &Options) -> Answer {
    let site = kernelfit::internal::index(&args.wheels, &args.output, &args.addresses(), options)?;
    findings_aside(&site.findings);
    let mut page = Page::new();
    page.json_or(cli.json, &site, |page| {
        show::index::site(page, &site, args.addresses().site.is_some())
    });
    Ok((page.finish(), YES))
}

pub fn build(cli: &Cli, args: &BuildArgs, options: &Options) -> Answer {
    let machines = cli.machines(options)?;
    let request = args.request();
    let plans = match &args.matrix {
        Some(file) => kernelfit::internal::plan_matrix(file, &machines, options, &request)?,
        None => vec![kernelfit::internal::plan_build(
            args.source.as_deref().unwrap_or_default(),
            &machines,
            options,
            &request,
        )?],
    };
    let done = |plan: &BuildPlan| {
        args.matrix
            .as_ref()
            .and_then(|_| plan.done_in(&args.output))
    };
    let mut code = if plans.iter().all(|plan| plan.setup.is_some()) {
        YES
    } else {
        NO
    };
    if let Some(form) = args.script() {
        aside(|page| {
            plans
                .iter()
                .filter(|plan| plan.setup.is_none())
                .for_each(|plan| show::build::plan(page, plan))
        });
        let open: Vec<_> = plans
            .into_iter()
            .filter(|plan| plan.setup.is_some() && done(plan).is_none())
            .collect();
        findings_aside(open.iter().take(1).flat_map(|plan| &plan.findings));
        let script = if open.is_empty() {
            String::new()
        } else {
            kernelfit::internal::emit_builds(&open, form)?
        };
        if open.is_empty() && code == YES {
            aside(|page| page.prose(("✓ ", GOOD), "Everything is built already.", BOLD));
        }
        return Ok((
            if cli.json {
                show::json(&json!({"schema": 1, "script": script}))
            } else {
                script
            },
            code,
        ));
    }
    let mut page = Page::new();
    let mut documents = Vec::new();
    for plan in &plans {
        let mut document = json!(plan);
        if let Some(wheel) = done(plan) {
            page.gap();
            page.prose(
                ("✓ ", GOOD),
                &format!("{} is built already", wheel.display()),
                BOLD,
            );
            document["built"] = json!({"wheel": wheel.to_string_lossy()});
        } else if args.plan || plan.setup.is_none() {
            show::build::plan(&mut page, plan);
        } else {
            aside(|page| show::build::plan(page, plan));
            let (plan, built) = run_with_fallback(plan, args, options)?;
            document = json!(plan);
            code = if built.failed.is_some() { FAILED } else { code };
            show::build::built(&mut page, &plan, &built);
            document["built"] = json!(built);
        }
        documents.push(document);
    }
    let document = if args.matrix.is_some() {
        json!({"schema": 1, "plans": documents})
    } else {
        documents.swap_remove(0)
    };
    Ok((
        if cli.json {
            show::json(&document)
        } else {
            page.finish()
        },
        code,
    ))
}

/// Returns the plan that was carried out: the given one, or the first whose compiler passed the preflight.
fn run_with_fallback(
    first: &BuildPlan,
    args: &BuildArgs,
    options: &Options,
) -> Result<(BuildPlan, Built), kernelfit::Error> {
    let mut plan = first.clone();
    loop {
        let built = plan.run(&args.output, args.until(), options)?;
        let Some(next) = plan.with_next_compiler(&built, options) else {
            return Ok((plan, built));
        };
        aside(|page| show::build::fallback(page, &built, &next));
        plan = next;
    }
}

pub fn retarget(cli: &Cli, args: &RetargetArgs, options: &Options) -> Answer {
    let plan = kernelfit::internal::plan_retarget(
        &args.target,
        &cli.machines(options)?,
        options,
        &args.request(),
    )?;
    let mut page = Page::new();
    let mut document = json!(plan);
    let mut runs = plan.verdict.runs();
    if args.plan || plan.files.is_empty() {
        show::retarget::plan(&mut page, &plan, true);
    } else {
        aside(|page| show::retarget::plan(page, &plan, false));
        let done = plan.run(&args.output, options)?;
        runs &= !done.outputs.is_empty();
        show::retarget::retargeted(&mut page, &plan, &done);
        document["retargeted"] = json!(done);
    }
    Ok((
        if cli.json {
            show::json(&document)
        } else {
            page.finish()
        },
        if runs { YES } else { NO },
    ))
}
