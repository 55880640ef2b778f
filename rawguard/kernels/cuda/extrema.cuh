// The smallest element with its index, and the smallest with the largest.
//
// An operation has a State, `empty()`, `merge(a, b)`, `fold(state, batch, share, p)` and `store(...)`.
//
// Elements are compared with the bits of `p.flip` inverted. Inverting the sign bit orders signed integers
// as unsigned ones, and inverting a float's sign or all of an integer's bits turns a maximum into a
// minimum. So one kernel serves min and max, signed and unsigned.
#pragma once
#include "parameters.cuh"

template <class V>
DEVICE V highest() {
  if constexpr (SAME<V, f32>) return bit_cast<f32>(0x7f800000u);
  else if constexpr (SAME<V, f64>) return bit_cast<f64>(0x7ff0000000000000ull);
  else return V(~0ull);
}

template <class V>
DEVICE V smaller(V a, V b) {
  return a <= b || a != a ? a : b;
}
template <class V>
DEVICE V larger(V a, V b) {
  return a >= b || a != a ? a : b;
}

// Strictly smaller, where NaN is the smallest of all.
template <class V>
DEVICE bool beats(V a, V b) {
  return !(a >= b) & (b == b);
}

template <class T>
struct MinWithIndex {
  using Value = Widened<T>;
  struct State {
    Value value;
    Index index;
  };

  // Nothing beats this only if every element is the highest value, and then 0 is the right index.
  static DEVICE State empty() { return {Value(highest<If<FLOATING<T>, Value, T>>()), 0}; }

  static DEVICE State merge(State a, State b) {
    const bool take = beats(b.value, a.value) | (!beats(a.value, b.value) & (b.index < a.index));
    return {take ? b.value : a.value, take ? b.index : a.index};
  }

  // IN_ORDER promises that the batch comes after everything in the state, so ties need no second look.
  template <bool IN_ORDER, class B, int COUNT>
  static DEVICE void fold(State& state, const B& batch, Share<COUNT> share, const Parameters& p) {
    const State best = best_of(batch, share, p.flip);
    if constexpr (IN_ORDER) {
      const bool take = beats(best.value, state.value);
      state = {take ? best.value : state.value, take ? best.index : state.index};
    } else {
      state = merge(state, best);
    }
  }

  static DEVICE void store(State state, Target value, Target index, const Parameters& p) {
    value.store(Bits<T>(to_bits<T>(state.value) ^ p.flip));
    index.store(u64(state.index));
  }

 private:
  template <class B, int COUNT>
  static DEVICE State best_of(const B& batch, Share<COUNT> share, u64 flip) {
    if constexpr (sizeof(T) <= 2 && !FLOATING<T>) {
      // The value above its ordinal makes one key, and the least key is the first of the least values.
      constexpr int SIZE = sizeof(T);
      u32 least = ~0u;
#pragma unroll
      for (int k = 0; k < B::DEPTH; k++) {
        if (!batch.has(k)) continue;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
          const int byte = (share.first + i) * SIZE, ordinal = k * COUNT + i;
          const u32 four_ordinals = ordinal / 4 * 0x04040404u + 0x03020100u;
          const u32 selector = (byte % 4 + SIZE - 1) << 12 | byte % 4 << 8 | (4 + ordinal % 4) * 0x11;
          least = smaller(least,
                          __byte_perm(batch.vector[k].word[byte / 4] ^ u32(flip), four_ordinals, selector));
        }
      }
      return {least >> (32 - 8 * SIZE), share.index_of(least & 0xff)};
    } else {
      Value least = batch.vector[0].get(share.first, flip);
      u32 ordinal = 0;
#pragma unroll
      for (int k = 0; k < B::DEPTH; k++) {
        if (!batch.has(k)) continue;
#pragma unroll
        for (int i = k == 0; i < COUNT; i++) {
          const Value value = batch.vector[k].get(share.first + i, flip);
          const bool take = beats(value, least);
          least = take ? value : least;
          ordinal = take ? k * COUNT + i : ordinal;
        }
      }
      return {least, share.index_of(ordinal)};
    }
  }
};

template <class T>
struct MinAndMax {
  using Value = Widened<T>;
  struct State {
    Value low, high;
  };

  static DEVICE State empty() { return {highest<Value>(), FLOATING<T> ? -highest<Value>() : Value(0)}; }

  static DEVICE State merge(State a, State b) { return {smaller(a.low, b.low), larger(a.high, b.high)}; }

  template <bool IN_ORDER, class B, int COUNT>
  static DEVICE void fold(State& state, const B& batch, Share<COUNT> share, const Parameters& p) {
#pragma unroll
    for (int k = 0; k < B::DEPTH; k++) {
      if (!batch.has(k)) continue;
#pragma unroll
      for (int i = 0; i < COUNT; i++) {
        const Value value = batch.vector[k].get(share.first + i, FLOATING<T> ? 0 : p.flip);
        state = merge(state, {value, value});
      }
    }
  }

  static DEVICE void store(State state, Target low, Target high, const Parameters& p) {
    low.store(Bits<T>(to_bits<T>(state.low) ^ p.flip));
    high.store(Bits<T>(to_bits<T>(state.high) ^ p.flip));
  }
};
