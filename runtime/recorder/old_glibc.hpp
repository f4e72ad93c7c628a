// Included before every file of the recorder. It asks for the oldest version of each symbol that
// glibc has re-issued, so that a recorder built here also loads in an older container.
#pragma once

#include <features.h>

#if defined(__GLIBC__) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#if defined(__x86_64__)
#define RANKSCOPE_PIN(symbol, on_x86_64) __asm__(".symver " #symbol "," #symbol "@GLIBC_" on_x86_64)
#elif defined(__aarch64__)
#define RANKSCOPE_PIN(symbol, on_x86_64) __asm__(".symver " #symbol "," #symbol "@GLIBC_2.17")
#endif
#endif

#ifdef RANKSCOPE_PIN
RANKSCOPE_PIN(dladdr, "2.2.5");
RANKSCOPE_PIN(dlclose, "2.2.5");
RANKSCOPE_PIN(dlerror, "2.2.5");
RANKSCOPE_PIN(dlopen, "2.2.5");
RANKSCOPE_PIN(dlvsym, "2.2.5");
RANKSCOPE_PIN(dlinfo, "2.3.3");
RANKSCOPE_PIN(pthread_create, "2.2.5");
RANKSCOPE_PIN(pthread_detach, "2.2.5");
RANKSCOPE_PIN(pthread_getspecific, "2.2.5");
RANKSCOPE_PIN(pthread_join, "2.2.5");
RANKSCOPE_PIN(pthread_key_create, "2.2.5");
RANKSCOPE_PIN(pthread_mutex_trylock, "2.2.5");
RANKSCOPE_PIN(pthread_once, "2.2.5");
RANKSCOPE_PIN(pthread_setname_np, "2.12");
RANKSCOPE_PIN(pthread_setspecific, "2.2.5");
RANKSCOPE_PIN(pthread_sigmask, "2.2.5");
#endif
