//! The download bar, on standard error and only on a terminal.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use kernelfit::Options;

/// Clears the bar when dropped.
pub struct Bar(ProgressBar);

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

pub fn attach(options: &mut Options) -> Bar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {decimal_bytes}/{decimal_total_bytes} {eta}");
    let bar = ProgressBar::hidden().with_style(style.expect("the template is constant"));
    let (shown, first_report) = (bar.clone(), std::sync::Once::new());
    options.on_progress(move |name, done, total| {
        first_report.call_once(|| shown.set_draw_target(ProgressDrawTarget::stderr()));
        if shown.length() != Some(total) {
            shown.reset();
            shown.set_length(total);
            shown.set_message(crate::show::plain(&name.split('-').take(2).collect::<Vec<_>>().join(" ")));
        }
        shown.set_position(done);
    });
    Bar(bar)
}
