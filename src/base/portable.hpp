// Macros for code that the host compiler, nvcc and NVRTC all read. It includes nothing.
#pragma once

#if defined(__CUDACC_RTC__)
#define COSTATE_PORTABLE __device__ __forceinline__
#elif defined(__CUDACC__)
#define COSTATE_PORTABLE __host__ __device__ __forceinline__
#else
#define COSTATE_PORTABLE inline __attribute__((always_inline))
#endif

// Loops whose bounds are constants in a kernel. Unrolling them keeps arrays in registers, and folds a
// tableau's numbers into the code. A generated kernel defines COSTATE_UNROLLED if its model is small enough
// to be repeated for each stage, and COSTATE_ROLLED if not; and COSTATE_WIDE if its state is too long for
// registers. On a CPU, loops over a model's arrays are left to be vectorised.
#if defined(__CUDA_ARCH__)
#if defined(COSTATE_WIDE)
#define COSTATE_UNROLL _Pragma("unroll 8")
#else
#define COSTATE_UNROLL _Pragma("unroll")
#endif
#define COSTATE_ENTRIES(i, n) _Pragma("unroll") for (int i = 0; i < (n); ++i)
#define COSTATE_CONSTANT __device__
#else
#if defined(COSTATE_UNROLLED)
#define COSTATE_UNROLL _Pragma("GCC unroll 128")
#else
#define COSTATE_UNROLL
#endif
#define COSTATE_ENTRIES(i, n) for (int i = 0; i < (n); ++i)
#define COSTATE_CONSTANT
#endif

#if !defined(COSTATE_ROLLED)
#define COSTATE_APART COSTATE_PORTABLE
#elif defined(__CUDA_ARCH__)
#define COSTATE_APART __device__ __noinline__
#else
#define COSTATE_APART __attribute__((noinline))
#endif

// Code that a GPU must inline to keep its arguments in registers, and that a CPU compiles much sooner apart.
// And a loop whose body is too large to repeat.
#if defined(__CUDA_ARCH__)
#define COSTATE_LARGE COSTATE_PORTABLE
#define COSTATE_KEEP_ROLLED _Pragma("unroll 1")
#else
#define COSTATE_LARGE __attribute__((noinline)) inline
#define COSTATE_KEEP_ROLLED
#endif

#if defined(COSTATE_ROLLED) && defined(__CUDA_ARCH__)
#define COSTATE_STAGES _Pragma("unroll 1")
#else
#define COSTATE_STAGES COSTATE_UNROLL
#endif

#if defined(__CUDACC_RTC__)
#define COSTATE_INFINITY __longlong_as_double(0x7FF0000000000000LL)
#define COSTATE_NAN __longlong_as_double(0x7FF8000000000000LL)
#else
#define COSTATE_INFINITY __builtin_inf()
#define COSTATE_NAN __builtin_nan("")
#endif
