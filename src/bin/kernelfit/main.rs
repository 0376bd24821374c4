//! The command line: arguments in, text or JSON and an exit code out. It uses the library's API and
//! `kernelfit::internal`.

mod args;
mod fix;
mod install;
mod logging;
mod progress;
mod setup;
mod show;
mod workshop;

use std::io::Write;
use std::process::ExitCode;

use args::{Cli, Command};
use clap::CommandFactory;
use kernelfit::internal::Trend;
use kernelfit::{Error, Severity, Verdict};
use show::Page;

const YES: u8 = 0;
const NO: u8 = 1;
const FAILED: u8 = 2;
const CANNOT_TELL: u8 = 3;

fn main() -> ExitCode {
    let cli = Cli::read().unwrap_or_else(|error| {
        if error.use_stderr() && std::env::args_os().any(|word| word == "--json") {
            let text = error.render().to_string();
            let message = text
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .trim();
            let _ = write!(
                std::io::stdout(),
                "{}",
                show::json_error(&message.to_owned().into())
            );
        }
        error.exit()
    });
    let (output, code) = run(&cli).unwrap_or_else(|mut error| {
        if let Command::Check { targets, .. } = &cli.command {
            error.hint = Cli::hint_for(targets).or(error.hint);
        }
        let _ = write!(anstream::stderr(), "{}", show::error(&error));
        (
            if cli.json {
                show::json_error(&error)
            } else {
                String::new()
            },
            FAILED,
        )
    });
    let output = if cli.json {
        show::inert_json(&output)
    } else {
        output
    };
    match write!(anstream::stdout(), "{output}") {
        // A reader that has seen enough, as `head` has, changes nothing about the answer.
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            let _ = writeln!(anstream::stderr(), "error: standard output: {error}");
            ExitCode::from(FAILED)
        }
        _ => ExitCode::from(code),
    }
}

/// The text for standard output, and the exit code.
type Answer = Result<(String, u8), Failure>;

/// What went wrong, in the library or around it.
struct Failure {
    message: String,
    hint: Option<String>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            message: error.to_string(),
            hint: error.hint().map(str::to_owned),
        }
    }
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self {
            message,
            hint: None,
        }
    }
}

fn generated(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut text = Vec::new();
    write(&mut text).expect("writing to memory does not fail");
    String::from_utf8_lossy(&text).into_owned()
}

/// `KERNELFIT_CATALOG` names a folder with a catalog to use in place of the embedded one.
fn load_catalog() -> Result<(), Failure> {
    let Some(folder) = std::env::var_os("KERNELFIT_CATALOG").filter(|folder| !folder.is_empty())
    else {
        return Ok(());
    };
    let folder = std::path::Path::new(&folder);
    let read = |name: &str| {
        std::fs::read_to_string(folder.join(name))
            .map_err(|error| format!("{}: {error}", folder.join(name).display()))
    };
    kernelfit::internal::replace_catalog(read("measured.txt")?, read("declared.tsv")?)
        .map_err(|error| format!("{}: {error}", folder.display()).into())
}

fn run(cli: &Cli) -> Answer {
    if cli.verbose > 1 {
        logging::start();
    }
    load_catalog()?;
    if let Ok(name) = std::env::var("KERNELFIT_PLATFORM") {
        name.parse::<kernelfit::Platform>()
            .map_err(|error| format!("KERNELFIT_PLATFORM: {error}"))?
            .assume();
    }
    let mut options = cli.options();
    let is_fleet = matches!(cli.command, Command::Fleet { .. }) && !cli.names_a_machine();
    options.elsewhere = cli.names_other_machines() || is_fleet;
    let _bar = progress::attach(&mut options);
    let mut page = Page::new();
    let code = match &cli.command {
        Command::Check {
            targets,
            native,
            format,
            ..
        } => {
            let machines = cli.machines(&options)?;
            let (mut report, mut repair) =
                kernelfit::internal::check_and_plan(targets, &machines, &options)?;
            let only_ptx = native
                .then(|| kernelfit::internal::only_ptx(&report))
                .flatten();
            let objection = only_ptx.as_ref().map(|finding| finding.message.clone());
            // The text and the table lead with it instead.
            report.findings.splice(0..0, only_ptx.filter(|_| cli.json));
            let code = if objection.is_some() {
                NO
            } else {
                exit_code(report.verdict)
            };
            if *format == args::TextFormat::Markdown && !cli.json {
                return Ok((show::markdown::report(&report, objection.as_deref()), code));
            }
            // The text shows a plan that `fix` can carry out as a table, in place of each package's fixes.
            repair.take_if(|plan| {
                plan.changes.is_empty() || plan.is_on_paper || !plan.obstacles.is_empty()
            });
            if repair.is_some() && !cli.json {
                let findings = report.findings.iter_mut();
                for finding in findings.filter(|finding| finding.severity == Severity::Error) {
                    finding.fixes.clear();
                }
            }
            page.json_or(cli.json, &report, |page| {
                objection
                    .iter()
                    .for_each(|objection| page.prose(("✗ ", show::BAD), objection, show::BOLD));
                show::check::report(page, &report, cli.verbose > 0);
                if let Some(repair) = &repair {
                    page.gap();
                    show::fix::plan(
                        page,
                        repair,
                        "Run `kernelfit fix`, with the same options, to make these changes.",
                    );
                }
            });
            code
        }
        Command::Fleet {
            targets,
            save,
            modules,
        } => {
            let mut real = cli.nodes_as_they_are(&options)?;
            let nodes = cli.amended(real.clone());
            if let Some(folder) = save {
                kernelfit::internal::save_nodes(&nodes, folder)?;
            }
            if let Some(pattern) = modules {
                let report = kernelfit::internal::modules(pattern, &nodes, &options)?;
                page.json_or(cli.json, &report, |page| {
                    show::modules::table(page, &report)
                });
                return Ok((page.finish(), exit_code(report.verdict)));
            }
            let mut fleet = kernelfit::internal::fleet(targets, &nodes, &options)?;
            if cli.states_a_driver()
                && real
                    .iter_mut()
                    .any(|node| node.machine_mut().driver.is_some())
            {
                fleet.compare_with(&kernelfit::internal::fleet(targets, &real, &options)?);
            }
            page.json_or(cli.json, &fleet, |page| show::fleet::fleet(page, &fleet));
            exit_code(fleet.report.verdict)
        }
        Command::Diff {
            old,
            new,
            fail_on_loss,
            format,
        } => {
            let machines = if cli.names_a_machine() {
                cli.machines(&options)?
            } else {
                Vec::new()
            };
            let difference = kernelfit::internal::diff(old, new, &machines, &options)?;
            let has = |test: fn(Trend) -> bool| {
                *fail_on_loss && difference.gpus.iter().any(|gpu| test(gpu.change))
            };
            let code = if has(Trend::is_loss) {
                NO
            } else if has(|trend| trend == Trend::Unknown) {
                CANNOT_TELL
            } else {
                YES
            };
            if *format == args::TextFormat::Markdown && !cli.json {
                return Ok((show::diff::markdown(&difference), code));
            }
            page.json_or(cli.json, &difference, |page| {
                show::diff::text(page, &difference)
            });
            code
        }
        Command::Resolve(args) => {
            let machines = cli.machines(&options)?;
            let resolution =
                kernelfit::resolve(&args.words(), &machines, &options, &args.request())?;
            page.json_or(cli.json, &resolution, |page| {
                show::resolve::resolution(page, &resolution)
            });
            match &resolution.choice {
                Some(choice) if args.install => {
                    let _ = write!(anstream::stdout(), "{}", page.finish());
                    let (text, code) =
                        install::run(&resolution, choice, args.yes, &machines, &options)?;
                    return Ok((if cli.json { String::new() } else { text }, code));
                }
                Some(choice) if choice.verdict == Verdict::Unknown => CANNOT_TELL,
                Some(_) => YES,
                None => NO,
            }
        }
        Command::Fix(args) => return fix::run(cli, args, &options),
        Command::Setup(args) => return setup::run(cli, args, &options),
        Command::Flags(args) => return workshop::flags(cli, args, &options),
        Command::Lint(args) => return workshop::lint(cli, args, &options),
        Command::Build(args) => return workshop::build(cli, args, &options),
        Command::Retarget(args) => return workshop::retarget(cli, args, &options),
        Command::Verify { .. } if cli.names_a_machine() => {
            return Err(
                "verify uses this machine's own GPUs, so it takes no --gpu or --machine"
                    .to_owned()
                    .into(),
            );
        }
        Command::Verify { targets } => {
            let verification = kernelfit::internal::verify(targets, &options)?;
            page.json_or(cli.json, &verification, |page| {
                show::retarget::verification(page, &verification)
            });
            if verification.loads { YES } else { NO }
        }
        Command::Index(args) => return workshop::index(cli, args, &options),
        Command::Completions { shell } => {
            return Ok((
                generated(|text| {
                    clap_complete::generate(*shell, &mut Cli::command(), "kernelfit", text);
                    Ok(())
                }),
                YES,
            ));
        }
        Command::Man => {
            return Ok((generated(Cli::write_manual), YES));
        }
        Command::Explain { file, here, format } => {
            let machine = if *here {
                Some(cli.one_machine(&options)?)
            } else {
                cli.stated_machine(&options)?
            };
            let explanation = match file.as_ref().filter(|path| path.as_os_str() != "-") {
                Some(path) => {
                    let named = |failure: Failure| Failure {
                        message: format!("{}: {}", path.display(), failure.message),
                        ..failure
                    };
                    let text = std::fs::File::open(path)
                        .map_err(|error| named(error.to_string().into()))?;
                    kernelfit::explain_with(text, machine.as_ref(), &options)
                        .map_err(|error| named(error.into()))?
                }
                None => {
                    kernelfit::explain_with(std::io::stdin().lock(), machine.as_ref(), &options)?
                }
            };
            let code = if explanation.names_a_cause() {
                YES
            } else {
                CANNOT_TELL
            };
            if *format == args::TextFormat::Markdown && !cli.json {
                return Ok((explanation.to_markdown(), code));
            }
            page.json_or(cli.json, &explanation, |page| {
                show::explain::text(page, &explanation)
            });
            code
        }
        Command::Report => {
            let text = kernelfit::internal::report(&cli.one_machine(&options)?, &options)?;
            return Ok((
                if cli.json {
                    format!("{:#}\n", serde_json::json!({"schema": 1, "report": text}))
                } else {
                    text
                },
                YES,
            ));
        }
        Command::Inspect(args) => {
            let machines = if cli.names_a_machine() {
                cli.machines(&options)?
            } else {
                Vec::new()
            };
            let inspection =
                kernelfit::inspect(&args.targets, &machines, &options, &args.detail())?;
            page.json_or(cli.json, &inspection, |page| {
                show::inspect::inspection(page, &inspection)
            });
            if inspection.unreadable.is_empty() {
                YES
            } else {
                FAILED
            }
        }
        Command::Catalog {
            file,
            requirements,
            conda_channel,
        } => {
            let log = |name: &str| eprintln!("Measuring {}", show::plain(name));
            kernelfit::internal::update_catalog(
                file,
                requirements,
                conda_channel.as_deref(),
                &options,
                &log,
            )?;
            YES
        }
        Command::Gpus { save } => {
            let machine = cli.one_machine(&options)?;
            save.iter().try_for_each(|path| machine.save(path))?;
            if cli.json {
                return Ok((machine.to_json(), YES));
            }
            show::gpus::machine(&mut page, &machine, save.as_deref());
            YES
        }
    };
    Ok((page.finish(), code))
}

fn exit_code(verdict: Verdict) -> u8 {
    match verdict {
        _ if verdict.runs() => YES,
        _ if verdict.is_no() => NO,
        _ => CANNOT_TELL,
    }
}
