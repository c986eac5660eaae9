//! Every op in the table waits for the GPU, or can be captured, just as its record says.

use crate::case::{Case, Route};
use crate::common::*;
use crate::table::{Op, Sample};

on_gpu!(waits_only_if_recorded_so_when_stalled, replays_on_new_data, refuses_to_be_captured);

/// For each op and route, a tensor that takes one launch and one that takes several.
fn cases(is_wanted: fn(&Op) -> bool) -> impl Iterator<Item = Case> {
    let cases = Op::all().filter(move |op| is_wanted(op)).flat_map(|op| {
        let routes = Route::all(op).iter().filter(|&&route| route != Route::Verified);
        routes.flat_map(move |&route| {
            [[5, 60], [500, 600]]
                .map(|size| Case::new(op, route, op.usual_kind(), &View::contiguous(&size, 0)))
        })
    });
    cases.filter(|case| {
        let must_be_served = (case.op.must_be_served)(&new_sample(case));
        // Only an old libtorch lacks an op. With a newer one, no case may drop out unseen.
        assert!(must_be_served || !cfg!(libtorch_from = "2.6"), "{case:?}");
        must_be_served
    })
}

fn new_sample(case: &Case) -> Sample {
    let [t, mask, other] = &case.views;
    let non_zero = if case.op.finds_zeros { 0.5 } else { 1.0 };
    let sample = Sample {
        t: t.random(case.kind, GPU) * t.random_mask(non_zero, GPU),
        mask: mask.random_mask(0.5, GPU),
        other: other.random(case.kind, GPU),
        value: case.value,
    };
    (case.op.sample)(sample).unwrap()
}

fn waits_only_if_recorded_so_when_stalled() {
    for case in cases(|_| true) {
        let sample = new_sample(&case);
        case.route.open();
        let call = || case.watch(|| case.route.call(case.op, &sample).unwrap());
        let ((_, was_served), returned_early) = behind_stall(call);
        assert_eq!((was_served, !returned_early), (true, case.op.waits), "{case:?}");
        tk::uninstall();
    }
}

fn replays_on_new_data() {
    for case in cases(|op| op.can_be_captured) {
        let mut sample = new_sample(&case);
        case.route.open();
        let call = || Ok(case.watch(|| case.route.call(case.op, &sample).unwrap()));
        let (mut graph, (result, was_served)) = Graph::capture(GPU, call).unwrap();
        assert!(was_served, "{case:?}");
        tk::uninstall();
        for _ in 0..2 {
            let new = new_sample(&case);
            sample.t.copy_(&new.t);
            sample.mask.copy_(&new.mask);
            sample.other.copy_(&new.other);
            graph.replay().unwrap();
            assert_same(&result, &(case.op.stock)(&new).unwrap(), &case);
        }
    }
}

fn refuses_to_be_captured() {
    for case in cases(|op| !op.can_be_captured) {
        let sample = new_sample(&case);
        let before = sample.t.copy();
        case.route.open();
        assert!(Graph::capture(GPU, || case.route.call(case.op, &sample)).is_err(), "{case:?}");
        assert_same(&sample.t, &before, &case);
        assert!(case.watch(|| case.route.call(case.op, &sample).unwrap()).1, "{case:?}");
        tk::uninstall();
    }
}
