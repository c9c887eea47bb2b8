// The matrices of a run on a GPU: what the batch gives its members, their initial states and their outputs.
// The prepared model's Run has the rest.
#pragma once

#include "solvers/drivers/device/pass.hpp"
#include "solvers/drivers/prepared_model.hpp"

namespace costate::detail {

class GpuMembers {
 public:
  GpuMembers(PreparedModel& prepared, GpuSpace& space);

  /// Says that the runs need `sizes`, which features always do.
  void want_sizes();
  /// For some of the ParameterSizes, which the second call finds for the current run.
  fused::Program& compile_sizes(const std::vector<Expr>& values);
  void find_sizes(fused::Program& program, double* to) const;
  /// Starts a run, and finds its initial states. The batch's columns may lie anywhere.
  void begin(const LoadedBatch& loaded, MemberRange range, bool dense);
  /// The task of solving all members. The pass's context ends with so many of the sizes.
  GpuPass::Task task(std::size_t size_rows = 0);

  /// Copies `count` items of a symbol's column, from item `first` on, to its rows of a matrix. `sources` is
  /// that of CopyItems, counted from `first`.
  void copy_column(const Symbols::Entry& symbol, std::size_t first, std::size_t count,
                   on_gpu::CopyItems copy);
  /// Changes whenever a run has other members than the one before.
  std::size_t turns() const { return turns_; }
  double* outputs() { return static_cast<double*>(outputs_.data()); }

  double *const starts, *const ends, *const given, *const context, *const initial, *const sizes;

 private:
  /// Some items of a column that lies elsewhere.
  struct Copy {
    std::shared_ptr<const Buffer> of;
    std::size_t first = 0, count = 0;
    Buffer values;
  };

  PreparedModel& prepared_;
  const System& system_;
  GpuSpace& space_;
  fused::Program &initial_, *sizes_ = nullptr;
  double* inputs_;
  std::map<int, Copy> copies_;  // By column.
  std::shared_ptr<const BatchData> batch_;
  MemberRange range_{};
  std::size_t turns_ = 0;
  std::vector<double> host_context_;
  Buffer outputs_;
};

}  // namespace costate::detail
