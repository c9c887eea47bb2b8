#include "src/backend/cuda/segment/segment.hpp"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>

#include "src/backend/cuda/load.hpp"

namespace costate::detail {
namespace {

/// A NaN that no arithmetic gives, in either precision. Should it come as data, waiting only takes longer.
constexpr std::uint64_t unwritten = 0x7FF5A5A57FF5A5A5U;

template <class Body>
void with_words(Precision precision, void* data, Body body) {
  precision == Precision::f32 ? body(static_cast<std::uint32_t*>(data), static_cast<std::uint32_t>(unwritten))
                              : body(static_cast<std::uint64_t*>(data), unwritten);
}

/// Whether a mark is left among words that a GPU is writing. The loop has no exit, so that it vectorises.
template <class Word>
bool holds(const Word* words, std::size_t count, Word mark) {
  unsigned marks = 0;
  for (std::size_t i = 0; i < count; ++i) marks += words[i] == mark ? 1 : 0;
  std::atomic_thread_fence(std::memory_order_acquire);  // Later reads see the memory afresh.
  return marks > 0;
}

}  // namespace

GpuSegment::GpuSegment(const Schedule& schedule, const Segment& segment, Workspace& workspace,
                       Storage& storage, WeightGradientBuffer& deferred)
    : schedule_(schedule),
      segment_(segment),
      workspace_(workspace),
      stream_(workspace.stream(segment.place)),
      fused_kernels_(device_of(segment.place)),
      tenancy_{workspace.allows_resident() && !OnDevice(device_of(segment.place))->limits().has_watchdog,
               workspace.gpu_sharers},
      storage_(storage),
      deferred_(deferred) {
  const Device device = device_of(segment.place);
  const OnDevice current(device);
  control_ = Buffer(sizeof(gpu::Control) / 8, Precision::f64, Device::cpu(), Memory::mapped);
  relay_ = Buffer(sizeof(gpu::Control) / 8, Precision::f64, device);
  arrivals_ = Buffer(1, Precision::f64, device);
}

GpuSegment::KernelCall GpuSegment::link(gpu::KernelCode code, int lanes) {
  const gpu::KernelSource source = gpu::write_kernel(code);
  const gpu::Launch launch{.fetch = static_cast<gpu::Control*>(control_.data()),
                           .relay = static_cast<gpu::Control*>(relay_.data()),
                           .arrivals = static_cast<unsigned*>(arrivals_.data()),
                           .lanes = lanes,
                           .posted = stream_.posted(),
                           .forwarded = stream_.forwarded()};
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
  Variant made;
  for (const Step& step : segment_.steps) {
    if (step.kind != Step::send && step.kind != Step::receive) continue;
    Channel& channel = storage_.channel(step.kind == Step::send ? step.target : step.node);
    const Node& node = schedule_.graph[step.node];
    made.watched = made.watched && channel.direct() && node.per_lane;
    if (step.kind == Step::send)
      made.outputs.push_back({&channel, static_cast<std::size_t>(node.size()), node.type.precision});
  }
  made.watched = made.watched && !made.outputs.empty();
  gpu::Compiled compiled = gpu::compile(schedule_, segment_, lanes, storage_, deferred_,
                                        {tenancy_.may_reside && made.watched, tenancy_.sharers});
  made.arguments = std::move(compiled.arguments);
  for (auto& item : compiled.work) {
    if (auto* code = std::get_if<gpu::KernelCode>(&item)) {
      made.request_words = code->request_words;
      made.work.emplace_back(link(std::move(*code), lanes));
    } else if (auto* node = std::get_if<gpu::FusedNode>(&item)) {
      made.work.emplace_back(
          FusedCall{std::make_unique<fused::Program>(schedule_.graph, std::move(node->function), lanes,
                                                     workspace_, fused_kernels_),
                    {node->matrices},
                    lanes});
    } else {
      made.work.emplace_back(std::get<Gemm>(item));
    }
  }
  return variants_.emplace(lanes, std::move(made)).first->second;
}

gpu::Launch* GpuSegment::Variant::single() {
  auto* call = work.size() == 1 ? std::get_if<KernelCall>(work.data()) : nullptr;
  return call != nullptr ? reinterpret_cast<gpu::Launch*>(call->argument.data()) : nullptr;
}

void GpuSegment::launch(Variant& variant) {
  Queue& queue = stream_.queue();
  const auto enqueue = [&] {
    for (const auto& item : variant.work) {
      if (const auto* call = std::get_if<KernelCall>(&item)) {
        queue.launch(call->kernel, call->grid, call->argument);
      } else if (const auto* fused = std::get_if<FusedCall>(&item)) {
        fused->program->enqueue_shared(fused->arguments);
        fused->program->enqueue(fused->lanes, fused->arguments);
      } else {
        queue.gemm(std::get<Gemm>(item));
      }
    }
  };
  if (variant.single() == nullptr && variant.has_run && !variant.replay)
    variant.replay = queue.record(enqueue);
  if (variant.request_words > 0) variant.single()->serial = stream_.admit(&variant, variant.request_words);
  variant.replay ? variant.replay() : enqueue();
  variant.has_run = true;
  posted_.reset();
}

// Once the outputs of all padded lanes are there, no input is still being read.
void GpuSegment::await(const Output& output, int lanes) {
  with_words(output.precision, output.channel->entrance(), [&](auto* words, auto mark) {
    constexpr std::size_t block = 64, words_between_queries = 1U << 20;
    std::size_t watched = 0;
    for (std::size_t first = 0, size = output.size * lanes; first < size; first += block) {
      const std::size_t count = std::min(block, size - first);
      while (holds(words + first, count, mark)) {
        watched = (watched + count) % words_between_queries;
        const bool idle = watched < count && stream_.idle();  // Asking also reports a kernel's fault.
        if (posted_ && stream_.missed(*posted_)) {
          launch(*started_);
        } else if (idle) {
          return;
        }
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

  gpu::Launch* single = chosen.single();
  (single != nullptr ? single->request.control : *static_cast<gpu::Control*>(control_.data())) = control;
  for (const auto& [from, offset, bytes] : chosen.arguments)
    std::memcpy(single->request.arguments + offset, from, bytes);
  for (const Output& output : chosen.outputs) {
    if (!chosen.watched) break;
    with_words(output.precision, output.channel->entrance(),
               [&](auto* words, auto mark) { std::fill_n(words, output.size * lanes, mark); });
  }
  started_ = &chosen;
  stream_.has_resident(&chosen) ? void(posted_ = stream_.post(single->request)) : launch(chosen);
}

void GpuSegment::finish(const Call& call) {
  const OnDevice current(device_of(segment_.place));
  const Variant& chosen = *started_;

  if (!chosen.watched) stream_.queue().wait();
  for (const Output& output : chosen.outputs) {
    if (chosen.watched) await(output, padded_lanes(call.lanes));
    output.channel->deliver(output.size * call.lanes);
  }
}

}  // namespace costate::detail
