//! Weights to train, with gradients that a test chooses.

use std::fmt::Debug;

use tch::nn::{self, OptimizerConfig as _};
use tempfile::NamedTempFile;
pub use tk::Optimizer;

use crate::common::*;

/// Around the ends of a slot and of a tile, with a number and an empty tensor.
pub const SHAPES: [&[i64]; 7] = [&[5, 7], &[], &[4096], &[0, 3], &[3, 2731], &[2], &[2, 3, 4, 5]];

pub const MOMENTUM: nn::Sgd = nn::Sgd { momentum: 0.9, dampening: 0.25, wd: 0.1, nesterov: false };

#[derive(Clone, Copy, Debug)]
pub enum Config {
    Sgd(nn::Sgd),
    Adam(nn::Adam),
    AdamW(nn::AdamW),
}

impl Config {
    /// One for each number of buffers.
    pub fn each_kernel() -> [Self; 4] {
        [
            Self::Sgd(nn::Sgd::default()),
            Self::Sgd(MOMENTUM),
            Self::AdamW(nn::AdamW::default()),
            Self::Adam(nn::Adam::default().wd(0.1).amsgrad(true)),
        ]
    }

    fn for_ours(self) -> tk::OptimizerConfig {
        match self {
            Self::Sgd(config) => config.into(),
            Self::Adam(config) => config.into(),
            Self::AdamW(config) => config.into(),
        }
    }

    pub fn ours(self, model: &Model) -> Optimizer {
        Optimizer::new(self.for_ours(), &model.0, 0.01).unwrap()
    }

    pub fn scaling(self, model: &Model, scaling: tk::LossScaling) -> Optimizer {
        Optimizer::with_loss_scaling(self.for_ours(), &model.0, 0.01, scaling).unwrap()
    }

    pub fn stock(self, model: &Model) -> nn::Optimizer {
        match self {
            Self::Sgd(config) => config.build(&model.0, 0.01),
            Self::Adam(config) => config.build(&model.0, 0.01),
            Self::AdamW(config) => config.build(&model.0, 0.01),
        }
        .unwrap()
    }
}

/// Numbers in -1..=1 that depend on `seed` alone, in every release and on every device.
pub fn noise(size: &[i64], seed: i64) -> Tensor {
    let places = Tensor::arange(size.iter().product::<i64>(), (Kind::Int64, CPU));
    let mixed = ((places + 17 * seed + 1).square() * 7919 + 104_729 * seed).remainder(257);
    ((mixed - 128).to_kind(Kind::Float) / 128).view(size)
}

pub struct Model(pub nn::VarStore);

impl Model {
    /// Variables `w0`, `w1` and so on, which alternate between two groups.
    pub fn of(device: Device, weights: impl IntoIterator<Item = Tensor>) -> Self {
        let model = Self(nn::VarStore::new(device));
        weights.into_iter().for_each(|weight| model.add(weight, model.0.len() % 2));
        model
    }

    pub fn with_shapes(device: Device, shapes: &[&[i64]]) -> Self {
        Self::of(device, shapes.iter().zip(0..).map(|(size, at)| noise(size, at).to(device)))
    }

    pub fn new(device: Device) -> Self {
        Self::with_shapes(device, &SHAPES)
    }

    pub fn add(&self, weight: Tensor, group: usize) {
        add_variable(&self.0, &format!("w{}", self.0.len()), weight, Some(group));
    }

    pub fn weights(&self) -> Vec<Tensor> {
        self.0.trainable_variables()
    }

    /// A loss whose gradients are noise, whatever the weights are. `uses` picks the variables.
    pub fn loss_of(&self, seed: i64, uses: impl Fn(usize) -> bool) -> Tensor {
        let term = |(at, weight): (usize, Tensor)| {
            let slope = noise(&weight.size(), 100 * seed + at as i64).to(weight.device());
            (weight * slope).sum(Kind::Double).to(self.0.device())
        };
        let used = self.weights().into_iter().enumerate().filter(|&(at, _)| uses(at));
        used.map(term).reduce(|a, b| a + b).unwrap()
    }

    pub fn loss(&self, seed: i64) -> Tensor {
        self.loss_of(seed, |_| true)
    }

    pub fn all_weights(&self) -> Tensor {
        joined(self.weights())
    }

    pub fn all_gradients(&self) -> Tensor {
        joined(self.weights().iter().map(Tensor::grad).filter(Tensor::defined))
    }
}

fn joined(tensors: impl IntoIterator<Item = Tensor>) -> Tensor {
    let flat = |t: Tensor| t.detach().to(CPU).to_kind(Kind::Double).reshape([-1]);
    Tensor::cat(&Vec::from_iter(tensors.into_iter().map(flat)), 0)
}

/// The bound that docs/training.md states for f32: this share of a weight, or of 1 if that is more.
pub const TOLERANCE: f64 = 1e-5;

#[track_caller]
pub fn assert_within(ours: &Tensor, expected: &Tensor, tolerance: f64, case: impl Debug) {
    let error = ((ours - expected).abs() / expected.abs().clamp_min(1.0)).max().double_value(&[]);
    println!("{case:?}: off by {error:e}");
    assert!(error <= tolerance, "{case:?}: off by {error:e}");
}

#[track_caller]
pub fn assert_close(ours: &Model, expected: &Model, case: impl Debug) {
    assert_within(&ours.all_weights(), &expected.all_weights(), TOLERANCE, case);
}

pub fn file_of(optimizer: &Optimizer) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    optimizer.save(file.path()).unwrap();
    file
}

/// The bytes that `save` writes, which hold all of an optimizer's state.
pub fn saved(optimizer: &Optimizer) -> Vec<u8> {
    std::fs::read(file_of(optimizer)).unwrap()
}

pub fn norm_of(optimizer: &Optimizer) -> f64 {
    optimizer.grad_norm().unwrap().double_value(&[])
}
