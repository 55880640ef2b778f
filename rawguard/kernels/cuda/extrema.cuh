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

template <class V>
DEVICE V is_equal(V a, V b) {
  return a == b ? V(1) : V(0);
}

// Strictly smaller, where NaN is the smallest of all.
template <class V>
DEVICE bool beats(V a, V b) {
  return !(a >= b) & (b == b);
}

// The small integer at the bottom of a word, flipped and moved to the top. Flipping is at most a negation and
// an addition, so this is one multiply-add, which leaves the unit that compares to its own work.
template <class T>
DEVICE u32 raised(u32 word, u64 flip) {
  constexpr int BELOW = 32 - 8 * sizeof(T);
  return word * ((flip & 1 ? -1u : 1u) << BELOW) + (u32(flip) << BELOW);
}

template <class T>
constexpr Pair PAIR_OF = SAME<T, f16>    ? Pair::HALVES
                         : SAME<T, bf16> ? Pair::BFLOATS
                                         : Pair::SHORTS;

// Whether a batch is compared two elements at a time. If they belong to two results, each result asks for the
// same comparisons and keeps its own half, and the compiler makes them once.
template <class T, class B>
constexpr bool IN_PAIRS = HAS_PAIRS && sizeof(T) <= 2 && B::WIDTH > 1;

// Calls visit(word, ordinal) for the words that hold a share's elements, in order.
template <class T, class B, int COUNT, class Visit>
DEVICE void for_each_word(const B& batch, Share<COUNT> share, Visit visit) {
  constexpr int WORDS = (COUNT * sizeof(T) + 3) / 4;
#pragma unroll
  for (int k = 0; k < B::DEPTH; k++) {
#pragma unroll
    for (int i = 0; i < WORDS; i++)
      visit(batch.vector[k].word[share.first * sizeof(T) / 4 + i], k * WORDS + i);
  }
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
    if constexpr (IN_PAIRS<T, B> && FLOATING<T>) {
      return best_of_float_pairs(batch, share, flip);
    } else if constexpr (HAS_PAIRS && FLOATING<T> && sizeof(T) == 2 && B::DEPTH >= 8) {
      const Share<2> of_pairs = {0, share.index, 2 * share.vector_step, share.vector_step};
      return best_of_float_pairs(paired(batch), of_pairs, flip);
    } else if constexpr (IN_PAIRS<T, B> && sizeof(T) == 1) {
      return best_of_byte_pairs(batch, share, flip);
    } else if constexpr (sizeof(T) <= 2 && !FLOATING<T> && B::WIDTH == 1) {
      u32 least = ~0u;  // of keys as below
#pragma unroll
      for (int k = 0; k < B::DEPTH; k++) least = smaller(least, raised<T>(batch.vector[k].word[0], flip) + k);
      return {least >> (32 - 8 * sizeof(T)), share.index_of(least & 0xff)};
    } else if constexpr (sizeof(T) <= 2 && !FLOATING<T>) {
      // The value above its ordinal makes one key, and the least key is the first of the least values.
      constexpr int SIZE = sizeof(T);
      u32 least = ~0u;
#pragma unroll
      for (int k = 0; k < B::DEPTH; k++) {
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

  // Single elements, two to a word. An odd last one is paired with itself, and so wins its tie.
  template <int DEPTH>
  static DEVICE Batch<T, (DEPTH + 1) / 2, 2> paired(const Batch<T, DEPTH, 1>& batch) {
    Batch<T, (DEPTH + 1) / 2, 2> pairs;
#pragma unroll
    for (int k = 0; k < DEPTH; k += 2)
      pairs.vector[k / 2] = {{batch.vector[k].word[0] + (batch.vector[k + (k + 1 < DEPTH)].word[0] << 16)}};
    return pairs;
  }

  template <class B, int COUNT>
  static DEVICE State best_of_float_pairs(const B& batch, Share<COUNT> share, u32 flip) {
    u32 least = 0, ordinals = 0;
    for_each_word<T>(batch, share, [&](u32 word, u32 ordinal) {
      word ^= flip;
      const u32 take =
          ordinal ? where_less_or_nan<PAIR_OF<T>>(word, least) & where_numbers<PAIR_OF<T>>(least, least)
                  : ~0u;
      least = word & take | least & ~take;
      ordinals = ordinal * 0x10001 & take | ordinals & ~take;
    });
    const Vector<T, 2> values = {{least}};
    const u32 low = ordinals & 0xffff, high = ordinals >> 16;
    if (COUNT == 1) return {values.get(share.first % 2), share.index_of(share.first % 2 ? high : low)};
    const State best = merge({values.get(0), 2 * low}, {values.get(1), 2 * high + 1});
    return {best.value, share.index_of(best.index)};
  }

  // Keys as for any small integer, but of 16 bits: those of bytes 0 and 2 make a pair, and those of 1 and 3.
  template <class B, int COUNT>
  static DEVICE State best_of_byte_pairs(const B& batch, Share<COUNT> share, u32 flip) {
    u32 least = ~0u;
    for_each_word<T>(batch, share, [&](u32 word, u32 ordinal) {
      const u32 four_ordinals = COUNT == 1 ? ordinal * 0x01010101u : ordinal * 0x04040404u + 0x03020100u;
#pragma unroll
      for (int odd = 0; odd < 2; odd++)
        if (COUNT > 1 || odd == share.first % 2)
          least =
              smaller_pair<PAIR_OF<T>>(least, __byte_perm(word ^ flip, four_ordinals, 0x2604 + 0x1111 * odd));
    });
    const u32 low = least & 0xffff, high = least >> 16;
    const u32 key = COUNT > 1 ? smaller(low, high) : share.first % 4 < 2 ? low : high;
    return {key >> 8, share.index_of(key & 0xff)};
  }
};

template <class T>
struct MinAndMax {
  using Value = Widened<T>;
  // A small integer is compared at the top of a word, where what lies below it does no harm.
  static constexpr int BELOW = FLOATING<T> || sizeof(T) >= 4 ? 0 : 32 - 8 * sizeof(T);
  struct State {
    Value low, high;
  };

  static DEVICE State empty() { return {highest<Value>(), FLOATING<T> ? -highest<Value>() : Value(0)}; }

  static DEVICE State merge(State a, State b) { return {smaller(a.low, b.low), larger(a.high, b.high)}; }

  template <bool IN_ORDER, class B, int COUNT>
  static DEVICE void fold(State& state, const B& batch, Share<COUNT> share, const Parameters& p) {
    if constexpr (IN_PAIRS<T, B>) {
#pragma unroll
      for (int i = 0; i < COUNT && i < 4 / sizeof(T); i++)
        state = merge(state, range_in_words(batch, share, (share.first + i) * sizeof(T) % 4, p.flip));
    } else {
#pragma unroll
      for (int k = 0; k < B::DEPTH; k++) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
          const Value value = element(batch.vector[k], share.first + i, p.flip);
          state = merge(state, {value, value});
        }
      }
    }
  }

  static DEVICE void store(State state, Target low, Target high, const Parameters& p) {
    if constexpr (BELOW > 0) state = {state.low >> BELOW, state.high >> BELOW};
    low.store(Bits<T>(to_bits<T>(state.low) ^ p.flip));
    high.store(Bits<T>(to_bits<T>(state.high) ^ p.flip));
  }

 private:
  // The range of the elements that start at one byte of each word.
  template <class B, int COUNT>
  static DEVICE State range_in_words(const B& batch, Share<COUNT> share, int byte, u32 flip) {
    u32 low = 0, high = 0;
    for_each_word<T>(batch, share, [&](u32 word, u32 ordinal) {
      if (!FLOATING<T>) word ^= flip;
      if (sizeof(T) == 1 && byte % 2 == 0) word <<= 8;
      low = ordinal ? smaller_pair<PAIR_OF<T>>(low, word) : word;
      high = ordinal ? larger_pair<PAIR_OF<T>>(high, word) : word;
    });
    if constexpr (FLOATING<T>) return {Vector<T, 2>{{low}}.get(byte / 2), Vector<T, 2>{{high}}.get(byte / 2)};
    else return byte < 2 ? State{low << 16, high << 16} : State{low, high};
  }

  template <class V>
  static DEVICE Value element(const V& vector, int i, u64 flip) {
    if constexpr (BELOW == 0) return vector.get(i, FLOATING<T> ? 0 : flip);
    else return raised<T>(vector.word[i * sizeof(T) / 4] >> i * sizeof(T) % 4 * 8, flip);
  }
};

// MinAndMax of floats, which also counts the elements that equal each extreme, for the gradient to share.
// It serves PyTorch, so no stride is negative, and the results are new and dense. `p.ties` gets a pair of
// counts for each: bytes if `p.byte_ties`, and else floats.
template <class T>
struct CountedMinAndMax {
  using Real = Widened<T>;
  struct State {
    Real low, high, lows, highs;
  };

  static DEVICE State empty() { return {highest<Real>(), -highest<Real>(), 0, 0}; }

  static DEVICE State merge(State a, State b) {
    const Real low = smaller(a.low, b.low), high = larger(a.high, b.high);
    return {low, high, is_equal(a.low, low) * a.lows + is_equal(b.low, low) * b.lows,
            is_equal(a.high, high) * a.highs + is_equal(b.high, high) * b.highs};
  }

  template <bool IN_ORDER, class B, int COUNT>
  static DEVICE void fold(State& state, const B& batch, Share<COUNT> share, const Parameters& p) {
    if constexpr (IN_PAIRS<T, B>) {
#pragma unroll
      for (int i = 0; i < COUNT && i < 2; i++)
        state = merge(state, of_halves(batch, share, (share.first + i) % 2));
    } else {
      typename MinAndMax<T>::State range = {state.low, state.high};
      MinAndMax<T>::template fold<IN_ORDER>(range, batch, share, p);
      state = {range.low, range.high, is_equal(state.low, range.low) * state.lows,
               is_equal(state.high, range.high) * state.highs};
#pragma unroll
      for (int k = 0; k < B::DEPTH; k++) {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
          state.lows += is_equal(batch.vector[k].get(share.first + i), range.low);
          state.highs += is_equal(batch.vector[k].get(share.first + i), range.high);
        }
      }
    }
  }

  static DEVICE void store(State state, Target low, Target high, const Parameters& p) {
    MinAndMax<T>::store({state.low, state.high}, low, high, p);
    const u64 result = u64(low.address - p.first) / sizeof(T);
    const Real repeats = scales_of<Real>(p).repeats, lows = state.lows * repeats,
               highs = state.highs * repeats;
    if (p.byte_ties) return store_bits(p.ties + 2 * result, u16(u32(lows + 256 * highs)));
    store_bits(p.ties + 2 * result * sizeof(Real), to_bits<Real>(lows));
    store_bits(p.ties + (2 * result + 1) * sizeof(Real), to_bits<Real>(highs));
  }

 private:
  // The state of the elements in one half of each word.
  template <class B, int COUNT>
  static DEVICE State of_halves(const B& batch, Share<COUNT> share, int half) {
    u32 low = 0, high = 0, lows = 0, highs = 0;
    for_each_word<T>(batch, share, [&](u32 word, u32 ordinal) {
      low = ordinal ? smaller_pair<PAIR_OF<T>>(low, word) : word;
      high = ordinal ? larger_pair<PAIR_OF<T>>(high, word) : word;
    });
    for_each_word<T>(batch, share, [&](u32 word, u32) {
      lows -= where_equal<PAIR_OF<T>>(word, low);
      highs -= where_equal<PAIR_OF<T>>(word, high);
    });
    // Subtracting ones from the lower half adds 1 to it, and borrows 1 from the upper half.
    const auto count = [&](u32 both) {
      return small_integer_to_float(half ? both * 0x10001 >> 16 : both & 0xffff);
    };
    return {Vector<T, 2>{{low}}.get(half), Vector<T, 2>{{high}}.get(half), count(lows), count(highs)};
  }

  // A conversion would take four times as long as these two steps.
  static DEVICE f32 small_integer_to_float(u32 number) {
    return bit_cast<f32>(0x4b000000 | number) - 0x1p23f;
  }
};
