//! Backward passes and optimizer steps under `Graphed`.

use anyhow::Ok;
use tch::nn::{self, ModuleT, OptimizerConfig, RNN};

use crate::common::*;
use crate::graphed::assert_graphs;

on_each_device!(
    trains_a_whole_step,
    hands_gradients_to_an_optimizer_outside,
    accumulates_gradients_between_steps,
    sees_a_weight_frozen,
    trains_every_common_layer,
);

struct Trainer {
    weights: nn::VarStore,
    model: nn::SequentialT,
}

impl Trainer {
    fn new(device: Device) -> Self {
        tch::manual_seed(5);
        let weights = nn::VarStore::new(device);
        let root = weights.root();
        let model = nn::seq_t()
            .add(nn::linear(&root / "in", 8, 32, Default::default()))
            .add(nn::batch_norm1d(&root / "norm", 32, Default::default()))
            .add_fn_t(|x, train| {
                let x = x.view([-1, 1, 4, 8]).dropout(0.2, train);
                attention(&x, &x, 0.1, true).flatten(1, -1)
            })
            .add(nn::linear(&root / "out", 32, 1, Default::default()));
        Self { weights, model }
    }

    fn loss(&self, batch: &Tensor) -> Tensor {
        (self.model.forward_t(batch, true) - batch.sum_dim_intlist(1, true, None))
            .square()
            .mean(None)
    }

    /// The weights, the running statistics and the gradients.
    fn state(&self) -> Tensor {
        let mut variables = Vec::from_iter(self.weights.variables());
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        let parts = variables.iter().flat_map(|(_, t)| [t.detach(), t.grad()]);
        Tensor::cat(&Vec::from_iter(parts.filter(Tensor::defined).map(|t| t.view([-1]))), 0)
    }
}

type Step<'a> = &'a mut dyn FnMut(&[Tensor]) -> anyhow::Result<Vec<Tensor>>;

/// Runs 60 steps, on batches of two sizes, eagerly and under `Graphed`. `inside` is the function,
/// and `outside` follows each call.
fn assert_trains_alike(
    device: Device,
    config: impl OptimizerConfig + Copy,
    inside: impl Fn(&Trainer, &mut nn::Optimizer, &Tensor) -> Tensor,
    outside: impl Fn(&Trainer, &mut nn::Optimizer, i64),
    graphs: usize,
) {
    let train = |is_graphed: bool| {
        let trainer = Trainer::new(device);
        let optimizer = std::cell::RefCell::new(config.build(&trainer.weights, 0.01).unwrap());
        let step: Step =
            &mut |inputs| Ok(vec![inside(&trainer, &mut optimizer.borrow_mut(), &inputs[0])]);
        let mut history = Vec::new();
        let mut run = |call: &mut dyn FnMut(Tensor) -> Vec<Tensor>| {
            for at in 0..60 {
                let loss = call(Tensor::randn([4 + 4 * (at % 2), 8], (Kind::Float, device)));
                // Gradients that the caller keeps must change no more than in eager code.
                if (9..15).contains(&at) {
                    let weights = trainer.weights.trainable_variables();
                    history.extend(weights.iter().map(Tensor::grad).filter(Tensor::defined));
                }
                history.extend([loss[0].detach(), trainer.state()]);
                outside(&trainer, &mut optimizer.borrow_mut(), at);
            }
        };
        if is_graphed {
            let mut graphed = Graphed::new(step);
            run(&mut |batch| graphed.call(&[&batch]).unwrap());
            assert_graphs(&graphed, device, graphs);
        } else {
            run(&mut |batch| step(&[batch]).unwrap());
        }
        history
    };
    let (eager, graphed) = (train(false), train(true));
    assert_eq!(graphed.len(), eager.len());
    let differing = Vec::from_iter((0..eager.len()).filter(|&at| !graphed[at].equal(&eager[at])));
    assert_eq!(differing, [0; 0], "of {} losses, states and gradients", eager.len());
}

fn backward(trainer: &Trainer, _: &mut nn::Optimizer, batch: &Tensor) -> Tensor {
    let loss = trainer.loss(batch);
    loss.backward();
    loss
}

fn momentum() -> nn::Sgd {
    nn::Sgd { momentum: 0.9, wd: 0.01, ..Default::default() }
}

fn trains_a_whole_step(device: Device) {
    for autocasts in [false, true] {
        let step = |trainer: &Trainer, optimizer: &mut nn::Optimizer, batch: &Tensor| {
            let loss = tch::autocast(autocasts, || trainer.loss(batch));
            optimizer.backward_step(&loss);
            loss
        };
        assert_trains_alike(device, momentum(), step, |_, _, _| (), 2);
    }
    let clears_last = |trainer: &Trainer, optimizer: &mut nn::Optimizer, batch: &Tensor| {
        let loss = backward(trainer, optimizer, batch);
        optimizer.step();
        optimizer.zero_grad();
        loss
    };
    assert_trains_alike(device, nn::RmsProp::default(), clears_last, |_, _, _| (), 2);
}

fn hands_gradients_to_an_optimizer_outside(device: Device) {
    let step = |_: &Trainer, optimizer: &mut nn::Optimizer, at| {
        optimizer.set_lr(0.01 / (1 + at) as f64);
        optimizer.clip_grad_norm(1.0);
        optimizer.step();
        // Late in the run, one call finds gradients to add to.
        if at != 20 {
            optimizer.zero_grad();
        }
    };
    assert_trains_alike(device, nn::Adam::default(), backward, step, 2);
}

fn accumulates_gradients_between_steps(device: Device) {
    let step = |trainer: &Trainer, optimizer: &mut nn::Optimizer, at| {
        if at % 3 == 2 {
            optimizer.step();
            trainer.weights.trainable_variables().iter_mut().for_each(Tensor::zero_grad);
        }
    };
    assert_trains_alike(device, momentum(), backward, step, 2);
    // The optimizer drops the gradients, so each size of batch has a graph that makes them, and one
    // that adds to them.
    for period in [3, 5] {
        let step = |_: &Trainer, optimizer: &mut nn::Optimizer, at| {
            if at % period == period - 1 {
                optimizer.step();
                optimizer.zero_grad();
            }
        };
        assert_trains_alike(device, momentum(), backward, step, 4);
    }
}

fn sees_a_weight_frozen(device: Device) {
    let step = |trainer: &Trainer, optimizer: &mut nn::Optimizer, batch: &Tensor| {
        let loss = trainer.loss(batch);
        optimizer.backward_step(&loss);
        loss
    };
    let freeze = |trainer: &Trainer, _: &mut nn::Optimizer, at| {
        let _ = trainer.weights.variables()["in.weight"].set_requires_grad(at < 11);
    };
    // One graph from before is never called for again, and so stays.
    assert_trains_alike(device, momentum(), step, freeze, 3);
}

/// Some of these sum by atomics, so the losses agree only closely.
fn trains_every_common_layer(device: Device) {
    let train = |is_graphed: bool, autocasts: bool| {
        tch::manual_seed(5);
        let weights = nn::VarStore::new(device);
        let root = weights.root();
        let embedding = nn::embedding(&root / "embedding", 50, 16, Default::default());
        let vision = nn::seq_t()
            .add(nn::conv2d(
                &root / "conv",
                4,
                4,
                3,
                nn::ConvConfig { padding: 1, ..Default::default() },
            ))
            .add(nn::batch_norm2d(&root / "batch", 4, Default::default()))
            .add_fn(|x| x.max_pool2d([1, 1], [1, 1], [0, 0], [1, 1], false).gelu("none"))
            .add(nn::layer_norm(&root / "layer", vec![16], Default::default()));
        let lstm = nn::lstm(&root / "lstm", 16, 16, Default::default());
        let mut optimizer = momentum().build(&weights, 0.01).unwrap();
        let mut step = Graphed::new(|inputs| {
            let loss = tch::autocast(autocasts, || {
                let x = vision.forward_t(&inputs[0].apply(&embedding), true).to_kind(Kind::Float);
                let x = attention(&(&x * 0.5), &x, 0.1, false);
                let logits = lstm.seq(&x.flatten(1, 2)).0.matmul(&embedding.ws.tr());
                logits.flatten(0, 1).cross_entropy_for_logits(&inputs[0].view([-1]))
            });
            optimizer.backward_step_clip(&loss, 1.0);
            Ok(vec![loss])
        });
        let mut losses = Vec::new();
        for _ in 0..12 {
            let tokens = Tensor::randint(50, [2, 4, 8], (Kind::Int64, device));
            let call = if is_graphed { Graphed::call } else { Graphed::call_eagerly };
            losses.extend(call(&mut step, &[&tokens]).unwrap());
        }
        assert_graphs(&step, device, usize::from(is_graphed));
        Tensor::stack(&losses, 0)
    };
    for autocasts in [false, true] {
        let (graphed, eager) = (train(true, autocasts), train(false, autocasts));
        assert!(graphed.allclose(&eager, 1e-3, 0.0, false), "{graphed} {eager}");
    }
}
