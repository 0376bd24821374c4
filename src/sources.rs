//! From what the user names to evidence: files, folders, wheels, conda packages, indexes and environments.

mod as_installer;
pub(crate) mod bundle;
pub(crate) mod cache;
pub(crate) mod conda;
pub(crate) mod env;
pub(crate) mod expand;
pub(crate) mod file_tree;
pub(crate) mod folder;
pub(crate) mod freshness;
pub(crate) mod hashes;
pub(crate) mod http;
pub(crate) mod image;
pub(crate) mod index;
pub(crate) mod limits;
pub(crate) mod loader;
pub(crate) mod metadata;
pub(crate) mod open;
pub(crate) mod planning;
pub(crate) mod prebuilt;
pub(crate) mod releases;
pub(crate) mod remote;
pub(crate) mod requires;
pub(crate) mod target;
pub(crate) mod wheel;
pub(crate) mod zip;
