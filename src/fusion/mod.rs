//! The compiler behind `fuse`: from a plan of aten ops to the source of fused kernels. It knows
//! nothing of libtorch or of a GPU.
//!
//! ```text
//! call ─▶ formula, moves, reductions, columns, scatter, matmul ─▶ op                     once for each signature
//! plan ─▶ storing ─▶ parking, grouping ─▶ builder, attention ─▶ body ─▶ shape ─▶ source   once for each plan
//! ```

mod attention;
mod body;
mod builder;
pub mod call;
mod columns;
pub mod dtype;
mod formula;
mod grouping;
mod index;
pub mod matmul;
mod moves;
pub mod op;
mod order;
mod parking;
pub mod plan;
mod reductions;
mod scatter;
pub mod schedule;
mod shape;
pub mod source;
mod storing;
pub mod table;
