# What a portable wheel holds, and what it is built and verified with. See docs/internals/portable.md.
format: 1

# The releases that compile against the factory's stand-in for ATen. ops.yaml says which ops do.
# 0.13.0's setup.py fails without torch. It has the ops of 0.13.1, so the wheel serves it too.
deepspeed: ">=0.12.4,!=0.13.0"

# The toolkit for `opfactory install`. Its ops run on any driver for CUDA 12.0 or newer.
cuda: 12.8
# `gpu_arch: auto` is one architecture for each major version from this on, and PTX for the last.
oldest_gpu: 7.0
# The quantizers' kernels draw random numbers with this one's headers.
cuda_headers: [libcurand-dev]

# PyPI's limit. A larger wheel hands some of its device code to supplements, which it requires.
largest_file_mb: 100

# DeepSpeed's builders run on these. Of torch, only its header-only types and dlpack.h are compiled in.
# The torch is for the CPU: PyPI's where that is, and else conda-forge's.
python: 3.11
torch: 2.13.0
torch_on: {aarch64: 2.10.0}

# Each release is verified on that stack, but for these, which do not all import with it.
older_stacks:
  - {deepspeed: "<0.15", python: 3.10, torch: 2.1.2}

# From PyPI.
nanobind: nanobind==3.1.0

# The ops also run in each of these environments, from conda-forge: the oldest torch and Python, the
# newest Python, and the newest torch.
verified_on:
  - ["python 3.10.*", "pytorch ==2.1.2 cpu_generic*", "numpy <2"]
  - ["python 3.14.*", "python_abi 3.14.* *_cp314", "pytorch * cpu_generic*"]
  - ["pytorch >=2.14 cpu*"]
