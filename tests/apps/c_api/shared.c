// Behaviour that Jumar's C library shares with ONNX Runtime's.

#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "check.h"

#define FLOAT ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
#define INT64 ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64
#define STRING ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING

static OrtEnv* env;
static OrtAllocator* allocator;
static OrtMemoryInfo* cpu;

static const char* const kX[] = {"x"};
static const char* const kY[] = {"y"};

static OrtSession* open_session(const char* path, const OrtSessionOptions* options) {
  OrtSession* session = NULL;
  OK(CreateSession(env, path, options, &session));
  return session;
}

/// A float tensor of shape [rows, 3] over the caller's memory.
static OrtValue* rows_of(float* data, int64_t rows) {
  const int64_t shape[] = {rows, 3};
  OrtValue* value = NULL;
  OK(CreateTensorWithDataAsOrtValue(cpu, data, (size_t)rows * 3 * sizeof(float), shape, 2, FLOAT, &value));
  return value;
}

static void* data_of(OrtValue* value) {
  void* data = NULL;
  OK(GetTensorMutableData(value, &data));
  return data;
}

static int holds(OrtValue* value, float first, float second, float third) {
  const float* data = data_of(value);
  return data[0] == first && data[1] == second && data[2] == third;
}

static OrtValue* run(OrtSession* session, const OrtValue* input) {
  OrtValue* output = NULL;
  OK(Run(session, NULL, kX, &input, 1, kY, 1, &output));
  return output;
}

/// Compares a string that a call allocated, and frees it.
static int is_text(char* text, const char* expected) {
  const int same = strcmp(text, expected) == 0;
  OK(AllocatorFree(allocator, text));
  return same;
}

static void test_description(void) {
  OrtSession* session = open_session("affine.onnx", NULL);
  size_t count = 0;
  char* text = NULL;
  OK(SessionGetInputCount(session, &count));
  CHECK(count == 1);
  OK(SessionGetOutputCount(session, &count));
  CHECK(count == 2);
  OK(SessionGetOutputName(session, 1, allocator, &text));
  CHECK(is_text(text, "z"));
  OK(SessionGetOverridableInitializerName(session, 0, allocator, &text));
  CHECK(is_text(text, "b"));

  OrtTypeInfo* type = NULL;
  const OrtTensorTypeAndShapeInfo* tensor = NULL;
  ONNXTensorElementDataType element = STRING;
  int64_t sizes[2];
  const char* symbols[2];
  OK(SessionGetInputTypeInfo(session, 0, &type));
  OK(CastTypeInfoToTensorInfo(type, &tensor));
  OK(GetTensorElementType(tensor, &element));
  OK(GetDimensions(tensor, sizes, 2));
  OK(GetSymbolicDimensions(tensor, symbols, 2));
  CHECK(element == FLOAT && sizes[0] == -1 && sizes[1] == 3 && strcmp(symbols[0], "N") == 0 && *symbols[1] == 0);
  ort->ReleaseTypeInfo(type);

  OrtModelMetadata* metadata = NULL;
  char** keys = NULL;
  int64_t number = 0;
  OK(SessionGetModelMetadata(session, &metadata));
  ort->ReleaseSession(session);
  OK(ModelMetadataGetGraphName(metadata, allocator, &text));
  CHECK(is_text(text, "affine"));
  OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "rate", &text));
  CHECK(is_text(text, "16000"));
  OK(ModelMetadataLookupCustomMetadataMap(metadata, allocator, "absent", &text));
  CHECK(text == NULL);
  OK(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator, &keys, &number));
  CHECK(number == 1 && is_text(keys[0], "rate"));
  OK(AllocatorFree(allocator, (void*)keys));
  ort->ReleaseModelMetadata(metadata);
}

static void test_runs(void) {
  OrtSession* session = open_session("affine.onnx", NULL);
  float x[] = {1, -2, 3};
  float z[] = {9, 9, 9};
  const OrtValue* input = rows_of(x, 1);
  const char* const names[] = {"z", "y"};
  OrtValue* outputs[] = {rows_of(z, 1), NULL};
  OK(Run(session, NULL, kX, &input, 1, names, 2, outputs));
  CHECK(z[0] == 2 && z[1] == 0 && z[2] == 2);

  OrtValue* none = NULL;
  const char* const unknown[] = {"q"};
  FAILS(Run(session, NULL, unknown, &input, 1, kY, 1, &none), ORT_INVALID_ARGUMENT, "q");
  FAILS(Run(session, NULL, kX, &input, 1, unknown, 1, &none), ORT_INVALID_ARGUMENT, "q");
  CHECK(none == NULL);

  const OrtValue* empty = rows_of(x, 0);
  OrtValue* nothing = run(session, empty);
  size_t bytes = 1;
  OK(GetTensorSizeInBytes(nothing, &bytes));
  CHECK(bytes == 0);

  ort->ReleaseSession(session);
  CHECK(holds(outputs[1], 2, -2, 2));  // an output outlives its session
  OrtValue* values[] = {(OrtValue*)input, (OrtValue*)empty, nothing, outputs[0], outputs[1]};
  for (int i = 0; i < 5; ++i) ort->ReleaseValue(values[i]);
}

static void test_outputs_are_the_callers_own(void) {
  OrtSession* session = open_session("identity.onnx", NULL);
  float* x = calloc(3, sizeof(float));
  x[1] = 5;
  OrtValue* input = rows_of(x, 1);
  OrtValue* output = run(session, input);
  ort->ReleaseValue(input);
  free(x);
  CHECK(holds(output, 0, 5, 0));
  ort->ReleaseValue(output);
  ort->ReleaseSession(session);
}

static void test_failures(void) {
  OrtSession* session = NULL;
  FAILS(CreateSession(env, "missing.onnx", NULL, &session), ORT_NO_SUCHFILE, "missing.onnx");
  FAILS(CreateSessionFromArray(env, "junkjunk", 8, NULL, &session), ORT_INVALID_PROTOBUF, "");
  float data[3];
  const int64_t shapes[] = {4, -1};
  OrtValue* value = NULL;
  FAILS(CreateTensorWithDataAsOrtValue(cpu, data, sizeof data, shapes, 1, FLOAT, &value), ORT_INVALID_ARGUMENT, "16");
  FAILS(CreateTensorWithDataAsOrtValue(cpu, data, 4, shapes, 2, FLOAT, &value), ORT_INVALID_ARGUMENT, "negative");
  CHECK(session == NULL && value == NULL);
  check_status(ort->CreateStatus(ORT_EP_FAIL, "mine"), ORT_EP_FAIL, "mine", __LINE__);
}

static void test_options(void) {
  OrtSessionOptions* original = NULL;
  OrtSessionOptions* options = NULL;
  OK(CreateSessionOptions(&original));
  OK(SetIntraOpNumThreads(original, 1));
  OK(SetSessionGraphOptimizationLevel(original, ORT_ENABLE_BASIC));
  OK(AddSessionConfigEntry(original, "session.intra_op.allow_spinning", "0"));
  OK(AddFreeDimensionOverrideByName(original, "N", 2));
  OK(CloneSessionOptions(original, &options));
  ort->ReleaseSessionOptions(original);

  char entry[2];
  size_t size = 0;
  OK(GetSessionConfigEntry(options, "session.intra_op.allow_spinning", NULL, &size));
  CHECK(size == sizeof entry);
  OK(GetSessionConfigEntry(options, "session.intra_op.allow_spinning", entry, &size));
  CHECK(strcmp(entry, "0") == 0);

  float weights[] = {10, 20, 30};
  const char* const files[] = {"weights.bin"};
  char* const contents[] = {(char*)weights};
  const size_t lengths[] = {sizeof weights};
  OK(AddExternalInitializersFromFilesInMemory(options, files, contents, lengths, 1));
  OrtSession* session = open_session("external.onnx", options);
  ort->ReleaseSessionOptions(options);

  float x[] = {1, 2, 3, 4, 5, 6};
  OrtValue* two_rows = rows_of(x, 2);
  const OrtValue* one_row = rows_of(x, 1);
  OrtValue* output = run(session, two_rows);
  CHECK(holds(output, 11, 22, 33));
  ort->ReleaseValue(output);
  output = NULL;
  FAILS(Run(session, NULL, kX, &one_row, 1, kY, 1, &output), ORT_INVALID_ARGUMENT, "x");
  ort->ReleaseValue((OrtValue*)one_row);
  ort->ReleaseValue(two_rows);
  ort->ReleaseSession(session);

  char** providers = NULL;
  int count = 0;
  OK(GetAvailableProviders(&providers, &count));
  CHECK(strcmp(providers[count - 1], "CPUExecutionProvider") == 0);
  OK(ReleaseAvailableProviders(providers, count));
}

static void test_strings(void) {
  OrtSession* session = open_session("strings.onnx", NULL);
  const int64_t shape[] = {3};
  const char* const texts[] = {"a", "", "replaced"};
  OrtValue* input = NULL;
  OK(CreateTensorAsOrtValue(allocator, shape, 1, STRING, &input));
  OK(FillStringTensor(input, texts, 3));
  OK(FillStringTensorElement(input, "\xc3\xa9", 2));
  FAILS(FillStringTensorElement(input, "outside", 3), ORT_INVALID_ARGUMENT, "");
  OrtValue* output = run(session, input);

  char content[6];
  size_t offsets[3];
  size_t length = 0;
  OK(GetStringTensorDataLength(output, &length));
  CHECK(length == sizeof content);
  OK(GetStringTensorContent(output, content, sizeof content, offsets, 3));
  CHECK(memcmp(content, "aa\xc3\xa9\xc3\xa9", 6) == 0 && offsets[0] == 0 && offsets[1] == 2 && offsets[2] == 2);
  OK(GetStringTensorElementLength(output, 2, &length));
  OK(GetStringTensorElement(output, length, 2, content));
  CHECK(length == 4 && memcmp(content, "\xc3\xa9\xc3\xa9", 4) == 0);
  ort->ReleaseValue(input);
  ort->ReleaseValue(output);
  ort->ReleaseSession(session);
}

static OrtValue* item_of(const OrtValue* container, int index) {
  OrtValue* item = NULL;
  OK(GetValue(container, index, allocator, &item));
  return item;
}

/// The model's labels are 9, 7 and 8, and a map gives its entries in the order of the keys.
static void test_maps(void) {
  OrtSession* session = open_session("zipmap.onnx", NULL);
  OrtTypeInfo* type = NULL;
  OrtTypeInfo* element = NULL;
  const OrtSequenceTypeInfo* sequence_type = NULL;
  const OrtMapTypeInfo* map_type = NULL;
  ONNXTensorElementDataType key = FLOAT;
  OK(SessionGetOutputTypeInfo(session, 0, &type));
  OK(CastTypeInfoToSequenceTypeInfo(type, &sequence_type));
  OK(GetSequenceElementType(sequence_type, &element));
  ort->ReleaseTypeInfo(type);
  OK(CastTypeInfoToMapTypeInfo(element, &map_type));
  OK(GetMapKeyType(map_type, &key));
  CHECK(key == INT64);
  ort->ReleaseTypeInfo(element);

  float x[] = {1, 2, 3, 4, 5, 6};
  OrtValue* input = rows_of(x, 2);
  OrtValue* rows = run(session, input);
  size_t count = 0;
  ONNXType kind = ONNX_TYPE_UNKNOWN;
  OK(GetValueCount(rows, &count));
  OrtValue* map = item_of(rows, 1);
  OK(GetValueType(map, &kind));
  OrtValue* entries[] = {item_of(map, 0), item_of(map, 1)};
  const int64_t* keys = data_of(entries[0]);
  CHECK(count == 2 && kind == ONNX_TYPE_MAP && keys[0] == 7 && keys[2] == 9 && holds(entries[1], 5, 6, 4));

  OrtSession* vectorize = open_session("vectorize.onnx", NULL);
  OrtValue* made = NULL;
  OK(CreateValue((const OrtValue* const*)entries, 2, ONNX_TYPE_MAP, &made));
  OrtValue* back = run(vectorize, made);
  CHECK(holds(back, 4, 5, 6));
  OrtValue* values[] = {input, rows, map, entries[0], entries[1], made, back};
  for (int i = 0; i < 7; ++i) ort->ReleaseValue(values[i]);
  ort->ReleaseSession(vectorize);
  ort->ReleaseSession(session);
}

static void test_sequences(void) {
  OrtSession* session = open_session("sequence.onnx", NULL);
  float x[] = {1, 2, 3, 4, 5, 6};
  OrtValue* tensors[] = {rows_of(x, 1), rows_of(x + 3, 1)};
  OrtValue* sequence = NULL;
  OK(CreateValue((const OrtValue* const*)tensors, 2, ONNX_TYPE_SEQUENCE, &sequence));
  OrtValue* longer = run(session, sequence);
  size_t count = 0;
  OK(GetValueCount(longer, &count));
  OrtValue* last = item_of(longer, 2);
  CHECK(count == 3 && holds(last, -4, -5, -6));
  OrtValue* values[] = {tensors[0], tensors[1], sequence, longer, last};
  for (int i = 0; i < 5; ++i) ort->ReleaseValue(values[i]);
  ort->ReleaseSession(session);
}

static int live_blocks;

static void* counted_alloc(OrtAllocator* self, size_t size) {
  (void)self;
  ++live_blocks;
  return malloc(size);
}

static void counted_free(OrtAllocator* self, void* block) {
  (void)self;
  --live_blocks;
  free(block);
}

static const OrtMemoryInfo* counted_info(const OrtAllocator* self) {
  (void)self;
  return cpu;
}

static void test_the_callers_allocator(void) {
  OrtAllocator counted = {.version = 1, .Alloc = counted_alloc, .Free = counted_free, .Info = counted_info};
  const int64_t shape[] = {2, 3};
  const int64_t location[] = {1, 2};
  OrtValue* value = NULL;
  void* element = NULL;
  OK(CreateTensorAsOrtValue(&counted, shape, 2, FLOAT, &value));
  OK(TensorAt(value, location, 2, &element));
  CHECK(live_blocks == 1 && element == (float*)data_of(value) + 5);
  FAILS(TensorAt(value, shape, 2, &element), ORT_INVALID_ARGUMENT, "");
  ort->ReleaseValue(value);
  CHECK(live_blocks == 0);
}

/// One tensor is both the input x and the output y, so each run adds b to it.
static void test_bindings(void) {
  OrtSession* session = open_session("affine.onnx", NULL);
  float x[] = {1, -2, 3};
  OrtValue* state = rows_of(x, 1);
  OrtIoBinding* binding = NULL;
  OK(CreateIoBinding(session, &binding));
  OK(BindInput(binding, "x", state));
  OK(BindOutputToDevice(binding, "z", cpu));
  OK(BindOutput(binding, "y", state));
  ort->ReleaseValue(state);
  for (int i = 0; i < 2; ++i) OK(RunWithBinding(session, NULL, binding));
  CHECK(x[0] == 3 && x[1] == -2 && x[2] == 1);

  char* names = NULL;
  size_t* lengths = NULL;
  OrtValue** values = NULL;
  size_t count = 0;
  OK(GetBoundOutputNames(binding, allocator, &names, &lengths, &count));
  CHECK(count == 2 && lengths[0] == 1 && lengths[1] == 1 && memcmp(names, "zy", 2) == 0);
  OK(GetBoundOutputValues(binding, allocator, &values, &count));
  ort->ReleaseIoBinding(binding);
  CHECK(holds(values[0], 3, 0, 1) && data_of(values[1]) == x);
  for (size_t i = 0; i < count; ++i) ort->ReleaseValue(values[i]);
  OK(AllocatorFree(allocator, names));
  OK(AllocatorFree(allocator, lengths));
  OK(AllocatorFree(allocator, (void*)values));
  ort->ReleaseSession(session);
}

struct Ending {
  sem_t reached;
  size_t outputs;
  OrtStatus* status;
};

static void on_end(void* user_data, OrtValue** outputs, size_t count, OrtStatus* status) {
  (void)outputs;
  struct Ending* ending = user_data;
  ending->outputs = count;
  ending->status = status;
  sem_post(&ending->reached);
}

static void* terminate_soon(void* options) {
  usleep(50 * 1000);
  OK(RunOptionsSetTerminate(options));
  return NULL;
}

static void test_asynchronous_and_cancelled_runs(void) {
  OrtSessionOptions* two_threads = NULL;  // ONNX Runtime refuses RunAsync with fewer
  OK(CreateSessionOptions(&two_threads));
  OK(SetIntraOpNumThreads(two_threads, 2));
  OrtSession* affine = open_session("affine.onnx", two_threads);
  OrtSession* endless = open_session("endless.onnx", two_threads);
  float x[] = {1, -2, 3};
  const OrtValue* input = rows_of(x, 1);
  OrtValue* output = NULL;
  OrtRunOptions* options = NULL;
  OK(CreateRunOptions(&options));

  pthread_t thread;
  pthread_create(&thread, NULL, terminate_soon, options);
  FAILS(Run(endless, options, kX, &input, 1, kY, 1, &output), ORT_FAIL, "terminate flag");
  pthread_join(thread, NULL);
  FAILS(Run(affine, options, kX, &input, 1, kY, 1, &output), ORT_FAIL, "terminate flag");
  OK(RunOptionsUnsetTerminate(options));

  struct Ending ending;
  sem_init(&ending.reached, 0, 0);
  OK(RunAsync(endless, options, kX, &input, 1, kY, 1, &output, on_end, &ending));
  terminate_soon(options);
  sem_wait(&ending.reached);
  check_status(ending.status, ORT_FAIL, "terminate flag", __LINE__);
  CHECK(ending.outputs == 0 && output == NULL);

  OK(RunAsync(affine, NULL, kX, &input, 1, kY, 1, &output, on_end, &ending));
  sem_wait(&ending.reached);
  CHECK(ending.status == NULL && ending.outputs == 1 && holds(output, 2, -2, 2));

  ort->ReleaseSession(affine);
  ort->ReleaseSession(endless);
  ort->ReleaseValue(output);
  ort->ReleaseValue((OrtValue*)input);
  ort->ReleaseRunOptions(options);
  ort->ReleaseSessionOptions(two_threads);
}

int main(int argc, char** argv) {
  load_library(argc, argv);
  OK(CreateEnv(ORT_LOGGING_LEVEL_FATAL, "test", &env));
  OK(DisableTelemetryEvents(env));
  OK(GetAllocatorWithDefaultOptions(&allocator));
  OK(CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
  test_description();
  test_runs();
  test_outputs_are_the_callers_own();
  test_failures();
  test_options();
  test_strings();
  test_maps();
  test_sequences();
  test_the_callers_allocator();
  test_bindings();
  test_asynchronous_and_cancelled_runs();
  ort->ReleaseMemoryInfo(cpu);
  ort->ReleaseEnv(env);
  puts("passed");
  return 0;
}
