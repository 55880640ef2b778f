"""discarded-guard and late-guard."""

import pytest

DISCARDED = {
    "a.cpp": """
        void f(const at::Tensor& x, int n) {
          c10::cuda::CUDAGuard(x.device());  // !
          ::at::cuda::OptionalCUDAGuard{at::device_of(x)};  // !
          rawguard::DeviceGuard(n);  // !
          if (n) c10::cuda::CUDAGuard guard(n);  // !
          if (n) { work(); } else {
            at::DeviceGuard const guard{x.device()};  // !
          }
          switch (n) { case 1: c10::cuda::CUDAGuard{1}; break; }  // !
          if (n) { c10::cuda::CUDAGuard guard(n); work(); }
          c10::cuda::CUDAGuard(n).current_device();
          hold(c10::cuda::CUDAGuard(n));
          auto kept = n ? c10::cuda::CUDAGuard(0) : c10::cuda::CUDAGuard(1);
          EXPECT_THROW(c10::cuda::CUDAGuard(99), c10::Error);
          EXPECT_ANY_THROW({ c10::cuda::CUDAGuard(99); });
          struct DeviceGuard { DeviceGuard(int index); };
        }
    """,
    "a.py": """
        import torch
        from torch.cuda import device as on
        from cupy.cuda import Device
        def f(self, n, device):
            on(n)  # !
            if n: Device(n)  # !
            torch.accelerator.device_index(n)  # !
            device(n)
            torch.device(n)
            with self.assertRaisesRegex(ValueError, "x"):
                on("cpu")
            try:
                on(n)
            except ValueError:
                return False
    """,
}

LATE = {
    "a.cpp": """
        static int arch() { return at::cuda::getCurrentDeviceProperties()->major; }
        static bool is_new() { return arch() > 8; }
        #define ON(x) c10::cuda::CUDAGuard guard(x.device())
        void helpers(Tensor x) {
          TORCH_CHECK(is_new());  // !
          static const int n = [] { return get_device_prop()->major; }();  // !
          auto handle = at::cuda::getCurrentCUDABlasHandle();  // !
          ON(x);
        }
        namespace a::b { int major() { return arch(); } }
        namespace ab = a::b;
        void by_alias(Tensor x) {
          ab::major();  // !
          ON(x);
        }
        void harmless(Tensor x, Event e) {
          auto later = [&] { return at::cuda::getCurrentCUDAStream(); };
          auto caller = at::cuda::getCurrentCUDAStream();
          e.record(caller);
          int index = at::cuda::getCurrentCUDAStream().device_index();
          if (x.is_cpu()) { copy(x, at::cuda::getCurrentCUDAStream()); return; }
          c10::cuda::CUDAGuard guard(x.device());
          cudaStreamWaitEvent(caller, e);
        }
        void other_arm(Tensor x) {
          if (x.is_cpu()) { copy(x, at::cuda::getCurrentCUDAStream()); }
          else { c10::cuda::CUDAGuard guard(x.device()); work(); }
        }
        void selected_first(Tensor x, Tensor y) {
          c10::cuda::set_device(x.get_device());
          launch(x, at::cuda::getCurrentCUDAStream());
          c10::cuda::CUDAGuard guard(y.device());
        }
    """,
    "a.py": """
        import torch
        def processors():
            return torch.cuda.get_device_properties().multi_processor_count
        def helper(x):
            n = processors()  # !
            stream = torch.cuda.current_stream(None)  # !
            with torch.cuda.device(x.device):
                launch(x, n, stream.cuda_stream)
        def harmless(x, event):
            event.record(torch.cuda.current_stream())
            index = torch.cuda.current_stream().device_index
            later = lambda: torch.cuda.current_stream()
            if x is None:
                return torch.cuda.get_device_name()
            with torch.cuda.device(x.device):
                launch(x, processors())
        def forks(x, side):
            main = torch.cuda.current_stream()
            with torch.cuda.stream(side):
                x.record_stream(main)
    """,
}


@pytest.mark.parametrize("name", DISCARDED)
def test_discarded_guard(project, name):
    project.assert_marked("discarded-guard", {name: DISCARDED[name]})


@pytest.mark.parametrize("name", LATE)
def test_late_guard(project, name):
    project.assert_marked("late-guard", {name: LATE[name]})


def test_late_guard_knows_the_projects_own_guards(project):
    code = "void f(Tensor x) {\n  launch(getCurrentCUDAStream());\n  ON_DEVICE_OF(x);\n}\n"
    project.assert_marked("late-guard", {"a.cu": code})
    project.write("rawguard.toml", 'guards = ["ON_DEVICE_OF"]')
    assert [finding["line"] for finding in project.findings()] == [2]


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "a.cpp",
            "void f(int guard) { CUDAGuard{1}; work(); }",
            "void f(int guard) { CUDAGuard guard1{1}; work(); }",
        ),
        (
            "a.cpp",
            "void f(Tensor x) {\n  // why\n  auto s = getCurrentCUDAStream();\n  CUDAGuard g(x.device());\n  go(s);\n}\n",
            "void f(Tensor x) {\n  CUDAGuard g(x.device());\n  // why\n  auto s = getCurrentCUDAStream();\n  go(s);\n}\n",
        ),
        (
            "a.cpp",
            "void f() {\n  go(getCurrentCUDAStream());\n  int d = pick();\n  CUDAGuard g(d);\n}\n",
            None,
        ),
        (
            "a.py",
            "import torch\ndef f(x):\n  go(torch.cuda.current_stream())\n  with torch.cuda.device(x.device): pass\n",
            "import torch\ndef f(x):\n  go(torch.cuda.current_stream(x.device))\n"
            "  with torch.cuda.device(x.device): pass\n",
        ),
    ],
)
def test_fixes_are_unsafe(project, name, before, after):
    assert project.fixed(name, before) == before
    assert project.fixed(name, before, "--unsafe-fixes") == (after or before)
