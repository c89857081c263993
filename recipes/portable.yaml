# What a portable wheel holds, and what it is built and verified with. See docs/internals/portable.md.
format: 1

# The releases that compile against the factory's stand-in for ATen. ops.yaml says which ops do.
deepspeed: ">=0.15"

# The toolkit for `opfactory install`. Its ops run on any driver for CUDA 12.0 or newer.
cuda: 12.8
# `gpu_arch: auto` is one architecture for each major version from this on, and PTX for the last.
oldest_gpu: 7.0
# Before DeepSpeed 0.19.8, the quantizer's kernels draw random numbers with this one's headers.
cuda_headers: [libcurand-dev]

# DeepSpeed's builders run on these. Of torch, only its header-only types and dlpack.h are compiled in.
python: 3.11
torch: 2.13.0

# From PyPI.
nanobind: nanobind==3.1.0

# The ops also run in each of these environments, from conda-forge: the oldest torch and Python, the
# newest Python, and the newest torch.
verified_on:
  - ["python 3.10.*", "pytorch ==2.1.2 cpu_generic*", "numpy <2"]
  - ["python 3.14.*", "python_abi 3.14.* *_cp314", "pytorch * cpu_generic*"]
  - ["pytorch >=2.14 cpu*"]
