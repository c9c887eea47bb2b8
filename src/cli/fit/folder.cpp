#include "src/cli/fit/folder.hpp"

#include <unistd.h>

#include <algorithm>

#include "src/base/fail.hpp"
#include "src/base/files.hpp"
#include "src/cli/fit/earlier_fit.hpp"
#include "src/cli/words.hpp"

namespace costate::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view any_checkpoint = "checkpoint-";

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder))
    names.push_back(entry.path().filename());
  return names;
}

}  // namespace

Folder::Folder(Plan plan)
    : plan_(std::move(plan)),
      drafts_(plan_.path / fmt::format(".drafts-{}", getpid())),
      checkpoint_(fmt::format("{}{}", any_checkpoint, plan_.fingerprint)) {
  const fs::path& path = plan_.path;
  std::error_code error;
  fs::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) detail::fail("--out: cannot write to the folder '{}': {}", path.string(), error.message());
  replaceable();

  const std::vector<std::string> names = names_in(path);
  const auto has = [&](std::string_view start) {
    return std::ranges::any_of(names, [&](const std::string& name) { return name.starts_with(start); });
  };
  if (has(any_checkpoint) && !has(checkpoint_))
    say(
        fmt::format("'{}' has the checkpoints of a fit with other equations, data, values or options, or by "
                    "another release. They are kept, and this fit starts from the beginning.",
                    path.string()));
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(drafts_, ignored);
}

bool Folder::is_input(const std::string& name) const {
  std::error_code absent;
  return std::ranges::any_of(plan_.inputs, [&](const std::string& input) {
    return fs::equivalent(input, plan_.path / name, absent);
  });
}

std::set<std::string> Folder::replaceable() const {
  const std::string folder = plan_.path.string();
  std::set<std::string> earlier = files_of_fit(plan_.path);
  for (const std::string& name : plan_.results) {
    if (!fs::exists(fs::symlink_status(plan_.path / name))) continue;
    if (is_input(name))
      detail::fail("--out: this fit reads '{}', and its results would replace that; name another folder",
                   (plan_.path / name).string());
    if (!earlier.contains(name))
      detail::fail(
          "--out: '{}' has a file {} that no fit wrote, as far as fit.json there tells, or that has been "
          "changed since; move it, or name another folder",
          folder, name);
  }
  if (!earlier.empty() && !plan_.overwrite)
    detail::fail("--out: '{}' has earlier results, such as {}; name another folder, or add --overwrite",
                 folder, fit);
  std::erase_if(earlier, [&](const std::string& name) { return is_input(name); });
  return earlier;
}

void Folder::publish(const Files& files) {
  const fs::path& path = plan_.path;
  std::error_code error;
  fs::create_directory(drafts_, error);
  if (error) detail::fail("cannot write to '{}': {}", path.string(), error.message());
  for (const auto& [name, bytes] : files) detail::write_atomically(drafts_ / name, bytes);
  // Another fit may have ended meanwhile, so the folder is looked at again.
  for (const std::string& name : replaceable())
    if (!files.contains(name)) fs::remove(path / name);
  for (const auto& [name, bytes] : files) fs::rename(drafts_ / name, path / name);
  for (const std::string& name : names_in(path))
    if (name.starts_with(checkpoint_)) fs::remove(path / name);
}

}  // namespace costate::cli
