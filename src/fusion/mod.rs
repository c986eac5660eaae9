//! The compiler behind `fuse`: from a plan of aten ops to the source of fused kernels. It knows
//! nothing of libtorch or of a GPU.
//!
//! ```text
//! call ─▶ formula, moves ─▶ op        once for each signature
//! plan ─▶ storing ─▶ parking, grouping ─▶ body ─▶ shape ─▶ source        once for each plan
//! ```

mod body;
pub mod call;
pub mod dtype;
mod formula;
mod grouping;
mod index;
mod moves;
pub mod op;
mod parking;
pub mod plan;
pub mod schedule;
mod shape;
pub mod source;
mod storing;
pub mod table;
