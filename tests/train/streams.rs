//! An optimizer's calls take effect in program order, whichever streams they come from.

use tch::nn;

use crate::common::*;
use crate::model::*;

on_gpu!(gives_each_stalled_step_its_own_rate, steps_behind_a_stalled_setter);

/// Its weight starts at 0 and has the gradient 1. It has stepped at a rate of 0.
fn trainer(kind: Kind) -> (Model, Optimizer) {
    let model = Model::of(GPU, [Tensor::zeros([4], (kind, GPU))]);
    let optimizer = Optimizer::new(nn::Sgd::default(), &model.0, 0.0).unwrap();
    model.weights()[0].sum(None).backward();
    optimizer.step().unwrap();
    (model, optimizer)
}

/// Calls `check` with each way to step, and asserts where the weight then ends.
fn assert_ends_at(expected: f64, check: impl Fn(&Optimizer, &mut dyn FnMut())) {
    for (kind, is_graph) in [(Kind::Float, false), (Kind::Double, false), (Kind::Float, true)] {
        let (model, optimizer) = trainer(kind);
        let (mut graph, ()) = Graph::capture(GPU, || optimizer.step()).unwrap();
        synchronize();
        check(&optimizer, &mut || {
            if is_graph { graph.replay() } else { optimizer.step() }.unwrap()
        });
        synchronize();
        assert_eq!(model.all_weights().double_value(&[0]), expected, "{kind:?}, {is_graph}");
    }
}

fn gives_each_stalled_step_its_own_rate() {
    assert_ends_at(-111.0, |optimizer, step| {
        let side = Stream::new(GPU).unwrap();
        let stall = side.scope(Stall::start);
        for lr in [1.0, 10.0, 100.0] {
            optimizer.set_lr(lr).unwrap();
            side.scope(&mut *step);
        }
        assert!(stall.is_running(), "a call waited");
    });
}

fn steps_behind_a_stalled_setter() {
    assert_ends_at(-5.0, |optimizer, step| {
        Stall::start();
        optimizer.set_lr(5.0).unwrap();
        Stream::new(GPU).unwrap().scope(step);
    });
}
