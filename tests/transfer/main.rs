//! Copies between the GPU and the host.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod changes;
mod host_tensor;
mod masked_copy;
mod pinned;
mod rows;
mod transfer;
