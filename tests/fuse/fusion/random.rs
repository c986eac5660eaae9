//! Seeded random programs of moves, views, exact arithmetic, reductions and writes in place. They try the
//! offsets, the guards and the order of the kernels, where crate::random tries the engine around them.
//!
//! The same two variables set how many there are, and the first seed.

use fastrand::Rng;

use super::*;
use crate::random::setting;

on_each_device!(agree_with_eager_code);

const SIZES: [i64; 9] = [1, 2, 3, 4, 7, 8, 16, 24, 33];
const KINDS: [Kind; 4] = [Kind::Float, Kind::BFloat16, Kind::Int64, Kind::Int16];

struct Program {
    random: Rng,
    values: Vec<Tensor>,
    /// The indices of the gathers.
    order: Tensor,
}

impl Program {
    fn pick(&mut self) -> Tensor {
        // Mostly a recent one, which makes chains.
        let back = self.random.usize(..self.values.len()).min(self.random.usize(..4));
        self.values[self.values.len() - 1 - back].shallow_clone()
    }

    fn dim(&mut self, t: &Tensor) -> (i64, i64) {
        let dim = self.random.usize(..t.dim());
        (dim as i64, t.size()[dim])
    }

    /// Another tensor of the shape of `t`.
    fn partner(&mut self, t: &Tensor) -> Tensor {
        let (other, (dim, _)) = (self.pick(), self.dim(t));
        match self.random.u32(..4) {
            _ if other.size() == t.size() && self.random.bool() => other,
            _ if other.numel() >= t.numel() && self.random.bool() => {
                let spare = (other.numel() - t.numel()) as i64;
                let start =
                    [0, self.random.i64(..=spare).rem_euclid(spare + 1)][self.random.usize(..2)];
                other.reshape([-1]).narrow(0, start, t.numel() as i64).view(&t.size()[..])
            }
            0 => t.narrow(dim, 0, 1).expand_as(t),
            1 => t.flip([dim]),
            _ => t.neg(),
        }
    }

    fn view(&mut self, t: Tensor) -> Tensor {
        let ((dim, size), (other, _)) = (self.dim(&t), self.dim(&t));
        let start = self.random.i64(0..size);
        match self.random.u32(..6) {
            0 => t.transpose(dim, other),
            1 => t.narrow(dim, start, self.random.i64(1..=size - start)),
            2 => t.slice(dim, start % 2, None, 2),
            3 if t.dim() > 1 => t.flatten(dim.min(other), dim.max(other)),
            4 if size % 2 == 0 && t.dim() < 5 => t.unflatten(dim, [2, size / 2]),
            _ => t.chunk(2, dim).pop().unwrap(),
        }
    }

    fn reduce(&mut self, t: Tensor) -> Tensor {
        let (length, (dim, size)) = (*t.size().last().unwrap(), self.dim(&t));
        let has_known_order = t.is_floating_point() && t.device().is_cuda();
        match self.random.u32(..7) {
            0 if has_known_order => t.softmax(-1, None),
            1 if has_known_order => t.layer_norm([length], None::<Tensor>, None, 1e-5, true),
            2 if has_known_order => t.sum_dim_intlist(-1, true, None),
            3 if has_known_order => &t - t.mean_dim(-1, true, None),
            4 => {
                // No two elements meet, so the order does not matter.
                let places = Tensor::arange(size, (Kind::Int64, t.device())).flip(0);
                let source = self.partner(&t).to_dtype(t.kind(), false, true);
                copied(&t).index_add_(dim, &places, &source)
            }
            _ => &t - (&t + 0).amax(-1, true),
        }
    }

    fn step(&mut self) {
        let mut t = self.pick();
        let ((dim, size), number) = (self.dim(&t), self.random.i64(1..9));
        let may_grow = t.numel() < 20_000;
        let made = match self.random.u32(..24) {
            0..4 => self.view(t),
            4 | 5 => &t + self.partner(&t),
            6 => t.maximum(&self.partner(&t)) + 0,
            7 => t.where_self(&self.partner(&t).gt(0), &t.abs()),
            8 => t.clamp(-90, 90).to_kind(KINDS[number as usize % 4]),
            9 => t.contiguous(),
            10 if may_grow => {
                Tensor::cat(&[&self.partner(&t).narrow(dim, 0, number.min(size)), &t], dim)
            }
            11 if may_grow && t.dim() < 5 => Tensor::stack(&[&t, &self.partner(&t)], dim),
            12 if may_grow => t.constant_pad_nd([number, number % 3 - i64::from(size > 1)]),
            13 => t.roll([number], [dim]),
            14 if may_grow => {
                let mut places = self.order.narrow(0, 0, number + 2) - 500_i64;
                if number % 2 == 0 {
                    self.values.push(places.abs());
                }
                let places = if number % 3 == 0 {
                    places.remainder(size)
                } else {
                    places.clamp_(0, size - 1)
                };
                t.index_select(dim, &places)
            }
            15 => t.amax([dim], true),
            16..19 if !t.stride().contains(&0) => {
                // On a GPU, an overlap that aten does not notice is a race.
                let other = self.partner(&t).to_dtype(t.kind(), false, true);
                match number % 4 {
                    0 => t.copy_(&other),
                    1 => drop(self.view(t.shallow_clone()).f_fill_(number)),
                    _ => drop(t.g_add_(&other)),
                }
                t
            }
            19..23 => self.reduce(t),
            _ => -t,
        };
        self.values.push(made);
        if self.values.len() > 2 && self.random.u32(..3) > 0 {
            drop(self.values.remove(self.random.usize(..self.values.len() - 1)));
        }
    }
}

/// All that the program still holds at its end, and its inputs.
fn run(device: Device, seed: u64, fuses: bool) -> Vec<Tensor> {
    let mut random = Rng::with_seed(seed);
    tch::manual_seed(seed as i64);
    let kind = KINDS[random.usize(..KINDS.len())];
    let mut size =
        Vec::from_iter((0..random.usize(1..4)).map(|_| SIZES[random.usize(..SIZES.len())]));
    // Some are large enough to be tiled and parked.
    if seed.is_multiple_of(4) {
        size.insert(0, (1 << 19) / size.iter().product::<i64>() + random.i64(0..2));
    }
    let inputs = [(); 2].map(|()| Tensor::randint_low(-40, 40, &size[..], (kind, device)));
    let values = inputs.iter().map(Tensor::shallow_clone).collect();
    let order = Tensor::randint(1000, [10], (Kind::Int64, device));
    let mut program = Program { values, order, random };
    let mut function = || {
        for _ in 0..program.random.usize(3..25) {
            program.step();
            if program.random.u32(..10) == 0 {
                drop(program.order.randint_like(2));
            }
        }
    };
    if fuses {
        tk::fuse(function).unwrap()
    } else {
        function()
    }
    program.values.into_iter().chain(inputs).collect()
}

fn agree_with_eager_code(device: Device) {
    assert_programs_agree(device, run);
}

/// `run` runs the program of a seed, under `fuse` or not.
pub fn assert_programs_agree(device: Device, run: fn(Device, u64, bool) -> Vec<Tensor>) {
    let first = setting("TCH_KERNELS_RANDOM_SEED", 0);
    let seeds = Vec::from_iter(first..first + setting("TCH_KERNELS_RANDOM_PROGRAMS", 60));
    let mut launches = 0;
    // Several at a time, so that their kernels compile side by side.
    for seeds in seeds.chunks(50) {
        fuse_on(device);
        let expected = Vec::from_iter(seeds.iter().map(|&seed| run(device, seed, false)));
        for call in 0..WARM_UP_CALLS + 3 {
            let ((), groups) = groups_of(|| {
                for (&seed, expected) in seeds.iter().zip(&expected) {
                    for (ours, eager) in run(device, seed, true).iter().zip(expected) {
                        assert_same_bits(ours, eager, format_args!("seed {seed}, call {call}"));
                    }
                }
                tk::wait_for_kernels();
            });
            launches += groups.len();
        }
    }
    println!(
        "{} programs: {launches} launches of {} kernels",
        seeds.len(),
        tk::fuse_stats().kernels
    );
    assert!(launches > seeds.len());
}
