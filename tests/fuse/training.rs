//! Backward passes and optimizers.

use std::cell::{Cell, RefCell};

use tch::nn::{self, ModuleT, OptimizerConfig};

use crate::common::*;
use crate::ways::*;

on_each_device!(
    trains_with_each_of_tchs_optimizers,
    trains_in_mixed_precision_and_clips,
    steps_in_a_rare_branch,
    steps_outside_the_function,
    follows_a_learning_rate_and_a_frozen_weight,
    clears_the_gradients_of_another_task,
    leaves_a_kept_gradient_alone,
    adds_to_a_kept_gradient,
    steps_in_a_second_function,
    trains_a_sparse_embedding,
    changes_an_input_with_history,
);

struct Trainer {
    weights: nn::VarStore,
    model: nn::SequentialT,
    optimizer: RefCell<nn::Optimizer>,
}

impl Trainer {
    fn new(device: Device, config: impl OptimizerConfig) -> Self {
        let weights = nn::VarStore::new(device);
        let root = weights.root();
        let model = nn::seq_t()
            .add(nn::linear(&root / "in", 8, 32, Default::default()))
            .add(nn::batch_norm1d(&root / "norm", 32, Default::default()))
            .add_fn_t(|x, train| {
                let x = x.view([-1, 1, 4, 8]).dropout(0.2, train);
                (attention(&x, &x, 0.1, true) + attention(&x, &x, 0.0, false)).flatten(1, -1)
            })
            .add(nn::linear(&root / "out", 32, 1, Default::default()));
        let optimizer = RefCell::new(config.build(&weights, 0.01).unwrap());
        Self { weights, model, optimizer }
    }

    fn loss(&self, batch: &Tensor) -> Tensor {
        let target = batch.sum_dim_intlist(1, true, None);
        (self.model.forward_t(batch, true) - target).square().mean(None)
    }

    /// The weights, the running statistics and the gradients.
    fn state(&self) -> Tensor {
        let mut variables = Vec::from_iter(self.weights.variables());
        variables.sort_by(|a, b| a.0.cmp(&b.0));
        let parts = variables.iter().flat_map(|(_, t)| [t.detach(), t.grad()]);
        Tensor::cat(&Vec::from_iter(parts.filter(Tensor::defined).map(|t| t.view([-1]))), 0)
    }
}

/// Runs 48 steps on batches of two sizes. `inside` is the function, and `outside` follows each call.
#[track_caller]
fn assert_trains_alike(
    device: Device,
    config: impl OptimizerConfig + Copy,
    inside: impl Fn(&Trainer, &Tensor, i64) -> Tensor,
    outside: impl Fn(&Trainer, i64),
) {
    assert_alike(device, |way| {
        let (trainer, step) = (Trainer::new(device, config), Cell::new(0));
        let mut call = way.wrap(|batch| vec![inside(&trainer, &batch[0], step.get())]);
        let mut history = Vec::new();
        for number in 0..48 {
            step.set(number);
            history.push(call(&[&floats(&[4 + 4 * (number % 2), 8], device)])[0].detach());
            history.push(trainer.state());
            outside(&trainer, number);
        }
        history
    });
}

fn momentum() -> nn::Sgd {
    nn::Sgd { momentum: 0.9, wd: 0.01, ..Default::default() }
}

fn backward(trainer: &Trainer, batch: &Tensor, _: i64) -> Tensor {
    let loss = trainer.loss(batch);
    loss.backward();
    loss
}

fn whole_step(trainer: &Trainer, batch: &Tensor, _: i64) -> Tensor {
    let loss = trainer.loss(batch);
    trainer.optimizer.borrow_mut().backward_step(&loss);
    loss
}

fn trains_with_each_of_tchs_optimizers(device: Device) {
    assert_trains_alike(device, momentum(), whole_step, |_, _| ());
    assert_trains_alike(device, nn::Adam::default(), whole_step, |_, _| ());
    assert_trains_alike(device, nn::AdamW::default(), whole_step, |_, _| ());
    assert_trains_alike(device, nn::RmsProp::default(), whole_step, |_, _| ());
}

fn trains_in_mixed_precision_and_clips(device: Device) {
    let step = |trainer: &Trainer, batch: &Tensor, number| {
        let loss = match number % 4 < 2 {
            true => tch::autocast(true, || trainer.loss(batch)),
            false => tk::autocast(Kind::BFloat16, || trainer.loss(batch)).unwrap(),
        };
        trainer.optimizer.borrow_mut().backward_step_clip_norm(&loss, 1.0);
        loss
    };
    assert_trains_alike(device, momentum(), step, |_, _| ());
}

fn step_every(period: i64, trainer: &Trainer, number: i64) {
    if number % period == period - 1 {
        trainer.optimizer.borrow_mut().step();
        trainer.optimizer.borrow_mut().zero_grad();
    }
}

fn steps_in_a_rare_branch(device: Device) {
    let accumulate = |trainer: &Trainer, batch: &Tensor, number| {
        (backward(trainer, batch, number), step_every(16, trainer, number)).0
    };
    assert_trains_alike(device, momentum(), accumulate, |_, _| ());
}

fn steps_outside_the_function(device: Device) {
    for period in [1, 3] {
        assert_trains_alike(device, momentum(), backward, |t, at| step_every(period, t, at));
    }
}

fn follows_a_learning_rate_and_a_frozen_weight(device: Device) {
    assert_trains_alike(device, momentum(), whole_step, |trainer, number| {
        let _ = trainer.weights.variables()["in.weight"].set_requires_grad(number < 20);
        trainer.optimizer.borrow_mut().set_lr(if number < 35 { 0.01 } else { 0.0 });
    });
}

fn clears_the_gradients_of_another_task(device: Device) {
    let results = assert_alike(device, |way| {
        let weights = nn::VarStore::new(device);
        let heads = ["a", "b"].map(|name| weights.root().ones(name, &[1]));
        let mut optimizer = nn::Sgd::default().build(&weights, 0.1).unwrap();
        let mut call = way.wrap(|_| {
            optimizer.backward_step(&slow_copy(&heads[0]).sum(None));
            vec![]
        });
        (0..CALLS).for_each(|_| drop(call(&[])));
        for _ in 0..2 {
            call(&[]);
            heads[1].sum(None).backward();
        }
        vec![heads[0].copy(), heads[1].copy(), heads[1].grad()]
    });
    assert_eq!(last(&results), [1.0]);
}

fn leaves_a_kept_gradient_alone(device: Device) {
    let results = assert_alike(device, |way| {
        let weights = nn::VarStore::new(device);
        let weight = weights.root().ones("weight", &[1]);
        let mut optimizer = nn::Sgd::default().build(&weights, 0.0).unwrap();
        let mut call = way.wrap(|x| {
            optimizer.backward_step(&(slow_copy(&weight) * &x[0]).sum(None));
            vec![]
        });
        let keep = |number| (call(&[&(range(1, device) + number)]), weight.grad()).1;
        vec![Tensor::cat(&Vec::from_iter((0..CALLS).map(keep)), 0)]
    });
    assert_eq!(last(&results), values::<f32>(&range(CALLS, CPU)));
}

fn adds_to_a_kept_gradient(device: Device) {
    let results = assert_alike(device, |way| {
        let mut weight = range(1, device).set_requires_grad(true);
        let (shared, mut kept) = (weight.shallow_clone(), Vec::new());
        let mut call = way.wrap(|_| (slow_copy(&shared).sum(None).backward(), vec![]).1);
        let mut optimizer = {
            let weights = nn::VarStore::new(device);
            add_variable(&weights, "weight", weight.shallow_clone(), Some(0));
            nn::Sgd::default().build(&weights, 0.0).unwrap()
        };
        for round in 0..CALLS {
            if round % 4 == 3 {
                weight.zero_grad()
            } else {
                optimizer.zero_grad()
            }
            call(&[]);
            kept.push(weight.grad());
            (0..2).for_each(|_| drop(call(&[])));
        }
        kept
    });
    assert_eq!(last(&results), [3.0]);
}

fn steps_in_a_second_function(device: Device) {
    assert_alike(device, |way| {
        let trainer = Trainer::new(device, momentum());
        let mut first = way.wrap(|batch| vec![backward(&trainer, &batch[0], 0)]);
        let mut second = way.wrap(|_| (step_every(1, &trainer, 0), vec![]).1);
        for _ in 0..2 * CALLS {
            first(&[&floats(&[4, 8], device)]);
            second(&[]);
        }
        vec![trainer.state()]
    });
}

fn trains_a_sparse_embedding(device: Device) {
    assert_alike(device, |way| {
        let weights = nn::VarStore::new(device);
        let config = nn::EmbeddingConfig { sparse: true, ..Default::default() };
        let embedding = nn::embedding(weights.root(), 20, 4, config);
        let mut optimizer = nn::Sgd::default().build(&weights, 0.1).unwrap();
        way.repeat(
            |_| Tensor::randperm(20, (Kind::Int64, device)).narrow(0, 0, 5),
            |tokens| {
                optimizer.backward_step(&slow_copy(&tokens.apply(&embedding)).square().sum(None));
                vec![slow_copy(&embedding.ws.detach())]
            },
        )
    });
}

fn changes_an_input_with_history(device: Device) {
    assert_alike(device, |way| {
        let weight = floats(&[9], device).set_requires_grad(true);
        let mut call = way.wrap(|x| vec![slow_copy(&x[0].shallow_clone().relu_())]);
        for _ in 0..CALLS {
            let hidden = &weight * 2.0;
            call(&[&hidden]);
            hidden.sum(None).backward();
        }
        vec![weight.grad()]
    });
}
