// The ways of walking the input. Each is one kernel, for any operation.
#pragma once
#include "extrema.cuh"
#include "teams.cuh"

// A thread's place in its team and in the grid: it takes every `lanes`-th vector of every `run_step`-th run.
struct Member {
  Index lane, lanes, first_run, run_step;

  DEVICE Member(const Parameters& p, u32 rank) {
    const u32 outer_bits = p.team_bits - p.run_bits;
    lane = (blockIdx.y << p.run_bits) + (rank & ((1u << p.run_bits) - 1));
    lanes = gridDim.y << p.run_bits;
    first_run = (blockIdx.z << outer_bits) + (rank >> p.run_bits);
    run_step = gridDim.z << outer_bits;
  }
};

template <int DEPTH>
struct Depth {
  static constexpr int VALUE = DEPTH;
};

// A batch for each bit of `count` from DEPTH down, so that none needs bounds checks. All are loaded before
// any is folded, and they are folded in the order of their positions.
template <int DEPTH, class Load, class Fold>
DEVICE void fold_last_batches(Index position, Index step, u32 count, Load load, Fold fold) {
  const Index start = position + count % DEPTH * step;
  decltype(load(Depth<DEPTH>(), start)) batch;
  if (count & DEPTH) batch = load(Depth<DEPTH>(), start);
  if constexpr (DEPTH > 1) fold_last_batches<DEPTH / 2>(position, step, count, load, fold);
  if (count & DEPTH) fold(batch, start);
}

// Calls fold(load(depth, position), position) for the batches of every `step`-th position below `length`.
// Returns the next position.
template <int DEPTH, class Load, class Fold>
DEVICE Index fold_batches(Index position, Index step, Index length, Load load, Fold fold) {
#pragma unroll 1
  for (; position + (DEPTH - 1) * step < length; position += DEPTH * step)
    fold(load(Depth<DEPTH>(), position), position);
  if (position >= length) return position;
  u32 count = 0;
#pragma unroll
  for (u32 bit = DEPTH / 2; bit > 0; bit /= 2)
    count += position + (count + bit - 1) * step < length ? bit : 0;
  fold_last_batches<DEPTH / 2>(position, step, count, load, fold);
  return position + count * step;
}

// Neighbouring threads read along one result's run. With WIDTH > 1 the run is dense, and may start anywhere.
// ONE_RUN promises that there is no outer axis, which saves registers and much of a thread's way in.
template <class Op, class T, int WIDTH, int DEPTH, bool ONE_RUN>
DEVICE void walk_rows(const Parameters& p) {
  const u32 team = 1u << p.team_bits, rank = threadIdx.x & (team - 1);
  const Index result = (Index(blockIdx.x) << p.column_bits) + (threadIdx.x >> p.team_bits);
  const Index runs = result < Index(p.results) ? p.runs : 0, length = p.run_length, weight = p.run_weight;
  const Member member(p, rank);
  const Offsets place = locate_result(p, result);
  const char* origin = p.input + place.input;
  const i64 stride = WIDTH > 1 ? WIDTH * sizeof(T) : p.run_stride;
  typename Op::State state = Op::empty();

  wait_for_previous_kernel(p.admit_next);
#pragma unroll 1
  for (Index run = member.first_run; run < runs; run += member.run_step) {
    const Offsets at = ONE_RUN ? Offsets{0, 0, 0} : locate_run(p, run);
    const char* start = origin + at.input;
    Index head = u32(-reinterpret_cast<u64>(start)) / u32(sizeof(T)) % WIDTH;  // elements before a boundary
    head = head < length ? head : length;
    const Index vectors = (length - head) / WIDTH, edges = length - vectors * WIDTH;

    // A thread loads its first edge early. Later it would wait for it, and the line may have been evicted.
    Index edge = member.lane;
    const auto edge_position = [&] { return edge < head ? edge : edge + vectors * WIDTH; };
    const auto load_edge = [&] {
      return edge < edges ? Batch<T, 1, 1>::at(start + edge_position() * sizeof(T)) : Batch<T, 1, 1>();
    };
    auto element = load_edge();

    const auto load = [&](auto depth, Index position) {
      return Batch<T, depth.VALUE, WIDTH>::at(start + head * sizeof(T) + i64(position) * stride,
                                              i64(member.lanes) * stride, p.misaligned);
    };
    fold_batches<DEPTH>(member.lane, member.lanes, vectors, load, [&](const auto& batch, Index position) {
      const Index index = Index(at.first) + (head + position * WIDTH) * weight;
      Op::template fold<false>(state, batch, Share<WIDTH>{0, index, member.lanes * WIDTH * weight, weight},
                               p);
    });
#pragma unroll 1
    for (; edge < edges; edge += member.lanes, element = load_edge()) {
      const Index index = Index(at.first) + edge_position() * weight;
      Op::template fold<false>(state, element, Share<1>{0, index, 0, 0}, p);
    }
    if constexpr (ONE_RUN) break;
  }

  state = merge_neighbours<Op>(state, team);
  if (rank == 0 && result < Index(p.results)) deliver<Op>(p, result, outputs_at(p, place), state);
}

template <class Item, int COUNT>
struct Several {
  Item item[COUNT];
};

// Neighbouring threads read for neighbouring results, LANES of them each. They come in one aligned load if
// PACKED, and else from anywhere, a block's width apart. Indices need a single reduced axis.
template <class Op, class T, int LANES, bool PACKED, int DEPTH>
DEVICE void walk_columns(const Parameters& p) {
  constexpr int WIDTH = PACKED ? LANES : 1, LOADS = LANES / WIDTH;
  const u32 teams = 1u << p.column_bits, slot = (threadIdx.x & (teams - 1)) * WIDTH,
            slot_step = PACKED ? 1 : teams;
  const Index first_result = Index(blockIdx.x) * teams * LANES + slot, results = p.results;
  const Index runs = first_result < results ? p.runs : 0;
  const Member member(p, threadIdx.x >> p.column_bits);
  const char* origins[LOADS];
#pragma unroll
  for (int load = 0; load < LOADS; load++) {
    const Index result = first_result + load * slot_step;
    origins[load] = p.input + locate_result(p, result < results ? result : first_result).input;
  }
  typename Op::State states[LANES];
#pragma unroll
  for (auto& state : states) state = Op::empty();

  wait_for_previous_kernel(p.admit_next);
#pragma unroll 1
  for (Index run = member.first_run; run < runs; run += member.run_step) {
    const i64 start = locate_run(p, run).input;
    const auto load = [&](auto depth, Index position) {
      using Loads = Batch<T, depth.VALUE, WIDTH>;
      Several<Loads, LOADS> batches;
#pragma unroll
      for (int i = 0; i < LOADS; i++)
        batches.item[i] = Loads::at(origins[i] + (start + i64(position) * p.run_stride),
                                    i64(member.lanes) * p.run_stride, p.misaligned);
      return batches;
    };
    fold_batches<DEPTH>(member.lane, member.lanes, p.run_length, load, [&](const auto& batches, Index at) {
#pragma unroll
      for (int v = 0; v < LANES; v++)
        Op::template fold<true>(states[v], batches.item[v / WIDTH], Share<1>{v % WIDTH, at, member.lanes, 0},
                                p);
    });
  }

  if (!PACKED && p.team_bits == 0) {  // nothing to merge, and the writes are already side by side
#pragma unroll
    for (int v = 0; v < LANES; v++) {
      const Index result = first_result + v * slot_step;
      if (result < results) deliver<Op>(p, result, outputs_of(p, result), states[v]);
    }
  } else {
    merge_and_deliver_columns<Op>(p, states, slot, slot_step);
  }
}

// Each thread reads LANES whole results of LENGTH elements, a block's width apart. The outputs must be evenly
// spaced in the order of the results, so that a warp's writes fill sectors wherever the input's rows end.
template <class Op, class T, int LANES, int LENGTH>
DEVICE void walk_short_columns(const Parameters& p) {
  const u32 first_result = blockIdx.x * blockDim.x * LANES + threadIdx.x, last = p.results - 1;
  const char* origins[LANES];
#pragma unroll
  for (int v = 0; v < LANES; v++)
    origins[v] = p.input + locate_result(p, smaller(first_result + v * blockDim.x, last)).input;

  wait_for_previous_kernel(p.admit_next);
  Batch<T, LENGTH, 1> batches[LANES];
#pragma unroll
  for (int v = 0; v < LANES; v++) batches[v] = Batch<T, LENGTH, 1>::at(origins[v], p.run_stride);
#pragma unroll
  for (int v = 0; v < LANES; v++) {
    typename Op::State state = Op::empty();
    Op::template fold<true>(state, batches[v], Share<1>{0, 0, 1, 0, true}, p);
    const u32 result = first_result + v * blockDim.x;
    const Outputs at = outputs_at(p, {0, result * p.axes[0].first, result * p.axes[0].second});
    if (result <= last) deliver<Op>(p, result, at, state);
  }
}

// The second launch: neighbouring threads merge the states that the first left for one result.
template <class Op>
DEVICE void walk_partials(const Parameters& p) {
  const u32 team = 1u << p.team_bits, rank = threadIdx.x & (team - 1);
  const Index result = (Index(blockIdx.x) << p.column_bits) + (threadIdx.x >> p.team_bits);
  const u32 splits = result < Index(p.results) ? p.splits : 0;
  const Offsets place = locate_result(p, result);
  const auto* partials = reinterpret_cast<const Partial<Op>*>(p.partials + place.input);
  typename Op::State state = Op::empty();

  wait_for_previous_kernel(p.admit_next);
#pragma unroll 1
  for (u32 split = rank; split < splits; split += team) state = Op::merge(state, partials[split].state);
  state = merge_neighbours<Op>(state, team);
  if (rank == 0 && splits) write_result<Op>(p, outputs_at(p, place), state);
}
