// The one way to decline a call.
//
// A function named try_* runs our kernel, or declines with nothing changed and so leaves the call,
// errors included, to aten. One that stands in for an aten op takes its arguments, and
// returns what it returns. One named covers_* only tells whether a call would be declined.
#pragma once

#include <optional>
#include <variant>

#include "cpp/runtime/tensor.h"

namespace tchk {

// Why a call went to aten. `DeclineReason` in src/stats.rs describes each.
enum class Decline : uint8_t {
  kDevice,
  kNoKernels,
  kDtype,
  kShape,
  kLayout,
  kOverlap,
  kArgument,
  kSpecialTensor,
  kAutograd,
  kSlower,
  kSelfCheck,
};
constexpr size_t kDeclineReasons = static_cast<size_t>(Decline::kSelfCheck) + 1;

// A result, or the reason why there is none.
template <class T = std::monostate>
class [[nodiscard]] Outcome {
 public:
  Outcome(T result) : result_(std::move(result)) {}
  Outcome(Decline reason) : reason_(reason) {}

  explicit operator bool() const { return !reason_; }
  Decline reason() const { return reason_.value(); }
  // The result of one that was not declined.
  const T* operator->() const { return &result_; }
  T take() { return std::move(result_); }

 private:
  T result_;
  std::optional<Decline> reason_;
};

// The result of an `Outcome<>`.
constexpr std::monostate kOk;

inline Outcome<> ok_if(bool holds, Decline otherwise) {
  if (holds) return kOk;
  return otherwise;
}

}  // namespace tchk

// Passes a decline on to the caller, like Rust's `?`.
#define TCHK_TRY(...)                                                    \
  do {                                                                   \
    if (const auto tried = (__VA_ARGS__); !tried) return tried.reason(); \
  } while (false)
