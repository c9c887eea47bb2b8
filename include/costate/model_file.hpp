// A model written as text. docs/reference/model-file.md describes the format.
#pragma once

#include <costate/batch.hpp>
#include <costate/external.hpp>
#include <costate/loss.hpp>
#include <costate/model.hpp>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace costate {

namespace detail {
struct Translation;
}

/// A model file, read and checked. A fault in it is an Error that gives the file, line and column, and shows
/// the line. Copies are cheap.
class ModelFile {
 public:
  /// `state`, `param`, `const`, `input`, `observe`, and `let`.
  enum class Kind { state, parameter, constant, input, observable, definition };
  struct Symbol {
    std::string name;
    Kind kind;
    Expr value;
  };

  /// A `net` line.
  struct Net {
    std::string name;
    Network network;
    int inputs = 0, outputs = 0;
  };

  static ModelFile load(const std::string& path);
  /// `name` stands for the file in messages.
  static ModelFile parse(std::string_view text, std::string name = "model");

  /// The path or the name, and the text in UTF-8.
  const std::string& name() const&;
  std::string name() const&& { return name(); }
  const std::string& text() const&;
  std::string text() const&& { return text(); }

  /// States and parameter blocks lie in the order of the file, and networks are on the CPU: see `transfer`.
  /// An input is 0 until Batch::series gives its values.
  const Model& model() const&;
  Model model() const&& { return model(); }
  /// The time of the `start` line; 0 with no such line, or with `start first`.
  double start() const;
  /// One member with these times, from the start. Throws if a time lies on the wrong side of it.
  Batch batch(const std::vector<double>& times) const;
  /// The sums of the `integral` and of the `penalty` lines.
  Loss loss() const;
  /// For TrainOptions.
  const std::vector<Bound>& bounds() const&;
  std::vector<Bound> bounds() const&& { return bounds(); }

  /// In the order of the file. A `const` that is computed from other names counts as a definition.
  const std::vector<Symbol>& symbols() const&;
  std::vector<Symbol> symbols() const&& { return symbols(); }
  std::vector<Symbol> symbols(Kind kind) const;
  /// A symbol's value. If there is none, the error suggests the nearest name.
  Expr operator[](std::string_view name) const;
  std::vector<Net> networks() const;
  /// Those of `at` and `when` lines, without `at rows`.
  const std::vector<Event>& events() const&;
  std::vector<Event> events() const&& { return events(); }

  /// The `extern` lines, with their names and sizes. `value` is empty in those that are not bound yet, and a
  /// solve that calls one throws.
  const std::vector<External>& externals() const&;
  std::vector<External> externals() const&& { return externals(); }
  /// Gives the `extern` of that name its functions. The sizes must be those of the file. This makes the model
  /// anew, so take expressions and references from this object afterwards.
  ModelFile& bind(const External& external) &;

  // A temporary gives itself by value, so that no reference outlives it.
  ModelFile bind(const External& external) && { return std::move(bind(external)); }

 private:
  friend struct detail::Translation;
  ModelFile() = default;
  std::shared_ptr<const detail::Translation> translation_;
};

}  // namespace costate
