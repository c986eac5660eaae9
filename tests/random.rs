//! Seeded random calls of every drop-in against aten, direct and installed.
//!
//! `TCH_KERNELS_RANDOM_CALLS` sets how many, and `TCH_KERNELS_RANDOM_SEED` which.

mod common;

use clap::ValueEnum;
use common::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

on_each_device!(matches_aten);

const MAX_RANK: usize = 5;
/// Operands are cut from pools of this many elements.
const POOL: i64 = 1 << 21;

// `ValueEnum` lists the variants.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Op {
    Zero,
    Fill,
    MaskedFillInPlace,
    MaskedScatter,
    Where,
    WhereScalar,
    MaskedFill,
    MaskedSelect,
    Nonzero,
    CountNonzero,
    // These two have no free function.
    Index,
    IndexPut,
}

impl Op {
    fn indexes(self) -> bool {
        matches!(self, Op::Index | Op::IndexPut)
    }

    fn writes(self) -> bool {
        use Op::*;
        matches!(self, Zero | Fill | MaskedFillInPlace | MaskedScatter | IndexPut)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Autograd {
    Untracked,
    Recording,
    Paused,
}

#[derive(Clone, Copy, Debug)]
enum Spread {
    Full,
    Expanded,
    One,
}

/// How an operand lies in memory, whatever its shape.
#[derive(Clone, Debug)]
struct Arrangement {
    /// Dimensions from the innermost outward.
    order: Vec<usize>,
    step: i64,
    padding: [i64; MAX_RANK],
    spread: [Spread; MAX_RANK],
    dropped_dims: usize,
    offset: i64,
}

impl Arrangement {
    fn strategy() -> impl Strategy<Value = Self> {
        let natural: Vec<_> = (0..MAX_RANK).rev().collect();
        let order = prop_oneof![3 => Just(natural.clone()), 1 => Just(natural).prop_shuffle()];
        let mostly =
            |usual: i64, rare: std::ops::Range<i64>| prop_oneof![4 => Just(usual), 1 => rare];
        let spread = prop_oneof![6 => Just(Spread::Full), 1 => Just(Spread::Expanded), 1 => Just(Spread::One)];
        let (padding, spread) =
            (prop::array::uniform(mostly(0, 1..3)), prop::array::uniform(spread));
        (order, mostly(1, 2..4), padding, spread, mostly(0, 1..4), prop_oneof![Just(0), 1..70_i64])
            .prop_map(|(order, step, padding, spread, dropped_dims, offset)| Self {
                order,
                step,
                padding,
                spread,
                dropped_dims: dropped_dims as usize,
                offset,
            })
    }

    fn view(&self, shape: &[i64], broadcasts: bool) -> View {
        let shape = &shape[if broadcasts { self.dropped_dims.min(shape.len()) } else { 0 }..];
        let mut view = View::new(shape, &vec![0; shape.len()], self.offset);
        let mut stride = self.step;
        for &d in self.order.iter().filter(|&&d| d < shape.len()) {
            match self.spread[d] {
                Spread::Expanded if broadcasts => continue,
                Spread::One if broadcasts => view.size[d] = 1,
                _ => {}
            }
            view.stride[d] = stride;
            stride *= view.size[d].max(1) + self.padding[d];
        }
        view
    }
}

#[derive(Clone, Debug)]
struct Case {
    op: Op,
    kind: Kind,
    shape: Vec<i64>,
    /// Of the tensor, the mask and the other operand.
    arrangements: [Arrangement; 3],
    /// Which pool the mask comes from.
    density: usize,
    start: i64,
    value: f64,
    autograd: Autograd,
    installed: bool,
}

fn cases() -> impl Strategy<Value = Case> {
    let length = prop_oneof![1 => Just(0_i64), 12 => 1..6_i64, 8 => 6..70_i64, 4 => 70..3000_i64, 1 => 3000..60_000_i64];
    let shape = prop::collection::vec(length, 0..=MAX_RANK).prop_map(|mut shape| {
        while shape.iter().map(|&n| i128::from(n + 2)).product::<i128>() > i128::from(POOL / 8) {
            *shape.iter_mut().max().unwrap() /= 2;
        }
        shape
    });
    let autograd = prop_oneof![4 => Just(Autograd::Untracked), 1 => Just(Autograd::Recording), 1 => Just(Autograd::Paused)];
    let value = prop::sample::select(&[0.0, -0.0, 1.0, 2.5, 100.0, -3.0, 1e9, f64::INFINITY]);
    let (op, kind) = (prop::sample::select(Op::value_variants()), prop::sample::select(&KINDS));
    let arrangements = prop::array::uniform(Arrangement::strategy());
    (op, kind, shape, arrangements, 0..7_usize, 0..POOL / 64, value, autograd, any::<bool>())
        .prop_map(|(op, kind, shape, arrangements, density, start, value, autograd, installed)| {
            let installed = installed || op.indexes();
            let differentiable =
                matches!(kind, Kind::Half | Kind::BFloat16 | Kind::Float | Kind::Double);
            let autograd = if differentiable { autograd } else { Autograd::Untracked };
            Case {
                op,
                kind,
                shape,
                arrangements,
                density,
                start: 16 * start,
                value,
                autograd,
                installed,
            }
        })
}

struct Pools {
    /// One for each of `KINDS`, with many zeros.
    values: Vec<Tensor>,
    masks: Vec<Tensor>,
}

impl Pools {
    fn new(device: Device) -> Self {
        let sparse = |kind| {
            let pool = random(&[POOL], kind, device);
            let _ = bits(&pool).masked_fill_(&random_mask(&[POOL, 1], 0.4, device), 0);
            pool
        };
        let mut density = densities();
        Self {
            values: KINDS.map(sparse).into(),
            masks: (0..7).map(|_| random_mask(&[POOL], density(), device)).collect(),
        }
    }
}

fn call(
    case: &Case,
    direct: bool,
    t: &Tensor,
    mask: &Tensor,
    other: &Tensor,
) -> tk::Result<Tensor> {
    let (mut target, value) = (t.shallow_clone(), case.value);
    let in_place = |done: tk::Result<()>| done.map(|()| t.shallow_clone());
    Ok(match (case.op, direct) {
        (Op::Zero, true) => in_place(tk::zero_(&mut target))?,
        (Op::Zero, false) => target.f_zero_()?,
        (Op::Fill, true) => in_place(tk::fill_(&mut target, value))?,
        (Op::Fill, false) => target.f_fill_(value)?,
        (Op::MaskedFillInPlace, true) => in_place(tk::masked_fill_(&mut target, mask, value))?,
        (Op::MaskedFillInPlace, false) => target.f_masked_fill_(mask, value)?,
        (Op::MaskedScatter, true) => in_place(tk::masked_scatter_(&mut target, mask, other))?,
        (Op::MaskedScatter, false) => target.f_masked_scatter_(mask, other)?,
        (Op::Where, true) => tk::where_self(t, mask, other)?,
        (Op::Where, false) => t.f_where_self(mask, other)?,
        (Op::WhereScalar, true) => tk::where_scalarother(t, mask, value)?,
        (Op::WhereScalar, false) => t.f_where_scalarother(mask, value)?,
        (Op::MaskedFill, true) => tk::masked_fill(t, mask, value)?,
        (Op::MaskedFill, false) => t.f_masked_fill(mask, value)?,
        (Op::MaskedSelect, true) => tk::masked_select(t, mask)?,
        (Op::MaskedSelect, false) => t.f_masked_select(mask)?,
        (Op::Nonzero, true) => tk::nonzero(t)?,
        (Op::Nonzero, false) => t.f_nonzero()?,
        (Op::CountNonzero, true) => tk::count_nonzero(t, None)?,
        (Op::CountNonzero, false) => t.f_count_nonzero(None)?,
        (Op::Index, _) => t.f_index(&[Some(mask)])?,
        (Op::IndexPut, _) => target.f_index_put_(&[Some(mask)], other, false)?,
    })
}

struct Outcome {
    /// The version, the whole buffer under the tensor, the gradient if there is one, and the result.
    tensors: Vec<Tensor>,
    /// Whether our kernels ran the op, and left no part of it to aten.
    was_served: bool,
}

/// Whether the manual lists no fall-back for this case.
fn must_be_served(case: &Case) -> bool {
    let has_gradient = !matches!(case.op, Op::Nonzero | Op::CountNonzero);
    let is_recorded = case.autograd == Autograd::Recording && has_gradient && !case.installed;
    let picks_rows = case.op.indexes() && case.arrangements[1].dropped_dims > 0;
    let has_no_mask = case.op.indexes() && case.shape.is_empty();
    let assigns_nothing = case.op == Op::IndexPut && case.shape.contains(&0);
    // aten takes these dtypes only if there is nothing to scatter.
    let lacks_dtype = case.op == Op::MaskedScatter && case.shape.contains(&0);
    !is_recorded && !picks_rows && !has_no_mask && !assigns_nothing && !lacks_dtype
}

fn outcome(case: &Case, pools: &Pools, direct: bool) -> tk::Result<Outcome> {
    let (indexes, writes) = (case.op.indexes(), case.op.writes());
    let [own, masked, other] = &case.arrangements;
    let cut = |pool: &Tensor, view: View, start| {
        pool.as_strided(view.size, view.stride, start + view.offset)
    };

    let pool = &pools.values[KINDS.iter().position(|&kind| kind == case.kind).unwrap()];
    let view = own.view(&case.shape, !writes && !indexes);
    let leaf = pool.narrow(0, case.start, view.buffer_length()).detach();
    let leaf = leaf.set_requires_grad(case.autograd != Autograd::Untracked);
    let buffer = leaf.f_flip([0]).or_else(|_| leaf.f_repeat([1]))?;
    // An index lacks its dimensions at the end, where a mask that broadcasts lacks the first ones.
    let unindexed = if indexes { masked.dropped_dims } else { 0 };
    let mask_shape = &case.shape[..case.shape.len().saturating_sub(unindexed)];
    let mask = cut(&pools.masks[case.density], masked.view(mask_shape, !indexes), case.start);
    let other = cut(pool, other.view(&case.shape, case.op == Op::Where), POOL / 2);

    let _paused = (case.autograd == Autograd::Paused).then(tch::no_grad_guard);
    let other = if case.op == Op::IndexPut { other.f_index(&[Some(&mask)])? } else { other };
    let before = tk::stats();
    let result = call(
        case,
        direct,
        &buffer.as_strided(&view.size, &view.stride, view.offset),
        &mask,
        &other,
    )?;
    let after = tk::stats();
    let was_served =
        after.kernel_calls > before.kernel_calls && after.fallbacks == before.fallbacks;
    let mut tensors = vec![Tensor::from(result.internal_version()), buffer];
    if case.autograd == Autograd::Recording && result.requires_grad() {
        tensors.extend(Tensor::f_run_backward(&[result.sum(None)], &[&leaf], false, false)?);
    }
    tensors.push(result);
    Ok(Outcome { tensors, was_served })
}

fn matches_aten(device: Device) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut runner = TestRunner::new(Config {
        cases: setting("TCH_KERNELS_RANDOM_CALLS", 2000),
        rng_seed: RngSeed::Fixed(setting("TCH_KERNELS_RANDOM_SEED", 1).into()),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    });
    let (pools, before) = (Pools::new(device), tk::stats().kernel_calls);
    let verdict = runner.run(&cases(), |case| {
        let aten = stock(|| outcome(&case, &pools, false));
        if case.installed {
            tk::install().unwrap();
        }
        let ours = stock(|| outcome(&case, &pools, !case.installed));
        tk::uninstall();
        match (ours, aten) {
            (Ok(ours), Ok(aten)) => {
                if device.is_cuda() {
                    prop_assert!(ours.was_served || !must_be_served(&case), "it fell back");
                } else {
                    prop_assert!(!ours.was_served);
                }
                prop_assert_eq!(ours.tensors.len(), aten.tensors.len());
                ours.tensors
                    .iter()
                    .zip(&aten.tensors)
                    .enumerate()
                    .for_each(|(at, (ours, aten))| assert_same(ours, aten, at));
            }
            (Err(ours), Err(aten)) if case.installed => {
                prop_assert_eq!(first_line(&ours), first_line(&aten))
            }
            (Err(_), Err(_)) => {}
            (Err(error), _) => prop_assert!(false, "only ours fails: {}", first_line(&error)),
            (_, Err(error)) => prop_assert!(false, "only aten fails: {}", first_line(&error)),
        }
        Ok(())
    });
    verdict.unwrap_or_else(|failure| {
        panic!("{}", failure.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
    });
    let kernel_calls = tk::stats().kernel_calls - before;
    assert_eq!(
        kernel_calls > u64::from(runner.config().cases) / 2,
        device.is_cuda(),
        "{kernel_calls}"
    );
}
