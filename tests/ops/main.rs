//! The drop-ins. The op table drives the tests in `results`, `queueing`, `random` and `manual`.
//! The other files hold what is particular to one op.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod arithmetic;
mod case;
mod cat;
mod copy;
mod counts;
mod fill;
mod index;
mod manual;
mod masked;
mod masked_rows;
mod nonzero;
mod queueing;
mod random;
mod remap;
mod results;
mod select;
mod table;
