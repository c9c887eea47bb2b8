// A training checkpoint: a safetensors file of named numbers. Its format is in docs/guide/training.md.
#pragma once

#include <costate/batch.hpp>
#include <costate/parameters.hpp>

#include "src/base/safetensors.hpp"

namespace costate::detail {

/// Tells whether two lists of numbers, or two texts, are the same. Stored files hold digests, so the
/// arithmetic never changes.
class Digest {
 public:
  Digest& add(std::span<const double> values);
  Digest& add(std::string_view bytes);
  std::string text() const;

 private:
  std::uint64_t hash_ = 0xCBF29CE484222325U;
};

/// Tells whether two batches are the same.
std::string digest_of(const Batch& given);

/// Each part of training lists its state once, in calls of `exchange`, and that both writes and reads it.
class Archive {
 public:
  /// An empty one, to be written.
  Archive() = default;
  /// One to be read. Throws, naming the cause, unless the file is a whole checkpoint in a known format.
  explicit Archive(const std::filesystem::path& path);

  void exchange(const std::string& name, std::vector<double>& values);
  void exchange(const std::string& name, double& value);
  void exchange(const std::string& name, int& count);
  /// What is read gets the layout of `like`.
  void exchange(const std::string& name, Parameters& values, const Parameters& like);
  void exchange(const std::string& name, std::string& text);

  void save(const std::filesystem::path& path);
  /// Throws, saying that the file cannot be used and why.
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  bool reads() const { return !source_.empty(); }
  std::string digest() const;

  TensorFile file_;
  std::string source_;
};

}  // namespace costate::detail
