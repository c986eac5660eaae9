//! A body as CUDA source. Every size, stride and number is an argument, so that one kernel serves all
//! groups of the same form.

use super::body::{Access, Body, Guard, Statement, Store, Value};
use super::dtype::{Constant, Dtype};
use super::index::{Linear, Name, Variable};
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
}

impl Source {
    pub fn new(body: &Body, ops: &[&str]) -> Self {
        let ops = Vec::from_iter(ops.iter().map(|op| op.trim_start_matches('_')));
        let name = format!("tchk_fused_{}", ops[..ops.len().min(MAX_OPS_IN_NAME)].join("_"));
        let label = format!("fused({})", ops.join(", "));
        let Shape { type_name, fields, tiles_in_block, blocks, threads } = Shape::of(body);
        let mut writer =
            Writer { body, lines: String::new(), depth: 2, buffers: Vec::new(), words: Vec::new() };
        let fields = Vec::from_iter(fields.into_iter().map(|it| writer.word(it))).join(", body.");
        writer.write_body();
        let Writer { lines, buffers, words, .. } = writer;
        let (buffer_count, word_count) = (buffers.len(), words.len());
        let text = format!(
            r#"// {label}
#include "cuda/fused/pointwise.cuh"

using namespace tchk::fused;

struct Body {{
  char* buffer[{buffer_count}];
  Index word[{word_count}];

  __device__ __forceinline__ auto operator()(Index position, Guard all) const {{
{lines}  }}
}};

extern "C" __global__ void __launch_bounds__({threads}) {name}(const Body body) {{
  run<{tiles_in_block}>(body, {type_name}{{body.{fields}}});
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
        }
    }
}

/// In the text `s3` is what statement 3 gives, `v3` is value 3, and `k` is the lane.
struct Writer<'b, 'a> {
    body: &'b Body<'a>,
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

impl<'b> Writer<'b, '_> {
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

    fn write_body(&mut self) {
        let Body { statements, values, stores, lanes, .. } = self.body;
        for (at, statement) in statements.iter().enumerate() {
            self.write_statement(at, statement);
        }
        self.nest("return [=] {", "};", |this| {
            for (at, store) in stores.iter().enumerate() {
                this.line(&format!("{:?} result{at}[{}];", store.access.dtype, lanes.count));
            }
            this.nest(&format!("TCHK_EACH_LANE({}) {{", lanes.count), "}", |this| {
                for (at, (value, dtype)) in values.iter().enumerate() {
                    this.write_value(at, value, *dtype);
                }
                for (at, store) in stores.iter().enumerate() {
                    this.line(&format!("result{at}[k] = v{};", store.value));
                }
            });
            for (at, store) in stores.iter().enumerate() {
                this.write_store(at, store);
            }
        });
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

    fn write_value(&mut self, at: usize, value: &Value, dtype: Dtype) {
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
            Value::Cast(value) => format!("{dtype:?}::of(v{value})"),
            Value::Select { guard, inside, outside } => {
                format!("is_on(s{guard}, k) ? v{inside} : v{outside}")
            }
            Value::Formula(formula, inputs) => {
                let named = formula.inputs.iter().zip(inputs);
                let named = String::from_iter(
                    named.map(|((name, _), value)| format!("const auto {name} = v{value}; ")),
                );
                let (common, text) = (formula.common, formula.text);
                return self.line(&format!("{dtype:?} v{at}; {{ using T = {common:?}; {named}v{at} = {dtype:?}::of({text}); }}"));
            }
        };
        self.line(&format!("const {dtype:?} v{at} = {expression};"));
    }

    fn write_store(&mut self, at: usize, Store { access, .. }: &Store) {
        let (buffer, lanes) = (self.buffer(access.buffer), self.body.lanes);
        let line = if access.is_aligned(lanes) {
            let (elements, first) = (self.elements_type(access), self.first(&access.offset));
            format!("{elements}::store_aligned({buffer}, {first}, all, result{at});")
        } else {
            let offset = self.sum(&access.offset);
            format!(
                "TCHK_EACH_LANE({}) store({buffer}, {offset}, is_on(all, k), result{at}[k]);",
                lanes.count
            )
        };
        self.line(&line);
    }
}
