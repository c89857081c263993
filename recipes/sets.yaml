# Sets of ops that a matrix can name in `ops`. `all` is every op in ops.yaml.
# A cell gets the members that its DeepSpeed offers, and lists the others with the reason.
format: 1
sets:
  # What ZeRO, offload and the fused optimizers load.
  training:
    - async_io
    - cpu_adagrad
    - cpu_adam
    - cpu_lion
    - deepspeed_shm_comm
    - fused_adam
    - fused_lamb
    - fused_lion
    - pin_memory
    - quantizer
    - reflow_cpu_adam
    - reflow_cpu_lion
    - utils
  # What init_inference, the hybrid engine and the ragged inference engine load.
  inference:
    - custom_collective
    - cutlass_ops
    - deepspeed_shm_comm
    - fp_quantizer
    - fused_glu
    - inference_core_ops
    - quantizer
    - ragged_device_ops
    - ragged_ops
    - spatial_inference
    - transformer_inference
  # What a portable wheel cannot have. async_io is here too, as it must come from one build with gds.
  exact_only:
    - async_io
    - custom_collective
    - cutlass_ops
    - dc
    - fused_glu
    - gds
    - inference_core_ops
    - ragged_device_ops
    - ragged_ops
    - stochastic_transformer
    - transformer
