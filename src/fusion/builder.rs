//! Builds a body from its stored nodes, by computing or loading what each of them reads.

use std::collections::BTreeSet;

use super::body::{Access, Body, Frame, Guard, Lanes, Pass, Statement, Store, Value, Way};
use super::columns::ColumnSums;
use super::dtype::{Constant, Dtype};
use super::index::{Linear, Name, Variable};
use super::op::{Detour, Formula, Input, Piece, Read, Rule, coordinate};
use super::order::Rows;
use super::plan::{Edge, Plan, View};
use super::reductions::Reduction;
use super::shape::has_too_few_blocks;
use super::storing::{Limits, Storing};

/// All loads come first, so each holds registers throughout.
const MAX_LOADS: usize = 16;
/// So do the stores, which come last.
const MAX_STORES: usize = 12;
/// Views that shift a value have it computed at several places, which can double with each op.
const MAX_PLACES_OF_NODE: usize = 4;
/// A long row is read again in each.
const MAX_PASSES: usize = 6;

/// Values, by what a formula calls them.
type Named = Vec<(&'static str, usize)>;

/// Builds bodies. Its errors name a node at which the group has to be cut.
#[derive(Clone, Copy)]
pub struct Builder<'p, 'a> {
    pub plan: &'p Plan<'a>,
    pub limits: &'p Limits,
    pub storing: &'p Storing,
}

/// A body that is being built, with the stored nodes that it is for.
struct Draft<'p, 'a> {
    builder: Builder<'p, 'a>,
    roots: &'p [usize],
    body: Body,
    /// Whether it is for attention's weights, and so may have the scores of a matmul.
    is_for_weights: bool,
}

/// One element of a node's result, in each lane.
#[derive(Clone, Copy)]
struct At<'x> {
    node: usize,
    position: &'x Linear,
    guard: Guard,
}

pub fn access(view: &View, dtype: Dtype, offset: Linear, guard: Guard) -> Access {
    Access { buffer: view.buffer, dtype, offset: offset + view.bytes.start / dtype.width(), guard }
}

impl Builder<'_, '_> {
    /// `roots` are stored nodes that go through equally many elements, in the plan's order.
    pub fn storing(self, roots: &[usize], lanes: Lanes) -> Result<Body, usize> {
        let has_frame =
            |&&root: &&usize| self.plan.op(root).column_sums().is_some() || self.attends(root);
        if let Some(&root) = roots.iter().find(has_frame) {
            return match self.plan.op(root).column_sums() {
                _ if roots.len() > 1 => Err(root),
                Some(sums) => self.summing(root, sums),
                None => self.attending(root),
            };
        }
        let reduced = self.last_reduction(roots);
        let elements = self.plan.op(roots[0]).domain.elements();
        let elements = match reduced {
            Some((_, rows)) if elements == rows.count => elements * rows.length,
            Some((node, rows)) if elements % rows.length != 0 => return Err(node),
            _ => elements,
        };
        let body = Body::new(elements, reduced.map(|(_, rows)| rows.length), lanes);
        let mut draft = Draft { builder: self, roots, body, is_for_weights: false };
        roots.iter().try_for_each(|&node| draft.store(node))?;
        draft.body.stores.get(MAX_STORES).map_or(Ok(()), |store| Err(store.node))?;
        Ok(draft.body)
    }

    fn summing(self, node: usize, sums: &ColumnSums) -> Result<Body, usize> {
        let order = self.plan.nodes[node].column_order(self.plan.gpu).ok_or(node)?;
        let lanes = Lanes { count: order.lanes(), apart: 1 };
        let body = Body::new(sums.rows * sums.length, Some(sums.length), lanes);
        let (position, body) = (body.position(), Body { frame: Frame::Columns(order), ..body });
        let mut draft = Draft { builder: self, roots: &[], body, is_for_weights: false };
        let inputs = draft.inputs(At { node, position: &position, guard: None }, &sums.formula)?;
        for (nth, (text, view)) in sums.updates.iter().zip(&self.plan.nodes[node].made).enumerate()
        {
            let total = ("total", draft.body.value(Value::Running(nth), Dtype::F32));
            let value =
                draft.apply(&sums.formula, text, [&inputs[..], &[total]].concat(), Dtype::F32);
            let column = draft.body.across(Linear::default(), sums.length);
            let access = access(view, self.plan.op(node).dtype, column, None);
            draft.body.stores.push(Store { node, access, value, way: Way::Summed });
            draft.body.computed.push((node, position.clone(), None, value));
        }
        if has_too_few_blocks(&draft.body, sums.length) { Err(node) } else { Ok(draft.body) }
    }

    /// Adds what computes a matmul's left factor to an empty body, and gives that value.
    pub fn weighing(self, node: usize, left: &Read, body: Body) -> Result<(Body, usize), usize> {
        let position = body.position();
        let mut draft = Draft { builder: self, roots: &[], body, is_for_weights: true };
        let weight = draft.read(At { node, position: &position, guard: None }, left)?;
        Ok((draft.body, weight))
    }

    /// The node that a body for `roots` computes for one of `reader`'s reads, in place of loading it.
    pub fn source_of(self, roots: &[usize], reader: usize, read: &Read) -> Option<usize> {
        let edge = self.plan.edges[reader].iter().find(|edge| edge.operand == read.operand)?;
        self.computed(roots, reader, edge)
    }

    /// The same along an edge.
    fn computed(self, roots: &[usize], reader: usize, edge: &Edge) -> Option<usize> {
        let source = self.limits.computable(reader, edge)?;
        (!self.storing.is_stored[source] || roots.contains(&source)).then_some(source)
    }

    /// The last one in the plan that the roots compute, which decides what the body's rows are.
    pub fn last_reduction(self, roots: &[usize]) -> Option<(usize, Rows)> {
        let mut unseen = BTreeSet::from_iter(roots.iter().copied());
        while let Some(node) = unseen.pop_last() {
            if let Some(reduction) = self.plan.op(node).reduction() {
                return Some((node, reduction.rows));
            }
            // What it multiplies has other rows.
            if self.plan.op(node).matmul().is_some() && !roots.contains(&node) {
                continue;
            }
            let edges = self.plan.edges[node].iter();
            unseen.extend(edges.filter_map(|edge| self.computed(roots, node, edge)));
        }
        None
    }

    /// A body that only checks a gather's indices.
    pub fn checking(self, node: usize, lanes: Lanes) -> Option<Body> {
        let op = self.plan.op(node);
        let (indices, count) = op.lookup()?;
        let dims =
            op.result.order().into_iter().map(|dim| (op.result.sizes[dim], indices.strides[dim]));
        let dims = dims.filter(|&(_, stride)| stride != 0);
        let mut body = Body::new(dims.clone().map(|(size, _)| size).product(), None, lanes);
        let offset = body.weigh_dims(&body.position(), dims);
        let access =
            access(&self.plan.nodes[node].operands[indices.operand], indices.dtype, offset, None);
        let load = body.state(Statement::Load(access.clone()));
        body.state(Statement::Index { load, count });
        body.loads.push((node, access));
        Some(Body { checked: Some(node), ..body })
    }
}

impl Draft<'_, '_> {
    fn store(&mut self, node: usize) -> Result<(), usize> {
        let (op, elements) = (self.builder.plan.op(node), self.body.elements);
        let (position, way) = match self.body.row_length {
            _ if op.place().is_some() && op.domain.elements() == elements => {
                (self.body.position(), Way::Added)
            }
            _ if op.place().is_some() => return Err(node),
            _ if op.result.elements() == elements => (self.body.position(), Way::EachLane),
            Some(it) if op.result.elements() * it == elements => {
                (self.body.row(it), Way::OnceInRow)
            }
            _ => return Err(node),
        };
        let at = At { node, position: &position, guard: None };
        let value = self.compute(at)?;
        let access = match op.place() {
            Some(place) => self.locate(at, place)?,
            None => {
                let dims = op.result.order().into_iter();
                let dims = dims.map(|dim| (op.result.sizes[dim], op.result.strides[dim]));
                let offset = self.body.weigh_dims(&position, dims);
                access(self.builder.plan.nodes[node].target(), op.dtype, offset, None)
            }
        };
        self.body.stores.retain(|earlier| earlier.access != access || way == Way::Added);
        self.body.stores.push(Store { node, access, value, way });
        Ok(())
    }

    fn compute(&mut self, at: At) -> Result<usize, usize> {
        let places = self.body.computed.iter().filter(|it| it.0 == at.node);
        if let Some(known) = places.clone().find(|it| (&it.1, it.2) == (at.position, at.guard)) {
            return Ok(known.3);
        }
        if places.count() == MAX_PLACES_OF_NODE {
            return Err(at.node);
        }
        let op = self.builder.plan.op(at.node);
        let value = match &op.rule {
            Rule::Formula(formula) | Rule::Scatter { formula, .. } => {
                let inputs = self.inputs(at, formula)?;
                self.apply(formula, formula.text, inputs, formula.dtype)
            }
            Rule::Reduction(reduction) => self.reduce(at, reduction)?,
            Rule::Move { pieces, rest } => self.choose(at, pieces, *rest)?,
            Rule::Matmul(_) if self.is_for_weights && *at.position == self.body.position() => {
                self.body.value(Value::Score, op.dtype)
            }
            Rule::Matmul(_) | Rule::Columns(_) => return Err(at.node),
        };
        let value = self.body.cast(value, op.dtype);
        self.body.computed.push((at.node, at.position.clone(), at.guard, value));
        Ok(value)
    }

    fn inputs(&mut self, at: At, formula: &Formula) -> Result<Named, usize> {
        let value_of = |(name, input): &(_, Input)| match input {
            Input::Tensor(read, dtype) => {
                self.read(at, read).map(|it| (*name, self.body.cast(it, *dtype)))
            }
            Input::Constant(constant) => Ok((*name, self.body.constant(*constant))),
        };
        formula.inputs.iter().map(value_of).collect()
    }

    fn apply(&mut self, of: &Formula, text: &'static str, inputs: Named, dtype: Dtype) -> usize {
        self.body.value(Value::Formula { text, common: of.common, inputs }, dtype)
    }

    /// Adds the passes over the row that `at` is in.
    fn reduce(&mut self, at: At, reduction: &Reduction) -> Result<usize, usize> {
        let (node, formula) = (&self.builder.plan.nodes[at.node], &reduction.formula);
        let Rows { count, length, .. } = reduction.rows;
        let has_columns = self.builder.plan.op(at.node).result.elements() > count;
        let row = match has_columns {
            true => at.position.split(length, self.body.lanes.count).ok_or(at.node)?.0,
            false => at.position.clone(),
        };
        let fits = self.body.row_length == Some(length) && matches!(self.body.frame, Frame::Plain);
        let across = self.body.across(row.clone(), length);
        let is_whole_row = row.is_of_row() && self.body.is_of_row(at.guard);
        if !fits || !is_whole_row || (has_columns && *at.position != across) {
            return Err(at.node);
        }

        let mut named = self.inputs(At { position: &across, ..at }, formula)?;
        for pass in reduction.passes {
            let input = named.iter().find(|it| it.0 == pass.terms).map(|it| it.1);
            let terms =
                input.unwrap_or_else(|| self.apply(formula, pass.terms, named.clone(), Dtype::F32));
            named.retain(|it| it.0 != "term");
            named.push(("term", terms));
            let dtype = if pass.keeps_dtype() { self.body.values[terms].1 } else { Dtype::F32 };
            for (nth, name) in pass.totals.split(' ').enumerate() {
                let total = Value::Total { pass: self.body.passes.len(), nth };
                named.push((name, self.body.value(total, dtype)));
            }
            let order = pass.kernel.and_then(|kernel| node.order(kernel));
            // The kernel finds a row's head by the number of its own row.
            let is_misplaced = order.is_some_and(|it| it.head > 0) && row != self.body.row(length);
            if is_misplaced || self.body.passes.len() == MAX_PASSES {
                return Err(at.node);
            }
            self.body.passes.push(Pass { reducer: pass.reducer, terms, order });
        }

        if self.roots.contains(&at.node)
            && at.guard.is_none()
            && *at.position == self.body.position()
        {
            for (text, view) in reduction.statistics.iter().zip(&node.made[1..]) {
                let value = self.apply(formula, text, named.clone(), Dtype::F32);
                let access = access(view, Dtype::F32, row.clone(), None);
                self.body.stores.push(Store { node: at.node, access, value, way: Way::OnceInRow });
            }
        }
        Ok(self.apply(formula, formula.text, named, formula.dtype))
    }

    fn choose(&mut self, at: At, pieces: &[Piece], rest: Option<Constant>) -> Result<usize, usize> {
        let op = self.builder.plan.op(at.node);
        let mut chosen = rest.map(|rest| self.body.constant(rest));
        for piece in pieces {
            let guard = piece.bounds.iter().fold(at.guard, |outer, bound| {
                let number = self.body.weigh(op, at.position, &bound.weights) + -bound.start;
                Some(self.body.state(Statement::Guard { outer, number, length: bound.length }))
            });
            let inside = self.read(At { guard, ..at }, &piece.read)?;
            let inside = self.body.cast(inside, op.dtype);
            chosen = Some(match guard.zip(chosen) {
                Some((guard, outside)) => {
                    self.body.value(Value::Select { guard, inside, outside }, op.dtype)
                }
                None => inside,
            });
        }
        chosen.ok_or(at.node)
    }

    fn read(&mut self, at: At, read: &Read) -> Result<usize, usize> {
        let plan = self.builder.plan;
        let access = self.locate(at, read)?;
        match self.builder.source_of(self.roots, at.node, read) {
            Some(node) => {
                let start = plan.nodes[node].target().bytes.start / read.dtype.width();
                self.compute(At { node, position: &(access.offset + -start), guard: at.guard })
            }
            None => {
                let load = self.load(at.node, access)?;
                Ok(self.body.value(Value::Loaded(load), read.dtype))
            }
        }
    }

    fn locate(&mut self, at: At, read: &Read) -> Result<Access, usize> {
        let op = self.builder.plan.op(at.node);
        let mut offset = self.body.weigh(op, at.position, &read.strides) + read.start;
        for detour in &read.detours {
            offset = offset
                + match *detour {
                    Detour::Roll { dim, shift, stride } => {
                        let sizes = &op.result.sizes;
                        let moved =
                            self.body.weigh(op, at.position, &coordinate(sizes.len(), dim)) + shift;
                        self.body.divide(&moved, sizes[dim]).1 * stride
                    }
                    Detour::Lookup { ref indices, count, stride } => {
                        let access = self.locate(at, indices)?;
                        let is_per_lane = !access.offset.is_same_in_all_lanes();
                        let is_of_row = access.offset.is_of_row() && self.body.is_of_row(at.guard);
                        let load = self.load(at.node, access)?;
                        let name = Name::Index(self.body.state(Statement::Index { load, count }));
                        Linear::from(Variable {
                            name,
                            max: count - 1,
                            multiple_of: 1,
                            is_per_lane,
                            is_of_row,
                            period: None,
                        }) * stride
                    }
                };
        }
        let view = &self.builder.plan.nodes[at.node].operands[read.operand];
        Ok(access(view, read.dtype, offset, at.guard))
    }

    fn load(&mut self, node: usize, access: Access) -> Result<usize, usize> {
        let load = self.body.state(Statement::Load(access.clone()));
        self.body.loads.push((node, access));
        let loads = self.body.statements.iter().filter(|it| matches!(it, Statement::Load(_)));
        if loads.count() > MAX_LOADS { Err(node) } else { Ok(load) }
    }
}
