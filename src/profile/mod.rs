//! Where a program's time goes.

mod trace;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, fs, io};

use crate::bridge::ffi;
use crate::error::{Error, InOp, Result};

/// Runs `f` under libtorch's profiler, and returns its result with the time that each op took.
///
/// It sees the ops of this thread and of the backward passes that it starts, and all work on the
/// GPUs. It waits for the GPUs before and after `f`. With no GPU it gives the CPU times alone.
/// Profiling adds some microseconds to each op, and the first call of an op also loads its
/// kernels, so run the code once beforehand.
///
/// libtorch prints a harmless `ERROR` line if there is no NVIDIA driver, and another if the first
/// profile is not taken on the main thread.
///
/// ```
/// # use tch_kernels::tch::{Device, Kind, Tensor};
/// tch_kernels::install()?;
/// let t = Tensor::randn([256, 256], (Kind::Float, Device::cuda_if_available()));
/// let (positive, profile) = tch_kernels::profile(|| t.matmul(&t).masked_select(&t.gt(0.0)))?;
/// println!("{profile}");
/// assert_eq!(profile.op("aten::masked_select").map(|op| op.calls), Some(1));
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// # Errors
///
/// Another profile is under way in the process, or this thread is capturing a
/// [`Graph`](crate::Graph). Or there is no temporary folder. Then `f` does not run. Once it has, its
/// result is returned in any case: see [`Profile::error`].
pub fn profile<R>(f: impl FnOnce() -> R) -> Result<(R, Profile)> {
    const OP: &str = "profile";
    // libtorch gives its trace only as a file.
    let folder = tempfile::tempdir().map_err(|error| Error::io(OP, &env::temp_dir(), error))?;
    let path = folder.path().join("trace.json");

    // Dropped by a panic in `f`, this stops the profiler.
    let mut profiler = ffi::start_profiler().in_op(OP)?;
    let result = f();
    let mut read = || {
        ffi::save_profile(profiler.pin_mut(), path.as_os_str().as_encoded_bytes()).in_op(OP)?;
        Profile::read(&path).map_err(|error| Error::io(OP, &path, error))
    };
    Ok((
        result,
        read().unwrap_or_else(|error| Profile {
            ops: Vec::new(),
            chrome_trace: Err(Arc::new(error)),
        }),
    ))
}

/// What [`profile`] recorded. Print it for a table of ops, the costliest first.
#[derive(Clone)]
pub struct Profile {
    ops: Vec<OpProfile>,
    chrome_trace: Result<String, Arc<Error>>,
}

/// All the calls of one op. Its times leave out the ops that it ran inside, which have their own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OpProfile {
    /// Such as `aten::mm` for a stock op, or `tch_kernels::to_host` for one of this crate's
    /// functions. A wait outside any op has CUDA's name for it. GPU work that no op of this thread
    /// queued is `(no op)`. A kernel that ran in a graph is `(replay)` and the kernel's name.
    pub name: String,
    /// How often it ran.
    pub calls: u64,
    /// The time that the GPU spent in its kernels and copies.
    pub gpu_time: Duration,
    /// The time that the CPU spent in it, waits included.
    pub cpu_time: Duration,
    /// The calls that our kernels served.
    pub served: u64,
    /// The calls that waited for the GPU.
    pub syncs: u64,
    /// The calls that moved data across PCIe, between the GPU and the host.
    pub pcie_copies: u64,
}

impl Profile {
    fn read(path: &Path) -> io::Result<Self> {
        let chrome_trace = trace::mend_thread_names(&String::from_utf8_lossy(&fs::read(path)?));
        Ok(Self { ops: trace::summarise(&chrome_trace)?, chrome_trace: Ok(chrome_trace) })
    }

    /// Why the recording was lost, if it was, as when the temporary folder is full. The profile then
    /// has no ops, and prints as this error.
    pub fn error(&self) -> Option<&Error> {
        self.chrome_trace.as_ref().err().map(Arc::as_ref)
    }

    /// The ops by falling GPU time, and then by falling CPU time.
    pub fn ops(&self) -> &[OpProfile] {
        &self.ops
    }

    /// The op with this [name](OpProfile::name), if it ran.
    pub fn op(&self, name: &str) -> Option<&OpProfile> {
        self.ops.iter().find(|op| op.name == name)
    }

    /// The GPU time of all ops. Work on two streams at once counts twice.
    pub fn gpu_time(&self) -> Duration {
        self.ops.iter().map(|op| op.gpu_time).sum()
    }

    /// The CPU time of all ops.
    pub fn cpu_time(&self) -> Duration {
        self.ops.iter().map(|op| op.cpu_time).sum()
    }

    /// Writes the timeline, with each call's shapes and strides, as a JSON file that Perfetto and
    /// `chrome://tracing` open.
    pub fn save_chrome_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let trace = self.chrome_trace.as_ref().map_err(|error| io::Error::other(error.clone()));
        trace
            .and_then(|trace| fs::write(path, trace))
            .map_err(|error| Error::io("Profile::save_chrome_trace", path, error))
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(error) = self.error() {
            return write!(f, "the recording was lost: {error}");
        }
        let (gpu, cpu) = (self.gpu_time(), self.cpu_time());
        let time = |part: Duration, whole: Duration| {
            let percent = 100.0 * part.div_duration_f64(whole.max(Duration::from_nanos(1)));
            format!("{:10.3} {percent:3.0}%", 1e3 * part.as_secs_f64())
        };
        let count = |calls: u64| if calls == 0 { "-".to_owned() } else { calls.to_string() };
        writeln!(f, "    GPU ms          CPU ms         calls  served  syncs   PCIe  op")?;
        for op in &self.ops {
            let (gpu, cpu) = (time(op.gpu_time, gpu), time(op.cpu_time, cpu));
            let [served, syncs, pcie] = [op.served, op.syncs, op.pcie_copies].map(count);
            writeln!(
                f,
                "{gpu} {cpu} {:8} {served:>7} {syncs:>6} {pcie:>6}  {}",
                op.calls, op.name
            )?;
        }
        write!(f, "{} {} {:30}  total", time(gpu, gpu), time(cpu, cpu), "")
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("ops", &self.ops)
            .field("error", &self.error())
            .finish_non_exhaustive()
    }
}
