#include "solvers/drivers/device/members.hpp"

#include "src/system/first_steps.hpp"

namespace costate::detail {
namespace {

fused::Function at_start(const System& system) {
  return fused::Function().reads({&system.time, 1}).reads(system.state).reads(system.context);
}

}  // namespace

GpuMembers::GpuMembers(PreparedModel& prepared, GpuSpace& space)
    : starts(space.matrix(1)),
      ends(space.matrix(1)),
      given(space.matrix(space.system.rows)),
      context(space.matrix(space.system.context_rows)),
      initial(space.matrix(space.system.rows)),
      sizes(space.matrix(rows_of(space.system.sizes.leaves))),
      prepared_(prepared),
      system_(space.system),
      space_(space),
      initial_(space.compile(at_start(system_).writes(system_.initial))),
      inputs_(space.matrix(system_.events.input_rows)) {
  if (system_.features.any()) want_sizes();
}

void GpuMembers::want_sizes() {
  if (sizes_ == nullptr) sizes_ = &compile_sizes(system_.sizes.values);
}

fused::Program& GpuMembers::compile_sizes(const std::vector<Expr>& values) {
  return space_.compile(at_start(system_).reads({&system_.sizes.end, 1}).writes(values));
}

void GpuMembers::find_sizes(fused::Program& program, double* to) const {
  program.run(range_.count, {{starts, initial, context, ends, to}});
}

void GpuMembers::begin(const LoadedBatch& loaded, MemberRange range, bool dense) {
  const Run& run = prepared_.run;
  prepared_.begin_timelines(loaded, range, dense);
  if (batch_ != loaded.batch || range_.first != range.first || range_.count != range.count) {
    batch_ = nullptr;
    ++turns_;
    space_.begin(run.timelines);
    space_.grow(outputs_, run.observations() * system_.rows);
    space_.upload(run.starts, starts);
    space_.upload(run.ends, ends);
    batch_ = loaded.batch;
    range_ = range;
  }

  for (const Symbols::Entry& symbol : system_.symbols->entries) {
    if (symbol.column < 0 || symbol.kind == Symbols::Kind::data) continue;
    const bool is_constant = symbol.kind == Symbols::Kind::own_constant;
    copy_column(symbol, range.first, range.count,
                {.count = range.count,
                 .to = is_constant ? context : given,
                 .to_stride = static_cast<std::size_t>(is_constant ? system_.context_rows : system_.rows)});
  }
  if (const std::size_t rows = system_.events.input_rows; rows > 0) {
    std::vector<double> inputs(rows * range.count);
    for (std::size_t member = 0; member < range.count; ++member)
      std::copy_n(run.schedule->of(range.first + member), rows, &inputs[member * rows]);
    space_.upload(inputs, inputs_);
    space_.launch(on_gpu::CopyItems{range.count, rows, inputs_, rows, given + system_.events.first_input_row,
                                    static_cast<std::size_t>(system_.rows)});
  }
  initial_.run(range.count, {{starts, given, context, initial}});
  if (sizes_ != nullptr) find_sizes(*sizes_, sizes);
}

void GpuMembers::copy_column(const Symbols::Entry& symbol, std::size_t first, std::size_t count,
                             on_gpu::CopyItems copy) {
  const std::shared_ptr<const Buffer>& column = prepared_.run.batch->columns[symbol.column].values;
  const std::size_t size = symbol.symbol.size(), items = column->size() / size;
  if (first + count > items) {  // They repeat.
    copy.first = std::exchange(first, 0);
    copy.period = count = items;
  }
  Numbers values = numbers(*column).part(first * size, count * size);
  if (column->device() != space_.device) {
    Copy& own = copies_[symbol.column];
    if (own.of != column || own.first != first || own.count != count) {
      own.of = nullptr;
      space_.grow(own.values, values.size, values.precision);
      space_.move(values, numbers(own.values).part(0, values.size));
      std::tie(own.of, own.first, own.count) = std::tie(column, first, count);
    }
    values = numbers(own.values);
  }
  copy.width = copy.from_stride = size;
  copy.from = values.data;
  copy.is_float = values.precision == Precision::f32;
  copy.to += symbol.row;
  space_.launch(copy);
}

GpuPass::Task GpuMembers::task(std::size_t size_rows) {
  Run& run = prepared_.run;
  if (system_.events.any() || first_step_row(system_) >= 0) {
    run.context = space_.as_columns(context, system_.context_rows);
    host_context_ = space_.as_columns(sizes, size_rows);
    host_context_.insert(host_context_.begin(), run.context.begin(), run.context.end());
  }
  return {.timelines = run.timelines,
          .outputs = {outputs(), 1},
          .outcomes = run.outcomes.data(),
          .schedule = run.schedule.get(),
          .first_member = run.first_member,
          .context = host_context_.data(),
          .trajectory = run.trajectory.get()};
}

}  // namespace costate::detail
