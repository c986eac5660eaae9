#include "cpp/ops/transfer/host_rows.h"

#include <atomic>
#include <cstring>
#include <numeric>

#include "cpp/core/elements.h"
#include "cpp/core/parallel.h"
#include "cpp/core/views.h"
#include "cuda/transfer/tuning.h"

namespace tchk {
namespace {

struct RowPointers {
  char* target;
  const char* source;
};

// Copies rows in batches. Its loops take a batch's rows innermost, so that it works out each offset
// in a row only once, and reads a column-major tensor along its columns.
class HostMover {
 public:
  HostMover(const Tensor& dst, const Tensor& src)
      : row_(layout_of(dst.sizes(), {&dst, &src}, /*skipped_dims=*/1).ordered_by(0)),
        width_(width_of(dst)),
        first_{static_cast<char*>(dst.mutable_data_ptr()),
               static_cast<const char*>(src.const_data_ptr())},
        row_strides_{dst.stride(0) * width_, src.stride(0) * width_} {}

  // Whether tasks should each take a part of every row, and not whole rows: in a column-major
  // target they would fight over the host lines, and long rows may be fewer than the tasks.
  bool splits_rows(int64_t tasks) const {
    if (row_.ndim() == 0 || row_[longest_dim()].size < tasks) return false;
    const int64_t part_span =
        row_[longest_dim()].size / tasks * row_[longest_dim()].strides[0] * width_;
    return row_.numel() * width_ >= tasks * tuning::kLongHostPartBytes ||
           (row_strides_[0] < kernels::kHostLineBytes && part_span >= kernels::kHostLineBytes);
  }

  HostMover part_for(Task task) const {
    const auto& [size, strides] = row_[longest_dim()];
    HostMover part = *this;
    part.row_ = row_.with_size(longest_dim(), task.end(size) - task.begin(size));
    part.first_.target += task.begin(size) * strides[0] * width_;
    part.first_.source += task.begin(size) * strides[1] * width_;
    return part;
  }

  // Copies the pairs at `position(i)`, for i from `begin` up to `end` in turn.
  template <class Position>
  void copy(const HostPairs& pairs, int64_t begin, int64_t end, const Position& position) const {
    constexpr int64_t kBatch = tuning::kHostRowBatch;
    for (RowPointers rows[kBatch]; begin < end; begin += kBatch) {
      const int64_t length = std::min(kBatch, end - begin);
      for (int64_t k = 0; k < length; ++k) {
        const int64_t at = position(begin + k);
        rows[k] = {first_.target + pairs.targets[at] * row_strides_[0],
                   first_.source + pairs.sources[at] * row_strides_[1]};
      }
      move({rows, rows + length}, row_.ndim() - 1, 0, 0);
    }
  }

 private:
  using ByteStrides = std::array<int64_t, 2>;

  int longest_dim() const {
    int longest = 0;
    for (int d = 1; d < row_.ndim(); ++d) {
      longest = row_[d].size >= row_[longest].size ? d : longest;
    }
    return longest;
  }

  void move(c10::ArrayRef<RowPointers> rows, int dim, int64_t target, int64_t source) const {
    if (dim < 0) return move_runs(rows, target, source, width_, 1, {});
    const auto& [size, strides] = row_[dim];
    const ByteStrides byte_strides = {strides[0] * width_, strides[1] * width_};
    if (dim == 0 && strides[0] == 1 && strides[1] == 1) {
      return move_runs(rows, target, source, size * width_, 1, {});
    }
    // Strided elements go a few at a time, so that rows with small gaps use each host line once.
    const int64_t at_once = dim == 0 ? 8 : 1;
    for (int64_t i = 0; i < size; i += at_once) {
      const int64_t to = target + i * byte_strides[0], from = source + i * byte_strides[1];
      if (dim == 0) {
        move_runs(rows, to, from, width_, std::min(at_once, size - i), byte_strides);
      } else {
        move(rows, dim - 1, to, from);
      }
    }
  }

  // Copies `runs` runs of `bytes` in each row, `byte_strides` apart.
  static void move_runs(c10::ArrayRef<RowPointers> rows, int64_t target, int64_t source,
                        int64_t bytes, int64_t runs, ByteStrides byte_strides) {
    const auto move_all = [&](auto size) {
      for (const RowPointers& row : rows) {
        char* to = row.target + target;
        const char* from = row.source + source;
        for (int64_t i = 0; i < runs; ++i) {
          std::memcpy(to + i * byte_strides[0], from + i * byte_strides[1], size);
        }
      }
    };
    // A size that the compiler knows makes the copy one instruction.
    if (bytes == 1) return move_all(std::integral_constant<size_t, 1>());
    if (bytes == 2) return move_all(std::integral_constant<size_t, 2>());
    if (bytes == 4) return move_all(std::integral_constant<size_t, 4>());
    if (bytes == 8) return move_all(std::integral_constant<size_t, 8>());
    if (bytes == 16) return move_all(std::integral_constant<size_t, 16>());
    move_all(static_cast<size_t>(bytes));
  }

  kernels::Layout<2> row_;
  int64_t width_;
  RowPointers first_;
  ByteStrides row_strides_;
};

// For targets that may repeat. Each is written by one task, its owner, in the order of the pairs.
// First every task sorts its share of the positions by owner, and then each takes its own from all.
void copy_by_owner(const HostMover& mover, const HostPairs& pairs, int64_t target_stride_bytes,
                   int64_t tasks) {
  // Targets in one page share an owner. Hashing the pages spreads any pattern of targets evenly.
  const int page_shift = std::max(0, 12 - kernels::ceil_log2(target_stride_bytes));
  const auto owner_at = [=](int64_t position) {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    const int64_t hash =
        static_cast<uint32_t>(pairs.targets[position] >> page_shift) * kGoldenRatio;
    return hash * tasks >> 32;
  };
  const std::unique_ptr<uint32_t[]> sorted(new uint32_t[pairs.count]);
  // For each task, where each owner's positions begin in `sorted`, and where the last one's end.
  std::vector<std::vector<int64_t>> bounds(tasks);
  run_tasks(tasks, [&](Task task) {
    const int64_t begin = task.begin(pairs.count), end = task.end(pairs.count);
    std::vector<int64_t> next(tasks + 1);
    next[0] = begin;
    for (int64_t at = begin; at < end; ++at) ++next[owner_at(at) + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    bounds[task.number] = next;
    for (int64_t at = begin; at < end; ++at) {
      sorted[next[owner_at(at)]++] = static_cast<uint32_t>(at);
    }
  });
  run_tasks(tasks, [&](Task owner) {
    for (const std::vector<int64_t>& share : bounds) {
      mover.copy(pairs, share[owner.number], share[owner.number + 1],
                 [&](int64_t i) { return sorted[i]; });
    }
  });
}

}  // namespace

bool are_within(HostRows rows, int64_t count, int64_t tensor_rows) {
  if (!rows.indices) return count == 0 || (rows.start >= 0 && count <= tensor_rows - rows.start);
  std::atomic<bool> are_valid = true;
  run_tasks(tasks_for(count * sizeof(int64_t)), [&](Task task) {
    const auto is_valid = [=](int64_t row) { return row >= 0 && row < tensor_rows; };
    if (!std::all_of(rows.indices + task.begin(count), rows.indices + task.end(count), is_valid)) {
      are_valid = false;
    }
  });
  return are_valid;
}

void move_rows_on_host(const Tensor& dst, const Tensor& src, const HostPairs& pairs) {
  const int64_t count = pairs.count;
  if (count == 0 || dst.numel() == 0) return;
  if (!pairs.has_list()) {
    dst.narrow(0, pairs.targets.start, count).copy_(src.narrow(0, pairs.sources.start, count));
    return;
  }
  const HostMover mover(dst, src);
  const int64_t tasks = tasks_for(count * (dst.nbytes() / dst.size(0) + kernels::kHostLineBytes));
  const auto in_order = [](int64_t i) { return i; };
  if (tasks == 1) return mover.copy(pairs, 0, count, in_order);
  if (mover.splits_rows(tasks)) {
    return run_tasks(tasks,
                     [&](Task task) { mover.part_for(task).copy(pairs, 0, count, in_order); });
  }
  if (!pairs.may_repeat) {
    return run_tasks(
        tasks, [&](Task task) { mover.copy(pairs, task.begin(count), task.end(count), in_order); });
  }
  constexpr int64_t kMaxSorted = 1 << 20;
  for (int64_t first = 0; first < count; first += kMaxSorted) {
    copy_by_owner(mover, pairs.slice(first, kMaxSorted), dst.stride(0) * width_of(dst), tasks);
  }
}

}  // namespace tchk
