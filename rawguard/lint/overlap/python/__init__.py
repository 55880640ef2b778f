"""Python expressions and kernels, in the prover's terms."""
