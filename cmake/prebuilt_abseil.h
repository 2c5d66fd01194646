#pragma once

#include <absl/base/config.h>

// Under a sanitizer, the headers of Abseil and protobuf add members to their classes, such as a byte at the end of each
// message. The prebuilt libraries allocate those classes without them, so the headers must not know of the sanitizer.
#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
