#include "runtime/import/traces.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/os/text.hpp"

namespace rankscope::importing {
namespace {

constexpr std::size_t kSortBytes = 64 << 20;
constexpr std::size_t kMaxMeetings = 4096;
constexpr std::int64_t kLatestNs = std::int64_t{1} << 61, kLongestNs = std::int64_t{1} << 56;
constexpr std::string_view kDigits = "0123456789";

std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  return (std::rotl(hash, 23) ^ value) * 0x9E3779B97F4A7C15;
}

}  // namespace

Traces::Traces(const std::filesystem::path& scratch, const std::vector<std::string>& comm_kernels)
    : folder_(scratch), scratch_({scratch}) {
  tables_.set_comm_kernels(comm_kernels);
}

Trace& Traces::begin(std::string name) {
  sorter_.emplace(std::vector{folder_}, kSortBytes);
  return traces_.emplace_back(Trace{.name = std::move(name)});
}

void Traces::add(const Item& item) {
  if (item.start_ns < -kLongestNs || item.start_ns > kLatestNs || item.duration_ns < 0 ||
      item.duration_ns > kLongestNs) {
    ++traces_.back().senseless_events;
  } else {
    sorter_->add(item);
  }
}

void Traces::abandon() {
  if (sorter_) traces_.pop_back();
  sorter_.reset();
}

void Traces::end() {
  Trace& trace = traces_.back();
  trace.epoch_ns = std::clamp<std::int64_t>(trace.epoch_ns, 0, kLatestNs);
  sort::Sorter<Item>& sorter = sorter_.value();  // NOLINT(bugprone-unchecked-optional-access)
  while (!sorter.prepare()) {
  }
  sort::RunWriter<Item> writer(scratch_);
  std::map<std::tuple<int, int, int>, int> counts;
  Item first;
  for (std::vector<Item> items(1024); !items.empty();) {
    items.resize(sorter.read(items));
    for (const Item& item : items) {
      if (trace.count++ == 0) trace.start_ns = trace.end_ns = (first = item).start_ns;
      trace.end_ns = std::max(trace.end_ns, item.start_ns + item.duration_ns);
      if (item.kind == Item::kWork && communicates_[item.name] != 0) note_meeting(item, counts);
      writer.add(item);
    }
  }
  if (trace.count > 0) trace.items = writer.finish(first);
  sorter_.reset();
}

void Traces::note_meeting(const Item& item, std::map<std::tuple<int, int, int>, int>& counts) {
  Trace& trace = traces_.back();
  if (trace.meetings.size() == kMaxMeetings) return;
  const int count = counts[{item.process, item.comm, item.name}]++;
  const std::uint64_t which = item.sequence >= 0 ? item.sequence : mixed(item.name + 1, count);
  trace.meetings.emplace_back(mixed(mixed(1, item.comm + 1), which),
                              item.start_ns + item.duration_ns);
}

int Traces::name(Category category, std::string_view text, std::string_view domain) {
  auto known = domains_.find(domain);
  if (known == domains_.end()) known = domains_.emplace(domain, domains_.size()).first;
  const std::uint64_t scope = known->second * std::size(kCategories) + category.index();
  return names_.get(scope, text, [&](const std::string& whole) {
    constexpr std::size_t kLongestName = 16 << 10;
    const int row = tables_.name(
        spool::make_name(category, whole.empty() ? "(unnamed)" : whole.substr(0, kLongestName),
                         std::string(domain)));
    const NameRow& name = tables_.catalog().names[row];
    communicates_.resize(tables_.catalog().names.size());
    communicates_[row] =
        activity_of(name.category, name.text, name.domain) == Activity::kNccl ? 1 : 0;
    return row;
  });
}

int Traces::process_group(std::string_view name, std::string_view description, int size) {
  const bool is_described = !description.empty() && description != "undefined";
  const int row =
      tables_.comm(std::hash<std::string_view>()(name),
                   fmt::format("{} {}", is_described ? description : "process group", name), 0);
  if (row == kNone) return kNone;
  std::int32_t& count = tables_.catalog().comms[row].member_count;
  count = std::max(count, size);
  return row;
}

int rank_in_name(const std::string& name, bool or_last_number) {
  const std::string file = os::lower_case(std::filesystem::path(name).filename().string());
  const auto number_at = [&](std::size_t place) {
    const std::size_t end = file.find_first_not_of(kDigits, place);
    return os::to_integer<int>(std::string_view(file).substr(place, end - place)).value_or(kNone);
  };
  for (const std::string_view word : {"rank", "worker"}) {
    const std::size_t found = file.rfind(word);
    if (found == std::string::npos) continue;
    const std::size_t place = file.find_first_not_of("-_", found + word.size());
    if (place != std::string::npos && number_at(place) >= 0) return number_at(place);
  }
  const std::size_t last = file.substr(0, file.rfind(".bz2")).find_last_of(kDigits);
  if (!or_last_number || last == std::string::npos) return kNone;
  return number_at(file.find_last_not_of(kDigits, last) + 1);
}

int element_bytes(std::string_view type) {
  constexpr std::pair<std::string_view, int> kTypes[] = {
      {"Float8", 1}, {"Float4", 1},       {"Byte", 1},          {"Char", 1},   {"Bool", 1},
      {"Short", 2},  {"Half", 2},         {"BFloat16", 2},      {"UInt16", 2}, {"Int", 4},
      {"UInt32", 4}, {"Float", 4},        {"ComplexHalf", 4},   {"Long", 8},   {"UInt64", 8},
      {"Double", 8}, {"ComplexFloat", 8}, {"ComplexDouble", 16}};
  for (const auto& [start, bytes] : kTypes) {
    if (type.starts_with(start)) return bytes;
  }
  return kNone;
}

std::vector<int> listed_ranks(std::string_view list) {
  std::vector<int> ranks;
  if (list.size() < 2) return ranks;
  for (const std::string_view word : os::split(list.substr(1, list.size() - 2), ',')) {
    const std::optional<int> rank = os::to_integer<int>(os::trimmed(word));
    if (!rank || *rank < 0) return {};
    ranks.push_back(*rank);
  }
  return ranks;
}

}  // namespace rankscope::importing
