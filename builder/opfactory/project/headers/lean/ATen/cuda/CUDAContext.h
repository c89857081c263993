// Stands in for torch's, without the handles of cuBLAS, cuSPARSE and cuSOLVER.
#pragma once
#include <ATen/cuda/Exceptions.h>
#include <c10/cuda/CUDAStream.h>
