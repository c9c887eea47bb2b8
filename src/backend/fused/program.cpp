#include "src/backend/fused/program.hpp"

#include "src/backend/fused/device/add_parts.hpp"
#include "src/device/transfer.hpp"
#include "src/graph/routine.hpp"

namespace costate::detail::fused {
namespace {

constexpr const char* adding_source = R"(#include "src/backend/fused/device/add_parts.hpp"
using namespace costate::detail::fused;
COSTATE_KERNEL(add_gradient, PartsToAdd, add_parts, argument.size)
)";

unsigned long long number_of(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

/// Sizes are planned in powers of two, so that batches of about the same size share their kernels.
Target target_on(Device device, std::size_t lanes) {
  const Limits limits = OnDevice(device)->limits();
  return {std::bit_ceil(lanes), limits.processors, limits.shared_bytes};
}

}  // namespace

Program::Program(const Graph& graph, Function function, std::size_t lanes, Workspace& workspace,
                 KernelSet& kernels)
    : graph_(graph),
      workspace_(workspace),
      kernels_(kernels),
      place_(place_of(kernels.device())),
      lanes_(lanes),
      function_(with_parameters(std::move(function))),
      plan_(graph, function_, target_on(kernels.device(), lanes)),
      places_(plan_, function_) {
  Kernels written = write_kernels(plan_, places_, function_.framed);
  shared_memory_ = std::move(written.shared_bytes);
  first_kernel_ = kernels.add(std::move(written.module));
  if (!plan_.partials.empty()) adding_kernel_ = kernels.add({adding_source, {{"add_gradient"}}});
}

Program::~Program() { workspace_.settle(); }

Function Program::with_parameters(Function function) {
  std::vector<Id> roots, given;
  for (const Binding& output : function.wanted) roots.push_back(output.node);
  for (const ParameterCotangent& gradient : function.gradients) roots.push_back(id_of(gradient.cotangent));
  for (const Binding& input : function.given) given.push_back(input.node);
  for (const Id id : graph_.reachable(roots, given)) {
    const Node& leaf = graph_[id];
    if (leaf.op != Op::parameter || std::ranges::find(given, id) != given.end()) continue;
    const int array = array_parameters + 2 * leaf.symbol + (leaf.type.precision == Precision::f64 ? 1 : 0);
    const unsigned long long address = number_of(workspace_.entries_of(leaf).data),
                             offset = workspace_.bytes_before(leaf);
    launch_.arrays[array] = address - offset;
    function.given.push_back({id, {array, offset}});
  }
  return function;
}

std::size_t Program::bytes() const {
  return places_.scratch_bytes * lanes_ + places_.shared_bytes + places_.partial_bytes;
}

void Program::allocate() {
  const Device device = kernels_.device();
  const auto doubles = [](std::size_t bytes) { return bytes / sizeof(double) + 1; };
  scratch_ = uninitialised(doubles(places_.scratch_bytes * lanes_), Precision::f64, device);
  partials_ = Buffer(doubles(places_.partial_bytes), Precision::f64, device);
  shared_ = Buffer(doubles(places_.shared_bytes), Precision::f64, device);
  if (!places_.constants.empty())
    OnDevice(device)->copy(shared_.data(), device, places_.constants.data(), Device::cpu(),
                           places_.constants.size());
  launch_.arrays[array_scratch] = number_of(scratch_.data());
  launch_.arrays[array_shared] = number_of(shared_.data());
  launch_.arrays[array_partials] = number_of(partials_.data());
  places_.constants = {};
}

void Program::prepare() {
  if (version_ == workspace_.version()) return;
  enqueue_shared({});
  version_ = workspace_.version();
}

void Program::enqueue_shared(const Arguments& arguments) {
  kernels_.load();
  if (launch_.arrays[array_shared] == 0) allocate();
  launch(plan_.shared_launches, 0, 1, arguments);
}

void Program::enqueue(std::size_t lanes, const Arguments& arguments) {
  launch(plan_.launches, plan_.shared_launches.size(), lanes, arguments);
}

void Program::launch(const std::vector<std::vector<Task>>& pass, std::size_t first, std::size_t lanes,
                     const Arguments& arguments) {
  Launch own = launch_;
  own.arrays[array_kept] = number_of(arguments.kept);
  std::ranges::transform(arguments.matrices, own.arrays + array_matrices, number_of);
  own.frame = static_cast<const unsigned long long*>(arguments.frame);
  own.lanes = lanes;
  const OnDevice current(kernels_.device());
  for (const std::vector<Task>& tasks : pass) {
    unsigned blocks = 0;
    for (std::size_t i = 0; i < tasks.size(); ++i) own.ends[i] = blocks += blocks_of(tasks[i], lanes);
    workspace_.queue(place_).launch(kernels_[first_kernel_ + first],
                                    {.blocks_x = static_cast<int>(blocks),
                                     .threads_x = block_threads,
                                     .shared_bytes = shared_memory_[first]},
                                    bytes_of_argument(own));
    for (auto [at, end] = plan_.transforms.equal_range(first); at != end; ++at) transform(at->second, lanes);
    ++first;
  }
}

void Program::transform(Id id, std::size_t lanes) {
  const auto [before, length, after, sign] = graph_[id].routine->fourier.value();
  const FourierBatch batch{length, lanes * before * after, after > 1};
  std::function<void(void*, int)>& plan = fourier_plans_[batch];
  if (!plan) plan = workspace_.queue(place_).plan(batch);
  const Location& at = places_.homes.at(id);
  plan(std::bit_cast<void*>(launch_.arrays[at.array] + at.bytes + at.bytes_for_each * lanes), sign);
}

void Program::begin_gradient() {
  prepare();
  if (has_partial_sums_) {
    workspace_.wait();
    zero(numbers(partials_));
  }
  has_partial_sums_ = true;
}

void Program::finish_gradient() {
  const OnDevice current(kernels_.device());
  for (std::size_t i = 0; i < plan_.partials.size(); ++i) {
    const auto& [leaf, precision, parts] = plan_.partials[i];
    const Numbers sum = workspace_.gradient_of(graph_[leaf], kernels_.device());
    const PartsToAdd task{static_cast<std::byte*>(partials_.data()) + places_.partials[i].bytes,
                          sum.data,
                          sum.size,
                          parts,
                          precision == Precision::f32,
                          sum.precision == Precision::f32};
    workspace_.queue(place_).launch(kernels_[adding_kernel_], grid_of(sum.size * task.threads_for_each(32)),
                                    bytes_of_argument(task));
  }
  has_partial_sums_ = false;
}

}  // namespace costate::detail::fused
