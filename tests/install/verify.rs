//! Verify mode. The op table's tests show that it finds no fault in sound kernels.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use tk::InstallOptions;

use crate::common::*;
use crate::programs;

on_gpu!(
    leaves_a_program_unchanged,
    catches_a_wrong_element,
    catches_a_write_beside_the_target,
    catches_an_illegal_memory_access,
    is_switched_on_by_the_environment,
    ignores_what_another_stream_writes_nearby,
    takes_any_non_zero_byte_as_true,
    takes_operands_that_overlap,
    skips_calls_that_must_not_wait,
);

/// A fill with this byte misses its last one.
const STOPS_SHORT: i64 = 0x5a;
/// A fill with this byte writes one too many.
const OVERRUNS: i64 = 0x5b;
/// A fill with this byte faults on the GPU.
const CRASHES: i64 = 0x5c;
/// A fill with this byte is sound, but meanwhile someone else writes the byte at `NEIGHBOUR`.
const HAS_NEIGHBOUR: i64 = 0x5d;
pub static MEMSET_FAILS: AtomicBool = AtomicBool::new(false);
static NEIGHBOUR: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

/// Plants those faults, by standing in for CUDA's function in this test program. Our `fill_` of
/// contiguous bytes is a memset, and aten's is a kernel.
#[unsafe(no_mangle)]
extern "C" fn cudaMemsetAsync(
    target: *mut c_void,
    byte: c_int,
    count: usize,
    stream: *mut c_void,
) -> c_int {
    type Memset = extern "C" fn(*mut c_void, c_int, usize, *mut c_void) -> c_int;
    // SAFETY: CUDA's function has this signature.
    let memset: Memset = unsafe { library_function(c"cudaMemsetAsync") };
    if MEMSET_FAILS.load(Ordering::Relaxed) {
        return 1; // cudaErrorInvalidValue
    }
    match i64::from(byte) {
        STOPS_SHORT => memset(target, byte, count - 1, stream),
        OVERRUNS => memset(target, byte, count + 1, stream),
        HAS_NEIGHBOUR => {
            memset(NEIGHBOUR.load(Ordering::Relaxed), 9, 1, stream)
                | memset(target, byte, count, stream)
        }
        CRASHES => {
            // SAFETY: only the GPU follows the wild stride, in a process that is there to fault.
            let mut wild =
                unsafe { Tensor::from_blob(target.cast(), &[2], &[1 << 45], Kind::Uint8, GPU) };
            let _ = wild.fill_(1);
            0
        }
        _ => memset(target, byte, count, stream),
    }
}

fn install_verified() {
    tk::install_with(InstallOptions::new().verify(true)).unwrap();
}

/// Fills the middle of a buffer, which must be left as it was, and returns the report.
fn report_on_fill(byte: i64) -> String {
    let buffer = on(GPU, &[1_u8; 20]);
    let mut t = buffer.as_strided([2, 3], [3, 1], 4);
    // With a tensor as the value, tch keeps all lines of the error.
    let report = t.f_fill_tensor_(&Tensor::from(byte)).unwrap_err().to_string();
    assert_eq!(values::<u8>(&buffer), [1; 20]);
    report
}

fn catches_a_wrong_element() {
    tk::install().unwrap();
    let faulty = on(GPU, &[1_u8; 3]).fill_(STOPS_SHORT);
    assert_eq!(values::<u8>(&faulty), [0x5a, 0x5a, 1], "the fault is not planted");

    install_verified();
    let report = report_on_fill(STOPS_SHORT);
    for part in [
        "differs from aten in fill_",
        "element 5 of the result's memory holds 0x01, but aten's holds 0x5a",
        "self: Byte on cuda:0, shape [2, 3], strides [3, 1], offset 4",
        "value: Long on cpu, shape []",
        "TCH_KERNELS_EXCEPT=fill_",
    ] {
        assert!(report.contains(part), "no {part:?} in: {report}");
    }

    tk::install_with(InstallOptions::new().verify(true).except(["fill_"])).unwrap();
    assert_eq!(values::<u8>(&on(GPU, &[1_u8; 3]).fill_(STOPS_SHORT)), [0x5a; 3]);
}

fn catches_a_write_beside_the_target() {
    install_verified();
    let report = report_on_fill(OVERRUNS);
    assert!(report.contains("element 6 of the result's memory holds 0x5b"), "{report}");
}

fn catches_an_illegal_memory_access() {
    let child = || {
        install_verified();
        println!("{}", on(GPU, &[1_u8; 3]).f_fill_tensor_(&Tensor::from(CRASHES)).unwrap_err());
    };
    // cudaMallocAsync would abort before the error arrives.
    in_new_process_with(&[("PYTORCH_CUDA_ALLOC_CONF", "backend:native")], child, |output| {
        for report in [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text)) {
            for part in ["in fill_: our kernel faults", "illegal memory access", "shape [3]"] {
                assert!(report.contains(part), "no {part:?} in: {report}");
            }
        }
    });
}

fn ignores_what_another_stream_writes_nearby() {
    let buffer = on(GPU, &[1_u8; 3]);
    NEIGHBOUR.store(buffer.get(2).data_ptr(), Ordering::Relaxed);
    install_verified();
    let _ = buffer.narrow(0, 0, 2).fill_(HAS_NEIGHBOUR);
    assert_eq!(values::<u8>(&buffer), [0x5d, 0x5d, 9]);
}

fn takes_any_non_zero_byte_as_true() {
    let (mut t, mask) =
        (on(GPU, &[7_u8, 0, 2]).view_dtype(Kind::Bool), on(GPU, &[false, true, false]));
    install_verified();
    for result in [t.where_self(&mask.logical_not(), &mask), t.masked_fill_(&mask, 1)] {
        assert_eq!(values::<bool>(&result.view_dtype(Kind::Uint8).ne(0)), [true; 3]);
    }
}

fn is_switched_on_by_the_environment() {
    let child = || {
        tk::install().unwrap();
        let _ = on(GPU, &[1_u8; 3]).fill_(STOPS_SHORT);
    };
    in_new_process_with(&[("TCH_KERNELS_VERIFY", "1")], child, |output| {
        let is_reported =
            String::from_utf8_lossy(&output.stderr).contains("differs from aten in fill_");
        assert!(!output.status.success() && is_reported, "{output:?}");
    });
}

/// The kernel calls of all ops, and how many of them were verified.
fn calls_and_verified() -> [u64; 2] {
    let add = |[all, verified]: [u64; 2], (_, op): (_, &tk::OpCalls)| {
        [all + op.kernel_calls, verified + op.verified]
    };
    tk::op_stats().iter().fold([0, 0], add)
}

fn leaves_a_program_unchanged() {
    let programs = [
        programs::attention(2, 96, (Kind::BFloat16, GPU)),
        programs::beam_search_step(64, 1000, GPU),
    ];
    for program in programs {
        tk::uninstall();
        let (aten, before) = (program(), calls_and_verified());
        install_verified();
        let (ours, after) = (program(), calls_and_verified());
        let [calls, verified] = [0, 1].map(|at| after[at] - before[at]);
        assert_eq!((verified, calls > 0), (calls, true));
        ours.iter().zip(&aten).for_each(|(ours, aten)| assert_same(ours, aten, "an output"));
    }
}

fn takes_operands_that_overlap() {
    let (flags, halves) =
        (on(GPU, &[true, false, true]), on(GPU, &[1, 2, 3, 4, 5, 6]).view([2, 3]));
    install_verified();
    let [_, before] = calls_and_verified();
    let _ = halves.get(0).masked_scatter_(&flags, &halves.get(1));
    let _ = halves.get(0).where_self_out(&halves.get(1), &flags, &halves.get(1));
    let _ = flags.shallow_clone().masked_fill_(&flags, 0);
    assert_eq!(calls_and_verified()[1], before + 3);
    assert_eq!(values::<i32>(&halves), [4, 2, 5, 4, 5, 5]);
    assert_eq!(values::<bool>(&flags), [false; 3]);
}

fn skips_calls_that_must_not_wait() {
    let mut t = on(GPU, &[1, 2]);
    install_verified();
    let [_, verified] = calls_and_verified();
    tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
    let _ = served(GPU, || Ok(t.fill_(3)));
    tk::set_sync_debug_mode(tk::SyncDebugMode::Off);
    assert_eq!(calls_and_verified()[1], verified);

    let captured = || {
        let [_, verified] = calls_and_verified();
        let _ = served(GPU, || Ok(t.get(1).fill_(4)));
        assert_eq!(calls_and_verified()[1], verified);
        Ok(())
    };
    Graph::capture(GPU, captured).unwrap().0.replay().unwrap();
    assert_eq!(values::<i32>(&t), [3, 4]);
}
