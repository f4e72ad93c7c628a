#include "runtime/agent/snapshots.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>

#include "runtime/step/queries.hpp"

namespace rankscope::agent {
namespace {

constexpr std::size_t kMaxWaiting = 8, kMaxChildren = 2;
constexpr std::int64_t kSoonNs = 2'000'000, kLongestNamingNs = 3 * kSecondNs;
// Reading symbols costs more than all the rest. While the job works, it is done twice at once and
// then at this pace.
constexpr std::int64_t kNamingPeriodNs = 30 * kSecondNs;

}  // namespace

void Snapshots::add(Request request) {
  if (requests_.size() < kMaxWaiting) requests_.push_back(std::move(request));
}

bool Snapshots::has_names(drain::Session& session, bool is_progressing, std::int64_t now_ns) {
  const bool begins = !naming_since_ns_;
  if (begins && is_progressing) {
    if (names_paid_until_ns_ > now_ns + kNamingPeriodNs) return true;
    names_paid_until_ns_ = std::max(names_paid_until_ns_, now_ns) + kNamingPeriodNs;
  }
  const std::int64_t since_ns = naming_since_ns_.value_or(now_ns);
  const bool is_done = session.find_names(begins) || now_ns - since_ns > kLongestNamingNs;
  naming_since_ns_ = is_done ? std::nullopt : std::optional(since_ns);
  return is_done;
}

std::int64_t Snapshots::poll(drain::Session& session, drain::Recording& recording,
                             bool is_progressing) {
  std::erase_if(children_, [](pid_t child) { return waitpid(child, nullptr, WNOHANG) != 0; });
  if (requests_.empty() || children_.size() >= kMaxChildren) return INT64_MAX;
  const std::int64_t now_ns = wire::clock_ns();
  if (!has_names(session, is_progressing, now_ns)) return now_ns + kSoonNs;
  const Request request = std::move(requests_.front());
  requests_.pop_front();
  const spool::Writer::Held held = writer_.hold();
  const pid_t child = fork();
  if (child > 0) children_.push_back(child);
  if (child != 0) return requests_.empty() ? INT64_MAX : now_ns;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGALRM, SIG_DFL);
  alarm(static_cast<unsigned>(config_.settings.merge_timeout_ns / kSecondNs) + 1);
  os::write_all(os::open_file("/proc/self/oom_score_adj", O_WRONLY).get(), "1000");
  ipc::Answer answer = request.answer;
  try {
    write(request, held, session, recording);
  } catch (const std::exception& error) {
    answer.failure = error.what();
  }
  os::publish_file(step::QueryFolder(config_.rendezvous(), request.query).answer(answer.node),
                   ipc::Fields(answer).encode());
  _exit(0);
}

void Snapshots::write(const Request& request, const spool::Writer::Held& held,
                      drain::Session& session, drain::Recording& recording) {
  const ipc::Query& query = request.query;
  const auto folder = step::QueryFolder(config_.rendezvous(), query).part(request.answer.node);
  // This fails if the client has gone.
  if (mkdir(folder.c_str(), 0700) != 0) os::throw_errno("cannot make " + folder.string());
  const std::int64_t now_ns = wire::clock_ns();
  const std::int64_t start_ns = config_.launch.start_ns;
  const int nodes = config_.launch.node_count > 0
                        ? config_.launch.node_count
                        : config_.launch.task_count / config_.launch.local_task_count;
  const std::int64_t since_ns =
      writer_.go_on_in(folder, held, query.last_ns > 0 ? now_ns - query.last_ns : 0,
                       query.bytes > 0 ? query.bytes / std::max(nodes, 1) : INT64_MAX);
  session.pretend_end();

  spool::Catalog& catalog = recording.catalog();
  if (since_ns > start_ns)
    catalog.run.last_ns = std::clamp<std::int64_t>(now_ns - since_ns, 1,
                                                   config_.settings.last_ns.value_or(INT64_MAX));
  catalog.node.finished = true;
  checkpoint_();
  if (!writer_.failure().empty()) throw std::runtime_error(writer_.failure());
}

}  // namespace rankscope::agent
