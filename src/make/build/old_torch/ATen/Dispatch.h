// torch's own header, whose macros here take `tensor.type()` again, as they did before 2.6.
#pragma GCC system_header
#include_next <ATen/Dispatch.h>

#ifndef KERNELFIT_DISPATCH
#define KERNELFIT_DISPATCH
namespace detail {
// A template, so that an overload of torch's or of the project's wins where there is one.
template <typename Type>
auto scalar_type(const Type &type) -> decltype(type.scalarType()) {
  return type.scalarType();
}
}
#endif
