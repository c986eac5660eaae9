//! Seeded random chains of the table's ops, on hard values. The compiler sees a whole chain, and could
//! simplify across two ops that are each right.

use fastrand::Rng;

use super::random::assert_programs_agree;
use super::records::*;
use super::*;

on_gpu!(agree_with_eager_code);

fn any_kind(random: &mut Rng) -> Kind {
    random.choice([FLOATS, FLOATS, INTEGERS, BOOL].concat()).unwrap()
}

fn any_op(random: &mut Rng, kind: Kind) -> Op {
    let fits = |kinds: &[Kind]| {
        kinds.contains(&kind) || kinds.contains(&Kind::Int) && INTEGERS.contains(&kind)
    };
    // First the record, since the common ops are in short ones.
    let fitting = Vec::from_iter(records().into_iter().filter(|(kinds, _)| fits(kinds)));
    let (_, ops) = random.choice(fitting).unwrap();
    random.choice(ops).unwrap().1
}

/// The chain's last value, and some of the others.
fn run(device: Device, seed: u64, fuses: bool) -> Vec<Tensor> {
    let mut random = Rng::with_seed(seed);
    tch::manual_seed(seed as i64);
    let kind = any_kind(&mut random);
    let mut values = Vec::from([(); 3].map(|()| values_of(kind, 1 << 17, device)));
    let mask = random_mask(&[1 << 17], 0.5, device);
    let mut function = || {
        for _ in 0..random.usize(2..12) {
            let a = values.last().unwrap();
            // They are often `a` itself, which invites algebra.
            let [b, c] = [(); 2].map(|()| random.choice(&values).unwrap().to_kind(a.kind()));
            let made = match random.u32(..8) {
                0 => copied(a),
                _ if a.kind() == Kind::Bool && random.bool() => values[0].where_self(a, &values[1]),
                1 => a.to_kind(any_kind(&mut random)),
                _ => any_op(&mut random, a.kind())(a, &b, &c, &mask).reshape([-1]),
            };
            values.push(made);
        }
        let last = values.pop();
        values.drain(3..).filter(|_| random.u32(..4) == 0).chain(last).collect()
    };
    if fuses { tk::fuse(function).unwrap() } else { function() }
}

fn agree_with_eager_code() {
    assert_programs_agree(GPU, run);
}
