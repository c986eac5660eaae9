//! A Llama-style decoder with eager attention, in the sizes of Llama 3.2 1B.

use anyhow::Result;
use tch_kernels::tch::nn::{self, Module};
use tch_kernels::tch::{self, Kind, Tensor};

use crate::harness::GPU;
use crate::{Model, Step};

const LAYERS: usize = 16;
const HIDDEN: i64 = 2048;
const FEED_FORWARD: i64 = 8192;
const HEADS: i64 = 32;
const KEY_HEADS: i64 = 8;
const HEAD: i64 = HIDDEN / HEADS;
const VOCABULARY: i64 = 128_256;
const KIND: Kind = Kind::BFloat16;

/// It is drawn in place. Temporaries would leave holes among the weights, which hide memory use.
const INIT: nn::Init = nn::Init::Uniform { lo: -0.035, up: 0.035 };

fn projection(path: nn::Path, from: i64, to: i64) -> nn::Linear {
    nn::linear(path, from, to, nn::LinearConfig { ws_init: INIT, bs_init: None, bias: false })
}

fn rms_norm(x: &Tensor, weight: &Tensor) -> Tensor {
    let x = x.to_kind(Kind::Float);
    let mean_square = x.square().mean_dim(-1, true, None);
    weight * (x * (mean_square + 1e-5).rsqrt()).to_kind(KIND)
}

/// What every layer needs to know of the positions.
pub struct Positions {
    cos: Tensor,
    sin: Tensor,
    causal_mask: Option<Tensor>,
}

impl Positions {
    pub fn new(length: i64) -> Self {
        let floats = (Kind::Float, GPU);
        let exponents = Tensor::arange_start_step(0, HEAD, 2, floats) / -HEAD as f64;
        let angles = Tensor::arange(length, floats).outer(&Tensor::pow_scalar(5e5, &exponents));
        let angles = Tensor::cat(&[&angles, &angles], -1);
        Self {
            cos: angles.cos().to_kind(KIND),
            sin: angles.sin().to_kind(KIND),
            causal_mask: Some(
                Tensor::full([length, length], f64::NEG_INFINITY, (KIND, GPU)).triu(1),
            ),
        }
    }

    /// Of one token that sees all of a growing cache.
    pub fn at(&self, position: i64) -> Self {
        let [cos, sin] = [&self.cos, &self.sin].map(|all| all.narrow(0, position, 1));
        Self { cos, sin, causal_mask: None }
    }

    /// Of one token in a static cache.
    pub fn select(&self, position: &Tensor) -> Self {
        let row = |all: &Tensor| all.index_select(0, position);
        Self {
            cos: row(&self.cos),
            sin: row(&self.sin),
            causal_mask: self.causal_mask.as_ref().map(row),
        }
    }

    fn mask(&self, scores: Tensor) -> Tensor {
        self.causal_mask.iter().fold(scores, |scores, mask| scores + mask)
    }

    fn rotate(&self, x: &Tensor) -> Tensor {
        let halves = x.chunk(2, -1);
        x * &self.cos + Tensor::cat(&[&-&halves[1], &halves[0]], -1) * &self.sin
    }
}

/// Takes the new keys or values, and returns all that attention sees. Each layer calls it twice.
pub type Cache<'a> = &'a mut dyn FnMut(Tensor) -> Tensor;

struct Layer {
    attention_norm: Tensor,
    query: nn::Linear,
    key: nn::Linear,
    value: nn::Linear,
    output: nn::Linear,
    feed_forward_norm: Tensor,
    gate: nn::Linear,
    up: nn::Linear,
    down: nn::Linear,
}

impl Layer {
    fn new(path: nn::Path) -> Self {
        Self {
            attention_norm: path.ones("attention_norm", &[HIDDEN]),
            query: projection(&path / "query", HIDDEN, HIDDEN),
            key: projection(&path / "key", HIDDEN, KEY_HEADS * HEAD),
            value: projection(&path / "value", HIDDEN, KEY_HEADS * HEAD),
            output: projection(&path / "output", HIDDEN, HIDDEN),
            feed_forward_norm: path.ones("feed_forward_norm", &[HIDDEN]),
            gate: projection(&path / "gate", HIDDEN, FEED_FORWARD),
            up: projection(&path / "up", HIDDEN, FEED_FORWARD),
            down: projection(&path / "down", FEED_FORWARD, HIDDEN),
        }
    }

    fn attend(&self, x: &Tensor, positions: &Positions, cache: Cache) -> Tensor {
        let (batch, length) = (x.size()[0], x.size()[1]);
        let heads = |of: &nn::Linear| x.apply(of).view([batch, length, -1, HEAD]).transpose(1, 2);
        let for_each_query_head = |t: Tensor| {
            let repeated = t.unsqueeze(2).expand([-1, -1, HEADS / KEY_HEADS, -1, -1], false);
            repeated.reshape([batch, HEADS, -1, HEAD])
        };
        let query = positions.rotate(&heads(&self.query));
        let key = for_each_query_head(cache(positions.rotate(&heads(&self.key))));
        let value = for_each_query_head(cache(heads(&self.value)));
        let scores = query.matmul(&key.transpose(2, 3)) / (HEAD as f64).sqrt();
        let weights = positions.mask(scores).softmax(-1, Kind::Float).to_kind(KIND);
        weights.matmul(&value).transpose(1, 2).reshape([batch, length, HIDDEN]).apply(&self.output)
    }

    fn forward(&self, x: Tensor, positions: &Positions, cache: Cache) -> Tensor {
        let x = self.attend(&rms_norm(&x, &self.attention_norm), positions, cache) + x;
        let normed = rms_norm(&x, &self.feed_forward_norm);
        x + (normed.apply(&self.gate).silu() * normed.apply(&self.up)).apply(&self.down)
    }
}

pub struct Llama {
    embedding: nn::Embedding,
    layers: Vec<Layer>,
    norm: Tensor,
}

impl Llama {
    pub fn new() -> Self {
        let mut weights = nn::VarStore::new(GPU);
        weights.set_kind(KIND);
        let root = weights.root();
        let config = nn::EmbeddingConfig { ws_init: INIT, ..Default::default() };
        Self {
            embedding: nn::embedding(&root / "embedding", VOCABULARY, HIDDEN, config),
            layers: (0..LAYERS).map(|layer| Layer::new(&root / layer)).collect(),
            norm: root.ones("norm", &[HIDDEN]),
        }
    }

    /// The logits of each row's next token.
    pub fn forward(&self, tokens: &Tensor, positions: &Positions, cache: Cache) -> Tensor {
        let _inference = tch::no_grad_guard();
        let x = self.embedding.forward(tokens);
        let x = self.layers.iter().fold(x, |x, layer| layer.forward(x, positions, cache));
        rms_norm(&x, &self.norm).select(1, -1).matmul(&self.embedding.ws.tr())
    }
}

/// Reads a batch of prompts, and returns the logits of each one's next token.
pub fn model() -> Model {
    let llama = Llama::new();
    Box::new(move |inputs| {
        Ok(vec![llama.forward(&inputs[0], &Positions::new(inputs[0].size()[1]), &mut |all| all)])
    })
}

pub fn prompts(batch: i64, length: i64) -> Tensor {
    Tensor::randint(VOCABULARY, [batch, length], (Kind::Int64, GPU))
}

pub fn prefill(batch: i64, length: i64) -> Result<Step> {
    let (model, inputs) = (model(), [prompts(batch, length)]);
    Ok(Box::new(move || model(&inputs)))
}
