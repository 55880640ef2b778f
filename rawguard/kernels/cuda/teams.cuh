// How the threads of a team merge their states and write the result. The order is fixed, so the bits are.
#pragma once
#include "parameters.cuh"

constexpr u32 WARP = 32;

// Swaps states with the lane whose number differs in the bit `distance`.
template <class State>
DEVICE State exchange(State state, u32 distance) {
  struct Words {
    u32 word[sizeof(State) / 4];
  };
  Words words = bit_cast<Words>(state);
#pragma unroll
  for (u32& word : words.word) word = __shfl_xor_sync(~0u, word, distance);
  return bit_cast<State>(words);
}

// Merges the states of the lanes whose numbers differ only in the bits from `low` up to below `high`.
template <class Op>
DEVICE typename Op::State merge_lanes(typename Op::State state, u32 low, u32 high) {
#pragma unroll 1
  for (u32 distance = low; distance < high; distance *= 2)
    state = Op::merge(state, exchange(state, distance));
  return state;
}

struct Outputs {
  char* first;
  char* second;
};

DEVICE Outputs outputs_at(const Parameters& p, Offsets at) {
  return {p.first + at.first, p.second + at.second};
}

DEVICE Outputs outputs_of(const Parameters& p, Index result) {
  return outputs_at(p, locate_result(p, result));
}

template <class Op>
DEVICE void write_result(const Parameters& p, Outputs at, typename Op::State state) {
  Op::store(state, {at.first, p.misaligned}, {at.second, p.misaligned}, p);
}

// A state between two launches, aligned so that it moves in one piece.
template <class Op>
struct alignas(sizeof(typename Op::State) < 16 ? 8 : 16) Partial {
  typename Op::State state;
};

// Writes the result, or leaves this block's part of it to the second launch.
template <class Op>
DEVICE void deliver(const Parameters& p, Index result, Outputs at, typename Op::State state) {
  if (!p.partials) return write_result<Op>(p, at, state);
  const u32 split = blockIdx.z * gridDim.y + blockIdx.y;
  reinterpret_cast<Partial<Op>*>(p.partials)[u64(result) * p.splits + split] = {state};
}

// For teams of neighbouring threads: part of a warp, or the whole block. The first thread gets the total.
template <class Op>
DEVICE typename Op::State merge_neighbours(typename Op::State state, u32 team) {
  state = merge_lanes<Op>(state, 1, team < WARP ? team : WARP);
  if (team <= WARP) return state;
  auto* warps = reinterpret_cast<typename Op::State*>(shared_memory());
  if (threadIdx.x % WARP == 0) warps[threadIdx.x / WARP] = state;
  __syncthreads();
  return threadIdx.x < WARP ? merge_lanes<Op>(warps[threadIdx.x & (team / WARP - 1)], 1, team / WARP) : state;
}

// For teams of any size, whose threads are `spacing` apart. All of the block must call it, but only those
// that are `holding` a state take part. Returns whether this thread has a total.
template <class Op>
DEVICE bool merge_spaced(typename Op::State* table, typename Op::State& state, u32 rank, u32 team,
                         u32 spacing, bool holding) {
#pragma unroll 1
  while (team > 1) {
    const u32 half = (team + 1) / 2;
    if (holding && rank >= half) table[threadIdx.x] = state;
    holding &= rank < half;
    __syncthreads();
    if (holding && rank + half < team) state = Op::merge(state, table[threadIdx.x + half * spacing]);
    team = half;
  }
  return holding;
}

// For interleaved teams, each with LANES results: state v belongs to column `slot + v * slot_step` of the
// block. Merges what a warp holds of each column, and writes that to `row`.
template <class Op, int LANES>
DEVICE void merge_warp_into(typename Op::State* row, typename Op::State (&states)[LANES], u32 teams, u32 slot,
                            u32 slot_step) {
  // Two partners each take half of the results, which halves the work of every later step.
  u32 distance = teams, held = LANES;
#pragma unroll
  for (int half = LANES / 2; half > 0; half /= 2) {
    if (distance >= WARP) break;
    const bool upper = threadIdx.x & distance;
#pragma unroll
    for (int v = 0; v < half; v++) {
      const typename Op::State low = states[v], high = states[v + half];
      states[v] = Op::merge(upper ? high : low, exchange(upper ? low : high, distance));
    }
    slot += upper ? half * slot_step : 0;
    held = half;
    distance *= 2;
  }
  states[0] = merge_lanes<Op>(states[0], distance, WARP);
#pragma unroll
  for (u32 v = 0; v < LANES; v++)
    if (v < held && threadIdx.x % WARP < distance) row[slot + v * slot_step] = states[v];
}

// The states pass through a table in shared memory, with a column for each of the block's results, so that
// all threads help with the merging and neighbouring threads write neighbouring results.
template <class Op, int LANES>
DEVICE void merge_and_deliver_columns(const Parameters& p, typename Op::State (&states)[LANES], u32 slot,
                                      u32 slot_step) {
  const u32 teams = 1u << p.column_bits, columns = teams * LANES, pitch = columns + 1;
  const u32 row_bits = p.column_bits > 5 ? p.column_bits : 5, rows = blockDim.x >> row_bits;
  auto* table = reinterpret_cast<typename Op::State*>(shared_memory());
  merge_warp_into<Op>(table + (threadIdx.x >> row_bits) * pitch, states, teams, slot, slot_step);
  __syncthreads();

  const u32 helper_bits = p.helper_bits, helpers = 1u << helper_bits, helper = threadIdx.x & (helpers - 1);
#pragma unroll 1
  for (u32 task = threadIdx.x; task - threadIdx.x % WARP < columns << helper_bits; task += blockDim.x) {
    const u32 column = task >> helper_bits & (columns - 1);  // a warp's spare lanes wrap round
    typename Op::State total = table[helper * pitch + column];
#pragma unroll 1
    for (u32 row = helper + helpers; row < rows; row += helpers)
      total = Op::merge(total, table[row * pitch + column]);
    total = merge_lanes<Op>(total, 1, helpers);
    const Index result = Index(blockIdx.x) * columns + column;
    if (task == column << helper_bits && result < Index(p.results))
      deliver<Op>(p, result, outputs_of(p, result), total);
  }
}
