// THC's matrix products, in terms of what every torch has.
#pragma once
#pragma GCC system_header
#include <ATen/cuda/CUDAContext.h>
#include <kernelfit/th.h>

#include <vector>

namespace kernelfit {

inline at::Device current_gpu() { return at::Device(at::kCUDA, c10::cuda::current_device()); }

// The addresses of a batch's matrices lie on the GPU.
template <typename Address>
std::vector<Address> addresses(const Address *on_gpu, int64_t count) {
  std::vector<Address> copy(count);
  cudaStream_t stream = at::cuda::getCurrentCUDAStream();
  AT_CUDA_CHECK(cudaMemcpyAsync(copy.data(), on_gpu, count * sizeof(Address), cudaMemcpyDeviceToHost, stream));
  AT_CUDA_CHECK(cudaStreamSynchronize(stream));
  return copy;
}

// One product after the other. Calling cuBLAS would need a library that the project does not link to.
template <typename Number>
void gemm_batched(char a_transposed, char b_transposed, int64_t m, int64_t n, int64_t k, double alpha,
                  const Number *const *a, int64_t a_step, const Number *const *b, int64_t b_step, double beta,
                  Number *const *c, int64_t c_step, int64_t count) {
  auto lefts = addresses(a, count);
  auto rights = addresses(b, count);
  auto results = addresses(c, count);
  for (int64_t i = 0; i < count; i++) {
    gemm(current_gpu(), a_transposed, b_transposed, m, n, k, alpha, lefts[i], a_step, rights[i], b_step, beta,
         results[i], c_step);
  }
}

}

#define THCudaBlas_Sgemm(state, ...) kernelfit::gemm<float>(kernelfit::current_gpu(), __VA_ARGS__)
#define THCudaBlas_Dgemm(state, ...) kernelfit::gemm<double>(kernelfit::current_gpu(), __VA_ARGS__)
#define THCudaBlas_Sgemv(state, ...) kernelfit::gemv<float>(kernelfit::current_gpu(), __VA_ARGS__)
#define THCudaBlas_Dgemv(state, ...) kernelfit::gemv<double>(kernelfit::current_gpu(), __VA_ARGS__)
#define THCudaBlas_SgemmBatched(state, ...) kernelfit::gemm_batched<float>(__VA_ARGS__)
#define THCudaBlas_DgemmBatched(state, ...) kernelfit::gemm_batched<double>(__VA_ARGS__)
