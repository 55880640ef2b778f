from rawguard.lint.rules import Rule

PAGE = """
A kernel launch that is reached from an extension's entry point with no device guard on the way. An
entry point takes a tensor and is bound with `m.def` or `m.impl`. Calls are followed through
functions, lambdas and macros across the project's files, with no build system, and the finding
shows the path. One unguarded path is enough.

A guard is one of c10's, PyTorch's stable one or rawguard's, a call that selects a device, a check
that the tensor is on the current device, a macro, function or class of the project's that holds one
of those, or a name under `guards` in the config.

## Why it is bad

PyTorch selects the tensors' device for its built-in operators, but not for an extension's. Given a
tensor on GPU 1 while GPU 0 is current, the kernel runs on GPU 0: it creates a context there, is not
ordered with the tensor's stream, and either faults or reads across the bus.

## Example

```cpp
void scale(torch::Tensor x, double by) {
  scale_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
```

## Use instead

```cpp
void scale(torch::Tensor x, double by) {
  const c10::cuda::CUDAGuard guard(x.device());
  scale_kernel<<<blocks(x), 256>>>(x.data_ptr<float>(), by);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
```

## Fix

Adds a guard on the first tensor of the first function on the path that is in the launch's file and
takes one. It is unsafe, because that tensor may not be the one whose device matters.

## Limits

It says nothing where a name could mean several functions, or where the path runs through a function
pointer, a virtual call or an excluded file. Between functions of one name in different folders, it
takes the one that is nearest to the caller, if there is one.

Checking any one file on the path reports the launch, provided that the file names a tensor, a
stream, a kernel, a launch, CUDA, HIP or a binding somewhere. That keeps plain C++ files fast.
"""

_WORDS = (b"Tensor", b"cuda", b"CUDA", b"<<<", b"aunch", b"Stream", b"ernel", b"hip_", b".def", b".impl")

RULES = (
    Rule(
        "unguarded-launch",
        "device",
        "An extension's entry point launches with no device guard",
        PAGE,
        cpp=lambda text: text.mentions(*_WORDS),
    ),
)
