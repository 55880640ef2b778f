// The variance, or its root, with the mean. The squared deviations are divided by the `divisor` of the
// scales.
#pragma once
#include "extrema.cuh"

template <class V>
DEVICE bool is_finite(V value) {
  return fabs(value) < highest<V>();
}

// Keeps the sums of d and d * d, where d = x - pivot, and moves the pivot to the mean after every batch.
// Nothing large is ever squared, and the sum of d holds the digits of the mean that the pivot cannot.
// The sums are exact about any pivot, so finding it needs no exact division.
template <class T, bool CENTRED = false>
struct PivotedMoments {
  using Result = If<FLOATING<T>, T, f64>;
  using Real = Widened<Result>;
  struct State {
    Real count, pivot, sum, squares;
  };

  // Adding to -0 changes no number, so the compiler can leave the first additions out.
  static DEVICE State empty() { return {0, 0, -0.f, -0.f}; }

  static DEVICE State merge(State a, State b) {
    const Real count = a.count + b.count, start = a.count > 0 ? a.pivot : b.pivot;
    const Real weight = b.count * rough_reciprocal(larger(f32(count), 1.f));
    const Real pivot = start + (b.pivot - start) * weight;
    a = moved(a, pivot);
    b = moved(b, pivot);
    return {count, pivot, a.sum + b.sum, a.squares + b.squares};
  }

  template <bool IN_ORDER, class B, int COUNT>
  static DEVICE void fold(State& state, const B& batch, Share<COUNT> share, const Parameters&) {
    if (state.count == 0) state.pivot = first_pivot(batch, share);
    Real squares = 0;
    for_each_deviation(batch, share, state.pivot, [&](Real deviation) {
      state.sum += deviation;
      squares += deviation * deviation;
    });
    state.count += B::DEPTH * COUNT;
    state.squares += squares;
    if (share.ends_result) return;
    const Real mean = state.pivot + state.sum * rough_reciprocal(f32(state.count));
    state = moved(state, is_finite(mean) ? mean : state.pivot);  // an infinity stays in the sum
  }

  static DEVICE void store(State state, Target spread, Target mean, const Parameters& p) {
    const Scales<Real> scales = scales_of<Real>(p);
    const Real rest = state.sum * scales.inverse_count;
    // `fmin` turns the NaN of an overflow into an infinity. `rest` is finite unless an element is not.
    const Real squares = fmin(fabs(state.squares - state.sum * rest), highest<Real>()) + 0 * rest;
    if constexpr (sizeof(Result) == 2) {  // rounding hides the errors, and short runs have no time to spare
      const Real variance = squares * scales.inverse_divisor, root = rough_root<SAME<T, bf16>>(variance);
      spread.store(to_bits<Result>(p.root ? root : variance));
    } else {
      const Real variance = squares / scales.divisor;
      spread.store(to_bits<Result>(p.root ? sqrt(variance) : variance));
    }
    mean.store(to_bits<Result>(state.pivot + rest));
  }

 private:
  template <class B, int COUNT, class Visit>
  static DEVICE void for_each_deviation(const B& batch, Share<COUNT> share, Real pivot, Visit visit) {
#pragma unroll
    for (int k = 0; k < B::DEPTH; k++) {
#pragma unroll
      for (int i = 0; i < COUNT; i++) visit(minus(batch.vector[k].get(share.first + i), pivot));
    }
  }

  // Squares about one element cost a batch a few bits, which its mean saves in a second pass.
  template <class B, int COUNT>
  static DEVICE Real first_pivot(const B& batch, Share<COUNT> share) {
    Real pivot = batch.vector[0].get(share.first);
    if constexpr (CENTRED && B::DEPTH * COUNT > 2) {
      Real sum = 0;
      for_each_deviation(batch, share, pivot, [&](Real deviation) { sum += deviation; });
      if (is_finite(sum)) pivot += sum * rough_reciprocal(B::DEPTH * COUNT);
    }
    return is_finite(pivot) ? pivot : 0;
  }

  static DEVICE Real minus(Widened<T> value, Real pivot) {
    // A double cannot hold every 64-bit integer, but it holds each half.
    if constexpr (sizeof(T) == 8 && !FLOATING<T>) return Real(value - u32(value)) - pivot + Real(u32(value));
    else return Real(value) - pivot;
  }

  static DEVICE State moved(State state, Real pivot) {
    const Real shift = pivot - state.pivot, sum = state.sum - state.count * shift;
    return {state.count, pivot, sum, state.squares - shift * (state.sum + sum)};
  }
};

// Bytes come too fast to be converted one by one, and their sums are exact in integers.
template <class T>
struct ExactMoments {
  struct State {
    i64 sum, squares;
  };

  static DEVICE State empty() { return {0, 0}; }

  static DEVICE State merge(State a, State b) { return {a.sum + b.sum, a.squares + b.squares}; }

  template <bool IN_ORDER, class B, int COUNT>
  static DEVICE void fold(State& state, const B& batch, Share<COUNT> share, const Parameters&) {
    Widened<T> sum = 0, squares = 0;
#pragma unroll
    for (int k = 0; k < B::DEPTH; k++) {
#pragma unroll
      for (int i = 0; i < COUNT; i += 4) {
        const int byte = share.first + i;
        const u32 wanted = COUNT == 1 ? 0xffu << byte % 4 * 8 : ~0u, word = batch.vector[k].word[byte / 4];
        sum = dot_bytes(word, wanted & 0x01010101u, sum);
        squares = dot_bytes(word, word & wanted, squares);
      }
    }
    state = merge(state, {sum, squares});
  }

  static DEVICE void store(State state, Target spread, Target mean, const Parameters& p) {
    const f64 inverse_count = p.wide_scales.inverse_count;
    const i64 count = p.runs * p.run_length;
    const i64 pivot = i64(rint(state.sum * inverse_count)), sum = state.sum - count * pivot;
    const f64 squares = f64(state.squares - pivot * (state.sum + sum)) - f64(sum) * sum * inverse_count;
    const f64 variance = squares / p.wide_scales.divisor;
    spread.store(to_bits<f64>(p.root ? sqrt(variance) : variance));
    mean.store(to_bits<f64>(state.sum / f64(count)));
  }
};

template <class T>
using Moments = If<sizeof(T) == 1, ExactMoments<T>, PivotedMoments<T>>;

// For results so short that the rounding of a first batch would show.
template <class T>
using CentredMoments = PivotedMoments<T, true>;
