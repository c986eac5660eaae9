//! Verify mode. The op table's tests show that it finds no fault in sound kernels.

use std::ffi::{c_int, c_void};

use tk::InstallOptions;

use crate::common::*;
use crate::programs;

on_each_device!(leaves_a_program_unchanged);
on_gpu!(
    catches_a_wrong_element,
    catches_a_write_beside_the_target,
    is_switched_on_by_the_environment,
    takes_operands_that_share_memory,
    skips_calls_that_must_not_wait,
);

/// A fill with this byte misses its last one.
const STOPS_SHORT: i64 = 0x5a;
/// A fill with this byte writes one too many.
const OVERRUNS: i64 = 0x5b;

/// Plants those two faults, by standing in for CUDA's function in this test program. Our `fill_` of
/// contiguous bytes is a memset, and aten's is a kernel.
#[unsafe(no_mangle)]
extern "C" fn cudaMemsetAsync(
    target: *mut c_void,
    byte: c_int,
    count: usize,
    stream: *mut c_void,
) -> c_int {
    type Memset = extern "C" fn(*mut c_void, c_int, usize, *mut c_void) -> c_int;
    // SAFETY: CUDA's function has this signature, and has been found.
    let memset = unsafe {
        let found = libc::dlsym(libc::RTLD_NEXT, c"cudaMemsetAsync".as_ptr());
        assert!(!found.is_null());
        std::mem::transmute::<*mut c_void, Memset>(found)
    };
    let count = match i64::from(byte) {
        STOPS_SHORT => count - 1,
        OVERRUNS => count + 1,
        _ => count,
    };
    memset(target, byte, count, stream)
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

fn leaves_a_program_unchanged(device: Device) {
    let programs = [
        programs::attention(2, 96, (Kind::BFloat16, device)),
        programs::beam_search_step(64, 1000, device),
    ];
    for program in programs {
        tk::uninstall();
        let (aten, before) = (program(), calls_and_verified());
        install_verified();
        let (ours, after) = (program(), calls_and_verified());
        let [calls, verified] = [0, 1].map(|at| after[at] - before[at]);
        assert_eq!((verified, calls > 0), (calls, device.is_cuda()));
        ours.iter().zip(&aten).for_each(|(ours, aten)| assert_same(ours, aten, "an output"));
    }
}

fn takes_operands_that_share_memory() {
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
