// The walk for columns that are narrow, unaligned, or mixed with a short reduced axis.
//
// A span is a stretch of memory that recurs at every step of the run. Threads load it as aligned vectors and
// keep a state for each place in it, whichever result that belongs to; the states are sorted out at the end.
// A thread takes only rows that lie alike, so its vector always covers the same places. See `spans.py`.
#pragma once
#include "walks.cuh"

// A span is `folds` steps of the run, each of `width` results with `inner` elements. A row is one such span.
struct SpanParameters : Parameters {
  Cut cut;       // of the results that are neighbours in memory. Its weight is their number
  u64 near_end;  // the offset of the first block whose last rows could reach past the allocation
  i64 row_stride, layer_stride;  // the grid's z counts layers, the steps of one more reduced axis
  SmallDivisor vectors, width, inner, period;  // the threads for a row; `period` is `width * inner`
  u32 folds, steps;                            // `steps` is the size of the run
  u32 full_rows, safe_rows;  // those that can be loaded as vectors, and the same near the end
  u32 team, helpers;         // the threads that share a place, and that merge a result
};

// Indices need a single reduced axis.
template <class Op, class T, int LANES, int DEPTH>
DEVICE void walk_spans(const SpanParameters& p) {
  const u32 group = p.cut.size > 1 ? divide(blockIdx.x, p.cut) : blockIdx.x;
  const u32 start = (blockIdx.x - group * p.cut.size) * p.cut.extent;
  const u32 repeated = start < p.cut.last_start ? 0 : start - p.cut.last_start;
  const u32 first_result = group * p.cut.weight + start - repeated;
  const u64 offset = locate_result(p, first_result).input + blockIdx.z * p.layer_stride;
  const u32 rank = p.vectors.divide(threadIdx.x), span = p.folds * p.period.size;
  const u32 first_row = blockIdx.y * p.team + rank, row_step = gridDim.y * p.team;
  const u32 shift = (reinterpret_cast<u64>(p.input) + offset + first_row * p.row_stride) / sizeof(T) % LANES;
  const i32 first_place = (threadIdx.x - rank * p.vectors.size) * LANES - shift;
  const char* origin = p.input + offset + first_place * i64(sizeof(T));
  const bool busy = rank < p.team && first_place < i32(span);
  typename Op::State states[LANES];
  u32 folds[LANES];
#pragma unroll
  for (int v = 0; v < LANES; v++) states[v] = Op::empty(), folds[v] = p.period.divide(first_place + v);

  wait_for_previous_kernel(p.admit_next);
  if (busy) {
    const u32 rows = offset < p.near_end ? p.full_rows : p.safe_rows;
    const auto load = [&](auto depth, u32 row) {
      return Batch<T, depth.VALUE, LANES>::at(origin + row * p.row_stride, row_step * p.row_stride);
    };
    u32 row = fold_batches<DEPTH>(first_row, row_step, rows, load, [&](const auto& batch, u32 row) {
#pragma unroll
      for (int v = 0; v < LANES; v++)
        Op::template fold<true>(states[v], batch,
                                Share<1>{v, row * p.folds + folds[v], row_step * p.folds, 0}, p);
    });
#pragma unroll 1
    for (; row * p.folds < p.steps; row += row_step) {
      Batch<T, 1, 1> elements[LANES];
      const auto exists = [&](int v) {
        return u32(first_place + v) < span && row * p.folds + folds[v] < p.steps;
      };
#pragma unroll
      for (int v = 0; v < LANES; v++)
        if (exists(v)) elements[v] = Batch<T, 1, 1>::at(origin + row * p.row_stride + v * sizeof(T));
#pragma unroll
      for (int v = 0; v < LANES; v++)
        if (exists(v))
          Op::template fold<true>(states[v], elements[v], Share<1>{0, row * p.folds + folds[v], 0, 0}, p);
    }
  }

  // The table's shape is [team * folds][width][inner].
  auto* table = reinterpret_cast<typename Op::State*>(shared_memory());
#pragma unroll
  for (int v = 0; v < LANES; v++)
    if (busy && u32(first_place + v) < span) table[rank * span + first_place + v] = states[v];
  __syncthreads();
  const u32 helper = p.width.divide(threadIdx.x), entries = p.team * p.folds * p.inner.size;
  u32 column = threadIdx.x - helper * p.width.size;
#pragma unroll 1
  do {  // there is a second turn only if the results outnumber the threads
    const auto entry_at = [&](u32 entry) {
      const u32 line = p.inner.divide(entry);
      return table[line * p.period.size + (column - line) * p.inner.size + entry];
    };
    typename Op::State total = Op::empty();
    if (helper < p.helpers) {
      total = entry_at(helper);
#pragma unroll 1
      for (u32 entry = helper + p.helpers; entry < entries; entry += p.helpers)
        total = Op::merge(total, entry_at(entry));
    }
    if (p.helpers > 1) __syncthreads();
    const u32 result = first_result + column;
    const bool holding = merge_spaced<Op>(table, total, helper, p.helpers, p.width.size, helper < p.helpers);
    // The block before may round a repeated result differently, so that one is left to it.
    if (holding && column >= repeated) deliver<Op>(p, result, outputs_of(p, result), total);
  } while ((column += blockDim.x) < p.width.size);
}
