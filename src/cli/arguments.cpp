// The command line. Only this file includes CLI11.
#include <CLI/CLI.hpp>

#include "src/base/fail.hpp"
#include "src/cli/request.hpp"
#include "src/cli/words.hpp"
#include "src/io/table/time_column.hpp"
#include "src/io/weights/weight_names.hpp"

namespace costate::cli {
namespace {

using detail::fail;
using Text = const std::string&;

/// Declares the options of one command, each with what it does to the request.
class Parser {
 public:
  Parser(CLI::App& app, Request& request) : app_(app), request_(request) {}

  Parser& command(Command command, const char* name, const char* summary, Text examples) {
    command_ = app_.add_subcommand(name, summary)->footer("Examples:\n" + examples);
    command_->callback([this, command] { request_.command = command; });
    group_ = "Options";
    flag("--json", request_.json, "Print one JSON object");
    return *this;
  }

  Parser& files(bool needs_data) {
    command_->add_option("MODEL", request_.model, "The model file")->required()->type_name("");
    command_->add_option("DATA", request_.data.paths, "Tables; each is a trajectory, or has some by --group")
        ->required(needs_data)
        ->type_name("");
    return *this;
  }

  Parser& times() {
    option("--times", "LIST", "start:step:end, or 1,2,5,inf; by default the table's",
           [this](Text text) { request_.times = parse_times("--times", text); });
    return *this;
  }

  Parser& check() {
    flag("--check", request_.check, "Estimate the error of the result");
    return *this;
  }

  Parser& hessian() {
    flag("--hessian", request_.hessian, "Print the second derivatives too");
    return *this;
  }

  Parser& fitting() {
    option("--out", "DIR", "Write the results and the report there, and resume from there",
           [this](Text text) { request_.out = text; });
    flag("--overwrite", request_.overwrite, "Replace earlier results in DIR");
    option("--starts", "N", "Search from this many starting points",
           [this](Text text) { request_.starts = whole("--starts", text, 1, 10'000); });
    option("--iterations", "N", "The most in each stage",
           [this](Text text) { request_.iterations = whole("--iterations", text, 0, 1'000'000'000); });
    option("--seed", "N", "Draws the starting points",
           [this](Text text) { request_.options.seed = whole("--seed", text, 0, 1'000'000'000); });
    option("--test", "DATA", "Report the error on this table; data options after it are its own",
           [this](Text text) {
             std::vector<std::string> paths = request_.test.paths;
             if (paths.empty()) request_.test = request_.data;
             paths.push_back(text);
             request_.test.paths = paths;
           });
    return *this;
  }

  Parser& loss() {
    group_ = "The loss";
    option("--loss", "KIND", "squares (the default), or log to compare logarithms", [this](Text text) {
      if (text != "squares" && text != "log") fail("--loss: '{}' is neither squares nor log", text);
      request_.logarithmic = text == "log";
    });
    option("--fit", "NAME,...", "Only these, instead of each param and net",
           [this](Text text) { append_names(request_.fit, text); });
    option("--each", "NAME,...", "Give each group its own value of these",
           [this](Text text) { append_names(request_.each, text); });
    flag("--skip-beyond-stop", request_.options.skip_beyond_stop, "Leave out the rows after a stop event");
    return *this;
  }

  Parser& shared() { return data().values().solver(); }

 private:
  Parser& data() {
    group_ = "The data";
    option("--time", "HEADER", "The time's column, or an expression such as '4*row'",
           [this](Text text) { tables().time = text; });
    option("--time-unit", "UNIT", "The model's, for dates and clock times: second, minute, hour, day or year",
           [this](Text text) { request_.time_unit = detail::parse_time_unit(text); });
    option("--column", "NAME=HEADER", "The column for a name of the model", [this](Text text) {
      const auto [name, header] = parse_assignment("--column", text);
      tables().columns[name] = header;
    });
    option("--group", "HEADER", "A trajectory for each value in this column",
           [this](Text text) { tables().group = text; });
    option("--separator", "CHAR", "One of , ; | tab space; by default found from the file",
           [this](Text text) {
             tables().table.separator = text == "tab"     ? '\t'
                                        : text == "space" ? ' '
                                                          : letter("--separator", text);
           });
    option("--decimal", "CHAR", "The decimal mark, . or ,",
           [this](Text text) { tables().table.decimal = letter("--decimal", text); });
    option("--date-order", "ORDER", "Of a date such as 01/02/03: dmy, mdy or ymd", [this](Text text) {
      if (text != "dmy" && text != "mdy" && text != "ymd")
        fail("--date-order: '{}' is none of dmy, mdy and ymd", text);
      tables().table.date_order = text == "dmy"   ? DateOrder::day_month_year
                                  : text == "mdy" ? DateOrder::month_day_year
                                                  : DateOrder::year_month_day;
    });
    option("--sheet", "NAME", "Of a workbook; by default the first with a column of times",
           [this](Text text) { tables().table.sheet = text; });
    return *this;
  }

  Parser& values() {
    group_ = "Values";
    option("--set", "NAME=VALUE", "Of a param, const, state or input; 1,2,5 for an array", [this](Text text) {
      const auto [name, value] = parse_assignment("--set", text);
      request_.set[name] = parse_numbers("--set " + name, value);
    });
    option("--from", "DIR", "Those of an earlier fit", [this](Text text) { request_.from = text; });
    option("--weights", "NET=FILE", "A network's weights, from a safetensors file", [this](Text text) {
      const auto [name, path] = parse_assignment("--weights", text);
      request_.weights[name] = path;
    });
    option("--weight-names", "OURS=THEIRS,...",
           "That file's names, if in doubt: f=decoder, or f.0=fc1,f.2=fc2",
           [this](Text text) { request_.weight_names.merge(detail::parse_weight_names(text)); });
    return *this;
  }

  Parser& solver() {
    group_ = "The solver";
    option("--method", "NAME", "auto, tsit5, dopri5, dop853, rk4, esdirk, bdf, adams, ...",
           [this](Text text) { request_.options.method = parse_method(text); });
    option("--sensitivity", "NAME", "auto, forward, interpolating or discrete",
           [this](Text text) { request_.options.sensitivity = parse_sensitivity(text); });
    option("--device", "NAME", "auto, cpu, cuda or cuda:N",
           [this](Text text) { request_.device = Device::parse(text); });
    option("--rtol", "X", "The relative tolerance: 1e-8, or 1e-6 with a network",
           [this](Text text) { request_.rtol = number("--rtol", text); });
    option("--atol", "X", "The absolute one; by default it follows the size of each state",
           [this](Text text) { request_.options.atol = number("--atol", text); });
    option("--fixed-step", "X", "A fixed step, with no error control",
           [this](Text text) { request_.options.fixed_step = number("--fixed-step", text); });
    option("--max-step", "X", "The longest step",
           [this](Text text) { request_.options.max_step = number("--max-step", text); });
    option("--breakpoints", "LIST", "Times that no step crosses: start:step:end, or 1,2,5",
           [this](Text text) { request_.options.breakpoints = parse_times("--breakpoints", text); });
    option("--max-steps", "N", "Of one trajectory; by default as many as get somewhere",
           [this](Text text) { request_.options.max_steps = whole("--max-steps", text, 1, 1'000'000'000); });
    option("--compile", "yes|no", "Compile the model, as by default, or interpret it", [this](Text text) {
      if (text != "yes" && text != "no") fail("--compile: '{}' is neither yes nor no", text);
      request_.options.compile = text == "yes";
    });
    return *this;
  }

  DataRequest& tables() { return request_.test.paths.empty() ? request_.data : request_.test; }

  /// Options act in the order of the command line, which --test depends on.
  void option(const char* name, const char* value, const char* help,
              const std::function<void(Text)>& action) {
    command_->add_option_function<std::string>(name, action, help)
        ->type_name(value)
        ->group(group_)
        ->trigger_on_parse();
  }

  void flag(const char* name, bool& value, const char* help) {
    command_
        ->add_flag_callback(
            name, [&value] { value = true; }, help)
        ->group(group_);
  }

  static double number(const char* option, Text text) {
    const std::vector<double> numbers = parse_numbers(option, text);
    if (numbers.size() != 1 || numbers[0] < 0) fail("{}: '{}' is not one number of 0 or more", option, text);
    return numbers[0];
  }

  static int whole(const char* option, Text text, int least, int most) {
    const double value = number(option, text);
    if (value < least || value > most || value != std::floor(value))
      fail("{}: '{}' is not a whole number from {} to {}", option, text, least, most);
    return static_cast<int>(value);
  }

  static char letter(const char* option, Text text) {
    if (text.size() != 1) fail("{}: '{}' is not one character", option, text);
    return text[0];
  }

  static void append_names(std::vector<std::string>& names, Text text) {
    std::istringstream list(text);
    for (std::string name; std::getline(list >> std::ws, name, ',');) names.push_back(name);
  }

  CLI::App& app_;
  Request& request_;
  CLI::App* command_ = nullptr;
  std::string group_;
};

void declare_commands(Parser& parser) {
  parser
      .command(Command::solve, "solve", "Print the states and observables as CSV",
               "  costate solve cooling.model --times 0:0.5:60 --set k=0.1 > curve.csv\n"
               "  costate solve cooling.model new-experiment.csv --from results")
      .files(false)
      .times()
      .check()
      .shared();
  parser
      .command(Command::gradient, "gradient", "Print the loss and its gradient",
               "  costate gradient cooling.model cooling.csv --json")
      .files(true)
      .hessian()
      .check()
      .loss()
      .shared();
  parser
      .command(
          Command::fit, "fit", "Fit parameters and networks to data, and write a report",
          "  costate fit cooling.model cooling.csv --out results\n"
          "  costate fit drug.model trial.csv --group Subject --each ka,ke,V --column C=conc --out trial")
      .files(true)
      .fitting()
      .loss()
      .shared();
  parser
      .command(Command::compare, "compare", "Print the time, memory and error of each sensitivity mode",
               "  costate compare cooling.model cooling.csv")
      .files(true)
      .loss()
      .shared();
  parser.command(Command::devices, "devices", "List the CPU and the usable GPUs", "  costate devices");
}

}  // namespace

std::optional<Request> parse_arguments(int count, char** arguments) {
  Request request;
  request.words.assign(arguments, arguments + count);
  CLI::App app("Solves ODEs from a model file, and fits their parameters and networks to data.", "costate");
  app.set_version_flag("--version", std::string("costate ") + costate_version());
  app.require_subcommand(0, 1);
  app.footer(
      "Examples:\n"
      "  costate solve    cooling.model --times 0:0.5:60\n"
      "  costate gradient cooling.model cooling.csv\n"
      "  costate fit      cooling.model cooling.csv --out results\n"
      "  costate compare  cooling.model cooling.csv\n"
      "  costate devices\n\n"
      "'costate fit --help' lists the options of fit, and so on.\n"
      "Exit status: 0, 1 for a numerical failure, 2 for bad input.");
  Parser parser(app, request);
  declare_commands(parser);
  try {
    app.parse(count, arguments);
  } catch (const CLI::Success& asked) {
    app.exit(asked);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    const auto given = app.get_subcommands();
    fail("{}; see 'costate {}--help'", error.what(), given.empty() ? "" : given[0]->get_name() + " ");
  }
  if (app.get_subcommands().empty()) fail("name a command\n\n{}", app.help());
  return request;
}

}  // namespace costate::cli
