// The driver of the stepping loop for members whose states lie on a GPU. Each has its own steps, which the
// host controls; all go through their stages together, and one that has ended is carried along unchanged.
//
// In a round the host sends each lane's move, has the stages made by one recorded launch, reads a few
// findings for each lane, and sends its verdicts. Only events need more: guards are searched on the host, and
// a jump takes place there.
#pragma once

#include "solvers/drivers/device/crossings.hpp"
#include "solvers/drivers/device/features.hpp"
#include "solvers/drivers/device/scales.hpp"
#include "solvers/drivers/device/stages.hpp"
#include "solvers/drivers/host/forward_pass.hpp"

namespace costate::detail {

/// The matrices on the GPU that a pass reads. They stay where they are.
struct GpuInputs {
  const double *initial, *context;
  const double* sizes;  ///< The values of ParameterSizes::leaves.
  const double *initial_tangent = nullptr, *seed_context = nullptr;
};

/// What a pass puts on its tape for each step.
struct GpuRecord {
  enum Kind : unsigned char { nothing, stages, pieces };

  Kind kind = nothing;
  const fused::Function* pullback = nullptr;  ///< The stages keep what this can use.
};

/// Its calls are those of ForwardPass.
class GpuPass {
 public:
  struct Task {
    std::span<const Timeline> timelines;  ///< The space must have begun them.
    on_gpu::OutputMatrix outputs;
    Outcome* outcomes;
    const EventSchedule* schedule;
    std::size_t first_member = 0;
    std::span<const int> members{};
    const double* context =
        nullptr;                   ///< On the host, with a column for each lane. For events and first steps.
    double* end_slopes = nullptr;  ///< On the GPU. It gets the rates at the end of the last steps.
    Trajectory* trajectory = nullptr;
    std::size_t segment_bytes = ~std::size_t{0};
  };

  struct State {
    std::vector<GpuLane> lanes;
    std::vector<RoundingWatch> watches;
    HostEvents::Memory events;
    std::vector<Buffer> arrays;

    std::size_t bytes() const;
  };

  /// The equations have at most one tangent.
  GpuPass(PreparedModel& prepared, GpuSpace& space, const ForwardPass::Equations& equations,
          const GpuInputs& inputs, GpuRecord record = {});

  void run(const Task& task);
  void start(const Task& task);
  void start_again() { begin(false); }
  bool advance();
  bool revise();
  void forget() { stages.tape.clear(); }
  State state();
  void restore(const State& state);
  std::size_t signature() const;
  void finish();

  /// The solve was abandoned, and the GpuHome says what must follow.
  bool gave_up() const { return gave_up_; }
  /// How many of a lane's outputs it has taken.
  int outputs_reached(std::size_t lane) const { return reached_[lane]; }
  /// Writes NaN for the others, in a copy of the outputs with so many numbers for each.
  void fill_unreached(double* outputs, std::size_t width) const;
  /// After a solve: the right-hand side at each lane's start, until the next call.
  const double* start_slopes();

  void write_peaks(double* peaks) { scales_.write_peaks(peaks); }
  /// Where the latest step's are. A frame of the tape is a copy of them.
  const on_gpu::Pieces& pieces();

  GpuStages stages;

 private:
  struct Turn;

  void begin(bool first);
  void start_stages();
  void note_stiffness(const GpuLane& lane);
  void extend_trajectory();
  std::vector<Numbers> memory();
  void attend(const GpuLane& lane);
  void arrive();
  /// Gives each lane's first output after its jumps. True if any has jumped, in `states_`.
  bool go_through_instants(std::vector<int>& middles);
  void take_outputs(const std::vector<int>& first, const std::vector<int>& end);

  PreparedModel& prepared_;
  GpuSpace& space_;
  const System& system_;
  const Stepping stepping_;
  const GpuInputs inputs_;
  const GpuRecord::Kind records_;
  on_gpu::Pieces pieces_;
  GpuScales scales_;
  std::optional<GpuFeatures> features_;
  Instants instants_;
  HostEvents& events_ = instants_.events;
  std::optional<GpuCrossings> crossings_;

  Task task_{};
  std::vector<GpuLane> lanes_;
  std::vector<GpuLane*> stepping_lanes_;
  std::vector<std::size_t> spent_;  // Each lane's evaluations in the solves that were done again.
  std::vector<int> reached_;
  bool gave_up_ = false;
  std::vector<double> states_, atol_;  // On the host, at an instant.
};

}  // namespace costate::detail
