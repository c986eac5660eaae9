// A DmaPlan, carried out on the CPU, must leave what copying the rows one by one does.
#include <cstring>

#include "cuda/transfer/dma_plan.h"
#include "tests/planning/check.h"

namespace {

using namespace tchk::kernels;

constexpr int64_t kRows = 12;

void move_row(const RowTensors& tensors, int64_t target, int64_t source) {
  for (int64_t position = 0; position < tensors.row.numel(); ++position) {
    const auto element = [&](int operand, int64_t row) {
      const int64_t offset = offset_by_division(tensors.row, position, operand);
      return reinterpret_cast<char*>(tensors.row_address(operand, row)) + offset * tensors.width;
    };
    std::memcpy(element(0, target), element(1, source), tensors.width);
  }
}

void make_copies(const DmaCopies& copies) {
  for (size_t i = 0; i < copies.sizes.size(); ++i) {
    std::memcpy(copies.targets[i], copies.sources[i], copies.sizes[i]);
  }
}

void carry_out(const DmaPlan& plan) {
  if (plan.staged_rows() == 0) return make_copies(plan.direct_copies());
  std::vector<char> staging(plan.staging_bytes());
  const bool has_list = !plan.are_gpu_rows_consecutive();
  for (int64_t first = 0; first < plan.count(); first += plan.staged_rows()) {
    if (!plan.writes_host()) make_copies(plan.staged_copies(first, staging.data()));
    for (const RowTensors& tensors :
         plan.staged_stack(staging.data(), has_list ? 0 : plan.gpu_row(first))) {
      for (int64_t at = 0; at < std::min(plan.staged_rows(), plan.count() - first); ++at) {
        const int64_t row = has_list ? plan.gpu_row(first + at) : at;
        plan.writes_host() ? move_row(tensors, at, row) : move_row(tensors, row, at);
      }
    }
    if (plan.writes_host()) make_copies(plan.staged_copies(first, staging.data()));
  }
}

// Rows of [height, length] in `memory`, where either side may be transposed or have gaps.
RowStack random_stack(std::vector<char>& memory) {
  const int64_t count = 1 + below(3), height = 2, length = below(2) ? 64 : 4096;
  const int64_t row = height * length, width = 2;
  const int host = below(2), gpu = 1 - host;
  const bool host_is_by_tensor = below(5) == 0, host_is_transposed = below(4) == 0;
  const int64_t host_step = (host_is_by_tensor ? 2 * kRows * row : row) + 8 * (below(6) == 0);
  const int64_t host_stride = (host_is_by_tensor ? row : count * host_step) + 8 * (below(5) == 0);
  const int64_t part = 2 * kRows * (row + 32) * width;
  memory.resize(2 * count * part);
  for (size_t at = 0; at < memory.size(); at += 7) memory[at] = generator();

  RowStack stack(count);
  for (int64_t i = 0; i < count; ++i) {
    RowTensors& tensors = stack[i];
    tensors.width = width;
    tensors.host_side = host == 0 ? HostSide::kTarget : HostSide::kSource;
    tensors.move_to(host, address_of(memory.data()) + i * host_step * width);
    tensors.move_to(gpu, address_of(memory.data()) + (count + i) * part);
    tensors.row_strides[host] = host_stride;
    tensors.row_strides[gpu] = below(4) == 0 ? 2 * row : row;
    Layout<2>::Offsets inner, outer;
    for (const int side : {host, gpu}) {
      const bool is_transposed = side == host ? host_is_transposed : below(4) == 0;
      inner[side] = is_transposed ? height : 1;
      outer[side] = is_transposed ? 1 : length;
    }
    tensors.row.push(length, inner);
    tensors.row.push(height, outer);
  }
  return stack;
}

std::vector<int64_t> random_rows(int64_t count) {
  std::vector<int64_t> rows = {below(3)};
  const int64_t jumps_in_four = below(3);
  while (static_cast<int64_t>(rows.size()) < count) {
    rows.push_back(below(4) < jumps_in_four ? below(kRows) : (rows.back() + 1) % kRows);
  }
  return rows;
}

RowList list_of(const std::vector<int64_t>& rows) {
  RowList list;
  list.indices = rows.data();
  list.index_width = sizeof(int64_t);
  list.stride = 1;
  return list;
}

void plans_move_the_same_bytes() {
  int direct = 0, staged = 0, in_batches = 0, declined = 0;
  std::vector<char> memory;
  for (int trial = 0; trial < 1000; ++trial) {
    const RowStack stack = random_stack(memory);
    const int64_t count = 1 + below(kRows);
    const std::vector<int64_t> targets = random_rows(count), sources = random_rows(count);
    const DmaLimits limits = {int64_t{256} << below(9), below(4) * below(100'000)};
    const auto plan = DmaPlan::find(stack, list_of(targets), list_of(sources), count, limits);
    declined += !plan;
    if (!plan) continue;
    CHECK(plan->staging_bytes() <= limits.staging_bytes);
    ++(plan->staged_rows() == 0              ? direct
       : plan->staged_rows() < plan->count() ? in_batches
                                             : staged);

    const std::vector<char> before = memory;
    for (const RowTensors& tensors : stack) {
      for (int64_t at = 0; at < count; ++at) move_row(tensors, targets[at], sources[at]);
    }
    const std::vector<char> expected = memory;
    std::copy(before.begin(), before.end(), memory.begin());
    carry_out(*plan);
    CHECK(memory == expected);
  }
  CHECK(direct > 20 && staged > 20 && in_batches > 20 && declined > 20);
}

void neighbours_are_merged() {
  RowStack stack(1);
  stack[0] = {const_cast<void*>(address(1 << 30)),
              address(1 << 20),
              {1 << 14, 1 << 14},
              {},
              1,
              {},
              HostSide::kTarget};
  stack[0].row.push(1 << 14, {1, 1});
  const std::vector<int64_t> host = {9, 5, 4, 6}, gpu = {3, 8, 7, 2};
  const auto plan_for = [&](int64_t shortest, int64_t staging) {
    return DmaPlan::find(stack, list_of(host), list_of(gpu), 4, {shortest, staging});
  };
  using Sizes = std::vector<size_t>;
  CHECK(plan_for(1 << 14, 0)->direct_copies().sizes == Sizes({2 << 14, 1 << 14, 1 << 14}));
  CHECK(plan_for(2 << 14, 1 << 20)->staged_copies(0, nullptr).sizes == Sizes({3 << 14, 1 << 14}));
  CHECK(!plan_for(2 << 14, 0) && !plan_for(3 << 14, 1 << 20));
}

void tensors_that_adjoin_are_not_merged() {
  RowStack stack(2);
  for (int i = 0; i < 2; ++i) {
    stack[i] = {const_cast<void*>(address((8 + i) << 20)),
                address((1 + i) << 20),
                {2 << 20, 1 << 20},
                {},
                1,
                {},
                HostSide::kTarget};
    stack[i].row.push(1 << 20, {1, 1});
  }
  CHECK(DmaPlan::find(stack, {}, {}, 1, {1, 0})->direct_copies().sizes.size() == 2);
}

}  // namespace

int main() {
  run("transfer",
      {plans_move_the_same_bytes, neighbours_are_merged, tensors_that_adjoin_are_not_merged});
}
