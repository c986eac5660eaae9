//! A report on the build and the machine.

use std::fmt;

use crate::bridge::ffi::{self, CudaFacts, GpuFacts};
use crate::error::InOp;
use crate::fuse::{kernels, nvrtc};

/// The versions, the GPUs and the compiled architectures, and why CUDA is off if it is. Print it,
/// or ask it.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    libtorch: String,
    cuda: CudaFacts,
    gpus: Vec<Gpu>,
    nvrtc: Result<(i32, i32), String>,
    compile_failure: Option<String>,
}

/// A GPU in a [`Diagnosis`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Gpu {
    /// The product's name.
    pub name: String,
    /// `(9, 0)` for `sm_90`.
    pub compute_capability: (i32, i32),
    /// All of its memory.
    pub memory_bytes: u64,
    /// Whether this build has code for it. If not, its ops go to aten.
    pub runs_kernels: bool,
}

const ARCHITECTURES: Option<&str> = option_env!("TCH_KERNELS_ARCHITECTURES");
const WHY_NO_CUDA: Option<&str> = option_env!("TCH_KERNELS_WHY_NO_CUDA");

/// Looks at the build and the machine. It takes no GPU memory: it makes no CUDA context.
///
/// ```
/// println!("{}", tch_kernels::diagnose());
/// ```
pub fn diagnose() -> Diagnosis {
    let cuda = ffi::cuda_facts()
        .in_op("diagnose")
        .unwrap_or_else(|error| CudaFacts { failure: error.to_string(), ..CudaFacts::default() });
    let describe = |&GpuFacts { ref name, major, minor, bytes, refuses_kernels }: &GpuFacts| Gpu {
        name: name.clone(),
        compute_capability: (major, minor),
        memory_bytes: bytes,
        runs_kernels: !refuses_kernels
            && ARCHITECTURES.is_some_and(|built| has_code_for(built, (major, minor))),
    };
    let gpus = cuda.gpus.iter().map(describe).collect();
    let (nvrtc, compile_failure) =
        (nvrtc::nvrtc().map(nvrtc::Nvrtc::version), kernels::first_failure());
    Diagnosis { libtorch: ffi::libtorch_version(), cuda, gpus, nvrtc, compile_failure }
}

impl Diagnosis {
    /// The libtorch that this was built against, such as `2.11.0`.
    pub fn libtorch_version(&self) -> &str {
        &self.libtorch
    }

    /// The CUDA runtime's major and minor version, in a build with CUDA.
    pub fn cuda_runtime_version(&self) -> Option<(i32, i32)> {
        major_and_minor(self.cuda.runtime_version)
    }

    /// The newest CUDA that the driver supports, if there is a driver.
    pub fn cuda_driver_version(&self) -> Option<(i32, i32)> {
        major_and_minor(self.cuda.driver_version)
    }

    /// What the kernels were compiled for, such as `sm_80` and `sm_90+PTX`.
    pub fn architectures(&self) -> impl Iterator<Item = &str> {
        ARCHITECTURES.unwrap_or_default().split_whitespace()
    }

    /// The GPUs, in the order of their numbers in `Device::Cuda`.
    pub fn gpus(&self) -> &[Gpu] {
        &self.gpus
    }

    /// Why there is no GPU to use, if there is none.
    pub fn why_cuda_is_off(&self) -> Option<String> {
        match WHY_NO_CUDA {
            Some(reason) => Some(format!("{reason}, so no kernels were built")),
            None => self.gpus.is_empty().then(|| self.why_no_gpu()),
        }
    }

    /// Why [`fuse`](crate::fuse()) cannot compile its kernels, or why one has failed to compile.
    pub fn why_ops_are_unfused(&self) -> Option<String> {
        self.nvrtc.clone().err().or_else(|| self.compile_failure.clone())
    }

    fn why_no_gpu(&self) -> String {
        let CudaFacts { runtime_version, driver_version, failure, .. } = &self.cuda;
        if *driver_version == 0 {
            return "no NVIDIA driver was found".to_owned();
        }
        if driver_version / 1000 < runtime_version / 1000 {
            return "the driver is older than libtorch's CUDA runtime; update it".to_owned();
        }
        match std::env::var("CUDA_VISIBLE_DEVICES") {
            Ok(visible) => format!("{failure} (CUDA_VISIBLE_DEVICES is \"{visible}\")"),
            Err(_) => failure.clone(),
        }
    }
}

fn major_and_minor(version: i32) -> Option<(i32, i32)> {
    (version != 0).then_some((version / 1000, version % 1000 / 10))
}

/// Whether code built for a list such as `sm_80 sm_90+PTX` runs on a GPU of this version.
fn has_code_for(architectures: &str, gpu: (i32, i32)) -> bool {
    architectures.split(' ').any(|entry| {
        let code = entry.trim_start_matches("sm_").trim_end_matches("+PTX");
        let Ok(number) = code.trim_end_matches(['a', 'f']).parse::<i32>() else { return false };
        let built = (number / 10, number % 10);
        match code.chars().last() {
            Some('a') => gpu == built,
            Some('0'..='9') if entry.ends_with("+PTX") => gpu >= built,
            _ => gpu >= built && gpu.0 == built.0,
        }
    })
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tch-kernels {}, libtorch {}", env!("CARGO_PKG_VERSION"), self.libtorch)?;
        if let Some(architectures) = ARCHITECTURES {
            let nvcc = option_env!("TCH_KERNELS_NVCC").unwrap_or_default();
            let [runtime, driver] = [self.cuda_runtime_version(), self.cuda_driver_version()]
                .map(|version| version.map_or("none".to_owned(), |(a, b)| format!("{a}.{b}")));
            write!(f, "\nkernels: {architectures}, built by nvcc {nvcc}")?;
            write!(f, "\nCUDA runtime {runtime}, driver {driver}")?;
            if let Ok((major, minor)) = self.nvrtc {
                write!(f, ", NVRTC {major}.{minor}")?;
            }
            if let Some(reason) = self.why_ops_are_unfused() {
                write!(f, "\nops run unfused: {reason}")?;
            }
        }
        if let Some(reason) = self.why_cuda_is_off() {
            write!(f, "\nCUDA is off: {reason}")?;
        }
        for (index, gpu) in self.gpus.iter().enumerate() {
            let (major, minor) = gpu.compute_capability;
            write!(
                f,
                "\nGPU {index}: {}, sm_{major}{minor}, {} GiB",
                gpu.name,
                gpu.memory_bytes >> 30
            )?;
            if !gpu.runs_kernels {
                write!(
                    f,
                    "; ops fall back to aten: rebuild with {major}.{minor} in TORCH_CUDA_ARCH_LIST"
                )?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::has_code_for;

    #[test]
    fn knows_which_gpus_an_architecture_runs_on() {
        let gpus = [(7, 5), (8, 0), (8, 9), (9, 0), (10, 0), (10, 3), (12, 0)];
        let runs_on = |list| gpus.map(|gpu| u8::from(has_code_for(list, gpu)));
        assert_eq!(runs_on("sm_80 sm_90+PTX"), [0, 1, 1, 1, 1, 1, 1]);
        assert_eq!(runs_on("sm_86"), [0, 0, 1, 0, 0, 0, 0]);
        assert_eq!(runs_on("sm_100a+PTX"), [0, 0, 0, 0, 1, 0, 0]);
        assert_eq!(runs_on("sm_100f+PTX"), [0, 0, 0, 0, 1, 1, 0]);
    }
}
