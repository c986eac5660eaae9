//! A shifted-window vision transformer, in the sizes of Swin-T.

use anyhow::Result;
use tch_kernels::tch::nn::{self, Module};
use tch_kernels::tch::{self, Kind, Tensor};

use crate::Step;
use crate::harness::GPU;

const IMAGE: i64 = 224;
const PATCH: i64 = 4;
const WINDOW: i64 = 7;
const TOKENS: i64 = WINDOW * WINDOW;
const HEAD: i64 = 32;
/// The channels and the blocks of each stage.
const STAGES: [(i64, usize); 4] = [(96, 2), (192, 2), (384, 6), (768, 2)];
const KIND: Kind = Kind::BFloat16;

fn linear(path: nn::Path, from: i64, to: i64) -> nn::Linear {
    let ws_init = nn::Init::Randn { mean: 0.0, stdev: 0.02 };
    nn::linear(path, from, to, nn::LinearConfig { ws_init, ..Default::default() })
}

fn norm(path: nn::Path, channels: i64) -> nn::LayerNorm {
    nn::layer_norm(path, vec![channels], Default::default())
}

/// From [images, side, side, channels] to [windows, tokens, channels].
fn to_windows(x: &Tensor) -> Tensor {
    let (across, channels) = (x.size()[1] / WINDOW, x.size()[3]);
    let grid = x.view([-1, across, WINDOW, across, WINDOW, channels]);
    grid.transpose(2, 3).reshape([-1, TOKENS, channels])
}

fn from_windows(x: &Tensor, side: i64) -> Tensor {
    let (across, channels) = (side / WINDOW, x.size()[2]);
    let grid = x.view([-1, across, across, WINDOW, WINDOW, channels]);
    grid.transpose(2, 3).reshape([-1, side, side, channels])
}

/// For each pair of tokens in a window, which of the possible displacements lies between them.
fn displacements() -> Tensor {
    let tokens = Tensor::arange(TOKENS, (Kind::Int64, GPU));
    let apart = |coordinate: Tensor| coordinate.unsqueeze(1) - coordinate + (WINDOW - 1);
    let (rows, columns) = (tokens.floor_divide_scalar(WINDOW), tokens.remainder(WINDOW));
    (apart(rows) * (2 * WINDOW - 1) + apart(columns)).view([-1])
}

/// Keeps apart the tokens that a shift has brought together from opposite edges of the image.
fn shift_mask(side: i64, shift: i64) -> Tensor {
    let wrapped = Tensor::arange(side, (Kind::Int64, GPU)).ge(side - shift).to_kind(Kind::Int64);
    let regions = to_windows(&(wrapped.unsqueeze(1) * 2_i64 + wrapped).view([1, side, side, 1]));
    (regions.ne_tensor(&regions.transpose(1, 2)).to_kind(KIND) * -100.0).unsqueeze(1)
}

fn attention(path: nn::Path, side: i64, channels: i64, shift: i64) -> impl Module + use<> {
    let heads = channels / HEAD;
    let project_in = linear(&path / "in", channels, 3 * channels);
    let project_out = linear(&path / "out", channels, channels);
    let biases = path.randn("biases", &[(2 * WINDOW - 1).pow(2), heads], 0.0, 0.02);
    let (displacements, mask) = (displacements(), (shift > 0).then(|| shift_mask(side, shift)));
    let roll = move |x: Tensor, by: i64| if by == 0 { x } else { x.roll([by, by], [1, 2]) };
    nn::func(move |x| {
        let windows = to_windows(&roll(x.shallow_clone(), -shift));
        let parts = windows.apply(&project_in).view([-1, TOKENS, 3, heads, HEAD]);
        let [query, key, value] = [0, 1, 2].map(|part| parts.select(2, part).transpose(1, 2));
        let bias = biases.index_select(0, &displacements).tr().contiguous();
        let scores = (query * (HEAD as f64).powf(-0.5)).matmul(&key.transpose(2, 3));
        let mut scores = scores + bias.view([heads, TOKENS, TOKENS]);
        if let Some(mask) = &mask {
            scores = (scores.unflatten(0, [-1, mask.size()[0]]) + mask).flatten(0, 1);
        }
        let mixed = scores.softmax(-1, None).matmul(&value).transpose(1, 2).flatten(2, 3);
        roll(from_windows(&mixed.apply(&project_out), side), shift)
    })
}

fn block(path: nn::Path, side: i64, channels: i64, shift: i64) -> impl Module + use<> {
    let attend = nn::seq().add(norm(&path / "attention_norm", channels)).add(attention(
        &path / "attention",
        side,
        channels,
        shift,
    ));
    let feed_forward = nn::seq()
        .add(norm(&path / "feed_forward_norm", channels))
        .add(linear(&path / "up", channels, 4 * channels))
        .add_fn(|x| x.gelu("none"))
        .add(linear(&path / "down", 4 * channels, channels));
    nn::func(move |x| {
        let x = x + x.apply(&attend);
        &x + x.apply(&feed_forward)
    })
}

/// Joins each two by two patches into one with `channels`.
fn merging(path: nn::Path, channels: i64) -> impl Module + use<> {
    let quarters = |x: &Tensor| {
        [(0, 0), (1, 0), (0, 1), (1, 1)].map(|(i, j)| x.slice(1, i, None, 2).slice(2, j, None, 2))
    };
    nn::seq()
        .add_fn(move |x| Tensor::cat(&quarters(x), -1))
        .add(norm(&path / "norm", 2 * channels))
        .add(linear(&path / "reduce", 2 * channels, channels))
}

/// Returns the logits of a batch of images.
pub fn classify(batch: i64) -> Result<Step> {
    let mut weights = nn::VarStore::new(GPU);
    let root = weights.root();
    let (first_channels, last_channels) = (STAGES[0].0, STAGES[STAGES.len() - 1].0);
    let patches = nn::ConvConfig { stride: PATCH, ..Default::default() };
    let mut model = nn::seq()
        .add(nn::conv2d(&root / "patches", 3, first_channels, PATCH, patches))
        .add_fn(|x| x.permute([0, 2, 3, 1]))
        .add(norm(&root / "first_norm", first_channels));
    for (stage, (channels, blocks)) in STAGES.into_iter().enumerate() {
        let (path, side) = (&root / stage, (IMAGE / PATCH) >> stage);
        if stage > 0 {
            model = model.add(merging(&path / "merging", channels));
        }
        for number in 0..blocks {
            let shift = if number % 2 == 1 && side > WINDOW { WINDOW / 2 } else { 0 };
            model = model.add(block(&path / number, side, channels, shift));
        }
    }
    let model = model
        .add(norm(&root / "last_norm", last_channels))
        .add_fn(|x| x.mean_dim(&[1_i64, 2][..], false, None))
        .add(linear(&root / "classes", last_channels, 1000));
    weights.set_kind(KIND);
    let images = Tensor::randn([batch, 3, IMAGE, IMAGE], (KIND, GPU));
    Ok(Box::new(move || Ok(vec![tch::no_grad(|| model.forward(&images))])))
}
