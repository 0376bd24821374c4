//! `-vv`: the library's reasons, on standard error.

use std::io::Write;

struct Reasons;

impl log::Log for Reasons {
    /// The HTTP client's own log would show addresses with their secrets.
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("kernelfit")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let _ = writeln!(
                std::io::stderr(),
                "debug: {}",
                crate::show::plain(&record.args().to_string())
            );
        }
    }

    fn flush(&self) {}
}

pub fn start() {
    if log::set_logger(&Reasons).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
}
