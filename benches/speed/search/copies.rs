//! Copies to and from host memory on random inputs, against the stock recipes.

use std::cell::OnceCell;

use anyhow::Result;
use tch_kernels as tk;
use tch_kernels::tch::{Device, Kind, Tensor};

use super::draw::Draw;
use crate::harness::{GPU, Plan, random};
use crate::recipes::{self, Chosen};
use crate::report::Row;

const MOST_BYTES: i64 = 32 << 20;

type Measure = fn(Plan, &mut Draw, &HostMemory) -> Result<Row>;

pub const OPS: [(&str, Measure); 3] =
    [("masked_copy_", masked_copy), ("copy_rows_", copy_rows), ("to_host", to_host)];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Gpu,
    Pinned,
    Pageable,
}

/// Buffers that cases share, since pinning is slow. Each operand has its own in each place.
#[derive(Default)]
pub struct HostMemory([[OnceCell<Tensor>; 2]; 2]);

#[derive(Clone, Copy)]
enum Operand {
    Values,
    Mask,
}

impl HostMemory {
    /// A copy of `values` in a random layout.
    fn place(&self, draw: &mut Draw, values: &Tensor, operand: Operand, place: Place) -> Tensor {
        let name = ["values", "mask"][operand as usize];
        let view = draw.view(&format!("{place:?} {name}"), &values.size());
        let allocate = || {
            let buffer = Tensor::zeros([5 * MOST_BYTES], (Kind::Uint8, Device::Cpu));
            if place == Place::Pinned {
                tk::pin_(&buffer).expect("new memory can be pinned");
            }
            buffer
        };
        let mut placed = view.of(&match place {
            Place::Gpu => Tensor::empty([view.buffer_length()], (values.kind(), GPU)),
            _ => self.0[operand as usize][usize::from(place == Place::Pinned)]
                .get_or_init(allocate)
                .view_dtype(values.kind()),
        });
        placed.copy_(values);
        placed
    }

    /// A target and a source, of which at most one is on the host.
    fn ends(&self, draw: &mut Draw, size: &[i64], kind: Kind) -> [Tensor; 2] {
        use Place::*;
        let mut places = [Gpu, draw.pick(&[Gpu, Pinned, Pinned, Pinned, Pageable, Pageable])];
        if draw.pick(&[true, false]) {
            places.reverse();
        }
        places.map(|place| self.place(draw, &random(size, kind), Operand::Values, place))
    }
}

fn calls_for(size: &[i64]) -> u32 {
    if size.iter().product::<i64>() <= 1 << 16 { 10 } else { 1 }
}

fn masked_copy(case: Plan, draw: &mut Draw, memory: &HostMemory) -> Result<Row> {
    use Place::*;
    let (kind, size) = draw.kind_and_shape(1, MOST_BYTES);
    let [dst, src] = memory.ends(draw, &size, kind);
    let (mask_size, place) = (draw.broadcast(&size), draw.pick(&[Gpu, Gpu, Gpu, Pinned, Pageable]));
    let pattern = draw.pattern(&mask_size);
    let mask = memory.place(draw, &pattern, Operand::Mask, place);
    recipes::masked_copy(
        case.described(&draw.description()).calls(calls_for(&size)),
        &dst,
        &mask,
        &src,
    )
}

fn copy_rows(case: Plan, draw: &mut Draw, memory: &HostMemory) -> Result<Row> {
    let (kind, size) = draw.kind_and_shape(1, MOST_BYTES);
    let [dst, src] = memory.ends(draw, &size, kind);
    let count = if draw.one_in(3) { draw.up_to(size[0]) } else { size[0] / 2 + 1 };
    draw.note(format!("{count} rows"));
    let [targets, sources] = [(); 2].map(|()| {
        let device = draw.pick(&[None, Some(Device::Cpu), Some(GPU)]);
        draw.note(device.map_or("a range".to_owned(), |device| format!("a list on {device:?}")));
        let listed = || Tensor::randperm(size[0], (Kind::Int64, GPU)).narrow(0, 0, count);
        device.map_or(Chosen::Range(size[0] - count..size[0]), |at| Chosen::Listed(listed().to(at)))
    });
    // Ours waits for its index check. In a loop, stock calls within the GPU would never wait.
    let calls = if dst.device() == src.device() { 1 } else { calls_for(&size) };
    let case = case.described(&draw.description()).calls(calls);
    recipes::copy_rows(case, (&dst, &targets), (&src, &sources))
}

fn to_host(case: Plan, draw: &mut Draw, _: &HostMemory) -> Result<Row> {
    let (kind, size) = draw.kind_and_shape(1, MOST_BYTES);
    let t = draw.tensor("t", &size, kind);
    recipes::to_host(case.described(&draw.description()).calls(calls_for(&size)), &t)
}
