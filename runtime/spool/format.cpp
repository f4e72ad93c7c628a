// The stored order of the catalog's members. Add new ones at the end of their list only.
#include "runtime/spool/format.hpp"
#include "runtime/spool/archive.hpp"

namespace rankscope::spool {

void fields(auto& io, Run& it) {
  io(it.key, it.output, it.name, it.command, it.job_id, it.step_id, it.options, it.tags,
     it.environment, it.restart_count, it.node_count, it.task_count, it.delay_ns, it.last_ns);
}
void fields(auto& io, Ending& it) { io(it.outcome, it.at_ns, it.from_controller); }
void fields(auto& io, Cpu& it) { io(it.os_index, it.core, it.socket, it.numa); }
void fields(auto& io, Gpu& it) { io(it.uuid, it.pci, it.model, it.numa); }
void fields(auto& io, Nic& it) { io(it.device, it.pci, it.numa); }
void fields(auto& io, Node& it) {
  io(it.index, it.hostname, it.hwloc_xml, it.step_cpuset, it.shared_pool, it.cpu_model,
     it.memory_bytes, it.cpus, it.gpus, it.nics, it.versions, it.start_ns, it.start_unix_ns,
     it.end_ns, it.finished, it.bursts, it.ending, it.lost_events);
}
void fields(auto& io, Rank& it) {
  io(it.rank, it.task, it.source, it.cpuset, it.numa_set, it.bound_by, it.launcher_cpuset,
     it.nearest_gpu, it.start_ns, it.end_ns, it.exit_code, it.signal, it.traced, it.lost_events);
}
void fields(auto& io, Process& it) {
  io(it.rank, it.pid, it.parent_pid, it.command, it.start_ns, it.end_ns, it.exit_code, it.signal);
}
void fields(auto& io, Track& it) {
  io(it.process, it.is_stream, it.id, it.gpu, it.label, it.cpuset);
}
void fields(auto& io, Name& it) {
  io(it.text, it.category, it.domain, it.unit, it.nvtx_category, it.metric_kind);
}
void fields(auto& io, TreeNode& it) { io(it.name, it.parent); }
void fields(auto& io, KernelConfig& it) {
  io(it.grid, it.block, it.registers, it.static_shared_bytes, it.dynamic_shared_bytes, it.graph_id);
}
void fields(auto& io, CommMember& it) { io(it.comm_rank, it.process); }
void fields(auto& io, Comm& it) { io(it.id, it.label, it.member_count, it.members); }
void fields(auto& io, Total& it) {
  io(it.process, it.name, it.calls, it.total_ns, it.self_ns, it.min_ns, it.max_ns, it.bytes);
}
void fields(auto& io, Traffic& it) { io(it.process, it.dest, it.messages, it.bytes); }
void fields(auto& io, Pending& it) {
  io(it.process, it.name, it.peer, it.tag, it.comm, it.posted_ns);
}
void fields(auto& io, Window& it) { io(it.rank, it.start_ns, it.end_ns); }
void fields(auto& io, Note& it) { io(it.severity, it.code, it.text, it.rank); }
void fields(auto& io, Catalog& it) {
  io(it.run, it.node, it.ranks, it.processes, it.tracks, it.names, it.phases, it.stacks,
     it.kernel_configs, it.comms, it.totals, it.traffic, it.pending, it.windows, it.notes);
}

std::string encode_catalog(const Catalog& catalog) { return pack(catalog); }
Catalog decode_catalog(std::string_view bytes) { return unpack<Catalog>(bytes); }

}  // namespace rankscope::spool
