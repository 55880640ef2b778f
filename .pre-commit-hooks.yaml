# Files are chosen by name, because pre-commit has no type for .hip, .inl or .h.in.
# One process checks them all: it runs workers itself, and reports a finding that spans files once.
- id: rawguard
  name: rawguard
  description: Find the CUDA bugs that raise no error
  entry: rawguard check
  language: python
  files: &sources (?i)\.(c|cc|cpp|cxx|c\+\+|cppm|ixx|h|hh|hpp|hxx|h\+\+|cu|cuh|hip|inl|ipp|tpp|tcc|inc|py|pyi|pyw|ipynb|pyx|pxd|pxi)(\.in)?$
  require_serial: true

- id: rawguard-fix
  name: rawguard (fix)
  description: Find the CUDA bugs that raise no error, and apply the safe fixes
  entry: rawguard check --fix
  language: python
  files: *sources
  require_serial: true
