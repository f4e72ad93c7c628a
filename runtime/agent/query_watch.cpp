#include "runtime/agent/query_watch.hpp"

#include <fcntl.h>

#include "runtime/step/queries.hpp"
#include "runtime/wire/layout.hpp"

namespace rankscope::agent {
namespace {

// One query is taken at each look, which bounds their rate.
constexpr std::int64_t kLookPeriodNs = kSecondNs / 2;
constexpr std::int64_t kAbandonedAfterNs = 3600 * kSecondNs;

std::optional<ipc::Query> read_query(const step::Rendezvous& rendezvous, const std::string& name) {
  try {
    os::make_own_folder(rendezvous.folder());  // It throws if another user has made it.
  } catch (const std::exception&) {
    return std::nullopt;
  }
  const os::UniqueFd file = os::open_file(
      rendezvous.folder() / name / step::QueryFolder::kQueryFile, O_RDONLY | O_NONBLOCK);
  std::string text(1024, '\0');
  text.resize(std::max<ssize_t>(read(file.get(), text.data(), text.size()), 0));
  auto query = ipc::Fields::decode(text).as<ipc::Query>();
  if (query) query->name = name;
  return query;
}

void list_as_running(const AgentConfig& config) {
  std::error_code unwritable;
  create_directories(std::filesystem::path(config.step.listing).parent_path(), unwritable);
  const ipc::StepConfig& step = config.step;
  os::publish_file(
      step.listing,
      ipc::Fields(ipc::RunningStep{step.job_id, step.step_id, step.name, step.output, step.parts,
                                   os::host_name(), getpid(), config.launch.start_unix_ns})
          .encode());
}

}  // namespace

QueryWatch::QueryWatch(Loop& loop, const AgentConfig& config, AgentTree& tree)
    : loop_(loop), config_(config), tree_(tree) {
  if (config.is_alone) return;
  if (config.is_first() && !config.step.listing.empty())
    std::thread([config] { list_as_running(config); }).detach();
  loop.after(kLookPeriodNs, [this] { look(); });
}

void QueryWatch::look() {
  if (has_stopped_) return;
  const auto again = [this] { loop_.after(kLookPeriodNs, [this] { look(); }); };
  if (tree_.hears_parent()) return again();
  loop_.in_background(
      [rendezvous = config_.rendezvous(), before = seen_] {
        std::pair<Seen, std::optional<ipc::Query>> found;
        auto& [seen, query] = found;
        const std::int64_t now_ns = wire::clock_ns();
        for (const std::string& name : rendezvous.names()) {
          if (!name.starts_with(step::QueryFolder::kPrefix)) continue;
          if (const auto known = before.find(name); known != before.end()) {
            seen.insert(*known);
            if (now_ns - known->second > kAbandonedAfterNs)
              os::remove_tree(rendezvous.folder() / name);
          } else if (!query && (query = read_query(rendezvous, name))) {
            seen[name] = now_ns;
          }
        }
        return found;
      },
      [this, again](const auto& found) {
        seen_ = found.first;
        if (found.second && !has_stopped_) tree_.pass_down(*found.second);
        again();
      });
}

}  // namespace rankscope::agent
