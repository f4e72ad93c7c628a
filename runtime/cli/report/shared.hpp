// What `report`, `record` and `compare` have in common.
#pragma once

#include <string>

#include "runtime/analysis/report.hpp"
#include "runtime/cli/command.hpp"
#include "runtime/records/record.hpp"

namespace rankscope::cli {

struct Output {
  bool is_json = false;
  std::optional<int> top;

  // The most rows of a table.
  [[nodiscard]] std::size_t max_rows(bool is_page = false) const {
    return top.value_or(is_json || is_page ? 100 : 8);
  }
};

void add_json_flag(CLI::App& app, Output& output);
void add_top_option(CLI::App& app, Output& output);
void add_store_option(CLI::App& app, std::optional<std::string>& folder);
records::Store open_store(const std::optional<std::string>& chosen);

// Shows progress if standard error is a terminal and the work takes a while.
analysis::Report analyse_with_progress(const model::Profile& profile,
                                       const std::vector<analysis::Change>& what_if = {});
records::Record record_of_file(const std::string& path);

// Writes to standard output, and throws if that fails.
void print(const std::string& text);

}  // namespace rankscope::cli
