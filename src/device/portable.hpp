// Macros for code that the host compiler, nvcc and NVRTC all read. It includes nothing.
#pragma once

#if defined(__CUDACC_RTC__)
#define COSTATE_PORTABLE __device__ __forceinline__
#elif defined(__CUDACC__)
#define COSTATE_PORTABLE __host__ __device__ __forceinline__
#else
#define COSTATE_PORTABLE inline __attribute__((always_inline))
#endif

// Unrolls a loop whose bounds are constants in a kernel, so that its arrays stay in registers.
#if defined(__CUDA_ARCH__)
#define COSTATE_UNROLL _Pragma("unroll")
#else
#define COSTATE_UNROLL
#endif

#if defined(__CUDACC_RTC__)
#define COSTATE_INFINITY __longlong_as_double(0x7FF0000000000000LL)
#define COSTATE_NAN __longlong_as_double(0x7FF8000000000000LL)
#else
#define COSTATE_INFINITY __builtin_inf()
#define COSTATE_NAN __builtin_nan("")
#endif
