//! The optimizer, and the precision of training.

mod config;
mod optimizer;
mod precision;
mod state_file;
mod variables;

pub use self::config::OptimizerConfig;
pub use self::optimizer::Optimizer;
pub use self::precision::{autocast, set_tf32};
