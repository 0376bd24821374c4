//! Runs a tool of this machine, and gives up on one that hangs, as nvidia-smi does on a wedged GPU.

use std::io::{self, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::files;

const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Output {
    pub succeeded: bool,
    pub text: String,
}

pub(crate) fn run(command: &mut Command) -> io::Result<Output> {
    // A file, unlike a pipe, needs no reader while the tool runs.
    let mut output = tempfile::tempfile()?;
    let mut child =
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?).spawn()?;
    let started = Instant::now();
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if started.elapsed() < PATIENCE => {
                std::thread::sleep((started.elapsed() / 8).min(Duration::from_millis(50)))
            }
            None => {
                let _ = child.kill();
                return Err(io::Error::new(io::ErrorKind::TimedOut, "no answer within 20 seconds"));
            }
        }
    };
    output.rewind()?;
    Ok(Output { succeeded: status.success(), text: files::decode(&files::read_limited(output)?) })
}
