# The ops that DeepSpeed's CUDA and CPU accelerators offer, from release 0.8.3 on.
#
# Each key is a builder's NAME and flag is its BUILD_VAR. cuda and cpu are PEP 440
# specifiers of the releases whose accelerator offers the op ("*" is all of them);
# an accelerator that never offers it has no key. The CPU accelerator starts at 0.9.3, but
# before 0.14.1 it works only with Intel's extension of torch, and no wheel serves it.
#
# An op with `portable` goes into portable wheels. Its value is `gpu` if the CUDA accelerator's
# version has device code, and else `host`. Such an op needs a reference in the loader's checks/.
# `cuda_half` names the releases in which a `host` op has device code too, for jobs on a GPU.
#
# Source: op_builder/ and accelerator/{cuda,cpu}_accelerator.py in DeepSpeed's sdists.
format: 1
ops:
  async_io:
    flag: DS_BUILD_AIO
    portable: host
    cuda: "*"
    cpu: ">=0.15.3"
  cpu_adagrad:
    flag: DS_BUILD_CPU_ADAGRAD
    portable: host
    cuda_half: "<0.14.3"
    cuda: "*"
    cpu: ">=0.19.8"
  cpu_adam:
    flag: DS_BUILD_CPU_ADAM
    portable: host
    cuda_half: "<0.14.3"
    cuda: "*"
    cpu: ">=0.14.1"
  cpu_lion:
    flag: DS_BUILD_CPU_LION
    portable: host
    cuda_half: "<0.14.3"
    cuda: ">=0.11.0"
    cpu: ">=0.19.8"
  custom_collective:
    flag: DS_BUILD_CUSTOM_COLLECTIVE
    cuda: ">=0.20.2"
  cutlass_ops:
    flag: DS_BUILD_CUTLASS_OPS
    cuda: ">=0.12.0"
  dc:
    flag: DS_BUILD_DEEP_COMPILE
    cuda: ">=0.16.6"
  deepspeed_ccl_comm:
    flag: DS_BUILD_CCL_COMM
    cpu: ">=0.9.3"
  deepspeed_shm_comm:
    flag: DS_BUILD_SHM_COMM
    portable: host
    cpu: ">=0.14.2"
  evoformer_attn:
    flag: DS_BUILD_EVOFORMER_ATTN
    portable: gpu
    cuda: ">=0.11.0"
  fp_quantizer:
    flag: DS_BUILD_FP_QUANTIZER
    portable: gpu
    cuda: ">=0.14.1"
  fused_adam:
    flag: DS_BUILD_FUSED_ADAM
    portable: gpu
    cuda: "*"
    cpu: ">=0.14.1"
  fused_glu:
    flag: DS_BUILD_FUSED_GLU
    cuda: ">=0.20.2"
  fused_lamb:
    flag: DS_BUILD_FUSED_LAMB
    portable: gpu
    cuda: "*"
  fused_lion:
    flag: DS_BUILD_FUSED_LION
    portable: gpu
    cuda: ">=0.11.0"
  gds:
    flag: DS_BUILD_GDS
    cuda: ">=0.15.0"
  inference_core_ops:
    flag: DS_BUILD_INFERENCE_CORE_OPS
    cuda: ">=0.12.0"
  pin_memory:
    flag: DS_BUILD_PIN_MEMORY
    portable: host
    cuda: ">=0.19.5"
    cpu: ">=0.19.5"
  quantizer:
    flag: DS_BUILD_QUANTIZER
    portable: gpu
    cuda: "*"
  ragged_device_ops:
    flag: DS_BUILD_RAGGED_DEVICE_OPS
    cuda: ">=0.12.0"
  ragged_ops:
    flag: DS_BUILD_RAGGED_OPS
    cuda: ">=0.12.0"
  random_ltd:
    flag: DS_BUILD_RANDOM_LTD
    portable: gpu
    cuda: "*"
  reflow_cpu_adam:
    flag: DS_BUILD_REFLOW_CPU_ADAM
    portable: host
    cuda: ">=0.20.2"
    cpu: ">=0.20.2"
  reflow_cpu_lion:
    flag: DS_BUILD_REFLOW_CPU_LION
    portable: host
    cuda: ">=0.20.2"
    cpu: ">=0.20.2"
  sparse_attn:
    flag: DS_BUILD_SPARSE_ATTN
    cuda: "<0.19.7"
  spatial_inference:
    flag: DS_BUILD_SPATIAL_INFERENCE
    portable: gpu
    cuda: "*"
  stochastic_transformer:
    flag: DS_BUILD_STOCHASTIC_TRANSFORMER
    cuda: "*"
  transformer:
    flag: DS_BUILD_TRANSFORMER
    cuda: "*"
  transformer_inference:
    flag: DS_BUILD_TRANSFORMER_INFERENCE
    portable: gpu
    cuda: "*"
  utils:
    flag: DS_BUILD_UTILS
    portable: host
    # Removed in 0.9.5; 0.17.1 brought the name back.
    cuda: "!=0.9.5,!=0.10.*,!=0.11.*,!=0.12.*,!=0.13.*,!=0.14.*,!=0.15.*,!=0.16.*,!=0.17.0"
