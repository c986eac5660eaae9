//! Each call of a `Graphed` has the effect of one run of its function.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;

use anyhow::{Ok, bail};
use tch::nn::{self, ModuleT, RNN};

use crate::common::*;

on_each_device!(
    gives_results_that_later_calls_leave_alone,
    updates_its_inputs_and_its_own_state,
    takes_inputs_in_every_layout,
    follows_inputs_that_share_memory,
    keeps_a_graph_for_each_shape_dtype_and_mode,
    draws_what_eager_code_draws,
    sees_a_tensor_that_was_replaced,
    sees_a_result_replaced_after_any_call,
    sees_new_cpu_state_once_cleared,
    passes_errors_and_panics_on,
    passes_no_gradient_on,
    runs_inside_another,
    runs_convolutions_attention_and_recurrence,
    runs_a_script,
);

on_gpu!(
    runs_eagerly_past_its_bound,
    simply_calls_a_function_on_the_cpu,
    runs_our_ops_and_installed_ones,
    follows_a_fork,
    shares_memory_among_its_graphs,
    neither_waits_nor_races_when_stalled,
    serves_from_many_threads,
);

/// Enough for a capture and some replays.
pub const CALLS: i64 = 8;

fn floats(size: &[i64], device: Device) -> Tensor {
    Tensor::randn(size, (Kind::Float, device))
}

#[track_caller]
pub fn assert_graphs(graphed: &Graphed, device: Device, count: usize) {
    assert_eq!(graphed.graph_count(), if device.is_cuda() { count } else { 0 });
}

/// Checks a function with no side effects against its own eager runs, on the inputs of each call.
#[track_caller]
fn assert_like_eager(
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

fn runs_inside_another(device: Device) {
    let inner = RefCell::new(Graphed::new(|inputs| Ok(vec![inputs[0].sin()])));
    let f = |inputs: &[Tensor]| inner.borrow_mut().call(&[&inputs[0].cos()]).unwrap();
    assert_like_eager(device, f, || vec![floats(&[9], device)]);
}

fn runs_convolutions_attention_and_recurrence(device: Device) {
    let weights = nn::VarStore::new(device);
    let root = weights.root();
    let vision = nn::seq_t()
        .add(nn::conv2d(&root / "conv", 3, 8, 3, Default::default()))
        .add(nn::batch_norm2d(&root / "norm", 8, Default::default()));
    let lstm = nn::lstm(&root / "lstm", 16, 8, Default::default());
    let f = |inputs: &[Tensor]| {
        let x = vision.forward_t(&inputs[0], false);
        let x = Tensor::scaled_dot_product_attention(
            &x,
            &x,
            &x,
            None::<Tensor>,
            0.0,
            true,
            None,
            false,
        );
        vec![lstm.seq(&x.flatten(1, 2)).0, x.fft_rfft(None, -1, "backward").conj()]
    };
    assert_like_eager(device, f, || vec![floats(&[2, 3, 18, 18], device)]);
}

fn runs_a_script(device: Device) {
    let weight = Tensor::randint(9, [4096], (Kind::Float, device));
    let inputs = || vec![Tensor::randint(9, [4096], (Kind::Float, device))];
    let mut forward = |inputs: &[Tensor]| vec![((&inputs[0] * 2_i64 + &weight).relu() - 1_i64)];
    let module =
        tch::CModule::create_by_tracing("Fused", "forward", &inputs(), &mut forward).unwrap();
    let mut graphed = Graphed::new(|inputs| Ok(vec![module.forward_ts(inputs)?.neg()]));
    for _ in 0..CALLS {
        let inputs = inputs();
        assert!(graphed.call(&[&inputs[0]]).unwrap()[0].equal(&forward(&inputs)[0].neg()));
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

fn runs_our_ops_and_installed_ones() {
    let f = |inputs: &[Tensor]| {
        let (x, mask) = (&inputs[0], inputs[0].gt(0));
        let picked = tk::masked_select_padded(x, &mask, 5000).unwrap();
        let mixed = tk::where_scalarother(x, &mask, 2.0).unwrap().masked_scatter(&mask, x);
        let total = tk::count_nonzero(&mask, None).unwrap() + mask.cumsum(0, None);
        vec![picked.values().shallow_clone(), Tensor::cat(&[&mixed.tr(), &x.tr()], 1), total]
    };
    for verifies in [false, true] {
        tk::install_with(tk::InstallOptions::new().verify(verifies)).unwrap();
        assert_like_eager(GPU, f, || vec![floats(&[50, 100], GPU)]);
    }
}

fn follows_a_fork() {
    let side = Stream::new(GPU).unwrap();
    let f = |inputs: &[Tensor]| {
        let main = Stream::current(GPU).unwrap();
        side.wait(&main.record().unwrap()).unwrap();
        let (there, here) = (side.scope(|| inputs[0].mm(&inputs[0])), inputs[0].sin());
        main.wait(&side.record().unwrap()).unwrap();
        main.keep_alive(&there).unwrap();
        vec![there + here]
    };
    assert_like_eager(GPU, f, || vec![floats(&[64, 64], GPU)]);
}

fn shares_memory_among_its_graphs() {
    let held = || {
        tk::memory::empty_cache();
        tk::memory::reserved(GPU).unwrap()
    };
    let mut graphed = Graphed::new(|inputs| Ok(vec![inputs[0].repeat([1 << 16]) + 1_i64]));
    let before = held();
    for length in (1017..=1024).rev().cycle().take(8 * CALLS as usize) {
        let x = floats(&[length], GPU);
        assert!(graphed.call(&[&x]).unwrap()[0].equal(&(x.repeat([1 << 16]) + 1_i64)));
    }
    assert_eq!(graphed.graph_count(), 8);
    // One graph has a temporary and a result of 256 MiB each.
    assert!(held() - before < 700 << 20, "{} bytes", held() - before);
    drop(graphed);
    assert!(held() <= before);
}

fn neither_waits_nor_races_when_stalled() {
    let mut graphed = Graphed::new(|inputs| Ok(vec![&inputs[0] + 1_i64]));
    let inputs = [on(GPU, &[1]), on(GPU, &[5]), on(GPU, &[7, 8])];
    for x in inputs.iter().cycle().take(3 * CALLS as usize) {
        graphed.call(&[x]).unwrap();
    }
    let streams = [(); 3].map(|()| Stream::new(GPU).unwrap());
    let stalled =
        streams[0].scope(|| assert_does_not_wait(|| graphed.call(&[&inputs[0]]).unwrap()));
    let [same, other] =
        [1, 2].map(|at| streams[at].scope(|| graphed.call(&[&inputs[at]]).unwrap()));
    assert!(!streams[2].is_done().unwrap(), "calls that share memory take turns");
    drop(graphed);
    assert!(!streams[0].is_done().unwrap(), "dropping waited");
    synchronize();
    assert_eq!(values::<i32>(&Tensor::cat(&[&stalled[0], &same[0], &other[0]], 0)), [2, 6, 8, 9]);
}

fn serves_from_many_threads() {
    let weight = Tensor::randint(4, [64, 64], (Kind::Float, GPU));
    synchronize();
    let serve = |number: i64, weight: Tensor| {
        // cuDNN's recurrent ops take a lock of their own, and count as random.
        let vars = nn::VarStore::new(GPU);
        let gru = nn::gru(vars.root(), 64, 8, Default::default());
        let f = |x: &Tensor| tch::no_grad(|| gru.seq(&x.matmul(&weight).unsqueeze(1)).0);
        let mut graphed = Graphed::new(|inputs| Ok(vec![f(&inputs[0]), inputs[0].rand_like()]));
        let mut last_draw = -1.0;
        for call in 0..150 {
            // New shapes keep coming, so that captures and replays overlap.
            let rows = 1 + (call + number) % (2 + call / 20);
            let x = Tensor::randint(4, [rows, 64], (Kind::Float, GPU));
            let results = graphed.call(&[&x]).unwrap();
            assert!(results[0].equal(&f(&x)));
            let draw = results[1].sum(Kind::Double).double_value(&[]);
            assert_ne!(std::mem::replace(&mut last_draw, draw), draw);
        }
        assert!(graphed.graph_count() >= 6);
    };
    thread::scope(|scope| {
        for number in 0..6 {
            let weight = weight.shallow_clone();
            scope.spawn(move || {
                let stream = if number < 2 { Stream::current(GPU) } else { Stream::new(GPU) };
                stream.unwrap().scope(|| serve(number, weight));
            });
        }
    });
}
