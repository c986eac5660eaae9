//! Each call of a `Graphed` has the effect of one run of its function.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Ok, bail};

use crate::common::*;

on_each_device!(
    gives_results_that_later_calls_leave_alone,
    updates_its_inputs_and_its_own_state,
    takes_inputs_in_every_layout,
    follows_inputs_that_share_memory,
    keeps_a_graph_for_each_shape_dtype_and_mode,
    draws_what_eager_code_draws,
    sees_a_tensor_that_was_replaced,
    sees_a_tensor_that_changed_within_its_memory,
    sees_a_result_replaced_after_any_call,
    sees_new_cpu_state_once_cleared,
    passes_errors_and_panics_on,
    passes_no_gradient_on,
);

on_gpu!(runs_eagerly_past_its_bound, simply_calls_a_function_on_the_cpu,);

/// Enough for a capture and some replays.
pub const CALLS: i64 = 8;

pub fn floats(size: &[i64], device: Device) -> Tensor {
    Tensor::randn(size, (Kind::Float, device))
}

#[track_caller]
pub fn assert_graphs(graphed: &Graphed, device: Device, count: usize) {
    assert_eq!(graphed.graph_count(), if device.is_cuda() { count } else { 0 });
}

/// Checks a function with no side effects against its own eager runs, on the inputs of each call.
#[track_caller]
pub fn assert_like_eager(
    device: Device,
    f: impl Fn(&[Tensor]) -> Vec<Tensor>,
    mut inputs: impl FnMut() -> Vec<Tensor>,
) {
    let mut graphed = Graphed::new(|inputs| Ok(f(inputs)));
    for call in 0..CALLS {
        let inputs = inputs();
        let results = graphed.call(&Vec::from_iter(&inputs)).unwrap();
        let expected = f(&inputs);
        assert_eq!(results.len(), expected.len());
        for (ours, eager) in results.iter().zip(&expected) {
            assert!(ours.equal(eager), "call {call} on {:?}", inputs[0].size());
        }
    }
    assert_graphs(&graphed, device, 1);
}

fn gives_results_that_later_calls_leave_alone(device: Device) {
    let (runs, total) = (Cell::new(0), on(device, &[0_i64]));
    let mut graphed = Graphed::new(|inputs| {
        runs.set(runs.get() + 1);
        let total = total.shallow_clone().g_add_(&inputs[0]);
        Ok(vec![&inputs[0] * 2_i64, inputs[0].shallow_clone(), total, Tensor::new()])
    });
    let calls: Vec<_> = (0..CALLS).map(|at| graphed.call(&[&on(device, &[at])]).unwrap()).collect();
    drop(graphed);
    tk::memory::empty_cache();
    for (at, results) in (0..).zip(calls) {
        assert_eq!(values::<i64>(&Tensor::cat(&results[..3], 0)), [2 * at, at, at * (at + 1) / 2]);
        assert!(!results[3].defined());
    }
    assert_eq!(runs.get(), if device.is_cuda() { 4 } else { CALLS });
}

fn updates_its_inputs_and_its_own_state(device: Device) {
    let state = on(device, &[0_i64]);
    let mut graphed = Graphed::new(|inputs| {
        let _ = (inputs[0].get(1).g_add_scalar_(1), inputs[1].data().g_add_scalar_(2));
        tk::fill_(&mut inputs[2].shallow_clone(), 5)?;
        Ok(vec![])
    });
    let mut counting = Graphed::new(|_| Ok(vec![state.shallow_clone().g_add_scalar_(1)]));
    let (first, second) = (on(device, &[0_i64, 0]), on(device, &[0_i64, 9, 0]));
    for _ in 0..CALLS {
        let third = on(device, &[0]);
        graphed.call(&[&first, &second.slice(0, 0, 3, 2), &third]).unwrap();
        counting.call(&[]).unwrap();
        assert_eq!(values::<i32>(&third), [5]);
    }
    let all = Tensor::cat(&[&first, &second, &state], 0);
    assert_eq!(values::<i64>(&all), [0, CALLS, 2 * CALLS, 9, 2 * CALLS, CALLS]);
    assert_graphs(&graphed, device, 1);
    assert_graphs(&counting, device, 1);
}

fn takes_inputs_in_every_layout(device: Device) {
    let f = |inputs: &[Tensor]| vec![inputs[0].contiguous() + 1_i64, inputs[0].shallow_clone()];
    for view in View::awkward() {
        assert_like_eager(device, f, || vec![view.random(Kind::Int16, device)]);
    }
    let views: [fn(Tensor) -> Tensor; 5] = [
        |t| t.narrow(1, 5, 7),
        |t| t.select(1, 3).expand([2, -1], false),
        |t| t.get(0).unfold(0, 8, 3),
        |t| t.narrow(0, 0, 0),
        |t| t.internal_neg_view(),
    ];
    for view in views {
        assert_like_eager(device, f, || vec![view(floats(&[6, 5000], device))]);
    }
}

fn follows_inputs_that_share_memory(device: Device) {
    // Reading alone, they are replayed.
    let data = floats(&[100], device);
    let at = Cell::new(0);
    let windows = || {
        at.set(at.get() + 1);
        vec![data.narrow(0, at.get(), 4), data.narrow(0, at.get() + 1, 4)]
    };
    assert_like_eager(device, |inputs| vec![&inputs[0] - &inputs[1] + data.sum(None)], windows);

    let state = on(device, &[0_i64]);
    let mut graphed = Graphed::new(|inputs| {
        let _ =
            (state.shallow_clone().g_add_scalar_(1), inputs[0].shallow_clone().g_add_scalar_(10));
        Ok(vec![inputs[1].shallow_clone()])
    });
    for call in 0..CALLS {
        let (a, b) = (on(device, &[0_i64]), on(device, &[0_i64]));
        let mut result = |a, b| graphed.call(&[a, b]).unwrap()[0].int64_value(&[0]);
        assert_eq!([result(&a, &a), result(&a, &b), result(&a, &state)], [10, 0, 3 * call + 3]);
    }
    assert_graphs(&graphed, device, 1);
}

fn keeps_a_graph_for_each_shape_dtype_and_mode(device: Device) {
    let weight = floats(&[16, 16], device).set_requires_grad(true);
    let f = |x: &Tensor| x.to_kind(Kind::Float).matmul(&weight).relu();
    let mut graphed = Graphed::new(|inputs| Ok(vec![f(&inputs[0])]));
    for _ in 0..CALLS {
        let mut check = |x: Tensor| {
            let (ours, eager) = (graphed.call(&[&x]).unwrap().remove(0), f(&x));
            assert_same_bits(&ours.detach(), &eager.detach(), x.size());
            assert_eq!(ours.requires_grad(), eager.requires_grad());
        };
        check(floats(&[3, 16], device));
        check(floats(&[3000, 16], device));
        check(floats(&[3, 16], device).to_kind(Kind::Half));
        tch::no_grad(|| check(floats(&[3, 16], device)));
        tch::autocast(true, || check(floats(&[3, 16], device)));
        let _ = weight.detach().normal_(0.0, 1.0);
    }
    assert_graphs(&graphed, device, 5);
}

fn draws_what_eager_code_draws(device: Device) {
    let f = |x: &Tensor| (x + x.rand_like()).dropout(0.3, true);
    let x = floats(&[1000], device);
    let mut graphed = Graphed::new(|inputs| Ok(vec![f(&inputs[0])]));
    for seed in [1, 1, 2] {
        tch::manual_seed(seed);
        let expected: Vec<_> = (0..3).map(|_| f(&x) + x.rand_like()).collect();
        tch::manual_seed(seed);
        for eager in expected {
            assert!((&graphed.call(&[&x]).unwrap()[0] + x.rand_like()).equal(&eager));
        }
    }
    assert_graphs(&graphed, device, 1);
}

fn sees_a_tensor_that_was_replaced(device: Device) {
    let (weight, scale) = (RefCell::new(on(device, &[1_i64])), Tensor::from(1_i64));
    let mut graphed = Graphed::new(|_| Ok(vec![&*weight.borrow() * &scale]));
    let changes: [(&dyn Fn(), i64); 4] = [
        (&|| (), 1),
        (&|| *weight.borrow_mut() = on(device, &[2_i64]), 2),
        (&|| weight.borrow_mut().set_data(&on(device, &[3_i64])), 3),
        (&|| drop(scale.shallow_clone().fill_(2)), 6),
    ];
    for (change, expected) in changes {
        change();
        for _ in 0..CALLS {
            assert_eq!(values::<i64>(&graphed.call(&[]).unwrap()[0]), [expected]);
        }
        assert_graphs(&graphed, device, 1);
    }
}

fn sees_a_result_replaced_after_any_call(device: Device) {
    for calls_before in 1..CALLS {
        let (x, state) = (on(device, &[0]), RefCell::new(on(device, &[1])));
        let mut graphed = Graphed::new(|_| Ok(vec![state.borrow().shallow_clone()]));
        (0..calls_before).for_each(|_| drop(graphed.call(&[&x]).unwrap()));
        *state.borrow_mut() = on(device, &[2]);
        (0..CALLS).for_each(|_| assert_eq!(values::<i32>(&graphed.call(&[&x]).unwrap()[0]), [2]));
        assert_graphs(&graphed, device, 1);
    }
}

fn sees_new_cpu_state_once_cleared(device: Device) {
    let (x, factor) = (on(device, &[1_i64]), Cell::new(0));
    let mut graphed = Graphed::new(|inputs| Ok(vec![&inputs[0] * factor.get()]));
    for new in [2, 3] {
        factor.set(new);
        assert_eq!(values::<i64>(&graphed.call_eagerly(&[&x]).unwrap()[0]), [new]);
        graphed.clear();
        (0..CALLS).for_each(|_| assert_eq!(values::<i64>(&graphed.call(&[&x]).unwrap()[0]), [new]));
    }
}

fn passes_errors_and_panics_on(device: Device) {
    let (x, fault) = (on(device, &[1_i64]), Cell::new(0));
    let mut graphed = Graphed::new(|inputs| {
        let doubled = &inputs[0] * 2_i64;
        match fault.take() {
            1 => bail!("on purpose"),
            2 => tch::no_grad(|| panic!("on purpose")),
            _ => Ok(vec![doubled]),
        }
    });
    // The error comes in each warm-up and in the capture, and the panic after it.
    for _ in 0..4 {
        fault.set(1);
        let error = graphed.call(&[&x]).unwrap_err();
        assert!(
            matches!(&error, Error::Function(own) if own.to_string() == "on purpose"),
            "{error}"
        );
        fault.set(2);
        let panic = catch_unwind(AssertUnwindSafe(|| graphed.call(&[&x]))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        assert!((floats(&[1], device).set_requires_grad(true) * 2.0).requires_grad());
        assert_eq!(values::<i64>(&graphed.call(&[&x]).unwrap()[0]), [2]);
    }
    graphed.call(&[&x]).unwrap();
    assert_graphs(&graphed, device, 1);
    graphed.clear();
    (0..3).for_each(|_| drop(graphed.call(&[&x]).unwrap()));
    fault.set(2);
    assert!(catch_unwind(AssertUnwindSafe(|| graphed.call(&[&x]))).is_err());
    assert!((floats(&[1], device).set_requires_grad(true) * 2.0).requires_grad());
    assert_eq!(values::<i64>(&graphed.call(&[&x]).unwrap()[0]), [2]);
    assert_invalid(graphed.call(&[&Tensor::new()]), &["`inputs`", "undefined"]);
    let error = Graphed::new(|inputs| inputs[0].f_view([7]).map(|t| vec![t])).call(&[&x]);
    assert!(matches!(error, Err(Error::Tch(_))), "{error:?}");
}

fn passes_no_gradient_on(device: Device) {
    let weight = floats(&[4], device).set_requires_grad(true);
    let mut graphed = Graphed::new(|inputs| Ok(vec![&inputs[0] * &weight]));
    let mut x = floats(&[4], device).set_requires_grad(true);
    for _ in 0..CALLS {
        x = graphed.call(&[&x]).unwrap().remove(0);
        let error = (&x + &weight).sum(None).f_backward().unwrap_err();
        assert!(error.to_string().contains("Graphed::call"), "{error}");
    }
    assert_graphs(&graphed, device, 1);
}

fn runs_eagerly_past_its_bound() {
    let mut graphed = Graphed::new(|inputs| Ok(vec![inputs[0].sum(None)])).with_max_graphs(3);
    let lengths = (0..CALLS).flat_map(|_| 1..=5).chain(6..600).chain(1..=5);
    for length in lengths {
        let sum = graphed.call(&[&Tensor::ones([length], (Kind::Int, GPU))]).unwrap();
        assert_eq!(sum[0].int64_value(&[]), length);
    }
    assert_eq!(graphed.graph_count(), 3);
}

fn simply_calls_a_function_on_the_cpu() {
    let mut runs = 0_i64;
    let mut graphed = Graphed::new(|inputs| {
        runs += 1;
        Ok(vec![&inputs[0] * runs])
    });
    for call in 1..=CALLS {
        assert_eq!(values::<i64>(&graphed.call(&[&on(CPU, &[1_i64])]).unwrap()[0]), [call]);
    }
}

fn sees_a_tensor_that_changed_within_its_memory(device: Device) {
    let data = Tensor::arange(8, (Kind::Int64, device));
    let window = RefCell::new(data.narrow(0, 0, 4).view([2, 2]).detach());
    let mut graphed = Graphed::new(|_| Ok(vec![window.borrow().flatten(0, -1) * 1_i64]));
    let changes: [(&dyn Fn(), &[i64]); 4] = [
        (&|| (), &[0, 1, 2, 3]),
        (&|| window.borrow_mut().set_data(&data.narrow(0, 4, 4).view([2, 2])), &[4, 5, 6, 7]),
        (&|| window.borrow_mut().set_data(&data.narrow(0, 4, 4).view([2, 2]).tr()), &[4, 6, 5, 7]),
        (&|| drop(window.borrow_mut().resize_([1, 2])), &[4, 5]),
    ];
    for (change, expected) in changes {
        change();
        for _ in 0..CALLS {
            assert_eq!(values::<i64>(&graphed.call(&[]).unwrap()[0]), expected);
        }
        assert_graphs(&graphed, device, 1);
    }
}
