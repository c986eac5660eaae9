//! `Graphed` refuses a function that a graph cannot stand in for, and loses nothing.

use std::cell::Cell;

use anyhow::{Ok, Result};
use tch::nn::{self, OptimizerConfig};

use crate::common::*;
use crate::graphed::CALLS;

on_gpu!(
    names_the_op_and_both_values,
    sees_every_kind_of_cpu_state,
    finds_a_change_in_the_captured_run,
    refuses_adam,
    names_a_wait_and_its_replacement,
    says_that_the_function_ran_if_a_capture_fails,
    runs_eagerly_if_only_captures_fail,
    refuses_to_clear_the_gradients_of_another_task,
    refuses_tensors_that_come_and_go,
    refuses_work_that_a_replay_would_miss,
    refuses_a_fork_from_a_stream_outside_the_capture,
    refuses_inputs_that_a_replay_cannot_serve,
);

/// Calls `f`, with the number of its run, until it is refused. Each call before that must have had
/// the effect of one run, and the refused ones of none.
#[track_caller]
fn assert_refused(words: &[&str], mut f: impl FnMut(&Tensor, i64) -> Result<Tensor>) {
    let (runs, gpu_runs) = (Cell::new(0), on(GPU, &[0_i64]));
    let mut graphed = Graphed::new(|inputs| {
        runs.set(runs.get() + 1);
        Ok(vec![gpu_runs.shallow_clone().g_add_scalar_(1), f(&inputs[0], runs.get())?])
    });
    let x = on(GPU, &[1.0_f32, 0.0]);
    let mut served = 0;
    let error = loop {
        let Err(error) = graphed.call(&[&x]) else {
            served += 1;
            assert!(served < CALLS, "never refused with {words:?}");
            continue;
        };
        break error;
    };
    assert!(matches!(error, Error::NotCapturable { ran: false, .. }), "{error:?}");
    assert_not_capturable(graphed.call(&[&x]), &[words, &["did not run"]].concat());
    assert_eq!((runs.get(), gpu_runs.int64_value(&[0])), (served, served));
    assert_eq!(graphed.graph_count(), 0);
    assert_eq!(graphed.call_eagerly(&[&x]).unwrap()[0].int64_value(&[0]), served + 1);
}

fn names_the_op_and_both_values() {
    assert_refused(&["aten::mul", "0.2 in one run and 0.3 in"], |x, run| {
        Ok(x * (run as f64 / 10.0))
    });
}

fn sees_every_kind_of_cpu_state() {
    let (table, pair) = (on(GPU, &[0.0_f32; 20]), [on(GPU, &[1.0_f32]), on(GPU, &[2.0_f32])]);
    let pick = |run: i64| run as usize % 2;
    assert_refused(&["aten::sin", "aten::cos"], |x, run| {
        Ok([Tensor::sin, Tensor::cos][pick(run)](x))
    });
    assert_refused(&["aten::narrow", "2 in", "3 in"], |_, run| Ok(table.narrow(0, run, 1)));
    assert_refused(&["aten::add", "at 0x"], |x, run| Ok(x + &pair[pick(run)]));
    assert_refused(&["aten::neg", "result 2"], |x, run| Ok(x.chunk(2, 0)[pick(run)].neg()));
    assert_refused(&["return", "aten::sin"], |x, run| Ok(vec![x.sin(), x.cos()].remove(pick(run))));
    assert_refused(&["holding 2", "holding 3"], |x, run| Ok(x * Tensor::from(run)));
    assert_refused(&["tch_kernels::full"], |_, run| Ok(tk::full([1], run, (Kind::Int, GPU))?));
    assert_refused(&["tch_kernels::masked_fill"], |x, run| Ok(tk::masked_fill(x, &x.gt(0), run)?));
    let counter = Tensor::from(0);
    assert_refused(&["holding"], |x, _| Ok(x * counter.shallow_clone().g_add_scalar_(1)));
}

fn finds_a_change_in_the_captured_run() {
    assert_refused(&["aten::add", "0 in one run and 1 in"], |x, run| Ok(x + run / 4));
}

fn refuses_adam() {
    let weights = nn::VarStore::new(GPU);
    let weight = weights.root().zeros("weight", &[2]);
    let mut adam = nn::Adam::default().build(&weights, 0.01).unwrap();
    assert_refused(&["aten::div", "Adam"], |x, _| {
        adam.backward_step(&(&weight * x).sum(None));
        Ok(x.copy())
    });
}

fn names_a_wait_and_its_replacement() {
    for is_installed in [false, true] {
        if is_installed {
            tk::install().unwrap();
        }
        assert_refused(&["aten::item", "to_host"], |x, _| Ok(x * x.double_value(&[0])));
        assert_refused(&["aten::nonzero", "nonzero_padded"], |x, _| Ok(x.nonzero()));
        assert_refused(&["aten::index", "masked_select_padded"], |x, _| {
            Ok(x.index(&[Some(x.gt(0))]))
        });
        assert_refused(&["aten::to", "to_device"], |_, _| Ok(on(GPU, &[1, 2])));
        assert_refused(&["aten::where", "to_device"], |x, _| {
            Ok(x.where_self(&x.gt(0), &1.0.into()))
        });
    }
    assert_refused(&["tch_kernels::nonzero", "nonzero_padded"], |x, _| Ok(tk::nonzero(x)?));
    assert_refused(&["tch_kernels::to_host"], |x, _| Ok(tk::to_host(x).map(|_| x.copy())?));
    assert_refused(&["waits"], |x, _| {
        Ok(Stream::current(GPU)?.synchronize().map(|()| x.copy())?)
    });
}

fn says_that_the_function_ran_if_a_capture_fails() {
    let weight = on(GPU, &[1.0_f32]).set_requires_grad(true);
    let waits: [(&dyn Fn(), &str); 2] = [
        (&|| drop(on_gpu_ones().bincount(None::<Tensor>, 0)), "aten::bincount"),
        (&synchronize, "synchronizes the whole device"),
    ];
    fn on_gpu_ones() -> Tensor {
        Tensor::ones([2], (Kind::Int64, GPU))
    }
    for (wait, words) in waits {
        let (runs, total) = (Cell::new(0), on(GPU, &[0]));
        let mut graphed = Graphed::new(|_| {
            runs.set(runs.get() + 1);
            let total = total.shallow_clone().g_add_scalar_(1);
            (&weight * 2.0).sum(None).backward();
            if runs.get() == 5 {
                tch::no_grad(wait);
            }
            Ok(vec![total])
        });
        (0..4).for_each(|_| drop(graphed.call(&[]).unwrap()));
        let gradient = weight.grad().copy();
        let error = graphed.call(&[]).unwrap_err();
        assert!(matches!(error, Error::NotCapturable { ran: true, .. }), "{error:?}");
        assert_not_capturable(Err::<(), _>(error), &[words, "none of its GPU work"]);
        assert_not_capturable(graphed.call(&[]), &[words, "did not run"]);
        assert!(values::<i32>(&total) == [4] && weight.grad().equal(&gradient));
        assert_eq!(values::<i32>(&graphed.call_eagerly(&[]).unwrap()[0]), [5]);
    }
}

fn runs_eagerly_if_only_captures_fail() {
    let (x, eager_stream) = (on(GPU, &[1]), Stream::current(GPU).unwrap());
    let mut graphed = Graphed::new(|inputs| {
        anyhow::ensure!(Stream::current(GPU)? == eager_stream, "as if memory had run out");
        Ok(vec![inputs[0].neg()])
    });
    assert_eq!((0..20).filter(|_| graphed.call(&[&x]).is_err()).count(), 2);
}

fn refuses_to_clear_the_gradients_of_another_task() {
    let weights = nn::VarStore::new(GPU);
    let heads = ["a", "b"].map(|name| weights.root().ones(name, &[1]));
    let mut optimizer = nn::Sgd::default().build(&weights, 0.1).unwrap();
    let mut graphed = Graphed::new(|_| {
        optimizer.zero_grad();
        (&heads[0] * 2.0).sum(None).backward();
        Ok(vec![])
    });
    let refusal = (0..CALLS).try_for_each(|_| {
        (&heads[1] * 2.0).sum(None).backward();
        graphed.call(&[]).map(|_| assert!(!heads[1].grad().defined()))
    });
    assert_not_capturable(refusal, &["zero_grad outside"]);
}

fn refuses_tensors_that_come_and_go() {
    let mut hidden = on(GPU, &[0.0_f32]);
    assert_refused(&["keeps the result of aten::add"], |x, _| {
        hidden = &hidden + x;
        Ok(hidden.copy())
    });
    let mut log = Vec::new();
    assert_refused(&["keeps the result of tch_kernels::count_nonzero"], |x, _| {
        log.push(tk::count_nonzero(x, None)?);
        Ok(x.copy())
    });
    let latest = on(GPU, &[0.0_f32; 2]);
    assert_refused(&["keeps the result of aten::neg"], |x, _| {
        latest.shallow_clone().set_data(&x.neg());
        Ok(x.copy())
    });
    let mut inputs = Vec::new();
    assert_refused(&["keeps input 0"], |x, _| {
        inputs.push(x.detach());
        Ok(x.copy())
    });
    assert!(inputs.iter().all(|input| values::<f32>(input) == [1.0, 0.0]));
    let mut batches: Vec<_> = (0..CALLS).map(|at| on(GPU, &[at])).collect();
    assert_refused(&["drops", "as an input"], |x, _| Ok(x + batches.pop().unwrap()));
}

fn refuses_work_that_a_replay_would_miss() {
    let (side, table, other) =
        (Stream::new(GPU).unwrap(), on(CPU, &[1, 2]), on(GPU, &[0.0_f32; 2]));
    let random = || Tensor::rand([], (Kind::Float, CPU));
    assert_refused(&["aten::rand", "on the CPU"], |x, _| Ok(x * random().lt(2)));
    assert_refused(&["aten::sum", "CPU tensor"], |x, _| Ok(x * table.sum(None)));
    assert_refused(&["result 1", "GPU tensor"], |_, _| Ok(Tensor::from(1)));
    // In a capture this would run at once, on an input that is not yet there.
    assert_refused(&["aten::add_", "part of the capture"], |x, _| {
        let _ = side.scope(|| other.shallow_clone().g_add_(x));
        Ok(x.copy())
    });
    synchronize();
    assert_eq!(values::<f32>(&other), [3.0, 0.0]);
    assert_refused(&["manual_seed"], |x, _| {
        tch::manual_seed(1);
        Ok(x.rand_like())
    });
}

fn refuses_inputs_that_a_replay_cannot_serve() {
    fn check(words: &[&str], input: impl Fn() -> Tensor, f: impl Fn(&Tensor) -> Tensor) {
        let mut graphed = Graphed::new(|inputs| Ok(vec![f(&inputs[0])]));
        (0..2).for_each(|_| drop(graphed.call(&[&input()]).unwrap()));
        assert_not_capturable(graphed.call(&[&input()]), words);
    }
    let t = on(GPU, &[1.0_f32]);
    check(&["input 0", "to_device"], || Tensor::from(2), |scale| &t * scale);
    let reshaped = std::cell::RefCell::new(Vec::new());
    let input = || {
        reshaped.borrow_mut().push(t.copy());
        reshaped.borrow().last().unwrap().shallow_clone()
    };
    check(&["shape"], input, |x| x.shallow_clone().unsqueeze_(0));
    assert_eq!(Vec::from_iter(reshaped.take().iter().map(Tensor::dim)), [2, 2, 1]);
    check(
        &["input 0", "detached"],
        || t.copy().set_requires_grad(true),
        |x| {
            x.sum(None).backward();
            t.copy()
        },
    );
}

/// In an eager run the two are one stream, so only the capture shows the fault.
fn refuses_a_fork_from_a_stream_outside_the_capture() {
    let (main, side) = (Stream::current(GPU).unwrap(), Stream::new(GPU).unwrap());
    let mut graphed = Graphed::new(|inputs| {
        side.wait(&main.record()?)?;
        let doubled = side.scope(|| &inputs[0] * 2_i64);
        main.wait(&side.record()?)?;
        main.keep_alive(&doubled)?;
        Result::<_, Error>::Ok(vec![doubled + 1_i64])
    });
    for call in 0..CALLS {
        match graphed.call(&[&on(GPU, &[call])]) {
            Result::Ok(results) => assert_eq!(values::<i64>(&results[0]), [2 * call + 1]),
            refused => assert_not_capturable(refused, &["Stream::current"]),
        }
    }
    assert_eq!(graphed.graph_count(), 0);
}
