#include "src/backend/fused/places.hpp"

#include <algorithm>

#include "src/backend/cuda/warp_product.hpp"
#include "src/compile/schedule.hpp"

namespace costate::detail::fused {
namespace {

constexpr std::size_t alignment = 256;

int parts_of(const Plan& plan, Id id, bool is_stored) {
  return is_stored ? 1 : plan.values[id].division->parts;
}

}  // namespace

Places::Places(const Plan& plan, const Function& function) {
  for (const auto& [id, at] : function.given) homes[id] = at;
  place_constants(plan);
  keep(plan, function.later);
  place_the_rest(plan);
  for (const auto& [leaf, precision, parts] : plan.partials) {
    partials.push_back({array_partials, partial_bytes, 0, 0, parts});
    partial_bytes += round_up(bytes_of(precision) * parts * plan.graph[leaf].size(), alignment);
  }
}

Location Places::share(std::size_t bytes) {
  const Location at{array_shared, shared_bytes};
  shared_bytes += round_up(bytes, alignment);
  return at;
}

template <class T>
Location Places::constant(const std::vector<T>& numbers) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(numbers));
  constants.resize(shared_bytes);
  constants.insert(constants.end(), bytes.begin(), bytes.end());
  return share(bytes.size());
}

Location Places::constant(const std::vector<double>& numbers, Precision precision) {
  return precision == Precision::f64 ? constant(numbers)
                                     : constant(std::vector<float>(numbers.begin(), numbers.end()));
}

void Places::place_constants(const Plan& plan) {
  for (const Id id : plan.values.order()) {
    const Node& node = plan.graph[id];
    const Value& value = plan.values[id];
    if (homes.contains(id)) continue;
    if (node.op == Op::table) homes[id] = constant(node.table->values, node.type.precision);
    if (node.op != Op::map || value.copies || (value.contraction && value.contraction->table < 0)) continue;
    const SparseMatrix& map = *node.table;
    const int longest = longest_row(map);
    Table& table = tables[id];
    table.length = static_cast<std::size_t>(longest) * map.rows() == map.indices.size() ? longest : 0;
    if (table.length == 0) table.starts = constant(map.starts);
    table.indices = constant(map.indices);
    table.weights = constant(map.values, node.type.precision);
  }
}

void Places::keep(const Plan& plan, const std::vector<Id>& later) {
  std::vector<Id> candidates;
  for (const Id id : plan.values.order()) {
    // A sum of many parts would be too slow to read in place.
    const bool is_there =
        plan.stored.contains(id) || (plan.contracted.contains(id) && parts_of(plan, id, false) <= 8);
    // The library must know an array's address, which a frame's is not.
    if (is_there && plan.graph[id].per_lane && plan.values[id].kind != Value::transformed)
      candidates.push_back(id);
  }
  for (const Id id : plan.graph.reachable(later, candidates)) {
    if (!std::ranges::binary_search(candidates, id)) continue;
    const Node& node = plan.graph[id];
    const bool is_stored = plan.stored.contains(id);
    const Location at{array_kept, 0, kept_bytes, static_cast<std::size_t>(node.size()),
                      parts_of(plan, id, is_stored)};
    (is_stored ? homes : contractions)[id] = at;
    kept.push_back({id, at});
    kept_bytes += round_up(bytes_of(node) * at.parts, 8);
  }
}

// An array's scratch serves another once the last launch that reads it is over.
void Places::place_the_rest(const Plan& plan) {
  struct Need {
    Location* at;
    std::size_t bytes;
    int last;
  };
  std::multimap<int, Need> needs, held;
  const std::size_t unit = plan.transforms.empty() ? 1 : 2 * sizeof(double);  // Complex numbers are aligned.
  for (const bool is_stored : {true, false}) {
    for (const auto& [id, life] : is_stored ? plan.stored : plan.contracted) {
      const auto [entry, is_new] = (is_stored ? homes : contractions).try_emplace(id);
      if (!is_new) continue;
      const Node& node = plan.graph[id];
      const int parts = parts_of(plan, id, is_stored);
      Location& at = entry->second;
      const std::size_t bytes = round_up(bytes_of(node) * parts, unit);
      node.per_lane ? void(needs.emplace(life.first, Need{&at, bytes, life.last})) : void(at = share(bytes));
      at.stride = node.size();
      at.parts = parts;
    }
  }
  Slots slots;
  for (const auto& [first, need] : needs) {
    for (; !held.empty() && held.begin()->first < first; held.erase(held.begin()))
      slots.give(held.begin()->second.at->bytes_for_each, held.begin()->second.bytes);
    need.at->bytes_for_each = slots.take(need.bytes);
    held.emplace(need.last, need);
  }
  scratch_bytes = slots.size();

  for (const Id id : plan.values.order()) {
    const std::optional<DenseLayer>& layer = plan.values[id].layer;
    if (layer && is_warp_product(layer->inputs, layer->outputs))
      packed[id] =
          share(packed_size(layer->inputs, layer->outputs) * bytes_of(plan.graph[id].type.precision));
  }
}

}  // namespace costate::detail::fused
