//! The optimizer, and the precision and repeatability of training.

mod config;
mod loss_scaling;
mod optimizer;
mod precision;
mod repeatability;
mod state_file;
mod variables;

pub use self::config::OptimizerConfig;
pub use self::loss_scaling::LossScaling;
pub use self::optimizer::Optimizer;
pub use self::precision::{autocast, set_tf32};
pub use self::repeatability::{rng_state, set_deterministic, set_rng_state};
