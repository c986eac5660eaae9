//! Calls that differ among the tch versions.

use super::Tensor;
use super::tch::nn::VarStore;

/// Adds `weight` itself, to be trained in `group` if it has one. tch 0.17 can add only a new tensor.
pub fn add_variable(store: &VarStore, name: &str, weight: Tensor, group: Option<usize>) {
    let weight = weight.set_requires_grad(group.is_some());
    if let Some(group) = group {
        drop(store.root().set_group(group).zeros(name, &[]));
    }
    let mut variables = store.variables_.lock().unwrap();
    if group.is_some() {
        variables.trainable_variables.last_mut().unwrap().tensor = weight.shallow_clone();
    }
    variables.named_variables.insert(name.to_owned(), weight);
}

/// `x` is both the keys and the values.
#[cfg(any(libtorch_from = "2.5", oldest_paths))]
pub fn attention(query: &Tensor, x: &Tensor, dropout: f64, is_causal: bool) -> Tensor {
    let no_mask = None::<Tensor>;
    Tensor::scaled_dot_product_attention(query, x, x, no_mask, dropout, is_causal, None, false)
}

/// In tch 0.17 the op fails without a mask.
#[cfg(not(any(libtorch_from = "2.5", oldest_paths)))]
pub fn attention(query: &Tensor, x: &Tensor, dropout: f64, is_causal: bool) -> Tensor {
    let length = x.size()[x.dim() - 2];
    let all = Tensor::ones([length, length], (super::Kind::Bool, x.device()));
    let mask = if is_causal { all.tril(0) } else { all };
    Tensor::scaled_dot_product_attention(query, x, x, Some(mask), dropout, false, None)
}
