//! Seeded random programs under `fuse`, against the same programs run eagerly.
//!
//! `TCH_KERNELS_RANDOM_PROGRAMS` sets how many, and `TCH_KERNELS_RANDOM_SEED` the first one's seed.

mod machine;
mod statements;

use self::machine::Machine;
use self::statements::Statement;
use crate::common::*;
use crate::fusion::{fuse_on, groups_of};
use crate::ways::*;

on_each_device!(agree_with_eager_code);
// The CPU's functions have other bits than its fused kernels would.
on_gpu!(agree_with_eager_code_when_fused);

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// What can be seen after each call.
fn run(device: Device, seed: u64, fuses: bool) -> Vec<machine::Sight> {
    let mut random = fastrand::Rng::with_seed(seed);
    let program = Vec::from_iter((0..random.usize(5..120)).map(|_| Statement::draw(&mut random)));
    tch::manual_seed(seed as i64);
    let mut machine = Machine::new(device);
    let sights = (0..CALLS).map(|call| {
        machine.begin_call(call);
        let mut function =
            || (0..).zip(&program).for_each(|(line, each)| each.run(line, &mut machine));
        if fuses {
            tk::fuse(function).unwrap()
        } else {
            function()
        }
        tk::wait_for_kernels();
        machine.look()
    });
    sights.collect()
}

fn agree_with_eager_code(device: Device) {
    defer_on(device);
    compare(device, 300);
}

fn agree_with_eager_code_when_fused() {
    fuse_on(GPU);
    assert!(!groups_of(|| compare(GPU, 40)).1.is_empty());
}

fn compare(device: Device, usual_programs: u64) {
    let first = setting("TCH_KERNELS_RANDOM_SEED", 0);
    let programs = setting("TCH_KERNELS_RANDOM_PROGRAMS", usual_programs);
    let ((), deferred, replayed) = counted(|| {
        for seed in first..first + programs {
            let sights = run(device, seed, true).into_iter().zip(run(device, seed, false));
            for (call, (ours, eager)) in sights.enumerate() {
                ours.assert_same(&eager, format_args!("seed {seed}, call {call}"));
            }
        }
    });
    println!("{programs} programs: {deferred} ops deferred, and {replayed} replayed");
    assert!(deferred > 0 && (replayed > 0 || device == CPU));
}
