// A step by aten's ops, a variable at a time. On a GPU it never waits, and a graph can replay it.
#pragma once

#include "cpp/ops/optim/variable.h"

namespace tchk::optim::stock {

Tensor gradient_norm(const Variable& variable);
void clip_by_value(const Variable& variable, double max);
// `norm` is that of all gradients.
void clip_by_norm(const Variable& variable, double max, const Tensor& norm);
void step(const Variable& variable, const Rule& rule, const Tensor& settings);

}  // namespace tchk::optim::stock
