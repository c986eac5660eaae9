//! Stock calls on random inputs, with and without `install`.

use anyhow::Result;
use tch_kernels::tch::{Kind, Tensor};

use super::draw::Draw;
use super::picks::Picks;
use crate::harness::{Plan, random};
use crate::report::Row;

const MOST_BYTES: i64 = 256 << 20;

type Measure = fn(Plan, &mut Draw) -> Result<Row>;

pub const OPS: [(&str, Measure); 22] = [
    ("fill_", |case, draw| {
        let (t, value) = (target(draw, 1), draw.pick(&[0, 3]));
        capturable(case, draw, &t, |t| t.fill_(value))
    }),
    ("where", |case, draw| {
        let (t, mask) = with_mask(draw);
        let size = draw.broadcast(&t.size());
        let other = draw.tensor("other", &size, t.kind());
        capturable(case, draw, &t, |t| t.where_self(&mask, &other))
    }),
    ("masked_fill", |case, draw| {
        let (t, mask) = with_mask(draw);
        capturable(case, draw, &t, |t| t.masked_fill(&mask, 3))
    }),
    ("masked_fill_", |case, draw| {
        let (t, mask) = with_mask(draw);
        capturable(case, draw, &t, |t| t.masked_fill_(&mask, 3))
    }),
    ("masked_scatter_", |case, draw| {
        let (t, mask) = with_mask(draw);
        let source = draw.tensor("source", &t.size(), t.kind());
        capturable(case, draw, &t, |t| t.masked_scatter_(&mask, &source))
    }),
    ("masked_select", |case, draw| {
        let (t, mask) = with_mask(draw);
        eager(case, draw, &t, |t| t.masked_select(&mask))
    }),
    ("nonzero", |case, draw| {
        let t = flags(draw);
        eager(case, draw, &t, |t| t.nonzero())
    }),
    ("nonzero_static", |case, draw| {
        let t = flags(draw);
        let capacity = draw.up_to(t.numel() as i64);
        draw.note(format!("capacity {capacity}"));
        capturable(case, draw, &t, |t| t.nonzero_static(capacity, -1))
    }),
    ("count_nonzero", |case, draw| {
        let t = flags(draw);
        capturable(case, draw, &t, |t| t.count_nonzero(None))
    }),
    ("a[mask]", |case, draw| {
        let (t, mask) = with_index(draw);
        eager(case, draw, &t, |t| t.index(&[Some(&mask)]))
    }),
    ("a[mask] = row", |case, draw| {
        let (t, mask) = with_index(draw);
        let size = draw.broadcast(&t.size()[mask.dim()..]);
        let row = draw.tensor("row", &size, t.kind());
        eager(case, draw, &t, |t| t.index_put_(&[Some(&mask)], &row, false))
    }),
    ("a[mask] = rows", |case, draw| {
        let (t, mask) = with_index(draw);
        let size = t.index(&[Some(&mask)]).size();
        let rows = match size[0] {
            0 => Tensor::empty(&size, (t.kind(), t.device())),
            _ => draw.tensor("rows", &size, t.kind()),
        };
        eager(case, draw, &t, |t| t.index_put_(&[Some(&mask)], &rows, false))
    }),
    ("copy_", |case, draw| {
        let t = target(draw, 1);
        let kind =
            if t.kind() != Kind::ComplexDouble && draw.one_in(3) { Kind::Half } else { t.kind() };
        let size = draw.broadcast(&t.size());
        let source = draw.tensor(&format!("{kind:?} source"), &size, kind);
        capturable(case, draw, &t, |t| {
            t.copy_(&source);
            t.shallow_clone()
        })
    }),
    ("cat", |case, draw| {
        let t = target(draw, 1);
        let (mut size, dim) = (t.size(), draw.dim_of(&t));
        size[dim as usize] = draw.up_to(size[dim as usize]);
        draw.note(format!("{} more", size[dim as usize]));
        let other = draw.tensor("other", &size, t.kind());
        capturable(case, draw, &t, |t| Tensor::cat(&[t, &other], dim))
    }),
    ("stack", |case, draw| {
        let (kind, size) = draw.kind_and_shape(1, MOST_BYTES / 16);
        let view = draw.view("each", &size);
        let count = 1 + draw.up_to(100);
        draw.note(format!("{count} inputs"));
        let inputs: Vec<_> =
            (0..count).map(|_| view.of(&random([view.buffer_length()], kind))).collect();
        let (whole, dim) = (Tensor::stack(&inputs, 0), draw.dim_of(&inputs[0].unsqueeze(0)));
        capturable(case, draw, &whole, |_| Tensor::stack(&inputs, dim))
    }),
    ("mul", |case, draw| {
        let (_, size) = draw.kind_and_shape(1, MOST_BYTES / 2);
        let [kind, other_kind] =
            [(); 2].map(|()| draw.pick(&[Kind::Half, Kind::Half, Kind::Float]));
        let t = draw.tensor(&format!("{kind:?} t"), &size, kind);
        let size = draw.broadcast(&size);
        let other = draw.tensor(&format!("{other_kind:?} other"), &size, other_kind);
        capturable(case, draw, &t, |t| &*t * &other)
    }),
    ("roll or flip", |case, draw| {
        let t = target(draw, 1);
        let (dim, shift) = (draw.dim_of(&t), draw.pick(&[None, Some(1), Some(-16)]));
        draw.note(format!("shift {shift:?}"));
        capturable(case, draw, &t, |t| {
            shift.map_or_else(|| t.flip([dim]), |by| t.roll([by], [dim]))
        })
    }),
    ("pad or tril", |case, draw| {
        let (t, padding) = (target(draw, 2), draw.pick(&[None, Some([1; 4]), Some([0, 0, 0, 8])]));
        draw.note(format!("padding {padding:?}"));
        capturable(case, draw, &t, |t| {
            padding.map_or_else(|| t.tril(0), |by| t.constant_pad_nd(by))
        })
    }),
    ("gather", |case, draw| {
        let t = target(draw, 1);
        let picks = Picks::draw(draw, &t);
        let op = draw.named(&["index_select", "x[i]", "gather"]);
        let (dim, list, each) = (picks.dim, &picks.list, picks.for_each_element(draw));
        capturable(case, draw, &t, |t| match op {
            "index_select" => t.index_select(dim, list),
            "x[i]" => t.index(&picks.as_indices()),
            _ => t.gather(dim, &each, false),
        })
    }),
    ("scatter", |case, draw| {
        let t = target(draw, 1);
        let picks = Picks::draw(draw, &t);
        let op = draw.named(&["index_copy_", "y[i] = x", "scatter_", "index_fill_"]);
        let (dim, list, each) = (picks.dim, &picks.list, picks.for_each_element(draw));
        let source = draw.tensor("source", &picks.size, t.kind());
        capturable(case, draw, &t, |t| match op {
            "index_copy_" => t.index_copy_(dim, list, &source),
            "y[i] = x" => t.index_put_(&picks.as_indices(), &source, false),
            "scatter_" => t.scatter_(dim, &each, &source),
            _ => t.index_fill_(dim, list, 3),
        })
    }),
    ("sum or any", |case, draw| {
        let t = lone_mask(draw);
        let (dim, op) = (draw.dim_of(&t), draw.named(&["sum", "any", "all of the whole"]));
        capturable(case, draw, &t, |t| match op {
            "sum" => t.sum_dim_intlist(dim, false, None),
            "any" => t.any_dim(dim, false),
            _ => t.all(),
        })
    }),
    ("cumsum", |case, draw| {
        let t = lone_mask(draw);
        let dim = draw.dim_of(&t);
        // aten gives each column one thread, which would take seconds for a longer one.
        let t = if dim + 1 < t.dim() as i64 { t.slice(dim, 0, 20_000, 1) } else { t };
        draw.note(format!("cut to {:?}", t.size()));
        capturable(case, draw, &t, |t| t.cumsum(dim, None))
    }),
];

fn lone_mask(draw: &mut Draw) -> Tensor {
    // aten's temporaries take eight times as much.
    let (_, size) = draw.kind_and_shape(1, MOST_BYTES / 2);
    draw.flags("Bool mask", &size, Kind::Bool)
}

fn target(draw: &mut Draw, fewest_dims: usize) -> Tensor {
    let (kind, size) = draw.kind_and_shape(fewest_dims, MOST_BYTES);
    draw.tensor("t", &size, kind)
}

fn with_mask(draw: &mut Draw) -> (Tensor, Tensor) {
    let t = target(draw, 1);
    let mask = draw.mask(&t.size());
    (t, mask)
}

/// A tensor, and a mask over its leading dimensions.
fn with_index(draw: &mut Draw) -> (Tensor, Tensor) {
    let t = target(draw, 2);
    let covered = draw.up_to(t.dim() as i64) as usize;
    let mask = draw.flags("mask", &t.size()[..covered], Kind::Bool);
    (t, mask)
}

fn flags(draw: &mut Draw) -> Tensor {
    // Their coordinates can take 32 times as much.
    let (kind, size) = draw.kind_and_shape(1, MOST_BYTES / 2);
    draw.flags("t", &size, kind)
}

fn is_small(t: &Tensor) -> bool {
    t.numel() <= 1 << 20
}

fn eager(case: Plan, draw: &Draw, t: &Tensor, call: impl Fn(&mut Tensor) -> Tensor) -> Result<Row> {
    let case = case.target(0.95).described(&draw.description());
    case.calls(if is_small(t) { 10 } else { 1 }).stock_call(t, call)
}

/// A graph hides the cost of a call, which is most of our lead on small inputs.
fn capturable(
    case: Plan,
    draw: &mut Draw,
    t: &Tensor,
    call: impl Fn(&mut Tensor) -> Tensor,
) -> Result<Row> {
    if !is_small(t) || draw.one_in(3) {
        return eager(case, draw, t, call);
    }
    draw.note("replayed");
    case.target(0.95).described(&draw.description()).replayed(|| call(&mut t.shallow_clone()))
}
