// One side's choice of rows, from the bridge's form to the kernels'.
#pragma once

#include "cpp/launch.h"
#include "cuda/rows.h"

namespace tchk {

class RowChoice {
 public:
  // Checks the choice's form, but not its indices. `other` is the opposite side's choice.
  RowChoice(const RowsArg& rows, const char* name, int64_t tensor_rows, const RowsArg& other);

  // Set if this is a range that leaves the tensor.
  std::optional<kernels::RowFault> range_fault() const;
  // The number of rows, unless a count on the device decides it.
  std::optional<int64_t> known_length() const;
  // Without the addresses of the indices and the count.
  const kernels::RowList& outline() const { return list_; }
  const char* name() const { return name_; }
  // The GPU that the indices are on, or else the CPU.
  c10::Device device() const { return indices_.defined() ? indices_.device() : at::kCPU; }

  // The list as a kernel sees it, valid while this object lives.
  kernels::RowList on_device(Launch& launch);
  // The same for host code. Waits if the indices are on a GPU.
  kernels::RowList on_host();

 private:
  template <class AddressOf>
  kernels::RowList located(const AddressOf& address_of);

  const char* name_;
  kernels::RowList list_;
  Tensor indices_;
  Tensor count_;
};

// Valid row numbers on the host, by rising target, with only the last pair of each target.
struct HostPairs {
  Tensor targets;
  Tensor sources;
};

// Returns nothing, and sets `fault`, if the lists are at fault.
std::optional<HostPairs> pair_on_host(RowChoice& target, RowChoice& source,
                                      kernels::RowFault& fault);

}  // namespace tchk
