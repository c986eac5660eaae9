//! The one bridge to C++, and the casts between tch's tensors and libtorch's.

use cxx::{CxxVector, UniquePtr};
use tch::{Device, Kind, Tensor};

use crate::error::{Error, InOp, Result};

#[cxx::bridge(namespace = "tchk")]
pub(crate) mod ffi {
    #[derive(Debug)]
    enum ScalarKind {
        Bool,
        Integer,
        Real,
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    struct ScalarArg {
        kind: ScalarKind,
        integer: i64,
        real: f64,
    }

    struct OptionsArg {
        kind: i32,
        device: i64,
    }

    struct TensorArg<'a> {
        tensor: &'a Tensor,
    }

    enum RowsKind {
        All,
        Range,
        Slice,
        Tensor,
        Padded,
    }

    /// Only the fields that `kind` calls for are read.
    struct RowsArg<'a> {
        kind: RowsKind,
        start: i64,
        end: i64,
        slice: &'a [i64],
        indices: &'a Tensor,
        count: &'a Tensor,
    }

    /// Host tensors that the GPU may write until `event`, which is null if it has finished.
    struct Queued {
        event: SharedPtr<Event>,
        tensors: UniquePtr<CxxVector<Tensor>>,
    }

    struct Tally {
        kernel_calls: u64,
        fallbacks: u64,
    }

    #[derive(Clone, Debug)]
    struct GpuFacts {
        name: String,
        major: i32,
        minor: i32,
        bytes: u64,
        /// Only a GPU that is in use is tried.
        refuses_kernels: bool,
    }

    #[derive(Clone, Debug, Default)]
    struct CudaFacts {
        runtime_version: i32,
        driver_version: i32,
        failure: String,
        gpus: Vec<GpuFacts>,
    }

    unsafe extern "C++" {
        include!("cpp/bridge.h");

        type Tensor;

        fn zeros(size: &[i64], options: OptionsArg) -> Result<UniquePtr<Tensor>>;
        fn full(size: &[i64], value: ScalarArg, options: OptionsArg) -> Result<UniquePtr<Tensor>>;
        fn zero_(t: &Tensor) -> Result<()>;
        fn fill_(t: &Tensor, value: ScalarArg) -> Result<()>;

        fn where_self(t: &Tensor, condition: &Tensor, other: &Tensor) -> Result<UniquePtr<Tensor>>;
        fn where_scalarother(
            t: &Tensor,
            condition: &Tensor,
            other: ScalarArg,
        ) -> Result<UniquePtr<Tensor>>;
        fn masked_fill(t: &Tensor, mask: &Tensor, value: ScalarArg) -> Result<UniquePtr<Tensor>>;
        fn masked_fill_(t: &Tensor, mask: &Tensor, value: ScalarArg) -> Result<()>;

        fn masked_copy_(dst: &Tensor, mask: &Tensor, src: &Tensor) -> Result<()>;
        fn queue_masked_copy(
            host: &Tensor,
            mask: &Tensor,
            src: &Tensor,
            after: &SharedPtr<Event>,
        ) -> Result<SharedPtr<Event>>;

        fn nonzero(t: &Tensor) -> Result<UniquePtr<Tensor>>;
        fn nonzero_padded(t: &Tensor, capacity: i64) -> Result<UniquePtr<CxxVector<Tensor>>>;
        fn count_nonzero(t: &Tensor, dims: &[i64]) -> Result<UniquePtr<Tensor>>;

        fn masked_select(t: &Tensor, mask: &Tensor) -> Result<UniquePtr<Tensor>>;
        fn masked_select_all(
            ts: &[TensorArg],
            mask: &Tensor,
        ) -> Result<UniquePtr<CxxVector<Tensor>>>;
        fn masked_select_padded(
            t: &Tensor,
            mask: &Tensor,
            capacity: i64,
        ) -> Result<UniquePtr<CxxVector<Tensor>>>;
        fn masked_scatter_(t: &Tensor, mask: &Tensor, source: &Tensor) -> Result<()>;

        fn read_count(values: &Tensor, count: &Tensor) -> Result<i64>;
        fn padded_to_host(values: &Tensor, count: &Tensor) -> Result<Queued>;

        fn copy_rows_(
            dst: &Tensor,
            dst_rows: &RowsArg,
            src: &Tensor,
            src_rows: &RowsArg,
        ) -> Result<Queued>;
        fn queue_write_rows(
            host: &Tensor,
            rows: &RowsArg,
            src: &Tensor,
            src_rows: &RowsArg,
            after: &SharedPtr<Event>,
        ) -> Result<Queued>;
        fn queue_read_rows(
            host: &Tensor,
            rows: &RowsArg,
            dst: &Tensor,
            dst_rows: &RowsArg,
            after: &SharedPtr<Event>,
        ) -> Result<Queued>;
        fn changes(current: &Tensor, base: &Tensor, capacity: i64) -> Result<Queued>;

        fn to_host(t: &Tensor) -> Result<Queued>;
        fn to_host_all(ts: &[TensorArg]) -> Result<Queued>;
        fn to_device(t: &Tensor, device: i64) -> Result<UniquePtr<Tensor>>;

        fn pinned_zeros(size: &[i64], kind: i32) -> Result<UniquePtr<Tensor>>;
        fn pin_(t: &Tensor) -> Result<()>;
        fn adopt_host_tensor(t: &Tensor) -> Result<()>;
        fn lend_elements(host: &Tensor, kind: i32) -> Result<*const u8>;

        type Event;
        fn stream_key(self: &Event) -> u64;
        fn position(self: &Event) -> u64;
        fn is_done(self: &Event) -> Result<bool>;
        fn synchronize(self: &Event) -> Result<()>;
        fn milliseconds_since(self: &Event, start: &Event) -> Result<f64>;

        type Stream;
        fn new_stream(device: i64, priority: i32) -> Result<SharedPtr<Stream>>;
        fn current_stream(device: i64) -> Result<SharedPtr<Stream>>;
        fn id(self: &Stream) -> i64;
        fn make_current(self: &Stream) -> SharedPtr<Stream>;
        fn record(self: &Stream) -> Result<SharedPtr<Event>>;
        fn wait(self: &Stream, event: &Event) -> Result<()>;
        fn is_done(self: &Stream) -> Result<bool>;
        fn synchronize(self: &Stream) -> Result<()>;
        fn keep_alive(self: &Stream, t: &Tensor) -> Result<()>;

        type Graph;
        fn begin_capture(device: i64) -> Result<UniquePtr<Graph>>;
        fn end_capture(self: Pin<&mut Graph>) -> Result<()>;
        fn replay(self: Pin<&mut Graph>) -> Result<SharedPtr<Event>>;

        fn allocated_bytes(device: i64) -> Result<u64>;
        fn peak_bytes(device: i64) -> Result<u64>;
        fn reset_peak(device: i64) -> Result<()>;
        fn set_installed(installed: bool) -> Result<()>;
        fn cuda_facts() -> Result<CudaFacts>;

        // These cannot throw.
        fn prepare_to_drop(host: &Tensor, last: &SharedPtr<Event>);
        fn delay_exit() -> bool;
        fn allow_exit();
        fn empty_cache();
        fn set_sync_debug_mode(mode: u8);
        fn kind_code(t: &Tensor) -> i32;
        fn thread_tally() -> Tally;
        fn process_tally() -> Tally;
        fn libtorch_version() -> String;
    }
}

// SAFETY: an event is a CUDA handle and an atomic flag, and CUDA's event calls are thread-safe.
unsafe impl Send for ffi::Event {}
// SAFETY: as for `Send`. No method changes which work the event stands for.
unsafe impl Sync for ffi::Event {}
// SAFETY: a stream is an immutable handle that libtorch lets any thread use.
unsafe impl Send for ffi::Stream {}
// SAFETY: as for `Send`.
unsafe impl Sync for ffi::Stream {}
// SAFETY: a graph is tied to its thread only while it captures, and `Graph::capture` hands it out
// only after that.
unsafe impl Send for ffi::Graph {}

/// Borrows the `at::Tensor` inside a tch tensor.
pub(crate) fn raw(t: &Tensor) -> &ffi::Tensor {
    // SAFETY: a tch tensor owns a live heap `at::Tensor`, and the result borrows from it.
    unsafe { &*t.as_ptr().cast() }
}

pub(crate) fn raw_all<'a>(ts: &[&'a Tensor]) -> Vec<ffi::TensorArg<'a>> {
    ts.iter().map(|t| ffi::TensorArg { tensor: raw(t) }).collect()
}

pub(crate) fn owned(t: UniquePtr<ffi::Tensor>) -> Tensor {
    // SAFETY: the bridge returns a non-null `at::Tensor` made by `new`, which tch will `delete`.
    unsafe { Tensor::from_ptr(t.into_raw().cast()) }
}

pub(crate) fn owned_all(ts: UniquePtr<CxxVector<ffi::Tensor>>) -> Vec<Tensor> {
    // SAFETY: each element is a live `at::Tensor`, which tch only reads to make a new handle.
    let clone = |t: &ffi::Tensor| unsafe {
        Tensor::clone_from_ptr(std::ptr::from_ref(t).cast_mut().cast())
    };
    ts.iter().map(clone).collect()
}

/// The tensors of a bridge call that always returns `N` of them.
pub(crate) fn exactly<const N: usize>(ts: Vec<Tensor>) -> [Tensor; N] {
    ts.try_into().unwrap_or_else(|_| unreachable!("the bridge returns {N} tensors here"))
}

pub(crate) fn device_code(op: &'static str, device: Device) -> Result<i64> {
    match device {
        Device::Cpu => Ok(-1),
        Device::Cuda(index) => Ok(index.try_into().unwrap_or(i64::MAX)),
        other => Err(Error::invalid(op, format!("`device` must be Cpu or Cuda, but is {other:?}"))),
    }
}

/// libtorch's number for a dtype, which tch keeps to itself.
pub(crate) fn kind_code(op: &'static str, kind: Kind) -> Result<i32> {
    use Kind::*;
    const BY_CODE: [Kind; 16] = [
        Uint8,
        Int8,
        Int16,
        Int,
        Int64,
        Half,
        Float,
        Double,
        ComplexHalf,
        ComplexFloat,
        ComplexDouble,
        Bool,
        QInt8,
        QUInt8,
        QInt32,
        BFloat16,
    ];
    match (0..).zip(BY_CODE).find(|&(_, known)| known == kind) {
        Some((code, _)) => Ok(code),
        // Slower, but right for whatever kinds this version of tch has.
        None => Ok(ffi::kind_code(raw(&Tensor::f_empty([0], (kind, Device::Cpu)).in_op(op)?))),
    }
}

pub(crate) fn options(op: &'static str, (kind, device): (Kind, Device)) -> Result<ffi::OptionsArg> {
    Ok(ffi::OptionsArg { kind: kind_code(op, kind)?, device: device_code(op, device)? })
}
