//! `profile`.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use crate::common::*;

on_each_device!(
    names_ops_in_the_profiler,
    lists_ops_by_time,
    follows_a_backward_pass,
    is_taken_one_at_a_time,
    survives_a_panic,
    takes_any_name_of_a_thread,
    works_beside_a_busy_thread,
    keeps_the_result_if_the_trace_cannot_be_written,
    lets_the_process_exit,
);
on_gpu!(
    marks_served_calls_syncs_and_copies,
    sees_the_waits_of_one_thread_after_another,
    leaves_earlier_work_out_when_stalled,
    sees_its_last_copy_when_stalled,
    sees_a_replay,
    spares_a_capture_on_another_thread,
    starts_and_stops_while_other_threads_set_and_copy_memory,
);

/// The calls of an op, and how many were served, waited and crossed PCIe.
#[track_caller]
fn counts(profile: &tk::Profile, name: &str) -> [u64; 4] {
    let Some(op) = profile.op(name) else { panic!("no {name} in:\n{profile}") };
    [op.calls, op.served, op.syncs, op.pcie_copies]
}

fn names_ops_in_the_profiler(device: Device) {
    let (mut t, mask) = (on(device, &[1, 2]), on(device, &[true, false]));
    let ((), profile) = tk::profile(|| {
        let mut other = tk::zeros([2], (Kind::Int, device)).unwrap();
        tk::fill_(&mut t, 3).unwrap();
        tk::masked_copy_(&mut other, &mask, &t).unwrap();
        tk::copy_rows_(&mut other, .., &t, ..).unwrap();
        let _ = (tk::where_self(&t, &mask, &t), tk::nonzero(&t), tk::masked_select(&t, &mask));
        let _ = (tk::to_host(&t), tk::changes(&t, &mut other, 1));
    })
    .unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    profile.save_chrome_trace(&path).unwrap();
    let trace: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    for op in "zeros fill_ masked_copy_ copy_rows_ where_self nonzero masked_select to_host changes"
        .split(' ')
    {
        let name = format!("tch_kernels::{op}");
        assert!(events.iter().any(|event| event["name"] == name), "{op} is not in the trace");
        assert_eq!(counts(&profile, &name)[0], 1, "{op}");
    }

    let error = profile.save_chrome_trace(path.join("below a file")).unwrap_err();
    assert!(
        matches!(error, Error::Io { .. }) && error.to_string().contains("below a file"),
        "{error}"
    );
}

fn lists_ops_by_time(device: Device) {
    let t = Tensor::ones([64, 64], (Kind::Float, device));
    let (sum, profile) = tk::profile(|| t.mm(&t).mm(&t).sum(None)).unwrap();
    assert_eq!(sum.double_value(&[]), 64_f64.powi(4));
    assert_eq!(counts(&profile, "aten::mm")[..2], [2, 0]);
    let product = profile.op("aten::mm").unwrap();
    assert!(product.cpu_time > Duration::ZERO && product.cpu_time < profile.cpu_time());
    assert_eq!(product.gpu_time > Duration::ZERO, device.is_cuda(), "{profile}");
    assert!(profile.ops().iter().rev().is_sorted_by_key(|op| (op.gpu_time, op.cpu_time)));

    let table = profile.to_string();
    let names = table.lines().map(|line| line.rsplit("  ").next().unwrap());
    let ops = profile.ops().iter().map(|op| op.name.as_str());
    assert!(names.eq(["op"].into_iter().chain(ops).chain(["total"])), "{table}");
    let (_, one_overload_calls_another) = tk::profile(|| t.count_nonzero(None)).unwrap();
    assert_eq!(counts(&one_overload_calls_another, "aten::count_nonzero")[0], 1);
    assert_eq!(tk::profile(|| ()).unwrap().1.ops(), []);
}

fn follows_a_backward_pass(device: Device) {
    let (leaf, mask) =
        (on(device, &[1.0, 2.0]).set_requires_grad(true), on(device, &[true, false]));
    tk::install().unwrap();
    let ((), profile) = tk::profile(|| leaf.masked_fill(&mask, 0).sum(None).backward()).unwrap();
    assert_eq!(
        counts(&profile, "aten::masked_fill")[..2],
        [2, if device.is_cuda() { 2 } else { 0 }]
    );
}

fn marks_served_calls_syncs_and_copies() {
    let (t, mask) = (random(&[1 << 16], Kind::Int, GPU), random_mask(&[1 << 16], 0.5, GPU));
    let mut host = tk::pinned_zeros([1 << 16], Kind::Int).unwrap();
    tk::install().unwrap();
    let (_, profile) = tk::profile(|| {
        let _ = (t.masked_fill(&mask, 0), t.nonzero(), t.to(CPU), t.neg());
        let _ = (t.count_nonzero(None), t.view([2, -1]).count_nonzero(0));
        tk::masked_copy_(&mut host, &mask, &t).unwrap();
        synchronize();
        // Not a wait of this program's.
        thread::spawn(synchronize).join().unwrap();
        tk::to_host(&t).unwrap()
    })
    .unwrap();
    let expected = [
        ("aten::masked_fill", [1, 1, 0, 0]),
        // Its count crosses PCIe.
        ("aten::nonzero", [1, 1, 1, 1]),
        ("aten::count_nonzero", [2, 1, 0, 0]),
        ("tch_kernels::to_host", [1, 1, 0, 1]),
        ("aten::neg", [1, 0, 0, 0]),
        ("tch_kernels::masked_copy_", [1, 1, 1, 1]),
        ("cudaDeviceSynchronize", [1, 0, 1, 0]),
    ];
    for (name, expected) in expected {
        assert_eq!(counts(&profile, name), expected, "{name} in:\n{profile}");
    }
    assert_eq!(counts(&profile, "aten::copy_")[2], 1, "{profile}");
    assert_eq!(profile.ops().iter().map(|op| op.pcie_copies).sum::<u64>(), 4, "{profile}");
    assert!(profile.op("aten::masked_fill").unwrap().gpu_time > Duration::ZERO, "{profile}");
}

/// Each thread takes the place of the one before it, whose number the profiler remembers.
fn sees_the_waits_of_one_thread_after_another() {
    let _starts_cuda = on(GPU, &[1]);
    for _ in 0..3 {
        let (_, profile) = thread::spawn(|| tk::profile(synchronize)).join().unwrap().unwrap();
        assert_eq!(counts(&profile, "cudaDeviceSynchronize"), [1, 0, 1, 0], "{profile}");
    }
}

fn leaves_earlier_work_out_when_stalled() {
    let t = on(GPU, &[1]);
    let _stall = Stall::start();
    let (_, profile) = tk::profile(|| t.neg()).unwrap();
    assert_eq!(profile.gpu_time(), profile.op("aten::neg").unwrap().gpu_time, "{profile}");
}

fn sees_its_last_copy_when_stalled() {
    let t = on(GPU, &[1]);
    let (_, profile) = tk::profile(|| (Stall::start(), tk::to_host(&t).unwrap())).unwrap();
    assert_eq!(counts(&profile, "tch_kernels::to_host")[3], 1, "{profile}");
    assert!(profile.op("tch_kernels::to_host").unwrap().gpu_time > Duration::ZERO, "{profile}");
}

fn sees_a_replay() {
    let t = on(GPU, &[1]);
    let capture = || {
        assert!(matches!(tk::profile(|| ()), Err(Error::NotCapturable { op: "profile", .. })));
        Ok(t.neg())
    };
    let (mut graph, negated) = Graph::capture(GPU, capture).unwrap();
    let (_, profile) = tk::profile(|| graph.replay().unwrap()).unwrap();
    assert!(profile.gpu_time() > Duration::ZERO, "{profile}");
    assert_eq!(values::<i32>(&negated), [-1]);
}

/// Its waits for the whole device would fail that capture.
fn spares_a_capture_on_another_thread() {
    let t = on(GPU, &[1]).neg();
    let (_, profile) = beside_a_capture(move || tk::profile(|| t.neg())).unwrap();
    assert_eq!(counts(&profile, "aten::neg")[0], 1);
}

fn is_taken_one_at_a_time(device: Device) {
    let second =
        || tk::profile(|| unreachable!("a refused profile runs nothing")).map(|((), _)| ());
    let (_, profile) = tk::profile(|| {
        assert_invalid(second(), &["profile", "one profile"]);
        assert_invalid(thread::spawn(second).join().unwrap(), &["one profile"]);
        on(device, &[1]).neg()
    })
    .unwrap();
    assert_eq!(counts(&profile, "aten::neg")[0], 1);
}

fn survives_a_panic(device: Device) {
    let negate = || on(device, &[1]).neg();
    assert!(catch_unwind(|| tk::profile(|| panic!("on purpose, after {}", negate()))).is_err());
    assert_eq!(counts(&tk::profile(negate).unwrap().1, "aten::neg")[0], 1);
}

fn takes_any_name_of_a_thread(device: Device) {
    // Linux cuts the last within a letter.
    for name in ["a \"quote\"", "back\\slash\\", "two\nlines", "ääääääääää"] {
        let work = move || tk::profile(|| on(device, &[1]).neg()).unwrap().1;
        let profile = thread::Builder::new().name(name.into()).spawn(work).unwrap().join().unwrap();
        assert_eq!(counts(&profile, "aten::neg")[0], 1, "{name}");
        let file = tempfile::NamedTempFile::new().unwrap();
        profile.save_chrome_trace(&file).unwrap();
        serde_json::from_reader::<_, serde_json::Value>(file).unwrap();
    }
}

fn works_beside_a_busy_thread(device: Device) {
    let (t, is_done) = (on(device, &[1.0_f32]), AtomicBool::new(false));
    let profiles = thread::scope(|scope| {
        scope.spawn(|| {
            let x = Tensor::ones([64, 64], (Kind::Float, device));
            while !is_done.load(Ordering::Relaxed) {
                x.mm(&x).relu().sum(None).double_value(&[]);
            }
        });
        let profiles = Vec::from_iter((0..200).map(|_| tk::profile(|| t.neg())));
        is_done.store(true, Ordering::Relaxed);
        profiles
    });
    // libtorch now and then loses the recording of a GPU that other threads use.
    for (result, profile) in profiles.into_iter().map(Result::unwrap) {
        assert_eq!(values::<f32>(&result), [-1.0]);
        assert_ne!(profile.op("aten::neg").is_some(), profile.error().is_some(), "{profile}");
    }
    assert_eq!(counts(&tk::profile(|| t.neg()).unwrap().1, "aten::neg")[0], 1);
}

/// CUDA runs some memsets and copies as kernels, and traces those in two steps.
fn starts_and_stops_while_other_threads_set_and_copy_memory() {
    let is_done = AtomicBool::new(false);
    let set_and_copy = |bytes: i64| {
        let [mut source, mut target] = [(); 2].map(|()| Tensor::ones([bytes], (Kind::Uint8, GPU)));
        while !is_done.load(Ordering::Relaxed) {
            for _ in 0..16 {
                tk::fill_(&mut source, 0).unwrap();
                target.copy_(&source);
            }
            assert_eq!(target.int64_value(&[-1]), 0);
        }
    };
    let child = || {
        thread::scope(|scope| {
            for bytes in [4, 1000, 100_001, 1 << 22] {
                scope.spawn(move || tk::Stream::new(GPU).unwrap().scope(|| set_and_copy(bytes)));
            }
            let profiles = Vec::from_iter((0..1000).map(|_| tk::profile(|| ()).map(drop)));
            is_done.store(true, Ordering::Relaxed);
            profiles.into_iter().for_each(Result::unwrap);
        });
    };
    in_new_process(child, assert_success);
}

fn keeps_the_result_if_the_trace_cannot_be_written(device: Device) {
    let child = || {
        let t = on(device, &[1]).neg();
        limit_files(100, libc::SIG_IGN);
        let (result, profile) = tk::profile(|| t.neg()).unwrap();
        assert_eq!(values::<i32>(&result), [1]);
        assert!(profile.to_string().contains("trace.json"), "{profile}");
        assert!(matches!(profile.save_chrome_trace("unwritten"), Err(Error::Io { .. })));
    };
    in_new_process(child, assert_success);
}

fn lets_the_process_exit(device: Device) {
    let child = || drop(tk::profile(|| on(device, &[1]).neg()).unwrap());
    in_new_process(child, assert_success);
}
