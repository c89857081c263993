// Hands the CUDA runtime device code that lies in a library of its own. graph.py moves it there,
// and makes its object call this in the place of __cudaRegisterFatBinary.
#include <fatbinary_section.h>

extern "C" {

extern const unsigned long long code_apart[];

void** __cudaRegisterFatBinary(void* wrapper);

void** register_code_apart(const __fatBinC_Wrapper_t* emptied)
{
    static __fatBinC_Wrapper_t wrapper = *emptied;
    wrapper.data = code_apart;
    return __cudaRegisterFatBinary(&wrapper);
}
}
