// What the stand-ins for CUDA's runtime, driver and CUPTI tell one another. The simulated node has
// two GPUs, whose work is only a start and an end time.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

namespace simulated {

// By default, on the clock of CUPTI's records.
std::uint64_t now_ns(clockid_t clock = CLOCK_REALTIME);

// Ends the process, so that the test fails.
[[noreturn]] void broke_rule(const char* rule);

struct Device {
  std::array<char, 16> uuid;
  std::string pci;
};
constexpr const char* kModel = "Simulated GPU";

// By ordinal, as CUDA_VISIBLE_DEVICES arranges them.
const std::vector<Device>& devices();

// Loads the injection library, the first time.
void initialise();

struct Activity {
  enum Kind {
    kRuntimeCall,
    kDriverCall,
    kKernel,
    kCopy,
    kPeerCopy,
    kMemset,
    kWait,
    kAllocation,
    kRelease,
    kOverhead,
    kDevice,
    kContext,  // which has a callback and no record
  };

  Kind kind = kKernel;
  std::uint32_t type = 0;  // CUPTI's number for the call, or the kind of copy, wait or overhead
  std::uint64_t start_ns = 0, end_ns = 0;
  std::uint32_t correlation = 0, device = 0, stream = 0, graph = 0;
  std::uint64_t bytes = 0;  // of a kernel: its dynamic shared memory
  std::uint32_t error = 0;  // that a call returned
  std::string name;
  std::array<int, 3> grid{}, block{};

  [[nodiscard]] bool runs_on_gpu() const { return kind >= kKernel && kind <= kMemset; }
};
constexpr int kRegisters = 42;
constexpr int kStaticSharedBytes = 512;

// The stand-in CUPTI sets these when it gets a subscriber.
struct Hooks {
  void (*record)(const Activity& activity);
  void (*call_back)(Activity::Kind domain, std::uint32_t id, bool enters);
};
extern Hooks hooks;

void record(const Activity& activity);

// What the tool's callback has been given, and the processor time that it took over it.
struct Deliveries {
  std::atomic<std::uint64_t> records, cpu_ns;
};
extern Deliveries deliveries;

// True while this thread is in one of the tool's callbacks.
extern thread_local bool in_callback;

// A call of the runtime or the driver, for as long as it lives.
class Call {
 public:
  Call(Activity::Kind domain, std::uint32_t id, std::uint32_t shared_correlation = 0);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  void fail(std::uint32_t error) { activity_.error = error; }
  [[nodiscard]] std::uint32_t correlation() const { return activity_.correlation; }

 private:
  Activity activity_;
};

}  // namespace simulated
