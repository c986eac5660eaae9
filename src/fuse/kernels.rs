//! The process's fused kernels, and the threads that compile them.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{panic, thread};

use super::nvrtc::nvrtc;
use super::testing;
use crate::bridge::ffi::{self, KernelState};
use crate::fusion::source::Source;
use crate::runtime::exit::unless_exiting;

/// A graph may hold any kernel, so none is ever unloaded. Beyond this many, new groups run unfused.
const MAX_KERNELS: usize = 16_384;
/// About a quarter of each compile is under a lock of NVRTC's, so more would gain nothing.
const MAX_THREADS: usize = 4;
/// A check of a few elements shows little. So a kernel is checked again when it gets this many times
/// as many, up to the second number.
const GROWTH_TO_RECHECK: i64 = 8;
const ELEMENTS_TO_TRUST: i64 = 1 << 21;
const MAX_CHECKED_SHAPES: usize = 4096;

/// Where a kernel runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Gpu { index: i32, architecture: u32 },
    Cpu,
}

enum Code {
    Cubin(Vec<u8>),
    Host(testing::HostKernel),
}

pub(super) struct Kernel {
    pub label: String,
    name: String,
    shared_bytes: u32,
    code: OnceLock<Result<Code, String>>,
    /// The driver's handle.
    function: OnceLock<Result<usize, String>>,
    checked: Mutex<Checked>,
    /// What its check has found, if it has failed.
    pub fault: OnceLock<String>,
    pub launches: AtomicU64,
}

/// What decides whether earlier checks of a kernel are enough for a group.
#[derive(Clone, Copy, Default)]
pub(super) struct Use {
    pub elements: i64,
    /// As [`Source::inexact_constants`]. A check with 0.5 says little about 0.3.
    pub inexact_constants: u64,
    /// The hash of its arguments, if each shape needs a check of its own.
    pub shape: Option<u64>,
}

/// The uses with which a kernel has passed its checks.
#[derive(Default)]
struct Checked {
    most_elements: i64,
    inexact_constants: u64,
    shapes: HashSet<u64>,
}

type Key = (Target, Arc<str>);

#[derive(Default)]
struct Registry {
    kernels: HashMap<Key, Arc<Kernel>>,
    waiting: VecDeque<(Key, Arc<Kernel>)>,
    threads: usize,
    /// Kernels that are waiting or being compiled.
    unfinished: usize,
    has_finished_any: bool,
    first_failure: Option<String>,
}

static REGISTRY: LazyLock<Mutex<Registry>> = LazyLock::new(Mutex::default);
static FINISHED: Condvar = Condvar::new();

fn registry() -> MutexGuard<'static, Registry> {
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// NVRTC starts up in its first compile, and registers exit handlers that would then run before ours.
/// A thread's own variables go before any handler, so the threads that ask for the first kernels hold
/// their end back until one is done.
struct AwaitsStartUp;

thread_local!(static AWAITS_START_UP: AwaitsStartUp = const { AwaitsStartUp });

impl Drop for AwaitsStartUp {
    fn drop(&mut self) {
        drop(FINISHED.wait_while(registry(), |it| it.threads > 0 && !it.has_finished_any));
    }
}

fn key_of(source: &Source, target: Target) -> Key {
    (target, testing::edited(&source.text).into())
}

/// Whether the kernel has failed to compile, has failed its check, or would be one too many.
pub(super) fn is_refused(source: &Source, target: Target) -> bool {
    let (key, registry) = (key_of(source, target), registry());
    let is_full = registry.kernels.len() >= MAX_KERNELS;
    registry
        .kernels
        .get(&key)
        .map_or(is_full, |kernel| kernel.state(Use::default()) == KernelState::Refused)
}

/// Finds the kernel, or starts to compile it.
pub(super) fn request(source: &Source, target: Target) -> Arc<Kernel> {
    let (key, mut registry) = (key_of(source, target), registry());
    if let Some(known) = registry.kernels.get(&key) {
        return known.clone();
    }
    let kernel = Arc::new(Kernel::new(source));
    registry.kernels.insert(key.clone(), kernel.clone());
    registry.waiting.push_back((key, kernel.clone()));
    registry.unfinished += 1;
    if !registry.has_finished_any {
        // It fails only if the thread is ending already.
        let _ = AWAITS_START_UP.try_with(|_| ());
    }
    // Half of the cores are left to the program.
    let cores = thread::available_parallelism().map_or(1, usize::from);
    if registry.threads < registry.unfinished.min((cores / 2).clamp(1, MAX_THREADS)) {
        // NVRTC expects the stack of a main thread.
        let builder = thread::Builder::new().name("tchk-compile".into()).stack_size(8 << 20);
        registry.threads += usize::from(builder.spawn(compile_all).is_ok());
    }
    kernel
}

fn compile_all() {
    let mut locked = registry();
    while let Some(((target, text), kernel)) = locked.waiting.pop_front() {
        drop(locked);
        let compiled = unless_exiting(|| panic::catch_unwind(|| compile(&text, target)).ok());
        let code = compiled.flatten().unwrap_or_else(|| Err("compiling was cut short".into()));
        locked = registry();
        if let Err(error) = &code {
            locked.first_failure.get_or_insert_with(|| format!("{}: {error}", kernel.label));
        }
        kernel.code.get_or_init(|| code);
        locked.unfinished -= 1;
        locked.has_finished_any = true;
        FINISHED.notify_all();
    }
    locked.threads -= 1;
}

fn compile(text: &str, target: Target) -> Result<Code, String> {
    let code = match target {
        Target::Gpu { architecture, .. } => nvrtc()?.compile(text, architecture).map(Code::Cubin),
        Target::Cpu => testing::compile_for_cpu(text).map(Code::Host),
    };
    // NVRTC may have added exit handlers, which must not run under another compile.
    ffi::renew_exit_handler();
    code
}

/// Waits until the fused kernels that any thread has asked for so far are compiled.
///
/// [`fuse`](crate::fuse()) compiles in the background, and meanwhile runs the ops one by one, with the
/// same results. So this only matters for timing: in a server's warm-up, in a benchmark, or before a
/// [`Graph`](crate::Graph) records a `fuse`. The third call of a function asks for its kernels, and the
/// first call after they are compiled checks them.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// let x = Tensor::randn([64, 64], (Kind::Float, Device::cuda_if_available()));
/// for _ in 0..5 {
///     let _ = tch_kernels::fuse(|| (&x * 0.5).tanh() + &x)?;
///     tch_kernels::wait_for_kernels();
/// }
/// # Ok::<(), tch_kernels::Error>(())
/// ```
pub fn wait_for_kernels() {
    let is_busy = |registry: &mut Registry| registry.unfinished > 0 && registry.threads > 0;
    drop(FINISHED.wait_while(registry(), is_busy));
}

pub(super) fn all() -> Vec<Arc<Kernel>> {
    registry().kernels.values().cloned().collect()
}

/// Why the first kernel that failed to compile did so.
pub(crate) fn first_failure() -> Option<String> {
    registry().first_failure.clone()
}

impl Kernel {
    fn new(Source { label, name, shared_bytes, .. }: &Source) -> Self {
        let (code, function, checked, fault, launches) = Default::default();
        Self {
            label: label.clone(),
            name: name.clone(),
            shared_bytes: *shared_bytes,
            code,
            function,
            checked,
            fault,
            launches,
        }
    }

    /// `None` while it compiles.
    pub fn has_compiled(&self) -> Option<bool> {
        self.code.get().map(Result::is_ok)
    }

    fn checked(&self) -> MutexGuard<'_, Checked> {
        self.checked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn state(&self, Use { elements, inexact_constants, shape }: Use) -> KernelState {
        let checked = self.checked();
        let is_checked = elements.min(ELEMENTS_TO_TRUST)
            <= GROWTH_TO_RECHECK * checked.most_elements
            && inexact_constants & !checked.inexact_constants == 0
            && shape.is_none_or(|shape| checked.shapes.contains(&shape));
        match self.has_compiled() {
            None => KernelState::Compiling,
            Some(false) => KernelState::Refused,
            Some(true) if self.fault.get().is_some() => KernelState::Refused,
            Some(true) if is_checked => KernelState::Trusted,
            Some(true) => KernelState::Unchecked,
        }
    }

    pub fn note_pass(&self, Use { elements, inexact_constants, shape }: Use) {
        let mut checked = self.checked();
        checked.most_elements = elements.max(checked.most_elements);
        checked.inexact_constants |= inexact_constants;
        if checked.shapes.len() == MAX_CHECKED_SHAPES {
            checked.shapes.clear();
        }
        checked.shapes.extend(shape);
    }

    /// Loads it at the first call, which comes after it has compiled.
    pub fn function(&self) -> Result<usize, String> {
        let load = || match self.code.wait().as_ref()? {
            Code::Cubin(cubin) => ffi::load_kernel(cubin, &self.name, self.shared_bytes)
                .map_err(|error| error.to_string()),
            Code::Host(function) => Ok(*function as usize),
        };
        self.function.get_or_init(load).clone()
    }
}
