//! The dtypes that fused kernels have, and aten's rules for mixing them.

use half::{bf16, f16};

/// Its `Debug` is the name of its type in cuda/fused/element.cuh. Each category goes from narrow to
/// wide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dtype {
    Bool,
    U8,
    I8,
    I16,
    I32,
    I64,
    F16,
    Bf16,
    F32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Category {
    Bool,
    Integer,
    Float,
}

impl Dtype {
    /// From libtorch's number for it.
    pub fn from_code(code: i32) -> Option<Self> {
        use Dtype::*;
        let codes = [(0, U8), (1, I8), (2, I16), (3, I32), (4, I64), (5, F16), (6, F32)];
        codes.into_iter().chain([(11, Bool), (15, Bf16)]).find(|it| it.0 == code).map(|it| it.1)
    }

    pub fn width(self) -> i64 {
        match self {
            Self::Bool | Self::U8 | Self::I8 => 1,
            Self::I16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 => 8,
        }
    }

    pub fn category(self) -> Category {
        match self {
            Self::Bool => Category::Bool,
            Self::F16 | Self::Bf16 | Self::F32 => Category::Float,
            _ => Category::Integer,
        }
    }

    /// What aten computes in, between loading and storing.
    pub fn computed_as(self) -> Self {
        if self.category() == Category::Float { Self::F32 } else { self }
    }

    /// The common dtype of two operands that have the same say.
    pub fn promote(self, other: Self) -> Self {
        match (self.min(other), self.max(other)) {
            (Self::U8, Self::I8) => Self::I16,
            (Self::F16, Self::Bf16) => Self::F32,
            (_, wider) => wider,
        }
    }

    /// The same if `lesser` is that of a 0-dim tensor or a number, of which only the category counts.
    pub fn promote_lesser(self, lesser: Self) -> Self {
        if lesser.category() > self.category() { lesser } else { self }
    }
}

/// A number among an op's arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool(bool),
    Integer(i64),
    Real(f64),
}

impl Number {
    /// What it counts as in promotion.
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Bool(_) => Dtype::Bool,
            Self::Integer(_) => Dtype::I64,
            Self::Real(_) => Dtype::F32,
        }
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Bool(truth) => truth.into(),
            Self::Integer(integer) => integer as f64,
            Self::Real(real) => real,
        }
    }

    /// As libtorch casts it on the host. `None` for a NaN or an integer that does not fit, on which its paths
    /// and versions differ.
    pub fn to(self, dtype: Dtype) -> Option<Constant> {
        let (single, integer) = match self {
            Self::Bool(truth) => (truth.into(), truth.into()),
            Self::Integer(integer) => (integer as f32, integer),
            Self::Real(real) if real.is_nan() => return None,
            Self::Real(real) => (real as f32, real as i64),
        };
        let bits = match dtype {
            Dtype::Bool => (self.real() != 0.0).into(),
            Dtype::F16 => f16::from_f32(single).to_bits().into(),
            Dtype::Bf16 => bf16::from_f32(single).to_bits().into(),
            Dtype::F32 => single.to_bits().into(),
            Dtype::U8 => u8::try_from(integer).ok()?.into(),
            Dtype::I8 => i8::try_from(integer).ok()? as u64,
            Dtype::I16 => i16::try_from(integer).ok()? as u64,
            Dtype::I32 => i32::try_from(integer).ok()? as u64,
            Dtype::I64 => integer as u64,
        };
        Some(Constant { dtype, bits })
    }
}

/// One element, which a kernel gets as an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Constant {
    pub dtype: Dtype,
    pub bits: u64,
}
