// The one argument of every kernel. `parameters.py` packs it, in this order.
#pragma once
#include "elements.cuh"

// Strides are in bytes. A reduced axis has no outputs: its `first` is its weight in the flat index.
struct Axis {
  u32 inverse[2];  // 2^64 / size, rounded up
  i64 size, first, second;
  i64 input;  // last, so that reading it on the way in brings what the way out needs into the constant cache
};

template <class Real>
struct Scales {
  Real inverse_count, divisor, inverse_divisor;
  Real repeats;  // of each element, along the expanded axes that are skipped
};

// The reduced axes are one "run", which the inner loop walks, and the outer axes, which count runs.
// A team of threads shares each result. The grid's y and z split the run and the outer axes further.
// Keep it short: each line of the constant cache that it takes is one more miss at a kernel's start.
struct Parameters {
  const char* input;
  char* first;
  char* second;
  char* ties;      // see extrema.cuh
  char* partials;  // the states for a second launch, or null if there is none
  u64 results, runs, run_length;
  i64 run_stride, run_weight;
  u64 flip;  // see extrema.cuh
  union {    // see moments.cuh; in the precision of its sums, since converting them is slow
    Scales<f64> wide_scales;
    Scales<f32> narrow_scales;
  };
  u32 splits;
  u8 team_bits;    // log2 of the threads in a team
  u8 run_bits;     // log2 of those among them that share one run
  u8 column_bits;  // log2 of the teams in a block
  u8 helper_bits;  // log2 of the threads that merge one column of the table in teams.cuh
  u8 kept_rank, outer_rank;
  bool root, misaligned, admit_next, byte_ties;
  Axis axes[GENERAL ? 64 : 6];  // the kept ones, then the outer ones; each kind fastest first
};

template <class Real>
DEVICE Scales<Real> scales_of(const Parameters& p) {
  if constexpr (SAME<Real, f32>) return p.narrow_scales;
  else return p.wide_scales;
}

// Exact for any 32-bit position: the rounding adds less than 2^-32 to the quotient.
template <class Divisor>
DEVICE Index divide(Index position, const Divisor& axis) {
  if constexpr (GENERAL) return position / Index(axis.size);
  else return (u64(position) * axis.inverse[1] + (u64(position) * axis.inverse[0] >> 32)) >> 32;
}

// Divides in one multiplication, exactly while the number times `size` is below 2^31.
struct SmallDivisor {
  u32 size, inverse;  // 2^31 / size, rounded up

  DEVICE u32 divide(u32 number) const { return __umulhi(2 * number, inverse); }
};

// An axis that is cut into `size` tiles. The last one starts early, so that all have the same shape.
struct Cut {
  u32 inverse[2], size, extent, last_start, weight;
  i64 stride;
};

struct Offsets {
  i64 input, first, second;
};

// The offsets of the position-th element of `rank` axes.
DEVICE Offsets locate(const Parameters& p, int first_axis, int rank, Index position) {
  Offsets sum = {0, 0, 0};
  const auto add = [&](const Axis& axis, Index steps) {
    sum = {sum.input + i64(steps) * axis.input, sum.first + i64(steps) * axis.first,
           sum.second + i64(steps) * axis.second};
  };
#pragma unroll 1
  for (int i = first_axis; i < first_axis + rank - 1; i++) {
    const Index rest = divide(position, p.axes[i]);
    add(p.axes[i], position - rest * Index(p.axes[i].size));
    position = rest;
  }
  add(p.axes[first_axis + rank - 1], position);
  return sum;
}

// A constant rank compiles to a few multiplications, and this is on every thread's way in and out.
DEVICE Offsets locate_result(const Parameters& p, Index result) {
  if (!GENERAL && p.kept_rank == 1) return locate(p, 0, 1, result);
  if (!GENERAL && p.kept_rank == 2) return locate(p, 0, 2, result);
  return locate(p, 0, p.kept_rank, result);
}

DEVICE Offsets locate_run(const Parameters& p, Index run) {
  return p.outer_rank ? locate(p, p.kept_rank, p.outer_rank, run) : Offsets{0, 0, 0};
}
