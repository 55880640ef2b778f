// A call through typed<Sig>() beside a call through a function pointer, and the cost of the check itself.
//
//   g++ -std=c++17 -O2 -I"$(rawguard include-dir)" benchmarks/typed_call.cpp -o typed_call && ./typed_call
#include <rawguard/signature.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

__attribute__((noinline)) void put(float* x, int n) { *x = static_cast<float>(n); }

// Nanoseconds a repeat. Each contender has its own copy, aligned alike so that placement favours neither.
template <class Action>
__attribute__((noinline, aligned(64))) double time_of(int repeats, Action action) {
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < repeats; ++i) action(i);
  return std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / repeats;
}

double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

int main() {
  rawguard::KernelTable table;
  table.add("put", &put);
  void (*volatile hidden)(float*, int) = &put;  // or the compiler would call it directly
  const auto pointer = hidden;
  const auto typed = table.find("put").typed<void(float*, int)>();
  float x = 0;
  std::vector<double> pointer_times, typed_times, check_times;
  for (int round = 0; round < 51; ++round) {
    pointer_times.push_back(time_of(5'000'000, [pointer, &x](int i) { pointer(&x, i); }));
    typed_times.push_back(time_of(5'000'000, [typed, &x](int i) { typed(&x, i); }));
    check_times.push_back(time_of(5'000, [&](int) { hidden = table.find("put").typed<void(float*, int)>(); }));
  }
  std::printf("function pointer     %8.2f ns\n", median(pointer_times));
  std::printf("typed call           %8.2f ns  %.2f x\n", median(typed_times), median(typed_times) / median(pointer_times));
  std::printf("find and typed, once %8.2f ns\n", median(check_times));
}
