//! Streams, events, graphs, memory and waiting.

mod diagnose;
mod event;
pub(crate) mod exit;
pub(crate) mod graph;
pub mod memory;
mod pending;
mod stream;
mod sync_debug;
pub(crate) mod watcher;

pub use self::diagnose::{Diagnosis, Gpu, diagnose};
pub use self::event::Event;
pub use self::graph::Graph;
pub use self::pending::Pending;
pub use self::stream::Stream;
pub use self::sync_debug::{SyncDebugMode, set_sync_debug_mode};
