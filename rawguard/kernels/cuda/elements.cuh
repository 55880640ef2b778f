// Element types, and how they get from memory into registers and back.
#pragma once
#include "hardware.cuh"

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using f32 = float;
using f64 = double;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <bool CONDITION, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool CONDITION, class A, class B>
using If = typename Choice<CONDITION, A, B>::Type;

template <class A, class B>
constexpr bool SAME = false;
template <class A>
constexpr bool SAME<A, A> = true;
template <class T>
constexpr bool FLOATING = SAME<T, f16> || SAME<T, bf16> || SAME<T, f32> || SAME<T, f64>;
template <class T>
constexpr bool SIGNED = SAME<T, i8> || SAME<T, i16> || SAME<T, i32> || SAME<T, i64>;

// An unsigned integer of T's size.
template <class T>
using Bits = If<sizeof(T) == 1, u8, If<sizeof(T) == 2, u16, If<sizeof(T) == 4, u32, u64>>>;

// The type that holds a T in a register.
template <class T>
using Widened = If<sizeof(T) >= 4, T, If<FLOATING<T>, f32, If<SIGNED<T>, i32, u32>>>;

// Counts elements. The general variant also takes misaligned elements and any number of axes.
using Index = If<GENERAL, u64, u32>;

template <class To, class From>
DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
DEVICE Bits<T> to_bits(Widened<T> value) {
  if constexpr (SAME<T, f16>) {
    return float_to_half(value);
  } else if constexpr (SAME<T, bf16>) {
    return float_to_bfloat(value);
  } else {
    return bit_cast<Bits<T>>(T(value));
  }
}

template <class T>
constexpr int PER_CHUNK = sizeof(Chunk) / sizeof(T);

// Where one element of a result goes.
struct Target {
  char* address;
  bool misaligned;

  template <class B>
  DEVICE void store(B bits) const {
    if (GENERAL && misaligned) {
      for (u32 i = 0; i < sizeof(B); i++) address[i] = char(u64(bits) >> 8 * i);
    } else {
      store_bits(address, bits);
    }
  }
};

// WIDTH neighbouring elements, still packed as they were in memory.
template <class T, int WIDTH>
struct Vector {
  static constexpr int WORDS = (WIDTH * sizeof(T) + 3) / 4;
  u32 word[WORDS];

  static DEVICE Vector of(Bits<T> bits) {
    if constexpr (WORDS == 2) return {{u32(bits), u32(bits >> 32)}};
    else return {{bits}};
  }

  // Floats, rounded to T.
  static DEVICE Vector of(const Widened<T> (&values)[WIDTH]) {
    if constexpr (sizeof(T) > 2) {
      return bit_cast<Vector>(values);
    } else {
      Vector vector;
#pragma unroll
      for (int i = 0; i < WORDS; i++)
        vector.word[i] = floats_to_pair<SAME<T, bf16>>(values[2 * i], values[2 * i + 1]);
      return vector;
    }
  }

  DEVICE void load(const char* address, bool misaligned) {
    if constexpr (WIDTH > 1) {
      load_once(address, word);
    } else {
      Bits<T> bits = 0;
      if (GENERAL && misaligned) {
        for (u32 i = 0; i < sizeof(T); i++) bits |= u64(u8(address[i])) << 8 * i;
      } else {
        bits = *reinterpret_cast<const Bits<T>*>(address);  // cached: the neighbours are wanted soon
      }
      *this = of(bits);
    }
  }

  // Element i, with the bits of `flip` inverted. `flip` repeats one element's pattern.
  DEVICE Widened<T> get(int i, u64 flip = 0) const {
    if constexpr (sizeof(T) == 8) {
      return bit_cast<T>((u64(word[2 * i + 1]) << 32 | word[2 * i]) ^ flip);
    } else {
      const u32 packed = word[i * sizeof(T) / 4] ^ u32(flip);
      const int shift = i * sizeof(T) % 4 * 8;
      if constexpr (SAME<T, f32>) return bit_cast<f32>(packed);
      else if constexpr (SAME<T, f16>) return half_to_float(u16(packed >> shift));
      else if constexpr (SAME<T, bf16>) return bit_cast<f32>(shift ? packed & 0xffff0000u : packed << 16);
      else if constexpr (WIDTH == 1 && !SIGNED<T>) return word[0] ^ T(flip);
      else if constexpr (SAME<T, u8>) return __byte_perm(packed, 0, 0x4440 + shift / 8);
      else return T(packed >> shift);
    }
  }
};

// The chunk that starts `shift` bytes into `low`, and ends in `high`. Registers take only constant indices.
template <class T, int WIDTH>
DEVICE Vector<T, WIDTH> straddling(Vector<T, WIDTH> low, Vector<T, WIDTH> high, u32 shift) {
  u32 word[8];
#pragma unroll
  for (int i = 0; i < 4; i++) word[i] = low.word[i], word[i + 4] = high.word[i];
#pragma unroll
  for (int words = 2; words > 0 && 4 * words >= sizeof(T); words /= 2) {
#pragma unroll
    for (int i = 0; i < 4 + words; i++) word[i] = shift & 4 * words ? word[i + words] : word[i];
  }
#pragma unroll
  for (int i = 0; i < 4; i++)
    low.word[i] = sizeof(T) < 4 ? __funnelshift_r(word[i], word[i + 1], 8 * shift) : word[i];
  return low;
}

// Stores one element, or an aligned chunk of them.
template <class T, int WIDTH>
DEVICE void store_values(char* address, const Widened<T> (&values)[WIDTH]) {
  if constexpr (WIDTH == 1) store_bits(address, to_bits<T>(values[0]));
  else store_bits(address, bit_cast<Chunk>(Vector<T, WIDTH>::of(values)));
}

// What a thread loads before it looks at any of it: DEPTH vectors, evenly spaced along a run.
template <class T, int DEPTH_, int WIDTH_>
struct Batch {
  static constexpr int DEPTH = DEPTH_, WIDTH = WIDTH_;
  Vector<T, WIDTH> vector[DEPTH] = {};  // left undefined, a skipped batch keeps its registers throughout

  static DEVICE Batch at(const char* address, i64 step = 0, bool misaligned = false) {
    Batch batch;
#pragma unroll
    for (int k = 0; k < DEPTH; k++) batch.vector[k].load(address + k * step, misaligned);
    return batch;
  }
};

// The part of a batch that belongs to one result: COUNT elements of each vector, from `first` on.
// Element i of vector k has the index `index + k * vector_step + i * element_step`.
template <int COUNT>
struct Share {
  int first;
  Index index, vector_step, element_step;
  bool ends_result;  // no other batch follows

  DEVICE Index index_of(u32 ordinal) const {
    return index + ordinal / COUNT * vector_step + ordinal % COUNT * element_step;
  }
};
