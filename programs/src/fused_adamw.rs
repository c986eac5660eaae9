//! aten's `_fused_adamw_`, which is PyTorch's fastest AdamW. tch does not bind it.

use std::ffi::c_void;

use tch_kernels::tch::{Kind, Tensor, nn};

/// An `at::TensorList`. An `at::Tensor` is one pointer.
#[repr(C)]
struct TensorList {
    first: *const *const c_void,
    length: usize,
}

/// A `std::optional<at::Tensor>` that holds nothing.
const NO_TENSOR: [usize; 2] = [0, 0];

unsafe extern "C" {
    #[link_name = "_ZN2at4_ops13_fused_adamw_4callEN3c108ArrayRefINS_6TensorEEES5_S5_S5_S5_S5_dddddbbRKSt8optionalIS4_ES9_"]
    fn fused_adamw(
        weights: TensorList,
        gradients: TensorList,
        means: TensorList,
        squares: TensorList,
        largest_squares: TensorList,
        steps: TensorList,
        lr: f64,
        beta1: f64,
        beta2: f64,
        weight_decay: f64,
        eps: f64,
        amsgrad: bool,
        maximize: bool,
        gradient_scale: &[usize; 2],
        found_infinity: &[usize; 2],
    );
}

pub struct FusedAdamW {
    /// The op's six lists, in order.
    lists: [Vec<Tensor>; 6],
    /// All the step counts view this, so that one op advances them.
    steps: Tensor,
    lr: f64,
}

impl FusedAdamW {
    /// For f32 weights on a GPU that have their gradients, with tch's default settings.
    pub fn new(weights: &nn::VarStore, lr: f64) -> Self {
        let variables = weights.trainable_variables();
        let each = |make: fn(&Tensor) -> Tensor| variables.iter().map(make).collect();
        let steps = Tensor::zeros([variables.len() as i64], (Kind::Float, weights.device()));
        let zeros = || each(Tensor::zeros_like);
        let lists =
            [each(Tensor::detach), each(Tensor::grad), zeros(), zeros(), vec![], steps.unbind(0)];
        Self { lists, steps, lr }
    }

    pub fn step(&mut self) {
        self.steps += 1.0;
        // SAFETY: a tch tensor points to a live `at::Tensor`.
        let pointer = |t: &Tensor| unsafe { *t.as_ptr().cast::<*const c_void>() };
        let arrays = self.lists.each_ref().map(|list| Vec::from_iter(list.iter().map(pointer)));
        let list = |at: usize| TensorList { first: arrays[at].as_ptr(), length: arrays[at].len() };
        let nn::AdamW { beta1, beta2, wd, eps, .. } = nn::AdamW::default();
        #[rustfmt::skip]
        // SAFETY: the declaration matches the mangled name, and the op only borrows the lists,
        // whose tensors `self` keeps alive.
        unsafe {
            fused_adamw(
                list(0), list(1), list(2), list(3), list(4), list(5),
                self.lr, beta1, beta2, wd, eps, false, false, &NO_TENSOR, &NO_TENSOR,
            );
        };
    }
}
