// Stands in for the CUDA runtime. It runs no kernel, and tells a listener of each.
// It has two H100s, unless gpu_node.cpp says otherwise.
//
// torch and the JIT's ops get it as a preloaded library. A portable op links a copy of its own,
// built with OWN_COPY. As with the real one, the copies share the current device, and no errors.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string_view>
#include <unordered_map>
#include <vector>

struct Launch {
    const char* kernel;
    void** arguments;
    cudaStream_t stream;
    size_t shared_bytes;
    dim3 grid, block;
    int device;
};

#ifndef GPU_NODE
static std::vector<int> capabilities() { return {90, 90}; }
static bool is_driver_too_old() { return false; }
#endif

extern "C" {

#ifdef OWN_COPY
int& driver_device();
extern cudaError_t (*driver_listener)(const Launch*);
extern size_t driver_launches;
#else
int& driver_device()
{
    static thread_local int device = 0;
    return device;
}
cudaError_t (*driver_listener)(const Launch*);
size_t driver_launches;  // A hash of all so far, for tests that no listener's Python may disturb.

int cuInit(unsigned) { return 0; }
int cuDevicePrimaryCtxGetState(int, unsigned*, int* active) { return *active = 1, 0; }
#endif

static thread_local cudaError_t last_error = cudaSuccess;
static thread_local Launch pending;

static auto& kernels() { static auto* all = new std::unordered_map<const void*, const char*>; return *all; }

#define DONE(STATEMENT) { STATEMENT; return cudaSuccess; }

// The wrapper's second word points to the device code, which starts with this number.
void** __cudaRegisterFatBinary(void* image)
{
    if (*static_cast<unsigned**>(image)[1] != 0xBA55ED50) __builtin_trap();
    return static_cast<void**>(image);
}
void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterVar() {}
void __cudaInitModule() {}
void __cudaRegisterFunction(void**, const void* stub, char*, const char* name) { kernels()[stub] = name; }
cudaError_t __cudaGetKernel(const void** kernel, const void* stub) DONE(*kernel = stub)

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t bytes, cudaStream_t stream)
{
    pending = {nullptr, nullptr, stream, bytes, grid, block};
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* bytes, cudaStream_t* stream)
    DONE((*grid = pending.grid, *block = pending.block, *bytes = pending.shared_bytes, *stream = pending.stream))

cudaError_t cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments, size_t bytes,
                             cudaStream_t stream)
{
    Launch launch{kernels()[stub], arguments, stream, bytes, grid, block, driver_device()};
    for (size_t fact : {size_t(grid.x), size_t(block.x), bytes, size_t(stream), size_t(launch.device)})
        driver_launches = driver_launches * 31 + fact;
    cudaError_t status = driver_listener ? driver_listener(&launch) : cudaSuccess;
    return status ? last_error = status : status;
}

cudaError_t __cudaLaunchKernel(const void* stub, dim3 grid, dim3 block, void** arguments,
                               size_t bytes, cudaStream_t stream)
{
    return cudaLaunchKernel(stub, grid, block, arguments, bytes, stream);
}

cudaError_t cudaGetLastError()
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char* cudaGetErrorString(cudaError_t) { return "the stand-in refused"; }
cudaError_t cudaGetDevice(int* device) DONE(*device = driver_device())
cudaError_t cudaSetDevice(int device) DONE(driver_device() = device)
cudaError_t cudaDriverGetVersion(int* version) DONE(*version = CUDART_VERSION)
cudaError_t cudaFree(void*) DONE()

#ifndef OWN_COPY  // These keep no error, so every caller can share them.
// It is told of the calls that count beside the launches, as text.
void (*driver_noter)(const char* call, int device, cudaStream_t stream);

#define NOTE(STREAM, ...)                                                             \
    char text[400];                                                                   \
    snprintf(text, sizeof text, __VA_ARGS__);                                         \
    driver_launches = driver_launches * 31 + std::hash<std::string_view>()(text);     \
    if (driver_noter) driver_noter(text, driver_device(), STREAM);

struct Cublas {
    int device = driver_device();
    int mode = 0;
    cudaStream_t stream = nullptr;
};

// In older releases the JIT's ops also make a handle and a generator that they never use.
int curandCreateGenerator(void** generator, int) DONE(*generator = nullptr)
int curandSetPseudoRandomGeneratorSeed(void*, unsigned long long) DONE()
int cublasCreate_v2(Cublas** handle) DONE(*handle = new Cublas)
int cublasDestroy_v2(Cublas* handle) DONE(delete handle)
int cublasSetMathMode(Cublas* handle, int mode) DONE(handle->mode = mode)
int cublasGetMathMode(Cublas* handle, int* mode) DONE(*mode = handle->mode)
int cublasSetStream_v2(Cublas* handle, cudaStream_t stream) DONE(handle->stream = stream)

int cublasGemmStridedBatchedEx(Cublas* handle, int of_a, int of_b, int m, int n, int k, float* alpha,
                               void* a, int a_type, int lda, long a_stride,
                               void* b, int b_type, int ldb, long b_stride, float* beta,
                               void* c, int c_type, int ldc, long c_stride,
                               int batches, int computed_in, int algorithm)
{
    NOTE(handle->stream, "gemm %d %d: %d %d %d %d %d %a, %p %d %d %ld, %p %d %d %ld, %a, %p %d %d %ld, %d %d %d",
         handle->device, handle->mode, of_a, of_b, m, n, k, *alpha, a, a_type, lda, a_stride,
         b, b_type, ldb, b_stride, *beta, c, c_type, ldc, c_stride, batches, computed_in, algorithm)
    return 0;
}

int cublasGemmEx(Cublas* handle, int of_a, int of_b, int m, int n, int k, float* alpha,
                 void* a, int a_type, int lda, void* b, int b_type, int ldb, float* beta,
                 void* c, int c_type, int ldc, int computed_in, int algorithm)
{
    return cublasGemmStridedBatchedEx(handle, of_a, of_b, m, n, k, alpha, a, a_type, lda, -1, b, b_type,
                                      ldb, -1, beta, c, c_type, ldc, -1, -1, computed_in, algorithm);
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute attribute, int value)
    DONE(NOTE(nullptr, "attribute %d %d", attribute, value))
cudaError_t cudaStreamSynchronize(cudaStream_t stream) DONE(NOTE(stream, "wait"))
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) DONE()
cudaError_t cudaMemsetAsync(void* memory, int value, size_t bytes, cudaStream_t) DONE(std::memset(memory, value, bytes))

cudaError_t cudaGetDeviceCount(int* count)
{
    *count = is_driver_too_old() ? 0 : capabilities().size();
    return *count ? cudaSuccess : is_driver_too_old() ? cudaErrorInsufficientDriver : cudaErrorNoDevice;
}

cudaError_t cudaDeviceSynchronize() DONE()
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* most) DONE((*least = 0, *most = -1))
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) DONE()
cudaError_t cudaMemGetInfo(size_t* free, size_t* total) DONE(*free = *total = 1ul << 36)

// Its parameters differ between releases of CUDA, after these two.
int capture_info(cudaStream_t, int* status) asm("cudaStreamGetCaptureInfo");
int capture_info(cudaStream_t, int* status) DONE(*status = cudaStreamCaptureStatusNone)

static int not_supported() { return 801; }

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long, cudaDriverEntryPointQueryResult* found)
{
    *function = dlsym(RTLD_DEFAULT, name) ?: reinterpret_cast<void*>(not_supported);
    DONE(*found = cudaDriverEntryPointSuccess)
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status)
    DONE(*status = cudaStreamCaptureStatusNone)

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int priority)
{
    static uintptr_t last = 0x1000;
    DONE(*stream = reinterpret_cast<cudaStream_t>((last += 0x100) - priority))
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int device)
{
    *found = {};
    std::strcpy(found->name, getenv("STANDIN_NAME") ?: "stand-in");
    found->major = capabilities()[device] / 10;
    found->minor = capabilities()[device] % 10;
    found->warpSize = 32;
    found->multiProcessorCount = 100;
    found->maxThreadsPerMultiProcessor = 2048;
    DONE(found->totalGlobalMem = 1ul << 36)
}

// What the driver knows of memory, by the address of its end.
struct Region {
    const char* start;
    cudaMemoryType type;
    int device;
};
static auto& regions() { static auto* all = new std::map<const void*, Region>; return *all; }

static void add_region(void* start, size_t bytes, cudaMemoryType type)
{
    regions()[static_cast<char*>(start) + bytes] = {static_cast<char*>(start), type, driver_device()};
}

static Region region_of(const void* pointer)
{
    auto found = regions().upper_bound(pointer);
    bool is_in = found != regions().end() && found->second.start <= pointer;
    return is_in ? found->second : Region{nullptr, cudaMemoryTypeUnregistered, -2};
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* found, const void* pointer)
    DONE((*found = {}, found->type = region_of(pointer).type, found->device = region_of(pointer).device))

int cuPointerGetAttribute(int* device, int attribute, const void* pointer)
{
    enum { INVALID_VALUE = 1, DEVICE_ORDINAL = 9 };
    *device = region_of(pointer).device;
    return attribute == DEVICE_ORDINAL && *device >= 0 ? 0 : INVALID_VALUE;
}

cudaError_t cudaHostRegister(void* memory, size_t bytes, unsigned) DONE(add_region(memory, bytes, cudaMemoryTypeHost))
cudaError_t cudaHostUnregister(void* memory) DONE(regions().erase(regions().upper_bound(memory)))
cudaError_t cudaFreeHost(void* memory) { return cudaHostUnregister(memory); }

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned flags)
{
    if (posix_memalign(memory, 4096, bytes)) return cudaErrorMemoryAllocation;
    return cudaHostRegister(*memory, bytes, flags);
}

// A copy counts as a launch, so that its device and its stream are compared too.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream)
{
    for (size_t fact : {bytes, size_t(kind), size_t(stream), size_t(driver_device())})
        driver_launches = driver_launches * 31 + fact;
    DONE(std::memmove(to, from, bytes))
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) DONE(*event = reinterpret_cast<cudaEvent_t>(1))
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) DONE()
cudaError_t cudaEventRecordWithFlags(cudaEvent_t, cudaStream_t, unsigned) DONE()
cudaError_t cudaEventQuery(cudaEvent_t) DONE()
cudaError_t cudaEventSynchronize(cudaEvent_t) DONE()
cudaError_t cudaEventDestroy(cudaEvent_t) DONE()

// Every process gets the same addresses, so that pointers can be compared too.
cudaError_t cudaMalloc(void** memory, size_t bytes)
{
    static char* next = reinterpret_cast<char*>(0x2000000000);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    *memory = mmap(next, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    add_region(*memory, bytes, cudaMemoryTypeDevice);
    next += (bytes + (1 << 21)) & -(1l << 21);
    return *memory == MAP_FAILED ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaMallocHost(void** memory, size_t bytes)
{
    return cudaMalloc(memory, bytes) ?: cudaHostRegister(*memory, bytes, 0);
}
#endif
}
