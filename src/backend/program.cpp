#include "src/backend/program.hpp"

#include <costate/error.hpp>
#include <utility>

#include "src/backend/cuda/segment/segment.hpp"
#include "src/backend/interpreter/interpreter.hpp"
#include "src/backend/llvm/blocks.hpp"
#include "src/graph/convolution.hpp"

namespace costate::detail {
namespace {

/// The segments of one pass, each on its device.
class Segments {
 public:
  Segments(const Schedule& schedule, const std::vector<Segment>& segments,
           const std::vector<std::vector<Expr>>& inputs, Workspace& workspace, Storage& storage,
           WeightGradientBuffer& deferred, CompiledBlocks* blocks)
      : segments_(segments), interpreter_(schedule, segments, inputs, storage, deferred, blocks) {
    for (const Segment& segment : segments) {
      gpus_.push_back(segment.place == host
                          ? nullptr
                          : std::make_unique<GpuSegment>(schedule, segment, workspace, storage, deferred));
      uses_gpu_ = uses_gpu_ || segment.place != host;
    }
  }

  bool uses_gpu() const { return uses_gpu_; }
  bool is_one_block() const { return !uses_gpu_ && interpreter_.is_one_block(); }
  void shared_values_changed() { interpreter_.invalidate(); }

  void reserve(int lanes) {
    for (const auto& gpu : gpus_) {
      if (gpu) gpu->invalidate();
    }
    interpreter_.reserve(lanes);
  }

  /// In each phase the GPUs start first, and the host does its part while they work.
  void run(const Call& call, const std::function<void()>* meanwhile) {
    interpreter_.begin(call);
    for (std::size_t first = 0, last = 0; first < segments_.size(); first = last) {
      for (; last < segments_.size() && segments_[last].phase == segments_[first].phase; ++last) {
        if (gpus_[last]) gpus_[last]->start(call);
      }
      for (std::size_t i = first; i < last; ++i) {
        if (gpus_[i] && meanwhile != nullptr) (*std::exchange(meanwhile, nullptr))();
        if (gpus_[i]) {
          gpus_[i]->finish(call);
        } else {
          interpreter_.run(i, call);
        }
      }
    }
    if (meanwhile != nullptr) (*meanwhile)();
  }

 private:
  const std::vector<Segment>& segments_;
  Interpreter interpreter_;
  std::vector<std::unique_ptr<GpuSegment>> gpus_;  // Null for the host's segments.
  bool uses_gpu_ = false;
};

/// A group of a signature that lies on a GPU. It is one per-lane node that is no view, and the caller's
/// matrix is in that GPU's memory, lane after lane.
struct GpuGroup {
  std::size_t group;
  Expr value;

  Numbers at(const void* address, int lanes) const {
    return {const_cast<void*>(address), static_cast<std::size_t>(value.size()) * lanes, Precision::f64,
            device_of(type_of(value).place)};
  }
};

std::vector<GpuGroup> gpu_groups(const std::vector<std::vector<Expr>>& groups) {
  std::vector<GpuGroup> found;
  for (std::size_t i = 0; i < groups.size(); ++i) {
    if (groups[i].size() == 1 && type_of(groups[i][0]).place != host) found.push_back({i, groups[i][0]});
  }
  return found;
}

/// Compiled code sums the small terms of a gradient as it goes. The others are stored, for large products
/// later.
struct GradientTerms {
  GradientTerms(const Graph& graph, const Signature& signature, const std::optional<LaneLayout>& layout) {
    if (!layout) deferred = signature.gradients;
    for (const auto& [leaf, cotangent] : layout ? signature.gradients : std::vector<ParameterCotangent>()) {
      for (const Term& term : terms_of(cotangent)) {
        const Expr value = term.is_product ? matmul(term.left, term.right, {.a = true}) : term.left;
        const bool is_small =
            type_of(leaf).place == host && leaf.size() <= layout->most_listed_entries() &&
            (term.is_product ? layout->cost_of(graph, id_of(value)).has_value() : !is_kernel_gradient(value));
        (is_small ? accumulated : deferred).push_back({leaf, value});
      }
    }
  }

  std::vector<ParameterCotangent> accumulated, deferred;
};

}  // namespace

struct Program::Parts {
  /// With no layout, nothing is compiled.
  Parts(const Graph& graph, const Signature& signature, Workspace& workspace,
        const std::optional<LaneLayout>& layout)
      : workspace(workspace),
        terms(graph, signature, layout),
        deferred(workspace, terms.deferred),
        schedule(graph, signature, deferred.stored(), terms.accumulated, deferred.kernels()),
        storage(graph, workspace, signature.is_hot),
        blocks(layout ? std::make_unique<CompiledBlocks>(schedule, signature, *layout, storage) : nullptr),
        shared(schedule, schedule.shared, {}, workspace, storage, deferred, nullptr),
        lanes(schedule, schedule.lanes, signature.inputs, workspace, storage, deferred, blocks.get()),
        gpu_inputs(gpu_groups(signature.inputs)),
        gpu_outputs(gpu_groups(signature.outputs)),
        is_one_block(lanes.is_one_block()) {
    shared.reserve(1);
    if (blocks) blocks->compile();
    if (signature.directions > (layout ? layout->directions : 1)) tangents.emplace(signature);
  }

  void update_shared_values() {
    shared.run({}, nullptr);
    lanes.shared_values_changed();
    if (blocks) blocks->refresh();
    version = workspace.version();
  }

  void run(const Call& call, const std::function<void()>* meanwhile) {
    const int count = call.lanes, padded = lanes.uses_gpu() ? padded_lanes(count) : count;
    if (padded > capacity) reserve(padded);
    const bool defers = !deferred.stored().empty();
    try {
      if (version != workspace.version()) update_shared_values();
      if (defers) deferred.make_room(padded);
      for (const GpuGroup& in : gpu_inputs) {
        workspace.wait();
        copy(in.at(call.inputs[in.group], count), in.at(storage.home(id_of(in.value)), count));
      }
      lanes.run(call, meanwhile);
      for (const GpuGroup& out : gpu_outputs) {
        workspace.wait();
        copy(out.at(storage.home(id_of(out.value)), count), out.at(call.outputs[out.group], count));
      }
    } catch (...) {
      workspace.settle();  // The next call would take a GPU's late outputs for its own.
      throw;
    }
    if (defers) deferred.advance(count);
  }

  void reserve(int count) {
    capacity = 0;  // Should an allocation fail, the next call starts over.
    workspace.wait();
    storage.resize(count);
    deferred.reserve(count);
    lanes.reserve(count);
    capacity = count;
  }

  Workspace& workspace;
  GradientTerms terms;
  WeightGradientBuffer deferred;
  Schedule schedule;
  Storage storage;
  std::unique_ptr<CompiledBlocks> blocks;
  Segments shared, lanes;
  std::vector<GpuGroup> gpu_inputs, gpu_outputs;
  bool is_one_block;
  std::optional<TangentLayout> tangents;  ///< If each tangent must be made a lane.
  int capacity = 0;
  std::size_t version = 0;
};

Program::Program(const Graph& graph, Signature signature, Workspace& workspace)
    : graph_(graph), signature_(std::move(signature)), workspace_(workspace) {}

Program::~Program() { workspace_.settle(); }

std::unique_ptr<Program::Parts> Program::make_parts(bool side_by_side) const {
  std::optional<LaneLayout> layout;
  if (signature_.is_hot && workspace_.compiles) {
    layout = LaneLayout::of(side_by_side, signature_.directions);
    if (signature_.directions > 1 && !is_one_block(*layout, signature_)) layout = LaneLayout::of(true, 1);
  }
  return std::make_unique<Parts>(graph_, signature_, workspace_, layout);
}

Program::Parts& Program::parts_for(int lanes) {
  const bool side_by_side =
      signature_.is_hot && workspace_.compiles && (lanes > 1 || workspace_.side_by_side);
  std::unique_ptr<Parts>& parts = parts_[side_by_side ? 1 : 0];
  if (!parts) parts = make_parts(side_by_side);
  return *parts;
}

void Program::run(const Call& call, const std::function<void()>* meanwhile) {
  Parts& parts = parts_for(call.lanes);
  if (parts.tangents) {
    parts.run(parts.tangents->widen(call), meanwhile);
    parts.tangents->narrow(call);
  } else if (parts.is_one_block && parts.version == workspace_.version()) {
    parts.blocks->run(0, call, nullptr);
    if (meanwhile != nullptr) (*meanwhile)();
  } else {
    parts.run(call, meanwhile);
  }
}

void Program::discard_gradient() {
  for (const std::unique_ptr<Parts>& parts : parts_) {
    if (parts) parts->deferred.discard();
    if (parts && parts->blocks) parts->blocks->discard_gradient();
  }
}

void Program::finish_gradient() {
  for (const std::unique_ptr<Parts>& parts : parts_) {
    if (parts) parts->deferred.flush();
    if (parts && !parts->terms.accumulated.empty()) parts->blocks->finish_gradient(workspace_);
  }
}

}  // namespace costate::detail
