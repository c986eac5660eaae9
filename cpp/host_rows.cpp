#include "cpp/host_rows.h"

#include <atomic>
#include <cstring>

#include "cpp/elements.h"
#include "cpp/parallel.h"
#include "cpp/views.h"

namespace tchk {
namespace {

struct RowPointers {
  char* target;
  const char* source;
};

// Copies one batch of rows. Its loops take the rows innermost, so that it works out each offset in
// a row only once, and reads a column-major tensor along its columns.
class BatchMover {
 public:
  BatchMover(const Tensor& dst, const Tensor& src)
      : row_(layout_of(dst.sizes(), {&dst, &src}, /*skipped_dims=*/1).ordered_by(0)),
        width_(width_of(dst)) {}

  void operator()(c10::ArrayRef<RowPointers> rows) const { move(rows, row_.rank() - 1, 0, 0); }

 private:
  void move(c10::ArrayRef<RowPointers> rows, int dim, int64_t target, int64_t source) const {
    if (dim < 0) return move_runs(rows, target, source, width_, 1, {});
    const auto& [size, strides] = row_[dim];
    const Steps steps = {strides[0] * width_, strides[1] * width_};
    if (dim == 0 && strides[0] == 1 && strides[1] == 1) {
      return move_runs(rows, target, source, size * width_, 1, {});
    }
    // Strided elements go a few at a time, so that rows with small gaps use each line once.
    const int64_t at_once = dim == 0 ? 8 : 1;
    for (int64_t i = 0; i < size; i += at_once) {
      const int64_t to = target + i * steps[0], from = source + i * steps[1];
      if (dim == 0) {
        move_runs(rows, to, from, width_, std::min(at_once, size - i), steps);
      } else {
        move(rows, dim - 1, to, from);
      }
    }
  }

  using Steps = std::array<int64_t, 2>;

  // Copies `runs` runs of `bytes` in each row, `steps` apart.
  static void move_runs(c10::ArrayRef<RowPointers> rows, int64_t target, int64_t source,
                        int64_t bytes, int64_t runs, Steps steps) {
    const auto move_all = [&](auto size) {
      for (const RowPointers& row : rows) {
        char* to = row.target + target;
        const char* from = row.source + source;
        for (int64_t i = 0; i < runs; ++i) std::memcpy(to + i * steps[0], from + i * steps[1], size);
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
};

// Which task writes a target. Targets that share a page have one owner, and the pages are hashed so
// that any pattern of targets is shared evenly.
class Owners {
 public:
  explicit Owners(int64_t row_stride_bytes)
      : shift_(std::max(0, 12 - kernels::ceil_log2(row_stride_bytes))) {}

  bool owns(Task task, int64_t target) const {
    constexpr uint32_t kGoldenRatio = 0x9e3779b9;
    const int64_t hash = static_cast<uint32_t>(target >> shift_) * kGoldenRatio;
    return hash * task.tasks >> 32 == task.number;
  }

 private:
  int shift_;
};

}  // namespace

bool are_within(HostRows rows, int64_t count, int64_t tensor_rows) {
  if (!rows.indices) return count == 0 || (rows.start >= 0 && count <= tensor_rows - rows.start);
  std::atomic<bool> are_valid = true;
  run_in_parallel(count * sizeof(int64_t), [&](Task task) {
    const auto is_valid = [=](int64_t row) { return row >= 0 && row < tensor_rows; };
    if (!std::all_of(rows.indices + task.begin(count), rows.indices + task.end(count), is_valid)) {
      are_valid = false;
    }
  });
  return are_valid;
}

void move_rows_on_host(const Tensor& dst, const Tensor& src, const HostPairs& pairs) {
  const HostRows targets = pairs.targets, sources = pairs.sources;
  const int64_t count = pairs.count;
  if (count == 0 || dst.numel() == 0) return;
  if (!targets.indices && !sources.indices) {
    dst.narrow(0, targets.start, count).copy_(src.narrow(0, sources.start, count));
    return;
  }
  // aten shares a long row among the threads itself.
  constexpr int64_t kLongRowBytes = 256 << 10;
  const int64_t row_bytes = dst.nbytes() / dst.size(0);
  if (row_bytes >= kLongRowBytes) {
    for (int64_t i = 0; i < count; ++i) dst[targets[i]].copy_(src[sources[i]]);
    return;
  }

  auto* const first_target = static_cast<char*>(dst.mutable_data_ptr());
  const auto* const first_source = static_cast<const char*>(src.const_data_ptr());
  const int64_t target_stride = dst.stride(0) * width_of(dst);
  const int64_t source_stride = src.stride(0) * width_of(src);
  const BatchMover move_batch(dst, src);
  const Owners owners(target_stride);
  run_in_parallel(count * (row_bytes + kernels::kHostLineBytes), [&](Task task) {
    // Where targets may repeat, each task looks at every pair in order and takes its own.
    const bool shares_by_target = pairs.may_repeat && task.tasks > 1;
    const int64_t end = shares_by_target ? count : task.end(count);
    constexpr size_t kBatch = 256;
    for (int64_t i = shares_by_target ? 0 : task.begin(count); i < end;) {
      int64_t taken[kBatch];
      size_t length = 0;
      // A branch here would be mispredicted.
      for (; i < end && length < kBatch; ++i) {
        taken[length] = i;
        length += !shares_by_target || owners.owns(task, targets[i]);
      }
      RowPointers rows[kBatch];
      for (size_t k = 0; k < length; ++k) {
        rows[k] = {first_target + targets[taken[k]] * target_stride,
                   first_source + sources[taken[k]] * source_stride};
      }
      move_batch({rows, length});
    }
  });
}

}  // namespace tchk
