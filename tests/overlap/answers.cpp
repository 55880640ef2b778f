// Reads pairs of layouts and prints what overlap.h says of each: the overlap, its witness, and the first
// view's internal overlap with its witness. No memory lies behind the views.
#include <rawguard/overlap.h>

#include <iostream>

namespace {

bool read(rawguard::View& view) {
  std::uintptr_t offset = 0;
  std::size_t rank = 0;
  if (!(std::cin >> offset >> view.itemsize >> rank)) return false;
  view.data = reinterpret_cast<const void*>((std::uintptr_t{1} << 40) + offset);
  for (auto* values : {&view.shape, &view.byte_strides}) {
    values->resize(rank);
    for (auto& value : *values) std::cin >> value;
  }
  return true;
}

template <class Assertion>
void print_witness(Assertion assertion) {
  try {
    assertion();
    std::cout << "\"passed\"";
  } catch (const rawguard::OverlapError& error) {
    if (!error.witness) {
      std::cout << "null";
      return;
    }
    using rawguard::detail::listed;
    std::cout << '[' << listed(error.witness->first) << ',' << listed(error.witness->second) << ']';
  }
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  std::cin.tie(nullptr);
  const char* const kinds[] = {"NONE", "FULL", "PARTIAL", "UNKNOWN"};
  for (rawguard::View a, b; read(a) && read(b);) {
    std::cout << "[\"" << kinds[static_cast<int>(rawguard::overlap(a, b))] << "\",";
    print_witness([&] { rawguard::assert_no_overlap(a, b); });
    std::cout << ',' << (rawguard::has_internal_overlap(a) ? "true" : "false") << ',';
    print_witness([&] { rawguard::assert_no_internal_overlap(a); });
    std::cout << "]\n";
  }
}
