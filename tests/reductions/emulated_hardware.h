// Stands in for cuda/hardware.cuh, so that g++ can run the kernels on the CPU.
//
// Each thread of a block is a coroutine. Warps run one after another from barrier to barrier, so a missing
// barrier reads poison, and so does a copy that was not waited for. Misaligned accesses, divergent shuffles,
// reads that come before the wait for the previous kernel, overruns of either memory, and stores that
// disagree are faults.
#include <math.h>
#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#include <unordered_map>
#include <vector>

#define DEVICE inline
#define KERNEL extern "C"
#define BY_VALUE const
#define EXPORT(kernel)                                                                          \
  extern "C" const char* run_##kernel(unsigned* sizes, char* bytes, unsigned length, char* low, \
                                      char* high) {                                             \
    emulator::readable = {low, high};                                                           \
    return emulator::launch(kernel, sizes, bytes, length);                                      \
  }

struct Dim {
  unsigned x, y, z;
};
static Dim threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
enum Stop { UNSTARTED, SHUFFLE, BARRIER, DONE };
struct Copy {
  unsigned place;
  const char* from;
};
struct Thread {
  std::vector<Copy> copies;
  Stop stop;
  bool waited;
  unsigned offered, distance, received;
  jmp_buf resume;
  char stack[32768];
};
static Thread threads[1024];
static jmp_buf scheduler;
static void (*body)();
static unsigned shared_size;
static const char* fault;
static std::unordered_map<char*, uint64_t> stored;
static struct {
  const char *low, *high;
} readable;
alignas(16) static char shared[65536];

static Thread& self() { return threads[threadIdx.x]; }

static void yield(Stop stop) {
  self().stop = stop;
  if (!_setjmp(self().resume)) _longjmp(scheduler, 1);
}

static void thread_main() {
  for (;;) {
    body();
    yield(DONE);
  }
}

static void advance(unsigned number) {
  threadIdx.x = number;
  if (_setjmp(scheduler)) return;
  if (self().stop != UNSTARTED) _longjmp(self().resume, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {self().stack, 0, sizeof(self().stack)};
  makecontext(&context, thread_main, 0);
  setcontext(&context);
}

static Stop run_warp(unsigned first) {
  Thread* warp = threads + first;
  for (;;) {
    for (unsigned lane = 0; lane < 32; lane++) advance(first + lane);
    for (unsigned lane = 0; lane < 32; lane++)
      if (warp[lane].stop != warp[0].stop) return fault = "a warp diverged at a shuffle or barrier", DONE;
    if (warp[0].stop != SHUFFLE) return warp[0].stop;
    for (unsigned lane = 0; lane < 32; lane++) warp[lane].received = warp[lane ^ warp[lane].distance].offered;
  }
}

static void run_block(unsigned shared_bytes) {
  memset(shared, 0xff, shared_bytes + 4096);
  shared_size = shared_bytes;
  for (unsigned number = 0; number < blockDim.x; number++) threads[number].waited = false;
  for (Stop stop = BARRIER; stop == BARRIER && !fault;) {
    stop = run_warp(0);
    for (unsigned first = 32; first < blockDim.x; first += 32)
      if (run_warp(first) != stop) fault = "some warps missed a barrier";
  }
  for (unsigned i = 0; i < 4096; i++)
    if (shared[shared_bytes + i] != char(0xff)) fault = "a write past the end of shared memory";
}

template <class Parameters>
const char* launch(void (*kernel)(Parameters), const unsigned* sizes, const char* bytes, unsigned length) {
  if (length != sizeof(Parameters)) return "the parameters have the wrong size";
  static Parameters parameters;
  static void (*current)(Parameters);
  memcpy(&parameters, bytes, length);
  current = kernel;
  stored.clear();
  body = [] { current(parameters); };
  gridDim = {sizes[0], sizes[1], sizes[2]};
  blockDim = {sizes[3], 1, 1};
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < gridDim.x && !fault; blockIdx.x++) run_block(sizes[4]);
  const char* found = fault;
  if (found)
    for (Thread& thread : threads) thread.stop = UNSTARTED;
  fault = nullptr;
  return found;
}
}  // namespace emulator

inline char* shared_memory() { return emulator::shared; }
inline void __syncthreads() { emulator::yield(emulator::BARRIER); }
inline void wait_for_previous_kernel(bool) { emulator::self().waited = true; }

inline unsigned __shfl_xor_sync(unsigned, unsigned value, unsigned distance) {
  emulator::self().offered = value;
  emulator::self().distance = distance;
  emulator::yield(emulator::SHUFFLE);
  return emulator::self().received;
}

inline void check_load(const char* address, unsigned size) {
  if (uintptr_t(address) % size) emulator::fault = "a misaligned vector load";
  if (!emulator::self().waited) emulator::fault = "a load before the previous kernel is done";
  if (address < emulator::readable.low || address + size > emulator::readable.high)
    emulator::fault = "a load outside the allocation";
}

template <int WORDS>
void load_once(const char* address, unsigned (&word)[WORDS]) {
  check_load(address, sizeof(word));
  memcpy(word, address, sizeof(word));
}

struct alignas(16) Chunk {
  unsigned word[4];
};

inline unsigned shared_start() { return 0; }

template <class T>
T& shared_at(unsigned place) {
  if (place % alignof(T) || place + sizeof(T) > emulator::shared_size)
    emulator::fault = "a stray access to shared memory", place = 0;
  return *reinterpret_cast<T*>(emulator::shared + place);
}

template <bool EVICT_FIRST>
void start_copy(unsigned place, const char* from) {
  check_load(from, sizeof(Chunk));
  memset(&shared_at<Chunk>(place), 0xff, sizeof(Chunk));
  emulator::self().copies.push_back({place, from});
}

inline void finish_copies() {
  for (auto [place, from] : emulator::self().copies) memcpy(&shared_at<Chunk>(place), from, sizeof(Chunk));
  emulator::self().copies.clear();
  __syncthreads();
}

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> shift % 32;
}

template <class Bits>
void store_bits(char* address, Bits bits) {
  if (uintptr_t(address) % sizeof(bits)) emulator::fault = "a misaligned store";
  if (emulator::stored.emplace(address, bits).first->second != bits)
    emulator::fault = "two values for one result";
  memcpy(address, &bits, sizeof(bits));
}

inline void store_bits(char* address, Chunk chunk) {
  if (uintptr_t(address) % sizeof(chunk)) emulator::fault = "a misaligned store";
  memcpy(address, &chunk, sizeof(chunk));
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  unsigned result = 0;
  for (int i = 0; i < 4; i++)
    result |= ((uint64_t(high) << 32 | low) >> 8 * (selector >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

template <class Sum>
Sum dot_bytes(unsigned a, unsigned b, Sum sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += Sum(-1) < 0 ? int8_t(a >> shift) * int8_t(b >> shift) : uint8_t(a >> shift) * uint8_t(b >> shift);
  return sum;
}

inline float half_to_float(unsigned short bits) { return __builtin_bit_cast(_Float16, bits); }
inline unsigned short float_to_half(float value) {
  return __builtin_bit_cast(unsigned short, _Float16(value));
}
inline unsigned short float_to_bfloat(float value) {
  const unsigned bits = __builtin_bit_cast(unsigned, value), rest = bits & 0xffff, below = bits >> 16;
  return isnan(value) ? 0x7fff : below + (rest > 0x8000 || (rest == 0x8000 && below % 2));
}

template <bool BFLOAT>
unsigned floats_to_pair(float low, float high) {
  const auto narrow = BFLOAT ? float_to_bfloat : float_to_half;
  return unsigned(narrow(high)) << 16 | narrow(low);
}

// The general variants stand for the devices that have no pairs.
constexpr bool HAS_PAIRS = !GENERAL;
enum class Pair { HALVES, BFLOATS, SHORTS };

template <Pair KIND>
float number_in(unsigned short bits) {
  if (KIND == Pair::SHORTS) return bits;
  return KIND == Pair::HALVES ? half_to_float(bits) : __builtin_bit_cast(float, unsigned(bits) << 16);
}

// `half` is an expression in the bits `a` and `b` of one half of each word, and their values `x` and `y`.
#define PAIR_INSTRUCTION(name, half)                                \
  template <Pair KIND>                                              \
  unsigned name(unsigned first, unsigned second) {                  \
    unsigned both = 0;                                              \
    for (int shift : {0, 16}) {                                     \
      const unsigned short a = first >> shift, b = second >> shift; \
      const float x = number_in<KIND>(a), y = number_in<KIND>(b);   \
      both |= unsigned(half) << shift;                              \
    }                                                               \
    return both;                                                    \
  }
PAIR_INSTRUCTION(smaller_pair, isunordered(x, y) ? 0x7fff : x < y ? a : b)
PAIR_INSTRUCTION(larger_pair, isunordered(x, y) ? 0x7fff : x > y ? a : b)
PAIR_INSTRUCTION(where_less_or_nan, x >= y ? 0 : 0xffff)
PAIR_INSTRUCTION(where_equal, x == y ? 0xffff : 0)
PAIR_INSTRUCTION(where_numbers, isunordered(x, y) ? 0 : 0xffff)

inline float rough_reciprocal(float value) {
  return 1.0000001f / value;
}  // an ulp off, as the hardware may be
template <bool SUBNORMALS>
float rough_root(float value) {
  return SUBNORMALS || fpclassify(value) != FP_SUBNORMAL ? sqrtf(value) : 0;
}
inline char* settled(char* address) { return address; }
