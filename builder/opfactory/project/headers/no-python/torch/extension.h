// Stands in for torch's extension.h in a file that at most releases the GIL. Without Python's own
// headers, its object serves every Python.
#pragma once
#include <tensors.h>

// Part of Python's stable ABI.
extern "C" void* PyEval_SaveThread();
extern "C" void PyEval_RestoreThread(void*);

namespace pybind11 {
namespace {  // Its name must not clash with pybind11's own class in the op's other files.
class gil_scoped_release {
    void* const thread = PyEval_SaveThread();

public:
    gil_scoped_release() = default;
    gil_scoped_release(const gil_scoped_release&) = delete;
    ~gil_scoped_release() { PyEval_RestoreThread(thread); }
};
}
}
namespace py = pybind11;
