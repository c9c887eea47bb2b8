#include "tests/support/simulated_gpus.hpp"

#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "src/base/fail.hpp"
#include "src/device/cpu/fftw.hpp"
#include "src/device/cpu/host_driver.hpp"
#include "tests/support/host_compiler.hpp"
#include "tests/support/simulated_calls.hpp"

namespace costate::test {

using namespace detail;  // NOLINT(google-build-using-namespace)

namespace {

thread_local int selected = 0;

bool is_to_fail(const char* call) { return simulated_call_fails != nullptr && simulated_call_fails(call); }

void enter(const char* call) {
  if (is_to_fail(call)) fail("{} failed on a simulated GPU", call);
}

}  // namespace

class SimulatedGpus::Implementation final : public HostDriver {
 public:
  Implementation(std::vector<Limits> cards, std::size_t memory)
      : limit(memory), size_(4 * memory), cards_(std::move(cards)), gpus_(cards_.size()) {
    selected = 0;
    for (Gpu& gpu : gpus_) {
      gpu.base = static_cast<char*>(
          mmap(nullptr, size_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
      madvise(gpu.base, size_, MADV_HUGEPAGE);  // Few pages make protecting them quick.
    }
  }
  decltype(Kernel::twin) twin_of(const std::string& source, const std::string& name) override {
    return compile_twin(source, name);
  }

  ~Implementation() override {
    for (const Gpu& gpu : gpus_) munmap(gpu.base, size_);
  }

  int count() override { return static_cast<int>(gpus_.size()); }
  std::string absence() override { return "no GPU is simulated"; }
  DeviceInfo describe(int index) override {
    enter("describe");
    return {Device::cuda(index), "Simulated GPU", limit};
  }
  int current() override { return enter("current"), selected; }
  void select(int index) override { enter("select"), selected = index; }
  Limits limits_of(int index) override {
    enter("limits");
    return cards_.at(index);
  }
  CodeTarget code_target(int architecture) override {
    static constexpr int of_cuda_13[] = {75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121};
    return detail::code_target(architecture, of_cuda_13);
  }

  void* allocate(std::size_t bytes, Memory memory) override {
    if (is_to_fail("allocate")) return nullptr;
    if (memory == Memory::unified && !cards_[selected].shares_unified_memory)
      fail("the CPU would fault on this card's unified memory");
    const std::scoped_lock lock(mutex_);
    void* data = memory == Memory::plain ? allocate_on_gpu(bytes) : HostDriver::allocate(bytes, memory);
    if (data != nullptr) ++simulated_handles;
    return data;
  }

  void release(void* data, Memory memory) noexcept override {
    --simulated_handles;
    if (memory != Memory::plain) return HostDriver::release(data, memory);
    const std::scoped_lock lock(mutex_);
    Gpu& gpu = gpus_[selected];
    if (!gpu.blocks.contains(data)) std::abort();  // Freed while another device was current.
    gpu.used -= gpu.blocks.extract(data).mapped();
    if (gpu.blocks.empty()) gpu.top = 0;
  }

  void copy(void* to, Device to_device, const void* from, Device from_device, std::size_t bytes) override {
    enter("copy");
    if (to_device.index() != selected && from_device.index() != selected)
      fail("a copy does not involve the current GPU");
    const Open target(*this, to_device.index()), source(*this, from_device.index());
    std::memcpy(to, from, bytes);
  }

  void zero(void* data, std::size_t bytes) override {
    on_current("zero", [&] { HostDriver::zero(data, bytes); });
  }
  void combine(double a, Numbers x, double b, Numbers y) override {
    on_current("combine", [&] { HostDriver::combine(a, x, b, y); });
  }
  double dot(Numbers x, Numbers y) override {
    return on_current("dot", [&] { return HostDriver::dot(x, y); });
  }
  double largest(Numbers x) override {
    return on_current("largest", [&] { return HostDriver::largest(x); });
  }
  void adam(const AdamCoefficients& c, Numbers gradient, Numbers mean, Numbers variance,
            Numbers parameters) override {
    on_current("adam", [&] { HostDriver::adam(c, gradient, mean, variance, parameters); });
  }
  void by_member(Numbers from, std::size_t members, Numbers to) override {
    on_current("by_member", [&] { HostDriver::by_member(from, members, to); });
  }
  void summarise(const Summary& task) override {
    on_current("summarise", [&] { HostDriver::summarise(task); });
  }

  std::unique_ptr<Queue> open_queue() override { return std::make_unique<SimulatedQueue>(*this); }

  std::size_t limit;

 private:
  struct Gpu {
    char* base = nullptr;
    std::size_t top = 0, used = 0;
    std::map<void*, std::size_t> blocks;
  };

  /// Makes one GPU's memory accessible. Other threads wait meanwhile.
  class Open {
   public:
    Open(Implementation& driver, int index)
        : lock_(driver.mutex_), gpu_(index < 0 ? nullptr : &driver.gpus_[index]) {
      protect(PROT_READ | PROT_WRITE);
    }
    ~Open() { protect(PROT_NONE); }

   private:
    void protect(int access) {
      if (gpu_ != nullptr) mprotect(gpu_->base, round_up(gpu_->top, std::size_t{2} << 20), access);
    }
    std::scoped_lock<std::recursive_mutex> lock_;
    Gpu* gpu_;
  };

  void* allocate_on_gpu(std::size_t bytes) {
    Gpu& gpu = gpus_[selected];
    if (gpu.used + bytes > limit || gpu.top + bytes > size_) return nullptr;
    char* data = gpu.base + gpu.top;
    gpu.used += gpu.blocks[data] = bytes;
    gpu.top += bytes;
    const Open open(*this, selected);
    std::memset(data, 0xFF, std::min(bytes, std::size_t{1} << 20));  // NaN, for whoever reads before writing.
    return data;
  }

  template <class Work>
  std::invoke_result_t<Work> on_current(const char* call, const Work& work) {
    enter(call);
    const Open open(*this, selected);
    return work();
  }

  class SimulatedQueue final : public Queue {
   public:
    explicit SimulatedQueue(Implementation& driver) : driver_(driver), device_(selected) {
      enter("open_queue");
      ++simulated_handles;
    }
    ~SimulatedQueue() override { --simulated_handles; }

    void launch(const Kernel& kernel, const Grid& grid, std::span<const std::byte> argument) override {
      if (grid.threads_x * grid.threads_y > 1024 || grid.shared_bytes > driver_.limits().shared_bytes ||
          (grid.cooperative && grid.blocks_x * grid.blocks_y > driver_.limits().processors)) {
        fail("a launch asks for more than the GPU has");
      }
      submit("launch", [kernel, grid, frozen = std::vector(argument.begin(), argument.end())] {
        kernel.twin(grid, frozen.data());
      });
    }

    void gemm(const Gemm& gemm) override {
      submit("gemm", [gemm] { host_gemm(gemm); });
    }

    std::function<void(void*, int)> plan(const FourierBatch& batch) override {
      return [this, batch](void* data, int sign) {
        submit("fourier", [=] {
          const int count = static_cast<int>(batch.count);
          const Fourier fourier{batch.is_strided ? 1 : count, batch.length, batch.is_strided ? count : 1,
                                sign};
          const std::size_t size = fourier.size();
          auto* numbers = static_cast<double*>(data);
          std::vector<double> parts(2 * size);
          for (std::size_t i = 0; i < 2 * size; ++i) parts[i % 2 * size + i / 2] = numbers[i];
          fftw_transform(fourier, parts, parts);
          for (std::size_t i = 0; i < 2 * size; ++i) numbers[i] = parts[i % 2 * size + i / 2];
        });
      };
    }

    std::function<void()> record(const std::function<void()>& enqueue) override {
      enter("record");
      recording_ = true;
      recorded_.clear();
      try {
        enqueue();
      } catch (...) {
        recording_ = false;
        throw;
      }
      recording_ = false;
      return [this, work = std::exchange(recorded_, {})] {
        for (const auto& item : work) submit("replay", item);
      };
    }

    bool idle() override { return true; }
    void wait() override { enter("wait"), require_current(); }

   private:
    void require_current() const {
      if (selected != device_)
        fail("the queue of cuda:{} was used while cuda:{} was current", device_, selected);
    }

    void submit(const char* call, const std::function<void()>& work) {
      require_current();
      if (!recording_) return driver_.on_current(call, work);
      enter(call);
      recorded_.push_back(work);
    }

    Implementation& driver_;
    int device_;
    bool recording_ = false;
    std::vector<std::function<void()>> recorded_;
  };

  std::size_t size_;
  std::vector<Limits> cards_;
  std::vector<Gpu> gpus_;
  std::recursive_mutex mutex_;
};

SimulatedGpus::SimulatedGpus(int count, std::size_t memory)
    : SimulatedGpus(std::vector(count, cards::small), memory) {}

SimulatedGpus::SimulatedGpus(std::vector<Limits> cards, std::size_t memory)
    : driver_(std::make_unique<Implementation>(std::move(cards), memory)) {
  replace_gpu_driver(driver_.get());
}

SimulatedGpus::~SimulatedGpus() { replace_gpu_driver(nullptr); }

int SimulatedGpus::current() const { return driver_->current(); }
void SimulatedGpus::select(int index) { driver_->select(index); }
void SimulatedGpus::limit_memory(std::size_t bytes) { driver_->limit = bytes; }

}  // namespace costate::test
