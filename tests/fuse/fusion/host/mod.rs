//! Compiles a fused kernel's own source for the CPU, so that its offsets, guards and stores are tested
//! with no GPU.

use std::fs;
use std::process::Command;

use libloading::Library;
use tch_kernels::testing::{self, HostKernel};

/// The CPU's ops round these otherwise than a GPU's, and a small check may not notice.
const INEXACT: &str = "sinf cosf tanh expf exponential erff logf powf sqrtf sigmoid gelu reciprocal addc lerp Sum, Columns<";

pub fn compile(source: &str) -> Result<HostKernel, String> {
    if let Some(word) = INEXACT.split(' ').find(|word| source.contains(word)) {
        return Err(format!("the CPU has other bits for {word}"));
    }
    compile_any(source)
}

/// For inputs on which the CPU's ops are exact.
pub fn compile_any(source: &str) -> Result<HostKernel, String> {
    let way = if source.contains("Index row") { "together" } else { "apart" };
    let (_, rest) = source.split_once(" tchk_fused_").ok_or("there is no kernel")?;
    let name = rest.split('(').next().unwrap();
    let source =
        source.replace("extern \"C\" ", "") + &format!("DEFINE_LAUNCH({way}, tchk_fused_{name})");

    let folder = tempfile::tempdir().unwrap();
    let ours = [
        ("cuda.h", include_str!("cuda.h")),
        ("cuda/device/convert.cuh", include_str!("convert.h")),
        ("kernel.cpp", &source),
    ];
    for (path, text) in testing::headers().map(|(path, text)| (path, text as &str)).chain(ours) {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    let flags = "-std=c++17 -w -shared -fPIC -ffp-contract=off -fno-strict-aliasing -I. -include cuda.h \
                 -fsanitize=alignment -fsanitize-undefined-trap-on-error kernel.cpp -o kernel.so";
    let output =
        Command::new("c++").args(flags.split_whitespace()).current_dir(&folder).output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    // SAFETY: the library has no initialisers and is never unloaded, and `DEFINE_LAUNCH` gives the type.
    unsafe {
        let library = Box::leak(Box::new(Library::new(folder.path().join("kernel.so")).unwrap()));
        Ok(*library.get(b"launch").unwrap())
    }
}
