//! The whole product, through its command line, on binaries from real nvcc.
// Tests that stand shell scripts in for other programs are left out on Windows.
#![cfg_attr(windows, allow(unused))]

mod apptainer;
mod bad_input;
#[cfg(unix)]
mod build;
mod check;
mod diff;
mod environments;
mod explain;
mod explain_builds;
mod explain_places;
mod fixes;
mod flags;
mod fleet;
mod gpus;
mod guide;
mod images;
mod indexes;
mod inspect;
mod layers;
mod library;
mod lint;
mod lists;
mod loading;
mod real_wheels;
mod resolve;
mod retarget;
mod scanner;
mod site;
mod snapshots;
mod solve;
mod support;
mod verify;
