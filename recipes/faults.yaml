# Wheels that an earlier factory built wrongly. They go on loading. `install`, `build`, `status` and
# `outdated` name them, and say how to replace them.
#
#   factory  The versions of opfactory that built them.
#   ops      A wheel has the fault if it has one of these.
#   problem  Follows the names of those ops.
format: 1
faults:
  # A stand-in for torch/extension.h lacked <math.h>. fused_adam has it in its CPU version.
  - factory: "<0.2"
    ops: [cpu_adagrad, cpu_adam, fused_adam]
    problem: on the CPU, results can differ in their last bits from those of DeepSpeed's own build
