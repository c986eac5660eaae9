// What the engine needs of the compiler in src/fusion/. The bridge provides it.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cpp/deferred/plan.h"

namespace tchk::deferred {

// What the compiler makes of a signature.
struct Lowered {
  virtual ~Lowered() = default;

  bool is_fusible = false;
  // Whether its rounding to 16 bits would hide a fault from all but a large check.
  bool may_hide_fault = false;
  // Whether it reduces rows or columns, adds to its target by atomics, or is a matmul.
  bool reduces = false, scatters = false, multiplies = false;
  // What matmul_probe.h has found, by the factors' alignments.
  mutable std::map<std::array<int64_t, 2>, std::vector<uint32_t>> step_starts;
  // For a gather or a scatter, the operand that has its indices, and what they have to be under.
  // Otherwise 0.
  size_t indices = 0;
  int64_t index_count = 0;
  // Those of the override table that serve the same op.
  std::vector<size_t> entries;
};

// A refused kernel could not be compiled, or has failed a check.
enum class KernelState : uint8_t { kCompiling, kUnchecked, kTrusted, kRefused };

// One group's handle on a kernel. All groups of the same form share that, on any thread.
class Kernel {
 public:
  virtual ~Kernel() = default;

  virtual KernelState state() const = 0;
  virtual void note_pass() const = 0;
  virtual void note_fault(const std::string& fault) const = 0;
  virtual void note_launch() const = 0;
  // For runtime::launch_kernel, once it has compiled. It throws if it cannot be loaded.
  virtual void* function() const = 0;
};

// Nodes that run as one kernel.
struct Group {
  std::unique_ptr<Kernel> kernel;
  // Like "fused(mul, add)".
  std::string label;
  // All that it computes, and those among them whose results it writes.
  std::vector<uint32_t> nodes, stored;
  // The kernel's argument is each of these buffers' `origin`, and then the words.
  std::vector<uint32_t> buffers, words;
  uint32_t blocks, threads, shared_bytes;
  int64_t elements;
};

// One launch: a group if it has one, and else a node.
struct Step {
  uint32_t node;
  const Group* group = nullptr;
};

struct Steps {
  void add(const Plan& plan, uint32_t node) {
    all.push_back({node});
    work += plan.nodes[node].signature->work;
  }
  // Each node by itself.
  static Steps of(const Plan& plan) {
    Steps steps;
    for (uint32_t node = 0; node < plan.nodes.size(); ++node) steps.add(plan, node);
    return steps;
  }

  std::vector<Step> all;
  // As Signature::work.
  int64_t work = 0;
  // The nodes that are in any group.
  size_t fused_nodes = 0;
};

// How to launch any plan that has the key of the one that it was made for.
struct Schedule {
  std::vector<std::unique_ptr<Group>> groups;
  // These have the same effect. The second has no groups.
  Steps fused, unfused;
  // Sets of nodes that neither launches for their own sake: see parking.h.
  std::vector<std::vector<uint32_t>> parked;
};

class Compiler {
 public:
  virtual std::unique_ptr<Lowered> lower(const Signature& signature) const = 0;
  // For a sealed plan. It starts to compile the kernels, and uses none that is refused.
  virtual Schedule schedule(const Plan& plan) const = 0;

 protected:
  ~Compiler() = default;
};

// It is set when the program loads.
inline const Compiler* compiler = nullptr;

}  // namespace tchk::deferred
