// Ties a model file's names to their definitions, and notes what each term is computed from.
#include <algorithm>
#include <map>

#include "src/io/model_file/terms.hpp"

namespace costate::detail::modelfile {
namespace {

class Resolver {
 public:
  explicit Resolver(ModelSyntax& syntax)
      : syntax_(syntax), source_(syntax.source), depths_(syntax.definitions.size(), unvisited) {}

  void resolve() {
    for (const Definition& definition : syntax_.definitions) declare(definition);
    for (int i = 0; i < std::ssize(depths_); ++i) visit(i, 0);
    for (Definition& definition : syntax_.definitions) visit(definition.layers);
    for (Equality& derivative : syntax_.derivatives) visit(derivative);
    for (Equality& equation : syntax_.equations) visit(equation);
    separate_derivatives();
    for (EventLine& event : syntax_.events) {
      for (Term& head : event.heads) visit(head, 0);
      if (event.condition) visit(*event.condition, 0);
      for (Equality& assignment : event.assignments) visit(assignment);
    }
    for (MatchLine& match : syntax_.matches) {
      for (Term* part : {&match.measured, &match.mean, &match.sigma}) visit(*part, 0);
      if (match.condition) visit(*match.condition, 0);
    }
    for (Term& penalty : syntax_.penalties) visit(penalty, 0);
    for (Term& integral : syntax_.integrals) visit(integral, 0);
    if (syntax_.start && syntax_.start->time) visit(*syntax_.start->time, 0);
  }

 private:
  static constexpr int unvisited = -1, open = -2;

  void declare(const Definition& definition) {
    const std::string& name = definition.name;
    if (name == "t") source_.fail(definition.at, "'t' is the time, and cannot be defined");
    if (name == "and" || name == "or" || name == "not")
      source_.fail(definition.at, "'{}' is an operator, and cannot be defined", name);
    const auto [found, is_new] = indices_.emplace(name, static_cast<int>(indices_.size()));
    if (!is_new)
      source_.fail(definition.at, "line {} has defined '{}' already",
                   source_.line(syntax_.definitions[found->second].at), name);
  }

  bool has_rate_of_state(const Term& term) const {
    return (term.kind == Term::rate &&
            (term.definition < 0 || syntax_.definitions[term.definition].kind != Definition::input)) ||
           std::ranges::any_of(term.parts, [&](const Term& part) { return has_rate_of_state(part); });
  }

  /// A line such as x' = a*u' gives a plain derivative if u is an input, which its form does not show.
  void separate_derivatives() {
    for (Equality& line : std::exchange(syntax_.equations, {})) {
      Term& name = line.target.kind == Term::index ? line.target.parts[0] : line.target;
      const bool is_derivative =
          name.kind == Term::rate && has_rate_of_state(name) && !has_rate_of_state(line.value);
      if (is_derivative) name.kind = Term::name;
      (is_derivative ? syntax_.derivatives : syntax_.equations).push_back(std::move(line));
    }
  }

  void visit(std::vector<LayerLine>& layers) {
    for (LayerLine& layer : layers) {
      for (LayerLine::Argument& argument : layer.arguments) {
        if (argument.value) visit(*argument.value, 0);
      }
      visit(layer.layers);
    }
  }

  void visit(Equality& equality) {
    visit(equality.target, 0);
    visit(equality.value, 0);
  }

  /// The visits return how deep their subject is. `above` is the depth at which it is used.
  int visit(int index, int above) {
    if (depths_[index] != unvisited) return depths_[index];
    depths_[index] = open;
    Definition& definition = syntax_.definitions[index];
    int depth = definition.value ? visit(*definition.value, above) : 0;
    for (Term& size : definition.sizes) depth = std::max(depth, visit(size, above));
    for (Term& bound : definition.bounds) depth = std::max(depth, visit(bound, above));
    if (definition.kind == Definition::constant && !is_literal(*definition.value)) {
      if ((definition.value->uses & ~(uses_constant | uses_array)) != 0)
        source_.fail(definition.value->begin,
                     "a 'const' is computed from numbers and other constants only; write: let {} = ...",
                     definition.name);
      definition.kind = Definition::let;
    }
    return depths_[index] = depth;
  }

  static bool is_literal(const Term& term) {
    return term.kind == Term::list ? std::ranges::all_of(term.parts, is_literal) : term.uses == 0;
  }

  int visit(Term& term, int above) {
    if (term.kind == Term::root) bind_unknown(term.parts[0], term.spelling, term.begin);
    const bool is_named = term.kind == Term::name || term.kind == Term::call || term.kind == Term::rate;
    int depth = is_named ? look_up(term, above) : term.nesting;
    if (term.kind == Term::list || term.kind == Term::index) term.uses |= uses_array;
    // The unknown is no number that could be computed from the file or a row alone.
    if (term.kind == Term::unknown || term.kind == Term::root) term.uses |= uses_parameter;
    for (Term& part : term.parts) {
      depth = std::max(depth, visit(part, above));
      term.uses |= part.uses;
    }
    return depth;
  }

  /// An inner root binds its own name first.
  static void bind_unknown(Term& term, const std::string& name, std::size_t root) {
    if (term.kind == Term::name && term.spelling == name) {
      term.kind = Term::unknown;
      term.value = static_cast<double>(root);
    }
    for (Term& part : term.parts) {
      if (term.kind != Term::root || term.spelling != name || &part != term.parts.data())
        bind_unknown(part, name, root);
    }
  }

  int look_up(Term& term, int above) {
    const auto found = indices_.find(term.spelling);
    if (found == indices_.end()) {
      term.uses = uses_of_built_in(term);
      return term.nesting;
    }
    term.definition = found->second;
    const Definition& definition = syntax_.definitions[term.definition];
    if (term.kind == Term::call && definition.kind < Definition::network)
      source_.fail(
          term.begin, "'{}' is defined on line {} as a value, not a function; {}", term.spelling,
          source_.line(definition.at),
          find_function(term.spelling) != nullptr ? "rename it to use the function" : "a product needs '*'");
    const bool follows = definition.is_computed() || definition.kind == Definition::constant;
    const int depth = follows ? follow(term, above) : term.nesting;
    term.uses = uses_of(definition);
    return depth;
  }

  int follow(const Term& name, int above) {
    if (depths_[name.definition] == open)
      source_.fail(name.begin, "'{}' is defined in terms of itself", name.spelling);
    int depth = name.nesting + 1;
    if (above + depth <= limits::nesting) depth += visit(name.definition, above + depth);
    if (above + depth > limits::nesting)
      source_.fail(name.begin, "through its definitions this is nested more than {} deep, which is the limit",
                   limits::nesting);
    return depth;
  }

  static unsigned uses_of(const Definition& definition) {
    const unsigned shaped = definition.sizes.empty() ? 0U : uses_array;
    switch (definition.kind) {
      case Definition::state:
      case Definition::input: return uses_state;
      case Definition::column: return uses_cell;
      case Definition::constant: return uses_constant | shaped | definition.value->uses;
      case Definition::let:
      case Definition::observable: return shaped | definition.value->uses;
      default: return uses_parameter;
    }
  }

  unsigned uses_of_built_in(const Term& term) const {
    const std::string& name = term.spelling;
    const Function* function = find_function(name);
    if (term.kind == Term::call && name == "root")
      source_.fail(term.begin, "a root names its unknown, as in root(z^3 + z - x, z = 0)");
    if (term.kind == Term::call && function != nullptr) return function->apply == nullptr ? uses_array : 0U;
    if (term.kind == Term::name && name == "t") return uses_time;
    if (term.kind == Term::name && named_number(name)) return 0;
    if (function != nullptr) source_.fail(term.begin, "'{0}' is a function; write {0}(...)", name);
    std::vector<std::string> known;
    for (const Definition& definition : syntax_.definitions) {
      if ((definition.kind >= Definition::network) == (term.kind == Term::call))
        known.push_back(definition.name);
    }
    for (const std::string& other :
         term.kind == Term::call ? function_names() : std::vector<std::string>{"t", "pi"})
      known.push_back(other);
    source_.fail(term.begin, "there is no {} '{}'{}", term.kind == Term::call ? "function" : "name",
                 source_.excerpt(term.begin, term.begin + name.size()),
                 name == "time" ? "; did you mean 't'?" : suggestion(name, known));
  }

  ModelSyntax& syntax_;
  const ModelSource& source_;
  std::map<std::string, int> indices_;
  std::vector<int> depths_;
};

}  // namespace

void resolve_names(ModelSyntax& syntax) { Resolver(syntax).resolve(); }

}  // namespace costate::detail::modelfile
