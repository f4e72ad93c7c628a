// Reads another process's memory, without stopping it.
#pragma once

#include <sys/uio.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

namespace rankscope::sampling {

// Gives how many bytes there were before the first page that is not mapped.
inline std::size_t read_memory(int pid, std::uint64_t address, void* to, std::size_t bytes) {
  const iovec local{to, bytes};
  const iovec remote{reinterpret_cast<void*>(address), bytes};
  return std::max<ssize_t>(process_vm_readv(pid, &local, 1, &remote, 1, 0), 0);
}

template <typename Value = std::uint64_t>
std::optional<Value> read_value(int pid, std::uint64_t address) {
  Value value{};
  if (read_memory(pid, address, &value, sizeof value) != sizeof value) return std::nullopt;
  return value;
}

}  // namespace rankscope::sampling
