#include "solvers/drivers/device/hosted_pass.hpp"

#include "solvers/drivers/device/pass.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

class HostedGpuPass::Sized {
 public:
  Sized(PreparedModel& prepared, const ForwardPass::Equations& equations, std::size_t lanes)
      : system_(prepared.system),
        space_(system_, *prepared.gpu, lanes),
        seed_rows_(rows_of(equations.rhs.inputs[2]) - system_.context_rows),
        pass_(prepared, space_, equations, {initial_, context_, sizes_, tangent_, seeds_}) {}
  Sized(const Sized&) = delete;
  Sized& operator=(const Sized&) = delete;
  ~Sized() { space_.workspace.settle(); }

  bool run(const ForwardPass::Task& task) {
    const std::span<const Timeline> lines = task.outputs.timelines;
    const std::size_t jobs = lines.size(), rows = system_.rows, width = task.outputs.rows,
                      numbers = (lines.back().first + lines.back().count) * width;
    space_.begin(lines);
    upload(task.initial, rows, initial_);
    upload(task.initial + rows * jobs, width - rows, tangent_);
    upload(task.context, system_.context_rows, context_);
    upload(task.context + system_.context_rows * jobs, seed_rows_, seeds_);
    if (system_.features.any()) upload(task.sizes, size_rows_, sizes_, task.members, task.member_count);

    auto* outputs = static_cast<double*>(space_.grow(outputs_, numbers));
    pass_.run({lines,
               {outputs, static_cast<int>(width / rows)},
               task.outcomes,
               task.schedule,
               task.first_member,
               task.members,
               task.context,
               task.end_slopes != nullptr ? end_slopes_ : nullptr,
               task.trajectory});
    if (pass_.gave_up()) return false;
    space_.download(outputs, {task.outputs.values, numbers});
    pass_.fill_unreached(task.outputs.values, width);
    if (task.end_slopes != nullptr) download_end_slopes(task);
    return true;
  }

 private:
  /// From a matrix with `stride` columns, of which each lane has its own unless they are listed.
  void upload(const double* matrix, std::size_t rows, double* to, std::span<const int> columns = {},
              std::size_t stride = 0) {
    const std::size_t lanes = space_.moves.size();
    std::vector<double> by_lanes(lanes * rows);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      for (std::size_t row = 0; row < rows; ++row)
        by_lanes[lane * rows + row] =
            columns.empty() ? matrix[row * lanes + lane] : matrix[row * stride + columns[lane]];
    }
    space_.upload(by_lanes, to);
  }

  /// A span of no length has no step whose end would give them.
  void download_end_slopes(const ForwardPass::Task& task) {
    const std::size_t lanes = space_.moves.size(), rows = system_.rows;
    const std::vector<double> last = space_.as_columns(end_slopes_, rows),
                              first = space_.as_columns(pass_.start_slopes(), rows);
    for (std::size_t i = 0; i < lanes * system_.live_rows; ++i) {
      const Span span = task.outputs.timelines[i % lanes].span;
      task.end_slopes[i] = task.outcomes[i % lanes].stopped ? 0 : span.start == span.end ? first[i] : last[i];
    }
  }

  const System& system_;
  GpuSpace space_;
  const std::size_t seed_rows_, size_rows_ = rows_of(system_.sizes.leaves);
  double *const initial_ = space_.matrix(system_.rows), *const tangent_ = space_.matrix(system_.rows),
                *const end_slopes_ = space_.matrix(system_.rows),
                *const context_ = space_.matrix(system_.context_rows),
                *const seeds_ = space_.matrix(seed_rows_), *const sizes_ = space_.matrix(size_rows_);
  GpuPass pass_;
  Buffer outputs_;
};

HostedGpuPass::HostedGpuPass(PreparedModel& prepared, ForwardPass::Equations equations)
    : prepared_(prepared), equations_(std::move(equations)) {}

HostedGpuPass::~HostedGpuPass() = default;

bool HostedGpuPass::run(const ForwardPass::Task& task) {
  const std::span<const Timeline> lines = task.outputs.timelines;
  if (!prepared_.passes_run_on_gpu || !prepared_.gpu->refusal.empty() || lines.empty()) return false;
  GpuHome& home = *prepared_.gpu;
  // There are passes for two sets of equations, and for each of those all smaller ones take as much again.
  const std::size_t lanes = std::bit_ceil(lines.size()),
                    matrices = tableau_of(equations_.stepping)->stages + 10 +
                               linear_solver_size(prepared_) / task.outputs.rows,
                    bytes = 4 * sizeof(double) * task.outputs.rows *
                            (lanes * matrices + lines.back().first + lines.back().count);
  if (equations_.tangents() > 1) home.refusal = "an earlier call has prepared forward mode there";
  if (bytes > home.budget) home.refusal = beyond_budget(bytes, home.budget);
  if (!home.refusal.empty()) return false;

  const OnDevice current(home.device);
  home.workspace.follow(prepared_.workspace);
  std::unique_ptr<Sized>& pass = passes_[{lanes, home.is_implicit}];
  if (!pass) pass = std::make_unique<Sized>(prepared_, equations_, lanes);
  return pass->run(task) || run(task);
}

}  // namespace costate::detail
