//! What `Graphed` adds to `fuse`.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Ok, bail};

use crate::common::*;
use crate::ways::*;

on_each_device!(
    gives_results_that_later_calls_leave_alone,
    passes_errors_and_panics_on,
    passes_gradients_on,
    defers_nothing_when_called_eagerly,
);

#[test]
fn simply_calls_a_function_on_the_cpu() {
    let _turn = take_turn();
    defer_on(GPU);
    let mut graphed = Graphed::new(|inputs| Ok(vec![slow_copy(&inputs[0])]));
    let x = range(3, CPU);
    let mut call = |_| assert!(graphed.call(&[&x]).unwrap()[0].equal(&x));
    assert_eq!(counted(|| (0..CALLS).for_each(&mut call)).1, 0);
}

fn gives_results_that_later_calls_leave_alone(device: Device) {
    defer_on(device);
    let (runs, total) = (Cell::new(0), on(device, &[0_i64]));
    let mut graphed = Graphed::new(|inputs| {
        runs.set(runs.get() + 1);
        let total = total.shallow_clone().g_add_(&inputs[0]);
        Ok(vec![&inputs[0] * 2_i64, inputs[0].shallow_clone(), total, Tensor::new()])
    });
    let calls: Vec<_> = (0..CALLS).map(|at| graphed.call(&[&on(device, &[at])]).unwrap()).collect();
    assert_eq!((runs.get(), graphed.graph_count()), (CALLS, usize::from(device.is_cuda())));
    graphed.clear();
    assert_eq!(graphed.graph_count(), 0);
    for (at, results) in (0..).zip(calls) {
        assert_eq!(values::<i64>(&Tensor::cat(&results[..3], 0)), [2 * at, at, at * (at + 1) / 2]);
        assert!(!results[3].defined());
    }
}

fn passes_errors_and_panics_on(device: Device) {
    defer_on(device);
    let (x, fault) = (on(device, &[1_i64]), Cell::new(0));
    let mut graphed = Graphed::new(|inputs| {
        let doubled = slow_copy(&inputs[0]) * 2_i64;
        match fault.take() {
            1 => bail!("on purpose"),
            2 => tch::no_grad(|| panic!("on purpose")),
            _ => Ok(vec![doubled]),
        }
    });
    for call in [Graphed::call, Graphed::call_eagerly].repeat(CALLS as usize) {
        fault.set(1);
        let error = call(&mut graphed, &[&x]).unwrap_err();
        assert!(matches!(&error, Error::Function(own) if own.to_string() == "on purpose"));
        fault.set(2);
        let panic = catch_unwind(AssertUnwindSafe(|| call(&mut graphed, &[&x]))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        assert!((floats(&[1], device).set_requires_grad(true) * 2.0).requires_grad());
        assert_eq!(values::<i64>(&call(&mut graphed, &[&x]).unwrap()[0]), [2]);
    }
    let error = Graphed::new(|inputs| inputs[0].f_view([7]).map(|t| vec![t])).call(&[&x]);
    assert!(matches!(error, Err(Error::Tch(_))), "{error:?}");
}

fn passes_gradients_on(device: Device) {
    assert_alike(device, |way| {
        let weight = floats(&[4], device).set_requires_grad(true);
        let mut call = way.wrap(|x| vec![slow_copy(&x[0]).sin() * &weight]);
        let first = floats(&[4], device).set_requires_grad(true);
        (0..CALLS).fold(&first * 1.0, |x, _| call(&[&x]).remove(0)).sum(None).backward();
        vec![first.grad(), weight.grad()]
    });
}

fn defers_nothing_when_called_eagerly(device: Device) {
    defer_on(device);
    let mut graphed = Graphed::new(|inputs| Ok(vec![slow_copy(&inputs[0])]));
    let x = range(3, device);
    for _ in 0..CALLS {
        let (results, deferred, _) = counted(|| tk::fuse(|| graphed.call_eagerly(&[&x])));
        assert!(deferred == 0 && results.unwrap().unwrap()[0].equal(&x));
    }
}
