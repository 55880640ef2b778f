// The walk for layouts that threads cannot read straight into registers at full speed.
//
// A block copies a tile of the input to shared memory in aligned chunks, whatever lies in them, and its
// threads pick their elements out of the copy. Every stride in the copy equals the input's modulo the size of
// a chunk, so chunks stay aligned and an element's place is still a sum of strides. `tiles.py` lays it out.
#pragma once
#include "teams.cuh"

constexpr u32 CHUNK = 16;

// An axis within a tile. Its threads take its positions in turn.
struct Side {
  SmallDivisor spacing, threads;  // neighbours along this side are `spacing` apart in the block
  u32 extent, pitch, step;        // the pitch is the stride in the copy, and the step that of one thread
  u32 weight;                     // in the number of a result

  DEVICE u32 lane() const {
    const u32 rest = spacing.divide(threadIdx.x);
    return rest - threads.divide(rest) * threads.size;
  }
};

// A tile is made of dense segments, along up to three axes. After each `length` bytes the copy skips ahead.
struct Skip {
  SmallDivisor length;
  u32 input, copy;  // modulo 2^32
};

// What one step of a result's number, or of its quotient by a side's spacing, adds to its offsets.
struct Carry {
  u32 place, first, second;  // modulo 2^32
};

struct TiledParameters : Parameters {
  Cut cuts[7];  // the kept axes first. Only the last can be a reduced axis with a short last tile
  u64 input_bytes, near_end;  // offsets: past the last element, and of the first tile to copy beyond that
  Skip skips[3];
  Side run, outer, kept[3];
  Carry carries[3];
  u32 bias;  // keeps offsets into the outputs unsigned, which are quicker to add
  u32 cut_count, tiles, copied_bytes, buffer_bytes, busy_threads;
  bool run_is_cut, outer_is_cut, vectors_aligned, aligns_writes, evicts_first;
  u32 run_steps[64];  // from a thread's first element to its others. As constants they cost no addition
};

struct Tile {
  u64 offset;
  u32 result;
  u32 start, repeated;  // along the last cut: where new elements start, and how many old ones come first
};

DEVICE Tile locate_tile(const TiledParameters& p, u32 number) {
  Tile tile = {};
#pragma unroll
  for (u32 i = 0; i < sizeof(p.cuts) / sizeof(Cut); i++) {
    if (i == p.cut_count) break;
    const Cut& cut = p.cuts[i];
    const u32 rest = divide(number, cut);
    tile.start = (number - rest * cut.size) * cut.extent;
    const u32 first = tile.start < cut.last_start ? tile.start : cut.last_start;
    tile.repeated = tile.start - first;
    tile.offset += u64(first) * cut.stride;
    tile.result += first * cut.weight;
    number = rest;
  }
  return tile;
}

// Calls visit(place, source) for this thread's chunks of the tile that starts `shift` bytes into both.
template <int SKIPS, int UNROLL, class Visit>
DEVICE void for_each_chunk(const TiledParameters& p, u32 buffer, const char* source, u32 shift, Visit visit) {
#pragma unroll 1
  for (u32 at = threadIdx.x * CHUNK; at < p.copied_bytes;) {
#pragma unroll
    for (int k = 0; k < UNROLL; k++, at += blockDim.x * CHUNK) {
      u32 from = at, to = buffer + at;
      if constexpr (SKIPS > 0) {
        from += shift, to += shift;
#pragma unroll
        for (int i = 0; i < SKIPS; i++) {
          const u32 times = p.skips[i].length.divide(at);
          from += times * p.skips[i].input;
          to += times * p.skips[i].copy;
        }
        from &= -CHUNK, to &= -CHUNK;
      }
      if (at < p.copied_bytes) visit(to, source + from);
    }
  }
}

// For a tile with at most two skips, whose chunks all lie within the allocation.
template <bool EVICT_FIRST>
DEVICE void copy_whole_chunks(const TiledParameters& p, u32 buffer, const char* source, u32 shift) {
  const auto copy = [](u32 to, const char* from) { start_copy<EVICT_FIRST>(to, from); };
  if (p.skips[0].length.size == p.copied_bytes) for_each_chunk<0, 4>(p, buffer, source, shift, copy);
  else if (p.skips[1].length.size == p.copied_bytes) for_each_chunk<1, 2>(p, buffer, source, shift, copy);
  else for_each_chunk<2, 2>(p, buffer, source, shift, copy);
}

// Starts the copy, and returns the place of the tile's first element.
// Three skips are rare, and share the slow way of the last tiles.
DEVICE u32 copy_tile(const TiledParameters& p, const Tile& tile) {
  const u32 buffer = shared_start(), shift = (reinterpret_cast<u64>(p.input) + tile.offset) % CHUNK;
  const char* source = p.input + tile.offset - shift;
  if (tile.offset >= p.near_end || p.skips[2].length.size < p.copied_bytes) {
    const char* end = p.input + p.input_bytes;  // the allocation may end within a chunk
    for_each_chunk<3, 1>(p, buffer, source, shift, [&](u32 to, const char* from) {
      if (from + CHUNK <= end) return start_copy<false>(to, from);
#pragma unroll 1
      for (; from < end; from++) shared_at<char>(to++) = *from;
    });
  } else if (p.evicts_first) {
    copy_whole_chunks<true>(p, buffer, source, shift);
  } else {
    copy_whole_chunks<false>(p, buffer, source, shift);
  }
  return buffer + shift;
}

// One element, or a chunk's worth that starts at any element.
template <class T, int WIDTH>
DEVICE Vector<T, WIDTH> read_copy(u32 place, bool aligned) {
  if constexpr (WIDTH == 1) {
    return Vector<T, 1>::of(shared_at<Bits<T>>(place));
  } else {
    if (aligned) {
      const Chunk chunk = shared_at<Chunk>(place);
      return {{chunk.word[0], chunk.word[1], chunk.word[2], chunk.word[3]}};
    }
    Vector<T, WIDTH> vector;
    const u32 first = place & -4u;
#pragma unroll
    for (int i = 0; i < 4; i++) {
      vector.word[i] = shared_at<u32>(first + 4 * i);
      if constexpr (sizeof(T) < 4)
        vector.word[i] = __funnelshift_r(vector.word[i], shared_at<u32>(first + 4 * i + 4), place * 8);
    }
    return vector;
  }
}

// What is left of a thread's part of a run: every `threads`-th of `left` vectors.
struct Cursor {
  u32 place, index, threads;
  i32 left;
};

template <class Op, class T, int WIDTH, int DEPTH>
DEVICE void fold_batch(const TiledParameters& p, typename Op::State& state, Cursor& at) {
  Batch<T, DEPTH, WIDTH> batch;
#pragma unroll
  for (int k = 0; k < DEPTH; k++)
    batch.vector[k] = read_copy<T, WIDTH>(at.place + (k ? p.run_steps[k] : 0) * WIDTH, p.vectors_aligned);
  Op::template fold<true>(state, batch, Share<WIDTH>{0, at.index, at.threads * WIDTH, 1}, p);
  at.place += DEPTH * WIDTH * p.run.step;
  at.index += DEPTH * WIDTH * at.threads;
  at.left -= DEPTH * at.threads;
}

// Folds batches of DEPTH, and then what is left in halves, so that no batch needs bounds checks.
template <class Op, class T, int WIDTH, int DEPTH, bool LOOPS = true>
DEVICE void fold_vectors(const TiledParameters& p, typename Op::State& state, Cursor at) {
#pragma unroll 1
  while (at.left > i32((DEPTH - 1) * at.threads)) {
    fold_batch<Op, T, WIDTH, DEPTH>(p, state, at);
    if (!LOOPS) break;
  }
  if constexpr (DEPTH > 1)
    if (at.left > 0) fold_vectors<Op, T, WIDTH, DEPTH / 2, false>(p, state, at);
}

// Folds a lane's part of a run. The cursor is at the run's start, and counts its elements.
template <class Op, class T, int WIDTH, int DEPTH>
DEVICE void fold_run(const TiledParameters& p, typename Op::State& state, Cursor run, u32 lane) {
  const u32 length = run.left;
  const auto cursor = [&](u32 first, u32 count) {
    return Cursor{run.place + first * p.run.pitch, run.index + first, run.threads, i32(count - lane)};
  };
  fold_vectors<Op, T, WIDTH, DEPTH>(p, state, cursor(lane * WIDTH, length / WIDTH));
  if constexpr (WIDTH > 1)
    if (const u32 rest = length % WIDTH)
      fold_vectors<Op, T, 1, WIDTH / 2, false>(p, state, cursor(length - rest + lane, rest));
}

// Folds a whole run of LENGTH elements, with no loop.
template <class Op, class T, int WIDTH, int DEPTH, int LENGTH, int DONE = 0>
DEVICE void fold_short_run(const TiledParameters& p, typename Op::State& state, u32 place) {
  constexpr int LEFT = LENGTH - DONE, STEP = LEFT < WIDTH ? 1 : WIDTH;
  constexpr int COUNT = LEFT < DEPTH * WIDTH ? LEFT / STEP : DEPTH;
  Batch<T, COUNT, STEP> batch;
#pragma unroll
  for (int k = 0; k < COUNT; k++) {
    const int at = DONE + k * STEP;
    batch.vector[k] = read_copy<T, STEP>(place + (at ? p.run_steps[at] : 0), p.vectors_aligned);
  }
  constexpr int NEXT = DONE + COUNT * STEP;
  Op::template fold<true>(state, batch, Share<STEP>{0, DONE, STEP, 1, NEXT == LENGTH}, p);
  if constexpr (NEXT < LENGTH) fold_short_run<Op, T, WIDTH, DEPTH, LENGTH, NEXT>(p, state, place);
}

// The block takes the results of a tile with RANK sides in turn, in the order of their numbers.
template <class Op, class T, int WIDTH, int DEPTH, int LENGTH, int RANK>
DEVICE void reduce_short_runs(const TiledParameters& p, u32 origin, Outputs outputs) {
  constexpr int UNROLL = LENGTH <= 8 ? 2 : 1;
  // Writing part of a sector is slow, so the first warp starts early, and the others at a boundary.
  const i32 early = p.aligns_writes ? reinterpret_cast<u64>(outputs.first) / sizeof(T) % WARP : 0;
  const Outputs lowered = {settled(outputs.first - p.bias), settled(outputs.second - p.bias)};
#pragma unroll 1
  for (i32 start = threadIdx.x - early; start < i32(p.busy_threads); start += UNROLL * blockDim.x) {
#pragma unroll
    for (int k = 0; k < UNROLL; k++) {
      // A thread that is beyond either end repeats the last result, which is cheaper than a branch.
      const u32 number = smaller(start + k * blockDim.x, p.busy_threads - 1);
      Carry sum = {origin, p.bias, p.bias};
#pragma unroll
      for (int i = 0; i < RANK; i++) {
        const u32 steps = i ? p.kept[i].spacing.divide(number) : number;
        const Carry& carry = p.carries[i];
        sum = {sum.place + steps * carry.place, sum.first + steps * carry.first,
               sum.second + steps * carry.second};
      }
      typename Op::State state = Op::empty();
      fold_short_run<Op, T, WIDTH, DEPTH, LENGTH>(p, state, sum.place);
      write_result<Op>(p, {lowered.first + sum.first, lowered.second + sum.second}, state);
    }
  }
}

// Each result has LENGTH elements, all in one tile, and one thread folds them. With WIDTH > 1 they are dense.
template <class Op, class T, int WIDTH, int DEPTH, int LENGTH>
DEVICE void walk_short_tiles(const TiledParameters& p) {
  const Tile tile = locate_tile(p, blockIdx.x);
  wait_for_previous_kernel(p.admit_next);
  const u32 origin = copy_tile(p, tile);
  const Outputs outputs = outputs_of(p, tile.result);
  finish_copies();
  // Finding so short a result is much of its work.
  if (LENGTH <= 16 && p.kept[1].extent == 1)
    reduce_short_runs<Op, T, WIDTH, DEPTH, LENGTH, 1>(p, origin, outputs);
  else if (LENGTH <= 16 && p.kept[2].extent == 1)
    reduce_short_runs<Op, T, WIDTH, DEPTH, LENGTH, 2>(p, origin, outputs);
  else reduce_short_runs<Op, T, WIDTH, DEPTH, LENGTH, 3>(p, origin, outputs);
}

// With WIDTH > 1 the run is dense. Indices need a single reduced axis. Tiles are numbered across the results
// first, as the grid's x is, and along the reduced axes next, which the grid's y splits. A block waits for
// each copy, since other blocks keep memory busy better than a second buffer would.
template <class Op, class T, int WIDTH, int DEPTH>
DEVICE void walk_tiles(const TiledParameters& p) {
  const bool busy = threadIdx.x < p.busy_threads;
  u32 number = blockIdx.x + blockIdx.y * gridDim.x;
  Tile tile = locate_tile(p, number);
  wait_for_previous_kernel(p.admit_next);
  u32 origin = copy_tile(p, tile);

  u32 own_place = 0, result = tile.result;
#pragma unroll
  for (const Side& side : p.kept) {
    own_place += side.lane() * side.pitch;
    result += side.lane() * side.weight;
  }
  const Outputs outputs = outputs_of(p, result);
  const u32 run_lane = p.run.lane(), outer_lane = p.outer.lane(), runs = busy ? p.outer.extent : 0;
  typename Op::State state = Op::empty();
#pragma unroll 1
  for (;;) {
    number += gridDim.x * gridDim.y;
    const u32 run_start = p.run_is_cut ? tile.repeated : 0, outer_start = p.outer_is_cut ? tile.repeated : 0;
    const Cursor start = {origin + own_place + run_start * p.run.pitch, p.run_is_cut ? tile.start : 0,
                          p.run.threads.size, i32(p.run.extent - run_start)};
    finish_copies();
#pragma unroll 1
    for (u32 run = outer_start + outer_lane; run < runs; run += p.outer.threads.size) {
      Cursor cursor = start;
      cursor.place += run * p.outer.pitch;
      fold_run<Op, T, WIDTH, DEPTH>(p, state, cursor, run_lane);
    }
    if (number >= p.tiles) break;
    tile = locate_tile(p, number);
    __syncthreads();
    origin = copy_tile(p, tile);
  }

  auto* table = reinterpret_cast<typename Op::State*>(shared_memory() + p.buffer_bytes);
  bool holding = merge_spaced<Op>(table, state, run_lane, p.run.threads.size, p.run.spacing.size, busy);
  holding = merge_spaced<Op>(table, state, outer_lane, p.outer.threads.size, p.outer.spacing.size, holding);
  if (holding) deliver<Op>(p, result, outputs, state);
}
