#include "src/runtime/gpu_segment.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "src/runtime/gpu_load.hpp"

namespace costate::detail {
namespace {

/// A NaN that no arithmetic gives, in either precision. Should it come as data, waiting only takes longer.
constexpr std::uint64_t unwritten = 0x7FF5A5A57FF5A5A5U;

template <class Body>
void with_words(Precision precision, void* data, Body body) {
  precision == Precision::f32 ? body(static_cast<std::uint32_t*>(data), static_cast<std::uint32_t>(unwritten))
                              : body(static_cast<std::uint64_t*>(data), unwritten);
}

}  // namespace

GpuSegment::GpuSegment(const Schedule& schedule, const Segment& segment, Workspace& workspace,
                       Storage& storage, Deferred& deferred)
    : schedule_(schedule),
      segment_(segment),
      queue_(workspace.queue(segment.place)),
      storage_(storage),
      deferred_(deferred) {
  const Device device = device_of(segment.place);
  const OnDevice current(device);
  control_ = Buffer(sizeof(gpu::Control) / 8, Precision::f64, Device::cpu(), Memory::mapped);
  relay_ = Buffer(sizeof(gpu::Control) / 8, Precision::f64, device);
  arrivals_ = Buffer(1, Precision::f64, device);
}

GpuSegment::KernelCall GpuSegment::link(gpu::KernelCode code) {
  const gpu::KernelSource source = gpu::write_kernel(code);
  const gpu::Launch launch{.fetch = static_cast<gpu::Control*>(control_.data()),
                           .relay = static_cast<gpu::Control*>(relay_.data()),
                           .arrivals = static_cast<unsigned*>(arrivals_.data())};
  KernelCall call{{load_kernel(device_of(segment_.place), source.text, "segment"), {}}, code.grid, {}};
  for (const auto& bytes : {std::as_bytes(std::span<const gpu::Launch>(&launch, 1)),
                            std::as_bytes(std::span(source.addresses))}) {
    call.argument.insert(call.argument.end(), bytes.begin(), bytes.end());
  }
  call.kernel.twin = [code = std::move(code)](const Grid& /*grid*/, const void* argument) {
    gpu::run_twin(code, *static_cast<const gpu::Launch*>(argument));
  };
  return call;
}

GpuSegment::Variant& GpuSegment::variant(int lanes) {
  if (const auto found = variants_.find(lanes); found != variants_.end()) return found->second;
  gpu::Compiled compiled = gpu::compile(schedule_, segment_, lanes, storage_, deferred_);
  Variant made;
  made.arguments = std::move(compiled.arguments);
  for (auto& item : compiled.work) {
    auto* code = std::get_if<gpu::KernelCode>(&item);
    code != nullptr ? made.work.emplace_back(link(std::move(*code)))
                    : made.work.emplace_back(std::get<Gemm>(item));
  }
  for (const Step& step : segment_.steps) {
    if (step.kind != Step::send && step.kind != Step::receive) continue;
    Channel& channel = storage_.channel(step.kind == Step::send ? step.target : step.node);
    const Node& node = schedule_.graph[step.node];
    made.watched = made.watched && channel.direct() && node.per_lane;
    if (step.kind == Step::send)
      made.outputs.push_back({&channel, static_cast<std::size_t>(node.size()), node.type.precision});
  }
  made.watched = made.watched && !made.outputs.empty();
  return variants_.emplace(lanes, std::move(made)).first->second;
}

void GpuSegment::enqueue(const Variant& variant) {
  for (const auto& item : variant.work) {
    const auto* call = std::get_if<KernelCall>(&item);
    call != nullptr ? queue_.launch(call->kernel, call->grid, call->argument)
                    : queue_.gemm(std::get<Gemm>(item));
  }
}

// Outputs are written last, so once those of all padded lanes are there, no input is still being read.
void GpuSegment::await(const Output& output, int lanes) {
  with_words(output.precision, output.channel->entrance(), [&](auto* words, auto mark) {
    unsigned spins = 0;
    for (std::size_t i = 0; i < output.size * lanes; ++i) {
      while (std::atomic_ref(words[i]).load(std::memory_order_acquire) == mark) {
        if (++spins % (1U << 20) == 0 && queue_.idle()) return;  // Asking also reports a kernel's fault.
      }
    }
  });
}

void GpuSegment::start(const Call& call) {
  const Place place = segment_.place;
  const OnDevice current(device_of(place));
  const int lanes = padded_lanes(call.lanes);
  Variant& chosen = variant(lanes);
  const bool keeps = call.kept != nullptr && place < std::ssize(schedule_.kept->record());
  const gpu::Control control{keeps ? reinterpret_cast<char*>(call.kept[place]) : nullptr,
                             static_cast<long long>(deferred_.row())};

  if (auto* single = chosen.work.size() == 1 ? std::get_if<KernelCall>(chosen.work.data()) : nullptr) {
    auto& launch = *reinterpret_cast<gpu::Launch*>(single->argument.data());
    launch.control = control;
    for (const auto& [from, offset, bytes] : chosen.arguments)
      std::memcpy(launch.arguments + offset, from, bytes);
  } else {
    *static_cast<gpu::Control*>(control_.data()) = control;
    if (chosen.has_run && !chosen.replay) chosen.replay = queue_.record([&] { enqueue(chosen); });
  }
  for (const Output& output : chosen.outputs) {
    if (!chosen.watched) break;
    with_words(output.precision, output.channel->entrance(),
               [&](auto* words, auto mark) { std::fill_n(words, output.size * lanes, mark); });
  }
  chosen.replay ? chosen.replay() : enqueue(chosen);
  chosen.has_run = true;
  started_ = &chosen;
}

void GpuSegment::finish(const Call& call) {
  const OnDevice current(device_of(segment_.place));
  const Variant& chosen = *started_;

  if (!chosen.watched) queue_.wait();
  for (const Output& output : chosen.outputs) {
    if (chosen.watched) await(output, padded_lanes(call.lanes));
    output.channel->deliver(output.size * call.lanes);
  }
}

}  // namespace costate::detail
