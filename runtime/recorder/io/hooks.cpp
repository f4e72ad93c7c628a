// libc's functions on files. Its own calls among them cannot be hooked, so each is counted once.
// Hooks get their public names in assembly, since the headers rename or inline many of them.
#include <dirent.h>
#include <dlfcn.h>
#include <sys/prctl.h>

#include <cstdarg>
#include <cstdio>
#include <cstring>

#include "runtime/recorder/io/files.hpp"
#include "runtime/recorder/mpi/lookup.hpp"

// Every argument is an integer or a pointer in a register, so six words stand for any of them.
#define RANKSCOPE_WORDS Word a, Word b, Word c, Word d, Word e, Word f

// Each row has a name, and how its hook counts the call.
// clang-format off
#define RANKSCOPE_IO_HOOKS(X) \
  X(open, opening()) X(open64, opening()) X(__open_2, opening()) X(__open64_2, opening()) \
  X(openat, opening()) X(openat64, opening()) \
  X(__openat_2, opening()) X(__openat64_2, opening()) \
  X(creat, opening()) X(creat64, opening()) \
  X(close, closing(a, kClose)) X(closedir, closing(a != 0 ? dirfd(to<DIR>(a)) : -1, kClose)) \
  X(dup2, replacing(a, b)) X(dup3, replacing(a, b)) \
  X(read, moving(a, kRead)) X(__read_chk, moving(a, kRead)) X(readv, moving(a, kRead)) \
  X(pread, moving(a, kRead)) X(pread64, moving(a, kRead)) \
  X(__pread_chk, moving(a, kRead)) X(__pread64_chk, moving(a, kRead)) \
  X(preadv, moving(a, kRead)) X(preadv64, moving(a, kRead)) \
  X(preadv2, moving(a, kRead)) X(preadv64v2, moving(a, kRead)) \
  X(write, moving(a, kWrite)) X(writev, moving(a, kWrite)) \
  X(pwrite, moving(a, kWrite)) X(pwrite64, moving(a, kWrite)) \
  X(pwritev, moving(a, kWrite)) X(pwritev64, moving(a, kWrite)) \
  X(pwritev2, moving(a, kWrite)) X(pwritev64v2, moving(a, kWrite)) \
  X(sendfile, moving(a, kWrite)) X(sendfile64, moving(a, kWrite)) \
  X(copy_file_range, moving(c, kWrite)) \
  X(lseek, timed(a, kSeek, no_bytes)) X(lseek64, timed(a, kSeek, no_bytes)) \
  X(fsync, timed(a, kSync, no_bytes)) X(fdatasync, timed(a, kSync, no_bytes)) \
  X(fopen, opening_stream(0)) X(fopen64, opening_stream(0)) \
  X(freopen, opening_stream(c)) X(freopen64, opening_stream(c)) \
  X(fclose, closing(descriptor_of(a), kStreamClose)) \
  X(fread, items(d, kStreamRead, b, c)) X(fread_unlocked, items(d, kStreamRead, b, c)) \
  X(__fread_chk, items(e, kStreamRead, c, d)) \
  X(fwrite, items(d, kStreamWrite, b, c)) X(fwrite_unlocked, items(d, kStreamWrite, b, c)) \
  X(fgetc, text(a, kStreamRead, 1)) X(getc, text(a, kStreamRead, 1)) \
  X(_IO_getc, text(a, kStreamRead, 1)) \
  X(fputc, text(b, kStreamWrite, 1)) X(putc, text(b, kStreamWrite, 1)) \
  X(_IO_putc, text(b, kStreamWrite, 1)) X(putchar, text(output(), kStreamWrite, 1)) \
  X(fputs, text(b, kStreamWrite, std::strlen(to<char>(a)))) \
  X(puts, text(output(), kStreamWrite, std::strlen(to<char>(a)) + 1)) \
  X(fgets, timed(descriptor_of(c), kStreamRead, line_bytes)) \
  X(__fgets_chk, timed(descriptor_of(d), kStreamRead, line_bytes)) \
  X(getline, moving(descriptor_of(c), kStreamRead)) \
  X(getdelim, moving(descriptor_of(d), kStreamRead)) \
  X(__getdelim, moving(descriptor_of(d), kStreamRead)) \
  X(fseek, timed(descriptor_of(a), kStreamSeek, no_bytes)) \
  X(fseeko, timed(descriptor_of(a), kStreamSeek, no_bytes)) \
  X(fseeko64, timed(descriptor_of(a), kStreamSeek, no_bytes)) \
  X(fflush, timed(descriptor_of(a), kStreamFlush, no_bytes)) \
  X(vfprintf, printing(a)) X(__vfprintf_chk, printing(a)) \
  X(vprintf, printing(output())) X(__vprintf_chk, printing(output())) \
  X(vfscanf, timed(descriptor_of(a), kStreamRead, no_bytes)) \
  X(__isoc99_vfscanf, timed(descriptor_of(a), kStreamRead, no_bytes)) \
  X(__isoc23_vfscanf, timed(descriptor_of(a), kStreamRead, no_bytes)) \
  X(prctl, watching(a))
// clang-format on

namespace rankscope::recorder::io {
namespace {

using Word = std::intptr_t;
using Function = Word (*)(Word, Word, Word, Word, Word, Word);

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): libc's names
#define RANKSCOPE_NUMBER(name, how) k_##name,
#define RANKSCOPE_NAME(name, how) #name,
enum Next { RANKSCOPE_IO_HOOKS(RANKSCOPE_NUMBER) kNextCount };
constexpr const char* kNextNames[] = {RANKSCOPE_IO_HOOKS(RANKSCOPE_NAME)};
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)
constinit std::atomic<Function> next_functions[kNextCount];

// An older libc lacks a few.
Word missing_function(Word, Word, Word, Word, Word, Word) {
  errno = ENOSYS;
  return -1;
}

[[gnu::noinline]] Function find_next(int which) {
  const int saved_errno = errno;
  const auto found = reinterpret_cast<Function>(mpi::find_symbol(RTLD_NEXT, kNextNames[which]));
  errno = saved_errno;
  return next_functions[which] = found != nullptr ? found : missing_function;
}

// Found beforehand, since a signal handler or a forked child cannot ask the loader.
[[gnu::constructor]] void find_next_functions() {
  for (int which = 0; which < kNextCount; ++which) find_next(which);
}

template <typename Type>
Type* to(Word word) {
  return reinterpret_cast<Type*>(word);
}

int descriptor_of(Word stream) { return stream != 0 ? to<FILE>(stream)->_fileno : -1; }
Word output() { return reinterpret_cast<Word>(stdout); }
std::int64_t no_bytes(Word /*result*/) { return 0; }
std::int64_t line_bytes(Word line) {
  return line != 0 ? static_cast<Word>(std::strlen(to<char>(line))) : 0;
}

// Such a call takes a few nanoseconds, which reading the clock would multiply.
bool stays_in_buffer(const FILE& stream, Call call, Word bytes) {
  return bytes <= (call == kStreamRead ? stream._IO_read_end - stream._IO_read_ptr
                                       : stream._IO_write_end - stream._IO_write_ptr);
}

struct Hook {
  Next which;
  void* frame;
  Word words[6];

  [[gnu::always_inline]] Word forward() const {
    Function next = next_functions[which].load(std::memory_order_relaxed);
    if (next == nullptr) next = find_next(which);
    return next(words[0], words[1], words[2], words[3], words[4], words[5]);
  }

  [[gnu::always_inline]] Word timed(File& file, Call call, auto bytes_of) const {
    TimedCall timer(call, frame);
    timer.show(file);
    const Word result = forward();
    timer.stop();
    timer.add_to(file, bytes_of(result));
    return result;
  }

  [[gnu::always_inline]] Word timed(Word descriptor, Call call, auto bytes_of) const {
    File* file = file_of(static_cast<int>(descriptor));
    return file != nullptr ? timed(*file, call, bytes_of) : forward();
  }

  [[gnu::always_inline]] Word moving(Word descriptor, Call call) const {
    return timed(descriptor, call, [](Word bytes) { return bytes; });
  }

  [[gnu::always_inline]] Word printing(Word stream) const {
    return timed(descriptor_of(stream), kStreamWrite,
                 [](Word bytes) { return static_cast<int>(bytes); });
  }

  [[gnu::always_inline]] Word buffered(Word stream, Call call, Word bytes, auto bytes_of) const {
    File* file = file_of(descriptor_of(stream));
    if (file == nullptr) return forward();
    if (!stays_in_buffer(*to<FILE>(stream), call, bytes)) return timed(*file, call, bytes_of);
    count(*file, call, bytes);
    return forward();
  }

  [[gnu::always_inline]] Word items(Word stream, Call call, std::size_t size,
                                    std::size_t number) const {
    return buffered(stream, call, static_cast<Word>(size * number),
                    [&](Word done) { return static_cast<Word>(size * done); });
  }

  [[gnu::always_inline]] Word text(Word stream, Call call, std::size_t length) const {
    const auto bytes = static_cast<Word>(length);
    return buffered(stream, call, bytes,
                    [&](Word result) { return static_cast<int>(result) == EOF ? 0 : bytes; });
  }

  Word opening(Call call, auto descriptor_in) const {
    if (!is_on || is_in_recorder) return forward();
    TimedCall timer(call, frame);
    const Word result = forward();
    timer.stop();
    if (File* file = opened(descriptor_in(result))) timer.add_to(*file, 0);
    return result;
  }

  Word opening() const {
    return opening(kOpen, [](Word result) { return static_cast<int>(result); });
  }

  Word opening_stream(Word old_stream) const {
    closed(release(descriptor_of(old_stream)));
    return opening(kStreamOpen, descriptor_of);
  }

  Word closing(Word descriptor, Call call) const {
    File* file = release(static_cast<int>(descriptor));
    const Word result = file != nullptr && is_counting() ? timed(*file, call, no_bytes) : forward();
    closed(file);
    return result;
  }

  Word replacing(Word from, Word onto) const {
    const Word result = forward();
    if (static_cast<int>(from) != static_cast<int>(onto)) closed(release(static_cast<int>(onto)));
    return result;
  }

  // A program that confines itself may be killed for the recorder's own system calls.
  Word watching(Word word) const {
    const auto option = static_cast<int>(word);
    if (option == PR_SET_SECCOMP || option == PR_SET_NO_NEW_PRIVS) stop();
    if (option == PR_SET_PTRACER && !is_in_recorder) has_chosen_tracer = true;
    return forward();
  }
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): libc's names
#pragma GCC visibility push(default)

#define RANKSCOPE_DEFINE(name, how)                                            \
  Word hook_##name(RANKSCOPE_WORDS) asm(#name);                                \
  Word hook_##name(RANKSCOPE_WORDS) {                                          \
    return Hook{k_##name, __builtin_frame_address(0), {a, b, c, d, e, f}}.how; \
  }
RANKSCOPE_IO_HOOKS(RANKSCOPE_DEFINE)

// A list of arguments cannot be passed on as it came, so these go to the forms that take a va_list.
#define RANKSCOPE_VARIADIC(name, listed, how, parameters, last, ...)                               \
  Word hook_##name parameters asm(#name);                                                          \
  Word hook_##name parameters {                                                                    \
    va_list rest;                                                                                  \
    va_start(rest, last);                                                                          \
    const Word result =                                                                            \
        Hook{k_##listed, __builtin_frame_address(0), {__VA_ARGS__, reinterpret_cast<Word>(&rest)}} \
            .how;                                                                                  \
    va_end(rest);                                                                                  \
    return result;                                                                                 \
  }
#define RANKSCOPE_SCANNING timed(descriptor_of(a), kStreamRead, no_bytes)
RANKSCOPE_VARIADIC(printf, vprintf, printing(output()), (Word a, ...), a, a)
RANKSCOPE_VARIADIC(__printf_chk, __vprintf_chk, printing(output()), (Word a, Word b, ...), b, a, b)
RANKSCOPE_VARIADIC(fprintf, vfprintf, printing(a), (Word a, Word b, ...), b, a, b)
RANKSCOPE_VARIADIC(__fprintf_chk, __vfprintf_chk, printing(a), (Word a, Word b, Word c, ...), c, a,
                   b, c)
RANKSCOPE_VARIADIC(fscanf, vfscanf, RANKSCOPE_SCANNING, (Word a, Word b, ...), b, a, b)
RANKSCOPE_VARIADIC(__isoc99_fscanf, __isoc99_vfscanf, RANKSCOPE_SCANNING, (Word a, Word b, ...), b,
                   a, b)
RANKSCOPE_VARIADIC(__isoc23_fscanf, __isoc23_vfscanf, RANKSCOPE_SCANNING, (Word a, Word b, ...), b,
                   a, b)

#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // namespace rankscope::recorder::io
