//! Checking kernels, doing without them, and showing them.

use std::process::{self, Output};
use std::thread;

use super::*;
use crate::ways::floats;

on_each_device!(
    drops_a_kernel_that_differs,
    checks_again_on_more_elements,
    checks_again_on_a_number_that_shows_more,
    checks_a_group_with_an_unread_operand_of_any_dtype,
    runs_unfused_what_does_not_compile,
    verifies_each_launch,
    can_be_switched_off,
    prints_its_plans,
    shares_kernels_among_threads,
);
on_gpu!(
    drops_a_kernel_that_differs_only_on_hard_values,
    drops_a_kernel_that_differs_only_at_the_ends_of_the_integers,
    names_its_groups_in_a_profile,
    asserts_on_an_unread_bad_index
);

pub fn plant(edit: tk::testing::Edit) {
    // SAFETY: the edits in this file change only the arithmetic.
    unsafe { tk::testing::set_edit(Some(edit)) };
}

fn stderr(output: &Output) -> String {
    assert_success(output);
    String::from_utf8_lossy(&output.stderr).into()
}

/// Asserts the bits of eager code in each call, and returns the last one's groups.
pub fn groups_once_warm(f: impl Fn() -> Tensor) -> Vec<String> {
    for call in 0..2 * WARM_UP_CALLS {
        assert_same_bits(&tk::fuse(&f).unwrap(), &f(), call);
        tk::wait_for_kernels();
    }
    groups_of(|| tk::fuse(&f).unwrap()).1
}

fn assert_drops(device: Device, fault: tk::testing::Edit) {
    let child = || {
        fuse_on(device);
        plant(fault);
        let x = floats(&[1000], device);
        // The plan's other group stays.
        let groups = groups_once_warm(|| (x.maximum(&-&x).cumsum(0, None) * 2.0).abs());
        assert_eq!(groups, ["mul abs"]);
        assert!(groups_once_warm(|| x.relu().maximum(&x)).is_empty());
        let stats = tk::fuse_stats();
        assert_eq!(stats.dropped_kernels.len(), 2);
        assert!(stats.to_string().contains("dropped  fused(neg, maximum): element"), "{stats}");
    };
    in_new_process(child, |output| {
        assert_eq!(
            stderr(output).matches("has dropped its kernel for fused(neg, maximum)").count(),
            1
        );
        assert_eq!(stderr(output).matches("has dropped").count(), 1);
    });
}

fn drops_a_kernel_that_differs(device: Device) {
    assert_drops(device, |source| {
        source.replace("fmaxf(self, other)", "fmaxf(self, other) * 1.0000001f")
    });
}

fn drops_a_kernel_that_differs_only_on_hard_values() {
    assert_drops(GPU, |source| {
        source.replace("self != self ? self : other != other ? other : ", "")
    });
}

fn drops_a_kernel_that_differs_only_at_the_ends_of_the_integers() {
    let child = || {
        fuse_on(GPU);
        plant(|source| {
            let least = "T::of(1ull << (8 * sizeof(T) - 1))";
            let source = source.replace("(-wrap", &format!("(self == {least} ? 0 : -wrap"));
            source.replace("(~wrap", &format!("(~self == {least} ? 0 : ~wrap"))
        });
        for kind in [Kind::Int8, Kind::Int16, Kind::Int, Kind::Int64] {
            let x = Tensor::ones([32], (kind, GPU));
            assert_eq!(groups_once_warm(|| copied(&x.neg())), [""; 0], "{kind:?}");
            assert_eq!(groups_once_warm(|| copied(&x.bitwise_not())), [""; 0], "{kind:?}");
        }
        assert_eq!(tk::fuse_stats().dropped_kernels.len(), 8);
    };
    in_new_process(child, assert_success);
}

fn checks_again_on_more_elements(device: Device) {
    let child = || {
        fuse_on(device);
        plant(|source| source.replace("fabsf(self)", "position > 5000 ? 0 : fabsf(self)"));
        let [small, large] = [100, 10_000].map(|length| floats(&[length], device));
        assert_eq!(groups_once_warm(|| small.neg().abs()), ["neg abs"]);
        assert!(groups_once_warm(|| large.neg().abs()).is_empty());
        assert!(groups_of(|| tk::fuse(|| small.neg().abs())).1.is_empty());
    };
    in_new_process(child, assert_success);
}

fn checks_again_on_a_number_that_shows_more(device: Device) {
    let child = || {
        fuse_on(device);
        plant(|source| source.replace("product(self, other)", "self * Bf16::of(other)"));
        let x = floats(&[100], device);
        assert_eq!(groups_once_warm(|| x.abs() * 0.5), ["abs mul"]);
        assert!(groups_once_warm(|| x.abs() * 0.3).is_empty());
    };
    in_new_process(child, assert_success);
}

fn checks_a_group_with_an_unread_operand_of_any_dtype(device: Device) {
    let (x, unread) = (floats(&[64], device), Tensor::zeros([3], (Kind::ComplexFloat, device)));
    assert_fused(device, &["new_ones mul"], || {
        vec![unread.new_ones([64], (Kind::Float, device)) * &x]
    });
}

fn runs_unfused_what_does_not_compile(device: Device) {
    let child = || {
        fuse_on(device);
        plant(|source| source.replace("fabsf", "no_such_function"));
        let x = floats(&[100], device);
        assert!(groups_once_warm(|| x.neg().abs()).is_empty());
        assert_eq!(tk::fuse_stats().failed_kernels, 1);
        let reason = tk::diagnose().why_ops_are_unfused().unwrap();
        assert!(
            reason.contains(if cfg!(with_kernels) { "no_such_function" } else { "no CUDA" }),
            "{reason}"
        );
    };
    in_new_process(child, assert_clean_exit);
}

fn verifies_each_launch(device: Device) {
    let child = || {
        fuse_on(device);
        // No check would think of this number.
        plant(|source| source.replace("fabsf(self)", "self == 1234.5f ? 0 : fabsf(self)"));
        tk::install_with(tk::InstallOptions::new().verify(true)).unwrap();
        let mut x = floats(&[100], device);
        let input = x.shallow_clone();
        let work = || input.neg().abs().cumsum(0, None).cumsum(0, None);
        assert_eq!(groups_once_warm(work), ["neg abs"]);
        let _ = x.fill_(-1234.5);
        let error = tk::fuse(work).unwrap_err().to_string();
        assert!(error.contains("differs from aten in fused(neg, abs): element 0"), "{error}");
    };
    in_new_process(child, assert_success);
}

fn can_be_switched_off(device: Device) {
    let child = || {
        fuse_on(device);
        let x = floats(&[100], device);
        assert!(groups_once_warm(|| x.neg().abs()).is_empty());
        assert_eq!(tk::fuse_stats().kernels, 0);
    };
    in_new_process_with(&[("TCH_KERNELS_EXCEPT", "Fusion")], child, |output| {
        assert_clean_exit(output);
        fuse_on(device);
        let x = floats(&[100], device);
        let work = || (x.neg().abs() * &x).relu().abs();
        assert_eq!(groups_once_warm(work), ["neg abs mul relu abs"]);
        tk::install_with(tk::InstallOptions::new().except(["mul"])).unwrap();
        assert_eq!(groups_once_warm(work), ["neg abs", "relu abs"]);
        tk::install_with(tk::InstallOptions::new().only(["map"])).unwrap();
        assert!(groups_once_warm(work).is_empty());
    });
}

fn prints_its_plans(device: Device) {
    let child = || {
        let x = floats(&[100], device);
        assert_fused(device, &["neg abs"], || vec![x.neg().abs().cumsum(0, None)]);
    };
    in_new_process_with(&[("TCH_KERNELS_PRINT_PLANS", "1")], child, |output| {
        for words in [
            "= aten::abs(%1",
            "ops {0, 1} are fused, and {1} stored",
            "tchk_fused_neg_abs",
            "op 2 runs",
        ] {
            assert_eq!(stderr(output).matches(words).count(), 1, "{words}: {}", stderr(output));
        }
    });
}

fn shares_kernels_among_threads(device: Device) {
    fuse_on(device);
    let before = tk::fuse_stats().kernels;
    let work = move || {
        let x = floats(&[4000], device);
        groups_once_warm(|| x.abs().floor().neg().ceil().abs())
    };
    for thread in [(); 4].map(|()| thread::spawn(work)) {
        assert!(!thread.join().unwrap().is_empty());
    }
    assert_eq!(tk::fuse_stats().kernels, before + 1);
}

fn names_its_groups_in_a_profile() {
    let x = floats(&[1000], GPU);
    let work = || vec![(&x * 2.0).sin()];
    assert_fused(GPU, &["mul sin"], work);
    let profile = tk::profile(|| tk::fuse(work)).unwrap().1;
    let group = profile.op("fused(mul, sin)").unwrap();
    assert!(group.calls == 1 && !group.gpu_time.is_zero(), "{profile}");
}

fn asserts_on_an_unread_bad_index() {
    let child = || {
        let (table, rows) = (floats(&[5, 8], GPU), on(GPU, &[0_i64, 1, 2, 3]));
        let work = || vec![table.index_select(0, &rows).get(0).neg()];
        assert_fused(GPU, &["index_select indices", "index_select neg"], work);
        let _ = rows.get(3).fill_(5);
        let read = tk::fuse(work).map(|results| results[0].f_double_value(&[0]));
        process::exit(if matches!(read, Ok(Ok(_))) { 0 } else { 3 });
    };
    in_new_process(child, |output| {
        let text = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && text.contains("index out of range"), "{output:?}");
    });
}

/// NVRTC needs no GPU, so here it compiles for the CPU's ops, and its code is dropped.
#[cfg(with_kernels)]
fn compile_with_nvrtc_on_cpu() {
    fuse_on(CPU);
    // SAFETY: it returns no kernel.
    unsafe {
        tk::testing::set_host_compiler(|source| {
            Err(format!("{:?}", tk::testing::compile_for_gpu(source, 90)))
        })
    };
}

#[test]
#[cfg(with_kernels)]
fn runs_unfused_if_nvrtc_does_not_load() {
    use std::collections::BTreeSet;
    use std::fs;
    use std::os::unix::fs::symlink;
    use std::path::Path;

    let _turn = take_turn();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let loaded = || maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let libtorch = loaded().find(|path| path.ends_with("libtorch_cpu.so")).unwrap();
    // NVRTC is first looked for beside libtorch, so the child loads libtorch from beside an empty one.
    let folder = tempfile::tempdir().unwrap();
    let link = folder.path().join("libtorch_cpu.so");
    symlink(libtorch, &link).unwrap();
    fs::write(folder.path().join("libnvrtc.so"), "").unwrap();
    // From there it would not find the libraries that it needs.
    let folders: BTreeSet<_> = loaded().filter_map(Path::parent).collect();
    let needed = std::env::join_paths(folders).unwrap();
    let variables =
        [("LD_PRELOAD", link.to_str().unwrap()), ("LD_LIBRARY_PATH", needed.to_str().unwrap())];

    let child = || {
        compile_with_nvrtc_on_cpu();
        let x = floats(&[100], CPU);
        assert!(groups_once_warm(|| x.neg().abs()).is_empty());
        assert_eq!(tk::fuse_stats().failed_kernels, 1);
        let report = tk::diagnose().to_string();
        assert!(
            report.contains("ops run unfused: libtorch's NVRTC could not be loaded"),
            "{report}"
        );
        assert!(report.contains("libnvrtc.so"), "{report}");
    };
    in_new_process_with(&variables, child, assert_clean_exit);
}

#[test]
#[cfg(with_kernels)]
fn exits_cleanly_during_a_compile() {
    let _turn = take_turn();
    let child = || {
        compile_with_nvrtc_on_cpu();
        let x = floats(&[100], CPU);
        for ops in 2..12 {
            (1..WARM_UP_CALLS)
                .for_each(|_| drop(tk::fuse(|| (0..ops).fold(x.sin(), |x, _| x.erf()))));
        }
        let milliseconds = std::env::var("MILLISECONDS").unwrap().parse().unwrap();
        thread::sleep(std::time::Duration::from_millis(milliseconds));
        // Otherwise the main thread exits, once this one has ended.
        if milliseconds % 2 == 0 {
            process::exit(0);
        }
    };
    for milliseconds in ["0", "1", "8", "40", "41", "60", "80", "120", "121", "200"] {
        in_new_process_with(&[("MILLISECONDS", milliseconds)], child, assert_clean_exit);
    }
}
