// Where a plan's inputs have lain, which tells those that stay put from those that move.
//
// A plan has several bindings if it runs on several sets of weights, as a model's layers do.
#pragma once

#include "cpp/deferred/plan.h"

namespace tchk::deferred {

class Binding {
 public:
  // With all inputs fixed where they are now. All plans here are sealed, and have one key.
  explicit Binding(const Plan& plan);

  // Whether each fixed input lies where it did.
  bool holds_for(const Plan& plan) const;
  // How many bytes of other long-lived tensors each replay would have to copy, if this binding were
  // to serve `plan` too. Empty if it cannot.
  std::optional<int64_t> cost_of_sharing(const Plan& plan) const;
  // Counts as moving each input that has moved, or that the program has dropped since: the next one
  // has its address only by chance.
  void widen_to(const Plan& plan);
  // The bytes that a replay copies in and out.
  int64_t copied_bytes(const Plan& plan) const;

  // A flag for each buffer.
  const std::vector<bool>& moves() const { return moves_; }

 private:
  struct Fixed {
    uint32_t buffer;
    const char* address;
    WeakStorage storage;
  };

  std::vector<Fixed> fixed_;
  std::vector<bool> moves_;
};

}  // namespace tchk::deferred
