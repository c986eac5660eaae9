// One side's choice of rows, from the user's form to the kernels'.
#pragma once

#include "cpp/core/launch.h"
#include "cpp/ops/transfer/host_rows.h"
#include "cuda/transfer/rows.h"

namespace tchk {

// Rows as the user gave them.
struct Rows {
  // kFrom runs from `start` to the end.
  enum Kind { kFrom, kRange, kList, kPadded };

  Kind kind = kFrom;
  // Of a range.
  int64_t start = 0;
  int64_t end = 0;
  // Of a list, or the two tensors of a Padded.
  Tensor indices = {};
  Tensor count = {};
};

class RowChoice {
 public:
  // Checks the choice's form, but not its indices. `other` is the opposite side's choice.
  RowChoice(const Rows& rows, const char* name, int64_t tensor_rows, const Rows& other);

  // Set if this is a range that leaves the tensor.
  std::optional<kernels::RowFault> range_fault() const;
  // The number of rows, unless a count on the device decides it.
  std::optional<int64_t> known_length() const;
  // Without the addresses of the indices and the count.
  const kernels::RowList& outline() const { return list_; }
  const char* name() const { return name_; }
  // The GPU that the indices are on, or else the CPU.
  c10::Device device() const { return indices_.defined() ? indices_.device() : at::kCPU; }

  bool is_range() const { return !indices_.defined(); }

  // The list where it lies, unless that is a GPU or it has a count.
  std::optional<kernels::RowList> readable() const;
  // Nothing unless the CPU can tell, with no wait, that they are valid. A range is not checked.
  std::optional<HostRows> valid_rows(const Tensor& dst);
  // For a tensor that has been replaced by just the chosen rows.
  void become_first_rows(int64_t tensor_rows);

  // The list as a kernel sees it, valid while this object lives.
  kernels::RowList on_device(Launch& launch);
  // The same for host code, as consecutive Longs that writing to `dst` leaves alone. Waits if the
  // indices are on a GPU.
  kernels::RowList on_host(const Tensor& dst);

 private:
  template <class AddressOf>
  kernels::RowList located(const AddressOf& address_of);

  const char* name_;
  kernels::RowList list_;
  Tensor indices_;
  Tensor count_;
};

// Returns nothing, and sets `fault`, if the lists are at fault. The pairs point into the choices.
std::optional<HostPairs> pair_on_host(RowChoice& target, RowChoice& source, const Tensor& dst,
                                      kernels::RowFault& fault);

}  // namespace tchk
