//! The drop-ins. The op table drives the tests in `results`, `queueing` and `random`. The other
//! files hold what is particular to one op.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod case;
mod fill;
mod masked;
mod masked_rows;
mod nonzero;
mod queueing;
mod random;
mod results;
mod select;
mod table;
