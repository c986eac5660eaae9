//! The optimizer, mixed precision, and repeatable runs.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod bad_input;
mod clipping;
mod graph_steps;
mod launches;
mod loss_scaling;
mod model;
mod narrow_weights;
mod precision;
mod repeatability;
mod rules;
mod saving;
mod state_file;
mod streams;
mod variables;
