#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

// A stand-in for CANN and two cards. Work runs as late as the contract allows, which is when somebody waits for it, and
// device addresses are not the host's. What CANN refuses gets CANN's code; what it would let go wrong aborts the test.

#define STANDIN_EXPORT extern "C" __attribute__((visibility("default")))

#pragma GCC visibility push(default)
namespace standin {

constexpr int kCards = 2;
constexpr int kStreamsOfUnknownChip = 777;
constexpr int kBadParameter = 107000;

struct Failure {
  int code;
  std::string text;
};

[[noreturn]] void refuse(int code, const std::string& text);
[[noreturn]] void violation(const std::string& text);
inline void expect(bool condition, int code, const char* text) {
  if (!condition) refuse(code, text);
}

/// Runs one API call under the machine's lock, and turns a Failure into its code and the thread's error text.
int api(const char* name, const std::function<void()>& body);
/// Lets other threads' calls in until `condition` holds.
void await(const std::function<bool()>& condition);
const char* take_error_text();

// For tests.

/// Makes `times` calls of `name` fail with `code`, after `skip` others. The name "task" stands for a kernel as it runs.
void inject(const std::string& name, int code, int skip = 0, int times = 1);
/// Takes away the kernel of an operator such as "Add", or with "*" the whole kernel package.
void remove_kernel(const std::string& name);
/// Makes an operator give wrong values. So does STANDIN_SPOILED, which names one. The name "tiles"
/// stands for any operator that is given tiled weights.
void spoil(const std::string& name);
/// Undoes both, and drops what was injected.
void repair();
int calls_of(const std::string& name);
/// How many contexts, streams, events, blocks, descriptors, executors, graphs and communicators exist.
size_t living_objects();
/// "Ascend910B2" unless set, here or in STANDIN_SOC.
void set_soc(const std::string& name);

const std::string& soc();
bool is_310p();
bool lacks_kernel(const std::string& name);
bool is_spoiled(const std::string& name);

/// What a handle points at.
struct Object {
  virtual ~Object() = default;
};

void* keep(std::shared_ptr<Object> object);
std::shared_ptr<Object> find_object(const void* handle);
void forget(const void* handle);

template <class T>
std::shared_ptr<T> get(const void* handle) {
  auto object = std::dynamic_pointer_cast<T>(find_object(handle));
  if (!object) violation("a handle that was destroyed, or is of another kind");
  return object;
}

struct Context : Object {
  int card = 0;
  int fault = 0;  // in stop mode
  int streams = 0;
  int events = 0;
};

std::shared_ptr<Context> current_context();
void set_current_context(std::shared_ptr<Context> context);

struct Stream;
struct Graph;

struct Mark {
  std::shared_ptr<Stream> stream;
  size_t tasks = 0;
};

struct Task {
  std::function<bool()> run;      // false while it must wait for another rank, or for a record
  std::vector<const void*> uses;  // addresses
  Mark waits_for;
};

/// Consecutive tasks of a graph that can be replaced.
struct TaskGroup : Object {
  std::weak_ptr<Stream> lane;
  size_t first = 0;
  size_t count = 0;
  size_t updated = 0;  // so far, by the update that is under way
};

struct Stream : Object {
  std::shared_ptr<Context> context;
  std::deque<Task> tasks;
  size_t dropped = 0;  // from the front of `tasks`, once done; a graph's streams drop none
  size_t done = 0;
  bool in_graph = false;
  bool stops_on_error = false;
  int error = 0;
  std::shared_ptr<Graph> capture;
  std::shared_ptr<Stream> lane;         // where its tasks go meanwhile
  std::shared_ptr<TaskGroup> grouping;  // the group that its captured tasks join
  std::shared_ptr<TaskGroup> updating;  // the group whose tasks its own replace

  size_t submitted() const { return dropped + tasks.size(); }
};

struct Graph : Object {
  std::vector<std::shared_ptr<Stream>> lanes;  // the origin's first
  std::vector<std::weak_ptr<Stream>> members;
  std::thread::id thread;
  bool invalidated = false;
  std::vector<const void*> task_groups;
};

/// A stream of the current context.
std::shared_ptr<Stream> own_stream(const void* handle);
Mark enqueue(const std::shared_ptr<Stream>& stream, Task task);
/// Runs a stream up to a mark. False while that needs another rank.
bool advance(const Mark& mark);
/// Throws what was injected for `name`, if it is due.
void strike(const std::string& name);

struct Block : Object {
  std::byte* address = nullptr;
  size_t bytes = 0;
  int card = -1;  // -1 for pinned host memory
  std::shared_ptr<void> backing;
};

void* allocate(size_t bytes, int card);
void release(void* address, bool pinned);
const Block* block_at(const void* address);
size_t bytes_in_use(int card);
/// Where the host can reach bytes of the device or its own.
std::byte* reach(const void* address, size_t bytes);
/// Whether queued work or a living graph uses the block.
bool is_in_use(const Block& block, bool by_graphs);

}  // namespace standin
#pragma GCC visibility pop
