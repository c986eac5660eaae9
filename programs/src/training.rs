//! `Optimizer` on BERT-base in f32: its step alone, and a whole training step under `Graphed` and
//! in a `Graph`.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, ensure};
use rust_bert::bert::{BertConfig, BertForSequenceClassification};
use tch_kernels::tch::nn::{self, OptimizerConfig};
use tch_kernels::tch::{self, Kind, Tensor};
use tch_kernels::{Graph, Graphed, LossScaling, Optimizer, fuse, wait_for_kernels};

use crate::bert;
use crate::fused_adamw::FusedAdamW;
use crate::harness::{Bench, GPU, Plan, bytes};
use crate::report::Row;

const GROUP: &str = "training";
const LR: f64 = 1e-5;
/// Steps are timed this many at a time, so that the CPU can run ahead, as it does in training.
const STEPS: u32 = 10;
/// AdamW reads four tensors and writes three.
const PASSES: f64 = 7.0;

pub fn run(bench: &mut Bench) {
    bench.case(GROUP, "AdamW step", |case| step(case.target_of_floor(0.7)));
    bench.case(GROUP, "AdamW step, against aten's fused op", against_aten);
    for kind in [Kind::BFloat16, Kind::Half] {
        bench.case(GROUP, &format!("AdamW step, {kind:?} weights"), |case| {
            narrow_step(case, kind, nn::AdamW::default(), 22.0)
        });
        bench.case(GROUP, &format!("SGD step, {kind:?} weights"), |case| {
            narrow_step(case, kind, nn::Sgd::default(), 6.0)
        });
    }
    bench.case(GROUP, "AdamW step, with a norm under its limit", |case| clipped_step(case, 1.0));
    bench.case(GROUP, "AdamW step, with gradients clipped", |case| clipped_step(case, 0.99));
    for (name, max) in [("loss scaling", f64::INFINITY), ("loss scaling and clipping", 1e5)] {
        bench.case(GROUP, &format!("AdamW step, with {name}"), |case| scaled_step(case, max));
    }
    for (batch, length) in [(1, 64), (8, 128)] {
        for (way, target) in [(Way::Graphed, 2.8), (Way::Graph, 8.0)] {
            let name = format!("whole step in bf16 autocast, {batch} x {length} tokens, {way:?}");
            bench.case(GROUP, &name, |case| {
                whole_step(if batch == 1 { case.target(target) } else { case }, way, batch, length)
            });
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Graphed,
    Graph,
}

struct Classifier {
    weights: nn::VarStore,
    model: BertForSequenceClassification,
}

impl Classifier {
    /// Each has the same weights.
    fn new() -> Result<Self> {
        tch::manual_seed(1);
        let weights = nn::VarStore::new(GPU);
        let labels = [(0, "no".to_owned()), (1, "yes".to_owned())].into();
        let config = BertConfig { id2label: Some(labels), ..BertConfig::default() };
        let model = BertForSequenceClassification::new(weights.root(), &config)?;
        Ok(Self { weights, model })
    }

    /// Each also has the same gradients. They are normal noise, so their norm is about 10,500.
    fn with_gradients() -> Result<Self> {
        Self::with_gradients_in(Kind::Float)
    }

    fn with_gradients_in(kind: Kind) -> Result<Self> {
        let mut classifier = Self::new()?;
        classifier.weights.set_kind(kind);
        classifier.noisy_losses().for_each(|loss| loss.backward());
        Ok(classifier)
    }

    fn noisy_losses(&self) -> impl Iterator<Item = Tensor> {
        let weights = self.weights.trainable_variables().into_iter();
        weights.map(|weight| (&weight * weight.randn_like()).sum(None))
    }

    fn loss(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let (tokens, mask) = (inputs.first(), inputs.get(1));
        Ok(tch_kernels::autocast(Kind::BFloat16, || {
            let logits = self.model.forward_t(tokens, mask, None, None, None, true).logits;
            logits.cross_entropy_for_logits(&inputs[2])
        })?)
    }

    fn ours(&self) -> Result<Optimizer> {
        Ok(Optimizer::new(nn::AdamW::default(), &self.weights, LR)?)
    }

    fn stock(&self) -> Result<nn::Optimizer> {
        Ok(nn::AdamW::default().build(&self.weights, LR)?)
    }

    fn bytes(&self) -> f64 {
        self.weights.trainable_variables().iter().map(bytes).sum()
    }

    /// A step moves each weight by about `LR`.
    fn check_against(&self, other: &Self) -> Result<()> {
        let pairs = self.weights.trainable_variables().into_iter();
        for (ours, theirs) in pairs.zip(other.weights.trainable_variables()) {
            ensure!(ours.allclose(&theirs, 3e-7, LR / 100.0, false), "the weights differ");
        }
        Ok(())
    }
}

fn step(case: Plan) -> Result<Row> {
    let (ours, theirs) = (Classifier::with_gradients()?, Classifier::with_gradients()?);
    let (optimizer, mut stock) = (ours.ours()?, theirs.stock()?);
    optimizer.step()?;
    stock.step();
    ours.check_against(&theirs)?;
    let case = case.calls(STEPS).floor(PASSES * ours.bytes(), 0.0);
    let stock_step = || {
        stock.step();
        Ok(())
    };
    case.ours(|| Ok(optimizer.step()?)).baseline("tch", stock_step).run()
}

/// tch rounds such weights to the nearest, and so loses the updates. Results cannot be compared.
fn narrow_step<C>(case: Plan, kind: Kind, config: C, bytes_for_each_weight: f64) -> Result<Row>
where
    C: OptimizerConfig + Into<tch_kernels::OptimizerConfig> + Copy,
{
    let (ours, theirs) =
        (Classifier::with_gradients_in(kind)?, Classifier::with_gradients_in(kind)?);
    let optimizer = Optimizer::new(config, &ours.weights, LR)?;
    let mut stock = config.build(&theirs.weights, LR)?;
    let case = case.calls(STEPS).floor(bytes_for_each_weight * ours.bytes() / 2.0, 0.0);
    let stock_step = || {
        stock.step();
        Ok(())
    };
    case.ours(|| Ok(optimizer.step()?)).baseline("tch", stock_step).run()
}

fn against_aten(case: Plan) -> Result<Row> {
    let (ours, theirs) = (Classifier::with_gradients()?, Classifier::with_gradients()?);
    let (optimizer, mut aten) = (ours.ours()?, FusedAdamW::new(&theirs.weights, LR));
    optimizer.step()?;
    aten.step();
    ours.check_against(&theirs)?;
    let fused = || {
        aten.step();
        Ok(())
    };
    let case = case.target(1.0).calls(STEPS).floor(PASSES * ours.bytes(), 0.0);
    case.ours(|| Ok(optimizer.step()?)).baseline("_fused_adamw_", fused).run()
}

/// Clipping leaves the norm at its limit, so a limit must `shrink` to clip in every step. The floor
/// counts one more read of the gradients, and not the write of the clipped ones.
fn clipped_step(case: Plan, shrink: f64) -> Result<Row> {
    let (ours, theirs) = (Classifier::with_gradients()?, Classifier::with_gradients()?);
    let (optimizer, mut stock) = (ours.ours()?, theirs.stock()?);
    let limits = [(); 2].map(|()| Cell::new(if shrink < 1.0 { 1e4 } else { 1e5 }));
    let next = |limit: &Cell<f64>| limit.replace(limit.get() * shrink);
    let our_step = || Ok(optimizer.step_clip_norm(next(&limits[0]))?);
    let mut stock_step = || {
        stock.clip_grad_norm(next(&limits[1]));
        stock.step();
        Ok(())
    };
    our_step()?;
    stock_step()?;
    ours.check_against(&theirs)?;
    let case = case.target_of_floor(0.65).calls(STEPS).floor((PASSES + 1.0) * ours.bytes(), 0.0);
    case.ours(our_step).baseline("tch", stock_step).run()
}

/// Against a step that finds the norm, which also reads the gradients twice.
fn scaled_step(case: Plan, max: f64) -> Result<Row> {
    let (theirs, ours) = (Classifier::with_gradients()?, Classifier::new()?);
    // The same gradients serve every step, so their scale has to stay.
    let scaling = LossScaling { growth: 1.0, ..LossScaling::default() };
    let optimizer = Optimizer::with_loss_scaling(nn::AdamW::default(), &ours.weights, LR, scaling)?;
    ours.noisy_losses().try_for_each(|loss| optimizer.backward(&loss))?;
    let plain = theirs.ours()?;
    let our_step =
        || Ok(if max.is_finite() { optimizer.step_clip_norm(max) } else { optimizer.step() }?);
    let plain_step = || Ok(plain.step_clip_norm(max)?);
    our_step()?;
    plain_step()?;
    ours.check_against(&theirs)?;
    let case = case.target(0.95).calls(STEPS).floor((PASSES + 1.0) * ours.bytes(), 0.0);
    case.ours(our_step).baseline("ours with a norm", plain_step).run()
}

fn whole_step(case: Plan, way: Way, batch: i64, length: i64) -> Result<Row> {
    let [replayed, eager, theirs] = [Classifier::new()?, Classifier::new()?, Classifier::new()?];
    let [tokens, mask] = bert::inputs(batch, length);
    let inputs = [tokens, mask, Tensor::randint(2, [batch], (Kind::Int64, GPU))];
    let (replayed_optimizer, optimizer, mut stock) =
        (replayed.ours()?, eager.ours()?, theirs.stock()?);
    let train = |classifier: &Classifier, optimizer: &Optimizer, inputs: &[Tensor]| {
        let loss = classifier.loss(inputs)?;
        optimizer.backward_step_clip_norm(&loss, 1.0)?;
        anyhow::Ok(vec![loss])
    };
    let mut graphed = Graphed::new(|inputs| train(&replayed, &replayed_optimizer, inputs));
    let mut graph = None::<(Graph, Vec<Tensor>)>;
    // By then its kernels are compiled and checked.
    let mut steps_to_capture = 6;
    let mut replayed_step = || match (way, &mut graph) {
        (Way::Graphed, _) => Ok(graphed.call(&inputs.each_ref())?.remove(0)),
        (Way::Graph, Some((graph, loss))) => {
            Ok(graph.replay().map(|()| loss[0].detach().copy())?)
        }
        (Way::Graph, None) => {
            let step = || fuse(|| train(&replayed, &replayed_optimizer, &inputs))?;
            let loss = step()?.remove(0);
            steps_to_capture -= 1;
            if steps_to_capture == 0 {
                let as_ours = |error: anyhow::Error| tch_kernels::Error::Function(error.into());
                graph = Some(Graph::capture(GPU, || step().map_err(as_ours))?);
            }
            Ok(loss)
        }
    };
    let eager_step = || Ok(train(&eager, &optimizer, &inputs)?.remove(0));
    let mut stock_step = || {
        let loss = theirs.loss(&inputs)?;
        stock.backward_step_clip_norm(&loss, 1.0);
        Ok(loss)
    };

    let losses = |step: &mut dyn FnMut() -> Result<Tensor>| {
        tch::manual_seed(2);
        anyhow::Ok(Tensor::stack(
            &(0..8).map(|_| (step(), wait_for_kernels()).0).collect::<Result<Vec<_>>>()?,
            0,
        ))
    };
    let expected = losses(&mut stock_step)?;
    for ours in [losses(&mut replayed_step)?, losses(&mut { eager_step })?] {
        ensure!(
            ours.allclose(&expected, 0.05, 0.02, false),
            "the losses are {ours}, not {expected}"
        );
    }
    let case = case.calls(3).budget(Duration::from_secs(1));
    case.ours(replayed_step)
        .baseline("tch", stock_step)
        .also("eager with Optimizer", eager_step)
        .run()
}
