// How a subcommand declares itself. Only main.cpp sees the parser, which is slow to compile.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rankscope::cli {

constexpr int kExitOk = 0;
constexpr int kExitCheckFailed = 1;
constexpr int kExitUnusable = 2;

enum class Arity { kFlag, kOne, kMany };

struct Parameter {
  std::string name;  // "--json" for an option, "FILE" for a positional
  std::string help;
  Arity arity = Arity::kOne;
  bool required = false;
  std::string value_name;  // shown in help, such as "PERCENT"
  std::string short_name;  // such as "-o"
  std::vector<std::string> choices;
};

// What the user gave, by Parameter::name.
class Arguments {
 public:
  void set(const std::string& name, std::vector<std::string> values) {
    values_[name] = std::move(values);
  }
  [[nodiscard]] bool has(const std::string& name) const { return values_.contains(name); }
  [[nodiscard]] std::vector<std::string> all(const std::string& name) const {
    return has(name) ? values_.at(name) : std::vector<std::string>{};
  }
  [[nodiscard]] std::optional<std::string> get(const std::string& name) const {
    if (!has(name) || values_.at(name).empty()) return std::nullopt;
    return values_.at(name).back();
  }

 private:
  std::map<std::string, std::vector<std::string>> values_;
};

struct Command {
  std::string name;
  std::string summary;
  std::vector<Parameter> parameters;
  // Returns the exit status. An exception becomes one line on standard error and status 2.
  std::function<int(const Arguments&)> run;
  std::vector<Command> subcommands;
};

inline std::vector<Command>& registered_commands() {
  static std::vector<Command> commands;
  return commands;
}

// Each *_command.cpp defines one of these at namespace scope.
struct Registration {
  explicit Registration(Command command) { registered_commands().push_back(std::move(command)); }
};

}  // namespace rankscope::cli
