// Removed in torch 1.11, with the state that it declared.
#pragma GCC system_header
#if __has_include_next(<THC/THCGeneral.h>)
#include_next <THC/THCGeneral.h>
#elif !defined(KERNELFIT_THC_GENERAL)
#define KERNELFIT_THC_GENERAL
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAException.h>
#include <kernelfit/thc.h>

// Nothing reads the state. The macros drop it, so that `extern THCState *state` needs no definition.
struct THCState {};

#ifndef THCudaCheck
#define THCudaCheck(error) C10_CUDA_CHECK(error)
#endif
#define THCudaMalloc(state, size) c10::cuda::CUDACachingAllocator::raw_alloc(size)
#define THCudaFree(state, memory) c10::cuda::CUDACachingAllocator::raw_delete(memory)

namespace kernelfit {
inline THCState *start_cuda() {
  static THCState state;
  at::empty({0}, at::TensorOptions(at::kCUDA));
  return &state;
}
}

// For `THCState *state = at::globalContext().lazyInitCUDA();`, as that method no longer returns anything.
#define lazyInitCUDA() hasCUDA() ? kernelfit::start_cuda() : nullptr
#define getTHCState() lazyInitCUDA()
#endif

// This went earlier than the rest.
#ifndef THCState_getCurrentStream
#define THCState_getCurrentStream(state) c10::cuda::getCurrentCUDAStream().stream()
#endif
