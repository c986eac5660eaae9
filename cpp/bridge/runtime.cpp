// Streams, graphs, memory and the machine, as Rust asks about them.
#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/compat.h"
#include "cpp/core/checks.h"

namespace tchk::bridge {

std::shared_ptr<Stream> new_stream(int64_t device, int32_t priority) {
  return runtime::new_stream(device_of(device), priority);
}

std::shared_ptr<Stream> current_stream(int64_t device) {
  return runtime::current_stream(device_of(device));
}

void keep_alive(const Stream& stream, const Tensor& t) {
  require_data(t, "t");
  if (!t.is_cuda()) invalid("`t` must be on a CUDA device, but is on ", t.device());
  stream.keep_alive(t);
}

std::unique_ptr<Graph> begin_capture(int64_t device) {
  return runtime::begin_capture(device_of(device));
}

EventPtr replay(Graph& graph) {
  const Entry entry(TCHK_OP("Graph::replay"), {});
  runtime::refuse_in_capture("is a graph itself");
  if (const std::optional<std::string> change = graph.find_change()) invalid(*change);
  return graph.replay([] {}, [] {});
}

uint64_t allocated_bytes(int64_t device) { return runtime::allocated_bytes(device_of(device)); }

uint64_t reserved_bytes(int64_t device) { return runtime::reserved_bytes(device_of(device)); }

uint64_t free_bytes(int64_t device) { return runtime::free_bytes(device_of(device)); }

uint64_t peak_bytes(int64_t device) { return runtime::peak_bytes(device_of(device)); }

void reset_peak(int64_t device) { runtime::reset_peak(device_of(device)); }

CudaFacts cuda_facts() {
  const runtime::CudaFacts found = runtime::cuda_facts();
  CudaFacts facts = {found.runtime_version, found.driver_version, to_rust(found.failure), {}};
  for (const runtime::GpuFacts& gpu : found.gpus) {
    facts.gpus.push_back({to_rust(gpu.name), gpu.major, gpu.minor, gpu.bytes, gpu.refuses_kernels});
  }
  return facts;
}

rust::String libtorch_version() { return TORCH_VERSION; }

}  // namespace tchk::bridge
