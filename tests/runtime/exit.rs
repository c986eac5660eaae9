//! A program may end at any moment, with anything of ours alive or just dropped.

use std::cell::RefCell;
use std::pin::pin;
use std::task::{Context, Waker};
use std::time::Duration;
use std::{process, thread};

use crate::common::*;

on_each_device!(
    right_after_dropping_a_host_tensor,
    right_after_dropping_a_pinned_tensor,
    with_our_types_in_a_thread_local
);
on_gpu!(
    while_another_thread_drops,
    with_graphed_calls_in_flight_when_stalled,
    right_after_dropping_work_in_flight_when_stalled
);

/// A race with the exit need not show every time, so each program runs several times.
fn assert_exits_cleanly(program: impl Fn()) {
    for _ in 0..3 {
        let child = || {
            program();
            process::exit(0)
        };
        in_new_process(child, assert_clean_exit);
    }
}

fn right_after_dropping_a_host_tensor(device: Device) {
    assert_exits_cleanly(|| {
        let src = on(device, &[7, 8, 9]);
        let mut host = HostTensor::new(on(CPU, &[0, 0, 0])).unwrap();
        host.masked_copy_(&src.ne(8), &src).unwrap();
        assert_eq!(host.as_slice::<i32>().unwrap(), [7, 0, 9]);
    });
}

fn right_after_dropping_a_pinned_tensor(_: Device) {
    assert_exits_cleanly(|| {
        drop(HostTensor::new(tk::pinned_zeros([1 << 22], Kind::Int).unwrap()).unwrap());
        drop(tk::pinned_zeros([1 << 22], Kind::Int).unwrap());
    });
}

/// `exit` runs the calling thread's destructors.
fn with_our_types_in_a_thread_local(device: Device) {
    thread_local!(static KEPT: RefCell<Option<(HostTensor, tk::Pending<Tensor>)>> = None.into());
    assert_exits_cleanly(|| {
        let host = HostTensor::new(on(CPU, &[0])).unwrap();
        KEPT.set(Some((host, tk::to_host(&on(device, &[1])).unwrap())));
    });
}

fn while_another_thread_drops() {
    assert_exits_cleanly(|| {
        let (t, stream) = (on(GPU, &[1]), Stream::current(GPU).unwrap());
        let make = |_| {
            let graph = Graph::capture(GPU, || Ok(())).unwrap().0;
            let (download, pinned) = (tk::to_host(&t), tk::pinned_zeros([9], Kind::Int));
            (graph, stream.record().unwrap(), download.unwrap(), pinned.unwrap())
        };
        let doomed: Vec<_> = (0..200).map(make).collect();
        thread::spawn(|| {
            for values in doomed {
                drop(values);
                thread::sleep(Duration::from_micros(200));
            }
        });
        thread::sleep(Duration::from_millis(2));
    });
}

fn with_graphed_calls_in_flight_when_stalled() {
    thread_local!(static KEPT: RefCell<Option<Graphed<'static>>> = None.into());
    assert_exits_cleanly(|| {
        let t = on(GPU, &[1.0_f32]);
        let mut both = [(); 2].map(|()| {
            let weight = t.copy().set_requires_grad(true);
            Graphed::new(move |inputs| {
                (&inputs[0] * &weight).sin().cos().f_backward().map(|()| vec![])
            })
        });
        let mut call = || both.iter_mut().for_each(|graphed| drop(graphed.call(&[&t]).unwrap()));
        (0..8).for_each(|_| (call(), tk::wait_for_kernels()).0);
        assert_does_not_wait(call);
        let [kept, _dropped] = both;
        KEPT.set(Some(kept));
    });
}

fn right_after_dropping_work_in_flight_when_stalled() {
    assert_exits_cleanly(|| {
        let t = on(GPU, &[1, 2]);
        let (mut graph, _) = Graph::capture(GPU, || tk::fill_(&mut t.shallow_clone(), 3)).unwrap();
        let mut download = assert_does_not_wait(|| {
            graph.replay().unwrap();
            tk::to_host(&t).unwrap()
        });
        assert!(pin!(&mut download).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    });
}
