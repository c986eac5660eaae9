// How many calls our kernels served, and how many went to aten.
#pragma once

#include <array>
#include <atomic>
#include <string>
#include <vector>

#include "cpp/core/outcome.h"

namespace tchk {

// One op's calls on all threads. A free function and an override of the same name share one.
struct Op {
  // The result lives as long as the process.
  static Op& named(const char* name);
  // Those that have been named so far, in alphabetical order.
  static std::vector<const Op*> all();

  explicit Op(const char* name) : name(name) {}

  // `reason` is empty for a call that our kernels served.
  void count(std::optional<Decline> reason);

  const std::string name;
  std::atomic<uint64_t> served = 0;
  std::atomic<uint64_t> verified = 0;
  std::array<std::atomic<uint64_t>, kDeclineReasons> declined = {};
};

// The calls of all ops.
struct Totals {
  uint64_t served = 0;
  uint64_t declined = 0;
};

Totals thread_totals();
Totals process_totals();

}  // namespace tchk

// `Op::named`, looked up once for each place that says it.
#define TCHK_OP(name)                                \
  []() -> ::tchk::Op& {                              \
    static ::tchk::Op& op = ::tchk::Op::named(name); \
    return op;                                       \
  }()
