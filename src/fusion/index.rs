//! A kernel's index arithmetic. Every offset is a linear sum of variables, and each variable is the
//! position or its row and column, a part of a division, or a loaded index. What is known of the
//! variables tells which divisions are needless, and which offsets a thread can use for a vector.

use std::ops::{Add, Mul};

/// A variable by its place among a body's statements, and which of that statement's it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Name {
    Position,
    Row,
    Column,
    Quotient(usize),
    Remainder(usize),
    Index(usize),
}

/// It is never negative where it is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: Name,
    pub max: i64,
    pub multiple_of: i64,
    /// Whether each lane has its own. Otherwise a thread has one.
    pub is_per_lane: bool,
    /// Whether it is the same throughout a row, in a body that has rows.
    pub is_of_row: bool,
    /// About how many positions lie between one value and the next. It only guides the choice of loop.
    pub period: Option<i64>,
}

/// `constant + per_lane * lane + Σ factor * variable`
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Linear {
    pub constant: i64,
    pub per_lane: i64,
    /// In the order of the names, and with no factor of 0.
    pub terms: Vec<(Variable, i64)>,
}

impl From<Variable> for Linear {
    fn from(variable: Variable) -> Self {
        Self { terms: vec![(variable, 1)], ..Self::default() }
    }
}

impl Add<i64> for Linear {
    type Output = Self;

    fn add(self, number: i64) -> Self {
        Self { constant: self.constant + number, ..self }
    }
}

impl Add for Linear {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        for (variable, factor) in other.terms {
            match self.terms.binary_search_by_key(&variable.name, |term| term.0.name) {
                Ok(at) => self.terms[at].1 += factor,
                Err(at) => self.terms.insert(at, (variable, factor)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        self.per_lane += other.per_lane;
        self + other.constant
    }
}

impl Mul<i64> for Linear {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        self.terms.iter_mut().for_each(|term| term.1 *= factor);
        self.terms.retain(|term| term.1 != 0);
        Self { constant: self.constant * factor, per_lane: self.per_lane * factor, ..self }
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Linear {
    pub fn has_per_lane_terms(&self) -> bool {
        self.terms.iter().any(|term| term.0.is_per_lane)
    }

    pub fn is_same_in_all_lanes(&self) -> bool {
        self.per_lane == 0 && !self.has_per_lane_terms()
    }

    pub fn is_of_row(&self) -> bool {
        self.per_lane == 0 && self.terms.iter().all(|term| term.0.is_of_row)
    }

    pub fn factor_of(&self, name: Name) -> i64 {
        self.terms.iter().find(|term| term.0.name == name).map_or(0, |term| term.1)
    }

    pub fn without(&self, name: Name) -> Self {
        let terms = self.terms.iter().copied().filter(|term| term.0.name != name).collect();
        Self { terms, ..*self }
    }

    pub fn is_consecutive(&self) -> bool {
        self.per_lane == 1 && !self.has_per_lane_terms()
    }

    /// The least and the greatest value that it may have.
    pub fn range(&self, lanes: i64) -> (i64, i64) {
        let reaches = self.terms.iter().map(|(variable, factor)| variable.max * factor);
        let reaches = reaches.chain([self.per_lane * (lanes - 1)]);
        reaches.fold((self.constant, self.constant), |(least, most), reach| {
            (least + reach.min(0), most + reach.max(0))
        })
    }

    /// The greatest divisor of `number` that also divides the sum of the terms.
    fn grain(&self, number: i64) -> i64 {
        self.terms.iter().fold(number, |grain, term| gcd(grain, term.0.multiple_of * term.1))
    }

    /// Whether the first lane's value is always a multiple of `number`.
    pub fn is_multiple_of(&self, number: i64) -> bool {
        self.grain(number) == number && self.constant % number == 0
    }

    /// Such a [`grain`](Self::grain), if all of a thread's lanes lie between the same two multiples of
    /// it. Then no multiple of `number` parts them either.
    pub fn shared_grain(&self, number: i64, lanes: i64) -> Option<i64> {
        let grain = self.grain(number);
        let last = self.constant.rem_euclid(grain) + self.per_lane * (lanes - 1);
        (!self.has_per_lane_terms() && (0..grain).contains(&last)).then_some(grain)
    }

    /// The quotient and the remainder, if the terms fall apart into those with no division.
    pub fn split(&self, divisor: i64, lanes: i64) -> Option<(Self, Self)> {
        let (mut quotient, mut remainder) = (Self::default(), self.clone());
        for (variable, factor) in remainder.terms.extract_if(.., |term| term.1 % divisor == 0) {
            quotient.terms.push((variable, factor / divisor));
        }
        if remainder.per_lane % divisor == 0 {
            quotient.per_lane = std::mem::take(&mut remainder.per_lane) / divisor;
        }
        let (least, most) = remainder.range(lanes);
        let whole = least.div_euclid(divisor);
        (most.div_euclid(divisor) == whole)
            .then(|| (quotient + whole, remainder + -whole * divisor))
    }

    /// About how many positions it takes for this to change by `step`.
    pub fn period(&self, step: i64) -> Option<i64> {
        let terms = self.terms.iter().filter(|term| step % term.1 == 0);
        let (variable, factor) = terms.max_by_key(|term| term.1.abs())?;
        variable.period?.checked_mul((step / factor).abs())
    }
}

/// How a division is done.
pub struct Division {
    /// What the kernel divides.
    pub dividend: Linear,
    pub quotient: Linear,
    pub remainder: Linear,
}

impl Division {
    /// For one that does not [`split`](Linear::split). `statement` is the one that will do it.
    pub fn new(whole: &Linear, divisor: i64, lanes: i64, statement: usize) -> Self {
        let grain = whole.shared_grain(divisor, lanes);
        // What cannot reach the next multiple of the grain is added to the remainder afterwards.
        let rest = grain.map_or_else(Linear::default, |grain| Linear {
            constant: whole.constant.rem_euclid(grain),
            per_lane: whole.per_lane,
            terms: Vec::new(),
        });
        let variable = |name, max, multiple_of, step| Variable {
            name,
            max,
            multiple_of,
            is_per_lane: grain.is_none(),
            is_of_row: whole.is_of_row(),
            period: whole.period(step),
        };
        let (most, grain) = (whole.range(lanes).1.clamp(0, i32::MAX.into()), grain.unwrap_or(1));
        let remainder = variable(Name::Remainder(statement), divisor - grain, grain, 1);
        Self {
            dividend: whole.clone() + rest.clone() * -1,
            quotient: variable(Name::Quotient(statement), most / divisor, 1, divisor).into(),
            remainder: Linear::from(remainder) + rest,
        }
    }
}
