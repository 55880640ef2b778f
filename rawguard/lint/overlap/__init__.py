"""What the source proves about memory, in either language.

A front end turns expressions into `terms`. `views` and `pointers` evaluate a term to a `layouts.Layout`
in each of the `worlds` that the unknown sizes allow. `kernels` compares the indices that a kernel uses.
"""
