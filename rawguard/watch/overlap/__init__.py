"""`torch_mode` and `cupy_calls` see a library's calls, and `verdict` holds each against the table of callees.

A call is checked after it returns: PyTorch may resize an output, and a call that raises is not silent.
"""
