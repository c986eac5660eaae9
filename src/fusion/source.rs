//! A body as CUDA source. Every size, stride and number is an argument, so that one kernel serves all
//! groups of the same form.

use std::collections::BTreeSet;

use super::attention::Attention;
use super::body::{Access, Body, Frame, Guard, Pass, Statement, Store, Value, Way};
use super::dtype::{Constant, Dtype};
use super::index::{Linear, Name, Variable};
use super::order::Order;
use super::shape::Shape;

/// The ops that a kernel's name has room for.
const MAX_OPS_IN_NAME: usize = 12;

pub struct Source {
    /// Like `fused(mul, add)`.
    pub label: String,
    /// The kernel's, like `tchk_fused_mul_add`.
    pub name: String,
    pub text: String,
    /// The kernel's one argument is a pointer to each of these, and then the words.
    pub buffers: Vec<usize>,
    pub words: Vec<u32>,
    /// A bit for each of its first f32 constants that a bf16 could not hold.
    pub inexact_constants: u64,
    pub blocks: u32,
    pub threads: u32,
    /// Of dynamic shared memory. Equal texts need equally many.
    pub shared_bytes: u32,
}

impl Source {
    pub fn new(body: &Body, ops: &[&str]) -> Self {
        let ops = Vec::from_iter(ops.iter().map(|op| op.trim_start_matches('_')));
        let name = format!("tchk_fused_{}", ops[..ops.len().min(MAX_OPS_IN_NAME)].join("_"));
        let label = format!("fused({})", ops.join(", "));
        let Shape {
            type_name,
            fields,
            tiles_in_block,
            blocks,
            threads,
            resident_blocks,
            shared_bytes,
        } = Shape::of(body);
        let mut writer =
            Writer { body, lines: String::new(), depth: 1, buffers: Vec::new(), words: Vec::new() };
        let fields = Vec::from_iter(fields.into_iter().map(|it| writer.word(it))).join(", body.");
        let shape = format!("{type_name}{{body.{fields}}}");
        let (header, call) = match &body.frame {
            Frame::Attention(_) => ("attention", format!("{shape}.run(body)")),
            Frame::Columns(_) => {
                let targets = String::from_iter(body.stores.iter().map(|it| writer.target(it)));
                ("columns", format!("{shape}.run(body{targets})"))
            }
            Frame::Plain if body.passes.is_empty() => {
                ("pointwise", format!("run<{tiles_in_block}>(body, {shape})"))
            }
            Frame::Plain => {
                let passes = body.passes.iter().enumerate().map(|(at, pass)| writer.pass(at, pass));
                let passes = String::from_iter(passes.map(|pass| format!(",\n           {pass}")));
                ("rows", format!("run_rows(body, {shape}{passes})"))
            }
        };
        let bounds = match resident_blocks {
            0 => threads.to_string(),
            _ => format!("{threads}, {resident_blocks}"),
        };
        writer.write_functions();
        let Writer { lines, buffers, words, .. } = writer;
        let (buffer_count, word_count) = (buffers.len(), words.len());
        let text = format!(
            r#"// {label}
#include "cuda/fused/{header}.cuh"

using namespace tchk::fused;

struct Body {{
  char* buffer[{buffer_count}];
  Index word[{word_count}];

{lines}}};

extern "C" __global__ void __launch_bounds__({bounds}) {name}(const Body body) {{
  {call};
}}
"#
        );
        let constants = body.values.iter().filter_map(|(value, _)| match value {
            Value::Constant(Constant { dtype: Dtype::F32, bits }) => {
                Some(u64::from(*bits as u16 != 0))
            }
            _ => None,
        });
        let inexact_constants =
            (0..64).zip(constants).map(|(at, is_inexact)| is_inexact << at).sum();
        Self {
            label,
            name,
            text,
            buffers,
            words,
            inexact_constants,
            blocks: blocks as u32,
            threads: threads as u32,
            shared_bytes: shared_bytes as u32,
        }
    }
}

/// In the text `s3` is what statement 3 gives, `v3` is value 3, and `k` is the lane.
struct Writer<'b> {
    body: &'b Body,
    lines: String,
    depth: usize,
    buffers: Vec<usize>,
    words: Vec<u32>,
}

fn guard_name(guard: Guard) -> String {
    guard.map_or("all".to_owned(), |statement| format!("s{statement}"))
}

fn is_per_lane(access: &Access) -> bool {
    !access.offset.is_same_in_all_lanes()
}

/// Whether lane `k` needs it, or any lane does if all have the same element.
fn is_needed(access: &Access) -> String {
    let guard = guard_name(access.guard);
    if is_per_lane(access) { format!("is_on({guard}, k)") } else { format!("{guard} != 0") }
}

fn variable_name(variable: Variable) -> String {
    let lane = if variable.is_per_lane { "[k]" } else { "" };
    match variable.name {
        Name::Position => "position".to_owned(),
        Name::Row => "row".to_owned(),
        Name::Column => "column".to_owned(),
        Name::Quotient(statement) => format!("s{statement}{lane}.quotient"),
        Name::Remainder(statement) => format!("s{statement}{lane}.remainder"),
        Name::Index(statement) => format!("s{statement}{lane}"),
    }
}

/// With these, `(n + (n * magic >> 32)) >> shift` is `n / divisor` for any `n` under 2^31.
fn magic_and_shift(divisor: i64) -> (i64, i64) {
    let power = (divisor as u64).next_power_of_two() as i64;
    (((power - divisor) << 32) / divisor + 1, power.ilog2().into())
}

impl<'b> Writer<'b> {
    fn line(&mut self, line: &str) {
        self.lines += &format!("{}{line}\n", "  ".repeat(self.depth));
    }

    fn nest(&mut self, opening: &str, closing: &str, write: impl FnOnce(&mut Self)) {
        self.line(opening);
        self.depth += 1;
        write(self);
        self.depth -= 1;
        self.line(closing);
    }

    fn word(&mut self, number: i64) -> String {
        self.words.push(number as u32);
        format!("word[{}]", self.words.len() - 1)
    }

    fn buffer(&mut self, buffer: usize) -> String {
        if !self.buffers.contains(&buffer) {
            self.buffers.push(buffer);
        }
        format!("buffer[{}]", self.buffers.iter().take_while(|&&known| known != buffer).count())
    }

    /// Its value in lane `k`.
    fn sum(&mut self, linear: &Linear) -> String {
        let terms =
            linear.terms.iter().map(|&(variable, factor)| (variable_name(variable), factor));
        let lane = (linear.per_lane != 0).then(|| ("k".to_owned(), linear.per_lane));
        let mut parts = Vec::from_iter(terms.chain(lane).map(|(name, factor)| match factor {
            1 => name,
            _ => format!("{name} * {}", self.word(factor)),
        }));
        parts.push(self.word(linear.constant));
        parts.join(" + ")
    }

    /// Its value in the first lane.
    fn first(&mut self, linear: &Linear) -> String {
        self.sum(&Linear { per_lane: 0, ..linear.clone() })
    }

    /// Defines `s{at}` for the thread, or for each of its lanes.
    fn define(&mut self, at: usize, type_name: &str, is_per_lane: bool, expression: &str) {
        let lanes = self.body.lanes.count;
        self.line(&match is_per_lane {
            true => format!(
                "PerLane<{type_name}, {lanes}> s{at}; TCHK_EACH_LANE({lanes}) s{at}[k] = {expression};"
            ),
            false => format!("const {type_name} s{at} = {expression};"),
        });
    }

    fn elements_type(&self, access: &Access) -> String {
        let lanes = self.body.lanes;
        format!("Elements<{:?}, {}, {}>", access.dtype, lanes.count, access.in_part(lanes))
    }

    fn access_of(&self, load: usize) -> &'b Access {
        let Statement::Load(access) = &self.body.statements[load] else {
            unreachable!("{load} is a load")
        };
        access
    }

    /// A load's element in lane `k`.
    fn loaded(&self, load: usize) -> String {
        format!("s{load}{}", if is_per_lane(self.access_of(load)) { "[k]" } else { "" })
    }

    fn pass(&mut self, at: usize, Pass { reducer, terms, order }: &Pass) -> String {
        let (dtype, first) = (self.body.values[*terms].1, order.map_or(0, |order| order.first));
        let order = order.map_or("AnyOrder".to_owned(), |order| {
            let Order { threads, inner, width, sums, head, tail, idle, first: _ } = order;
            format!("Order<{threads}, {inner}, {width}, {sums}, {head}, {tail}, {idle}>")
        });
        format!("Pass<{at}, {reducer}, {dtype:?}, {order}>{{body.{}}}", self.word(first))
    }

    /// The argument that tells the loop of columns where a result goes.
    fn target(&mut self, Store { access, .. }: &Store) -> String {
        format!(", Target<{:?}>{{body.{}}}", access.dtype, self.buffer(access.buffer))
    }

    fn write_functions(&mut self) {
        const QUALIFIERS: &str = "__device__ __forceinline__";
        let place = self.body.row_length.map_or("Index position", |_| "Index row, Index column");
        let opening =
            |rest| format!("{QUALIFIERS} auto operator()({place}, Guard all{rest}) const {{");
        let Frame::Attention(attention) = &self.body.frame else {
            return self.nest(&opening(""), "}", Self::write_body);
        };
        self.line("template <class Scores>");
        self.nest(&opening(", Scores scores"), "}", |this| {
            this.line("const auto score = scores.load(column, all);");
            this.write_body();
        });
        let opening = format!("{QUALIFIERS} Matrices matrices(Index position) const {{");
        self.nest(&opening, "}", |this| this.write_matrices(attention));
    }

    /// Here the position is the batch.
    fn write_matrices(&mut self, attention: &'b Attention) {
        self.body = &attention.indexing;
        for (at, statement) in self.body.statements.iter().enumerate() {
            self.write_statement(at, statement);
        }
        self.nest("return {", "};", |this| {
            for Access { buffer, offset, .. } in &attention.matrices {
                let (start, stride) = (offset.without(Name::Row), offset.factor_of(Name::Row));
                let start = this.sum(&start.without(Name::Column));
                let (buffer, stride) = (this.buffer(*buffer), this.word(stride));
                this.line(&format!("matrix_at({buffer}, {start}, {stride}),"));
            }
        });
    }

    fn write_body(&mut self) {
        let Body { frame, statements, values, passes, .. } = self.body;
        for (at, statement) in statements.iter().enumerate() {
            self.write_statement(at, statement);
        }
        if passes.is_empty() {
            let sums = if matches!(frame, Frame::Columns(_)) { "(auto& sums)" } else { "" };
            let opening = format!("return [=]{sums} {{");
            return self.nest(&opening, "};", |this| this.write_stores(0..values.len()));
        }
        // The function keeps each value from the pass that first needs it.
        for (at, (_, dtype)) in values.iter().enumerate() {
            self.line(&format!("PerLane<{dtype:?}, {}> v{at};", self.body.lanes.count));
        }
        let in_pass = |at| format!("if constexpr (decltype(pass)::kNumber == {at}) {{");
        let mut left = BTreeSet::from_iter(0..values.len());
        self.nest("return [=](auto pass, const Total* totals) mutable {", "};", |this| {
            for (at, pass) in passes.iter().enumerate() {
                let needed =
                    this.body.needed_for(pass.terms).into_iter().filter(|it| left.remove(it));
                this.nest(&in_pass(at), "}", |this| {
                    this.write_lanes(needed, &[]);
                    this.line(&format!("return v{};", pass.terms));
                });
            }
            this.nest(&in_pass(passes.len()), "}", |this| this.write_stores(left.into_iter()));
        });
    }

    fn value(&self, at: usize) -> String {
        format!("v{at}{}", if self.body.passes.is_empty() { "" } else { "[k]" })
    }

    /// Computes these values, and the results of these stores.
    fn write_lanes(&mut self, values: impl Iterator<Item = usize>, stores: &[Store]) {
        self.nest(&format!("TCHK_EACH_LANE({}) {{", self.body.lanes.count), "}", |this| {
            values.for_each(|at| this.write_value(at));
            for (at, store) in stores.iter().enumerate() {
                this.line(&format!("result{at}[k] = {};", this.value(store.value)));
            }
        });
    }

    fn write_stores(&mut self, values: impl Iterator<Item = usize>) {
        let Body { values: all, stores, lanes, .. } = self.body;
        for (at, store) in stores.iter().enumerate() {
            self.line(&format!("{:?} result{at}[{}];", all[store.value].1, lanes.count));
        }
        self.write_lanes(values, stores);
        for (at, store) in stores.iter().enumerate() {
            self.write_store(at, store);
        }
    }

    fn write_statement(&mut self, at: usize, statement: &Statement) {
        match statement {
            Statement::Divide { dividend, divisor } => {
                let (magic, shift) = magic_and_shift(*divisor);
                let numbers = [*divisor, magic, shift].map(|number| self.word(number)).join(", ");
                let division = format!("divide({}, {numbers})", self.sum(dividend));
                self.define(at, "Division", !dividend.is_same_in_all_lanes(), &division);
            }
            Statement::Guard { outer, number, length } => {
                let (outer, lanes, end) =
                    (guard_name(*outer), self.body.lanes.count, self.word(*length));
                let line = match number.shared_grain(*length, lanes) {
                    Some(_) => {
                        format!("const Guard s{at} = {} < {end} ? {outer} : 0;", self.first(number))
                    }
                    None => format!(
                        "Guard s{at} = {outer}; TCHK_EACH_LANE({lanes}) s{at} &= ~(Guard{{{} >= {end}}} << k);",
                        self.sum(number)
                    ),
                };
                self.line(&line);
            }
            Statement::Load(access) => self.write_load(at, access),
            Statement::Index { load, count } => {
                let (access, index, count) =
                    (self.access_of(*load), self.loaded(*load), self.word(*count));
                let checked = format!("checked_index({index}, {count}, {})", is_needed(access));
                self.define(at, "Index", is_per_lane(access), &checked);
            }
        }
    }

    fn write_load(&mut self, at: usize, access: &Access) {
        let Access { dtype, offset, .. } = access;
        let (buffer, guard) = (self.buffer(access.buffer), guard_name(access.guard));
        if offset.is_consecutive() {
            let way = if access.is_aligned(self.body.lanes) { "aligned" } else { "unaligned" };
            let (elements, first) = (self.elements_type(access), self.first(offset));
            return self.define(
                at,
                "auto",
                false,
                &format!("{elements}::load_{way}({buffer}, {first}, {guard})"),
            );
        }
        let load =
            format!("load<{dtype:?}>({buffer}, {}, {})", self.sum(offset), is_needed(access));
        self.define(at, &format!("{dtype:?}"), is_per_lane(access), &load);
    }

    fn write_value(&mut self, at: usize) {
        let &(ref value, dtype) = &self.body.values[at];
        let (mut scope, name) = (String::new(), self.value(at));
        let expression = match value {
            Value::Loaded(load) => self.loaded(*load),
            Value::Constant(Constant { bits, .. }) => {
                let halves =
                    [*bits, bits >> 32].into_iter().take(if dtype == Dtype::I64 { 2 } else { 1 });
                let words = Vec::from_iter(halves.map(|half| self.word(half as i64))).join(", ");
                format!(
                    "{dtype:?}::from_bits({dtype:?}::Stored{})",
                    match dtype {
                        Dtype::I64 => format!("{{{words}}}"),
                        _ => format!("({words})"),
                    }
                )
            }
            Value::Cast(value) => format!("{dtype:?}::of({})", self.value(*value)),
            Value::Select { guard, inside, outside } => {
                format!("is_on(s{guard}, k) ? {} : {}", self.value(*inside), self.value(*outside))
            }
            Value::Total { pass, nth } => {
                format!("{dtype:?}::from_bits(totals[{pass}].bits[{nth}])")
            }
            Value::Running(nth) => format!("F32{{sums[{nth}][k]}}"),
            Value::Score => "score[k]".to_owned(),
            Value::Formula { text, common, inputs } => {
                let named =
                    |&(name, value): &_| format!("const auto {name} = {}; ", self.value(value));
                scope = format!(
                    "using T = {common:?}; {}",
                    String::from_iter(inputs.iter().map(named))
                );
                format!("{dtype:?}::of({text})")
            }
        };
        let declaration =
            if self.body.passes.is_empty() { format!("{dtype:?} {name}; ") } else { String::new() };
        self.line(&format!("{declaration}{{ {scope}{name} = {expression}; }}"));
    }

    fn write_store(&mut self, at: usize, Store { access, way, .. }: &Store) {
        let (buffer, lanes) = (self.buffer(access.buffer), self.body.lanes);
        let verb = if *way == Way::Added { "add" } else { "store" };
        let line = if *way == Way::Summed {
            format!("TCHK_EACH_LANE({}) sums[{at}][k] = result{at}[k];", lanes.count)
        } else if *way == Way::Weighed {
            format!("scores.store(column, all, result{at});")
        } else if *way == Way::OnceInRow {
            let offset = self.sum(&access.offset);
            format!("store({buffer}, {offset}, all != 0 && column == 0, result{at}[0]);")
        } else if access.is_aligned(lanes) {
            let (elements, first) = (self.elements_type(access), self.first(&access.offset));
            format!("{elements}::{verb}_aligned({buffer}, {first}, all, result{at});")
        } else {
            let offset = self.sum(&access.offset);
            format!(
                "TCHK_EACH_LANE({}) {verb}({buffer}, {offset}, is_on(all, k), result{at}[k]);",
                lanes.count
            )
        };
        self.line(&line);
    }
}
