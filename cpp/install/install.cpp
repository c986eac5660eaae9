#include "cpp/install/install.h"

#include <torch/library.h>

#include <mutex>
#include <unordered_map>

#include "cpp/install/route.h"
#include "cpp/runtime/warnings.h"

namespace tchk::install {

#ifndef TCHK_NO_CUDA
namespace {

template <class Signature>
void register_row(torch::Library& aten, const char* op, const char* overload_name, size_t number,
                  const Row<Signature>& row) {
  if (row.aten == nullptr) return;
  using Entries = std::vector<typename Route<Signature>::Entry>;
  // Never destroyed: other threads can run ops while the process exits.
  static auto* by_overload = new std::unordered_map<c10::OperatorName, Entries>;
  const c10::OperatorName overload(op, overload_name);
  Entries& entries = (*by_overload)[overload];
  entries.push_back({row, switches.is_chosen[number], Op::named(row.name)});
  if (entries.size() == 1) {
    aten.impl(c10::toString(overload).c_str(), Route<Signature>(overload, entries));
  }
}

template <class AtenOp>
void register_row(torch::Library& aten, size_t number, const Override<AtenOp>& row) {
  register_row(aten, AtenOp::name, AtenOp::overload_name, number, row);
}

void register_rows() {
  // libtorch warns about a kernel that replaces another.
  const SilencedWarnings silenced;
  auto aten = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA,
                                               __FILE__, __LINE__);
  for_each_row(
      [&](size_t number, const char*, const auto& row) { register_row(*aten, number, row); });
  // Destroying the library would write the table again.
  static_cast<void>(aten.release());
}

}  // namespace
#endif

c10::ArrayRef<RowName> row_names() { return kRowNames; }

void switch_on(c10::ArrayRef<bool> is_chosen, bool verifies) {
#ifndef TCHK_NO_CUDA
  // Registering with no GPU too lets any machine check the signatures against its libtorch.
  static std::once_flag registered;
  std::call_once(registered, register_rows);
#endif
  // Two threads' choices must not mix.
  static std::mutex switching;
  const std::lock_guard lock(switching);
  for (size_t row = 0; row < kRowCount; ++row) {
    switches.is_chosen[row].store(is_chosen.at(row), std::memory_order_relaxed);
  }
  switches.verifies = verifies;
  switches.is_on = true;
}

void switch_off() { switches.is_on = false; }

bool is_on() { return switches.is_on; }

}  // namespace tchk::install
