#include "hal/ascend/runtime/cann.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <cstdlib>

#include "messages/values/fail.hpp"

namespace jumar::hal::ascend {
namespace {

constexpr int kAlreadyInitialised = 100002;

/// Folders that end in a slash; the empty one stands for the loader's path.
std::vector<std::string> folders_to_search() {
  auto variable = [](const char* name) { return std::string(std::getenv(name) != nullptr ? std::getenv(name) : ""); };
  if (const std::string chosen = variable("JUMAR_CANN_PATH"); !chosen.empty()) return {chosen + "/"};
  std::vector<std::string> folders = {"", "/usr/local/Ascend/cann/lib64/",
                                      "/usr/local/Ascend/ascend-toolkit/latest/lib64/"};
  if (const std::string home = variable("ASCEND_HOME_PATH"); !home.empty())
    folders.insert(folders.begin(), home + "/lib64/");
  return folders;
}

std::vector<void*> load_libraries() {
  std::string attempts;
  for (const std::string& folder : folders_to_search()) {
    std::vector<void*> libraries;
    std::string problem;
    auto open = [&](const char* name) {
      void* library = dlopen((folder + name).c_str(), RTLD_LAZY | RTLD_LOCAL);
      if (library != nullptr) return libraries.push_back(library), true;
      // A missing dependency says more than a missing file of the other version.
      const std::string text = dlerror();
      if (problem.empty() || problem.starts_with(folder + "lib")) problem = text;
      return false;
    };
    if (!open("libacl_rt.so") && !open("libascendcl.so")) {
      attempts += fmt::format("{}{} ({})", attempts.empty() ? "" : "; ", folder.empty() ? "the loader's path" : folder,
                              problem);
      continue;
    }
    problem.clear();
    // Version 9 splits the operators, and its parts must not be mixed with the whole.
    const bool has_base = open("libnnopbase.so");
    const size_t before = libraries.size();
    for (const char* part : {"libopapi_math.so", "libopapi_nn.so", "libopapi_legacy.so"}) open(part);
    if (!has_base || (libraries.size() == before && !open("libopapi.so"))) {
      fail(ErrorCode::Unavailable, "CANN's runtime is installed, but not its operator libraries: {}", problem);
    }
    if (open("libhccl.so")) open("libhcomm.so");
    return libraries;
  }
  fail(ErrorCode::Unavailable,
       "CANN was not found. Install CANN 8.1 or 9 and source its set_env.sh, or set JUMAR_CANN_PATH to its lib64 "
       "folder. "
       "Looked in: {}",
       attempts);
}

struct Meaning {
  int first;
  int last;
  ErrorCode code;
  const char* text;
};

/// The first that matches holds.
constexpr Meaning kMeanings[] = {
    {207000, 207000, ErrorCode::Unsupported, "not supported on this device"},
    {207001, 207001, ErrorCode::ResourceExhausted, "out of device memory"},
    {207018, 207018, ErrorCode::ResourceExhausted, "out of device memory"},
    {207004, 207004, ErrorCode::Unavailable, "no device"},
    {207005, 207009, ErrorCode::ResourceExhausted, "out of streams, events or other resources"},
    {507002, 507002, ErrorCode::ResourceExhausted, "the stream is full"},
    {507014, 507014, ErrorCode::DeviceFault, "a timeout"},
    {507017, 507017, ErrorCode::DeviceFault, "a timeout"},
    {507034, 507034, ErrorCode::DeviceFault, "a timeout"},
    {507046, 507047, ErrorCode::DeviceFault, "a timeout"},
    {107024, 107038, ErrorCode::Internal, "a rule of capture was broken"},
    {507903, 507903, ErrorCode::Internal, "a capture was invalidated"},
    {507003, 507899, ErrorCode::DeviceFault, "a device fault"},
    {161002, 161002, ErrorCode::Unsupported, "a type, format or shape that the operator does not take"},
    {561107, 561107, ErrorCode::Unavailable, "ASCEND_OPP_PATH is not set; source CANN's set_env.sh"},
    {561112, 561112, ErrorCode::Unavailable, "CANN's kernel package for this chip is not installed"},
    {561002, 561103, ErrorCode::Unsupported, "no kernel for this case"},
    {100000, 161001, ErrorCode::Internal, "a call that CANN does not allow"},
    {3, 3, ErrorCode::ResourceExhausted, "HCCL is out of memory"},
    {5, 5, ErrorCode::Unsupported, "not supported by HCCL"},
    {9, 9, ErrorCode::DeviceFault, "HCCL timed out"},
    {INT32_MIN, INT32_MAX, ErrorCode::Internal, "an error inside CANN"},
};

}  // namespace

Cann::Cann() : libraries_(load_libraries()) {
  const int status = aclInit.status(nullptr);
  if (status == kAlreadyInitialised) {
    aclGetRecentErrMsg();  // or it would be taken for the next error's
    return;
  }
  try {
    check(status, "aclInit");
  } catch (const Error& error) {
    throw Error(ErrorCode::Unavailable, error.what());
  }
}

void* Cann::find(const char* name) const {
  for (void* library : libraries_) {
    if (void* address = dlsym(library, name)) return address;
  }
  return nullptr;
}

void* Cann::require(void* address, const char* name) const {
  if (address == nullptr)
    fail(ErrorCode::Unsupported, "this CANN has no {}; Jumar needs 8.1 or 9, with HCCL for collectives", name);
  return address;
}

std::array<void*, 2> Cann::find_operator(const std::string& name) const {
  for (void* library : libraries_) {
    const std::array phases = {dlsym(library, (name + "GetWorkspaceSize").c_str()), dlsym(library, name.c_str())};
    if (phases[0] != nullptr && phases[1] != nullptr) return phases;
  }
  fail(ErrorCode::Unsupported, "this CANN has no {}", name);
}

void* Cann::current_context() const {
  void* context = nullptr;
  if (aclrtGetCurrentContext.status(&context) == 0) return context;
  aclGetRecentErrMsg();
  return nullptr;
}

ContextScope::ContextScope(const Cann& cann, void* context) : cann_(cann), outer_(cann.current_context()) {
  cann_.aclrtSetCurrentContext(context);
  if (outer_ == context) outer_ = nullptr;
}

ContextScope::~ContextScope() {
  if (outer_ != nullptr && cann_.aclrtSetCurrentContext.status(outer_) != 0) cann_.aclGetRecentErrMsg();
}

void Cann::check(int status, std::string_view call) const {
  if (status == 0) return;
  const char* recent = aclGetRecentErrMsg();
  const Meaning* meaning = kMeanings;
  while (status < meaning->first || status > meaning->last) ++meaning;
  fail(meaning->code, "CANN error {} in {} ({}){}{}", status, call, meaning->text, recent != nullptr ? ": " : "",
       recent != nullptr ? recent : "");
}

}  // namespace jumar::hal::ascend
