// What the sections of the report have in common.
#pragma once

#include <fmt/format.h>

#include <cmath>

#include "runtime/analysis/report.hpp"
#include "runtime/report/cells.hpp"

namespace rankscope::report {

using Lines = std::vector<Layout::Row>;

// The whole report, with at most `top` rows in a table, and `most_ranks` in that of the ranks.
Layout lay_out(const analysis::Report& report, std::size_t top, std::size_t most_ranks);

class Tables {
 public:
  Tables(const analysis::Report& report, std::size_t top, Layout& layout)
      : report_(report), top_(top), layout_(layout) {}

 protected:
  // A table of the first items, which says how many it leaves out.
  template <typename Item, typename ToRow>
  void table(std::string_view heading, std::string_view alignment, const Layout::Row& titles,
             const std::vector<Item>& items, ToRow to_row) {
    Lines rows;
    for (std::size_t index = 0; index < std::min(top_, items.size()); ++index) {
      rows.push_back(to_row(items[index]));
    }
    section(heading, alignment, titles, std::move(rows), items.size());
  }

  void section(std::string_view heading, std::string_view alignment, const Layout::Row& titles,
               Lines rows, std::size_t items = 0) {
    if (rows.empty()) return;
    layout_.heading(items > rows.size()
                        ? fmt::format("{} (top {} of {})", heading, rows.size(),
                                      os::format_count(static_cast<std::int64_t>(items)))
                        : std::string(heading));
    layout_.table(alignment, titles, std::move(rows));
  }

  // The row's mean, then its extremes where there is more than one rank.
  void add_spread(Layout::Row& row, const analysis::Spread& spread) const {
    row.push_back(cell::duration(spread.mean_ns));
    row.back().extremes = {spread.min_ns, spread.max_ns};
    if (report_.ranks_with_data() <= 1) return;
    row.insert(row.end(), {cell::duration(spread.min_ns), cell::duration(spread.max_ns),
                           cell::rank(spread.max_rank)});
  }

  static Cell per_rank(std::int64_t total, Cell (*format)(std::int64_t), std::size_t ranks) {
    const double mean = analysis::ratio(total, ranks);
    if (total > 0 && mean < 1) return cell::number(mean, "<" + format(1).text);
    return cell::unless_zero(format(std::llround(mean)));
  }

  const analysis::Report& report_;
  std::size_t top_;
  Layout& layout_;
};

// What goes on inside the ranks: steps, lines, functions, threads and files.
class InsideTables : Tables {
 public:
  using Tables::Tables;

  void stacks();
  void training();
  void lines();
  void sites();
  void regions();
  void files();
  void functions();
};

class WaitTables : Tables {
 public:
  using Tables::Tables;

  void print();

 private:
  void whole_run(const analysis::WholeRunWaits& waits);
};

}  // namespace rankscope::report
