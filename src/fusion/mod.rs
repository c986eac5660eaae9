//! The compiler behind `fuse`: from a plan of aten ops to the source of fused kernels. It knows
//! nothing of libtorch or of a GPU.
//!
//! ```text
//! call ─▶ formula, moves, reductions, scatter ─▶ op        once for each signature
//! plan ─▶ storing ─▶ parking, grouping ─▶ builder ─▶ body ─▶ shape ─▶ source        once for each plan
//! ```

mod body;
mod builder;
pub mod call;
pub mod dtype;
mod formula;
mod grouping;
mod index;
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
