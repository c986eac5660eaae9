//! What changes between calls, on the CPU, takes effect in the next one.

use std::cell::{Cell, RefCell};

use crate::common::*;
use crate::ways::*;

on_each_device!(
    follows_a_flag_and_a_temperature,
    follows_a_swapped_tensor_whose_storage_lives,
    follows_a_replaced_tensor,
    follows_a_list_on_the_cpu,
    follows_a_number_in_a_cpu_tensor,
    follows_a_position_and_a_growing_cache,
    follows_a_seed,
    #[cfg(with_kernels)]
    follows_a_setting_between_two_ops,
);
on_gpu!(follows_tf32_between_two_ops, follows_cudnn_between_two_ops, follows_a_seed_in_attention);

fn follows_a_flag_and_a_temperature(device: Device) {
    assert_alike(device, |way| {
        let (trains, temperature, x) = (Cell::new(true), Cell::new(1.0), floats(&[50], device));
        let mut call = way.wrap(|x| {
            vec![(slow_copy(&x[0]).dropout(0.5, trains.get()) / temperature.get()).softmax(0, None)]
        });
        let results = (0..3 * CALLS).flat_map(|number| {
            trains.set(number < CALLS);
            temperature.set(if number < 2 * CALLS { 1.0 } else { number as f64 });
            call(&[&x])
        });
        results.collect()
    });
}

fn follows_a_swapped_tensor_whose_storage_lives(device: Device) {
    let results = assert_alike(device, |way| {
        let table = range(4, device).view([2, 2]);
        let (row, weight) = (RefCell::new(table.get(0)), RefCell::new(table.shallow_clone()));
        let mut call = way.wrap(|_| vec![slow_copy(&weight.borrow()), slow_copy(&row.borrow())]);
        let mut results = Vec::from_iter((0..CALLS).flat_map(|_| call(&[])));
        *row.borrow_mut() = table.get(1);
        results.extend((0..CALLS).flat_map(|_| call(&[])));
        *weight.borrow_mut() = table.tr();
        results.extend((0..CALLS).flat_map(|_| call(&[])));
        results
    });
    assert_eq!(last(&results), [2.0, 3.0]);
}

fn follows_a_replaced_tensor(device: Device) {
    assert_alike(device, |way| {
        // The large one is too costly to copy, and so gets another graph.
        let mut results = Vec::new();
        for length in [8, 1 << 20] {
            let data = range(2 * length, device);
            let weight = RefCell::new(data.narrow(0, 0, length).detach());
            let mut call = way.wrap(|_| vec![slow_copy(&weight.borrow()).narrow(0, 0, 4)]);
            let changes: [&dyn Fn(); 5] = [
                &|| (),
                &|| weight.borrow_mut().set_data(&data.narrow(0, length, length)),
                &|| drop(weight.replace(floats(&[length], device))),
                &|| weight.borrow_mut().set_data(&floats(&[length], device)),
                &|| drop(weight.borrow_mut().resize_([4])),
            ];
            for change in changes {
                change();
                results.extend((0..CALLS).flat_map(|_| call(&[])));
            }
        }
        results
    });
}

fn follows_a_list_on_the_cpu(device: Device) {
    assert_alike(device, |way| {
        let (lengths, x) = (on(CPU, &[0_i64, 0]), range(18, device).view([9, 2]));
        let input = |number: i64| {
            lengths.shallow_clone().copy_(&on(CPU, &[9, 1 + number / 4]));
            x.shallow_clone()
        };
        way.repeat(input, |x| {
            let x = slow_copy(x);
            let packed = x.internal_pack_padded_sequence(&lengths, false).0;
            let parts = x.tensor_split_tensor_indices_or_sections(&lengths.narrow(0, 1, 1), 0);
            vec![packed.sum(None), parts[0].sum(None)]
        })
    });
}

fn follows_a_number_in_a_cpu_tensor(device: Device) {
    let results = assert_alike(device, |way| {
        let scale = Tensor::from(1.0_f32);
        let mut call = way.wrap(|x| {
            let first = slow_copy(&x[0]) * &scale;
            let _ = scale.shallow_clone().neg_();
            vec![first + &x[0] * &scale * 10_i64]
        });
        (0..3 * CALLS).flat_map(|_| call(&[&range(2, device)])).collect()
    });
    assert_eq!(last(&results), [0.0, 9.0]);
}

fn follows_a_position_and_a_growing_cache(device: Device) {
    assert_alike(device, |way| {
        let (table, fixed) = (floats(&[64, 64], device), floats(&[64, 64], device));
        let (mut position, mut grown) = (0, floats(&[1, 64], device));
        let mut call = way.wrap(|x| {
            position += 1;
            let key = slow_copy(&(&x[0] + table.narrow(0, position, 1)));
            fixed.narrow(0, position, 1).copy_(&key);
            grown = Tensor::cat(&[&grown, &key], 0);
            vec![slow_copy(&grown.matmul(&key.tr()).sum(None)) + position]
        });
        let mut results = Vec::from_iter((0..40).flat_map(|_| call(&[&floats(&[1, 64], device)])));
        results.push(fixed.copy());
        results
    });
}

fn follows_a_seed(device: Device) {
    assert_alike(device, |way| {
        way.repeat(
            |_| range(100, device),
            |x| {
                let first = slow_copy(&x.rand_like());
                tch::manual_seed(1);
                let second = slow_copy(&x.rand_like());
                tch::manual_seed(1);
                vec![first, second, x.dropout(0.5, true)]
            },
        )
    });
}

/// In deterministic mode `empty` fills its result.
fn follows_a_setting_between_two_ops(device: Device) {
    let results = assert_alike(device, |way| {
        way.repeat(
            |_| range(3, device),
            |x| {
                let before = slow_copy(x);
                set_deterministic(true);
                let filled = slow_copy(x).empty_like();
                set_deterministic(false);
                vec![before, filled]
            },
        )
    });
    assert!(last(&results).iter().all(|value| value.is_nan()));
}

fn follows_tf32_between_two_ops() {
    let results = assert_alike(GPU, |way| {
        way.repeat(
            |_| floats(&[256, 256], GPU),
            |x| {
                let products = [true, false].map(|is_allowed| {
                    tk::set_tf32(is_allowed);
                    slow_copy(x).matmul(x)
                });
                products.into()
            },
        )
    });
    assert!(!results[0].equal(&results[1]));
}

fn follows_cudnn_between_two_ops() {
    let results = assert_alike(GPU, |way| {
        let kernel = floats(&[64, 64, 3, 3], GPU);
        let convolve = |x: &Tensor, uses_cudnn| {
            tch::Cuda::set_user_enabled_cudnn(uses_cudnn);
            slow_copy(x).conv2d(&kernel, None::<Tensor>, 1, 1, 1, 1)
        };
        way.repeat(
            |_| floats(&[1, 64, 16, 16], GPU),
            |x| vec![convolve(x, false), convolve(x, true)],
        )
    });
    assert!(!results[0].equal(&results[1]));
}

/// The backward pass gets the same random state in each call.
fn follows_a_seed_in_attention() {
    for kind in [Kind::Float, Kind::Half] {
        assert_alike(GPU, |way| {
            let f = |x: &Tensor| {
                tch::manual_seed(1);
                let leaf = x.detach().set_requires_grad(true);
                attention(&slow_copy(&leaf), x, 0.5, false).sum(None).backward();
                vec![leaf.grad()]
            };
            way.repeat(|_| floats(&[1, 2, 16, 64], GPU).to_kind(kind), f)
        });
    }
}
