"""What the source proves about memory, in either language.

`writes` finds what a function writes, and `launches` its kernels. `views` and `pointers` evaluate a term to a
`layouts.Layout` in each of the `worlds` that the unknown sizes allow. `kernels` compares a kernel's indices.
"""
