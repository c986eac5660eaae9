//! What one thread of a kernel does: it finds offsets and loads, then computes, and then stores.

use std::collections::BTreeSet;

use super::dtype::{Constant, Dtype};
use super::index::{Division, Linear, Name, Variable};
use super::op::{Detour, Formula, Input, Op, Piece, Read, Rule, coordinate};
use super::plan::{Plan, View};
use super::storing::{Limits, Storing};

/// All loads come first, so each holds registers throughout.
const MAX_LOADS: usize = 16;
/// So do the stores, which come last.
const MAX_STORES: usize = 12;
/// Views that shift a value have it computed at several places, which can double with each op.
const MAX_PLACES_OF_NODE: usize = 4;

/// A [`Statement::Guard`], or `None` for all the lanes that exist.
pub type Guard = Option<usize>;

#[derive(Clone, PartialEq)]
pub struct Access {
    pub buffer: usize,
    pub dtype: Dtype,
    /// In elements.
    pub offset: Linear,
    pub guard: Guard,
}

/// Others refer to one by its place in the body.
#[derive(PartialEq)]
pub enum Statement {
    Divide {
        dividend: Linear,
        divisor: i64,
    },
    /// The lanes of `outer` in which `0 <= number < length`.
    Guard {
        outer: Guard,
        number: Linear,
        length: i64,
    },
    Load(Access),
    /// A loaded index, which has to be under `count`.
    Index {
        load: usize,
        count: i64,
    },
}

/// Each lane computes its own. They too are known by their places.
pub enum Value<'a> {
    Loaded(usize),
    Constant(Constant),
    Cast(usize),
    Formula(&'a Formula, Vec<usize>),
    Select { guard: usize, inside: usize, outside: usize },
}

pub struct Store {
    pub node: usize,
    pub access: Access,
    pub value: usize,
}

#[derive(Clone, Copy)]
pub struct Lanes {
    pub count: i64,
    /// The positions from one to the next.
    pub apart: i64,
}

pub struct Body<'a> {
    pub elements: i64,
    pub lanes: Lanes,
    pub statements: Vec<Statement>,
    pub values: Vec<(Value<'a>, Dtype)>,
    pub stores: Vec<Store>,
    /// Each load that a node makes, with that node.
    pub loads: Vec<(usize, Access)>,
    /// Each place at which a node is computed, and the value that this gives.
    computed: Vec<(usize, Linear, Guard, usize)>,
    /// The gather whose indices it checks, if that is all that it does.
    checked: Option<usize>,
}

impl<'a> Body<'a> {
    fn new(elements: i64, lanes: Lanes) -> Self {
        let (statements, values, stores, loads, computed) = Default::default();
        Self { elements, lanes, statements, values, stores, loads, computed, checked: None }
    }

    pub fn position(&self) -> Linear {
        let multiple_of = if self.lanes.apart == 1 { self.lanes.count } else { 1 };
        let max = (self.elements - 1) / multiple_of * multiple_of;
        let first = Variable {
            name: Name::Position,
            max,
            multiple_of,
            is_per_lane: false,
            period: Some(1),
        };
        Linear { per_lane: self.lanes.apart, ..first.into() }
    }

    /// Those that it computes or checks, in the plan's order.
    pub fn nodes(&self) -> BTreeSet<usize> {
        self.computed.iter().map(|it| it.0).chain(self.checked).collect()
    }

    /// Whether it computes each element of a node that has `elements`.
    pub fn computes_all(&self, node: usize, elements: i64) -> bool {
        let whole = (node, &self.position(), None);
        elements == self.elements && self.computed.iter().any(|it| (it.0, &it.1, it.2) == whole)
    }

    /// Each load once, and each store.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        let loads = self.statements.iter().filter_map(|statement| {
            let Statement::Load(access) = statement else { return None };
            Some(access)
        });
        loads.chain(self.stores.iter().map(|store| &store.access))
    }

    fn state(&mut self, statement: Statement) -> usize {
        self.statements.iter().position(|known| *known == statement).unwrap_or_else(|| {
            self.statements.push(statement);
            self.statements.len() - 1
        })
    }

    fn value(&mut self, value: Value<'a>, dtype: Dtype) -> usize {
        self.values.push((value, dtype));
        self.values.len() - 1
    }

    fn constant(&mut self, constant: Constant) -> usize {
        self.value(Value::Constant(constant), constant.dtype)
    }

    fn cast(&mut self, value: usize, dtype: Dtype) -> usize {
        if self.values[value].1 == dtype { value } else { self.value(Value::Cast(value), dtype) }
    }

    /// The quotient and the remainder.
    fn divide(&mut self, whole: &Linear, divisor: i64) -> (Linear, Linear) {
        let lanes = self.lanes.count;
        whole.split(divisor, lanes).unwrap_or_else(|| {
            let dividend = Division::new(whole, divisor, lanes, 0).dividend;
            let statement = self.state(Statement::Divide { dividend, divisor });
            let Division { quotient, remainder, .. } =
                Division::new(whole, divisor, lanes, statement);
            (quotient, remainder)
        })
    }

    /// The sum of weighted coordinates at a position. `dims` has each size and weight, innermost first.
    fn weigh_dims(&mut self, position: &Linear, dims: impl Iterator<Item = (i64, i64)>) -> Linear {
        let mut merged: Vec<(i64, i64)> = Vec::new();
        for (size, weight) in dims {
            match merged.last_mut() {
                Some(inner) if weight == inner.0 * inner.1 => inner.0 *= size,
                _ => merged.push((size, weight)),
            }
        }
        let outermost = merged.pop().map_or(0, |(_, weight)| weight);
        let (mut rest, mut sum) = (position.clone(), Linear::default());
        for (size, weight) in merged {
            let (quotient, remainder) = self.divide(&rest, size);
            (rest, sum) = (quotient, sum + remainder * weight);
        }
        sum + rest * outermost
    }

    fn weigh(&mut self, op: &Op, position: &Linear, weights: &[i64]) -> Linear {
        let dims = op.result.order().into_iter().map(|dim| (op.result.sizes[dim], weights[dim]));
        self.weigh_dims(position, dims)
    }
}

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
    body: Body<'a>,
}

/// One element of a node's result, in each lane.
#[derive(Clone, Copy)]
struct At<'x> {
    node: usize,
    position: &'x Linear,
    guard: Guard,
}

fn access(view: &View, dtype: Dtype, offset: Linear, guard: Guard) -> Access {
    Access { buffer: view.buffer, dtype, offset: offset + view.bytes.start / dtype.width(), guard }
}

impl<'a> Builder<'_, 'a> {
    /// `roots` are stored nodes with equally many elements, in the plan's order.
    pub fn storing(self, roots: &[usize], lanes: Lanes) -> Result<Body<'a>, usize> {
        let body = Body::new(self.plan.op(roots[0]).result.elements(), lanes);
        let position = body.position();
        let mut draft = Draft { builder: self, roots, body };
        for &node in roots {
            let value = draft.compute(At { node, position: &position, guard: None })?;
            let op = self.plan.op(node);
            let offset = draft.body.weigh(op, &position, &op.result.strides);
            let access = access(self.plan.nodes[node].target(), op.dtype, offset, None);
            draft.body.stores.retain(|earlier| earlier.access != access);
            draft.body.stores.push(Store { node, access, value });
        }
        draft.body.stores.get(MAX_STORES).map_or(Ok(()), |store| Err(store.node))?;
        Ok(draft.body)
    }

    /// A body that only checks a gather's indices.
    pub fn checking(self, node: usize, lanes: Lanes) -> Option<Body<'a>> {
        let op = self.plan.op(node);
        let (indices, count) = op.lookup()?;
        let dims =
            op.result.order().into_iter().map(|dim| (op.result.sizes[dim], indices.strides[dim]));
        let dims = dims.filter(|&(_, stride)| stride != 0);
        let mut body = Body::new(dims.clone().map(|(size, _)| size).product(), lanes);
        let offset = body.weigh_dims(&body.position(), dims);
        let access =
            access(&self.plan.nodes[node].operands[indices.operand], indices.dtype, offset, None);
        let load = body.state(Statement::Load(access.clone()));
        body.state(Statement::Index { load, count });
        body.loads.push((node, access));
        Some(Body { checked: Some(node), ..body })
    }
}

impl<'a> Draft<'_, 'a> {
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
            Rule::Formula(formula) => self.apply(at, formula)?,
            Rule::Move { pieces, rest } => self.choose(at, pieces, *rest)?,
        };
        let value = self.body.cast(value, op.dtype);
        self.body.computed.push((at.node, at.position.clone(), at.guard, value));
        Ok(value)
    }

    fn apply(&mut self, at: At, formula: &'a Formula) -> Result<usize, usize> {
        let inputs = formula.inputs.iter().map(|(_, input)| match input {
            Input::Tensor(read, dtype) => self.read(at, read).map(|it| self.body.cast(it, *dtype)),
            Input::Constant(constant) => Ok(self.body.constant(*constant)),
        });
        let inputs = inputs.collect::<Result<_, _>>()?;
        Ok(self.body.value(Value::Formula(formula, inputs), formula.dtype))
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
        let Builder { plan, limits, storing } = self.builder;
        let access = self.locate(at, read)?;
        let edge = plan.edges[at.node].iter().find(|edge| edge.operand == read.operand);
        let source = edge.and_then(|edge| limits.computable(at.node, edge));
        match source.filter(|source| !storing.is_stored[*source] || self.roots.contains(source)) {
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
                        let load = self.load(at.node, access)?;
                        let name = Name::Index(self.body.state(Statement::Index { load, count }));
                        Linear::from(Variable {
                            name,
                            max: count - 1,
                            multiple_of: 1,
                            is_per_lane,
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
