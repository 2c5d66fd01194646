#pragma once

#include <dlfcn.h>

/// Calls the stand-in's runtime as another user of CANN would. The arguments' types give the C signature.
template <class... Arguments>
int call_runtime(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen(STANDIN_FOLDER "/libacl_rt.so", RTLD_LAZY), name);
  return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
}
