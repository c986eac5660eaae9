#include "cpp/deferred/plan_graph.h"

#include "cpp/deferred/launcher.h"
#include "cpp/runtime/stream.h"
#include "cuda/map/ranges.h"

namespace tchk::deferred {
namespace {

using Copies = c10::SmallVector<kernels::RangeCopy, 32>;

void launch(const Copies& copies, c10::Device device) {
  runtime::check(kernels::copy_ranges(copies.data(), copies.size(), runtime::stream_of(device)));
}

char* start_of(const c10::Storage& storage) { return static_cast<char*>(storage.mutable_data()); }

}  // namespace

std::unique_ptr<PlanGraph> PlanGraph::capture(const Plan& plan, const Steps& steps,
                                              const std::vector<bool>& moves, ReplayPool& pool,
                                              c10::function_ref<void()> drop_outgrown) {
  auto made = std::make_unique<PlanGraph>();
  // Neither the profiler nor a user's observer is to see ops that do not run.
  const at::DisableRecordFunctionGuard unobserved;
  made->graph_ = pool.capture([&] { made->record(plan, steps, moves); }, drop_outgrown);
  return made->graph_ ? std::move(made) : nullptr;
}

void PlanGraph::record(const Plan& plan, const Steps& steps, const std::vector<bool>& moves) {
  inputs_.clear();
  results_.clear();
  Launcher launcher(plan);
  for (uint32_t b = 0; b < plan.buffers.size(); ++b) {
    const Buffer& buffer = plan.buffers[b];
    if (!buffer.is_input()) continue;
    if (!moves[b]) {
      launcher.memory[b].storage = buffer.storage;
      continue;
    }
    const auto& [copy, origin] = launcher.memory_of(b);
    inputs_.push_back({b, start_of(copy) + (buffer.touched.begin - origin)});
  }

  const auto is_copied_out = [&](uint32_t b) {
    const Buffer& buffer = plan.buffers[b];
    return buffer.is_input() ? !buffer.written.is_empty() : static_cast<bool>(buffer.storage);
  };
  size_t done = 0;
  launcher.launch(steps, done, [&](uint32_t b) {
    if (!is_copied_out(b)) launcher.memory[b] = {};
  });
  for (uint32_t b = 0; b < plan.buffers.size(); ++b) {
    if (plan.buffers[b].is_input() || !is_copied_out(b)) continue;
    results_.push_back({b, start_of(launcher.memory_of(b).storage)});
  }
}

bool PlanGraph::replay(Plan& plan) const {
  Copies in, out;
  for (const auto& [b, address] : inputs_) {
    const Buffer& input = plan.buffers[b];
    in.push_back({address, input.address(), static_cast<size_t>(input.touched.bytes())});
    if (input.written.is_empty()) continue;
    const int64_t skipped = input.written.begin - input.touched.begin;
    out.push_back(
        {input.address() + skipped, address + skipped, static_cast<size_t>(input.written.bytes())});
  }
  std::vector<c10::DataPtr> memory;
  memory.reserve(results_.size());
  try {
    for (const auto& [b, address] : results_) {
      const auto bytes = static_cast<size_t>(plan.buffers[b].touched.bytes());
      out.push_back({memory.emplace_back(c10::GetAllocator(at::kCUDA)->allocate(bytes)).get(),
                     address, bytes});
    }
  } catch (const c10::OutOfMemoryError&) {
    return false;
  }

  launch(in, plan.stream.device());
  graph_->launch();
  launch(out, plan.stream.device());
  for (size_t i = 0; i < results_.size(); ++i) {
    deliver(plan.buffers[results_[i].buffer], std::move(memory[i]));
  }
  return true;
}

}  // namespace tchk::deferred
