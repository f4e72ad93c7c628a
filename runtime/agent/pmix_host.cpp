#include "runtime/agent/pmix_host.hpp"

#include <pmix.h>
#include <pmix_server.h>

#include <cstdlib>
#include <cstring>

#include "runtime/os/text.hpp"

namespace rankscope::agent {
namespace {

// PMIx gives its callbacks no context.
Loop* host_loop = nullptr;
AgentTree* host_tree = nullptr;

void check(pmix_status_t status, const std::string& what) {
  if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED) return;
  throw std::runtime_error("PMIx cannot " + what + ": " + PMIx_Error_string(status));
}

// On PMIx's thread, once every writer of this node is in the fence.
pmix_status_t fence(const pmix_proc_t* /*procs*/, std::size_t /*proc_count*/,
                    const pmix_info_t* /*info*/, std::size_t /*info_count*/, char* data,
                    std::size_t bytes, pmix_modex_cbfunc_t on_done, void* context) {
  host_loop->post([own = std::string(data == nullptr ? "" : data, bytes), on_done, context] {
    host_tree->fence(own, [on_done, context](const std::string& all) {
      auto* kept = new std::string(all);
      on_done(
          PMIX_SUCCESS, kept->data(), kept->size(), context,
          [](void* used) { delete static_cast<std::string*>(used); }, kept);
    });
  });
  return PMIX_SUCCESS;
}

// The writer then exits, and its status and message tell the rest.
pmix_status_t abort(const pmix_proc_t* /*proc*/, void* /*object*/, int /*status*/,
                    const char* /*message*/, pmix_proc_t* /*procs*/, std::size_t /*proc_count*/,
                    pmix_op_cbfunc_t /*on_done*/, void* /*context*/) {
  return PMIX_OPERATION_SUCCEEDED;
}

// Never freed: PMIx may keep pointers into it, and the process ends after one merge.
class InfoList {
 public:
  void add(const char* key, const void* value, pmix_data_type_t type) {
    pmix_info_t* const item = &items_.emplace_back();
#if PMIX_NUMERIC_VERSION >= 0x00050000
    PMIx_Info_load(item, key, value, type);
#else
    PMIX_INFO_LOAD(item, key, value, type);
#endif
  }
  void add(const char* key, const std::string& text) { add(key, text.c_str(), PMIX_STRING); }
  void add(const char* key, std::uint32_t number) { add(key, &number, PMIX_UINT32); }
  pmix_info_t* data() { return items_.data(); }
  [[nodiscard]] std::size_t size() const { return items_.size(); }

 private:
  std::vector<pmix_info_t> items_;
};

}  // namespace

PmixHost::PmixHost(Loop& loop, AgentTree& tree, const ipc::Roster& roster, int own_node,
                   const std::string& key, const std::filesystem::path& scratch)
    : namespace_("rankscope." + key) {
  host_loop = &loop;
  host_tree = &tree;
  std::vector<std::string> hosts;
  std::vector<std::string> ranks_by_host;
  std::string own_host;
  std::string own_ranks;
  int own_count = 0;
  for (const ipc::Member& member : roster.members) {
    std::vector<std::string> ranks;
    ranks.reserve(member.writer_count);
    for (int index = 0; index < member.writer_count; ++index) {
      ranks.push_back(std::to_string(world_size_ + index));
    }
    hosts.push_back(member.host);
    ranks_by_host.push_back(os::joined(ranks, ","));
    if (member.node == own_node) {
      first_rank_ = world_size_;
      own_count = member.writer_count;
      own_host = member.host;
      own_ranks = ranks_by_host.back();
    }
    world_size_ += member.writer_count;
  }

  static pmix_server_module_t module{.abort = abort, .fence_nb = fence};
  InfoList server;
  server.add(PMIX_SERVER_TMPDIR, scratch);
  server.add(PMIX_SYSTEM_TMPDIR, scratch);
  server.add(PMIX_HOSTNAME, own_host);
  check(PMIx_server_init(&module, server.data(), server.size()), "start");

  char* node_map = nullptr;
  char* rank_map = nullptr;
  check(PMIx_generate_regex(os::joined(hosts, ",").c_str(), &node_map), "list the nodes");
  check(PMIx_generate_ppn(os::joined(ranks_by_host, ";").c_str(), &rank_map), "list the writers");
  InfoList job;
  job.add(PMIX_NODE_MAP, node_map, PMIX_REGEX);
  job.add(PMIX_PROC_MAP, rank_map, PMIX_REGEX);
  for (const char* size : {PMIX_JOB_SIZE, PMIX_UNIV_SIZE, PMIX_MAX_PROCS})
    job.add(size, world_size_);
  job.add(PMIX_LOCAL_SIZE, own_count);
  job.add(PMIX_LOCAL_PEERS, own_ranks);
  job.add(PMIX_APPNUM, 0U);
  job.add(PMIX_TMPDIR, scratch);
  job.add(PMIX_NSDIR, scratch);
  pmix_nspace_t name{};
  namespace_.copy(name, PMIX_MAX_NSLEN);
  check(PMIx_server_register_nspace(name, own_count, job.data(), job.size(), nullptr, nullptr),
        "register the writers");
}

std::vector<std::string> PmixHost::admit(int rank) const {
  pmix_proc_t writer{.rank = static_cast<pmix_rank_t>(rank)};
  namespace_.copy(writer.nspace, PMIX_MAX_NSLEN);
  check(PMIx_server_register_client(&writer, getuid(), getgid(), nullptr, nullptr, nullptr),
        "register a writer");
  char** variables = nullptr;
  check(PMIx_server_setup_fork(&writer, &variables), "prepare a writer");
  return os::words_of(variables);
}

}  // namespace rankscope::agent
