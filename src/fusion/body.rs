//! What one thread of a kernel does: it finds offsets and loads, then computes, and then stores.
//! A body with rows computes in several passes, each of which reduces its row.

use std::collections::BTreeSet;

use super::attention::Attention;
use super::columns;
use super::dtype::{Constant, Dtype};
use super::index::{Division, Linear, Name, Variable};
use super::op::Op;
use super::order::Order;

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
#[derive(Clone)]
pub enum Value {
    Loaded(usize),
    Constant(Constant),
    Cast(usize),
    /// As in an op's formula, with the value of each input.
    Formula {
        text: &'static str,
        common: Dtype,
        inputs: Vec<(&'static str, usize)>,
    },
    Total {
        pass: usize,
        nth: usize,
    },
    /// What the nth of the column sums has so far.
    Running(usize),
    /// Of attention's first matmul.
    Score,
    Select {
        guard: usize,
        inside: usize,
        outside: usize,
    },
}

pub struct Pass {
    pub reducer: &'static str,
    /// The value that it reduces.
    pub terms: usize,
    /// `None` if any will do.
    pub order: Option<Order>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    EachLane,
    OnceInRow,
    /// Each lane adds its value, atomically.
    Added,
    /// The value is a running sum of its column, which the loop stores in the end.
    Summed,
    /// The value is a weight, and the loop stores what attention makes of those.
    Weighed,
}

/// What the loop around a body does besides.
#[derive(Default)]
pub enum Frame {
    #[default]
    Plain,
    Columns(columns::Order),
    Attention(Box<Attention>),
}

pub struct Store {
    pub node: usize,
    pub access: Access,
    pub value: usize,
    pub way: Way,
}

#[derive(Clone, Copy)]
pub struct Lanes {
    pub count: i64,
    /// The positions from one to the next.
    pub apart: i64,
}

pub struct Body {
    pub elements: i64,
    /// For one that has passes or a frame. A thread's lanes then lie in one row.
    pub row_length: Option<i64>,
    pub lanes: Lanes,
    pub frame: Frame,
    pub statements: Vec<Statement>,
    pub values: Vec<(Value, Dtype)>,
    pub passes: Vec<Pass>,
    pub stores: Vec<Store>,
    /// Each load that a node makes, with that node.
    pub loads: Vec<(usize, Access)>,
    /// Each place at which a node is computed, and the value that this gives.
    pub computed: Vec<(usize, Linear, Guard, usize)>,
    /// The gather whose indices it checks, if that is all that it does.
    pub checked: Option<usize>,
}

impl Body {
    pub fn new(elements: i64, row_length: Option<i64>, lanes: Lanes) -> Self {
        let lanes = row_length.map_or(lanes, |length| {
            let count = [lanes.count, 4].into_iter().find(|count| length % count == 0);
            Lanes { count: count.unwrap_or(1), apart: 1 }
        });
        let (frame, statements, values, passes, stores, loads, computed, checked) =
            Default::default();
        Self {
            elements,
            row_length,
            lanes,
            frame,
            statements,
            values,
            passes,
            stores,
            loads,
            computed,
            checked,
        }
    }

    /// The lanes' places among `count`, where the first one's has this name.
    fn among(&self, name: Name, count: i64) -> Linear {
        let multiple_of = if self.lanes.apart == 1 { self.lanes.count } else { 1 };
        let max = (count - 1) / multiple_of * multiple_of;
        let first = Variable {
            name,
            max,
            multiple_of,
            is_per_lane: false,
            is_of_row: false,
            period: Some(1),
        };
        Linear { per_lane: self.lanes.apart, ..first.into() }
    }

    pub fn position(&self) -> Linear {
        match self.row_length {
            Some(length) => self.across(self.row(length), length),
            None => self.among(Name::Position, self.elements),
        }
    }

    pub fn row(&self, length: i64) -> Linear {
        let (name, max) = (Name::Row, self.elements / length - 1);
        Variable { name, max, multiple_of: 1, is_per_lane: false, is_of_row: true, period: None }
            .into()
    }

    /// The position that has the thread's column, in any row.
    pub fn across(&self, row: Linear, length: i64) -> Linear {
        row * length + self.among(Name::Column, length)
    }

    /// Whether it holds for all of a row, or for none.
    pub fn is_of_row(&self, guard: Guard) -> bool {
        guard.is_none_or(|at| match &self.statements[at] {
            Statement::Guard { outer, number, .. } => number.is_of_row() && self.is_of_row(*outer),
            _ => false,
        })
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

    /// A value, and all that it is computed from.
    pub fn needed_for(&self, value: usize) -> BTreeSet<usize> {
        let mut needed = BTreeSet::from([value]);
        for at in (0..=value).rev() {
            match &self.values[at].0 {
                _ if !needed.contains(&at) => {}
                Value::Cast(from) => needed.extend([from]),
                Value::Formula { inputs, .. } => needed.extend(inputs.iter().map(|input| input.1)),
                Value::Select { inside, outside, .. } => needed.extend([inside, outside]),
                Value::Loaded(_) | Value::Constant(_) | Value::Total { .. } => {}
                Value::Running(_) | Value::Score => {}
            }
        }
        needed
    }

    /// Each load once.
    pub fn loaded(&self) -> impl Iterator<Item = &Access> {
        self.statements.iter().filter_map(|statement| {
            let Statement::Load(access) = statement else { return None };
            Some(access)
        })
    }

    /// Those, what the frame loads, and each store.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        let factors = match &self.frame {
            Frame::Attention(attention) => &attention.matrices[..3],
            _ => &[],
        };
        self.loaded().chain(factors).chain(self.stores.iter().map(|store| &store.access))
    }

    pub fn state(&mut self, statement: Statement) -> usize {
        self.statements.iter().position(|known| *known == statement).unwrap_or_else(|| {
            self.statements.push(statement);
            self.statements.len() - 1
        })
    }

    pub fn value(&mut self, value: Value, dtype: Dtype) -> usize {
        self.values.push((value, dtype));
        self.values.len() - 1
    }

    pub fn constant(&mut self, constant: Constant) -> usize {
        self.value(Value::Constant(constant), constant.dtype)
    }

    pub fn cast(&mut self, value: usize, dtype: Dtype) -> usize {
        if self.values[value].1 == dtype { value } else { self.value(Value::Cast(value), dtype) }
    }

    /// The quotient and the remainder.
    pub fn divide(&mut self, whole: &Linear, divisor: i64) -> (Linear, Linear) {
        let lanes = self.lanes.count;
        // Dividing the row alone keeps the column out of the quotient. A multiple of the position is
        // such a row too.
        let by_row = |this: &mut Self| {
            let length = Some(this.row_length.unwrap_or(whole.factor_of(Name::Position)))
                .filter(|&it| it > 1 && divisor > it && divisor % it == 0)?;
            let (row, column) = whole.split(length, lanes)?;
            let (quotient, remainder) = this.divide(&row, divisor / length);
            Some((quotient, remainder * length + column))
        };
        whole.split(divisor, lanes).or_else(|| by_row(self)).unwrap_or_else(|| {
            let dividend = Division::new(whole, divisor, lanes, 0).dividend;
            let statement = self.state(Statement::Divide { dividend, divisor });
            let Division { quotient, remainder, .. } =
                Division::new(whole, divisor, lanes, statement);
            (quotient, remainder)
        })
    }

    /// The sum of weighted coordinates at a position. `dims` has each size and weight, innermost first.
    pub fn weigh_dims(
        &mut self,
        position: &Linear,
        dims: impl Iterator<Item = (i64, i64)>,
    ) -> Linear {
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

    pub fn weigh(&mut self, op: &Op, position: &Linear, weights: &[i64]) -> Linear {
        let dims = op.domain.order().into_iter().map(|dim| (op.domain.sizes[dim], weights[dim]));
        self.weigh_dims(position, dims)
    }
}
