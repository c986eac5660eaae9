//! Strided copies, concatenations and broadcast arithmetic, as stock calls under `install`.

use tch_kernels::tch::Kind::{self, BFloat16, Float, Uint8};
use tch_kernels::tch::Tensor;

use crate::harness::{Bench, GPU, bytes, random};

const GROUP: &str = "map";

enum Target {
    Ratio(f64),
    ShareOfFloor(f64),
}
use Target::{Ratio, ShareOfFloor};

/// The shape and dtype of each input.
type Inputs<'a> = &'a [(&'a [i64], Kind)];

/// The floor is to read `read_share` of the inputs once, and to write the result.
fn measure(
    bench: &mut Bench,
    name: &str,
    (target, read_share): (Target, f64),
    inputs: Inputs,
    call: impl Fn(&[Tensor]) -> Tensor,
) {
    bench.case(GROUP, name, |case| {
        let inputs: Vec<_> = inputs.iter().map(|&(size, kind)| random(size, kind)).collect();
        let read = read_share * inputs.iter().map(bytes).sum::<f64>();
        // With several calls in flight, the GPU's time hides the CPU's, as it does in a program.
        let case = case.floor(read + bytes(&call(&inputs)), 0.0).calls(10);
        let case = match target {
            Ratio(ratio) => case.target(ratio),
            ShareOfFloor(share) => case.target_of_floor(share),
        };
        case.stock_call(&Tensor::empty([0], (Float, GPU)), |_| call(&inputs))
    });
}

pub fn run(bench: &mut Bench) {
    let mut case = |name: &str, target, inputs: Inputs, call: fn(&[Tensor]) -> Tensor| {
        measure(bench, name, (target, 1.0), inputs, call)
    };
    for (kind, ratio) in [(Float, 2.6), (BFloat16, 4.3), (Uint8, 6.5)] {
        let name = format!("transpose, {kind:?} [8192,16384]");
        case(&name, Ratio(ratio), &[(&[8192, 16384], kind)], |t| t[0].tr().contiguous());
    }
    case("transpose [8191,16383]", Ratio(0.95), &[(&[8191, 16383], BFloat16)], |t| {
        t[0].tr().contiguous()
    });

    let x = (&[32, 1024, 32, 128][..], BFloat16);
    case("x = [32,1024,32,128], transpose(1,2)", Ratio(1.7), &[x], |t| {
        t[0].transpose(1, 2).contiguous()
    });
    case("x, permute(0,2,3,1)", Ratio(4.0), &[x], |t| t[0].permute([0, 2, 3, 1]).contiguous());
    case("x, cat of the last dimension's halves, swapped", Ratio(2.4), &[x], |t| {
        Tensor::cat(&[t[0].narrow(3, 64, 64), t[0].narrow(3, 0, 64)], 3)
    });
    case("x, stack of those halves, last", Ratio(2.0), &[x], |t| {
        Tensor::stack(&t[0].chunk(2, 3), 4)
    });
    case("x * [1,1024,1,128]", Ratio(1.8), &[x, (&[1, 1024, 1, 128], BFloat16)], |t| &t[0] * &t[1]);
    case("x transposed + dense", Ratio(1.35), &[x, (&[32, 32, 1024, 128], BFloat16)], |t| {
        t[0].transpose(1, 2) + &t[1]
    });
    let heads = (&[32, 8, 1, 4095, 128][..], BFloat16);
    case("[32,8,1,4095,128] expanded 4 times, reshaped", Ratio(2.0), &[heads], |t| {
        t[0].expand([-1, -1, 4, -1, -1], false).flatten(1, 2)
    });

    // The result's rows are aligned in the first, and not in the second.
    for length in [767, 766] {
        let name = format!("cat of [64,12,64,{length}] and [64,12,64,1]");
        let dense: Inputs = &[(&[64, 12, 64, length], BFloat16), (&[64, 12, 64, 1], BFloat16)];
        case(&name, ShareOfFloor(0.7), dense, |t| Tensor::cat(t, 3));
        let across: Inputs = &[(&[64, 12, length, 64], BFloat16), (&[64, 12, 1, 64], BFloat16)];
        case(&format!("{name}, transposed"), ShareOfFloor(0.7), across, |t| {
            Tensor::cat(&[t[0].transpose(2, 3), t[1].transpose(2, 3)], 3)
        });
    }

    let y = (&[256, 128, 64, 64][..], BFloat16);
    case("y = [256,128,64,64], to channels last", Ratio(3.2), &[y], |t| {
        t[0].permute([0, 2, 3, 1]).contiguous()
    });
    case("y, roll by (3,5)", Ratio(4.8), &[y], |t| t[0].roll([3, 5], [2, 3]));
    case("y, pad by 1", Ratio(1.9), &[y], |t| t[0].constant_pad_nd([1, 1, 1, 1]));
    case("y, flip of the last dimension", Ratio(1.5), &[y], |t| t[0].flip([3]));
    case("y + [128,1,1]", Ratio(1.7), &[y, (&[128, 1, 1], BFloat16)], |t| &t[0] + &t[1]);
    case("[64,128,64,64], upsampled twice", Ratio(0.95), &[(&[64, 128, 64, 64], BFloat16)], |t| {
        t[0].upsample_nearest2d([128, 128], None, None)
    });
    let images = (&[1024, 224, 224, 3][..], Uint8);
    case("u8 [1024,224,224,3] to f32, channels first", Ratio(1.5), &[images], |t| {
        let mut planes = Tensor::empty([1024, 3, 224, 224], (Float, GPU));
        planes.copy_(&t[0].permute([0, 3, 1, 2]));
        planes
    });
    case("to f32, 2^27", Ratio(1.35), &[(&[1 << 27], BFloat16)], |t| t[0].to_kind(Float));
    let quotient: Inputs = &[(&[32768, 4096], BFloat16), (&[32768, 1], BFloat16)];
    case("[32768,4096] / [32768,1]", Ratio(1.5), quotient, |t| &t[0] / &t[1]);
    case("[2048,2048], repeat(8,4)", Ratio(2.5), &[(&[2048, 2048], BFloat16)], |t| {
        t[0].repeat([8, 4])
    });

    let z = (&[32, 16, 512, 512][..], BFloat16);
    case(
        "z = [32,16,512,512] + [32,1,1,512]",
        Ratio(1.7),
        &[z, (&[32, 1, 1, 512], BFloat16)],
        |t| &t[0] + &t[1],
    );
    measure(bench, "z, triu", (Ratio(1.7), 0.5), &[z], |t| t[0].triu(0));
}
