// Does a job for some members of a batch, with their states on a GPU. Its calls are those of Worker.
#pragma once

#include "sensitivity/device/adjoint.hpp"
#include "src/engine/device/loss.hpp"
#include "src/engine/job.hpp"

namespace costate::detail {

class GpuWorker {
 public:
  /// For up to `capacity` members, within `budget` bytes of the prepared model's GPU.
  GpuWorker(PreparedModel& prepared, std::size_t capacity, std::size_t budget)
      : prepared_(prepared), budget_(budget), space_(prepared.system, *prepared.gpu, capacity) {}
  GpuWorker(const GpuWorker&) = delete;
  GpuWorker& operator=(const GpuWorker&) = delete;
  ~GpuWorker() { space_.workspace.settle(); }

  /// Null if the job was abandoned; the GpuHome then says what must follow. The states stay on the
  /// GPU.
  std::shared_ptr<ResultData> run(const Request& request, const LoadedBatch& loaded, MemberRange members);
  /// The first half of a pullback, which gives the solution.
  std::shared_ptr<ResultData> record(const Request& request, const LoadedBatch& loaded, MemberRange members);
  std::shared_ptr<ResultData> pull(const Buffer& cotangents);

  std::size_t capacity() const { return space_.capacity; }
  bool is_implicit() const { return space_.is_implicit; }
  std::size_t bytes() const { return space_.bytes(); }
  /// Gives back the frames of its tape.
  void release_tape();
  /// Adds all rows of the outputs of the latest plain solve to a list on the host.
  void append_outputs(std::vector<double>& outputs);

 private:
  GpuLoss& loss(bool differentiates);
  bool solve(const Request& request, const LoadedBatch& loaded, MemberRange members);
  bool solve_for_gradient(const Request& request, const LoadedBatch& loaded, MemberRange members);
  /// What the budget leaves for a pass's tape, if anything.
  std::optional<std::size_t> room_for(GpuPass& pass);
  void begin(const Request& request, const LoadedBatch& loaded, MemberRange members);
  std::shared_ptr<ResultData> solution(const GpuPass& pass);
  std::shared_ptr<ResultData> score();
  /// `seed(record)` writes the cotangents of the outputs.
  std::shared_ptr<ResultData> backward(const std::function<void(ResultData&)>& seed);

  PreparedModel& prepared_;
  const std::size_t budget_;
  GpuSpace space_;
  GpuMembers members_{prepared_, space_};
  // Each is made when it is first needed.
  std::optional<GpuPass> pass_;
  std::optional<GpuAdjoint> adjoint_;
  std::array<std::optional<GpuLoss>, 2> losses_;
  Buffer cotangents_, spare_;
  std::shared_ptr<const Layout> layout_;  // Of the caller's parameters.
};

}  // namespace costate::detail
