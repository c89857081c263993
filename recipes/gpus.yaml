# The GPU names that `gpu_arch` takes, by compute capability. Case and spaces do not matter.
format: 1
gpus:
  3.7: [K80]
  6.0: [P100]
  6.1: [P4, P40]
  7.0: [V100, V100S]
  7.5: [T4, T4G, RTX 2080, RTX 2080 Ti]
  8.0: [A30, A100, A800]
  8.6: [A2, A10, A10G, A16, A40, A4000, A5000, A6000, RTX A4000, RTX A5000, RTX A6000,
        RTX 3080, RTX 3090]
  8.9: [L4, L20, L40, L40S, RTX 4080, RTX 4090, RTX 6000 Ada]
  9.0: [H20, H100, H200, H800, GH200]
  10.0: [B100, B200, GB200]
  10.3: [B300, GB300]
  12.0: [RTX 5080, RTX 5090, RTX PRO 6000]
  12.1: [GB10]
