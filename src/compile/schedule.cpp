#include "src/compile/schedule.hpp"

#include <algorithm>

#include "src/graph/build.hpp"

namespace costate::detail {
namespace {

/// The steps that take each node somewhere, other than through a transfer.
std::multimap<Id, Step> exports_of(const Signature& signature, const std::vector<Expr>& deferred,
                                   const std::vector<ParameterCotangent>& accumulated,
                                   const std::vector<Expr>& kernels) {
  std::multimap<Id, Step> exports;
  const auto add = [&](Step step) { exports.emplace(step.node, step); };
  for (int group = 0; group < std::ssize(signature.outputs); ++group) {
    int row = 0;
    for (const Expr& value : signature.outputs[group]) {
      if (!signature.omits_zeros || !is_zero(value)) add({Step::output, id_of(value), group, row});
      row += value.size();
    }
  }
  for (int index = 0; index < std::ssize(deferred); ++index)
    add({Step::defer, id_of(deferred[index]), index});
  for (const auto& [leaf, cotangent] : accumulated) add({Step::accumulate, id_of(cotangent), id_of(leaf)});
  for (int index = 0; index < std::ssize(kernels); ++index) {
    exports.emplace(std::ranges::max(node_of(kernels[index]).operands),
                    Step{Step::add_kernel, id_of(kernels[index]), index});
  }
  if (signature.keeps != nullptr) {
    for (const Id id : signature.keeps->nodes()) add({Step::keep, id});
  }
  return exports;
}

/// Steps by phase and place. A phase ends where a value must cross, and each step goes into the earliest
/// phase that has its operands, so independent crossings share one round trip.
class Phases {
 public:
  void add(int phase, Place place, Step step) { steps_[{phase, place}].push_back(step); }

  std::vector<Segment> segments() {
    std::vector<Segment> result;
    result.reserve(steps_.size());
    for (auto& [key, steps] : steps_) result.push_back({key.second, key.first, std::move(steps)});
    return result;
  }

 private:
  std::map<std::pair<int, Place>, std::vector<Step>> steps_;
};

/// For each node, whether a per-lane transfer waits for it.
std::vector<bool> feeds_transfers(const Graph& graph, const std::vector<Id>& order,
                                  const std::vector<Id>& restored) {
  std::vector<Id> sent;
  for (const Id id : order) {
    if (graph[id].op == Op::transfer && graph[id].per_lane && !std::ranges::binary_search(restored, id))
      sent.push_back(graph[id].operands[0]);
  }
  std::vector<bool> feeds(graph.size());
  for (const Id id : graph.reachable(sent, restored)) feeds[id] = true;
  return feeds;
}

}  // namespace

Schedule::Schedule(const Graph& graph, const Signature& signature, const std::vector<Expr>& deferred,
                   const std::vector<ParameterCotangent>& accumulated, const std::vector<Expr>& kernels)
    : graph(graph),
      kept(signature.keeps != nullptr ? signature.keeps : signature.restores),
      restores(signature.restores != nullptr),
      views(graph.size()),
      escapes(graph.size()) {
  const std::multimap<Id, Step> exports = exports_of(signature, deferred, accumulated, kernels);
  std::vector<Id> roots, restored;
  for (const auto& [id, step] : exports) roots.push_back(id);
  for (const Expr& kernel : kernels) roots.push_back(std::ranges::min(node_of(kernel).operands));
  if (restores) restored = kept->nodes();

  Phases shared_phases, lane_phases;
  std::vector<int> phase(graph.size());
  const std::vector<Id> order = graph.reachable(roots, restored);
  const std::vector<bool> urgent = feeds_transfers(graph, order, restored);
  for (const Id id : order) {
    const Node& node = graph[id];
    const Place place = node.type.place;
    Phases& phases = node.per_lane ? lane_phases : shared_phases;
    views[id] = {id, 0};
    // GPUs start in phase 1. What they do not wait for, the host does while they work.
    phase[id] = place == host && (urgent[id] || !node.per_lane) ? 0 : 1;
    if (is_restored(id)) {
      phases.add(phase[id], place, {Step::restore, id});
    } else if (node.op == Op::transfer) {
      const Id from = node.operands[0];
      phase[id] = phase[from] + 1;
      phases.add(phase[from], graph[from].type.place, {Step::send, from, id});
      phases.add(phase[id], place, {Step::receive, id});
    } else if (is_view(node)) {
      const Id from = node.operands[0];
      views[id] = {views[from].root, views[from].first + (node.op == Op::map ? node.table->indices[0] : 0)};
      phase[id] = phase[from];
    } else if (!node.operands.empty()) {
      for (const Id from : node.operands) {
        if (graph[from].per_lane == node.per_lane) phase[id] = std::max(phase[id], phase[from]);
      }
      phases.add(phase[id], place, {Step::compute, id});
    }
    for (auto [at, end] = exports.equal_range(id); at != end; ++at) {
      if (at->second.kind == Step::output && place != host) {
        escapes[id] = true;  // The program copies it from its home.
      } else if (at->second.kind == Step::add_kernel) {
        const std::vector<Id>& read = graph[at->second.node].operands;
        lane_phases.add(std::max({phase[read[0]], phase[read[1]], 1}), place, at->second);
      } else {
        lane_phases.add(node.per_lane ? std::max(phase[id], 1) : 1, place, at->second);
      }
    }
  }
  shared = shared_phases.segments();
  lanes = lane_phases.segments();

  std::vector<const Segment*> owner(graph.size());
  for (const std::vector<Segment>* pass : {&shared, &lanes}) {
    for (const Segment& segment : *pass) {
      for (const Step& step : segment.steps) {
        if (step.defines()) owner[step.node] = &segment;
        for (const Id root : reads(step)) escapes[root] = escapes[root] || owner[root] != &segment;
      }
    }
  }
}

std::vector<Id> Schedule::reads(const Step& step) const {
  std::vector<Id> roots;
  if (step.kind == Step::compute || step.kind == Step::add_kernel) {
    for (const Id from : graph[step.node].operands) roots.push_back(views[from].root);
  } else if (!step.defines()) {
    roots.push_back(views[step.node].root);
  }
  return roots;
}

Gemm product_of(const Graph& graph, Id matmul) {
  const Node& node = graph[matmul];
  const auto strides = [&](int index, bool transposed) {
    const Strided plain{nullptr, graph[node.operands[index]].type.shape.columns, 1};
    return transposed ? plain.transposed() : plain;
  };
  const auto [m, n] = node.type.shape;
  return {.precision = node.type.precision,
          .m = m,
          .n = n,
          .k = graph[node.operands[0]].size() / m,
          .a = strides(0, node.transposed.a),
          .b = strides(1, node.transposed.b),
          .c = {nullptr, n, 1}};
}

std::size_t Slots::take(std::size_t bytes) {
  bytes = round_up(bytes, 8);
  if (const auto found = free_.find(bytes); found != free_.end()) return free_.extract(found).mapped();
  size_ += bytes;
  return size_ - bytes;
}

}  // namespace costate::detail
