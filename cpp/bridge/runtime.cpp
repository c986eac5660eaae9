// Streams, graphs, memory and the machine, as Rust asks about them.
#include "cpp/bridge/casts.h"
#include "cpp/bridge/entry.h"
#include "cpp/compat.h"
#include "cpp/core/checks.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/devices.h"
#include "cpp/runtime/graph.h"
#include "cpp/runtime/memory.h"
#include "cpp/runtime/stream.h"

namespace tchk::bridge {
namespace {

using deferred::Reason;

// The stream, with all the work on it that `fuse` had put off.
const Stream& flushed(const Stream& stream, Reason reason, const char* function) {
  deferred::flush_all({reason, function}, stream.unwrap());
  return stream;
}

// The device, with all the memory taken and freed that this thread's ops would have by now.
c10::Device accounted(int64_t device) {
  deferred::flush({Reason::kOwnFunction, "memory"});
  return device_of(device);
}

}  // namespace

std::shared_ptr<Stream> new_stream(int64_t device, int32_t priority) {
  std::shared_ptr<Stream> stream = runtime::new_stream(device_of(device), priority);
  deferred::note_second_stream();
  deferred::forget_exposure(stream->unwrap());
  return stream;
}

std::shared_ptr<Stream> current_stream(int64_t device) {
  return runtime::current_stream(device_of(device));
}

size_t expose_stream(const Stream& stream) {
  deferred::expose(stream.unwrap());
  deferred::Queue::flush_all({Reason::kPointer, "Stream::as_raw"}, stream.unwrap());
  return stream.handle();
}

EventPtr record_event(const Stream& stream) {
  return flushed(stream, Reason::kStream, "Stream::record").record();
}

void wait_for_event(const Stream& stream, const Event& event) {
  flushed(stream, Reason::kStream, "Stream::wait").wait(event);
}

bool is_stream_done(const Stream& stream) {
  return flushed(stream, Reason::kWait, "Stream::is_done").is_done();
}

void synchronize_stream(const Stream& stream) {
  flushed(stream, Reason::kWait, "Stream::synchronize").synchronize();
}

void keep_alive(const Stream& stream, const Tensor& t) {
  require_data(t, "t");
  if (!t.is_cuda()) invalid("`t` must be on a CUDA device, but is on ", t.device());
  const deferred::Pause pause({Reason::kStream, "Stream::keep_alive"}, {&t});
  stream.keep_alive(t);
}

std::unique_ptr<Graph> begin_capture(int64_t device) {
  // The capture would otherwise have to launch what it needs of other threads' earlier ops.
  deferred::flush_all({Reason::kOwnFunction, "Graph::capture"});
  return runtime::begin_capture(device_of(device));
}

EventPtr replay(Graph& graph) {
  const Entry entry(TCHK_OP("Graph::replay"), {});
  runtime::refuse_in_capture("is a graph itself");
  if (const std::optional<std::string> change = graph.find_change()) invalid(*change);
  deferred::Queue::flush_all({Reason::kOwnFunction, "Graph::replay"},
                             current_stream_of(graph.device()));
  return graph.replay();
}

uint64_t allocated_bytes(int64_t device) { return runtime::allocated_bytes(accounted(device)); }

uint64_t reserved_bytes(int64_t device) { return runtime::reserved_bytes(accounted(device)); }

uint64_t free_bytes(int64_t device) { return runtime::free_bytes(accounted(device)); }

uint64_t peak_bytes(int64_t device) { return runtime::peak_bytes(accounted(device)); }

void reset_peak(int64_t device) { runtime::reset_peak(accounted(device)); }

void empty_cache() {
  deferred::Queue::flush_all({Reason::kOwnFunction, "memory::empty_cache"});
  deferred::PlanCache::clear_all();
  forget_dropped_bases();
  runtime::empty_cache();
}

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
