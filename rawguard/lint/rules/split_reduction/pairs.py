"""The reductions that one pass can do together."""

# Each pair of reductions, with the function of `rawguard.kernels` and of PyTorch that does both.
PAIRS = {
    ("min", "argmin"): ("min", "min"),
    ("max", "argmax"): ("max", "max"),
    ("min", "max"): ("minmax", "aminmax"),
    ("mean", "var"): ("var_mean", "var_mean"),
    ("mean", "std"): ("std_mean", "std_mean"),
}
OPERATIONS = {name: name for pair in PAIRS for name in pair} | {"amin": "min", "amax": "max"}
