// A reference to a Python object that any thread may drop. It needs none of Python's headers.
#pragma once

typedef struct _object PyObject;

namespace portable {

// Releasing what the op was given may run the user's finalizers. What it made has none.
enum class Origin { given, made };

class Reference {
public:
    Reference() = default;
    Reference(const Reference&) = delete;
    // It never waits for the GIL, and leaves the object to `release_dropped`.
    ~Reference()
    {
        if (object_) drop_later();
    }
    PyObject* get() const { return object_; }

    // These two need the GIL.
    void hold(PyObject* object, Origin origin);
    void drop_now();

private:
    void drop_later();

    PyObject* object_ = nullptr;
    Origin origin_ = Origin::given;
};

// With the GIL.
void release_dropped(Origin origin);

}  // namespace portable
