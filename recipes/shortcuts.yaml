# The ops that may be compiled in ways that are quicker, but not safe for any source at all.
# docs/shortcuts.md describes them. None changes what an op computes or exports, so this file is no
# input of a published cell. Forks never take these.
#
#   lean   Read only the parts of torch that a file names, and share pybind11's own code between
#          ops. Before you add an op, compare its kernels and symbols as that page says.
#   merge  As in fixes.yaml.
format: 1
shortcuts:
  - ops: [async_io, cpu_adagrad, cpu_adam, cpu_lion, deepspeed_shm_comm, fused_adam, fused_lamb,
          fused_lion, pin_memory, quantizer, utils]
    deepspeed: ">=0.15"
    torch: ">=2.6,<2.17"
    lean: true

  - ops: [async_io]
    deepspeed: ">=0.15"
    merge: true
