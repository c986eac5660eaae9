//! Sums a Chrome trace from libtorch's profiler into a row for each op.
//!
//! An op is an interval on a thread, and lies inside the op that ran it. A kernel, a copy or a call
//! of CUDA's carries the id of the innermost op that was open when it was queued.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::OpProfile;

/// The call in which cpp/deferred/queue.cpp launches the ops that `fuse` has put off.
const FLUSH: &str = "tch_kernels::flush";

#[derive(Deserialize)]
struct Trace {
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    #[serde(rename = "cat")]
    category: String,
    name: String,
    /// A number for the threads that run ops, and text for some of the profiler's own tracks.
    #[serde(rename = "tid")]
    thread: Value,
    /// In microseconds, like `duration`.
    #[serde(rename = "ts")]
    start: f64,
    #[serde(rename = "dur")]
    duration: f64,
    args: Details,
}

#[derive(Default, Deserialize)]
struct Details {
    #[serde(rename = "External id")]
    op_id: Option<u64>,
    /// The same for GPU work and for the call of CUDA's that queued it.
    correlation: Option<u64>,
}

impl Event {
    fn is_op(&self) -> bool {
        matches!(self.category.as_str(), "cpu_op" | "user_annotation")
    }

    fn is_gpu_work(&self) -> bool {
        matches!(self.category.as_str(), "kernel" | "gpu_memcpy" | "gpu_memset")
    }

    fn crosses_pcie(&self) -> bool {
        self.category == "gpu_memcpy" && ["HtoD", "DtoH"].iter().any(|way| self.name.contains(way))
    }

    fn is_wait(&self) -> bool {
        self.category == "cuda_runtime"
            && (self.name.ends_with("Synchronize") || self.name == "cudaMemcpy")
    }

    fn time(&self) -> Duration {
        Duration::from_nanos((1e3 * self.duration).round() as u64)
    }

    fn encloses(&self, inner: &Event) -> bool {
        self.thread == inner.thread && inner.start < self.start + self.duration
    }
}

/// One record for each call, with `calls` 1 and the other counts 0 or 1.
#[derive(Default)]
struct Calls {
    records: Vec<OpProfile>,
    by_id: HashMap<u64, usize>,
    /// The correlations of the launches of graphs.
    replays: HashSet<u64>,
}

impl Calls {
    fn add(&mut self, name: &str, cpu_time: Duration) -> usize {
        let name = name.to_owned();
        self.records.push(OpProfile { name, calls: 1, cpu_time, ..OpProfile::default() });
        self.records.len() - 1
    }

    fn add_ops(&mut self, mut ops: Vec<&Event>) {
        ops.sort_by(|a, b| {
            let by_thread = a.thread.as_i64().cmp(&b.thread.as_i64());
            by_thread.then(a.start.total_cmp(&b.start)).then(b.duration.total_cmp(&a.duration))
        });
        let mut open: Vec<(&Event, usize)> = Vec::new();
        for op in ops {
            while open.pop_if(|(outer, _)| !outer.encloses(op)).is_some() {}
            let call = match open.last() {
                Some(&(_, outer)) => self.add_inside(outer, op),
                None => self.add(&op.name, op.time()),
            };
            self.by_id.extend(op.args.op_id.map(|id| (id, call)));
            open.push((op, call));
        }
    }

    /// Returns the call that `op` counts as.
    fn add_inside(&mut self, outer: usize, op: &Event) -> usize {
        let record = &mut self.records[outer];
        match op.name.as_str() {
            // These three are the marks of cpp/core/call.cpp.
            "[served]" => record.served = 1,
            "[waits]" => record.syncs = 1,
            "[crosses PCIe]" => record.pcie_copies = 1,
            // An override is the stock op's kernel, and not a call of its own.
            name if is_override(name) && record.name.starts_with("aten::") => {}
            // Nor is one overload of an op that another forwards to.
            name if name == record.name => {}
            name => {
                record.cpu_time = record.cpu_time.saturating_sub(op.time());
                // A deferred op has been counted where the program called it, and a group has not.
                let calls = u64::from(record.name != FLUSH || name.starts_with("fused("));
                let call = self.add(name, op.time());
                self.records[call].calls = calls;
                return call;
            }
        }
        outer
    }

    /// Outside an op, only a wait of `own_thread` is the profiled code's.
    fn add_cuda_event(&mut self, event: &Event, own_thread: Option<&Value>) {
        let op = event.args.op_id.and_then(|id| self.by_id.get(&id).copied());
        if event.is_gpu_work() {
            let call = match event.args.correlation.is_some_and(|id| self.replays.contains(&id)) {
                true => self.add(&format!("(replay) {}", kernel_name(&event.name)), Duration::ZERO),
                false => op.unwrap_or_else(|| self.add("(no op)", Duration::ZERO)),
            };
            self.records[call].gpu_time += event.time();
            self.records[call].pcie_copies |= u64::from(event.crosses_pcie());
        } else if event.is_wait() && (op.is_some() || own_thread == Some(&event.thread)) {
            let call = op.unwrap_or_else(|| self.add(&event.name, event.time()));
            self.records[call].syncs = 1;
        }
    }
}

fn is_override(name: &str) -> bool {
    name.starts_with("tch_kernels::") && name != FLUSH
}

/// Cuts a kernel's signature, which can fill a screen, down to its name and the start of its
/// template arguments. Those tell aten's elementwise kernels apart.
fn kernel_name(signature: &str) -> String {
    const MAX_CHARS: usize = 96;
    let noise = ["void ", "(anonymous namespace)::", "at::native::", "tchk::kernels::"];
    let name = noise.iter().fold(signature.to_owned(), |name, noise| name.replace(noise, ""));
    name.split('(').next().unwrap_or_default().trim_end().chars().take(MAX_CHARS).collect()
}

/// The number that CUDA's calls bear on the thread of `end`, which waits for the GPUs. It can be
/// that of an earlier thread that was profiled and has ended.
fn cuda_thread_of<'a>(end: &'a Event, events: &'a [Event]) -> &'a Value {
    let during = end.start..=end.start + end.duration;
    let waits = events.iter().filter(|event| event.name == "cudaDeviceSynchronize");
    let own_waits = waits.filter(|wait| during.contains(&wait.start));
    &own_waits.min_by(|a, b| a.start.total_cmp(&b.start)).unwrap_or(end).thread
}

/// libtorch writes each thread's name into the JSON as it is, quotes and all.
pub(super) fn mend_thread_names(chrome_trace: &str) -> String {
    const START: &str = "\"name\": \"thread ";
    const END: &str = ")\"\n";
    let mend = |(at, part): (usize, &str)| match part.split_once(END) {
        Some((name, rest)) if at > 0 => {
            name.replace(|c: char| c.is_control() || "\"\\".contains(c), "_") + END + rest
        }
        _ => part.to_owned(),
    };
    Vec::from_iter(chrome_trace.split(START).enumerate().map(mend)).join(START)
}

/// The rows, the costliest first.
pub(super) fn summarise(chrome_trace: &str) -> serde_json::Result<Vec<OpProfile>> {
    let Trace { events } = serde_json::from_str(chrome_trace)?;
    // What starts later is the profiler's own waiting. cpp/core/profiler.cpp marks the end.
    let end = events.iter().find(|event| event.name == "[end of profile]");
    let own_thread = end.map(|end| cuda_thread_of(end, &events));
    let end = end.map_or(f64::INFINITY, |end| end.start);
    let events = events.iter().filter(|event| event.start < end || event.is_gpu_work());
    let (ops, others): (Vec<_>, Vec<_>) = events.partition(|event| event.is_op());
    let replays = others.iter().filter(|event| event.name.starts_with("cudaGraphLaunch"));
    let replays = replays.filter_map(|launch| launch.args.correlation).collect();
    let mut calls = Calls { replays, ..Calls::default() };
    calls.add_ops(ops);
    others.into_iter().for_each(|event| calls.add_cuda_event(event, own_thread));

    let mut rows = BTreeMap::<String, OpProfile>::new();
    for call in calls.records {
        let row = rows.entry(call.name).or_default();
        row.calls += call.calls;
        row.gpu_time += call.gpu_time;
        row.cpu_time += call.cpu_time;
        row.served += call.served;
        row.syncs += call.syncs;
        row.pcie_copies += call.pcie_copies;
    }
    let mut rows: Vec<_> = rows.into_iter().map(|(name, row)| OpProfile { name, ..row }).collect();
    rows.sort_by_key(|row| Reverse((row.gpu_time, row.cpu_time)));
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::summarise;

    #[test]
    fn gives_each_op_its_own_time_and_marks() {
        let events = [
            ("cpu_op", "aten::index", 1, 10, 50, 1),
            ("cpu_op", "aten::nonzero", 1, 12, 30, 2),
            ("cpu_op", "tch_kernels::nonzero", 1, 13, 28, 3),
            ("user_annotation", "[waits]", 1, 20, 1, 4),
            ("user_annotation", "[served]", 1, 39, 1, 5),
            ("cpu_op", "aten::copy_", 2, 15, 9, 6),
            ("cpu_op", "aten::copy_", 1, 60, 4, 7),
            ("kernel", "count", 7, 18, 5, 3),
            ("kernel", "gather", 7, 200, 8, 1),
            ("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", 7, 16, 2, 6),
            ("cuda_runtime", "cudaStreamSynchronize", 2, 17, 3, 6),
            ("gpu_memcpy", "Memcpy DtoD (Device -> Device)", 7, 61, 1, 7),
            ("kernel", "another thread's", 8, 70, 1, 0),
            ("cuda_runtime", "cudaEventSynchronize", 9, 80, 6, 0),
            ("cuda_runtime", "cudaStreamSynchronize", 3, 80, 6, 0),
            ("user_annotation", "[end of profile]", 1, 90, 125, 8),
            ("cuda_runtime", "cudaDeviceSynchronize", 9, 92, 120, 0),
        ]
        .map(|(cat, name, tid, ts, dur, id)| {
            json!({"cat": cat, "name": name, "tid": tid, "ts": ts, "dur": dur, "args": {"External id": id}})
        });
        let rows = summarise(&json!({"traceEvents": events}).to_string()).unwrap();
        let rows: Vec<_> = rows
            .iter()
            .map(|op| {
                let times = [op.gpu_time, op.cpu_time].map(|time| time.as_micros());
                (op.name.as_str(), times, [op.calls, op.served, op.syncs, op.pcie_copies])
            })
            .collect();
        let expected = [
            ("aten::index", [8, 20], [1, 0, 0, 0]),
            ("aten::nonzero", [5, 30], [1, 1, 1, 0]),
            ("aten::copy_", [3, 13], [2, 0, 1, 1]),
            ("(no op)", [1, 0], [1, 0, 0, 0]),
            ("cudaEventSynchronize", [0, 6], [1, 0, 1, 0]),
        ];
        assert_eq!(rows, expected);
    }
}
