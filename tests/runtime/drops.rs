//! Dropping neither waits nor holds up other work, and still frees the memory.

use std::thread;
use std::time::Duration;

use crate::common::*;

on_gpu!(
    holds_up_no_other_work_when_stalled,
    holds_up_no_other_memory_when_stalled,
    #[cfg(not(oldest_paths))]
    frees_pinned_memory_once_the_gpu_rests_when_stalled,
    frees_pinned_memory_of_a_huge_size_before_pinning_more_when_stalled,
    is_not_held_up_by_emptying_the_cache_when_stalled,
    unpins_borrowed_memory_before_it_returns_when_stalled,
);

const PINNED_OWNERS: [fn() -> Box<dyn Send>; 2] = [
    || Box::new(HostTensor::new(on(CPU, &[0])).unwrap()),
    || Box::new(tk::pinned_zeros([1], Kind::Int).unwrap()),
];

/// Gives a background thread the time to get in the way.
fn let_the_background_run() {
    thread::sleep(Duration::from_millis(20));
}

fn holds_up_no_other_work_when_stalled() {
    let (t, side) = (on(GPU, &[1, 2]), Stream::new(GPU).unwrap());
    let capture = || Graph::capture(GPU, || tk::fill_(&mut t.shallow_clone(), 3)).unwrap().0;
    for pinned_owner in PINNED_OWNERS {
        let (owner, mut earlier) = (pinned_owner(), capture());
        earlier.replay().unwrap();
        assert_eq!(values::<i32>(&(&t + 1_i64)), [4, 4]);

        let stall = side.scope(Stall::start);
        drop(owner);
        assert!(stall.is_running(), "the drop waited");
        let_the_background_run();
        assert_eq!(values::<i32>(&(&t + 1_i64)), [4, 4]);
        assert!(stall.is_running(), "an op waited");
        let later = capture();
        assert!(stall.is_running(), "a capture waited");
        drop((earlier, later));
        assert!(stall.is_running(), "dropping a graph waited");
        assert_eventually("the watchers end", || watcher_threads() == 0);
    }
}

/// A download that is dropped early gives its block back once it has landed.
fn holds_up_no_other_memory_when_stalled() {
    let (t, side) = (Tensor::ones([1 << 24], (Kind::Int, GPU)), Stream::new(GPU).unwrap());
    tk::memory::empty_cache();
    let download = || tk::to_host(&t).unwrap();
    let block = download().wait().unwrap().data_ptr();
    let owner = PINNED_OWNERS[0]();

    let stall = side.scope(Stall::start);
    drop(owner);
    let_the_background_run();
    drop(download());
    let_the_background_run();
    assert_eq!(download().wait().unwrap().data_ptr(), block);
    assert!(stall.is_running());
}

fn frees_pinned_memory_once_the_gpu_rests_when_stalled() {
    const SIZE: i64 = 64 << 20;
    synchronize();
    let pinned = tk::pinned_zeros([SIZE], Kind::Uint8).unwrap();
    let stall = Stall::start();
    let before = resident_bytes();
    drop(pinned);
    assert!(stall.is_running(), "the drop waited");
    assert_eventually("the memory is freed", || resident_bytes() < before - SIZE / 2);
}

fn frees_pinned_memory_of_a_huge_size_before_pinning_more_when_stalled() {
    const SIZE: i64 = (1 << 30) + 1;
    synchronize();
    let before = resident_bytes();
    for free in [tk::memory::empty_cache, || drop(PINNED_OWNERS[1]())] {
        let pinned = tk::pinned_zeros([SIZE], Kind::Uint8).unwrap();
        let _stall = Stall::start();
        drop(pinned);
        let_the_background_run();
        assert!(resident_bytes() > before + SIZE / 2);
        free();
        assert!(resident_bytes() < before + SIZE / 2);
    }
}

fn is_not_held_up_by_emptying_the_cache_when_stalled() {
    let (graph, pinned) = (Graph::capture(GPU, || Ok(())).unwrap().0, PINNED_OWNERS[1]());
    drop(Tensor::zeros([1 << 24], (Kind::Int, GPU)));
    let stall = Stall::start();
    thread::scope(|scope| {
        scope.spawn(tk::memory::empty_cache);
        let_the_background_run();
        drop((graph, pinned));
        assert!(stall.is_running(), "a drop waited");
    });
}

/// The lender may free or reuse the memory at once, and CUDA must not then take it for pinned.
fn unpins_borrowed_memory_before_it_returns_when_stalled() {
    let src = Tensor::ones([4096], (Kind::Uint8, GPU));
    for mode in [tk::SyncDebugMode::Off, tk::SyncDebugMode::Error] {
        let mut lent = vec![0_u8; 4096];
        // SAFETY: the tensor is dropped before `lent` is read or freed.
        let borrowed =
            unsafe { Tensor::from_blob(lent.as_mut_ptr(), &[4096], &[1], Kind::Uint8, CPU) };
        let mut host = HostTensor::new(borrowed).unwrap();
        let _stall = Stall::start();
        tk::set_sync_debug_mode(mode);
        host.write_rows(.., &src, ..).unwrap();
        drop(host);
        assert_eq!(lent, [1; 4096]);
    }
}
