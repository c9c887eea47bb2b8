#include "solvers/drivers/device/features.hpp"

#include "solvers/drivers/device/kernels/inspection.hpp"

namespace costate::detail {
namespace {

fused::Function function_of(const System& system, const std::vector<Expr>& outputs) {
  return fused::Function()
      .reads({&system.time, 1})
      .reads(system.state)
      .reads(system.context)
      .reads(system.sizes.leaves)
      .reads(system.features.inputs)
      .writes(outputs);
}

}  // namespace

GpuFeatures::GpuFeatures(GpuSpace& space, const on_gpu::Arrays& arrays, const double* context,
                         const double* sizes)
    : space_(space),
      arrays_(arrays),
      context_(context),
      sizes_(sizes),
      inputs_(space.matrix(feature_inputs(space.system.live_rows))),
      bounds_(space.matrix(space.system.events.first_input_row)),
      found_(space.device, Device::cpu(), Memory::mapped, survey_results * space.capacity, Precision::f64),
      survey_(space.compile(function_of(space.system, space.system.features.survey))),
      hidden_(space.compile(function_of(space.system, space.system.features.hidden))),
      answers_(space.capacity) {
  space.want<on_gpu::WriteFeatureInputs, on_gpu::WeighFeatures>();
}

// A lane's search runs anew on the answers so far, up to its first question that has none.
void GpuFeatures::shorten(std::span<GpuLane* const> lanes, char* frame) {
  std::vector<GpuLane*> searching;
  for (GpuLane* m : lanes) {
    answers_[m->index].clear();
    if (m->trial.share > 0) searching.push_back(m);
  }
  for (;; ask(frame)) {
    for (on_gpu::Move& move : space_.moves) move.counts = false;
    std::erase_if(searching, [&](GpuLane* m) {
      on_gpu::Move& move = space_.moves[m->index];
      const std::vector<bool>& answers = answers_[m->index];
      std::size_t asked = 0;
      m->trial.share = share_without_features(*m, [&](double share) -> bool {
        if (asked < answers.size()) return answers[asked++];
        if (!std::exchange(move.counts, true)) move.number = share;
        return false;
      });
      return !move.counts;
    });
    if (searching.empty()) return;
  }
}

void GpuFeatures::ask(char* frame) {
  const System& system = space_.system;
  const std::size_t lanes = arrays_.lanes;
  space_.send(frame);
  space_.launch(on_gpu::WriteFeatureInputs{{arrays_}, inputs_, system.features.reads_states});
  fused::Arguments arguments{{space_.times(), arrays_.y, context_, sizes_, inputs_, found_.entrance()}};
  survey_.run(lanes, arguments);
  space_.wait();
  found_.deliver(survey_results * lanes);
  const auto has = [&](std::size_t lane, Survey what) {
    return space_.moves[lane].counts &&
           static_cast<const double*>(found_.exit())[lane * survey_results + what] > 0;
  };

  std::span<const on_gpu::Findings> weighed;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    if (has(lane, survey_rough) && weighed.empty()) {
      arguments.matrices.back() = bounds_;
      hidden_.run(lanes, arguments);
      weighed = space_.find(on_gpu::WeighFeatures{{arrays_},
                                                  bounds_,
                                                  static_cast<unsigned>(system.events.first_input_row),
                                                  system.stepping.automatic_atol});
    }
    if (space_.moves[lane].counts)
      answers_[lane].push_back(has(lane, survey_excursions) ||
                               (has(lane, survey_rough) && weighed[lane].largest[0] > 0));
  }
}

}  // namespace costate::detail
