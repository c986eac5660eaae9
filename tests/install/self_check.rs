//! The check of each op on a GPU or libtorch that has not been tested.

use std::collections::BTreeSet;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use tk::{DeclineReason, InstallOptions};

use crate::common::*;

on_gpu!(
    compares_every_op_and_leaves_no_trace,
    leaves_out_an_op_that_differs,
    #[cfg(not(libtorch_from = "2.15"))]
    leaves_out_an_op_that_fails,
    tries_an_op_only_once_it_is_chosen,
    runs_at_the_first_op_of_many_threads,
    serves_nothing_until_it_may_wait,
    runs_again_after_deterministic_mode,
);

static NEG_FLUSHES_SUBNORMALS: AtomicBool = AtomicBool::new(false);

/// Takes the place of aten's kernel for `neg_`, to stand for a libtorch in which that has changed.
#[unsafe(export_name = "_ZN2at4cuda4neg_ERNS_6TensorE")]
extern "C" fn atens_neg_(t: *mut c_void) -> *mut c_void {
    type Kernel = extern "C" fn(*mut c_void) -> *mut c_void;
    // SAFETY: libtorch's function takes and returns an `at::Tensor&`. A tch tensor is a pointer to
    // one.
    let (kernel, mut target): (Kernel, _) = unsafe {
        (library_function(c"_ZN2at4cuda4neg_ERNS_6TensorE"), Tensor::clone_from_ptr(t.cast()))
    };
    if NEG_FLUSHES_SUBNORMALS.load(Ordering::Relaxed) {
        let is_normal = target.abs().lt(f64::from(f32::MIN_POSITIVE)).logical_not();
        target *= is_normal;
    }
    kernel(t)
}

/// The calls of `op` that were served, and those that were declined for the check.
fn calls(op: &str) -> (u64, u64) {
    let calls = tk::op_stats().get(op).clone();
    (calls.kernel_calls, calls.declined.get(&DeclineReason::SelfCheck).copied().unwrap_or(0))
}

fn compares_every_op_and_leaves_no_trace() {
    let child = || {
        tk::take_gpus_for_untested();
        let mut t = on(GPU, &[1.0_f32]);
        let (before, start) = (tk::memory::allocated(GPU).unwrap(), Instant::now());
        tk::install().unwrap();
        println!("the check took {:?}", start.elapsed());
        assert_eq!(tk::memory::allocated(GPU).unwrap(), before);
        assert_eq!(tk::op_stats(), Default::default());

        let ops = InstallOptions::ops().map(|(_, op)| op.to_owned());
        let ops = ops.filter(|op| cfg!(libtorch_from = "2.6") || op != "nonzero_static");
        assert_eq!(BTreeSet::from_iter(tk::self_checked_ops().unwrap()), ops.collect());
        drop(t.neg_());
        assert_eq!(calls("neg_"), (1, 0));
    };
    in_new_process(child, |output| {
        print!("{}", String::from_utf8_lossy(&output.stdout));
        assert_clean_exit(output);
    });
}

fn assert_warns_once_of_neg(output: &std::process::Output) {
    let text = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && text.lines().count() == 1, "{output:?}");
    assert!(text.contains("leaves these ops to aten") && text.contains(": neg_."), "{text}");
}

fn plant_a_fault() {
    tk::take_gpus_for_untested();
    NEG_FLUSHES_SUBNORMALS.store(true, Ordering::Relaxed);
}

fn leaves_out_an_op_that_differs() {
    let child = || {
        plant_a_fault();
        let mut t = on(GPU, &[1e-40_f32, 2.0]);
        (0..2).for_each(|_| tk::install().unwrap());
        assert_eq!(values::<f32>(&t.neg_().neg()), [0.0, 2.0]);
        assert_eq!([calls("neg_"), calls("neg")], [(0, 1), (1, 0)]);
        assert!(tk::op_stats().to_string().contains("self-check: 1"));
        tk::uninstall();
        tk::fill_(&mut t, 1).unwrap();
        assert_eq!(calls("fill_"), (0, 1), "a free function");
    };
    in_new_process(child, assert_warns_once_of_neg);
}

/// Our `zero_` is a memset, and a failed one stands for a launch that this GPU refuses. From 2.15
/// aten's is one too.
fn leaves_out_an_op_that_fails() {
    let child = || {
        tk::take_gpus_for_untested();
        let mut t = on(GPU, &[1.0_f32]);
        crate::verify::MEMSET_FAILS.store(true, Ordering::Relaxed);
        tk::install_with(InstallOptions::new().only(["zero_"])).unwrap();
        crate::verify::MEMSET_FAILS.store(false, Ordering::Relaxed);
        assert_eq!(values::<f32>(&t.zero_()), [0.0]);
        assert_eq!(calls("zero_"), (0, 1));
    };
    in_new_process(child, assert_success);
}

fn tries_an_op_only_once_it_is_chosen() {
    let child = || {
        plant_a_fault();
        let mut t = on(GPU, &[1.0_f32]);
        tk::install_with(InstallOptions::new().only(["flip"])).unwrap();
        assert_eq!(tk::self_checked_ops().unwrap(), ["flip"]);
        tk::install().unwrap();
        drop(t.neg_());
        assert_eq!(calls("neg_"), (0, 1));
    };
    in_new_process(child, assert_warns_once_of_neg);
}

/// Here that op is in `fuse`, and under autocast.
fn runs_at_the_first_op_of_many_threads() {
    let child = || {
        plant_a_fault();
        let negate = || {
            let mut t = on(GPU, &[1e-40_f32, 2.0]);
            let negated = tk::fuse(|| tk::autocast(Kind::Half, || t.neg_().neg()).unwrap());
            assert_eq!(values::<f32>(&negated.unwrap()), [0.0, 2.0]);
        };
        std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(negate))));
        assert_eq!([calls("neg_"), calls("neg")], [(0, 3), (3, 0)]);
    };
    in_new_process(child, assert_warns_once_of_neg);
}

fn serves_nothing_until_it_may_wait() {
    let child = || {
        tk::take_gpus_for_untested();
        tk::install().unwrap();
        let t = on(GPU, &[1.0_f32]);
        let (mut graph, negated) = Graph::capture(GPU, || Ok(t.neg())).unwrap();
        assert_eq!(calls("neg"), (0, 1));
        graph.replay().unwrap();
        assert!(negated.equal(&t.neg()));
        assert_eq!(calls("neg"), (1, 1));
    };
    in_new_process(child, assert_clean_exit);
}

fn runs_again_after_deterministic_mode() {
    let child = || {
        tk::take_gpus_for_untested();
        let t = on(GPU, &[1.0_f32]);
        let has_checked_writes = || {
            drop(t.neg());
            tk::self_checked_ops().unwrap().contains(&"index_copy_".to_owned())
        };
        set_deterministic(true);
        tk::install().unwrap();
        assert!(!has_checked_writes());
        set_deterministic(false);
        assert!(has_checked_writes());
        assert_eq!(calls("neg"), (2, 0));
    };
    in_new_process(child, assert_clean_exit);
}
