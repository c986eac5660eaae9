//! Our kernels in libtorch's dispatcher.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
#[path = "../programs/mod.rs"]
mod programs;

mod dispatch;
mod options;
mod stats;
mod transparency;
mod verify;
