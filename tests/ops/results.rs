//! Every op in the table gives aten's bits, strides and gradients, and writes nothing else.

use std::collections::BTreeSet;

use crate::case::{Autograd, Case, MASK_POOLS, Out, Pools, Route};
use crate::common::*;
use crate::table::Op;

on_each_device!(match_aten_in_every_dtype, have_the_gradients_of_aten,);
on_gpu!(match_aten_in_every_layout, match_aten_in_out_forms,);

#[test]
fn cover_every_op_that_can_be_installed() {
    let recorded: BTreeSet<_> = Op::all().map(|op| op.name).collect();
    assert_eq!(recorded, tk::InstallOptions::ops().map(|(_, op)| op).collect());
}

/// On the CPU a stock call is aten's, installed or not. A free function still passes its arguments on.
fn routes_on(device: Device, op: &Op) -> impl Iterator<Item = Route> {
    Route::all(op).iter().copied().filter(move |&route| device.is_cuda() || route == Route::Direct)
}

/// A small tensor with gaps, and a large transposed one.
fn with_two_views(route: Route) -> [(Route, View); 2] {
    [View::new(&[33, 129], &[131, 1], 3), View::new(&[300, 200], &[1, 300], 0)]
        .map(|view| (route, view))
}

fn match_aten_in_every_layout() {
    let pools = Pools::new(GPU);
    let mut densities = (0..MASK_POOLS).cycle();
    for op in Op::all() {
        let mut routes = Route::all(op).iter().cycle();
        for view in View::awkward() {
            // Some ops need a dimension, or an element.
            let may_be_rejected = view.size.is_empty() || view.size.contains(&0);
            let partners = view.partners();
            for kind in ONE_KIND_PER_WIDTH.into_iter().filter(|&kind| op.takes(kind)) {
                let mut case = Case::new(op, *routes.next().unwrap(), kind, &view);
                for (mask, other) in partners.iter().zip(partners.iter().cycle().skip(1)) {
                    case.views = [&view, mask, other].map(View::clone);
                    case.density = densities.next().unwrap();
                    assert!(case.check(&pools) || may_be_rejected, "aten rejects {case:?}");
                }
            }
        }
    }
}

fn match_aten_in_every_dtype(device: Device) {
    let pools = Pools::new(device);
    for op in Op::all() {
        for (route, view) in routes_on(device, op).flat_map(with_two_views) {
            let is_taken = |&kind: &Kind| Case::new(op, route, kind, &view).check(&pools);
            let taken: Vec<_> = KINDS.into_iter().filter(is_taken).collect();
            assert!(taken.contains(&Kind::Float), "{op:?} takes only {taken:?}");
        }
    }
}

fn match_aten_in_out_forms() {
    let pools = Pools::new(GPU);
    // A dimension of length 1 in the result can have any stride, and aten has its own choice.
    let thin = [&[70][..], &[1, 1], &[1]].map(|size| (Route::Installed, View::contiguous(size, 0)));
    for op in Op::all().filter(|op| op.stock_out.is_some()) {
        let usual = [Route::Installed, Route::Verified].into_iter().flat_map(with_two_views);
        for (route, view) in usual.chain(thin.clone()) {
            let mut case = Case::new(op, route, op.usual_kind(), &view);
            for mask in view.partners() {
                case.views[1] = mask;
                for out in Out::ALL {
                    case.out = Some(out);
                    assert!(case.check(&pools) || out != Out::Contiguous, "aten rejects {case:?}");
                }
            }
        }
    }
}

fn have_the_gradients_of_aten(device: Device) {
    let pools = Pools::new(device);
    for op in Op::all() {
        for (route, view) in routes_on(device, op).flat_map(with_two_views) {
            for autograd in [Autograd::Recording, Autograd::Paused] {
                let case = Case { autograd, ..Case::new(op, route, Kind::Float, &view) };
                assert!(case.check(&pools), "aten rejects {case:?}");
            }
        }
    }
}
