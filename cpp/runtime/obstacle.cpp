#include "cpp/runtime/obstacle.h"

#include <utility>

#include "cpp/compat.h"

namespace tchk {
namespace {

thread_local std::optional<Obstacle> first_obstacle;

constexpr const char* kKeepOnGpu =
    "keep the value in a GPU tensor, and read it after the replay with to_host";
constexpr const char* kFixSizes =
    "use nonzero_padded, masked_select_padded, masked_fill or where, whose sizes do not depend on "
    "the data";
constexpr const char* kUploadFirst =
    "make the tensor on the GPU, or move it there beforehand with to_device";

// What is left of "aten::index_put_" or "tch_kernels::nonzero".
std::string_view bare(std::string_view op) { return op.substr(op.find("::") + 2); }

const char* usual_fix(std::string_view op) {
  if (op.empty()) return "do that before or after the replay";
  for (const std::string_view start : {"nonzero", "argwhere", "where", "masked_select", "index"}) {
    if (compat::starts_with(bare(op), start)) return kFixSizes;
  }
  if (op.find("unique") != op.npos) return "sort, and compare each element with the one before it";
  if (bare(op) == "masked_scatter_") return "give it a source as large as its target";
  return "call it before or after the replay";
}

}  // namespace

std::string Obstacle::explain(std::string_view op) const {
  return c10::str(op.empty() ? "a call" : op, " ", reason, ", which a graph cannot do; ",
                  fix ? fix : usual_fix(op));
}

std::optional<Obstacle> obstacle_in(const Invocation& call) {
  if (!call.waits()) return std::nullopt;
  if (call.op.name == "aten::copy_") {
    return call.operands().front().is_written
               ? Obstacle{"waits for the GPU to copy a tensor from the CPU", kUploadFirst}
               : Obstacle{"waits for the GPU to copy a tensor to the CPU", kKeepOnGpu};
  }
  if (call.op.kind != OpTraits::Kind::kWait) return std::nullopt;
  const bool returns_value = call.op.handle.hasTag(at::Tag::data_dependent_output);
  return Obstacle{"waits for the GPU", returns_value ? kKeepOnGpu : nullptr};
}

void note_obstacle(const Obstacle& obstacle) {
  if (!first_obstacle) first_obstacle = obstacle;
}

std::optional<Obstacle> take_obstacle() { return std::exchange(first_obstacle, std::nullopt); }

}  // namespace tchk
