// Whether and how the copy engines move rows whose numbers the CPU knows.
//
// They leave every multiprocessor to other kernels, but are slow on short copies. So neighbouring
// rows are merged, and rows that are neighbours only on the host pass through staging on the GPU:
//
//   host rows  4 5 6 | 9        GPU rows  7 8 2 | 3
//   direct     4 5 | 6 | 9      a copy for each range on both sides, and for each tensor
//   staged     4 5 6 | 9        a copy for each range on the host, once a kernel has packed them
#pragma once

#include <optional>
#include <vector>

#include "cuda/transfer/rows.h"
#include "cuda/transfer/tuning.h"

namespace tchk::kernels {

// In the three lists that CUDA's batched copy takes.
struct DmaCopies {
  // No copy is longer than a burst. CUDA refuses one that spans two allocations, so these bytes are
  // merged with the last only if they are in the `same_tensors`.
  void add(uintptr_t target, uintptr_t source, size_t bytes, bool same_tensors = true) {
    constexpr size_t kMaxBytes = tuning::kDmaBurstBytes;
    if (same_tensors && !sizes.empty() && address_of(targets.back()) + sizes.back() == target &&
        address_of(sources.back()) + sizes.back() == source && sizes.back() + bytes <= kMaxBytes) {
      sizes.back() += bytes;
      return;
    }
    for (size_t at = 0; at < bytes; at += kMaxBytes) {
      targets.push_back(reinterpret_cast<void*>(target + at));
      sources.push_back(reinterpret_cast<const void*>(source + at));
      sizes.push_back(std::min(kMaxBytes, bytes - at));
    }
  }

  std::vector<void*> targets;
  std::vector<const void*> sources;
  std::vector<size_t> sizes;
};

struct DmaLimits {
  // Of the mean copy.
  int64_t min_bytes;
  int64_t staging_bytes;
};

class DmaPlan {
 public:
  // Whether rows of this size are worth the CPU's look at each of their numbers.
  static bool is_worth_finding(const RowStack& stack, int64_t count, const DmaLimits& limits) {
    const int64_t bytes = row_bytes_of(stack);
    return stack[0].host_side != HostSide::kNeither && bytes >= tuning::kMinPlannedRowBytes &&
           count >= ceil_div(limits.min_bytes, bytes);
  }

  // The lists are in host memory, and `stack` outlives the plan. Nothing if a kernel had better
  // move the rows, or has a bad index to report.
  static std::optional<DmaPlan> find(const RowStack& stack, const RowList& targets,
                                     const RowList& sources, int64_t count,
                                     const DmaLimits& limits) {
    DmaPlan plan(stack);
    if (!plan.list_pairs(targets, sources, count)) return std::nullopt;
    const int64_t direct = plan.mean_direct_bytes();
    const int64_t rows_at_once = std::min(plan.count(), limits.staging_bytes / plan.row_bytes_);
    const int64_t staged = rows_at_once > 0 ? plan.mean_staged_bytes() : 0;
    if (std::max(direct, staged) < limits.min_bytes) return std::nullopt;
    const bool gains = direct < tuning::kFullSpeedDmaBytes && staged >= 2 * direct;
    if (direct < limits.min_bytes || gains) plan.staged_rows_ = rows_at_once;
    return plan;
  }

  // Of the pairs that are left, in the order of their host rows, with no target repeated.
  int64_t count() const { return static_cast<int64_t>(pairs_.size()); }
  int64_t gpu_row(int64_t position) const { return pairs_[position].rows[gpu_]; }
  bool are_gpu_rows_consecutive() const { return ranges({gpu_}) == 1; }
  bool in_background() const { return stack_->front().in_background; }
  bool writes_host() const { return host_ == RowTensors::kTarget; }

  // How many rows are staged at a time, or 0 if the copies are direct.
  int64_t staged_rows() const { return staged_rows_; }
  int64_t staging_bytes() const { return staged_rows_ * row_bytes_; }

  DmaCopies direct_copies() const {
    DmaCopies copies;
    const int64_t bytes = row_bytes_ / stack_->size();
    for (const RowTensors& tensors : *stack_) {
      for (const Pair& pair : pairs_) {
        copies.add(tensors.row_address(0, pair.rows[0]), tensors.row_address(1, pair.rows[1]),
                   bytes, /*same_tensors=*/&pair != &pairs_.front());
      }
    }
    return copies;
  }

  // Between the host and `staging`, for the pairs from `first` on that it holds.
  DmaCopies staged_copies(int64_t first, void* staging) const {
    DmaCopies copies;
    for (int64_t at = first; at < std::min(count(), first + staged_rows_); ++at) {
      const uintptr_t host = stack_->front().row_address(host_, pairs_[at].rows[host_]);
      const uintptr_t gpu = address_of(staging) + (at - first) * row_bytes_;
      writes_host() ? copies.add(host, gpu, row_bytes_) : copies.add(gpu, host, row_bytes_);
    }
    return copies;
  }

  // The tensors with `staging` in the host's place, and the GPU's rows counted from
  // `first_gpu_row`.
  RowStack staged_stack(void* staging, int64_t first_gpu_row) const {
    RowStack staged = *stack_;
    for (size_t i = 0; i < staged.size(); ++i) {
      RowTensors& tensors = staged[i];
      tensors.move_to(gpu_, tensors.row_address(gpu_, first_gpu_row));
      tensors.move_to(host_, address_of(staging) + i * (row_bytes_ / staged.size()));
      tensors.row_strides[host_] = row_bytes_ / tensors.width;
      tensors.host_side = HostSide::kNeither;
    }
    return staged;
  }

 private:
  struct Pair {
    int64_t rows[RowTensors::kOperands];
  };

  explicit DmaPlan(const RowStack& stack)
      : stack_(&stack),
        host_(stack[0].host_side == HostSide::kTarget ? RowTensors::kTarget : RowTensors::kSource),
        gpu_(1 - host_),
        row_bytes_(row_bytes_of(stack)) {}

  // Of one row of every tensor.
  static int64_t row_bytes_of(const RowStack& stack) {
    return stack[0].row.numel() * stack[0].width * stack.size();
  }

  // False if an index is bad, or the pairs would take longer to sort than to move.
  bool list_pairs(const RowList& targets, const RowList& sources, int64_t count) {
    const RowList& host = writes_host() ? targets : sources;
    bool is_sorted = true;
    for (int64_t at = 1; at < count && is_sorted; ++at) {
      is_sorted = targets[at - 1] < targets[at] && host[at - 1] <= host[at];
    }
    if (!is_sorted && row_bytes_ < tuning::kMinSortedRowBytes) return false;
    pairs_.reserve(count);
    for (int64_t at = 0; at < count; ++at) {
      const Pair& pair = pairs_.emplace_back(Pair{{targets[at], sources[at]}});
      if (!targets.admits(pair.rows[0]) || !sources.admits(pair.rows[1])) return false;
    }
    if (is_sorted) return true;

    const auto sort_by = [&](int operand) {
      const auto less = [&](const Pair& a, const Pair& b) {
        return a.rows[operand] < b.rows[operand];
      };
      std::stable_sort(pairs_.begin(), pairs_.end(), less);
    };
    // From the end, so that a repeated target keeps the last of its sources.
    std::reverse(pairs_.begin(), pairs_.end());
    sort_by(RowTensors::kTarget);
    const auto repeats = [](const Pair& a, const Pair& b) { return a.rows[0] == b.rows[0]; };
    pairs_.erase(std::unique(pairs_.begin(), pairs_.end(), repeats), pairs_.end());
    if (!writes_host()) sort_by(host_);
    return true;
  }

  // How many ranges of pairs count up by one in all of `operands`.
  int64_t ranges(std::initializer_list<int> operands) const {
    int64_t ranges = 1;
    for (size_t at = 1; at < pairs_.size(); ++at) {
      ranges += std::any_of(operands.begin(), operands.end(), [&](int operand) {
        return pairs_[at].rows[operand] != pairs_[at - 1].rows[operand] + 1;
      });
    }
    return ranges;
  }

  // These two are 0 if the layout rules such copies out.
  int64_t mean_direct_bytes() const {
    bool rows_adjoin = true;
    for (const RowTensors& tensors : *stack_) {
      const auto row = tensors.row.ordered_by(host_);
      if (!row.is_consecutive(0) || !row.is_consecutive(1) || tensors.flip != Pattern()) return 0;
      rows_adjoin &= tensors.row_strides[0] == row.numel() && tensors.row_strides[1] == row.numel();
    }
    return count() * row_bytes_ / stack_->size() / (rows_adjoin ? ranges({0, 1}) : count());
  }

  int64_t mean_staged_bytes() const {
    const RowTensors& first = stack_->front();
    const uintptr_t part_bytes = row_bytes_ / stack_->size();
    if (!first.row.ordered_by(host_).is_consecutive(host_)) return 0;
    if (stack_->back().row_address(host_, 0) - first.row_address(host_, 0) !=
        row_bytes_ - part_bytes) {
      return 0;
    }
    const bool rows_adjoin = first.row_strides[host_] * first.width == row_bytes_;
    return count() * row_bytes_ / (rows_adjoin ? ranges({host_}) : count());
  }

  const RowStack* stack_;
  int host_;
  int gpu_;
  int64_t row_bytes_;
  std::vector<Pair> pairs_;
  int64_t staged_rows_ = 0;
};

// `staging` has the plan's `staging_bytes`. `gpu_rows` is the plan's list of them in GPU memory. It
// is null if the copies are direct, or those rows are consecutive.
TCHK_LAUNCHER(copy_rows_by_dma(const DmaPlan& plan, void* staging, const int64_t* gpu_rows,
                               Stream stream));

}  // namespace tchk::kernels
