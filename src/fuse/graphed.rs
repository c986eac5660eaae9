//! A function of tensors with graphs of its own.

use std::fmt;

use cxx::UniquePtr;
use tch::{TchError, Tensor};

use super::within;
use crate::bridge::{ffi, owned, raw, raw_all};
use crate::error::{Error, InOp, Result};

const OP: &str = "Graphed::call";

type AnyError = Box<dyn std::error::Error + Send + Sync>;
type Function<'f> = dyn FnMut(&[Tensor]) -> Result<Vec<Tensor>, AnyError> + 'f;

/// A function of tensors that runs under [`fuse`](crate::fuse()), and owns the graphs that this makes.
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
/// Each call runs the function, whatever it does. The graphs end with the `Graphed`, and not with
/// the thread. Inside another `Graphed` or a `fuse`, its ops belong to that.
pub struct Graphed<'f> {
    function: Box<Function<'f>>,
    cache: UniquePtr<ffi::Cache>,
}

impl<'f> Graphed<'f> {
    /// Wraps `f`, and does not call it yet. `E` may be any error type, `anyhow`'s too.
    pub fn new<E>(mut f: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E> + 'f) -> Self
    where
        E: Into<Box<dyn std::error::Error + Send + Sync>>,
    {
        let function = Box::new(move |inputs: &[Tensor]| f(inputs).map_err(Into::into));
        Self { function, cache: ffi::new_cache() }
    }

    /// Keeps at most this many graphs, in place of 1,024. A graph holds up to 128 ops, so a model has
    /// several for each shape. Beyond the bound, those that are out of use make room.
    #[must_use]
    pub fn with_max_graphs(mut self, max_graphs: usize) -> Self {
        ffi::set_max_graphs(self.cache.pin_mut(), max_graphs);
        self
    }

    /// Runs the function, and returns copies of its results. Does not wait, unless the function does.
    ///
    /// The inputs may come from another stream, and be dropped afterwards.
    ///
    /// # Errors
    ///
    /// The function's own error, or one of [`fuse`](crate::fuse()).
    pub fn call(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let scope = ffi::begin_scope_with(self.cache.pin_mut()).in_op(OP)?;
        within(OP, scope, || run(&mut self.function, inputs))?
    }

    /// Like [`call`](Self::call), but no op is deferred.
    pub fn call_eagerly(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let scope = ffi::begin_scope_with(self.cache.pin_mut()).in_op(OP)?;
        within(OP, scope, || {
            let _pause = ffi::pause().in_op(OP)?;
            run(&mut self.function, inputs)
        })?
    }

    /// How many graphs it has.
    pub fn graph_count(&self) -> usize {
        ffi::graph_count(&self.cache)
    }

    /// Drops all graphs, and with them their memory.
    pub fn clear(&mut self) {
        self.cache.pin_mut().clear();
    }
}

fn run(function: &mut Function, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
    ffi::keep_inputs(&raw_all(inputs)).in_op(OP)?;
    let arguments: Vec<_> = inputs.iter().map(|input| input.shallow_clone()).collect();
    let results = function(&arguments).map_err(unboxed)?;
    results.iter().map(|result| ffi::copy_of(raw(result)).in_op(OP).map(owned)).collect()
}

fn unboxed(error: AnyError) -> Error {
    let ours = error.downcast::<Error>().map(|error| *error);
    ours.or_else(|error| error.downcast::<TchError>().map(|error| Error::Tch(*error)))
        .unwrap_or_else(Error::Function)
}

impl fmt::Debug for Graphed<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Graphed").field("graphs", &self.graph_count()).finish_non_exhaustive()
    }
}
