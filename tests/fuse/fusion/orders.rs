//! Each reduction against aten, at the lengths, counts and alignments that decide its order.

use Kind::{BFloat16, Float, Half};

use super::*;

on_gpu!(
    every_length_has_the_bits_of_aten,
    long_rows_have_the_bits_of_aten,
    each_form_has_the_bits_of_aten
);

/// It takes rows, and a weight for each column.
pub type Reduce = fn(&Tensor, &Tensor) -> Vec<Tensor>;

const NONE: Option<&Tensor> = None;

fn layer_norm(x: &Tensor, weight: Option<&Tensor>, bias: Option<&Tensor>) -> Vec<Tensor> {
    <[Tensor; 3]>::from(x.native_layer_norm(&x.size()[1..], weight, bias, 1e-5)).into()
}

fn rms_norm(x: &Tensor, weight: Option<&Tensor>) -> Vec<Tensor> {
    <[Tensor; 2]>::from(x.internal_fused_rms_norm(&x.size()[1..], weight, 1e-5)).into()
}

/// One for each of aten's kernels. Where it can, each gives an f32, which shows the order.
const KERNELS: &[(&str, &[Kind], Reduce)] = &[
    ("softmax", &[Float, Half], |x, _| vec![x.softmax(-1, Float)]),
    ("native_layer_norm", &[BFloat16], |x, weight| layer_norm(x, Some(weight), Some(weight))),
    ("sum", &[Float, Half], |x, _| vec![x.sum_dim_intlist(-1, false, Float)]),
];

pub const FORMS: &[(&str, Reduce)] = &[
    ("softmax", |x, _| vec![x.softmax(-1, None)]),
    ("log_softmax", |x, _| vec![x.log_softmax(-1, None)]),
    ("softmax_backward_data", |x, _| {
        vec![Tensor::internal_softmax_backward_data(x, &x.flip(0), -1, x.kind())]
    }),
    ("log_softmax_backward_data", |x, _| {
        vec![Tensor::internal_log_softmax_backward_data(x, &x.flip(0), -1, x.kind())]
    }),
    ("native_layer_norm", |x, weight| layer_norm(x, Some(weight), Some(weight))),
    ("native_layer_norm", |x, weight| layer_norm(x, Some(weight), NONE)),
    ("native_layer_norm", |x, _| layer_norm(x, NONE, NONE)),
    ("fused_rms_norm", |x, weight| rms_norm(x, Some(weight))),
    ("fused_rms_norm", |x, _| rms_norm(x, NONE)),
    ("sum", |x, _| vec![x.sum_dim_intlist(-1, false, None)]),
    ("mean", |x, _| vec![x.mean_dim(-1, true, None)]),
    ("amax", |x, _| vec![x.amax(-1, false)]),
    ("amin", |x, _| vec![x.amin(-1, false)]),
];

struct Case {
    op: &'static str,
    reduce: Reduce,
    /// The rows start this far into `x`.
    offset: i64,
    x: Tensor,
    weight: Tensor,
}

impl Case {
    fn new(op: &'static str, reduce: Reduce, kind: Kind, [rows, length, offset]: [i64; 3]) -> Self {
        let [x, weight] = [rows * length + offset, length].map(|count| normal(&[count], kind, GPU));
        Self { op, reduce, offset, x, weight }
    }

    fn run(&self) -> Vec<Tensor> {
        let rows = copied(&self.x).slice(0, self.offset, None, 1);
        (self.reduce)(&rows.view([-1, self.weight.size()[0]]), &self.weight)
    }

    fn fault(&self) -> Option<String> {
        let (results, groups) = groups_while(|| tk::fuse(|| self.run()).unwrap());
        let is_fused = groups.iter().any(|group| group.ends_with(self.op));
        let is_right =
            results.iter().zip(self.run()).all(|(ours, aten)| bits(ours).equal(&bits(&aten)));
        let Self { op, offset, x, weight, .. } = self;
        (!is_fused || !is_right).then(|| {
            let (kind, elements, length) = (x.kind(), x.numel(), weight.numel());
            format!("{op}, {kind:?}, {elements} in rows of {length} from {offset}: {groups:?}, is right {is_right}")
        })
    }
}

/// It tries all before it fails.
fn assert_all_fused(cases: impl Iterator<Item = Case>) {
    fuse_on(GPU);
    let (before, mut cases, mut faults) = (tk::fuse_stats(), cases.peekable(), Vec::new());
    while cases.peek().is_some() {
        // Few enough for the plans to stay cached, and enough to keep the compiler's threads busy.
        let some = Vec::from_iter(cases.by_ref().take(500));
        for case in &some {
            (1..WARM_UP_CALLS).for_each(|_| drop(tk::fuse(|| case.run()).unwrap()));
        }
        tk::wait_for_kernels();
        faults.extend(some.iter().filter_map(Case::fault));
    }
    let after = tk::fuse_stats();
    let first = Vec::from_iter(faults.iter().step_by(faults.len() / 40 + 1));
    assert!(faults.is_empty(), "{} like {first:#?}\n{}", faults.len(), tk::diagnose());
    assert_eq!(after.dropped_kernels, before.dropped_kernels);
}

fn each_kernel(shapes: impl Iterator<Item = [i64; 3]>) -> impl Iterator<Item = Case> {
    shapes.flat_map(|shape| {
        // An unaligned norm stays aten's.
        let kernels = KERNELS.iter().filter(move |it| shape[2] == 0 || !it.0.ends_with("norm"));
        kernels.flat_map(move |&(op, kinds, reduce)| {
            kinds.iter().map(move |&kind| Case::new(op, reduce, kind, shape))
        })
    })
}

fn every_length_has_the_bits_of_aten() {
    assert_all_fused(each_kernel((2..=2100).map(|length| [17, length, 0])));
}

fn long_rows_have_the_bits_of_aten() {
    let lengths = [4096, 8191, 8192, 9216, 9217, 12_252, 12_256, 24_504, 24_512, 50_257, 128_256];
    let few =
        [[1, 130, 0], [3, 1000, 3], [1, 2048, 0], [5, 2048, 1], [1, 65_536, 0], [1, 65_536, 1]];
    // With this many elements, a thread holds more of a row.
    let many = [8, 49, 96, 192, 384, 383, 512, 768, 1024, 2048, 4096]
        .map(|it| [(1 << 20) / it + 3, it, 0]);
    assert_all_fused(each_kernel(lengths.map(|it| [17, it, 0]).into_iter().chain(few).chain(many)));
}

fn each_form_has_the_bits_of_aten() {
    let forms = FORMS.iter().flat_map(|form| [Float, Half, BFloat16].map(|kind| (form, kind)));
    assert_all_fused(forms.flat_map(|(&(op, reduce), kind)| {
        [[3000, 6, 0], [500, 201, 0], [500, 768, 0]].map(|shape| Case::new(op, reduce, kind, shape))
    }));
}

#[test]
#[cfg(with_kernels)]
fn compiles_for_the_oldest_and_the_newest_gpu() {
    use super::sources::*;
    let _turn = take_turn();
    let sources = uncompiled_sources_of(|| {
        for (&(op, reduce), size) in
            FORMS.iter().zip([[9, 96], [9, 201], [2, 10_001]].iter().cycle())
        {
            let case = Case {
                op,
                reduce,
                offset: 0,
                x: normal(&[size[0] * size[1]], Float, CPU),
                weight: normal(&size[1..], Float, CPU),
            };
            (1..WARM_UP_CALLS).for_each(|_| drop(tk::fuse(|| case.run()).unwrap()));
        }
    });
    for reducer in ["Top", "Sum", "Moments", "QuickMoments", "Largest", "Smallest"] {
        assert!(
            sources.iter().any(|source| source.contains(&format!(", {reducer}, "))),
            "{reducer}"
        );
    }
    assert_all_compile(&sources, 75);
}
