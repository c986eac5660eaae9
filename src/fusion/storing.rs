//! Which values are written to memory. Each other one is computed by the kernels that read it, or
//! not at all.

use super::plan::{Demand, Edge, Plan};

/// What the search for a schedule has learned so far. It only ever moves toward eager code.
pub struct Limits {
    /// For each node.
    pub is_fusible: Vec<bool>,
    pub must_be_stored: Vec<bool>,
}

/// The stored nodes that compute a value.
#[derive(Clone, Copy, PartialEq)]
enum Users {
    None,
    One(usize),
    Several,
}

pub struct Storing {
    /// For each node.
    pub is_stored: Vec<bool>,
}

impl Limits {
    pub fn new(plan: &Plan) -> Self {
        let is_fusible = plan.nodes.iter().map(|node| node.op.is_some()).collect();
        Self { is_fusible, must_be_stored: vec![false; plan.nodes.len()] }
    }

    /// The node that `reader` could compute along this edge.
    pub fn computable(&self, reader: usize, edge: &Edge) -> Option<usize> {
        edge.computable.filter(|&source| self.is_fusible[source] && self.is_fusible[reader])
    }
}

/// A little more than a value's own bytes, which leaves room for indices and masks.
pub fn about(bytes: i64) -> i64 {
    bytes + bytes / 8
}

/// For each node, whether computing it reads no more than loading it would.
fn find_cheap(plan: &Plan, limits: &Limits) -> Vec<bool> {
    let mut costs: Vec<i64> = Vec::new();
    let mut is_cheap = Vec::new();
    for (at, node) in plan.nodes.iter().enumerate() {
        let Some(op) = node.op.filter(|op| op.reduction().is_none() && op.matmul().is_none())
        else {
            costs.push(i64::MAX);
            is_cheap.push(false);
            continue;
        };
        let cost_of = |edge: &Edge| {
            let view = &node.operands[edge.operand];
            let read = op.reads().into_iter().find(|read| read.operand == edge.operand);
            let most = read.map_or(i64::MAX, |read| op.domain.elements() * read.dtype.width());
            let loaded = most.min(view.bytes.end - view.bytes.start);
            let cost =
                limits.computable(at, edge).map_or(loaded, |source| costs[source].min(loaded));
            ((view.buffer, view.bytes.start), cost)
        };
        let by_place = std::collections::BTreeMap::from_iter(plan.edges[at].iter().map(cost_of));
        let cost = by_place.values().sum();
        costs.push(cost);
        is_cheap.push(cost <= about(op.bytes()));
    }
    is_cheap
}

impl Storing {
    pub fn new(plan: &Plan, limits: &Limits) -> Self {
        let count = plan.nodes.len();
        let is_computable = |at: usize| limits.is_fusible[at] && !plan.op(at).ends_group();
        let mut is_stored = Vec::from_iter((0..count).map(|at| !is_computable(at)));
        // A live node is stored, or may yet be computed. A gather has to check its indices, even if
        // nobody wants its result.
        let mut is_live =
            Vec::from_iter(plan.nodes.iter().map(|node| node.op?.lookup()).map(|it| it.is_some()));
        let mut was_parked = vec![false; count];
        for (at, buffer) in plan.buffers.iter().enumerate().filter(|it| it.1.demand != Demand::None)
        {
            let is_parkable = buffer.demand != Demand::Needed && plan.writers(at).count() == 1;
            for writer in plan.last_writers(at) {
                is_live[writer] = true;
                is_stored[writer] =
                    is_stored[writer] || !is_parkable || plan.nodes[writer].target().buffer != at;
                was_parked[writer] |= buffer.demand == Demand::HeldAgain;
            }
        }

        let is_cheap = find_cheap(plan, limits);
        let mut users = vec![Users::None; count];
        for at in (0..count).rev() {
            let is_shared =
                users[at] == Users::Several || (was_parked[at] && users[at] != Users::None);
            is_stored[at] |=
                is_live[at] && (limits.must_be_stored[at] || (is_shared && !is_cheap[at]));
            is_live[at] |= is_stored[at];
            let user = if is_stored[at] { Users::One(at) } else { users[at] };
            let is_reading = is_live[at];
            for edge in plan.edges[at].iter().filter(|_| is_reading) {
                let Some(source) = limits.computable(at, edge) else {
                    edge.sources.iter().for_each(|&source| is_stored[source] = true);
                    continue;
                };
                is_live[source] = true;
                users[source] = match (users[source], user) {
                    (Users::None, only) | (only, Users::None) => only,
                    (one, other) if one == other => one,
                    _ => Users::Several,
                };
            }
        }
        Self { is_stored }
    }
}
