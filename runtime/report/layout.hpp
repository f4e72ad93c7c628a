// Paragraphs and tables for a terminal.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/os/text.hpp"

namespace rankscope::report {

// Builds terminal output. Everything given to it passes through os::printable().
class Layout {
 public:
  using Row = std::vector<std::string>;

  // As wide as standard output's terminal, within reason.
  Layout();

  void heading(std::string_view title);
  // Wrapped at spaces, with later lines indented as far as `lead`.
  void paragraph(std::string_view text, std::string_view lead = "");
  // `alignment` has 'l' or 'r' per column. Left-aligned columns are shortened to fit.
  void table(std::string_view alignment, const Row& titles, std::vector<Row> rows);
  void blank_line() { text_ += '\n'; }
  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::size_t width_;
  std::string text_;
};

}  // namespace rankscope::report
