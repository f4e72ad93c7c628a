// Programs that look for MPI by themselves. Exporting MPI's names must not make one believe in an
// MPI that is not there, and one that takes its functions from a dlopen() handle should be
// recorded.
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "runtime/recorder/mpi/dispatch.hpp"
#include "runtime/recorder/mpi/lookup.hpp"
#include "runtime/recorder/openmp/team.hpp"
#include "runtime/recorder/pytorch/pytorch.hpp"
#include "runtime/recorder/recorder.hpp"

// dlsym() looks at its return address, for RTLD_NEXT and to find the caller's scope. So the
// recorder's only chooses a function, and jumps to it with the stack as it was.
#ifndef __SANITIZE_THREAD__  // which calls dlsym before instrumented code can run
asm(".pushsection .text\n.globl dlsym\n.type dlsym, %function\n.balign 16\ndlsym:\n.cfi_startproc\n"
#if defined(__x86_64__)
    "endbr64\n"
    "subq $24, %rsp\n.cfi_adjust_cfa_offset 24\n"
    "movq %rdi, (%rsp)\nmovq %rsi, 8(%rsp)\nmovq 24(%rsp), %rdx\n"
    "call rankscope_choose_dlsym\n"
    "movq (%rsp), %rdi\nmovq 8(%rsp), %rsi\n"
    "addq $24, %rsp\n.cfi_adjust_cfa_offset -24\n"
    "jmp *%rax\n"
#elif defined(__aarch64__)
    "hint 34\n"
    "stp x29, x30, [sp, -32]!\n.cfi_adjust_cfa_offset 32\n.cfi_rel_offset x30, 8\n"
    "stp x0, x1, [sp, 16]\nmov x2, x30\n"
    "bl rankscope_choose_dlsym\n"
    "mov x16, x0\nldp x0, x1, [sp, 16]\n"
    "ldp x29, x30, [sp], 32\n.cfi_adjust_cfa_offset -32\n.cfi_restore x30\n"
    "br x16\n"
#endif
    ".cfi_endproc\n.size dlsym, . - dlsym\n.popsection\n");
#endif

namespace rankscope::recorder::mpi {
namespace {

void* own_entry(void* /*handle*/, const char* name) { return address_of(entry_named(name)); }

// The lookup that the program would have made, which fails and sets dlerror().
void* missing_entry(void* /*handle*/, const char* name) {
  // RTLD_NEXT searches after its caller. The volatile prevents a tail call, so that is the
  // recorder.
  void* volatile address = next_dlsym()(RTLD_NEXT, name);
  return address;
}

Dlsym choose_for_mpi(void* handle, const char* name, const void* caller) {
  using Reach = Definition::Reach;
  const bool by_scope = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
  void* found = by_scope ? own_entry(handle, name) : find_symbol(handle, name);
  if (found == own_entry(handle, name)) {
    const bool exists = Definition(name, caller, Reach::kCallersScope).address() != nullptr;
    const bool comes_first = handle != RTLD_NEXT && find_symbol(RTLD_DEFAULT, name) != found;
    return exists || comes_first ? next_dlsym() : missing_entry;
  }
  // A tool or ABI shim looks up the function behind its own, and must get just that: our entry
  // would lead back to it. Tools ask for the PMPI name, or are themselves our next definition.
  const bool leads_there = found != nullptr && name[0] == 'M' && tracing(wire::kMpi) &&
                           Definition(name, nullptr).address() == found;
  return leads_there ? own_entry : next_dlsym();
}

// Sets to null the weak references that only the recorder satisfies.
void unbind_weak_references(const Image& image, auto is_defined) {
  image.for_each_import(
      Image::Imports::kAddresses, [&](const auto& symbol, const char* name, void** slot) {
        if (ELF64_ST_BIND(symbol.st_info) != STB_WEAK) return;
        const std::uint32_t entry = entry_named(name);
        if (entry != kEntryCount && *slot == address_of(entry) && !is_defined(name))
          image.store(slot, nullptr);
      });
}

// The loader holds its lock around this.
[[maybe_unused]] void prepare_new_file(const void* address) {
  static std::size_t files_added = 0;
  static std::size_t opened_index = 0;
  const ImageSearch search = ImageSearch{.address = address}.run();
  if (search.found.dlpi_phdr == nullptr) return;
  // dlopen() lists the file that it was asked for first, and all that it loads may use that one's
  // libraries.
  if (const std::size_t added =
          search.found.dlpi_adds - std::exchange(files_added, search.found.dlpi_adds);
      added > 0) {
    opened_index = search.count - std::min(added, search.count);
  }
  openmp::hook_gomp(Image(search.found));
  unbind_weak_references(Image(search.found), [&](const char* name) {
    if (opened_index == 0) return find_symbol(RTLD_NEXT, name) != nullptr;
    const auto can_see = [&](const void* place) {
      return Definition(name, place, Definition::Reach::kCallersScope).address() != nullptr;
    };
    return can_see(Image(ImageSearch{.index = opened_index}.run().found).address()) ||
           can_see(address);
  });
}

// For the files that never call __gmon_start__.
[[gnu::constructor]] void unbind_in_linked_files() {
  const int saved_errno = errno;
  const auto visit = [](dl_phdr_info* info, std::size_t /*size*/, void* /*data*/) {
    unbind_weak_references(
        Image(*info), [](const char* name) { return find_symbol(RTLD_NEXT, name) != nullptr; });
    return 0;
  };
  dl_iterate_phdr(visit, nullptr);
  errno = saved_errno;
}

}  // namespace

#ifndef __SANITIZE_THREAD__
// Every file calls this, where it is defined, after it is relocated and before its constructors
// run. It is meant for gprof, whose programs define it themselves.
extern "C" [[gnu::visibility("default")]] void __gmon_start__() {
  const int saved_errno = errno;
  prepare_new_file(__builtin_return_address(0));
  errno = saved_errno;
}
#endif

extern "C" [[gnu::used]] Dlsym rankscope_choose_dlsym(void* handle, const char* name,
                                                      const void* caller) {
  if (const auto listener = gpu_listener.cupti_looked_up.load()) listener(name);
  // Sanitizers come here before their own strncmp() works.
  const char* rest = name[0] == 'P' ? name + 1 : name;
  if (rest[0] == 'y' && std::string_view(name) == "PyInit__C" && pytorch::take_module(handle))
    return [](void* /*handle*/, const char* /*name*/) {
      return reinterpret_cast<void*>(pytorch::initialise_module);
    };
  const bool may_be_mpi = rest[0] == 'M' && rest[1] == 'P' && rest[2] == 'I';
  if (!may_be_mpi || entry_named(name) == kEntryCount) return next_dlsym();
  const int saved_errno = errno;
  const Dlsym chosen = choose_for_mpi(handle, name, caller);
  errno = saved_errno;
  return chosen;
}

}  // namespace rankscope::recorder::mpi
