//! The whole product, through its command line, on binaries from real nvcc.
#![cfg(unix)]

mod bad_input;
mod check;
mod environments;
mod explain;
mod gpus;
mod indexes;
mod inspect;
mod real_wheels;
mod resolve;
mod scanner;
mod support;
