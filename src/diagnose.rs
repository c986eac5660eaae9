//! A report on the build and the machine.

use std::fmt;

use crate::bridge::ffi::{self, CudaFacts, GpuFacts};
use crate::error::InOp;

/// The versions, the GPUs and the compiled architectures, and why CUDA is off if it is. Print it.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    libtorch: String,
    cuda: CudaFacts,
}

/// Looks at the build and the machine. It takes no GPU memory: it makes no CUDA context.
///
/// ```
/// println!("{}", tch_kernels::diagnose());
/// ```
pub fn diagnose() -> Diagnosis {
    let cuda = ffi::cuda_facts()
        .in_op("diagnose")
        .unwrap_or_else(|error| CudaFacts { failure: error.to_string(), ..CudaFacts::default() });
    Diagnosis { libtorch: ffi::libtorch_version(), cuda }
}

impl Diagnosis {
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

fn cuda_version(number: i32) -> String {
    match number {
        0 => "none".to_owned(),
        _ => format!("{}.{}", number / 1000, number % 1000 / 10),
    }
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
        writeln!(f, "tch-kernels {}, libtorch {}", env!("CARGO_PKG_VERSION"), self.libtorch)?;
        if let Some(reason) = option_env!("TCH_KERNELS_WHY_NO_CUDA") {
            return write!(f, "CUDA is off: {reason}, so no kernels were built");
        }
        let architectures = option_env!("TCH_KERNELS_ARCHITECTURES").unwrap_or_default();
        let nvcc = option_env!("TCH_KERNELS_NVCC").unwrap_or_default();
        writeln!(f, "kernels: {architectures}, built by nvcc {nvcc}")?;
        let (runtime, driver) = (self.cuda.runtime_version, self.cuda.driver_version);
        write!(f, "CUDA runtime {}, driver {}", cuda_version(runtime), cuda_version(driver))?;
        if self.cuda.gpus.is_empty() {
            return write!(f, "\nCUDA is off: {}", self.why_no_gpu());
        }
        for (index, GpuFacts { name, major, minor, bytes, refuses_kernels }) in
            self.cuda.gpus.iter().enumerate()
        {
            write!(f, "\nGPU {index}: {name}, sm_{major}{minor}, {} GiB", bytes >> 30)?;
            if *refuses_kernels || !has_code_for(architectures, (*major, *minor)) {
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
