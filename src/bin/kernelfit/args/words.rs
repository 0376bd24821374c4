//! From the process's words to arguments: the default command, help for each command, and the manual page.

use std::ffi::OsString;
use std::io::Write;

use clap::{CommandFactory, FromArgMatches};

use super::Cli;

const MACHINE: &str = "gpus driver snapshots slurm partition probe kubernetes";
const WHEELS: &str = "env python glibc platform";
const INDEX: &str = "index_url extra_index_url find_links no_index offline";
const DEPTH: &str = "no_deps measure";

/// The shared options that a command has no use for. It accepts them, and its help leaves them out.
fn unused_by(command: &str) -> Vec<&'static str> {
    let groups: &[&str] = match command {
        "fix" | "resolve" | "inspect" | "build" => &[DEPTH],
        "verify" => &[MACHINE, DEPTH],
        "flags" | "report" => &[INDEX, DEPTH, "python glibc platform"],
        "gpus" => &[INDEX, DEPTH, "env python"],
        "explain" => &[INDEX, DEPTH, "env glibc"],
        "lint" => &[WHEELS, INDEX, DEPTH],
        "index" => &[MACHINE, WHEELS, INDEX, DEPTH],
        "completions" | "man" => &[MACHINE, WHEELS, INDEX, DEPTH, "json verbose"],
        _ => &[],
    };
    groups.iter().flat_map(|group| group.split(' ')).collect()
}

/// The commands, by what people come to do.
const TASKS: [(&str, &str); 5] = [
    ("Get it to work", "fix setup explain"),
    ("Ask whether it runs", "check resolve gpus verify report"),
    ("Compile for a GPU", "build retarget flags lint"),
    (
        "Run a cluster, or publish a package",
        "fleet index diff inspect",
    ),
    ("For your shell", "completions man"),
];

/// clap lists commands under one heading.
fn commands_by_task(command: &clap::Command) -> String {
    let style = command.get_styles().get_header();
    let mut text = String::new();
    for (task, names) in TASKS {
        text += &format!("{style}{task}:{style:#}\n");
        for own in names
            .split(' ')
            .filter_map(|name| command.find_subcommand(name))
        {
            let about = own.get_about().map(ToString::to_string).unwrap_or_default();
            text += &format!("  {:<12} {about}\n", own.get_name());
        }
        text.push('\n');
    }
    text
}

fn with_short_help(command: clap::Command) -> clap::Command {
    let tasks = commands_by_task(&command);
    let template =
        format!("{{about}}\n\n{{usage-heading}} {{usage}}\n\n{tasks}{{all-args}}{{after-help}}");
    let mut command = command.help_template(template);
    command.build();
    command = command.mut_subcommands(|own| own.hide(true));
    command.mut_subcommands(|command| {
        let unused = unused_by(command.get_name());
        command.mut_args(|option| {
            let is_hidden = option.is_hide_set() || unused.contains(&option.get_id().as_str());
            option.hide(is_hidden)
        })
    })
}

/// The first word that is neither an option nor an option's value.
fn first_operand<'w>(command: &clap::Command, words: &'w [OsString]) -> Option<&'w OsString> {
    let takes_value = |word: &str| {
        let mut options = command
            .get_arguments()
            .filter(|option| option.get_action().takes_values());
        options.any(|option| {
            let mut longs = option
                .get_long()
                .into_iter()
                .chain(option.get_all_aliases().unwrap_or_default());
            longs.any(|long| word == format!("--{long}"))
                || option
                    .get_short()
                    .is_some_and(|short| word == format!("-{short}"))
        })
    };
    let mut words = words.iter();
    while let Some(word) = words.next() {
        match word.to_str() {
            Some(option) if takes_value(option) => drop(words.next()),
            Some(option) if option.starts_with('-') && option != "--" && option != "-" => {}
            _ => return Some(word),
        }
    }
    None
}

impl Cli {
    /// Parses the process's arguments, with `check` as the default command.
    pub fn read() -> Result<Self, clap::Error> {
        let (mut words, command): (Vec<_>, _) = (std::env::args_os().collect(), Self::command());
        let rest = words.get(1..).unwrap_or_default();
        let has = |flags: &[&str]| {
            rest.iter()
                .any(|word| flags.iter().any(|flag| word == flag))
        };
        let wants_help = has(&["-h", "--help", "help"]);
        let has_command = match first_operand(&command, rest) {
            Some(word) => word == "help" || command.find_subcommand(word).is_some(),
            None => wants_help || has(&["-V", "--version"]),
        };
        if !has_command {
            words.insert(words.len().min(1), "check".into());
        }
        let command = if wants_help {
            with_short_help(command)
        } else {
            command
        };
        // An error quotes the words, so it is made from harmless ones.
        let inert = || {
            words
                .iter()
                .map(|word| crate::show::plain(&word.to_string_lossy()))
        };
        let matches = command.try_get_matches_from(&words);
        let with_inert_words = |error: clap::Error| {
            if error.use_stderr() {
                Self::command()
                    .try_get_matches_from(inert())
                    .err()
                    .unwrap_or(error)
            } else {
                error
            }
        };
        Self::from_arg_matches_mut(&mut matches.map_err(with_inert_words)?)
    }

    /// For a check that failed: its target may be a mistyped command, or the rest of a GPU's name.
    pub fn hint_for(targets: &[OsString]) -> Option<String> {
        let word = targets.first()?.to_str()?;
        let is_near = |name: &&str| name.len() > 4 && strsim::damerau_levenshtein(name, word) == 1;
        let command = Self::command()
            .get_subcommands()
            .map(clap::Command::get_name)
            .find(is_near)
            .map(str::to_owned);
        let is_variant = |word: &OsString| {
            ["ti", "super"]
                .iter()
                .any(|variant| word.eq_ignore_ascii_case(variant))
        };
        let quoting = || {
            targets
                .iter()
                .any(is_variant)
                .then(|| "put a name with spaces in quotes: --gpu \"GTX 1080 Ti\"".into())
        };
        command
            .map(|name| format!("did you mean `kernelfit {name}`?"))
            .or_else(quoting)
    }

    /// One page, with a section for each command.
    pub fn write_manual(page: &mut Vec<u8>) -> std::io::Result<()> {
        let main = clap_mangen::Man::new(Self::command());
        main.render_title(page)?;
        main.render_name_section(page)?;
        main.render_synopsis_section(page)?;
        main.render_options_section(page)?;
        let mut whole = Self::command().disable_help_subcommand(true);
        whole.build();
        for command in whole
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
        {
            let own_options = command.clone().mut_args(|option| {
                let is_hidden = option.is_global_set();
                option.hide(is_hidden)
            });
            let own = clap_mangen::Man::new(own_options);
            let mut text = Vec::new();
            own.render_synopsis_section(&mut text)?;
            own.render_description_section(&mut text)?;
            own.render_options_section(&mut text)?;
            let body = String::from_utf8_lossy(&text).replace(".SH ", ".SS ");
            write!(
                page,
                ".SH \"KERNELFIT {}\"\n{body}",
                command.get_name().to_uppercase()
            )?;
        }
        main.render_extra_section(page)
    }
}
