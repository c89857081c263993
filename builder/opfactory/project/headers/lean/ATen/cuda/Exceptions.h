// Stands in for torch's, with the check of CUDA's own errors alone.
#pragma once
#include <c10/cuda/CUDAException.h>

#define AT_CUDA_CHECK C10_CUDA_CHECK
