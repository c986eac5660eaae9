// The changes in results that were dropped unread. Their base has advanced, so no comparison would
// find them again. Their positions are kept for that base, and later calls count them as changed.
#pragma once

#include "cpp/core/launch.h"

namespace tchk {

// Which elements a base is, without keeping them alive.
struct BaseId {
  explicit BaseId(const Tensor& base);
  bool operator==(const BaseId& other) const;

  WeakStorage storage;
  at::ScalarType dtype;
  int64_t offset;
  at::DimVector sizes, strides;
};

// One base's part of a result, as `find_changes` gives it.
struct ChangeList {
  EventPtr event;
  Tensor indices, ranks;
};

// What a base's replica has missed.
struct Unread {
  // For aten's ops: a bool for each flag, of which the last few may have no element, and the
  // reverse.
  Tensor unpacked() const;
  static Tensor packed(const Tensor& bools);

  // Bytes with a bit for each element in logical order, on the base's device. Undefined if none is
  // set. Whoever reports an element clears its flag.
  Tensor flags;
  // It changes whenever flags are set.
  uint64_t edition = 0;
};

// The flags are ready in the order of the current stream.
Unread unread_of(const Tensor& base);
// Frees what is kept for bases that are gone.
void forget_dropped_bases();

// Goes with a result. If it is dropped unsigned, the result's changes count as unread.
class Receipt {
 public:
  Receipt() = default;
  ~Receipt();
  Receipt(const Receipt&) = delete;
  Receipt& operator=(const Receipt&) = delete;

  // `edition` is that of the flags which the call was given.
  void add(const Tensor& base, ChangeList listed, uint64_t edition);
  // The result has arrived, and the program has it.
  void sign();

 private:
  struct Item {
    BaseId base;
    ChangeList listed;
    uint64_t edition;
  };

  std::vector<Item> items_;
};

}  // namespace tchk
