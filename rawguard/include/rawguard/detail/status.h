// The type of the drop-in functions' results: cudaError_t wherever the compiler can find its header.
// The two cases get different namespaces, so that one program may hold both.
#pragma once

#include <type_traits>

#if defined(__DRIVER_TYPES_H__)
#define RAWGUARD_HAS_CUDA_ERROR
#elif __has_include(<driver_types.h>)
// The runtime's wheel alone has this header but not the ones that it includes.
#if __has_include(<crt/host_defines.h>)
#include <driver_types.h>
#define RAWGUARD_HAS_CUDA_ERROR
#endif
#elif __has_include(<cuda_runtime_api.h>)
#include <cuda_runtime_api.h>
#define RAWGUARD_HAS_CUDA_ERROR
#elif __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>
#define RAWGUARD_HAS_CUDA_ERROR
#endif

namespace rawguard {
namespace detail {

#ifdef RAWGUARD_HAS_CUDA_ERROR
#undef RAWGUARD_HAS_CUDA_ERROR
#define RAWGUARD_STATUS_NAMESPACE with_cuda_headers
using Status = ::cudaError_t;
#else
#define RAWGUARD_STATUS_NAMESPACE without_cuda_headers
// The same numbers. Converts to a cudaError_t that is declared later, or by the program itself.
class StatusCode {
 public:
  constexpr explicit StatusCode(int code) : code_(code) {}
  constexpr operator int() const { return code_; }
  template <class Enum, class = typename std::enable_if<std::is_enum<Enum>::value>::type>
  constexpr operator Enum() const {
    return static_cast<Enum>(code_);
  }

 private:
  int code_;
};
using Status = StatusCode;
#endif

}  // namespace detail
}  // namespace rawguard
