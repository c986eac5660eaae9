//! Builds the body for a matmul, a softmax with any ops around it, and a second matmul. It also sizes
//! the loop of cuda/fused/attention.cuh, by numbers that were chosen by timing on an H200.

use super::body::{Access, Body, Frame, Lanes, Statement, Store, Value, Way};
use super::builder::{Builder, access};
use super::dtype::Dtype;
use super::index::{Linear, Name, Variable};
use super::matmul::{MAX_HEAD_SIZE, Matmul, Order};
use super::op::Read;
use super::reductions::SHARE;
use super::shape::{Shape, ceil_div};

/// A block's queries, the side of a fragment, and the elements of a vector.
const ROWS: i64 = 64;
const SIDE: i64 = 16;
const IN_VECTOR: i64 = 8;
/// A thread holds this many vectors of a row at most.
const MAX_SPANS: i64 = 4;
/// The threads that a multiprocessor has registers for.
const RESIDENT_THREADS: i64 = 512;

pub struct Attention {
    /// The queries, keys, values and result. Their offsets have the batch as their position, and a
    /// row and a column.
    pub matrices: [Access; 4],
    /// Its statements are those of the offsets.
    pub indexing: Body,
    dtype: Dtype,
    batches: i64,
    queries: i64,
    keys: i64,
    /// The lengths of a key and of a value, and the orders of their matmuls.
    head_sizes: [i64; 2],
    orders: [Order; 2],
    lanes: i64,
    /// Whether a term of 0 gives a weight of 0.
    may_skip: bool,
}

impl<'a> Builder<'_, 'a> {
    fn matmul(self, node: usize) -> Option<(usize, &'a Matmul, Order)> {
        Some((node, self.plan.op(node).matmul()?, self.plan.nodes[node].matmul_order?))
    }

    /// The matmul that a stored node is, or that it only copies to another layout.
    fn last_matmul(self, root: usize) -> Option<(usize, &'a Matmul, Order)> {
        let op = self.plan.op(root);
        let Some(read) = op.copied() else { return self.matmul(root) };
        let (source, mut view) = (self.source_of(&[], root, read)?, op.result.clone());
        view.strides.clone_from(&read.strides);
        let is_all = view.is_dense() && view.elements() == self.plan.op(source).result.elements();
        self.matmul(source).filter(|_| is_all)
    }

    pub fn attends(self, root: usize) -> bool {
        self.last_matmul(root).is_some()
    }

    pub fn attending(self, root: usize) -> Result<Body, usize> {
        let (last, by_values, value_order) = self.last_matmul(root).ok_or(root)?;
        let Matmul { batches, rows: queries, depth: keys, columns: value_size, .. } = *by_values;
        self.last_reduction(&[last]).filter(|(_, rows)| rows.length == keys).ok_or(last)?;
        // A gap may lie within a vector.
        let is_even = keys % IN_VECTOR == 0 && value_order.gap() % IN_VECTOR == 0;
        let lanes = Lanes { count: if is_even { IN_VECTOR } else { 1 }, apart: 1 };
        let body = Body::new(batches * queries * keys, Some(keys), lanes);
        let (mut body, weight) = self.weighing(last, &by_values.left, body)?;

        let matmuls = Vec::from_iter(body.nodes().into_iter().filter_map(|it| self.matmul(it)));
        let [(first, by_keys, key_order)] = matmuls[..] else { return Err(last) };
        let (dtype, key_size) = (self.plan.op(last).dtype, by_keys.depth);
        let fits = |size| size % IN_VECTOR == 0 && size <= MAX_HEAD_SIZE;
        let is_attention = has_one_short_softmax(&body)
            && [by_keys.batches, by_keys.rows, by_keys.columns] == [batches, queries, keys]
            && self.plan.op(first).dtype == dtype;
        if !is_attention || !fits(key_size) || !fits(value_size) || key_order.gap() > 0 {
            return Err(last);
        }

        let indexing = Body::new(batches, None, Lanes { count: 1, apart: 1 });
        let mut finder = Finder { builder: self, body: &mut body, indexing };
        let matrices = [
            finder.factor(first, &by_keys.left, [(1, queries), (2, key_size)])?,
            finder.factor(first, &by_keys.right, [(2, keys), (1, key_size)])?,
            finder.factor(last, &by_values.right, [(1, keys), (2, value_size)])?,
            finder.result(root, [queries, value_size])?,
        ];
        let indexing = finder.indexing;
        // The loop rounds the weights itself, in pairs.
        let share = share_in(&body, weight, dtype);
        let may_skip = share.is_some();
        let weight = body.value(share.unwrap_or(Value::Cast(weight)), Dtype::F32);
        let result = matrices[3].clone();
        body.stores.push(Store { node: root, access: result, value: weight, way: Way::Weighed });
        body.computed.extend([last, root].map(|node| (node, Linear::default(), None, weight)));
        let attention = Attention {
            matrices,
            indexing,
            dtype,
            batches,
            queries,
            keys,
            head_sizes: [key_size, value_size],
            orders: [key_order, value_order],
            lanes: lanes.count,
            may_skip,
        };
        if attention.shape().shared_bytes > self.plan.gpu.shared_bytes {
            return Err(last);
        }
        Ok(Body { frame: Frame::Attention(Box::new(attention)), ..body })
    }
}

/// aten gives such a row to one warp.
fn has_one_short_softmax(body: &Body) -> bool {
    let [top, shares] = &body.passes[..] else { return false };
    [top.reducer, shares.reducer] == ["Top", "SumOfShares"]
        && shares.order.is_some_and(|order| order.threads <= 32 && order.width == 1)
}

/// The softmax's result before it is rounded, if a weight is that and no more.
fn share_in(body: &Body, weight: usize, dtype: Dtype) -> Option<Value> {
    match body.values.get(weight).filter(|it| [dtype, Dtype::F32].contains(&it.1))?.0 {
        Value::Cast(from) => share_in(body, from, dtype),
        Value::Formula { text: "self", ref inputs, .. } => share_in(body, inputs[0].1, dtype),
        ref share @ Value::Formula { text: SHARE, .. } => Some(share.clone()),
        _ => None,
    }
}

/// Finds where the matrices lie. Its errors are as a builder's.
struct Finder<'p, 'a, 'b> {
    builder: Builder<'p, 'a>,
    body: &'b mut Body,
    indexing: Body,
}

fn up_to(name: Name, count: i64) -> Linear {
    let (max, is_per_lane, is_of_row) = (count - 1, false, false);
    Variable { name, max, multiple_of: 1, is_per_lane, is_of_row, period: None }.into()
}

impl Finder<'_, '_, '_> {
    fn batch(&self) -> Linear {
        up_to(Name::Position, self.indexing.elements)
    }

    /// Whether the loop can move the rows in vectors, and finds them with no division.
    fn is_matrix(&self, offset: &Linear) -> bool {
        let divides_batch = |statement: &Statement| {
            let Statement::Divide { dividend, .. } = statement else { return false };
            dividend.factor_of(Name::Row) == 0 && dividend.factor_of(Name::Column) == 0
        };
        offset.factor_of(Name::Column) == 1
            && offset.without(Name::Column).is_multiple_of(IN_VECTOR)
            && self.indexing.statements.iter().all(divides_batch)
    }

    /// It looks through copies. `sides` has the dimension and the size of the rows, and of the columns.
    fn factor(
        &mut self,
        matmul: usize,
        read: &Read,
        sides: [(usize, i64); 2],
    ) -> Result<Access, usize> {
        let (plan, [(row_dim, rows), (column_dim, columns)]) = (self.builder.plan, sides);
        let (mut node, mut read) = (matmul, read);
        let mut offset = self.batch() * read.strides[0]
            + up_to(Name::Row, rows) * read.strides[row_dim]
            + up_to(Name::Column, columns) * read.strides[column_dim];
        loop {
            let found = access(&plan.nodes[node].operands[read.operand], read.dtype, offset, None);
            let Some(source) = self.builder.source_of(&[], node, read) else {
                self.body.loads.push((node, found.clone()));
                return self.is_matrix(&found.offset).then_some(found).ok_or(node);
            };
            (node, read) = (source, plan.op(source).copied().ok_or(source)?);
            let start = plan.nodes[node].target().bytes.start / read.dtype.width();
            offset = self.indexing.weigh(plan.op(node), &(found.offset + -start), &read.strides);
            self.body.computed.push((node, Linear::default(), None, 0));
        }
    }

    fn result(&mut self, root: usize, [rows, columns]: [i64; 2]) -> Result<Access, usize> {
        let op = self.builder.plan.op(root);
        let position =
            (self.batch() * rows + up_to(Name::Row, rows)) * columns + up_to(Name::Column, columns);
        // A copy's dimensions go in the order that they have in the matmul's result.
        let mut dims = op.result.order();
        dims.sort_by_key(|&dim| op.copied().map_or(0, |read| read.strides[dim]));
        let dims = dims.into_iter().map(|dim| (op.result.sizes[dim], op.result.strides[dim]));
        let offset = self.indexing.weigh_dims(&position, dims);
        let found = access(self.builder.plan.nodes[root].target(), op.dtype, offset, None);
        self.is_matrix(&found.offset).then_some(found).ok_or(root)
    }
}

fn round_up(n: i64, multiple: i64) -> i64 {
    ceil_div(n, multiple) * multiple
}

impl Attention {
    pub fn shape(&self) -> Shape {
        let Self { dtype, batches, queries, keys, lanes, may_skip, .. } = *self;
        let ([key_size, value_size], [key_order, order]) = (self.head_sizes, self.orders);
        let team = (ceil_div(keys, MAX_SPANS * IN_VECTOR) as u64).next_power_of_two().max(8) as i64;
        let spans = ceil_div(keys, team * IN_VECTOR);
        let (length, has_gap) = (spans * team * IN_VECTOR, order.gap() > 0);

        let widest = key_size.max(value_size);
        let width = if widest <= 32 { 32 } else { round_up(widest, 64) };
        // Long rows leave room for few blocks, and wide values need a warp for each portion.
        let threads = if length > 512 {
            512
        } else if length > 128 || width > 64 {
            256
        } else {
            128
        };
        let most_slots = length + if has_gap { SIDE } else { 0 };
        let tile_keys = (32 * threads / width).min(1 << length.ilog2());
        let pitch = most_slots.max(width) + IN_VECTOR;
        let stage_bytes = if lanes > 1 { round_up(36 * threads, 1024) } else { 0 };
        let tile_bytes = ceil_div(most_slots, tile_keys).min(2) * tile_keys * width * 2;

        let (key_step, value_step, blocks) = (key_order.step, order.step, ceil_div(queries, ROWS));
        Shape {
            type_name: format!(
                "Attention<{dtype:?}, Weights<{team}, {spans}, {lanes}, {may_skip}>, {threads}, \
                 {pitch}, {tile_keys}, {key_size}, {value_size}, {key_step}, {value_step}, {has_gap}>"
            ),
            fields: vec![
                queries,
                blocks,
                keys,
                order.head,
                order.gap(),
                round_up(keys + order.gap(), SIDE),
            ],
            blocks: batches * blocks,
            threads,
            resident_blocks: RESIDENT_THREADS / threads
                * if spans == 1 && width == 32 { 2 } else { 1 },
            shared_bytes: ROWS * pitch * 2 + stage_bytes + tile_bytes,
            ..Shape::default()
        }
    }
}
