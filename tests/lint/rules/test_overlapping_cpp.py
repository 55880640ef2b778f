"""`overlapping-output` and `broadcast-output` in C++. A line that ends in `// !` must be reported."""

import textwrap

import pytest

HEAD = """
#include <cublas_v2.h>
#define ROW 64
#define LOOSE 4 + 4
constexpr int kOne = 1;
static char line[256];
"""
SIGNATURE = "(float* p, float* q, void* raw, size_t n, int k, at::Tensor& x, const at::Tensor& w, Ring& ring)"

OVERLAPPING = {
    "copies": """
        memcpy(p, p + 1, n * sizeof(float));  // !
        memcpy(&p[1], &p[0], (n - 1) * sizeof(*p));  // !
        std::memcpy(p, p + k, (n - k) * sizeof(p[0]));  // !
        memcpy(p + ROW, p, 2 * ROW * sizeof(float));  // !
        memcpy(static_cast<char*>(raw) + 4, raw, 8);  // !
        memcpy((char*)p + 4, p, 5);  // !
        memcpy(ring.slots, ring.slots + 1, 7 * sizeof(Slot));  // !
        memcpy(ring.data() + 1, ring.data(), (ring.size() - 1) * sizeof(int));  // !
        CHECK(cudaMemcpy(p + 8, p, 9 * sizeof(float), cudaMemcpyDefault));  // !
        hipMemcpyAsync(p, p + k, (n - 1) * k * 4, hipMemcpyDeviceToDevice, 0);  // !
        cudaMemcpy2D(p + 1, k * 4, p, k * 4, (k - 1) * 4, n, cudaMemcpyDefault);  // !
        auto d = x.data_ptr<float>(); cudaMemcpy(d + 1, d, (x.numel() - 1) * 4, cudaMemcpyDefault);  // !
        float* r; r = p + 1; memcpy(r, p, 64);  // !
        float* r = p; r += 2; memcpy(r, p, 64);  // !
        char b[64]; memcpy(b, b + 1, sizeof(b) - 1);  // !
        memcpy(this->data_ + 1, this->data_, 8 * sizeof(float));  // !
        cuMemcpyDtoD(device + 256, device, 1024);  // !
        char b[64]; memcpy(b + 32, b, sizeof(b) / 2);
        memcpy(line + 16, line, 240);  // !
        memcpy(line + 128, line, 128);
        memcpy((char*)p + 14, p, LOOSE * 2);
        memcpy((char*)p + n, p, ring.rows * ring.columns * k);
        EXPECT_CALL(ring, memcpy(_, _, _));
        char b[64]; memcpy(b + 32, b, n);
        Header header; memcpy(p + 8, p, sizeof(header));
        memcpy(p + 8, p, 8 * sizeof(float));
        memcpy(p + 8, p, 32);
        memcpy((char*)p + 4, p, 4);
        memcpy(p + 1, p, kOne * sizeof(float));
        memcpy(p + 16, p, HEADER_BYTES);
        memcpy(p + k, p, n);
        memcpy(p + n, p, n * sizeof(float));
        memcpy(p + ROW, p, ROW * sizeof(float));
        memcpy(ring.slots + 1, ring.slots, sizeof(Slot));
        memcpy(ring.slots + 1, ring.slots, 64);
        memcpy(ring.a, ring.b, 64);
        memmove(p + 1, p, 64);
        cudaMemcpy2D(p + 8, 64, p, 64, 32, n, cudaMemcpyDefault);
        float* r = p; cudaMalloc((void**)&r, n); cudaMemcpy(r, p, n, cudaMemcpyDefault);
        float* r = p; p = grow(n); memcpy(p, r, n);
        float* r = p; if (k) r = q; memcpy(r + 1, p, n);
        float* r = p; for (int i = 0; i < k; ++i) { if (i) memcpy(r, p, 64); r += 16; }
        float* old = data_; grow(); memcpy(data_, old, n);
        auto copy = ring.items; memcpy(ring.items.data() + 1, copy.data(), n);
        size_t done = 1; while (2 * done < n) done *= 2; memcpy(p + done, p, (n - done) * 4);
    """,
    "blas": """
        cublasDgemm_v2(h, N, N, n, n, n, &a, q, n, p, n, &b, p, n);  // !
        cublasSgemv(h, N, n, n, &a, q, n, p, 1, &b, p, 1);  // !
        cblas_sgemm(CblasRowMajor, N, N, n, n, n, 1, p, n, q, n, 0, p, n);  // !
        cublasGemmEx(h, N, N, n, n, n, &a, raw, T, n, q, T, n, &b, raw, T, n, C, G);  // !
        cublasSgemmStridedBatched(h, N, N, n, n, n, &a, p, n, k, q, n, k, &b, p, n, k, 8);  // !
        cublasSgeam(h, CUBLAS_OP_T, CUBLAS_OP_N, n, n, &a, p, n, &b, q, n, p, n);  // !
        at::cuda::blas::gemm<float>('n', 'n', n, n, n, 1, p, n, q, n, 0, p, n);  // !
        float* c = x.data_ptr<float>(); cublasSgemm(h, N, N, n, n, n, &a, x.data_ptr<float>(), n, q, n, &b, c, n);  // !
        cublasSgeam(h, CUBLAS_OP_N, CUBLAS_OP_T, n, n, &a, p, n, &b, q, n, p, n);
        cublasSgemm(h, N, N, n, n, n, &a, p, n, q, n, &b, p + n * n, n);
        cublasLtMatmul(h, d, &a, q, l, q, l, &b, p, l, p, l, 0, 0, 0, 0);
        cublasSaxpy(h, n, &a, p, 1, p, 1);
        float* r = q; for (int i = 0; i < k; ++i) { cublasSgemv(h, N, n, n, &a, m, n, p, 1, &b, r, 1); std::swap(p, r); }
    """,
    "aten": """
        x.narrow(0, 1, n - 1).add_(x.narrow(0, 0, n - 1));  // !
        x.add_(x.t());  // !
        x += x.transpose(0, 1);  // !
        x -= x[0];  // !
        x.slice(1, 1) = x.slice(1, 0, -1);  // !
        x.slice(/*dim=*/1, /*start=*/k).copy_(x.slice(1, std::nullopt, -k));  // !
        x.index({Slice(), Slice(1, None)}).copy_(x.index({Slice(), Slice(None, -1)}));  // !
        x.index_put_({"...", Slice(1)}, x.index({"...", Slice(None, -1)}));  // !
        x.addmm_(x, w);  // !
        at::Tensor rows = x.view({-1, k}); torch::matmul_out(rows, x, w);  // !
        at::bmm_outf(x, w, x);  // !
        at::addmm_out(x, w, x, w);  // !
        at::index_select_out(x, x, 0, w);  // !
        at::cat_out(x, {x.slice(0, 8), x.slice(0, 0, 8)});  // !
        at::aminmax_out(x, x, w, 0);  // !
        auto top = x.select(0, 0); at::sum_out(top, x, 0);  // !
        at::addmm_out(x, x, w, w);
        at::cumsum_out(x, x, 0);
        at::max_out(x, x, w);
        at::sort_out(x, order, x, 0);
        x.select(1, 0).copy_(x.select(1, 1));
        x.slice(1, 0, k).copy_(x.slice(1, k, 2 * k));
        auto before = x.slice(0, 0, -1); before = before.clone(); x.slice(0, 1).copy_(before);
        x = x.t();
        auto cells = x.accessor<float, 2>(); cells[0][1] += cells[0][0];
        EXPECT_THROW(x.add_(x.t()), c10::Error);
    """,
}

BROADCAST = """
    x.unsqueeze(0).expand({k, -1}).add_(w);  // !
    auto e = x.expand_as(w); e += w;  // !
    auto e = torch::zeros({1, k}, w.options()).expand({n, k}); e.index_put_({w}, 1);  // !
    auto e = at::broadcast_to(x, {n, k}); at::mm_out(e, w, w);  // !
    x.as_strided({8, 8}, {0, 1}).copy_(w);  // !
    x.unfold(0, 4, 2).add_(w);  // !
    x.unsqueeze(0).expand({n, k})[0].zero_();  // !
    x.expand({n, k}).fill_(1);
    x.as_strided(w.sizes(), w.strides()).copy_(w);
    auto e = x.expand({n, k}); e = e.clone(); e.add_(w);
    x.add_(w.expand_as(x));
"""


def as_functions(lines):
    bodies = textwrap.dedent(lines).strip().split("\n")
    return HEAD + "".join(
        f"void f{number}{SIGNATURE} {{\n  {body}\n}}\n" for number, body in enumerate(bodies)
    )


@pytest.mark.parametrize("kind", OVERLAPPING)
def test_overlapping(project, kind):
    project.assert_marked("overlapping-output", {"a.cpp": as_functions(OVERLAPPING[kind])})


def test_a_copy_onto_itself_is_only_a_warning(project):
    code = as_functions("memcpy(p, p, 64);  // !\nmemcpy(p + 1, p, 64);  // !")
    findings = project.assert_marked("overlapping-output", {"a.cpp": code})
    assert {finding["severity"]: "onto itself" in finding["message"] for finding in findings} == {
        "warning": True,
        "error": False,
    }


def test_broadcast(project):
    project.assert_marked("broadcast-output", {"a.cpp": as_functions(BROADCAST)})


def test_kernels(project):
    code = """
        template <class T> __global__ void twice(const T* in, T* out, int n) {
          for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) out[i] = 2 * in[i];
        }
        __global__ void pick(const float* in, const int* order, float* out, int n) {
          const int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i >= n) return;
          out[i] = __ldg(&in[order[i]]);
        }
        __global__ void window(const float* in, float* out, int n) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          float sum = 0;
          for (int k = 0; k < 5; ++k) sum += in[i + k];
          out[i] = sum;
        }
        __global__ void normalise(const float* in, float* out, int n) {
          in += blockIdx.x * n;
          __shared__ float top;
          if (threadIdx.x == 0) for (int j = 0; j < n; ++j) top = fmaxf(top, in[j]);
          __syncthreads();
          for (int j = threadIdx.x; j < n; j += blockDim.x) out[blockIdx.x * n + j] = in[j] / top;
        }
        __global__ void scan_rows(const float* in, float* out, int n) {
          int row = blockIdx.x * blockDim.x + threadIdx.x;
          float sum = in[row * n];
          for (int j = 0; j < n; j++) out[row * n + j] = sum += in[row * n + j];
        }
        __global__ void packed(const float* in, float* out) {
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          float4 v = reinterpret_cast<const float4*>(in)[i];
          out[4 * i] = v.x; out[4 * i + 1] = v.y; out[4 * i + 2] = v.z; out[4 * i + 3] = v.w;
        }
        __global__ void bounds(const float* in, float* low, float* high) {
          low[threadIdx.x] = in[threadIdx.x] - 1;
          high[threadIdx.x] = in[threadIdx.x] + 1;
        }
        __global__ void serial(const float* in, float* out, int n) {
          for (int i = 0; i < n; ++i) out[i] = in[i + 1];
        }
        void axpy(const float* __restrict x, float* __restrict y, int n) {
          for (int i = 0; i < n; ++i) y[i] += x[i];
        }
        float dot(float* __restrict__ x, float* __restrict__ y) { return *x * *y; }

        void launch(float* x, float* y, const int* order, int n, at::Tensor t) {
          twice<float><<<1, 256>>>(x, x, n);
          twice<<<1, 256>>>(x, x + 1, n - 1);  // !
          twice<<<1, 256>>>(x, x + n, n);
          twice<<<1, 256>>>(x, x + 1024, 1024);
          twice<<<1, 256>>>(t.slice(0, 1).data_ptr<float>(), t.slice(0, 0, -1).data_ptr<float>(), n);  // !
          pick<<<1, 256>>>(x, order, x, n);  // !
          pick<<<1, 256>>>(t.data_ptr<float>(), order, t.data_ptr<float>(), n);  // !
          pick<<<1, 256>>>(x, order, y, n);
          hipLaunchKernelGGL(pick, 1, 256, 0, 0, x, order, x, n);  // !
          window<<<1, 256>>>(x, x, n);  // !
          normalise<<<1, 256>>>(x, x, n);
          scan_rows<<<1, 256>>>(x, x, n);
          serial<<<1, 1>>>(x, x, n);
          packed<<<1, 256>>>(x, x);
          bounds<<<1, 256>>>(x, y, y);  // !
          axpy(x, x, n);  // !
          axpy(x, x + n, n);
          dot(x, x);
        }
        void by_array(float* x, const int* order, int n) {
          void* arguments[] = {&x, &order, &x, &n};
          cudaLaunchKernel((void*)pick, 1, 256, arguments);  // !
        }
        void ping_pong(float* x, float* y, int n) {
          float *from = x, *to = x;
          to = y;
          for (int step = 0; step < 8; ++step) {
            window<<<1, 256>>>(from, to, n);
            float* spare = from; from = to; to = spare;
          }
        }
        #if 0
        void dead(float* x) { memcpy(x + 1, x, 64); }
        #endif
    """
    project.assert_marked("overlapping-output", {"a.cu": code})


def test_no_overlap_is_proved_from_a_fraction_or_from_a_copied_element(project):
    code = """
        void repeat(float* p, float share, int rows, int columns) {
          int copied = int(share * columns), kept = columns - copied;
          memcpy(p + rows * kept, p, rows * copied * sizeof(float));
        }
        void fetch(float& size, float* counters) {
          size = counters[1];
          memcpy(&size, counters + 1, 4);
          float& same = counters[1];
          memcpy(&same, counters + 1, 4);  // !
        }
    """
    project.assert_marked("overlapping-output", {"a.cu": code})
