// Everything that src/bridge.rs calls. The Rust functions of the same names document the ops.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <vector>

#include "cpp/error.h"
#include "rust/cxx.h"

namespace tchk {

// Defined by the bridge.
struct CudaFacts;
struct OptionsArg;
struct Queued;
struct RowsArg;
struct ScalarArg;
struct Tally;
struct TensorArg;

using at::Tensor;
using BoxedTensor = std::unique_ptr<Tensor>;
using BoxedTensors = std::unique_ptr<std::vector<Tensor>>;
using SizeArg = rust::Slice<const int64_t>;
using TensorsArg = rust::Slice<const TensorArg>;

// Event, Stream and Graph are interfaces so that a build with no CUDA can name them.
class Event {
 public:
  virtual ~Event() = default;
  virtual c10::Device device() const = 0;
  // Of two events with the same stream key, the one with the lower position ends first.
  virtual uint64_t stream_key() const = 0;
  virtual uint64_t position() const = 0;
  virtual bool is_done() const = 0;
  // Refuses during capture, and honours the sync debug mode if it has to wait.
  virtual void synchronize() const = 0;
  // For a drop: it is never refused, and leaves a device fault for the next op to report.
  virtual void drain() const = 0;
  virtual double milliseconds_since(const Event& start) const = 0;
};
// Null for work that was finished on return.
using EventPtr = std::shared_ptr<Event>;

class Stream {
 public:
  virtual ~Stream() = default;
  virtual int64_t id() const = 0;
  // Returns the stream that was current on this one's device.
  virtual std::shared_ptr<Stream> make_current() const = 0;
  virtual EventPtr record() const = 0;
  virtual void wait(const Event& event) const = 0;
  virtual bool is_done() const = 0;
  virtual void synchronize() const = 0;
  virtual void keep_alive(const Tensor& t) const = 0;
};

class Graph {
 public:
  // Dropping a graph that is still capturing abandons the capture.
  virtual ~Graph() = default;
  virtual void end_capture() = 0;
  virtual EventPtr replay() = 0;
};

// fill.cpp
BoxedTensor zeros(SizeArg size, OptionsArg options);
BoxedTensor full(SizeArg size, ScalarArg value, OptionsArg options);
void zero_(const Tensor& t);
void fill_(const Tensor& t, ScalarArg value);

// select.cpp
BoxedTensor where_self(const Tensor& t, const Tensor& condition, const Tensor& other);
BoxedTensor where_scalarother(const Tensor& t, const Tensor& condition, ScalarArg other);
BoxedTensor masked_fill(const Tensor& t, const Tensor& mask, ScalarArg value);
void masked_fill_(const Tensor& t, const Tensor& mask, ScalarArg value);

// masked_copy.cpp
void masked_copy_(const Tensor& dst, const Tensor& mask, const Tensor& src);
EventPtr queue_masked_copy(const Tensor& host, const Tensor& mask, const Tensor& src,
                           const EventPtr& after);

// nonzero.cpp. A padded result is its values and then its count.
BoxedTensor nonzero(const Tensor& t);
BoxedTensors nonzero_padded(const Tensor& t, int64_t capacity);
BoxedTensor count_nonzero(const Tensor& t, SizeArg dims);

// masked.cpp
BoxedTensor masked_select(const Tensor& t, const Tensor& mask);
BoxedTensors masked_select_all(TensorsArg ts, const Tensor& mask);
BoxedTensors masked_select_padded(const Tensor& t, const Tensor& mask, int64_t capacity);
void masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source);

// padded.cpp
int64_t read_count(const Tensor& values, const Tensor& count);
Queued padded_to_host(const Tensor& values, const Tensor& count);

// rows.cpp. Each returns one tensor, which holds a kernels::RowFault once the work is done.
Queued copy_rows_(const Tensor& dst, const RowsArg& dst_rows, const Tensor& src,
                  const RowsArg& src_rows);
Queued queue_write_rows(const Tensor& host, const RowsArg& rows, const Tensor& src,
                        const RowsArg& src_rows, const EventPtr& after);
Queued queue_read_rows(const Tensor& host, const RowsArg& rows, const Tensor& dst,
                       const RowsArg& dst_rows, const EventPtr& after);

// changes.cpp. Returns the indices, the values and the total.
Queued changes(const Tensor& current, const Tensor& base, int64_t capacity);

// transfer.cpp
Queued to_host(const Tensor& t);
Queued to_host_all(TensorsArg ts);
BoxedTensor to_device(const Tensor& t, int64_t device);

// pinned.cpp
BoxedTensor pinned_zeros(SizeArg size, int32_t kind);
void pin_(const Tensor& t);

// host_tensor.cpp
void adopt_host_tensor(const Tensor& t);
void prepare_to_drop(const Tensor& host, const EventPtr& last);
const uint8_t* lend_elements(const Tensor& host, int32_t kind);

// op.cpp
int32_t kind_code(const Tensor& t);
Tally thread_tally();
Tally process_tally();
rust::String libtorch_version();

// gpu/, or no_gpu/ in a build with no CUDA.
std::shared_ptr<Stream> new_stream(int64_t device, int32_t priority);
std::shared_ptr<Stream> current_stream(int64_t device);
std::unique_ptr<Graph> begin_capture(int64_t device);
void set_sync_debug_mode(uint8_t mode);
uint64_t allocated_bytes(int64_t device);
uint64_t peak_bytes(int64_t device);
void reset_peak(int64_t device);
void empty_cache();
void set_installed(bool installed);
CudaFacts cuda_facts();
// Holds the process's exit back until `allow_exit` on the same thread. False if it has begun.
bool delay_exit();
void allow_exit();

}  // namespace tchk
