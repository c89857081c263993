# What `opfactory build --matrix` builds. docs/reference/matrix.md describes every key.
# Combinations that PyTorch never released drop out; `opfactory plan` says which.

# One wheel with every portable op of every release, for any torch and Python on this machine's type.
deepspeed: ">=0.12.4,!=0.13.0"
python: any
torch: any
cuda: 12.8
ops: all
revision: auto

# The other ops need a wheel for each stack. Put your own stacks here.
include:
  - {deepspeed: [0.19.9, 0.20.4], python: 3.12, torch: [2.14.1, 2.16.0], cuda: pypi, ops: exact_only}

profiles:
  # Exact wheels of the training ops, for the releases that training frameworks pin.
  exact: &exact
    deepspeed: [0.16.9, 0.18.4, 0.18.9, 0.19.6, 0.19.9, 0.20.3] # Lightning asks for one before 0.17.
    python: [3.10, 3.11, 3.12, 3.13, 3.14]
    torch: [2.6.0, 2.7.1, 2.8.0, 2.9.1, 2.10.0, 2.11.0, 2.12.1, 2.13.0, 2.14.1, 2.15.0, 2.16.0]
    cuda: [cpu, 12.4, 12.6, 12.8, 13.0, 13.2] # PyPI's flavour of each torch is among these.
    arch: [x86_64, aarch64]
    ops: training
    revision: 1
    include: []

  # One CPU cell: enough for ZeRO with CPU offload.
  quick:
    <<: *exact
    deepspeed: 0.20.3
    python: current
    torch: 2.13.0
    cuda: cpu
    arch: current
    ops: [cpu_adam, shm_comm]

  # One wheel for each machine type, with only the training ops.
  portable:
    <<: *exact
    deepspeed: ">=0.15"
    python: any
    torch: any
    cuda: 12.8

  # Each torch as `pip install torch` gives it, for one GPU architecture. For use with --sample.
  pypi:
    <<: *exact
    cuda: pypi
    arch: x86_64
    gpu_arch: H100

  # Far too many to build: for `serve --requests`, so that the cells that people use get built.
  on-request:
    <<: *exact
    deepspeed: ">=0.15"
    arch: current

  # One CUDA cell. It builds on a machine without a GPU.
  cuda:
    <<: *exact
    deepspeed: 0.20.3
    python: current
    torch: 2.14.1
    cuda: 13.0
    arch: current
    ops: [cpu_adam, fused_adam]
