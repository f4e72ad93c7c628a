#include "runtime/recorder/cupti/absence.hpp"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <array>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

#include "runtime/recorder/recorder.hpp"
#include "runtime/recorder/session.hpp"

namespace rankscope::recorder::cupti {
namespace {

constinit std::atomic<bool> injected = false;

template <typename Value>
bool read_at(int fd, std::uint64_t offset, Value& value) {
  return pread(fd, &value, sizeof(value), static_cast<off_t>(offset)) == sizeof(value);
}

// nvcc links the CUDA runtime statically, so only the name of a section gives such a program away.
bool program_has_gpu_code() {
  const int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  Elf64_Ehdr file{};
  Elf64_Shdr table{};
  std::array<char, 2048> names{};
  ssize_t bytes = 0;
  if (read_at(fd, 0, file) && read_at(fd, file.e_shoff + file.e_shstrndx * sizeof(table), table)) {
    bytes = pread(fd, names.data(), names.size(), static_cast<off_t>(table.sh_offset));
  }
  close(fd);
  constexpr std::string_view kSection = ".nv_fatbin";
  return bytes > 0 && memmem(names.data(), bytes, kSection.data(), kSection.size()) != nullptr;
}

__attribute__((destructor)) void explain_absence() {
  if (injected.load() || fork_generation != 1 || !tracing(wire::kCuda)) return;
  const ErrnoGuard guard;
  // Where another tool is injected, the job has a note already.
  const char* injection = getenv("CUDA_INJECTION64_PATH");
  if (injection != nullptr && strstr(injection, "librankscope") == nullptr) return;
  const bool tried_driver = loaded_library("libcuda.so") != nullptr;
  const bool has_driver = access("/proc/driver/nvidia", F_OK) == 0;
  if (tried_driver && is_under_nsight()) {
    note_in_use();
  } else if (tried_driver && injection == nullptr) {
    note("cuda-not-started",
         "no GPU data from a process: CUDA_INJECTION64_PATH was taken out of its environment");
  } else if (tried_driver && has_driver) {
    note("cuda-not-started",
         "no GPU data from a process: it loaded the CUDA driver, but saw no GPU or used none");
  } else if (!has_driver && (tried_driver || loaded_library("libcudart") != nullptr ||
                             loaded_library("libnccl") != nullptr || program_has_gpu_code())) {
    note("no-gpu-driver",
         "no GPU data: the program is built for CUDA, but its node has no NVIDIA driver");
  }
}

}  // namespace

// Nsight's launchers mark the processes that they start.
bool is_under_nsight() {
  return getenv("NSYS_PROFILING_SESSION_ID") != nullptr ||
         getenv("NV_NSIGHT_INJECTION_TRANSPORT_TYPE") != nullptr;
}

void note_in_use() {
  note("cupti-in-use",
       "no GPU data: CUPTI is left to another profiler, such as torch.profiler or Nsight");
}

bool claim_injection() { return tracing(wire::kCuda) && !injected.exchange(true); }

const char* loaded_library(std::string_view prefix) {
  struct Search {
    std::string_view prefix;
    const char* found;
  } search{prefix, nullptr};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
        auto& wanted = *static_cast<Search*>(data);
        const char* slash = strrchr(library->dlpi_name, '/');
        const char* name = slash != nullptr ? slash + 1 : library->dlpi_name;
        if (strncmp(name, wanted.prefix.data(), wanted.prefix.size()) != 0) return 0;
        wanted.found = library->dlpi_name;
        return 1;
      },
      &search);
  return search.found;
}

void note_formatted(NoteCode code, const char* format, ...) {
  std::array<char, 900> text{};
  va_list values;
  va_start(values, format);
  vsnprintf(text.data(), text.size(), format, values);
  va_end(values);
  note(code, text.data());
}

}  // namespace rankscope::recorder::cupti
