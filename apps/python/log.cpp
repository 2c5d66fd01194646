#include "log.hpp"

#include "module.hpp"

namespace jumar::python {
namespace {

constexpr size_t kMaxWaitingLines = 4096;

/// The numbers of Python's logging module.
int python_level(LogLevel level) {
  switch (level) {
    case LogLevel::Debug: return 10;
    case LogLevel::Info: return 20;
    case LogLevel::Warning: break;
  }
  return 30;
}

}  // namespace

void LogQueue::add(LogLevel level, std::string_view text) {
  const std::lock_guard lock(mutex_);
  if (lines_.size() == kMaxWaitingLines) lines_.pop_front();
  lines_.emplace_back(level, text);
  has_lines_ = true;
}

void LogQueue::deliver(nb::handle sink) {
  if (!has_lines_) return;
  Lines lines;
  {
    const std::lock_guard lock(mutex_);
    lines.swap(lines_);
    has_lines_ = false;
  }
  for (const auto& [level, text] : lines) sink(python_level(level), readable(text));
}

}  // namespace jumar::python
