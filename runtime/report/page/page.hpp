// The data behind the page: one JSON object of columns, with keys such as "slices.start".
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/analysis/report.hpp"
#include "runtime/export/replay.hpp"

namespace rankscope::report::page {

// The files in share/page, joined by EmbedPage.cmake, with {{placeholders}}.
extern const char kTemplate[];

using namespace exporting;

using Integers = std::vector<std::int64_t>;
using Texts = std::vector<std::string>;

class Page {
 public:
  Page(const Profile& profile, const analysis::Report& report, std::size_t thinning)
      : reader(profile.reader),
        profile(profile),
        report(report),
        thinning_(thinning),
        name_numbers_(profile.names.size(), -1) {}

  // How many items to keep, of a kind whose budget on an ordinary page is `budget`.
  [[nodiscard]] std::size_t most(std::size_t budget) const {
    return std::max<std::size_t>(budget / thinning_, 1);
  }

  // The page's number for a row of /names. Only names asked for are stored.
  std::int32_t name(std::int32_t row);
  // Its place in the column "texts.all". The empty text is 0.
  std::int32_t text(const std::string& text);
  // Printable, and short enough. A link must be cut as the name that it leads to is.
  [[nodiscard]] std::string shortened(const std::string& text) const;

  void put(std::string_view key, std::int64_t value);
  void put(std::string_view key, const Integers& values);
  void put(std::string_view key, const std::vector<double>& values);
  void put(std::string_view key, const Texts& values);
  void put_json(std::string_view key, std::string_view json);

  // The column `key`, from a member or a function of each item.
  template <typename Items, typename Get>
  void put(std::string_view key, const Items& items, Get get) {
    using Value = std::decay_t<std::invoke_result_t<Get, const typename Items::value_type&>>;
    std::conditional_t<std::is_arithmetic_v<Value>, Integers, Texts> values;
    for (const auto& item : items) values.push_back(std::invoke(get, item));
    put(key, values);
  }

  // Columns of a stored table, under the keys "AS.COLUMN".
  template <typename Items, typename... Members>
  void copy(const std::string& as, const Items& rows, Members... members) {
    (put(as + "." + columns(members).front(), rows, members), ...);
  }

  std::string finish();

  const Reader& reader;
  const Profile& profile;
  const analysis::Report& report;

 private:
  std::size_t thinning_;
  Rows<std::int32_t> name_numbers_;
  std::vector<const model::Name*> names_;
  std::unordered_map<std::string, std::int32_t> text_numbers_{{"", 0}};
  Texts texts_{""};
  std::string json_;
};

// Slices, message arrows, the heat map, step times and unrecorded periods.
void add_timeline(Page& page, const Progress& progress);
void add_critical_path(Page& page, const Progress& progress);
void add_traffic(Page& page);
void add_metrics(Page& page);
void add_flame_graph(Page& page);
void add_places(Page& page);

}  // namespace rankscope::report::page
