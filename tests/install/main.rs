//! Our kernels in libtorch's dispatcher.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
mod programs;

mod dispatch;
mod options;
mod stats;
mod transparency;
mod verify;
