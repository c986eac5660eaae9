// Deferred ops as data. A node is an op, a buffer is a storage, and a view is a value in a buffer.
#pragma once

#include <c10/core/Stream.h>

#include <string>

#include "cpp/deferred/pending.h"
#include "cpp/deferred/settings.h"
#include "cpp/deferred/signature.h"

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

// An input is a storage that was there before the plan. A result is made by one of its nodes.
struct Buffer {
  bool is_input() const { return !pending; }
  // Where an input's `touched` bytes start.
  char* address() const { return const_cast<char*>(base) + touched.begin; }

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
  // The last node that uses it.
  uint32_t last_use = 0;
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
};

class Plan {
 public:
  // Libraries choose their kernels by alignment, up to this many bytes.
  static constexpr uintptr_t kAlignment = 256;

  // Adds a node, and returns the op's results. `on_input(storage, is_written)` hears of each use of
  // an input.
  c10::SmallVector<c10::IValue, 4> append(
      const Signature& signature, c10::ArrayRef<Operand> operands, Producer& producer,
      c10::function_ref<void(const c10::StorageImpl*, bool)> on_input);
  // Null unless `storage` is an input.
  const Buffer* find_input(const c10::StorageImpl* storage) const;

  // Ends the recording: finds the inputs' addresses, and holds the results that are still wanted.
  void seal();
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
  // That of all nodes.
  int64_t work = 0;

 private:
  uint32_t buffer_of(const c10::Storage& storage, const Producer& producer);

  ska::flat_hash_map<const c10::StorageImpl*, uint32_t> inputs_;
};

}  // namespace tchk::deferred
