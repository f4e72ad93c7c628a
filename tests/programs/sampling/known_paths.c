// known_paths SECONDS SCENE...: spends that much CPU time in each scene, in turn.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#if defined(__clang__)
#define OWN_FRAME __attribute__((noinline))
#else
#define OWN_FRAME __attribute__((noipa))
#endif

static double seconds;

OWN_FRAME void seventy(void) { spin(seconds * 0.7 / 4); }
OWN_FRAME void thirty(void) { spin(seconds * 0.3 / 4); }
OWN_FRAME void in_child(void) { spin(seconds); }
OWN_FRAME void in_handler(int signal) {
  (void)signal;
  spin(seconds);
}
OWN_FRAME void* in_thread(void* unused) {
  spin(seconds);
  return unused;
}

OWN_FRAME void split(void) {
  for (int round = 0; round < 4; ++round) {
    seventy();
    thirty();
  }
}

// An over-aligned array beside one of variable length needs DWARF expressions to unwind.
OWN_FRAME void realigned(int length) {
  _Alignas(64) char fixed[64];
  char variable[length];
  __asm__ volatile("" : : "r"(fixed), "r"(variable) : "memory");
  spin(seconds);
}

OWN_FRAME void huge_frame(void) {
  char array[1 << 17];
  __asm__ volatile("" : : "r"(array) : "memory");
  spin(seconds);
}

OWN_FRAME void read_clock(void) {
  struct timespec time;
  for (const double end = thread_seconds() + seconds; thread_seconds() < end;) {
    for (int call = 0; call < 10000; ++call) clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  }
}

OWN_FRAME int play(const char* scene) {
  pthread_t thread;
  char go = 0;
  if (strcmp(scene, "split") == 0) {
    split();
  } else if (strcmp(scene, "wait") == 0) {
    return read(STDIN_FILENO, &go, 1) < 0;
  } else if (strcmp(scene, "thread") == 0) {
    return pthread_create(&thread, NULL, in_thread, NULL) || pthread_join(thread, NULL);
  } else if (strcmp(scene, "child") == 0) {
    if (fork() != 0) return wait(NULL) < 0;
    in_child();
    _exit(0);
  } else if (strcmp(scene, "signal") == 0) {
    return signal(SIGUSR1, in_handler) == SIG_ERR || raise(SIGUSR1);
  } else if (strcmp(scene, "realigned") == 0) {
    realigned((int)strlen(scene));
  } else if (strcmp(scene, "huge") == 0) {
    huge_frame();
  } else if (strcmp(scene, "clock") == 0) {
    read_clock();
  } else {
    void* plugin = dlopen(scene, RTLD_NOW);
    if (plugin == NULL) return 1;
    ((void (*)(double))dlsym(plugin, "in_plugin"))(seconds);
    return dlclose(plugin);
  }
  return 0;
}

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  seconds = strtod(argv[1], NULL);
  for (int scene = 2; scene < argc; ++scene) {
    if (play(argv[scene]) != 0) return 1;
  }
  return 0;
}
