// Hands the CUDA runtime device code that lies in a library of its own. graph.py moves it to the
// symbol CODE there, and makes its object call REGISTER in the place of __cudaRegisterFatBinary.
#include <fatbinary_section.h>

extern "C" {

extern const unsigned long long CODE[];

void** __cudaRegisterFatBinary(void* wrapper);

void** REGISTER(const __fatBinC_Wrapper_t* emptied)
{
    static __fatBinC_Wrapper_t wrapper = *emptied;
    wrapper.data = CODE;
    return __cudaRegisterFatBinary(&wrapper);
}
}
