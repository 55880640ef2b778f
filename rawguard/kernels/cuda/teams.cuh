// How the threads of a team merge their states and write the result. The order is fixed, so the bits are.
#pragma once
#include "parameters.cuh"

constexpr u32 WARP = 32;

// Merges the states of the lanes whose numbers differ only in the bits from `low` up to below `high`.
template <class Op, int N>
DEVICE void merge_lanes(typename Op::State (&states)[N], u32 low, u32 high) {
  struct Words {
    u32 word[sizeof(states[0]) / 4];
  };
#pragma unroll 1
  for (u32 distance = low; distance < high; distance *= 2) {
#pragma unroll
    for (auto& state : states) {
      Words other = bit_cast<Words>(state);
#pragma unroll
      for (u32& word : other.word) word = __shfl_xor_sync(~0u, word, distance);
      state = Op::merge(state, bit_cast<typename Op::State>(other));
    }
  }
}

template <class Op>
DEVICE void write_result(const Parameters& p, Index result, typename Op::State state) {
  const Offsets at = locate_result(p, result);
  Op::store(state, {p.first + at.first, p.misaligned}, {p.second + at.second, p.misaligned}, p);
}

// Writes the result, or this block's part of it if the grid splits it.
template <class Op>
DEVICE void deliver(const Parameters& p, Index result, typename Op::State state) {
  if (p.splits == 1) return write_result<Op>(p, result, state);
  const u32 split = blockIdx.z * gridDim.y + blockIdx.y;
  reinterpret_cast<typename Op::State*>(p.partials)[u64(result) * p.splits + split] = state;
}

// For teams of neighbouring threads: part of a warp, or the whole block. The first thread gets the total.
template <class Op>
DEVICE typename Op::State merge_neighbours(typename Op::State own, u32 team) {
  typename Op::State state[1] = {own};
  merge_lanes<Op>(state, 1, team < WARP ? team : WARP);
  if (team > WARP) {
    auto* warps = reinterpret_cast<typename Op::State*>(shared_memory());
    if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = state[0];
    __syncthreads();
    if (threadIdx.x < WARP) {
      state[0] = warps[threadIdx.x & (team / WARP - 1)];
      merge_lanes<Op>(state, 1, team / WARP);
    }
  }
  return state[0];
}

// For interleaved teams, each with LANES results: state v belongs to the block's result number
// `slot + v * slot_step`. The states pass through a table in shared memory, with a column for each result,
// so that all threads help with the merging and neighbouring threads write neighbouring results.
template <class Op, int LANES>
DEVICE void merge_and_deliver_columns(const Parameters& p, typename Op::State (&states)[LANES], u32 slot,
                                      u32 slot_step) {
  const u32 teams = 1u << p.column_bits, columns = teams * LANES, pitch = columns + 1;
  const u32 row_bits = p.column_bits > 5 ? p.column_bits : 5, rows = blockDim.x >> row_bits;
  auto* table = reinterpret_cast<typename Op::State*>(shared_memory());
  merge_lanes<Op>(states, teams, WARP);
  if (threadIdx.x % WARP < teams) {
#pragma unroll
    for (int v = 0; v < LANES; v++) table[(threadIdx.x >> row_bits) * pitch + slot + v * slot_step] = states[v];
  }
  __syncthreads();

  const u32 helper_bits = p.helper_bits, helpers = 1u << helper_bits, helper = threadIdx.x & (helpers - 1);
#pragma unroll 1
  for (u32 task = threadIdx.x; task - threadIdx.x % WARP < columns << helper_bits; task += blockDim.x) {
    const u32 column = task >> helper_bits & (columns - 1);  // a warp's spare lanes wrap round
    typename Op::State total[1] = {table[helper * pitch + column]};
#pragma unroll 1
    for (u32 row = helper + helpers; row < rows; row += helpers)
      total[0] = Op::merge(total[0], table[row * pitch + column]);
    merge_lanes<Op>(total, 1, helpers);
    const Index result = Index(blockIdx.x) * columns + column;
    if (task == column << helper_bits && result < Index(p.results)) deliver<Op>(p, result, total[0]);
  }
}
