#include "cpp/graphed/tracer.h"

#include <iomanip>

#include "cpp/compat.h"

namespace tchk::graphed {
namespace {

// A double gets as many digits as tell it from its neighbours.
std::string in_words(const c10::IValue& value) {
  if (!value.isDouble()) return c10::str(value);
  std::ostringstream short_form;
  short_form << std::setprecision(std::numeric_limits<double>::digits10) << value.toDouble();
  const bool is_exact = std::strtod(short_form.str().c_str(), nullptr) == value.toDouble();
  return is_exact ? short_form.str() : c10::str(value);
}

}  // namespace

Tracer::Tracer(TensorPtrs inputs, const Trace* earlier)
    : origins_(inputs, earlier ? earlier->parameters : std::vector<WeakTensor>()),
      inspector_(inputs, earlier, origins_) {
  observing_.emplace(static_cast<Observer&>(*this));
}

void Tracer::before(const ObservedOp& op) {
  if (!op.is_outermost()) {
    op.for_each_input([&](const Tensor& t) { origins_.note_inner(t); });
  } else if (!op.only_detaches()) {
    begin_outermost(op);
  }
  inspector_.before(op);
}

void Tracer::begin_outermost(const ObservedOp& op) {
  trace_.ran_script |= op.is_script();
  ran_backward_ |= is_in_backward();
  read_gradients_ |= op.reads_gradients();
  is_in_our_function_ = compat::starts_with(op.name(), "tch_kernels::");
  add_step(std::string(op.name()), op.record.inputs());
  Origins::Op maker = {c10::str(op.name(), " (op ", trace_.steps.size(), ")")};
  op.for_each_input([&](const Tensor& t) {
    maker.has_gpu_input |= t.is_cuda();
    maker.has_sparse_input |= !t.has_storage();
    if (t.has_storage() && !origins_.is_made_in_run(t)) watch_for_writes(op, t);
  });
  origins_.begin_op(std::move(maker));
}

void Tracer::after(const ObservedOp& op, bool /*has_thrown*/) {
  if (op.only_detaches()) return;
  // Our own functions show no results, but get them from the ops that they call.
  const bool makes_results = op.is_outermost() || (op.outer_ops == 1 && is_in_our_function_);
  size_t position = 0;
  op.for_each_output([&](const Tensor& t) {
    makes_results ? origins_.note_result(t, position++) : origins_.note_inner(t);
  });
  inspector_.after(op);
  if (!op.is_outermost()) return;
  for (const Version& version : std::exchange(versions_, {})) {
    if (version.counter.current_version() != version.value) origins_.note_write(version.storage);
  }
}

template <class Values>
void Tracer::add_step(std::string op, const Values& arguments) {
  const size_t step = trace_.steps.size();
  trace_.steps.push_back({std::move(op), std::vector<std::string>(arguments.size())});
  for (size_t argument = 0; argument < arguments.size(); ++argument) {
    for_each_leaf(arguments[argument], [&](const c10::IValue& leaf) {
      Piece& piece = pieces_.emplace_back(Piece{step, argument, std::nullopt, {}});
      if (!leaf.isTensor() || !leaf.toTensor().defined()) {
        piece.text = leaf.isTensor() ? "None" : in_words(leaf);
        return;
      }
      const Tensor& t = leaf.toTensor();
      piece.tensor = origins_.note_argument(t);
      // A kernel is given such a tensor's value, and Rust can set that with no op.
      if (is_cpu_number(t) && !origins_.is_made_from_gpu(t)) {
        const at::DisableRecordFunctionGuard unobserved;
        piece.text = ", holding " + in_words(t.item());
      }
    });
  }
}

void Tracer::watch_for_writes(const ObservedOp& op, const Tensor& t) {
  const auto is = [&](const char* norm) { return op.name().find(norm) != std::string_view::npos; };
  const c10::VariableVersion& counter = t.unsafeGetTensorImpl()->version_counter();
  // These two update their running statistics, and do not say so.
  if ((is("batch_norm") || is("instance_norm")) && t.dim() == 1 && !t.requires_grad()) {
    origins_.note_write(storage_of(t));
  } else if (counter.enabled()) {
    versions_.push_back({storage_of(t), counter, counter.current_version()});
  }
}

void Tracer::stop(TensorPtrs results) {
  observing_.reset();
  inspector_.check_results(results);
  std::vector<c10::IValue> returned;
  for (const Tensor* result : results) returned.emplace_back(*result);
  add_step("return", returned);
}

Trace Tracer::finish() {
  inspector_.check_what_is_left(ran_backward_);
  for (const Piece& piece : pieces_) {
    std::string& words = trace_.steps[piece.step].arguments[piece.argument];
    if (!words.empty()) words += " and ";
    if (piece.tensor) words += origins_.describe(*piece.tensor);
    words += piece.text;
  }
  trace_.gpu = inspector_.gpu();
  trace_.fault = inspector_.fault();
  trace_.writes = origins_.writes();
  trace_.handles = origins_.outside_handles();
  if (ran_backward_ || read_gradients_) trace_.parameters = origins_.parameters();
  return std::move(trace_);
}

}  // namespace tchk::graphed
