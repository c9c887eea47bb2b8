#include "src/runtime/gpu_segment.hpp"

#include <atomic>
#include <cstring>

#include "src/device/fail.hpp"

namespace costate::detail {

GpuSegment::GpuSegment(const Schedule& schedule, const Segment& segment, Workspace& workspace,
                       Storage& storage, Deferred& deferred)
    : schedule_(schedule),
      segment_(segment),
      queue_(workspace.queue(segment.place)),
      storage_(storage),
      deferred_(deferred) {
  const OnDevice current(device_of(segment.place));
  mailbox_ = Buffer(sizeof(Mailbox) / 8, Precision::f64, Device::cpu(), Memory::mapped);
  arrivals_ = Buffer(1, Precision::f64, device_of(segment.place));
}

GpuSegment::Variant& GpuSegment::variant(int lanes) {
  if (const auto found = variants_.find(lanes); found != variants_.end()) return found->second;
  Variant made;
  made.compiled = gpu::compile(schedule_, segment_, lanes, storage_, deferred_);
  auto& work = made.compiled.work;
  for (auto& item : work) {
    auto* call = std::get_if<gpu::KernelCall>(&item);
    if (call == nullptr) continue;
    call->launch.arrivals = static_cast<unsigned*>(arrivals_.data());
    if (call->needs_control && work.size() > 1) call->launch.fetch = &mailbox().control;
  }
  std::get<gpu::KernelCall>(work.back()).launch.done = &mailbox().done;
  for (const Step& step : segment_.steps) {
    if (step.kind != Step::send && step.kind != Step::receive) continue;
    Channel& channel = storage_.channel(step.kind == Step::send ? step.target : step.node);
    made.direct = made.direct && channel.direct();
    if (step.kind == Step::send) made.sent.emplace_back(&channel, schedule_.graph[step.node].size());
  }
  return variants_.emplace(lanes, std::move(made)).first->second;
}

void GpuSegment::enqueue(const Variant& variant) {
  for (const auto& item : variant.compiled.work) {
    const auto* call = std::get_if<gpu::KernelCall>(&item);
    call != nullptr
        ? queue_.launch(gpu::segment_kernel(), call->grid, std::as_bytes(std::span(&call->launch, 1)))
        : queue_.gemm(std::get<Gemm>(item));
  }
}

void GpuSegment::await() {
  const std::atomic_ref done(mailbox().done);
  for (unsigned spins = 1; done.load(std::memory_order_acquire) == 0; ++spins) {
    // A kernel that faults never sets the flag; asking the queue reports why.
    if (spins % (1U << 20) == 0 && queue_.idle() && done.load() == 0) {
      fail("a kernel on {} ended without its result", device_of(segment_.place).name());
    }
  }
}

void GpuSegment::run(const Call& call) {
  const Place place = segment_.place;
  const OnDevice current(device_of(place));
  Variant& chosen = variant(padded_lanes(call.lanes));
  const bool keeps = call.kept != nullptr && place < std::ssize(schedule_.kept->record());
  mailbox().control = {keeps ? reinterpret_cast<char*>(call.kept[place]) : nullptr,
                       static_cast<long long>(deferred_.row())};
  mailbox().done = 0;

  if (chosen.compiled.work.size() == 1) {
    gpu::Launch& launch = std::get<gpu::KernelCall>(chosen.compiled.work[0]).launch;
    launch.control = mailbox().control;
    for (const auto& [from, offset, bytes] : chosen.compiled.arguments)
      std::memcpy(launch.arguments + offset, from, bytes);
  } else if (chosen.has_run && !chosen.replay) {
    chosen.replay = queue_.record([&] { enqueue(chosen); });
  }
  chosen.replay ? chosen.replay() : enqueue(chosen);
  chosen.has_run = true;

  chosen.direct ? await() : queue_.wait();
  for (const auto& [channel, size] : chosen.sent) channel->deliver(size * call.lanes);
}

}  // namespace costate::detail
