// file_calls SCENE: known calls on files in the working folder. It fails if one gives a wrong
// result.
#define _GNU_SOURCE  // NOLINT(bugprone-reserved-identifier)
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "%d\n", __LINE__), abort()))

static char block[4096];
static int shared_file;

static int create(const char* name) { return open(name, O_RDWR | O_CREAT | O_TRUNC, 0640); }

static void posix(void) {
  const int file = create("posix.dat");
  const struct iovec halves[] = {{block, 10}, {block, 20}};
  for (int count = 0; count < 100; ++count) CHECK(write(file, block, 1000) == 1000);
  CHECK(pwrite(file, block, 7, 0) == 7 && writev(file, halves, 2) == 30 && fsync(file) == 0);
  CHECK(lseek(file, 0, SEEK_SET) == 0 && pread(file, block, 5, 0) == 5);
  const int copy = dup(file);
  while (read(copy, block, sizeof block) > 0) continue;
  CHECK(close(copy) == 0 && close(file) == 0);
  CHECK(open("absent", O_RDONLY) == -1 && errno == ENOENT);
  CHECK(write(file, block, 1) == -1 && errno == EBADF);
  // Its number is used again, by something that is no file.
  CHECK(closedir(fdopendir(open(".", O_RDONLY))) == 0);
  int pair[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 && write(pair[0], block, 99) == 99);
  CHECK(close(create("password=hunter2")) == 0);
}

static void streams(void) {
  FILE* stream = fopen("streams.txt", "w+");
  CHECK(fprintf(stream, "%d %.1f %s\n", 12, 3.5, "abc") == 11 && fputs("line\n", stream) >= 0);
  for (int count = 0; count < 10000; ++count) CHECK(fputc('x', stream) == 'x');
  CHECK(fwrite(block, 8, 100, stream) == 100 && fflush(stream) == 0);
  CHECK(fseek(stream, 0, SEEK_SET) == 0 && fgets(block, 100, stream) == block);
  CHECK(strcmp(block, "12 3.5 abc\n") == 0 && fscanf(stream, "%9s", block) == 1);
  CHECK(strcmp(block, "line") == 0 && fread(block, 1, 1001, stream) == 1001);
  while (fgetc(stream) != EOF) continue;
  CHECK(fclose(stream) == 0);
}

static volatile sig_atomic_t handled;

static void write_in_handler(int number) {
  (void)number;
  const int file = open("handler.dat", O_WRONLY | O_CREAT | O_APPEND, 0600);
  if (write(file, block, 1) != 1 || close(file) != 0) abort();
  handled = handled + 1;
}

static void* write_many(void* unused) {
  for (int count = 0; count < 20000; ++count) CHECK(write(shared_file, block, 1) == 1);
  return unused;
}

static void crowded(void) {
  shared_file = create("shared.dat");
  pthread_t other;
  pthread_create(&other, NULL, write_many, NULL);
  write_many(NULL);
  pthread_join(other, NULL);
  signal(SIGALRM, write_in_handler);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
  while (handled < 200) CHECK(close(open("/dev/null", O_RDONLY)) == 0);
  signal(SIGALRM, SIG_IGN);
  // The first child shares the parent's memory, but not its descriptors.
  if (vfork() == 0) _exit(close(shared_file));  // NOLINT
  if (fork() == 0) _exit(write_many(NULL) != NULL);
  while (wait(NULL) > 0) continue;
  write_many(NULL);
  raise(SIGKILL);
}

static void confined(void) {
  const int file = create("before.dat");
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpid, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
  CHECK(close(file) == 0 && close(create("after.dat")) == 0);
  _exit(0);
}

// Prints the nanoseconds that one call takes.
static void timed(int is_stream) {
  enum { kCalls = 2000000 };
  FILE* stream = fopen("/dev/null", "w");
  const int file = fileno(stream);
  struct timespec start;
  struct timespec end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  for (int count = 0; count < kCalls; ++count)
    CHECK(is_stream ? fputc('x', stream) == 'x' : write(file, block, 1) == 1);
  clock_gettime(CLOCK_MONOTONIC, &end);
  printf(
      "%f\n",
      ((double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec)) / kCalls);
}

int main(int count, char** words) {
  CHECK(count == 2);
  if (strcmp(words[1], "posix") == 0) posix();
  if (strcmp(words[1], "streams") == 0) streams();
  if (strcmp(words[1], "crowded") == 0) crowded();
  if (strcmp(words[1], "confined") == 0) confined();
  if (strncmp(words[1], "timed", 5) == 0) timed(strcmp(words[1], "timed-fputc") == 0);
  for (int index = 0; strcmp(words[1], "many") == 0 && index < 1500; ++index) {
    snprintf(block, sizeof block, "many-%d", index);
    CHECK(write(create(block), block, 1) == 1);
  }
  return 0;
}
