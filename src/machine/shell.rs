//! The shell that the user types in.

use crate::Platform;
use crate::files::variable;
use crate::model::installation::Shell;

/// `None` where the commands are for a machine of another kind, and `KERNELFIT_SHELL` does not name one.
pub(crate) fn in_use(platform: Platform) -> Option<Shell> {
    match variable("KERNELFIT_SHELL")
        .unwrap_or_default()
        .to_ascii_lowercase()
        .as_str()
    {
        "sh" | "bash" | "zsh" => return Some(Shell::Sh),
        "cmd" => return Some(Shell::Cmd),
        "powershell" | "pwsh" => return Some(Shell::PowerShell),
        _ => {}
    }
    if platform.os() != Platform::host().os() {
        None
    } else if !cfg!(windows) || variable("MSYSTEM").is_some() {
        Some(Shell::Sh)
    } else if variable("PROMPT").is_some() {
        // cmd sets this for the programs that it starts, and PowerShell does not.
        Some(Shell::Cmd)
    } else {
        Some(Shell::PowerShell)
    }
}
