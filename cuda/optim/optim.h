// An optimizer's step over many tensors at once.
//
// The kernels find the tensors in a table in GPU memory. All that changes from step to step is read
// there too, so a graph can replay them.
//
//   variable   0 (9,000 elements)   1 (768)   2 (4,096)
//   tiles      0 1 2                3         4            a block for each, of 4,096 elements
#pragma once

#include "cuda/core/launch.h"
#include "cuda/device/dtype.h"
#include "cuda/optim/tuning.h"

namespace tchk::kernels {

enum class Algorithm : uint8_t { kSgd, kAdam, kAdamW };

// The part of an optimizer's configuration that never changes.
struct Rule {
  Algorithm algorithm;
  bool nesterov;
  bool amsgrad;
  double dampening;
  double beta2;
  double eps;
};

// The part that each group can change between steps. Adam's momentum is beta1.
struct Settings {
  double lr;
  double momentum;
  double weight_decay;
};

constexpr int kMaxBuffers = 3;

// An entry of the table. Its tensors are dense, in one order, and overlap no others.
struct Variable {
  void* weight;
  void* gradient;
  // SGD's momentum, or Adam's running means of the gradient and of its square, and then amsgrad's
  // maximum of the latter. Every variable of a table has as many.
  float* buffers[kMaxBuffers];
  // How many steps have updated the buffers.
  int64_t* steps;
  const Settings* settings;
  int64_t elements;
  // One past its last tile.
  uint32_t end_tile;
  // Of the weight and the gradient: f32, bf16 or f16.
  Dtype dtype;
};

struct Table {
  const Variable* variables;
  uint32_t count;
  uint32_t tiles;
};

// An empty variable has one too, which does nothing.
constexpr uint32_t tiles_of(int64_t elements) {
  return static_cast<uint32_t>(std::max<int64_t>(1, ceil_div(elements, tuning::kOptimTile)));
}

enum class ClipKind : uint8_t { kNone, kValue, kNorm };

// What is done to the gradients, in place, before they are used.
struct Clip {
  ClipKind kind = ClipKind::kNone;
  float max = 0;
  // For kNorm and for scaled gradients, the norm of all gradients, on the GPU.
  const float* norm = nullptr;
  // The inverse of the loss scale there, if there is one. The gradients then stay scaled, where
  // `max` and `norm` are not, and nothing is done unless the norm is finite.
  const float* inverse_scale = nullptr;
};

// Added to the norm before dividing by it, as tch does.
constexpr double kNormEpsilon = 1e-6;

// What one step multiplies by, for one variable. They are worked out in f64.
struct Factors {
  // Of the weight: what AdamW keeps of it, or what the others add to the gradient.
  float decay;
  // Of the first buffer and of the gradient, in the new first buffer.
  float momentum;
  float gradient_share;
  // Adam's bias correction for the root of its second buffer.
  float correction;
  float step_size;
};

// How many variables fit in the arguments of one launch.
constexpr size_t kVariablesInLaunch = (kMaxArgumentBytes - kVectorBytes) / sizeof(Variable);

// Two ways to fill a table. The first hands the entries over as arguments, of which a graph keeps
// its own copy. The second takes one launch for any number of entries, which lie in pinned memory.
TCHK_LAUNCHER(write_table(Variable* table, const Variable* entries, size_t count, Stream stream));
TCHK_LAUNCHER(fetch_table(Variable* table, const Variable* entries, size_t count, Stream stream));

// The L2 norm of all the gradients. The order of its sums depends on their sizes alone. `partials`
// is scratch for a float per tile, and `inverse_scale` is as in `Clip`.
TCHK_LAUNCHER(gradient_norm(float* norm, const Table& table, const float* inverse_scale,
                            float* partials, Stream stream));
TCHK_LAUNCHER(clip_gradients(const Table& table, const Clip& clip, Stream stream));
// Clips and updates in one pass, and adds 1 to `total_steps`. `factors` is scratch for each
// variable.
TCHK_LAUNCHER(step(const Table& table, const Rule& rule, int buffers, const Clip& clip,
                   int64_t* total_steps, Factors* factors, Stream stream));

}  // namespace tchk::kernels
