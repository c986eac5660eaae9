//! Other threads see what they would under eager code, and are not disturbed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Barrier, Mutex, mpsc};
use std::thread;

use tch::nn::{self, RNN};

use crate::common::*;
use crate::ways::*;

on_each_device!(
    sends_a_pending_tensor,
    lets_a_thread_read_what_it_writes,
    lets_a_thread_write_what_it_reads,
    is_not_flushed_by_a_reader_of_its_weights,
    passes_tensors_between_two_scopes,
    takes_a_lock_inside_and_outside,
    allows_install_on_another_thread,
    serves_from_many_threads,
    runs_while_its_thread_ends,
);
on_gpu!(
    captures_beside_waits_for_the_whole_device,
    replays_beside_profiles_on_many_threads,
    draws_beside_a_capture,
    is_flushed_by_a_thread_that_captures,
);

/// Runs `work` on a thread of its own, plainly or under `fuse`, and waits for it.
fn elsewhere<R: Send>(fuses: bool, t: &Tensor, work: impl FnOnce(Tensor) -> R + Send) -> R {
    let t = t.shallow_clone();
    let run = move || if fuses { tk::fuse(|| work(t)).unwrap() } else { work(t) };
    thread::scope(|scope| scope.spawn(run).join().unwrap())
}

#[track_caller]
fn check(device: Device, f: impl Fn(bool, &Tensor) -> Tensor) -> Vec<f32> {
    let with = |fuses| {
        let program = |way: Way| way.repeat(|call| range(2, device) + call, |x| vec![f(fuses, x)]);
        last(&assert_deferred_alike(device, program))
    };
    assert_eq!(with(false), with(true));
    with(false)
}

fn sends_a_pending_tensor(device: Device) {
    let uses: [fn(Tensor) -> Tensor; 4] = [
        |t| t * 2_i64,
        |t| Tensor::stack(&[&t, &t], 0).sum_dim_intlist(0, false, None),
        |t| tk::masked_fill(&t, &t.lt(0), 0).unwrap() * 2_i64,
        |t| (t.data_ptr(), t * 2_i64).1,
    ];
    for double in uses {
        let doubled = check(device, |fuses, x| elsewhere(fuses, &slow_copy(x), double) + 1_i64);
        assert_eq!(doubled, [19.0, 21.0]);
    }
}

fn lets_a_thread_read_what_it_writes(device: Device) {
    let read = check(device, |fuses, x| {
        let _ = x.shallow_clone().g_add_(&slow_copy(x));
        elsewhere(fuses, x, |x| x.copy())
    });
    assert_eq!(read, [18.0, 20.0]);
}

fn lets_a_thread_write_what_it_reads(device: Device) {
    let writes: [fn(Tensor); 3] = [
        |mut t| drop(t.zero_()),
        |t| drop(t.get(1).uniform_(0.0, 1.0)),
        |mut t| tk::fill_(&mut t, 3).unwrap(),
    ];
    for write in writes {
        let read = check(device, |fuses, x| (slow_copy(x), elsewhere(fuses, x, write)).0);
        assert_eq!(read, [9.0, 10.0]);
    }
}

fn is_not_flushed_by_a_reader_of_its_weights(device: Device) {
    defer_on(device);
    let weight = floats(&[4, 4], device);
    for fuses in [false, true] {
        let work = || {
            let copy = slow_copy(&weight);
            drop(elsewhere(fuses, &weight, |weight| weight.linear(&weight, None::<Tensor>)));
            (copy, tk::queued_ops().matches("aten::").count())
        };
        assert_eq!([(); 2].map(|()| tk::fuse(work).unwrap().1)[1], 4);
    }
}

/// Both have ops in their queues whenever the tensor changes hands.
fn passes_tensors_between_two_scopes(device: Device) {
    defer_on(device);
    const TURNS: i64 = 200;
    let ((to_first, firsts), (to_second, seconds)) = (mpsc::channel::<Tensor>(), mpsc::channel());
    let total = range(1, device);
    to_first.send(range(1, device)).unwrap();
    let ((), deferred, _) = counted(|| {
        thread::scope(|scope| {
            for (from, to) in [(firsts, to_second), (seconds, to_first)] {
                let mut total = total.shallow_clone();
                let mut turn = move || {
                    let next = slow_copy(&from.recv().unwrap()) + 1_i64;
                    let _ = total.g_add_(&next);
                    drop(to.send(next));
                };
                scope.spawn(move || {
                    tk::fuse(&mut turn).unwrap();
                    tk::fuse(|| (1..TURNS).for_each(|_| turn())).unwrap();
                });
            }
        })
    });
    assert!(deferred >= 10 * TURNS as u64);
    assert_eq!(total.int64_value(&[0]), TURNS * (2 * TURNS + 1));
}

fn takes_a_lock_inside_and_outside(device: Device) {
    defer_on(device);
    let lock = Mutex::new(());
    let serve = |locks_inside: bool| {
        let mut call = Way::Graphed.wrap(|x| {
            let _inside = locks_inside.then(|| lock.lock().unwrap());
            vec![slow_copy(&x[0])]
        });
        for x in (0..40 * CALLS).map(|number| range(1 + number / CALLS, device)) {
            let _outside = (!locks_inside).then(|| lock.lock().unwrap());
            assert!(call(&[&x])[0].equal(&x));
        }
    };
    thread::scope(|scope| drop([false, true].map(|inside| scope.spawn(move || serve(inside)))));
}

fn allows_install_on_another_thread(device: Device) {
    assert_alike(device, |way| {
        let mut installs = false;
        way.repeat(
            |_| floats(&[50], device),
            |x| {
                let copy = slow_copy(x);
                installs = !installs;
                let unfused = tk::InstallOptions::new().except(["fusion"]);
                let switch = move || {
                    if installs { tk::install_with(unfused).unwrap() } else { tk::uninstall() }
                };
                thread::spawn(switch).join().unwrap();
                vec![copy * 3_i64]
            },
        )
    });
}

fn runs_while_its_thread_ends(device: Device) {
    struct Last(Tensor, mpsc::Sender<Tensor>);
    impl Drop for Last {
        fn drop(&mut self) {
            self.1.send(tk::fuse(|| slow_copy(&self.0)).unwrap()).unwrap();
        }
    }
    thread_local!(static LAST: std::cell::OnceCell<Last> = const { std::cell::OnceCell::new() });
    defer_on(device);
    let (sender, receiver) = mpsc::channel();
    let work = move || {
        let x = range(3, device);
        // libtorch's own state for the thread has to outlive this.
        drop((slow_copy(&x), x.sum(None).double_value(&[])));
        LAST.with(|last| drop(last.set(Last(x.copy(), sender))));
        (0..CALLS).for_each(|_| drop(tk::fuse(|| slow_copy(&x))));
    };
    thread::spawn(work).join().unwrap();
    assert_eq!(values::<f32>(&receiver.recv().unwrap()), [0.0, 1.0, 2.0]);
}

/// Runs `work` on `threads` threads, each on a stream of its own if it is given a GPU.
fn on_threads(device: Device, threads: i64, shared: &Tensor, work: impl Fn(i64, Tensor) + Sync) {
    if device.is_cuda() {
        synchronize();
    }
    thread::scope(|scope| {
        for number in 0..threads {
            let (shared, work) = (shared.shallow_clone(), &work);
            scope.spawn(move || match Stream::new(device) {
                Ok(stream) if number > 1 => stream.scope(|| work(number, shared)),
                _ => work(number, shared),
            });
        }
    });
}

fn serves_from_many_threads(device: Device) {
    defer_on(device);
    let weight = Tensor::randint(4, [64, 64], (Kind::Float, device));
    let serve = |number: i64, weight: Tensor| {
        // cuDNN's recurrent ops take a lock of their own, and count as random.
        let variables = nn::VarStore::new(device);
        let gru = nn::gru(variables.root(), 64, 8, Default::default());
        let f = |x: &Tensor| tch::no_grad(|| gru.seq(&slow_copy(x).matmul(&weight).unsqueeze(1)).0);
        let way = [Way::Fuse, Way::Graphed][number as usize % 2];
        let mut call = way.wrap(|x| vec![f(&x[0]), x[0].rand_like()]);
        let mut last_draw = -1.0;
        for request in 0..150 {
            // New shapes keep coming, so that captures and replays overlap.
            let rows = 1 + (request + number) % (2 + request / 20);
            let x = Tensor::randint(4, [rows, 64], (Kind::Float, device));
            let results = call(&[&x]);
            assert!(results[0].equal(&f(&x)));
            let draw = results[1].sum(Kind::Double).double_value(&[]);
            assert_ne!(std::mem::replace(&mut last_draw, draw), draw);
        }
    };
    let ((), deferred, replayed) = counted(|| on_threads(device, 6, &weight, serve));
    assert!(deferred > 0 && (replayed > 0 || device == CPU));
}

/// Runs `bystander` over and over on another thread, for as long as `work` takes.
fn beside(bystander: impl Fn(i64) + Sync, work: impl FnOnce()) {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).for_each(&bystander));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
}

fn captures_beside_waits_for_the_whole_device() {
    let child = || {
        defer_on(GPU);
        tch::Cuda::cudnn_set_benchmark(true);
        let convolve = |number: i64| {
            let (x, kernel) = (floats(&[1, 4, 8 + number, 8], GPU), floats(&[4, 4, 3, 3], GPU));
            drop(x.conv2d(&kernel, None::<Tensor>, 1, 1, 1, 1));
        };
        let multiply = |_| {
            let dense = Tensor::ones([2, 4, 4], (Kind::Float, GPU));
            assert_eq!(dense.to_sparse_sparse_dim(3).bmm(&dense).double_value(&[0, 0, 0]), 4.0);
        };
        let bystanders: [&(dyn Fn(i64) + Sync); 3] = [&convolve, &multiply, &|_| synchronize()];
        for bystander in bystanders {
            let pause = || thread::sleep(std::time::Duration::from_micros(300));
            let capture_shapes = || {
                let mut call = Way::Graphed.wrap(|x| vec![slow_copy(&x[0])]);
                for x in (1..40).map(|length| range(length, GPU)) {
                    (0..CALLS).for_each(|_| assert!(call(&[&x])[0].equal(&x)));
                    let (mut graph, copy) = Graph::capture(GPU, || Ok(slow_copy(&x))).unwrap();
                    graph.replay().unwrap();
                    assert!(copy.equal(&x));
                    (0..CALLS).for_each(|_| (call(&[&x]), pause()).1);
                }
            };
            let work = || beside(|number| (bystander(number), pause()).1, capture_shapes);
            assert!(counted(work).2 > 0);
        }
    };
    in_new_process(child, assert_success);
}

fn replays_beside_profiles_on_many_threads() {
    let child = || {
        defer_on(GPU);
        let (x, is_done) = (range(100, GPU), AtomicBool::new(false));
        drop(tk::profile(|| x.neg()).unwrap());
        on_threads(GPU, 5, &x, |number, x| {
            if number == 0 {
                (0..60).for_each(|_| drop(tk::profile(|| slow_copy(&x)).unwrap()));
                return is_done.store(true, Ordering::Relaxed);
            }
            let mut call = Way::Graphed.wrap(|x| vec![slow_copy(&x[0])]);
            let (mut graph, _copy) = Graph::capture(GPU, || Ok(slow_copy(&x))).unwrap();
            while !is_done.load(Ordering::Relaxed) {
                graph.replay().unwrap();
                assert!(call(&[&x])[0].equal(&x));
            }
        });
    };
    in_new_process(child, assert_success);
}

fn draws_beside_a_capture() {
    defer_on(GPU);
    let draw = || Tensor::rand([4], (Kind::Double, GPU));
    let (has_begun, may_capture) = mpsc::channel();
    let is_done = &AtomicBool::new(false);
    thread::scope(|scope| {
        let drawer = scope.spawn(move || {
            let drawn = tk::fuse(|| {
                has_begun.send(()).unwrap();
                let draws = (0..).take_while(|_| !is_done.load(Ordering::Relaxed));
                Vec::from_iter(draws.map(|_| slow_copy(&draw())))
            });
            values::<f64>(&Tensor::cat(&drawn.unwrap(), 0))
        });
        may_capture.recv().unwrap();
        let captured = Graph::capture(GPU, || Ok(Vec::from_iter((0..2000).map(|_| draw()))));
        is_done.store(true, Ordering::Relaxed);
        let mut drawn = drawer.join().unwrap();
        let count = drawn.len();
        drawn.sort_by(f64::total_cmp);
        drawn.dedup();
        assert_eq!((captured.is_ok(), drawn.len()), (true, count));
    });
}

/// The capture writes what the queue reads. The op in that needs memory which no cache has, yet is
/// not so large that it runs at once.
fn is_flushed_by_a_thread_that_captures() {
    defer_on(GPU);
    let mut weight = Tensor::ones([64, 64], (Kind::Float, GPU)).g_mul_scalar_(1);
    let (shared, turns) = (weight.shallow_clone(), &Barrier::new(2));
    synchronize();
    let tile_twice = move || {
        let first = tk::fuse(|| shared.repeat([48, 48]));
        let second = tk::fuse(|| (shared.repeat([48, 48]), turns.wait(), turns.wait()).0);
        [first, second].map(Result::unwrap)
    };
    let (captured, deferred, _) = counted(|| {
        Graph::capture(GPU, || {
            thread::scope(|scope| {
                let other = scope.spawn(tile_twice);
                turns.wait();
                let doubled = weight.f_mul_scalar_(2);
                turns.wait();
                Ok((doubled?, other.join().unwrap()))
            })
        })
    });
    let (mut graph, (doubled, [first, second])) = captured.unwrap();
    graph.replay().unwrap();
    assert!(deferred > 0, "nothing was deferred");
    assert_same(&second, &first, "the deferred result");
    assert_eq!([second, doubled].map(|t| t.double_value(&[0, 0])), [1.0, 2.0]);
}
