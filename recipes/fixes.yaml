# What DeepSpeed's builders get wrong, or leave to the system, for a wheel that runs elsewhere.
#
# A fix applies to the `ops` that it lists (all, if it lists none), in the releases that match
# `deepspeed`, `torch` and `cuda`, and on the machines in `arch`.
#
#   add_flags         Added to each of its compiles.
#   drop_flags        Regular expressions. Compiler flags that match one are removed.
#   add_libraries     Libraries that it calls, though its builder does not link them.
#   drop_libraries    Libraries that its builder links, and that the op can do without.
#   variables         Set while its builder runs. {packages} is the folder of its `packages`.
#   needs             Other ops that it loads. They are built with it.
#   packages          conda-forge libraries that the op needs. The wheel bundles them.
#   wheels            The same, from PyPI. Its builder can import them.
#   gpu_arch          The only GPU architectures that the op works on.
#   gpu_generations   Its builder compiles for the build machine's GPU alone, with other code from
#                     each of these on. It is built once for each that the cell has a GPU of.
#   gpu_companions    Its code for the first architecture would be run on the second, and not work
#                     there. So it also gets code for that one.
#   newest_gpu        The builders misread later architectures. They are told this one instead, and
#                     the factory writes the flags. Only for a fix that lists no `ops`.
#   instruction_sets  The only ones that the op works on.
#   gcc               The version that compiles a cell with the op, in place of toolchain.yaml's.
#   overrule          Its builder's objections do not concern compiling, so it is not asked for any.
#   merge             Has no effect.
#   unavailable       Why the factory cannot build it. Sets leave such an op out.
format: 1
fixes:
  # Debug information would be stripped again, and line tables put build paths in device code.
  # nvcc's thread count follows the build machine. Libraries are no business of a compile.
  - drop_flags: ["-g", "-lineinfo", "--threads=.*", "-shared", "-L.*", "-l[a-z]+"]

  # torch adds the C++ standard that its headers need, unless DeepSpeed has named an older one.
  - drop_flags: ["-std=.*"]

  # They take one character each for the major and the minor version, so 10.0 becomes sm_1.
  - deepspeed: "<0.16.4"
    newest_gpu: 9.0

  # Older releases drop their bf16 kernels for every GPU when one architecture is below 8.0.
  # From 12.2 on, nvcc compiles those kernels for any.
  - ops: [fp_quantizer, inference_core_ops, quantizer, ragged_device_ops, transformer_inference]
    deepspeed: ">=0.9.3,<0.20.3"
    cuda: ">=12.2"
    add_flags: [-DBF16_AVAILABLE]

  - ops: [async_io, gds]
    packages: [libaio 0.3.113.*]

  # The CPU accelerator's builder links it only for the JIT.
  - ops: [async_io]
    deepspeed: "<0.20"
    add_libraries: [aio]

  - ops: [async_io, gds]
    deepspeed: ">=0.19.5"
    needs: [pin_memory]

  # Published cells count this among their inputs, so without it they would need a new revision.
  - ops: [async_io, gds, pin_memory]
    deepspeed: ">=0.18"
    merge: true

  # The driver's library, which a node without a GPU lacks. cuFile opens it when it needs it.
  - ops: [async_io, gds]
    drop_libraries: [cuda]

  - ops: [gds]
    add_flags: [--include=native/driver_on_demand.h]

  - ops: [gds]
    torch: "<2.7"
    unavailable: it needs cuFile, which comes with torch only from 2.7 on

  - ops: [evoformer_attn]
    packages: [cutlass 3.8.*]
    variables: {CUTLASS_PATH: "{packages}"}

  # Its builder looks for CUTLASS's version in a changelog, which the package lacks.
  - ops: [evoformer_attn]
    deepspeed: "<0.18.8"
    gpu_generations: [7.0, 7.5, 8.0]
    overrule: true

  # It picks Turing's kernels by the GPU at hand, and in code for Volta those only trap.
  - ops: [evoformer_attn]
    deepspeed: ">=0.18.8"
    gpu_companions: {7.0: 7.5}

  # Their device code includes pybind11. With gcc 12, these nvccs cannot compile that before its
  # version 2.12, which torch has from 2.3 on.
  - ops: [custom_collective, cutlass_ops, evoformer_attn, fused_glu, inference_core_ops]
    torch: "<2.3"
    cuda: ">=12.0,<12.2"
    gcc: 11.4

  # Its builder takes few versions of Triton, which only the Python beside the op uses.
  - ops: [fp_quantizer]
    overrule: true

  # Its kernels declare a template's parameter again, which every nvcc refuses.
  - ops: [fp_quantizer]
    deepspeed: ">=0.19,<0.20"
    unavailable: in DeepSpeed 0.19 its source does not compile

  # Its kernels use AVX-512, with no check at run time. DeepSpeed falls back to gloo without the op.
  - ops: [deepspeed_shm_comm]
    deepspeed: "<0.19.8"
    arch: [x86_64]
    instruction_sets: [avx512]

  # Its AVX kernels take the update's sign with a mask that keeps exponent bits too, so their steps
  # have the wrong size. The scalar loop is right.
  - ops: [cpu_lion]
    deepspeed: "<0.19.8"
    arch: [x86_64]
    instruction_sets: [baseline]

  - ops: [reflow_cpu_adam, reflow_cpu_lion]
    arch: [x86_64]
    instruction_sets: [avx2, avx512]

  - ops: [reflow_cpu_adam, reflow_cpu_lion]
    arch: [aarch64]
    unavailable: it has kernels only for x86-64

  # DeepCompile's op uses torch's symmetric memory, whose header moved in 2.8.
  - ops: [dc]
    torch: "<2.6"
    unavailable: it needs torch 2.6 or newer

  - ops: [dc]
    deepspeed: "<0.17.2"
    torch: ">=2.8"
    unavailable: before DeepSpeed 0.17.2 it needs torch 2.6 or 2.7

  - ops: [deepspeed_ccl_comm]
    unavailable: it needs Intel's oneCCL

  - ops: [sparse_attn]
    unavailable: it needs torch 1

  # That release is the only one. Its libraries have no PTX, and machine code for these alone.
  - ops: [cutlass_ops, ragged_device_ops]
    arch: [x86_64]
    wheels: [deepspeed-kernels==0.0.1.dev1698255861]
    gpu_arch: [8.0, 8.6, 8.9, 9.0]

  - ops: [cutlass_ops, ragged_device_ops]
    arch: [aarch64]
    unavailable: it links libraries from deepspeed-kernels, which is only for x86-64

  - ops: [custom_collective, cutlass_ops, dc, evoformer_attn, fp_quantizer, fused_adam, fused_glu,
          fused_lamb, fused_lion, gds, inference_core_ops, quantizer, ragged_device_ops, ragged_ops,
          random_ltd, spatial_inference, stochastic_transformer, transformer, transformer_inference]
    cuda: "<12"
    unavailable: conda-forge has no nvcc for CUDA 11
