// Preloaded, this refuses every thread after the first $THREAD_LIMIT, as a limit on processes does. The real limit
// counts all of a user's processes, and does not bind root.

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                                                             void* (*body)(void*), void* argument) noexcept {
  static std::atomic<long> left = std::strtol(std::getenv("THREAD_LIMIT"), nullptr, 10);
  static const auto real = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return left-- > 0 ? real(thread, attributes, body, argument) : EAGAIN;
}
