#include "cpp/runtime/cuda/graph/other_threads.h"

namespace tchk::gpu {

void OtherThreads::before(const ObservedOp& op, const std::optional<Invocation>& call,
                          bool is_captured) {
  if (fault_ || !op.touches_elements()) return;
  op.for_each_input([&](const Tensor& t) {
    if (written_by(!is_captured).count(storage_of(t)) == 0) return;
    fault_ = c10::str(op.name(),
                      is_captured ? " uses a tensor that another thread wrote during the capture"
                                  : " on another thread uses a tensor that the graph writes",
                      ", and replays would leave that thread's work out; do it on the capturing ",
                      "thread or before the capture, or use fuse");
  });
  if (call) call->for_each_target([&](const Tensor& t) { note_written(t, is_captured); });
}

void OtherThreads::after(const ObservedOp& op, bool is_captured) {
  if (!op.touches_elements()) return;
  op.for_each_output([&](const Tensor& t) { note_written(t, is_captured); });
}

void OtherThreads::note_written(const Tensor& t, bool is_captured) {
  // The capture does run its ops on the CPU.
  if (!t.has_storage() || (is_captured && !t.is_cuda())) return;
  written_by(is_captured).try_emplace(storage_of(t), weak_storage(t));
}

}  // namespace tchk::gpu
