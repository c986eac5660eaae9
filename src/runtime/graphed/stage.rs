//! How far the calls of one signature have come on their way to a graph.

use cxx::SharedPtr;

use super::OP;
use crate::bridge::ffi;
use crate::error::{InOp, Result};

/// The inputs' shapes and the like, and the modes. For a function that trains, also which of its
/// parameters have a gradient.
pub(super) type Signature = Vec<i64>;

/// What the next call does.
#[derive(Clone)]
pub(super) enum Stage {
    /// An eager run that is not traced, because models and libraries set themselves up in it.
    WarmUp,
    Rehearse(Warming),
    Capture(Warming),
    Replay(SharedPtr<ffi::Replayer>),
    /// The function trains, so each pattern of gradients has a stage of its own, and starts here.
    Train(Warming),
    /// The function uses no GPU, or fails whenever it is captured.
    RunEagerly,
    Refuse(String),
}

#[derive(Clone)]
pub(super) struct Warming {
    /// Of the last rehearsal, or null.
    pub(super) trace: SharedPtr<ffi::Trace>,
    /// Whether the next run has to agree with that.
    is_binding: bool,
    has_failed_capture: bool,
}

impl Stage {
    pub(super) fn replayer(&self) -> Option<&SharedPtr<ffi::Replayer>> {
        match self {
            Self::Replay(replayer) => Some(replayer),
            _ => None,
        }
    }

    /// False if what the function closes over has changed, so that the calls have to start again.
    pub(super) fn is_current(&self) -> Result<bool> {
        match self {
            Self::Rehearse(warming) | Self::Capture(warming) if warming.is_binding => {
                Ok(warming.trace.is_current())
            }
            Self::Replay(replayer) => replayer.is_current().in_op(OP),
            _ => Ok(true),
        }
    }
}

impl Warming {
    pub(super) fn new() -> Self {
        Self { trace: SharedPtr::null(), is_binding: false, has_failed_capture: false }
    }

    pub(super) fn after_rehearsal(self, trace: SharedPtr<ffi::Trace>) -> Stage {
        let is_first = self.trace.is_null();
        let earlier = if self.is_binding { self.trace } else { SharedPtr::null() };
        let verdict = ffi::judge(&trace, &earlier);
        let next =
            |is_binding| Self { trace, is_binding, has_failed_capture: self.has_failed_capture };
        match verdict {
            ffi::Verdict { used_gpu: false, .. } => Stage::RunEagerly,
            ffi::Verdict { trains: true, .. } if is_first => Stage::Train(next(false)),
            // TorchScript rewrites a function in its second run, with ops of its own.
            ffi::Verdict { ran_script: true, .. } if is_first => Stage::Rehearse(next(false)),
            ffi::Verdict { objection, .. } if !objection.is_empty() => Stage::Refuse(objection),
            _ if self.is_binding => Stage::Capture(next(true)),
            _ => Stage::Rehearse(next(true)),
        }
    }

    /// The function's own error may have been due to its inputs, or to the capture, as when memory
    /// runs out. An eager run comes between two tries, so that the second tells.
    pub(super) fn after_failed_capture(&self) -> Stage {
        match self.has_failed_capture {
            false => Stage::Rehearse(Self { has_failed_capture: true, ..self.clone() }),
            true => Stage::RunEagerly,
        }
    }
}
