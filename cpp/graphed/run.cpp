#include "cpp/graphed/run.h"

#include "cpp/graphed/buffers.h"
#include "cpp/graphed/tracer.h"
#include "cpp/runtime/modes.h"

namespace tchk::graphed {
namespace {

std::vector<Tensor> handles_of(TensorPtrs tensors) {
  std::vector<Tensor> handles;
  for (const Tensor* t : tensors) handles.push_back(*t);
  return handles;
}

Tensor copy_of(const Tensor& result) {
  if (!result.defined()) return result;
  // A capture around this call would take a `clone` for the start of an optimizer's state.
  return (result.requires_grad() ? result.detach() : result)
      .to(result.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
}

class EagerRun : public Run {
 public:
  explicit EagerRun(TensorPtrs inputs) : inputs_(handles_of(inputs)) {
    for (const Tensor& input : inputs_) keep_for_current_stream(input);
  }

  std::vector<Tensor> arguments() const override { return inputs_; }

  void receive(TensorPtrs results) override {
    for (const Tensor* result : results) {
      results_.push_back(hand_over(copy_of(*result), result->requires_grad()));
    }
  }

  Pending finish() override {
    modes_.keep_changes();
    return {nullptr, std::move(results_)};
  }

 protected:
  std::vector<Tensor> inputs_;

 private:
  ModeGuard modes_;
  std::vector<Tensor> results_;
};

// A trace has to tell an input from the same tensor passed again, or closed over.
std::vector<Tensor> aliases_of(TensorPtrs inputs) {
  std::vector<Tensor> aliases;
  // An alias would not show the gradient that a backward pass leaves.
  for (const Tensor* t : inputs) aliases.push_back(is_parameter(*t) ? *t : t->alias());
  return aliases;
}

class Rehearsal final : public EagerRun {
 public:
  Rehearsal(TensorPtrs inputs, const Trace* earlier)
      : EagerRun(inputs), aliases_(aliases_of(inputs)), tracer_(pointers_to(aliases_), earlier) {}

  std::vector<Tensor> arguments() const override { return aliases_; }

  void receive(TensorPtrs results) override {
    tracer_.stop(results);
    EagerRun::receive(results);
  }

  Pending finish() override {
    trace = std::make_shared<Trace>(tracer_.finish());
    // The function has reshaped an input in place. That is refused, but this run is whole.
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].sizes() != aliases_[i].sizes() ||
          inputs_[i].strides() != aliases_[i].strides()) {
        inputs_[i].set_data(aliases_[i]);
      }
    }
    return EagerRun::finish();
  }

 private:
  std::vector<Tensor> aliases_;
  Tracer tracer_;
};

class CapturedRun final : public Run {
 public:
  CapturedRun(TensorPtrs inputs, const Trace& rehearsal, const Replayer* sibling)
      : inputs_(handles_of(inputs)), gradients_(rehearsal.parameters) {
    const CaptureOptions options = {/*is_rehearsed=*/true,
                                    sibling ? sibling->graph.get() : nullptr};
    graph_ = runtime::begin_capture(rehearsal.gpu.value(), options);
    for (const Tensor& input : inputs_) stand_ins_.push_back(stand_in_for(input));
    tracer_.emplace(pointers_to(stand_ins_), &rehearsal);
  }

  ~CapturedRun() override { gradients_.undo(); }

  std::vector<Tensor> arguments() const override { return stand_ins_; }

  void receive(TensorPtrs results) override {
    tracer_->stop(results);
    // These keep their memory from each other.
    std::vector<Tensor> sources;
    for (const Tensor* result : results) {
      Tensor buffer = *result;
      if (buffer.is_cuda() && buffer.has_storage()) {
        // The op shows the graph a result that no other has touched. A view of the memory would
        // lose lazy signs.
        buffer = borrowed(sources.emplace_back(buffer.detach().resolve_conj().resolve_neg()));
      }
      results_.push_back({buffer, result->requires_grad()});
    }
  }

  Pending finish() override {
    const std::string& missed_work = tracer_->inspector().missed_work();
    if (!missed_work.empty()) fail(Fault::kNotCapturable, missed_work);
    gradients_.learn([&](const Tensor& t) { return tracer_->origins().is_argument(t); });
    for (Tensor& stand_in : stand_ins_) stand_in = borrowed(stand_in);
    graph_->end_capture();
    replayer = std::make_shared<Replayer>(Replayer{std::move(graph_), std::move(stand_ins_),
                                                   std::move(results_), gradients_,
                                                   tracer_->origins().writes()});
    Pending call = replayer->call(pointers_to(inputs_));
    // From here on tensors live as long as they would with no graph, which the trace relies on.
    replayer->graph->disown_inputs();
    trace = std::make_shared<Trace>(tracer_->finish());
    replayer->writes = trace->writes;
    if (trace->fault.empty() && replayer->graph->find_change()) {
      trace->fault =
          "it drops or resizes a tensor that it did not make, so a replay would find none; pass "
          "that tensor as an input";
    }
    return call;
  }

  void abandon() override {
    tracer_.reset();
    graph_->abandon_capture();
  }

 private:
  std::vector<Tensor> inputs_;
  Gradients gradients_;
  std::unique_ptr<Graph> graph_;
  std::vector<Tensor> stand_ins_;
  std::vector<Replayer::Result> results_;
  std::optional<Tracer> tracer_;
};

}  // namespace

std::unique_ptr<Run> begin_eager_run(TensorPtrs inputs) {
  return std::make_unique<EagerRun>(inputs);
}

std::unique_ptr<Run> begin_rehearsal(TensorPtrs inputs, const Trace* earlier) {
  return std::make_unique<Rehearsal>(inputs, earlier);
}

std::unique_ptr<Run> begin_captured_run(TensorPtrs inputs, const Trace& rehearsal,
                                        const Replayer* sibling) {
  return std::make_unique<CapturedRun>(inputs, rehearsal, sibling);
}

}  // namespace tchk::graphed
