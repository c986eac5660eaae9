//! GPU work that is recorded once and replayed with one launch.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::{fmt, mem};

use cxx::{SharedPtr, UniquePtr};
use tch::Device;

use crate::bridge::{device_code, ffi};
use crate::error::{Error, InOp, Result};
use crate::runtime::watcher;

/// A CUDA graph that keeps alive every tensor that its work touches.
///
/// [`fuse`](crate::fuse()) is easier, and takes any code. This is for code that manages its own input
/// and output buffers, and wants no CPU code to run at all.
///
/// ```no_run
/// # use tch_kernels::{Graph, tch::{Device, Kind, Tensor}};
/// let device = Device::Cuda(0);
/// let mut input = Tensor::zeros([1024], (Kind::Float, device));
/// let (mut graph, found) =
///     Graph::capture(device, || tch_kernels::nonzero_padded(&input.gt(0.5), 1024))?;
/// for _ in 0..10 {
///     let _ = input.uniform_(0.0, 1.0);
///     graph.replay()?;
///     println!("{:?}", found.trim()?.size());
/// }
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub struct Graph {
    raw: UniquePtr<ffi::Graph>,
    /// Replays of one graph run in order, so this one ends them all.
    last_replay: SharedPtr<ffi::Event>,
    guards: Vec<Guard>,
}

/// Says what has changed in Rust that a replay relies on, if anything.
type Guard = Box<dyn Fn() -> Option<&'static str> + Send>;

thread_local! {
    /// Those of the capture under way on this thread.
    static GUARDS: RefCell<Option<Vec<Guard>>> = const { RefCell::new(None) };
}

/// If this thread is capturing, has each replay of that graph ask the guard that `make` returns.
pub(crate) fn guard_replays(make: impl FnOnce() -> Guard) {
    GUARDS.with_borrow_mut(|guards| guards.as_mut().map(|guards| guards.push(make())));
}

impl Graph {
    /// Records the GPU work that `f` queues on this thread, and runs none of it.
    ///
    /// **Tensors that `f` makes hold nothing until the first [`replay`](Self::replay).** Each
    /// replay reads and writes the same buffers, so give it new input by changing tensors in place.
    /// Shapes and scalars are fixed, and CPU code in `f` does not run again.
    ///
    /// A stock op can be captured unless it waits or copies pageable memory, and each of ours says
    /// whether it can. Run `f` once beforehand, on this thread: libraries cannot start up during a
    /// capture, and optimizers must have made their state. Where replays would go wrong, as with
    /// tch's Adam, this fails. `docs/graphs.md` lists what it cannot see.
    ///
    /// If a graph has been dropped or has failed since the last capture, this first empties
    /// libtorch's GPU cache to get that graph's memory back, which waits for the GPU.
    ///
    /// Captures on different threads take turns. While one is under way, other threads can run ops
    /// and replay graphs. One that calls [`tch::Cuda::synchronize`] waits for the capture to end.
    ///
    /// # Errors
    ///
    /// [`Error::NotCapturable`] names the op that a graph cannot hold, and the fix. If that op
    /// panics, as tch's calls do, the panic goes on with the same words.
    ///
    /// After an error or a panic none of the GPU work is done, and the tensors that `f` made hold
    /// zeros. The thread's stream, grad mode and autocast state are as before.
    pub fn capture<R>(device: Device, f: impl FnOnce() -> Result<R>) -> Result<(Graph, R)> {
        const OP: &str = "Graph::capture";
        let _pause = ffi::pause().in_op(OP)?;
        let mut raw = ffi::begin_capture(device_code(OP, device)?).in_op(OP)?;
        GUARDS.set(Some(Vec::new()));
        // The panic is always passed on.
        let outcome = panic::catch_unwind(AssertUnwindSafe(f));
        let guards = GUARDS.take().unwrap_or_default();
        let failure = match outcome {
            Ok(Ok(result)) => {
                raw.pin_mut().end_capture().in_op(OP).map_err(after_running)?;
                return Ok((Self { raw, last_replay: SharedPtr::null(), guards }, result));
            }
            Ok(Err(error)) => Ok(error),
            Err(panic) => Err(panic),
        };
        match (failure, raw.pin_mut().abandon_capture().in_op(OP).map_err(after_running)) {
            // tch has only CUDA's own words for it.
            (Ok(Error::Tch(_)), Err(cause)) => Err(cause),
            (Ok(error), _) => Err(error),
            (Err(_), Err(cause)) => panic!("{cause}"),
            (Err(panic), Ok(())) => panic::resume_unwind(panic),
        }
    }

    /// Queues the recorded work on the current stream. Does not wait.
    ///
    /// It draws the random numbers that the eager code would draw now. Its outputs may be used and
    /// dropped on that stream, like any op's.
    ///
    /// # Errors
    ///
    /// A captured tensor has been given other memory, by a resize for instance. Or a CPU tensor has
    /// changed whose value a kernel was given, or an [`Optimizer`](crate::Optimizer) in the graph
    /// would now find other gradients or more variables.
    pub fn replay(&mut self) -> Result<()> {
        const OP: &str = "Graph::replay";
        if let Some(change) = self.guards.iter().find_map(|guard| guard()) {
            return Err(Error::invalid(OP, change.to_owned()));
        }
        self.last_replay = ffi::replay(self.raw.pin_mut()).in_op(OP)?;
        Ok(())
    }
}

fn after_running(error: Error) -> Error {
    match error {
        Error::NotCapturable { op, message, .. } => Error::NotCapturable { op, message, ran: true },
        other => other,
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        watcher::drop_after(&self.last_replay, mem::replace(&mut self.raw, UniquePtr::null()));
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graph").finish_non_exhaustive()
    }
}
