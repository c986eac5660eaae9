//! An optimizer's state as a safetensors file. docs/training.md gives the format.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;

use tch::{Device, Kind, Tensor};

use super::config::{OptimizerConfig, SETTINGS};
use super::loss_scaling::{LossScaling, is_scale};
use super::variables::Variables;
use crate::bridge::ffi::{Algorithm, Setting};
use crate::bridge::{ffi, owned_all};
use crate::error::{Error, InOp, Result};
use crate::file;

pub(super) const SAVE: &str = "Optimizer::save";
pub(super) const LOAD: &str = "Optimizer::load";

const VERSION: i64 = 2;
const TOTAL_STEPS: &str = "total_steps";
/// The parts of a loss scale's state.
const SCALE_PARTS: [&str; 3] = ["loss_scale", "growth_tracker", "skipped_steps"];
const SHAPE_PREFIX: &str = "shape.";

/// The name that a file gives the algorithm, and those of the parts of a variable's state.
fn names_of(config: &OptimizerConfig) -> (&'static str, &'static [&'static str]) {
    const ADAM: [&str; 4] = ["step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq"];
    match (config.0.algorithm, config.0.amsgrad) {
        (Algorithm::Sgd, _) => ("SGD", &["step", "momentum_buffer"]),
        (Algorithm::Adam, false) => ("Adam", &ADAM[..3]),
        (Algorithm::Adam, true) => ("Adam with amsgrad", &ADAM),
        (_, false) => ("AdamW", &ADAM[..3]),
        (_, true) => ("AdamW with amsgrad", &ADAM),
    }
}

/// Each variable's number and the shape of its buffers. One that was added twice is here once.
fn by_name(op: &'static str, variables: &Variables) -> Result<BTreeMap<String, (usize, Vec<i64>)>> {
    let describe = |(index, (name, weight)): (usize, (String, &Tensor))| {
        let pair = weight.f_is_complex().in_op(op)?.then_some(2);
        Ok((name, (index, weight.size().into_iter().chain(pair).collect())))
    };
    variables.named().into_iter().enumerate().map(describe).collect()
}

fn state_of(
    op: &'static str,
    variables: &mut Variables,
    at: usize,
    made: bool,
) -> Result<Vec<Tensor>> {
    ffi::state_of(variables.optimizer(), at, made).in_op(op).map(owned_all)
}

/// The settings, and the numbers: the count of steps, and then the loss scale's state if there is one.
fn settings_and_numbers(
    op: &'static str,
    variables: &mut Variables,
) -> Result<(Tensor, Vec<Tensor>)> {
    let mut all = ffi::settings_and_numbers_of(&variables.optimizer()).in_op(op).map(owned_all)?;
    Ok((all.remove(0), all))
}

pub(super) fn save(config: &OptimizerConfig, variables: &mut Variables, path: &Path) -> Result<()> {
    let (algorithm, parts) = names_of(config);
    let (settings, numbers) = settings_and_numbers(SAVE, variables)?;
    let mut entries = vec![
        ("format_version".to_owned(), Tensor::from(VERSION)),
        ("algorithm".to_owned(), Tensor::from_slice(algorithm.as_bytes())),
        // This reports a fault of the device, on which tch's writer would panic.
        ("settings".to_owned(), settings.f_to_device(Device::Cpu).in_op(SAVE)?),
    ];
    entries.extend([TOTAL_STEPS].into_iter().chain(SCALE_PARTS).map(String::from).zip(numbers));
    for (name, (index, shape)) in by_name(SAVE, variables)? {
        entries.push((format!("{SHAPE_PREFIX}{name}"), Tensor::from_slice(&shape)));
        for (part, t) in parts.iter().zip(state_of(SAVE, variables, index, false)?) {
            // The writer downloads the contiguous ones, one at a time, and refuses others.
            let t = match t.is_contiguous() {
                true => t,
                false => t.f_to_device(Device::Cpu).and_then(|t| t.f_contiguous()).in_op(SAVE)?,
            };
            entries.push((format!("{part}.{name}"), t));
        }
    }
    file::replace(SAVE, path, |draft| Tensor::write_safetensors(&entries, draft))
}

pub(super) fn load(
    config: &OptimizerConfig,
    scaling: Option<LossScaling>,
    variables: &mut Variables,
    path: &Path,
) -> Result<()> {
    let (mut settings, numbers) = settings_and_numbers(LOAD, variables)?;
    let shapes = by_name(LOAD, variables)?;
    let mut file = StateFile::read(path)?;
    let saved_steps = match file.check_header(config)? {
        // The count only seeds the rounding, which that version did not do at random.
        1 => Tensor::from(0_i64),
        _ => file.take_count(TOTAL_STEPS)?,
    };
    let saved_scale = scaling.map(|scaling| file.take_loss_scale(scaling)).transpose()?;
    file.check_names(shapes.keys())?;
    let (saved_settings, has_momentum) =
        file.take_settings(config, variables.optimizer().groups())?;
    let saved = (shapes.iter())
        .map(|(name, (index, shape))| Ok((*index, file.take_state(config, name, shape)?)))
        .collect::<Result<Vec<_>>>()?;

    // All memory is found before anything is overwritten. A state of zeros is as good as none.
    if has_momentum || saved.iter().any(|(_, state)| !state.is_empty()) {
        variables.optimizer().use_momentum().in_op(LOAD)?;
    }
    let live = (saved.iter())
        .map(|(index, state)| state_of(LOAD, variables, *index, !state.is_empty()))
        .collect::<Result<Vec<_>>>()?;
    for (live, (_, saved)) in live.into_iter().zip(&saved) {
        for (part, mut target) in live.into_iter().enumerate() {
            match saved.get(part) {
                Some(source) => copy(&mut target, source),
                None => target.f_zero_().map(drop),
            }
            .in_op(LOAD)?;
        }
    }
    let saved_numbers = [saved_steps].into_iter().chain(saved_scale.into_iter().flatten());
    for (mut target, source) in numbers.into_iter().zip(saved_numbers) {
        target.f_copy_(&source).in_op(LOAD)?;
    }
    settings.f_copy_(&saved_settings).in_op(LOAD)
}

/// Converts on the CPU, so that the upload needs no GPU memory that could run out.
fn copy(target: &mut Tensor, source: &Tensor) -> Result<(), tch::TchError> {
    if target.is_contiguous() {
        return target.f_copy_(source);
    }
    let mut alike =
        Tensor::f_empty_strided(target.size(), target.stride(), (target.f_kind()?, Device::Cpu))?;
    alike.f_copy_(source)?;
    target.f_copy_(&alike)
}

/// The entries of a file that have not been taken yet.
struct StateFile<'a> {
    path: &'a Path,
    entries: BTreeMap<String, Tensor>,
}

impl<'a> StateFile<'a> {
    fn read(path: &'a Path) -> Result<Self> {
        // tch's error does not tell a missing file from a damaged one.
        File::open(path).map_err(|error| Error::io(LOAD, path, error))?;
        let mut file = Self { path, entries: BTreeMap::new() };
        match Tensor::read_safetensors(path) {
            Ok(entries) => file.entries.extend(entries),
            Err(error) => {
                return Err(file.fault(format!("is not a whole safetensors file: {error}")));
            }
        }
        Ok(file)
    }

    fn fault(&self, what: String) -> Error {
        Error::invalid(LOAD, format!("{} {what}", self.path.display()))
    }

    /// `shape` is `None` for a list of any length.
    fn take(&mut self, key: &str, kinds: &[Kind], shape: Option<&[i64]>) -> Result<Tensor> {
        let Some(t) = self.entries.remove(key) else {
            return Err(self.fault(format!("has no `{key}`, so Optimizer::save did not write it")));
        };
        if !kinds.contains(&t.kind()) || !shape.map_or(t.dim() == 1, |shape| t.size() == shape) {
            let (kind, size) = (t.kind(), t.size());
            return Err(self.fault(format!("is damaged: `{key}` is a {kind:?} tensor {size:?}")));
        }
        Ok(t)
    }

    fn take_count(&mut self, key: &str) -> Result<Tensor> {
        let count = self.take(key, &[Kind::Int64], Some(&[]))?;
        if i64::try_from(&count)? < 0 {
            return Err(self.fault(format!("is damaged: `{key}` is negative")));
        }
        Ok(count)
    }

    /// A run that had no scale starts with the first one.
    fn take_loss_scale(&mut self, scaling: LossScaling) -> Result<[Tensor; 3]> {
        let [scale_key, tracker_key, skipped_key] = SCALE_PARTS;
        if !SCALE_PARTS.iter().any(|&key| self.entries.contains_key(key)) {
            return Ok([scaling.initial, 0.0, 0.0].map(Tensor::from));
        }
        let scale = self.take(scale_key, &[Kind::Float], Some(&[]))?;
        if !is_scale(f64::try_from(&scale)?) {
            return Err(self.fault(format!("is damaged: `{scale_key}` is not positive and finite")));
        }
        // The scale grows when the count reaches the interval, which may be shorter in this run.
        let tracker = self.take(tracker_key, &[Kind::Int], Some(&[]))?;
        let tracker = tracker.f_clamp(0, i64::from(scaling.interval) - 1)?;
        Ok([scale, tracker, self.take_count(skipped_key)?])
    }

    /// Returns the format's version.
    fn check_header(&mut self, config: &OptimizerConfig) -> Result<i64> {
        let version = i64::try_from(self.take("format_version", &[Kind::Int64], Some(&[]))?)?;
        if !(1..=VERSION).contains(&version) {
            return Err(self.fault(format!(
                "has format version {version}, but this release reads 1 to {VERSION}; load it \
                 with the release that saved it, or a later one"
            )));
        }
        let saved = Vec::<u8>::try_from(self.take("algorithm", &[Kind::Uint8], None)?)?;
        let (saved, (ours, _)) = (String::from_utf8_lossy(&saved), names_of(config));
        if saved != ours {
            return Err(self.fault(format!("is for {saved}, but this optimizer is {ours}")));
        }
        Ok(version)
    }

    fn check_names<'n>(&self, ours: impl Iterator<Item = &'n String>) -> Result<()> {
        let ours: BTreeSet<_> = ours.map(String::as_str).collect();
        let saved = self.entries.keys().filter_map(|key| key.strip_prefix(SHAPE_PREFIX)).collect();
        match ours.symmetric_difference(&saved).next() {
            Some(name) if ours.contains(name) => {
                Err(self.fault(format!("has no variable `{name}`, which the VarStore trains")))
            }
            Some(name) => {
                Err(self
                    .fault(format!("has a variable `{name}`, which the VarStore does not train")))
            }
            None => Ok(()),
        }
    }

    /// Also says whether any group has momentum.
    fn take_settings(&mut self, config: &OptimizerConfig, groups: usize) -> Result<(Tensor, bool)> {
        let rows = groups as i64 + 1;
        if let Some(&[saved, _]) = self.entries.get("settings").map(Tensor::size).as_deref()
            && saved != rows
        {
            let saved = saved - 1;
            return Err(self.fault(format!("has {saved} groups, but this optimizer has {groups}")));
        }
        let table = self.take("settings", &[Kind::Double], Some(&[rows, SETTINGS.len() as i64]))?;
        let mut has_momentum = false;
        for (setting, value) in SETTINGS.into_iter().cycle().zip(Vec::try_from(table.view([-1]))?) {
            config.check_setting(LOAD, setting, value)?;
            has_momentum |= setting == Setting::Momentum && value != 0.0;
        }
        Ok((table, has_momentum))
    }

    /// Empty for a variable that had no state.
    fn take_state(
        &mut self,
        config: &OptimizerConfig,
        name: &str,
        shape: &[i64],
    ) -> Result<Vec<Tensor>> {
        let saved = self.take(&format!("{SHAPE_PREFIX}{name}"), &[Kind::Int64], None)?;
        let saved = Vec::<i64>::try_from(saved)?;
        if saved != shape {
            return Err(self.fault(format!(
                "gives `{name}` the shape {saved:?}, but in the VarStore it has {shape:?}"
            )));
        }
        let keys: Vec<_> = names_of(config).1.iter().map(|part| format!("{part}.{name}")).collect();
        if !keys.iter().any(|key| self.entries.contains_key(key)) {
            return Ok(Vec::new());
        }
        let mut state = vec![self.take_count(&keys[0])?];
        for key in &keys[1..] {
            state.push(self.take(key, &[Kind::Float, Kind::Double], Some(shape))?);
        }
        Ok(state)
    }
}
