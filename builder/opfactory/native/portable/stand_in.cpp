// Each op has all of these. As one file they read nanobind's headers once, and inline across files.
#include "collector.cpp"
#include "dtypes.cpp"
#include "from_blob.cpp"
#include "gil.cpp"
#include "module.cpp"
#include "reader.cpp"
#include "tensor.cpp"
#include "torch_calls.cpp"
