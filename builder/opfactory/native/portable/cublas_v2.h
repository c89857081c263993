// The part of cuBLAS that DeepSpeed's ops use. cuBLAS 11, 12 and 13 declare it alike, so an op takes
// it from whichever one torch has loaded.
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

// Several ops make a handle that they never use. So the library's own is made at the first use.
using cublasHandle_t = struct PortableCublas*;

enum cublasStatus_t : int { CUBLAS_STATUS_SUCCESS };
enum cublasOperation_t { CUBLAS_OP_N, CUBLAS_OP_T };
enum cublasMath_t { CUBLAS_TENSOR_OP_MATH = 1 };
enum cublasGemmAlgo_t {
    CUBLAS_GEMM_DEFAULT = -1,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
    CUBLAS_GEMM_ALGO15_TENSOR_OP = 115,
};

cublasStatus_t cublasCreate(cublasHandle_t* handle);
cublasStatus_t cublasDestroy(cublasHandle_t handle);
cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode);
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream);

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b,
                            int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_leading,
                            const void* b, cudaDataType b_type, int b_leading,
                            const void* beta, void* c, cudaDataType c_type, int c_leading,
                            cudaDataType computed_in, cublasGemmAlgo_t algorithm);

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b,
    int m, int n, int k, const void* alpha,
    const void* a, cudaDataType a_type, int a_leading, long long a_stride,
    const void* b, cudaDataType b_type, int b_leading, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int c_leading, long long c_stride,
    int batches, cudaDataType computed_in, cublasGemmAlgo_t algorithm);
