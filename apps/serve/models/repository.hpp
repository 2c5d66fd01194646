#pragma once

#include <set>

#include "served_model.hpp"
#include "settings.hpp"
#include "task_thread.hpp"

namespace jumar::serve {

/// Keeps the highest working version of each model on disk loaded. Thread-safe.
///
/// Requests and sequences hold the version that they began on. A swap only changes which version new ones get, and the
/// old version is unloaded when its last holder has ended.
class Repository {
 public:
  /// Gets the failure, if there is one, on the repository's own thread.
  using Completion = std::function<void(const std::optional<Failure>&)>;

  Repository(const Settings& settings, Engine& engine, Metrics& metrics)
      : settings_(settings), engine_(engine), metrics_(metrics) {}

  /// Loads every model. It fails if there are models and none of them loads.
  void start(Completion done);
  bool has_started() const { return has_started_; }
  /// Begins to look for changes, if it is time to. Only one thread may call it.
  void poll();

  /// Loads the model's files as they are now.
  void load(std::string name, Completion done);
  /// The model then stays unloaded until load().
  void unload(std::string name, Completion done);

  /// An empty version stands for the one that is served. Throws if it is not served.
  ModelPtr find(const std::string& name, const std::string& version) const;
  bool is_ready(const std::string& name, const std::string& version) const;
  std::vector<ModelPtr> served() const;
  std::vector<VersionState> index(bool only_ready) const;

 private:
  struct FailedLoad {
    std::string fingerprint;
    Failure failure;
    Clock::time_point retry_at;
  };

  /// What the repository's own thread remembers of one model.
  struct History {
    std::optional<ModelFiles> served;
    std::map<uint64_t, FailedLoad> failures;  // by version
    bool is_unloaded = false;                 // by request
  };

  /// What other threads see of one model.
  struct Entry {
    ModelPtr served;                     // may be null
    std::vector<VersionState> versions;  // those that are not served
  };

  // These run on the repository's own thread.
  void run(std::function<void()> task, Completion done);
  void look_for_changes();
  void report_misplaced_files();
  const std::vector<ModelFiles>& versions_on_disk(const std::string& name);
  void update(const std::string& name, const std::vector<ModelFiles>& versions);
  bool try_to_load(const ModelFiles& files, History& history);
  void serve(const std::string& name, ModelPtr model);
  void publish_states(const std::string& name, const std::vector<ModelFiles>& versions);
  ModelPtr served_version(const std::string& name) const;

  const Settings& settings_;
  Engine& engine_;
  Metrics& metrics_;
  std::atomic<bool> has_started_ = false;
  std::atomic<bool> is_polling_ = false;
  Clock::time_point last_poll_ = Clock::now();

  ModelListing listing_;  // at the last look
  std::string listing_error_;
  std::set<std::filesystem::path> misplaced_;  // those that have been reported
  uint64_t looks_ = 0;
  std::map<std::string, History> histories_;
  uint64_t loads_ = 0;

  TaskThread thread_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace jumar::serve
