//! A decoder that samples one token at a time, eagerly and under `Graphed`.
//!
//! Every step has the same shapes: the KV cache has its full length from the start, and the
//! position is a tensor. An op that took it as a number in Rust could not be replayed.

mod common;

use anyhow::{Result, ensure};
use common::{pick_device, timed};
use tch_kernels::Graphed;
use tch_kernels::tch::{self, Device, Kind, Tensor, nn};

const LAYERS: usize = 8;
const HEADS: i64 = 8;
const HEAD: i64 = 32;
const HIDDEN: i64 = HEADS * HEAD;
const VOCABULARY: i64 = 4096;
const TOKENS: i64 = 128;

struct Layer {
    attention_norm: nn::LayerNorm,
    query_key_value: nn::Linear,
    output: nn::Linear,
    feed_forward: nn::Sequential,
    keys: Tensor,
    values: Tensor,
}

impl Layer {
    fn new(path: nn::Path) -> Self {
        let norm = |name| nn::layer_norm(&path / name, vec![HIDDEN], Default::default());
        let linear = |name, from, to| nn::linear(&path / name, from, to, Default::default());
        let cache = || Tensor::zeros([HEADS, TOKENS, HEAD], (Kind::Float, path.device()));
        Self {
            attention_norm: norm("attention_norm"),
            query_key_value: linear("query_key_value", HIDDEN, 3 * HIDDEN),
            output: linear("output", HIDDEN, HIDDEN),
            feed_forward: nn::seq()
                .add(norm("feed_forward_norm"))
                .add(linear("up", HIDDEN, 4 * HIDDEN))
                .add_fn(Tensor::relu)
                .add(linear("down", 4 * HIDDEN, HIDDEN)),
            keys: cache(),
            values: cache(),
        }
    }

    fn forward(&self, x: Tensor, position: &Tensor, is_ahead: &Tensor) -> Tensor {
        let parts = x.apply(&self.attention_norm).apply(&self.query_key_value);
        let parts = parts.view([3, HEADS, 1, HEAD]);
        let keys = self.keys.shallow_clone().index_copy_(1, position, &parts.get(1));
        let values = self.values.shallow_clone().index_copy_(1, position, &parts.get(2));
        let scores = parts.get(0).matmul(&keys.transpose(1, 2)) / (HEAD as f64).sqrt();
        let weights = scores.masked_fill(is_ahead, f64::NEG_INFINITY).softmax(-1, None);
        let x = x + weights.matmul(&values).view([1, HIDDEN]).apply(&self.output);
        x.apply(&self.feed_forward) + x
    }
}

/// Runs `step` from a token and its position to the next of each, and returns all the tokens.
fn generate(
    device: Device,
    mut step: impl FnMut(&Tensor, &Tensor) -> Result<Vec<Tensor>>,
) -> Result<Vec<i64>> {
    tch::manual_seed(1);
    let mut position = Tensor::zeros([1], (Kind::Int64, device));
    let mut tokens = vec![position.copy()];
    for at in 0..TOKENS as usize {
        let mut next = step(&tokens[at], &position)?;
        position = next.remove(1);
        tokens.extend(next);
    }
    Ok(Tensor::cat(&tokens, 0).try_into()?)
}

fn main() -> Result<()> {
    let device = pick_device();
    let weights = nn::VarStore::new(device);
    let root = weights.root();
    let embedding = |name, rows| nn::embedding(&root / name, rows, HIDDEN, Default::default());
    let (words, places) = (embedding("words", VOCABULARY), embedding("places", TOKENS));
    let layers: Vec<_> = (0..LAYERS).map(|layer| Layer::new(&root / layer)).collect();

    let step = |inputs: &[Tensor]| {
        let _inference = tch::no_grad_guard();
        let (token, position) = (&inputs[0], &inputs[1]);
        let is_ahead = Tensor::arange(TOKENS, (Kind::Int64, device)).gt_tensor(position);
        let x = token.apply(&words) + position.apply(&places);
        let x = layers.iter().fold(x, |x, layer| layer.forward(x, position, &is_ahead));
        let odds = (x.matmul(&words.ws.tr()) / HIDDEN as f64).softmax(-1, None);
        anyhow::Ok(vec![odds.multinomial(1, false).view([1]), position + 1_i64])
    };

    let eager = timed(&format!("{TOKENS} tokens, eagerly"), device, || {
        generate(device, |token, position| step(&[token, position].map(Tensor::shallow_clone)))
    })?;
    let mut graphed = Graphed::new(step);
    let replayed = timed(&format!("{TOKENS} tokens, under Graphed"), device, || {
        generate(device, |token, position| Ok(graphed.call(&[token, position])?))
    })?;
    ensure!(replayed == eager, "the tokens differ");
    println!("The tokens are equal, and start with {:?}.", &eager[1..7]);
    Ok(())
}
