//! The statements of a random program. One that fails is logged, and the program goes on.

use tch::TchError;

use super::machine::{Machine, SIDE, WEIGHTS};
use crate::common::*;
use crate::ways::CALLS;

type Made = Result<Tensor, TchError>;
/// It takes two tensors, and a small number.
type Op = fn(&mut Tensor, &Tensor, i64) -> Made;

/// Each tensor of a program broadcasts to this shape.
fn matrix(t: &Tensor) -> Made {
    t.f_expand([SIDE, SIDE], false)
}

fn length(t: &Tensor, dim: i64) -> i64 {
    t.size()[dim.rem_euclid(t.dim() as i64) as usize]
}

/// None sums by atomics into one element, in its backward pass either.
const NEW_TENSORS: &[Op] = &[
    |a, _, _| a.f_neg(),
    |a, _, _| a.f_sin(),
    |a, _, _| a.f_tanh(),
    |a, _, _| a.f_relu(),
    |a, b, _| a.f_add(b),
    |a, b, _| a.f_sub(b),
    |a, b, _| a.f_mul(b),
    |a, b, _| a.f_maximum(b),
    |a, _, n| a.f_mul_scalar(n as f64 / 3.0),
    |a, _, n| a.f_add(&Tensor::from(n as f64)),
    |a, b, _| matrix(a)?.f_matmul(&matrix(b)?),
    |a, _, _| a.f_softmax(-1, None),
    |a, _, n| a.f_sum_dim_intlist(-(n % 2), true, None),
    |a, _, _| a.f_cumsum(0, None),
    |a, _, _| matrix(a)?.f_layer_norm([SIDE], None::<Tensor>, None, 1e-5, true),
    |a, b, n| Tensor::f_cat(&[matrix(a)?, matrix(b)?], n % 2)?.f_narrow(n % 2, n, SIDE),
    |a, b, _| a.f_where_self(&b.f_gt(0)?, b),
    |a, _, n| a.f_roll([n], [0]),
    |a, _, _| a.f_flip([0]),
    |a, b, _| matrix(a)?.f_gather(0, &matrix(b)?.f_argsort(0, false)?, false),
    |a, _, n| a.f_full_like(n),
    |a, _, n| Tensor::f_arange(SIDE, (Kind::Float, a.device()))?.f_add_scalar(n),
    |a, _, n| {
        a.f_to_dtype([Kind::Half, Kind::Double][n as usize % 2], false, true)?
            .f_to_kind(Kind::Float)
    },
];

const VIEWS: &[Op] = &[
    |a, _, _| a.f_transpose(0, -1),
    |a, _, n| a.f_narrow(0, n % length(a, 0), 1),
    |a, _, n| matrix(a)?.f_select(-1, n),
    |a, _, _| matrix(a),
    |a, _, _| matrix(a)?.f_reshape([-1])?.f_view([SIDE, -1]),
    |a, _, _| a.f_contiguous(),
    |a, _, _| matrix(a)?.f_diagonal(0, 0, -1),
    |a, _, _| a.f_detach(),
    |a, _, _| Ok(a.shallow_clone()),
    |a, _, _| a.f_detach()?.f_as_strided([1], [1], 0),
];

/// These change their first tensor.
const UPDATES: &[Op] = &[
    |a, b, _| a.f_add_(b),
    |a, b, _| a.f_copy_(b).map(|()| a.shallow_clone()),
    |a, _, n| a.f_mul_scalar_(n as f64 / 4.0),
    |a, _, _| a.f_relu_(),
    |a, _, n| a.f_select(0, n % length(a, 0))?.f_fill_(n),
    |a, _, n| a.f_select(-1, n % length(a, -1))?.f_zero_(),
    |a, b, n| a.f_masked_fill_(&b.f_gt(0)?, n),
    |a, b, _| b.f_detach()?.f_expand_as(a)?.f_sin_out(&a.f_detach()?),
    |a, _, _| tch::no_grad(|| a.f_tanh_()),
    |a, _, _| a.f_detach()?.f_transpose_(0, -1),
    |a, b, _| {
        a.f_set_data(&b.f_expand_as(a)?.f_to_kind(a.kind())?.f_cos()?).map(|()| b.shallow_clone())
    },
];

/// Each of these flushes the queue.
const INTERRUPTIONS: &[Op] = &[
    |a, _, _| a.f_rand_like(),
    |a, _, _| a.f_dropout(0.5, true),
    |a, _, n| (tch::manual_seed(n), a.f_randn_like()).1,
    |a, _, _| a.f_add_scalar(a.f_gt(0)?.f_sum(None)?.f_int64_value(&[])? % 3),
    |a, _, _| a.f_add(&a.f_gt(1)?.f_nonzero()?.f_sum(None)?),
    |a, _, _| a.f_to_device_(CPU, a.kind(), false, true)?.f_to(a.device()),
    |a, _, n| Ok(tk::masked_fill(a, &a.f_gt(0)?, n)?),
    |a, _, _| tk::fuse(|| a.f_cos())?,
    |a, _, _| {
        let sent = a.f_detach()?;
        std::thread::spawn(move || sent.f_cos()).join().unwrap()
    },
];

#[derive(Clone, Copy)]
enum Action {
    Make(Op),
    View(Op),
    Update(Op),
    Backward,
    Step(usize),
}

pub struct Statement {
    action: Action,
    /// The result's, and the two operands'.
    registers: [usize; 3],
    number: i64,
    /// Whether the number changes with the call.
    varies: bool,
    /// The statement runs in the calls whose numbers are multiples of this.
    period: i64,
}

impl Statement {
    pub fn draw(random: &mut fastrand::Rng) -> Self {
        let kind = random.u32(..100);
        let mut pick = |ops: &[Op]| ops[random.usize(..ops.len())];
        let action = match kind {
            ..50 => Action::Make(pick(NEW_TENSORS)),
            50..68 => Action::View(pick(VIEWS)),
            68..88 => Action::Update(pick(UPDATES)),
            88..92 => Action::Make(pick(INTERRUPTIONS)),
            92..97 => Action::Backward,
            _ => Action::Step(random.usize(..4)),
        };
        Self {
            action,
            registers: [random.usize(..6), random.usize(..8), random.usize(..8)],
            number: random.i64(0..SIDE),
            varies: random.u32(..30) == 0,
            period: if random.u32(..30) == 0 { random.i64(2..9) } else { 1 },
        }
    }

    /// `line` is its place in the program.
    pub fn run(&self, line: usize, machine: &mut Machine) {
        // An error takes as long as a thousand ops, so one that has come is tried just once more.
        let is_spared = machine.failed_lines.contains(&line) && machine.call != CALLS - 2;
        if machine.call % self.period != 0 || is_spared {
            return;
        }
        if let Err(error) = stock(|| self.try_to_run(machine)) {
            machine.log.push(first_line(&error));
            machine.failed_lines.push(line);
        }
    }

    fn try_to_run(&self, machine: &mut Machine) -> Result<(), TchError> {
        let [result, a, b] = self.registers;
        let number = (self.number + if self.varies { machine.call } else { 0 }) % SIDE;
        let (first, second) = (&machine.registers[a], &machine.registers[b]);
        let (mut a, b, family) = (first.tensor.shallow_clone(), &second.tensor, first.family);
        match self.action {
            Action::Make(op) => {
                let made = op(&mut a, b, number)?;
                machine.registers[result] = machine.fresh(made);
            }
            Action::View(op) => {
                machine.registers[result].tensor = op(&mut a, b, number)?;
                machine.registers[result].family = family;
            }
            Action::Update(_) if a.stride().contains(&0) => {}
            Action::Update(op) => {
                // On a GPU, an overlap that aten does not notice is a race.
                let b = if family == second.family { b.f_neg()? } else { b.shallow_clone() };
                let is_weight = family < WEIGHTS;
                let _unrecorded = is_weight.then(tch::no_grad_guard);
                let fits = a.size().ends_with(&b.size());
                drop(op(&mut a, &if fits { b } else { b.f_mean(None)? }, number)?);
            }
            Action::Backward if !a.requires_grad() => {}
            Action::Backward => {
                a.f_tanh()?.f_sum(None)?.f_backward()?;
                // Most programs do not go back through a graph that has been freed.
                if number > 0 {
                    machine.forget_history();
                }
            }
            Action::Step(0) => machine.sgd.step(),
            Action::Step(1) => machine.adam.step(),
            Action::Step(2) => machine.ours.step_clip_norm(1.0)?,
            Action::Step(_) => machine.sgd.zero_grad(),
        }
        Ok(())
    }
}
