import pytest

RULE = "unguarded-launch"
BINDING = 'PYBIND11_MODULE(ext, m) { m.def("scale", &scale); }\n'
LAUNCHER = "void launch(float* x) { kernel<<<1, 1, 0, stream>>>(x); }"


@pytest.fixture(autouse=True)
def repository(project):
    project.write(".git/HEAD", "")


def extension(entry, *, reported, **others):
    """A binding, an entry point and a launcher, each in a file of its own."""
    files = {"bind.cpp": BINDING, "ops.cpp": entry, "cuda/launch.cu": LAUNCHER + "  // !" * reported}
    return files | {name.replace("_", "."): code for name, code in others.items()}


def entry(body):
    return f"void scale(at::Tensor x) {{ {body} }}"


@pytest.mark.parametrize(
    "body",
    [
        "launch(p);",
        "{ c10::cuda::CUDAGuard g(x.device()); } launch(p);",
        "if (a) { c10::cuda::CUDAGuard g(x.device()); launch(p); } else { launch(p); }",
        "launch(p); c10::cuda::CUDAGuard g(x.device());",
        "c10::cuda::CUDAGuard{x.device()}; launch(p);",
        'AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "s", [&] { ::launch(p); });',
        "guarded_elsewhere(x); launch(p);",
    ],
)
def test_unguarded(project, body):
    helper = "void guarded_elsewhere(at::Tensor x) { c10::cuda::CUDAGuard g(x.device()); }"
    project.assert_marked(RULE, extension(entry(body), reported=True, helper_cpp=helper))


HELPERS = """
    #define ON_DEVICE(x) const c10::cuda::OptionalCUDAGuard guard(x.device())
    inline void choose(int d) { CHECK(cudaSetDevice(d)); }
    inline void prepare(int d) { choose(d); }
    inline c10::cuda::CUDAGuard enter(int d) { return c10::cuda::CUDAGuard(d); }
    struct Scope { explicit Scope(int d) : inner(d) {} c10::cuda::CUDAGuard inner; };
"""


@pytest.mark.parametrize(
    "body",
    [
        "torch::stable::accelerator::DeviceGuard const g(x.get_device_index()); launch(p);",
        "c10::cuda::CUDAStreamGuard g(stream); if (a) { launch(p); }",
        "std::optional<c10::cuda::CUDAGuard> g; g.emplace(1); launch(p);",
        "if (a) { cudaSetDevice(1); } launch(p);",
        "TORCH_CHECK(x.get_device() == c10::cuda::current_device()); launch(p);",
        "int d = -1; cudaGetDevice(&d); CHECK(d == x.device().device_id); launch(p);",
        "c10::cuda::MaybeSetDevice(x.get_device()); launch(p);",
        "ON_DEVICE(x); launch(p);",
        "OTHER_DEVICE_GUARD(x); launch(p);",
        "prepare(1); launch(p);",
        "auto g = enter(1); launch(p);",
        "Scope scope(1); launch(p);",
        # These are not calls of that function.
        "table[0](p); queue.launch(p); other::launch(p); launch(p, 1, 2);",
        "/* launch(p); */\n#if 0\nlaunch(p);\n#endif\n",
    ],
)
def test_guarded_or_not_reached(project, body):
    project.assert_marked(RULE, extension(entry(body), reported=False, helpers_h=HELPERS))


@pytest.mark.parametrize(
    ("binding", "reported"),
    [
        ('TORCH_LIBRARY_IMPL(ext, CUDA, m) { m.impl("s", TORCH_FN(scale)); }', True),
        ('STABLE_TORCH_LIBRARY_IMPL(ext, CUDA, ops) { ops.impl("s", TORCH_BOX(&scale)); }', True),
        ('TORCH_LIBRARY(ext, m) { m.def("s(Tensor x) -> ()"); m.impl("s", torch::kCUDA, scale); }', True),
        ('PYBIND11_MODULE(ext, m) { m.def("s", [](at::Tensor x) { launch(p); }, "doc"); }', True),
        ('#define BIND(name) m.def("s" #name, &scale)\nPYBIND11_MODULE(ext, m) { BIND(a); }', True),
        ('TORCH_LIBRARY_IMPL(ext, CPU, m) { m.impl("s", &scale); }', False),
        ('PYBIND11_MODULE(ext, m) { m.def("s", &scale, py::call_guard<DeviceGuard>()); }', False),
        ('PYBIND11_MODULE(ext, m) { m.def("s", &launch); }', False),
        ("void scale(at::Tensor x);", False),
    ],
)
def test_bindings(project, binding, reported):
    project.assert_marked(RULE, extension(entry("launch(p);"), reported=reported, bind_cpp=binding))


def test_launch_spellings_macros_methods_and_recursion(project):
    code = r"""
        #define GO(n) \
          kernel<n><<<1, 1>>>(p) /* ! */
        template <int N> struct Runner {
          static void run() { cudaLaunchKernelEx(&config, kernel, p); }  // !
        };
        struct Plan { void start() { hipLaunchKernelGGL(kernel, 1, 1, 0, 0, p); } };  // !
        void again(int n) { if (n) again(n - 1); GO(4); }
        void scale(at::Tensor x) { Runner<2>::run(); Plan plan; plan.start(); again(3); }
    """
    project.assert_marked(RULE, {"bind.cpp": BINDING, "ops.cu": code})


def test_functors_libraries_and_bindings_in_a_namespace(project):
    code = """
        namespace ops {
        template <class T> struct Fill { void operator()(T* p) { k<<<1, 1, 0, s>>>(p); } };  // !
        void scale(TensorView x, cublasHandle_t handle) {
          Fill<float> fill;
          fill(p);
          Gemm gemm;
          gemm.initialize(arguments);
          gemm.run();  // !
          cub::DeviceScan::ExclusiveSum(room, size, in, out, n);  // !
          cublasSetStream(handle, stream);
          cublasSscal(handle, n, &by, p, 1);  // !
        }
        TVM_FFI_DLL_EXPORT_TYPED_FUNC(scale, scale);
        }
    """
    project.assert_marked(RULE, {"ops.cu": code})


def test_each_extension_in_a_folder_binds_its_own_function(project):
    entry = "void scale(at::Tensor x) { kernel<<<1, 1, 0, stream>>>(x); }"
    for name in ("sm80", "sm90"):
        project.write(f"bind_{name}.cpp", BINDING)
        project.write(f"scale_{name}.cu", entry)
    project.write("other.cu", entry)
    binders = {each["path"]: each["related"][0]["path"] for each in project.findings("--select", RULE)}
    assert binders.pop("other.cu") in ("bind_sm80.cpp", "bind_sm90.cpp")
    assert binders == {"scale_sm80.cu": "bind_sm80.cpp", "scale_sm90.cu": "bind_sm90.cpp"}


def test_an_ambiguous_name_is_followed_only_if_all_launch(project):
    files = extension(entry("launch(p);"), reported=False) | {"host/launch.cpp": "void launch(float* x) {}"}
    project.assert_marked(RULE, files)
    files = extension(entry("launch(p);"), reported=True) | {"host/launch.cpp": LAUNCHER + "  // !"}
    project.assert_marked(RULE, files)


@pytest.mark.parametrize("end", ["while (0)", "while(false)", "else fail()"])
def test_a_function_after_a_macro_that_ends_in_a_keyword_is_followed(project, end):
    files = extension(entry("launch(p);"), reported=True)
    files["cuda/launch.cu"] = f"#define CHECK(x) START {{ x; }} {end}\n{files['cuda/launch.cu']}"
    project.assert_marked(RULE, files)


def test_a_macro_with_neither_arguments_nor_a_semicolon_is_followed(project):
    code = "#define GO kernel<<<1, 1, 0, s>>>(p);  // !\n" + entry("if (a) { GO }")
    project.assert_marked(RULE, {"a.cu": code, "bind.cpp": BINDING})


@pytest.mark.parametrize("arguments", ['HIP, "name"', "CUDA, HIP", "key, CUDA"])
def test_a_macro_that_names_a_backend_and_no_function_registers_nothing(project, arguments):
    files = extension(entry("launch(p);"), reported=True) | {"names.cpp": f"DEFINE_NAME({arguments})\n"}
    project.assert_marked(RULE, files)


def test_a_namespace_that_another_file_names_does_not_hide_a_function(project):
    files = extension(entry("gpu::launch(p);"), reported=True)
    files["cuda/launch.cu"] = f"namespace gpu {{\n{files['cuda/launch.cu']}\n}}"
    files["other.h"] = "namespace other { inline gpu::Status launch(float* p) { return {}; } }"
    project.assert_marked(RULE, files)


def test_a_static_function_elsewhere_is_no_rival(project):
    files = extension(entry("launch(p);"), reported=True) | {"rocm/launch.cu": f"static {LAUNCHER}"}
    project.assert_marked(RULE, files)


def test_each_file_on_the_path_reports_it_with_the_whole_path(project):
    files = extension(entry("launch(p);"), reported=True, bystander_cu="void other(at::Tensor x) {}")
    (whole,) = project.assert_marked(RULE, files)
    assert whole["path"] == "ops.cpp"
    assert [place["path"] for place in whole["related"]] == ["bind.cpp", "ops.cpp", "cuda/launch.cu"]
    for name in ("bind.cpp", "ops.cpp", "cuda/launch.cu"):
        assert project.findings(name) == [whole]
    assert project.findings("bystander.cu") == []


def test_the_launchs_own_comments_and_config_hold_from_any_file(project):
    project.assert_marked(RULE, extension(entry("ENTER(x); launch(p);"), reported=True))
    for config in ('guards = ["ENTER"]', 'exclude = ["cuda"]', '[per-file-ignores]\n"*.cu" = ["device"]'):
        project.write("rawguard.toml", config)
        assert project.findings("bind.cpp") == []
    project.write("rawguard.toml", "")
    project.write("cuda/launch.cu", f"{LAUNCHER}  // rawguard: ignore[{RULE}]: one GPU")
    assert project.findings("bind.cpp") == project.findings() == []


def test_only_a_nested_repository_is_another_project(project):
    project.write("cuda/setup.py", "")
    project.assert_marked(RULE, extension(entry("launch(p);"), reported=True))
    project.write("cuda/.git", "gitdir: ../.git/modules/cuda")
    project.assert_marked(RULE, extension(entry("launch(p);"), reported=False))


def test_fix_guards_the_first_tensor_once(project):
    project.write("bind.cpp", BINDING)
    head, launches = "#include <ATen/ATen.h>\n", "  a<<<1, 1, 0, s>>>();\n  b<<<1, 1, 0, s>>>();\n}\n"
    opening = "void scale(int n, const at::Tensor& x) {\n"
    guard = "  const at::OptionalDeviceGuard device_guard(at::device_of(x));\n"
    fixed = project.fixed("ops.cu", head + opening + launches, "--unsafe-fixes")
    assert fixed == f"{head}{opening}{guard}{launches}"
    assert project.findings() == []


def test_a_template_comma_parts_no_arguments(project):
    launcher = "void launch(Kind k, float* x) { kernel<<<1, 1>>>(x); }  // !"
    project.assert_marked(
        RULE, {"bind.cpp": BINDING, "ops.cu": f"{launcher}\n{entry('launch(kind<A, B>, p);')}"}
    )


def test_a_specialisation_is_found_behind_a_templated_result(project):
    launcher = "template <> Result<int> launch<float>(float* x) { kernel<<<1, 1>>>(x); }  // !"
    project.assert_marked(RULE, {"bind.cpp": BINDING, "ops.cu": entry("launch<float>(p);"), "k.cu": launcher})


PLANS = """
    struct Plan {
      void run(float* p) { k<<<1, 1, 0, s>>>(p); }  // !
      static Plan& instance();
      void operator()(float* p) { run(p); }
    };
    struct Step : torch::autograd::Function<Step> {
      static void forward(AutogradContext* ctx, float* p) { Plan().run(p); }
    };
    class Owner { std::unique_ptr<Plan> plan_; std::vector<int> other_; void start(); void idle(); };
"""


@pytest.mark.parametrize(
    "statement",
    [
        "Plan<float>(1, 2).run(p);",
        "Plan{}.run(p);",
        "Plan::instance().run(p);",
        "Plan<GPU>()(p);",
        "Plan<GPU>{}(p);",
        "using Alias = Plan<float>; Alias plan; plan.run(p);",
        "typedef Plan<float> Alias; Alias::run(p);",
        "c10::intrusive_ptr<Plan> plan = make(); plan->run(p);",
        "Step::apply(p);",
        "Owner owner; owner.start();",
    ],
)
def test_a_method_is_found_through(project, statement):
    owner = "void Owner::start() { plan_->run(p); }"
    files = {"bind.cpp": BINDING, "plans.cuh": PLANS, "owner.cu": owner, "ops.cu": entry(statement)}
    project.assert_marked(RULE, files)


@pytest.mark.parametrize(
    "statement",
    ["Owner owner; owner.idle();", "x.options().run(p);", "{ using Alias = Plan; } Alias::run(p);"],
)
def test_a_method_of_another_class_is_not(project, statement):
    owner = "void Owner::idle() { other_.run(p); }"
    plans = PLANS.replace("// !", "")
    project.assert_marked(
        RULE, {"bind.cpp": BINDING, "plans.cuh": plans, "owner.cu": owner, "ops.cu": entry(statement)}
    )


def test_libraries_that_are_handed_no_stream(project):
    code = """
        __host__ __device__ void in_a_kernel() { thrust::sort(thrust::device, p, p + n); }
        using Gemm = cutlass::gemm::device::Gemm<float>;
        void scale(at::Tensor x) {
          thrust::device_ptr<float> first(p);
          thrust::sort(first, first + n);  // !
          thrust::sort(thrust::cuda::par(allocator), p, p + n);  // !
          thrust::sort(thrust::cuda::par.on(stream), p, p + n);  // ordered
          thrust::sort(thrust::host, p, p + n);
          thrust::raw_pointer_cast(first);
          in_a_kernel();
          Gemm gemm;
          gemm(arguments);  // !
          cublasSgemm(handle_, a, b);  // ordered
          cudaLaunchHostFunc(at::cuda::getCurrentCUDAStream(), callback, p);
        }
    """
    project.assert_marked("default-stream", {"bind.cpp": BINDING, "ops.cu": code})
    project.assert_marked(RULE, {"ops.cu": code.replace("// ordered", "// !")})


@pytest.mark.parametrize(("caller", "reported"), [("backward", False), ("forward", True)])
def test_autograd_guards_what_only_a_backward_calls(project, caller, reported):
    python = f"""
        import torch, ext
        def _helper(x): ext.scale(x)
        class F(torch.autograd.Function):
            @staticmethod
            def {caller}(ctx, x): _helper(x)
    """
    project.assert_marked(RULE, extension(entry("launch(p);"), reported=reported, api_py=python))


def test_tensors_that_must_be_on_the_host_have_no_device_to_select(project):
    files = extension(entry("TORCH_CHECK(x.is_cpu()); launch(p);"), reported=True)
    (finding,) = project.assert_marked(RULE, files)
    assert (finding["severity"], finding["fix"]) == ("hint", None)


WORKER = "import torch\ndef start(rank):\n    torch.cuda.set_device(rank)\n"


@pytest.mark.parametrize(
    ("others", "severities"),
    [
        ({}, ["warning", "error"]),
        ({"worker.py": WORKER}, ["hint", "hint"]),
        ({"tests/worker.py": WORKER}, ["warning", "error"]),
        ({"worker.py": WORKER.replace("rank", "previous")}, ["warning", "error"]),
        ({"worker.py": WORKER, "more.cu": "void g() { CUDAGuard on(1); }"}, ["hint", "error"]),
    ],
)
def test_a_project_with_one_gpu_for_each_process_gets_hints(project, others, severities):
    files = {
        "a.py": "import triton\ndef f(x):\n    kernel[(x.numel(),)](x)\n",
        "ops.cu": f"__global__ void k() {{}}\n{entry('k<<<1, 1, 0, s>>>();')}\n{BINDING}",
    }
    for name, code in (files | others).items():
        project.write(name, code)
    assert [each["severity"] for each in project.findings("--select", RULE)] == severities


@pytest.mark.parametrize(
    ("name", "more"), [("all_reduce", ""), ("send", ", int world_size"), ("scale_bwd", "")]
)
def test_a_collective_and_a_backward_pass_are_hints(project, name, more):
    code = f"void {name}(at::Tensor x{more}) {{ k<<<1, 1, 0, s>>>(x); }}\n{BINDING.replace('scale', name)}"
    project.write("ops.cu", code)
    assert [each["severity"] for each in project.findings("--select", RULE)] == ["hint"]


@pytest.mark.parametrize("bound", ["wrap<&scale>", "&ops::wrap<decltype(&scale), &scale>"])
def test_a_binding_through_an_adaptor(project, bound):
    files = extension(entry("launch(p);"), reported=True)
    project.assert_marked(RULE, files | {"bind.cpp": BINDING.replace("&scale", bound)})


@pytest.mark.parametrize(
    "user",
    [
        'PYBIND11_MODULE(ext, m) { py::class_<Table>(m, "Table").def("fill", &Table::fill); }',
        f"void scale(at::Tensor x) {{ Table table; table.fill(x); }}\n{BINDING}",
    ],
)
def test_a_class_whose_alias_is_in_its_header(project, user):
    header = """
    template <typename Key> struct Hashed {
      void fill(at::Tensor x) { kernel<<<1, 1, 0, stream>>>(x.data_ptr<Key>()); }  // !
    };
    using Table = Hashed<int>;
    """
    project.assert_marked(RULE, {"table.cuh": header, "bind.cu": user})
