#include "cpp/ops/transfer/host_tensor.h"

#include "cpp/core/checks.h"
#include "cpp/core/dispatcher.h"
#include "cpp/core/elements.h"
#include "cpp/ops/transfer/pinned.h"
#include "cpp/runtime/capture.h"
#include "cpp/runtime/error.h"
#include "cpp/runtime/host_memory.h"
#include "cpp/runtime/stream.h"

namespace tchk {
namespace {

void require_sole_owner(const Tensor& host) {
  // A view keeps its base alive, and that is harmless if nothing else can reach the base.
  const bool has_private_base = host.is_view() && host._base().use_count() == 1 &&
                                host._base().storage().is_alias_of(host.storage());
  if (host.use_count() != 1 || host.storage().use_count() != (has_private_base ? 2u : 1u)) {
    invalid("a HostTensor must be the only handle to its storage, but an alias of it is alive: ",
            "drop the view, shallow clone or graph that holds it");
  }
}

}  // namespace

void prepare_to_queue(const Tensor& host) {
  runtime::refuse_in_capture("touches host memory");
  require_data(host, "self");
  require_sole_owner(host);
  pin_in_place(host);
}

c10::Device queue_device(c10::Device operands, const EventPtr& after) {
  return operands.is_cpu() && after && !after->is_done() ? after->device() : operands;
}

void prepare_to_drop(const Tensor& host, const EventPtr& last) {
  if (!runtime::is_borrowed(host.storage())) return runtime::unpin_in_background(host.storage());
  // Its lender may free the memory next.
  if (last) last->drain();
}

const uint8_t* lend_elements(const Tensor& host, at::ScalarType dtype) {
  require_data(host, "self");
  if (!host.is_cpu()) invalid("the tensor must be on the CPU, but is on ", host.device());
  require_sole_owner(host);
  // An alias on another thread may have begun one since the caller waited.
  if (const EventPtr end = runtime::after_stock_copies(host, nullptr)) end->synchronize();
  if (dtype != host.scalar_type()) {
    invalid("`T` must match the dtype, ", host.scalar_type(), ", but stands for ", dtype);
  }
  if (!host.is_contiguous()) {
    invalid("the tensor must be contiguous, but has shape ", host.sizes(), " and strides ",
            host.strides());
  }
  if (host.is_neg()) invalid("the tensor must store its values, but is a lazily negated view");
  const auto* data = static_cast<const uint8_t*>(host.const_data_ptr());
  if (!is_aligned(host)) {
    invalid("the tensor's memory must be aligned to its elements, but is not");
  }
  return data;
}

uint8_t* lend_elements_to_write(const Tensor& host, at::ScalarType dtype) {
  lend_elements(host, dtype);
  require_writable(host, "self");
  bump_version(host);
  // This resolves copy-on-write, and so may move the storage.
  return static_cast<uint8_t*>(host.mutable_data_ptr());
}

}  // namespace tchk
