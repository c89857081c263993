#include <dlfcn.h>

#include "cublas_v2.h"
#include "tensor.h"

struct PortableCublas {
    void* own = nullptr;
};

namespace {

// In the order in which the linker has looked for torch: the global libraries, then torch's own.
void* find_in_cublas(const char* name)
{
    void* found = dlsym(RTLD_DEFAULT, name);
    if (void* torchs = found ? nullptr : dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD))
        found = dlsym(torchs, name);
    TORCH_CHECK(found, "this op needs cuBLAS, and torch has loaded none that has ", name,
                ". Install a torch for CUDA.");
    return found;
}

template <class... Arguments>
cublasStatus_t call_cublas(void* function, Arguments... arguments)
{
    return reinterpret_cast<cublasStatus_t (*)(Arguments...)>(function)(arguments...);
}

void* own_handle(cublasHandle_t handle)
{
    if (!handle->own) {
        int status = call_cublas(find_in_cublas("cublasCreate_v2"), &handle->own);
        TORCH_CHECK(status == 0, "Failed to create cublas handle: cublasStatus_t was ", status);
    }
    return handle->own;
}

// cuBLAS's header makes this change too, as the library takes a cublasComputeType_t.
int compute_type(cudaDataType type)
{
    constexpr int compute_32f = 68;
    TORCH_CHECK(type == CUDA_R_32F, "a portable op lets cuBLAS compute only in fp32");
    return compute_32f;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle)
{
    *handle = new PortableCublas;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    std::unique_ptr<PortableCublas> ended(handle);
    return handle->own ? call_cublas(find_in_cublas("cublasDestroy_v2"), handle->own) : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode)
{
    return call_cublas(find_in_cublas("cublasSetMathMode"), own_handle(handle), mode);
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    static void* function = find_in_cublas("cublasSetStream_v2");
    return call_cublas(function, own_handle(handle), stream);
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b,
                            int m, int n, int k, const void* alpha,
                            const void* a, cudaDataType a_type, int a_leading,
                            const void* b, cudaDataType b_type, int b_leading,
                            const void* beta, void* c, cudaDataType c_type, int c_leading,
                            cudaDataType computed_in, cublasGemmAlgo_t algorithm)
{
    static void* function = find_in_cublas("cublasGemmEx");
    return call_cublas(function, own_handle(handle), of_a, of_b, m, n, k, alpha,
                       a, a_type, a_leading, b, b_type, b_leading, beta, c, c_type, c_leading,
                       compute_type(computed_in), algorithm);
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t of_a, cublasOperation_t of_b,
    int m, int n, int k, const void* alpha,
    const void* a, cudaDataType a_type, int a_leading, long long a_stride,
    const void* b, cudaDataType b_type, int b_leading, long long b_stride,
    const void* beta, void* c, cudaDataType c_type, int c_leading, long long c_stride,
    int batches, cudaDataType computed_in, cublasGemmAlgo_t algorithm)
{
    static void* function = find_in_cublas("cublasGemmStridedBatchedEx");
    return call_cublas(function, own_handle(handle), of_a, of_b, m, n, k, alpha,
                       a, a_type, a_leading, a_stride, b, b_type, b_leading, b_stride,
                       beta, c, c_type, c_leading, c_stride,
                       batches, compute_type(computed_in), algorithm);
}
