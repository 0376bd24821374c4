//! One module for each command that answers a question. Each gathers its evidence from `sources`, and hands it to
//! the rules or to the planner.
//!
//! `site` is the command `index`, `measure` is `catalog`, and `summary` is `report`. The commands that change
//! something live in `make` and `apply`, and `explain` needs no sources.

pub(crate) mod check;
pub(crate) mod diff;
pub(crate) mod fleet;
pub(crate) mod inspect;
pub(crate) mod measure;
pub(crate) mod resolve;
pub(crate) mod site;
pub(crate) mod summary;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod verify;
