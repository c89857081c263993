// Keeps the cycle collector out of an op, since the finalizers that it runs are bytecode.
//
// From Python 3.12 on, a collection starts only between bytecodes. Before that it starts when making
// an object takes a count over a threshold, and torch's functions make objects both before and after
// they give up the GIL. Other threads would see a gc.disable() around them, and could have their
// own undone. So the count is lowered for that time, which changes none of the collector's settings.
#pragma once

namespace portable {

// An op's module calls this when it is imported.
void find_collector();

// It needs the GIL at its start and its end.
class WithoutCollections {
public:
    WithoutCollections();
    WithoutCollections(const WithoutCollections&) = delete;
    ~WithoutCollections();
};

}  // namespace portable
