"""`default-stream`, for what goes with a launch, for new streams, and in Python."""

RULE = "default-stream"


def test_what_is_left_on_the_default_stream(project):
    code = """
        void start(float* p) { k<<<1, 1, 0, at::cuda::getCurrentCUDAStream()>>>(p); }
        void waits(float* p, float* q, cudaEvent_t e) {
          auto s = at::cuda::getCurrentCUDAStream().stream();
          cudaEventRecord(e, 0);
          cudaMemset(q, 0, 4);
          cudaMemcpy(p, &v, 4, cudaMemcpyHostToDevice);
          cudaMemcpy(p, q, 4, cudaMemcpyDeviceToDevice);  // !
          k<<<1, 1, 0, s>>>(p);
          cudaEventRecord(e);  // !
          cudaMemcpy(&v, p + 1, 4, cudaMemcpyDeviceToHost);  // !
          cudaStreamSynchronize(0);  // !
        }
        void through_a_helper(float* p) {
          start(p);
          cudaStreamSynchronize(nullptr);  // !
        }
        void given(float* p, cudaStream_t s) {
          cudaMemset(p, 0, 4);  // !
          k<<<1, 1, 0, s>>>(p);
        }
        void made(float* p, cudaEvent_t e) {
          cudaStream_t s;
          cudaStreamCreateWithFlags(&s, cudaStreamNonBlocking);
          cudaStreamWaitEvent(0, e);  // !
          k<<<1, 1, 0, s>>>(p);
        }
        void harmless(float* p, cudaStream_t s, cudaEvent_t e) {
          cudaMemset(p, 0, 4);
          cudaDeviceSynchronize();
          k<<<1, 1, 0, s>>>(p);
          cudaStreamSynchronize(cudaStreamLegacy);
          cudaStreamSynchronize(s);
          cudaMemcpy(&v, p, 4, cudaMemcpyDeviceToHost);
        }
        void blocking(float* p) {
          cudaStream_t s;
          cudaStreamCreate(&s);
          cudaMemset(p, 0, 4);
          k<<<1, 1, 0, s>>>(p);
        }
        void alone(at::Tensor x) { cudaStreamSynchronize(0); }
    """
    findings = project.assert_marked(RULE, {"a.cu": code})
    assert [each["severity"] for each in findings] == ["error", "error", "warning", "error"]


def test_a_blocking_copy_of_a_callers_tensor(project):
    code = """
        #define DATA_PTR data_ptr
        int last(at::Tensor x) {
          cudaMemcpy(&v, x[-1].DATA_PTR<int>(), 4, cudaMemcpyDeviceToHost);  // !
          return v;
        }
        void totals(at::Tensor x) {
          auto* sum = x.sum().data_ptr<int>();
          cudaMemcpy(p, sum, 4, cudaMemcpyDeviceToDevice);  // !
          cudaMemcpy(&v, p, 4, cudaMemcpyDeviceToHost);  // !
        }
        void waited(at::Tensor x) {
          at::cuda::getCurrentCUDAStream().synchronize();
          cudaMemcpy(&v, x.data_ptr(), 4, cudaMemcpyDeviceToHost);
        }
        void only_its_size(at::Tensor x) { cudaMemcpy(&v, table + x.size(0), 4, cudaMemcpyDeviceToHost); }
        void from_the_host(at::Tensor x) { cudaMemcpy(table, x.data_ptr(), 4, cudaMemcpyHostToDevice); }
        void of_its_own(own::Tensor x) { cudaMemcpy(&v, x.data_ptr(), 4, cudaMemcpyDeviceToHost); }
    """
    findings = project.assert_marked(RULE, {"a.cu": code})
    assert all("can read `x` before" in each["message"] for each in findings) and len(findings) == 2


def test_a_launch_is_labelled_with_what_goes_with_it(project):
    code = """
        void f(at::Tensor x) {
          cudaMemset(p, 0, 4);  // !
          k<<<1, 1>>>(p);  // !
          cudaStreamSynchronize(0);  // !
        }
    """
    assert [each["line"] for each in project.assert_marked(RULE, {"a.cu": code})] == [3]


def test_a_new_stream_that_nothing_waits_for(project):
    code = """
        void start(float* p, cudaStream_t s) { k<<<1, 1, 0, s>>>(p); }
        void pooled(at::Tensor x) {
          auto s = at::cuda::getStreamFromPool();
          start(x.data_ptr<float>(), s);  // !
        }
        void ordered(at::Tensor x, Event& done) {
          auto s = at::cuda::getStreamFromPool();
          start(x.data_ptr<float>(), s);
          done.record(s);
        }
        auto handed_back(at::Tensor x) {
          auto s = at::cuda::getStreamFromPool();
          start(x.data_ptr<float>(), s);
          return s;
        }
    """
    project.assert_marked(RULE, {"a.cu": code})


def test_a_null_stream_in_python(project):
    code = """
        import cutlass.cute as cute, torch
        from cuda.bindings import driver
        def f(program, x: torch.Tensor, stream=None):
            if stream is None:
                stream = driver.CUstream(0)
            cute.compile(program, x, stream)(x, stream)  # !
        def g(program, x: torch.Tensor):
            compiled = cute.compile(program, x, driver.CUstream(0))
            compiled(x, driver.CUstream(torch.cuda.current_stream().cuda_stream))
    """
    project.assert_marked(RULE, {"a.py": code})


def test_advice_names_the_projects_own_library(project):
    project.write(
        "a.cu",
        "void f(float* p, cudaStream_t s) { k<<<1, 1>>>(p); }\nvoid g(own::Tensor x) { k<<<1, 1>>>(x); }",
    )
    findings = project.findings("--select", RULE)
    assert [each["severity"] for each in findings] == ["error", "hint"]
    assert not any("Torch" in each["help"] + each["message"] for each in findings)
