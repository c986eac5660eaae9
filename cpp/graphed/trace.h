// What one run of a function did, as far as a graph of it would fix it.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "cpp/runtime/tensor.h"

namespace tchk::graphed {

// What a run wrote of the tensors that were there before it.
struct Writes {
  struct Outside {
    WeakStorage storage;
    bool is_written;
  };

  // Whether a run on copies of these inputs does the same as one on them. It does not if one shares
  // memory with another tensor of the run, and either is written.
  bool allow_copies_of(TensorPtrs inputs) const;

  std::vector<bool> to_inputs;
  // What the function reached by itself, such as weights.
  std::unordered_map<const c10::StorageImpl*, Outside> outside;
};

struct Trace {
  // An outermost op. Its arguments are in words, which are equal if a graph could reuse them.
  struct Step {
    std::string op;
    std::vector<std::string> arguments;
  };

  // A tensor that the function reached by itself.
  struct Handle {
    WeakTensor tensor;
    bool requires_grad;
  };

  // Why no graph can stand in for this run, or for both it and `earlier`. Empty if one can.
  std::string objection(const Trace* earlier) const;
  // Whether the tensors that the function reached by itself are all still there, and none has been
  // frozen or unfrozen.
  bool is_current() const;

  std::vector<Step> steps;
  // None if the run used no GPU.
  std::optional<c10::Device> gpu;
  bool ran_script = false;
  // The first thing that it did that a graph cannot.
  std::string fault;
  Writes writes;
  std::vector<Handle> handles;
  // Those that it used, if it ran a backward pass or our optimizer.
  std::vector<WeakTensor> parameters;
};

}  // namespace tchk::graphed
