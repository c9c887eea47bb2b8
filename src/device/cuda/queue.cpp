#include "src/device/cuda/queue.hpp"

#include <cublas_v2.h>

#include <algorithm>
#include <vector>

#include "src/base/fail.hpp"
#include "src/base/guest.hpp"
#include "src/device/cuda/check.hpp"
#include "src/device/cuda/fourier_plan.hpp"
#include "src/device/cuda/libraries.hpp"

namespace costate::detail {
namespace {

void check_blas(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED)
    throw OutOfMemory(fmt::format("the GPU is out of memory in {}", call));
  if (status != CUBLAS_STATUS_SUCCESS)
    fail("{} failed: {}", call, COSTATE_LOADED(cublas, cublasGetStatusString)(status));
}

/// A strided matrix in cuBLAS's column-major terms.
struct BlasMatrix {
  cublasOperation_t operation;
  int leading;

  BlasMatrix(const Strided& matrix, std::ptrdiff_t rows, std::ptrdiff_t columns) {
    const bool by_column = (matrix.row == 1 || rows == 1) && (columns == 1 || matrix.column >= rows);
    operation = by_column ? CUBLAS_OP_N : CUBLAS_OP_T;
    leading =
        static_cast<int>(by_column ? (columns == 1 ? rows : matrix.column) : std::max(matrix.row, columns));
  }
};

class CudaQueue final : public Queue {
 public:
  explicit CudaQueue(Device device) : device_(device) {
    COSTATE_CHECK(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }
  CudaQueue(const CudaQueue&) = delete;
  CudaQueue& operator=(const CudaQueue&) = delete;

  ~CudaQueue() override {
    if (forks() != forks_before_) return;  // The stream is the parent's.
    int previous = device_.index();
    if (cudaGetDevice(&previous) == cudaErrorCudartUnloading) return;
    cudaSetDevice(device_.index());
    cudaStreamSynchronize(stream_);
    if (blas_ != nullptr) destroy_blas_(blas_);
    cudaStreamDestroy(stream_);
    cudaSetDevice(previous);
  }

  void launch(const Kernel& kernel, const Grid& grid, std::span<const std::byte> argument) override {
    void* arguments[] = {const_cast<std::byte*>(argument.data())};
    const dim3 blocks(grid.blocks_x, grid.blocks_y), threads(grid.threads_x, grid.threads_y);
    if (grid.cooperative) {
      COSTATE_CHECK(
          cudaLaunchCooperativeKernel(kernel.entry, blocks, threads, arguments, grid.shared_bytes, stream_));
    } else if (kernel.starts_early) {
      cudaLaunchAttribute early{.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                .pad = {},
                                .val = {.programmaticStreamSerializationAllowed = 1}};
      const cudaLaunchConfig_t launch{blocks, threads, grid.shared_bytes, stream_, &early, 1};
      COSTATE_CHECK(cudaLaunchKernelExC(&launch, kernel.entry, arguments));
    } else {
      COSTATE_CHECK(cudaLaunchKernel(kernel.entry, blocks, threads, arguments, grid.shared_bytes, stream_));
    }
  }

  void gemm(const Gemm& asked) override {
    const Gemm g =
        BlasMatrix(asked.c, asked.m, asked.n).operation == CUBLAS_OP_N ? asked : asked.transposed();
    const BlasMatrix a(g.a, g.m, g.k), b(g.b, g.k, g.n), c(g.c, g.m, g.n);
    with_type(g.precision, [&]<class T>(T zero) {
      const T one = 1, beta = g.accumulate ? one : zero;
      const auto call = [&](auto* multiply) {
        return multiply(blas(), a.operation, b.operation, static_cast<int>(g.m), static_cast<int>(g.n),
                        static_cast<int>(g.k), &one, static_cast<T*>(g.a.data), a.leading,
                        static_cast<T*>(g.b.data), b.leading, &beta, static_cast<T*>(g.c.data), c.leading);
      };
      if constexpr (sizeof(T) == 4) {
        check_blas(call(COSTATE_LOADED(cublas, cublasSgemm)), "cublasSgemm");
      } else {
        check_blas(call(COSTATE_LOADED(cublas, cublasDgemm)), "cublasDgemm");
      }
    });
  }

  std::function<void(void*, int)> plan(const FourierBatch& batch) override {
    return [this, own = std::make_shared<FourierPlan>(batch, stream_)](void* data, int sign) {
      cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
      if (!own->is_made()) COSTATE_CHECK(cudaStreamIsCapturing(stream_, &status));
      status == cudaStreamCaptureStatusNone ? own->enqueue(data, sign) : wanted_plans_.push_back(own);
    };
  }

  std::function<void()> record(const std::function<void()>& enqueue) override {
    wanted_plans_.clear();
    COSTATE_CHECK(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    cudaGraph_t graph = nullptr;
    try {
      enqueue();
    } catch (...) {
      if (cudaStreamEndCapture(stream_, &graph) == cudaSuccess) cudaGraphDestroy(graph);
      throw;
    }
    COSTATE_CHECK(cudaStreamEndCapture(stream_, &graph));
    const std::shared_ptr<CUgraph_st> owner(graph, cudaGraphDestroy);
    if (!wanted_plans_.empty()) {
      for (const std::shared_ptr<FourierPlan>& wanted : wanted_plans_) wanted->make();
      return record(enqueue);
    }
    cudaGraphExec_t instance = nullptr;
    COSTATE_CHECK(cudaGraphInstantiateWithFlags(&instance, graph, 0));
    return [stream = stream_, executable = std::shared_ptr<CUgraphExec_st>(instance, cudaGraphExecDestroy)] {
      COSTATE_CHECK(cudaGraphLaunch(executable.get(), stream));
    };
  }

  bool idle() override {
    const cudaError_t status = cudaStreamQuery(stream_);
    if (status == cudaErrorNotReady) return false;
    COSTATE_CHECK(status);
    return true;
  }

  void wait() override { COSTATE_CHECK(cudaStreamSynchronize(stream_)); }

 private:
  // cuBLAS picks, for each shape, an algorithm that fits the workspace it was given.
  static constexpr std::size_t workspace_bytes = std::size_t{32} << 20;

  cublasHandle_t blas() {
    if (workspace_.size() > 0) return blas_;
    Buffer workspace = detail::uninitialised(workspace_bytes / 8, Precision::f64, device_);
    destroy_blas_ = COSTATE_LOADED(cublas, cublasDestroy);
    if (blas_ == nullptr) check_blas(COSTATE_LOADED(cublas, cublasCreate)(&blas_), "cublasCreate");
    check_blas(COSTATE_LOADED(cublas, cublasSetMathMode)(blas_, CUBLAS_DEFAULT_MATH),
               "cublasSetMathMode");  // Never TF32.
    check_blas(COSTATE_LOADED(cublas, cublasSetStream)(blas_, stream_), "cublasSetStream");
    check_blas(COSTATE_LOADED(cublas, cublasSetWorkspace)(blas_, workspace.data(), workspace_bytes),
               "cublasSetWorkspace");
    workspace_ = std::move(workspace);
    return blas_;
  }

  Device device_;
  unsigned forks_before_ = forks();
  cudaStream_t stream_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  decltype(&cublasDestroy) destroy_blas_ = nullptr;
  Buffer workspace_;
  std::vector<std::shared_ptr<FourierPlan>> wanted_plans_;  // A recording has had to leave these out.
};

}  // namespace

std::unique_ptr<Queue> open_cuda_queue(Device device) { return std::make_unique<CudaQueue>(device); }

}  // namespace costate::detail
