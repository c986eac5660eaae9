//! A function of tensors that is replayed as one launch.

mod run;
mod stage;

use std::collections::HashMap;
use std::{fmt, mem};

use cxx::SharedPtr;
use tch::Tensor;

use self::run::{Failure, Function, refusal};
use self::stage::{Signature, Stage, Warming};
use crate::bridge::{ffi, owned_all, raw_all};
use crate::error::{InOp, Result};
use crate::runtime::watcher;

const OP: &str = "Graphed::call";
const DEFAULT_MAX_GRAPHS: usize = 64;
/// Inputs whose shapes never repeat must not fill memory with what is known of each.
const MOST_WARMING: usize = 256;

/// A function of tensors, replayed as a CUDA graph. Each call has the effect of one run of it.
///
/// ```
/// use tch_kernels::tch::{Device, Kind, Tensor, nn};
/// use tch_kernels::{Error, Graphed};
///
/// let device = Device::cuda_if_available();
/// let weights = nn::VarStore::new(device);
/// let layer = nn::linear(weights.root(), 64, 8, Default::default());
/// let mut model = Graphed::new(|inputs| Ok::<_, Error>(vec![inputs[0].apply(&layer)]));
/// for _ in 0..10 {
///     let batch = Tensor::randn([4, 64], (Kind::Float, device));
///     assert_eq!(model.call(&[&batch])?[0].size(), [4, 8]);
/// }
/// # Ok::<(), Error>(())
/// ```
///
/// For each combination of input shapes, strides, dtypes and modes, the first few calls run the
/// function eagerly. The next captures it, and later ones copy the inputs in, replay, and copy the
/// results out. With no GPU, every call runs the function.
///
/// **After that the function's CPU code no longer runs.** The last three runs must agree in every
/// op and argument, or later calls are refused. But a change that first comes later, such as a flag
/// that is switched, cannot be seen: pass it as an input, or call [`clear`](Self::clear).
///
/// The function may update its inputs and the tensors that it closes over in place, draw random
/// numbers and run a backward pass. Other threads must not call [`tch::Cuda::synchronize`] while it
/// is captured. `docs/graphs.md` has the details.
pub struct Graphed<'f> {
    function: Box<Function<'f>>,
    stages: HashMap<Signature, Stage>,
    max_graphs: usize,
    /// Replays run in order, so this one ends them all.
    last_replay: SharedPtr<ffi::Event>,
}

impl<'f> Graphed<'f> {
    /// Wraps `f`, and does not call it yet. `E` may be any error type, `anyhow`'s too.
    pub fn new<E>(mut f: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E> + 'f) -> Self
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        Self {
            function: Box::new(move |inputs| f(inputs).map_err(Into::into)),
            stages: HashMap::new(),
            max_graphs: DEFAULT_MAX_GRAPHS,
            last_replay: SharedPtr::null(),
        }
    }

    /// Keeps at most this many graphs, in place of 64. Calls that would need another run eagerly.
    #[must_use]
    pub fn with_max_graphs(mut self, max_graphs: usize) -> Self {
        self.max_graphs = max_graphs;
        self
    }

    /// Queues one run of the function on the current stream, and returns copies of its results.
    ///
    /// The call that captures first waits for the GPU, and empties libtorch's cache. No gradient
    /// passes through a call: a backward pass that reaches a result fails.
    ///
    /// # Errors
    ///
    /// - The function's own error. In the call that captures, none of its GPU work is then done.
    /// - [`Error::NotCapturable`](crate::Error::NotCapturable), with the op and the fix, if a graph
    ///   would not do what the function does. The call that finds this out still returns its
    ///   results if it can. Later ones with the same shapes fail, and do not run the function.
    pub fn call(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let arguments = raw_all(inputs);
        let shapes = ffi::signature_of(&arguments).in_op(OP)?;
        if !ffi::can_graph().in_op(OP)? {
            return self.call_eagerly(inputs);
        }
        let (signature, stage) = self.find_stage(&shapes);
        if !stage.is_current()? {
            drop(stage);
            self.forget(|known, _| known.starts_with(&shapes));
            return self.warm_up(shapes, inputs);
        }
        match stage {
            Stage::WarmUp => self.warm_up(signature, inputs),
            Stage::Replay(replayer) if ffi::can_replay_with(&replayer, &arguments) => {
                Ok(self.results(ffi::replay_call(&replayer, &arguments).in_op(OP)?))
            }
            Stage::Refuse(reason) => Err(refusal(&reason, false)),
            _ if self.graph_count() >= self.max_graphs => self.call_eagerly(inputs),
            Stage::Rehearse(warming) => {
                let begun = ffi::begin_rehearsal(&arguments, &warming.trace);
                let run = run::complete(begun, &mut self.function)?;
                self.stages.insert(signature, warming.after_rehearsal(run.trace));
                Ok(self.results(run.results))
            }
            Stage::Capture(warming) if ffi::can_capture_with(&warming.trace, &arguments) => {
                self.capture(signature, &arguments, &warming)
            }
            _ => self.call_eagerly(inputs),
        }
    }

    /// Like [`call`](Self::call), but it always runs the function, even after a refusal.
    pub fn call_eagerly(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let run = run::complete(ffi::begin_eager_run(&raw_all(inputs)), &mut self.function)?;
        Ok(self.results(run.results))
    }

    /// How many graphs it has.
    pub fn graph_count(&self) -> usize {
        self.stages.values().filter_map(Stage::replayer).count()
    }

    /// Drops all graphs and refusals, so that later calls see the function's present CPU state.
    pub fn clear(&mut self) {
        self.forget(|_, _| true);
    }

    fn find_stage(&self, shapes: &Signature) -> (Signature, Stage) {
        let mut signature = shapes.clone();
        let mut stage = self.stages.get(&signature).cloned().unwrap_or(Stage::WarmUp);
        if let Stage::Train(warming) = stage {
            ffi::add_gradient_pattern(&warming.trace, &mut signature);
            stage = self.stages.get(&signature).cloned().unwrap_or(Stage::Rehearse(warming));
        }
        (signature, stage)
    }

    fn warm_up(&mut self, signature: Signature, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let results = self.call_eagerly(inputs)?;
        if self.stages.len() >= 2 * self.graph_count() + MOST_WARMING {
            self.forget(|_, stage| stage.replayer().is_none());
        }
        self.stages.insert(signature, Stage::Rehearse(Warming::new()));
        Ok(results)
    }

    fn capture(
        &mut self,
        signature: Signature,
        arguments: &[ffi::TensorArg],
        warming: &Warming,
    ) -> Result<Vec<Tensor>> {
        // First, in case the function panics.
        self.stages.insert(signature.clone(), warming.after_failed_capture());
        let sibling = self.stages.values().find_map(Stage::replayer).cloned();
        let sibling = sibling.unwrap_or_else(SharedPtr::null);
        let begun = ffi::begin_captured_run(arguments, &warming.trace, &sibling);
        drop(sibling);
        let run = run::complete(begun, &mut self.function).inspect_err(|failure| {
            if let Failure::Capture(reason) = failure {
                self.stages.insert(signature.clone(), Stage::Refuse(reason.clone()));
            }
        })?;
        let results = self.results(run.results);
        self.stages.insert(signature.clone(), Stage::Replay(run.replayer));
        let objection = ffi::judge(&run.trace, &warming.trace).objection;
        if !objection.is_empty() {
            // The function may have kept a tensor of the pool, which any graph could overwrite.
            self.forget(|_, stage| stage.replayer().is_some());
            self.stages.insert(signature, Stage::Refuse(objection));
        }
        Ok(results)
    }

    fn results(&mut self, ffi::Queued { event, tensors }: ffi::Queued) -> Vec<Tensor> {
        if !event.is_null() {
            self.last_replay = event;
        }
        owned_all(tensors)
    }

    fn forget(&mut self, is_forgotten: impl Fn(&Signature, &Stage) -> bool) {
        let (forgotten, kept): (HashMap<_, _>, _) = mem::take(&mut self.stages)
            .into_iter()
            .partition(|(signature, stage)| is_forgotten(signature, stage));
        self.stages = kept;
        let replayers: Vec<_> =
            forgotten.into_values().filter_map(|stage| stage.replayer().cloned()).collect();
        if !replayers.is_empty() {
            watcher::drop_after(&self.last_replay, replayers);
        }
    }
}

impl Drop for Graphed<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}

impl fmt::Debug for Graphed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graphed").field("graphs", &self.graph_count()).finish_non_exhaustive()
    }
}
