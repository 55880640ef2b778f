// The gradients that depend on the input, for one element.
//
// An operation `load`s what was saved of one result, and `prepare`s the Factors that all its elements share.
// `apply` gives the gradient of one element. The two steps are apart so that many loads can be in flight.
#pragma once
#include "extrema.cuh"

// An offset into each array, or a stride, in elements. The two results and their ties share `saved`.
template <class Number>
struct PerResult {
  Number saved, for_first, for_second;

  template <class Stride>
  DEVICE void add(Number steps, PerResult<Stride> strides) {
    saved += steps * strides.saved;
    for_first += steps * strides.for_first;
    for_second += steps * strides.for_second;
  }
};

// `gradients.py` packs these. The gradients that come in for the two results may be null.
struct Operands {
  char* gradient;
  const char *x, *first, *second, *ties, *for_first, *for_second;
  union {
    f64 wide_scales[2];  // of `for_first` and `for_second`
    f32 narrow_scales[2];
  };
  bool root, byte_ties;
};

template <class T>
DEVICE T element_of(const char* array, i64 offset) {
  return reinterpret_cast<const T*>(array)[offset];
}

template <class T>
DEVICE Vector<T, 1> element_or_zero(const char* array, i64 offset) {
  return Vector<T, 1>::of(array ? element_of<Bits<T>>(array, offset) : 0);
}

// Rounding to 16 bits hides the error of a reciprocal, and short results have no time for a division.
template <class T>
DEVICE Widened<T> quotient(Widened<T> a, Widened<T> b) {
  if constexpr (sizeof(T) == 2) return a * rough_reciprocal(b);
  else return a / b;
}

// Reading an element's factors must not take longer than reading the element, so they take the room of four.
// Those that PyTorch would round to T are rounded here too.
template <class T>
constexpr int FACTOR_ALIGNMENT = sizeof(T) == 2 ? 8 : 16;

template <class T>
struct LoadedPairs {
  Vector<T, 1> first, second, for_first, for_second;

  static DEVICE LoadedPairs of(const Operands& p, PerResult<i64> at, bool with_first) {
    return {element_or_zero<T>(with_first ? p.first : nullptr, at.saved),
            Vector<T, 1>::of(element_of<Bits<T>>(p.second, at.saved)),
            element_or_zero<T>(p.for_first, at.for_first), element_or_zero<T>(p.for_second, at.for_second)};
  }
};

// The elements that equal an extreme share its gradient. None equals a NaN, and then all get 0 / 0 or worse.
template <class T>
struct RangeGradient {
  using Real = Widened<T>;
  struct Loaded {
    LoadedPairs<T> pairs;
    Bits<Real> ties[2];
  };
  struct alignas(FACTOR_ALIGNMENT<T>) Factors {
    Vector<T, 2> extremes, shares;
  };

  static DEVICE Loaded load(const Operands& p, PerResult<i64> at) {
    Loaded loaded = {LoadedPairs<T>::of(p, at, true)};
#pragma unroll
    for (int i = 0; i < 2; i++) {
      if (p.byte_ties) loaded.ties[i] = element_of<u8>(p.ties, 2 * at.saved + i);
      else loaded.ties[i] = element_of<Bits<Real>>(p.ties, 2 * at.saved + i);
    }
    return loaded;
  }

  static DEVICE Factors prepare(Loaded loaded, const Operands& p) {
    const auto share = [&](const char* given, Vector<T, 1> incoming, Bits<Real> bits) {
      const Real ties = p.byte_ties ? Real(u32(bits)) : bit_cast<Real>(bits);
      if (!given) return Real(0);
      return quotient<T>(incoming.get(0), ties);
    };
    const LoadedPairs<T>& pairs = loaded.pairs;
    const Real for_low = share(p.for_first, pairs.for_first, loaded.ties[0]);
    const Real for_high = share(p.for_second, pairs.for_second, loaded.ties[1]);
    return {Vector<T, 2>::of({pairs.first.get(0), pairs.second.get(0)}),
            Vector<T, 2>::of({for_low, for_high})};
  }

  static DEVICE Real apply(Factors factors, Real x) {
    return factors.shares.get(0) * is_equal(x, factors.extremes.get(0)) +
           factors.shares.get(1) * is_equal(x, factors.extremes.get(1));
  }
};

// The gradient is linear in an element's distance from the mean. A deviation of 0 has no slope.
template <class T>
struct MomentGradient {
  using Real = Widened<T>;
  using Loaded = LoadedPairs<T>;
  struct alignas(FACTOR_ALIGNMENT<T>) Factors {
    Vector<T, 2> mean_and_offset;
    Real slope;
  };

  static DEVICE Loaded load(const Operands& p, PerResult<i64> at) { return Loaded::of(p, at, p.root); }

  static DEVICE Factors prepare(Loaded loaded, const Operands& p) {
    const auto scale = [&](int i) {
      return SAME<Real, f32> ? Real(p.narrow_scales[i]) : Real(p.wide_scales[i]);
    };
    Real incoming = loaded.for_first.get(0);
    if (p.root) incoming = loaded.first.get(0) == 0 ? 0 : quotient<T>(incoming, 2 * loaded.first.get(0));
    return {Vector<T, 2>::of({loaded.second.get(0), loaded.for_second.get(0) * scale(1)}),
            incoming * scale(0)};
  }

  static DEVICE Real apply(Factors factors, Real x) {
    return factors.slope * (x - factors.mean_and_offset.get(0)) + factors.mean_and_offset.get(1);
  }
};
