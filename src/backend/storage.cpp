#include "src/backend/storage.hpp"

#include "src/backend/implicit/root_evaluator.hpp"

namespace costate::detail {

Storage::Storage(const Graph& graph, Workspace& workspace, bool is_hot)
    : graph_(graph), workspace_(workspace), is_hot_(is_hot) {}

Storage::~Storage() = default;

std::byte* Storage::home(Id root) {
  const Node& node = graph_[root];
  if (node.op == Op::parameter) return workspace_.entries_of(node).as<std::byte>();
  if (!homes_.contains(root)) {
    const Precision precision = node.type.precision;
    const Device device = device_of(node.type.place);
    if (node.op == Op::constant) {
      homes_.emplace(root, Buffer(std::vector<double>(node.size(), node.value), precision, device));
    } else if (node.op == Op::table) {
      homes_.emplace(root, Buffer(node.table->values, precision, device));
    } else {
      homes_.emplace(root, detail::uninitialised(entries(node), precision, device));
    }
  }
  return static_cast<std::byte*>(homes_.at(root).data());
}

Channel& Storage::channel(Id transfer) {
  const Node& node = graph_[transfer];
  return channels_
      .try_emplace(transfer, device_of(graph_[node.operands[0]].type.place), device_of(node.type.place),
                   node.memory, entries(node), node.type.precision)
      .first->second;
}

const Storage::DeviceTable& Storage::table(Id map) {
  if (!tables_.contains(map)) {
    const SparseMatrix& table = *graph_[map].table;
    const auto upload = [&](const auto& numbers) {
      return upload_code(std::as_bytes(std::span(numbers)), device_of(graph_[map].type.place));
    };
    tables_.emplace(map, DeviceTable{upload(table.starts), upload(table.indices), upload(table.values)});
  }
  return tables_.at(map);
}

ExternalEvaluator& Storage::caller(Id call) {
  const Routine& routine = *graph_[call].routine;
  return callers_.try_emplace(&routine, routine, workspace_).first->second;
}

Factorisation& Storage::factors(Id solve) {
  const Node& node = graph_[solve];
  std::unique_ptr<Factorisation>& own = factors_[{node.pattern.get(), node.operands[0]}];
  if (!own) own = std::make_unique<Factorisation>(*node.pattern);
  return *own;
}

RootEvaluator& Storage::finder(Id root) {
  std::unique_ptr<RootEvaluator>& own = finders_[root];
  if (!own) own = std::make_unique<RootEvaluator>(*graph_[root].root, workspace_, is_hot_);
  return *own;
}

void Storage::resize(int lanes) {
  const auto per_lane = [&](const auto& entry) { return graph_[entry.first].per_lane; };
  std::erase_if(homes_, per_lane);
  std::erase_if(channels_, per_lane);
  lanes_ = lanes;
}

Buffer upload_code(std::span<const std::byte> bytes, Device device) {
  Buffer buffer = detail::uninitialised((bytes.size() + 7) / 8, Precision::f64, device);
  if (!bytes.empty())
    OnDevice(device)->copy(buffer.data(), device, bytes.data(), Device::cpu(), bytes.size());
  return buffer;
}

}  // namespace costate::detail
