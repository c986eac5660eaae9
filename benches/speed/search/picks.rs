//! Random indices.

use tch_kernels::tch::{Kind, Tensor};

use super::draw::Draw;

/// Some positions along one dimension of a tensor, each once.
pub struct Picks {
    pub dim: i64,
    length: i64,
    pub list: Tensor,
    /// Of what they pick.
    pub size: Vec<i64>,
}

impl Picks {
    pub fn draw(draw: &mut Draw, t: &Tensor) -> Self {
        let (dim, mut size) = (draw.dim_of(t), t.size());
        let length = size[dim as usize];
        let count = if draw.one_in(3) { draw.up_to(length) } else { length };
        size[dim as usize] = count;
        let list = Tensor::randperm(length, (Kind::Int64, t.device())).narrow(0, 0, count);
        let list = if draw.named(&["shuffled", "shuffled", "sorted"]) == "sorted" {
            list.msort()
        } else {
            list
        };
        draw.note(format!("{count} indices"));
        Self { dim, length, list, size }
    }

    pub fn as_indices(&self) -> Vec<Option<&Tensor>> {
        (0..=self.dim).map(|d| (d == self.dim).then_some(&self.list)).collect()
    }

    /// The list for every row, as it is or rotated by a random amount.
    pub fn for_each_element(&self, draw: &mut Draw) -> Tensor {
        let inner = self.size.len() - 1 - self.dim as usize;
        let index =
            self.list.view(&[&[-1][..], &vec![1; inner]].concat()[..]).expand(&self.size, false);
        if draw.named(&["expanded", "rotated"]) == "expanded" {
            return index;
        }
        (index.narrow(self.dim, 0, 1).randint_like(self.length) + index).remainder(self.length)
    }
}
