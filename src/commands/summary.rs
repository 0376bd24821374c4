//! `report`: this machine and its environment, as text to paste into a forum.

use regex::Regex;

use crate::error::Result;
use crate::explain::attachment::{Attached, pack};
use crate::rules::package::{CodeKind, Subject};
use crate::sources::env::Environment;
use crate::words::acts_on_a_terminal;
use crate::{JudgedGpu, Machine, Options, files};

/// Describes `machine` and the active environment as text that [`explain`](crate::explain()) reads without
/// loss.
///
/// Home folders and the user's name are taken out of all paths.
pub fn report(machine: &Machine, options: &Options) -> Result<String> {
    let mut installation = Environment::active(options)?.installation()?;
    // An ordinary package stays if it is damaged, or if a fix would have to respect its pin on a host.
    installation.packages.retain(|package| {
        let pins_a_host = package
            .host_name()
            .and_then(|host| package.dependency_on(host));
        Subject::new(package, &[]).code_kind() != CodeKind::Ordinary
            || !package.unreadable.is_empty()
            || pins_a_host.is_some_and(|need| !need.bounds().is_empty())
    });
    let mut lines: Vec<_> = machine
        .gpus
        .iter()
        .map(|gpu| format!("GPU: {}", JudgedGpu::new((machine, gpu))))
        .collect();
    lines.extend(
        machine
            .driver
            .iter()
            .map(|driver| format!("Driver Version: {driver}")),
    );
    lines.extend(
        installation
            .interpreter
            .release
            .map(|python| format!("Python version: {python}")),
    );
    lines.extend(
        installation
            .packages
            .iter()
            .map(|package| format!("Package: {}", package.title())),
    );
    let readable: String = lines
        .iter()
        .map(|line| line.replace(acts_on_a_terminal, " ") + "\n")
        .collect();

    let attached = Attached {
        machine: machine.clone(),
        installation,
    };
    let json = serde_json::to_string(&attached).expect("an inventory is plain data");
    Ok(anonymous(readable) + &pack(&anonymous(json)))
}

fn anonymous(mut text: String) -> String {
    let home = std::env::home_dir()
        .unwrap_or_default()
        .display()
        .to_string();
    if home.len() > 1 {
        // JSON doubles a backslash.
        text = text
            .replace(&home.replace('\\', "\\\\"), "~")
            .replace(&home, "~");
    }
    for name in ["USER", "USERNAME", "LOGNAME"]
        .into_iter()
        .filter_map(files::variable)
    {
        if let Ok(as_folder) = Regex::new(&format!(r#"([/\\]){}([/\\"])"#, regex::escape(&name))) {
            text = as_folder.replace_all(&text, "${1}user$2").into_owned();
        }
    }
    let any_home =
        Regex::new(r#"([/\\](?:home|Users)[/\\]+)[^/\\"\n]+"#).expect("the pattern is constant");
    any_home.replace_all(&text, "${1}user").into_owned()
}
