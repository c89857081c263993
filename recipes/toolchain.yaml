# What compiles a cell. Package specs are conda-forge's; {subdir} is linux-64 or linux-aarch64.
format: 1

# The oldest glibc that wheels run on: the sysroot, and the manylinux tag.
glibc: 2.28

# What docker/ builds on, unless OPFACTORY_BUILD_BASE or OPFACTORY_VERIFY_BASE names another.
base_images:
  build: quay.io/pypa/manylinux_2_28_{arch}
  verify: quay.io/almalinuxorg/8-minimal

compiler:
  - gxx_impl_{subdir} {gcc}.*
  - sysroot_{subdir} {glibc}.*

cuda_toolkit:
  - cuda-version {cuda}.*
  - cuda-nvcc-tools
  - cuda-nvcc-dev_{subdir}
  - cuda-cudart-dev
  - cuda-cccl
  - cuda-cuobjdump
  - cuda-profiler-api

# Each is installed only for a torch that does not bring that library's headers along.
cuda_headers: [libcublas-dev, libcurand-dev, libcusolver-dev, libcusparse-dev]

ccache: ["ccache >=4.9,<4.15"]

# From PyPI, for running DeepSpeed's setup.py. The first entry that matches the cell's torch counts.
setuptools:
  - {torch: "<2.1", requirement: "setuptools<70"}
  - {torch: "*", requirement: "setuptools>=70,<82"}

# What older releases need of DeepSpeed's dependencies, and do not say.
constraints:
  - {deepspeed: "<0.12", requirement: "pydantic<2"}
  - {deepspeed: "<0.14.4", requirement: "numpy<2"}
  - {torch: "<2.3", requirement: "numpy<2"}

# The gcc for CPU cells, and for those of another machine type.
gcc: 13.4
cross_gcc: 14.3

# For each CUDA: a gcc that its nvcc accepts, and the GPU architectures that it compiles for.
# conda-forge has no nvcc 11, so those cells get only ops without device code; see fixes.yaml.
cuda:
  11.7: {gcc: 11.4, nvcc: false, gpu_arch: [3.5, 3.7, 5.0, 5.2, 5.3, 6.0, 6.1, 6.2, 7.0, 7.2, 7.5, 8.0, 8.6, 8.7]}
  11.8: {gcc: 11.4, nvcc: false, gpu_arch: [3.5, 3.7, 5.0, 5.2, 5.3, 6.0, 6.1, 6.2, 7.0, 7.2, 7.5, 8.0, 8.6, 8.7, 8.9, 9.0]}
  12.0: {gcc: 12.4, gpu_arch: &hopper [5.0, 5.2, 5.3, 6.0, 6.1, 6.2, 7.0, 7.2, 7.5, 8.0, 8.6, 8.7, 8.9, 9.0]}
  12.1: {gcc: 12.4, gpu_arch: *hopper}
  12.2: {gcc: 12.4, gpu_arch: *hopper}
  12.3: {gcc: 12.4, gpu_arch: *hopper}
  12.4: {gcc: 13.4, gpu_arch: *hopper}
  12.5: {gcc: 13.4, gpu_arch: *hopper}
  12.6: {gcc: 13.4, gpu_arch: *hopper}
  12.8: {gcc: 13.4, gpu_arch: [5.0, 5.2, 5.3, 6.0, 6.1, 6.2, 7.0, 7.2, 7.5, 8.0, 8.6, 8.7, 8.9, 9.0, 10.0, 10.1, 12.0]}
  12.9: {gcc: 13.4, gpu_arch: [5.0, 5.2, 5.3, 6.0, 6.1, 6.2, 7.0, 7.2, 7.5, 8.0, 8.6, 8.7, 8.9, 9.0, 10.0, 10.1, 10.3, 12.0, 12.1]}
  13.0: {gcc: 13.4, gpu_arch: &cuda13 [7.5, 8.0, 8.6, 8.7, 8.8, 8.9, 9.0, 10.0, 10.3, 11.0, 12.0, 12.1]}
  13.1: {gcc: 13.4, gpu_arch: *cuda13}
  13.2: {gcc: 13.4, gpu_arch: *cuda13}
  13.3: {gcc: 13.4, gpu_arch: *cuda13}
  13.4: {gcc: 13.4, gpu_arch: *cuda13}

machines:
  x86_64:
    subdir: linux-64
    cuda_target: x86_64-linux
    # From the lowest to the highest. `flags` replace -march=native, and `macro` selects DeepSpeed's
    # SIMD kernels. `qemu` is a CPU model that has this set and no higher one.
    # native/cpu_probe.c tells a node's CPU apart by the same names.
    instruction_sets:
      baseline: {flags: [-march=x86-64, -mtune=generic], macro: __SCALAR__, qemu: Nehalem}
      # Here bf16 steps are scalar loops around sqrt. Without errno, which no op reads, they give
      # the same values a tenth sooner. That makes up for the generic tuning.
      avx2:
        flags: [-march=x86-64-v3, -mtune=generic, -fno-math-errno]
        macro: __AVX256__
        qemu: Haswell
      avx512: {flags: [-march=x86-64-v4, -mtune=generic], macro: __AVX512__}
  aarch64:
    subdir: linux-aarch64
    cuda_target: sbsa-linux
    instruction_sets:
      # torch 2.10 itself does not import on an Armv8.0 model, such as cortex-a72.
      baseline: {flags: [-march=armv8-a], macro: __NEON__, qemu: neoverse-n1}
      sve: {flags: [-march=armv8.2-a+sve], macro: __SVE__, qemu: a64fx}
