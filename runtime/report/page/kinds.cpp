#include "runtime/report/page/kinds.hpp"

#include "runtime/analysis/call_paths.hpp"

namespace rankscope::report::page {

std::int32_t Kinds::count(const EventRow& event) {
  const Profile& profile = page_.profile;
  const bool is_range = profile.names[event.name].activity == Activity::kRange;
  const std::int32_t general =
      find(event.name, is_range ? phases_.fold(profile.phase_opened_by(event)) : kNone);
  const std::int32_t kind = is_range || event.site < 0 ? general : find(event.name, event.site);
  kinds_[kind].general = general;
  kinds_[kind].calls += event.calls;
  return kind;
}

std::int32_t Kinds::find(std::int32_t name, std::int32_t phase_or_site) {
  const auto [entry, is_new] = numbers_.try_emplace(pair_key(name, phase_or_site), kinds_.size());
  if (!is_new) return entry->second;
  Kind& kind = kinds_.emplace_back(Kind{.name = page_.name(name), .general = entry->second});
  if (page_.profile.names[name].activity == Activity::kRange) {
    kind.path = page_.text(phases_.path(phase_or_site));
  } else if (phase_or_site >= 0) {
    kind.site = page_.text(analysis::place_text(analysis::site_of(page_.profile, phase_or_site)));
  }
  return entry->second;
}

void Kinds::write() {
  page_.put("kinds.name", kinds_, &Kind::name);
  page_.put("kinds.path", kinds_, &Kind::path);
  page_.put("kinds.site", kinds_, &Kind::site);
  page_.put("kinds.calls", kinds_, &Kind::calls);
}

}  // namespace rankscope::report::page
