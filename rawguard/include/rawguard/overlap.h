// Exact checks that an output shares no memory with an input or with itself.
//
//   rawguard::assert_no_internal_overlap(out);
//   rawguard::assert_no_partial_overlap(out, x);  // the very same view passes: for elementwise kernels
//   rawguard::assert_no_overlap(out, x);
//
// An argument is a rawguard::View, a DLTensor, or any tensor with sizes(), strides() in elements and
// data_ptr(), such as at::Tensor and torch::stable::Tensor. It may also be a pointer to one or an optional
// one; absent and undefined tensors overlap nothing. No data is read and no device is waited for.
#pragma once

#include "detail/hide_macros.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "detail/overlap_solver.h"

namespace rawguard {

// Where an array's elements lie.
struct View {
  const void* data = nullptr;  // the element whose indices are all 0
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> byte_strides;  // may be zero or negative; leave empty for C order
  std::size_t itemsize = 1;
};

enum class Overlap {
  none,
  full,  // the same elements in the same order
  partial,
  unknown,  // the work limit was reached
};

class __attribute__((visibility("default"))) OverlapError : public std::invalid_argument {
 public:
  using Witness = std::pair<std::vector<std::int64_t>, std::vector<std::int64_t>>;

  OverlapError(const std::string& message, std::optional<Witness> found)
      : std::invalid_argument(message), witness(std::move(found)) {}

  std::optional<Witness> witness;  // two indices that collide, the output's first; empty at the work limit
};

namespace detail {

// A checked view, whose strides are always given.
struct Strided : View {
  std::int64_t low = 0;  // its bytes lie in [low, high) from `data`; both are 0 if it has none
  std::int64_t high = 0;
  const void* meta_storage = nullptr;  // a meta tensor has no memory, so `data` is an offset into this
};

template <class, template <class> class, class = void>
inline constexpr bool tensor_has = false;
template <class T, template <class> class Member>
inline constexpr bool tensor_has<T, Member, std::void_t<Member<const T&>>> = true;

template <class T> using SizesMember = decltype(std::declval<T>().sizes());
template <class T> using DLPackMember = decltype(std::declval<T>().byte_offset);
template <class T> using ManagedMember = decltype(std::declval<T>().dl_tensor);
template <class T> using Pointee = decltype(static_cast<bool>(std::declval<T>()), *std::declval<T>());
template <class T> using DefinedMember = decltype(std::declval<T>().defined());
template <class T> using ConstDataMember = decltype(std::declval<T>().const_data_ptr());
template <class T> using ElementSizeMember = decltype(std::declval<T>().element_size());
template <class T> using ItemsizeMember = decltype(std::declval<T>().itemsize());
template <class T> using StorageMember = decltype(std::declval<T>().storage().unsafeGetStorageImpl());

template <class Error>
[[noreturn]] void fail_overlap_check(const Error& error) {
#ifdef __cpp_exceptions
  throw error;
#else
  std::fprintf(stderr, "rawguard: %s\n", error.what());
  std::abort();
#endif
}

[[noreturn]] inline void refuse_view(const char* name, const std::string& reason) {
  fail_overlap_check(std::invalid_argument(std::string("cannot check ") + name + " for overlap: " + reason));
}

inline Strided measured(View view, const char* name, const void* meta_storage = nullptr) {
  constexpr std::int64_t largest = std::int64_t{1} << 59;  // so that no sum in the solver overflows
  const std::size_t rank = view.shape.size();
  const bool dense = view.byte_strides.empty();
  if (!dense && view.byte_strides.size() != rank) refuse_view(name, "its shape and strides differ in length");
  if (view.itemsize > static_cast<std::size_t>(largest)) refuse_view(name, "it spans more than 2^59 bytes");
  bool empty = view.itemsize == 0;
  for (const std::int64_t size : view.shape) {
    if (size < 0) refuse_view(name, "it has a negative size");
    empty = empty || size == 0;
  }
  view.byte_strides.resize(rank);
  if (empty) return {std::move(view)};
  if (!view.data && !meta_storage) refuse_view(name, "it has elements but a null pointer");

  std::int64_t low = 0, high = static_cast<std::int64_t>(view.itemsize);
  for (std::size_t k = rank; k-- > 0;) {
    if (dense) view.byte_strides[k] = high;
    if (view.shape[k] == 1) view.byte_strides[k] = std::clamp(view.byte_strides[k], -largest, largest);  // unused
    std::int64_t step = 0;
    if (__builtin_mul_overflow(view.byte_strides[k], view.shape[k] - 1, &step) || step < -largest ||
        step > largest || high - low + std::abs(step) > largest || view.shape[k] > largest) {
      refuse_view(name, "it spans more than 2^59 bytes");
    }
    (step < 0 ? low : high) += step;
  }
  return {std::move(view), low, high, meta_storage};
}

// A stride in bytes. One that overflows stays too large, for `measured` to refuse.
inline std::int64_t in_bytes(std::int64_t stride, std::int64_t itemsize) {
  std::int64_t bytes = 0;
  return __builtin_mul_overflow(stride, itemsize, &bytes) ? INT64_MAX : bytes;
}

template <class Tensor>
Strided describe_tensor(const Tensor& tensor, const char* name) {
  View view;
  const void* meta_storage = nullptr;
  if constexpr (tensor_has<Tensor, DefinedMember>) {
    if (!tensor.defined()) return {};
  }
  if constexpr (tensor_has<Tensor, ElementSizeMember>) {
    view.itemsize = static_cast<std::size_t>(tensor.element_size());
  } else if constexpr (tensor_has<Tensor, ItemsizeMember>) {
    view.itemsize = static_cast<std::size_t>(tensor.itemsize());
  } else {
    view.itemsize = sizeof(*tensor.data_ptr());
  }
  const auto itemsize = static_cast<std::int64_t>(view.itemsize);
  if constexpr (tensor_has<Tensor, StorageMember>) {
    if (!tensor.has_storage() || tensor.is_nested()) {
      refuse_view(name, "it is sparse, nested or opaque; pass the dense tensors that hold its values");
    }
    if (tensor.storage().device().is_meta()) {  // true of fake tensors too
      meta_storage = tensor.storage().unsafeGetStorageImpl();
      view.data = reinterpret_cast<const void*>(tensor.storage_offset() * itemsize);
    }
  }
  if (meta_storage == nullptr) {
    if constexpr (tensor_has<Tensor, ConstDataMember>) {
      view.data = tensor.const_data_ptr();  // data_ptr() would copy a copy-on-write tensor
    } else {
      view.data = tensor.data_ptr();
    }
  }
  const auto& sizes = tensor.sizes();
  const auto& strides = tensor.strides();
  view.shape.assign(sizes.begin(), sizes.end());
  view.byte_strides.assign(strides.begin(), strides.end());
  for (std::int64_t& stride : view.byte_strides) stride = in_bytes(stride, itemsize);
  return measured(std::move(view), name, meta_storage);
}

template <class Tensor>
Strided describe_dlpack(const Tensor& tensor, const char* name) {
  const int bits = tensor.dtype.bits * tensor.dtype.lanes;
  if (bits % 8 != 0) refuse_view(name, "its elements are not whole bytes");
  View view{static_cast<const char*>(tensor.data) + tensor.byte_offset,
            {tensor.shape, tensor.shape + tensor.ndim},
            {},
            static_cast<std::size_t>(bits / 8)};
  for (int k = 0; tensor.strides != nullptr && k < tensor.ndim; ++k) {
    view.byte_strides.push_back(in_bytes(tensor.strides[k], bits / 8));
  }
  return measured(std::move(view), name);
}

template <class Array>
Strided describe(const Array& array, const char* name) {
  if constexpr (std::is_base_of_v<View, Array>) {
    return measured(array, name);
  } else if constexpr (tensor_has<Array, SizesMember>) {
    return detail::describe_tensor(array, name);
  } else if constexpr (tensor_has<Array, DLPackMember>) {
    return detail::describe_dlpack(array, name);
  } else if constexpr (tensor_has<Array, ManagedMember>) {
    return detail::describe_dlpack(array.dl_tensor, name);
  } else if constexpr (tensor_has<Array, Pointee>) {
    return array ? detail::describe(*array, name) : Strided{};
  } else {
    static_assert(sizeof(Array) == 0,
                  "rawguard: pass a rawguard::View, a DLTensor, or a tensor with sizes(), strides() and "
                  "data_ptr(). For a raw pointer: rawguard::View{pointer, {count}, {}, sizeof *pointer}");
    return {};
  }
}

struct Collision {
  Overlap kind = Overlap::none;
  std::optional<OverlapError::Witness> witness = std::nullopt;
};

// The fewest (size, stride) loops that visit the elements in order. Equal walks give equal lists.
inline std::vector<std::pair<std::int64_t, std::int64_t>> walk(const Strided& view) {
  std::vector<std::pair<std::int64_t, std::int64_t>> loops;
  for (std::size_t k = 0; k < view.shape.size(); ++k) {
    std::int64_t size = view.shape[k];
    if (size == 1) continue;
    if (!loops.empty() && loops.back().second == size * view.byte_strides[k] &&
        !__builtin_mul_overflow(view.shape[k], loops.back().first, &size)) {
      loops.pop_back();
    }
    loops.emplace_back(size, view.byte_strides[k]);
  }
  return loops;
}

inline std::int64_t distance(const View& a, const View& b) {
  return static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(b.data) -
                                   reinterpret_cast<std::uintptr_t>(a.data));
}

inline Collision collision(const Strided& a, const Strided& b) {
  const std::int64_t apart = detail::distance(a, b);
  if (a.high == 0 || b.high == 0 || a.meta_storage != b.meta_storage) return {};
  if (apart >= a.high - b.low || apart <= a.low - b.high) return {};
  std::vector<std::int64_t> i(a.shape.size()), j(b.shape.size());
  if (apart == 0 && a.itemsize == b.itemsize && walk(a) == walk(b)) return {Overlap::full, {{i, j}}};

  // a's strides . i + a byte of that element = apart + b's strides . j + a byte of that element
  std::vector<Term> terms;
  for (std::size_t k = 0; k < i.size(); ++k) terms.push_back({a.byte_strides[k], a.shape[k] - 1});
  for (std::size_t k = 0; k < j.size(); ++k) terms.push_back({-b.byte_strides[k], b.shape[k] - 1});
  terms.push_back({1, static_cast<std::int64_t>(a.itemsize) - 1});
  terms.push_back({-1, static_cast<std::int64_t>(b.itemsize) - 1});
  std::vector<std::int64_t> solution;
  const Solved solved = Solver().solve(terms, apart, solution);
  if (solved != Solved::yes) return {solved == Solved::no ? Overlap::none : Overlap::unknown};
  for (std::size_t k = 0; k < i.size(); ++k) i[k] = solution[k];
  for (std::size_t k = 0; k < j.size(); ++k) j[k] = solution[i.size() + k];
  return {Overlap::partial, {{i, j}}};
}

inline Collision internal_collision(const Strided& view) {
  if (view.high == 0) return {};
  const auto& shape = view.shape;
  const auto& strides = view.byte_strides;
  const auto itemsize = static_cast<std::int64_t>(view.itemsize);
  std::vector<std::size_t> axes;
  for (std::size_t k = 0; k < shape.size(); ++k) {
    if (shape[k] > 1) axes.push_back(k);
  }
  std::sort(axes.begin(), axes.end(), [&](std::size_t a, std::size_t b) {
    return std::pair(std::abs(strides[a]), a) < std::pair(std::abs(strides[b]), b);
  });

  // Two colliding indices differ in some axis of largest stride. Try each axis as that one.
  Solver solver;
  std::int64_t inner_reach = itemsize;
  for (std::size_t last = 0; last < axes.size(); ++last) {
    const std::int64_t stride = std::abs(strides[axes[last]]);
    if (stride < inner_reach) {
      // The difference of the indices is at least 1 there, and has either sign in the inner axes.
      const auto lowest = [&](std::size_t n) { return n == last ? 1 : 1 - shape[axes[n]]; };
      std::vector<Term> terms;
      std::int64_t target = itemsize - 1;
      for (std::size_t n = 0; n <= last; ++n) {
        terms.push_back({strides[axes[n]], shape[axes[n]] - 1 - lowest(n)});
        target -= strides[axes[n]] * lowest(n);
      }
      terms.push_back({1, 2 * itemsize - 2});
      std::vector<std::int64_t> solution, i(shape.size()), j(shape.size());
      const Solved solved = solver.solve(terms, target, solution);
      if (solved == Solved::gave_up) return {Overlap::unknown};
      if (solved == Solved::yes) {
        for (std::size_t n = 0; n <= last; ++n) {
          const std::int64_t difference = lowest(n) + solution[n];
          (difference < 0 ? i : j)[axes[n]] = std::abs(difference);
        }
        return {Overlap::partial, {{i, j}}};
      }
    }
    inner_reach += stride * (shape[axes[last]] - 1);
  }
  return {};
}

inline std::string listed(const std::vector<std::int64_t>& values) {
  std::string text;
  for (const std::int64_t value : values) text += (text.empty() ? "" : ", ") + std::to_string(value);
  return "[" + text + "]";
}

inline std::string layout_line(const std::string& name, const View& view) {
  return "\n  " + name + ": " + std::to_string(view.itemsize) + "-byte items, shape " + listed(view.shape) +
         ", byte strides " + listed(view.byte_strides);
}

inline std::string evidence(const Collision& found, const std::string& first, const std::string& second) {
  if (!found.witness) return "the search gave up after " + std::to_string(Solver::work_limit) + " steps.";
  return first + listed(found.witness->first) + " and " + second + listed(found.witness->second) +
         " share memory.";
}

inline void check_pair(const Strided& out, const Strided& x, const char* out_label, const char* x_label,
                       bool elementwise) {
  const Collision found = collision(out, x);
  if (found.kind == Overlap::none || (elementwise && found.kind == Overlap::full)) return;
  const std::string out_name = out_label, x_name = x_label;
  const char* relation = found.kind == Overlap::full      ? " is the same memory as "
                         : found.kind == Overlap::partial ? " overlaps "
                                                          : " may overlap ";
  std::string message = out_name + relation + x_name + ": " + evidence(found, out_name, x_name) +
                        layout_line(out_name, out) + layout_line(x_name, x);
  if (const std::int64_t apart = detail::distance(out, x); apart != 0) {
    message += ", starting " + std::to_string(std::abs(apart)) + " bytes " + (apart > 0 ? "after " : "before ");
    message += out_name;
  }
  message += "\nPass a copy of " + x_name + ", or give " + out_name + " its own memory.";
  fail_overlap_check(OverlapError(message, found.witness));
}

}  // namespace detail

template <class A, class B>
Overlap overlap(const A& a, const B& b) {
  return detail::collision(detail::describe(a, "a"), detail::describe(b, "b")).kind;
}

// Also true if the work limit cannot rule it out.
template <class A>
bool has_internal_overlap(const A& a) {
  return detail::internal_collision(detail::describe(a, "a")).kind != Overlap::none;
}

// The assertions throw OverlapError, which calls the arguments by the names given.

template <class Out>
void assert_no_internal_overlap(const Out& out, const char* out_name = "out") {
  const detail::Strided view = detail::describe(out, out_name);
  const detail::Collision found = detail::internal_collision(view);
  if (found.kind == Overlap::none) return;
  const std::string name = out_name;
  const std::string message =
      name + (found.witness ? " overlaps itself: " : " may overlap itself: ") +
      detail::evidence(found, name, name) + detail::layout_line(name, view) +
      "\nWrite to an array in which each element has its own memory, such as a contiguous copy of " +
      name + ".";
  detail::fail_overlap_check(OverlapError(message, found.witness));
}

template <class Out, class In>
void assert_no_partial_overlap(const Out& out, const In& x, const char* out_name = "out",
                               const char* x_name = "x") {
  detail::check_pair(detail::describe(out, out_name), detail::describe(x, x_name), out_name, x_name, true);
}

template <class Out, class In>
void assert_no_overlap(const Out& out, const In& x, const char* out_name = "out", const char* x_name = "x") {
  detail::check_pair(detail::describe(out, out_name), detail::describe(x, x_name), out_name, x_name, false);
}

}  // namespace rawguard

#include "detail/restore_macros.h"
