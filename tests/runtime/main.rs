//! Streams, graphs, waiting, dropping, and the tools that look at a program.

#[macro_use]
#[path = "../common/mod.rs"]
mod common;

mod diagnose;
mod drops;
mod exit;
mod graph;
mod graph_faults;
mod graph_isolation;
mod pending;
mod profile;
mod stream;
mod stress;
