//! One call of a record of the op table, compared with aten's in all that a program can see.

use crate::common::*;
use crate::table::{Op, Sample};

/// Operands are cut from pools of this many elements.
pub const POOL: i64 = 1 << 21;
pub const MASK_POOLS: usize = 7;

/// How a call reaches our kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// Through the free function.
    Direct,
    Installed,
    /// Installed in verify mode, which must find no fault.
    Verified,
}

impl Route {
    pub fn all(op: &Op) -> &'static [Route] {
        &[Route::Direct, Route::Installed, Route::Verified][usize::from(op.ours.is_none())..]
    }

    /// Installs our kernels, if this route needs that.
    pub fn open(self) {
        if self != Route::Direct {
            tk::install_with(tk::InstallOptions::new().verify(self == Route::Verified)).unwrap();
        }
    }

    pub fn call(self, op: &Op, sample: &Sample) -> tk::Result<Tensor> {
        match self {
            Route::Direct => op.ours.expect("the op has a free function")(sample),
            _ => Ok((op.stock)(sample)?),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Autograd {
    Untracked,
    Recording,
    Paused,
}

/// The tensor given to an `out=` form.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Out {
    Empty,
    Contiguous,
    /// Of the right shape, with its dimensions reversed in memory and a gap after each element.
    Strided,
}

impl Out {
    pub const ALL: [Out; 3] = [Out::Empty, Out::Contiguous, Out::Strided];
}

pub struct Pools {
    /// One for each of `KINDS`, with many zeros.
    values: Vec<Tensor>,
    masks: Vec<Tensor>,
}

impl Pools {
    pub fn new(device: Device) -> Self {
        let sparse = |kind| {
            let pool = random(&[POOL], kind, device);
            let _ = bits(&pool).masked_fill_(&random_mask(&[POOL, 1], 0.4, device), 0);
            pool
        };
        let mut density = densities();
        Self {
            values: KINDS.map(sparse).into(),
            masks: (0..MASK_POOLS).map(|_| random_mask(&[POOL], density(), device)).collect(),
        }
    }

    fn values(&self, kind: Kind) -> &Tensor {
        &self.values[KINDS.iter().position(|&known| known == kind).unwrap()]
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub op: &'static Op,
    pub route: Route,
    pub kind: Kind,
    /// Of `t`, the mask and the other operand.
    pub views: [View; 3],
    /// Which pool the mask comes from. The first is half true.
    pub density: usize,
    /// Where in the pools the operands start.
    pub start: i64,
    pub value: f64,
    pub autograd: Autograd,
    pub out: Option<Out>,
}

struct Outcome {
    /// Each with what it is. They include the whole buffers under the tensors that are written.
    tensors: Vec<(&'static str, Tensor)>,
    /// Whether our kernels ran the op once, and left no part of it to aten.
    was_served: bool,
    must_be_served: bool,
}

impl Case {
    /// With all operands in one layout.
    pub fn new(op: &'static Op, route: Route, kind: Kind, view: &View) -> Self {
        let (views, autograd) = ([(); 3].map(|()| view.clone()), Autograd::Untracked);
        Self { op, route, kind, views, density: 0, start: 0, value: 3.0, autograd, out: None }
    }

    /// Asserts that the call does what aten's does, and returns whether that is to succeed.
    pub fn check(&self, pools: &Pools) -> bool {
        let aten = stock(|| self.outcome(pools, None));
        let ours = stock(|| self.outcome(pools, Some(self.route)));
        tk::uninstall();
        match (ours, aten) {
            (Ok(ours), Ok(aten)) => {
                match pools.masks[0].device() {
                    CPU => assert!(!ours.was_served, "{self:?}"),
                    _ => assert!(ours.was_served || !ours.must_be_served, "{self:?} fell back"),
                }
                assert_eq!(ours.tensors.len(), aten.tensors.len(), "{self:?}");
                for ((what, ours), (_, aten)) in ours.tensors.iter().zip(&aten.tensors) {
                    assert_same(ours, aten, (what, self));
                }
                return true;
            }
            (Err(_), Err(_)) if self.route == Route::Direct => {}
            (Err(ours), Err(aten)) => assert_eq!(first_line(&ours), first_line(&aten), "{self:?}"),
            (Err(error), _) => panic!("only ours fails {self:?}: {}", first_line(&error)),
            (_, Err(error)) => panic!("only aten fails {self:?}: {}", first_line(&error)),
        }
        false
    }

    /// The op's arguments, with `t` a view of `buffer`.
    fn sample(&self, pools: &Pools, buffer: &Tensor) -> tk::Result<Sample> {
        let cut = |pool: &Tensor, view: &View, start| {
            pool.as_strided(&view.size, &view.stride, start + view.offset)
        };
        Ok((self.op.sample)(Sample {
            t: cut(buffer, &self.views[0], 0),
            mask: cut(&pools.masks[self.density], &self.views[1], self.start),
            other: cut(pools.values(self.kind), &self.views[2], POOL / 2),
            value: self.value,
        })?)
    }

    /// Makes the call by `route`, or with none on aten's own kernels.
    fn outcome(&self, pools: &Pools, route: Option<Route>) -> tk::Result<Outcome> {
        let leaf = pools.values(self.kind).narrow(0, self.start, self.views[0].buffer_length());
        let leaf = leaf.detach().set_requires_grad(self.autograd != Autograd::Untracked);
        let buffer = leaf.f_repeat([1])?;
        let _paused = (self.autograd == Autograd::Paused).then(tch::no_grad_guard);
        let sample = self.sample(pools, &buffer)?;
        let out = self.out.map(|out| self.make_out(out, &sample)).transpose()?;

        route.inspect(|route| route.open());
        let (result, was_served) = self.watch(|| match (&out, self.op.stock_out) {
            (Some((out, _)), Some(stock_out)) => Ok(stock_out(&sample, out)?),
            _ => route.unwrap_or(Route::Installed).call(self.op, &sample),
        });
        let result = result?;

        let version = Tensor::from(result.internal_version());
        let mut tensors = vec![("version", version), ("buffer under t", buffer)];
        tensors.extend(out.map(|(_, buffer)| ("buffer under out", buffer)));
        if self.autograd == Autograd::Recording && result.requires_grad() {
            tensors.push(("gradient", gradient(&result, &leaf)?));
        }
        tensors.push(("result", result));
        Ok(Outcome { tensors, was_served, must_be_served: self.must_be_served(&sample) })
    }

    /// The tensor, and the buffer that it is a view of unless it is empty.
    fn make_out(&self, out: Out, sample: &Sample) -> tk::Result<(Tensor, Tensor)> {
        let result = (self.op.stock)(sample)?;
        let mut view = View::contiguous(&result.size(), 3);
        if out == Out::Strided {
            let before = |d| view.size[..d].iter().map(|&n: &i64| n.max(1)).product::<i64>();
            view.stride = (0..view.size.len()).map(|d| 2 * before(d)).collect();
        }
        let options = (result.kind(), result.device());
        let buffer = Tensor::f_ones([view.buffer_length()], options)?;
        Ok((
            if out == Out::Empty { Tensor::f_empty([0], options)? } else { view.of(&buffer) },
            buffer,
        ))
    }

    /// Runs `call`, and says whether it was served.
    pub fn watch<R>(&self, call: impl FnOnce() -> R) -> (R, bool) {
        let counts = || {
            let (totals, ops) = (tk::stats(), tk::op_stats());
            let served = match self.route {
                Route::Direct => totals.kernel_calls,
                Route::Installed => ops.get(self.op.name).kernel_calls,
                Route::Verified => ops.get(self.op.name).verified,
            };
            // aten casts some operands before it calls the op, in dtypes that `copy_` may decline.
            let casts = if self.op.name == "copy_" { 0 } else { ops.get("copy_").fallbacks() };
            (served, totals.fallbacks.wrapping_sub(casts))
        };
        let (served, fallbacks) = counts();
        (call(), counts() == (served + 1, fallbacks))
    }

    fn must_be_served(&self, sample: &Sample) -> bool {
        let is_recorded = self.autograd == Autograd::Recording && self.op.has_gradient;
        let needs_dispatcher = is_recorded && self.route == Route::Direct;
        let has_plain_out = self.out.is_none_or(|out| out == Out::Contiguous);
        self.op.takes(self.kind)
            && (self.op.must_be_served)(sample)
            && !needs_dispatcher
            && has_plain_out
    }
}

/// Of the sum of every third element, so that elements which trade places show.
fn gradient(result: &Tensor, leaf: &Tensor) -> tk::Result<Tensor> {
    let places = Tensor::arange(result.numel() as i64, (Kind::Int64, result.device()));
    let loss = (result * places.remainder(3).eq(0).reshape_as(result)).sum(None);
    Ok(Tensor::f_run_backward(&[loss], &[leaf], false, false)?.remove(0))
}
