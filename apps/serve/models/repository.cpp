#include "repository.hpp"

#include <malloc.h>

#include <algorithm>
#include <ranges>

#include <fmt/ranges.h>

#include "log.hpp"

namespace jumar::serve {
namespace {

/// For a load that failed for want of memory or of a node. Others are tried again only when their files change.
constexpr std::chrono::seconds kRetryDelay{10};
/// The search for misplaced files reads more folders than a look for changes does.
constexpr uint64_t kLooksBetweenSearches = 10;

bool are_same_files(const ModelFiles& a, const ModelFiles& b) {
  return a.version == b.version && a.fingerprint == b.fingerprint;
}

void report_triton_config(const ModelFiles& files) {
  if (files.triton_config.empty()) return;
  const std::string fields = fmt::to_string(fmt::join(triton_config_fields(files.triton_config), ", "));
  log(Level::Warning, "Triton's configuration is not read; Jumar's options go in options.yaml",
      {{"model", files.name}, {"file", files.triton_config.string()}, {"unread", fields}});
}

}  // namespace

void Repository::run(std::function<void()> task, Completion done) {
  thread_.post([task = std::move(task), done = std::move(done)] {
    std::optional<Failure> failure;
    try {
      task();
    } catch (...) {
      failure = current_failure();
    }
    done(failure);
  });
}

void Repository::start(Completion done) {
  const auto load_all = [this] {
    listing_ = list_models(settings_.path, settings_.name);
    report_misplaced_files();
    for (const auto& [name, versions] : listing_) update(name, versions);
    if (listing_.empty()) {
      log(Level::Warning, "there is no model yet; a repository holds NAME/VERSION/model.onnx",
          {{"path", settings_.path}});
    } else if (served().empty()) {
      refuse(Status::Unavailable, "no model could be loaded from {}", settings_.path);
    }
    has_started_ = true;
  };
  run(load_all, std::move(done));
}

void Repository::poll() {
  const bool is_due = settings_.poll_interval.count() > 0 && Clock::now() - last_poll_ >= settings_.poll_interval;
  if (!is_due || !has_started_ || is_polling_.exchange(true)) return;
  const auto note_error = [this](const std::optional<Failure>& failure) {
    const std::string error = failure ? failure->what() : "";
    if (failure && error != listing_error_) {
      log(Level::Warning, "cannot list the models, so those that are loaded stay", {{"error", error}});
    }
    listing_error_ = error;
    is_polling_ = false;
  };
  last_poll_ = Clock::now();
  run([this] { look_for_changes(); }, note_error);
}

/// A change counts only once two looks in a row agree, since files may be in the middle of being copied.
void Repository::look_for_changes() {
  ModelListing before = std::exchange(listing_, list_models(settings_.path, settings_.name));
  for (const auto& [name, versions] : listing_) {
    if (std::ranges::equal(versions, before[name], are_same_files)) update(name, versions);
  }
  std::erase_if(histories_, [&](const auto& history) {
    const std::string& name = history.first;
    if (listing_.contains(name) || before.contains(name)) return false;
    serve(name, nullptr);
    const std::lock_guard lock(mutex_);
    entries_.erase(name);
    return true;
  });
  if (++looks_ % kLooksBetweenSearches == 0) report_misplaced_files();
}

void Repository::report_misplaced_files() {
  const std::vector<std::filesystem::path> files = misplaced_files(settings_.path, listing_);
  for (const std::filesystem::path& file : files) {
    if (misplaced_.contains(file)) continue;
    log(Level::Warning, "a file is not read; a repository holds NAME/VERSION/model.onnx and NAME/options.yaml",
        {{"file", file.string()}});
  }
  misplaced_ = {files.begin(), files.end()};
}

const std::vector<ModelFiles>& Repository::versions_on_disk(const std::string& name) {
  listing_ = list_models(settings_.path, settings_.name);
  const auto found = listing_.find(name);
  if (found == listing_.end()) refuse(Status::NotFound, "the repository has no model '{}'", name);
  return found->second;
}

void Repository::load(std::string name, Completion done) {
  const auto load_now = [this, name = std::move(name)] {
    const std::vector<ModelFiles>& versions = versions_on_disk(name);
    History& history = histories_[name];
    history.is_unloaded = false;
    history.failures.clear();
    update(name, versions);
    if (!history.failures.empty()) throw Failure(history.failures.rbegin()->second.failure);
  };
  run(load_now, std::move(done));
}

void Repository::unload(std::string name, Completion done) {
  const auto unload_now = [this, name = std::move(name)] {
    const auto history = histories_.find(name);
    if (history == histories_.end()) refuse(Status::NotFound, "the repository has no model '{}'", name);
    history->second = {.is_unloaded = true};
    serve(name, nullptr);
    const auto listed = listing_.find(name);
    publish_states(name, listed == listing_.end() ? std::vector<ModelFiles>() : listed->second);
  };
  run(unload_now, std::move(done));
}

void Repository::update(const std::string& name, const std::vector<ModelFiles>& versions) {
  History& history = histories_[name];
  std::erase_if(history.failures, [&](const auto& entry) {
    const FailedLoad& failed = entry.second;
    const auto files = std::ranges::find(versions, entry.first, &ModelFiles::version);
    return files == versions.end() || files->fingerprint != failed.fingerprint || Clock::now() >= failed.retry_at;
  });
  for (const ModelFiles& files : versions) {
    if (history.is_unloaded || (history.served && are_same_files(*history.served, files))) break;
    if (!history.failures.contains(files.version) && try_to_load(files, history)) break;
    // The served version's files have been replaced by broken ones. What is loaded is still better than a lower
    // version.
    if (history.served && history.served->version == files.version) break;
  }
  publish_states(name, versions);
}

bool Repository::try_to_load(const ModelFiles& files, History& history) {
  const std::string version = std::to_string(files.version);
  ModelMetrics& metrics = metrics_.of_model(files.name);
  // The last holder may be any thread, and removing a graph blocks.
  const auto unload_later = [this](ServedModel* model) {
    thread_.post([model] {
      delete model;
      malloc_trim(0);
    });
  };
  try {
    report_triton_config(files);
    const std::string id = fmt::format("{}/{}#{}", files.name, version, ++loads_);
    const ModelPtr model(new ServedModel(engine_, id, files, metrics), unload_later);
    model->warm_up(served_version(files.name).get());
    metrics.loads.Increment();
    history.served = files;
    serve(files.name, model);
    return true;
  } catch (...) {
    const Failure failure = current_failure();
    const bool may_pass = failure.status() == Status::Unavailable || failure.status() == Status::ResourceExhausted;
    const Clock::time_point retry_at = may_pass ? Clock::now() + kRetryDelay : Clock::time_point::max();
    history.failures.emplace(files.version, FailedLoad{files.fingerprint, failure, retry_at});
    metrics.failed_loads.Increment();
    log(Level::Error, "cannot load a model", {{"model", files.name}, {"version", version}, {"error", failure.what()}});
    return false;
  }
}

/// A null `model` leaves the name with no version.
void Repository::serve(const std::string& name, ModelPtr model) {
  ModelPtr old;
  {
    const std::lock_guard lock(mutex_);
    old = std::exchange(entries_[name].served, model);
  }
  if (model) {
    model->metrics().version.Set(std::stod(model->interface().version));
    log(Level::Info, "serving a model", {{"model", name}, {"version", model->interface().version}});
  } else if (old) {
    old->metrics().version.Set(-1);
    log(Level::Info, "unloading a model", {{"model", name}});
  }
}

void Repository::publish_states(const std::string& name, const std::vector<ModelFiles>& versions) {
  const History& history = histories_[name];
  std::vector<VersionState> states;
  for (const ModelFiles& files : versions) {
    VersionState state{name, std::to_string(files.version)};
    if (const auto failed = history.failures.find(files.version); failed != history.failures.end()) {
      state.reason = failed->second.failure.what();
    } else if (history.is_unloaded) {
      state.reason = "unloaded";
    } else if (history.served && history.served->version == files.version) {
      continue;  // index() adds it
    } else {
      state.reason = "a higher version is served";
    }
    states.push_back(std::move(state));
  }
  const std::lock_guard lock(mutex_);
  entries_[name].versions = std::move(states);
}

ModelPtr Repository::served_version(const std::string& name) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(name);
  return entry == entries_.end() ? nullptr : entry->second.served;
}

ModelPtr Repository::find(const std::string& name, const std::string& version) const {
  ModelPtr model = served_version(name);
  if (!model && !has_started_) refuse(Status::Unavailable, "the server is still loading its models");
  if (!model) refuse(Status::NotFound, "no model '{}' is loaded; the repository's index lists the models", name);
  const std::string& served = model->interface().version;
  if (!version.empty() && version != served) {
    refuse(Status::NotFound, "the model '{}' is served at version {}, not '{}'", name, served, version);
  }
  return model;
}

bool Repository::is_ready(const std::string& name, const std::string& version) const {
  const ModelPtr model = served_version(name);
  return model && (version.empty() || version == model->interface().version);
}

std::vector<ModelPtr> Repository::served() const {
  const std::lock_guard lock(mutex_);
  std::vector<ModelPtr> models;
  for (const Entry& entry : std::views::values(entries_)) {
    if (entry.served) models.push_back(entry.served);
  }
  return models;
}

std::vector<VersionState> Repository::index(bool only_ready) const {
  const std::lock_guard lock(mutex_);
  std::vector<VersionState> states;
  for (const auto& [name, entry] : entries_) {
    if (entry.served) states.push_back({name, entry.served->interface().version, true});
    if (!only_ready) states.insert(states.end(), entry.versions.begin(), entry.versions.end());
  }
  return states;
}

}  // namespace jumar::serve
