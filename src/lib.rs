//! Fast CUDA fills, selects, boolean indexing and GPU-host copies for [`tch`], with results that
//! can be waited on.
//!
//! ```
//! use tch_kernels::tch::{Device, Kind, Tensor};
//!
//! let device = Device::cuda_if_available();
//! let weights = Tensor::randn([1024, 1024], (Kind::Float, device));
//! let large = weights.gt(2.0);
//!
//! // replica[large] = weights[large], straight into host memory, with no GPU temporary.
//! let mut replica = tch_kernels::pinned_zeros([1024, 1024], Kind::Float)?;
//! tch_kernels::masked_copy_(&mut replica, &large, &weights)?;
//!
//! // A download that returns at once, and cannot be read before it lands.
//! let count = tch_kernels::to_host(&tch_kernels::count_nonzero(&large, None)?)?;
//! assert!(count.wait()?.equal(&replica.count_nonzero(None)));
//! # Ok::<(), tch_kernels::Error>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | speed up a program without changing it | [`install`] |
//! | call a faster aten op directly | [`fill_`], [`where_self`], [`masked_fill`], [`nonzero`], [`masked_select`] and their kin |
//! | filter without stalling the CPU | [`nonzero_padded`], [`masked_select_padded`] |
//! | move part of a tensor across the link | [`masked_copy_`], [`copy_rows_`], [`changes`] |
//! | overlap copies with other work | [`to_host`], [`to_device`], [`HostTensor`] |
//! | order, time and replay GPU work | [`Stream`], [`Event`], [`Graph`] |
//! | see what is going on | [`diagnose`], [`stats`], [`set_sync_debug_mode`], [`memory`] |
//!
//! # Promises
//!
//! - **A drop-in is aten.** It gives the same bits, shape, strides, dtype, version counter and
//!   gradients. What a kernel does not cover goes to aten, and counts as a fall-back in [`stats`].
//!   Under [`install`] it also writes no more than aten, and keeps aten's rules for streams.
//! - **Only the target's elements are written.** An op owns its whole target while it runs, and
//!   may write an unselected element back unchanged. It never writes in a view's gaps.
//! - **An error changes nothing**, and the next call works.
//! - **Safe Rust cannot read a download early or free memory that is in use**, whatever is
//!   dropped, forgotten, cancelled or sent to another thread. tch's own non-blocking calls are
//!   outside this promise.
//! - **No hidden wait or GPU memory.** Each op says whether it waits, whether a [`Graph`] can
//!   capture it, and what scratch it takes from libtorch's allocator. A drop does not wait for
//!   the GPU, unless it gives back [borrowed](pin_) memory, and is safe while the process exits.
//! - **One API on every machine.** With no GPU, ops run through aten and a [`Pending`] is ready at
//!   once.
//!
//! Every op runs on libtorch's current stream, like the aten ops around it. What an op says about
//! waits and scratch holds for its kernels. `docs/ops.md` lists the rare inputs that go to aten or
//! need a temporary copy.

mod bridge;
mod changes;
mod diagnose;
mod dispatch;
mod error;
mod event;
mod exit;
mod fill;
mod graph;
mod host_tensor;
mod masked_copy;
mod masked_scatter;
mod masked_select;
pub mod memory;
mod nonzero;
mod padded;
mod pending;
mod pinned;
mod rows;
mod scalar;
mod select;
mod stats;
mod stream;
mod sync_debug;
mod transfer;
mod watcher;

pub use tch;

pub use crate::changes::{Changes, changes};
pub use crate::diagnose::{Diagnosis, diagnose};
pub use crate::dispatch::{install, uninstall};
pub use crate::error::{Error, Refused, Result};
pub use crate::event::Event;
pub use crate::fill::{fill_, full, zero_, zeros};
pub use crate::graph::Graph;
pub use crate::host_tensor::{HostTensor, Plain};
pub use crate::masked_copy::masked_copy_;
pub use crate::masked_scatter::masked_scatter_;
pub use crate::masked_select::{masked_select, masked_select_all, masked_select_padded};
pub use crate::nonzero::{count_nonzero, nonzero, nonzero_padded};
pub use crate::padded::Padded;
pub use crate::pending::Pending;
pub use crate::pinned::{pin_, pinned_zeros};
pub use crate::rows::{Rows, copy_rows_};
pub use crate::scalar::Scalar;
pub use crate::select::{masked_fill, masked_fill_, where_scalarother, where_self};
pub use crate::stats::{Stats, process_stats, stats};
pub use crate::stream::Stream;
pub use crate::sync_debug::{SyncDebugMode, set_sync_debug_mode};
pub use crate::transfer::{to_device, to_host, to_host_all};

/// Compiles the examples in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/moving-data.md")]
#[doc = include_str!("../docs/syncs.md")]
struct Manual;
