#include "runtime/report/report.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <cmath>
#include <map>

#include "runtime/export/output.hpp"
#include "runtime/os/format.hpp"
#include "runtime/os/text.hpp"
#include "runtime/report/json.hpp"
#include "runtime/report/page/page.hpp"
#include "runtime/report/tables.hpp"

namespace rankscope::report {
namespace {

using namespace model;

constexpr std::size_t kMaxPageBytes = 19'000'000;
constexpr std::size_t kMaxPlainBytes = 1'000'000;
constexpr std::size_t kMaxReportRows = 2000;
constexpr std::size_t kMaxRankRows = 20'000;
constexpr std::size_t kMaxListedRanks = std::size_t{1} << 21U;
constexpr std::size_t kLongestReportText = 2000;

// With "<" escaped, no text can end the script element that holds it.
std::string script_safe(const Json& value) {
  std::string safe;
  for (const char letter : value.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    safe += letter == '<' ? "\\u003c" : std::string_view(&letter, 1);
  }
  return safe;
}

std::string html_safe(std::string_view text) {
  std::string safe;
  for (const char letter : os::printable(text)) {
    const bool special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string base64(std::string_view bytes) {
  constexpr char kDigits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  std::uint32_t bits = 0;
  unsigned held = 0;
  for (const unsigned char byte : bytes) {
    bits = bits << 8U | byte;
    for (held += 8; held >= 6; held -= 6) text += kDigits[bits >> (held - 6) & 63U];
  }
  if (held > 0) text += kDigits[bits << (6 - held) & 63U];
  text.append((4 - text.size() % 4) % 4, '=');
  return text;
}

// JSON as it is while that is small, and otherwise a JSON string of it, deflated.
std::string packed(const std::string& json) {
  if (json.size() <= kMaxPlainBytes) return json;
  uLongf size = compressBound(json.size());
  std::string deflated(size, '\0');
  const int status = compress2(reinterpret_cast<Bytef*>(deflated.data()), &size,
                               reinterpret_cast<const Bytef*>(json.data()), json.size(), 4);
  if (status != Z_OK) throw std::runtime_error("cannot compress the page: out of memory");
  deflated.resize(size);
  return '"' + base64(deflated) + '"';
}

// A list of ranks that was cut like a table would name the wrong ranks.
void trim(Json& value, std::size_t thinning, bool lists_ranks = false) {
  if (value.is_string()) {
    value = os::shortened(os::printable(value.get_ref<std::string&>()), kLongestReportText);
  } else if (value.is_structured()) {
    const std::size_t most = (lists_ranks ? kMaxListedRanks : kMaxReportRows) / thinning;
    if (value.is_array() && value.size() > most) value.erase(value.begin() + most, value.end());
    for (const auto& item : value.items()) {
      const std::string& key = item.key();
      trim(item.value(), thinning, key == "ranks" || key == "waits_for" || key == "cycle");
    }
  }
}

std::string findings_without_scripts(const Json& report) {
  std::string list;
  for (const Json& finding : report["findings"])
    list += "<li>" + html_safe(finding.value("text", "")) + "</li>";
  return list;
}

Json encoded(const page::Page& page, const Cell& cell) {
  if (!cell.value && cell.link.empty()) return page.shortened(cell.text);
  Json value{{"text", page.shortened(cell.text)}};
  if (cell.value) value["value"] = *cell.value;
  if (cell.extremes) value["extremes"] = *cell.extremes;
  if (!cell.link.empty())
    value.update({{"link", cell.link}, {"target", page.shortened(cell.target)}});
  return value;
}

Json encoded(const page::Page& page, const Layout::Row& row) {
  Json cells = Json::array();
  for (const Cell& cell : row) cells.push_back(encoded(page, cell));
  return cells;
}

Json encoded(const page::Page& page, const Layout::Table& table) {
  Json rows = Json::array();
  for (const Layout::Row& row : table.rows) rows.push_back(encoded(page, row));
  return {{"alignment", table.alignment},
          {"titles", encoded(page, table.titles)},
          {"rows", std::move(rows)}};
}

Json encoded(const page::Page& /*page*/, const Layout::Paragraph& paragraph) {
  return {{"text", os::shortened(os::printable(paragraph.text), kLongestReportText)},
          {"indent", paragraph.lead.size()}};
}

void add_sections(page::Page& page, const Layout& layout) {
  Json sections = Json::array();
  for (const Layout::Section& section : layout.sections()) {
    if (section.blocks.empty()) continue;
    Json blocks = Json::array();
    for (const auto& block : section.blocks)
      std::visit([&](const auto& content) { blocks.push_back(encoded(page, content)); }, block);
    sections.push_back({{"topic", section.topic},
                        {"title", page.shortened(section.title)},
                        {"blocks", std::move(blocks)}});
  }
  page.put_json("report.sections", script_safe(sections));
}

// The page takes its words from here, so that they are the terminal's.
Json vocabulary_of(const Profile& profile) {
  Json words;
  for (const CategoryInfo& category : kCategories)
    words["categories"].push_back({category.key, category.title});
  for (const NoteInfo& note : kNoteCodes) words["remedies"].push_back({note.key, note.remedy});
  Json& calls = words["mpi"] = Json::array();
  for (const Name& name : profile.names) {
    if (name.mpi.role != "other")
      calls.push_back({name.text, {name.mpi.role->key, name.mpi.leaves_request}});
  }
  return words;
}

// One pass, so that nothing filled in is taken for a placeholder.
std::string filled(std::string_view text, const std::map<std::string_view, std::string>& values) {
  std::string page;
  for (std::size_t open = text.find("{{"); open != std::string::npos; open = text.find("{{")) {
    const std::size_t close = text.find("}}", open);
    page += text.substr(0, open);
    page += values.at(text.substr(open + 2, close - open - 2));
    text.remove_prefix(close + 2);
  }
  return page += text;
}

template <typename Values, typename Format>
std::string json_array(const Values& values, Format format) {
  std::string text = "[";
  for (const auto& value : values) (text += format(value)) += ',';
  if (!values.empty()) text.pop_back();
  return text + ']';
}

}  // namespace

void page::Page::put(std::string_view key, std::int64_t value) {
  put_json(key, std::to_string(value));
}

void page::Page::put(std::string_view key, const Integers& values) {
  put_json(key, json_array(values, [](std::int64_t value) { return std::to_string(value); }));
}

void page::Page::put(std::string_view key, const std::vector<double>& values) {
  put_json(key, json_array(values, [](double value) {
             return std::isfinite(value) ? fmt::format("{:.5g}", value) : "null";
           }));
}

void page::Page::put(std::string_view key, const Texts& values) {
  put_json(key, json_array(values, [&](const std::string& value) {
             return script_safe(shortened(value));
           }));
}

void write_html(const Profile& profile, const analysis::Report& analysed, std::size_t top,
                const std::string& path, const Progress& progress) {
  Json report;
  // The rest reaches the page as the terminal's tables.
  Json whole = json_of(analysed, top);
  for (const char* key : {"run", "findings", "efficiency", "ending", "io", "openmp", "notes"})
    report[key] = std::move(whole[key]);
  std::string html;
  // The budgets suit all but the least compressible profiles, which take another round.
  for (std::size_t thinning = 1; thinning <= 256; thinning *= 2) {
    page::Page page(profile, analysed, thinning);
    page::add_timeline(page, [&](double share) { progress(share / 2); });
    page::add_critical_path(page, [&](double share) { progress((1 + share) / 2); });
    page::add_traffic(page);
    page::add_metrics(page);
    page::add_flame_graph(page);
    page::add_places(page);
    add_sections(
        page, lay_out(analysed, std::min(top, page.most(kMaxReportRows)), page.most(kMaxRankRows)));
    trim(report, thinning);
    html =
        filled(page::kTemplate,
               {{"title", html_safe(os::shortened(os::printable(profile.reader.run().name), 200))},
                {"version", RANKSCOPE_VERSION},
                {"findings", findings_without_scripts(report)},
                {"vocabulary", script_safe(vocabulary_of(profile))},
                {"report", script_safe(report)},
                {"data", packed(page.finish())}});
    if (html.size() <= kMaxPageBytes) break;
  }
  exporting::OutputFile file(path, profile.reader.path());
  file.buffer() = std::move(html);
  file.commit();
}

}  // namespace rankscope::report
