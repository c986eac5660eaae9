//! The ops that are launched together, and which of them each one gets its operands from.

use std::ops::Range;

use super::op::{Op, Read};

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
    pub nodes: Vec<Node<'a>>,
    pub buffers: Vec<Buffer>,
    /// For each node.
    pub edges: Vec<Vec<Edge>>,
    /// For each buffer, in the order of the nodes.
    writes: Vec<Vec<Write>>,
}

fn covers(outer: &Range<i64>, inner: &Range<i64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

impl Node<'_> {
    /// Where a fusible op's result goes.
    pub fn target(&self) -> &View {
        self.op.and_then(|op| op.target).map_or_else(|| &self.made[0], |at| &self.operands[at])
    }

    pub fn written(&self) -> impl Iterator<Item = &View> {
        self.operands.iter().filter(|view| view.is_written).chain(&self.made)
    }

    /// Kernels count in 31 bits.
    fn is_small_enough(&self, op: &Op) -> bool {
        let fits = |view: &View, width| view.bytes.end / width < 1 << 31;
        let indices = op.lookup().map(|(indices, _)| indices);
        let mut reads = op.reads().into_iter().chain(indices);
        fits(self.target(), op.dtype.width())
            && reads.all(|read| fits(&self.operands[read.operand], read.dtype.width()))
    }
}

impl<'a> Plan<'a> {
    pub fn new(nodes: Vec<Node<'a>>, buffers: Vec<Buffer>) -> Self {
        let writes = buffers.iter().map(|_| Vec::new()).collect();
        let mut plan = Self { nodes, buffers, edges: Vec::new(), writes };
        plan.keep_from_fusing_what_cannot_be();
        for at in 0..plan.nodes.len() {
            plan.edges.push(plan.edges_of(&plan.nodes[at]));
            let node = &plan.nodes[at];
            for view in node.written() {
                let is_whole = node.op.is_some_and(|op| op.result.is_dense());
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
            // A kernel gives only an op's first result, and not batch norm's statistics.
            let others = node.made.iter().skip(1).filter(|view| !view.bytes.is_empty());
            let has_one_result = others.into_iter().all(|view| !is_wanted[view.buffer]);
            node.op = node.op.filter(|op| has_one_result && node.is_small_enough(op));
        }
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
        let indices = op.lookup().map(|(indices, _)| loaded(indices.operand));
        op.reads().into_iter().map(edge_for).chain(indices).collect()
    }

    fn can_compute(&self, source: usize, view: &View, reader: &Op, read: &Read) -> bool {
        let Some(op) = self.nodes[source].op else { return false };
        op.result.is_dense()
            && op.dtype == read.dtype
            && covers(&self.nodes[source].target().bytes, &view.bytes)
            && read.lookup().is_none()
            // An element that is read many times would be computed as often.
            && (!reader.broadcasts(read) || op.reads().is_empty())
    }
}
