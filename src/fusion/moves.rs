//! The ops that only move elements.

use super::call::Call;
use super::dtype::Number;
use super::op::{Bound, Detour, Piece, Read, Rule, coordinate};

/// The arguments have passed a real call, so they need no checks here.
pub fn find(call: &Call) -> Option<Rule> {
    let whole = |read| Rule::Move { pieces: vec![Piece { bounds: Vec::new(), read }], rest: None };
    let within = |piece, rest: Number| {
        Some(Rule::Move { pieces: vec![piece], rest: Some(rest.to(call.result.dtype?)?) })
    };
    let dim = || call.dim(call.integer("dim")?);
    let zero = Number::Integer(0);
    match call.name.as_str() {
        "cat" => join(call, dim()?, false),
        "stack" => join(call, dim()?, true),
        "constant_pad_nd" => within(pad(call)?, call.number("value")?),
        "slice_backward" if call.integer("step") == Some(1) => {
            within(gradient_at(call, dim()?, "start", false)?, zero)
        }
        "select_backward" => within(gradient_at(call, dim()?, "index", true)?, zero),
        "roll" => roll(call).map(whole),
        "flip" => flip(call).map(whole),
        "index_select" => gather(call, "self", dim()?, "index", 1).map(whole),
        "embedding" => {
            let dims = call.result.sizes.len().checked_sub(1)?;
            gather(call, "weight", 0, "indices", dims).map(whole)
        }
        _ => None,
    }
}

/// Puts the piece at `start` in `dim`, where it has `length` elements.
fn shift(piece: &mut Piece, dim: usize, start: i64, length: i64) {
    piece.read.start -= start * piece.read.strides[dim];
    piece.bounds.push(Bound { weights: coordinate(piece.read.strides.len(), dim), start, length });
}

/// An operand that starts at `start` in `dim`, and its length there. `adds_dim` if it lacks that one.
fn piece_at(
    call: &Call,
    operand: usize,
    dim: usize,
    start: i64,
    adds_dim: bool,
) -> Option<(Piece, i64)> {
    let read = Read::placed(call, operand, |own| Some(own + usize::from(adds_dim && own >= dim)))?;
    let length = if adds_dim { 1 } else { *call.operands[operand].sizes.get(dim)? };
    let mut piece = Piece { bounds: Vec::new(), read };
    shift(&mut piece, dim, start, length);
    Some((piece, length))
}

fn join(call: &Call, dim: usize, adds_dim: bool) -> Option<Rule> {
    let (mut pieces, mut start) = (Vec::new(), 0);
    for &operand in call.operands("tensors")? {
        if call.operands[operand].elements() > 0 {
            let (piece, length) = piece_at(call, operand, dim, start, adds_dim)?;
            pieces.push(piece);
            start += length;
        }
    }
    Some(Rule::Move { pieces, rest: None })
}

fn gradient_at(call: &Call, dim: usize, start: &str, adds_dim: bool) -> Option<Piece> {
    let size = call.result.sizes[dim];
    let place = |at: i64| if at < 0 { at + size } else { at }.clamp(0, size);
    let (operand, start) = (call.operand("grad_output")?, place(call.integer(start)?));
    let mut sizes = call.result.sizes.clone();
    sizes.splice(dim..=dim, call.integer("end").map(|end| place(end) - start));
    // aten would broadcast a gradient of another shape.
    let fits = call.operands[operand].sizes == sizes && !sizes.contains(&0);
    piece_at(call, operand, dim, start, adds_dim).filter(|_| fits).map(|(piece, _)| piece)
}

fn pad(call: &Call) -> Option<Piece> {
    let operand = call.operand("self")?;
    let layout = &call.operands[operand];
    let mut piece = Piece { bounds: Vec::new(), read: Read::broadcast(call, operand)? };
    for (dim, ends) in (0..layout.sizes.len()).rev().zip(call.integers("pad")?.chunks(2)) {
        if ends != [0, 0] {
            shift(&mut piece, dim, ends[0], layout.sizes[dim]);
        }
    }
    (layout.elements() > 0).then_some(piece)
}

fn roll(call: &Call) -> Option<Read> {
    let mut read = Read::broadcast(call, call.operand("self")?)?;
    let (shifts, dims) = (call.integers("shifts")?, call.integers("dims")?);
    for (dim, &size) in call.result.sizes.iter().enumerate() {
        let own = shifts.iter().zip(dims).filter(|&(_, &each)| call.dim(each) == Some(dim));
        if let Some(shift) = own.map(|(shift, _)| -(shift % size)).reduce(|a, b| a + b) {
            let stride = std::mem::take(&mut read.strides[dim]);
            read.detours.push(Detour::Roll { dim, shift: shift.rem_euclid(size), stride });
        }
    }
    // With no dimensions, it rolls the flattened tensor.
    (!dims.is_empty()).then_some(read)
}

fn flip(call: &Call) -> Option<Read> {
    let mut read = Read::broadcast(call, call.operand("self")?)?;
    for &dim in call.integers("dims")? {
        let dim = call.dim(dim)?;
        read.start += (call.result.sizes[dim] - 1) * read.strides[dim];
        read.strides[dim] *= -1;
    }
    Some(read)
}

/// The result has `index_dims` dimensions in the place of the source's `dim`.
fn gather(call: &Call, source: &str, dim: usize, indices: &str, index_dims: usize) -> Option<Read> {
    let (source, indices) = (call.operand(source)?, call.operand(indices)?);
    let mut read = Read::placed(call, source, |own| {
        (own != dim).then(|| if own < dim { own } else { own + index_dims - 1 })
    })?;
    let indices = Read::placed(call, indices, |own| Some(dim + own))?;
    let layout = &call.operands[source];
    let (count, stride) = (*layout.sizes.get(dim)?, layout.strides[dim]);
    read.detours.push(Detour::Lookup { indices, count, stride });
    (count > 0).then_some(read)
}
