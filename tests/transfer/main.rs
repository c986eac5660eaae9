//! Copies between the GPU and the host.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod changes;
mod host_tensor;
mod loader;
mod long_rows;
mod masked_copy;
mod pinned;
mod replica;
mod rows;
mod snapshot;
mod stacked_rows;
mod stock_copies;
mod transfer;
mod unread_changes;
