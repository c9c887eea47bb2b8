#include "solvers/drivers/device/space.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "solvers/methods/methods.hpp"

namespace costate::detail {
namespace {

using on_gpu::Findings;
using on_gpu::Move;

constexpr std::size_t move_size = sizeof(Move) / sizeof(double),
                      findings_size = sizeof(Findings) / sizeof(double);

/// So many warps fill a large GPU. One should have at least so many rows.
constexpr std::size_t enough_warps = 2048, rows_of_a_warp = 64;

constexpr const char* kernel_source = R"(#include "solvers/drivers/device/kernels/bicgstab.hpp"
#include "solvers/drivers/device/kernels/copies.hpp"
#include "solvers/drivers/device/kernels/costate.hpp"
#include "solvers/drivers/device/kernels/implicit.hpp"
#include "solvers/drivers/device/kernels/inspection.hpp"
#include "solvers/drivers/device/kernels/scales.hpp"
#include "solvers/drivers/device/kernels/step.hpp"
using namespace costate::detail;
COSTATE_CONSTANT constexpr Tableau method = {}();
)";

}  // namespace

GpuSpace::GpuSpace(const System& system, GpuHome& home, std::size_t capacity)
    : system(system),
      home(home),
      workspace(home.workspace),
      device(home.device),
      capacity(capacity),
      is_implicit(home.is_implicit),
      method(is_implicit ? *tableau_of(Method::esdirk, system.stepping.step > 0)
                         : *tableau_of(system.stepping)),
      place_(place_of(device)),
      most_sent_(std::clamp<std::size_t>((1 << 20) / (capacity * sizeof(Move)), 4, 256)),
      moves_(Device::cpu(), device, Memory::mapped, most_sent_ * capacity * move_size, Precision::f64),
      findings_(device, Device::cpu(), Memory::mapped, capacity * findings_size, Precision::f64),
      lanes_{.lanes = 0,
             .rows = static_cast<unsigned>(system.rows),
             .live_rows = static_cast<unsigned>(system.live_rows),
             .parts = 0,
             .moves = take<Move>(capacity),
             .findings = nullptr,
             .output_times = nullptr,
             .output_places = nullptr},
      parts_(take<Findings>(most_parts())),
      times_(take(capacity)),
      frame_(take<char*>(1)) {
  want<on_gpu::FetchMoves, on_gpu::JoinFindings, on_gpu::CopyItems>();
}

std::size_t GpuSpace::most_parts() const {
  return std::max(capacity, std::min(enough_warps, capacity * (system.rows / rows_of_a_warp + 1)));
}

void GpuSpace::begin(std::span<const Timeline> timelines) {
  const std::size_t count = timelines.size();
  moves.resize(count);
  lanes_.lanes = count;
  lanes_.parts = std::max<std::size_t>(std::min(system.rows / rows_of_a_warp, enough_warps / count), 1);
  lanes_.findings = lanes_.parts > 1 ? parts_ : static_cast<Findings*>(findings_.entrance());

  std::vector<double> times;
  std::vector<unsigned> places;
  for (const Timeline& line : timelines) {
    for (int i = 0; i < line.count; ++i) {
      times.push_back(line.time(i));
      places.push_back(line.first + line.slot(i));
    }
  }
  auto* times_there = static_cast<double*>(grow(output_times_, times.size()));
  auto* places_there = static_cast<unsigned*>(grow(output_places_, places.size(), Precision::f32));
  upload(times, times_there);
  upload(places, places_there);
  lanes_.output_times = times_there;
  lanes_.output_places = places_there;
}

void* GpuSpace::take_bytes(std::size_t bytes) {
  bytes_ += bytes;
  return arrays_.emplace_back(bytes / sizeof(double) + 1, Precision::f64, device).data();
}

void* GpuSpace::grow(Buffer& array, std::size_t size, Precision precision) {
  if (array.size() < size || array.precision() != precision) {
    wait();
    bytes_ -= std::exchange(array, {}).bytes();
    array = Buffer(size, precision, device);
    bytes_ += array.bytes();
  }
  return array.data();
}

void GpuSpace::move(Numbers from, Numbers to) {
  wait();
  detail::copy(from, to);
}

std::vector<double> GpuSpace::as_columns(const double* matrix, std::size_t rows) {
  const std::size_t count = lanes_.lanes;
  std::vector<double> by_lanes(rows * count);
  download(matrix, by_lanes);
  if (count == 1) return by_lanes;
  std::vector<double> columns(by_lanes.size());
  for (std::size_t lane = 0; lane < count; ++lane) {
    for (std::size_t row = 0; row < rows; ++row) columns[row * count + lane] = by_lanes[lane * rows + row];
  }
  return columns;
}

fused::Program& GpuSpace::compile(fused::Function function, std::size_t lanes) {
  function.even_out_maps(*system.graph);
  fused::Program& program =
      programs_.emplace_back(*system.graph, std::move(function), lanes, workspace, kernels_);
  bytes_ += program.bytes();
  return program;
}

void GpuSpace::want(std::initializer_list<const char*> names) {
  Module module{
      fmt::format(kernel_source, tableau_name(is_implicit ? Method::esdirk : system.stepping.first_method(),
                                              system.stepping.step > 0)),
      {}};
  std::vector<const char*> added;
  for (const char* name : names) {
    if (numbers_.contains(name)) continue;
    added.push_back(name);
    module.kernels.push_back(
        {name,
         fmt::format("COSTATE_KERNEL({0}, on_gpu::{0}, on_gpu::run<method>, argument.threads(1))\n", name)});
  }
  if (added.empty()) return;
  std::size_t number = kernels_.add(std::move(module));
  for (const char* name : added) numbers_[name] = number++;
}

void GpuSpace::launch(std::string_view name, std::size_t threads, std::span<const std::byte> argument) {
  if (threads > 0) workspace.queue(place_).launch(kernels_[numbers_.at(name)], grid_of(threads), argument);
}

void GpuSpace::replay(Recordings& recordings, const std::function<void()>& enqueue) {
  std::function<void()>& recording = recordings[lanes_.lanes];
  if (!recording) {
    kernels_.load();
    recording = workspace.queue(place_).record(enqueue);
  }
  recording();
}

void GpuSpace::send(char* frame) {
  if (sent_ == most_sent_) wait();
  Move* room = static_cast<Move*>(moves_.entrance()) + sent_++ * capacity;
  std::ranges::copy(moves, room);
  moves_.deliver(moves.size() * move_size);
  using on_gpu::Size;
  launch(on_gpu::FetchMoves{lanes_.lanes, reinterpret_cast<Size*>(room),
                            reinterpret_cast<Size*>(const_cast<Move*>(lanes_.moves)),
                            reinterpret_cast<Size*>(times_), frame, frame_});
}

void GpuSpace::join_findings() {
  if (lanes_.parts > 1) launch(on_gpu::JoinFindings{lanes_, static_cast<Findings*>(findings_.entrance())});
}

std::span<const Findings> GpuSpace::findings() {
  wait();
  findings_.deliver(lanes_.lanes * findings_size);
  return {static_cast<const Findings*>(findings_.exit()), lanes_.lanes};
}

}  // namespace costate::detail
