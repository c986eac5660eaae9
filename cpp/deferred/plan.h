// Deferred ops as data. A node is an op, a buffer is a storage, and a view is a value in a buffer.
#pragma once

#include <c10/core/Stream.h>

#include <string>

#include "cpp/deferred/pending.h"
#include "cpp/deferred/settings.h"
#include "cpp/deferred/signature.h"
#include "cuda/device/memory.h"

namespace tchk::deferred {

// Bytes of a storage.
struct Extent {
  bool is_empty() const { return begin == end; }
  int64_t bytes() const { return end - begin; }
  void include(Extent other) {
    *this = is_empty() ? other : Extent{std::min(begin, other.begin), std::max(end, other.end)};
  }

  int64_t begin = 0, end = 0;
};

// Who wants a buffer once its plan has been launched. `Demand` in src/fusion/plan.rs describes
// each.
enum class Demand : uint8_t { kNone, kHeld, kHeldAgain, kNeeded };

// An input is a storage that was there before the plan. A result is made by one of its nodes.
struct Buffer {
  bool is_input() const { return !pending; }
  // Where an input's `touched` bytes start.
  char* address() const { return const_cast<char*>(base) + touched.begin; }
  // The last of its bytes up to there that is aligned for vectors. Fused kernels count from it.
  int64_t origin() const {
    return touched.begin - reinterpret_cast<uintptr_t>(address()) % kernels::kVectorBytes;
  }
  // Of its whole storage.
  int64_t bytes() const { return is_input() ? storage.nbytes() : touched.bytes(); }
  // Tells a result's storage where it is.
  void renumber(uint32_t number) const;

  // An input's, held so that it is not freed under the plan. After `Plan::seal` also a result's, if
  // the program still has it.
  c10::Storage storage;
  // A result's. It is weak, because autograd goes by the number of a storage's owners.
  std::optional<WeakStorage> pending;
  // Of an input's memory, after `Plan::seal`.
  const char* base = nullptr;
  Extent touched, written;
  // Whether the plan has to write it where it lies. Writing a copy back would undo what others
  // write meanwhile: in the gaps that the plan leaves, or to a tensor that threads share.
  bool must_stay = false;
  // Whether an op that runs at once is about to read it.
  bool is_needed = false;
  // Whether a backward pass may.
  bool may_be_saved = false;
  bool was_parked = false;
  // After `Plan::seal`.
  Demand demand = Demand::kNeeded;
};

// Its type is in the signature of its node.
struct View {
  uint32_t buffer;
  // In bytes. It is 0 for a view with no elements.
  int64_t offset;
};

struct Node {
  const Signature* signature;
  // Its operands are the plan's views from here on, and what it makes are its buffers from here on.
  uint32_t first_operand, first_made;
  bool may_fuse;
};

// It hears of each use of an input, and whether that writes it.
using OnInput = c10::function_ref<void(const c10::StorageImpl*, bool)>;

class Plan {
 public:
  // Libraries choose their kernels by alignment, up to this many bytes.
  static constexpr uintptr_t kAlignment = 256;

  // Adds a node, and returns the op's results.
  c10::SmallVector<c10::IValue, 4> append(const Signature& signature, bool may_fuse,
                                          c10::ArrayRef<Operand> operands, Producer& producer,
                                          OnInput on_input);
  // Adds some nodes of another plan. What they use and do not make has to have a storage there.
  void adopt(const Plan& from, c10::ArrayRef<uint32_t> chosen, OnInput on_input);
  // Null unless `storage` is an input.
  const Buffer* find_input(const c10::StorageImpl* storage) const;
  // The same, or a result.
  Buffer* find(c10::StorageImpl& storage, const Producer& producer);

  // Lets the fusible ops at its end be parked, even if autograd may save their results. That is for
  // a plan that ends only to keep a large op apart, so that they can join that op.
  void leave_last_chain();
  // Ends the recording: finds the inputs' addresses, and holds the results that are still wanted.
  void seal(bool may_park);
  // Has a result that the program has dropped be delivered all the same.
  void revive(uint32_t buffer, Producer& producer);
  // Equal for two sealed plans only if they launch the same kernels, but for the inputs' addresses.
  Key key() const;
  // A line for each input and each node.
  std::string to_string() const;
  void clear();

  // Where and how all its ops run. These are set with the first node.
  c10::Stream stream{c10::Stream::DEFAULT, c10::Device(at::kCPU)};
  Settings settings = {};

  std::vector<Node> nodes;
  std::vector<View> views;
  std::vector<Buffer> buffers;
  // That of all nodes, and of those that may be fused.
  int64_t work = 0, fusible_work = 0;
  bool has_large_op = false, has_unfusible_op = false;
  // Whether it has an op that came before the program's last wait, and was parked.
  bool is_overdue = false;
  // For parked ops, how many more times they may be passed over.
  size_t patience = SIZE_MAX;

 private:
  uint32_t input_for(const c10::Storage& storage);
  // A node's operands come first, and then the node. Its results are the next buffers.
  void add_operand(View view, const Signature& signature, size_t operand, OnInput on_input);
  void add_node(const Signature& signature, bool may_fuse);

  ska::flat_hash_map<const c10::StorageImpl*, uint32_t> inputs_;
  // The first buffer of the chain that it leaves.
  size_t first_left_ = SIZE_MAX;
};

}  // namespace tchk::deferred
