//! What is deferred, what flushes the queue, and how both are shown.

use tk::FlushReason;

use crate::common::*;
use crate::ways::*;

on_each_device!(
    prints_its_ops,
    says_what_flushed_it,
    launches_a_long_function_in_parts,
    defers_nothing_that_has_not_repeated,
    stops_recording_until_shapes_repeat,
    defers_in_one_long_call,
    nests,
    counts_each_op_once_in_a_profile,
);
on_gpu!(serves_drop_ins_with_no_install, shows_the_kernels_of_a_replay, leaves_cpu_ops_alone);

fn flushes(op: &str, reason: FlushReason) -> u64 {
    tk::fuse_stats().flushes.get(&(op.to_owned(), reason)).copied().unwrap_or_default()
}

fn prints_its_ops(device: Device) {
    defer_on(device);
    let x = floats(&[2, 4], device);
    let work = || {
        let doubled = &x * 2.0;
        let _ = doubled.get(1).relu_();
        drop(Tensor::cat(&[doubled.tr(), x.tr()], 0));
        tk::queued_ops()
    };
    assert_eq!(tk::fuse(work).unwrap(), "");
    let expected = "%0 = input of 32 B
%1: Float[2, 4] = aten::mul.Scalar(%0: Float[2, 4], 2.)
%1.1 = aten::relu_(%1: Float[4] at 16 B)
%2: Float[8, 2] = aten::cat([%1.1: Float[4, 2] by [1, 4], %0: Float[4, 2] by [1, 4]], 0)
";
    assert_eq!(tk::fuse(work).unwrap(), expected);
    assert_eq!(tk::queued_ops(), "");
}

fn says_what_flushed_it(device: Device) {
    defer_on(device);
    let (x, calls) = (range(6, device), std::cell::Cell::new(0));
    type Cause<'a> = &'a dyn Fn(&Tensor);
    let causes: [(Cause, &str, FlushReason); 7] = [
        (&|_| (), "", FlushReason::End),
        (&|t| assert!(t.double_value(&[1]) > 0.0), "aten::_local_scalar_dense", FlushReason::Wait),
        (&|t| drop(t + calls.replace(calls.get() + 1_i64)), "aten::add", FlushReason::New),
        (&|t| drop(t.rand_like()), "aten::rand_like", FlushReason::Random),
        (&|t| drop(t.median()), "aten::median", FlushReason::Unsupported),
        (&|t| drop(tk::count_nonzero(t, None)), "count_nonzero", FlushReason::OwnFunction),
        (&|t| assert!(!t.data_ptr().is_null()), "Tensor::data_ptr", FlushReason::Pointer),
    ];
    drop(tk::fuse(|| slow_copy(&x)));
    for (cause, op, reason) in causes {
        let before = flushes(op, reason);
        let ((), deferred, _) = counted(|| tk::fuse(|| cause(&slow_copy(&x))).unwrap());
        assert_eq!((flushes(op, reason) - before, deferred), (1, 4), "{}", tk::fuse_stats());
        assert!(tk::fuse_stats().to_string().contains(&format!("{reason:12}  {op}")));
    }
}

fn launches_a_long_function_in_parts(device: Device) {
    defer_on(device);
    let x = range(6, device);
    let longest_queue = |x: &Tensor, ops| {
        let mut t = x.copy();
        let queues = (0..ops).map(|_| (t.neg_(), tk::queued_ops().matches("aten::").count()).1);
        queues.max().unwrap()
    };
    let twice = |x, ops| [(); 2].map(|()| tk::fuse(|| longest_queue(x, ops)).unwrap())[1];
    assert!((16..=128).contains(&twice(&x, 1000)));
    // These keep a GPU busy, so there is nothing to gain by holding them back.
    let (medium, large) = (floats(&[1 << 23], device), floats(&[1 << 24], device));
    assert!((1..=8).contains(&twice(&medium, 12)));
    assert_eq!(twice(&large, 12), 0);
}

fn defers_nothing_that_has_not_repeated(device: Device) {
    defer_on(device);
    let call = |length| tk::fuse(|| slow_copy(&range(length, device).view([1, 1, -1]))).unwrap();
    let (_, deferred, _) = counted(|| (9001..9020).for_each(|length| drop(call(length))));
    assert_eq!(deferred, 0);
}

fn stops_recording_until_shapes_repeat(device: Device) {
    defer_on(device);
    let seen = || tk::fuse_stats().ran_at_once[&FlushReason::New];
    let call = |length| {
        let x = range(length, device);
        assert!(tk::fuse(|| slow_copy(&x)).unwrap().equal(&x));
    };
    (100..200).for_each(call);
    let before = seen();
    (200..280).for_each(call);
    assert_eq!(seen() - before, 10 * 4, "every eighth call is recorded");
    (0..50).for_each(|_| call(7));
    assert_eq!(counted(|| (0..8).for_each(|_| call(7))).1, 8 * 4);
}

fn defers_in_one_long_call(device: Device) {
    for waits in [true, false] {
        assert_alike(device, |way| {
            let mut call = way.wrap(|x| {
                let step = |t: Tensor, _| {
                    let next = (slow_copy(&t) * 0.5).sin() + &x[0];
                    assert!(!waits || next.double_value(&[0]).is_finite());
                    next
                };
                vec![(0..2000).fold(x[0].copy(), step)]
            });
            call(&[&floats(&[9], device)])
        });
    }
}

fn nests(device: Device) {
    assert_alike(device, |way| {
        let weight = floats(&[8, 8], device).set_requires_grad(true);
        let mut inner = way.wrap(|x| vec![slow_copy(&x[0]).mm(&weight)]);
        way.repeat(
            |_| floats(&[8, 8], device),
            |x| {
                let plain = inner(&[&slow_copy(x)]).remove(0);
                let frozen = tch::no_grad(|| inner(&[&plain])).remove(0);
                let cast = tk::autocast(Kind::BFloat16, || inner(&[&plain])).unwrap().remove(0);
                assert!(plain.requires_grad() && !frozen.requires_grad());
                vec![plain, frozen, cast]
            },
        )
    });
}

fn counts_each_op_once_in_a_profile(device: Device) {
    defer_on(device);
    let x = range(6, device);
    let work = || x.sin().cos();
    drop(tk::fuse(work));
    let outside = counted(|| tk::profile(|| tk::fuse(work)).unwrap().1);
    let inside = counted(|| tk::fuse(|| tk::profile(work)).unwrap().unwrap().1);
    for (profile, deferred, _) in [outside, inside] {
        let sine = profile.op("aten::sin").unwrap();
        assert_eq!((deferred, sine.calls, sine.gpu_time.is_zero()), (2, 1, device == CPU));
    }
}

fn serves_drop_ins_with_no_install() {
    defer_on(GPU);
    let x = floats(&[300, 300], GPU);
    let served = |work: &dyn Fn() -> Tensor| {
        let before = tk::stats().kernel_calls;
        drop(work());
        tk::stats().kernel_calls - before
    };
    let transpose = || x.tr().contiguous();
    for _ in 0..2 {
        assert_eq!((served(&|| tk::fuse(transpose).unwrap()), served(&transpose)), (1, 0));
    }
    tk::install_with(tk::InstallOptions::new().except(["copy_"])).unwrap();
    assert_eq!(served(&|| tk::fuse(transpose).unwrap()), 0);
}

fn shows_the_kernels_of_a_replay() {
    defer_on(GPU);
    let x = range(6, GPU);
    let work = || x.sin().sin().cos().sum(None);
    (0..CALLS).for_each(|_| drop(tk::fuse(work)));
    let (mut graph, _sum) = Graph::capture(GPU, || Ok(work())).unwrap();
    let profiles = [tk::profile(|| tk::fuse(work).map(drop)), tk::profile(|| graph.replay())];
    for (_, profile) in profiles.map(Result::unwrap) {
        let calls = |word| {
            let replayed = profile.ops().iter().filter(|op| op.name.starts_with("(replay) "));
            replayed.filter(|op| op.name.contains(word)).map(|op| op.calls).sum::<u64>()
        };
        assert_eq!(["sin_kernel", "cos_kernel", "reduce"].map(calls), [2, 1, 1], "{profile}");
    }
}

fn leaves_cpu_ops_alone() {
    defer_on(GPU);
    let x = range(6, GPU);
    let work = || (slow_copy(&x), slow_copy(&range(6, CPU)).double_value(&[5]), tk::queued_ops());
    drop(tk::fuse(work));
    let (_, on_cpu, queued) = tk::fuse(work).unwrap();
    assert_eq!((on_cpu, queued.matches("aten::").count()), (5.0, 4));
}
