#include <torch/extension.h>

void launch_scale(float* data, int64_t count, float by);

void scale(torch::Tensor x, double by) {
  TORCH_CHECK(x.is_cuda() && x.is_contiguous());
  launch_scale(x.data_ptr<float>(), x.numel(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
