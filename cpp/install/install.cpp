#include "cpp/install/install.h"

#include <torch/library.h>

#include <mutex>

#include "cpp/install/route.h"
#include "cpp/runtime/warnings.h"

namespace tchk::install {
namespace {

template <size_t Row>
void register_row(torch::Library& aten) {
  using AtenOp = typename Route<Row>::AtenOp;
  const c10::OperatorName name(AtenOp::name, AtenOp::overload_name);
  aten.impl(c10::toString(name).c_str(), TORCH_FN(Route<Row>::call));
}

template <size_t... Rows>
void register_rows(std::index_sequence<Rows...>) {
  // libtorch warns about a kernel that replaces another.
  const SilencedWarnings silenced;
  auto aten = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA,
                                               __FILE__, __LINE__);
  (register_row<Rows>(*aten), ...);
  // Destroying the library would write the table again.
  static_cast<void>(aten.release());
}

}  // namespace

c10::ArrayRef<RowName> row_names() { return kRowNames; }

void switch_on(c10::ArrayRef<bool> is_chosen, bool verifies) {
#ifndef TCHK_NO_CUDA
  // Registering with no GPU too lets any machine check the signatures against its libtorch.
  static std::once_flag registered;
  std::call_once(registered, [] { register_rows(std::make_index_sequence<kRowCount>()); });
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
