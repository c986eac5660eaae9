//! Our kernels in libtorch's dispatcher.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;
mod programs;

mod dispatch;
#[cfg(not(libtorch_from = "2.11"))]
mod old_libtorch;
mod options;
#[cfg(with_kernels)]
mod self_check;
mod stats;
mod transparency;
mod verify;
