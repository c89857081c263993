# The ops that may be compiled in quicker ways, which docs/internals/caches.md describes. List only
# releases that have been compared: tests/real/test_bits.py compares each pair that stands here.
# No shortcut changes what an op computes, so this file is no input of a published cell.
#
#   lean   Leave torch's C++ frontend out of torch/extension.h.
#   share  Compile a file of bindings once for all instruction sets.
#   merge  Has no effect.
format: 1
shortcuts:
  - ops: &cpu_ops [cpu_adagrad, cpu_adam, cpu_lion, deepspeed_shm_comm, fused_adam,
                   reflow_cpu_adam, reflow_cpu_lion]
    deepspeed: "==0.20.3"
    torch: "==2.13.0"
    lean: true
    share: true
  - {ops: *cpu_ops, deepspeed: "==0.20.3", torch: "==2.14.1", lean: true, share: true}
