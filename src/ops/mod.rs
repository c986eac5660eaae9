//! The drop-ins: aten's ops as free functions, and their padded forms.

mod fill;
mod masked_scatter;
mod masked_select;
mod nonzero;
mod padded;
mod scalar;
mod select;

pub use self::fill::{fill_, full, zero_, zeros};
pub use self::masked_scatter::masked_scatter_;
pub use self::masked_select::{masked_select, masked_select_all, masked_select_padded};
pub use self::nonzero::{count_nonzero, nonzero, nonzero_padded};
pub use self::padded::Padded;
pub use self::scalar::Scalar;
pub use self::select::{masked_fill, masked_fill_, where_scalarother, where_self};
