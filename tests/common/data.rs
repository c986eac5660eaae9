//! Random tensors, awkward views of them, and exact comparison.

use std::fmt::Debug;

use super::{CPU, Device, Kind, Place, Tensor, View};

/// Those that drop-ins serve. tch 0.17 has no names for float8.
pub const KINDS: [Kind; if cfg!(libtorch_from = "2.11") { 17 } else { 12 }] = {
    use Kind::*;
    [
        Bool,
        Uint8,
        Int8,
        Int16,
        Int,
        Int64,
        Half,
        BFloat16,
        Float,
        Double,
        ComplexFloat,
        ComplexDouble,
        #[cfg(libtorch_from = "2.11")]
        ComplexHalf,
        #[cfg(libtorch_from = "2.11")]
        Float8e5m2,
        #[cfg(libtorch_from = "2.11")]
        Float8e4m3fn,
        #[cfg(libtorch_from = "2.11")]
        Float8e5m2fnuz,
        #[cfg(libtorch_from = "2.11")]
        Float8e4m3fnuz,
    ]
};

pub fn width(kind: Kind) -> i64 {
    kind.elt_size_in_bytes() as i64
}

/// Random bits, so NaNs and subnormals too.
pub fn random(size: &[i64], kind: Kind, device: Device) -> Tensor {
    let bytes = size.iter().product::<i64>() * width(kind);
    let limit = if kind == Kind::Bool { 2 } else { 256 };
    let words = Tensor::randint(limit, [bytes + 16], (Kind::Uint8, device));
    words.narrow(0, 0, bytes).view_dtype(kind).reshape(size)
}

pub fn random_mask(size: &[i64], density: f64, device: Device) -> Tensor {
    Tensor::rand(size, (Kind::Float, device)).lt(density)
}

/// The same elements as a dtype that every aten op takes, with a last dimension for their parts.
pub fn bits(t: &Tensor) -> Tensor {
    let t = t.detach().resolve_conj().resolve_neg().unsqueeze(-1);
    let t = t.as_strided(t.size(), [&t.stride()[..t.dim() - 1], &[1]].concat(), None);
    t.view_dtype(match width(t.kind()) {
        1 => Kind::Uint8,
        2 => Kind::Int16,
        4 => Kind::Int,
        _ => Kind::Int64,
    })
}

#[track_caller]
pub fn assert_same_bits(ours: &Tensor, expected: &Tensor, case: impl Debug) {
    assert_eq!((ours.size(), ours.kind()), (expected.size(), expected.kind()), "{case:?}");
    let (ours, expected) = (bits(ours), bits(expected).to(ours.device()));
    if !ours.equal(&expected) {
        let wrong = ours.ne_tensor(&expected).to(CPU).nonzero();
        panic!(
            "{} differ, first at {:?}, in {case:?}",
            wrong.size()[0],
            values::<i64>(&wrong.get(0))
        );
    }
}

/// Bits, device and strides.
#[track_caller]
pub fn assert_same(ours: &Tensor, aten: &Tensor, case: impl Debug) {
    assert_same_bits(ours, aten, &case);
    assert_eq!((ours.device(), ours.stride()), (aten.device(), aten.stride()), "{case:?}");
}

pub fn values<T: tch_kernels::tch::kind::Element + Copy>(t: &Tensor) -> Vec<T> {
    Vec::try_from(t.to(CPU).contiguous().view([-1])).unwrap()
}

pub fn on<T: tch_kernels::tch::kind::Element>(device: Device, values: &[T]) -> Tensor {
    Tensor::from_slice(values).to(device)
}

impl View {
    /// Sizes at the edges of vectors, lines and tiles, in layouts that take each kernel path.
    pub fn awkward() -> Vec<Self> {
        let lengths = [0, 1, 3, 17, 64, 255, 1024, 4099, 70_001];
        let flat = lengths.into_iter().flat_map(|n| [0, 1, 7].map(|at| Self::contiguous(&[n], at)));
        flat.chain([
            Self::new(&[], &[], 5),
            Self::new(&[3, 0, 2], &[2, 2, 1], 0),
            Self::new(&[1001], &[3], 2),
            Self::new(&[33, 512], &[1024, 1], 0),
            Self::new(&[33, 129], &[131, 1], 3),
            Self::new(&[9, 2051], &[2055, 1], 1),
            Self::new(&[200, 3], &[4, 1], 0),
            Self::new(&[150, 16], &[32, 1], 16),
            Self::new(&[67, 130], &[1, 67], 0),
            Self::new(&[3, 150, 140], &[21_200, 1, 151], 5),
            Self::new(&[5, 1, 70, 6], &[1, 99, 60, 10], 9),
            Self::new(&[2; 14], &(0..14).map(|d| (1 << (d + 1)) - 1).collect::<Vec<_>>(), 0),
        ])
        .collect()
    }

    /// Other ways to lay out, or broadcast to, this view's shape.
    pub fn partners(&self) -> Vec<Self> {
        let mut partners = vec![self.clone(), Self::contiguous(&self.size, self.offset + 3)];
        if let [outer @ .., last] = &self.size[..] {
            partners.push(Self::contiguous(&[*last], 0));
            partners.push(Self::contiguous(&[outer, &[1]].concat(), 1));
        }
        partners
    }

    pub fn random_buffer(&self, kind: Kind, device: Device) -> Tensor {
        random(&[self.buffer_length()], kind, device)
    }

    pub fn random(&self, kind: Kind, device: Device) -> Tensor {
        self.of(&self.random_buffer(kind, device))
    }

    pub fn random_at(&self, kind: Kind, place: Place) -> Tensor {
        self.of(&place.copy(&self.random_buffer(kind, place.device())))
    }

    pub fn random_mask(&self, density: f64, device: Device) -> Tensor {
        self.of(&random_mask(&[self.buffer_length()], density, device))
    }
}

/// A flat mask of ten stretches, among them the densest that a compaction keeps as a list of
/// positions and the sparsest that it keeps as bits, if a stretch is whole tiles of `tile` elements.
pub fn patchy_mask(stretch: i64, tile: i64, device: Device) -> Tensor {
    let in_tile = Tensor::arange(stretch, (Kind::Int64, device)).remainder(tile);
    let most_listed = tile / 64 - 1;
    let edges = [in_tile.lt(most_listed), in_tile.le(most_listed), in_tile.ge(tile - most_listed)];
    let even =
        [0.001, 0.9, 0.0, 0.0156, 1.0, 0.04, 0.005].map(|p| random_mask(&[stretch], p, device));
    Tensor::cat(&edges.into_iter().chain(even).collect::<Vec<_>>(), 0)
}

/// Cycles through densities at which kernels choose differently.
pub fn densities() -> impl FnMut() -> f64 {
    let mut cycle = [0.5, 0.01, 1.0, 0.1, 0.0, 0.97, 0.002].into_iter().cycle();
    move || cycle.next().unwrap()
}
