// Gloo's own ranges have no group, and come from its worker threads. So the group's virtual
// functions are hooked, which gives the group, the order, and how long the caller waits.
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "hdf5io/vocabulary/pytorch.hpp"
#include "runtime/recorder/image.hpp"
#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/pytorch/python.hpp"
#include "runtime/recorder/pytorch/pytorch.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::pytorch {

constinit std::atomic<bool> backward_has_posted = false;

namespace {

struct Collective {
  const char* symbol;  // after the class's name
  GlooCall call;
};

// Its other collectives are made of these.
constexpr Collective kCollectives[] = {
    {"9allreduceERSt6vectorIN2at6TensorESaIS3_EERKNS_16AllreduceOptionsE", "gloo:all_reduce"},
    {"19allreduce_coalescedERSt6vectorIN2at6TensorESaIS3_EERKNS_25AllreduceCoalescedOptionsE",
     "gloo:all_reduce"},
    {"9allgatherERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_16AllgatherOptionsE",
     "gloo:all_gather"},
    {"19allgather_coalescedERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_"
     "16AllgatherOptionsE",
     "gloo:all_gather"},
    {"13alltoall_baseERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE",
     "gloo:all_to_all"},
    {"17all_to_all_singleERN2at6TensorES3_RSt6vectorIlSaIlEES7_RKNS_15AllToAllOptionsE",
     "gloo:all_to_all"},
    {"8alltoallERSt6vectorIN2at6TensorESaIS3_EES6_RKNS_15AllToAllOptionsE", "gloo:all_to_all"},
    {"7barrierERKNS_14BarrierOptionsE", "gloo:barrier"},
    {"9broadcastERSt6vectorIN2at6TensorESaIS3_EERKNS_16BroadcastOptionsE", "gloo:broadcast"},
    {"6reduceERSt6vectorIN2at6TensorESaIS3_EERKNS_13ReduceOptionsE", "gloo:reduce"},
    {"6gatherERSt6vectorIS1_IN2at6TensorESaIS3_EESaIS5_EERS5_RKNS_13GatherOptionsE", "gloo:gather"},
    {"7scatterERSt6vectorIN2at6TensorESaIS3_EERS1_IS5_SaIS5_EERKNS_14ScatterOptionsE",
     "gloo:scatter"},
};

// Each takes the group and up to five references.
using Post = Pointer (*)(void*, void*, void*, void*, void*, void*);
using Wait = bool (*)(void* work, long timeout_ms);

struct Gloo {
  dl_phdr_info library;
  Post next[std::size(kCollectives)];
  Wait wait;
  std::size_t wait_slot;  // in a work's table
  void (*destroy)(void* group);
  std::array<std::atomic<const void*>, 256> known_groups;
};
constinit Gloo gloo{};
pthread_mutex_t changing_tables = PTHREAD_MUTEX_INITIALIZER;

// A table's size is not known, but the function is in it.
void** slot_of(void* table, const void* function) {
  constexpr std::size_t kMostSlots = 256;
  if (table == nullptr || function == nullptr) return nullptr;
  for (void*& slot : std::span(static_cast<void**>(table), kMostSlots)) {
    if (slot == function) return &slot;
  }
  return nullptr;
}

bool wait_for_work(void* work, long timeout_ms) {
  mark(kWaitBegin, work);
  const bool result = gloo.wait(work, timeout_ms);
  mark(kWaitEnd);
  return result;
}

// The classes of work are private, so each is hooked when its first object is seen.
void hook_wait_of(void* work) {
  void** slot = *static_cast<void***>(work) + gloo.wait_slot;
  const Image image(gloo.library);
  if (*slot != reinterpret_cast<void*>(gloo.wait) || !image.holds(slot)) return;
  const ErrnoGuard guard;
  pthread_mutex_lock(&changing_tables);
  image.store(slot, reinterpret_cast<void*>(wait_for_work));
  pthread_mutex_unlock(&changing_tables);
}

bool has_backend(python::Object* group, const void* backend) {
  const python::Reference devices = python::follow(group, {"_device_types"});
  for (std::intptr_t index = 0; devices.get() != nullptr && index < python::api.size(devices.get());
       ++index) {
    const python::Reference device(python::api.element(devices.get(), index));
    if (python::instance_of(
            python::call(python::follow(group, {"_get_backend"}), device.get()).get()) == backend)
      return true;
  }
  return false;
}

// Only Python's side knows a group's name, which is the same on all its members.
void describe_group(Thread& thread, const void* backend) {
  const python::Api& api = python::api;
  const python::Reference names =
      python::follow(python::imported("torch.distributed.distributed_c10d"), {"_pg_names"});
  python::Object* group = nullptr;
  python::Object* name = nullptr;
  for (std::intptr_t at = 0;
       names.get() != nullptr && api.next_item(names.get(), &at, &group, &name) != 0;) {
    if (!has_backend(group, backend)) continue;
    const auto number = [&](const char* method) {
      const python::Reference result = python::call(python::follow(group, {method}));
      return static_cast<std::int32_t>(result.get() != nullptr ? api.number(result.get()) : -1);
    };
    const GroupRecord record{{.kind = kGroup, .ticks = now_ticks()},
                             reinterpret_cast<std::uint64_t>(backend),
                             number("rank"),
                             number("size")};
    const char* port = std::getenv("MASTER_PORT");
    const char* text = api.text(name);
    std::array<char, 256> tail{};
    snprintf(tail.data(), tail.size(), "%.16s %s", port != nullptr ? port : "",
             text != nullptr ? text : "");
    thread.append(record, tail.data());
    break;
  }
  api.clear_error();
}

void introduce(Thread& thread, const void* group) {
  auto& known = gloo.known_groups;
  const auto is_group = [&](const auto& entry) { return entry.load() == group; };
  if (std::ranges::any_of(known, is_group) || python::api.thread_state() == nullptr) return;
  for (auto& entry : known) {
    if (const void* none = nullptr; !entry.compare_exchange_strong(none, group)) continue;
    const int saved_errno = errno;
    listen_to_nodes();
    const int state = python::api.lock();
    if (python::api.error() == nullptr) describe_group(thread, group);
    python::api.unlock(state);
    errno = saved_errno;
    return;
  }
}

void destroy_group(void* group) {
  for (auto& entry : gloo.known_groups) {
    if (entry == group) entry = nullptr;
  }
  gloo.destroy(group);
}

template <std::size_t kIndex>
Pointer post(void* group, void* first, void* second, void* third, void* fourth, void* fifth) {
  Thread* thread = this_thread();
  if (thread != nullptr) introduce(*thread, group);
  const std::uint64_t start_ticks = now_ticks();
  Pointer work = gloo.next[kIndex](group, first, second, third, fourth, fifth);
  if (thread != nullptr && work.object != nullptr) {
    hook_wait_of(work.object);
    backward_has_posted = true;
    thread->append(
        PostRecord{{.kind = kPost,
                    .value = static_cast<std::uint32_t>(kCollectives[kIndex].call.index()),
                    .ticks = now_ticks()},
                   start_ticks,
                   reinterpret_cast<std::uint64_t>(group),
                   reinterpret_cast<std::uint64_t>(work.object)});
  }
  return work;
}

}  // namespace

void hook_gloo(void* handle) {
  constexpr std::size_t kTableHeading = 2;
  void* table = mpi::find_symbol(handle, "_ZTVN4c10d16ProcessGroupGlooE");
  void* works = mpi::find_symbol(handle, "_ZTVN4c10d4WorkE");
  void** wait = slot_of(
      works,
      mpi::find_symbol(handle, "_ZN4c10d4Work4waitENSt6chrono8durationIlSt5ratioILl1ELl1000EEEE"));
  if (table == nullptr || wait == nullptr) return;
  gloo.wait = reinterpret_cast<Wait>(*wait);
  gloo.wait_slot = wait - static_cast<void**>(works) - kTableHeading;
  gloo.library = ImageSearch{.address = table}.run().found;
  const auto hook = [&]<typename Function>(const char* symbol, Function& next, Function own) {
    std::array<char, 256> name{};
    snprintf(name.data(), name.size(), "_ZN4c10d16ProcessGroupGloo%s", symbol);
    void** slot = slot_of(table, mpi::find_symbol(handle, name.data()));
    if (slot == nullptr) return;
    next = reinterpret_cast<Function>(*slot);
    Image(gloo.library).store(slot, reinterpret_cast<void*>(own));
  };
  hook("D0Ev", gloo.destroy, &destroy_group);
  [&]<std::size_t... kIndex>(std::index_sequence<kIndex...>) {
    (hook(kCollectives[kIndex].symbol, gloo.next[kIndex], &post<kIndex>), ...);
  }
  (std::make_index_sequence<std::size(kCollectives)>());
}

}  // namespace rankscope::recorder::pytorch
