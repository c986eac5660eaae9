//! Random shapes, layouts and masks, of the kinds that programs have.

use tch_kernels::tch::{Kind, Tensor};

use crate::harness::{GPU, mask, random};

/// Few channels, powers of two, and their awkward neighbours.
const LENGTHS: [i64; 20] =
    [2, 3, 4, 5, 8, 12, 16, 17, 32, 33, 64, 100, 128, 224, 513, 1000, 1024, 4096, 4099, 50_257];

/// Where a tensor's elements lie in a flat buffer.
pub struct View {
    size: Vec<i64>,
    stride: Vec<i64>,
    offset: i64,
}

impl View {
    pub fn buffer_length(&self) -> i64 {
        self.offset + 1 + self.size.iter().zip(&self.stride).map(|(n, s)| (n - 1) * s).sum::<i64>()
    }

    pub fn of(&self, buffer: &Tensor) -> Tensor {
        buffer.as_strided(&self.size, &self.stride, self.offset)
    }
}

/// Draws a case's inputs, and describes them as it goes.
pub struct Draw {
    rng: fastrand::Rng,
    notes: Vec<String>,
}

impl Draw {
    pub fn new(seed: u64) -> Self {
        Self { rng: fastrand::Rng::with_seed(seed), notes: Vec::new() }
    }

    pub fn description(&self) -> String {
        self.notes.iter().map(|note| note.replace(", ", ",")).collect::<Vec<_>>().join(", ")
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Picks one, and notes which.
    pub fn named(&mut self, names: &[&'static str]) -> &'static str {
        let name = self.pick(names);
        self.note(name);
        name
    }

    pub fn dim_of(&mut self, t: &Tensor) -> i64 {
        let dim = self.pick(&Vec::from_iter(0..t.dim() as i64));
        self.note(format!("dimension {dim}"));
        dim
    }

    pub fn one_in(&mut self, times: u32) -> bool {
        self.rng.u32(..times) == 0
    }

    /// From 1 to `most`, with each order of magnitude as likely as another.
    pub fn up_to(&mut self, most: i64) -> i64 {
        ((most as f64 + 1.0).powf(self.rng.f64()) as i64).clamp(1, most)
    }

    /// A dtype, and a shape of at least `fewest_dims` dimensions that takes up to `most_bytes`.
    pub fn kind_and_shape(&mut self, fewest_dims: usize, most_bytes: i64) -> (Kind, Vec<i64>) {
        use Kind::*;
        let kind = self.pick(&[Uint8, Uint8, Half, BFloat16, Float, Float, Int64, ComplexDouble]);
        // Mostly large, where the kernel decides and not the cost of the call.
        let spread = if self.one_in(4) { most_bytes >> 10 } else { 16 };
        let mut left = most_bytes / self.up_to(spread) / kind.elt_size_in_bytes() as i64;
        let mut shape = Vec::new();
        for _ in 1..self.rng.usize(fewest_dims..=4) {
            let length = self.pick(&LENGTHS).min(left / 2).max(1);
            shape.push(length);
            left /= length;
        }
        shape.push(if self.rng.bool() { 1 << left.ilog2() } else { left });
        self.rng.shuffle(&mut shape);
        self.note(format!("{kind:?} {shape:?}"));
        (kind, shape)
    }

    /// A layout whose buffer is up to four times the size of its elements.
    pub fn view(&mut self, name: &str, size: &[i64]) -> View {
        let mut order: Vec<_> = (0..size.len()).rev().collect();
        if self.one_in(3) {
            self.rng.shuffle(&mut order);
        }
        let has_gaps = self.one_in(3);
        let gap_before = if has_gaps { self.rng.usize(..=size.len().min(2)) } else { usize::MAX };
        let (mut stride, mut next) = (vec![0; size.len()], 1);
        for (place, &dim) in order.iter().enumerate() {
            if place == gap_before {
                next = self.pick(&[next + 1, 2 * next, 4 * next]);
            }
            stride[dim] = next;
            next *= size[dim];
        }
        let offset = self.pick(&[0, 0, 0, 1, 7]);
        self.note(format!("{name} {stride:?}+{offset}"));
        View { size: size.to_vec(), stride, offset }
    }

    pub fn tensor(&mut self, name: &str, size: &[i64], kind: Kind) -> Tensor {
        let view = self.view(name, size);
        view.of(&random([view.buffer_length()], kind))
    }

    /// `size`, or half the time that with some lengths cut to 1.
    pub fn broadcast(&mut self, size: &[i64]) -> Vec<i64> {
        if self.rng.bool() {
            return size.to_vec();
        }
        let cut: Vec<_> = size.iter().map(|&n| if self.rng.bool() { 1 } else { n }).collect();
        self.note(format!("broadcast {cut:?}"));
        cut
    }

    /// Contiguous truth values: scattered, in runs, or evenly spaced.
    pub fn pattern(&mut self, size: &[i64]) -> Tensor {
        let density = self.pick(&[0.0001, 0.002, 0.02, 0.1, 0.5, 0.5, 0.9, 1.0]);
        let length: i64 = size.iter().product();
        let (name, flat) = match self.rng.u32(..4) {
            0 => {
                let run = self.up_to(length.min(100_000));
                let runs = mask([length / run + 1, 1], density).expand([-1, run], false);
                (format!("in runs of {run}"), runs.reshape([-1]).narrow(0, 0, length))
            }
            1 => {
                let period = (1.0 / density).round() as i64;
                let places = Tensor::arange(length, (Kind::Int, GPU));
                (format!("as every {period}th"), places.remainder(period).eq(0))
            }
            _ => ("scattered".to_owned(), mask([length], density)),
        };
        self.note(format!("p={density} {name}"));
        flat.reshape(size)
    }

    /// A `pattern` in a random layout.
    pub fn flags(&mut self, name: &str, size: &[i64], kind: Kind) -> Tensor {
        let view = self.view(name, size);
        let mut flags = view.of(&Tensor::empty([view.buffer_length()], (kind, GPU)));
        flags.copy_(&self.pattern(size));
        flags
    }

    /// A mask that broadcasts to `size`.
    pub fn mask(&mut self, size: &[i64]) -> Tensor {
        let size = self.broadcast(size);
        self.flags("mask", &size, Kind::Bool)
    }
}
