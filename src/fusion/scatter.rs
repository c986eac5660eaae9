//! The ops that add elements to a tensor by atomics. aten's order of additions varies from run to run,
//! so any will do.

use super::call::{Call, Layout};
use super::dtype::Dtype;
use super::formula;
use super::op::{Detour, Read, Rule};
use super::table::{Domain, row};

/// The rule, and the contiguous layout of what is added.
pub fn find(call: &Call) -> Option<(Rule, Layout)> {
    let (row, shaped_like) = match call.name.as_str() {
        "index_add" => {
            (row("", "source alpha", Domain::Target, "product(source, alpha)"), "source")
        }
        "scatter_add" => (row("", "src", Domain::Target, "src"), "index"),
        _ => return None,
    };
    let (target, index) = (call.operand("self")?, call.operand("index")?);
    let (dim, sizes) =
        (call.dim(call.integer("dim")?)?, &call.operands[call.operand(shaped_like)?].sizes);
    // 16-bit sums vary so much that no check could tell a fault.
    let is_plain = call.target == Some(target) && call.result.dtype == Some(Dtype::F32);
    if !is_plain || call.operands.len() != 3 || sizes.len() != call.result.sizes.len() {
        return None;
    }

    let domain = Layout::contiguous(Dtype::F32, sizes);
    let mut by_element = Call { result: domain.clone(), ..call.clone() };
    by_element.arguments.retain(|(name, _)| !["self", "dim", "index"].contains(&name.as_str()));
    let formula = formula::bind(&row, &by_element)?;
    let indices = match shaped_like {
        "index" => Read::broadcast(&by_element, index)?,
        _ => Read::placed(&by_element, index, |_| Some(dim))?,
    };
    let mut place = Read::placed(&by_element, target, |own| (own != dim).then_some(own))?;
    let (count, stride) = (call.result.sizes[dim], call.result.strides[dim]);
    place.detours.push(Detour::Lookup { indices, count, stride });
    Some((Rule::Scatter { formula, place }, domain))
}
