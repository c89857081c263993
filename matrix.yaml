# What `opfactory build --matrix` builds. docs/reference/matrix.md describes every key.
# Combinations that PyTorch never released drop out; `opfactory plan` says which.

# The releases that training frameworks pin. Lightning asks for one before 0.17.
deepspeed: [0.16.9, 0.18.4, 0.18.9, 0.19.6, 0.19.9, 0.20.3]
python: [3.10, 3.11, 3.12, 3.13, 3.14]
torch: [2.6.0, 2.7.1, 2.8.0, 2.9.1, 2.10.0, 2.11.0, 2.12.1, 2.13.0, 2.14.1, 2.15.0, 2.16.0]
# PyPI's flavour of each torch is among these.
cuda: [cpu, 12.4, 12.6, 12.8, 13.0, 13.2]
arch: [x86_64, aarch64]
gpu_arch: auto
ops: training
revision: 1

profiles:
  # One CPU cell: enough for ZeRO with CPU offload.
  quick:
    deepspeed: 0.20.3
    python: current
    torch: 2.13.0
    cuda: cpu
    arch: current
    ops: [cpu_adam, shm_comm]

  # One wheel for each machine type, with the training ops of every release, for any torch and Python.
  portable:
    deepspeed: ">=0.15"
    python: any
    torch: any
    cuda: 12.8

  # Each torch as `pip install torch` gives it, for one GPU architecture. For use with --sample.
  pypi:
    cuda: pypi
    arch: x86_64
    gpu_arch: H100

  # Far too many to build: for `serve --requests`, so that the cells that people use get built.
  on-request:
    deepspeed: ">=0.15"
    arch: current

  # One CUDA cell. It builds on a machine without a GPU.
  cuda:
    deepspeed: 0.20.3
    python: current
    torch: 2.14.1
    cuda: 13.0
    arch: current
    ops: [cpu_adam, fused_adam]
