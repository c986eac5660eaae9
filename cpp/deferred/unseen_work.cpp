#include "cpp/deferred/unseen_work.h"

#include <torch/csrc/jit/python/update_graph_executor_opt.h>

#include <shared_mutex>
#include <unordered_set>

#include "cpp/deferred/queue.h"

// libtorch's header for this includes all of its compiler, and is slow to build.
namespace torch::jit {
struct Graph;
TORCH_API unsigned int registerPostPass(std::function<void(std::shared_ptr<Graph>&)> pass);
}  // namespace torch::jit

namespace tchk::deferred {
namespace {

// Never destroyed: other threads can run ops while the process exits.
struct Exposed {
  static Exposed& get() {
    static auto* exposed = new Exposed;
    return *exposed;
  }

  std::atomic<bool> has_any = false;
  std::shared_mutex mutex;
  std::unordered_set<c10::Stream> streams;
};

std::atomic<bool> has_optimized_script = false;

// When the program loads, so that no script is missed. The pass runs after the fuser.
[[maybe_unused]] const unsigned int script_pass = torch::jit::registerPostPass([](auto&) {
  if (!has_optimized_script.exchange(true)) Queue::flush_all({Reason::kUnsupported});
});

}  // namespace

void expose(c10::Stream stream) {
  const std::lock_guard lock(Exposed::get().mutex);
  Exposed::get().streams.insert(stream);
  Exposed::get().has_any = true;
}

void forget_exposure(c10::Stream stream) {
  const std::lock_guard lock(Exposed::get().mutex);
  Exposed::get().streams.erase(stream);
}

bool is_exposed(c10::Stream stream) {
  if (!Exposed::get().has_any) return false;
  const std::shared_lock lock(Exposed::get().mutex);
  return Exposed::get().streams.count(stream) > 0;
}

bool may_scripts_be_fused() { return has_optimized_script; }

PlainScripts::PlainScripts() : was_optimizing_(torch::jit::getGraphExecutorOptimize()) {
  torch::jit::setGraphExecutorOptimize(false);
}

PlainScripts::~PlainScripts() { torch::jit::setGraphExecutorOptimize(was_optimizing_); }

}  // namespace tchk::deferred
