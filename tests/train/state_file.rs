//! Saving and resuming.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use tch::nn;
use tempfile::NamedTempFile;

use crate::common::*;
use crate::model::*;

on_each_device!(
    resumes_bit_for_bit,
    goes_back_to_an_earlier_state,
    names_a_tied_weight_alike_in_every_run,
    loads_every_format_version,
    refuses_a_damaged_file,
    refuses_another_models_file,
);

/// With every dtype, a transposed weight, and a variable that `train` never uses.
fn mixed(device: Device) -> Model {
    let model = Model::new(device);
    for kind in [Kind::BFloat16, Kind::Half, Kind::Double, Kind::Float] {
        model.add(noise(&[6, 5], 9).to(device).to_kind(kind).tr(), 2);
    }
    model
}

fn train(model: &Model, optimizer: &Optimizer, steps: std::ops::Range<i64>) {
    for step in steps {
        optimizer.backward_step_clip_norm(&model.loss_of(step, |at| at != 5), 9.0).unwrap();
    }
}

fn resumes_bit_for_bit(device: Device) {
    for config in Config::each_kernel() {
        let (model, mut resumed_model) = (mixed(device), mixed(device));
        let optimizer = config.ours(&model);
        optimizer.set_lr_group(2, 0.2).unwrap();
        optimizer.set_momentum_group(1, 0.6).unwrap();
        optimizer.set_weight_decay(0.3).unwrap();
        train(&model, &optimizer, 0..5);

        let resumed = config.ours(&resumed_model);
        resumed_model.0.copy(&model.0).unwrap();
        resumed.load(file_of(&optimizer).path()).unwrap();
        train(&model, &optimizer, 5..10);
        train(&resumed_model, &resumed, 5..10);
        assert_same_bits(&resumed_model.all_weights(), &model.all_weights(), config);
        assert!(saved(&resumed) == saved(&optimizer), "{config:?}");

        let on_cpu = config.ours(&mixed(CPU));
        on_cpu.load(file_of(&optimizer).path()).unwrap();
        assert!(saved(&on_cpu) == saved(&optimizer), "{config:?}");
    }
}

fn goes_back_to_an_earlier_state(device: Device) {
    for config in Config::each_kernel() {
        let (mut model, fresh_model) = (mixed(device), mixed(device));
        let optimizer = config.ours(&model);
        let before_any_step = file_of(&optimizer);
        optimizer.set_momentum(0.5).unwrap();
        train(&model, &optimizer, 0..3);
        model.0.copy(&fresh_model.0).unwrap();
        optimizer.load(before_any_step.path()).unwrap();
        train(&model, &optimizer, 0..3);
        train(&fresh_model, &config.ours(&fresh_model), 0..3);
        assert_same_bits(&model.all_weights(), &fresh_model.all_weights(), config);
    }
}

fn names_a_tied_weight_alike_in_every_run(device: Device) {
    let model = Model::new(device);
    let early = Config::Sgd(MOMENTUM).ours(&model);
    add_variable(&model.0, "tied", model.weights().remove(0), Some(0));
    train(&model, &early, 0..2);
    let late = Config::Sgd(MOMENTUM).ours(&model);
    late.load(file_of(&early).path()).unwrap();
    assert!(saved(&late) == saved(&early));
}

/// Users have files like these, so they stay as they are, and must load in every release. Each was
/// saved after the first four steps below.
fn loads_every_format_version(device: Device) {
    let (sgd, adamw) = (Config::Sgd(MOMENTUM), Config::AdamW(nn::AdamW::default().amsgrad(true)));
    // With the count of steps that each holds.
    let files: [(_, &[u8], i64); 4] = [
        (sgd, include_bytes!("files/sgd-1.safetensors"), 0),
        (adamw, include_bytes!("files/adamw-1.safetensors"), 0),
        (sgd, include_bytes!("files/sgd-2.safetensors"), 4),
        (adamw, include_bytes!("files/adamw-2.safetensors"), 4),
    ];
    for (config, bytes, steps) in files {
        let make = || Model::with_shapes(device, &[&[2, 3], &[4], &[], &[2]]);
        let (mut ours, theirs) = (make(), make());
        let mut stock = config.stock(&theirs);
        stock.set_lr_group(1, 0.25);
        (0..4).for_each(|step| stock.backward_step(&theirs.loss_of(step, |at| at != 3)));

        let file = NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        let optimizer = config.ours(&ours);
        ours.0.copy(&theirs.0).unwrap();
        optimizer.load(file.path()).unwrap();
        for step in 4..8 {
            optimizer.backward_step(&ours.loss(step)).unwrap();
            stock.backward_step(&theirs.loss(step));
        }
        assert_close(&ours, &theirs, config);
        let entries = BTreeMap::from_iter(Tensor::read_safetensors(file_of(&optimizer)).unwrap());
        assert_eq!(entries["total_steps"].int64_value(&[]), steps + 4);
    }
}

/// An optimizer, and the file of an earlier step, which a partial load would bring back.
fn with_earlier_file(device: Device) -> (Optimizer, NamedTempFile) {
    let model = Model::new(device);
    let optimizer = Optimizer::new(nn::AdamW::default(), &model.0, 0.01).unwrap();
    train(&model, &optimizer, 0..1);
    let file = file_of(&optimizer);
    optimizer.set_lr(0.5).unwrap();
    train(&model, &optimizer, 1..2);
    (optimizer, file)
}

#[track_caller]
fn assert_refuses(optimizer: &Optimizer, path: &Path, words: &[&str]) {
    let before = saved(optimizer);
    assert_invalid(optimizer.load(path), &[&["Optimizer::load"], words].concat());
    assert!(saved(optimizer) == before, "the state has changed");
}

fn refuses_a_damaged_file(device: Device) {
    let (optimizer, file) = with_earlier_file(device);
    let (bytes, damaged) = (fs::read(&file).unwrap(), NamedTempFile::new().unwrap());
    for length in [0, 5, 100, bytes.len() / 2, bytes.len() - 1] {
        fs::write(&damaged, &bytes[..length]).unwrap();
        assert_refuses(&optimizer, damaged.path(), &["not a whole safetensors file"]);
    }

    let edits = [
        ("format_version", Some(Tensor::from(3_i64)), "format version 3"),
        ("total_steps", None, "no `total_steps`"),
        ("format_version", None, "no `format_version`"),
        ("exp_avg_sq.w6", None, "no `exp_avg_sq.w6`"),
        ("step.w6", None, "no `step.w6`"),
        ("step.w6", Some(Tensor::from(-1_i64)), "`step.w6` is negative"),
        ("exp_avg.w6", Some(noise(&[5], 0)), "`exp_avg.w6` is a Float tensor [5]"),
        ("settings", Some(Tensor::full([3, 3], f64::NAN, (Kind::Double, CPU))), "`lr`"),
        ("settings", Some(Tensor::from(1.0)), "`settings` is a Double tensor []"),
    ];
    for (key, value, words) in edits {
        let mut entries = BTreeMap::from_iter(Tensor::read_safetensors(&file).unwrap());
        assert!(entries.remove(key).is_some());
        entries.extend(value.map(|value| (key.to_owned(), value)));
        Tensor::write_safetensors(&Vec::from_iter(entries), &damaged).unwrap();
        assert_refuses(&optimizer, damaged.path(), &[words]);
    }
    assert!(matches!(optimizer.load(file.path().with_extension("none")), Err(Error::Io { .. })));
    optimizer.load(file.path()).unwrap();
}

fn refuses_another_models_file(device: Device) {
    let (optimizer, _) = with_earlier_file(device);
    let refuses = |config, model: Model, words: &[&str]| {
        assert_refuses(&optimizer, file_of(&Config::ours(config, &model)).path(), words);
    };
    let adamw = Config::AdamW(nn::AdamW::default());
    let mut shapes = SHAPES.to_vec();
    shapes[6] = &[120];
    refuses(adamw, Model::with_shapes(device, &shapes), &["`w6`", "[120]", "[2, 3, 4, 5]"]);
    refuses(adamw, Model::with_shapes(device, &SHAPES[..6]), &["no variable `w6`"]);
    refuses(adamw, mixed(device), &["a variable `w10`"]);
    let one_group = Model::of(device, []);
    SHAPES.iter().for_each(|size| one_group.add(noise(size, 0).to(device), 0));
    refuses(adamw, one_group, &["1 groups", "has 2"]);
    refuses(Config::Sgd(MOMENTUM), Model::new(device), &["for SGD", "is AdamW"]);
    refuses(Config::Adam(nn::Adam::default()), Model::new(device), &["for Adam,"]);
    refuses(Config::AdamW(nn::AdamW::default().amsgrad(true)), Model::new(device), &["amsgrad"]);
}
