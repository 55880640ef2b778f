// overlap.h on each kind of argument that needs no library. Exits 0 if all is well.
#include <rawguard/overlap.h>

#include <array>
#include <cassert>
#include <memory>

using rawguard::Overlap;
using rawguard::OverlapError;
using rawguard::View;

namespace {

struct Matrix {  // its item size comes from its pointer
  float* data;
  std::array<int, 2> shape, steps;
  std::array<int, 2> sizes() const { return shape; }
  std::array<int, 2> strides() const { return steps; }
  float* data_ptr() const { return data; }
};

struct PlainDLTensor {
  void* data;
  int ndim;
  struct {
    std::uint8_t code, bits;
    std::uint16_t lanes;
  } dtype;
  std::int64_t *shape, *strides;
  std::uint64_t byte_offset;
};

template <class Error, class Call>
bool throws(Call call, const char* words) {
  try {
    call();
  } catch (const Error& error) {
    return std::string(error.what()).find(words) != std::string::npos;
  }
  return false;
}

}  // namespace

int main() {
  float memory[64] = {};
  const Matrix whole{memory, {8, 8}, {8, 1}}, even{memory, {8, 4}, {8, 2}}, odd{memory + 1, {8, 4}, {8, 2}};
  const View flat{memory, {64}, {}, sizeof(float)};
  rawguard::assert_no_overlap(even, odd);
  rawguard::assert_no_partial_overlap(whole, flat);
  rawguard::assert_no_internal_overlap(odd);
  assert(throws<OverlapError>([&] { rawguard::assert_no_overlap(whole, flat); }, "out is the same memory as x"));
  assert(throws<OverlapError>([&] { rawguard::assert_no_partial_overlap(odd, flat, "dst", "src"); },
                              "Pass a copy of src, or give dst"));
  assert(throws<OverlapError>([&] { rawguard::assert_no_internal_overlap(Matrix{memory, {2, 8}, {0, 1}}); },
                              "out[0, 0] and out[1, 0] share memory"));

  std::int64_t shape[] = {8, 4}, strides[] = {8, 2};
  PlainDLTensor exported{memory, 2, {2, 32, 1}, shape, strides, sizeof(float)};
  assert(rawguard::overlap(exported, odd) == Overlap::full);
  assert(rawguard::overlap(&exported, even) == Overlap::none);
  exported.strides = nullptr;
  assert(rawguard::overlap(exported, View{memory + 1, {32}, {4}, 4}) == Overlap::full);

  assert(rawguard::overlap(std::optional<Matrix>(), whole) == Overlap::none);
  assert(rawguard::overlap(std::optional<Matrix>(odd), whole) == Overlap::partial);
  assert(rawguard::overlap(std::make_shared<Matrix>(odd), even) == Overlap::none);

  const auto refused = [&](View view, const char* words) {
    return throws<std::invalid_argument>([&] { rawguard::assert_no_overlap(flat, view); }, words);
  };
  assert(refused({memory, {2, 2}, {4}, 4}, "check x for overlap: its shape and strides differ"));
  assert(refused({memory, {-1}, {4}, 4}, "negative size"));
  assert(refused({nullptr, {1}, {4}, 4}, "null pointer"));
  assert(refused({memory, {INT64_MAX}, {INT64_MAX}, 4}, "spans more"));
  assert(refused({memory, {2}, {INT64_MIN}, 4}, "spans more"));
  const View odd_row{memory + 1, {1, 8}, {INT64_MIN, 8}, 4};  // an axis of one element may have any stride
  assert(rawguard::overlap(odd_row, even) == Overlap::none && rawguard::overlap(even, odd_row) == Overlap::none);
  assert(rawguard::overlap(odd, odd_row) == Overlap::partial && !rawguard::has_internal_overlap(odd_row));
  strides[0] = INT64_MIN;
  exported.strides = strides;
  assert(throws<std::invalid_argument>([&] { rawguard::overlap(exported, flat); }, "spans more"));
  rawguard::assert_no_overlap(flat, View{nullptr, {0}, {}, 4});
}
