//! Batched matmuls of 16-bit floats, and the order in which cuBLAS adds their products. One is fused
//! only as a part of attention.

use super::call::{Call, Layout};
use super::dtype::Dtype;
use super::op::{Read, Rule};

/// With no more than a fragment, cuBLAS has better kernels than ours.
const MIN_SIZE: i64 = 17;
/// With more keys, too few rows of scores fit in shared memory, and three kernels are faster.
const MAX_SIZE: i64 = 1024;
/// A warp holds its queries in registers.
pub const MAX_HEAD_SIZE: i64 = 128;

#[derive(Debug)]
pub struct Matmul {
    /// Each by its own batch, row and column.
    pub left: Read,
    pub right: Read,
    pub batches: i64,
    pub rows: i64,
    /// The products in each sum.
    pub depth: i64,
    pub columns: i64,
}

/// Tensor cores add a step of products at once, and drop the bits that are far below the largest. So
/// the bits depend on where the steps start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Order {
    pub step: i64,
    /// The products that are added first, and leave their last step short. 0 if there is no such step.
    pub head: i64,
}

/// The rule, and the contiguous layout of the left factor.
pub fn find(call: &Call) -> Option<(Rule, Layout)> {
    let dtype = call.result.dtype.filter(|it| matches!(it, Dtype::F16 | Dtype::Bf16))?;
    let is_plain =
        call.arguments.len() == 2 && call.target.is_none() && call.result.is_contiguous();
    if call.name != "bmm" || !is_plain {
        return None;
    }
    let [left, right] = ["self", "mat2"].map(|it| Read::broadcast(call, call.operand(it)?));
    let (left, right) = (left?, right?);
    let (sizes, columns) = (&call.operands[left.operand].sizes, call.result.sizes[2]);
    let [batches, rows, depth] = sizes[..].try_into().ok()?;
    // The engine finds the order by writing to such a factor.
    call.operands[left.operand].span_unless_overlapping()?;
    let fits = rows >= MIN_SIZE
        && depth.min(columns) <= MAX_HEAD_SIZE
        && [depth, columns].iter().all(|it| (MIN_SIZE..=MAX_SIZE).contains(it));
    let matmul = Matmul { left, right, batches, rows, depth, columns };
    fits.then(|| (Rule::Matmul(matmul), Layout::contiguous(dtype, sizes)))
}

impl Order {
    /// The one whose steps start at these products, as the engine's probe finds them. `None` if we know no such order.
    pub fn with_starts(starts: &[u32], depth: i64) -> Option<Self> {
        // A kernel takes what is left over by its tiles either first or last.
        let heads = [0, depth % 32, depth % 64, depth % 128];
        let mut known = [16, 8].into_iter().flat_map(|step| heads.map(|head| Self { step, head }));
        known.find(|order| order.starts(depth).eq(starts.iter().map(|&start| i64::from(start))))
    }

    fn starts(self, depth: i64) -> impl Iterator<Item = i64> {
        (2..depth)
            .filter(move |&at| if at < self.head { at } else { at - self.head } % self.step == 0)
    }

    /// The zeros that fill up the head's last step.
    pub fn gap(self) -> i64 {
        (-self.head).rem_euclid(self.step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(starts: &[u32], depth: i64) -> Option<[i64; 3]> {
        Order::with_starts(starts, depth).map(|order| [order.step, order.head, order.gap()])
    }

    #[test]
    fn knows_the_orders_of_tiled_kernels() {
        assert_eq!(order(&[16, 32, 48], 64), Some([16, 0, 0]));
        assert_eq!(order(&[16, 32, 48], 49), Some([16, 0, 0]));
        assert_eq!(order(&[16, 17, 33], 49), Some([16, 17, 15]));
        assert_eq!(order(&[8, 16, 17, 25, 33, 41], 49), Some([8, 17, 7]));
        assert_eq!(order(&[17, 33, 49], 65), Some([16, 1, 15]));
        assert_eq!(order(&[16, 32, 36, 52, 68, 84], 100), Some([16, 36, 12]));
    }

    #[test]
    fn knows_no_split_sums_and_no_single_products() {
        assert_eq!(order(&[16], 64), None);
        assert_eq!(order(&[1, 16, 32, 48, 64], 72), None);
        assert_eq!(order(&Vec::from_iter(2..64), 64), None);
    }
}
