#include "src/engine/device/worker.hpp"

#include <cmath>

#include "sensitivity/common/pullback.hpp"

namespace costate::detail {
namespace {

std::size_t observations_of(const LoadedBatch& loaded, MemberRange members) {
  return loaded.batch->first_observation(members.first + members.count) -
         loaded.batch->first_observation(members.first);
}

}  // namespace

std::shared_ptr<ResultData> GpuWorker::run(const Request& request, const LoadedBatch& loaded,
                                           MemberRange members) {
  if (has_loss(request.job)) loss(request.job == Job::gradient).prepare(observations_of(loaded, members));
  if (!has_gradient(request.job))
    return !solve(request, loaded, members) ? nullptr
           : request.job == Job::solve      ? solution(*pass_)
                                            : score();
  if (!solve_for_gradient(request, loaded, members)) return nullptr;
  if (request.job == Job::pullback) return pull(*request.cotangents);
  return backward(
      [&](ResultData& record) { loss(true).run(record, static_cast<double*>(cotangents_.data())); });
}

std::shared_ptr<ResultData> GpuWorker::record(const Request& request, const LoadedBatch& loaded,
                                              MemberRange members) {
  return solve_for_gradient(request, loaded, members) ? solution(adjoint_->pass()) : nullptr;
}

GpuLoss& GpuWorker::loss(bool differentiates) {
  std::optional<GpuLoss>& loss = losses_[differentiates ? 1 : 0];
  return loss ? *loss : loss.emplace(prepared_, space_, members_, differentiates);
}

void GpuWorker::begin(const Request& request, const LoadedBatch& loaded, MemberRange members) {
  members_.begin(loaded, members, prepared_.options.dense_output && !has_loss(request.job));
}

bool GpuWorker::solve(const Request& request, const LoadedBatch& loaded, MemberRange members) {
  const System& system = prepared_.system;
  if (!pass_) {
    pass_.emplace(
        prepared_, space_,
        ForwardPass::Equations{prepared_.function(system.rhs), {}, prepared_.stepping(system.stepping.atol)},
        GpuInputs{members_.initial, members_.context, members_.sizes});
  }
  begin(request, loaded, members);
  if (!room_for(*pass_)) return false;
  pass_->run(members_.task());
  return !pass_->gave_up();
}

bool GpuWorker::solve_for_gradient(const Request& request, const LoadedBatch& loaded, MemberRange members) {
  if (!adjoint_) adjoint_.emplace(prepared_, space_, members_);
  layout_ = Vectors::layout(request.parameters);
  begin(request, loaded, members);
  space_.grow(cotangents_, prepared_.run.observations() * prepared_.system.rows);
  const std::optional<std::size_t> room = room_for(adjoint_->pass());
  if (room) adjoint_->forward(*room);
  return room && !adjoint_->pass().gave_up();
}

// A tape may go two frames beyond its segment, and has three checkpoints whatever its budget. The pool rounds
// sizes up by an eighth at most.
std::optional<std::size_t> GpuWorker::room_for(GpuPass& pass) {
  const on_gpu::Arrays& arrays = pass.stages.arrays;
  const std::size_t checkpoint =
      2 * sizeof(double) * arrays.planes * arrays.plane_size + 128 * space_.capacity * arrays.group_count;
  const std::size_t least = (space_.bytes() + 3 * pass.stages.tape.frame_bytes() + 3 * checkpoint) / 8 * 9;
  if (least <= budget_) return budget_ - least;
  prepared_.gpu->refusal = beyond_budget(least, budget_);
  return std::nullopt;
}

std::shared_ptr<ResultData> GpuWorker::solution(const GpuPass& pass) {
  const Run& run = prepared_.run;
  const std::size_t states = prepared_.written_rows(), count = run.observations();
  std::vector<double> sources(count, -1);
  for (int member = 0; member < run.members(); ++member) {
    const Timeline& line = run.timelines[member];
    for (int i = 0; i < pass.outputs_reached(member); ++i) {
      const std::size_t place = line.first + line.slot(i);
      if (prepared_.writes_all_rows || !line.is_beyond_stop(line.slot(i), run.outcomes[member]))
        sources[place] = static_cast<double>(place);
    }
  }
  auto* there = static_cast<double*>(space_.grow(spare_, count));
  space_.upload(sources, there);
  std::shared_ptr<ResultData> record = prepared_.report();
  record->trajectory = run.trajectory;
  record->states = uninitialised(count * states, Precision::f64, space_.device);
  space_.launch(on_gpu::CopyItems{count, states, members_.outputs(), space_.lanes().rows,
                                  static_cast<double*>(record->states.data()), states, there});
  space_.wait();
  return record;
}

std::shared_ptr<ResultData> GpuWorker::score() {
  std::shared_ptr<ResultData> record = prepared_.report();
  record->skips_failed = prepared_.options.skip_failed;
  loss(false).run(*record, nullptr);
  if (record->skips_failed && !std::isfinite(record->loss))
    loss(false).run(*record, nullptr);  // Without those it failed.
  return record;
}

std::shared_ptr<ResultData> GpuWorker::pull(const Buffer& cotangents) {
  const Run& run = prepared_.run;
  const std::size_t rows = prepared_.system.rows, states = prepared_.system.symbols->states,
                    count = run.observations();
  auto* all = static_cast<double*>(cotangents_.data());
  auto* given = rows == states ? all : static_cast<double*>(space_.grow(spare_, count * states));
  space_.move(
      numbers(cotangents).part(run.batch->first_observation(run.first_member) * states, count * states),
      space_.on_device(given, count * states));
  if (given != all) {
    zero(numbers(cotangents_));
    space_.launch(on_gpu::CopyItems{count, states, given, states, all, rows});
  }
  return backward([](ResultData& /*record*/) {});
}

std::shared_ptr<ResultData> GpuWorker::backward(const std::function<void(ResultData&)>& seed) {
  Workspace &workspace = space_.workspace, &of_jumps = prepared_.workspace;
  const bool has_jumps = prepared_.system.events.any();
  std::shared_ptr<ResultData> record = gradient_record(prepared_, [&](ResultData& sums) {
    space_.wait();
    workspace.zero_gradient();
    if (has_jumps) of_jumps.wait(), Vectors::zero(of_jumps.gradient());
    seed(sums);
    adjoint_->backward(static_cast<const double*>(cotangents_.data()), sums);
  });
  if (!space_.home.refusal.empty()) return nullptr;
  record->choices.probe = adjoint_->has_probe();
  space_.wait();
  Parameters gradient = Vectors::placed("pullback", workspace.gradient(), layout_);
  if (has_jumps) {
    of_jumps.wait();
    Vectors::combine(1, Vectors::placed("pullback", of_jumps.gradient(), layout_), 1, gradient);
  }
  record->set_gradient(std::move(gradient));
  return record;
}

void GpuWorker::release_tape() {
  if (adjoint_) adjoint_->pass().stages.tape.release();
}

void GpuWorker::append_outputs(std::vector<double>& outputs) {
  const std::size_t rows = prepared_.system.rows;
  std::vector<double> own(prepared_.run.observations() * rows);
  space_.download(members_.outputs(), own);
  pass_->fill_unreached(own.data(), rows);
  outputs.insert(outputs.end(), own.begin(), own.end());
}

}  // namespace costate::detail
