#!/usr/bin/env bash
# Runs the bundle against this host's PyTorch, which must be the version it was built for.
set -uo pipefail

usage="usage: $0 [COMMAND]
  (none)               the tests under every allocator, the examples and the benchmark
  test [ARGS]          the tests, GPU ones included; TESTS='fill rows' picks files
  allocators [ARGS]    the GPU tests under libtorch's other allocator settings
  sanitize TOOL [ARGS] the GPU tests under one compute-sanitizer tool
  examples             every example and doc example, each as a process of its own, and any
                       outside crate that 'cargo xtask compat' added
  bench [ARGS]         the benchmark; see 'bench --help'"

bundle=$(dirname "$(readlink -f "$0")")
find_torch='import importlib.util as u; print(u.find_spec("torch").submodule_search_locations[0])'
torch=${LIBTORCH:-$(python3 -c "$find_torch")} || { echo "install PyTorch, or set LIBTORCH" >&2; exit 1; }
export LD_LIBRARY_PATH=$torch/lib:$torch/../nvidia/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

failed=()
attempt() {
  echo "== $1"
  "${@:2}" || failed+=("$1")
}

test_files() { echo "${TESTS:-$(ls "$bundle/test")}"; }

run_tests() {
  for name in $(test_files); do
    attempt "$name" "$bundle/test/$name" --include-ignored --quiet "$@"
  done
}

run_allocators() {
  for setting in expandable_segments:True backend:cudaMallocAsync; do
    for name in $(test_files); do
      # That allocator aborts the process if a tensor is freed in a capture that has failed.
      [[ $name,$setting != graph,backend:cudaMallocAsync ]] || continue
      attempt "$name,$setting" env PYTORCH_CUDA_ALLOC_CONF=$setting \
        "$bundle/test/$name" --ignored --quiet "$@"
    done
  done
}

run_sanitizer() {
  local options=(--tool "$1" --error-exitcode 1 --report-api-errors no --require-cuda-init no)
  # A sanitizer runs one kernel at a time and slowly, so nothing overlaps a stall, and gigabytes
  # take hours. The other two read the allocator's statistics, which need its cache.
  local skipped=(--skip stalled --skip huge --skip memory --skip scratch)
  # These two lose track of launches when several threads make them, even with aten's ops alone.
  [[ $1 != racecheck && $1 != initcheck ]] || skipped+=(--skip many_threads)
  # initcheck has to see aten's writes too. The others would only be slowed by its kernels.
  [[ $1 == initcheck ]] || options+=(--kernel-name kns=tchk)
  for name in $(test_files); do
    # With no cache each tensor is an allocation of its own, so a stray access cannot hide in a
    # block. But a capture can allocate only from the cache.
    local uncached=PYTORCH_NO_CUDA_MEMORY_CACHING=1
    case $name in dispatch | graph | stress) uncached= ;; esac
    attempt "$name" env $uncached compute-sanitizer "${options[@]}" \
      "$bundle/test/$name" --ignored --quiet "${skipped[@]}" "${@:2}"
  done
}

run_examples() {
  for program in "$bundle"/example/* "$bundle"/dependent/*; do
    [[ ! -x $program ]] || attempt "${program#"$bundle"/}" "$program"
  done
  names=$("$bundle/doc-examples") || failed+=(doc-examples)
  for name in $names; do attempt "$name" "$bundle/doc-examples" "$name"; done
}

run_bench() { attempt benchmark "$bundle/bench/speed" "$@"; }

case ${1:-all} in
  all) run_tests; run_allocators; run_examples; run_bench ;;
  test) run_tests "${@:2}" ;;
  allocators) run_allocators "${@:2}" ;;
  sanitize) run_sanitizer "${2:?$usage}" "${@:3}" ;;
  examples) run_examples ;;
  bench) run_bench "${@:2}" ;;
  *) echo "$usage" >&2; exit 2 ;;
esac

if ((${#failed[@]})); then
  echo "FAILED: ${failed[*]}"
  exit 1
fi
echo "All passed."
