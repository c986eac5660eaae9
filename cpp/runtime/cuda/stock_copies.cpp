// aten's non-blocking copies of pinned memory, which return before the GPU has touched it.
#include <map>
#include <mutex>

#include "cpp/runtime/capture.h"
#include "cpp/runtime/cuda/gpu.h"
#include "cpp/runtime/host_memory.h"
#include "cpp/runtime/stream.h"

namespace tchk::runtime {
namespace {

class StockCopies {
 public:
  // Never destroyed: other threads can run ops while the process exits.
  static StockCopies& get() {
    static auto* copies = new StockCopies;
    return *copies;
  }

  void add(const void* memory, EventPtr end) {
    const std::lock_guard lock(mutex_);
    // Nothing says when a storage is freed, so the finished copies go whenever the list has
    // doubled.
    if (ends_.size() >= 2 * unfinished_ + kLeastToForget) forget_finished();
    EventPtr& last = ends_[{memory, end->stream_key()}];
    if (!last || last->position() < end->position()) last = std::move(end);
  }

  // The last on each stream, of those that have not finished.
  std::vector<EventPtr> of(const void* memory) {
    const std::lock_guard lock(mutex_);
    std::vector<EventPtr> found;
    for (auto at = ends_.lower_bound({memory, 0}); at != ends_.end(); ++at) {
      if (at->first.first != memory) break;
      if (!at->second->is_done()) found.push_back(at->second);
    }
    return found;
  }

 private:
  static constexpr size_t kLeastToForget = 16;

  void forget_finished() {
    for (auto at = ends_.begin(); at != ends_.end();) {
      at = at->second->is_done() ? ends_.erase(at) : std::next(at);
    }
    unfinished_ = ends_.size();
  }

  std::mutex mutex_;
  // By the start of the storage, and the stream.
  std::map<std::pair<const void*, uint64_t>, EventPtr> ends_;
  size_t unfinished_ = 0;
};

}  // namespace

void note_stock_copy(const Tensor& host, c10::Device device) {
  // A copy of pageable memory is done with it on return, and a graph keeps the storage to itself.
  if (!mapped_address(host) || is_capturing(device)) return;
  StockCopies::get().add(host.storage().data(), record(device));
}

EventPtr after_stock_copies(const Tensor& host, const EventPtr& last) {
  if (!host.has_storage()) return last;
  std::vector<EventPtr> ends = StockCopies::get().of(host.storage().data());
  if (ends.empty()) return last;
  if (last && !last->is_done()) ends.push_back(last);
  // Events of one stream end in order. Those of several need a stream that waits for them all.
  const auto is_apart = [&](const EventPtr& end) {
    return end->stream_key() != ends[0]->stream_key();
  };
  if (std::none_of(ends.begin(), ends.end(), is_apart)) {
    return ends.front()->position() < ends.back()->position() ? ends.back() : ends.front();
  }
  const std::shared_ptr<Stream> joint = new_stream(ends[0]->device(), /*priority=*/0);
  for (const EventPtr& end : ends) joint->wait(*end);
  return joint->record();
}

}  // namespace tchk::runtime
