#include "dtypes.h"

#include <algorithm>

#include "torch_calls.h"

namespace nb = nanobind;
using c10::ScalarType;

namespace portable {
namespace {

struct Named {
    const char* name;
    ScalarType type;
    std::optional<DLDataTypeCode> code;
};

constexpr Named named[] = {
    {"float32", ScalarType::Float, kDLFloat},
    {"bfloat16", ScalarType::BFloat16, kDLBfloat},
    {"float16", ScalarType::Half, kDLFloat},
    {"float64", ScalarType::Double, kDLFloat},
    {"int8", ScalarType::Char, kDLInt},
    {"int16", ScalarType::Short, kDLInt},
    {"int32", ScalarType::Int, kDLInt},
    {"int64", ScalarType::Long, kDLInt},
    {"uint8", ScalarType::Byte, kDLUInt},
    {"bool", ScalarType::Bool},
    {"complex64", ScalarType::ComplexFloat},
    {"complex128", ScalarType::ComplexDouble},
    {"float8_e4m3fn", ScalarType::Float8_e4m3fn},
    {"float8_e5m2", ScalarType::Float8_e5m2},
};

// Never freed, as a daemon thread may still read it at exit.
std::vector<Dtype>& dtypes = *new std::vector<Dtype>;

template <class Test>
const Dtype* find(Test test)
{
    auto found = std::ranges::find_if(dtypes, test);
    return found == dtypes.end() ? nullptr : &*found;
}

const Dtype& known(const Dtype* found)
{
    TORCH_CHECK(found, "this torch has no such dtype");
    return *found;
}

void add(nb::handle object, ScalarType type, std::optional<DLDataTypeCode> code = {})
{
    dtypes.push_back({type, object, nb::cast<size_t>(object.attr("itemsize")), code});
}

}  // namespace

// The ops only move other dtypes' bytes. So any number will do for those, if each op gives the same.
void find_dtypes()
{
    nb::dict names = nb::borrow<nb::dict>(torch_api.module.attr("__dict__"));
    for (auto [name, type, code] : named) add(names[name], type, code);
    int number = static_cast<int>(ScalarType::NumOptions);
    for (auto [_, object] : names) {
        if (object.type().is(dtypes[0].object.type()) &&
            !find([&](auto& row) { return row.object.is(object); }))
            add(object, static_cast<ScalarType>(++number));
    }
}

const Dtype& dtype_of(ScalarType type)
{
    return known(find([&](auto& row) { return row.type == type; }));
}

const Dtype& dtype_of(nb::handle object)
{
    return known(find([&](auto& row) { return row.object.is(object); }));
}

const Dtype* dtype_of(DLDataType type)
{
    return find([&](auto& row) {
        return row.code == type.code && row.bytes * 8 == type.bits && type.lanes == 1;
    });
}

}  // namespace portable

size_t c10::elementSize(ScalarType type) { return portable::dtype_of(type).bytes; }
