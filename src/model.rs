//! What there is: GPUs, drivers, toolkits and the GPU code in packages. Nothing here does I/O.

pub(crate) mod facts;
pub(crate) mod gpu_name;
pub(crate) mod inventory;
pub(crate) mod known;
pub(crate) mod machine;
pub(crate) mod platform;
pub(crate) mod torch_source;
pub(crate) mod version;
