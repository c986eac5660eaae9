//! `Stream`, `Event` and the sync debug mode.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use tk::SyncDebugMode;

use crate::common::*;

on_gpu!(
    scopes_nest_and_survive_a_panic,
    is_not_handed_out_while_it_lives,
    has_a_null_handle_by_default,
    has_a_handle_that_cuda_takes,
    stock_ops_follow_the_scope_when_stalled,
    events_order_and_time_work_when_stalled,
    keeps_memory_alive_when_stalled,
    our_functions_keep_their_operands_alive_when_stalled,
    sync_debug_mode_finds_waits_when_stalled,
    sync_debug_mode_warns,
);

#[test]
fn needs_a_cuda_device_that_exists() {
    for device in [CPU, Device::Cuda(99)] {
        let errors = [
            Stream::new(device).unwrap_err(),
            Stream::with_priority(device, -1).unwrap_err(),
            Stream::current(device).unwrap_err(),
            Graph::capture(device, || Ok(())).unwrap_err(),
        ];
        for error in errors {
            assert!(matches!(error, Error::CudaUnavailable { .. }), "{error:?}");
        }
    }
}

fn scopes_nest_and_survive_a_panic() {
    let current = || Stream::current(GPU).unwrap();
    let (before, outer, inner) =
        (current(), Stream::new(GPU).unwrap(), Stream::with_priority(GPU, i32::MIN).unwrap());
    outer.scope(|| {
        assert!(
            catch_unwind(AssertUnwindSafe(|| inner.scope(|| assert_eq!(current(), outer))))
                .is_err()
        );
        assert_eq!(current(), outer);
        assert_eq!(std::thread::spawn(current).join().unwrap(), before);
    });
    assert_eq!(current(), before);
}

fn is_not_handed_out_while_it_lives() {
    let new = || Stream::new(GPU).unwrap();
    let kept = new().scope(|| Stream::current(GPU).unwrap());
    let others: Vec<_> = (0..100).map(|_| new()).collect();
    assert!(!others.contains(&kept));
    let handles: Vec<_> = others.into_iter().map(|stream| stream.as_raw()).collect();
    assert!(handles.contains(&new().as_raw()), "dropped streams are reused");
}

/// In a process of its own, because `fuse` then defers nothing on that stream.
fn has_a_null_handle_by_default() {
    let child = || assert!(Stream::current(GPU).unwrap().as_raw().is_null());
    in_new_process(child, assert_clean_exit);
}

fn has_a_handle_that_cuda_takes() {
    let (t, side) = (Tensor::zeros([4], (Kind::Uint8, GPU)), Stream::new(GPU).unwrap());
    let (mut graph, status) = Graph::capture(GPU, || {
        let main = Stream::current(GPU)?;
        side.wait(&main.record()?)?;
        // SAFETY: `t` has four bytes of GPU memory, and outlives the graph's replay.
        let status = unsafe { raw_memset(t.data_ptr(), 7, 4, side.as_raw()) };
        main.wait(&side.record()?).map(|()| status)
    })
    .unwrap();
    assert_eq!((status, values::<u8>(&t)), (0, vec![0; 4]));
    graph.replay().unwrap();
    assert_eq!(values::<u8>(&t), [7; 4]);
}

fn stock_ops_follow_the_scope_when_stalled() {
    let mut t = Tensor::zeros([4], (Kind::Int, GPU));
    assert_eq!(values::<i32>(&t), [0; 4]);
    let side = Stream::new(GPU).unwrap();
    let _ = side.scope(|| (Stall::start(), t.fill_(1)));
    assert_eq!(values::<i32>(&t), [0; 4]);
    assert!(!side.is_done().unwrap());
    side.synchronize().unwrap();
    assert!(side.is_done().unwrap());
    assert_eq!(values::<i32>(&t), [1; 4]);
}

fn events_order_and_time_work_when_stalled() {
    let (main, side) = (Stream::current(GPU).unwrap(), Stream::new(GPU).unwrap());
    let mut t = Tensor::zeros([4], (Kind::Int, GPU));
    let start = main.record().unwrap();
    let stall = Stall::start();
    let _ = t.fill_(1);
    let end = main.record().unwrap();
    side.wait(&end).unwrap();
    assert!(stall.is_running() && !end.is_done().unwrap());
    assert_eq!(side.scope(|| values::<i32>(&t)), [1; 4]);
    futures_executor::block_on(async { (&end).await }).unwrap();
    assert!(end.elapsed_since(&start).unwrap() > Duration::ZERO);
    assert_invalid(start.elapsed_since(&end), &["`start`", "first"]);
}

fn keeps_memory_alive_when_stalled() {
    let (t, side) = (Tensor::ones([1 << 16], (Kind::Int, GPU)), Stream::new(GPU).unwrap());
    synchronize();
    let (_stall, copy) = side.scope(|| (Stall::start(), t.copy()));
    side.keep_alive(&t).unwrap();
    drop(t);
    let _reuse = Tensor::full([1 << 16], 7, (Kind::Int, GPU));
    side.synchronize().unwrap();
    assert_eq!(values::<i32>(&copy), [1; 1 << 16]);
    assert_invalid(side.keep_alive(&on(CPU, &[1])), &["`t`", "CUDA"]);
}

fn our_functions_keep_their_operands_alive_when_stalled() {
    let (side, mask) = (Stream::new(GPU).unwrap(), on(GPU, &[false]));
    let mut host = HostTensor::new(Tensor::zeros([1 << 16], (Kind::Float, CPU))).unwrap();
    let mut through_host = |t: &Tensor| {
        let mut copy = t.empty_like();
        host.write_rows(.., t, ..).and(host.read_rows(.., &mut copy, ..)).map(|()| copy)
    };
    type Op<'a> = &'a mut dyn FnMut(&Tensor) -> tk::Result<Tensor>;
    let ops: [Op; 4] = [
        &mut |t| tk::masked_fill(t, &mask, 0),
        &mut |t| tk::where_self(t, &mask, t),
        // A lazy negation sends this to aten.
        &mut |t| Ok(-tk::masked_fill(&t.internal_neg_view(), &mask, 0)?),
        &mut through_host,
    ];
    for (number, op) in ops.into_iter().enumerate() {
        let t = Tensor::ones([1 << 16], (Kind::Float, GPU));
        let _warm_up = op(&t.copy()).unwrap();
        synchronize();
        let (_stall, copy) = side.scope(|| (Stall::start(), op(&t).unwrap()));
        drop(t);
        let _reuse = [(); 4].map(|()| Tensor::full([1 << 16], 7, (Kind::Float, GPU)));
        side.synchronize().unwrap();
        assert_eq!(copy.eq(1).all().int64_value(&[]), 1, "op {number}");
    }
}

fn sync_debug_mode_finds_waits_when_stalled() {
    let (mut t, mask) = (on(GPU, &[1, 2]), on(GPU, &[true, false]));
    let mut host = tk::pinned_zeros([2], Kind::Int).unwrap();
    let (short, stream) = (on(GPU, &[9]), Stream::current(GPU).unwrap());
    let (padded, pending) = assert_does_not_wait(|| {
        tk::set_sync_debug_mode(SyncDebugMode::Error);
        let queued = (tk::nonzero_padded(&t, 2).unwrap(), tk::to_host(&t).unwrap());
        tk::set_sync_debug_mode(SyncDebugMode::Off);
        queued
    });
    tk::set_sync_debug_mode(SyncDebugMode::Error);
    let errors = [
        pending.wait().unwrap_err(),
        padded.trim().unwrap_err(),
        tk::nonzero(&t).unwrap_err(),
        tk::masked_select(&t, &mask).unwrap_err(),
        tk::masked_scatter_(&mut t, &mask, &short).unwrap_err(),
        tk::masked_copy_(&mut host, &mask, &t).unwrap_err(),
        tk::copy_rows_(&mut host, .., &t, ..).unwrap_err(),
        stream.record().unwrap().synchronize().unwrap_err(),
        stream.synchronize().unwrap_err(),
    ];
    assert!(t.f_nonzero().is_err(), "stock ops obey the mode too");
    tk::set_sync_debug_mode(SyncDebugMode::Off);
    errors.iter().for_each(|error| assert!(matches!(error, Error::WouldWait { .. }), "{error:?}"));
    assert_eq!((values::<i32>(&t), values::<i32>(&host)), (vec![1, 2], vec![0, 0]));
}

fn sync_debug_mode_warns() {
    let child = || {
        let t = on(GPU, &[1]);
        tk::set_sync_debug_mode(SyncDebugMode::Warn);
        assert_eq!(tk::nonzero(&t).unwrap().size(), [1, 1]);
    };
    in_new_process(child, |output| {
        let warned =
            String::from_utf8_lossy(&output.stderr).contains("synchronizing CUDA operation");
        assert!(output.status.success() && warned, "{output:?}");
    });
}
