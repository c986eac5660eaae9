#include "cpp/install/install.h"

#include <torch/library.h>

#include <mutex>
#include <unordered_map>
#include <utility>

#include "cpp/install/route.h"
#include "cpp/runtime/warnings.h"

namespace tchk::install {

#ifndef TCHK_NO_CUDA
namespace {

template <class Signature>
void register_entry(torch::Library& aten, const char* op, const char* overload_name, size_t number,
                    const OverrideOf<Signature>& entry) {
  if (entry.aten == nullptr) return;
  using Entries = std::vector<typename Route<Signature>::Entry>;
  // Never destroyed: other threads can run ops while the process exits.
  static auto* by_overload = new std::unordered_map<c10::OperatorName, Entries>;
  const c10::OperatorName overload(op, overload_name);
  Entries& entries = (*by_overload)[overload];
  entries.push_back({entry, number, Op::named(entry.name)});
  if (entries.size() == 1) {
    aten.impl(c10::toString(overload).c_str(), Route<Signature>(overload, entries));
  }
}

template <class AtenOp>
void register_entry(torch::Library& aten, size_t number, const Override<AtenOp>& entry) {
  register_entry(aten, AtenOp::name, AtenOp::overload_name, number, entry);
}

// When the program loads, because no thread may run an op while its kernel is replaced.
[[maybe_unused]] const bool are_entries_registered = [] {
  // libtorch warns about a kernel that replaces another.
  const SilencedWarnings silenced;
  auto aten = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::CUDA,
                                               __FILE__, __LINE__);
  for_each_entry(
      [&](size_t number, const char*, const auto& entry) { register_entry(*aten, number, entry); });
  // Destroying the library would write the table again.
  return aten.release() != nullptr;
}();

}  // namespace
#endif

namespace {

thread_local bool is_thread_served = false;

void choose(Choice& choice, c10::ArrayRef<bool> is_chosen, bool fuses, bool verifies) {
  // Two threads' choices must not mix.
  static std::mutex choosing;
  const std::lock_guard lock(choosing);
  for (size_t entry = 0; entry < kEntryCount; ++entry) {
    choice.is_chosen[entry].store(is_chosen.at(entry), std::memory_order_relaxed);
  }
  choice.fuses = fuses;
  choice.verifies = verifies;
}

}  // namespace

c10::ArrayRef<EntryName> entry_names() { return kEntryNames; }

void switch_on(c10::ArrayRef<bool> is_chosen, bool fuses, bool verifies) {
  choose(switches.installed, is_chosen, fuses, verifies);
  switches.is_on = true;
  SelfCheck::run_for_gpus_in_use(switches.installed);
}

void set_default(c10::ArrayRef<bool> is_chosen, bool fuses, bool verifies) {
  choose(switches.by_default, is_chosen, fuses, verifies);
}

bool may_fuse(c10::ArrayRef<size_t> entries) {
  const Choice* choice = switches.choice();
  const auto is_chosen = [&](size_t entry) { return choice->is_chosen[entry].load(); };
  return choice && choice->fuses && std::all_of(entries.begin(), entries.end(), is_chosen);
}

bool verifies() {
  const Choice* choice = switches.choice();
  return choice && choice->verifies;
}

Serving::Serving() : was_on_(std::exchange(is_thread_served, true)) {}

Serving::~Serving() { is_thread_served = was_on_; }

bool Serving::is_on() { return is_thread_served; }

void switch_off() { switches.is_on = false; }

bool is_on() { return switches.is_on; }

}  // namespace tchk::install
