//! The order in which aten's CUDA kernels combine the terms of a row, as libtorch 2.11 has it. Sums of
//! floats have other bits in any other order. cuda/fused/order.cuh follows what this works out.

use super::dtype::Dtype;

/// A row is dealt out to threads, each of which reduces its share from left to right. Their results
/// are then merged in halves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub threads: i64,
    /// Each run of this many threads is merged first, and then the runs are.
    pub inner: i64,
    /// The consecutive terms that a thread takes in each round.
    pub width: i64,
    /// A thread's terms go to this many sums in turn, which it then merges from left to right.
    pub sums: i64,
    /// If a row does not start at a multiple of `width`, the first threads up to this many get one term
    /// each, as if it started at the multiple before. 0 if every row does.
    pub head: i64,
    /// The rounds take a multiple of this many terms. The rest go to the threads' first sums, one by one.
    pub tail: i64,
    /// How often each run is merged with an empty one, before it meets those that have terms.
    pub idle: i64,
    /// How far the first row starts from a multiple of `width`.
    pub first: i64,
}

/// One of aten's ways to choose an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernel {
    Softmax,
    SoftmaxBackward,
    /// For rows whose length is a multiple of 4.
    VectorNorm,
    /// For the others.
    Norm,
    Sum,
    Extreme,
}

/// The input as aten's kernel finds it.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub count: i64,
    pub length: i64,
    pub dtype: Dtype,
    /// Whether the result is wider than the input.
    pub widens: bool,
    /// In elements, from an address that is aligned for vectors.
    pub first: i64,
    /// Whether every operand starts at a multiple of four elements.
    pub starts_in_fours: bool,
}

const WARP: i64 = 32;

fn power_above(n: i64) -> i64 {
    (n as u64).next_power_of_two() as i64
}

fn power_below(n: i64) -> i64 {
    1 << n.ilog2()
}

impl Order {
    /// `None` where we do not know it.
    pub fn of(kernel: Kernel, rows: Rows) -> Option<Self> {
        let in_vector = 16 / rows.dtype.width();
        match kernel {
            // An f32 could not count the terms.
            _ if rows.length > 1 << 24 => None,
            Kernel::Softmax => Some(Self::of_softmax(rows, in_vector)),
            Kernel::SoftmaxBackward => (rows.length <= 1024).then(|| Self::dealt(rows, WARP, 1)),
            Kernel::VectorNorm => rows.starts_in_fours.then(|| {
                let threads = power_above(rows.length / 4).clamp(WARP, 128);
                let idle = (128 / threads).ilog2().into();
                Self { threads, inner: WARP, idle, ..Self::dealt(rows, 128, 4) }
            }),
            Kernel::Norm => Some(Self::dealt(rows, 512, 1)),
            Kernel::Sum => Self::of_reduction(rows, in_vector),
            Kernel::Extreme => Self::of_reduction(rows, 4),
        }
    }

    /// The plainest: warps, and one sum for each thread. Threads with no terms are left out.
    fn dealt(rows: Rows, threads: i64, width: i64) -> Self {
        let threads = threads.min(power_above(rows.length));
        let inner = threads.min(WARP);
        Self { threads, inner, width, sums: 1, head: 0, tail: 1, idle: 0, first: 0 }
    }

    /// With a head and a tail where the rows need them.
    fn with_ends(self, rows: Rows, head: i64, tail: i64) -> Self {
        let first = rows.first % self.width;
        let is_skewed = first != 0 || (rows.count > 1 && rows.length % self.width != 0);
        let has_tail = is_skewed || rows.length % tail != 0;
        let (head, tail) = (if is_skewed { head } else { 0 }, if has_tail { tail } else { 1 });
        Self { head, tail, first, ..self }
    }

    fn of_softmax(rows: Rows, width: i64) -> Self {
        const BLOCK: i64 = 1024;
        let Rows { length, widens, first, .. } = rows;
        let fits_shared_memory = length < (48 * 1024 - 128) / rows.dtype.width();
        if length <= if widens { 1024 } else { 2048 } {
            Self::dealt(rows, WARP, 1)
        } else if !widens && length <= 9 * BLOCK {
            Self::dealt(rows, BLOCK, 1)
        } else if fits_shared_memory && length % width == 0 && first % width == 0 {
            Self::dealt(rows, BLOCK, width)
        } else {
            Self::dealt(rows, BLOCK, width).with_ends(rows, BLOCK, BLOCK * width)
        }
    }

    fn of_reduction(rows: Rows, width: i64) -> Option<Self> {
        const BLOCK: i64 = 512;
        let width = if rows.length >= 128 { width } else { 1 };
        let most_across = power_below(rows.length / width).min(BLOCK);
        let down = power_below(rows.count).min(BLOCK / most_across.min(WARP));
        let across = most_across.min(BLOCK / down);
        let each_has = |threads| (rows.length + threads - 1) / threads;
        let is_split = each_has(across) >= (16 * down).min(256);
        let threads = if is_split { across * down } else { across };
        let sums = if width > 1 { width } else { 4 };
        let order = Self { threads, inner: across, sums, ..Self::dealt(rows, threads, width) };
        // With more, several blocks may share a row, by a rule that depends on the GPU.
        (!is_split || each_has(threads) < 256).then(|| order.with_ends(rows, width, width))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(count: i64, length: i64, dtype: Dtype) -> Rows {
        Rows { count, length, dtype, widens: false, first: 0, starts_in_fours: true }
    }

    /// The threads, the runs, the width, the sums, the head, the tail and the idle merges.
    fn order(kernel: Kernel, rows: Rows) -> Option<[i64; 7]> {
        let Order { threads, inner, width, sums, head, tail, idle, .. } = Order::of(kernel, rows)?;
        Some([threads, inner, width, sums, head, tail, idle])
    }

    #[test]
    fn a_softmax_goes_by_length_and_alignment() {
        let of = |rows| order(Kernel::Softmax, rows).unwrap();
        let halves = |length| rows(8, length, Dtype::F16);
        assert_eq!(of(halves(5)), [8, 8, 1, 1, 0, 1, 0]);
        assert_eq!(of(halves(2048)), [32, 32, 1, 1, 0, 1, 0]);
        assert_eq!(of(halves(2049)), [1024, 32, 1, 1, 0, 1, 0]);
        assert_eq!(of(Rows { widens: true, ..halves(2048) }), [1024, 32, 8, 1, 0, 1, 0]);
        assert_eq!(of(halves(32000)), [1024, 32, 8, 1, 0, 8192, 0]);
        assert_eq!(of(halves(65536)), [1024, 32, 8, 1, 0, 1, 0]);
        assert_eq!(of(Rows { first: 1, ..halves(65536) }), [1024, 32, 8, 1, 1024, 8192, 0]);
        assert_eq!(of(rows(8, 50257, Dtype::F32)), [1024, 32, 4, 1, 1024, 4096, 0]);
    }

    #[test]
    fn a_sum_goes_by_the_number_of_rows_too() {
        let of = |count, length| order(Kernel::Sum, rows(count, length, Dtype::F32));
        assert_eq!(of(8192, 100), Some([32, 32, 1, 4, 0, 1, 0]));
        assert_eq!(of(8192, 2048), Some([32, 32, 4, 4, 0, 1, 0]));
        assert_eq!(of(1, 2048), Some([512, 512, 4, 4, 0, 1, 0]));
        assert_eq!(of(8192, 8193), Some([512, 32, 4, 4, 4, 4, 0]));
        assert_eq!(of(1, 1 << 20), None);
    }

    #[test]
    fn a_norm_merges_its_idle_warps() {
        let of = |length| order(Kernel::VectorNorm, rows(8, length, Dtype::Bf16));
        assert_eq!(of(8), Some([32, 32, 4, 1, 0, 1, 2]));
        assert_eq!(of(192), Some([64, 32, 4, 1, 0, 1, 1]));
        assert_eq!(of(768), Some([128, 32, 4, 1, 0, 1, 0]));
        let unaligned = Rows { starts_in_fours: false, ..rows(8, 768, Dtype::Bf16) };
        assert_eq!(order(Kernel::VectorNorm, unaligned), None);
    }
}
