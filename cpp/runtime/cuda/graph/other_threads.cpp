#include "cpp/runtime/cuda/graph/other_threads.h"

namespace tchk::gpu {

void OtherThreads::note_inputs(const ObservedOp& op, bool is_captured) {
  if (fault_ || !op.touches_elements()) return;
  op.for_each_input([&](const Tensor& t) {
    if (written_by(!is_captured).count(storage_of(t)) == 0) return;
    fault_ = c10::str(op.name(),
                      is_captured ? " uses a tensor that another thread wrote during the capture"
                                  : " on another thread uses a tensor that the graph writes",
                      ", and replays would leave that thread's work out; do it on the capturing ",
                      "thread or before the capture, or use fuse");
  });
}

void OtherThreads::note_outputs(const ObservedOp& op, bool is_captured) {
  if (!op.touches_elements()) return;
  op.for_each_output([&](const Tensor& t) {
    // The capture does run its ops on the CPU.
    if (!t.has_storage() || (is_captured && !t.is_cuda())) return;
    written_by(is_captured).try_emplace(storage_of(t), weak_storage(t));
  });
}

}  // namespace tchk::gpu
