//! The ops that are launched together, and which of them each one gets its operands from.

use std::ops::Range;

use super::op::{Op, Read};
use super::order::{Kernel, Order};
use super::{columns, matmul};

/// The bytes of a buffer from a tensor's first element to its last. Each buffer starts at an address
/// that is aligned for vectors.
#[derive(Clone, Debug)]
pub struct View {
    pub buffer: usize,
    pub bytes: Range<i64>,
    pub is_written: bool,
}

pub struct Node<'a> {
    /// `None` if it cannot be fused.
    pub op: Option<&'a Op>,
    pub operands: Vec<View>,
    /// The whole of each buffer that it makes.
    pub made: Vec<View>,
    /// For a matmul, if the engine has found cuBLAS to have one that we know.
    pub matmul_order: Option<matmul::Order>,
}

/// What orders and loops depend on.
#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub multiprocessors: i64,
    pub threads_in_multiprocessor: i64,
    /// The most that a block can have.
    pub shared_bytes: i64,
}

/// Who wants a buffer once the plan has been launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    None,
    /// The program holds it, but has not asked for its values.
    Held,
    /// The same for a value that has been parked before.
    HeldAgain,
    Needed,
}

pub struct Buffer {
    /// Of its whole storage.
    pub bytes: i64,
    pub demand: Demand,
}

/// What a node reads of one operand.
pub struct Edge {
    pub operand: usize,
    /// The nodes whose writes it may see, the latest first.
    pub sources: Vec<usize>,
    /// The only source, if the reader could compute its elements in place of loading them.
    pub computable: Option<usize>,
}

struct Write {
    node: usize,
    bytes: Range<i64>,
    /// Whether it leaves none of those bytes as they were.
    is_whole: bool,
}

pub struct Plan<'a> {
    pub gpu: Gpu,
    pub nodes: Vec<Node<'a>>,
    pub buffers: Vec<Buffer>,
    /// For each node.
    pub edges: Vec<Vec<Edge>>,
    /// For each buffer, in the order of the nodes.
    writes: Vec<Vec<Write>>,
    /// For each node that has an element for each row of a reduction, the length of those rows.
    row_lengths: Vec<Option<i64>>,
}

fn covers(outer: &Range<i64>, inner: &Range<i64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn writes_whole_result(op: &Op) -> bool {
    op.result.is_dense() && op.place().is_none()
}

impl Node<'_> {
    /// Where a fusible op's result goes.
    pub fn target(&self) -> &View {
        self.op.and_then(|op| op.target).map_or_else(|| &self.made[0], |at| &self.operands[at])
    }

    pub fn written(&self) -> impl Iterator<Item = &View> {
        self.operands.iter().filter(|view| view.is_written).chain(&self.made)
    }

    pub fn order(&self, kernel: Kernel) -> Option<Order> {
        self.op?.reduction()?.order(kernel, |operand| self.operands[operand].bytes.start)
    }

    pub fn column_order(&self, gpu: Gpu) -> Option<columns::Order> {
        self.op?.column_sums()?.order(gpu, self.operands[0].bytes.start)
    }

    fn has_known_orders(&self, op: &Op, gpu: Gpu) -> bool {
        let passes = op.reduction().into_iter().flat_map(|reduction| reduction.passes);
        passes.filter_map(|pass| pass.kernel).all(|kernel| self.order(kernel).is_some())
            && (op.column_sums().is_none() || self.column_order(gpu).is_some())
            && (op.matmul().is_none() || self.matmul_order.is_some())
    }

    /// How many of its results a kernel can give. Batch norm's statistics are not among them.
    fn known_results(&self, op: &Op) -> usize {
        let Some(reduction) = op.reduction() else {
            return op.column_sums().map_or(1, |sums| sums.updates.len());
        };
        let are_f32 = self.made[1..].iter().all(|view| view.bytes.end == 4 * reduction.rows.count);
        if are_f32 { 1 + reduction.statistics.len() } else { 0 }
    }

    /// Kernels count in 31 bits.
    fn is_small_enough(&self, op: &Op) -> bool {
        let fits = |view: &View, width| view.bytes.end / width < 1 << 31;
        let indices = op.lookup().map(|(indices, _)| indices);
        let mut reads = op.reads().into_iter().chain(indices);
        op.domain.elements() < 1 << 31
            && fits(self.target(), op.dtype.width())
            && reads.all(|read| fits(&self.operands[read.operand], read.dtype.width()))
    }
}

impl<'a> Plan<'a> {
    pub fn new(nodes: Vec<Node<'a>>, buffers: Vec<Buffer>, gpu: Gpu) -> Self {
        let writes = buffers.iter().map(|_| Vec::new()).collect();
        let mut plan =
            Self { gpu, nodes, buffers, edges: Vec::new(), writes, row_lengths: Vec::new() };
        plan.keep_from_fusing_what_cannot_be();
        for at in 0..plan.nodes.len() {
            plan.edges.push(plan.edges_of(&plan.nodes[at]));
            plan.row_lengths.push(plan.row_length_of(at));
            let node = &plan.nodes[at];
            for view in node.written() {
                let is_whole = node.op.is_some_and(writes_whole_result);
                plan.writes[view.buffer].push(Write {
                    node: at,
                    bytes: view.bytes.clone(),
                    is_whole,
                });
            }
        }
        plan
    }

    pub fn op(&self, node: usize) -> &'a Op {
        self.nodes[node].op.expect("only fusible nodes are in groups")
    }

    /// The nodes that write a buffer, in order.
    pub fn writers(&self, buffer: usize) -> impl Iterator<Item = usize> {
        self.writes[buffer].iter().map(|write| write.node)
    }

    /// The nodes whose writes are left in a buffer at the end.
    pub fn last_writers(&self, buffer: usize) -> Vec<usize> {
        self.sources(buffer, &(0..i64::MAX))
    }

    fn keep_from_fusing_what_cannot_be(&mut self) {
        let mut is_wanted = Vec::from_iter(self.buffers.iter().map(|it| it.demand != Demand::None));
        for view in self.nodes.iter().flat_map(|node| &node.operands) {
            is_wanted[view.buffer] = true;
        }
        for node in &mut self.nodes {
            node.op = node.op.filter(|op| {
                let mut unknown = node.made.iter().skip(node.known_results(op));
                unknown.all(|view| view.bytes.is_empty() || !is_wanted[view.buffer])
                    && node.is_small_enough(op)
                    && node.has_known_orders(op, self.gpu)
            });
        }
    }

    fn row_length_of(&self, node: usize) -> Option<i64> {
        let op = self.nodes[node].op?;
        if let Some(reduction) = op.reduction() {
            return (op.result.elements() == reduction.rows.count).then_some(reduction.rows.length);
        }
        let sources = self.edges[node].iter().filter_map(|edge| edge.computable);
        let mut alike = sources.filter(|&it| self.op(it).result.elements() == op.result.elements());
        alike.find_map(|source| self.row_lengths[source])
    }

    /// Among the writes so far.
    fn sources(&self, buffer: usize, bytes: &Range<i64>) -> Vec<usize> {
        let mut seen: Vec<&Write> = Vec::new();
        for write in self.writes[buffer].iter().rev() {
            let shared = write.bytes.start.max(bytes.start)..write.bytes.end.min(bytes.end);
            let is_hidden =
                seen.iter().any(|later| later.is_whole && covers(&later.bytes, &shared));
            if !shared.is_empty() && !is_hidden {
                seen.push(write);
            }
        }
        seen.iter().map(|write| write.node).collect()
    }

    fn edges_of(&self, node: &Node) -> Vec<Edge> {
        let loaded = |operand: usize| {
            let view = &node.operands[operand];
            Edge { operand, sources: self.sources(view.buffer, &view.bytes), computable: None }
        };
        let Some(op) = node.op else { return (0..node.operands.len()).map(loaded).collect() };
        let edge_for = |read: &Read| {
            let edge = loaded(read.operand);
            let computable = match edge.sources[..] {
                [source] if self.can_compute(source, &node.operands[read.operand], op, read) => {
                    Some(source)
                }
                _ => None,
            };
            Edge { computable, ..edge }
        };
        let others = op.lookup().map(|(indices, _)| indices).into_iter().chain(op.place());
        op.reads().into_iter().map(edge_for).chain(others.map(|it| loaded(it.operand))).collect()
    }

    fn can_compute(&self, source: usize, view: &View, reader: &Op, read: &Read) -> bool {
        let Some(op) = self.nodes[source].op else { return false };
        let target = self.nodes[source].target();
        let fills_rows = |length| reader.domain.elements() == op.result.elements() * length;
        writes_whole_result(op)
            && !op.ends_group()
            && op.dtype == read.dtype
            && target.buffer == view.buffer
            && covers(&target.bytes, &view.bytes)
            && read.lookup().is_none()
            // An element that is read many times would be computed as often, unless a row shares it.
            && (!reader.broadcasts(read)
                || op.reads().is_empty()
                || self.row_lengths[source].is_some_and(fills_rows))
    }
}
