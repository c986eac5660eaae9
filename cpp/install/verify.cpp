#include "cpp/install/verify.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <cstring>
#include <iomanip>
#include <iostream>
#include <sstream>

#include "cpp/core/views.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "cpp/runtime/warnings.h"

namespace tchk::install {
namespace {

thread_local bool is_thread_comparing = false;

std::string first_line(const std::exception& failure) {
  const std::string text = failure.what();
  return text.substr(0, text.find('\n'));
}

// One side's run of the call.
struct Trial {
  Trial(Shadow memory, c10::function_ref<Outcome<Tensor>(Shadow&)> run)
      : shadow(std::move(memory)) {
    try {
      Outcome<Tensor> outcome = run(shadow);
      if (!outcome) decline = outcome.reason();
      result = outcome.take();
    } catch (const c10::OutOfMemoryError&) {
      // That says nothing about either kernel.
      throw;
    } catch (const std::exception& failure) {
      error = first_line(failure);
    }
  }

  Shadow shadow;
  std::optional<Decline> decline;
  std::optional<std::string> error;
  Tensor result;
};

std::string describe(const Tensor& t) {
  return c10::str(t.scalar_type(), " on ", t.device(), ", shape ", t.sizes(), ", strides ",
                  t.strides());
}

std::string describe(const c10::IValue& argument) {
  if (argument.isTensor()) {
    const Tensor& t = argument.toTensor();
    return t.defined() ? c10::str(describe(t), ", offset ", t.storage_offset()) : "None";
  }
  if (!argument.isList()) return c10::str(argument);
  std::vector<std::string> parts;
  for (const c10::IValue& part : argument.toListRef()) parts.push_back(describe(part));
  return "[" + c10::Join("; ", parts) + "]";
}

// The elements of `t` as bytes, in the order of their addresses if they have no gaps.
Tensor bytes_of(const Tensor& t) {
  const Tensor dense = t.is_non_overlapping_and_dense() ? t : stored_bits(t).contiguous();
  return view_of(dense.storage(), at::kByte, {static_cast<int64_t>(dense.nbytes())}, {1},
                 dense.storage_offset() * dense.element_size());
}

// In a tensor of bools any byte but 0 is true, and aten keeps some and turns others into 1.
Tensor as_read(const Tensor& bytes, const Tensor& of) {
  return of.scalar_type() == at::kBool ? bytes.ne(0).view(at::kByte) : bytes;
}

// Where two runs of bytes first differ, and how. `origin` is the number of the result's first byte.
std::optional<std::string> compare_bytes(const Tensor& ours, const Tensor& aten, int64_t origin,
                                         int64_t width) {
  // aten takes a byte of scratch for each element.
  const bool are_words = ((ours.numel() | ours.storage_offset() | aten.storage_offset()) & 7) == 0;
  const at::ScalarType unit = are_words && ours.numel() > 0 ? at::kLong : at::kByte;
  if (ours.view(unit).equal(aten.view(unit))) return std::nullopt;
  const auto first = ours.ne(aten).view(at::kByte).argmax().item<int64_t>() / width * width;
  const auto hex = [&](const Tensor& bytes) {
    const Tensor element = bytes.slice(0, first, first + width).cpu();
    std::ostringstream text;
    text << "0x" << std::hex << std::setfill('0');
    for (int64_t i = element.numel() - 1; i >= 0; --i)
      text << std::setw(2) << element[i].item<int>();
    return text.str();
  };
  return c10::str("element ", (first - origin) / width, " of the result's memory holds ", hex(ours),
                  ", but aten's holds ", hex(aten));
}

std::optional<std::string> find_difference(const Trial& ours, const Trial& aten,
                                           const Tensor* target) {
  if (ours.error && aten.error) return std::nullopt;
  if (ours.error) return "only ours fails: " + *ours.error;
  if (aten.error) return "only aten fails: " + *aten.error;
  const Tensor &found = ours.result, &expected = aten.result;
  if (describe(found) != describe(expected)) {
    return c10::str("the result is ", describe(found), ", but aten's is ", describe(expected));
  }
  // A resize leaves memory around the result that nobody has written.
  if (!target || target->sizes() != found.sizes()) return compare_bits(found, expected);
  const int64_t width = found.element_size();
  return compare_bytes(as_read(ours.shadow.bytes(), found), as_read(aten.shadow.bytes(), found),
                       found.storage_offset() * width, width);
}

kernels::Status wait_for_stream(const Operands& operands) {
  const auto is_on_gpu = [](const Tensor* t) { return t->is_cuda(); };
  const Tensor& t = **std::find_if(operands.all().begin(), operands.all().end(), is_on_gpu);
  const c10::DeviceGuard guard(t.device());
  return runtime::synchronize(runtime::stream_of(t.device()));
}

// Waits for our kernel, and describes its fault if it has one.
std::optional<std::string> find_fault(const Operands& operands) {
  // cudaErrorAssert blames the input, and aten would raise it too.
  constexpr int kAssertFailed = 710;
  const kernels::Status status = wait_for_stream(operands);
  try {
    runtime::check(status);
    return std::nullopt;
  } catch (const std::exception& failure) {
    if (status.code == kAssertFailed) throw;
    return "our kernel faults on the GPU, with " + first_line(failure);
  }
}

std::string report(const CallRecord& call, const std::string& difference) {
  const c10::FunctionSchema& schema =
      c10::Dispatcher::singleton().findSchema(call.overload).value().schema();
  std::ostringstream text;
  text << "tch-kernels differs from aten in " << call.name << ": " << difference << "\n";
  for (size_t i = 0; i < call.arguments.size(); ++i) {
    text << "  " << schema.arguments()[i].name() << ": " << describe(call.arguments[i]) << "\n";
  }
  text << "Leave the op to aten with TCH_KERNELS_EXCEPT=" << call.name
       << ", and please report this with the output of tch_kernels::diagnose().";
  return text.str();
}

}  // namespace

std::optional<std::string> compare_bits(const Tensor& ours, const Tensor& aten) {
  // The first use of aten's kernels for comparing takes 40 ms, which small programs are spared.
  constexpr size_t kMaxBytesOnHost = 1 << 20;
  const Tensor our_bytes = bytes_of(ours), aten_bytes = bytes_of(aten);
  if (ours.nbytes() <= kMaxBytesOnHost && ours.nbytes() == aten.nbytes() &&
      std::memcmp(our_bytes.cpu().const_data_ptr(), aten_bytes.cpu().const_data_ptr(),
                  ours.nbytes()) == 0) {
    return std::nullopt;
  }
  return compare_bytes(as_read(our_bytes, ours), as_read(aten_bytes, aten), 0, ours.element_size());
}

bool can_verify(const Operands& operands) {
  return std::all_of(operands.all().begin(), operands.all().end(),
                     [](const Tensor* t) { return runtime::may_wait(t->device()); });
}

bool is_comparing() { return is_thread_comparing; }

Outcome<bool> compare_trials(const Operands& operands,
                             c10::function_ref<Outcome<Tensor>(Shadow&)> ours,
                             c10::function_ref<Tensor(Shadow&)> aten,
                             c10::function_ref<bool()> races,
                             c10::function_ref<CallRecord()> record) {
  is_thread_comparing = true;
  const auto end = c10::make_scope_exit([] { is_thread_comparing = false; });
  // The program's own call gives the warnings, once.
  const SilencedWarnings silenced;
  const Shadow our_memory(operands), aten_memory = our_memory.clone();
  // A fault of earlier work must not be blamed on this call.
  runtime::check(wait_for_stream(operands));
  const Trial our_trial(our_memory, ours);
  if (our_trial.decline) return *our_trial.decline;
  if (const auto fault = find_fault(operands)) {
    const std::string text = report(record(), *fault);
    // The error may never arrive: after a fault, cudaMallocAsync aborts at the first freed tensor.
    std::cerr << text << std::endl;
    fail(Fault::kTorch, text);
  }
  const Trial aten_trial(aten_memory,
                         [&](Shadow& shadow) -> Outcome<Tensor> { return aten(shadow); });
  if (const auto difference = find_difference(our_trial, aten_trial, operands.target())) {
    if (!our_trial.error && !aten_trial.error && races()) return false;
    // No c10::Error, to which tch would add a long backtrace.
    fail(Fault::kTorch, report(record(), *difference));
  }
  return true;
}

}  // namespace tchk::install
