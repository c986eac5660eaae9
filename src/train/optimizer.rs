//! tch's optimizers, fused and capturable.

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::path::Path;

use tch::{Tensor, nn};

use super::config::{OptimizerConfig, checked_max};
use super::loss_scaling::LossScaling;
use super::state_file;
use super::variables::Variables;
use crate::bridge::ffi::{ClipKind, Setting};
use crate::bridge::{device_code, ffi, owned};
use crate::error::{Error, InOp, Result};

/// SGD, Adam or AdamW over a `VarStore`, with the methods of tch's [`nn::Optimizer`].
///
/// ```
/// use tch_kernels::Optimizer;
/// use tch_kernels::tch::{Device, Kind, Tensor, nn};
///
/// let weights = nn::VarStore::new(Device::cuda_if_available());
/// let model = nn::linear(weights.root(), 16, 1, Default::default());
/// let optimizer = Optimizer::new(nn::AdamW::default(), &weights, 1e-3)?;
/// for _ in 0..10 {
///     let batch = Tensor::randn([32, 16], (Kind::Float, weights.device()));
///     optimizer.backward_step_clip_norm(&batch.apply(&model).square().mean(None), 1.0)?;
/// }
/// # Ok::<(), tch_kernels::Error>(())
/// ```
///
/// A step is a few launches on the current stream for all the variables, and does not wait. Step
/// counts and settings are on the GPU, so it works in a [`Graph`](crate::Graph),
/// and replays follow [`set_lr`](Self::set_lr). Every method takes
/// `&self`, so that a `Graphed` can hold the optimizer while the loop around it changes a setting.
///
/// Weights may be f32, bf16 and f16, in any dense layout. Arithmetic and state are f32, and 16-bit
/// weights are rounded stochastically, so that small updates add up. Other weights, and those on the
/// CPU, get the same update from aten's ops. As in tch, a variable with no gradient is left alone,
/// and one that is added to the store later is taken on. `docs/training.md` has the details.
///
/// # Errors
///
/// Where tch would panic, or train on, these return an error and change no weight and no state: a
/// setting that is negative or NaN, a group that does not exist, and a gradient that is sparse or
/// does not match its weight. Nor does a step that runs out of memory change any.
pub struct Optimizer {
    config: OptimizerConfig,
    scaling: Option<LossScaling>,
    /// Whether any gradients have come from [`Self::backward`] since they were last dropped.
    has_run_backward: Cell<bool>,
    variables: RefCell<Variables>,
}

impl Optimizer {
    /// Takes the place of `config.build(vars, lr)`. A variable's state is made in its first step.
    pub fn new(config: impl Into<OptimizerConfig>, vars: &nn::VarStore, lr: f64) -> Result<Self> {
        Self::make("Optimizer::new", config.into(), vars, lr, None)
    }

    /// The same with dynamic loss scaling, which keeps f16 gradients from underflowing.
    ///
    /// Its backward passes multiply the loss by a scale, and its steps divide the gradients by it. A
    /// step is skipped if their norm is not finite in f32, and the scale then shrinks. The device
    /// decides that, so nothing waits, and a [`Graph`](crate::Graph) can replay it.
    ///
    /// ```
    /// use tch_kernels::tch::{Device, Kind, Tensor, nn};
    /// use tch_kernels::{LossScaling, Optimizer, autocast};
    ///
    /// let weights = nn::VarStore::new(Device::cuda_if_available());
    /// let model = nn::linear(weights.root(), 16, 1, Default::default());
    /// let (config, scaling) = (nn::AdamW::default(), LossScaling::default());
    /// let optimizer = Optimizer::with_loss_scaling(config, &weights, 1e-3, scaling)?;
    /// for _ in 0..10 {
    ///     let batch = Tensor::randn([32, 16], (Kind::Float, weights.device()));
    ///     let loss = autocast(Kind::Half, || batch.apply(&model).square().mean(Kind::Float))?;
    ///     optimizer.backward_step_clip_norm(&loss, 1.0)?;
    /// }
    /// println!("{} steps were skipped", optimizer.skipped_steps()?.int64_value(&[]));
    /// # Ok::<(), tch_kernels::Error>(())
    /// ```
    ///
    /// Use [`backward`](Self::backward) in place of `Tensor::backward`, and drop or zero the
    /// gradients after each step. A weight's `grad()` stays scaled, but limits for clipping and
    /// [`grad_norm`](Self::grad_norm) are not. This optimizer has to train all that the loss reaches.
    pub fn with_loss_scaling(
        config: impl Into<OptimizerConfig>,
        vars: &nn::VarStore,
        lr: f64,
        scaling: LossScaling,
    ) -> Result<Self> {
        Self::make("Optimizer::with_loss_scaling", config.into(), vars, lr, Some(scaling))
    }

    fn make(
        op: &'static str,
        config: OptimizerConfig,
        vars: &nn::VarStore,
        lr: f64,
        scaling: Option<LossScaling>,
    ) -> Result<Self> {
        config.check(op, lr)?;
        let mut raw =
            ffi::new_optimizer(&config.0, lr, device_code(op, vars.device())?).in_op(op)?;
        if let Some(scaling) = scaling {
            ffi::scale_losses(raw.pin_mut(), &scaling.checked(op)?).in_op(op)?;
        }
        let mut variables = Variables::new(raw, vars);
        variables.catch_up(op)?;
        Ok(Self { config, scaling, has_run_backward: false.into(), variables: variables.into() })
    }

    /// Drops all gradients, as tch does, so that the next backward pass starts afresh.
    pub fn zero_grad(&self) -> Result<()> {
        self.drop_gradients("Optimizer::zero_grad")
    }

    /// Adds the gradients of `loss`, times the loss scale if there is one, to those that the weights
    /// have.
    pub fn backward(&self, loss: &Tensor) -> Result<()> {
        const OP: &str = "Optimizer::backward";
        check_loss(OP, loss)?;
        self.run_backward(loss)
    }

    /// Updates each variable that has a gradient.
    pub fn step(&self) -> Result<()> {
        self.clip_and_step("Optimizer::step", ClipKind::None, 0.0)
    }

    /// [`clip_grad_norm`](Self::clip_grad_norm) and [`step`](Self::step), with one pass less over
    /// the gradients. It suits gradients that several backward passes have added up.
    pub fn step_clip_norm(&self, max: f64) -> Result<()> {
        self.clip_and_step("Optimizer::step_clip_norm", ClipKind::Norm, max)
    }

    /// Clamps each element of each gradient to `-max..=max`.
    pub fn clip_grad_value(&self, max: f64) -> Result<()> {
        self.clip("Optimizer::clip_grad_value", ClipKind::Value, max)
    }

    /// Scales the gradients down, if their joint L2 norm is over `max`. Does not wait.
    ///
    /// [`grad_norm`](Self::grad_norm) then has the norm. An infinite `max` only measures it.
    pub fn clip_grad_norm(&self, max: f64) -> Result<()> {
        self.clip("Optimizer::clip_grad_norm", ClipKind::Norm, max)
    }

    /// The norm that the last clipping by norm found, in a replay too, or 0 before the first. With
    /// loss scaling, each step and each clipping finds it. Does not wait.
    ///
    /// It is a new f32 tensor on the weights' device. The same gradients give the same bits on every
    /// run.
    pub fn grad_norm(&self) -> Result<Tensor> {
        const OP: &str = "Optimizer::grad_norm";
        ffi::grad_norm(&self.variables.borrow_mut().optimizer()).in_op(OP).map(owned)
    }

    /// The scale of the next backward pass, as a new f32 tensor on the weights' device. Does not
    /// wait. It is an error without [loss scaling](Self::with_loss_scaling).
    pub fn loss_scale(&self) -> Result<Tensor> {
        const OP: &str = "Optimizer::loss_scale";
        self.require_scaling(OP)?;
        ffi::loss_scale(&self.variables.borrow_mut().optimizer()).in_op(OP).map(owned)
    }

    /// How many steps were skipped, as an i64 tensor. The rest is as for
    /// [`loss_scale`](Self::loss_scale).
    pub fn skipped_steps(&self) -> Result<Tensor> {
        const OP: &str = "Optimizer::skipped_steps";
        self.require_scaling(OP)?;
        ffi::skipped_steps(&self.variables.borrow_mut().optimizer()).in_op(OP).map(owned)
    }

    /// Drops the gradients, runs the backward pass of `loss`, and steps.
    pub fn backward_step(&self, loss: &Tensor) -> Result<()> {
        self.backward_and_step("Optimizer::backward_step", loss, ClipKind::None, 0.0)
    }

    /// The same, with the gradients clipped as by [`clip_grad_value`](Self::clip_grad_value).
    pub fn backward_step_clip(&self, loss: &Tensor, max: f64) -> Result<()> {
        const OP: &str = "Optimizer::backward_step_clip";
        self.backward_and_step(OP, loss, ClipKind::Value, max)
    }

    /// The same, with the gradients clipped as by [`clip_grad_norm`](Self::clip_grad_norm).
    pub fn backward_step_clip_norm(&self, loss: &Tensor, max: f64) -> Result<()> {
        self.backward_and_step("Optimizer::backward_step_clip_norm", loss, ClipKind::Norm, max)
    }

    /// Sets the learning rate of every group, for the later steps and replays, on any stream.
    ///
    /// Like each setter, it does not wait. It cannot be captured, since the graph would keep to that
    /// value.
    pub fn set_lr(&self, lr: f64) -> Result<()> {
        self.set("Optimizer::set_lr", Setting::Lr, None, lr)
    }

    /// Sets the learning rate of the variables that were made under `Path::set_group(group)`.
    pub fn set_lr_group(&self, group: usize, lr: f64) -> Result<()> {
        self.set("Optimizer::set_lr_group", Setting::Lr, Some(group), lr)
    }

    /// Sets SGD's momentum, or Adam's beta1, in every group.
    pub fn set_momentum(&self, m: f64) -> Result<()> {
        self.set("Optimizer::set_momentum", Setting::Momentum, None, m)
    }

    /// Sets SGD's momentum, or Adam's beta1, in one group.
    pub fn set_momentum_group(&self, group: usize, m: f64) -> Result<()> {
        self.set("Optimizer::set_momentum_group", Setting::Momentum, Some(group), m)
    }

    /// Sets the weight decay of every group.
    pub fn set_weight_decay(&self, weight_decay: f64) -> Result<()> {
        self.set("Optimizer::set_weight_decay", Setting::WeightDecay, None, weight_decay)
    }

    /// Sets the weight decay of one group.
    pub fn set_weight_decay_group(&self, group: usize, weight_decay: f64) -> Result<()> {
        const OP: &str = "Optimizer::set_weight_decay_group";
        self.set(OP, Setting::WeightDecay, Some(group), weight_decay)
    }

    /// The store's trainable variables, frozen ones included.
    pub fn trainable_variables(&self) -> Vec<Tensor> {
        self.variables.borrow().in_store()
    }

    /// Writes each variable's state, by name, each group's settings and the loss scale to a
    /// safetensors file. It waits for the current stream. The weights are the `VarStore`'s to save.
    ///
    /// The new file takes the place of an earlier one only once it is whole and on the disk. A
    /// symbolic link is followed, and a read-only or special file is an error.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        state_file::save(&self.config, &mut *self.variables(state_file::SAVE)?, path.as_ref())
    }

    /// Takes on the state and the settings that [`save`](Self::save) wrote, on any device. With the
    /// same weights and configuration, training then goes on bit for bit. The state is written
    /// in place, so graphs go on from it.
    ///
    /// # Errors
    ///
    /// The file is cut short, of a later format, or for another algorithm or other names, shapes or
    /// groups. Nothing has changed then.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<()> {
        let variables = &mut *self.variables(state_file::LOAD)?;
        state_file::load(&self.config, self.scaling, variables, path.as_ref())
    }

    fn variables(&self, op: &'static str) -> Result<RefMut<'_, Variables>> {
        let mut variables = self.variables.borrow_mut();
        variables.catch_up(op)?;
        variables.guard_replays();
        Ok(variables)
    }

    fn require_scaling(&self, op: &'static str) -> Result<()> {
        let message = "this optimizer scales no loss; make it with `with_loss_scaling`";
        self.scaling.map(drop).ok_or_else(|| Error::invalid(op, message.to_owned()))
    }

    /// A loop that was written for no scaling would train on gradients that are far too small.
    fn require_scaled_gradients(&self, op: &'static str) -> Result<()> {
        if self.scaling.is_some() && !self.has_run_backward.get() {
            let message = "the gradients must be scaled; call `optimizer.backward(&loss)` in place \
                           of `loss.backward()`";
            return Err(Error::invalid(op, message.to_owned()));
        }
        Ok(())
    }

    fn drop_gradients(&self, op: &'static str) -> Result<()> {
        self.variables(op)?.optimizer().zero_grad().in_op(op)?;
        self.has_run_backward.set(false);
        Ok(())
    }

    fn run_backward(&self, loss: &Tensor) -> Result<()> {
        match self.scaling {
            None => loss.f_backward()?,
            Some(_) => {
                let scale = self.loss_scale()?.f_to_device(loss.device())?;
                // The caller may be under `no_grad`, which a plain backward pass does not mind.
                tch::with_grad(|| loss.f_mul(&scale))?.f_backward()?
            }
        }
        self.has_run_backward.set(true);
        Ok(())
    }

    fn clip(&self, op: &'static str, clip: ClipKind, max: f64) -> Result<()> {
        let max = checked_max(op, max)?;
        self.require_scaled_gradients(op)?;
        ffi::clip_gradients(self.variables(op)?.optimizer(), clip, max).in_op(op)
    }

    fn clip_and_step(&self, op: &'static str, clip: ClipKind, max: f64) -> Result<()> {
        let max = checked_max(op, max)?;
        self.require_scaled_gradients(op)?;
        ffi::step(self.variables(op)?.optimizer(), clip, max).in_op(op)
    }

    fn backward_and_step(
        &self,
        op: &'static str,
        loss: &Tensor,
        clip: ClipKind,
        max: f64,
    ) -> Result<()> {
        // These come before the gradients are dropped.
        checked_max(op, max)?;
        check_loss(op, loss)?;
        self.drop_gradients(op)?;
        self.run_backward(loss)?;
        self.clip_and_step(op, clip, max)
    }

    fn set(
        &self,
        op: &'static str,
        setting: Setting,
        group: Option<usize>,
        value: f64,
    ) -> Result<()> {
        self.config.check_setting(op, setting, value)?;
        let mut variables = self.variables(op)?;
        let groups = variables.optimizer().groups();
        if let Some(group) = group.filter(|&group| group >= groups) {
            let message =
                format!("`group` must be under {groups}, the number of groups, but is {group}");
            return Err(Error::invalid(op, message));
        }
        let group = group.map_or(-1, |group| group as i64);
        ffi::change_setting(variables.optimizer(), setting, group, value).in_op(op)
    }
}

fn check_loss(op: &'static str, loss: &Tensor) -> Result<()> {
    let fault = if !loss.defined() {
        "be a tensor, but is undefined".to_owned()
    } else if loss.numel() != 1 {
        format!("have one element, but has shape {:?}", loss.size())
    } else if !loss.requires_grad() {
        "require a gradient, but was made under no_grad or from frozen variables".to_owned()
    } else {
        return Ok(());
    };
    Err(Error::invalid(op, format!("`loss` must {fault}")))
}

impl fmt::Debug for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Optimizer").field("config", &self.config).finish_non_exhaustive()
    }
}
