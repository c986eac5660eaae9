//! What a libtorch lacks is declined or refused. Each test is built for the versions that it is
//! about, and `TCH_KERNELS_OLDEST_PATHS` builds them all on any.

use crate::common::*;

on_each_device!(
    #[cfg(not(libtorch_from = "2.6"))]
    knows_the_name_of_an_op_that_it_cannot_install,
);
on_gpu!(
    leaves_rare_dtypes_to_aten,
    divides_only_where_both_precisions_agree,
    #[cfg(not(libtorch_from = "2.8"))]
    leaves_narrow_gather_indices_to_aten,
    #[cfg(not(libtorch_from = "2.6"))]
    leaves_huge_tensors_to_aten,
    #[cfg(not(libtorch_from = "2.10"))]
    refuses_to_capture_a_fork,
    #[cfg(not(libtorch_from = "2.5"))]
    refuses_to_capture_under_cuda_malloc_async,
    #[cfg(oldest_paths)]
    frees_pinned_memory_when_the_cache_is_emptied,
);

#[track_caller]
fn assert_declined<R>(op: &str, reason: tk::DeclineReason, call: impl FnOnce() -> R) -> R {
    let declined = || tk::op_stats().get(op).declined.get(&reason).copied().unwrap_or_default();
    let before = declined();
    let result = call();
    assert_eq!(declined(), before + 1, "{op}");
    result
}

fn leaves_rare_dtypes_to_aten() {
    let mut t = random(&[300], Kind::ComplexHalf, GPU);
    assert_declined("zero_", tk::DeclineReason::Dtype, || tk::zero_(&mut t)).unwrap();
    assert_eq!(values::<i32>(&bits(&t)), [0; 300]);
}

fn knows_the_name_of_an_op_that_it_cannot_install(device: Device) {
    let flags = on(device, &[false, true]);
    let run = || flags.f_nonzero_static(1, -1).map(|rows| values::<i64>(&rows)).ok();
    let stock = run();
    tk::install_with(tk::InstallOptions::new().only(["nonzero_static"])).unwrap();
    assert_eq!(run(), stock);
    assert_eq!(tk::op_stats().get("nonzero_static"), &tk::OpCalls::default());
}

fn divides_only_where_both_precisions_agree() {
    let t = random(&[300], Kind::Float, GPU);
    let is_rounded_twice = |divisor: &f64| (1.0 / divisor) as f32 != 1.0 / *divisor as f32;
    let divisor = (2..).map(|n| f64::from(n).sqrt()).find(is_rounded_twice).unwrap();
    let stock = &t / divisor;
    tk::install().unwrap();
    let declined = assert_declined("div", tk::DeclineReason::Argument, || &t / divisor);
    assert_same_bits(&declined, &stock, divisor);
    assert_served(&["div"], &|| t.f_div_scalar(3.0), 3.0);
}

fn leaves_narrow_gather_indices_to_aten() {
    let (t, index) = (on(GPU, &[5, 6, 7]), on(GPU, &[2, 0]));
    let run = || t.f_gather(0, &index, false).map(|picks| values::<i32>(&picks)).ok();
    let stock = run();
    tk::install().unwrap();
    assert_eq!(assert_declined("gather", tk::DeclineReason::Dtype, run), stock);
}

fn leaves_huge_tensors_to_aten() {
    let mut t = Tensor::empty([i64::from(i32::MAX)], (Kind::Uint8, GPU));
    assert_declined("fill_", tk::DeclineReason::Shape, || tk::fill_(&mut t, 3)).unwrap();
    assert_eq!((t.min().int64_value(&[]), t.max().int64_value(&[])), (3, 3));
}

fn refuses_to_capture_a_fork() {
    let (t, side) = (on(GPU, &[1, 2]), Stream::new(GPU).unwrap());
    let forked = Graph::capture(GPU, || {
        let main = Stream::current(GPU)?;
        side.wait(&main.record()?)?;
        let doubled = side.scope(|| &t + &t);
        main.wait(&side.record()?)?;
        Ok(doubled)
    });
    assert_not_capturable(forked, &["aten::add", "second stream", "libtorch 2.10"]);

    let (mut graph, doubled) = Graph::capture(GPU, || Ok(&t + &t)).unwrap();
    graph.replay().unwrap();
    assert_eq!(values::<i32>(&doubled), [2, 4]);
}

fn refuses_to_capture_under_cuda_malloc_async() {
    let child = || {
        let t = on(GPU, &[1, 2]);
        for _ in 0..2 {
            assert_not_capturable(Graph::capture(GPU, || Ok(&t + &t)), &["libtorch 2.5"]);
        }
        assert_eq!(values::<i32>(&(&t + &t)), [2, 4]);
    };
    let setting = [("PYTORCH_CUDA_ALLOC_CONF", "backend:cudaMallocAsync")];
    in_new_process_with(&setting, child, assert_clean_exit);
}

/// As with a driver that cannot tell when a GPU is idle.
fn frees_pinned_memory_when_the_cache_is_emptied() {
    const SIZE: i64 = 64 << 20;
    tk::memory::empty_cache();
    let pinned = tk::pinned_zeros([SIZE], Kind::Uint8).unwrap();
    let before = resident_bytes();
    drop(pinned);
    assert!(resident_bytes() > before - SIZE / 2 && watcher_threads() == 0);
    tk::memory::empty_cache();
    assert!(resident_bytes() < before - SIZE / 2);
}
