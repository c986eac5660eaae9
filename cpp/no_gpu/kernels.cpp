// Stands in for the .cu files in a build with no CUDA, where no device has kernels.
#include "cuda/changes.h"
#include "cuda/compact.h"
#include "cuda/fill.h"
#include "cuda/rows.h"
#include "cuda/select.h"
#include "cuda/transfer.h"

namespace tchk::kernels {

constexpr Status kNoDevice = {100};  // cudaErrorNoDevice

Status fill(void*, const Layout<1>&, int, const Pattern&, Stream) { return kNoDevice; }
Status select(const Select&, Stream) { return kNoDevice; }
Status count(const Compaction&, Stream) { return kNoDevice; }
Status count_only(const Sequence&, const Pattern&, int64_t*, Stream) { return kNoDevice; }
Status emit_coordinates(const Compaction&, const Coordinates&, Stream) { return kNoDevice; }
Status emit_gathers(const Compaction&, const Gather*, int, OutputRows, Stream) { return kNoDevice; }
Status emit_scatter(const Compaction&, const Scatter&, Stream) { return kNoDevice; }
Status emit_scatter_by_address(const Compaction&, const Scatter&, void*, Stream) {
  return kNoDevice;
}
Status find_changes(const Changes&, Stream) { return kNoDevice; }
Status download(const Download*, int, Stream) { return kNoDevice; }
Status copy_bytes(void*, const void*, size_t, Stream) { return kNoDevice; }
Status copy_rows(const RowCopy&, Stream) { return kNoDevice; }
Status move_rows(const RowTensors&, const TrustedPairs&, Stream) { return kNoDevice; }

}  // namespace tchk::kernels
