#include "src/backend/interpreter/interpreter.hpp"

#include <cstring>

#include "src/backend/implicit/root_evaluator.hpp"
#include "src/backend/llvm/blocks.hpp"
#include "src/graph/lookup.hpp"

namespace costate::detail {

class Interpreter::Compiler {
 public:
  Compiler(Interpreter& out, const Schedule& schedule)
      : out_(out), schedule_(schedule), graph_(schedule.graph) {}

  void place_inputs(const std::vector<std::vector<Expr>>& inputs) {
    for (const std::vector<Expr>& group : inputs) {
      const std::size_t first = slots_.size();
      for (const Expr& input : group) {
        if (type_of(input).place == host) offsets_[id_of(input)] = slots_.take(bytes_of(node_of(input)));
      }
      out_.inputs_.push_back({slots_.size() - first});
    }
    inputs_ = inputs;
  }

  void compile(const std::vector<Segment>& pass, bool per_lane) {
    for (const Segment& segment : pass) {
      if (segment.place != host) continue;
      for (const Step& step : segment.steps) prepare(step, per_lane);
    }
    for (std::size_t group = 0; group < inputs_.size(); ++group) {
      out_.inputs_[group].is_read = std::ranges::any_of(
          inputs_[group], [&](const Expr& input) { return interpreted_.contains(id_of(input)); });
    }
    for (const Segment& segment : pass) {
      out_.segment_starts_.push_back(out_.code_.size());
      for (std::span<const Step> rest = segment.steps; segment.place == host && !rest.empty();) {
        const std::size_t compiled = steps_in_block(rest);
        const std::span<const Step> steps = rest.first(std::max<std::size_t>(compiled, 1));
        if (compiled > 0) {
          add_block(steps);
        } else {
          if (steps[0].defines() && per_lane) take_slot(steps[0].node);
          translate(steps[0]);
        }
        for (const Step& step : steps) give_slots(step);
        rest = rest.subspan(steps.size());
      }
    }
    out_.segment_starts_.push_back(out_.code_.size());
    out_.lane_bytes_ = slots_.size();
  }

 private:
  std::optional<std::size_t> compiled_cost(const Step& step) const {
    return out_.blocks_ != nullptr ? cost_of(out_.blocks_->layout(), graph_, step) : std::nullopt;
  }

  /// How many of the first steps go into one block. Storing results is not counted, as in `is_one_block`.
  std::size_t steps_in_block(std::span<const Step> steps) const {
    std::size_t count = 0;
    for (std::size_t total = 0; count < steps.size(); ++count) {
      const std::optional<std::size_t> cost = compiled_cost(steps[count]);
      if (!cost) break;
      total += steps[count].defines() ? *cost : 0;
      if (count > 0 && total > most_block_cost) break;
    }
    return count;
  }

  /// Only what later steps read gets a slot.
  void add_block(std::span<const Step> steps) {
    std::map<Id, int> readers;
    for (const Step& step : steps) {
      for (const Id root : schedule_.reads(step)) ++readers[root];
    }
    for (const Step& step : steps) {
      if (step.defines() && readers_[step.node] > readers[step.node]) take_slot(step.node);
    }
    emit(Action::block, steps[0], out_.blocks_->add(steps, offsets_), {});
  }

  void take_slot(Id id) { offsets_[id] = slots_.take(bytes_of(graph_[id])); }

  /// Frees the slots of which this step was the last reader.
  void give_slots(const Step& step) {
    for (const Id root : schedule_.reads(step)) {
      if (--readers_[root] == 0 && graph_[root].per_lane && offsets_.contains(root))
        slots_.give(offsets_.at(root), bytes_of(graph_[root]));
    }
  }

  /// Counts readers. A shared value that meets lanes gets a lasting copy for each lane, so that every
  /// elementwise loop is flat; only a product and a lookup take it as it is.
  void prepare(const Step& step, bool per_lane) {
    for (const Id root : schedule_.reads(step)) ++readers_[root];
    if (compiled_cost(step)) return;
    for (const Id root : schedule_.reads(step)) interpreted_.insert(root);
    const Op op = graph_[step.node].op;
    if (!per_lane || step.kind == Step::add_kernel ||
        (step.defines() && (step.kind != Step::compute || is_product(op) || op == Op::lookup)))
      return;
    for (const Id id : step.defines() ? graph_[step.node].operands : std::vector{step.node}) {
      if (graph_[id].per_lane || offsets_.contains(id)) continue;
      offsets_[id] = slots_.take(bytes_of(graph_[id]));
      out_.spreads_.push_back({id, unspread(id).fixed, offsets_[id]});
    }
  }

  Location unspread(Id id) {
    const auto [root, first] = schedule_.views[id];
    const std::size_t skipped = first * bytes_of(graph_[id].type.precision);
    if (graph_[id].per_lane) return {nullptr, offsets_.at(root) + skipped};
    return {out_.storage_.home(root) + skipped, 0};
  }

  Location locate(Id id) {
    return !graph_[id].per_lane && offsets_.contains(id) ? Location{nullptr, offsets_.at(id)} : unspread(id);
  }

  Details& emit(Action action, const Step& step, int size, std::array<Location, 4> locations,
                Op op = Op::copy) {
    const Precision precision = graph_[step.node].type.precision;
    if (action == Action::elementwise && size == 1 && precision == Precision::f64 && op != Op::cast)
      action = Action::scalar;
    out_.code_.push_back({action, op, precision, size, {}, elementwise_loop(op, precision)});
    return out_.details_.emplace_back(Details{.step = step, .locations = locations});
  }

  void translate(const Step& step) {
    if (step.kind == Step::compute) return translate_computation(step);
    if (step.kind == Step::add_kernel)
      return add_convolution(Action::add_kernel, step, {out_.deferred_.kernel_gradient(step.target), 0});
    constexpr std::array actions{Action::elementwise, Action::receive, Action::restore, Action::send,
                                 Action::output,      Action::keep,    Action::defer};
    Details& details = emit(actions.at(step.kind), step, graph_[step.node].size(), {locate(step.node)});
    if (step.kind == Step::keep || step.kind == Step::restore)
      details.kept_offset = schedule_.kept->offset(step.node);
  }

  void add_convolution(Action action, const Step& step, Location result) {
    const Node& node = graph_[step.node];
    emit(action, step, node.size(), {result, unspread(node.operands[0]), unspread(node.operands[1])})
        .convolution = std::make_unique<LaneConvolution>(graph_, step.node);
  }

  void translate_computation(const Step& step) {
    const Node& node = graph_[step.node];
    Location result = locate(step.node);
    if (node.op == Op::matmul) {
      emit(Action::product, step, node.size(),
           {result, unspread(node.operands[0]), unspread(node.operands[1])})
          .gemm = product_of(graph_, step.node);
    } else if (node.op == Op::convolve) {
      add_convolution(Action::convolve, step, result);
    } else if (node.op == Op::lookup) {
      emit(Action::lookup, step, graph_[node.operands[0]].size(),
           {result, unspread(node.operands[0]), unspread(node.operands[1])});
    } else if (node.op == Op::concat) {
      for (const Id part : node.operands) {
        const Location from = locate(part);
        emit(Action::elementwise, step, graph_[part].size(), {result, from, from, from});
        if (node.per_lane) {
          result.offset += bytes_of(graph_[part]);
        } else {
          result.fixed += bytes_of(graph_[part]);
        }
      }
    } else {
      const auto at = [&](std::size_t i) { return locate(node.operands[i < node.operands.size() ? i : 0]); };
      const Action action = node.op == Op::map     ? Action::map
                            : node.op == Op::solve ? Action::solve
                            : node.op == Op::root  ? Action::root
                            : is_external(node.op) ? Action::call
                                                   : Action::elementwise;
      emit(action, step, node.size(), {result, at(0), at(1), at(2)}, node.op).gathers =
          node.op == Op::map && node.table->is_gather();
    }
  }

  Interpreter& out_;
  const Schedule& schedule_;
  const Graph& graph_;
  std::span<const std::vector<Expr>> inputs_;
  Slots slots_;
  std::map<Id, std::size_t> offsets_;
  std::map<Id, int> readers_;
  std::set<Id> interpreted_;  // The roots that steps outside blocks read.
};

Interpreter::Interpreter(const Schedule& schedule, const std::vector<Segment>& pass,
                         const std::vector<std::vector<Expr>>& inputs, Storage& storage,
                         WeightGradientBuffer& deferred, CompiledBlocks* blocks)
    : graph_(schedule.graph), storage_(storage), deferred_(deferred), blocks_(blocks) {
  Compiler compiler(*this, schedule);
  compiler.place_inputs(inputs);
  compiler.compile(pass, &pass == &schedule.lanes);
}

void Interpreter::reserve(int lanes) {
  bound_lanes_ = 0;
  scratch_ = {};
  scratch_ = detail::uninitialised(lane_bytes_ / 8 * lanes, Precision::f64, Device::cpu());
  for (Details& details : details_) {
    const Step& step = details.step;
    if (step.kind == Step::send) details.channel = &storage_.channel(step.target);
    if (step.kind == Step::receive) details.channel = &storage_.channel(step.node);
  }
}

void Interpreter::bind(int lanes) {
  auto* scratch = static_cast<std::byte*>(scratch_.data());
  for (std::size_t i = 0; i < code_.size(); ++i) {
    for (std::size_t j = 0; j < 4; ++j) {
      const Location& location = details_[i].locations[j];
      code_[i].at[j] = location.fixed != nullptr ? location.fixed : scratch + location.offset * lanes;
    }
    Gemm& gemm = details_[i].gemm;
    gemm.c.data = code_[i].at[0];
    gemm.a.data = code_[i].at[1];
    gemm.b.data = code_[i].at[2];
  }
  for (const auto& [id, from, offset] : spreads_) {
    spread(graph_[id].type.precision, graph_[id].size(), lanes, from, scratch + offset * lanes);
  }
  bound_lanes_ = lanes;
}

void Interpreter::begin(const Call& call) {
  if (call.lanes != bound_lanes_) bind(call.lanes);
  auto* to = static_cast<std::byte*>(scratch_.data());
  for (std::size_t group = 0; group < inputs_.size(); ++group) {
    const std::size_t bytes = inputs_[group].bytes * call.lanes;
    if (bytes > 0 && inputs_[group].is_read) std::memcpy(to, call.inputs[group], bytes);
    to += bytes;
  }
}

void Interpreter::run(std::size_t segment, const Call& call) {
  const std::size_t lanes = call.lanes, end = segment_starts_[segment + 1];
  for (std::size_t i = segment_starts_[segment]; i < end; ++i) {
    const Instruction& instruction = code_[i];
    const auto& [out, a, b, c] = instruction.at;
    if (instruction.action == Action::scalar && lanes == 1) {
      const auto value = [](const std::byte* at) { return *reinterpret_cast<const double*>(at); };
      *reinterpret_cast<double*>(out) = evaluate(instruction.op, value(a), value(b), value(c));
    } else if (instruction.action <= Action::elementwise) {
      instruction.loop(instruction.size * lanes, out, a, b, c);
    } else if (instruction.action == Action::block) {
      blocks_->run(instruction.size, call, static_cast<std::byte*>(scratch_.data()));
    } else {
      run_other(instruction, details_[i], call);
    }
  }
}

void Interpreter::run_other(const Instruction& instruction, const Details& details, const Call& call) {
  const std::size_t lanes = call.lanes, size = instruction.size;
  const Precision precision = instruction.precision;
  const std::size_t bytes = size * bytes_of(precision);
  const Step& step = details.step;
  std::byte* value = instruction.at[0];
  const auto doubles = [&](int index) { return reinterpret_cast<double*>(instruction.at[index]); };
  switch (instruction.action) {
    case Action::map:
      if (details.gathers && lanes == 1 && graph_[step.node].table->columns == 1)
        return spread(precision, 1, size, instruction.at[1], value);
      return map_lanes(precision, *graph_[step.node].table, details.gathers, lanes, instruction.at[1], value);
    case Action::product:
      return multiply_lanes(details.gemm, details.locations[1].fixed == nullptr,
                            details.locations[2].fixed == nullptr, call.lanes);
    case Action::convolve:
      return details.convolution->compute(call.lanes, instruction.at[1], instruction.at[2], value, room_);
    case Action::add_kernel:
      return details.convolution->add_up(call.lanes, instruction.at[1], instruction.at[2], value, room_);
    case Action::lookup:
      for (std::size_t lane = 0; lane < lanes; ++lane) {
        const std::optional<std::size_t> entry = looked_up(doubles(2)[lane], size);
        doubles(0)[lane] = entry ? doubles(1)[*entry] : 0;
      }
      break;
    case Action::call:
      return storage_.caller(step.node).run(instruction.op, size, lanes, doubles(1), doubles(2), doubles(0));
    case Action::solve:
      return storage_.factors(step.node).run(size, lanes, graph_[step.node].transposed.a, doubles(1),
                                             doubles(2), doubles(0));
    case Action::root: return storage_.finder(step.node).run(lanes, doubles(1), doubles(2), doubles(0));
    case Action::receive: return transpose(precision, lanes, size, details.channel->exit(), value);
    case Action::send:
      transpose(precision, size, lanes, value, details.channel->entrance());
      return details.channel->deliver(size * lanes);
    case Action::restore:
      std::memcpy(value, call.kept[host] + details.kept_offset * lanes, bytes * lanes);
      break;
    case Action::keep:
      std::memcpy(call.kept[host] + details.kept_offset * lanes, value, bytes * lanes);
      break;
    case Action::output:
      std::memcpy(call.outputs[step.target] + step.row * lanes, value, bytes * lanes);
      break;
    case Action::defer:
      return transpose(precision, size, lanes, value, deferred_.rows(step.target) + deferred_.row() * bytes);
    default: break;
  }
}

}  // namespace costate::detail
