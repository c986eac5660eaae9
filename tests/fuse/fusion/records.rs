//! A call of each row of the table of scalar ops, and the values to try it on.

use Kind::{BFloat16, Bool, Float, Half, Int, Int8, Int16, Int64, Uint8};

use super::*;

/// It takes three tensors of one dtype, and a mask.
pub type Op = fn(&Tensor, &Tensor, &Tensor, &Tensor) -> Tensor;

/// Some dtypes, and the ops to try in them, each with its text.
pub type Records = (Vec<Kind>, Vec<(&'static str, Op)>);

pub const FLOATS: &[Kind] = &[Float, Half, BFloat16];
pub const INTEGERS: &[Kind] = &[Int64, Int, Int16, Int8, Uint8];
pub const BOOL: &[Kind] = &[Bool];
const ONE_INTEGER: &[Kind] = &[Int];

macro_rules! records {
    ($a:ident $b:ident $c:ident $mask:ident; $($($kinds:ident)+: [$($op:expr),+ $(,)?])+) => {{
        #[allow(unused_variables, reason = "each op takes what it needs")]
        let all: Vec<Records> =
            vec![$(([$($kinds),+].concat(), vec![$((stringify!($op), |$a, $b, $c, $mask| $op)),+])),+];
        all
    }};
}

pub fn records() -> Vec<Records> {
    records! { a b c mask;
        FLOATS INTEGERS BOOL: [
            a + b, a * b, a.eq_tensor(b), a.lt_tensor(b), a.sign(), a.maximum(b), a.where_self(mask, b),
            a.masked_fill(mask, 1), a.logical_xor(b), a.copy(), a.full_like(1).maximum(a),
        ]
        FLOATS INTEGERS: [a - b, -a, a.abs(), a * 3, a.relu(), a.clamp(2, 100), a.pow_tensor_scalar(2)]
        FLOATS ONE_INTEGER: [
            a + 0.3, a.rsub_scalar(7), a.rsub(b), a / b, a / 0.3, a.minimum(b), a.ne(0.3), a.le_tensor(b),
            a.gt(3), a.ge(0.3), a.isnan(), a.logical_not(), a.logical_and(b), a.logical_or(b), a.clamp_min(0),
            a.clamp_max(0), a.clamp_tensor(Some(b), Some(c)), a.clamp_min_tensor(b), a.clamp_max_tensor(b),
            a.pow_tensor_scalar(0) * a, a.pow_tensor_scalar(1), a.zeros_like() + a, a.ones_like() + a,
            a.copy().fill_(3) * a, a * Tensor::scalar_tensor(3, (a.kind(), a.device())), a.sqrt(), a.exp(),
        ]
        INTEGERS BOOL: [a.bitwise_not(), a.bitwise_and_tensor(b).bitwise_or_tensor(c).bitwise_xor_tensor(a)]
        ONE_INTEGER: [a.bitwise_and(5)]
        FLOATS: [
            a.addcmul(b, c), a.addcdiv(b, c), a.lerp(b, 0.1), a.lerp_tensor(b, c), a.clamp(-0.3, 0.3),
            a.pow_tensor_scalar(3), a.pow_tensor_scalar(0.5), a.pow_tensor_scalar(-0.5), a.pow_tensor_scalar(-1),
            a.pow_tensor_scalar(-2), a.pow_tensor_scalar(1.7), a.pow(b), Tensor::pow_scalar(1.7, a),
            a.reciprocal(), a.rsqrt(), a.exp2(), a.expm1(), a.log(), a.log2(), a.log10(), a.log1p(), a.sin(),
            a.cos(), a.tan(), a.atan(), a.erf(), a.floor(), a.ceil(), a.trunc(), a.round(),
            a.threshold(0.3, -0.7), a.threshold_backward(b, 0.3), a.hardtanh(), a.relu6(), a.hardtanh_backward(b, -0.3, 0.3),
            a.leaky_relu(), a.leaky_relu_backward(b, 0.3, false), a.elu(), a.selu(),
            Tensor::elu_backward(b, 1.7, 1.1, 0.3, true, a), Tensor::elu_backward(b, 1.7, 1.1, 0.3, false, a),
            a.tanh(), Tensor::tanh_backward(b, a), a.sigmoid(), Tensor::sigmoid_backward(b, a), a.silu(),
            a.silu_backward(b), a.gelu("none"), a.gelu("tanh"), a.gelu_backward(b, "none"), a.gelu_backward(b, "tanh"),
            a.softplus(), a.softplus_backward(b, 1.7, 20.0), a.mish(), a.mish_backward(b), a.hardsigmoid(),
            a.hardsigmoid_backward(b), a.hardswish(), a.hardswish_backward(b),
            Tensor::native_dropout_backward(a, mask, 1.1), scaled("addcmul", a, b, c), scaled("addcdiv", a, b, c),
            scaled("add", a, b, c), scaled("sub", a, b, c), native_batch_norm(a, b),
        ]
        FLOATS: [batch_norm(a.view([-1, 256, 2, 4]), b), batch_norm(a.view([-1, 2, 4, 256]).permute([0, 3, 1, 2]), b)]
    }
}

/// tch has no way to pass `alpha` or `value`, as scripts and backward passes do.
fn scaled(op: &str, a: &Tensor, b: &Tensor, c: &Tensor) -> Tensor {
    thread_local!(static SCRIPT: tch::CModule = tch::CModule::load_data(&mut &include_bytes!("../files/scaled.pt")[..]).unwrap());
    // Once any script has been optimized, `fuse` defers less for the rest of the process.
    tch::jit::set_graph_executor_optimize(false);
    SCRIPT.with(|script| script.method_ts(op, &[a, b, c]).unwrap())
}

/// The weights, the biases, the means and the variances of 256 channels.
fn statistics(values: &Tensor, kind: Kind) -> [Option<Tensor>; 4] {
    // No op that could be fused makes them.
    let all = values.narrow(0, 0, 4 * 256).view([4, 256, 1]).cumsum(2, kind);
    [0, 1, 2, 3].map(|at| Some(all.get(at).view([256])))
}

fn native_batch_norm(x: &Tensor, values: &Tensor) -> Tensor {
    let [weight, bias, mean, variance] = statistics(values, x.kind());
    x.view([-1, 256, 8]).native_batch_norm(weight, bias, mean, variance, false, 0.1, 1e-5).0
}

/// With statistics in f32, cuDNN takes it where it can.
fn batch_norm(x: Tensor, values: &Tensor) -> Tensor {
    let [weight, bias, mean, variance] = statistics(values, Float);
    x.batch_norm(weight, bias, mean, variance, false, 0.1, 1e-5, true)
}

/// Every value of a narrow dtype, many times. Of a wide one, random bits and ordinary numbers. Both
/// have the special ones too, and come in a random order.
pub fn values_of(kind: Kind, count: i64, device: Device) -> Tensor {
    let special = [
        0.0,
        -0.0,
        1.0,
        -1.0,
        0.3,
        3.0,
        -3.0,
        0.5,
        1e-40,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    let special = on(device, &special).to_kind(kind).repeat([count / 64]);
    let ordinary = (normal(&[count / 4], Float, device) * 3.0).to_kind(kind);
    let any = match width(kind) {
        _ if kind == Bool => random_mask(&[count], 0.5, device),
        1 => Tensor::arange(count, (Int64, device)).to_kind(Uint8).view_dtype(kind),
        2 => Tensor::arange(count, (Int64, device)).to_kind(Int16).view_dtype(kind),
        _ => random(&[count], kind, device),
    };
    let all = Tensor::cat(&[special, ordinary, any], 0).narrow(0, 0, count);
    all.index_select(0, &Tensor::randperm(count, (Int64, device)))
}
