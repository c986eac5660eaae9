//! Finding the calls that stall the CPU.

use crate::bridge::ffi;

/// What happens when a call waits for the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SyncDebugMode {
    /// It waits.
    #[default]
    Off,
    /// It prints libtorch's warning, and waits.
    Warn,
    /// It fails before it changes anything. Ours fail with [`Error::WouldWait`](crate::Error::WouldWait).
    Error,
}

/// Sets, for the whole process, what our waiting ops and stock ones do.
///
/// `.await` never stalls a thread and so never counts. Nor does waiting on a
/// [`Pending`](crate::Pending), [`Event`](crate::Event) or [`HostTensor`](crate::HostTensor) whose
/// work has already finished.
pub fn set_sync_debug_mode(mode: SyncDebugMode) {
    // The variants are in the order of libtorch's.
    ffi::set_sync_debug_mode(mode as u8);
}
