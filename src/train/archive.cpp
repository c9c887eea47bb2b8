#include "src/train/archive.hpp"

#include <bit>
#include <cmath>

#include "src/base/fail.hpp"
#include "src/model/batch_data.hpp"

namespace costate::detail {
namespace {

constexpr const char *version_key = "costate_checkpoint", *version = "1";

}  // namespace

Digest& Digest::add(std::span<const double> values) {
  for (const double value : values) {
    // The rotation lets the high bits, in which round numbers differ, reach all others.
    hash_ =
        std::rotl(hash_ ^ std::bit_cast<std::uint64_t>(std::isnan(value) ? NAN : value), 29) * 0x100000001B3U;
  }
  return *this;
}

Digest& Digest::add(std::string_view bytes) {
  for (const unsigned char byte : bytes) hash_ = (hash_ ^ byte) * 0x100000001B3U;  // FNV-1a.
  return *this;
}

std::string Digest::text() const { return fmt::format("{:016x}", hash_); }

std::string digest_of(const Batch& given) {
  const std::shared_ptr<const BatchData> batch = BatchData::of(given);
  Digest digest;
  digest.add(batch->times).add(batch->starts);
  for (const BatchData::Column& column : batch->columns) digest.add(column.values->values());
  for (const BatchData::Schedule& schedule : batch->schedules) {
    for (const Series& series : *schedule.lists) digest.add(series.times).add(series.values);
  }
  return fmt::format("members={} digest={}", batch->count, digest.text());
}

Archive::Archive(const std::filesystem::path& path) : file_(read_tensors(path)), source_(path.string()) {
  const std::string& found = file_.metadata[version_key];
  if (found.empty()) refuse("it is not a training checkpoint");
  if (found != version)
    refuse(fmt::format("its format is version {:.20}, and this library reads version {}", found, version));
  if (file_.metadata["digest"] != digest()) refuse("it is damaged: its numbers do not match their digest");
}

void Archive::refuse(std::string_view why) const {
  fail("cannot resume from '{}': {}. The file is unchanged; to start afresh, remove it or name another",
       source_, why);
}

std::string Archive::digest() const {
  Digest all;
  for (const auto& [name, tensor] : file_.tensors) all.add(tensor.values);
  return all.text();
}

void Archive::exchange(const std::string& name, std::vector<double>& values) {
  if (!reads()) {
    file_.tensors[name] = {.shape = {values.size()}, .values = values};
    return;
  }
  const auto found = file_.tensors.find(name);
  if (found == file_.tensors.end()) refuse(fmt::format("it lacks '{}'", name));
  values = found->second.values;
}

void Archive::exchange(const std::string& name, double& value) {
  std::vector one{value};
  exchange(name, one);
  if (one.size() != 1) refuse(fmt::format("'{}' is not one number", name));
  value = one[0];
}

void Archive::exchange(const std::string& name, int& count) {
  double value = count;
  exchange(name, value);
  if (!(value >= 0 && value <= std::numeric_limits<int>::max()))
    refuse(fmt::format("'{}' is not a count", name));
  count = static_cast<int>(value);
}

void Archive::exchange(const std::string& name, Parameters& values, const Parameters& like) {
  std::vector<double> flat = values.values();
  exchange(name, flat);
  if (!reads()) return;
  if (flat.size() != like.size())
    refuse(fmt::format("'{}' has {} entries, and this training has {}", name, flat.size(), like.size()));
  if (&values != &like) values = like;
  values.set(flat);
}

void Archive::exchange(const std::string& name, std::string& text) {
  if (reads()) {
    text = file_.metadata[name];
  } else {
    file_.metadata[name] = text;
  }
}

void Archive::save(const std::filesystem::path& path) {
  file_.metadata[version_key] = std::string(version);
  file_.metadata["digest"] = digest();
  write_tensors(path, file_);
}

}  // namespace costate::detail
