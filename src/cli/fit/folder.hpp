// The folder that --out names. It may hold the user's own files too, and a fit never harms those.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace costate::cli {

/// The bytes of files, by name.
using Files = std::map<std::string, std::string>;

class Folder {
 public:
  static constexpr const char *fit = "fit.json", *report = "report.html", *parameters = "parameters.csv",
                              *predictions = "predictions.csv", *test_predictions = "test-predictions.csv";
  static std::string weights(const std::string& network) { return "weights-" + network + ".safetensors"; }

  struct Plan {
    std::filesystem::path path;
    bool overwrite;
    std::string fingerprint;          ///< Tells this fit's checkpoints from those of others.
    std::set<std::string> results;    ///< The names that it will write.
    std::vector<std::string> inputs;  ///< The paths that it reads.
  };

  /// Makes it. Throws if it cannot be written to, or if a result would replace a file that must stay.
  explicit Folder(Plan plan);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  /// What the paths of checkpoints start with.
  std::string checkpoints() const { return plan_.path / checkpoint_; }
  /// Replaces the earlier results once all the new ones are whole, and removes the checkpoints.
  void publish(const Files& files);

 private:
  bool is_input(const std::string& name) const;
  /// The files of an earlier fit that may go. Throws if one that may not is in the way.
  std::set<std::string> replaceable() const;

  Plan plan_;
  std::filesystem::path drafts_;
  std::string checkpoint_;
};

}  // namespace costate::cli
