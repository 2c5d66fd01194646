#pragma once

// Shared by the C programs. Each takes the path of a library, and runs in a folder of models.

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <onnxruntime_c_api.h>

static const OrtApiBase* base;
static const OrtApi* ort;

static void check(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, text);
  _Exit(1);
}

/// Checks the code of `status`, and that its message holds `words`. It then releases the status.
static void check_status(OrtStatus* status, OrtErrorCode code, const char* words, int line) {
  if (status == NULL) {
    check(code == ORT_OK, "the call succeeded", line);
    return;
  }
  const char* message = ort->GetErrorMessage(status);
  check(ort->GetErrorCode(status) == code && strstr(message, words) != NULL, message, line);
  ort->ReleaseStatus(status);
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check_status(ort->call, ORT_OK, "", __LINE__)
#define FAILS(call, code, words) check_status(ort->call, code, words, __LINE__)

static void load_library(int argc, char** argv) {
  CHECK(argc == 2);
  void* library = dlopen(argv[1], RTLD_NOW);
  if (library == NULL) check(0, dlerror(), __LINE__);
  const OrtApiBase* (*get_base)(void) = (const OrtApiBase* (*)(void))dlsym(library, "OrtGetApiBase");
  CHECK(get_base != NULL && dlsym(library, "OrtSessionOptionsAppendExecutionProvider_CPU") != NULL);
  base = get_base();
  ort = base->GetApi(ORT_API_VERSION);
  CHECK(ort != NULL);
}
