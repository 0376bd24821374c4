// TH's checks and matrix products, in terms of what every torch has.
#pragma once
#pragma GCC system_header
#include <ATen/ATen.h>

#include <cstdarg>
#include <cstdio>

namespace kernelfit {

// TH's messages are formats for printf.
inline void fail(const char *format, ...) {
  char message[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  TORCH_CHECK(false, message);
}

// A view of memory as BLAS takes it: column by column, `step` apart. The shape is that after transposing.
template <typename Number>
at::Tensor matrix(at::Device device, const Number *data, char transposed, int64_t rows, int64_t columns,
                  int64_t step) {
  auto options = at::TensorOptions(device).dtype<Number>();
  void *memory = const_cast<Number *>(data);
  if (transposed == 'n' || transposed == 'N') {
    return at::from_blob(memory, {rows, columns}, {1, step}, options);
  }
  return at::from_blob(memory, {rows, columns}, {step, 1}, options);
}

// c = alpha * a * b + beta * c
template <typename Number>
void gemm(at::Device device, char a_transposed, char b_transposed, int64_t m, int64_t n, int64_t k, double alpha,
          const Number *a, int64_t a_step, const Number *b, int64_t b_step, double beta, Number *c, int64_t c_step) {
  auto left = matrix(device, a, a_transposed, m, k, a_step);
  auto right = matrix(device, b, b_transposed, k, n, b_step);
  matrix(device, c, 'n', m, n, c_step).addmm_(left, right, beta, alpha);
}

// y = alpha * a * x + beta * y, where m and n are the shape of a before transposing.
template <typename Number>
void gemv(at::Device device, char transposed, int64_t m, int64_t n, double alpha, const Number *a, int64_t a_step,
          const Number *x, int64_t x_step, double beta, Number *y, int64_t y_step) {
  bool is_plain = transposed == 'n' || transposed == 'N';
  int64_t rows = is_plain ? m : n;
  int64_t columns = is_plain ? n : m;
  auto left = matrix(device, a, transposed, rows, columns, a_step);
  auto right = matrix(device, x, 't', columns, 1, x_step);
  matrix(device, y, 't', rows, 1, y_step).addmm_(left, right, beta, alpha);
}

}

#ifndef THError
#define THError(...) kernelfit::fail(__VA_ARGS__)
#endif
#ifndef THAssert
#define THAssert(condition) TORCH_CHECK(condition)
#endif
#ifndef THAssertMsg
#define THAssertMsg(condition, ...) ((condition) ? void() : kernelfit::fail(__VA_ARGS__))
#endif
#ifndef THArgCheck
#define THArgCheck(condition, argument, ...) ((condition) ? void() : kernelfit::fail(__VA_ARGS__))
#endif

#define THFloatBlas_gemm(...) kernelfit::gemm<float>(at::kCPU, __VA_ARGS__)
#define THDoubleBlas_gemm(...) kernelfit::gemm<double>(at::kCPU, __VA_ARGS__)
#define THFloatBlas_gemv(...) kernelfit::gemv<float>(at::kCPU, __VA_ARGS__)
#define THDoubleBlas_gemv(...) kernelfit::gemv<double>(at::kCPU, __VA_ARGS__)
