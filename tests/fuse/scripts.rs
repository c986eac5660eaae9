//! TorchScript modules.

use tch::CModule;

use crate::common::*;
use crate::ways::*;

on_each_device!(
    runs_a_traced_module,
    runs_a_trace_whose_shapes_were_moved_to_the_device,
    runs_a_script_with_a_fork_a_branch_and_state,
    runs_a_module_that_its_own_fuser_has_compiled,
    runs_a_script_that_reads_beyond_its_operand,
    traces_a_module,
);

// What files/export.py saves.
const SCRIPT: &[u8] = include_bytes!("files/forking.pt");
const COPYING: &[u8] = include_bytes!("files/copying.pt");
const TRANSFORMER: &[u8] = include_bytes!("files/patches.pt");

fn traced(device: Device) -> CModule {
    let weight = Tensor::randint(9, [4096], (Kind::Float, device));
    let mut forward = |x: &[Tensor]| vec![(&x[0] * 2_i64 + &weight).relu() - 1_i64];
    CModule::create_by_tracing("Fused", "forward", &[whole_numbers(device)], &mut forward).unwrap()
}

/// TorchScript's fuser rounds differently from aten's ops.
fn whole_numbers(device: Device) -> Tensor {
    Tensor::randint(9, [4096], (Kind::Float, device))
}

/// Once a script has been optimized, the whole process defers less.
fn in_own_process(test: impl FnOnce()) {
    in_new_process(test, assert_success);
}

fn runs_a_traced_module(device: Device) {
    in_own_process(|| {
        assert_alike(device, |way| {
            let module = traced(device);
            way.repeat(|_| whole_numbers(device), |x| vec![module.forward_ts(&[x]).unwrap().neg()])
        });
    });
}

fn runs_a_trace_whose_shapes_were_moved_to_the_device(device: Device) {
    in_own_process(|| {
        assert_alike(device, |way| {
            let module = CModule::load_data_on_device(&mut &TRANSFORMER[..], device).unwrap();
            let f = |x: &Tensor| vec![tch::no_grad(|| module.forward_ts(&[x]).unwrap())];
            way.repeat(|_| floats(&[2, 1, 8, 8], device), f)
        });
    });
}

fn runs_a_script_with_a_fork_a_branch_and_state(device: Device) {
    in_own_process(|| {
        let results = assert_deferred_alike(device, |way| {
            let module = CModule::load_data_on_device(&mut &SCRIPT[..], device).unwrap();
            let mut call =
                way.wrap(|x| vec![module.forward_ts(&[slow_copy(&x[0]), x[0].data()]).unwrap()]);
            let with_input = |x: Tensor| [call(&[&x]).remove(0), x];
            (0..CALLS).map(|number| range(2, device) + number).flat_map(with_input).collect()
        });
        assert_eq!(last(&results), [18.0, 20.0]);
        assert_eq!(last(&results[..results.len() - 1]), [-29.0, -31.0]);
    });
}

fn runs_a_module_that_its_own_fuser_has_compiled(device: Device) {
    in_own_process(|| {
        assert_deferred_alike(device, |way| {
            let module = traced(device);
            (0..5).for_each(|_| drop(module.forward_ts(&[whole_numbers(device)])));
            let f = |x: &Tensor| {
                let of_pending = module.forward_ts(&[slow_copy(x)]).unwrap();
                let _ = x.shallow_clone().g_add_(&slow_copy(x));
                vec![of_pending, module.forward_ts(&[x]).unwrap(), x.shallow_clone().zero_()]
            };
            way.repeat(|_| whole_numbers(device), f)
        });
    });
}

fn runs_a_script_that_reads_beyond_its_operand(device: Device) {
    in_own_process(|| {
        assert_deferred_alike(device, |way| {
            let module = CModule::load_data(&mut { COPYING }).unwrap();
            let mut call = way.wrap(|x| vec![module.forward_ts(x).unwrap()]);
            let part = |call| whole_numbers(device).narrow(0, 4 * call, 4);
            (0..CALLS).flat_map(|number| call(&[&part(number)])).collect()
        });
    });
}

fn traces_a_module(device: Device) {
    in_own_process(|| {
        assert_alike(device, |way| {
            let f = |x: &Tensor| vec![traced(device).forward_ts(&[slow_copy(x)]).unwrap()];
            way.repeat(|_| whole_numbers(device), f)
        });
    });
}
