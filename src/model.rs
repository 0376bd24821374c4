//! What there is: GPUs, drivers, toolkits, packages and installations. Nothing here does I/O.

pub(crate) mod address;
pub(crate) mod channel;
pub(crate) mod facts;
pub(crate) mod gpu_name;
pub(crate) mod index_file;
pub(crate) mod installation;
pub(crate) mod inventory;
pub(crate) mod known;
pub(crate) mod library_names;
pub(crate) mod load_facts;
pub(crate) mod loading;
pub(crate) mod machine;
pub(crate) mod options;
pub(crate) mod package;
pub(crate) mod package_facts;
pub(crate) mod pins;
pub(crate) mod platform;
pub(crate) mod prebuilt;
pub(crate) mod requirement;
pub(crate) mod source_builds;
pub(crate) mod troubles;
pub(crate) mod variant;
pub(crate) mod version;
pub(crate) mod wheel_name;
pub(crate) mod wheel_tags;
