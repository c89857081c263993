# Wheels that an earlier factory built wrongly. They go on loading. `install`, `build`, `status` and
# `outdated` name them, and say how to replace them. The loader has the same list, in spec/faults.py.
#
#   factory  The versions of opfactory that built them.
#   wheels   `exact` or `portable`, if only that kind has the fault.
#   ops      A wheel has the fault if it has one of these.
#   problem  Follows the names of those ops.
format: 1
faults:
  # A stand-in for torch/extension.h lacked <math.h>. fused_adam has it in its CPU version.
  - factory: "<0.2"
    ops: [cpu_adagrad, cpu_adam, fused_adam]
    problem: on the CPU, results can differ in their last bits from those of DeepSpeed's own build

  # Their stand-in for ATen called Python code, between whose bytecodes a signal's handler runs.
  - factory: ">=0.2,<0.3"
    wheels: portable
    ops: [async_io, cpu_adagrad, cpu_adam, cpu_lion, deepspeed_shm_comm, fused_adam, fused_lamb,
          fused_lion, pin_memory, quantizer, utils]
    problem: a signal can interrupt a call halfway, which can lose data or hang the job
