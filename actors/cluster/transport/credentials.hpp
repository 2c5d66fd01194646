#pragma once

#include <string>

namespace jumar::actors {

/// The files with which a process proves, and checks, membership of a cluster.
struct Credentials {
  std::string folder;
  std::string authority;
  std::string certificate;
  std::string key;
};

/// Opens those in `folder`, or in the user's own folder if `folder` is empty. A folder that does not exist is made,
/// with a new certificate authority. Throws if the files are damaged, or if other users could read them.
Credentials open_credentials(const std::string& folder);

}  // namespace jumar::actors
