#include "src/cli/fit/earlier_fit.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"
#include "src/base/safetensors.hpp"
#include "src/cli/fit/folder.hpp"
#include "src/cli/words.hpp"
#include "src/io/text.hpp"
#include "src/io/weights/weights.hpp"
#include "src/train/archive.hpp"

namespace costate::cli {
namespace {

namespace fs = std::filesystem;
using detail::fail;
using detail::NamedValues;
using Json = nlohmann::json;

Json parse(const std::string& text) {
  if (text.find_first_not_of(" \t\n") == std::string::npos) fail("it is empty");
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    if (error.byte > text.size()) fail("it breaks off before its end");
    fail("it is not JSON from line {} on", 1 + std::count(text.data(), text.data() + error.byte - 1, '\n'));
  } catch (const Json::out_of_range&) {
    fail("it has a number that is too large");
  }
}

/// A member of an object, if it is there and of its kind.
const Json& member(const Json& object, const std::string& key, bool (Json::*is_right)() const noexcept,
                   std::string_view kind) {
  if (!object.contains(key)) fail("it has no \"{:.100}\"", key);
  if (!(object[key].*is_right)()) fail("its \"{:.100}\" is not {}", key, kind);
  return object[key];
}

const Json& object_in(const Json& object, const std::string& key) {
  return member(object, key, &Json::is_object, "an object");
}

std::string text_in(const Json& object, const std::string& key) {
  return member(object, key, &Json::is_string, "text");
}

std::vector<double> numbers_in(const Json& object, const std::string& key) {
  if (!object.contains(key) || !object[key].is_array())
    return {member(object, key, &Json::is_number, "a number")};
  if (!std::ranges::all_of(object[key], &Json::is_number))
    fail("its \"{:.100}\" is not a list of numbers", key);
  return object[key];
}

NamedValues values_in(const Json& object) {
  NamedValues values;
  for (const auto& item : object.items()) values[item.key()] = numbers_in(object, item.key());
  return values;
}

/// A fit that does not state the layers of its networks shows them in its model.
std::map<std::string, detail::NetworkOrigin> networks_in(const Json& fit) {
  std::map<std::string, detail::NetworkOrigin> networks;
  if (!fit.contains("networks")) {
    if (!fit.contains("model_text")) return networks;
    const ModelFile file = ModelFile::parse(text_in(fit, "model_text"));
    for (const detail::Declarations::Parameter& block : detail::Declarations::of(file.model()).parameters)
      if (!block.layers.empty()) networks[block.name] = {block.layers};
    return networks;
  }
  for (const auto& item : object_in(fit, "networks").items()) {
    const Json& network = item.value();
    detail::NetworkOrigin& origin = networks[item.key()] = {text_in(network, "layers")};
    if (!network.contains("input_low")) continue;
    origin.range = {numbers_in(network, "input_low"), numbers_in(network, "input_high")};
    if (!detail::is_valid(*origin.range)) fail("the range of the inputs of '{:.100}' is damaged", item.key());
  }
  return networks;
}

/// Whether a weight file has just these values.
bool holds(const fs::path& path, std::vector<double> values) try {
  std::vector<double> found;
  for (const auto& [name, tensor] : detail::read_tensors(path).tensors)
    found.insert(found.end(), tensor.values.begin(), tensor.values.end());
  std::ranges::sort(values);
  std::ranges::sort(found);
  return found == values;
} catch (const Error&) {
  return false;
}

std::string text_of(const std::string& path) {
  return detail::decode_text(detail::read_bytes(path, std::size_t{1} << 30), path);
}

}  // namespace

std::string fit_path(const std::string& from) {
  std::error_code ignored;
  return fs::is_directory(from, ignored) ? (fs::path(from) / Folder::fit).string() : from;
}

detail::FittedValues read_fit(const std::string& from) {
  if (from.ends_with(".safetensors"))
    fail("--from takes the folder of a fit; give a weight file with --weights NET=FILE");
  const std::string path = fit_path(from), text = text_of(path);
  try {
    const Json fit = parse(text);
    if (const Json& format = member(fit, "format", &Json::is_number, "a number"); format != json_format)
      fail("it has format {}, and this version of costate reads format {}", format.dump(), json_format);
    detail::FittedValues values{values_in(object_in(fit, "parameters")), {}, networks_in(fit)};
    const Json& groups = object_in(fit, "group_parameters");
    for (const auto& group : groups.items())
      values.groups[group.key()] = values_in(object_in(groups, group.key()));
    if (fit.contains("time_unit")) values.time_unit = detail::parse_time_unit(text_in(fit, "time_unit"));
    if (fit.contains("first_date")) {
      values.first_date = detail::DateTime::parse(text_in(fit, "first_date"));
      if (!values.first_date) fail("its \"first_date\" is not a date");
    }
    if (!fit.contains("warnings")) return values;
    for (const Json& warning : fit["warnings"])
      if (warning.is_string()) say("that fit warned: " + warning.get<std::string>());
    return values;
  } catch (const Error& error) {
    fail("--from: '{}' is not the result of a fit that can be read: {}", path, error.what());
  }
}

std::string digest_of(std::string_view bytes) { return detail::Digest().add(bytes).text(); }

std::set<std::string> files_of_fit(const fs::path& folder) {
  if (!fs::is_regular_file(folder / Folder::fit)) return {};
  try {
    const Json fit = parse(text_of(folder / Folder::fit));
    text_in(fit, "model_text");
    std::set<std::string> names{Folder::fit};
    if (fit.contains("files")) {
      for (const auto& file : object_in(fit, "files").items()) {
        if (file.key().find('/') != std::string::npos) continue;
        const std::optional<std::string> bytes = detail::read_file(folder / file.key());
        if (bytes && file.value() == digest_of(*bytes)) names.insert(file.key());
      }
      return names;
    }
    // With no list, they are known by how they begin, and weights by the values that the fit states.
    constexpr const char* predictions = "group,line,t,name,measured,predicted,residual\n";
    for (const auto& [name, start] :
         {std::pair(Folder::report, "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"),
          {Folder::parameters, "parameter,group,value,standard_error,start,remark\n"},
          {Folder::predictions, predictions},
          {Folder::test_predictions, predictions}})
      if (detail::read_file(folder / name).value_or("").starts_with(start)) names.insert(name);
    for (const auto& [name, values] : values_in(object_in(fit, "parameters")))
      if (holds(folder / Folder::weights(name), values)) names.insert(Folder::weights(name));
    return names;
  } catch (const Error&) {
    return {};  // It is some other file of that name.
  }
}

}  // namespace costate::cli
