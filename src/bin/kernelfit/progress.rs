//! Progress on standard error: a line for each step, and on a terminal a bar for downloads and counted work.

use std::io::Write;
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kernelfit::Options;

use crate::show::{DIM, plain};

/// Clears the bar when dropped.
pub struct Bar(ProgressBar);

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

fn restart(bar: &ProgressBar, template: &str, total: u64) {
    bar.set_style(ProgressStyle::with_template(template).expect("the template is constant"));
    bar.reset();
    bar.set_length(total);
    if bar.is_hidden() {
        bar.set_draw_target(ProgressDrawTarget::stderr());
    }
}

pub fn attach(options: &mut Options) -> Bar {
    let bar = ProgressBar::hidden();
    let shown = bar.clone();
    options.on_progress(move |name, done, total| {
        if shown.length() != Some(total) {
            restart(
                &shown,
                "{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta}",
                total,
            );
            shown.set_message(plain(
                &name.split('-').take(2).collect::<Vec<_>>().join(" "),
            ));
        }
        shown.set_position(done);
    });
    let shown = bar.clone();
    let current = Mutex::new(String::new());
    options.on_step(move |title, done, total| {
        let is_new = current
            .lock()
            .is_ok_and(|mut current| std::mem::replace(&mut *current, title.to_owned()) != title);
        if is_new {
            shown.suspend(|| {
                drop(writeln!(
                    anstream::stderr(),
                    "{DIM}{}…{DIM:#}",
                    plain(title)
                ))
            });
            shown.enable_steady_tick(Duration::from_millis(250));
        }
        if is_new || shown.length() != Some(total) {
            restart(
                &shown,
                if total == 0 {
                    "{spinner} {elapsed}"
                } else {
                    "{wide_bar} {percent}% {eta}"
                },
                total,
            );
        }
        shown.set_position(done);
    });
    Bar(bar)
}
