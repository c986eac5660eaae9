//! `Pending` as a future, and what happens to work in flight when its owner goes away.

use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{mem, thread};

use futures_executor::block_on;

use crate::common::*;

on_each_device!(resolves_on_two_executors, comes_back_with_its_own_error);
on_gpu!(
    wakes_its_latest_task_when_stalled,
    is_not_delayed_by_a_stalled_stream,
    is_not_delayed_by_many_others_when_stalled,
    comes_back_from_a_refused_wait_when_stalled,
    frees_nothing_early_when_stalled,
    ends_in_an_error_after_a_fault_when_stalled,
    exits_cleanly_when_stalled,
);

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap()
}

#[test]
fn is_ready_at_once_on_the_cpu() {
    let mut t = on(CPU, &[1, 2]);
    let pending = tk::to_host(&t).unwrap();
    let _ = t.fill_(0);
    assert!(pending.is_ready());
    assert_eq!(values::<i32>(&pending.wait().unwrap()), [1, 2]);
}

fn resolves_on_two_executors(device: Device) {
    let download = |value| {
        let _stall = device.is_cuda().then(Stall::start);
        tk::to_host(&Tensor::full([], value, (Kind::Int, device))).unwrap()
    };
    assert_eq!(block_on(download(1)).unwrap().int64_value(&[]), 1);
    let runtime = tokio();
    let task = runtime.spawn(download(2));
    assert_eq!(runtime.block_on(task).unwrap().unwrap().int64_value(&[]), 2);
    assert_eventually("the watcher ends once nothing is pending", || watcher_threads() == 0);
}

fn wakes_its_latest_task_when_stalled() {
    let t = on(GPU, &[4]);
    let pending = assert_does_not_wait(|| {
        let mut pending = tk::to_host(&t).unwrap();
        let _ = pin!(&mut pending).poll(&mut Context::from_waker(Waker::noop()));
        pending
    });
    assert_eq!(thread::spawn(|| values::<i32>(&block_on(pending).unwrap())).join().unwrap(), [4]);
}

fn is_not_delayed_by_a_stalled_stream() {
    let t = Tensor::ones([1 << 24], (Kind::Float, GPU));
    let warm_up = [tk::to_host(&t).unwrap(), tk::to_host(&t.get(0)).unwrap()];
    drop(warm_up.map(|pending| pending.wait()));
    let (stall, mut slow) =
        Stream::new(GPU).unwrap().scope(|| (Stall::start(), tk::to_host(&t.get(0)).unwrap()));
    assert!(pin!(&mut slow).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    let _ = block_on(Stream::new(GPU).unwrap().scope(|| tk::to_host(&t)).unwrap()).unwrap();
    assert!(stall.is_running() && !slow.is_ready());
    assert_eq!(block_on(slow).unwrap().double_value(&[]), 1.0);
}

fn is_not_delayed_by_many_others_when_stalled() {
    let (t, side) = (Tensor::ones([1 << 20], (Kind::Float, GPU)), Stream::new(GPU).unwrap());
    let fetch = || drop(block_on(tk::to_host(&t).unwrap()).unwrap());
    fetch();
    let (stall, end) = side.scope(|| (Stall::times(5), side.record().unwrap()));
    let mut others: Vec<_> = (0..50_000).map(|_| (&end).into_future()).collect();
    for other in &mut others {
        assert!(pin!(other).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    }
    (0..100).for_each(|_| fetch());
    assert!(stall.is_running());
    others.into_iter().for_each(|other| block_on(other).unwrap());
}

fn comes_back_with_its_own_error(device: Device) {
    let mut pending = tk::nonzero_padded(&on(device, &[1, 1]), 1).unwrap().to_host().unwrap();
    for _ in 0..2 {
        let error;
        (error, pending) = pending.wait_or_return().unwrap_err().into_parts();
        assert!(matches!(error, Error::Overflow { count: 2, capacity: 1 }), "{error:?}");
    }
}

fn comes_back_from_a_refused_wait_when_stalled() {
    let (current, mut base) = (on(GPU, &[0, 5]), on(GPU, &[0, 0]));
    let pending = assert_does_not_wait(|| tk::changes(&current, &mut base.zero_(), 2).unwrap());
    tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
    let (error, pending) = pending.wait_or_return().unwrap_err().into_parts();
    assert!(matches!(error, Error::WouldWait { .. }), "{error:?}");
    tk::set_sync_debug_mode(tk::SyncDebugMode::Off);

    let (_, refused) = Graph::capture(GPU, || Ok(pending.wait_or_return().unwrap_err())).unwrap();
    assert!(matches!(refused.error(), Error::NotCapturable { .. }), "{refused:?}");
    assert_eq!(values::<i32>(&refused.into_inner().wait_or_return().unwrap().values), [5]);
}

fn frees_nothing_early_when_stalled() {
    let (ones, sevens) =
        (Tensor::ones([2048], (Kind::Int, GPU)), Tensor::full([2048], 7, (Kind::Int, GPU)));
    let (runtime, side) = (tokio(), Stream::new(GPU).unwrap());
    let cancel = |pending| {
        let timed = async { tokio::time::timeout(Duration::from_millis(1), pending).await };
        assert!(runtime.block_on(timed).is_err());
    };
    let drop_elsewhere = |pending| thread::spawn(move || drop(pending)).join().unwrap();
    let ways: [&dyn Fn(tk::Pending<Tensor>); 4] = [&drop, &mem::forget, &cancel, &drop_elsewhere];
    for abandon in ways {
        drop([(); 2].map(|()| tk::to_host(&ones).unwrap().wait()));
        let stall = Stall::start();
        abandon(tk::to_host(&ones).unwrap());
        let next = side.scope(|| tk::to_host(&sevens)).unwrap().wait().unwrap();
        assert!(stall.is_running());
        synchronize();
        assert_eq!(values::<i32>(&next), [7; 2048]);
    }
}

fn ends_in_an_error_after_a_fault_when_stalled() {
    let child = || {
        let (t, index, bad_index) = (on(GPU, &[1, 2]), on(GPU, &[0_i64]), on(GPU, &[9_i64]));
        let _ = tk::to_host(&t.index_select(0, &index)).unwrap().wait().unwrap();
        let _ = tk::nonzero(&t).unwrap();
        let mut pinned = tk::pinned_zeros([2], Kind::Int).unwrap();
        tk::copy_rows_(&mut pinned, &[1], &t, 0..1).unwrap();
        let _stall = Stall::start();
        let faulted = t.index_select(0, &bad_index);
        let (awaited, waited) = (tk::to_host(&faulted).unwrap(), tk::to_host(&t).unwrap());
        let counter = thread::spawn(move || tk::nonzero(&t).is_err());
        assert!(matches!(block_on(awaited), Err(Error::Torch { .. })));
        assert!(tk::copy_rows_(&mut pinned, &[1], &faulted, ..).is_err());
        assert!(waited.is_ready() && waited.wait().is_err() && counter.join().unwrap());
    };
    // libtorch's cudaMallocAsync backend aborts when any tensor is freed after a fault.
    let allocator = [("PYTORCH_CUDA_ALLOC_CONF", "backend:native")];
    in_new_process_with(&allocator, child, assert_success);
}

fn exits_cleanly_when_stalled() {
    let child = || {
        let t = on(GPU, &[1, 2]);
        let mut host = HostTensor::new(on(CPU, &[0, 0])).unwrap();
        let (mut graph, _) = Graph::capture(GPU, || tk::fill_(&mut t.shallow_clone(), 3)).unwrap();
        let _unread = assert_does_not_wait(|| {
            host.write_rows(.., &t, ..).unwrap();
            graph.replay().unwrap();
            tk::to_host(&t).unwrap()
        });
        let awaited = tk::to_host(&t).unwrap();
        thread::spawn(|| block_on(awaited));
        drop((host, graph));
        std::process::exit(0);
    };
    in_new_process(child, assert_clean_exit);
}
