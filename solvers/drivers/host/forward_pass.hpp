// Solves a system forward on the host: along its members' timelines, through their events, and with tangents
// if it has any. It is the Problem that gives the stepping loop a model's equations, and takes its outputs.
#pragma once

#include "solvers/drivers/host/features.hpp"
#include "solvers/drivers/host/instants.hpp"
#include "solvers/drivers/host/integrator.hpp"
#include "solvers/drivers/host/scales.hpp"
#include "solvers/methods/compiled_step.hpp"
#include "solvers/output/outputs.hpp"
#include "src/linear/sides.hpp"

namespace costate::detail {

class ForwardPass : protected Problem {
 public:
  struct Equations {
    Signature rhs;   ///< Of time, state and context.
    Signature jump;  ///< Of those and EventEquations::jump_inputs. Only tangents need it.
    Stepping stepping;
    Signature residual{};  ///< Like `rhs`. Only constraints need it.

    /// Of each job. They follow the system's rows, as Signature::directions says.
    int tangents() const { return rhs.tangent_inputs.empty() ? 0 : rhs.directions; }
  };

  struct Task {
    Outputs::Target outputs;
    const double *initial, *context;  ///< A column for each job.
    Outcome* outcomes;
    const EventSchedule* schedule;
    std::size_t first_member = 0;  ///< In the schedule.
    std::span<const int>
        members{};  ///< Of each job, counted from that one. Empty if the jobs are the members.
    const double* sizes = nullptr;  ///< Run::sizes, if the system has features.
    std::size_t member_count = 0;
    double* peaks = nullptr;       ///< Gets HostScales::write_peaks, if the tolerance is automatic.
    double* end_slopes = nullptr;  ///< Gets the live rows' rates on reaching the end, a column for each job.
    Trajectory* trajectory = nullptr;
    JumpLog* log = nullptr;
    bool allows_bdf = false;  ///< See Problem::suits_bdf.
    /// It pauses whenever it has recorded this many bytes.
    std::size_t segment_bytes = ~std::size_t{0};
  };

  /// All that it needs to go on from a pause.
  struct State {
    Integrator::Jobs jobs;
    std::vector<int> next_outputs;
    HostEvents::Memory events;
    HostScales::Memory scales;

    std::size_t bytes() const;
  };

  ForwardPass(PreparedModel& prepared, Equations equations);

  /// All of the following at once.
  void run(const Task& task);

  void start(const Task& task);
  /// Goes back to the start of the same solve.
  void start_again();
  /// Solves to the end, or to a pause, which gives false.
  bool advance();
  /// After a solve, checks what the automatic tolerance has guessed. If that was wrong, it starts again with
  /// better guesses and gives true.
  bool revise();
  /// Drops what has been recorded.
  virtual void forget();
  State state() const { return {integrator_.jobs, outputs_.next(), events_.memory, scales_.memory}; }
  void restore(const State& state);
  /// A hash of where the jobs are.
  std::size_t signature() const;
  void finish();
  const Integrator& integrator() const { return integrator_; }

  Program& rhs() { return rhs_; }
  /// The rows of a task's context.
  int context_rows() const { return static_cast<int>(instants_.context.size()); }

 protected:
  void evaluate(const Stage& stage) override;
  /// What can be done while a GPU works on a stage.
  void meanwhile(const Stage& stage);
  void stepped(const Round& round) override;
  bool suits_bdf() override;
  virtual std::size_t recorded_bytes() const;
  CompiledStep* compiled_step(const Tableau& method) final;
  /// Which of the two layouts of lanes the workspace has now: 0 or 1.
  int side_by_side() const;
  /// Makes it for the workspace's current layout of lanes.
  virtual std::unique_ptr<CompiledStep> compile_step(const Tableau& method);

  PreparedModel& prepared_;
  Task task_{};
  CompiledStep* compiled_ = nullptr;  ///< Of the current solve, once it has asked for one.

 private:
  void evaluate_residual(const Stage& stage) final;
  void linearise(const Stage& stage) final;
  void factor(int lane, double gamma, bool whole) final;
  void solve(int lane, double* x, int stride) final;
  double next_stop(int job, double t) final;
  bool needs_interpolant(int job, double t_next) final;
  void shorten(Lanes& lanes) final;
  void cut(Lanes& lanes) final;
  void arrive(Lanes& lanes) final;
  bool pauses() final;

  void cut_at_crossings(Lanes& lanes);
  /// Takes one lane through an instant.
  void arrive(Lanes& lanes, int lane);
  void keep_end_slope(int job, const Arrival& arrival);
  bool needs_slopes() const { return events_.timed || task_.end_slopes != nullptr; }

  Outputs outputs_;
  const System& system_;
  int tangents_;
  Integrator integrator_;
  Program rhs_, residual_;
  std::array<std::optional<std::unique_ptr<CompiledStep>>, 2> steps_;  // For one lane, and for several.
  Instants instants_;
  HostEvents& events_ = instants_.events;
  HostFeatures features_;
  HostScales scales_;
  std::vector<std::size_t> spent_;  // Each job's evaluations in the solves that were done again.
  std::vector<Span> spans_;
  std::vector<Side> sides_;
  std::size_t rounds_ = 0;  // Since it last forgot.
  bool paused_ = false;

  // Of the lanes that arrive: their nearness, and the slopes of their live rows, lane after lane.
  std::vector<double> near_, slopes_;
};

}  // namespace costate::detail
