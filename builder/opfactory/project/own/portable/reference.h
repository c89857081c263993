// A reference to a Python object that any thread may drop. It needs none of Python's headers.
#pragma once

typedef struct _object PyObject;

namespace portable {

class Reference {
public:
    Reference() = default;
    Reference(const Reference&) = delete;
    ~Reference();
    PyObject* get() const { return object_; }

    // These two need the GIL.
    void hold(PyObject* object);
    void drop_now();

private:
    PyObject* object_ = nullptr;
};

}  // namespace portable
