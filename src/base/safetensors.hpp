// The safetensors format: named arrays and text, behind a JSON header.
#pragma once

#include <costate/device.hpp>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

namespace costate::detail {

struct Tensor {
  std::vector<std::size_t> shape;
  Precision precision = Precision::f64;  ///< In the file.
  std::vector<double> values;
};

struct TensorFile {
  std::map<std::string, Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// A file whose header has been read and checked. Only the tensors that are asked for are read, so the others
/// may be of any size and type.
class TensorReader {
 public:
  struct Entry {
    std::string type;
    std::vector<std::size_t> shape;
    std::size_t begin, end;  ///< Its bytes, counted from the end of the header.
  };

  /// Throws, naming the cause, unless the file is whole.
  explicit TensorReader(const std::filesystem::path& path);

  /// Throws if its type is not one of numbers that we know.
  Tensor read(const std::string& name);

  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;

 private:
  std::string next(std::size_t count);

  std::ifstream stream_;
  std::size_t data_start_ = 0;
};

/// The bytes of a file.
std::string encode_tensors(const TensorFile& file);
/// Readers see the old file or the whole new one.
void write_tensors(const std::filesystem::path& path, const TensorFile& file);
/// Throws, naming the cause, unless the file is whole. It takes memory only for what the file really holds.
TensorFile read_tensors(const std::filesystem::path& path);

}  // namespace costate::detail
