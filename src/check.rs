//! `check`: from evidence and machines to a report, with its findings in words.

mod context;
mod explain_code;
mod explain_package;
mod judge;
pub(crate) mod report;
pub(crate) mod scene;

pub(crate) use judge::judge;
