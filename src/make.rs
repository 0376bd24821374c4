//! Everything that makes or changes a binary, or the files that it is built from.
//!
//! `flags` chooses compiler targets, and `lint` corrects them in a project's files. `build` compiles, `retarget`
//! rewrites a finished library, and `repack` writes the wheels of both. Each ends by judging its result as `check`
//! does.

#[cfg(not(target_family = "wasm"))]
pub(crate) mod build;
pub(crate) mod flags;
pub(crate) mod lint;
pub(crate) mod repack;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod retarget;
