//! Runs a tool of this machine, and gives up on one that hangs, as nvidia-smi does on a wedged GPU.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::files;

pub(super) const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Output {
    pub succeeded: bool,
    pub text: String,
}

pub(crate) fn run(command: &mut Command) -> io::Result<Output> {
    let (output, input) = io::pipe()?;
    let spawned = command
        .stdin(Stdio::null())
        .stdout(input.try_clone()?)
        .stderr(input)
        .spawn();
    // The pipe ends only when this process has let go of it too.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let (mut child, (sender, receiver)) = (spawned?, std::sync::mpsc::channel());
    std::thread::Builder::new().spawn(move || sender.send(files::read_limited(output)))?;
    let timed_out = |_| {
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "no answer within 20 seconds",
        ))
    };
    let bytes = receiver
        .recv_timeout(PATIENCE)
        .unwrap_or_else(timed_out)
        .inspect_err(|_| drop(child.kill()))?;
    Ok(Output {
        succeeded: child.wait()?.success(),
        text: crate::decode::text(&bytes),
    })
}
