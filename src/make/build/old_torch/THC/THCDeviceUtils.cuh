// torch has moved its contents, but for the rounding that it lost in 1.11.
#pragma GCC system_header
#if __has_include_next(<THC/THCDeviceUtils.cuh>)
#include_next <THC/THCDeviceUtils.cuh>
#else
#include <ATen/cuda/DeviceUtils.cuh>
#endif

#ifndef KERNELFIT_THC_ROUNDING
#define KERNELFIT_THC_ROUNDING
// With two type parameters, these give way to torch's and to a project's own, which have one.
#ifndef THCCeilDiv
template <typename Count, typename Step>
__host__ __device__ inline auto THCCeilDiv(Count count, Step step) -> decltype(count / step) {
  return (count + step - 1) / step;
}
#endif

#ifndef THCRoundUp
template <typename Count, typename Step>
__host__ __device__ inline auto THCRoundUp(Count count, Step step) -> decltype(count / step) {
  return (count + step - 1) / step * step;
}
#endif
#endif
