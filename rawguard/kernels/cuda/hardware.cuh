// Everything that needs a particular instruction. The other files are plain C++ on top of this one.
#pragma once

#define DEVICE __device__ __forceinline__
// With the 1, the compiler spends all 64 registers on keeping loads in flight instead of saving some.
#define KERNEL extern "C" __global__ __launch_bounds__(1024, 1)
#define BY_VALUE const __grid_constant__

DEVICE char* shared_memory() {
  extern __shared__ __align__(16) char memory[];
  return memory;
}

// From sm_90 a kernel may be started while the one before it drains, which hides the launch latency. It must
// touch no global memory until this returns. If `admit_next`, the next kernel may start at once, and waits
// for ours in turn. Else it starts as our last block ends.
DEVICE void wait_for_previous_kernel(bool admit_next) {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (admit_next) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Evicted first. The rest of the cache line is fetched with it, since a neighbour is about to ask for that.
#if __CUDA_ARCH__ >= 750
#define LOAD_ONCE "ld.global.cs.L2::128B"
#else
#define LOAD_ONCE "ld.global.cs"
#endif

// One load of 4, 8 or 16 aligned bytes that will not be needed again.
template <int WORDS>
DEVICE void load_once(const char* address, unsigned (&word)[WORDS]) {
  if constexpr (WORDS == 4) {
    asm volatile(LOAD_ONCE ".v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(word[0]), "=r"(word[1]), "=r"(word[2]), "=r"(word[3])
                 : "l"(address));
  } else if constexpr (WORDS == 2) {
    asm volatile(LOAD_ONCE ".v2.u32 {%0, %1}, [%2];" : "=r"(word[0]), "=r"(word[1]) : "l"(address));
  } else {
    asm volatile(LOAD_ONCE ".u32 %0, [%1];" : "=r"(word[0]) : "l"(address));
  }
}

// Cached as usual, so that neighbours which are written later can still fill the sector.
template <class Bits>
DEVICE void store_bits(char* address, Bits bits) {
  *reinterpret_cast<Bits*>(address) = bits;
}

// An address in global memory, which the compiler must not add up again from its parts at each use.
DEVICE char* settled(char* address) {
  asm("" : "+l"(address));
  __builtin_assume(__isGlobal(address));
  return address;
}

struct alignas(16) Chunk {
  unsigned word[4];
};

// Streams a gradient out, which disturbs the reads less than letting it pile up in the cache.
DEVICE void store_bits(char* address, Chunk chunk) {
  __stcs(reinterpret_cast<uint4*>(address),
         uint4{chunk.word[0], chunk.word[1], chunk.word[2], chunk.word[3]});
}

// A place is an address in shared memory's own space, which takes 32 bits.
DEVICE unsigned shared_start() { return __cvta_generic_to_shared(shared_memory()); }

template <class T>
DEVICE T& shared_at(unsigned place) {
  return *static_cast<T*>(__cvta_shared_to_generic(place));
}

// Copies a chunk to shared memory. From sm_80 the thread does not wait for it.
template <bool EVICT_FIRST>
DEVICE void start_copy(unsigned place, const char* from) {
#if __CUDA_ARCH__ >= 800
  if constexpr (EVICT_FIRST && __CUDA_ARCH__ == 900) {
    // With a policy, NVRTC makes an illegal instruction if `place` has a term that all threads share.
    // `threadIdx.y` is 0, and hides such terms. The code for other architectures has not been checked.
    unsigned long long policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(place ^ threadIdx.y), "l"(from), "l"(policy));
  } else {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(place), "l"(from));
  }
#else
  shared_at<Chunk>(place) = *reinterpret_cast<const Chunk*>(from);
#endif
}

// Waits for all the copies that the block has started.
DEVICE void finish_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
  __syncthreads();
}

DEVICE float half_to_float(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

DEVICE unsigned short float_to_half(float value) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// To nearest, ties to even.
DEVICE unsigned short float_to_bfloat(float value) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;  // converting a single value takes a slower unit
  asm("cvt.rn.bf16x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(value));
  return pair;
#else
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

// Both halves of a word at once.
template <bool BFLOAT>
DEVICE unsigned floats_to_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  unsigned pair;
  if constexpr (BFLOAT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return BFLOAT ? float_to_bfloat(high) << 16 | float_to_bfloat(low)
                : float_to_half(high) << 16 | float_to_half(low);
#endif
}

DEVICE float rough_reciprocal(float value) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// Allowing for a subnormal value takes four more instructions.
template <bool SUBNORMALS>
DEVICE float rough_root(float value) {
  float result;
  if constexpr (SUBNORMALS) asm volatile("sqrt.approx.f32 %0, %1;" : "=f"(result) : "f"(value));
  else asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
}

// `sum` plus the dot product of four bytes with four bytes, which are signed if `sum` is.
// NVRTC has no __dp4a before 12.3.
DEVICE int dot_bytes(unsigned a, unsigned b, int sum) {
  asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}
DEVICE unsigned dot_bytes(unsigned a, unsigned b, unsigned sum) {
  asm("dp4a.u32.u32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  return sum;
}

// From sm_90 one instruction compares both halves of a word. Without that, 8- and 16-bit elements arrive
// almost as fast as they can be compared.
constexpr bool HAS_PAIRS = __CUDA_ARCH__ >= 900;
enum class Pair { HALVES, BFLOATS, SHORTS };

#define PAIR_INSTRUCTION(name, for_floats, for_shorts)                                                     \
  template <Pair KIND>                                                                                     \
  DEVICE unsigned name(unsigned a, unsigned b) {                                                           \
    unsigned c;                                                                                            \
    if constexpr (KIND == Pair::HALVES) asm(for_floats ".f16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));   \
    if constexpr (KIND == Pair::BFLOATS) asm(for_floats ".bf16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b)); \
    if constexpr (KIND == Pair::SHORTS) asm(for_shorts ".u16x2 %0, %1, %2;" : "=r"(c) : "r"(a), "r"(b));   \
    return c;                                                                                              \
  }
PAIR_INSTRUCTION(smaller_pair, "min.NaN", "min")
PAIR_INSTRUCTION(larger_pair, "max.NaN", "max")
// These are for floats, and fill each half with ones where the comparison holds.
PAIR_INSTRUCTION(where_less_or_nan, "set.ltu.u32", "")
PAIR_INSTRUCTION(where_equal, "set.eq.u32", "")
PAIR_INSTRUCTION(where_numbers, "set.num.u32", "")

// The smaller and the larger of two floats, or NaN if either is.
#if __CUDA_ARCH__ >= 800
DEVICE float smaller(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
DEVICE float larger(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#else
DEVICE float smaller(float a, float b) { return a <= b || a != a ? a : b; }
DEVICE float larger(float a, float b) { return a >= b || a != a ? a : b; }
#endif
