// Plays one rank's script as CUDA calls, NVTX ranges and GPU work: simulated_replay FOLDER. The
// script is FOLDER/RANK.script, which tests/support/replay.py writes. GPU work has the script's own
// times, from a start that all ranks agree on. The host runs ahead of it, as fast as it can.
#include <cuda_runtime_api.h>
#include <cupti.h>
#include <nvtx3/nvToolsExtPayload.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <mutex>
#include <sstream>
#include <thread>
#include <utility>

#include "tests/support/simulated_cuda/simulation.hpp"

namespace {

using simulated::Activity;
using simulated::now_ns;

// Runs what it is given on a thread of its own, while the caller waits.
class Worker {
 public:
  Worker() {
    std::thread([this] {
      for (std::unique_lock lock(mutex_);; changed_.notify_all()) {
        changed_.wait(lock, [this] { return job_ != nullptr; });
        std::exchange(job_, nullptr)();
      }
    }).detach();
  }
  void run(std::function<void()> job) {
    std::unique_lock lock(mutex_);
    job_ = std::move(job);
    changed_.notify_all();
    changed_.wait(lock, [this] { return job_ == nullptr; });
  }

 private:
  std::function<void()> job_;
  std::mutex mutex_;
  std::condition_variable changed_;
};

// The payloads of NCCL 2.25 and later.
struct Payload {
  std::uint64_t comm = 0;
  std::size_t bytes = 0;
  int peer = 0, size = 0, rank = 0, key = 0;
};

class Replay {
 public:
  Replay(std::filesystem::path folder, int rank) : folder_(std::move(folder)), rank_(rank) {
    for (const auto domain : {CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API}) {
      const char* name = nullptr;
      for (std::uint32_t id = 1; id < 1000; ++id) {
        if (cuptiGetCallbackName(domain, id, &name) != CUPTI_SUCCESS) continue;
        const std::string whole = name;
        const auto kind =
            domain == CUPTI_CB_DOMAIN_DRIVER_API ? Activity::kDriverCall : Activity::kRuntimeCall;
        calls_.try_emplace(whole.substr(0, whole.find('_')), kind, id);
      }
    }
    define_schema("collective", {{"Message size [bytes]", NVTX_PAYLOAD_ENTRY_TYPE_SIZE,
                                  offsetof(Payload, bytes)}});
    define_schema("transfer",
                  {{"Message size [bytes]", NVTX_PAYLOAD_ENTRY_TYPE_SIZE, offsetof(Payload, bytes)},
                   {"Peer rank", NVTX_PAYLOAD_ENTRY_TYPE_INT, offsetof(Payload, peer)}});
    define_schema("set-up", {{"No. of ranks", NVTX_PAYLOAD_ENTRY_TYPE_INT, offsetof(Payload, size)},
                             {"Rank", NVTX_PAYLOAD_ENTRY_TYPE_INT, offsetof(Payload, rank)},
                             {"Key", NVTX_PAYLOAD_ENTRY_TYPE_INT, offsetof(Payload, key)}});
  }

  // A line is a thread's number, a verb, its numbers, and perhaps a name.
  void play(const std::string& line) {
    std::istringstream words(line);
    int thread = 0;
    std::string verb;
    words >> thread >> verb;
    if (thread == 0) return act(verb, words);
    if (!workers_.contains(thread)) workers_[thread] = new Worker;
    workers_[thread]->run([&] { act(verb, words); });
  }

 private:
  struct Entry {
    const char* name;
    std::uint64_t type;
    std::size_t offset;
  };

  void define_schema(const std::string& name, const std::vector<Entry>& others) {
    std::vector<nvtxPayloadSchemaEntry_t> entries{
        {0, NVTX_PAYLOAD_ENTRY_TYPE_UINT64, "NCCL communicator ID"}};
    for (const Entry& entry : others)
      entries.push_back({.type = entry.type, .name = entry.name, .offset = entry.offset});
    const nvtxPayloadSchemaAttr_t schema{.fieldMask = NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_TYPE |
                                                      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_ENTRIES |
                                                      NVTX_PAYLOAD_SCHEMA_ATTR_FIELD_NUM_ENTRIES,
                                         .type = NVTX_PAYLOAD_SCHEMA_TYPE_STATIC,
                                         .entries = entries.data(),
                                         .numEntries = entries.size()};
    schemas_[name] = nvtxPayloadSchemaRegister(nccl_, &schema);
  }

  static std::string rest_of(std::istream& words) {
    std::string name;
    std::getline(words >> std::ws, name);
    return name;
  }

  void act(const std::string& verb, std::istream& words) {
    std::int64_t number = 0;
    if (verb == "push") {
      nvtxRangePushA(rest_of(words).c_str());
    } else if (verb == "pop") {
      nvtxRangePop();
    } else if (verb == "enter" || verb == "leave") {
      enter_or_leave_nccl(verb == "enter", words);
    } else if (verb == "call" && words >> number) {
      const auto [kind, id] = calls_.at(rest_of(words));
      correlations_[number] = simulated::Call(kind, id).correlation();
    } else if (verb == "work") {
      add_work(words);
    } else if (verb == "start") {
      start(words);
    } else if (verb == "until" && words >> number) {
      std::this_thread::sleep_for(
          std::chrono::nanoseconds(static_cast<std::int64_t>(zero_ns_ + number - now_ns())));
    } else {
      std::abort();
    }
  }

  void enter_or_leave_nccl(bool enters, std::istream& words) {
    std::string schema;
    Payload payload;
    words >> schema >> payload.comm >> payload.bytes >> payload.peer >> payload.size >>
        payload.rank >> payload.key;
    const std::string name = rest_of(words);
    const nvtxPayloadData_t data{schemas_[schema], sizeof payload, &payload};
    if (!enters) {
      return static_cast<void>(data.schemaId != 0 ? nvtxRangePopPayload(nccl_, &data, 1)
                                                  : nvtxDomainRangePop(nccl_));
    }
    nvtxEventAttributes_t event{
        .version = NVTX_VERSION, .size = sizeof event, .messageType = NVTX_MESSAGE_TYPE_ASCII};
    event.message.ascii = name.c_str();
    if (data.schemaId != 0) {
      event.payloadType = NVTX_PAYLOAD_TYPE_EXT;
      event.reserved0 = 1;
      event.payload.ullValue = reinterpret_cast<std::uintptr_t>(&data);
    }
    nvtxDomainRangePushEx(nccl_, &event);
  }

  void add_work(std::istream& words) {
    Activity work;
    std::string kind;
    std::int64_t call = 0;
    words >> kind >> work.type >> call >> work.stream >> work.start_ns >> work.end_ns >>
        work.bytes >> work.graph;
    work.kind = kind == "kernel" ? Activity::kKernel
                : kind == "copy" ? Activity::kCopy
                                 : Activity::kMemset;
    work.name = rest_of(words);
    work.correlation = correlations_[call];
    work.start_ns += zero_ns_;
    work.end_ns += zero_ns_;
    if (work.start_ns < now_ns()) simulated::broke_rule("the replay's host fell behind its GPU");
    simulated::record(work);
  }

  void start(std::istream& words) {
    int ranks = 0;
    std::uint64_t lead_ns = 0;
    words >> ranks >> lead_ns;
    simulated::initialise();
    std::filesystem::create_symlink(std::to_string(now_ns()),
                                    folder_ / (std::to_string(rank_) + ".ready"));
    for (int rank = 0; rank < ranks; ++rank) {
      const std::filesystem::path link = folder_ / (std::to_string(rank) + ".ready");
      while (!is_symlink(link)) usleep(1000);
      zero_ns_ = std::max<std::uint64_t>(zero_ns_, std::stoull(read_symlink(link)) + lead_ns);
    }
  }

  std::filesystem::path folder_;
  int rank_;
  nvtxDomainHandle_t nccl_ = nvtxDomainCreateA("NCCL");
  std::map<std::string, std::uint64_t> schemas_;
  std::map<std::string, std::pair<Activity::Kind, std::uint32_t>> calls_;
  std::map<std::int64_t, std::uint32_t> correlations_;
  std::map<int, Worker*> workers_;  // They outlive main().
  std::uint64_t zero_ns_ = 0;
};

}  // namespace

int main(int count, char** words) try {
  const char* rank =
      std::getenv("RANK") != nullptr ? std::getenv("RANK") : std::getenv("SLURM_PROCID");
  if (count != 2 || rank == nullptr) return 2;
  setenv("CUDA_VISIBLE_DEVICES", rank, 1);
  Replay replay(words[1], std::stoi(rank));
  std::ifstream script(std::filesystem::path(words[1]) / (std::string(rank) + ".script"));
  for (std::string line; std::getline(script, line);) replay.play(line);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
