//! A small GPT, trained three ways: with tch's optimizer, with ours, and with the whole step under
//! `Graphed`. Then a run is stopped, saved and resumed.

mod common;

use std::ops::Range;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::nn::{self, OptimizerConfig};
use tch_kernels::tch::{self, Device, Kind, Tensor};
use tch_kernels::{Graphed, Optimizer, autocast};

const LAYERS: usize = 4;
const HEADS: i64 = 4;
const HIDDEN: i64 = 128;
const VOCABULARY: i64 = 64;
const BATCH: i64 = 8;
const LENGTH: i64 = 32;
const STEPS: i64 = 50;
const MAX_NORM: f64 = 1.0;

struct Gpt {
    weights: nn::VarStore,
    layers: nn::Sequential,
}

impl Gpt {
    /// Each starts with the same weights.
    fn new(device: Device) -> Self {
        tch::manual_seed(1);
        let weights = nn::VarStore::new(device);
        let root = weights.root();
        let places = root.randn("places", &[LENGTH, HIDDEN], 0.0, 0.1);
        let embedding = nn::seq()
            .add(nn::embedding(&root / "words", VOCABULARY, HIDDEN, Default::default()))
            .add_fn(move |x| x + &places);
        let layers = (0..LAYERS)
            .fold(embedding, |layers, number| layers.add(block(&root / number)))
            .add(nn::layer_norm(&root / "norm", vec![HIDDEN], Default::default()))
            .add(nn::linear(&root / "logits", HIDDEN, VOCABULARY, Default::default()));
        Self { weights, layers }
    }

    /// Of predicting each next token.
    fn loss(&self, text: &Tensor) -> Result<Tensor> {
        Ok(autocast(Kind::BFloat16, || {
            let logits = text.narrow(1, 0, LENGTH).apply(&self.layers).flatten(0, 1);
            logits.cross_entropy_for_logits(&text.narrow(1, 1, LENGTH).flatten(0, 1))
        })?)
    }
}

fn block(path: nn::Path) -> impl nn::Module + use<> {
    let norm = |name| nn::layer_norm(&path / name, vec![HIDDEN], Default::default());
    let linear = |name, from, to| nn::linear(&path / name, from, to, Default::default());
    let attention = nn::seq()
        .add(norm("attention_norm"))
        .add(linear("query_key_value", HIDDEN, 3 * HIDDEN))
        .add_fn(|x| {
            let parts = x.view([BATCH, LENGTH, 3 * HEADS, -1]).transpose(1, 2).chunk(3, 1);
            let scores = parts[0].matmul(&parts[1].mt()) / ((HIDDEN / HEADS) as f64).sqrt();
            let is_ahead = Tensor::ones([LENGTH, LENGTH], (Kind::Bool, x.device())).triu(1);
            let shares = scores.masked_fill(&is_ahead, f64::NEG_INFINITY).softmax(-1, None);
            shares.matmul(&parts[2]).transpose(1, 2).flatten(2, 3)
        })
        .add(linear("output", HIDDEN, HIDDEN));
    let feed_forward = nn::seq()
        .add(norm("feed_forward_norm"))
        .add(linear("up", HIDDEN, 4 * HIDDEN))
        .add_fn(|x| x.gelu("none"))
        .add(linear("down", 4 * HIDDEN, HIDDEN));
    nn::func(move |x| {
        let x = x + x.apply(&attention);
        x.apply(&feed_forward) + x
    })
}

/// Rows that count up, each by its own stride.
fn batch(step: i64, device: Device) -> Tensor {
    let count = |end| Tensor::arange(end, (Kind::Int64, device));
    let strides = count(BATCH).remainder(3).unsqueeze(1) + 1_i64;
    (strides * count(LENGTH + 1) + 7 * step).remainder(VOCABULARY)
}

/// Calls `step` with each learning rate and batch, and returns the losses.
fn train(
    steps: Range<i64>,
    device: Device,
    mut step: impl FnMut(f64, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let losses =
        steps.map(|at| Ok(step(1e-3 / (1.0 + at as f64 / 20.0), &batch(at, device))?.detach()));
    Ok(Tensor::stack(&losses.collect::<Result<Vec<_>>>()?, 0))
}

/// Trains for `STEPS` to warm up, and times as many more. Returns the losses of those.
fn timed_training(
    label: &str,
    device: Device,
    mut step: impl FnMut(f64, &Tensor) -> Result<Tensor>,
) -> Result<Tensor> {
    let mut done = 0;
    timed(&format!("{STEPS} steps, {label}"), device, || {
        done += STEPS;
        train(done - STEPS..done, device, &mut step)
    })
}

fn eager_step(model: &Gpt, optimizer: &Optimizer, lr: f64, text: &Tensor) -> Result<Tensor> {
    optimizer.set_lr(lr)?;
    let loss = model.loss(text)?;
    optimizer.backward_step_clip_norm(&loss, MAX_NORM)?;
    Ok(loss)
}

/// Stops half-way, and goes on from files. Returns the losses of the second half.
fn resumed_training(device: Device) -> Result<Tensor> {
    let folder = tempfile::tempdir()?;
    let [weights, state] =
        ["weights.safetensors", "optimizer.safetensors"].map(|name| folder.path().join(name));
    {
        let model = Gpt::new(device);
        let optimizer = Optimizer::new(nn::AdamW::default(), &model.weights, 1e-3)?;
        drop(train(0..STEPS, device, |lr, text| eager_step(&model, &optimizer, lr, text))?);
        model.weights.save(&weights)?;
        optimizer.save(&state)?;
    }
    let mut model = Gpt::new(device);
    let optimizer = Optimizer::new(nn::AdamW::default(), &model.weights, 1e-3)?;
    model.weights.load(weights)?;
    optimizer.load(state)?;
    train(STEPS..2 * STEPS, device, |lr, text| eager_step(&model, &optimizer, lr, text))
}

fn main() -> Result<()> {
    let device = pick_device();

    let model = Gpt::new(device);
    let mut optimizer = nn::AdamW::default().build(&model.weights, 1e-3)?;
    let stock = timed_training("tch's optimizer", device, |lr, text| {
        optimizer.set_lr(lr);
        let loss = model.loss(text)?;
        optimizer.backward_step_clip_norm(&loss, MAX_NORM);
        Ok(loss)
    })?;

    let model = Gpt::new(device);
    let optimizer = Optimizer::new(nn::AdamW::default(), &model.weights, 1e-3)?;
    let fused =
        timed_training("ours", device, |lr, text| eager_step(&model, &optimizer, lr, text))?;

    let model = Gpt::new(device);
    let optimizer = Optimizer::new(nn::AdamW::default(), &model.weights, 1e-3)?;
    let mut step = Graphed::new(|inputs| {
        let loss = model.loss(&inputs[0])?;
        optimizer.backward_step_clip_norm(&loss, MAX_NORM)?;
        anyhow::Ok(vec![loss])
    });
    let replayed = timed_training("ours under Graphed", device, |lr, text| {
        optimizer.set_lr(lr)?;
        Ok(step.call(&[text])?.remove(0))
    })?;

    let [a, b, c] = [&stock, &fused, &replayed].map(|losses| losses.double_value(&[STEPS - 1]));
    println!("The last losses are {a:.4}, {b:.4} and {c:.4}.");
    println!("The last gradient's norm is {:.4}.", optimizer.grad_norm()?.double_value(&[]));
    // bf16 magnifies the optimizers' differences in rounding.
    ensure!(fused.allclose(&stock, 0.03, 0.01, false), "the losses differ from tch's");
    ensure!(replayed.equal(&fused), "the replayed losses differ");
    ensure!(resumed_training(device)?.equal(&fused), "the resumed losses differ");
    println!("The replayed run and a resumed one have the eager run's losses, bit for bit.");
    Ok(())
}
