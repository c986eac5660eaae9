// A step by our kernels, which take all the variables of one GPU at once.
#pragma once

#include "cpp/core/launch.h"
#include "cpp/ops/optim/variable.h"

namespace tchk::optim {

// Variables that have a gradient, by who updates them.
struct Division {
  std::vector<const Variable*> fused;
  std::vector<const Variable*> stock;
  // Why the first of `stock` is there.
  std::optional<Decline> reason;
};

// The kernels run on `device`, which has the settings.
Division divide(Variables variables, c10::Device device);

// A table of variables on the GPU. Its methods queue work on the current stream, and the last two
// allocate nothing.
class FusedVariables {
 public:
  // `variables` is not empty, and outlives this.
  FusedVariables(Variables variables, const Tensor& settings);

  // `inverse_scale` is as in `Clip`.
  void write_gradient_norm(const Tensor& norm, const float* inverse_scale);
  void clip(const Clip& clip);
  void step(const Rule& rule, size_t buffers, const Clip& clip, const Tensor& total_steps);

 private:
  template <class T>
  T* scratch(size_t count) {
    return static_cast<T*>(launch_.scratch(count * sizeof(T)));
  }
  void upload(kernels::Variable* table, const std::vector<kernels::Variable>& entries);

  Variables variables_;
  Launch launch_;
  kernels::Table table_ = {};
  kernels::Factors* factors_;
};

}  // namespace tchk::optim
