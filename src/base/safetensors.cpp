// A file is 8 bytes that give the header's length, the header, and the tensors' bytes with no gap or overlap.
// The header is {"name": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}, "__metadata__": {...}}.
#include "src/base/safetensors.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"

namespace costate::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "the format's numbers are little-endian");

// No tree of it is ever built: its destructor allocates, and so would end a process that is out of memory.
using Json = nlohmann::json;

constexpr const char* metadata_key = "__metadata__";
constexpr std::uint64_t longest_header = 100'000'000;  // The format's own limit.

template <class T>
T load(const char* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void append(std::string& bytes, T value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

template <class T>
double from_native(const char* bytes) {
  return static_cast<double>(load<T>(bytes));
}

double from_half(const char* bytes) {
  const int bits = load<std::uint16_t>(bytes), exponent = bits >> 10 & 31, fraction = bits & 1023;
  const double size = exponent == 31  ? (fraction == 0 ? INFINITY : NAN)
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 != 0 ? -size : size;
}

double from_bfloat(const char* bytes) {
  return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(bytes)} << 16);
}

struct Dtype {
  std::string_view name;
  std::size_t bytes;
  Precision precision;
  double (*read)(const char*);
};

/// The whole numbers are for the counters and masks that a PyTorch module keeps beside its weights.
constexpr Dtype dtypes[] = {{"F64", 8, Precision::f64, from_native<double>},
                            {"F32", 4, Precision::f32, from_native<float>},
                            {"F16", 2, Precision::f32, from_half},
                            {"BF16", 2, Precision::f32, from_bfloat},
                            {"I64", 8, Precision::f64, from_native<std::int64_t>},
                            {"I32", 4, Precision::f64, from_native<std::int32_t>},
                            {"BOOL", 1, Precision::f32, from_native<char>}};

/// Null if it is none of those.
const Dtype* find_dtype(std::string_view name) {
  const auto* found = std::ranges::find(dtypes, name, &Dtype::name);
  return found == std::end(dtypes) ? nullptr : found;
}

/// The product, or the largest number if it overflows.
std::size_t entries_of(const std::vector<std::size_t>& shape) {
  std::size_t count = 1;
  for (const std::size_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) count = SIZE_MAX;
  }
  return count;
}

using Entry = TensorReader::Entry;

struct Header {
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
};

/// What an entry of the header has under the known names, if it is of the right kind.
struct Fields {
  using Counts = std::optional<std::vector<std::size_t>>;
  std::optional<std::string> dtype;
  Counts shape, offsets;
};

std::string quoted_text(const std::string& text) { return Json(text).dump(); }

Entry entry_from(const std::string& name, const Fields& fields) {
  const auto counts = [&](const Fields::Counts& list, const char* field) {
    if (!list) fail("tensor '{}' needs \"{}\", a list of whole numbers that are not negative", name, field);
    return *list;
  };
  if (!fields.dtype) fail("tensor '{}' needs \"dtype\", a string", name);
  const Dtype* dtype = find_dtype(*fields.dtype);
  const std::vector<std::size_t> shape = counts(fields.shape, "shape"),
                                 offsets = counts(fields.offsets, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1])
    fail("the data_offsets of tensor '{}' are not a start and an end", name);
  if (const std::size_t bytes = offsets[1] - offsets[0];
      dtype != nullptr && (bytes % dtype->bytes != 0 || bytes / dtype->bytes != entries_of(shape))) {
    fail("tensor '{}' has {} bytes, which does not fit {} of shape [{}]", name, bytes, dtype->name,
         fmt::join(shape, ", "));
  }
  return {*fields.dtype, shape, offsets[0], offsets[1]};
}

/// Takes the header from the parser, token by token.
class HeaderReader final : public Json::json_sax_t {
 public:
  Header header;

  bool null() override { return (depth_ == in_header && name_ == metadata_key) || other(); }
  bool boolean(bool /*value*/) override { return other(); }
  bool number_integer(number_integer_t /*value*/) override { return other(); }
  bool number_float(number_float_t /*value*/, const std::string& /*text*/) override { return other(); }
  bool binary(binary_t& /*value*/) override { return other(); }

  bool number_unsigned(number_unsigned_t value) override {
    if (depth_ != in_list) return other();
    if (list_) list_->push_back(value);
    return true;
  }

  bool string(std::string& value) override {
    if (depth_ != in_entry) return other();
    if (name_ == metadata_key) header.metadata[field_] = value;
    if (field_ == "dtype") fields_.dtype = value;
    return true;
  }

  bool key(std::string& text) override {
    (depth_ == in_header ? name_ : field_) = text;
    if (depth_ == in_header && !names_.insert(name_).second) fail("the header names '{}' twice", name_);
    return true;
  }

  bool start_object(std::size_t /*size*/) override {
    descend(in_entry);
    fields_ = {};
    return true;
  }

  bool end_object() override {
    if (depth_-- == in_entry && name_ != metadata_key) header.entries[name_] = entry_from(name_, fields_);
    return true;
  }

  bool start_array(std::size_t /*size*/) override {
    other();
    descend(in_list);
    list_.emplace();
    return true;
  }

  bool end_array() override {
    if (field_ == "shape") fields_.shape = list_;
    if (field_ == "data_offsets") fields_.offsets = list_;
    --depth_;
    return true;
  }

  bool parse_error(std::size_t at, const std::string& /*token*/, const Json::exception& /*error*/) override {
    fail("its header is not valid JSON, at byte {}", at);
  }

 private:
  static constexpr int in_header = 1, in_entry = 2, in_list = 3;

  void descend(int deepest) {
    if (++depth_ > deepest) fail("the header's entry '{}' is nested too deeply", name_);
  }

  /// A value that is neither a field's text nor a count in a list.
  bool other() {
    if (depth_ == in_header) fail("the header's entry '{}' is not an object", name_);
    if (name_ == metadata_key) fail("the metadata '{}' is not a string", field_);
    list_.reset();
    return true;
  }

  int depth_ = 0;
  std::string name_, field_;
  std::set<std::string> names_;
  Fields fields_;
  Fields::Counts list_;
};

Header parse_header(const std::string& text) {
  if (!text.starts_with('{')) fail("its header is not a JSON object, so it is not a safetensors file");
  HeaderReader reader;
  Json::sax_parse(text, &reader);
  return std::move(reader.header);
}

/// An object of these names and JSON values.
std::string object_text(const std::map<std::string, std::string>& members) {
  std::string text = "{";
  for (const auto& [name, value] : members)
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", quoted_text(name), value);
  return text + '}';
}

/// Throws unless the entries fill exactly `size` bytes.
void check_layout(const std::map<std::string, Entry>& entries, std::size_t size) {
  std::multimap<std::pair<std::size_t, std::size_t>, std::string_view> in_order;
  for (const auto& [name, entry] : entries) in_order.emplace(std::pair(entry.begin, entry.end), name);
  std::size_t reached = 0;
  std::string_view previous;
  for (const auto& [bytes, name] : in_order) {
    const auto [begin, end] = bytes;
    if (begin < reached) fail("tensors '{}' and '{}' overlap", previous, name);
    if (end > size)
      fail("it is truncated: tensor '{}' ends at byte {} of the data, but there are only {}", name, end,
           size);
    if (begin > reached) fail("the {} bytes before tensor '{}' belong to none", begin - reached, name);
    reached = end;
    previous = name;
  }
  if (reached != size) fail("its last {} bytes belong to no tensor", size - reached);
}

}  // namespace

TensorReader::TensorReader(const std::filesystem::path& path) : stream_(path, std::ios::binary) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  if (error) fail("{}", error.message());
  if (size < 8) fail("it is truncated: {} bytes cannot hold a header", size);
  const std::string start = next(8);
  if (start.starts_with("PK\3\4"))
    fail("it is a zip archive, as from torch.save; write it with safetensors.torch.save_file");
  const auto length = load<std::uint64_t>(start.data());
  if (length > longest_header) {
    fail("it claims a header of {} bytes, where {} is the most, so it is damaged or not a safetensors file",
         length, longest_header);
  }
  if (length > size - 8) fail("it is truncated: its header needs {} bytes, but {} follow", length, size - 8);
  Header header = parse_header(next(length));
  data_start_ = 8 + length;
  check_layout(header.entries, size - data_start_);
  entries = std::move(header.entries);
  metadata = std::move(header.metadata);
}

std::string TensorReader::next(std::size_t count) {
  std::string bytes(count, '\0');
  if (!stream_.read(bytes.data(), static_cast<std::streamsize>(count))) fail("it cannot be opened or read");
  return bytes;
}

Tensor TensorReader::read(const std::string& name) {
  const Entry& entry = entries.at(name);
  const Dtype* dtype = find_dtype(entry.type);
  if (dtype == nullptr)
    fail("tensor '{}' has type {:.40}; save it as F64, F32, F16 or BF16", name, quoted_text(entry.type));
  stream_.seekg(static_cast<std::streamoff>(data_start_ + entry.begin));
  const std::string bytes = next(entry.end - entry.begin);
  std::vector<double> values(bytes.size() / dtype->bytes);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = dtype->read(&bytes[i * dtype->bytes]);
  return {entry.shape, dtype->precision, std::move(values)};
}

std::string encode_tensors(const TensorFile& file) {
  std::map<std::string, std::string> header;
  std::string data;
  // Doubles go first, so that every number is aligned for a reader that maps the file.
  for (const Precision precision : {Precision::f64, Precision::f32}) {
    const bool is_double = precision == Precision::f64;
    for (const auto& [name, tensor] : file.tensors) {
      if (tensor.precision != precision) continue;
      if (name == metadata_key) fail("the name '{}' is reserved", name);
      if (entries_of(tensor.shape) != tensor.values.size()) {
        fail("tensor '{}' has {} values, but the shape [{}]", name, tensor.values.size(),
             fmt::join(tensor.shape, ", "));
      }
      const std::size_t begin = data.size();
      for (const double value : tensor.values)
        is_double ? append(data, value) : append(data, static_cast<float>(value));
      header[name] = fmt::format(R"({{"data_offsets":[{},{}],"dtype":"{}","shape":[{}]}})", begin,
                                 data.size(), is_double ? "F64" : "F32", fmt::join(tensor.shape, ","));
    }
  }
  std::string text;
  try {
    std::map<std::string, std::string> metadata = file.metadata;
    for (auto& [name, value] : metadata) value = quoted_text(value);
    if (!metadata.empty()) header[metadata_key] = object_text(metadata);
    text = object_text(header);
  } catch (const Json::exception&) {
    fail("names and metadata must be UTF-8");
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > longest_header)
    fail("its header would take {} bytes, more than a reader accepts", text.size());
  std::string bytes;
  append(bytes, std::uint64_t{text.size()});
  bytes.append(text).append(data);
  return bytes;
}

void write_tensors(const std::filesystem::path& path, const TensorFile& file) {
  write_atomically(path, encode_tensors(file));
}

TensorFile read_tensors(const std::filesystem::path& path) {
  try {
    TensorReader reader(path);
    TensorFile file{.tensors = {}, .metadata = reader.metadata};
    for (const auto& [name, entry] : reader.entries) file.tensors[name] = reader.read(name);
    return file;
  } catch (const Error& error) {
    fail("cannot read '{}': {}", path.string(), error.what());
  }
}

}  // namespace costate::detail
