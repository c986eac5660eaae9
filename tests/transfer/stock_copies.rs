//! A `HostTensor` and tch's own non-blocking copies of its memory.

use futures_executor::block_on;

use crate::common::*;

on_gpu!(
    waits_for_a_stock_download_when_stalled,
    waits_for_a_stock_upload_when_stalled,
    queues_behind_a_stock_download_when_stalled,
    waits_for_no_other_work_when_stalled,
);

fn without_waiting(t: &Tensor, device: Device) -> Tensor {
    t.to_device_(device, t.kind(), true, false)
}

/// A download of `[value; 4]`, behind a stall on a stream of its own.
fn still_landing(value: i32) -> HostTensor {
    let t = on(GPU, &[value; 4]);
    // Pinning a new block could wait.
    drop(without_waiting(&t.zeros_like(), CPU));
    synchronize();
    Stream::new(GPU).unwrap().scope(|| {
        let stall = Stall::start();
        Stream::current(GPU).unwrap().keep_alive(&t).unwrap();
        let host = HostTensor::new(without_waiting(&t, CPU)).unwrap();
        assert!(stall.is_running(), "taking the tensor waited");
        host
    })
}

fn waits_for_a_stock_download_when_stalled() {
    assert_eq!(still_landing(1).as_slice::<i32>().unwrap(), [1; 4]);
    assert_eq!(values::<i32>(still_landing(2).tensor().unwrap()), [2; 4]);
    tk::install().unwrap();
    assert_eq!(values::<i32>(&still_landing(3).into_tensor().unwrap()), [3; 4]);

    let mut host = still_landing(4);
    assert!(!host.last_event().unwrap().is_done().unwrap());
    tk::set_sync_debug_mode(tk::SyncDebugMode::Error);
    block_on(host.ready()).unwrap();
    assert_eq!(host.as_slice::<i32>().unwrap(), [4; 4]);
}

fn waits_for_a_stock_upload_when_stalled() {
    let mut host = HostTensor::new(on(CPU, &[1, 2, 3, 4])).unwrap();
    let uploads = [2, 1].map(|stall| {
        Stream::new(GPU).unwrap().scope(|| {
            Stall::times(stall);
            let part = host.tensor().unwrap().narrow(0, stall, 2);
            tk::fuse(|| without_waiting(&part, GPU)).unwrap()
        })
    });
    host.as_mut_slice::<i32>().unwrap().fill(0);
    synchronize();
    assert_eq!(uploads.each_ref().map(values::<i32>), [[3, 4], [2, 3]]);
}

fn queues_behind_a_stock_download_when_stalled() {
    let (mask, src) = (on(GPU, &[true, false, false, true]), on(GPU, &[9; 4]));
    let mut host = still_landing(5);
    host.masked_copy_(&mask, &src).unwrap();
    synchronize();
    assert_eq!(host.as_slice::<i32>().unwrap(), [9, 5, 5, 9]);
    assert_eq!(values::<i32>(&still_landing(6).to_device(GPU).unwrap()), [6; 4]);
}

fn waits_for_no_other_work_when_stalled() {
    let mut host = HostTensor::new(on(CPU, &[1, 2])).unwrap();
    drop(without_waiting(host.tensor().unwrap(), GPU));
    let stall = Stall::start();
    host.as_mut_slice::<i32>().unwrap().fill(0);
    assert!(stall.is_running());
}
