// The temporaries of a step by aten's ops. Variables are updated in turn, and so share them.
#pragma once

#include <array>
#include <unordered_map>

#include "cpp/ops/optim/variable.h"

namespace tchk::optim::stock {

class Scratch {
 public:
  // The backups are of the weight and of each buffer.
  enum Slot {
    kWeight,
    kGradient,
    kDirection,
    kSpare,
    kBackup,
    kSlots = kBackup + 1 + kernels::kMaxBuffers
  };

  explicit Scratch(Variables variables);

  // A dense tensor like the variable's weight, in the working dtype.
  Tensor like(const Variable& variable, Slot slot);

 private:
  struct OnDevice {
    // Those of the largest variable there.
    size_t bytes = 0;
    // Each is made when it is first asked for.
    std::array<c10::Storage, kSlots> slots;
  };

  std::unordered_map<c10::Device, OnDevice> devices_;
};

// A weight or a gradient as the rules take it: real, and in the working dtype. Unless it is stored
// so, that is a copy.
class Working {
 public:
  Working(const Tensor& t, const Variable& variable, Scratch& scratch, Scratch::Slot slot);

  const Tensor& load() const;
  // What `load` returns.
  const Tensor& values() const { return real_; }
  // Rounds to the nearest.
  void store() const;

 private:
  Tensor original_, whole_, real_;
};

}  // namespace tchk::optim::stock
