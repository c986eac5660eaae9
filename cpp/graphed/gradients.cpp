#include "cpp/graphed/gradients.h"

#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/empty_like.h>

#include <unordered_map>

#include "cpp/graphed/buffers.h"
#include "cpp/runtime/runtime.h"

namespace tchk::graphed {
namespace {

// All of a thread's graphs hold a gradient through one handle, so that any other is the program's.
class SharedHandles {
 public:
  SharedHandles() {
    for (auto at = handles().begin(); at != handles().end();) {
      at = at->second.expired() ? handles().erase(at) : std::next(at);
    }
  }

  std::shared_ptr<Tensor> of(const Tensor& t) {
    std::weak_ptr<Tensor>& known = handles()[t.unsafeGetTensorImpl()];
    std::shared_ptr<Tensor> handle = known.lock();
    if (!handle) known = handle = std::make_shared<Tensor>(t);
    return handle;
  }

 private:
  using Map = std::unordered_map<const c10::TensorImpl*, std::weak_ptr<Tensor>>;

  static Map& handles() {
    thread_local Map map;
    return map;
  }
};

// Many copies in a few launches.
class Copies {
 public:
  void add(Tensor target, Tensor source) {
    targets_.push_back(std::move(target));
    sources_.push_back(std::move(source));
  }
  void run() const {
    if (!targets_.empty()) at::_foreach_copy_(targets_, sources_);
  }

 private:
  std::vector<Tensor> targets_, sources_;
};

}  // namespace

std::vector<bool> gradient_pattern(const std::vector<WeakTensor>& parameters) {
  std::vector<bool> pattern;
  for (const WeakTensor& parameter : parameters) {
    pattern.push_back(gradient_of(parameter).defined());
  }
  return pattern;
}

Gradients::Gradients(const std::vector<WeakTensor>& parameters) {
  SharedHandles shared;
  for (const WeakTensor& parameter : parameters) {
    const Tensor gradient = gradient_of(parameter);
    fields_.push_back({parameter, gradient.defined(), shared.of(gradient)});
  }
}

void Gradients::learn(c10::function_ref<bool(const Tensor&)> was_used) {
  for (Field& field : fields_) {
    const Tensor gradient = gradient_of(field.parameter);
    field.is_replaced = !gradient.is_same(*field.found);
    if (field.is_replaced && gradient.has_storage()) field.made = borrowed(gradient);
  }
  undo();
  for (Field& field : fields_) {
    if (!was_used(*field.found)) field.found.reset();
  }
}

void Gradients::undo() {
  if (std::exchange(is_undone_, true)) return;
  for (const Field& field : fields_) {
    const Tensor parameter = locked(field.parameter);
    if (parameter.defined()) parameter.mutable_grad() = *field.found;
  }
}

bool Gradients::fit_graph() const {
  return std::all_of(fields_.begin(), fields_.end(), [](const Field& field) {
    const Tensor gradient = gradient_of(field.parameter);
    if (gradient.defined() != field.was_filled) return false;
    if (!field.found || gradient.is_same(*field.found)) return true;
    const Tensor& found = *field.found;
    return found.use_count() == 1 && runtime::count_owners(weak_storage(found)) == 1 &&
           gradient.has_storage() && gradient.sizes() == found.sizes() &&
           gradient.dtype() == found.dtype();
  });
}

void Gradients::copy_in() const {
  Copies copies;
  for (const Field& field : fields_) {
    if (!field.found) continue;
    const Tensor gradient = gradient_of(field.parameter);
    if (!gradient.is_same(*field.found)) copies.add(*field.found, gradient);
  }
  copies.run();
}

std::vector<Tensor> Gradients::allocate() const {
  std::vector<Tensor> allocated(fields_.size());
  // The gradients that get replaced give their memory to their successors. They go last, so that
  // none is lost if the others do not fit.
  for (const bool was_filled : {false, true}) {
    for (size_t i = 0; i < fields_.size(); ++i) {
      const Field& field = fields_[i];
      if (field.was_filled != was_filled || !field.made.defined()) continue;
      const Tensor parameter = locked(field.parameter);
      if (!parameter.defined()) continue;
      parameter.mutable_grad().reset();
      allocated[i] = at::empty_like(field.made);
    }
  }
  return allocated;
}

void Gradients::copy_out(const std::vector<Tensor>& allocated) const {
  Copies copies;
  for (size_t i = 0; i < fields_.size(); ++i) {
    const Field& field = fields_[i];
    const Tensor parameter = locked(field.parameter);
    if (!parameter.defined()) continue;
    Tensor& gradient = parameter.mutable_grad();
    if (field.is_replaced) {
      gradient = allocated[i];
      if (gradient.defined()) copies.add(gradient, field.made);
    } else if (field.found && !gradient.is_same(*field.found)) {
      copies.add(gradient, *field.found);
    }
  }
  copies.run();
}

}  // namespace tchk::graphed
