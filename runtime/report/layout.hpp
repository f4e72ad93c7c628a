// A report as sections of paragraphs and tables. The terminal prints them, and the page shows the
// same ones, so that the two cannot disagree.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/os/text.hpp"

namespace rankscope::report {

// A terminal shows only the text. The page also sorts by the value, and follows the link.
struct Cell {
  Cell(std::string text = {}) : text(std::move(text)) {}
  Cell(const char* text) : text(text) {}

  std::string text;
  std::optional<double> value;
  std::optional<std::pair<double, double>> extremes;  // over ranks, where the value is their mean
  std::string_view link;                              // "rank", "name", "function" or nothing
  std::string target;
};

class Layout {
 public:
  using Row = std::vector<Cell>;

  struct Paragraph {
    std::string text, lead;
  };
  struct Table {
    std::string alignment;
    Row titles;
    std::vector<Row> rows;
  };
  struct Section {
    std::string_view topic;  // where the page puts it
    std::string title;
    std::vector<std::variant<Paragraph, Table>> blocks;
  };

  void begin_topic(std::string_view topic) { sections_.push_back({topic}); }
  void heading(std::string_view title);
  // Wrapped at spaces, with later lines indented as far as `lead`.
  void paragraph(std::string_view text, std::string_view lead = "");
  // `alignment` has 'l' or 'r' per column. A column with nothing in it is left out.
  void table(std::string_view alignment, Row titles, std::vector<Row> rows);
  void blank_line() { paragraph(""); }

  [[nodiscard]] const std::vector<Section>& sections() const { return sections_; }
  // As wide as standard output's terminal, within reason. All text passes through os::printable().
  [[nodiscard]] std::string text() const;

 private:
  std::vector<Section> sections_{1};
};

}  // namespace rankscope::report
