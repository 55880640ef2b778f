// overlap.h on PyTorch's two tensor classes and on DLPack's own structs. Exits 0 if all is well.
#include <ATen/DLConvertor.h>
#include <torch/csrc/stable/tensor.h>
#include <torch/csrc/inductor/aoti_torch/utils.h>

#include <rawguard/overlap.h>

#undef NDEBUG
#include <cassert>

using rawguard::Overlap;

static torch::stable::Tensor stable(at::Tensor tensor) {
  return torch::stable::Tensor(torch::aot_inductor::new_tensor_handle(std::move(tensor)));
}

template <class Tensor>
static void check(const Tensor& even, const Tensor& odd, const Tensor& whole) {
  rawguard::assert_no_overlap(even, odd);
  rawguard::assert_no_partial_overlap(whole, whole);
  rawguard::assert_no_overlap(whole, std::optional<Tensor>());
  try {
    rawguard::assert_no_overlap(odd, std::optional<Tensor>(whole));
    assert(false);
  } catch (const rawguard::OverlapError& error) {
    const auto& [i, j] = *error.witness;
    assert(i[0] == j[0] && 2 * i[1] + 1 == j[1]);
  }
}

int main() {
  for (const at::Device device : {at::Device(at::kCPU), at::Device(at::kMeta)}) {
    const at::Tensor x = at::empty({8, 8}, at::TensorOptions(device).dtype(at::kHalf));
    check(x.slice(1, 0, 8, 2), x.slice(1, 1, 8, 2), x);
    assert(rawguard::overlap(x, at::empty_like(x)) == Overlap::none);
    assert(rawguard::overlap(x, at::Tensor()) == Overlap::none);
    assert(rawguard::has_internal_overlap(x[0].expand({2, 8})));
  }

  const at::Tensor x = at::ones({8, 8});
  check(stable(x.slice(1, 0, 8, 2)), stable(x.slice(1, 1, 8, 2)), stable(x));
  assert(rawguard::overlap(stable(x), torch::stable::Tensor()) == Overlap::none);

  DLManagedTensor* exported = at::toDLPack(x.t());
  assert(rawguard::overlap(exported->dl_tensor, x.t()) == Overlap::full);
  assert(rawguard::overlap(exported, x) == Overlap::partial);
  exported->deleter(exported);

  try {
    rawguard::assert_no_overlap(x, x.to_sparse());
    assert(false);
  } catch (const std::invalid_argument& error) {
    assert(std::string(error.what()).find("sparse") != std::string::npos);
  }
}
