// The routes of row copies. A DmaPlan, carried out on the CPU, must leave what copying the rows one
// by one does.
#include <cstring>

#include "cuda/transfer/route.h"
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
  list.rows = kRows;
  return list;
}

RowList range_from(int64_t start) {
  RowList range;
  range.start = start;
  range.rows = kRows;
  return range;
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
  CHECK(
      DmaPlan::find(stack, range_from(0), range_from(0), 1, {1, 0})->direct_copies().sizes.size() ==
      2);
}

// A queued download on a side stream, from the GPU's first rows to those listed.
RowJob download(int64_t row_bytes, const std::vector<int64_t>& host_rows) {
  RowJob job;
  RowTensors& tensors = job.stack.emplace_back();
  tensors = {const_cast<void*>(address(1 << 30)),
             address(1 << 20),
             {row_bytes, row_bytes},
             {},
             1,
             {},
             HostSide::kTarget};
  tensors.row.push(row_bytes, {1, 1});
  tensors.in_background = true;
  job.pairs = host_rows.size();
  job.targets = list_of(host_rows);
  job.sources = range_from(0);
  job.is_on_default_stream = false;
  job.staging_bytes = 64 << 20;
  return job;
}

template <class Change>
RowPlan::Route route_if(RowJob job, const Change& change) {
  change(job);
  return plan(job).route;
}

void long_rows_take_the_copy_engine_if_the_cpu_can_check_them() {
  const std::vector<int64_t> rows = {7, 2, 4}, bad = {7, kRows, 4};
  const RowJob job = download(128 << 10, rows);
  CHECK(plan(job).route == RowPlan::kCopyEngine);
  CHECK(plan(download(4 << 10, rows)).route == RowPlan::kRowKernels);
  CHECK(plan(download(128 << 10, bad)).route == RowPlan::kRowKernels);
  CHECK(route_if(job, [](RowJob& j) { j.targets.reset(); }) == RowPlan::kRowKernels);
  CHECK(route_if(job, [](RowJob& j) { j.is_on_default_stream = true; }) == RowPlan::kRowKernels);
  CHECK(route_if(job, [](RowJob& j) { j.is_within_host = true; }) == RowPlan::kRowKernels);
  CHECK(route_if(job, [](RowJob& j) { j.stack.clear(); }) == RowPlan::kCpu);
}

void a_full_gpu_is_asked_for_no_staging() {
  const std::vector<int64_t> rows = {4, 5, 6, 7}, scattered = {9, 1, 5, 3};
  RowJob job = download(32 << 10, rows);
  job.sources = list_of(scattered);
  CHECK(plan(job).dma->staging_bytes() == 128 << 10);
  CHECK(route_if(job, [](RowJob& j) { j.staging_bytes = 0; }) == RowPlan::kRowKernels);
}

void only_a_blocking_copy_leaves_little_or_short_rows_to_the_cpu() {
  const std::vector<int64_t> rows = {7, 2, 4};
  const auto block = [](RowJob& j) { j.stack[0].in_background = false; };
  const auto block_with_gpu_indices = [&](RowJob& j) { block(j), j.sources.reset(); };
  CHECK(plan(download(16, rows)).route == RowPlan::kRowKernels);
  CHECK(route_if(download(4 << 10, rows), block) == RowPlan::kCpu);
  CHECK(route_if(download(32 << 10, rows), block) == RowPlan::kRowKernels);
  CHECK(route_if(download(16, rows), block_with_gpu_indices) == RowPlan::kCpu);
  CHECK(route_if(download(64, rows), block_with_gpu_indices) == RowPlan::kRowKernels);
}

void two_ranges_are_one_copy() {
  const auto ranges = [](int64_t row_bytes) {
    RowJob job = download(row_bytes, {0, 0, 0, 0});
    job.targets = range_from(3);
    job.narrow_to_ranges();
    return job;
  };
  const RowJob job = ranges(5 << 20);
  const DmaCopies copies = plan(job).dma->direct_copies();
  CHECK(copies.sizes == std::vector<size_t>({16 << 20, 4 << 20}));
  CHECK(copies.targets[0] == address((1 << 30) + (15 << 20)));
  CHECK(route_if(job, [](RowJob& j) { j.is_on_default_stream = true; }) == RowPlan::kRanges);
  CHECK(route_if(ranges(4), [](RowJob& j) { j.stack[0].in_background = false; }) ==
        RowPlan::kRanges);

  RowJob stacked = download(64, {0, 0, 0, 0});
  stacked.stack.push_back(stacked.stack[0]);
  stacked.targets = range_from(3);
  stacked.narrow_to_ranges();
  CHECK(plan(stacked).route == RowPlan::kRanges && stacked.pairs == 4);
  CHECK(stacked.stack[1].target == address((1 << 30) + 3 * 64));
}

}  // namespace

int main() {
  run("transfer",
      {plans_move_the_same_bytes, neighbours_are_merged, tensors_that_adjoin_are_not_merged,
       long_rows_take_the_copy_engine_if_the_cpu_can_check_them, a_full_gpu_is_asked_for_no_staging,
       only_a_blocking_copy_leaves_little_or_short_rows_to_the_cpu, two_ranges_are_one_copy});
}
