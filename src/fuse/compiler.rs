//! What the engine calls in Rust. It puts the bridge's types in the terms of src/fusion/, and back.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::panic;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::kernels::{self, Kernel, Target, Use};
use crate::bridge::ffi::{self, ArgumentKind, KernelState, ScalarKind};
use crate::fusion::call::{Argument, Call, Layout};
use crate::fusion::dtype::{Dtype, Number};
use crate::fusion::matmul;
use crate::fusion::op::Op;
use crate::fusion::plan::{Buffer, Demand, Gpu, Node, Plan, View};
use crate::fusion::schedule::{Group, Launch, Schedule};
use crate::fusion::table::Doubt;
use crate::install;

/// What the compiler makes of a signature.
pub(crate) struct Lowered(Option<Op>);

/// A kernel, as one group uses it.
#[derive(Clone)]
pub(crate) struct KernelHandle(Arc<Kernel>, Use);

pub(crate) fn lower(call: ffi::CallArg) -> Box<Lowered> {
    let layout = |ffi::LayoutArg { kind, sizes, strides }| Layout {
        dtype: Dtype::from_code(kind),
        sizes,
        strides,
    };
    Box::new(Lowered(Op::of(Call {
        name: call.name,
        arguments: call.arguments.into_iter().map(named_argument).collect(),
        operands: call.operands.into_iter().map(layout).collect(),
        target: call.target.try_into().ok(),
        result: layout(call.result),
    })))
}

fn named_argument(
    ffi::ArgumentArg { name, kind, number, integers, text }: ffi::ArgumentArg,
) -> (String, Argument) {
    let number = match number.kind {
        ScalarKind::Bool => Number::Bool(number.integer != 0),
        ScalarKind::Integer => Number::Integer(number.integer),
        _ => Number::Real(number.real),
    };
    let argument = match kind {
        ArgumentKind::Operands => {
            Argument::Operands(integers.iter().map(|&at| at as usize).collect())
        }
        ArgumentKind::Number => Argument::Number(number),
        ArgumentKind::HostTensor => Argument::HostTensor(number),
        ArgumentKind::Integers => Argument::Integers(integers),
        ArgumentKind::Text => Argument::Text(text),
        _ => Argument::Other,
    };
    (name, argument)
}

impl Lowered {
    pub(crate) fn facts(&self) -> ffi::LoweredFacts {
        let lookup = self.0.as_ref().and_then(Op::lookup);
        let (indices, index_count) = lookup.map_or((0, 0), |(read, count)| (read.operand, count));
        let holds = |fact: fn(&Op) -> bool| self.0.as_ref().is_some_and(fact);
        ffi::LoweredFacts {
            is_fusible: self.0.is_some(),
            may_hide_fault: holds(|op| op.doubt() > Doubt::None && op.dtype.width() == 2),
            reduces: holds(|op| op.reduction().is_some() || op.column_sums().is_some()),
            scatters: holds(|op| op.place().is_some()),
            multiplies: holds(|op| op.matmul().is_some()),
            indices,
            index_count,
        }
    }
}

pub(crate) fn schedule(
    nodes: &[ffi::NodeArg],
    buffers: &[ffi::BufferArg],
    gpu: ffi::GpuArg,
) -> ffi::ScheduleArg {
    let target = match gpu {
        ffi::GpuArg { architecture: 0, .. } => Target::Cpu,
        ffi::GpuArg { index, architecture, .. } => Target::Gpu { index, architecture },
    };
    let ffi::GpuArg { multiprocessors, threads_in_multiprocessor, shared_bytes, .. } = gpu;
    let gpu = Gpu { multiprocessors, threads_in_multiprocessor, shared_bytes };
    let attempt = |may_fuse| {
        let nodes = nodes.iter().map(|it| node(it, may_fuse)).collect();
        let plan = Plan::new(nodes, buffers.iter().map(buffer).collect(), gpu);
        Schedule::new(&plan, |source| kernels::is_refused(source, target))
    };
    // A panic in the compiler is printed, and must not end the user's program.
    let schedule = panic::catch_unwind(|| attempt(true)).unwrap_or_else(|_| attempt(false));
    ffi::ScheduleArg {
        listing: if install::prints_plans() { schedule.to_string() } else { String::new() },
        steps: Vec::from_iter(schedule.launches.iter().map(|launch| match launch {
            Launch::Aten(node) => *node as i32,
            Launch::Fused(_) => -1,
        })),
        groups: schedule.groups().map(|it| group(it, target)).collect(),
        unfused: numbers(&schedule.unfused),
        parked: schedule
            .parked
            .iter()
            .map(|set: &BTreeSet<_>| ffi::Nodes { nodes: numbers(set) })
            .collect(),
    }
}

fn numbers<'a>(all: impl IntoIterator<Item = &'a usize>) -> Vec<u32> {
    all.into_iter().map(|&number| number as u32).collect()
}

fn node<'a>(node: &ffi::NodeArg<'a>, may_fuse: bool) -> Node<'a> {
    let views = |views: &[ffi::ViewArg]| {
        let view = |it: &ffi::ViewArg| View {
            buffer: it.buffer as usize,
            bytes: it.begin..it.end,
            is_written: it.is_written,
        };
        views.iter().map(view).collect()
    };
    let op = node.lowered.0.as_ref().filter(|_| may_fuse && node.may_fuse);
    let probed = op.and_then(Op::matmul).filter(|_| !node.step_starts.is_empty());
    let matmul_order =
        probed.and_then(|it| matmul::Order::with_starts(&node.step_starts, it.depth));
    Node { op, operands: views(&node.operands), made: views(&node.made), matmul_order }
}

fn buffer(buffer: &ffi::BufferArg) -> Buffer {
    let demand = match buffer.demand {
        ffi::Demand::None => Demand::None,
        ffi::Demand::Held => Demand::Held,
        ffi::Demand::HeldAgain => Demand::HeldAgain,
        _ => Demand::Needed,
    };
    Buffer { bytes: buffer.bytes, demand }
}

fn group(
    Group { nodes, stored, source, elements, is_checked_by_shape, work }: &Group,
    target: Target,
) -> ffi::GroupArg {
    let shape = is_checked_by_shape
        .then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(&source.words));
    let used = Use { elements: *elements, inexact_constants: source.inexact_constants, shape };
    ffi::GroupArg {
        kernel: Box::new(KernelHandle(kernels::request(source, target), used)),
        label: source.label.clone(),
        nodes: numbers(nodes),
        stored: numbers(stored),
        buffers: numbers(&source.buffers),
        words: source.words.clone(),
        blocks: source.blocks,
        threads: source.threads,
        shared_bytes: source.shared_bytes,
        elements: *elements,
        work: *work,
    }
}

impl KernelHandle {
    pub(crate) fn share(&self) -> Box<Self> {
        Box::new(self.clone())
    }

    pub(crate) fn state(&self) -> KernelState {
        self.0.state(self.1)
    }

    pub(crate) fn note_pass(&self) {
        self.0.note_pass(self.1);
    }

    pub(crate) fn note_fault(&self, fault: String) {
        self.0.fault.get_or_init(|| fault);
    }

    pub(crate) fn note_launch(&self) {
        self.0.launches.fetch_add(1, Relaxed);
    }

    pub(crate) fn function(&self) -> Result<usize, String> {
        self.0.function()
    }
}
