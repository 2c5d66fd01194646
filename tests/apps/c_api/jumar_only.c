// What Jumar's C library does where ONNX Runtime's does more, or would crash.

#include "check.h"

typedef OrtStatus* (*AnyEntry)(void);

static void test_stubs(void) {
  OrtCustomOpDomain* domain = NULL;
  FAILS(CreateCustomOpDomain("mine", &domain), ORT_NOT_IMPLEMENTED, "CreateCustomOpDomain");
  FAILS(SessionOptionsAppendExecutionProvider_CUDA(NULL, NULL), ORT_NOT_IMPLEMENTED, "Provider_CUDA");
  FAILS(GetCompileApi()->CompileModel(NULL, NULL), ORT_NOT_IMPLEMENTED, "CompileModel");
  ort->ReleaseCustomOpDomain(NULL);
  CHECK(ort->GetTrainingApi(ORT_API_VERSION) == NULL);

  const AnyEntry* entries = (const AnyEntry*)base->GetApi(ORT_API_VERSION + 20);
  const size_t declared = sizeof(OrtApi) / sizeof(AnyEntry);
  for (size_t i = 0; i < declared; ++i) CHECK(entries[i] != NULL);
  for (size_t i = declared; i < declared + 300; ++i) {
    check_status(entries[i](), ORT_NOT_IMPLEMENTED, "added after API version", __LINE__);
  }
}

static void count_line(void* count, OrtLoggingLevel severity, const char* category, const char* id,
                       const char* location, const char* message) {
  (void)category;
  (void)location;
  if (severity == ORT_LOGGING_LEVEL_VERBOSE && strcmp(id, "mine") == 0 && strstr(message, "compiled")) ++*(int*)count;
}

static void test_options(void) {
  int compilations = 0;
  OrtEnv* env = NULL;
  OrtSessionOptions* options = NULL;
  OrtSession* session = NULL;
  OK(CreateEnvWithCustomLogger(count_line, &compilations, ORT_LOGGING_LEVEL_VERBOSE, "mine", &env));
  OK(CreateSessionOptions(&options));
  FAILS(CreateSession(env, NULL, options, &session), ORT_INVALID_ARGUMENT, "null");
  FAILS(CreateSession(NULL, "affine.onnx", options, &session), ORT_INVALID_ARGUMENT, "null");
  FAILS(SessionOptionsAppendExecutionProvider(options, "CANN", NULL, NULL, 0), ORT_INVALID_ARGUMENT, "not available");

  OK(EnableProfiling(options, "profile"));
  FAILS(CreateSession(env, "affine.onnx", options, &session), ORT_NOT_IMPLEMENTED, "profiling");
  OK(DisableProfiling(options));

  // With all its shapes fixed, the model is compiled as its session is made.
  OK(AddFreeDimensionOverrideByName(options, "N", 1));
  OK(CreateSession(env, "affine.onnx", options, &session));
  CHECK(compilations == 1);
  ort->ReleaseEnv(env);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseSession(session);
}

int main(int argc, char** argv) {
  load_library(argc, argv);
  CHECK(strstr(ort->GetBuildInfoString(), "Jumar") != NULL);
  test_stubs();
  test_options();
  puts("passed");
  return 0;
}
