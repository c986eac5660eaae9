//! What Rust and C++ call in each other, and the types that cross. cpp/bridge/bridge.h is its other half.

use crate::fuse::compiler::{KernelHandle, Lowered, lower, schedule};

#[cxx::bridge(namespace = "tchk::bridge")]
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
        From,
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

    /// Tensors that the GPU may write until `event`, which is null if it has finished.
    struct Queued {
        event: SharedPtr<Event>,
        tensors: UniquePtr<CxxVector<Tensor>>,
    }

    #[namespace = "tchk::deferred"]
    #[repr(u8)]
    enum Reason {
        #[cxx_name = "kEnd"]
        End,
        #[cxx_name = "kFull"]
        Full,
        #[cxx_name = "kWait"]
        Wait,
        #[cxx_name = "kNew"]
        New,
        #[cxx_name = "kRandom"]
        Random,
        #[cxx_name = "kUnsupported"]
        Unsupported,
        #[cxx_name = "kOwnFunction"]
        OwnFunction,
        #[cxx_name = "kStream"]
        Stream,
        #[cxx_name = "kSetting"]
        Setting,
        #[cxx_name = "kPointer"]
        Pointer,
        #[cxx_name = "kOtherThread"]
        OtherThread,
    }

    struct ReasonCount {
        op: String,
        reason: Reason,
        count: u64,
    }

    struct FuseCounts {
        deferred: u64,
        fused: u64,
        replayed: u64,
        captures: u64,
        failed_captures: u64,
        /// These name no op.
        ran_at_once: Vec<ReasonCount>,
        flushes: Vec<ReasonCount>,
    }

    // From here to `ScheduleArg`, src/fusion/ and cpp/deferred/compiler.h describe the fields.

    struct LayoutArg {
        kind: i32,
        sizes: Vec<i64>,
        strides: Vec<i64>,
    }

    enum ArgumentKind {
        Operands,
        Number,
        HostTensor,
        Integers,
        Text,
        Other,
    }

    /// Only the fields that `kind` calls for are read. Operands are in `integers`.
    struct ArgumentArg {
        name: String,
        kind: ArgumentKind,
        number: ScalarArg,
        integers: Vec<i64>,
        text: String,
    }

    struct CallArg {
        name: String,
        arguments: Vec<ArgumentArg>,
        operands: Vec<LayoutArg>,
        /// -1 for none.
        target: i64,
        result: LayoutArg,
    }

    struct LoweredFacts {
        is_fusible: bool,
        may_hide_fault: bool,
        reduces: bool,
        scatters: bool,
        multiplies: bool,
        indices: usize,
        index_count: i64,
    }

    struct ViewArg {
        buffer: u32,
        begin: i64,
        end: i64,
        is_written: bool,
    }

    struct NodeArg<'a> {
        lowered: &'a Lowered,
        may_fuse: bool,
        operands: Vec<ViewArg>,
        made: Vec<ViewArg>,
        /// As cpp/deferred/matmul_probe.h gives them.
        step_starts: Vec<u32>,
    }

    #[namespace = "tchk::deferred"]
    #[repr(u8)]
    enum Demand {
        #[cxx_name = "kNone"]
        None,
        #[cxx_name = "kHeld"]
        Held,
        #[cxx_name = "kHeldAgain"]
        HeldAgain,
        #[cxx_name = "kNeeded"]
        Needed,
    }

    struct BufferArg {
        bytes: i64,
        demand: Demand,
    }

    struct GpuArg {
        index: i32,
        /// Such as 90, or 0 for the CPU.
        architecture: u32,
        multiprocessors: i64,
        threads_in_multiprocessor: i64,
        shared_bytes: i64,
    }

    #[namespace = "tchk::deferred"]
    #[repr(u8)]
    enum KernelState {
        #[cxx_name = "kCompiling"]
        Compiling,
        #[cxx_name = "kUnchecked"]
        Unchecked,
        #[cxx_name = "kTrusted"]
        Trusted,
        #[cxx_name = "kRefused"]
        Refused,
    }

    struct GroupArg {
        kernel: Box<KernelHandle>,
        label: String,
        nodes: Vec<u32>,
        stored: Vec<u32>,
        buffers: Vec<u32>,
        words: Vec<u32>,
        blocks: u32,
        threads: u32,
        shared_bytes: u32,
        elements: i64,
        work: i64,
    }

    struct Nodes {
        nodes: Vec<u32>,
    }

    struct ScheduleArg {
        /// A node, or -1 for the next of the groups.
        steps: Vec<i32>,
        groups: Vec<GroupArg>,
        unfused: Vec<u32>,
        parked: Vec<Nodes>,
        /// Empty unless plans are to be printed.
        listing: String,
    }

    #[derive(Debug)]
    #[namespace = "tchk::kernels"]
    #[repr(u8)]
    enum Algorithm {
        #[cxx_name = "kSgd"]
        Sgd,
        #[cxx_name = "kAdam"]
        Adam,
        #[cxx_name = "kAdamW"]
        AdamW,
    }

    #[namespace = "tchk::kernels"]
    #[repr(u8)]
    enum ClipKind {
        #[cxx_name = "kNone"]
        None,
        #[cxx_name = "kValue"]
        Value,
        #[cxx_name = "kNorm"]
        Norm,
    }

    #[namespace = "tchk::optim"]
    #[repr(u8)]
    enum Setting {
        #[cxx_name = "kLr"]
        Lr,
        #[cxx_name = "kMomentum"]
        Momentum,
        #[cxx_name = "kWeightDecay"]
        WeightDecay,
    }

    /// Adam's `momentum` is its beta1. What an algorithm lacks is zero.
    #[derive(Clone, Copy, Debug)]
    struct ConfigArg {
        algorithm: Algorithm,
        momentum: f64,
        weight_decay: f64,
        dampening: f64,
        nesterov: bool,
        beta2: f64,
        eps: f64,
        amsgrad: bool,
    }

    struct ScalingArg {
        initial: f64,
        growth: f64,
        backoff: f64,
        interval: i32,
    }

    struct Tally {
        kernel_calls: u64,
        fallbacks: u64,
    }

    #[namespace = "tchk"]
    #[repr(u8)]
    enum Decline {
        #[cxx_name = "kDevice"]
        Device,
        #[cxx_name = "kNoKernels"]
        NoKernels,
        #[cxx_name = "kDtype"]
        Dtype,
        #[cxx_name = "kShape"]
        Shape,
        #[cxx_name = "kLayout"]
        Layout,
        #[cxx_name = "kOverlap"]
        Overlap,
        #[cxx_name = "kArgument"]
        Argument,
        #[cxx_name = "kSpecialTensor"]
        SpecialTensor,
        #[cxx_name = "kAutograd"]
        Autograd,
        #[cxx_name = "kSlower"]
        Slower,
        #[cxx_name = "kSelfCheck"]
        SelfCheck,
    }

    struct DeclinedCalls {
        reason: Decline,
        calls: u64,
    }

    struct OpCounts {
        name: String,
        served: u64,
        verified: u64,
        declined: Vec<DeclinedCalls>,
    }

    /// An entry of the override table.
    struct OverrideName {
        op: String,
        family: String,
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

    extern "Rust" {
        type Lowered;
        fn lower(call: CallArg) -> Box<Lowered>;
        fn facts(self: &Lowered) -> LoweredFacts;
        fn schedule(nodes: &[NodeArg], buffers: &[BufferArg], gpu: GpuArg) -> ScheduleArg;

        type KernelHandle;
        fn share(self: &KernelHandle) -> Box<KernelHandle>;
        fn state(self: &KernelHandle) -> KernelState;
        fn note_pass(self: &KernelHandle);
        fn note_fault(self: &KernelHandle, fault: String);
        fn note_launch(self: &KernelHandle);
        fn function(self: &KernelHandle) -> Result<usize>;
    }

    unsafe extern "C++" {
        include!("cpp/bridge/bridge.h");

        #[namespace = "tchk"]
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
        fn queue_write_rows_all(
            host: &Tensor,
            rows: &RowsArg,
            srcs: &[TensorArg],
            src_rows: &RowsArg,
            after: &SharedPtr<Event>,
        ) -> Result<Queued>;
        fn queue_read_rows_all(
            host: &Tensor,
            rows: &RowsArg,
            dsts: &[TensorArg],
            dst_rows: &RowsArg,
            after: &SharedPtr<Event>,
        ) -> Result<Queued>;
        fn queue_download(
            host: &Tensor,
            src: &Tensor,
            after: &SharedPtr<Event>,
        ) -> Result<SharedPtr<Event>>;
        fn queue_upload(host: &Tensor, device: i64, after: &SharedPtr<Event>) -> Result<Queued>;

        #[namespace = "tchk"]
        type Receipt;
        fn new_receipt() -> UniquePtr<Receipt>;
        fn sign(self: Pin<&mut Receipt>);
        fn changes(
            current: &Tensor,
            base: &Tensor,
            capacity: i64,
            receipt: Pin<&mut Receipt>,
        ) -> Result<Queued>;
        fn changes_all(
            currents: &[TensorArg],
            bases: &[TensorArg],
            capacity: i64,
            receipt: Pin<&mut Receipt>,
        ) -> Result<Queued>;
        fn apply_changes(target: &Tensor, indices: &Tensor, values: &Tensor) -> Result<()>;

        fn to_host(t: &Tensor) -> Result<Queued>;
        fn to_host_all(ts: &[TensorArg]) -> Result<Queued>;
        fn to_device(t: &Tensor, device: i64) -> Result<UniquePtr<Tensor>>;
        fn to_device_all(ts: &[TensorArg], device: i64) -> Result<UniquePtr<CxxVector<Tensor>>>;

        fn pinned_zeros(size: &[i64], kind: i32) -> Result<UniquePtr<Tensor>>;
        fn pin_(t: &Tensor) -> Result<()>;
        fn adopt_host_tensor(t: &Tensor) -> Result<()>;
        fn lend_elements(host: &Tensor, kind: i32) -> Result<*const u8>;
        fn lend_elements_to_write(host: &Tensor, kind: i32) -> Result<*mut u8>;
        fn prepare_to_queue(host: &Tensor) -> Result<()>;
        fn after_stock_copies(host: &Tensor, last: &SharedPtr<Event>) -> Result<SharedPtr<Event>>;

        #[namespace = "tchk"]
        type Event;
        fn stream_key(self: &Event) -> u64;
        fn position(self: &Event) -> u64;
        fn is_done(self: &Event) -> Result<bool>;
        fn synchronize(self: &Event) -> Result<()>;
        fn milliseconds_since(self: &Event, start: &Event) -> Result<f64>;

        #[namespace = "tchk"]
        type Stream;
        fn new_stream(device: i64, priority: i32) -> Result<SharedPtr<Stream>>;
        fn current_stream(device: i64) -> Result<SharedPtr<Stream>>;
        fn id(self: &Stream) -> i64;
        fn expose_stream(stream: &Stream) -> usize;
        fn make_current(self: &Stream) -> SharedPtr<Stream>;
        fn record_event(stream: &Stream) -> Result<SharedPtr<Event>>;
        fn wait_for_event(stream: &Stream, event: &Event) -> Result<()>;
        fn is_stream_done(stream: &Stream) -> Result<bool>;
        fn synchronize_stream(stream: &Stream) -> Result<()>;
        fn keep_alive(stream: &Stream, t: &Tensor) -> Result<()>;

        #[namespace = "tchk"]
        type Graph;
        fn begin_capture(device: i64) -> Result<UniquePtr<Graph>>;
        fn end_capture(self: Pin<&mut Graph>) -> Result<()>;
        fn abandon_capture(self: Pin<&mut Graph>) -> Result<()>;
        fn replay(graph: Pin<&mut Graph>) -> Result<SharedPtr<Event>>;

        #[namespace = "tchk::deferred"]
        type Scope;
        #[namespace = "tchk::deferred"]
        type Pause;
        #[namespace = "tchk::deferred"]
        type Cache;
        fn begin_scope() -> Result<UniquePtr<Scope>>;
        /// The cache has to outlive the scope.
        fn begin_scope_with(cache: Pin<&mut Cache>) -> Result<UniquePtr<Scope>>;
        fn end(self: Pin<&mut Scope>) -> Result<()>;
        fn pause() -> Result<UniquePtr<Pause>>;
        fn new_cache() -> UniquePtr<Cache>;
        fn graph_count(cache: &Cache) -> usize;
        fn set_max_graphs(cache: Pin<&mut Cache>, max_graphs: usize);
        fn clear(self: Pin<&mut Cache>);
        fn keep_inputs(inputs: &[TensorArg]) -> Result<()>;
        fn copy_of(t: &Tensor) -> Result<UniquePtr<Tensor>>;

        fn rng_state(device: i64) -> Result<UniquePtr<Tensor>>;
        fn set_rng_state(device: i64, state: &Tensor) -> Result<()>;

        #[namespace = "tchk::optim"]
        type Optimizer;
        fn new_optimizer(config: &ConfigArg, lr: f64, device: i64) -> Result<UniquePtr<Optimizer>>;
        fn scale_losses(optimizer: Pin<&mut Optimizer>, scaling: &ScalingArg) -> Result<()>;
        fn add_variable(
            optimizer: Pin<&mut Optimizer>,
            name: &str,
            weight: &Tensor,
            group: usize,
        ) -> Result<()>;
        fn groups(self: &Optimizer) -> usize;
        fn zero_grad(self: &Optimizer) -> Result<()>;
        fn change_setting(
            optimizer: Pin<&mut Optimizer>,
            setting: Setting,
            group: i64,
            value: f64,
        ) -> Result<()>;
        fn use_momentum(self: Pin<&mut Optimizer>) -> Result<()>;
        fn clip_gradients(optimizer: Pin<&mut Optimizer>, clip: ClipKind, max: f64) -> Result<()>;
        fn step(optimizer: Pin<&mut Optimizer>, clip: ClipKind, max: f64) -> Result<()>;
        fn grad_norm(optimizer: &Optimizer) -> Result<UniquePtr<Tensor>>;
        fn loss_scale(optimizer: &Optimizer) -> Result<UniquePtr<Tensor>>;
        fn skipped_steps(optimizer: &Optimizer) -> Result<UniquePtr<Tensor>>;
        fn settings_and_numbers_of(optimizer: &Optimizer) -> Result<UniquePtr<CxxVector<Tensor>>>;
        fn state_of(
            optimizer: Pin<&mut Optimizer>,
            variable: usize,
            made: bool,
        ) -> Result<UniquePtr<CxxVector<Tensor>>>;

        #[namespace = "tchk"]
        type AutocastGuard;
        fn begin_autocast(kind: i32) -> Result<UniquePtr<AutocastGuard>>;

        fn allocated_bytes(device: i64) -> Result<u64>;
        fn reserved_bytes(device: i64) -> Result<u64>;
        fn free_bytes(device: i64) -> Result<u64>;
        fn peak_bytes(device: i64) -> Result<u64>;
        fn reset_peak(device: i64) -> Result<()>;
        fn cuda_facts() -> Result<CudaFacts>;
        fn install(is_chosen: &[bool], fuses: bool, verifies: bool) -> Result<()>;
        fn self_checked_ops() -> Result<Vec<String>>;

        #[namespace = "tchk"]
        type Profiler;
        fn start_profiler() -> Result<UniquePtr<Profiler>>;
        fn save_profile(profiler: Pin<&mut Profiler>, path: &[u8]) -> Result<()>;

        fn load_kernel(cubin: &[u8], name: &str, shared_bytes: u32) -> Result<usize>;

        // Has cxx check that the two sides number the variants alike.
        #[namespace = "tchk"]
        type Decline;
        #[namespace = "tchk::kernels"]
        type Algorithm;
        #[namespace = "tchk::kernels"]
        type ClipKind;
        #[namespace = "tchk::optim"]
        type Setting;
        #[namespace = "tchk::deferred"]
        type Reason;
        #[namespace = "tchk::deferred"]
        type Demand;
        #[namespace = "tchk::deferred"]
        type KernelState;

        // These cannot throw.
        fn prepare_to_drop(host: &Tensor, last: &SharedPtr<Event>);
        fn delay_exit() -> bool;
        fn allow_exit();
        fn renew_exit_handler();
        fn libtorch_folder() -> String;
        fn empty_cache();
        fn set_sync_debug_mode(mode: u8);
        fn set_tf32(is_allowed: bool);
        fn set_deterministic(is_on: bool);
        fn identity(t: &Tensor) -> usize;
        fn kind_code(t: &Tensor) -> i32;
        fn override_names() -> Vec<OverrideName>;
        fn set_default_choice(is_chosen: &[bool], fuses: bool, verifies: bool);
        fn queued_ops() -> String;
        fn fuse_counts() -> FuseCounts;
        fn defer_on_cpu(is_on: bool);
        fn take_gpus_for_untested();
        fn uninstall();
        fn is_installed() -> bool;
        fn op_counts() -> Vec<OpCounts>;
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
// SAFETY: an optimizer holds only tensors and numbers, and tensors may change threads.
unsafe impl Send for ffi::Optimizer {}
// SAFETY: a receipt holds only tensors and events, and reaches what threads share under a lock.
unsafe impl Send for ffi::Receipt {}
