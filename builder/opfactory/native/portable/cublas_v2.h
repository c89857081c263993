// Before DeepSpeed 0.19.8, the quantizer includes headers that other ops use cuBLAS through, and
// makes a handle that it never uses. This has what those headers name, and nothing that computes.
#pragma once

using cublasHandle_t = struct NoCublas*;

enum cublasStatus_t { CUBLAS_STATUS_SUCCESS };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasGemmAlgo_t {
    CUBLAS_GEMM_DEFAULT,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP,
    CUBLAS_GEMM_ALGO15_TENSOR_OP,
};

inline cublasStatus_t cublasCreate(cublasHandle_t* handle)
{
    *handle = nullptr;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasDestroy(cublasHandle_t) { return CUBLAS_STATUS_SUCCESS; }
