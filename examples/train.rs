//! A small GPT with dropout, trained in f16 with loss scaling, accumulation, a schedule and
//! evaluation. It runs eagerly, under `fuse`, and with a stop half-way, always with the same bits.

mod common;

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::tch::{self, Device, Kind, Tensor, nn};
use tch_kernels::{LossScaling, Optimizer, autocast, fuse, rng_state, set_rng_state};

const LAYERS: usize = 4;
const HEADS: i64 = 4;
const HIDDEN: i64 = 128;
const VOCABULARY: i64 = 64;
const BATCH: i64 = 8;
const LENGTH: i64 = 32;
const DROPOUT: f64 = 0.1;
/// The batches whose gradients add up to one step.
const ACCUMULATION: i64 = 2;
const STEPS: i64 = 30;
const STEPS_TO_EVALUATION: i64 = 10;
const MAX_NORM: f64 = 1.0;

struct Gpt {
    weights: nn::VarStore,
    layers: nn::SequentialT,
}

impl Gpt {
    /// Each starts with the same weights.
    fn new(device: Device) -> Self {
        tch::manual_seed(1);
        let weights = nn::VarStore::new(device);
        let root = weights.root();
        let places = root.randn("places", &[LENGTH, HIDDEN], 0.0, 0.1);
        let embedding = nn::seq_t()
            .add(nn::embedding(&root / "words", VOCABULARY, HIDDEN, Default::default()))
            .add_fn(move |x| x + &places);
        let layers = (0..LAYERS)
            .fold(embedding, |layers, number| layers.add(block(&root / number)))
            .add(nn::layer_norm(&root / "norm", vec![HIDDEN], Default::default()))
            .add(nn::linear(&root / "logits", HIDDEN, VOCABULARY, Default::default()));
        Self { weights, layers }
    }

    /// Of predicting each next token.
    fn loss(&self, text: &Tensor, train: bool) -> Result<Tensor> {
        Ok(autocast(Kind::Half, || {
            let logits = text.narrow(1, 0, LENGTH).apply_t(&self.layers, train).flatten(0, 1);
            logits.cross_entropy_for_logits(&text.narrow(1, 1, LENGTH).flatten(0, 1))
        })?)
    }
}

fn block(path: nn::Path) -> impl nn::ModuleT + use<> {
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
    nn::func_t(move |x, train| {
        let x = x + x.apply(&attention).dropout(DROPOUT, train);
        x.apply(&feed_forward).dropout(DROPOUT, train) + x
    })
}

/// Rows that count up, each by its own stride.
fn batch(number: i64, device: Device) -> Tensor {
    let count = |end| Tensor::arange(end, (Kind::Int64, device));
    let strides = count(BATCH).remainder(3).unsqueeze(1) + 1_i64;
    (strides * count(LENGTH + 1) + 7 * number).remainder(VOCABULARY)
}

struct Run {
    model: Gpt,
    optimizer: Optimizer,
    device: Device,
}

impl Run {
    fn new(device: Device) -> Result<Self> {
        let (model, config) = (Gpt::new(device), nn::AdamW::default());
        // This scale is too large for f16, so the first steps are skipped until it has shrunk.
        let scaling = LossScaling { initial: 2_f64.powi(24), ..LossScaling::default() };
        let optimizer = Optimizer::with_loss_scaling(config, &model.weights, 1e-3, scaling)?;
        Ok(Self { model, optimizer, device })
    }

    /// Returns the losses of its evaluations.
    fn train(&self, steps: Range<i64>) -> Result<Tensor> {
        let Self { model, optimizer, device } = self;
        let mut losses = Vec::new();
        for step in steps {
            optimizer.set_lr(1e-3 / (1.0 + step as f64 / 20.0))?;
            optimizer.zero_grad()?;
            for number in step * ACCUMULATION..(step + 1) * ACCUMULATION {
                optimizer.backward(&(model.loss(&batch(number, *device), true)? / ACCUMULATION))?;
            }
            optimizer.step_clip_norm(MAX_NORM)?;
            if (step + 1) % STEPS_TO_EVALUATION == 0 {
                losses.push(tch::no_grad(|| model.loss(&batch(-1, *device), false))?);
            }
        }
        Ok(Tensor::stack(&losses, 0))
    }

    fn save(&self, folder: &Path) -> Result<()> {
        self.model.weights.save(folder.join("weights.safetensors"))?;
        self.optimizer.save(folder.join("optimizer.safetensors"))?;
        Ok(rng_state(self.device)?.save(folder.join("generator.pt"))?)
    }

    fn resume(folder: &Path, device: Device) -> Result<Self> {
        let mut run = Self::new(device)?;
        run.model.weights.load(folder.join("weights.safetensors"))?;
        run.optimizer.load(folder.join("optimizer.safetensors"))?;
        // This comes last, because making a model draws numbers.
        set_rng_state(device, &Tensor::load(folder.join("generator.pt"))?)?;
        Ok(run)
    }
}

fn main() -> Result<()> {
    let device = pick_device();
    // Some backward ops would otherwise add in another order on each run.
    tch_kernels::set_deterministic(true);

    let eager =
        timed(&format!("{} steps", 2 * STEPS), device, || Run::new(device)?.train(0..2 * STEPS))?;
    let fused = timed("the same under fuse", device, || {
        let run = Run::new(device)?;
        fuse(|| run.train(0..2 * STEPS))?
    })?;

    let (run, folder) = (Run::new(device)?, tempfile::tempdir()?);
    let before = run.train(0..STEPS)?;
    run.save(folder.path())?;
    let run = Run::resume(folder.path(), device)?;
    let resumed = Tensor::cat(&[before, run.train(STEPS..2 * STEPS)?], 0);

    let losses = Vec::<f32>::try_from(&eager)?;
    let scale = f64::try_from(run.optimizer.loss_scale()?)?;
    let skipped = i64::try_from(run.optimizer.skipped_steps()?)?;
    println!("The evaluations' losses are {losses:.3?}.");
    println!("The loss scale is {scale}, after {skipped} skipped steps.");
    ensure!(losses.last() < losses.first(), "the model has not learned");
    ensure!(fused.equal(&eager), "the losses under fuse differ");
    ensure!(resumed.equal(&eager), "the resumed losses differ");
    println!("The fused run and a resumed one have the eager run's losses, bit for bit.");
    Ok(())
}
