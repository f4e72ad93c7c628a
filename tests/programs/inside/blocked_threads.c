// Each thread is blocked in its own way for a second. It fails if any call is interrupted.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int ends[2];

static void* result_of(int is_good) {
  if (!is_good) abort();
  return NULL;
}

static void* on_lock(void* unused) {
  (void)unused;
  return result_of(pthread_mutex_lock(&lock) == 0);
}

static void* on_pipe(void* unused) { return result_of(read(ends[0], &unused, 1) == 1); }

static void* on_events(void* unused) {
  (void)unused;
  struct epoll_event event;
  return result_of(epoll_wait(epoll_create1(0), &event, 1, 1000) == 0);
}

// An array of unknown size makes it keep a frame pointer, which the kernel does not tell.
__attribute__((noinline)) static int with_array(int count) {
  volatile char array[count];
  array[0] = 0;
  return poll(NULL, 0, 1000) + array[0];
}

static void* with_frame_pointer(void* unused) {
  return result_of(with_array(unused == NULL ? 4000 : 1) == 0);
}

static void* on_child(void* unused) {
  (void)unused;
  const pid_t child = fork();
  if (child == 0) _exit((int)sleep(1));
  return result_of(waitpid(child, NULL, 0) == child);
}

int main(void) {
  void* (*const bodies[])(void*) = {on_lock, on_pipe, on_events, with_frame_pointer, on_child};
  enum { kCount = sizeof bodies / sizeof *bodies };
  pthread_t threads[kCount];
  result_of(pipe(ends) == 0 && pthread_mutex_lock(&lock) == 0);
  for (int index = 0; index < kCount; ++index)
    pthread_create(&threads[index], NULL, bodies[index], NULL);
  result_of(usleep(1000000) == 0 && pthread_mutex_unlock(&lock) == 0 && write(ends[1], "", 1) == 1);
  for (int index = 0; index < kCount; ++index) pthread_join(threads[index], NULL);
  return 0;
}
