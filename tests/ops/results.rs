//! Every op in the table gives aten's bits, strides and gradients, and writes nothing else.

use std::collections::BTreeSet;

use crate::case::{Autograd, Case, MASK_POOLS, Out, Pools, Route};
use crate::common::*;
use crate::table::Op;

on_each_device!(
    match_aten_in_every_layout,
    match_aten_in_every_dtype,
    match_aten_in_out_forms,
    have_the_gradients_of_aten,
);

#[test]
fn cover_every_op_that_can_be_installed() {
    let recorded: BTreeSet<_> = Op::all().map(|op| op.name).collect();
    assert_eq!(recorded, tk::InstallOptions::ops().map(|(_, op)| op).collect());
}

/// A small tensor with gaps, and a large transposed one.
fn two_views() -> [View; 2] {
    [View::new(&[33, 129], &[131, 1], 3), View::new(&[300, 200], &[1, 300], 0)]
}

fn match_aten_in_every_layout(device: Device) {
    let pools = Pools::new(device);
    let mut densities = (0..MASK_POOLS).cycle();
    for op in Op::all() {
        let mut routes = Route::all(op).iter().cycle();
        for (view, kind) in
            View::awkward().iter().flat_map(|view| ONE_KIND_PER_WIDTH.map(|kind| (view, kind)))
        {
            let (route, partners) = (*routes.next().unwrap(), view.partners());
            for (mask, other) in partners.iter().zip(partners.iter().cycle().skip(1)) {
                let views = [view, mask, other].map(View::clone);
                let case = Case {
                    views,
                    density: densities.next().unwrap(),
                    ..Case::new(op, route, kind, view)
                };
                assert!(case.check(&pools), "aten rejects {case:?}");
            }
        }
    }
}

fn match_aten_in_every_dtype(device: Device) {
    let (pools, [view, _]) = (Pools::new(device), two_views());
    for op in Op::all() {
        for &route in Route::all(op) {
            let is_taken = |&kind: &Kind| Case::new(op, route, kind, &view).check(&pools);
            let taken: Vec<_> = KINDS.into_iter().filter(is_taken).collect();
            assert!(taken.contains(&Kind::Float), "{op:?} takes only {taken:?}");
        }
    }
}

fn match_aten_in_out_forms(device: Device) {
    let pools = Pools::new(device);
    for op in Op::all().filter(|op| op.stock_out.is_some()) {
        for view in two_views() {
            for out in [Out::Empty, Out::Contiguous, Out::Strided] {
                for (route, mask) in [Route::Installed, Route::Verified]
                    .into_iter()
                    .flat_map(|route| view.partners().into_iter().map(move |mask| (route, mask)))
                {
                    let views = [view.clone(), mask, view.clone()];
                    let case =
                        Case { views, out: Some(out), ..Case::new(op, route, Kind::Int, &view) };
                    assert!(case.check(&pools) || out != Out::Contiguous, "aten rejects {case:?}");
                }
            }
        }
    }
}

fn have_the_gradients_of_aten(device: Device) {
    let pools = Pools::new(device);
    for op in Op::all() {
        for &route in Route::all(op) {
            for (view, autograd) in two_views()
                .iter()
                .flat_map(|view| [(view, Autograd::Recording), (view, Autograd::Paused)])
            {
                let case = Case { autograd, ..Case::new(op, route, Kind::Float, view) };
                assert!(case.check(&pools), "aten rejects {case:?}");
            }
        }
    }
}
