#include "src/backend/program.hpp"

#include <costate/error.hpp>
#include <utility>

#include "src/backend/cuda/segment/segment.hpp"
#include "src/backend/interpreter/interpreter.hpp"

namespace costate::detail {
namespace {

/// The segments of one pass, each on its device.
class Pass {
 public:
  Pass(const Schedule& schedule, const std::vector<Segment>& segments,
       const std::vector<std::vector<Expr>>& inputs, Workspace& workspace, Storage& storage,
       WeightGradientBuffer& deferred)
      : segments_(segments), interpreter_(schedule, segments, inputs, storage, deferred) {
    for (const Segment& segment : segments) {
      gpus_.push_back(segment.place == host
                          ? nullptr
                          : std::make_unique<GpuSegment>(schedule, segment, workspace, storage, deferred));
      uses_gpu_ = uses_gpu_ || segment.place != host;
    }
  }

  bool uses_gpu() const { return uses_gpu_; }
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
        gpus_[i] ? gpus_[i]->finish(call) : interpreter_.run(i, call);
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

void settle(Workspace& workspace) {
  try {
    workspace.wait();
  } catch (const std::exception&) {  // Then nothing is running.
  }
}

}  // namespace

struct Program::Parts {
  Parts(const Graph& graph, const Signature& signature, Workspace& workspace)
      : workspace(workspace),
        deferred(workspace, signature.gradients),
        schedule(graph, signature, deferred.stored()),
        storage(graph, workspace),
        shared(schedule, schedule.shared, {}, workspace, storage, deferred),
        lanes(schedule, schedule.lanes, signature.inputs, workspace, storage, deferred),
        gpu_inputs(gpu_groups(signature.inputs)),
        gpu_outputs(gpu_groups(signature.outputs)) {
    shared.reserve(1);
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
  WeightGradientBuffer deferred;
  Schedule schedule;
  Storage storage;
  Pass shared, lanes;
  std::vector<GpuGroup> gpu_inputs, gpu_outputs;
  int capacity = 0;
  std::size_t version = 0;
};

Program::Program(const Graph& graph, Signature signature, Workspace& workspace)
    : graph_(graph), signature_(std::move(signature)), workspace_(workspace) {}

Program::~Program() {
  settle(workspace_);  // The pool must not hand out memory that queued work still uses.
}

void Program::run(int lanes, std::initializer_list<const double*> inputs,
                  std::initializer_list<double*> outputs, SavedActivations kept,
                  const std::function<void()>& meanwhile) {
  if (!parts_) parts_ = std::make_unique<Parts>(graph_, signature_, workspace_);
  Parts& p = *parts_;
  const int padded = p.lanes.uses_gpu() ? padded_lanes(lanes) : lanes;
  if (padded > p.capacity) p.reserve(padded);
  const bool defers = !p.deferred.stored().empty();
  try {
    if (p.version != p.workspace.version()) {
      p.shared.run({}, nullptr);
      p.lanes.shared_values_changed();
      p.version = p.workspace.version();
    }
    if (defers) p.deferred.make_room(padded);
    for (const GpuGroup& in : p.gpu_inputs) {
      workspace_.wait();
      copy(in.at(inputs.begin()[in.group], lanes), in.at(p.storage.home(id_of(in.value)), lanes));
    }
    p.lanes.run({lanes, inputs.begin(), outputs.begin(), kept}, meanwhile ? &meanwhile : nullptr);
    for (const GpuGroup& out : p.gpu_outputs) {
      workspace_.wait();
      copy(out.at(p.storage.home(id_of(out.value)), lanes), out.at(outputs.begin()[out.group], lanes));
    }
  } catch (...) {
    settle(workspace_);  // The next call would take a GPU's late outputs for its own.
    throw;
  }
  if (defers) p.deferred.advance(lanes);
}

void Program::discard_gradient() {
  if (parts_) parts_->deferred.discard();
}

void Program::finish_gradient() {
  if (parts_) parts_->deferred.flush();
}

}  // namespace costate::detail
