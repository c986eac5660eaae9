//! A GPT for characters, with 25M weights and attention written out, and its training step.

use std::cell::RefCell;

use anyhow::Result;
use tch_kernels::tch::{self, Kind, Tensor, nn};
use tch_kernels::{Error, Graph, Optimizer, autocast, fuse, wait_for_kernels};

use crate::harness::{GPU, installed};
use crate::{SETTLING_CALLS, Step};

const LAYERS: usize = 8;
const HIDDEN: i64 = 512;
const HEADS: i64 = 8;
const HEAD: i64 = HIDDEN / HEADS;
const CHARACTERS: i64 = 96;
const BATCH: i64 = 64;
const LENGTH: i64 = 128;
const DROPOUT: f64 = 0.1;

fn layer(path: nn::Path) -> impl Fn(Tensor, &Tensor) -> Tensor + use<> {
    let linear = |name, from, to| nn::linear(&path / name, from, to, Default::default());
    let [query, key, value, output] = ["q", "k", "v", "o"].map(|it| linear(it, HIDDEN, HIDDEN));
    let (up, down) = (linear("up", HIDDEN, 4 * HIDDEN), linear("down", 4 * HIDDEN, HIDDEN));
    let norms = [1, 2].map(|at| nn::layer_norm(&path / at, vec![HIDDEN], Default::default()));
    move |x, is_future| {
        let normed = x.apply(&norms[0]);
        let heads = |of| normed.apply(of).view([BATCH, LENGTH, HEADS, HEAD]).transpose(1, 2);
        let scores = heads(&query).matmul(&heads(&key).transpose(2, 3)) / (HEAD as f64).sqrt();
        let weights = scores.masked_fill(is_future, f64::NEG_INFINITY).softmax(-1, Kind::Float);
        let mixed = weights.dropout(DROPOUT, true).matmul(&heads(&value)).transpose(1, 2);
        let x = x + mixed.reshape([BATCH, LENGTH, HIDDEN]).apply(&output).dropout(DROPOUT, true);
        x.apply(&norms[1]).apply(&up).gelu("none").apply(&down).dropout(DROPOUT, true) + x
    }
}

/// Each starts from the same weights. It returns the loss.
fn training_step() -> Result<impl Fn() -> tch_kernels::Result<Tensor>> {
    tch::manual_seed(1);
    let weights = nn::VarStore::new(GPU);
    let root = weights.root();
    let embedding = nn::embedding(&root / "embedding", CHARACTERS, HIDDEN, Default::default());
    // aten sums its gradient by atomics, so no two runs could be compared if it were trained.
    let _ = embedding.ws.set_requires_grad(false);
    let positions = root.zeros("positions", &[LENGTH, HIDDEN]);
    let layers = Vec::from_iter((0..LAYERS).map(|at| layer(&root / at)));
    let norm = nn::layer_norm(&root / "norm", vec![HIDDEN], Default::default());
    let head = nn::linear(&root / "head", HIDDEN, CHARACTERS, Default::default());
    let is_future = Tensor::ones([LENGTH, LENGTH], (Kind::Bool, GPU)).triu(1);
    let [text, next] =
        [(); 2].map(|()| Tensor::randint(CHARACTERS, [BATCH, LENGTH], (Kind::Int64, GPU)));
    let optimizer = Optimizer::new(nn::AdamW::default(), &weights, 3e-4)?;
    Ok(move || {
        let loss = autocast(Kind::BFloat16, || {
            let x = (text.apply(&embedding) + &positions).dropout(DROPOUT, true);
            let logits =
                layers.iter().fold(x, |x, layer| layer(x, &is_future)).apply(&norm).apply(&head);
            logits.view([-1, CHARACTERS]).cross_entropy_for_logits(&next.view([-1]))
        })?;
        optimizer.backward_step_clip_norm(&loss, 1.0)?;
        Ok(loss.detach())
    })
}

fn recorded(step: impl Fn() -> Result<Tensor, Error> + 'static) -> Result<Step> {
    (0..SETTLING_CALLS).try_for_each(|_| step().map(|_| wait_for_kernels()))?;
    let (graph, loss) = Graph::capture(GPU, &step)?;
    let graph = RefCell::new(graph);
    Ok(Box::new(move || {
        let _weights = &step;
        graph.borrow_mut().replay()?;
        Ok(vec![loss.copy()])
    }))
}

/// A `Graph` of the step under `fuse`, and one under `install()`.
pub fn graphs() -> Result<[Step; 2]> {
    let step = training_step()?;
    let fused = recorded(move || fuse(&step)?)?;
    let step = training_step()?;
    Ok([fused, installed(|| recorded(step))?])
}
