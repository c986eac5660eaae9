//! The state that a random program works on.

use std::fmt::Debug;

use tch::nn::{self, OptimizerConfig};

use crate::common::*;
use crate::ways::floats;

const REGISTERS: usize = 8;
/// These keep their tensors from call to call. The others get new inputs and the weights.
const KEPT: usize = 2;
pub const SIDE: i64 = 8;
/// The weights have the first families.
pub const WEIGHTS: u64 = 2;

pub struct Value {
    pub tensor: Tensor,
    /// Tensors that may share memory have the same.
    pub family: u64,
}

pub struct Machine {
    pub device: Device,
    pub call: i64,
    pub registers: Vec<Value>,
    /// The errors.
    pub log: Vec<String>,
    pub failed_lines: Vec<usize>,
    pub sgd: nn::Optimizer,
    pub adam: nn::Optimizer,
    pub ours: tk::Optimizer,
    weights: Vec<Tensor>,
    families: u64,
}

/// All that a program could find out.
pub struct Sight {
    tensors: Vec<Tensor>,
    facts: Vec<String>,
}

impl Machine {
    pub fn new(device: Device) -> Self {
        let store = nn::VarStore::new(device);
        let shapes: [&[i64]; 2] = [&[SIDE, SIDE], &[SIDE]];
        let weights = shapes.map(|shape| store.root().randn_standard("weight", shape)).into();
        let sgd = nn::Sgd { momentum: 0.5, ..Default::default() };
        Self {
            device,
            call: 0,
            registers: Vec::new(),
            log: Vec::new(),
            failed_lines: Vec::new(),
            sgd: sgd.build(&store, 0.01).unwrap(),
            adam: nn::Adam::default().build(&store, 0.01).unwrap(),
            ours: tk::Optimizer::new(nn::AdamW::default(), &store, 0.01).unwrap(),
            weights,
            families: WEIGHTS,
        }
    }

    pub fn fresh(&mut self, tensor: Tensor) -> Value {
        self.families += 1;
        Value { tensor, family: self.families }
    }

    pub fn begin_call(&mut self, call: i64) {
        self.call = call;
        self.registers.truncate(KEPT);
        self.forget_history();
        while self.registers.len() < REGISTERS - self.weights.len() {
            let input = self.fresh(floats(&[SIDE, SIDE], self.device));
            self.registers.push(input);
        }
        let weights = (0..).zip(&self.weights);
        self.registers
            .extend(weights.map(|(family, t)| Value { tensor: t.shallow_clone(), family }));
    }

    pub fn forget_history(&mut self) {
        let results = self.registers.iter_mut().filter(|value| !value.tensor.is_leaf());
        results.for_each(|value| value.tensor = value.tensor.detach());
    }

    pub fn look(&mut self) -> Sight {
        let mut sight = Sight { tensors: Vec::new(), facts: std::mem::take(&mut self.log) };
        for t in self.registers.iter().map(|value| &value.tensor).chain(&self.weights) {
            let facts = (t.size(), t.stride(), t.internal_version(), t.requires_grad());
            sight.facts.push(format!("{facts:?}"));
            sight.tensors.push(t.detach().copy());
        }
        for gradient in self.weights.iter().map(Tensor::grad).filter(Tensor::defined) {
            sight.facts.push(format!("gradient by {:?}", gradient.stride()));
            sight.tensors.push(gradient.copy());
        }
        sight
    }
}

impl Sight {
    #[track_caller]
    pub fn assert_same(&self, eager: &Sight, case: impl Debug) {
        assert_eq!(self.facts, eager.facts, "{case:?}");
        for (at, (ours, eager)) in self.tensors.iter().zip(&eager.tensors).enumerate() {
            assert_same_bits(ours, eager, (&case, at));
        }
    }
}
