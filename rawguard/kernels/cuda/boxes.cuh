// The walks that write a gradient, which is dense and has its axes in the order of the input's.
//
// A block takes a box of elements. Each row of the box is one stretch of the gradient, and is written in
// aligned vectors. What was saved of the box's results is read once, in the order in which it lies. Boxes may
// overlap, and then write the same values. `boxes.py` lays them out.
#pragma once
#include "gradients.cuh"

constexpr int BOX_SIDES = 5;

// An axis that is cut into `size` boxes, which start `step` apart. The last one starts early, so that all
// have the same shape.
struct BoxCut {
  u32 inverse[2], size, step;
  i64 last_start, index, gradient, x;  // `index` is 1 for a reduced axis, and the rest are strides
  PerResult<i64> results;
};

// Axes within a box. A slot is a place in the table, which follows the list of rows in shared memory.
struct RowSide {
  SmallDivisor extent;
  u32 slot, gradient, x;
};
struct ResultSide {
  SmallDivisor extent;
  u32 slot;
  PerResult<u32> strides;
};

struct BoxParameters : Operands {
  i64 x_step;            // along a row, in bytes
  i64 near_end;          // the offset in the input of the first box that must be read element by element
  SmallDivisor runs[2];  // a row is up to three runs of axes, which are kept and reduced in turn
  SmallDivisor vectors, edges;  // the most whole vectors in a row, and the most elements outside them
  u32 length, rows, results, slots, index_extent, index_slot, row_rank, result_rank, cut_count;
  bool rows_overlap;  // by a vector, along the first cut. Then only its first and last boxes write edges
  RowSide row_sides[BOX_SIDES];
  ResultSide result_sides[BOX_SIDES];
  BoxCut cuts[40];
};

struct Box {
  i64 index, gradient, x;
  PerResult<i64> results;
  bool has_edges;
};

DEVICE Box locate_box(const BoxParameters& p, u32 number) {
  Box box = {0, 0, 0, {}, true};
#pragma unroll 1
  for (u32 i = 0; i < p.cut_count; i++) {
    const BoxCut& cut = p.cuts[i];
    const u32 rest = divide(number, cut), place = number - rest * cut.size;
    const i64 start = place + 1 < cut.size ? u64(place) * cut.step : cut.last_start;
    if (i == 0 && p.rows_overlap) box.has_edges = place == 0 || place + 1 == cut.size;
    box.index += start * cut.index;
    box.gradient += start * cut.gradient;
    box.x += start * cut.x;
    box.results.add(start, cut.results);
    number = rest;
  }
  return box;
}

// Calls visit(side, position) for the digits of a number.
template <class Side, class Visit>
DEVICE void for_each_digit(const Side (&sides)[BOX_SIDES], u32 rank, u32 number, Visit visit) {
#pragma unroll
  for (u32 i = 0; i < BOX_SIDES; i++) {
    if (i == rank) break;
    const u32 rest = sides[i].extent.divide(number);
    visit(sides[i], number - rest * sides[i].extent.size);
    number = rest;
  }
}

// Offsets from the box's start. `head` counts the row's elements before its first aligned vector.
struct alignas(16) Row {
  u32 slot, gradient, x, head;
};

DEVICE Row& row_at(u32 number) { return shared_at<Row>(shared_start() + number * sizeof(Row)); }

DEVICE u32 table_start(const BoxParameters& p) { return shared_start() + p.rows * sizeof(Row); }

// Finds the block's box, and lists its rows in shared memory.
template <class T>
DEVICE Box open_box(const BoxParameters& p) {
  const Box box = locate_box(p, blockIdx.x);
#pragma unroll 1
  for (u32 number = threadIdx.x; number < p.rows; number += blockDim.x) {
    Row row = {};
    for_each_digit(p.row_sides, p.row_rank, number, [&](const RowSide& side, u32 digit) {
      row = {row.slot + digit * side.slot, row.gradient + digit * side.gradient, row.x + digit * side.x};
    });
    row.head = -(u32(box.gradient) + row.gradient) % PER_CHUNK<T>;
    row_at(number) = row;
  }
  __syncthreads();
  wait_for_previous_kernel(false);
  return box;
}

// WIDTH neighbouring elements of a row: a whole, aligned vector of the gradient, or one element at an edge.
struct Piece {
  u32 position, slot, gradient, x;  // `slot` and `x` are the row's

  DEVICE bool exists() const { return gradient != ~0u; }
};

template <int WIDTH>
DEVICE u32 count_pieces(const BoxParameters& p, const Box& box) {
  return p.rows * (WIDTH > 1 ? p.vectors.size : box.has_edges ? p.edges.size : 0);
}

template <class T, int WIDTH>
DEVICE Piece locate_piece(const BoxParameters& p, u32 number) {
  const SmallDivisor in_row = WIDTH > 1 ? p.vectors : p.edges;
  const u32 line = in_row.divide(number), place = number - line * in_row.size;
  const Row row = row_at(smaller(line, p.rows - 1));
  u32 position = row.head + place * WIDTH;
  if constexpr (WIDTH == 1) {
    const u32 in_vectors = (p.length - row.head) / PER_CHUNK<T> * PER_CHUNK<T>;
    position = place < row.head || !p.vectors.size ? place : place + in_vectors;
  }
  const bool exists = line < p.rows && position + WIDTH <= p.length;
  return {position, row.slot, exists ? row.gradient + position : ~0u, row.x};
}

// Calls use(load(offsets), slot) for each result, with DEPTH loads in flight.
template <int DEPTH, class Load, class Use>
DEVICE void for_each_boxed_result(const BoxParameters& p, const Box& box, Load load, Use use) {
#pragma unroll 1
  for (u32 first = threadIdx.x; first < p.results; first += DEPTH * blockDim.x) {
    decltype(load(box.results)) loaded[DEPTH] = {};
    u32 slots[DEPTH] = {};
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      const u32 number = first + k * blockDim.x;
      if (number >= p.results) break;
      PerResult<u32> within = {};
      for_each_digit(p.result_sides, p.result_rank, number, [&](const ResultSide& side, u32 digit) {
        slots[k] += digit * side.slot;
        within.add(digit, side.strides);
      });
      PerResult<i64> at = box.results;
      at.add(1, within);
      loaded[k] = load(at);
    }
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      if (first + k * blockDim.x >= p.results) break;
      use(loaded[k], slots[k]);
    }
  }
}

template <class T, int WIDTH>
DEVICE void copy_out(const BoxParameters& p, const Box& box, u32 origin) {
#pragma unroll 2
  for (u32 number = threadIdx.x; number < count_pieces<WIDTH>(p, box); number += blockDim.x) {
    const Piece piece = locate_piece<T, WIDTH>(p, number);
    if (!piece.exists()) continue;
    store_bits(p.gradient + (box.gradient + piece.gradient) * sizeof(T),
               shared_at<If<WIDTH == 1, Bits<T>, Chunk>>(origin + (piece.slot + piece.position) * sizeof(T)));
  }
}

// The gradient of min and max: the element that the index names gets it all. The table is a copy of the box,
// whose strides equal the gradient's modulo a vector. Writing over zeros in global memory is far slower.
template <class T>
DEVICE void walk_indexed_boxes(const BoxParameters& p) {
  for (u32 slot = threadIdx.x * PER_CHUNK<T>; slot < p.slots; slot += blockDim.x * PER_CHUNK<T>)
    shared_at<Chunk>(table_start(p) + slot * sizeof(T)) = {};
  const Box box = open_box<T>(p);
  const u32 origin = table_start(p) + u32(box.gradient) % PER_CHUNK<T> * sizeof(T);
  struct Winner {
    i64 index;
    Bits<T> incoming;
  };
  for_each_boxed_result<4>(
      p, box,
      [&](PerResult<i64> at) {
        return Winner{element_of<i64>(p.second, at.saved), element_of<Bits<T>>(p.for_first, at.for_first)};
      },
      [&](Winner winner, u32 slot) {
        const u64 position = winner.index - box.index;
        if (position < p.index_extent)
          shared_at<Bits<T>>(origin + (slot + u32(position) * p.index_slot) * sizeof(T)) = winner.incoming;
      });
  __syncthreads();
  copy_out<T, PER_CHUNK<T>>(p, box, origin);
  copy_out<T, 1>(p, box, origin);
}

// A gap after every eight slots keeps threads out of each other's banks.
template <class Op>
DEVICE typename Op::Factors& factors_at(const BoxParameters& p, u32 slot) {
  using Factors = typename Op::Factors;
  return shared_at<Factors>(table_start(p) + (slot + slot / 8) * sizeof(Factors));
}

// What an element's position in its row adds to its slot.
template <int RUNS, bool KEPT_FIRST>
DEVICE u32 slot_in_row(const BoxParameters& p, u32 position) {
  if constexpr (RUNS == 1) return KEPT_FIRST ? position : 0;
  const u32 second = p.runs[0].divide(position), third = RUNS == 3 ? p.runs[1].divide(second) : 0;
  if constexpr (KEPT_FIRST) return position + (third - second) * p.runs[0].size;
  else return second - third * p.runs[1].size;
}

// How a piece of the input is read: as one vector, out of the two that it straddles, or element by element.
enum class Reading { PACKED, SHIFTED, STRIDED };

// Writes every `blockDim.x`-th piece. It calls `before_first` while its first loads are in flight.
template <class Op, class T, int RUNS, bool KEPT_FIRST, int WIDTH, Reading READING, int DEPTH, class Before>
DEVICE void write_pieces(const BoxParameters& p, const Box& box, Before before_first) {
  constexpr int LOADS = READING == Reading::PACKED ? 1 : READING == Reading::SHIFTED ? 2 : WIDTH;
  const u32 count = count_pieces<WIDTH>(p, box);
  const char* x = p.x + box.x * i64(sizeof(T));
  char* gradient = p.gradient + box.gradient * sizeof(T);
  Piece pieces[DEPTH];
  using Loads = Batch<T, LOADS, READING == Reading::STRIDED ? 1 : WIDTH>;
  Loads batches[DEPTH];

  const auto shift_of = [&](Piece piece) {
    return (u32(reinterpret_cast<u64>(x)) + (piece.x + piece.position) * u32(sizeof(T))) % u32(sizeof(Chunk));
  };
  const auto load = [&](u32 first) {
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      const Piece piece = pieces[k] = locate_piece<T, WIDTH>(p, first + k * blockDim.x);
      if (!piece.exists()) continue;
      if constexpr (READING == Reading::STRIDED) {
        batches[k] = Loads::at(x + u64(piece.x) * sizeof(T) + piece.position * p.x_step, p.x_step);
      } else {
        const char* start = x + u64(piece.x + piece.position) * sizeof(T);
        batches[k] = Loads::at(READING == Reading::SHIFTED ? start - shift_of(piece) : start, sizeof(Chunk));
      }
    }
  };

  u32 first = threadIdx.x;
  if (first < count) load(first);
  before_first();
#pragma unroll 1
  while (first < count) {
#pragma unroll
    for (int k = 0; k < DEPTH; k++) {
      const Piece& piece = pieces[k];
      if (!piece.exists()) continue;
      auto& vectors = batches[k].vector;
      if constexpr (READING == Reading::SHIFTED)
        vectors[0] = straddling(vectors[0], vectors[1], shift_of(piece));
      Widened<T> values[WIDTH];
#pragma unroll
      for (int i = 0; i < WIDTH; i++) {
        const u32 slot = piece.slot + slot_in_row<RUNS, KEPT_FIRST>(p, piece.position + i);
        values[i] = Op::apply(factors_at<Op>(p, slot),
                              READING == Reading::STRIDED ? vectors[i].get(0) : vectors[0].get(i));
      }
      store_values<T>(gradient + u64(piece.gradient) * sizeof(T), values);
    }
    first += DEPTH * blockDim.x;
    if (first < count) load(first);
  }
}

// A gradient that depends on the input. The block makes a table of its results' factors, and each element
// looks its own up. If ALIKE, the input's vectors are aligned where the gradient's are.
template <class Op, class T, int RUNS, bool KEPT_FIRST, bool ALIKE>
DEVICE void walk_boxes(const BoxParameters& p) {
  constexpr int WIDTH = PER_CHUNK<T>;
  const Box box = open_box<T>(p);
  const auto fill_table = [&] {
    for_each_boxed_result<sizeof(T) == 8 ? 1 : 2>(
        p, box, [&](PerResult<i64> at) { return Op::load(p, at); },
        [&](typename Op::Loaded loaded, u32 slot) { factors_at<Op>(p, slot) = Op::prepare(loaded, p); });
    __syncthreads();
  };
  if constexpr (ALIKE) write_pieces<Op, T, RUNS, KEPT_FIRST, WIDTH, Reading::PACKED, 4>(p, box, fill_table);
  else if (box.x < p.near_end)
    write_pieces<Op, T, RUNS, KEPT_FIRST, WIDTH, Reading::SHIFTED, 2>(p, box, fill_table);
  else write_pieces<Op, T, RUNS, KEPT_FIRST, WIDTH, Reading::STRIDED, 2>(p, box, fill_table);
  write_pieces<Op, T, RUNS, KEPT_FIRST, 1, Reading::STRIDED, 4>(p, box, [] {});
}
