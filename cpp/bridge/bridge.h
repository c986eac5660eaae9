// Everything that src/bridge/declarations.rs calls. The Rust functions of the same names document
// the ops.
#pragma once

#include <memory>
#include <vector>

#include "cpp/bridge/error.h"
#include "cpp/core/outcome.h"
#include "cpp/core/profiler.h"
#include "cpp/deferred/scope.h"
#include "cpp/ops/optim/optimizer.h"
#include "cpp/ops/transfer/unread.h"
#include "cpp/runtime/exit.h"
#include "cpp/runtime/graph.h"
#include "cpp/runtime/host_memory.h"
#include "cpp/runtime/modes.h"
#include "cpp/runtime/stream.h"
#include "cpp/runtime/waits.h"
#include "rust/cxx.h"

namespace tchk::bridge {

// Defined by declarations.rs.
struct ConfigArg;
struct ScalingArg;
struct CudaFacts;
struct FuseCounts;
struct OpCounts;
struct OptionsArg;
struct OverrideName;
struct Queued;
struct RowsArg;
struct ScalarArg;
struct Tally;
struct TensorArg;

using BoxedTensor = std::unique_ptr<Tensor>;
using BoxedTensors = std::unique_ptr<std::vector<Tensor>>;
using SizeArg = rust::Slice<const int64_t>;
using TensorsArg = rust::Slice<const TensorArg>;

// select.cpp
BoxedTensor zeros(SizeArg size, OptionsArg options);
BoxedTensor full(SizeArg size, ScalarArg value, OptionsArg options);
void zero_(const Tensor& t);
void fill_(const Tensor& t, ScalarArg value);
BoxedTensor where_self(const Tensor& t, const Tensor& condition, const Tensor& other);
BoxedTensor where_scalarother(const Tensor& t, const Tensor& condition, ScalarArg other);
BoxedTensor masked_fill(const Tensor& t, const Tensor& mask, ScalarArg value);
void masked_fill_(const Tensor& t, const Tensor& mask, ScalarArg value);

// compact.cpp. A padded result is its values and then its count.
BoxedTensor nonzero(const Tensor& t);
BoxedTensors nonzero_padded(const Tensor& t, int64_t capacity);
BoxedTensor count_nonzero(const Tensor& t, SizeArg dims);
BoxedTensor masked_select(const Tensor& t, const Tensor& mask);
BoxedTensors masked_select_all(TensorsArg ts, const Tensor& mask);
BoxedTensors masked_select_padded(const Tensor& t, const Tensor& mask, int64_t capacity);
void masked_scatter_(const Tensor& t, const Tensor& mask, const Tensor& source);

// transfer.cpp
void masked_copy_(const Tensor& dst, const Tensor& mask, const Tensor& src);
EventPtr queue_masked_copy(const Tensor& host, const Tensor& mask, const Tensor& src,
                           const EventPtr& after);
Queued copy_rows_(const Tensor& dst, const RowsArg& dst_rows, const Tensor& src,
                  const RowsArg& src_rows);
Queued queue_write_rows(const Tensor& host, const RowsArg& rows, const Tensor& src,
                        const RowsArg& src_rows, const EventPtr& after);
Queued queue_read_rows(const Tensor& host, const RowsArg& rows, const Tensor& dst,
                       const RowsArg& dst_rows, const EventPtr& after);
Queued queue_write_rows_all(const Tensor& host, const RowsArg& rows, TensorsArg srcs,
                            const RowsArg& src_rows, const EventPtr& after);
Queued queue_read_rows_all(const Tensor& host, const RowsArg& rows, TensorsArg dsts,
                           const RowsArg& dst_rows, const EventPtr& after);
EventPtr queue_download(const Tensor& host, const Tensor& src, const EventPtr& after);
Queued queue_upload(const Tensor& host, int64_t device, const EventPtr& after);
std::unique_ptr<Receipt> new_receipt();
Queued changes(const Tensor& current, const Tensor& base, int64_t capacity, Receipt& receipt);
Queued changes_all(TensorsArg currents, TensorsArg bases, int64_t capacity, Receipt& receipt);
void apply_changes(const Tensor& target, const Tensor& indices, const Tensor& values);
Queued to_host(const Tensor& t);
Queued to_host_all(TensorsArg ts);
BoxedTensor to_device(const Tensor& t, int64_t device);
BoxedTensors to_device_all(TensorsArg ts, int64_t device);
int64_t read_count(const Tensor& values, const Tensor& count);
Queued padded_to_host(const Tensor& values, const Tensor& count);
BoxedTensor pinned_zeros(SizeArg size, int32_t kind);
void pin_(const Tensor& t);
void adopt_host_tensor(const Tensor& t);
void prepare_to_queue(const Tensor& host);
using runtime::after_stock_copies;
void prepare_to_drop(const Tensor& host, const EventPtr& last);
const uint8_t* lend_elements(const Tensor& host, int32_t kind);
uint8_t* lend_elements_to_write(const Tensor& host, int32_t kind);

// runtime.cpp
std::shared_ptr<Stream> new_stream(int64_t device, int32_t priority);
std::shared_ptr<Stream> current_stream(int64_t device);
size_t expose_stream(const Stream& stream);
EventPtr record_event(const Stream& stream);
void wait_for_event(const Stream& stream, const Event& event);
bool is_stream_done(const Stream& stream);
void synchronize_stream(const Stream& stream);
void keep_alive(const Stream& stream, const Tensor& t);
std::unique_ptr<Graph> begin_capture(int64_t device);
EventPtr replay(Graph& graph);
uint64_t allocated_bytes(int64_t device);
uint64_t reserved_bytes(int64_t device);
uint64_t free_bytes(int64_t device);
uint64_t peak_bytes(int64_t device);
void reset_peak(int64_t device);
void empty_cache();
CudaFacts cuda_facts();
rust::String libtorch_version();
using runtime::allow_exit;
using runtime::delay_exit;
using runtime::renew_exit_handler;
using runtime::set_sync_debug_mode;

// fuse.cpp
std::unique_ptr<deferred::Scope> begin_scope();
std::unique_ptr<deferred::Scope> begin_scope_with(deferred::Cache& cache);
std::unique_ptr<deferred::Pause> pause();
std::unique_ptr<deferred::Cache> new_cache();
size_t graph_count(const deferred::Cache& cache);
void set_max_graphs(deferred::Cache& cache, size_t max_graphs);
void keep_inputs(TensorsArg inputs);
BoxedTensor copy_of(const Tensor& t);
rust::String queued_ops();
FuseCounts fuse_counts();
void defer_on_cpu(bool is_on);

// compiler.cpp
size_t load_kernel(rust::Slice<const uint8_t> cubin, rust::Str name, uint32_t shared_bytes);
rust::String libtorch_folder();

// train.cpp. A negative group stands for all.
std::unique_ptr<optim::Optimizer> new_optimizer(const ConfigArg& config, double lr, int64_t device);
void scale_losses(optim::Optimizer& optimizer, const ScalingArg& scaling);
void add_variable(optim::Optimizer& optimizer, rust::Str name, const Tensor& weight, size_t group);
void change_setting(optim::Optimizer& optimizer, optim::Setting setting, int64_t group,
                    double value);
void clip_gradients(optim::Optimizer& optimizer, optim::ClipKind clip, double max);
void step(optim::Optimizer& optimizer, optim::ClipKind clip, double max);
BoxedTensor grad_norm(const optim::Optimizer& optimizer);
// Copies of the loss scale and of the count of skipped steps.
BoxedTensor loss_scale(const optim::Optimizer& optimizer);
BoxedTensor skipped_steps(const optim::Optimizer& optimizer);
// This comes first in a save or a load, and announces their wait. The numbers are the count of
// steps, and the loss scale's state.
BoxedTensors settings_and_numbers_of(const optim::Optimizer& optimizer);
BoxedTensors state_of(optim::Optimizer& optimizer, size_t variable, bool made);
// The same for all handles of one tensor.
size_t identity(const Tensor& t);
std::unique_ptr<AutocastGuard> begin_autocast(int32_t kind);
void set_tf32(bool is_allowed);
void set_deterministic(bool is_on);

// random.cpp
BoxedTensor rng_state(int64_t device);
void set_rng_state(int64_t device, const Tensor& state);

// install.cpp
rust::Vec<OverrideName> override_names();
void install(rust::Slice<const bool> is_chosen, bool fuses, bool verifies);
void set_default_choice(rust::Slice<const bool> is_chosen, bool fuses, bool verifies);
void take_gpus_for_untested();
rust::Vec<rust::String> self_checked_ops();
void uninstall();
bool is_installed();

// stats.cpp
Tally thread_tally();
Tally process_tally();
rust::Vec<OpCounts> op_counts();
std::unique_ptr<Profiler> start_profiler();
void save_profile(Profiler& profiler, rust::Slice<const uint8_t> path);

// casts.cpp
int32_t kind_code(const Tensor& t);

}  // namespace tchk::bridge
