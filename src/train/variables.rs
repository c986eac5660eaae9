//! Follows a `VarStore` as it grows, and finds its variables' names.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use cxx::UniquePtr;
use tch::{Tensor, nn};

use crate::bridge::{ffi, raw};
use crate::error::{InOp, Result};
use crate::runtime::graph;
use crate::runtime::watcher::lock;

/// The C++ optimizer, and the variables that it has been given.
pub(super) struct Variables {
    optimizer: UniquePtr<ffi::Optimizer>,
    store: Arc<Mutex<nn::Variables>>,
    /// In the store's order, by which C++ numbers them too.
    known: Vec<Tensor>,
}

impl Variables {
    pub(super) fn new(optimizer: UniquePtr<ffi::Optimizer>, store: &nn::VarStore) -> Self {
        Self { optimizer, store: store.variables_.clone(), known: Vec::new() }
    }

    pub(super) fn optimizer(&mut self) -> Pin<&mut ffi::Optimizer> {
        self.optimizer.pin_mut()
    }

    /// The variables in order, with the names that they have now.
    pub(super) fn named(&self) -> Vec<(String, &Tensor)> {
        let store = lock(&self.store);
        let names = Names::of(&store);
        self.known.iter().enumerate().map(|(at, weight)| (names.get(weight, at), weight)).collect()
    }

    pub(super) fn in_store(&self) -> Vec<Tensor> {
        let store = lock(&self.store);
        store.trainable_variables.iter().map(|variable| variable.tensor.shallow_clone()).collect()
    }

    /// Keeps a graph that captures a step now from being replayed once the store has grown.
    pub(super) fn guard_replays(&self) {
        graph::guard_replays(|| {
            let (store, known) = (self.store.clone(), self.known.len());
            Box::new(move || {
                (lock(&store).trainable_variables.len() > known).then_some(
                    "the optimizer's store has gained a variable, which the graph would not train; \
                     run one step, and capture again",
                )
            })
        });
    }

    /// Takes on the variables that the store has gained.
    pub(super) fn catch_up(&mut self, op: &'static str) -> Result<()> {
        let store = lock(&self.store);
        // `VarStore::merge` empties the stores that it takes.
        let gained = store.trainable_variables.get(self.known.len()..).unwrap_or_default();
        if gained.is_empty() {
            return Ok(());
        }
        let names = Names::of(&store);
        for (tensor, group) in gained.iter().map(|variable| (&variable.tensor, variable.group)) {
            let name = names.get(tensor, self.known.len());
            ffi::add_variable(self.optimizer.pin_mut(), &name, raw(tensor), group).in_op(op)?;
            self.known.push(tensor.shallow_clone());
        }
        Ok(())
    }
}

/// By each tensor's identity.
struct Names<'a>(HashMap<usize, &'a str>);

impl<'a> Names<'a> {
    /// A tensor that has several names goes by the least, so that every run picks the same.
    fn of(store: &'a nn::Variables) -> Self {
        let mut names = HashMap::new();
        for (name, tensor) in &store.named_variables {
            let least = names.entry(ffi::identity(raw(tensor))).or_insert(name.as_str());
            *least = name.as_str().min(least);
        }
        Self(names)
    }

    /// Code that edits the store's fields can leave a variable with no name but its `position`.
    fn get(&self, weight: &Tensor, position: usize) -> String {
        let name = self.0.get(&ffi::identity(raw(weight)));
        name.map_or_else(|| format!("#{position}"), |&name| name.to_owned())
    }
}
